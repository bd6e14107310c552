"""`EValue` on a table of scores. Its stakes are fixed, since the tally has to keep up each one."""

from typing import TYPE_CHECKING

from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.e_values.martingales import EvidenceSummary, Martingales

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue


class PairedMartingales(Martingales):
    def count(self, goal: Goal) -> int:
        return goal.union_size(self.problem.num_arms)

    def summary(self, state: "State", answer: Array) -> "PairedSummary":
        costing, weights = state.costing()
        return PairedSummary(costing.costs(answer, weights))


@pytree
class PairedSummary(EvidenceSummary):
    peaks: Array

    def log_e(self, rule: "EValue") -> Array:
        return self.peaks
