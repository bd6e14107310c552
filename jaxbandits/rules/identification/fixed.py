"""Sampling rules that ignore the rewards."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid, require, require_positive
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import Numeric, lists_to_arrays, pytree, real_array
from jaxbandits.rules.parts.tracking import Tracker
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


@pytree
class Uniform(SamplingRule):
    """Pulls the least-pulled arm, so each round of K pulls visits every arm in a random order."""

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        return random.argmax(-state.pulls, key), state


@pytree
class FixedAllocation(SamplingRule):
    """Pulls each arm once, then follows fixed weights by C-tracking.

    Attributes:
        weights: The share of each arm, (K,), scaled to sum to 1. For a stack of instances, either
            one row for all, or one row for each.

    Example:
        oracle = jb.FixedAllocation(jb.optimal_allocation(bandit, goal).weights)
    """

    weights: Numeric

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, "weights")

    def check(self, problem: Any, goal: Goal) -> Valid:
        weights = real_array("weights", self.weights)
        if weights.shape[-1:] != (problem.num_arms,) or weights.ndim > 2:
            raise ValueError(
                f"weights must have one entry for each of the {problem.num_arms} arms, "
                f"got shape {weights.shape}"
            )
        valid = require_positive("weights", weights, or_zero=True, batch_ndim=weights.ndim - 1)
        some = weights.sum(-1) > 0
        return valid & require(some, "weights must not all be 0", batch_ndim=weights.ndim - 1)

    def instance_axes(self) -> Any:
        return FixedAllocation(0) if np.ndim(self.weights) == 2 else None

    def start(self, state: State) -> Tracker:
        return Tracker.start(state.num_arms, state.dtype, first_pulls=1)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        weights = jnp.asarray(self.weights, state.dtype)
        started = state.time >= state.num_arms
        tracker = state.memory.add(jnp.where(started, weights / weights.sum(), 0))
        return tracker.next_arm(key), state.replace(memory=tracker)

    def observe(self, state: State, arm: Array, reward: Array) -> Tracker:
        return state.memory.pulled(arm)
