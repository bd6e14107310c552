"""Rewards that count events."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.families.family import ClosedForm, floats
from jaxbandits.families.shared.swaps import Interval, Side, Swap
from jaxbandits.families.shared.tilts import PoissonTilts
from jaxbandits.numerics import random
from jaxbandits.numerics.random import quantiles
from jaxbandits.numerics.random.gamma import gamma
from jaxbandits.numerics.random.variates import poisson
from jaxbandits.numerics.solvers.cubics import one_ramp_root
from jaxbandits.numerics.special.entropy import relative_entropy
from jaxbandits.numerics.special.entropy_inverse import decay, growth
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, namespace, pytree


@pytree
class Poisson(ClosedForm):
    """Rewards that count events. Means are at least 0, with a flat prior."""

    lowest = 0.0
    is_convex = True
    _rewards = "a whole number, at least 0,"

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        return relative_entropy(p, q, shift)

    def variance(self, mean: Numeric) -> Array:
        return floats(mean, on_host=True)[0]

    def kurtosis_bound(self, mean: Numeric) -> Numeric:
        return 1 / mean

    def in_support(self, reward: Numeric) -> Any:
        return self.in_range(reward) & (namespace(reward).floor(reward) == reward)

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        if upward:
            return p + growth(p, level)
        return p * jnp.exp(-decay(level / jnp.where(p > 0, p, 1)))

    def _swap(self, falling: Side, rising: Side, epsilon: Array) -> Swap:
        span = Interval.of(falling, rising, epsilon)
        low, scale = span.ramp(span.least_x + span.least_rise, span.least_y)
        return span.swap_at(one_ramp_root(low, span.ratio / scale))

    def reward(self, mean: Array, noise: random.Words) -> Array:
        return poisson(noise, mean)

    def summed(self, key: random.Words, means: Array, pulls: Array) -> Array:
        words = random.threefry(key, jnp.arange(len(means)), 0)
        return jax.vmap(poisson)(words, pulls.astype(means.dtype) * means)

    def sample(self, key: Array, mean: Numeric) -> Array:
        return jax.random.poisson(key, mean).astype(float_dtype(mean))

    def total_reward(
        self, generator: np.random.Generator, means: Numeric, pulls: Numeric
    ) -> Numeric:
        return generator.poisson(pulls * means)

    def smoothed_means(self, pulls: Array, totals: Array, means: Array) -> Array:
        return (totals + 0.5) / jnp.maximum(pulls, 1)

    def tilts(self, pulls: Array, means: Array) -> PoissonTilts:
        return PoissonTilts(pulls, pulls * means, 1.0, means)

    def posterior_sample(self, key: Array, pulls: Array, totals: Array) -> Array:
        draws = gamma(random.key_words(key), 1 + totals) / jnp.maximum(pulls, 1)
        return jnp.where(pulls == 0, jnp.inf, draws)

    def posterior_quantile(self, tail: Array, pulls: Array, totals: Array) -> Array:
        tails = jnp.broadcast_to(tail, pulls.shape)
        return quantiles.gamma_quantile(1 + totals, tails, upper=True) / pulls
