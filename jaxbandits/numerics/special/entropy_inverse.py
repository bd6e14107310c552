"""Inverses of relative entropies, from a closed-form start and one or two fourth-order steps.

Each start is right to second order as the level goes to 0 and to first order as it grows, and is
within a few percent between. One step then reaches the precision of float32, and two that of
float64. Nothing here loops. Differentiate the results implicitly.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier

from jaxbandits.numerics.solvers.roots import householder_step
from jaxbandits.numerics.special.elementary import expm1, log1p


def binary_decay(p: Array, complement: Array, level: Array) -> Array:
    """The y ≥ 0 for which q = 1 − (1 − p) exp(−y) is at binary relative entropy `level` from p."""
    p, complement = _positive(p), _positive(complement)
    # Beyond this, exp(−y) is 0 in either precision.
    level = jnp.clip(level, 0, 1000 * complement)

    def step(y: Array) -> Array:
        rise = optimization_barrier(-complement * expm1(-y))
        q = p + rise
        excess = complement * y - p * log1p(rise / p) - level
        per_rise = optimization_barrier(excess / rise)
        second = per_rise * (p / rise) * (complement - rise)
        return householder_step(per_rise * q, second, -second * per_rise * (2 - q))

    # One long chain of dependent operations would keep the processor waiting, so it is cut up.
    start = optimization_barrier(_start(p, level / complement, (1 + complement) / 3))
    return optimization_barrier(_refined(step, start, p))


def growth(p: Array, level: Array) -> Array:
    """The u ≥ 0 with u − p ln(1 + u/p) = `level`."""
    p, level = _positive(p), jnp.maximum(level, 0)
    largest = jnp.finfo(p.dtype).max

    def step(u: Array) -> Array:
        per_rise = (u - p * jnp.log1p(jnp.minimum(u / p, largest)) - level) / u
        second = per_rise * (p / u)
        return householder_step(per_rise * (p + u), second, -2 * second * per_rise)

    return jnp.where(level == jnp.inf, level, _refined(step, _start(p, level, 2 / 3), p))


def decay(level: Array) -> Array:
    """The y ≥ 0 with y − 1 + exp(−y) = `level`, up to a level where exp(−y) is 0."""
    level = jnp.clip(level, 0, 1000)

    def step(y: Array) -> Array:
        slope = -expm1(-y)
        newton_step = (y - slope - level) / slope
        second = newton_step * (1 - slope) / slope
        return householder_step(newton_step, second, -second * newton_step)

    return _refined(step, _start(1.0, level, 1 / 3), 1.0)


def _positive(value: Array) -> Array:
    """Raises 0 to a number so small that it changes nothing, but whose fractions are not 0."""
    limits = jnp.finfo(value.dtype)
    return jnp.where(value < limits.tiny / limits.eps, limits.tiny / limits.eps, value)


def _start(scale: Array | float, level: Array, skew: Array | float) -> Array:
    """Tends to sqrt(2 scale level) + skew level for small levels, and to the level for large."""
    return skew * level + jnp.sqrt(level) * jnp.sqrt((1 - skew) ** 2 * level + 2 * scale)


def _refined(step: Callable[[Array], Array], start: Array, scale: Array | float) -> Array:
    root = start
    for _ in range(2 if start.dtype == jnp.float64 else 1):
        root -= step(root)
    # Close to 0 the start is already exact, and a step would only add rounding error.
    return jnp.where(start > scale * float(jnp.finfo(start.dtype).eps) ** (1 / 3), root, start)
