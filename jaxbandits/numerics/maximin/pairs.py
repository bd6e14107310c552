"""A primal-dual interior-point method for the problem in `pair_system`, and its derivatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxbandits.numerics.maximin.crossover import Solve, crossover
from jaxbandits.numerics.maximin.functions import envelope
from jaxbandits.numerics.maximin.pair_system import (
    Iterate,
    PairExpansion,
    PairFunctions,
    expand,
    inverse_jacobian,
    lift,
    residual,
    sides,
    spare,
)
from jaxbandits.numerics.tracing.pytrees import choose

_MOST_STEPS = 100
# Once the products are at rounding, this many steps without a better gap end the solve.
_PATIENCE = 4
_REFINEMENTS = 30


class PairSolution(NamedTuple):
    """The best point found, with the bounds on the maximum that it proves."""

    point: Iterate
    lower: Array
    upper: Array

    @property
    def gap(self) -> Array:
        return jnp.maximum(1 - self.lower / self.upper, 0)


_Given = tuple[PairFunctions, Array]
_Carry = tuple[Iterate, PairSolution, Any, Any]


def maximize_pairs(functions: PairFunctions, floor: Array, shares: Array | None) -> PairSolution:
    """Solves the problem nearly to rounding. Give it no tangents: see `differentiable`."""
    tolerance = max(16 * float(jnp.finfo(floor.dtype).eps), 1e-12)
    start = _start(functions, floor, shares)
    # Weights can differ by many orders of magnitude. Keeping the start's proportions among the
    # products, instead of making them equal, gives the small ones the accuracy of the large.
    proportions = start.prices * start.shares, start.mixture * start.slack

    def unfinished(carry: _Carry) -> Array:
        point, best, steps, best_step = carry
        promising = (_products(point) > tolerance) | (steps < best_step + _PATIENCE)
        return ~(best.gap <= tolerance) & (steps < _MOST_STEPS) & promising

    def step(carry: _Carry) -> _Carry:
        point, best, steps, best_step = carry
        local = expand(functions, floor, point.shares)
        here = _certified(local, floor, point)
        better = (here.gap < best.gap) | (steps == 0)
        best, best_step = choose(better, (here, steps), (best, best_step))
        return _advance(local, point, proportions), best, steps + 1, best_step

    unknown = jnp.full_like(start.level, jnp.nan)
    return jax.lax.while_loop(
        unfinished, step, (start, PairSolution(start, unknown, unknown), 0, 0)
    )[1]


def differentiable(
    functions: PairFunctions, floor: Array, best: PairSolution
) -> tuple[Array, Array]:
    """The maximum and the weights (K,) of a solution, with their implicit derivatives."""
    given = functions, floor
    point = _stationary(given, jax.lax.stop_gradient(best.point))
    maximum = best.lower * jnp.exp(envelope(_mixed_logs, given, point))
    return maximum, lift(floor, point.shares / point.shares.sum())


def _start(functions: PairFunctions, floor: Array, given: Array | None) -> Iterate:
    """The `given` shares, or for each what its hardest pair would need at equal weights."""
    rows = functions.num_rows

    def evaluate(shares: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        values = _values(functions, lift(floor, shares))
        needs = values.min() / jnp.concatenate([values.min(1), values.min(0)])
        return needs / needs.sum() if given is None else given, (shares, jnp.log(values))

    # Once at equal weights and once at the result, in a loop so that it is compiled only once.
    _, visited = jax.lax.scan(evaluate, jnp.full_like(floor, 1 / len(floor)), length=2)
    shares, logs = visited[0][1], visited[1][1]
    level = logs.min() - 1
    mixture = jnp.minimum(*sides(shares, rows)) / (logs - level)
    prices = jnp.ones_like(shares)
    return Iterate(shares, prices, mixture / mixture.sum(), logs - level, level, 2 * prices[0])


def _values(functions: PairFunctions, weights: Array) -> Array:
    return jnp.add(*functions.parts(*sides(weights, functions.num_rows)))


def _certified(local: PairExpansion, floor: Array, point: Iterate) -> PairSolution:
    """Each C lies below its tangent plane through 0, and so does any mixture of them."""
    least = local.values.min()
    total = (point.mixture * (least / local.values)).sum()
    slopes = local.gather(point.mixture) / local.weights / total
    # The sum also passes on a NaN, which `min` and `max` may skip on some devices.
    upper = least * ((floor * slopes).sum() + spare(floor) * slopes.max())
    return PairSolution(point, least / local.weights.sum(), upper)


def _products(point: Iterate) -> Array:
    return (point.prices * point.shares).sum() + (point.mixture * point.slack).sum()


def _advance(local: PairExpansion, point: Iterate, proportions: tuple[Array, Array]) -> Iterate:
    """One step of Mehrotra's predictor and corrector."""
    solve, error = inverse_jacobian(local, point), residual(local, point)

    def moved(retreat: Iterate, boldness: float, shrink: float) -> tuple[Iterate, Array]:
        """Goes `boldness` of the way to a boundary at most, and takes `shrink` of a weight."""
        speeds = [(r / x).max() / boldness for r, x in zip(retreat[:4], point[:4], strict=True)]
        speeds.append((retreat.shares / point.shares * local.leverage).max() / shrink)
        length = 1 / jnp.maximum(jnp.stack(speeds).max(), 1)
        return jax.tree.map(lambda x, r: x - length * r, point, retreat), length

    retreat = solve(error)
    predicted, length = moved(retreat, 1.0, 1.0)
    products = _products(point)
    # The functions are not linear, and products that ran ahead of the other errors would jam.
    lag = jnp.maximum((-error.slack - point.slack).max(), (error.shares / point.shares).max())
    aim = jnp.maximum(
        _products(predicted) ** 3 / products**2, jnp.minimum(0.03 * lag, products / 2)
    )
    aim = jnp.maximum(aim, 2 * jnp.finfo(aim.dtype).eps)
    aim /= proportions[0].sum() + proportions[1].sum()
    error = error._replace(
        prices=error.prices + length * retreat.prices * retreat.shares - aim * proportions[0],
        mixture=error.mixture + length * retreat.mixture * retreat.slack - aim * proportions[1],
    )
    return moved(solve(error), boldness=0.99, shrink=0.85)[0]


@jax.custom_jvp
def _stationary(given: _Given, point: Iterate) -> Iterate:
    return point


@_stationary.defjvp
def _stationary_jvp(primals: Any, tangents: Any) -> tuple[Iterate, Iterate]:
    given, point = primals[0], _stationary(*primals)
    exact = _crossed(*jax.lax.stop_gradient((given, point)))
    exact = jax.tree.map(lambda x, y: x + (y - jax.lax.stop_gradient(y)), exact, point)

    def conditions(given: _Given) -> tuple[Iterate, PairExpansion]:
        return residual(local := expand(*given, exact.shares), exact), local

    _, change, local = jax.jvp(conditions, (given,), tangents[:1], has_aux=True)
    # Near a tie all costs change fast together. That is the level's move, and would swamp the rest.
    common = (exact.mixture * change.slack).sum() / exact.mixture.sum()
    move = _solve_at_optimum(local, exact, change._replace(slack=change.slack - common))
    return point, jax.tree.map(jnp.negative, move._replace(level=move.level - common))


def _crossed(given: _Given, point: Iterate) -> Iterate:
    """The optimum near `point`, with a clear slack or a clear share for each weight and pair."""
    start, unravel = ravel_pytree((point.shares, point.mixture, point.level, point.total_price))
    bounded = jnp.arange(len(start)) < len(start) - 2

    def with_holds(members: Array, holds: Array) -> Iterate:
        (shares, mixture, *rest), (prices, slack, *_) = unravel(members), unravel(members * holds)
        return Iterate(shares, prices, mixture, slack, *rest)

    def linearised(members: Array) -> tuple[Array, Solve]:
        here = with_holds(members, 0 * members)
        error = residual(local := expand(*given, here.shares), here)

        def solve(holds: Array, pull: Array) -> Array:
            prices, mixture, *rest = unravel(jnp.where(bounded, members, 1) * pull)
            change = Iterate(0 * prices, prices, mixture, 0 * mixture, *rest)
            move = _solve_at_optimum(local, with_holds(members, holds), change)
            return ravel_pytree((move.shares, move.mixture, *move[4:]))[0]

        return ravel_pytree((-error.shares / here.shares, error.slack, *error[4:]))[0], solve

    return with_holds(*crossover(linearised, start, bounded)[:2])


def _solve_at_optimum(local: PairExpansion, point: Iterate, change: Iterate) -> Iterate:
    """The inverse Jacobian where slacks are nearly 0, and dividing by them would lose all digits.

    So the system is factored with larger slacks, and more solves take the difference back.
    """
    padding = float(jnp.finfo(point.slack.dtype).eps) ** 0.5
    solve = inverse_jacobian(local, point._replace(slack=point.slack + padding))

    def refined(_: Array, move: Iterate) -> Iterate:
        return solve(change._replace(mixture=change.mixture + padding * move.mixture))

    return jax.lax.fori_loop(0, _REFINEMENTS, refined, jax.tree.map(lambda x: 0 * x, change))


def _mixed_logs(given: _Given, point: Iterate) -> Array:
    logs = jnp.log(_values(given[0], lift(given[1], point.shares)))
    return (point.mixture * logs).sum() / point.mixture.sum()
