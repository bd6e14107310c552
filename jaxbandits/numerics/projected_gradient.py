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

from jaxbandits.numerics.linalg import dot
from jaxbandits.numerics.maximin import Bracket, Concave
from jaxbandits.numerics.pytrees import choose

_TEMPERATURE = 0.3
# A function keeps this much prior, so that it can come back when it starts to bind.
_LEAST_PRIOR = 1e-6


class _Iterate(NamedTuple):
    weights: Array
    logs: Array  # ln h_x, (Z,)
    log_slopes: Array  # their gradients, (Z, K)

    def smoothed(self, prior: Array) -> tuple[Array, Array, Array]:
        """The soft minimum of the logarithms, its gradient, and the mixture behind both."""
        scores = jnp.log(prior) - self.logs / _TEMPERATURE
        total = jax.nn.logsumexp(scores)
        mixture = jnp.exp(scores - total)
        return -_TEMPERATURE * total, dot(mixture, self.log_slopes), mixture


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

    def visit(weights: Array, prior: Array) -> tuple[_Iterate, Bracket]:
        local = functions.expand(weights)
        values = jnp.where(counted, local.values, 1)
        iterate = _Iterate(weights, jnp.log(values), local.slopes / values[:, None])
        return iterate, Bracket.at(functions, weights, iterate.smoothed(prior)[2] / values, local)

    def step(search: _Search) -> _Search:
        old, prior, rate, allowance, bracket, steps = search
        value, gradient, _ = old.smoothed(prior)
        moved = old.weights + rate * (gradient - gradient.max())
        projected = projection_simplex(moved - least, 1 - reserve).astype(moved.dtype)
        new, bounds = visit(least + projected, prior)
        new_value, new_gradient, mixture = new.smoothed(prior)
        accepted = new_value >= value - allowance
        earned = jnp.where(steps == 0, 0, allowance + new_value - value)
        secant = _secant_rate(new.weights - old.weights, gradient - new_gradient, 2 * rate)
        bias = dot(mixture, new.logs) - jnp.where(counted, new.logs, jnp.inf).min()
        settled = accepted & (new_gradient.max() - 1 < bias)
        return _Search(
            iterate=choose(accepted, new, old),
            prior=jnp.where(settled, mixture + _LEAST_PRIOR * even, prior),
            rate=jnp.where(steps == 0, rate, jnp.where(accepted, secant, rate / 4)),
            allowance=jnp.where(accepted, 0.8 * earned, allowance),
            bracket=bracket.tightened(bounds),
            steps=steps + 1,
        )

    def unfinished(search: _Search) -> Array:
        return search.bracket.is_open(tolerance, cutoff) & (search.steps < most_steps)

    # With no slope and an infinite allowance, the first step stays where it is and is accepted.
    flat = _Iterate(weights, 0 * even, jnp.zeros((len(even), len(weights)), even.dtype))
    rate = jnp.asarray(0.1 / len(weights), weights.dtype)
    first = _Search(flat, even, rate, jnp.inf * rate, start, jnp.int32(0))
    return jax.lax.while_loop(unfinished, step, first).bracket


def _secant_rate(move: Array, change: Array, otherwise: Array) -> Array:
    """The step size that best explains a change of gradient, within the face that moved."""
    moving = move != 0
    change = jnp.where(moving, change - change.mean(where=moving), 0)
    bend = dot(move, change)
    return jnp.minimum(jnp.where(bend > 0, bend / dot(change, change), otherwise), 1e3)
