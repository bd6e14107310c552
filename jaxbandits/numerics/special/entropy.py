"""Relative entropy between two positive numbers, without cancellation when they are close."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

# Where |q − p| / (q + p) is below this, a series replaces the logarithm.
_SERIES_RADIUS = 0.25


@jax.custom_jvp
def relative_entropy(p: Array, q: Array, difference: Array) -> Array:
    """p ln(p/q) − p + q, elementwise, for p and q at least 0.

    `difference` is q − p. The caller often knows it better than the rounded p and q do.
    At p = 0 the slope in p is −inf; its derivative gives the slope at the smallest positive
    number, so that a zero tangent or cotangent does not turn into NaN.
    """
    tiny = jnp.finfo(difference.dtype).tiny
    spread = difference / jnp.maximum(p + q, tiny)
    # ln(p/q) = −2 atanh(spread). Its first term cancels against q − p, so it is left out.
    square, tail = spread * spread, jnp.zeros_like(spread)
    for power in range(25 if difference.dtype == jnp.float64 else 11, 1, -2):
        tail = (tail + 1 / power) * square
    near = spread * (difference - 2 * p * tail)
    far = difference + jnp.where(p == 0, 0, p * jnp.log(jnp.maximum(p / q, tiny)))
    return jnp.where(abs(spread) < _SERIES_RADIUS, near, far)


@functools.partial(relative_entropy.defjvp, symbolic_zeros=True)
def _relative_entropy_jvp(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    p, q, difference = primals
    tangent = jnp.zeros_like(difference)
    if not isinstance(tangents[0], SymbolicZero):
        tangent += _log_ratio(p, q, difference) * tangents[0]
    if not isinstance(tangents[1], SymbolicZero):
        tangent += jnp.where(p == 0, 1, difference / jnp.where(q > 0, q, 1)) * tangents[1]
    return relative_entropy(*primals), tangent


def _log_ratio(p: Array, q: Array, difference: Array) -> Array:
    """ln(p/q) given `difference` = q − p, with 0 taken as the smallest positive number."""
    tiny = jnp.finfo(difference.dtype).tiny
    p, q = jnp.where(p > 0, p, tiny), jnp.where(q > 0, q, tiny)
    close = abs(difference) < q / 2
    near = jnp.log1p(-jnp.where(close, difference, 0) / jnp.where(close, q, 1))
    return jnp.where(close, near, jnp.log(p) - jnp.log(q))
