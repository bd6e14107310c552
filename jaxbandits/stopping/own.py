"""A sampling rule's own way to stop, whose evidence has the threshold built in."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.rule import Assessment, StoppingRule

if TYPE_CHECKING:
    from jaxbandits.rules.rule import SamplingRule
    from jaxbandits.rules.state import State


@pytree
class OwnStopping(StoppingRule):
    sampling: "SamplingRule"

    def level(
        self, pulls: Array, log_inverse_delta: Array, problem: BaseProblem, goal: Goal
    ) -> Array:
        return jnp.zeros_like(log_inverse_delta)

    def assess(self, state: "State", key: Array, recommend: str) -> Assessment:
        if not holds_users_code(self.sampling):
            return self.sampling.assess(state, key)
        (answer, evidence), exists = self.checked_assessment(state, key)
        return Assessment(answer, jnp.where(exists | (evidence <= 0), evidence, jnp.nan))

    def checked_assessment(self, state: "State", key: Array) -> tuple[Assessment, Valid]:
        """What a user's rule says, and whether its answer exists."""
        answer, evidence = self.sampling.assess(state, key)
        if jnp.shape(evidence) != ():
            raise ValueError(f"{self.sampling.name}.assess must give one number as the evidence")
        answer, exists = state.accepted(answer)
        return Assessment(answer, jnp.asarray(evidence, state.dtype)), exists
