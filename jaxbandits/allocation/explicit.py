"""Measures of hardness that are sums over the independent arms of one checked `Bandit`."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families import Family
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.numerics.solvers.roots import find_root


def chernoff_information(family: Family, mean: Array, other: Array) -> Array:
    """d(z, mean) at the z where it equals d(z, other), elementwise."""
    family, x, y = family.cast(mean, other)
    x, y = family.densest(x, y)
    x, y = jnp.where(x < y, x, y), jnp.where(x < y, y, x)
    forth, back = family.kl(x, y), family.kl(y, x)
    # If one mean is at an end of the range, z is there too.
    at_end = jnp.isinf(forth + back)
    # d(z, x) − d(z, y) is linear in z. It is −forth at x, and `back` at y.
    regular = ~at_end & (forth + back > 0)
    behind, ahead = jnp.where(regular, forth, 1), jnp.where(regular, back, 1)
    unit = (y - x) / (behind + ahead)
    inner = family.shifted_divergence(x + behind * unit, y, ahead * unit, 1 - y)
    return jnp.where(at_end, jnp.where(forth < back, forth, back), inner)


def lai_robbins_constant(bandit: Bandit) -> Array:
    """Σ (μ* − μ_a) / d(μ_a, μ*) over the arms that are not best."""
    best = bandit.means[jnp.argmax(bandit.means)]
    worse = bandit.means < best
    divergences = jnp.where(worse, bandit.family.kl(bandit.means, best), jnp.inf)
    return ((best - bandit.means) / divergences).sum()


def h_star(bandit: Bandit, m: int) -> Array:
    """The least Σ 1 / d*(μ_a, c) over c between the (m + 1)-th and the m-th largest mean."""

    def total(bandit: Bandit, cut: Array) -> Array:
        return (1 / chernoff_information(bandit.family, bandit.means, cut)).sum()

    bandit, last_in, first_out, tied = _border(bandit, m)
    cut = find_root(jax.grad(total, argnums=1), bandit, first_out, last_in)
    return jnp.where(tied, jnp.inf, total(bandit, cut))


def single_move_time(bandit: Bandit, m: int) -> Array:
    """Σ 1 / d(μ_a, the nearest mean on the other side of the border of the top m)."""
    bandit, last_in, first_out, tied = _border(bandit, m)
    across = jnp.where(bandit.means >= last_in, first_out, last_in)
    return jnp.where(tied, jnp.inf, (1 / bandit.family.kl(bandit.means, across)).sum())


def _border(bandit: Bandit, m: int) -> tuple[Bandit, Array, Array, Array]:
    """The bandit, its m-th and (m + 1)-th largest means, and whether those are equal.

    If they are, a stand-in takes the place of the rest, to keep derivatives free of NaN.
    """
    order = jax.lax.top_k(jax.lax.stop_gradient(bandit.means), m + 1)[1]
    tied = bandit.means[order[m - 1]] == bandit.means[order[m]]
    stand_in = jnp.full_like(bandit.means, bandit.family.typical(0.25))
    stand_in = stand_in.at[order[:m]].set(bandit.family.typical(0.75))
    means = jnp.where(tied, stand_in, bandit.means)
    return Bandit(bandit.family, means), means[order[m - 1]], means[order[m]], tied


def lucb_constant(alpha: Array) -> Array:
    """k₁ in LUCB's exploration rate: just above what the proof needs, and 405.5 at α = 1.1."""
    return 2 * math.e + 1.053 + math.e / (alpha - 1) + (math.e + 1) / (alpha - 1) ** 2
