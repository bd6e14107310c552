"""What a model gives: the cost and the closest point of each piece."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal, Pieces
from jaxbandits.numerics.maximin.functions import Bracket, Concave


class Projection(NamedTuple):
    costs: Array  # (P,), never overstated; inf for a piece that does not count
    slopes: Array  # (P, K), the gradient of each cost in the weights: each arm's divergence
    moves: Array  # (P, n), what to take from the parameter


class Alternatives(Protocol):
    """The pieces of one answer, in the model's own coordinates."""

    @property
    def pieces(self) -> Pieces: ...

    def project(self, weights: Array) -> Projection: ...

    def closest(self, weights: Array) -> tuple[Array, Array]:
        """The least cost, and its move. With no piece the cost is infinite."""

    def functions(self) -> tuple[Concave, Array]:
        """The costs as functions to maximise, and the unit u for which they are u² times those."""


class ModelAt(Protocol):
    """A model at one parameter, true or estimated."""

    @property
    def values(self) -> Array: ...

    @property
    def num_arms(self) -> int: ...

    def alternatives(self, goal: Goal, answer: Array) -> Alternatives: ...

    @property
    def functions_per_piece(self) -> int: ...

    def tightened(self, functions: Concave, found: Bracket, aim: Array, cutoff: Array) -> Bracket:
        """What Newton's method found for the maximum of its `functions`, if it can be bettered."""

    def costs(self, goal: Goal, answer: Array, weights: Array) -> Array:
        """Those of `alternatives`, as quickly as a run needs them, and with no derivative."""

    @property
    def is_symmetric(self) -> bool:
        """Whether a move costs what the opposite one does."""

    @property
    def arms_are_alike(self) -> Any:
        """Whether they differ only in their means."""

    def values_after(self, move: Array) -> Array: ...

    def moved(self, move: Array) -> Array:
        """The parameter after a move, as a user writes it."""


class SmoothPoint:
    """A point whose functions have no kinks, so that Newton's method needs no help."""

    def tightened(self, functions: Concave, found: Bracket, aim: Array, cutoff: Array) -> Bracket:
        return found


def costs_of_rows(margins: Array, costs: Array, constant: Array) -> Array:
    """The costs of pieces of one row, some of which need no move or can never be reached."""
    never = (margins == jnp.inf) | (constant & (margins >= 0))
    return jnp.where(never, jnp.inf, jnp.where(margins <= 0, 0, costs))


def nearest(costs: Array, pieces: Pieces) -> Array:
    """Zero weights can make several pieces free. One that is reached already needs no move."""
    return jnp.where(pieces.counted, jnp.where(pieces.reached, -1, costs), jnp.inf).argmin()
