"""What a model gives: the cost and the closest point of each piece."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal, Pieces
from jaxbandits.numerics.maximin.functions import Bracket, Concave


class Projection(NamedTuple):
    costs: Array  # (P,), never overstated; inf for a piece that does not count
    slopes: Array  # (P, K), the gradient of each cost in the weights: each arm's divergence
    moves: Array  # (P, n), what to take from the parameter


class Alternatives:
    """The pieces of one answer, in the model's own coordinates."""

    pieces: Pieces

    @property
    def counted(self) -> Array:
        return self.pieces.counted

    def project(self, weights: Array) -> Projection:
        raise NotImplementedError

    def closest(self, weights: Array) -> tuple[Array, Array]:
        """The least cost, and its move. With no piece the cost is infinite."""
        costs, _, moves = self.project(weights)
        index = nearest(costs, self.pieces)
        return costs[index], moves[index]

    def functions(self) -> tuple[Concave, Array]:
        """The costs as functions to maximise, and the unit u for which they are u² times those."""
        return self, jnp.ones((), self.pieces.margins.dtype)  # type: ignore[return-value]


class ModelAt:
    """A model at one parameter, true or estimated."""

    values: Any
    num_arms: Any
    functions_per_piece: Any = 1
    is_symmetric: Any = False  # whether a move costs what the opposite one does
    arms_are_alike: Any = False  # whether they differ only in their means

    def alternatives(self, goal: Goal, answer: Array) -> Alternatives:
        raise NotImplementedError

    def values_at(self, parameter: Array) -> Array:
        """What the goal reads at another parameter, as a user writes it."""
        return parameter

    def moved(self, move: Array) -> Array:
        """The parameter after a move."""
        raise NotImplementedError

    def tightened(self, functions: Concave, found: Bracket, aim: Array, cutoff: Array) -> Bracket:
        """What Newton's method found for the maximum of its `functions`, if it can be bettered."""
        return found


def costs_of_rows(margins: Array, costs: Array, constant: Array) -> Array:
    """The costs of pieces of one row, some of which need no move or can never be reached."""
    never = (margins == jnp.inf) | (constant & (margins >= 0))
    return jnp.where(never, jnp.inf, jnp.where(margins <= 0, 0, costs))


def nearest(costs: Array, pieces: Pieces) -> Array:
    """Zero weights can make several pieces free. One that is reached already needs no move."""
    return jnp.where(pieces.counted, jnp.where(pieces.reached, -1, costs), jnp.inf).argmin()
