"""What it costs to move the θ of a logistic bandit into each piece."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid

from jaxbandits.goals import Goal, Pieces
from jaxbandits.models.alternatives import Alternatives, ModelAt, Projection
from jaxbandits.models.linear.alternatives import LinearPoint
from jaxbandits.numerics.maximin.functions import Expansion
from jaxbandits.numerics.solvers.linalg import dot, mixed_gram
from jaxbandits.numerics.solvers.logistic import Loss, Planes, divergence
from jaxbandits.numerics.solvers.regions import row_sizes
from jaxbandits.numerics.tracing.pytrees import pytree, static


@pytree
class LogisticPoint(ModelAt):
    """Its values and its pieces are those of a linear model."""

    linear: LinearPoint

    @property
    def values(self) -> Array:
        return self.linear.values

    @property
    def num_arms(self) -> int:
        return self.linear.num_arms

    def values_at(self, parameter: Array) -> Array:
        return self.linear.values_at(parameter)

    def moved(self, move: Array) -> Array:
        return self.linear.moved(move)

    def alternatives(self, goal: Goal, answer: Array) -> "LogisticAlternatives":
        frame, pieces = self.linear.frame, self.linear.alternatives(goal, answer).pieces
        logits = dot(frame.arms, self.linear.parameter)
        return LogisticAlternatives(frame.arms, frame.spanned, logits, pieces, self.linear.run)


@pytree
class LogisticAlternatives(Alternatives):
    """The pieces of one answer. In a run they are `rough`: low by a little, with no derivative."""

    arms: Array
    spanned: Array
    logits: Array
    pieces: Pieces
    rough: bool = static()

    @property
    def traits(self) -> tuple[None, Array]:
        return None, self.pieces.flattened

    def only(self, kept: Array) -> Self:
        return dataclasses.replace(self, pieces=jax.tree.map(lambda x: x[kept], self.pieces))

    def project(self, weights: Array) -> Projection:
        costs, slopes, moves, _ = self._solved(weights)
        moving = (self.counted & ~self.pieces.reached)[:, None]
        costs = jnp.where(self.counted, jnp.where(moving[:, 0], costs, 0), jnp.inf)
        return Projection(costs, jnp.where(moving, slopes, 0), jnp.where(moving, moves, 0))

    def expand(self, weights: Array) -> Expansion:
        costs, slopes, moves, freedom = self._solved(weights)

        def curvature(mixture: Array) -> Array:
            forces = sigmoid(self.logits - dot(moves, self.arms.T)) - sigmoid(self.logits)
            return mixed_gram(forces[:, :, None] * freedom, mixture)

        return Expansion(costs, slopes, curvature)

    def _solved(self, weights: Array) -> tuple[Array, Array, Array, Array]:
        (rows, margins, _), eps = self.pieces, float(jnp.finfo(weights.dtype).eps)
        # A piece that needs no solving is replaced by a short move along the first axis.
        idle, first = self.pieces.reached | ~self.counted, jnp.zeros_like(rows[0]).at[0, 0].set(1)
        rows = jnp.where(idle[:, None, None], first, rows)
        margins, sizes = jnp.where(idle[:, None], first[:, 0] / 2, margins), row_sizes(rows)
        shares = weights / (total := row_sizes(weights))
        outcomes = shares * sigmoid(self.logits), shares * sigmoid(-self.logits)
        loss = Loss(-self.arms, self.spanned, self.logits, *outcomes)

        def solve(planes: Planes) -> tuple[Array, Array, Array]:
            # Where a chance is near 0 or 1 the loss is flat, and a first step would go too far.
            start = loss.step(0 * planes.rows[0], planes, stiffening=0.01).move
            absolute, relative = (1e-7, 1e-3) if self.rough else (100 * eps**2, eps**0.7)
            move, gap = loss.descend(start, planes, absolute=absolute, relative=relative)
            # Each further step doubles the order to which the derivatives are right.
            for _ in range(0 if self.rough else 2):
                move, _ = loss.advance(move, planes)
            return move, gap, loss.step(move, planes).freedom

        moves, gaps, freedom = jax.vmap(solve)(Planes(rows / sizes[..., None], margins / sizes))
        slopes = divergence(self.logits, -dot(moves, self.arms.T))
        # An unfinished solve overstates the cost, so it counts for nothing.
        costs = jnp.maximum(
            dot(slopes, weights) - jnp.where(jnp.isinf(gaps), gaps, total * gaps), 0
        )
        return costs, slopes, moves, freedom / jnp.sqrt(total)
