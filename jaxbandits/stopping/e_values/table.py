"""`EValue` on a table of scores. Its stakes are fixed, since the tally has to keep up each one."""

from typing import TYPE_CHECKING, NamedTuple

from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.stopping.e_values.martingales import Martingales

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue


class PairedMartingales(Martingales):
    def refusal(self, goal: Goal) -> None:
        return None

    def count(self, goal: Goal) -> int:
        return goal.union_size(self.problem.num_arms)

    def summary(self, state: "State", answer: Array) -> "PairedSummary":
        costing, weights = state.costing()
        return PairedSummary(costing.costs(answer, weights))


class PairedSummary(NamedTuple):
    peaks: Array

    def leader_share(self) -> None:
        return None

    def log_e(self, rule: "EValue") -> Array:
        return self.peaks
