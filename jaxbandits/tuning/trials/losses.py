"""What a sampling rule is tuned for: the loss of one run, and the signs of it before the end."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.rules.state import State
from jaxbandits.simulation.stopping import CUT_OFF, INVALID, STOPPED, Outcome
from jaxbandits.simulation.task import Task


class Verdict(NamedTuple):
    """On a finished run."""

    loss: Array  # NaN if the run could not be made
    wrong: Array
    cut_off: Array


class FewPulls(NamedTuple):
    """The pulls, or with `costs` the spending, until the run stops or is cut off."""

    task: Task
    price: Numeric = 0.0  # of a wrong answer, where no proof keeps those rare

    def own_say(self, rule: SamplingRule, state: State, key: Array) -> Any:
        """What the rule decides beside its pulls."""
        return None if self.task.strategy.use == "glr" else rule.assess(state, key)

    def made(self, outcome: Outcome) -> Array:
        """The pulls that have been part of the run."""
        return outcome.pulls.sum(dtype=jnp.int32)

    def signs(self, state: State, assessment: Any) -> list[Array]:
        """The loss so far, and the share of the evidence that is still to be found."""
        task = self.task
        level = task.strategy.level(state.pulls, task.log_inverse_delta, state.problem, state.goal)
        missing = jnp.where(level > 0, jnp.clip(1 - assessment.evidence / level, 0, 1), 0)
        return [self._spent(state.pulls), missing]

    def verdict(self, outcome: Outcome) -> Verdict:
        status, answer, pulls = (field[0] for field in outcome)
        wrong, spent = (status == STOPPED) & ~self.task.is_correct(answer), self._spent(pulls)
        loss = spent + jnp.where(wrong, self.price, 0).astype(spent.dtype)
        return Verdict(jnp.where(status == INVALID, jnp.nan, loss), wrong, status == CUT_OFF)

    def _spent(self, pulls: Array) -> Array:
        counts, costs = pulls.astype(self.task.bandit.means.dtype), self.task.bandit.problem.costs
        return (counts if costs is None else counts * costs).sum()


class FewErrors(NamedTuple):
    """1 for a wrong answer at the budget, which is the task's only time, and else 0."""

    task: Task

    def own_say(self, rule: SamplingRule, state: State, key: Array) -> Any:
        return rule.recommendation(state, key)

    def made(self, record: Any) -> Array:
        return self.task.times[-1]

    def signs(self, state: State, assessment: Any) -> list[Array]:
        """Whether the answer is wrong now, and that times the share of the budget used."""
        goal, values = self.task.goal, state.point()[0].values
        wrong = ~self.task.is_correct(jnp.asarray(goal.answer(values)))
        return [wrong, jnp.where(wrong, state.round / self.task.times[-1].astype(state.dtype), 0)]

    def verdict(self, record: Any) -> Verdict:
        wrong = ~record.looks[1][-1]
        loss = jnp.where(record.intact, wrong.astype(self.task.bandit.means.dtype), jnp.nan)
        return Verdict(loss, wrong, jnp.array(False))
