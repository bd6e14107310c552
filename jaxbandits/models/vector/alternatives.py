"""What it costs to move normal vectors into each piece of an answer."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals import Goal, Pieces
from jaxbandits.goals.pareto_set import Dominance
from jaxbandits.goals.pieces import Rows
from jaxbandits.models.alternatives import Alternatives, ModelAt, Projection
from jaxbandits.models.costing import Costing, Slopes, traced_once
from jaxbandits.numerics.maximin.functions import Expansion
from jaxbandits.numerics.solvers.block_duals import Dense, Differences, Stars, tight_rows, times
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import pytree, static


@pytree
class VectorPoint(ModelAt):
    """In a `run`, a cost that cannot be had exactly is too low. Elsewhere it is NaN."""

    values: Array  # (K, J)
    covariance: Array  # (K, J, J)
    run: bool = static(default=False)

    @property
    def num_arms(self) -> int:
        return len(self.values)

    def moved(self, move: Array) -> Array:
        return self.values - move.reshape(self.values.shape)

    @jax.numpy_rank_promotion("allow")
    def alternatives(self, goal: Goal, answer: Array) -> "VectorAlternatives":
        build: Any = {Rows: self._of_rows, Dominance: self._of_dominance}[goal.piece_form]
        shapes, trust = build(goal, goal.pieces(self.values, answer))
        widest = jnp.concatenate([x.margins.max(1, keepdims=True) for x in shapes])
        pieces = Pieces(widest[..., None][..., :0], widest, widest[:, 0] != jnp.inf)
        shapes = [x._replace(margins=jnp.where(jnp.isinf(x.margins), 0, x.margins)) for x in shapes]
        return VectorAlternatives(self.covariance, shapes, pieces, jnp.asarray(trust, widest.dtype))

    def _of_rows(self, goal: Goal, pieces: Rows) -> tuple[list[Any], Any]:
        rows, margins, counted = pieces.dense().without_constants()
        shape = Dense(margins, rows.reshape(*margins.shape, *self.values.shape))
        if not self.run:
            # Only the ridge bears the margins of rows that contradict each other.
            even = jnp.ones_like(self.values[:, 0])
            _, gains, spreads = _dual(*jax.lax.stop_gradient((shape, self.covariance, even)))[:3]
            counted &= spreads.sum(1) >= gains / 2
        return [shape._replace(margins=jnp.where(counted[:, None], margins, jnp.inf))], 1

    def _of_dominance(self, goal: Goal, pieces: Dominance) -> tuple[list[Any], Any]:
        """Cuts are exact if all arms' deviations are in one ratio, or at ε = 0: see the proofs."""
        deviations = jnp.sqrt(jnp.diagonal(self.covariance, 0, 1, 2))
        scales = jnp.exp(jnp.log(deviations).mean(0))
        stretches = (deviations / scales).max(1, keepdims=True) * scales / deviations
        used = jnp.where(self.run & ~pieces.complete, stretches, 1)[None]
        stars = Stars(*pieces.escapes(scales), used, ~pieces.complete.reshape(1, 1, 1))
        eye = np.eye(self.num_arms, dtype=scales.dtype)
        shapes = [Differences(pieces.beats, (eye[:, None] - eye).reshape(-1, len(eye))), stars]
        alike = stretches.max() < 1 + 100 * jnp.finfo(eye.dtype).eps
        has_cuts = (self.values.shape[1] == 2) & (self.run | goal.has_one_answer | alike)
        return shapes, jnp.where(pieces.complete | has_cuts, 1, 0 if self.run else jnp.nan)


@pytree
class VectorAlternatives(Alternatives):
    """The pieces of one answer. Their costs are `Concave` in the weights."""

    covariance: Array
    shapes: list[Any]
    pieces: Pieces  # with no rows, and only the widest margin of each
    trust: Array  # a factor on all costs, which is 1 if no piece is missing
    places: Array | None = None  # of the pieces among those of the shapes, if not all in turn

    def _joined(self, parts: Any) -> Any:
        joined = jax.tree.map(lambda *own: jnp.concatenate(own), *parts)
        return joined if self.places is None else jax.tree.map(lambda x: x[self.places], joined)

    @property
    def ranks(self) -> Array:
        """How many directions of each arm a piece reads, (P, K)."""
        return self._joined([x.reads().sum(2, dtype=self.trust.dtype) for x in self.shapes])

    @property
    def traits(self) -> tuple[None, Array]:
        moves = self.project(jnp.ones_like(self.covariance[:, 0, 0])).moves
        return None, moves / jnp.sqrt(jnp.diagonal(self.covariance, 0, 1, 2)).reshape(1, -1)

    def only(self, kept: Array) -> Self:
        """Each shape keeps a place for each piece, of which one shape's is read."""
        pieces, shapes = jax.tree.map(lambda x: x[kept], self.pieces), []
        left, places = kept if self.places is None else self.places[kept], jnp.arange(len(kept))
        for shape in self.shapes:
            own = jnp.clip(left, 0, (count := len(shape.margins)) - 1)
            shapes.append(jax.tree.map(lambda x, own=own: jnp.take(x, own, 0, mode="clip"), shape))
            left, places = left - count, places + len(kept) * (left >= count)
        return dataclasses.replace(self, shapes=shapes, pieces=pieces, places=places)

    def functions(self) -> tuple[Self, Array]:
        return dataclasses.replace(self, trust=jnp.ones_like(self.trust)), self.trust

    def _projected(self, weights: Array) -> tuple[Projection, Array]:
        # An arm with no weight gets a trace of one, which is then taken off its costs.
        least = jnp.where(weights > 0, weights, jnp.maximum(weights.max(), 1)).min()
        trace = jax.lax.stop_gradient(least * jnp.finfo(weights.dtype).eps ** (2 / 3))
        used = jnp.where(weights > 0, weights, trace)
        duals = [_dual(shape, self.covariance, used) for shape in self.shapes]
        moves, gains, spreads, solved = self._joined(duals)
        # The best multiple of any multipliers gives a cost that is never too high.
        borne = jnp.maximum(spreads.sum(1), 1e-6 * gains)
        scale = jnp.where(gains > 0, gains / jnp.where(gains > 0, borne, 1), 0 * gains)[:, None]
        slopes = scale**2 * spreads / (2 * used[None])
        costs = gains * scale[:, 0] / 2 - 2 * dot(slopes, used - weights)
        moves = scale * moves.reshape(len(scale), -1)
        return Projection(jnp.where(costs < 0, 0, costs), slopes, moves), solved

    def project(self, weights: Array) -> Projection:
        costs, slopes, moves = self._projected(weights)[0]
        costs = jnp.where(self.counted, self.trust * costs, jnp.inf)
        return Projection(costs, self.trust * slopes, self.trust * moves)

    def expand(self, weights: Array) -> Expansion:
        (costs, slopes, _), solved = self._projected(weights)

        def curvature(mixture: Array) -> Array:
            return -jax.jacfwd(lambda x: dot(mixture, self._projected(x)[0].slopes))(weights)

        # A point that is no alternative must not lend itself to a certificate.
        return Expansion(costs, jnp.where(solved[:, None], slopes, jnp.nan), curvature)


@pytree
class VectorCosting(Costing):
    """One solve serves the sampling and the stopping rule."""

    def slopes(self, answer: Array, weights: Array) -> tuple[Array, Slopes]:
        return _slopes(self, answer, weights)

    def costs(self, answer: Array, weights: Array) -> Array:
        return self.slopes(answer, weights)[0]

    def furthest_under(self, weights: Array, greedy: Array | None = None) -> tuple[Array, Array]:
        return (answer := _furthest(self, weights)), self.evidence(answer, weights)


_slopes = traced_once(Costing.slopes)


@traced_once
def _furthest(costing: Costing, weights: Array) -> Array:
    if (unique := costing.goal.has_one_answer) is None:
        return costing.try_each(weights, None)[0]
    return jax.lax.cond(unique, costing.natural, lambda: costing.try_each(weights, None)[0])


@jax.numpy_rank_promotion("allow")
def _dual(shape: Any, covariance: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
    """Each piece's move, <u, g>, each arm's part of u'AVA'u, and whether u is optimal."""
    of_means = covariance / weights[:, None, None]
    fixed, known = jax.lax.stop_gradient((shape, of_means))
    tight, solved = tight_rows(fixed.solver(known), fixed.margins)
    multipliers = shape.solver(of_means)(tight)[0]
    multipliers = jnp.where(multipliers < 0, 0, multipliers)
    moves = times(of_means, forces := shape.forces(multipliers))
    return moves, (multipliers * shape.margins).sum(1), (moves * forces).sum(2), solved
