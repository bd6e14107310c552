"""What a sampling rule is tuned for: the loss of one run, and the signs of it before the end."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.rules.state import State
from jaxbandits.simulation.identification import Task
from jaxbandits.simulation.stopping import CUT_OFF, INVALID, STOPPED, Outcome


class Verdict(NamedTuple):
    """On a finished run."""

    loss: Array  # NaN if the run could not be made
    wrong: Array
    cut_off: Array


class FewPulls(NamedTuple):
    """The pulls, or with `costs` the spending, until the run stops or is cut off."""

    task: Task

    @property
    def rule(self) -> Any:
        return self.task.strategy.rule

    @property
    def stops_by_rule(self) -> bool:
        return self.task.strategy.use != "glr"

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
        correct = self.task.judged(self.task.bandit.values, answer)[1]
        loss = jnp.where(status == INVALID, jnp.nan, self._spent(pulls))
        return Verdict(loss, (status == STOPPED) & ~correct, status == CUT_OFF)

    def _spent(self, pulls: Array) -> Array:
        counts, costs = pulls.astype(self.task.bandit.means.dtype), self.task.bandit.problem.costs
        return (counts if costs is None else counts * costs).sum()
