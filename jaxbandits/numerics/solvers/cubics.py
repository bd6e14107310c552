"""Cubics: their turning points, and the positive root of z · f(z) · g(z) = r.

There f and g are monotone ratios of linear functions. In logarithms the left side is a smoothed
broken line with slopes between 1 and 3, so a closed form lands near the root and a few unrolled
Newton steps finish. They need no logarithm either.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.roots import implicit


def turning_points(cubic: Callable[[float], Array]) -> Array:
    """The two places where an elementwise cubic is flat, stacked; arbitrary where it has none.

    It is evaluated only inside (0, 1), at 1/2 + u/8 for u = ±1 and ±3.
    """
    values = [cubic(0.5 + u / 8) for u in (-3, -1, 1, 3)]
    size = sum(map(abs, values))  # so that no square overflows
    far_left, left, right, far_right = (value / size for value in values)
    third = ((far_right - far_left) / 6 - (right - left) / 2) / 8
    second = (far_right + far_left - right - left) / 16
    first = (right - left) / 2 - third
    q = -second - jnp.copysign(jnp.sqrt(second**2 - 3 * first * third), second)
    return 0.5 + jnp.nan_to_num(jnp.stack([q / (3 * third), first / q])) / 8


class Ramp(NamedTuple):
    """The function (z + start) / (z + end), with 0 ≤ start ≤ end ≤ 1. It rises to 1."""

    start: Array
    end: Array

    def __call__(self, z: Array | float) -> Array:
        return (z + self.start) / (z + self.end)

    def elasticity(self, z: Array) -> Array:
        """The slope of ln f against ln z."""
        return z / (z + self.start) - z / (z + self.end)

    def root(self, target: Array) -> Array:
        """The z > 0 with z f(z) = `target`."""
        half = (target - self.start) / 2
        total = abs(half) + jnp.sqrt(half * half + target * self.end)
        return jnp.where(half >= 0, total, target * self.end / total)


def one_ramp_root(ramp: Ramp, target: Array) -> Array:
    """Solves z f(z) = target."""
    given = ramp, _in_reach(target)
    return implicit(lambda given, z: z * given[0](z) / given[1] - 1, given, Ramp.root(*given))


def two_ramp_root(first: Ramp, second: Ramp, target: Array) -> Array:
    """Solves z f(z) g(z) = target, for ramps with the same end."""

    def ratio(given: Any, z: Array) -> Array:
        return z / given[2] * given[0](z) * given[1](z)

    given = first, second, _in_reach(target)
    first, second, target = fixed = jax.lax.stop_gradient(given)
    # The broken line's root, in units of the end: the slope is 1, then 2, then 3, then 1 again.
    scaled, a, b = target / first.end, first.start / first.end, second.start / first.end
    steep = jnp.minimum(jnp.sqrt(scaled / jnp.maximum(a, b)), jnp.exp(jnp.log(scaled) / 3))
    z = jnp.maximum(target, first.end * jnp.minimum(scaled / (a * b), steep))
    for _ in range(_newton_steps(z) + 1):
        z *= _newton_factor(ratio(fixed, z), 1 + first.elasticity(z) + second.elasticity(z))
    return implicit(lambda given, z: ratio(given, z) - 1, given, z)


def mirrored_ramp_root(low: Ramp, high: Ramp, target: Array) -> Array:
    """Solves z f(z) / g(1/z) = target. The first ramp bends below z = 1 and the second above."""

    def ratio(given: Any, z: Array) -> Array:
        return z / given[2] * given[0](z) / given[1](1 / z)

    given = low, high, _in_reach(target)
    low, high, target = fixed = jax.lax.stop_gradient(given)
    # On the root's side of 1 the other ramp is nearly constant, which leaves a quadratic.
    below = target * high(1.0) < low(1.0)
    near = Ramp(*(jnp.where(below, *ends) for ends in zip(low, high, strict=True)))
    z = near.root(jnp.where(below, target * high(2.5), low(2.5) / target))
    z = jnp.where(below, z, 1 / z)
    for _ in range(_newton_steps(z)):
        z *= _newton_factor(ratio(fixed, z), 1 + low.elasticity(z) + high.elasticity(1 / z))
    return implicit(lambda given, z: ratio(given, z) - 1, given, z)


def _in_reach(target: Array) -> Array:
    """Keeps the square of the target, and of its inverse, a normal number."""
    limit = float(jnp.finfo(target.dtype).tiny) ** 0.45
    return jnp.clip(target, limit, 1 / limit)


def _newton_steps(z: Array) -> int:
    return 3 if z.dtype == jnp.float64 else 2


def _newton_factor(ratio: Array, elasticity: Array) -> Array:
    """ratio ** (-1 / elasticity) to second order, which is Newton's step in logarithms."""
    return (elasticity * (1 + ratio) + (1 - ratio)) / (elasticity * (1 + ratio) - (1 - ratio))
