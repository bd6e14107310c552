"""The protocol of a stopping rule: evidence for an answer, and the level that it must pass."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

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
    """When to stop. Subclass it as a `@jb.pytree`, write `evidence`, and give it as `stopping=`.

    A run stops when the evidence exceeds the level, and NaN makes it invalid. Evidence does not see
    δ, and the level sees no rewards, so one run serves several δ. The state that it gets has the
    rule's own `memory`. A rule of yours is never `proven`.

    Example:
        @jb.pytree
        class Damped(jb.StoppingRule):
            warm_up: float = 10.0

            def evidence(self, state, answer):
                glr = jb.parts.piece_costs(state, answer=answer).costs.min()
                return glr * state.round / (state.round + self.warm_up)

        runs = jb.identify(key, jb.TopTwo(), bandit, goal, delta=0.05, stopping=Damped())
    """

    lowest_level: ClassVar[float] = 0  # what a lower level counts as

    def evidence(self, state: "State", answer: Array) -> Array:
        """Against `answer` being wrong: one number, or one a piece, of which the least counts."""
        raise NotImplementedError(f"{type(self).__name__} must define evidence(state, answer)")

    def level(
        self, pulls: Array, log_inverse_delta: Array, problem: BaseProblem, goal: Goal
    ) -> Array:
        """Optional: what the evidence must exceed, by default ln(1/δ). `threshold=` replaces it."""
        return log_inverse_delta

    def start(self, state: "State") -> Any:
        """Optional: its own `memory` before any pull."""
        return None

    def observe(self, state: "State", arm: Array, reward: Array) -> Any:
        """Optional: its `memory` after a reward, which `state` already counts."""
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


class AgainstZero(StoppingRule):
    """Its evidence has the threshold built in, so it stops when that is positive."""

    def level(
        self, pulls: Array, log_inverse_delta: Array, problem: BaseProblem, goal: Goal
    ) -> Array:
        return jnp.zeros_like(log_inverse_delta)
