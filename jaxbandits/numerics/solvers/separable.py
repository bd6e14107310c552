"""Minimising Σ f_a(δ_a) over the δ in a box with rows @ δ ≥ margins, with a certificate.

Each f_a is 0 at 0 and rises on either side, where it is convex and then perhaps concave. The rows
have a largest entry of 1, and some margin is positive.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.linalg import dot, inverse_form
from jaxbandits.numerics.solvers.roots import bisect
from jaxbandits.numerics.tracing.pytrees import choose

_MOST_STEPS, _MOST_BOXES, _MOST_SPLITS = 100, 32, 200


class Separable(Protocol):
    """All is elementwise, (K,)."""

    def values(self, point: Array) -> Array: ...

    def slopes(self, point: Array) -> Array: ...

    def stiffness(self, point: Array) -> Array:
        """The slope over the point: a positive stand-in for the curvature."""

    def box_within(self, value: Array) -> Array:
        """The lower and upper ends (2, K) of where each f_a is at most `value`."""


class Minimum(NamedTuple):
    point: Array  # (K,)
    multipliers: Array  # (R,)
    gap: Array  # the minimum is at least the value at the point, less this


def descend(
    terms: Separable, slopes: Callable[[Array], Array], rows: Array, margins: Array, box: Array
) -> Minimum:
    """A primal-dual interior-point method, for convex terms with these `slopes`."""
    count, eps = len(rows), jnp.finfo(rows.dtype).eps
    live = jnp.concatenate([jnp.ones(count, bool), jnp.isfinite(box).ravel()])
    tolerance = max(20 * eps, 1e-12)

    def step(carry: Any) -> Any:
        point, slack, dual, lag, _, steps = carry
        slope, bend = jax.jvp(slopes, (point,), (jnp.ones_like(point),))
        products = dot(slack, dual)
        # The terms are not quadratic, and products that ran ahead of the other errors would jam.
        aim = jnp.where(
            live, jnp.clip(lag, products / 10, products / 2) / live.sum(dtype=lag.dtype), 0
        )
        pull, ratios = ((x / slack)[count:].reshape(2, -1) for x in (aim, dual))
        bend = jnp.maximum(bend, terms.stiffness(point) / 100) + ratios.sum(0)
        force, prices = pull[0] - pull[1] - slope, dual[:count]
        shortfall = margins - dot(rows, point) + slack[:count]
        matrix = dot(rows / bend, rows.T)
        matrix += jnp.diag(slack[:count] / prices + 16 * eps * jnp.diagonal(matrix))
        # Solving for the change of the prices, and not for the prices, keeps the last digits.
        force += dot(prices, rows)
        wanted = aim[:count] / prices - slack[:count] + shortfall - dot(rows, force / bend)
        change = inverse_form(matrix).solve(wanted)
        move = (force + dot(change, rows)) / bend
        eased = (aim[:count] - slack[:count] * (prices + change)) / prices
        slack_move = jnp.where(live, jnp.concatenate([eased, move, -move]), 0)
        dual_move = ((aim - dual * slack_move) / slack - dual).at[:count].set(change)
        speed = jnp.maximum(-slack_move / slack, jnp.where(live, -dual_move / dual, 0)).max()
        length = 1 / jnp.maximum(speed / 0.95, 1)
        lag = dot(move * bend, move) + dot(prices, abs(shortfall) - 4 * eps * abs(margins)).clip(0)
        point, slack, dual = (
            point + length * move,
            slack + length * slack_move,
            dual + length * dual_move,
        )
        return point, slack, dual, lag, dot(slope, point), steps + 1

    def unfinished(carry: tuple[Array, ...]) -> Array:
        _, slack, dual, lag, scale, steps = carry
        return (dot(slack, dual) + lag > tolerance * scale) & (steps < _MOST_STEPS)

    reach = margins.max()
    pad = jnp.minimum(reach / 10, (box[1] - box[0]) / 4)
    point = jnp.clip(0, box[0] + pad, box[1] - pad)
    gives = dot(rows**2, 1 / terms.stiffness(point))
    scale = (jnp.maximum(margins, 0) ** 2 / jnp.where(gives > 0, gives, 1)).max()
    slack = jnp.concatenate(
        [abs(dot(rows, point) - margins) + reach, point - box[0], box[1] - point]
    )
    slack = jnp.where(live, slack, 1)
    first = point, slack, jnp.where(live, scale / slack / 10, 0), scale, scale, jnp.int32(0)
    point, slack, dual, lag, _, _ = jax.lax.while_loop(unfinished, step, first)
    return Minimum(point, dual[:count], dot(slack, dual) + lag)


class _Search(NamedTuple):
    best: Minimum
    value: Array
    boxes: Array  # (boxes, 2, K)
    bounds: Array  # below the values in each box; inf for a free slot
    closed: Array  # below the values in all boxes that are gone
    splits: Array


def branch_and_bound(
    terms: Separable, rows: Array, margins: Array, box: Array, tolerance: float
) -> Minimum:
    """For terms that need not be convex, and so can have several local minima.

    A box is bounded by the convex envelopes of the terms on it, and split where they fall furthest
    short. The first pass takes the terms as they are, to find a value that bounds the box.
    """

    def visit(search: _Search) -> _Search:
        slot, opening = search.bounds.argmin(), search.splits == 0
        own = search.boxes[slot]
        knees, tangents = _envelopes(terms, own)
        knees = jnp.where(opening, own, knees)

        def piecewise(point: Array, inner: Array, outer: Array) -> Array:
            return jnp.where(
                point < knees[0], outer[0], jnp.where(point > knees[1], outer[1], inner)
            )

        found = descend(
            terms, lambda x: piecewise(x, terms.slopes(x), tangents), rows, margins, own
        )
        point, values = found.point, terms.values(found.point)
        lines = jax.vmap(terms.values)(knees) + tangents * (point - knees)
        shortfalls, value = values - piecewise(point, values, lines), values.sum()
        better = opening | ((value < search.value) & (found.gap < tolerance * value))
        best, least = choose(better, (found, value), (search.best, search.value))
        bound = jnp.fmax(
            search.bounds[slot], jnp.where(opening, 0, value - shortfalls.sum() - found.gap)
        )

        # The halves overlap a little, so that each has feasible points well inside it.
        cut = jnp.arange(len(point)) == shortfalls.argmax()
        overlap = abs(point - own).min(0) / 1000
        ends = jnp.where(cut, jnp.stack([point - overlap, point + overlap]), own)
        limits = (
            terms.box_within(1.01 * value)
            .clip(*own)
            .clip(-1e4 * abs(point).max(), 1e4 * abs(point).max())
        )
        halves = jnp.stack([own.at[0].set(ends[0]), own.at[1].set(ends[1])])
        halves = jnp.where(opening, limits, halves)
        splits = bound < (1 - tolerance) * least
        bounds = search.bounds.at[slot].set(jnp.where(splits, bound, jnp.inf))
        spare = jnp.where(jnp.arange(_MOST_BOXES) == slot, -jnp.inf, bounds).argmax()
        closed = jnp.minimum(search.closed, jnp.where(splits, bounds[spare], bound))
        bounds = bounds.at[spare].set(jnp.where(splits & ~opening, bound, bounds[spare]))
        boxes = search.boxes.at[slot].set(halves[0])
        boxes = boxes.at[spare].set(jnp.where(splits, halves[1], boxes[spare]))
        return _Search(best, least, boxes, bounds, closed, search.splits + 1)

    def unfinished(search: _Search) -> Array:
        return (search.bounds.min() < (1 - tolerance) * search.value) & (
            search.splits < _MOST_SPLITS
        )

    none = jnp.full((), jnp.inf, rows.dtype)
    boxes, bounds = jnp.stack([box] * _MOST_BOXES), jnp.full(_MOST_BOXES, none).at[0].set(0)
    first = _Search(Minimum(rows[0], margins, none), none, boxes, bounds, none, jnp.int32(0))
    last = jax.lax.while_loop(unfinished, visit, first)
    return last.best._replace(gap=last.value - jnp.minimum(last.closed, last.bounds.min()))


def _envelopes(terms: Separable, box: Array) -> tuple[Array, Array]:
    """Toward each end (2, K): where a term's envelope becomes a line, and that line's slope."""
    values, slopes = jax.vmap(terms.values), jax.vmap(terms.slopes)
    near, last = jnp.clip(0, *box), values(box)

    def passes_below(share: Array) -> Array:
        knees = near + share * (box - near)
        return values(knees) + slopes(knees) * (box - knees) <= last

    steps = jnp.finfo(box.dtype).nmant // 2 + 8
    share, beyond = bisect(passes_below, jnp.zeros_like(box), jnp.ones_like(box), steps)
    knees = jnp.where(beyond == 1, box, near + share * (box - near))
    return knees, (last - values(knees)) / jnp.where(knees == box, 1, box - knees)
