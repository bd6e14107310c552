"""A primal-dual interior-point method for the maximin of functions that each read all K weights.

By homogeneity it is: minimise Σ n subject to h_x(n) ≥ level and n ≥ 0. But for the curvature
of h that is a linear program, and Mehrotra's predictor and corrector carry over. Each step factors
a dense K × K matrix, which `pairs` avoids for functions of two weights. `Limited` says how limits
and groups enter.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from jaxbandits.numerics.maximin.functions import Bracket, Concave, Expansion
from jaxbandits.numerics.maximin.limited import Limited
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
    ridge: Array | None  # where it may have to rise


def newton_ascent(
    functions: Concave | Limited, start: Bracket, tolerance: Array, cutoff: Array, ridge: float = 2
) -> Bracket:
    """Tightens `start` to a relative `tolerance`, unless the maximum proves at most `cutoff`.

    The diagonal of each step's matrix is raised by `ridge` roundings.
    """
    size, problem = len(start.weights), Limited.of(functions)

    def step(search: _Search) -> _Search:
        weights = search.iterate.primal[:size]
        local = problem.expand(weights)
        iterate = choose(search.steps == 0, _centred(problem, weights, local), search.iterate)
        here = problem.bracket(weights, iterate.dual[size:], local)
        bracket, gap = search.bracket.tightened(here), here.gap
        # Where the curvature jumps, as it does between the faces of a set, full steps can cycle.
        record = gap < search.bracket.gap
        trust = search.trust * jnp.select([record, gap < search.gap], [1.5, 1.03], 0.7)
        trust = jnp.minimum(trust, 1)
        raised: Any = ridge if search.ridge is None else search.ridge
        moved = jax.lax.cond(
            bracket.is_open(tolerance, cutoff),
            lambda: _advance(problem, iterate, local, gap * weights.sum(), trust, raised),
            lambda: iterate,
        )
        if search.ridge is None:
            return _Search(moved, bracket, gap, trust, search.steps + 1, None)
        # Each row of limits adds its rounding to the whole matrix, which may then need more help.
        moved, raised = choose(
            jnp.isnan(moved.primal.sum()), (iterate, 4 * raised), (moved, raised)
        )
        return _Search(moved, bracket, gap, trust, search.steps + 1, raised)

    def unfinished(search: _Search) -> Array:
        sound = (search.steps < _MOST_STEPS) & (search.trust > 1e-3) & ~jnp.isnan(search.gap)
        return sound & search.bracket.is_open(tolerance, cutoff)

    one = jnp.ones_like(start.lower)
    weights = (start.weights + 1 / size) / 2
    if problem.limits is not None:
        # Steps from an allowed point stay allowed. A weight that is ruled out is a dummy.
        weights = jnp.where(problem.limits.usable, problem.limits.centre, 1 / size)
    primal = jnp.concatenate([weights, start.mixture])
    first = _Search(
        _Iterate(primal, primal, one),
        start,
        one,
        one,
        jnp.int32(0),
        None if problem.limits is None else ridge * one,
    )
    return jax.lax.while_loop(unfinished, step, first).bracket


def _centred(problem: Limited, weights: Array, local: Expansion) -> _Iterate:
    """A level and multipliers that put `weights` well inside the primal and dual constraints."""
    least, value = problem.least(local.values), problem.value(local.values)
    level, live = 0.7 * value, problem.counted & ~problem.equal
    demands = problem.to_members(jnp.where(jnp.isinf(least), 1, least / value))
    excess = jnp.where(live, local.values / level - demands, 1)
    mixture = jnp.where(live, 1 / excess, 0)
    if problem.shares is not None:
        # The groups' totals set their demands, and the rows' products match the functions'.
        scales = problem.shares * (value / least) ** 2 / problem.totals(mixture)
        mixture *= problem.padded(problem.to_members(scales)[: problem.count], scales.mean())
    prices = dot(mixture, local.slopes) / level
    shrink = 0.7 / prices.max()
    if problem.shares is not None:
        level, excess, mixture = level * shrink, excess / shrink, mixture * shrink
    dual = jnp.concatenate([1 - shrink * prices, shrink * mixture])
    return _Iterate(jnp.concatenate([weights, excess]), dual, level)


def stiffness_of_equalities(problem: Limited, unit: Array) -> Array:
    """(K + Z + R,), for rows in that `unit`. A step leaves one off by the change of its multiplier
    over this."""
    if problem.limits is None:
        return unit
    sizes = dot(problem.limits.rows**2, problem.limits.centre)
    sizes = jnp.where(sizes > 0, sizes, 1)
    sizes = jnp.pad(sizes, (problem.limits.rows.shape[1] + problem.count, 0), constant_values=1)
    return float(jnp.finfo(unit.dtype).eps) ** -0.6 * unit**2 / sizes


def newton_system(
    problem: Limited, slopes: Array, curvature: Array, mixture: Array, ratios: Array, ridge: Any
) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Factors it. The result takes a force on the weights (K,) and the multipliers' change if the
    weights stood still. It gives the weights' move, and what that adds to each function's excess.
    """
    size = len(curvature)
    stiffness, bent = ratios[size:], slopes
    if problem.shares is not None:
        # A group's demand falls as its multipliers rise, so it gives way as a whole.
        totals, rigidity = problem.totals(mixture), problem.totals(stiffness)
        give = jnp.sqrt(problem.shares) / totals**1.5 / 2
        means = problem.by_group(stiffness[:, None] * slopes).sum(1) / rigidity[:, None]
        # As a sum of squares, the matrix stays positive under rounding.
        bent = slopes - problem.to_members((1 - (1 + give * rigidity) ** -0.5)[:, None] * means)
        give /= 1 + give * rigidity
    matrix = curvature + dot(bent.T * stiffness[None], bent)
    # Copies of an arm leave the matrix singular up to rounding, which would fail the factoring.
    raised = matrix * (1 + ridge * jnp.finfo(matrix.dtype).eps) + ratios[None, :size]
    matrix = jnp.where(jnp.eye(size, dtype=bool), raised, matrix)
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)

    def solve(force: Array, change: Array) -> tuple[Array, Array]:
        if problem.shares is None:
            move = cho_solve((factor, True), force)
            return move, dot(slopes, move)
        eased = give * problem.by_group(change).sum(1)
        move = cho_solve((factor, True), force - dot(eased * rigidity, means))
        eased -= give * rigidity * dot(means, move)
        return move, dot(slopes, move) + problem.to_members(eased)

    return solve


def _advance(
    problem: Limited, iterate: _Iterate, local: Expansion, gap: Array, trust: Array, ridge: Array
) -> _Iterate:
    primal, dual, level = iterate
    values, slopes = local.values / level, local.slopes / level
    size, counted = slopes.shape[1], problem.counted
    mixture, equal = dual[size:], jnp.pad(problem.equal, (size, 0))
    live = jnp.concatenate([jnp.ones(size, bool), counted]) & ~equal
    excess = jnp.where(problem.equal, 0, primal[size:])
    shortfall = jnp.where(counted, values - problem.demands(mixture) - excess, 0)
    ratios = jnp.where(equal, stiffness_of_equalities(problem, level), dual / primal)
    solve = newton_system(problem, slopes, local.curvature(mixture / level), mixture, ratios, ridge)

    def direction(products: Array) -> tuple[Array, Array, Array]:
        """Newton's move toward primal * dual = products, and the length that hits a boundary."""
        pull = jnp.where(equal, dual, products / primal)
        wanted = pull[size:] - ratios[size:] * shortfall
        move, rise = solve(dot(wanted, slopes) + pull[:size] - 1, wanted - mixture)
        move = jnp.concatenate([move, jnp.where(counted, rise + shortfall, 0)])
        dual_move, move = pull - dual - ratios * move, jnp.where(equal, 0, move)
        speed = jnp.maximum(-move / primal, jnp.where(live, -dual_move / dual, 0)).max()
        return move, dual_move, 1 / jnp.maximum(speed, 0.5)

    move, dual_move, length = direction(jnp.zeros_like(primal))
    length = jnp.minimum(length, 1)
    slack = dot(primal, jnp.where(equal, 0, dual))
    predicted = dot(primal + length * move, jnp.where(equal, 0, dual + length * dual_move))
    # Near a singular optimum the slack runs ahead of the true gap, and the steps would jam.
    aim = jnp.maximum(predicted**2 / slack, jnp.minimum(slack, 0.2 * (gap - slack)))
    products = aim / live.sum(dtype=aim.dtype) - length * move * dual_move
    move, dual_move, length = direction(jnp.where(live, products, 0))
    length = trust * jnp.minimum(_BOLDNESS * length, 1)
    return _Iterate(primal + length * move, dual + length * dual_move, level)
