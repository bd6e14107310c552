"""Turning weights into pulls."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.allocation.constraints import Feasible, by_arm
from jaxbandits.goals import Goal
from jaxbandits.models.parameter_sets import Polytope
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    float_dtype,
    lists_to_arrays,
    option,
    pytree,
)
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.rules.state import State


class Tracker(NamedTuple):
    """C-tracking: pull the arm that is furthest behind the sum of all weights so far.

    Attributes:
        owed: The summed weights less the pulls, (K,), which stays small while both sums grow.

    Example:
        tracker = jb.parts.Tracker.start(2, float).add(jnp.array([0.3, 0.7]))
        tracker = tracker.pulled(tracker.next_arm(key))
    """

    owed: Array

    @classmethod
    def start(cls, size: int, dtype: DTypeLike, *, first_pulls: int = 0) -> Self:
        """For `size` arms, each of which is owed `first_pulls` at once."""
        return cls(jnp.full(size, first_pulls, dtype))

    def add(self, weights: Array) -> Self:
        """With one more round's weights, (K,)."""
        return type(self)(self.owed + weights)

    def next_arm(self, key: Array) -> Array:
        """The arm that is owed most."""
        return random.argmax(self.owed, key)

    def pulled(self, arm: Array) -> Self:
        """After a pull of `arm`."""
        return type(self)(self.owed.at[arm].add(-1))


@pytree
class Constrained(SamplingRule):
    """A rule whose pulls keep to any constraints on their shares.

    It C-tracks allowed weights, so no arm is ever over 1 pull ahead of their sum, or ln K behind.
    """

    floor: Numeric = option(None)
    cap: Numeric = option(None)
    within: Polytope | None = option(None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "within", by_arm(self.within))
        Labels().settle(self)
        lists_to_arrays(self, "floor", "cap")

    @property
    def is_constrained(self) -> bool:
        return any(x is not None for x in (self.floor, self.cap, self.within))

    def feasible(self, problem: Any) -> tuple[Feasible, Valid]:
        given = self.floor, self.cap, self.within
        return Feasible.checked(problem.num_arms, float_dtype(problem), *given)

    def check(self, problem: Any, goal: Goal) -> Valid:
        return self.feasible(problem)[1]


def behind(state: State, weights: Array) -> Array:
    """D-tracking: the pulls by which each arm lags its share `weights` of those so far, (K,)."""
    return state.time.astype(state.dtype) * weights - state.counts


def force_exploration(state: State, scores: Array) -> Array:
    """The `scores` (K,), or minus the pulls while some arm has at most max(0, √t − K/2)."""
    least = jnp.maximum(jnp.sqrt(state.round - 1) - state.num_arms / 2, 0)
    return jnp.where(state.counts.min() <= least, -state.counts, scores)


def next_allowed(tracker: Tracker, centre: Array, key: Array) -> Array:
    """The arm that is owed most, of those that may be pulled."""
    return random.argmax(jnp.where(centre > 0, tracker.owed, -jnp.inf), key)


def has_tried_all(state: State, centre: Array) -> Array:
    return ((state.pulls > 0) | (centre == 0)).all()
