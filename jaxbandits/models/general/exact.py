"""The library's own models, whose steps are exact."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.general.model import Model
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import Numeric, cast_numbers, pytree


@pytree
class _Inside(Goal):
    """Wrong where `rows @ values < bounds`, whatever the answer."""

    rows: Array
    bounds: Array

    def margins(self, values: Array, answer: Array) -> Array:
        return (dot(self.rows, values) - self.bounds)[None]


class ExactModel(BaseProblem, Model):
    def bandit_at(self, theta: Numeric) -> BaseBandit:
        raise NotImplementedError

    def means(self, theta: Array) -> Array:
        return self.bandit_at(jnp.asarray(theta)).means

    def values(self, theta: Array) -> Array:
        return self.bandit_at(jnp.asarray(theta)).values

    def closest(
        self, means: Array, weights: Array, rows: Array, bounds: Array, start: Array
    ) -> Array:
        """From the estimate, a piece's cost is just the likelihood that it gives up."""
        fit = self.estimate(means, weights, start)
        weights, goal = (
            jnp.asarray(weights, fit.dtype),
            cast_numbers(_Inside(rows, bounds), fit.dtype),
        )
        bandit, _ = self.bandit_at(fit).checked(fit.dtype)
        theta, cost = bandit.costing(goal).closest(jnp.int32(0), weights)
        return jnp.where(jnp.isinf(cost), jnp.nan, theta)
