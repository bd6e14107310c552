"""Small zero-sum games."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.maximin.limits import Limits
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.solvers.regions import row_sizes

_ROUNDS = 24
# Without it a mix jumps about where the regrets are near 0, and rounding decides the result.
_INERTIA = 0.1


def safest_mix(payoffs: Array, allowed: Array) -> Array:
    """Nearly the mix of columns (K,) whose least payoff over the `allowed` rows (P,) is highest.

    It is predictive regret matching (Farina, Kroer and Sandholm, AAAI 2021).
    """
    payoffs = jnp.where(allowed[:, None], payoffs, 0)
    payoffs /= row_sizes(payoffs.ravel())
    rows, columns = allowed.astype(payoffs.dtype), jnp.ones_like(payoffs[0])

    def take_turns(number: Array, carry: tuple) -> tuple:
        ours, theirs, total = carry
        theirs = _play(theirs, -dot(payoffs, ours[1]), rows)
        ours = _play(ours, dot(theirs[1], payoffs), columns)
        return ours, theirs, total + (number + 1).astype(total.dtype) ** 2 * ours[1]

    first = *((0 * x, x / x.sum()) for x in (columns, rows)), 0 * columns
    total = jax.lax.fori_loop(jnp.int32(0), jnp.int32(_ROUNDS), take_turns, first)[2]
    return total / total.sum()


def safest_within(
    payoffs: Array, allowed: Array, limits: Limits, start: Array, tolls: Array
) -> tuple[Array, Array]:
    """A mix within `limits` that is safer than `start`, and the multipliers for a next game.

    The columns take projected steps in proportion to their size, against the same regret matching.
    """
    payoffs = jnp.where(allowed[:, None] & limits.usable[None], payoffs, 0)
    # Not by the largest: an arm with little weight can have a huge slope.
    payoffs /= row_sizes(dot(abs(payoffs), start))
    rows = allowed.astype(payoffs.dtype)

    def take_turns(number: Array, carry: tuple) -> tuple:
        mix, tolls, theirs, total = carry
        theirs = _play(theirs, -dot(payoffs, mix), rows)
        gains = dot(theirs[1], payoffs)
        gains -= dot(mix, gains)
        rates = mix / jnp.maximum(abs(gains - dot(tolls, limits.rows)), 1)
        mix, tolls = limits.stepped(mix, gains, rates, tolls)
        mix /= mix.sum()
        return mix, tolls, theirs, total + (number + 1).astype(total.dtype) ** 2 * mix

    first = start, tolls, (0 * rows, rows / rows.sum()), 0 * start
    _, tolls, _, total = jax.lax.fori_loop(jnp.int32(0), jnp.int32(_ROUNDS), take_turns, first)
    total = limits.repaired(total)
    return total / total.sum(), tolls


def _play(player: tuple[Array, Array], gains: Array, even: Array) -> tuple[Array, Array]:
    """The regrets and the mix after these gains, on the guess that they will come again."""
    regrets, mix = player
    missed = (gains - dot(mix, gains)) * even
    regrets = jnp.maximum(regrets + missed, 0)
    mix = jnp.maximum(regrets + missed, 0) + _INERTIA * mix
    return regrets, mix / mix.sum()
