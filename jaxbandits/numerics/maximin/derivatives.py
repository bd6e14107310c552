"""The derivatives of a maximin problem's solution, from its optimality conditions."""

import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.maximin.dense import newton_system, stiffness_of_equalities
from jaxbandits.numerics.maximin.functions import Bracket, Concave, envelope
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.maximin.solve import Method, is_in_parts
from jaxbandits.numerics.maximin.working_set import WorkingSet, violations
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import choose

T = TypeVar("T")

# Second derivatives are right to about 1% while no share and its slack are closer than this ratio.
_CLEAR = 0.01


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
    (weights, _), (optimum, mixture) = _stationary(in_parts, functions, found)
    total = 1 - envelope(_priced, functions, (optimum, mixture / found.lower))
    return found.lower / total, weights / weights.sum()


def _priced(functions: Concave, optimum: tuple[Array, Array]) -> Array:
    weights, multipliers = optimum
    return dot(multipliers, functions.expand(weights).values)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _stationary(in_parts: bool, functions: Concave, found: Bracket) -> tuple[Any, Any]:
    """The weights and the mixture, twice. The second have NaN for derivatives that are in doubt."""
    return ((found.weights, found.mixture),) * 2


@_stationary.defjvp
def _stationary_jvp(in_parts: bool, primals: Any, tangents: Any) -> Any:
    functions, found = primals
    points = _stationary(in_parts, functions, found)
    weights, mixture = point = points[0]

    def conditions(functions: Concave) -> tuple[Array, Array]:
        local = functions.expand(weights)
        return local.prices(mixture) / found.lower, local.values / found.lower

    (prices, values), changes = jax.jvp(conditions, (functions,), tangents[:1])
    members = WorkingSet(None, None, weights, len(mixture))
    if in_parts:
        members = WorkingSet.around(functions, point, violations(point, prices, values))
    levels, change = (jnp.concatenate(members.pull_back(*x)) for x in ((prices, values), changes))
    weights, mixture = members.gather(*point)
    # Functions that are left out, such as copies, keep their share and so still add curvature.
    local = members._replace(functions=None).restrict(functions).expand(weights)
    slopes = members.among_functions(local.slopes) / found.lower
    curvature = local.curvature(point[1]) / found.lower
    size = len(weights)
    # An unused weight has a price below 1, and a function that does not bind a value above 1.
    # Against their tiny weight or multiplier, that slack is what holds each in place.
    unused, excess = jnp.maximum(1 - levels[:size], 0), jnp.maximum(levels[size:] - 1, 0)
    shares = jnp.concatenate([weights, mixture / (1 + excess)])
    scales = jax.lax.stop_gradient(jnp.sqrt(shares))
    both = jnp.concatenate([weights, mixture])
    holds = jnp.concatenate([unused, -excess]) * (scales**2 / jnp.where(both > 0, both, 1))
    matrix = jnp.block([[curvature, -slopes.T], [-slopes, jnp.zeros_like(dot(slopes, slopes.T))]])
    matrix = scales[:, None] * matrix * scales[None, :] + jnp.diag(holds)
    # Where the solution is not unique the matrix is singular, and the least move is taken.
    noise = max(1e-7, 100 * float(jnp.finfo(matrix.dtype).eps))
    move = scales * dot(jnp.linalg.pinv(matrix, rtol=noise, hermitian=True), scales * change)
    # A member whose share is near its slack may be in or out, and the curvature differs.
    slacks = jnp.concatenate([unused, excess])
    in_doubt = jnp.minimum(both, slacks) > _CLEAR * jnp.maximum(both, slacks)
    moves = members.scatter(move[:size], move[size:])
    trust = jnp.where(in_doubt.any(), jnp.nan, 1).astype(move.dtype)
    return points, (moves, tuple(trust * part for part in moves))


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
    weights, mixture = points[0]

    def conditions(problem: Limited) -> Any:
        local = problem.expand(weights)
        parts = local.slopes / found.lower, local.curvature(mixture / found.lower)
        return (dot(mixture, parts[0]), local.values / found.lower), parts

    (prices, values), (force, rise), (slopes, curvature) = jax.jvp(
        conditions, (problem,), tangents[:1], has_aux=True
    )
    sizes = jnp.where(problem.demands(mixture) > 0, problem.demands(mixture), 1 / found.lower)
    shares = jnp.concatenate([weights, mixture * sizes])
    slacks = jnp.concatenate([1 - prices, (values - problem.demands(mixture)) / sizes]).clip(0)
    equal, eps = jnp.pad(problem.equal, (len(weights), 0)), float(jnp.finfo(weights.dtype).eps)
    holds = jnp.where(problem.counted, mixture / sizes / (slacks[len(weights) :] + eps**0.5), 0)
    holds = jnp.concatenate([(slacks[: len(weights)] + eps**0.75) / (weights + eps), holds])
    holds = jnp.where(equal, stiffness_of_equalities(problem, found.lower), holds)
    holds = jax.lax.stop_gradient(holds)
    stiffness, rise = holds[len(weights) :], jnp.where(problem.counted, rise, 0)
    solve = newton_system(problem, slopes, curvature, mixture, holds, 2)
    move, eased = solve(force - dot(stiffness * rise, slopes), -stiffness * rise)
    change = -stiffness * (rise + eased)
    _, moves = jax.jvp(lambda n, p: (n / n.sum(), p / problem.mass(p)), points[0], (move, change))
    in_doubt = jnp.minimum(shares, slacks) > _CLEAR * jnp.maximum(shares, slacks)
    trust = jnp.where((in_doubt & ~equal).any(), jnp.nan, 1).astype(move.dtype)
    return points, (moves, tuple(trust * part for part in moves))
