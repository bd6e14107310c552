"""The protocol of a stopping rule: evidence for an answer, and the level that it must pass."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.problem import BaseProblem

if TYPE_CHECKING:
    from jaxbandits.rules.state import State


RECOMMENDATIONS = "instant_furthest", "greedy", "furthest"


class Assessment(NamedTuple):
    """The answer that a run would give now, and the evidence that it is correct."""

    answer: Array
    evidence: Array


class StoppingRule:
    """Evidence does not read δ, and the level reads no rewards. So one run serves several δ."""

    def evidence(self, state: "State", answer: Array) -> Array:
        """One number, or one for each piece, of which the least counts."""
        raise NotImplementedError

    def level(
        self, pulls: Array, log_inverse_delta: Array, problem: BaseProblem, goal: Goal
    ) -> Array:
        return log_inverse_delta

    def start(self, state: "State") -> Any:
        """Its own `memory` before any pull."""
        return None

    def observe(self, state: "State", arm: Array, reward: Array) -> Any:
        """Its `memory` after a reward, which `state` already counts."""
        return state.memory

    # The rest serves the package.

    @property
    def penalty(self) -> Array | None:
        """The ridge of the estimate that it is meant for, if it has one."""
        return None

    @property
    def behind_evidence(self) -> Any:
        """All of it that its evidence depends on."""
        return self

    def least_evidence(self, state: "State", answer: Array, glr: Array) -> Array:
        """That of the weakest piece. The answer's GLR is at hand, and may save work."""
        return jnp.min(self.evidence(state, answer))

    def assess(self, state: "State", key: Array, recommend: str) -> Assessment:
        costing, weights = state.costing(self.penalty)
        if recommend == "instant_furthest":
            answer, glr = costing.furthest_under(weights, costing.greedy(state, key))
        else:
            answer = costing.greedy(state, key) if recommend == "greedy" else state.furthest_answer
            glr = costing.evidence(answer, weights)
        glr = jnp.where(jnp.isnan(state.totals).any(), jnp.nan, glr)
        return Assessment(answer, self.least_evidence(state.for_stopping(), answer, glr))
