"""Normal rewards with any variance."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.typing import DTypeLike

from jaxbandits.families.family import ClosedForm, Family, floats
from jaxbandits.families.shared.calibration import gaussian_calibration
from jaxbandits.families.shared.rewards import Summary
from jaxbandits.families.shared.swaps import Side, Swap
from jaxbandits.families.shared.tilts import GaussianTilts
from jaxbandits.families.unknown_variance import Studentised, UnknownVariance
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import require_choice, require_positive
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import Numeric, lists_to_arrays, pytree, static


@pytree
class Gaussian(ClosedForm):
    """Normal rewards.

    With an unknown variance, moving a mean from m to x costs ln(1 + (m − x)²/s²)/2, with s² the
    arm's variance. The evidence counts N − 2 of an arm's N pulls, and none while its rewards are
    all equal. A cost can have two minima, and the solver takes each as a piece. For `AllGood` it
    can still fail where the gaps are many deviations wide, and then says `converged=False`.

    `std` broadcasts against the means, so one number for each instance of a stack is a column.
    With as many instances as arms, one for each arm must be a row, (1, K).

    Attributes:
        std: The standard deviation: one number, or one for each arm.
        known: If false, no rule sees `std`, and each arm's variance is estimated on its own.
    """

    std: Numeric = 1.0
    known: bool = static(default=True, kw_only=True)

    is_convex = is_quadratic = is_symmetric = True
    _check_field = staticmethod(require_positive)

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, "std")
        require_choice("known", self.known, (True, False))

    def as_told(self) -> Family:
        return self if self.known else UnknownVariance()

    def around(self, means: Array) -> Family:
        return self if self.known else Studentised(means, jnp.asarray(self.std) ** 2)

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        return (shift / self.std) ** 2 / 2

    def variance(self, mean: Numeric) -> Array:
        return floats(mean, self.std, on_host=True)[1] ** 2

    def kurtosis_bound(self, mean: Numeric) -> Numeric:
        return 0.0

    def finest_spread(self) -> Numeric:
        return math.inf if self.known else self.std

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        width = self.std * jnp.sqrt(2 * jnp.maximum(level, 0))
        return p + width if upward else p - width

    def _swap(self, falling: Side, rising: Side, epsilon: Array) -> Swap:
        a, b = falling.mean, rising.mean
        margin = a - b + epsilon
        precision_a, precision_b = (x.weight / x.family.variance(x.mean) for x in (falling, rising))
        unmeasured = precision_a + precision_b == 0
        total = jnp.where(unmeasured, 1, precision_a + precision_b)
        fall = margin * jnp.where(unmeasured, 1, precision_b / total)
        rise = margin * (precision_a / total)
        return Swap(a - fall, b + rise, precision_a * fall**2 / 2, precision_b * rise**2 / 2)

    def _first_share(self, a: Side, b: Side, fall_a: Array, fall_b: Array) -> Array:
        stiff_a = a.weight * (fall_a / fall_b * (b.family.std / a.family.std)) ** 2
        return b.weight / jnp.where(stiff_a + b.weight > 0, stiff_a + b.weight, 1)

    def noise(self, words: random.Words, dtype: DTypeLike) -> Array:
        return random.normal(words, dtype)

    def reward(self, mean: Array, noise: Array) -> Array:
        return mean + self.std * noise

    def summed(self, key: random.Words, means: Array, pulls: Array) -> Array:
        noise = random.normal(random.threefry(key, jnp.arange(len(means)), 0), means.dtype)
        counts = pulls.astype(means.dtype)
        return counts * means + jnp.sqrt(counts) * self.std * noise

    def total_reward(
        self, generator: np.random.Generator, means: Numeric, pulls: Numeric
    ) -> Numeric:
        return generator.normal(pulls * means, pulls**0.5 * self.std)

    def deviation_level(self, log_pulls: Array, level: Array, arms: int) -> Array:
        return arms * (2 * jnp.log(4 + log_pulls) + gaussian_calibration(level))

    def hoeffding_radius(self, level: Array) -> Array:
        return self.std * jnp.sqrt(2 * level)

    def described(self) -> str:
        std = np.ravel(self.std)
        each = f"a std for each arm, from {std.min():g} to {std.max():g}"
        return f"{self.in_words} with {each if np.ptp(std) else f'std {std[0]:g}'}"

    def assumed(self) -> str:
        return "follow one normal law of that std"

    def after_batch(
        self, generator: np.random.Generator, means: Numeric, before: Summary, added: np.ndarray
    ) -> Summary:
        if self.known:
            return super().after_batch(generator, means, before, added)
        return Studentised(means, self.std**2).after_batch(generator, means, before, added)

    def tilts(self, pulls: Array, means: Array) -> GaussianTilts:
        return GaussianTilts(pulls, pulls * self.std**2, self.std**2, means)

    def posterior_sample(self, key: Array, pulls: Array, totals: Array) -> Array:
        words = random.threefry(random.key_words(key), jnp.arange(len(pulls)), 0)
        counts = jnp.maximum(pulls, 1)
        draws = totals / counts + self.std / jnp.sqrt(counts) * random.normal(words, totals.dtype)
        return jnp.where(pulls == 0, jnp.inf, draws)

    def posterior_quantile(self, tail: Array, pulls: Array, totals: Array) -> Array:
        return totals / pulls - self.std / jnp.sqrt(pulls) * ndtri(tail)
