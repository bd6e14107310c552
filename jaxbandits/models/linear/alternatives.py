"""What it costs to move θ into each piece, under any design, singular ones included.

The cost is the least |δ|²_V / 2. One row on all of R^d has a closed form, and the rest is a QP.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal, Pieces
from jaxbandits.models.alternatives import Alternatives, ModelAt, Projection, nearest
from jaxbandits.models.linear.frame import Frame
from jaxbandits.models.linear.halfspace_costs import HalfspaceCosts
from jaxbandits.models.linear.quadratic_costs import QuadraticCosts
from jaxbandits.numerics.maximin.functions import Concave
from jaxbandits.numerics.solvers.linalg import InverseForm, dot, inverse_form, weighted_gram
from jaxbandits.numerics.solvers.quadratic import reachable
from jaxbandits.numerics.solvers.regions import Polyhedron, Region, row_sizes
from jaxbandits.numerics.tracing.pytrees import pytree, static


@pytree
class LinearPoint(ModelAt):
    """A parameter in a `Frame`. In a `run`, many are worked on at once.

    Margins are taken in the coordinates that the parameter came in. A change of coordinates would
    round an exact tie into a tiny margin, and so an infinite time into a finite one.
    """

    frame: Frame
    parameter: Array  # (d,), in the frame
    answers: Array  # (Z, d), as given
    theta: Array  # (d,), as given
    to_frame: Array  # (d, d), for directions
    run: bool = static(default=False)

    @classmethod
    def in_frame(cls, frame: Frame, parameter: Array) -> "LinearPoint":
        same = jnp.eye(len(parameter), dtype=parameter.dtype)
        return cls(frame, parameter, frame.answers, parameter, same, run=True)

    @property
    def values(self) -> Array:
        return dot(self.answers, self.theta)

    @property
    def num_arms(self) -> int:
        return len(self.frame.arms)

    @property
    def is_symmetric(self) -> bool:
        return self.frame.parameter_set is None

    def values_at(self, parameter: Array) -> Array:
        return dot(self.answers, parameter)

    def moved(self, move: Array) -> Array:
        return self.theta - dot(self.frame.basis, move)

    def alternatives(self, goal: Goal, answer: Array) -> "LinearAlternatives":
        rows, margins, counted = goal.pieces(self.values, answer).dense()
        directions, sizes = dot(rows, self.answers), dot(abs(rows), abs(self.answers))
        rounding = 4 * jnp.finfo(sizes.dtype).eps * sizes
        # Answers that are copies or sums of others can cancel, and leave only rounding.
        directions *= (abs(directions) > rounding).any(-1, keepdims=True)
        margins = jnp.where(abs(margins) <= dot(rounding, abs(self.theta)), 0, margins)
        closed = goal.closed_pieces(answer)
        return self.beyond(Pieces(directions, margins, counted).without_constants(closed))

    def beyond(self, pieces: Pieces) -> "LinearAlternatives":
        """From pieces in the coordinates that the parameter came in."""
        frame, (directions, margins, counted) = self.frame, pieces
        directions = dot(directions, self.to_frame)
        # Off the arms' span a direction is only rounding, but it keeps its derivative.
        directions -= jnp.where(frame.spanned, 0, jax.lax.stop_gradient(directions))
        region: Region | None = None
        if frame.parameter_set is not None:
            theta = dot(frame.basis, self.parameter)
            region = frame.parameter_set.moves_from(theta).substituted(frame.basis)
        elif margins.shape[1] > 1:
            region = Polyhedron(frame.basis[:0], self.parameter[:0])
        if region is not None:
            # A piece that at best touches the boundary of the set is never reached.
            sizes = abs(margins) + dot(abs(directions), abs(self.parameter))
            counted &= reachable(
                region, directions, margins, 128 * jnp.finfo(sizes.dtype).eps * sizes
            )
        return LinearAlternatives(frame, region, Pieces(directions, margins, counted), self.run)


@pytree
class LinearAlternatives(Alternatives):
    frame: Frame
    region: Region | None  # the moves allowed, wherever a QP is needed
    pieces: Pieces
    run: bool = static()

    def functions(self) -> tuple[Concave, Array]:
        frame, (directions, margins, counted) = self.frame, self.pieces
        if self.region is not None:
            return QuadraticCosts.scaled(frame.arms, self.region, self.pieces)[:2]
        directions = 2**0.5 * directions[:, 0] / jnp.where(margins > 0, margins, 1)
        return HalfspaceCosts.scaled(frame.arms, directions, counted, frame.spanned, self.run)

    def closest(self, weights: Array) -> tuple[Array, Array]:
        scores, moves, cost = self._scores(weights)
        # The parameter may lie outside the set, and then even a piece that holds it needs a move.
        index = nearest(scores, self.pieces._replace(margins=abs(moves)))
        exists = self.pieces.counted.any()
        return jnp.where(exists, cost(scores[index]), jnp.inf), jnp.where(exists, moves[index], 0)

    def project(self, weights: Array) -> Projection:
        scores, moves, cost = self._scores(weights)
        costs = jnp.where(self.pieces.counted, cost(scores), jnp.inf)
        return Projection(costs, dot(moves, self.frame.arms.T) ** 2 / 2, moves)

    def _scores(self, weights: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        """Costs in units that cannot overflow, the moves, and the way back from those units."""
        frame, total = self.frame, row_sizes(weights)
        if self.region is not None:
            functions, unit, length = QuadraticCosts.scaled(frame.arms, self.region, self.pieces)
            minima = functions.minima(weights / total)
            return minima.values, length * minima.points, lambda x: total * unit * x * unit
        unit = row_sizes(frame.arms.ravel())
        design = inverse_form(weighted_gram(frame.arms / unit, weights / total))
        distances, moves = _halfspace_moves(design, self.pieces, abs(frame.answers).max(0))
        return distances, moves, lambda x: total * (unit * x) ** 2 / 2


def _halfspace_moves(design: InverseForm, pieces: Pieces, magnitudes: Array) -> tuple[Array, Array]:
    """For each piece of one row, the least |δ|_V that uses up its margin, and that δ."""
    sizes = row_sizes(pieces.rows[:, 0])
    directions = pieces.rows[:, 0] / sizes[:, None]
    margins = jnp.maximum(pieces.margins[:, 0], 0) / sizes
    coordinates = design.coordinates(directions)
    rounding = design.rounding(magnitudes + magnitudes.max())[None, :] / sizes[:, None]
    unmeasured = (design.scales == 0)[None, :] & (abs(coordinates) > rounding)
    # A direction with a part that the design does not measure can be moved along for nothing.
    free = unmeasured.any(-1)
    duals = coordinates * jnp.where(free[:, None], unmeasured, design.scales[None, :])
    norms = (duals * coordinates).sum(-1)
    norms = jnp.where(norms > 0, norms, 1)
    moves = dot(duals * (margins / norms)[:, None], design.transform)
    return jnp.where(free, 0, margins / jnp.sqrt(norms)), moves
