"""One-parameter exponential families of rewards, each indexed by its mean."""

import abc
import functools
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.checks import Valid, require, require_positive
from jaxbandits.numerics.entropy import relative_entropy
from jaxbandits.numerics.entropy_inverse import binary_decay, decay, growth
from jaxbandits.numerics.pytrees import (
    Numeric,
    float_dtype,
    is_traced,
    lists_to_arrays,
    namespace,
    pytree,
    real_array,
)


class Family(abc.ABC):
    """A law of rewards for each mean. Methods are elementwise, and do not check their input."""

    # The ends of the range of means.
    lowest: ClassVar[float] = -math.inf
    highest: ClassVar[float] = math.inf
    # The valid means and rewards, in words.
    _means: ClassVar[str] = "finite"
    _rewards: ClassVar[str] = "finite"

    def divergence(self, mean: Numeric, other: Numeric) -> Array:
        """The KL divergence d(mean, other) from the law with one mean to the law with the other."""
        family, p, q = self.cast(mean, other)
        return family.shifted_divergence(p, q, q - p, 1 - q)

    @abc.abstractmethod
    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        """d(p, q) once `cast`, for a caller who knows q − p and 1 − q better than q does."""

    def upper_bound(self, mean: Numeric, level: Numeric) -> Array:
        """The largest q with d(mean, q) ≤ level. The level may be inf; below 0 it counts as 0."""
        return _bound(True, *self.cast(mean, level))

    def lower_bound(self, mean: Numeric, level: Numeric) -> Array:
        """The smallest q with d(mean, q) ≤ level. The level may be inf; below 0 it counts as 0."""
        return _bound(False, *self.cast(mean, level))

    @abc.abstractmethod
    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        """The value of a confidence bound. `_bound` gives it derivatives."""

    @abc.abstractmethod
    def variance(self, mean: Numeric) -> Array:
        """The variance of a reward with this mean."""

    def in_range(self, mean: Any) -> Any:
        """Whether the family has a law with this mean."""
        return namespace(mean).isfinite(mean) & (mean >= self.lowest) & (mean <= self.highest)

    def in_support(self, reward: Any) -> Any:
        """Whether some law of the family can give this reward."""
        return Family.in_range(self, reward)

    def check_means(self, name: str, means: Any, *, batch_ndim: int = 0) -> Valid:
        message = f"{name} must be {self._means} for {type(self).__name__} rewards"
        return require(self.in_range(means), message, got=means, batch_ndim=batch_ndim)

    def check_reward(self, reward: Any) -> Valid:
        reward = real_array("reward", reward)
        message = f"reward must be {self._rewards} for {type(self).__name__} arms"
        return require(self.in_support(reward), message, got=reward)

    def cast(self, *values: Numeric) -> tuple[Any, ...]:
        """The family and then the values, all as arrays of one floating type and one shape."""
        parameters, structure = jax.tree.flatten(self)
        arrays = _floats(*values, *parameters)
        return jax.tree.unflatten(structure, arrays[len(values) :]), *arrays[: len(values)]

    def of_arm(self, arm: Any) -> Self:
        """The family of one arm, or of an array of arms, in a single instance."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[arm] if jnp.ndim(leaf) else leaf, self)

    def checked(self, dtype: Any, shape: tuple[int, ...], batch_ndim: int) -> tuple[Self, Valid]:
        """The family with each parameter broadcast to `shape`, the shape of the means."""
        return self, True


@pytree
class Bernoulli(Family):
    """Rewards of 0 or 1, such as cures or clicks. Means lie in [0, 1]."""

    lowest = 0.0
    highest = 1.0
    _means = "between 0 and 1"
    _rewards = "0 or 1"

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        return relative_entropy(p, q, shift) + relative_entropy(1 - p, complement, -shift)

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        if upward:
            return p - (1 - p) * jnp.expm1(-binary_decay(p, 1 - p, level))
        return p * jnp.exp(-binary_decay(1 - p, p, level))

    def variance(self, mean: Numeric) -> Array:
        (p,) = _floats(mean, on_host=True)
        return p * (1 - p)

    def in_support(self, reward: Any) -> Any:
        return (reward == 0) | (reward == 1)


@pytree
class Gaussian(Family):
    """Normal rewards with a known standard deviation: one number, or one for each arm."""

    std: Numeric = 1.0

    def __post_init__(self) -> None:
        lists_to_arrays(self, "std")

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        return (shift / self.std) ** 2 / 2

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        width = self.std * jnp.sqrt(2 * jnp.maximum(level, 0))
        return p + width if upward else p - width

    def variance(self, mean: Numeric) -> Array:
        return _floats(mean, self.std, on_host=True)[1] ** 2

    def checked(self, dtype: Any, shape: tuple[int, ...], batch_ndim: int) -> tuple[Self, Valid]:
        std = real_array("std", self.std, dtype)
        # One number an instance is a column, since a row always means one number an arm.
        try:
            std = namespace(std).broadcast_to(std, shape)
        except ValueError:
            raise ValueError(
                f"std must be one number or one for each arm, to match means of shape {shape}; "
                f"got shape {std.shape}"
            ) from None
        return type(self)(std), require_positive("std", std, batch_ndim=batch_ndim)


@pytree
class Poisson(Family):
    """Rewards that count events. Means are at least 0."""

    lowest = 0.0
    _means = "finite and at least 0"
    _rewards = "a whole number, at least 0,"

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        return relative_entropy(p, q, shift)

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        if upward:
            return p + growth(p, level)
        return p * jnp.exp(-decay(level / jnp.where(p > 0, p, 1)))

    def variance(self, mean: Numeric) -> Array:
        return _floats(mean, on_host=True)[0]

    def in_support(self, reward: Any) -> Any:
        return self.in_range(reward) & (namespace(reward).floor(reward) == reward)


@pytree
class Exponential(Family):
    """Rewards that are waiting times, indexed by the mean and not the rate. Means are positive."""

    lowest = 0.0
    _means = "finite and positive"
    _rewards = "finite and at least 0"

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        scale = jnp.where(q > 0, q, 1)
        divergence = relative_entropy(jnp.ones_like(p), p / scale, -shift / scale)
        return jnp.where(q == 0, jnp.where(p == 0, 0, jnp.inf), divergence)

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        if not upward:
            return p / (1 + growth(jnp.ones_like(p), level))
        # An arm with no pulls has mean 0 and an infinite level.
        return jnp.where(level == jnp.inf, level, jnp.where(p == 0, 0, p * jnp.exp(decay(level))))

    def variance(self, mean: Numeric) -> Array:
        return _floats(mean, on_host=True)[0] ** 2

    def in_range(self, mean: Any) -> Any:
        return super().in_range(mean) & (mean > 0)


def require_family(family: Any) -> None:
    if not isinstance(family, Family):
        raise TypeError(
            "family must be jb.Bernoulli(), jb.Gaussian(std), jb.Poisson() or jb.Exponential(), "
            f"with the parentheses; got {family!r:.60}"
        )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bound(upward: bool, family: Family, p: Array, level: Array) -> Array:
    return family._invert(p, level, upward)


@_bound.defjvp
def _bound_jvp(upward: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Differentiates d(p, q) = level, in which the slope in q is (q − p) / variance(q)."""
    family, p, level = primals
    q = _bound(upward, *primals)
    flat = (q == p) | jnp.isinf(q)
    moved = jnp.where(flat, p, q)
    _, drift = jax.jvp(lambda f, p: f.divergence(p, moved), (family, p), tangents[:2])
    variance = family.variance(moved)
    tangent = variance / jnp.where(flat, 1, moved - p) * (tangents[2] - drift)
    # An interval too narrow to show in q is p ± sqrt(2 variance level).
    narrow = (q == p) & ((variance > 0) | (level == 0))
    per_level = jnp.sqrt(jnp.where(narrow & (variance > 0), variance, 1)) * jax.lax.rsqrt(
        2 * jnp.where(narrow, jnp.maximum(level, jnp.finfo(p.dtype).tiny), 1)
    )
    widening = tangents[1] + (per_level if upward else -per_level) * tangents[2]
    return q, jnp.where(narrow, widening, jnp.where(flat, 0, tangent))


def _floats(*values: Numeric, on_host: bool = False) -> list[Array]:
    """The values as arrays of one floating type and one shape. `on_host` keeps NumPy's there."""
    host = on_host and isinstance(values[0], np.ndarray) and not is_traced(values)
    xp, dtype = (np, np.result_type(values[0], np.float32)) if host else (jnp, float_dtype(values))
    arrays = [xp.asarray(value, dtype) for value in values]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [xp.broadcast_to(array, shape) for array in arrays]
