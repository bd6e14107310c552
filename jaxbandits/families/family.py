"""What a family gives, all derived here from its divergence and its draws."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.shared.bounds import bound, searched_bound
from jaxbandits.families.shared.calibration import exponential_calibration
from jaxbandits.families.shared.rewards import Observed
from jaxbandits.families.shared.swaps import Side, Swap, first_share, searched_swap
from jaxbandits.numerics import random
from jaxbandits.numerics.solvers.roots import slope_of
from jaxbandits.numerics.tracing.checks import Valid, require, require_finite, require_one_reading
from jaxbandits.numerics.tracing.ownership import overridden
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    float_dtype,
    is_traced,
    namespace,
    real_array,
)

# After 0, the nodes of Gauss's rule for ∫ t f(t) over [0, 1]; and the weight of the first.
_PLACES, _SHARE = np.array([0, 6 - 6**0.5, 6 + 6**0.5]) / 10, 1 / 4 - 6**0.5 / 36


class Family(Observed):
    """A one-parameter exponential family of rewards, indexed by its mean.

    Subclass it as a `@jb.pytree`, and write `divergence` and `sample`, both elementwise. The
    variance, confidence bounds and closest alternatives are derived from them. A field is one
    number or one for each arm. `jb.check_family` tests the result.

    Attributes:
        lowest, highest: The ends of the range of means. Set those that are finite.

    Example:
        @jb.pytree
        class Geometric(jb.Family):  # the trials up to the first success
            lowest = 1.0

            def divergence(self, mean, other):
                failures = (mean - 1) * jnp.log((mean - 1) / (other - 1))
                return failures - mean * jnp.log(mean / other)

            def sample(self, key, mean):
                return jax.random.geometric(key, 1 / mean)
    """

    lowest: ClassVar[float] = -math.inf
    highest: ClassVar[float] = math.inf
    # What closed forms and proofs may rely on. Convex means d(p, q) in q, which few families are.
    is_convex: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False
    is_symmetric: ClassVar[bool] = False
    is_binary: ClassVar[bool] = False
    # False where a rule must estimate more of a law than its mean.
    is_fixed_by_mean: ClassVar[bool] = True
    # Whether the two minima of a swap's cost often tie at the optimal weights.
    ties_minima: ClassVar[bool] = False
    # The valid means and rewards, in words, where the range does not say it all.
    _means: ClassVar[str] = ""
    _rewards: ClassVar[str] = ""
    # Methods that only some families have.
    summed: ClassVar[Any] = None  # (key, means, pulls) draws the sum of each arm's rewards
    tilts: ClassVar[Any] = None  # (pulls, means) gives the supermartingales behind `EValue`
    hoeffding_radius: ClassVar[Any] = None  # of a level

    def divergence(self, mean: Numeric, other: Numeric) -> Array:
        """The KL divergence d(mean, other) from the law with one mean to the law with the other."""
        raise NotImplementedError

    def sample(self, key: Array, mean: Numeric) -> Array:
        """One reward from the law with this mean."""
        raise NotImplementedError

    def posterior_sample(self, key: Array, pulls: Array, totals: Array) -> Array:
        """Optional, for Thompson sampling: a draw of each arm's mean, (K,); inf before a pull."""
        raise self.lacks("posterior_sample(key, pulls, totals)")

    def posterior_quantile(self, tail: Array, pulls: Array, totals: Array) -> Array:
        """Optional, for Bayes-UCB: what each pulled arm's mean exceeds with probability `tail`."""
        raise self.lacks("posterior_quantile(tail, pulls, totals)")

    def variance(self, mean: Numeric) -> Array:
        """The variance of a reward with this mean: one over the curvature of the divergence."""
        family, p = self.cast(mean)
        p = family.inside(p)
        variance = 1 / slope_of(slope_of(lambda q: family.divergence(p, q)))(p)
        # At an end of the range its own slope overflows.
        low, high = family.inside(jnp.array([-jnp.inf, jnp.inf], p.dtype))
        return jnp.where((p == low) | (p == high), jax.lax.stop_gradient(variance), variance)

    def in_range(self, mean: Numeric) -> Any:
        """Whether the family has a law with this mean."""
        return namespace(mean).isfinite(mean) & (mean >= self.lowest) & (mean <= self.highest)

    def in_support(self, reward: Numeric) -> Any:
        """Whether some law of the family can give this reward."""
        return Family.in_range(self, reward)

    def upper_bound(self, mean: Numeric, level: Numeric) -> Array:
        """The largest q with d(mean, q) ≤ level. The level may be inf; below 0 it counts as 0."""
        return bound(True, *self.cast(mean, level))

    def lower_bound(self, mean: Numeric, level: Numeric) -> Array:
        """The smallest q with d(mean, q) ≤ level. The level may be inf; below 0 it counts as 0."""
        return bound(False, *self.cast(mean, level))

    # The rest serves the package, whose own families replace much of it with closed forms.

    def as_told(self) -> "Family":
        """What an algorithm may know of it."""
        return self

    def require_fixed_by_mean(self, user: str, hint: str = "") -> None:
        """Raises an error if there is no divergence between any two means."""

    def require_light_tails(self, user: str, alternative: str) -> None:
        if self.hoeffding_radius is None:
            raise ValueError(
                f"{user} needs Bernoulli or Gaussian rewards, because Hoeffding's inequality does "
                f"not hold for {type(self).__name__} ones; use {alternative}"
            )

    def quantile_range(
        self, tail: Array, pulls: Array, totals: Array
    ) -> tuple[Array, Array] | None:
        """Cheap bounds on an increasing function of `posterior_quantile`, if there are any."""
        return None

    def lacks_tilts(self, *, of_swaps: bool) -> str | None:
        """Why `EValue` cannot serve it, if it cannot."""
        return None if self.tilts else f"EValue has no closed form for {self.in_words}"

    def can_count(self, reward: Array) -> Array:
        """A mean needs only rewards in its range, such as fractions in place of 0 and 1."""
        return Family.in_support(self, reward)

    def densest(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Two means with the same divergences as these, where floats are closest together."""
        return first, second

    def interval_level(self, counts: Array, log_inverse_delta: Array, arms: int) -> Array:
        """What the evidence against the true means of some arms, with these mean pulls, exceeds."""
        return self.deviation_level(jnp.log(jnp.maximum(counts, 1)), log_inverse_delta / arms, arms)

    def around(self, means: Array) -> "Family":
        """The family whose divergence is the cost of moving these true means."""
        return self

    def start_tally(self, size: int, dtype: DTypeLike) -> Any:
        """What a run counts beside each arm's pulls and total."""
        return None

    def fitted(self, statistics: Any) -> tuple["Family", Array, Array]:
        """From a run: the family and the means to move, and the weights of that as evidence."""
        totals = jnp.where(statistics.pulls > 0, statistics.totals, self.typical(0.5))
        return self, totals / jnp.maximum(statistics.counts, 1), statistics.counts

    def kl(self, mean: Numeric, other: Numeric) -> Array:
        """`divergence` for any numbers, at the ends of the range too."""
        family, p, q = self.cast(mean, other)
        return family.shifted_divergence(p, q, q - p, 1 - q)

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        """d(p, q) once `cast`, for a caller who knows q − p and 1 − q better than q does."""
        divergence = jnp.maximum(self.divergence(self.inside(p), self.inside(q)), 0)
        # For close means a formula cancels to rounding, so ∫ (x − p) / variance(x) takes over.
        start, first, second = variances = jax.vmap(lambda t: self.variance(p + t * shift))(
            _PLACES.astype(p.dtype)
        )
        close = abs(variances - start).max(0) < 2 * jnp.finfo(p.dtype).eps ** (1 / 6) * start
        integral = shift * (shift / first * _SHARE + shift / second * (0.5 - _SHARE))
        divergence = jnp.where(close, integral, divergence)
        return jnp.where(((q <= self.lowest) | (q >= self.highest)) & (p != q), jnp.inf, divergence)

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        """The value of a confidence bound. `bound` gives it derivatives."""
        return searched_bound(self, p, level, upward)

    def _swap(self, falling: Side, rising: Side, epsilon: Array) -> Swap:
        return searched_swap(falling, rising, epsilon)

    def _first_share(self, a: Side, b: Side, fall_a: Array, fall_b: Array) -> Array:
        return first_share(a, b, fall_a, fall_b)

    def noise(self, words: random.Words, dtype: DTypeLike) -> Any:
        """The part of a reward that can be drawn before its arm is known."""
        return words

    def reward(self, mean: Array, noise: Any) -> Array:
        reward = self.sample(random.as_key(noise), mean)
        return jnp.asarray(reward, mean.dtype).reshape(mean.shape)

    def deviation_level(self, log_pulls: Array, level: Array, arms: int) -> Array:
        """What Σ N d(m, μ) over some arms ever exceeds with chance exp(−arms · level) at most.

        `log_pulls` is the log of their mean pulls (Kaufmann and Koolen, JMLR 2021).
        """
        return 3 * arms * jnp.log(1 + log_pulls) + arms * exponential_calibration(level)

    def kurtosis_bound(self, mean: Numeric) -> Numeric:
        """At least the excess kurtosis, which follows from the variance as the mean varies."""
        family, p = self.cast(mean)
        slope = slope_of(family.variance)
        return jnp.maximum(slope_of(slope)(p) + slope(p) ** 2 / family.variance(p), 0)

    def finest_spread(self) -> Numeric:
        """The deviation that rewards must keep through rounding, if a rule has to measure it."""
        return math.inf

    def smoothed_means(self, pulls: Array, totals: Array, means: Array) -> Array:
        """The `fitted` means, kept off the ends of the range."""
        return self.inside(means)

    def lacks(self, method: str) -> ValueError:
        return ValueError(f"{type(self).__name__} has no {method}, which cannot be derived")

    def inside(self, mean: Array) -> Array:
        """The nearest mean that is off the ends of the range, where formulas divide by 0."""
        info = jnp.finfo(mean.dtype)
        low, high = (
            end + sign * (float(info.eps) * abs(end) + float(info.tiny) ** (1 / 3))
            if math.isfinite(end)
            else end
            for end, sign in ((self.lowest, 1), (self.highest, -1))
        )
        # Unlike a clip, a selection lets no NaN back through a derivative.
        return jnp.where(mean <= low, low, jnp.where(mean >= high, high, mean))

    def typical(self, place: float) -> float:
        """A stand-in mean, which grows with its `place` in (0, 1)."""
        start = self.lowest if math.isfinite(self.lowest) else min(self.highest - 1, 0)
        return start + place * min(self.highest - self.lowest, 1)

    def check_means(self, name: str, means: Numeric, *, batch_ndim: int = 0) -> Valid:
        message = f"{name} must be {self._means or self._range()} for {type(self).__name__} rewards"
        return require(self.in_range(means), message, got=means, batch_ndim=batch_ndim)

    def check_reward(self, reward: Numeric) -> Valid:
        reward = real_array("reward", reward)
        message = f"reward must be {self._rewards or self._range()} for {type(self).__name__} arms"
        return require(self.in_support(reward), message, got=reward)

    def _range(self) -> str:
        ends = {"at least": self.lowest, "at most": self.highest}
        return " and ".join(
            ["finite", *(f"{x} {y:g}" for x, y in ends.items() if math.isfinite(y))]
        )

    def cast(self, *values: Numeric) -> tuple[Any, ...]:
        """The family and then the values, all as arrays of one floating type and one shape."""
        parameters, structure = jax.tree.flatten(self)
        arrays = floats(*values, *parameters)
        return jax.tree.unflatten(structure, arrays[len(values) :]), *arrays[: len(values)]

    def of_arm(self, arm: Any) -> Self:
        """The family of one arm, or of an array of arms, in a single instance."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[arm] if jnp.ndim(leaf) else leaf, self)

    def checked(
        self, dtype: DTypeLike, shape: tuple[int, ...], batch_ndim: int
    ) -> tuple[Self, Valid]:
        """The family with each parameter broadcast to `shape`, the shape of the means."""
        valid, spread = True, {}
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.metadata.get("static"):
                continue
            value = real_array(field.name, getattr(self, field.name), dtype)
            require_one_reading(field.name, value, shape)
            try:
                spread[field.name] = namespace(value).broadcast_to(value, shape)
            except ValueError:
                raise ValueError(
                    f"{field.name} must be one number or one for each arm, to match means of "
                    f"shape {shape}; got shape {value.shape}"
                ) from None
            valid &= self._check_field(field.name, spread[field.name], batch_ndim=batch_ndim)
        return dataclasses.replace(self, **spread), valid  # type: ignore[type-var]

    _check_field = staticmethod(require_finite)


class ClosedForm(Family):
    """The package's own, which write `shifted_divergence`, `noise` and `reward` instead."""

    def divergence(self, mean: Numeric, other: Numeric) -> Array:
        return self.kl(mean, other)

    def sample(self, key: Array, mean: Numeric) -> Array:
        family, mean = self.cast(mean)
        first, second = jax.random.bits(key, (2, *mean.shape), jnp.uint32)
        return family.reward(mean, family.noise((first, second), mean.dtype))


class Undetermined(ClosedForm):
    """Rewards whose law the mean does not fix. Only the `fitted` family has a divergence."""

    is_fixed_by_mean = False

    def tally(self, before: Any, arm: Array, reward: Array) -> Any:
        """The tally of the statistics `before`, with one more reward."""
        raise NotImplementedError

    def require_fixed_by_mean(self, user: str, hint: str = "") -> None:
        raise ValueError(f"{user} does not serve {self.in_words}{hint}")

    def can_count(self, reward: Array) -> Array:
        return self.in_support(reward)

    def smoothed_means(self, pulls: Array, totals: Array, means: Array) -> Array:
        """A fitted divergence applies only from the fitted mean."""
        return means

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        raise ValueError(
            f"a mean does not fix the law of {self.in_words}; use jb.parts.piece_costs"
        )


def require_family(family: Any) -> None:
    if not isinstance(family, Family):
        raise TypeError(
            "family must be jb.Bernoulli(), jb.Gaussian(std), jb.Poisson(), jb.Exponential() or a "
            f"jb.Family of your own, with the parentheses; got {family!r:.60}"
        )
    name, own = type(family).__name__, overridden(family) & {"divergence", "sample"}
    if jax.tree_util.all_leaves([family]):
        raise TypeError(f"{name} must be a pytree; decorate it with @jb.pytree")
    if len(own) != (0 if isinstance(family, ClosedForm) else 2):
        raise TypeError(
            f"{name} must subclass jb.Family itself, and define both divergence and sample"
        )


def floats(*values: Numeric, on_host: bool = False) -> list[Array]:
    """The values as arrays of one floating type and one shape. `on_host` keeps NumPy's there."""
    host = on_host and isinstance(values[0], np.ndarray) and not is_traced(values)
    xp, dtype = (np, np.result_type(values[0], np.float32)) if host else (jnp, float_dtype(values))
    arrays = [xp.asarray(value, dtype) for value in values]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [xp.broadcast_to(array, shape) for array in arrays]
