"""Solving a maximin problem, and differentiating its solution without the iterations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.dense_maximin import newton_ascent
from jaxbandits.numerics.linalg import dot
from jaxbandits.numerics.maximin import Bracket, Concave, envelope
from jaxbandits.numerics.projected_gradient import gradient_ascent
from jaxbandits.numerics.pytrees import choose

_MOST_GRADIENT_STEPS = 20_000
# With fewer weights a Newton step is so cheap that gradient steps only add to the compilation.
_LEAST_SIZE_FOR_GRADIENT_START = 64


def default_tolerance(dtype: Any, *, polish: bool = True) -> float:
    return 1e-6 if polish and jnp.finfo(dtype).bits == 64 else 1e-3


def aim_within(tolerance: Array | float, dtype: Any, *, polish: bool = True) -> Array:
    """The gap to solve to. Newton's last digits are cheap, and the derivatives need them."""
    margin = 2 if not polish else 100 if jnp.finfo(dtype).bits == 64 else 10
    return jnp.asarray(tolerance / margin, dtype)


def maximize(
    functions: Concave, start: Array, aim: Array, cutoff: Array, *, polish: bool = True
) -> Bracket:
    """Brackets the maximum to a relative `aim`, or shows it below `cutoff`, from some weights."""
    size = len(start)
    bracket = Bracket.unknown(size, len(functions.counted), aim.dtype)._replace(weights=start)
    if not polish:
        return gradient_ascent(functions, bracket, aim, cutoff, _MOST_GRADIENT_STEPS)
    if size >= _LEAST_SIZE_FOR_GRADIENT_START:
        bracket = gradient_ascent(functions, bracket, aim, cutoff, size // 8)
    return newton_ascent(functions, bracket, aim, cutoff)


def unless_settled(settled: Array, functions: Concave) -> Concave:
    """Cuts off the derivatives of a problem that needed no solving, which would be NaN."""
    return choose(settled, jax.lax.stop_gradient(functions), functions)


def differentiable(functions: Concave, found: Bracket) -> tuple[Array, Array]:
    """The maximum and the weights in `found`, with derivatives of any order in `functions`.

    With the level fixed at the maximum, the weights n minimise Σ n subject to h(n) ≥ level, and
    the mixture holds the multipliers. Their optimality conditions give the derivatives.
    """
    weights, mixture = _stationary(functions, found)
    total = 1 - envelope(_priced, functions, (weights, mixture / found.lower))
    return found.lower / total, weights / weights.sum()


def _priced(functions: Concave, optimum: tuple[Array, Array]) -> Array:
    weights, multipliers = optimum
    return dot(multipliers, functions.expand(weights).values)


@jax.custom_jvp
def _stationary(functions: Concave, found: Bracket) -> tuple[Array, Array]:
    return found.weights, found.mixture


@_stationary.defjvp
def _stationary_jvp(primals: Any, tangents: Any) -> Any:
    functions, found = primals
    weights, mixture = _stationary(functions, found)

    def conditions(functions: Concave) -> tuple[Array, tuple[Array, Array]]:
        values, slopes, curvature = functions.expand(weights)
        levels = jnp.concatenate([dot(mixture, slopes), values])
        return levels / found.lower, (slopes / found.lower, curvature(mixture) / found.lower)

    levels, change, (slopes, curvature) = jax.jvp(
        conditions, (functions,), tangents[:1], has_aux=True
    )
    size = len(weights)
    # An unused weight has a price below 1, and a function that does not bind a value above 1.
    # Against their tiny weight or multiplier, that slack is what holds each in place.
    unused, excess = jnp.maximum(1 - levels[:size], 0), jnp.maximum(levels[size:] - 1, 0)
    shares = jnp.concatenate([weights, mixture / (1 + excess)])
    scales = jax.lax.stop_gradient(jnp.sqrt(shares))
    point = jnp.concatenate([weights, mixture])
    holds = jnp.concatenate([unused, -excess]) * (scales**2 / jnp.where(point > 0, point, 1))
    matrix = jnp.block([[curvature, -slopes.T], [-slopes, jnp.zeros_like(dot(slopes, slopes.T))]])
    matrix = scales[:, None] * matrix * scales[None, :] + jnp.diag(holds)
    # Where the solution is not unique the matrix is singular, and the least move is taken.
    noise = max(1e-7, 100 * float(jnp.finfo(matrix.dtype).eps))
    move = scales * dot(jnp.linalg.pinv(matrix, rtol=noise, hermitian=True), scales * change)
    return (weights, mixture), (move[:size], move[size:])
