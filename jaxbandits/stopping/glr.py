"""The generalised likelihood ratio, held against any threshold."""

from typing import TYPE_CHECKING, Any

from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.rule import StoppingRule

if TYPE_CHECKING:
    from jaxbandits.rules.state import State


@pytree
class GLR(StoppingRule):
    threshold: Any
    ridge: Array | None = None

    @property
    def penalty(self) -> Array | None:
        return self.ridge

    @property
    def behind_evidence(self) -> Array | None:
        return self.ridge

    def evidence(self, state: "State", answer: Array) -> Array:
        costing, weights = state.costing(self.ridge)
        return costing.costs(answer, weights)

    def least_evidence(self, state: "State", answer: Array, glr: Array) -> Array:
        return glr

    def level(
        self, pulls: Array, log_inverse_delta: Array, problem: BaseProblem, goal: Goal
    ) -> Array:
        return self.threshold(pulls, log_inverse_delta, problem, goal)
