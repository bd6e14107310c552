"""The protocol of a goal, and the pieces that follow from it."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.regions import row_sizes
from jaxbandits.numerics.tracing.checks import Valid, require_room
from jaxbandits.numerics.tracing.pytrees import cast_numbers, lists_to_arrays

_MOST_UNROLLED = 16


class Pieces(NamedTuple):
    """Where an answer is wrong: at the point less δ, if rows @ δ > margins in all of a piece."""

    rows: Array  # (P, R, n)
    margins: Array  # (P, R)
    counted: Array  # (P,), false for a piece that does not apply or cannot be reached

    @property
    def reached(self) -> Array:
        """The pieces that hold the point, or touch it."""
        return self.counted & (self.margins <= 0).all(-1)

    @property
    def flattened(self) -> Array:
        """All the numbers of each piece, (P, R (n + 1))."""
        return jnp.concatenate([self.rows.reshape(len(self.rows), -1), self.margins], 1)

    def without_constants(self, closed: Any = False) -> "Pieces":
        """A row of zeros always holds, and gets the margin 0, or else empties its piece.

        In the `closed` pieces (P,), it holds at a margin of exactly 0 too.
        """
        constant = ~self.rows.any(-1)
        fails = (self.margins > 0) | ((self.margins == 0) & ~jnp.asarray(closed)[..., None])
        counted = self.counted & ~(constant & fails).any(-1)
        return Pieces(self.rows, jnp.where(constant, 0, self.margins), counted)


class Goal:
    """What to identify. Subclass it as a `@jb.pytree`, and write `answer` and `margins`.

    Both take the `values` (Z,): the means of independent arms, or <θ, z> for each answer z of a
    linear bandit. `jb.check_goal` tests the result.

    Limits of a goal or family of your own:

    - The margins' Jacobian is dense: pieces × rows × values numbers for each run. Pieces of several
      rows, or of many arms off Gaussian rewards, cost tens of microseconds a pull.
    - If several arms of one row must more than double their means, in a family that is not convex,
      local minima can tie at the optimum. The solver then says `converged=False`.
    - Beside an arm with no weight, a cost can be low by 0.01%, or 3% in float32.
    - In float32, your family's means must be over about 10⁻¹² from an end of the range, and the
      rounding of its formula counts. `check_family` says when that is too much.
    - On a linear bandit, every answer must lie in the span of the arms.
    - An index that you pass as an answer is not checked against the number of values.

    Example:
        @jb.pytree
        class Signs(jb.Goal):
            def answer(self, values):
                return values > 0

            def margins(self, values, answer):
                return jnp.where(answer, values, -values)

        best = jb.optimal_allocation(jb.Bandit(jb.Gaussian(), [1.0, -0.5]), Signs())
        assert abs(best.time - 10) < 0.02
    """

    def __post_init__(self) -> None:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        lists_to_arrays(self, *(x.name for x in fields if not x.metadata.get("static")))

    def answer(self, values: Array) -> Array:
        """The natural answer if these were the true values: an array of integers or booleans."""
        raise NotImplementedError

    def margins(self, values: Array, answer: Array) -> Array:
        """Numbers (pieces,) that are affine in the values. The answer is wrong if one is negative.

        With the shape (pieces, rows), it is wrong if all rows of some piece are negative. So inf
        marks a piece that does not apply, and −inf pads one that has fewer rows.
        """
        raise NotImplementedError

    def candidates(self, values: Array) -> Array:
        """Optional: a stack of other answers that may be correct. The quickest to confirm wins."""
        return jnp.asarray(self.answer(values))[None][:0]

    # The rest serves the package.

    @property
    def has_one_answer(self) -> Any:
        """Whether only a tie can make a second answer correct, or None if that is not known."""
        return None

    @property
    def overstates(self) -> bool:
        """Whether its pieces can hold values at which the answer is correct."""
        return False

    def is_correct(self, values: Array, answer: Array, errors: Array | None = None) -> Array:
        """An answer is not wrong by what the rounding `errors` of the values can explain."""
        table = self.table(values, answer)
        if errors is not None:
            _, along = jax.linearize(lambda x: self.table(x, answer), values)

            def widened(place: Array, table: Array) -> Array:
                return table + abs(along(jnp.where(jnp.arange(len(values)) == place, errors, 0)))

            table = jax.lax.fori_loop(0, len(values), widened, table)
        return ~(table < 0).all(-1).any()

    def closed_pieces(self, answer: Array) -> Any:
        """Those in which a margin that is 0 at every parameter counts as negative."""
        return False

    def finds_furthest(self, values: Array, *, by_trades: bool, alike: Any) -> Any:
        """Whether the furthest answer is the natural one or, `by_trades`, one of the candidates.

        `alike` says that the arms differ only in their means.
        """
        return True

    def union_size(self, size: int) -> int:
        """How many e-values on independent arms share δ equally."""
        return 1

    def union_prices(self, pieces: Pieces, answer: Array) -> Any:
        """What each piece's ln e pays for its own share of δ, beyond `union_size`.

        A third each goes to the pieces of one arm, those of a difference of two, and the answers.
        The cheapest that applies is paid, so nothing rests on a count that a user would give.
        """
        rows, size = pieces.rows, pieces.rows.shape[-1]
        if answer.dtype == bool:
            as_answer: Any = answer.size * math.log(2)
        else:
            # An entry is −1, an index, or else one of 2³² numbers that share one more place.
            strange = ((answer < -1) | (answer >= size)).sum(dtype=rows.dtype)
            as_answer = answer.size * math.log(size + 2) + strange * (32 * math.log(2))
        entries, pattern = (rows != 0).sum((1, 2)), rows.sum(1)
        signs = (abs(pattern) == 1).sum(1) == entries
        pair = signs & (entries == 2) & (pattern.sum(1) == 0)
        as_piece = jnp.where(pair, math.log(max(size * (size - 1), 1)), jnp.inf)
        as_piece = jnp.where(signs & (entries == 1), math.log(2 * size), as_piece)
        return (jnp.minimum(as_piece, as_answer) + math.log(3)).astype(rows.dtype)

    def simple_regret(self, values: Array, answer: Array) -> Array:
        """How far the answer is from right: here, the depth of the values in their worst piece."""
        return jnp.maximum(-self.table(values, answer).max(-1).min(), 0)

    def guess(self, values: Array, measured: Any, seed: Array) -> Array:
        """The answer to give at these estimates, of which some may not be `measured` yet."""
        return jnp.asarray(self.answer(values))

    def table(self, values: Array, answer: Array) -> Array:
        """The margins as (pieces, rows)."""
        margins = jnp.atleast_1d(jnp.asarray(self.margins(values, answer), values.dtype))
        return margins[:, None] if margins.ndim == 1 else margins

    def pieces(self, values: Array, answer: Array) -> Pieces:
        """In the space of the values, with each row scaled to a largest entry of 1."""
        self.require_room_for(margins := self.table(values, answer), len(values))
        rows = jax.jacfwd(self.table)(values, answer)
        unused = jnp.isinf(margins)
        rows = jnp.where(unused[..., None], 0, rows)
        sizes = row_sizes(rows)
        margins = jnp.where(unused, jnp.sign(margins), jnp.where(unused, 0, margins) / sizes)
        return Pieces(rows / sizes[..., None], margins, jnp.ones(len(rows), bool))

    def slopes_along(self, values: Array, answer: Array, directions: Array) -> Array:
        """For pieces of one row, how the margins change along each direction (n, Z): (n, P)."""
        _, along = jax.linearize(lambda x: self.table(x, answer)[:, 0], values)
        if len(directions) > _MOST_UNROLLED:
            return jax.vmap(along)(directions)
        # The engine is quicker with a goal's own indexing than with what `vmap` makes of it.
        return jnp.stack([along(direction) for direction in directions])

    def require_room_for(self, table: Array, size: int) -> None:
        what = f"{type(self).__name__}, with {table.size:,} margins of {size:,} values,"
        require_room(what, 8 * table.size * size, table.dtype, "Use fewer pieces")

    def error_sets(self, size: int) -> tuple[int, int]:
        """Any wrong answer has one of so many pieces that holds the truth, and so many values
        are the most that a piece reads."""
        return 1, size

    def piece_labels(self, size: int, answer: Array) -> tuple[Array, int] | None:
        """A number for each piece, the same in any answer that has it, and how many there are."""
        return None

    def require_size(self, size: int) -> None:
        """Raises an error if the goal cannot be asked of so many values."""

    def exists(self, answer: Any, count: int) -> Any:
        """Whether this is an answer at all, among `count` values."""
        return True

    def centred(self, answers: Array) -> Array:
        """The features of the answers, less any part that the goal does not depend on."""
        return answers

    def checked(self, dtype: Any) -> tuple[Self, Valid]:
        return cast_numbers(self, dtype), True
