"""A sampling rule's own way to stop."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.rule import AgainstZero, Assessment

if TYPE_CHECKING:
    from jaxbandits.rules.rule import SamplingRule
    from jaxbandits.rules.state import State


@pytree
class OwnStopping(AgainstZero):
    sampling: "SamplingRule"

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
