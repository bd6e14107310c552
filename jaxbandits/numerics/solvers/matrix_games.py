"""Small zero-sum games."""

import jax
import jax.numpy as jnp
from jax import Array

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

    def play(player: tuple[Array, Array], gains: Array, even: Array) -> tuple[Array, Array]:
        """The regrets and the mix after these gains, on the guess that they will come again."""
        regrets, mix = player
        missed = (gains - dot(mix, gains)) * even
        regrets = jnp.maximum(regrets + missed, 0)
        mix = jnp.maximum(regrets + missed, 0) + _INERTIA * mix
        return regrets, mix / mix.sum()

    def take_turns(number: Array, carry: tuple) -> tuple:
        ours, theirs, total = carry
        theirs = play(theirs, -dot(payoffs, ours[1]), rows)
        ours = play(ours, dot(theirs[1], payoffs), columns)
        return ours, theirs, total + (number + 1).astype(total.dtype) ** 2 * ours[1]

    first = *((0 * x, x / x.sum()) for x in (columns, rows)), 0 * columns
    total = jax.lax.fori_loop(jnp.int32(0), jnp.int32(_ROUNDS), take_turns, first)[2]
    return total / total.sum()
