"""Track-and-Stop: follow the allocation that would be optimal if the estimate were the truth."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid, require_choice
from jaxbandits.numerics.tracing.pytrees import pytree, static
from jaxbandits.rules.parts.tracking import Tracker, behind, force_exploration
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


class _Memory(NamedTuple):
    pursuit: Any
    tracker: Tracker | None


@pytree
class TrackAndStop(SamplingRule):
    """Tracks the optimal allocation w of the estimate, with forced exploration.

    It pulls the least-pulled arm while some N_a ≤ max(0, √t − K/2). The allocation is that of the
    furthest answer, or of the empirical best for `Best` and `TopM` on independent arms. Every
    round takes a solver step from the last round's allocation, and none solves from scratch.

    Garivier and Kaufmann, "Optimal best arm identification with fixed confidence", COLT 2016.

    For m > 1 those steps come within 1% of the optimal time. With ε > 0 and unequal variances or m
    > 1, the empirical best may not be the furthest answer.

    Attributes:
        tracking: "D" pulls the arm furthest behind t w, and "C" behind the sum of all past w.

    Example:
        runs = jb.identify(key, jb.TrackAndStop(), bandit, jb.Best(), delta=0.1, runs=1000)
    """

    tracking: str = static(default="D")

    needs_goal = True

    @property
    def follows_furthest(self) -> bool:
        return True

    def check(self, problem: Any, goal: Any) -> Valid:
        require_choice("tracking", self.tracking, ("C", "D"))
        return True

    def start(self, state: State) -> _Memory:
        tracker = Tracker.start(state.num_arms, state.dtype) if self.tracking == "C" else None
        return _Memory(state.path.start_following(state), tracker)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        pursuit, tracker = state.memory
        weights, pursuit = state.path.optimal_weights(state, pursuit, key)
        weights = jnp.where((state.pulls > 0).all(), weights, 1 / state.num_arms)
        tracker = tracker and tracker.add(weights)
        owed = tracker.owed if tracker else behind(state, weights)
        arm = random.argmax(force_exploration(state, owed), key)
        return arm, state.replace(memory=_Memory(pursuit, tracker))

    def observe(self, state: State, arm: Array, reward: Array) -> _Memory:
        pursuit, tracker = state.memory
        return _Memory(pursuit, tracker and tracker.pulled(arm))
