"""What it costs to move the means of independent arms into each piece.

The cost is the least Σ w_a d(μ_a, μ_a − δ_a) over the moves δ that reach the piece. One row has a
closed form for Gaussian arms, and is a root in one number if it has at most two arms. Any other
piece takes an interior-point method, within a branch and bound unless d is convex.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families import Family
from jaxbandits.families.swaps import Side, first_share, pair_cost
from jaxbandits.goals import Goal, Pieces
from jaxbandits.models.alternatives import Projection, least_of_rows, nearest
from jaxbandits.models.parameter_sets import Box
from jaxbandits.numerics import quadratic, separable
from jaxbandits.numerics.linalg import dot
from jaxbandits.numerics.maximin import Expansion
from jaxbandits.numerics.pytrees import choose, pytree, static
from jaxbandits.numerics.roots import implicit, slope_of
from jaxbandits.numerics.separable import Minimum


@pytree
class ArmPoint:
    """Independent arms at some means. In a run, costs may be `rough`: low by a little."""

    family: Family
    values: Array
    rough: bool = static(default=False)

    def alternatives(self, goal: Goal, answer: Array) -> "ArmAlternatives":
        family, means = self.family, self.values
        rows, margins, counted = goal.pieces(means, answer).without_constants()
        ends = jnp.where(rows > 0, family.lowest, family.highest)
        reach, used = jnp.where(rows == 0, 0, rows * (means - ends)).sum(-1), rows.any(-1)
        counted &= (~used | (reach > margins)).all(-1)
        if rows.shape[1] > 1:
            moves = Box(family.lowest, family.highest).moves_from(means)
            rounding = 32 * jnp.finfo(means.dtype).eps * (abs(margins) + dot(abs(rows), abs(means)))

            def together(piece: Any) -> Array:
                return quadratic.reachable(moves, *(x[None] for x in piece))[0]

            several = counted & (used.sum(-1) > 1)
            counted = _where_needed(several, together, (rows, margins, rounding), counted)
        return ArmAlternatives(family, means, Pieces(rows, margins, counted), self.rough)

    def least_cost(self, goal: Goal, answer: Array, weights: Array) -> Array:
        def in_full() -> Array:
            return self.alternatives(goal, answer).closest(weights)[0]

        (family, means), margins = self.family.cast(self.values), goal.table(self.values, answer)
        if margins.shape[1] > 1:
            return in_full()
        margins, arms = margins[:, 0], jnp.arange(len(means), dtype=jnp.int32)[:, None]
        rows = goal.slopes_along(means, answer, jnp.eye(len(means), dtype=means.dtype))
        if family.is_quadratic:
            terms = (
                rows**2 * (family.variance(means) / weights)[:, None] + jnp.finfo(means.dtype).tiny
            )
            variances = jnp.where(rows == 0, 0, terms).sum(0)
            return least_of_rows(margins, margins**2 / (2 * variances), variances == 0)
        ends = jnp.where(rows != 0, arms, len(means)).min(0), jnp.where(rows != 0, arms, -1).max(0)
        between = ((rows != 0) & (arms > ends[0]) & (arms < ends[1])).any(0)

        def of_two_arms() -> Array:
            a, b = (
                jax.tree.map(lambda x, end=end: x[end], Side(family, weights, means))
                for end in ends
            )
            fall_a, fall_b = (margins / jnp.where(arms == end, rows, 0).sum(0) for end in ends)
            return least_of_rows(
                margins, pair_cost(a, b, fall_a, fall_b, ends[0] == ends[1]), ends[1] < 0
            )

        return jax.lax.cond((between & (margins < jnp.inf)).any(), in_full, of_two_arms)

    @property
    def num_arms(self) -> int:
        return len(self.values)

    def moved(self, move: Array) -> Array:
        return jnp.clip(self.values - move, self.family.lowest, self.family.highest)


def _where_needed(needed: Array, compute: Callable[[Any], Any], pieces: Any, results: Any) -> Any:
    """`results`, with those of the pieces that need it computed one by one, and no derivative."""

    def fill(carry: Any) -> Any:
        waiting, results = carry
        index = waiting.argmax()
        found = compute(jax.tree.map(lambda x: x[index], pieces))
        return waiting.at[index].set(False), jax.tree.map(
            lambda x, y: x.at[index].set(y), results, found
        )

    pieces = jax.lax.stop_gradient(pieces)
    return jax.lax.while_loop(lambda carry: carry[0].any(), fill, (needed, results))[1]


class _Terms(NamedTuple):
    """Each arm's weighted divergence, as a function of how far it falls."""

    family: Family
    means: Array
    weights: Any

    def divergences(self, move: Array) -> Array:
        moved = self.family.inside(self.means - move)
        complement = jnp.maximum(
            1 - self.means + move, 1 - self.family.inside(self.means + jnp.inf)
        )
        family, *numbers = self.family.cast(self.means, moved, -move, complement)
        return family.shifted_divergence(*numbers)

    def values(self, move: Array) -> Array:
        return self.weights * self.divergences(move)

    def stiffness(self, move: Array) -> Array:
        return self.weights / self.family.variance(self.family.inside(self.means - move))

    def slopes(self, move: Array) -> Array:
        return self.stiffness(move) * move

    def box_within(self, value: Array) -> Array:
        bounds = self.family.upper_bound, self.family.lower_bound
        return self.means - jnp.stack([bound(self.means, value / self.weights) for bound in bounds])

    @property
    def box(self) -> Array:
        return jnp.stack([self.means - self.family.highest, self.means - self.family.lowest])


class _Piece(NamedTuple):
    """One piece, and the conditions that hold at its closest point (move, multipliers)."""

    terms: _Terms
    rows: Array
    margins: Array

    def conditions(self, found: tuple[Array, Array]) -> tuple[Array, Array]:
        move, multipliers = found
        slack = dot(self.rows, move) - self.margins
        return self.terms.slopes(move) - dot(multipliers, self.rows), multipliers * slack

    def system(self, found: tuple[Array, Array]) -> tuple[Array, Array]:
        """The Jacobian of the conditions: each arm's give, and what is left for the multipliers."""
        (move, multipliers), info = found, jnp.finfo(self.rows.dtype)
        bend, least = slope_of(self.terms.slopes)(move), info.eps**0.5 * self.terms.stiffness(move)
        # An arm at an end of its range is held there, by a force that the rows do not explain.
        room = jnp.maximum(abs(self.terms.box - move).min(0), info.tiny**0.5)
        bend += jax.lax.stop_gradient(abs(self.conditions(found)[0]) / room)
        give = 1 / jnp.where(abs(bend) < least, least, bend)
        matrix = multipliers[:, None] * dot(self.rows * give, self.rows.T)
        slack = abs(dot(self.rows, move) - self.margins) + info.tiny**0.5
        return give, matrix + jnp.diag(slack + 16 * info.eps * jnp.diagonal(matrix))

    def solve(self, found: tuple[Array, Array], change: tuple[Array, Array]) -> tuple[Array, Array]:
        give, matrix = self.system(found)
        prices = _solve(matrix, change[1] - found[1] * dot(self.rows, give * change[0]))
        return give * (change[0] + dot(prices, self.rows)), prices

    def by_row(self) -> Minimum:
        """For a piece of one row, which off Gaussian arms has at most two of them."""
        used = self.rows.any(-1)
        row, margin = self.rows.sum(0), jnp.where(used, self.margins, 0).sum()
        if self.terms.family.is_quadratic:
            give = row / self.terms.stiffness(row)
            move = margin / dot(row, give) * give
        else:
            move = self._of_two_arms(row, margin)
        return Minimum(
            move, jnp.where(used, dot(self.terms.slopes(move), move) / margin, 0), 0 * margin
        )

    def _of_two_arms(self, row: Array, margin: Array) -> Array:
        family, means, weights = self.terms
        used = row != 0
        arms = jnp.arange(len(row), dtype=jnp.int32)
        ends = [
            arms == jnp.where(used, arms, len(row)).min(),
            arms == jnp.where(used, arms, 0).max(),
        ]
        (*a, rate_a), (*b, rate_b) = (
            jax.tree.map(
                lambda x, end=end: jnp.where(end, x, 0).sum(), (family, weights, means, row)
            )
            for end in ends
        )
        alone = (ends[0] == ends[1]).all()
        fall_a, fall_b = margin / rate_a, margin / rate_b
        share = jnp.where(alone, 1, first_share(Side(*a), Side(*b), fall_a, fall_b))
        return jnp.where(ends[0], share * fall_a, jnp.where(ends[1], (1 - share) * fall_b, 0))

    def by_search(self, rough: bool) -> Minimum:
        terms, rows, margins = self
        if terms.family.is_convex:
            return separable.descend(terms, terms.slopes, rows, margins, terms.box)
        tolerance = 1e-2 if rough else max(300 * float(jnp.finfo(rows.dtype).eps), 1e-9)
        best = separable.branch_and_bound(terms, rows, margins, terms.box, tolerance)

        def polish(_: int, found: Any) -> Any:
            return jax.tree.map(jnp.subtract, found, self.solve(found, self.conditions(found)))

        # Bounds fix the value to twice as many digits as the point. Newton's method does the rest.
        polished = best[:2] if rough else jax.lax.fori_loop(0, 3, polish, best[:2])
        near = abs(terms.values(polished[0]).sum() / terms.values(best.point).sum() - 1) < tolerance
        return choose(near, Minimum(polished[0], polished[1], best.gap), best)


def _solve(matrix: Array, vectors: Array) -> Array:
    return vectors / matrix[0, 0] if len(matrix) == 1 else jnp.linalg.solve(matrix, vectors)


@pytree
class ArmAlternatives:
    """The pieces of one answer. Their costs are `Concave` in the weights."""

    family: Family
    means: Array
    pieces: Pieces
    rough: bool = static()

    @property
    def counted(self) -> Array:
        return self.pieces.counted

    @property
    def traits(self) -> tuple[None, Array]:
        return None, self.pieces.flattened

    def only(self, kept: Array) -> Self:
        pieces = jax.tree.map(lambda part: part[kept], self.pieces)
        return type(self)(self.family, self.means, pieces, self.rough)

    def functions(self) -> tuple[Self, Array]:
        return self, jnp.ones_like(self.means[0])

    def closest(self, weights: Array) -> tuple[Array, Array]:
        costs, _, moves = self.project(weights)
        index = nearest(costs, self.pieces)
        return costs[index], moves[index]

    def project(self, weights: Array) -> Projection:
        costs, slopes, moves, _, _ = self._solved(weights)
        return Projection(jnp.where(self.counted, costs, jnp.inf), slopes, moves)

    def expand(self, weights: Array) -> Expansion:
        if self.family.is_quadratic and self.pieces.rows.shape[1] == 1:
            return self._expand_by_formula(weights)
        costs, slopes, _, certain, response = self._solved(weights)

        def curvature(mixture: Array) -> Array:
            own, pulled, answered = response()
            coupling = (mixture[:, None, None] * pulled).reshape(-1, len(weights))
            return jnp.diag(dot(mixture, own)) - dot(coupling.T, answered.reshape(coupling.shape))

        # An unfinished solve must widen both sides of a certificate.
        return Expansion(costs, slopes / certain[:, None], curvature)

    def _expand_by_formula(self, weights: Array) -> Expansion:
        """A Gaussian row costs 1 / Σ needs / weights."""
        (rows, margins, _), idle = self.pieces, (self.pieces.reached | ~self.counted)[:, None]
        needs = (
            2 * self.family.variance(self.means) * (rows[:, 0] / jnp.where(idle, 1, margins)) ** 2
        )
        parts = jnp.where(idle, 1, needs) / weights
        costs = 1 / parts.sum(1)
        shares = parts * costs[:, None] / weights

        def curvature(mixture: Array) -> Array:
            mixed = 2 * (mixture * costs)[:, None] * shares
            return jnp.diag(mixed.sum(0) / weights) - dot(mixed.T, shares)

        return Expansion(costs, costs[:, None] * shares, curvature)

    def _solved(self, weights: Array) -> tuple[Any, ...]:
        family, means = self.family.cast(self.means)
        eps, idle = jnp.finfo(means.dtype).eps, self.pieces.reached | ~self.counted
        # A piece that needs no solving is replaced by a short move of the first arm.
        toward = family.typical(0.5) - means[0]
        toward = jnp.where(toward == 0, 1e-3, toward / 2)
        first = jnp.zeros_like(self.pieces.rows[0]).at[0, 0].set(-jnp.sign(toward))
        rows = jnp.where(idle[:, None, None], first, self.pieces.rows)
        margins = jnp.where(idle[:, None], -first[:, 0] * toward, self.pieces.margins)
        margins = jnp.where(rows.any(-1), margins, -abs(margins).max(-1, keepdims=True))
        # An arm with no weight gets a trace of one, so that it moves no further than it must.
        # That must stay slight however little noise the arm has, or little part in the piece.
        least = jnp.where(weights > 0, weights, jnp.maximum(weights.max(), 1)).min()
        noise, parts = family.variance(jnp.full_like(means, family.typical(0.5))), abs(rows).max(1)
        trace = eps ** (2 / 3) * least * noise / noise.max() * jnp.where(parts > 0, parts, 1) ** 2
        trace = jnp.where(weights > 0, 0, jax.lax.stop_gradient(trace))
        terms = _Terms(family, means, weights + trace)
        piece = _Piece(terms, rows, margins)
        axes: Any = (_Piece(_Terms(None, None, 0), 0, 0),)  # type: ignore[arg-type]

        fixed = jax.lax.stop_gradient(piece)
        found = jax.vmap(_Piece.by_row, axes)(fixed)
        if rows.shape[1] > 1 or not (family.is_quadratic or len(means) <= 2):
            hard = rows.any(-1).sum(-1) > 1
            hard |= (rows.any(1).sum(-1) > 2) & (not family.is_quadratic)

            def search(own: Any) -> Minimum:
                return _Piece(fixed.terms._replace(weights=own[0]), *own[1:]).by_search(self.rough)

            found = _where_needed(hard, search, (terms.weights, rows, margins), found)

        def attached(own: _Piece, found: Minimum) -> Any:
            return implicit(_Piece.conditions, own, found[:2], _Piece.solve)

        moves, multipliers = solution = jax.vmap(attached, (*axes, 0))(piece, found)
        moving = rows.any(1) & ~idle[:, None]
        slopes = jnp.where(moving, jax.vmap(terms.divergences)(moves), 0)
        rates = jnp.where(moving, jax.vmap(terms._replace(weights=1).slopes)(moves), 0)
        costs = dot(slopes, weights)
        certain = jax.lax.stop_gradient(jnp.where(found.gap == 0, 1, 1 - found.gap / costs))
        certain = jnp.where(idle, 1, jnp.where(certain > 0, jnp.minimum(certain, 1), 0))
        # The trace made other arms move further. Take off what the rest of its range would save,
        # and a second-order term for costs that are not convex.
        saved = jnp.fmin(abs(rates * (jnp.where(moves > 0, *terms.box[::-1]) - moves)), 3 * slopes)
        saved = jnp.where(weights > 0, 0, trace * saved).sum(1)
        costs -= jax.lax.stop_gradient(jnp.where(saved > 0, saved * (1 + saved / costs), 0))
        costs = jnp.where(costs < 0, 0, costs * certain)

        def response() -> tuple[Array, Array, Array]:
            give, matrix = jax.vmap(_Piece.system, (*axes, 0))(piece, solution)
            pulled = rows * (give * rates)[:, None, :]
            return (
                give * rates**2,
                pulled,
                jax.vmap(_solve)(matrix, multipliers[..., None] * pulled),
            )

        return costs, slopes, jnp.where(moving, moves, 0), certain, response
