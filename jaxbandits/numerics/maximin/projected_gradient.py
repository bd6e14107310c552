"""Projected gradient ascent for a maximin problem.

The least of the ln h_x is smoothed into a soft minimum. Its prior over the functions is replaced
by the current mixture whenever smoothing is the larger part of the gap (the exponential method
of multipliers), so the bias vanishes while the objective stays smooth. Step sizes are Barzilai
and Borwein's, cut back when a step loses too much.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from optax.projections import projection_simplex

from jaxbandits.numerics.maximin.functions import Bracket, Concave
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import choose

_TEMPERATURE = 0.3
# A function keeps this much prior, so that it can come back when it starts to bind.
_LEAST_PRIOR = 1e-6


class _Iterate(NamedTuple):
    weights: Array
    value: Array  # the soft minimum of the ln h_x
    gradient: Array  # (K,)


class _Search(NamedTuple):
    iterate: _Iterate
    prior: Array
    rate: Array
    allowance: Array  # how much of the objective a step may lose
    bracket: Bracket
    steps: Array


def gradient_ascent(
    functions: Concave, start: Bracket, tolerance: Array, cutoff: Array, most_steps: int
) -> Bracket:
    """Tightens `start` to a relative `tolerance`, unless the maximum is at most `cutoff`."""
    counted, weights = functions.counted, start.weights
    even = counted / counted.sum(dtype=weights.dtype)
    # The certificate needs strictly positive weights; these cost a small part of the tolerance.
    reserve = jnp.clip(tolerance, 1e-6, 1e-2) / 10
    least = reserve / len(weights)

    def step(search: _Search) -> _Search:
        old, prior, rate, allowance, bracket, steps = search
        moved = old.weights + rate * (old.gradient - old.gradient.max())
        weights = least + _onto_simplex(moved - least, 1 - reserve, old.weights > least)
        local = functions.expand(weights)
        values = jnp.where(counted, local.values, 1)
        logs = jnp.log(values)
        # Powers of at most 1, so that the sum cannot overflow.
        lowest = jnp.where(counted, logs, jnp.inf).min()
        powers = jnp.where(counted, jnp.exp((lowest - logs) / _TEMPERATURE), 0)

        def smoothed(prior: Array) -> tuple[_Iterate, Array]:
            total = dot(prior, powers)
            mixture, value = prior * powers / total, lowest - _TEMPERATURE * jnp.log(total)
            return _Iterate(weights, value, local.prices(mixture / values)), mixture

        new, mixture = smoothed(prior)
        accepted = new.value >= old.value - allowance
        earned = jnp.where(steps == 0, 0, allowance + new.value - old.value)
        secant = _secant_rate(weights - old.weights, old.gradient - new.gradient, 2 * rate)
        settled = accepted & (new.gradient.max() - 1 < dot(mixture, logs) - lowest)
        prior = jnp.where(settled, mixture + _LEAST_PRIOR * even, prior)
        bounds = Bracket.at(functions, weights, mixture / values, local, new.gradient)
        return _Search(
            iterate=choose(accepted, smoothed(prior)[0], old),
            prior=prior,
            rate=jnp.where(steps == 0, rate, jnp.where(accepted, secant, rate / 4)),
            allowance=jnp.where(accepted, 0.8 * earned, allowance),
            bracket=bracket.tightened(bounds),
            steps=steps + 1,
        )

    def unfinished(search: _Search) -> Array:
        return search.bracket.is_open(tolerance, cutoff) & (search.steps < most_steps)

    # With no slope and an infinite allowance, the first step stays where it is and is accepted.
    flat = _Iterate(weights, jnp.zeros_like(weights[0]), jnp.zeros_like(weights))
    rate = jnp.asarray(0.1 / len(weights), weights.dtype)
    first = _Search(flat, even, rate, jnp.inf * rate, start, jnp.int32(0))
    return jax.lax.while_loop(unfinished, step, first).bracket


def _onto_simplex(point: Array, total: Array, guess: Array) -> Array:
    """The nearest weights that sum to `total`, given a `guess` at which of them are positive."""

    def by_elimination() -> Array:
        """Michelot's method. The shift that suits any set of entries is at most the true one."""

        def shift_for(kept: Array) -> Array:
            return (jnp.where(kept, point, 0).sum() - total) / kept.sum(dtype=point.dtype)

        shift, _ = jax.lax.while_loop(
            lambda shifts: shifts[1] > shifts[0],
            lambda shifts: (shifts[1], shift_for(point > shifts[1])),
            (jnp.full_like(total, -jnp.inf), jnp.maximum(shift_for(guess), point.max() - total)),
        )
        return jnp.maximum(point - shift, 0)

    # A CPU is slow to sort, and other devices wait for the host at each turn of a loop.
    return jax.lax.platform_dependent(
        cpu=by_elimination, default=lambda: projection_simplex(point, total).astype(point.dtype)
    )


def _secant_rate(move: Array, change: Array, otherwise: Array) -> Array:
    """The step size that best explains a change of gradient, within the face that moved."""
    moving = move != 0
    change = jnp.where(moving, change - change.mean(where=moving), 0)
    bend = dot(move, change)
    return jnp.minimum(jnp.where(bend > 0, bend / dot(change, change), otherwise), 1e3)
