"""`EValue` on normal vectors: a normal mixture over the directions that each piece reads."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.e_values.martingales import EvidenceSummary, Martingales, ahead, log_sum

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue


class VectorMartingales(Martingales):
    def count(self, goal: Goal) -> int:
        return goal.union_size(self.problem.num_arms)

    def summary(self, state: "State", answer: Array) -> "VectorSummary":
        costing, counts = state.costing()
        alternatives: Any = costing.against(answer)
        costs, slopes = costing.slopes(answer, counts)
        ranks, price = alternatives.ranks.T, state.goal.answer_price(answer)
        if price is None:
            ranks, price = jnp.full_like(ranks[:, :1], self.problem.mean_shape[0]), 0
        prices = jnp.full_like(costs[:1], price)
        return VectorSummary(counts[:, None], ranks, costs, slopes.dense().sum(1), prices)


@pytree
class VectorSummary(EvidenceSummary):
    counts: Array  # (K, 1)
    ranks: Array  # (K, pieces or 1)
    costs: Array  # (pieces,)
    divergences: Array  # (pieces,), of all arms at the closest point
    price: Array  # (1,), of the answer

    def log_e(self, rule: "EValue") -> Array:
        live = (self.costs > 0) & (self.costs < jnp.inf)
        costs = jnp.where(live, self.costs, 1)
        shrunk = costs / (1 + ahead(rule.sizes, costs) * (self.divergences / costs))
        volumes = (self.ranks * jnp.log1p(self.counts / ahead(rule.sizes, self.counts))).sum(1)
        logs = log_sum(shrunk - volumes / 2, ahead(rule.weights, costs)) - self.price
        return jnp.where(live, logs, self.costs)
