"""A batch of quadratic programs that share their objective and a region, with derivatives.

Program x minimises Σ_a weights[a] <rows[a], δ>² / 2 over the δ in the region with
directions[x] @ δ ≥ margins[x], in each of its rows. The objective may be singular.

qpax does not fit. It takes no ball. A rival that the set rules out is an infeasible program, which
has to be detected exactly. And a stopping rule must never overstate a divergence: a dual method
errs only downward, where qpax 0.1.4 at its defaults overstated nearly every minimum, by up to 2%.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.linalg import dot, weighted_gram
from jaxbandits.numerics.solvers.regions import Polyhedron, Region, row_sizes


class Minima(NamedTuple):
    values: Array  # (Z,), never above the true minimum by more than rounding
    points: Array  # (Z, d)
    solved: Array  # (Z,); where false, the value is only a lower bound
    # (Z, K, d), as E with E E' the response of `rows @ δ` to a force on it
    responses: Callable[[], Array]


def reachable(region: Region, directions: Array, margins: Array, rounding: Array) -> Array:
    """Whether some δ in the region passes the margins (Z, R) by more than `rounding`, (Z,)."""
    planes = jax.lax.stop_gradient((region, directions, margins + rounding))
    return _each(type(region).shortest, *planes).solved


def binding_rows(directions: Array, margins: Array) -> Array:
    """Which rows (R,) hold with equality at the shortest δ with directions @ δ ≥ margins."""
    if len(margins) == 1:
        return margins > 0
    region = Polyhedron(directions[:0], margins[:0])
    planes = jax.lax.stop_gradient((region, directions[None], margins[None]))
    (binding,) = _each(Polyhedron.shortest, *planes).binding
    return (binding[:, None] == jnp.arange(len(margins))).any(0)


def _each(
    function: Callable[..., Any], region: Region, directions: Array, margins: Array, *own: Any
) -> Any:
    """For each program, with its first row as a plane and the region that the rest leave."""

    def call(directions: Array, margins: Array, *own: Any) -> Any:
        # With one row, all programs share the region and the work on it.
        left = region.beyond(directions[1:], margins[1:]) if len(margins) > 1 else region
        return function(left, directions[0], margins[0], *own)

    sizes = row_sizes(directions)
    return jax.vmap(call)(directions / sizes[..., None], margins / sizes, *own)


def minimize(
    rows: Array, weights: Array, region: Region, directions: Array, margins: Array
) -> Minima:
    """Solves every program, in the coordinates that make the objective a squared length."""
    whitening, flat = _whitening(*jax.lax.stop_gradient((rows, weights)))
    rows, region = dot(rows, whitening), region.substituted(whitening)
    hessian = weighted_gram(rows, weights) + jnp.diag(flat)
    planes = region, dot(directions, whitening), margins
    found = _each(type(region).shortest, *jax.lax.stop_gradient(planes))
    binding = jnp.where(found.solved[:, None], found.binding, -1)
    programs = _each(lambda *own: _Program(hessian, *own), *planes, binding)
    points, multipliers = jax.vmap(_Program.follow)(programs, found.point, found.multipliers)
    # The ridge is taken off twice: once for its own cost, and once for how it bent the solution.
    values = dot(dot(points, rows.T) ** 2, weights) - jnp.where(flat[None, :], points**2, 0).sum(1)

    def responses() -> Array:
        return jax.vmap(lambda p, *at: p.response(rows, *at))(programs, points, multipliers)

    return Minima(jnp.maximum(values, 0) / 2, dot(points, whitening.T), found.solved, responses)


def _whitening(rows: Array, weights: Array) -> tuple[Array, Array]:
    """A T with T' (V + ridge) T = I, and which of its columns only the tiny ridge measures."""
    count, size = rows.shape
    eps = float(jnp.finfo(rows.dtype).eps)
    scaled = jnp.pad(jnp.sqrt(weights)[:, None] * rows, [(0, max(size - count, 0)), (0, 0)])
    _, lengths, axes = jnp.linalg.svd(scaled, full_matrices=False)
    flat = lengths <= 16 * eps * lengths[0]
    shortest = jnp.where(flat.all(), 1, jnp.where(flat, jnp.inf, lengths).min())
    return axes.T / jnp.where(flat, eps ** (1 / 3) * shortest, lengths)[None, :], flat


class _Program(NamedTuple):
    """One program near its solution, where the binding constraints are equalities."""

    hessian: Array
    region: Region
    direction: Array
    margin: Array
    binding: Array

    def constraints(self, point: Array) -> Array:
        plane = self.margin - dot(self.direction, point)
        excess = jnp.concatenate([plane[None], self.region.excess(point)])
        return jnp.where(self.binding >= 0, excess[self.binding], 0)

    def stationarity(self, point: Array, multipliers: Array) -> Array:
        return dot(self.hessian, point) + jax.vjp(self.constraints, point)[1](multipliers)[0]

    def follow(self, point: Array, multipliers: Array) -> tuple[Array, Array]:
        """The solution as given, with the derivatives that its optimality conditions imply."""
        size = len(point)
        # Heavy rows are pivoted first, which copes with constraints that are nearly parallel.
        heavy = float(jnp.finfo(point.dtype).eps) ** -0.5

        def conditions(both: Array) -> Array:
            point, multipliers = both[:size], both[size:]
            held = jnp.where(self.binding >= 0, heavy * self.constraints(point), multipliers)
            return jnp.concatenate([self.stationarity(point, multipliers), held])

        both = jax.lax.custom_root(
            conditions,
            jnp.concatenate([point, multipliers]),
            solve=lambda _, solution: solution,
            tangent_solve=lambda linear, y: jnp.linalg.solve(jax.jacfwd(linear)(y), y),
        )
        return both[:size], both[size:]

    def response(self, rows: Array, point: Array, multipliers: Array) -> Array:
        """`rows` whitened by the Lagrangian's Hessian, less their part along binding normals."""
        factor = jnp.linalg.cholesky(jax.jacfwd(self.stationarity)(point, multipliers))
        normals = jax.jacfwd(self.constraints)(point)
        both = jnp.concatenate([normals, rows])
        both = jax.lax.linalg.triangular_solve(factor, both, lower=True, transpose_a=True)

        def remove(index: int, both: Array) -> Array:
            normal = both[index]
            squared = dot(normal, normal)
            shares = dot(both, normal) / jnp.where(squared > 0, squared, 1)
            return both - shares[:, None] * normal[None, :]

        return jax.lax.fori_loop(0, len(normals), remove, both)[len(normals) :]
