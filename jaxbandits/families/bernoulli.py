"""Rewards of 0 or 1."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.family import ClosedForm, floats
from jaxbandits.families.shared.swaps import Interval, Side, Swap
from jaxbandits.families.shared.tilts import BernoulliTilts
from jaxbandits.numerics import random
from jaxbandits.numerics.random import quantiles
from jaxbandits.numerics.random.gamma import beta
from jaxbandits.numerics.random.variates import binomial
from jaxbandits.numerics.solvers.cubics import mirrored_ramp_root
from jaxbandits.numerics.special.elementary import expm1
from jaxbandits.numerics.special.entropy import relative_entropy
from jaxbandits.numerics.special.entropy_inverse import binary_decay
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree


@pytree
class Bernoulli(ClosedForm):
    """Rewards of 0 or 1, such as cures or clicks. Means lie in [0, 1], with a uniform prior."""

    lowest = 0.0
    highest = 1.0
    is_convex = is_binary = True
    _means = "between 0 and 1"
    _rewards = "0 or 1"

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        return relative_entropy(p, q, shift) + relative_entropy(1 - p, complement, -shift)

    def variance(self, mean: Numeric) -> Array:
        (p,) = floats(mean, on_host=True)
        return p * (1 - p)

    def kurtosis_bound(self, mean: Numeric) -> Numeric:
        return 1 / self.variance(mean)

    def in_support(self, reward: Numeric) -> Any:
        return (reward == 0) | (reward == 1)

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        if upward:
            return p - (1 - p) * expm1(-binary_decay(p, 1 - p, level))
        return p * jnp.exp(-binary_decay(1 - p, p, level))

    def _swap(self, falling: Side, rising: Side, epsilon: Array) -> Swap:
        span = Interval.of(falling, rising, epsilon)
        low, low_scale = span.ramp(span.least_x + span.least_rise, span.least_y)
        high, high_scale = span.ramp(span.least_fall + span.least_room, span.least_room + epsilon)
        return span.swap_at(mirrored_ramp_root(low, high, span.ratio * high_scale / low_scale))

    def noise(self, words: random.Words, dtype: DTypeLike) -> Array:
        return random.uniform(words, dtype)

    def reward(self, mean: Array, noise: Array) -> Array:
        return (noise < mean).astype(mean.dtype)

    def summed(self, key: random.Words, means: Array, pulls: Array) -> Array:
        return binomial(key, pulls, means).astype(means.dtype)

    def total_reward(
        self, generator: np.random.Generator, means: Numeric, pulls: Numeric
    ) -> Numeric:
        return generator.binomial(pulls, means)

    def hoeffding_radius(self, level: Array) -> Array:
        return 0.5 * jnp.sqrt(2 * level)

    def densest(self, first: Array, second: Array) -> tuple[Array, Array]:
        mirrored = first + second > 1
        return jnp.where(mirrored, 1 - first, first), jnp.where(mirrored, 1 - second, second)

    def assumed(self) -> str:
        return "are 0 or 1, with one chance"

    def interval_level(self, counts: Array, log_inverse_delta: Array, arms: int) -> Array:
        """By Ville's inequality for Jeffreys's mixture, which is within 2√N of the best fit."""
        return arms * jnp.log(4 * jnp.maximum(counts, 1)) / 2 + log_inverse_delta

    def smoothed_means(self, pulls: Array, totals: Array, means: Array) -> Array:
        return (totals + 0.5) / (pulls + 1)

    def tilts(self, pulls: Array, means: Array) -> BernoulliTilts:
        return BernoulliTilts(pulls, pulls * means * (1 - means), 0.25, means)

    def posterior_sample(self, key: Array, pulls: Array, totals: Array) -> Array:
        return beta(random.key_words(key), *_shapes(pulls, totals))

    def posterior_quantile(self, tail: Array, pulls: Array, totals: Array) -> Array:
        return quantiles.beta_upper_quantile(
            *_shapes(pulls, totals), jnp.broadcast_to(tail, pulls.shape)
        )

    def quantile_range(self, tail: Array, pulls: Array, totals: Array) -> tuple[Array, Array]:
        return quantiles.beta_log_odds_range(*_shapes(pulls, totals), tail)


def _shapes(pulls: Array, totals: Array) -> tuple[Array, Array]:
    return 1 + totals, 1 + jnp.maximum(pulls - totals, 0)
