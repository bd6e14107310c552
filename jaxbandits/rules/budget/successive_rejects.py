"""Successive Rejects: one arm leaves after each phase."""

import math
from fractions import Fraction

from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.budget.phases import Phased


@pytree
class SuccessiveRejects(Phased):
    """While j arms are active, brings each to ⌈(n − K)/(H j)⌉ pulls, and then drops the worst.

    n is the budget, which must exceed K, and H = 1/2 + Σ 1/i over i from 2 to K. It serves `Best`,
    and ignores any features. What rounding leaves of the budget goes to the winner.

    Audibert, Bubeck and Munos, "Best arm identification in multi-armed bandits", COLT 2010.
    """

    def least_budget(self, problem: BaseProblem) -> int:
        return problem.num_arms + 1

    def survivors(self, problem: BaseProblem) -> list[int]:
        return list(range(problem.num_arms - 1, 0, -1))

    def phase_ends(self, problem: BaseProblem, budget: int) -> list[int]:
        size, ends, dropped = problem.num_arms, [], 0
        harmonic = Fraction(1, 2) + sum(Fraction(1, i) for i in range(2, size + 1))
        # For a whole j, ⌈x/j⌉ is ⌈⌈x⌉/j⌉.
        scale = math.ceil((budget - size) / harmonic)
        for active in range(size, 1, -1):
            each = -(-scale // active)
            ends.append(dropped + active * each)
            dropped += each
        return ends
