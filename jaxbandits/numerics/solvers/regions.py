"""Convex regions, and their shortest point beyond a plane: min |u| with <u, direction> ≥ margin.

Both solvers work on the dual. Wherever they stop, their point is no longer than the true one.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.solvers.roots import bisect
from jaxbandits.numerics.tracing.pytrees import pytree


class Shortest(NamedTuple):
    """A solution. Constraint 0 is margin − <u, direction> ≤ 0, and the region's own follow."""

    point: Array  # (d,)
    binding: Array  # (S,), the indices of independent constraints that bind; -1 for none
    multipliers: Array  # (S,), for the objective |u|²/2
    solved: Array  # false if there is no such point


@pytree
class Polyhedron:
    """The points u with `normals @ u <= offsets`."""

    normals: Array  # (m, d)
    offsets: Array  # (m,)

    def excess(self, point: Array) -> Array:
        return dot(self.normals, point) - self.offsets

    def substituted(self, matrix: Array) -> Self:
        """The region of the v such that `matrix @ v` is in this one."""
        normals = dot(self.normals, matrix)
        sizes = row_sizes(normals)
        return type(self)(normals / sizes[:, None], self.offsets / sizes)

    def beyond(self, directions: Array, margins: Array) -> Self:
        """The part where `directions @ u >= margins`."""
        offsets = jnp.concatenate([self.offsets, -margins])
        return type(self)(jnp.concatenate([self.normals, -directions]), offsets)

    def shortest(self, direction: Array, margin: Array) -> Shortest:
        normals = jnp.concatenate([-direction[None, :], self.normals])
        return _dual_active_set(normals, jnp.concatenate([-margin[None], self.offsets]))


@pytree
class Ellipsoid:
    """The points u with |`matrix @ u - centre`| ≤ 1, for an invertible matrix."""

    matrix: Array  # (d, d)
    centre: Array  # (d,)

    def excess(self, point: Array) -> Array:
        return (((dot(self.matrix, point) - self.centre) ** 2).sum(keepdims=True) - 1) / 2

    def substituted(self, matrix: Array) -> Self:
        return type(self)(dot(self.matrix, matrix), self.centre)

    def beyond(self, directions: Array, margins: Array) -> Self:
        raise ValueError("a Ball takes pieces of one row only; use a Box or a Polytope")

    def shortest(self, direction: Array, margin: Array) -> Shortest:
        """Bisects on the ellipsoid's multiplier; given that, the plane has a closed form."""
        left, stretch, axes = jnp.linalg.svd(self.matrix)
        centre, direction = dot(self.centre, left), dot(axes, direction)
        largest = stretch[0]
        stretch, info = stretch / largest, jnp.finfo(stretch.dtype)

        def point_at(pressure: Array) -> tuple[Array, Array, Array]:
            give = 1 / (1 + pressure * stretch**2)
            point = give * pressure * stretch * centre / largest
            push = jnp.maximum(margin - dot(direction, point), 0) / dot(give, direction**2)
            point += push * give * direction
            return point, push, ((largest * stretch * point - centre) ** 2).sum() > 1

        least, most = info.eps, 1 / (info.eps * jnp.maximum(stretch[-1], info.eps) ** 2)
        bracket = jnp.full_like(most, least), most
        pressure, _ = bisect(lambda x: point_at(x)[2], *bracket, info.nmant + 8, geometric=True)
        pressure = jnp.where(point_at(jnp.zeros_like(most))[2], pressure, 0)
        point, push, _ = point_at(pressure)
        reach = direction / stretch
        solved = dot(reach, centre) + jnp.linalg.norm(reach) > margin * largest
        multipliers = jnp.stack([push, pressure / largest**2])
        binding = jnp.where(multipliers > 0, jnp.arange(2, dtype=jnp.int32), -1)
        return Shortest(dot(point, axes), binding, multipliers, solved)


Region = Polyhedron | Ellipsoid


def row_sizes(rows: Array) -> Array:
    """What to divide each row by for a largest entry of 1. It has no derivative."""
    sizes = jax.lax.stop_gradient(abs(rows).max(-1))
    return jnp.where(sizes > 0, sizes, 1)


class _ActiveSet(NamedTuple):
    point: Array
    binding: Array
    multipliers: Array
    normals: Array  # (d, d), of the binding constraints; a row of zeros for a free slot
    duals: Array  # (d, d), the transposed pseudo-inverse of those
    entering: Array  # the violated constraint being brought in; -1 once none is left
    gained: Array  # its multiplier so far
    stuck: Array
    steps: Array


def _dual_active_set(normals: Array, offsets: Array) -> Shortest:
    """Goldfarb and Idnani's method, with Greville's updates in place of a factorisation."""
    count, size = normals.shape
    slots, rounding = jnp.arange(size), 16 * jnp.finfo(normals.dtype).eps

    def most_violated(point: Array, binding: Array) -> Array:
        excess = dot(normals, point) - offsets
        binds = (jnp.arange(count)[:, None] == binding[None, :]).any(1)
        # An equality is two opposed constraints: the error in one must not violate the other.
        drift = jnp.where(binds, abs(excess), 0).max()
        excess -= rounding * (abs(offsets) + dot(abs(normals), abs(point))) + 2 * drift
        return jnp.where(excess.max() > 0, excess.argmax().astype(jnp.int32), -1)

    def step(state: _ActiveSet) -> _ActiveSet:
        point, binding, multipliers, active, duals, entering, gained, _, steps = state
        normal = normals[entering]
        # The normal's part within the binding normals and across them; twice, for accuracy.
        within = dot(duals, normal)
        across = normal - dot(within, active)
        again = dot(duals, across)
        within, across = within + again, across - dot(again, active)
        noise = rounding * (1 + dot(abs(within), abs(active)))
        movable = (abs(across) > noise).any() & (binding < 0).any()
        squared = jnp.where(movable, dot(across, across), 1)

        to_meet = jnp.where(movable, (dot(normal, point) - offsets[entering]) / squared, jnp.inf)
        falling = within > rounding * abs(within).max()
        to_release = jnp.where(falling, multipliers / within, jnp.inf)
        meets = to_meet <= to_release.min()
        length = jnp.minimum(to_meet, to_release.min())
        stuck = ~jnp.isfinite(length)
        length = jnp.where(stuck, 0, length)
        point -= jnp.where(movable, length, 0) * across
        multipliers, gained = jnp.maximum(multipliers - length * within, 0), gained + length

        slot = jnp.where(meets, binding.argmin(), to_release.argmin())
        dual = jnp.where(meets, across / squared, duals[slot])
        overlaps = jnp.where(meets, within, dot(duals, dual) / dot(dual, dual))
        duals -= overlaps[:, None] * dual[None, :]
        changed = (slots == slot) & ~stuck
        binding = jnp.where(changed, jnp.where(meets, entering, -1), binding)
        active = jnp.where(changed[:, None], jnp.where(meets, normal, 0)[None, :], active)
        duals = jnp.where(changed[:, None], jnp.where(meets, dual, 0)[None, :], duals)
        # A long step between nearly parallel constraints drifts off those that bind.
        drift = jnp.where(binding >= 0, dot(active, point) - offsets[binding], 0)
        point -= jnp.where(stuck, 0, dot(drift, duals))
        return _ActiveSet(
            point=point,
            binding=binding,
            multipliers=jnp.where(changed, jnp.where(meets, gained, 0), multipliers),
            normals=active,
            duals=duals,
            entering=jnp.where(meets & ~stuck, most_violated(point, binding), entering),
            gained=jnp.where(meets, 0, gained),
            stuck=stuck,
            steps=steps + 1,
        )

    def unfinished(state: _ActiveSet) -> Array:
        return (state.entering >= 0) & ~state.stuck & (state.steps < 8 * (count + size))

    zeros, none = jnp.zeros(size, normals.dtype), jnp.full(size, -1, jnp.int32)
    empty, entering = jnp.zeros((size, size), normals.dtype), most_violated(zeros, none)
    first = _ActiveSet(
        zeros, none, zeros, empty, empty, entering, zeros[0], jnp.array(False), jnp.int32(0)
    )
    last = jax.lax.while_loop(unfinished, step, first)
    return Shortest(last.point, last.binding, last.multipliers, last.entering < 0)
