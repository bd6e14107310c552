"""Running sums that stay right in float32 over 10^8 terms."""

import jax
import jax.numpy as jnp
from jax import Array


def add_at(sums: Array, rounding_carry: Array, index: Array, term: Array) -> tuple[Array, Array]:
    """Adds `term` to `sums[index]` by Kahan's method. `rounding_carry` holds what was dropped."""
    total, carried = sums[index], rounding_carry[index]
    increment = term + carried
    kept = (total + increment) - total
    kept, change = jax.lax.optimization_barrier((kept, (increment - kept) - carried))
    # Adding zeros is several times as fast as overwriting one entry, on AMD processors.
    chosen = jnp.arange(len(sums), dtype=jnp.int32) == index
    if sums.ndim > 1:
        chosen, kept, change = chosen[:, None], kept[None], change[None]
    return sums + jnp.where(chosen, kept, 0), rounding_carry + jnp.where(chosen, change, 0)
