"""Rewards that are waiting times."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.family import ClosedForm, floats
from jaxbandits.families.shared.swaps import Interval, Side, Swap
from jaxbandits.families.shared.tilts import RateTilts
from jaxbandits.numerics import random
from jaxbandits.numerics.random import quantiles
from jaxbandits.numerics.random.gamma import gamma
from jaxbandits.numerics.solvers.cubics import two_ramp_root
from jaxbandits.numerics.special.entropy import relative_entropy
from jaxbandits.numerics.special.entropy_inverse import decay, growth
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree


@pytree
class Exponential(ClosedForm):
    """Waiting times, indexed by the mean and not the rate. Means are positive; Jeffreys' prior."""

    lowest = 0.0
    _means = "finite and positive"

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        scale = jnp.where(q > 0, q, 1)
        divergence = relative_entropy(jnp.ones_like(p), p / scale, -shift / scale)
        return jnp.where(q == 0, jnp.where(p == 0, 0, jnp.inf), divergence)

    def variance(self, mean: Numeric) -> Array:
        return floats(mean, on_host=True)[0] ** 2

    def kurtosis_bound(self, mean: Numeric) -> Numeric:
        return 6.0

    def in_range(self, mean: Numeric) -> Any:
        return super().in_range(mean) & (mean > 0)

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        if not upward:
            return p / (1 + growth(jnp.ones_like(p), level))
        # An arm with no pulls has mean 0 and an infinite level.
        return jnp.where(level == jnp.inf, level, jnp.where(p == 0, 0, p * jnp.exp(decay(level))))

    def _swap(self, falling: Side, rising: Side, epsilon: Array) -> Swap:
        # No exponential law has mean 0, but an arm with no pulls has that estimate.
        least = (falling.mean + epsilon) * jnp.finfo(epsilon.dtype).eps ** 2
        a, b = (x._replace(mean=jnp.where(x.mean == 0, least, x.mean)) for x in (falling, rising))
        span = Interval.of(a, b, epsilon)
        low, low_scale = span.ramp(span.least_x + span.least_rise, span.least_y)
        second, second_scale = span.ramp(span.least_x, span.least_y)
        return span.swap_at(two_ramp_root(low, second, span.ratio / low_scale / second_scale))

    def noise(self, words: random.Words, dtype: DTypeLike) -> Array:
        return -jnp.log(random.uniform(words, dtype))

    def reward(self, mean: Array, noise: Array) -> Array:
        return mean * noise

    def summed(self, key: random.Words, means: Array, pulls: Array) -> Array:
        return jnp.where(
            pulls > 0, means * gamma(key, jnp.maximum(pulls, 1).astype(means.dtype)), 0
        )

    def total_reward(
        self, generator: np.random.Generator, means: Numeric, pulls: Numeric
    ) -> Numeric:
        return generator.gamma(pulls, means)

    def tilts(self, pulls: Array, means: Array) -> RateTilts:
        return RateTilts(pulls * self.inside(means), pulls, 1.0, self.inside(means))

    def lacks_tilts(self, *, of_swaps: bool) -> str | None:
        refusal = (
            "on Exponential arms EValue serves only Best and TopM, additive and of the highest"
        )
        return None if of_swaps else refusal

    def posterior_sample(self, key: Array, pulls: Array, totals: Array) -> Array:
        draws = totals / gamma(random.key_words(key), jnp.maximum(pulls, 1))
        return jnp.where(pulls == 0, jnp.inf, draws)

    def posterior_quantile(self, tail: Array, pulls: Array, totals: Array) -> Array:
        return totals / quantiles.gamma_quantile(
            pulls, jnp.broadcast_to(tail, pulls.shape), upper=False
        )
