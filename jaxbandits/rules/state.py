"""What a run knows: the problem, the goal, the rewards so far, and its rule's own memory."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.allocation.arguments import blank_answer
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.goals import Goal
from jaxbandits.models.problem import BaseProblem
from jaxbandits.models.statistics import Statistics
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import Numeric, option, pytree
from jaxbandits.stopping.thresholds import as_threshold


@pytree
class State(Statistics):
    """The state of one run. Rules read its fields, and keep anything more in `memory`.

    Attributes:
        problem: The bandit without its true parameter.
        goal: What is asked, or None when minimising regret.
        time: The number of pulls so far.
        pulls: The pulls of each arm, (K,).
        totals: The summed rewards of each arm, (K,), or (K, J) on a `VectorBandit`.
        memory: Any pytree, as made by the rule's `start`.
        budget: The pulls that `explore` allows, or else None.
    """

    memory: Any
    confidence: Any  # the threshold and ln(1/δ), for rules that sample or stop by them
    furthest: Any = option(None)  # a `RunningAllocation`, if the sampling or stopping rule asks
    stopping: Any = option(None)  # a stopping rule and its memory, if it has one
    phase_ends: Any = option(None)  # the last is the budget
    draws: Any = option(None)  # what the bandit keeps between pulls, such as its order of items

    @classmethod
    def empty(
        cls, problem: BaseProblem, goal: Goal, dtype: DTypeLike, confidence: Any, furthest: bool
    ) -> Self:
        zeros = jnp.zeros((problem.num_arms, *problem.mean_shape), dtype)
        frame = problem.frame(goal)
        time, pulls = jnp.zeros((), jnp.int32), jnp.zeros(problem.num_arms, jnp.int32)
        state = cls(problem, goal, time, pulls, zeros, zeros, frame, None, confidence)
        state = state.replace(
            tally=problem.start_tally(frame, goal, dtype), draws=problem.start_draws()
        )
        return state.replace(
            furthest=RunningAllocation.start(state.costing()[0]) if furthest else None
        )

    def add(self, arm: Array, observed: Array) -> Self:
        state, reward = super().add(arm, observed), self.problem.reward_in(observed, arm)
        if state.furthest is not None:
            costing, _ = state.costing()
            furthest = state.furthest.advance(costing, costing.candidates(), state.problem.costs)
            state = state.replace(furthest=furthest)
        if state.stopping is None:
            return state
        rule, _ = state.stopping
        return state.replace(stopping=(rule, rule.observe(state.for_stopping(), arm, reward)))

    def for_stopping(self) -> Self:
        """As a stopping rule sees it, with its own memory and not the sampler's."""
        return self.replace(memory=self.stopping and self.stopping[1], stopping=None)

    @property
    def furthest_answer(self) -> Array:
        return self.costing()[0].candidates().answer(self.furthest.answer)

    def accepted(self, answer: Numeric) -> tuple[Array, Valid]:
        """The answer of a user's rule in the library's form, and whether it exists."""
        blank = blank_answer(self.problem, self.goal)
        return self.goal.accepted_answer(jnp.asarray(answer), self.problem.num_values, blank)

    @property
    def penalty(self) -> Array | None:
        """The ridge of the estimate that the threshold is meant for, if it has one."""
        return as_threshold(self.threshold).stopping_rule.penalty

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
