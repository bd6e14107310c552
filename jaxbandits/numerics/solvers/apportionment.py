"""Rounding shares to whole numbers with a given total."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.linalg import dot


def support(weights: Array) -> Array:
    """Which weights are more than the trace that an interior-point solver leaves in place of 0."""
    trace = 1e-6 if jnp.finfo(weights.dtype).bits == 64 else 1e-4
    return weights > trace * weights.max(-1)[..., None]


def apportion(weights: Array, total: Array, least: Any = 0, most: Any = None) -> Array:
    """Pukelsheim and Rieder's efficient rounding of `weights` (K,) to int32 counts.

    With s weights in the `support`, each of them gets at least (total − s) times its share, and at
    least 1 if total ≥ s. The total may be traced. Bounds (K,) on the counts come before that, and
    must allow the total.
    """
    used = support(weights)
    shares = jnp.where(used, weights, 0) / jnp.where(used, weights, 0).sum()
    start = jnp.maximum(total.astype(shares.dtype) - used.sum(dtype=shares.dtype) / 2, 0)
    if most is not None:
        # What the others cannot take goes to the arms with no share, evenly.
        shares = jnp.where(used, shares, 1e-20)
        low, high = jnp.zeros_like(start) - 3, jnp.log(start + 1) + 47

        def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            over = jnp.clip(jnp.exp(middle) * shares, least, most).sum() > total
            return jnp.where(over, ends[0], middle), jnp.where(over, middle, ends[1])

        start = jnp.exp(jax.lax.fori_loop(0, 60, halve, (low, high))[0])

    def surplus(counts: Array) -> Array:
        return counts.sum(dtype=jnp.int32) - total

    def adjust(counts: Array) -> Array:
        held = counts.astype(shares.dtype)
        # When there are too few to go round, the largest shares are served first.
        need = jnp.where(counts == 0, -shares, held / shares)
        spare = jnp.where(counts == 1, -shares, (held - 1) / shares)
        need = jnp.where(used, need, 1e15 * (held + 1))
        gains = jnp.where(used if most is None else counts < most, need, jnp.inf).argmin()
        loses = jnp.where(counts > least, spare, -jnp.inf).argmax()
        over = surplus(counts) > 0
        return counts.at[jnp.where(over, loses, gains)].add(jnp.where(over, -1, 1))

    counts = jnp.where(used, jnp.ceil(start * shares), jnp.floor(start * shares))
    counts = jnp.clip(counts.astype(jnp.int32), least, most)
    return jax.lax.while_loop(lambda counts: (surplus(counts) != 0) & used.any(), adjust, counts)


def spanning_first(weights: Array, total: Array, rows: Array, rank: Array) -> Array:
    """Counts of 1 for `total` of the rows (K, d): `rank` that span them all, then the heaviest.

    The rows must be whitened. Each of the first adds the most weighted volume to those before it.
    """

    def pick(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, picked = carry
        squares = (rows**2).sum(1)
        best = jnp.where(picked, -1, weights * squares).argmax()
        rest = rows - jnp.outer(dot(rows, rows[best]), rows[best] / squares[best])
        return rest, picked.at[best].set(True)

    _, picked = jax.lax.fori_loop(0, rank, pick, (rows, jnp.zeros(len(rows), bool)))
    return (jnp.where(picked, -jnp.inf, -weights).argsort().argsort() < total).astype(jnp.int32)


def thinned(weights: Array, features: Array) -> Array:
    """Weights on at most D rows of `features` (K, D), with the same weighted sum of them.

    This is Carathéodory's construction. The weights' own sum does not grow.
    """
    size = features.shape[1]
    if len(weights) <= size:
        return weights

    def drop_one(weights: Array) -> Array:
        held, chosen = jax.lax.top_k(weights, size + 1)
        idle = jnp.linalg.qr(features[chosen], mode="complete")[0][:, -1]
        idle = jnp.where(idle.sum() < 0, -idle, idle)
        steps = jnp.where(idle > 0, held / idle, jnp.inf)
        held = jnp.maximum(held - steps.min() * idle, 0).at[steps.argmin()].set(0)
        return weights.at[chosen].set(held)

    return jax.lax.while_loop(lambda weights: (weights > 0).sum() > size, drop_one, weights)
