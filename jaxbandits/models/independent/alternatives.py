"""What it costs to move the means of independent arms into each piece of an answer."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families import Family
from jaxbandits.goals import Goal, Pieces
from jaxbandits.models.alternatives import Alternatives, ModelAt, Projection
from jaxbandits.models.independent.pieces import Piece, QuadraticPiece, Terms, solve_rows
from jaxbandits.models.parameter_sets import Box
from jaxbandits.numerics.maximin.functions import Expansion
from jaxbandits.numerics.solvers import quadratic
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.solvers.roots import implicit
from jaxbandits.numerics.solvers.separable import Minimum
from jaxbandits.numerics.tracing.pytrees import pytree, static


@pytree
class ArmPoint(ModelAt):
    """Independent arms at some means. In a run, costs may be `rough`: low by a little."""

    family: Family
    values: Array
    rough: bool = static(default=False)

    def alternatives(self, goal: Goal, answer: Array) -> "ArmAlternatives":
        family, means = self.family, self.values
        rows, margins, counted = goal.pieces(means, answer).dense().without_constants()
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
        pieces, most_arms = Pieces(rows, margins, counted), goal.error_sets(len(means))[1]
        kind = QuadraticAlternatives if family.is_quadratic else ArmAlternatives
        return kind(family, means, pieces, self.rough, most_arms)

    @property
    def num_arms(self) -> int:
        return len(self.values)

    @property
    def functions_per_piece(self) -> int:
        return 2 if self.family.ties_minima else 1

    @property
    def is_symmetric(self) -> bool:
        return self.family.is_symmetric

    @property
    def arms_are_alike(self) -> Any:
        leaves = map(jnp.ravel, jax.tree.leaves(self.family))
        return jnp.array([(leaf == leaf[0]).all() for leaf in leaves], bool).all()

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


@pytree
class ArmAlternatives(Alternatives):
    """The pieces of one answer. Their costs are `Concave` in the weights."""

    family: Family
    means: Array
    pieces: Pieces
    rough: bool = static()
    most_arms: int = static()  # in a piece
    last: Array | None = None  # (P,), which of two minima each takes, if not the cheaper

    piece_kind: ClassVar[type[Piece]] = Piece

    @property
    def traits(self) -> tuple[None, Array]:
        numbers = self.pieces.flattened
        return None, numbers if self.last is None else jnp.column_stack([numbers, self.last])

    def only(self, kept: Array) -> Self:
        pieces, last = jax.tree.map(lambda part: part[kept], (self.pieces, self.last))
        return dataclasses.replace(self, pieces=pieces, last=last)

    def functions(self) -> tuple[Self, Array]:
        unit, count = jnp.ones_like(self.means[0]), len(self.counted)
        if not self.family.ties_minima:
            return self, unit
        # The cheaper of two minima has a kink where they tie, so each is a function of its own.
        places = jnp.arange(2 * count)
        return dataclasses.replace(self.only(places // 2), last=places % 2 == 1), unit

    def project(self, weights: Array) -> Projection:
        costs, slopes, moves, _, _ = self._solved(weights)
        return Projection(jnp.where(self.counted, costs, jnp.inf), slopes, moves)

    def expand(self, weights: Array) -> Expansion:
        costs, slopes, _, certain, response = self._solved(weights)

        def curvature(mixture: Array) -> Array:
            own, pulled, answered = response()
            coupling = (mixture[:, None, None] * pulled).reshape(-1, len(weights))
            return jnp.diag(dot(mixture, own)) - dot(coupling.T, answered.reshape(coupling.shape))

        # An unfinished solve must widen both sides of a certificate.
        return Expansion(costs, slopes / certain[:, None], curvature)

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
        terms = Terms(family, means, weights + trace)
        piece = self.piece_kind(terms, rows, margins)
        axes: Any = (self.piece_kind(Terms(None, None, 0), 0, 0),)  # type: ignore[arg-type]

        fixed = jax.lax.stop_gradient(piece)
        by_row = functools.partial(Piece.by_row, one_arm=self.most_arms == 1)
        found = jax.vmap(by_row, (*axes, 0))(fixed, self.last)
        if rows.shape[1] > 1 or self.most_arms > piece.most_arms:
            hard = rows.any(-1).sum(-1) > 1
            hard |= rows.any(1).sum(-1) > piece.most_arms

            def search(own: Any) -> Minimum:
                piece = self.piece_kind(fixed.terms._replace(weights=own[0]), *own[1:3])
                return piece.by_search(self.rough, own[3])

            found = _where_needed(hard, search, (terms.weights, rows, margins, self.last), found)

        def attached(own: Piece, found: Minimum) -> Any:
            return implicit(Piece.conditions, own, found[:2], Piece.solve)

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
            give, matrix = jax.vmap(Piece.system, (*axes, 0))(piece, solution)
            pulled = rows * (give * rates)[:, None, :]
            return (
                give * rates**2,
                pulled,
                jax.vmap(solve_rows)(matrix, multipliers[..., None] * pulled),
            )

        return costs, slopes, jnp.where(moving, moves, 0), certain, response


@pytree
class QuadraticAlternatives(ArmAlternatives):
    piece_kind = QuadraticPiece

    def expand(self, weights: Array) -> Expansion:
        """A Gaussian row costs 1 / Σ needs / weights."""
        if self.pieces.rows.shape[1] > 1:
            return super().expand(weights)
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
