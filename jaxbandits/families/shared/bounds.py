"""A confidence bound of any family: the furthest q with d(p, q) ≤ level, with its derivatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.roots import bisect


def searched_bound(family: Any, p: Array, level: Array, upward: bool) -> Array:
    end, sign, info = *((family.highest, 1) if upward else (family.lowest, -1)), jnp.finfo(p.dtype)
    p, least = jnp.clip(p, family.lowest, family.highest), jnp.full_like(p, info.tiny**0.5)
    most = jnp.clip(abs(end - p), least, 1 / least)

    def within(distance: Array) -> Array:
        return family.kl(p, p + sign * distance) <= level

    _, distance = bisect(within, least, most, info.nmant + 10, geometric=True)
    return jnp.where(level <= 0, p, jnp.where(distance < most, p + sign * distance, end))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def bound(upward: bool, family: Any, p: Array, level: Array) -> Array:
    return family._invert(p, level, upward)


@bound.defjvp
def _bound_jvp(upward: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Differentiates d(p, q) = level, in which the slope in q is (q − p) / variance(q)."""
    family, p, level = primals
    q = bound(upward, *primals)
    flat = (q == p) | jnp.isinf(q)
    moved = jnp.where(flat, p, q)
    _, drift = jax.jvp(lambda f, p: f.kl(p, moved), (family, p), tangents[:2])
    variance = family.variance(moved)
    tangent = variance / jnp.where(flat, 1, moved - p) * (tangents[2] - drift)
    # An interval too narrow to show in q is p ± sqrt(2 variance level).
    narrow = (q == p) & ((variance > 0) | (level == 0))
    per_level = jnp.sqrt(jnp.where(narrow & (variance > 0), variance, 1)) * jax.lax.rsqrt(
        2 * jnp.where(narrow, jnp.maximum(level, jnp.finfo(p.dtype).tiny), 1)
    )
    widening = tangents[1] + (per_level if upward else -per_level) * tangents[2]
    return q, jnp.where(narrow, widening, jnp.where(flat, 0, tangent))
