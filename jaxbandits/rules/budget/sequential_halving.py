"""Sequential Halving: half of the arms leave after each round."""

import itertools

from jax import Array

from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.budget.phases import Phase, Phased, since
from jaxbandits.rules.state import State


@pytree
class SequentialHalving(Phased):
    """In each of R = ⌈log₂ K⌉ rounds, pulls the j active arms ⌊n/(j R)⌋ times each, and keeps half.

    The best ⌈j/2⌉ **on that round's rewards** stay. n is the budget, at least K R. It serves
    `Best`, and ignores any features. What rounding leaves of the budget goes to the winner.

    Karnin, Koren and Somekh, "Almost optimal exploration in multi-armed bandits", ICML 2013.
    """

    def least_budget(self, problem: BaseProblem) -> int:
        return problem.num_arms * len(self.survivors(problem))

    def survivors(self, problem: BaseProblem) -> list[int]:
        return halves(problem.num_arms)

    def phase_ends(self, problem: BaseProblem, budget: int) -> list[int]:
        sizes = [problem.num_arms, *self.survivors(problem)][:-1]
        return list(itertools.accumulate(budget // (j * len(sizes)) * j for j in sizes))

    def plan(self, state: State, active: Array, *, first: bool) -> tuple[Array, Array]:
        return state.pulls, state.totals

    def counted(self, state: State, phase: Phase) -> Array:
        return state.pulls - phase.plan[0]

    def evidence(self, state: State, phase: Phase) -> State:
        pulls, totals = phase.plan
        return since(state, pulls, totals, phase.active)


def halves(size: int) -> list[int]:
    """⌈size/2⌉, ⌈size/4⌉, and so on down to 1."""
    return [-(-size // 2**r) for r in range(1, (size - 1).bit_length() + 1)]
