"""`EValue` on a logistic model: the GLR, less the regret of a normal mixture over θ."""

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.e_values.linear import log_volumes, scaled_design
from jaxbandits.stopping.e_values.martingales import (
    JEFFREYS,
    EvidenceSummary,
    Martingales,
    ahead,
    log_sum,
)

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue

# A prior worth n pulls has the precision n R/10. No pull bends the log likelihood by over a a'/4.
_PRECISION, _MOST_BEND = 0.1, 0.25


class LogisticMartingales(Martingales):
    def summary(self, state: "State", answer: Array) -> "LogisticSummary":
        costing, weights = state.costing()
        gram, _, unit = scaled_design(state.frame, self.problem.linear, state.counts)
        length = ((state.tally.parameter / unit) ** 2).sum()
        regret = jnp.log(jnp.maximum(4 * state.counts, 1)).sum() / 2
        return LogisticSummary(gram, length, regret, costing.costs(answer, weights))


@pytree
class LogisticSummary(EvidenceSummary):
    gram: Array  # V, where R is the identity
    length: Array  # of the estimate, squared
    jeffreys_regret: Array  # of forecasts that ignore the features, which suit separable data
    costs: Array

    def log_e(self, rule: "EValue") -> Array:
        precisions, size = _PRECISION * rule.sizes, len(self.gram)
        eye = jnp.eye(size, dtype=self.gram.dtype).reshape(size, size, *[1] * self.length.ndim)
        regrets = log_volumes(precisions / _MOST_BEND, self.gram, eye)
        regrets += ahead(precisions, self.length) * self.length / 2
        mixed = log_sum(-regrets, (1 - JEFFREYS) * ahead(rule.weights, self.length))
        return self.costs + jnp.logaddexp(mixed, math.log(JEFFREYS) - self.jeffreys_regret)
