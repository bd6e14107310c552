"""The derivatives of a maximin problem's solution, from its optimality conditions."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.maximin.crossover import Solve, crossover
from jaxbandits.numerics.maximin.dense import newton_system, stiffness_of_equalities
from jaxbandits.numerics.maximin.functions import Bracket, Concave, envelope
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.maximin.solve import Method, is_in_parts
from jaxbandits.numerics.maximin.working_set import Pair, WorkingSet, violations
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import choose

T = TypeVar("T")

_REFINEMENTS = 8


def unless_settled(settled: Array, functions: T) -> T:
    """Cuts off the derivatives of a problem that needed no solving, which would be NaN."""
    return choose(settled, jax.lax.stop_gradient(functions), functions)


def differentiable(problem: Limited, found: Bracket, method: Method = None) -> tuple[Array, Array]:
    """The maximum and the weights in `found`, with derivatives of any order in the problem.

    With the level fixed at the maximum, the weights n minimise Σ n subject to h(n) ≥ level, and
    the mixture holds the multipliers. Their optimality conditions give the derivatives.
    """
    if not problem.is_plain:
        (weights, _), optimum = _on_the_path(problem, found)
        return found.lower + envelope(_lagrangian, problem, (*optimum, found)), weights
    functions = problem.functions
    in_parts = is_in_parts(functions, len(found.weights), method)
    _, (optimum, mixture), weights = _stationary(in_parts, functions, found)
    total = 1 - envelope(_priced, functions, (optimum, mixture / found.lower))
    return found.lower / total, weights


def _priced(functions: Concave, optimum: tuple[Array, Array]) -> Array:
    weights, multipliers = optimum
    return dot(multipliers, functions.expand(weights).values)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stationary(in_parts: bool, functions: Concave, found: Bracket) -> tuple[Any, Any, Array]:
    """The weights n and the mixture; the same with NaN for derivatives in doubt; and n / Σ n."""
    return (point := (found.weights, found.mixture)), point, found.weights


@_stationary.defjvp
def _stationary_jvp(in_parts: bool, primals: Any, tangents: Any) -> Any:
    functions, found = primals
    points = _stationary(in_parts, functions, found)
    fixed, point, level = jax.lax.stop_gradient((functions, points[0], found.lower))
    members = WorkingSet(None, None, point[0], len(point[1]))
    if in_parts:
        local = fixed.expand(point[0])
        excess = violations(point, local.prices(point[1]), local.values)
        members = WorkingSet.around(fixed, point, excess)
    start, size = jnp.concatenate(parts := members.gather(*point)), len(parts[0])
    signs = jnp.where(jnp.arange(len(start)) < size, 1, -1).astype(start.dtype)
    noise = max(1e-7, 100 * float(jnp.finfo(start.dtype).eps))

    def moved(point: Pair, shares: Array) -> Pair:
        return jax.tree.map(jnp.add, point, members.scatter(*jnp.split(shares - start, [size])))

    def conditions(functions: Concave, point: Pair) -> tuple[Array, Array]:
        """The members' prices and values, which are 1 for those that are in, and their matrix."""
        local = functions.expand(point[0])
        levels = jnp.concatenate(members.pull_back(local.prices(point[1]), local.values))
        if members.weights is not None:
            # Functions that are left out, such as copies, keep their share and add curvature.
            pooled = members._replace(functions=None).restrict(functions)
            local = pooled.expand(members.gather(*point)[0])
        slopes = members.among_functions(local.slopes)
        none = jnp.zeros((len(slopes), len(slopes)), slopes.dtype)
        matrix = jnp.block([[local.curvature(point[1]), -slopes.T], [-slopes, none]])
        return levels / level, matrix / level

    def scaled(matrix: Array, shares: Array, holds: Array) -> tuple[Array, Array]:
        scales = jnp.sqrt(shares / (1 + holds * shares))
        return scales[:, None] * (matrix + jnp.diag(signs * holds)) * scales[None, :], scales

    def linearised(shares: Array) -> tuple[Array, Solve]:
        levels, matrix = conditions(fixed, moved(point, shares))

        def solve(holds: Array, pull: Array) -> Array:
            system, scales = scaled(matrix, shares, holds)
            system += jnp.diag(noise / 10 * signs)
            return scales * jnp.linalg.solve(system, scales * signs * pull)

        return jnp.where(start > 0, signs * (1 - levels), 0), solve

    shares, holds, trust = crossover(linearised, start, start > 0)
    optimum = moved(points[0], shares)
    _, change, matrix = jax.jvp(
        lambda functions: conditions(functions, optimum), (functions,), tangents[:1], has_aux=True
    )
    # Where the solution is not unique the matrix is singular, and the least move is taken.
    system, scales = scaled(matrix, shares, holds)
    move = scales * dot(jnp.linalg.pinv(system, rtol=noise, hermitian=True), scales * change)
    moves = members.scatter(move[:size], move[size:])
    _, turn = jax.jvp(lambda n: n / n.sum(), optimum[:1], moves[:1])
    return points, (moves, tuple(trust * part for part in moves), turn)


def _lagrangian(problem: Limited, optimum: tuple[Array, Array, Bracket]) -> Array:
    weights, mixture, found = optimum
    shift = jax.lax.stop_gradient(problem).with_least_tolls(found) - found.mixture
    return dot(mixture + shift, problem.expand(weights).values)


@jax.custom_jvp
def _on_the_path(problem: Limited, found: Bracket) -> tuple[Any, Any]:
    """`_stationary` for any problem, by Newton's own system: linear in the number of functions."""
    return ((found.weights, found.mixture),) * 2


@_on_the_path.defjvp
def _on_the_path_jvp(primals: Any, tangents: Any) -> Any:
    problem, found = primals
    points = _on_the_path(problem, found)
    fixed, (weights, mixture), level = jax.lax.stop_gradient((problem, points[0], found.lower))
    size, eps = len(weights), float(jnp.finfo(weights.dtype).eps)
    units = jnp.where(fixed.demands(mixture) > 0, fixed.demands(mixture), 1 / level)
    start, equal = jnp.concatenate([weights, mixture * units]), jnp.pad(fixed.equal, (size, 0))
    bounded = (start > 0) & jnp.pad(fixed.counted, (size, 0), constant_values=True) & ~equal

    def moved(point: Pair, shares: Array) -> Pair:
        return point[0] + (shares - start)[:size], point[1] + (shares - start)[size:] / units

    def conditions(problem: Limited, point: Pair) -> tuple[Array, Pair]:
        """The members' slacks, and the slopes and the curvature."""
        local, mixture = problem.expand(point[0]), point[1]
        slopes, excess = local.slopes / level, local.values / level - problem.demands(mixture)
        slacks = jnp.concatenate([1 - dot(mixture, slopes), excess / units])
        return jnp.where(bounded | equal, slacks, 0), (slopes, local.curvature(mixture / level))

    def solve(problem: Limited, mixture: Array, parts: Pair, holds: Array, pull: Array) -> Array:
        # Newton's system squares the matrix, so it needs a ridge, which refining takes out again.
        slopes, curvature = parts
        stiffness = bounded[size:] / (holds[size:] + 2 * eps**0.5) / units**2
        ratios = jnp.concatenate([holds[:size] + eps**0.75, stiffness])
        ratios = jnp.where(equal, stiffness_of_equalities(fixed, level), ratios)
        step = newton_system(problem, slopes, curvature, mixture, ratios, 2)

        def refined(_: Array, moves: Array) -> Array:
            move, change = moves[:size], moves[size:] / units
            _, demand = jax.jvp(lambda p: problem.demands(p) + 0 * p, (mixture,), (change,))
            rises = dot(curvature, move) - dot(change, slopes), (dot(slopes, move) - demand) / units
            rest = pull - jnp.concatenate(rises) - jnp.where(equal, 0, holds) * moves
            change = ratios[size:] * units * rest[size:]
            move, eased = step(rest[:size] + dot(change, slopes), change)
            return moves + jnp.concatenate([move, units * (change - ratios[size:] * eased)])

        return jax.lax.fori_loop(0, _REFINEMENTS, refined, 0 * pull)

    def linearised(shares: Array) -> tuple[Array, Solve]:
        slacks, parts = conditions(fixed, point := moved((weights, mixture), shares))
        return slacks, functools.partial(solve, fixed, point[1], parts)

    shares, holds, trust = crossover(linearised, start, bounded)
    optimum = moved(points[0], shares)
    _, change, parts = jax.jvp(
        lambda problem: conditions(problem, optimum), (problem,), tangents[:1], has_aux=True
    )
    move, shift = jnp.split(solve(problem, optimum[1], parts, holds, -change), [size])
    _, moves = jax.jvp(
        lambda n, p: (n / n.sum(), p / problem.mass(p)), optimum, (move, shift / units)
    )
    return points, (moves, tuple(trust * part for part in moves))
