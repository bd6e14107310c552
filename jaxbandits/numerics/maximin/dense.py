"""A primal-dual interior-point method for the maximin of functions that each read all K weights.

By homogeneity it is: minimise Σ n subject to h_x(n) ≥ level and n ≥ 0. But for the curvature
of h that is a linear program, and Mehrotra's predictor and corrector carry over. Each step factors
a dense K × K matrix, which `pair_maximin` avoids for functions of two weights.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from jaxbandits.numerics.maximin.functions import Bracket, Concave, Expansion
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import choose

_MOST_STEPS = 300
# The share of the way to the boundary that a step may go.
_BOLDNESS = 0.98


class _Iterate(NamedTuple):
    primal: Array  # (K + Z,): the weights n, then each function's excess over the level
    dual: Array  # (K + Z,): the multipliers that keep those positive
    level: Array


class _Search(NamedTuple):
    iterate: _Iterate
    bracket: Bracket
    gap: Array  # the relative gap certified at the last iterate
    trust: Array  # the share of a step to take
    steps: Array


def newton_ascent(
    functions: Concave, start: Bracket, tolerance: Array, cutoff: Array, ridge: float = 2
) -> Bracket:
    """Tightens `start` to a relative `tolerance`, unless the maximum proves at most `cutoff`.

    The diagonal of each step's matrix is raised by `ridge` roundings.
    """
    size, counted = len(start.weights), functions.counted

    def step(search: _Search) -> _Search:
        weights = search.iterate.primal[:size]
        local = functions.expand(weights)
        iterate = choose(search.steps == 0, _centred(weights, local, counted), search.iterate)
        here = Bracket.at(functions, weights, iterate.dual[size:], local)
        bracket, gap = search.bracket.tightened(here), here.gap
        # Where the curvature jumps, as it does between the faces of a set, full steps can cycle.
        record = gap < search.bracket.gap
        trust = search.trust * jnp.select([record, gap < search.gap], [1.5, 1.03], 0.7)
        trust = jnp.minimum(trust, 1)
        iterate = jax.lax.cond(
            bracket.is_open(tolerance, cutoff),
            lambda: _advance(iterate, local, counted, gap * weights.sum(), trust, ridge),
            lambda: iterate,
        )
        return _Search(iterate, bracket, gap, trust, search.steps + 1)

    def unfinished(search: _Search) -> Array:
        sound = (search.steps < _MOST_STEPS) & (search.trust > 1e-3) & ~jnp.isnan(search.gap)
        return sound & search.bracket.is_open(tolerance, cutoff)

    one = jnp.ones_like(start.lower)
    primal = jnp.concatenate([(start.weights + 1 / size) / 2, start.mixture])
    first = _Search(_Iterate(primal, primal, one), start, one, one, jnp.int32(0))
    return jax.lax.while_loop(unfinished, step, first).bracket


def _centred(weights: Array, local: Expansion, counted: Array) -> _Iterate:
    """A level and multipliers that put `weights` well inside the primal and dual constraints."""
    level = 0.7 * jnp.where(counted, local.values, jnp.inf).min()
    excess = jnp.where(counted, local.values / level - 1, 1)
    mixture = jnp.where(counted, 1 / excess, 0)
    prices = dot(mixture, local.slopes) / level
    shrink = 0.7 / prices.max()
    dual = jnp.concatenate([1 - shrink * prices, shrink * mixture])
    return _Iterate(jnp.concatenate([weights, excess]), dual, level)


def _advance(
    iterate: _Iterate, local: Expansion, counted: Array, gap: Array, trust: Array, ridge: float
) -> _Iterate:
    primal, dual, level = iterate
    values, slopes = local.values / level, local.slopes / level
    curvature = local.curvature(dual[-len(values) :] / level)
    size = len(curvature)
    live = jnp.concatenate([jnp.ones(size, bool), counted])
    shortfall = jnp.where(counted, values - 1 - primal[size:], 0)
    ratios = dual / primal
    matrix = curvature + dot(slopes.T * ratios[None, size:], slopes)
    # Copies of an arm leave the matrix singular up to rounding, which would fail the factoring.
    raised = matrix * (1 + ridge * jnp.finfo(matrix.dtype).eps) + ratios[None, :size]
    matrix = jnp.where(jnp.eye(size, dtype=bool), raised, matrix)
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)

    def direction(products: Array) -> tuple[Array, Array, Array]:
        """Newton's move toward primal * dual = products, and the length that hits a boundary."""
        pull = products / primal
        force = dot(pull[size:] - ratios[size:] * shortfall, slopes) + pull[:size] - 1
        move = cho_solve((factor, True), force)
        move = jnp.concatenate([move, jnp.where(counted, dot(slopes, move) + shortfall, 0)])
        dual_move = pull - dual - ratios * move
        speed = jnp.maximum(-move / primal, jnp.where(live, -dual_move / dual, 0)).max()
        return move, dual_move, 1 / jnp.maximum(speed, 0.5)

    move, dual_move, length = direction(jnp.zeros_like(primal))
    length = jnp.minimum(length, 1)
    slack = dot(primal, dual)
    predicted = dot(primal + length * move, dual + length * dual_move)
    # Near a singular optimum the slack runs ahead of the true gap, and the steps would jam.
    aim = jnp.maximum(predicted**2 / slack, jnp.minimum(slack, 0.2 * (gap - slack)))
    products = aim / live.sum(dtype=aim.dtype) - length * move * dual_move
    move, dual_move, length = direction(jnp.where(live, products, 0))
    length = trust * jnp.minimum(_BOLDNESS * length, 1)
    return _Iterate(primal + length * move, dual + length * dual_move, level)
