"""What a run knows: the problem, the goal, the rewards so far, and its rule's own memory."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.paths import General, path_for
from jaxbandits.models.statistics import Statistics
from jaxbandits.numerics.tracing.pytrees import pytree


@pytree
class State(Statistics):
    """The state of one run. Rules read its fields, and keep anything more in `memory`.

    Attributes:
        problem: The bandit without its true parameter.
        goal: What is asked, or None when minimising regret.
        time: The number of pulls so far.
        pulls: The pulls of each arm, (K,).
        totals: The summed rewards of each arm, (K,).
        memory: Any pytree, as made by the rule's `start`.
        budget: The pulls that `explore` allows, or else None.
    """

    memory: Any
    path: General
    confidence: Any  # the threshold and ln(1/δ), for rules that sample by them
    elimination: Any = dataclasses.field(default=None, kw_only=True)  # if that is how it stops
    phase_ends: Any = dataclasses.field(default=None, kw_only=True)  # the last is the budget

    @classmethod
    def empty(cls, problem: Any, goal: Any, dtype: Any, confidence: Any, furthest: bool) -> Self:
        zeros, path = jnp.zeros(problem.num_arms, dtype), path_for(problem, goal)
        time, pulls = jnp.zeros((), jnp.int32), jnp.zeros(problem.num_arms, jnp.int32)
        frame = problem.frame(goal)
        state = cls(problem, goal, time, pulls, zeros, zeros, frame, None, path, confidence)
        state = state.replace(tally=problem.start_tally(frame, dtype))
        return state.replace(path=path.start(state, furthest=furthest))

    def add(self, arm: Array, reward: Array) -> Self:
        state = super().add(arm, reward)
        state = state.replace(path=state.path.after_pull(state, arm))
        return state.replace(elimination=state.elimination and state.elimination.after_pull(state))

    @property
    def budget(self) -> Array | None:
        return None if self.phase_ends is None else self.phase_ends[-1]

    @property
    def threshold(self) -> Any:
        return self.confidence and self.confidence[0]

    @property
    def log_inverse_delta(self) -> Any:
        return self.confidence and self.confidence[1]

    def level(self) -> Array:
        """The threshold now, for a rule with `uses_threshold`."""
        if self.confidence is None:
            raise ValueError("state.level() needs uses_threshold = True on the rule, and a delta")
        level = self.threshold(self.pulls, self.log_inverse_delta, self.problem, self.goal)
        return jnp.maximum(jnp.asarray(level, self.dtype), 0)
