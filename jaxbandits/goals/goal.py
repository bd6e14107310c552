"""The protocol of a goal, and what follows from it."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals.conformance import require_affine
from jaxbandits.goals.pieces import Pieces, Rows, Sums
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import Numeric, cast_numbers, lists_to_arrays

if TYPE_CHECKING:
    from jaxbandits.models.costing import Costing


class Goal:
    """What to identify. Subclass it as a `@jb.pytree`, and write `answer` and `margins`.

    Both take the `values` (Z,): the means of independent arms, or <θ, z> for each answer z of a
    linear bandit. Those of a `VectorBandit` are (K, J). `jb.check_goal` tests the result.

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
                places = jnp.arange(values.size).reshape(values.shape)
                return table + abs(along(jnp.where(places == place, errors, 0)))

            table = jax.lax.fori_loop(0, values.size, widened, table)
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

    def answer_price(self, answer: Array) -> Any:
        """With vector values, ln of the answer's share of δ among `union_size` shares, negated.

        None means that the answers are not counted, so that one e-value has to serve them all.
        """
        return None

    def simple_regret(self, values: Array, answer: Array) -> Array:
        """How far the answer is from right: here, the depth of the values in their worst piece."""
        return jnp.maximum(-self.table(values, answer).max(-1).min(), 0)

    def guess(self, values: Array, measured: Any, seed: Array) -> Array:
        """The answer to give at these estimates, of which some may not be `measured` yet."""
        return jnp.asarray(self.answer(values))

    def leading_answer(self, values: Array, measured: Array, lots: Array) -> Array:
        """The natural answer among the `measured` values. Of equals, the least lot leads."""
        return jnp.asarray(self.answer(values))

    def reference_value(self, answer: Numeric, values: np.ndarray) -> int:
        """The index of the value that the others are best compared with."""
        return int(np.nan_to_num(values, nan=-np.inf).argmax())

    def count_differences(self, size: int) -> int:
        """How many pairs of values could be compared, whichever is the reference."""
        return size * (size - 1) // 2

    def reads_errors(self, near_another: Valid) -> Valid:
        """Which values can change the answer by a small error."""
        return True

    def table(self, values: Array, answer: Array) -> Array:
        """The margins as (pieces, rows)."""
        with jax.default_matmul_precision("highest"):
            margins = jnp.atleast_1d(jnp.asarray(self.margins(values, answer), values.dtype))
        return margins[:, None] if margins.ndim == 1 else margins

    @property
    def piece_form(self) -> type[Rows]:
        """That of `pieces`, which is known while tracing."""
        return Rows

    def pieces(self, values: Array, answer: Array) -> Rows:
        return Rows(*self._rows(values, answer))

    def _rows(self, values: Array, answer: Array) -> tuple[str, Callable[[Array], Array], Array]:
        shape = values.shape
        return type(self).__name__, lambda x: self.table(x.reshape(shape), answer), values.ravel()

    def closest_margins(self, values: Numeric) -> tuple[Numeric, Sums] | None:
        """The natural answer's, for a stack too, if they can be had without compiling."""
        return None

    def search_under(
        self, costing: "Costing", weights: Array, natural: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        """The answer with the most evidence, and that evidence, from the natural one's costs."""
        return costing.try_each(weights, natural)

    # Whether `search_under` chooses each flag of a mask on its own, and tries no candidates.
    is_chosen_by_flag: ClassVar[bool] = False

    def natural_is_furthest(self, symmetric: bool) -> bool:
        """Under any weights, given whether a move costs what the opposite one does."""
        return False

    def unlisted_answers(self, values: Array, symmetric: bool, alike: Valid) -> Any:
        """If the furthest answer may be no candidate: answers that bound the others' times once
        some flags are ignored, and those flags."""
        return None

    def error_sets(self, size: int) -> tuple[int, int]:
        """Any wrong answer has one of so many pieces that holds the truth, and so many values
        are the most that a piece reads."""
        return 1, size

    def piece_labels(self, size: int, answer: Array) -> tuple[Array, int] | None:
        """A number for each piece, the same in any answer that has it, and how many there are."""
        return None

    def keeps_pieces(self, answer: Array) -> Valid:
        """Whether each place in the answer's list holds the same piece at all values."""
        return True

    def require_shape(self, shape: tuple[int, ...]) -> None:
        """Raises an error if the goal cannot be asked of values of this shape."""
        self.require_size(shape[0])

    def require_size(self, size: int) -> None:
        """The same for their number."""

    def require_ranking(self, user: str) -> None:
        """Raises an error unless it asks for the first few values, to within a difference."""
        raise ValueError(
            f"{user} serves only Best and TopM, with an additive epsilon; got {type(self).__name__}"
        )

    def require_comparison(self, size: int, noun: str) -> None:
        """Raises an error if so many values leave nothing to compare."""

    def check_answer(self, answer: Array, count: int, batch_ndim: int) -> Valid:
        """Requires that some indices are an answer at all, among `count` values."""
        return True

    def accepted_answer(self, answer: Array, count: int, blank: Array) -> tuple[Array, Valid]:
        """The answer of a user's rule in the form of `blank`, and whether it exists."""
        if answer.shape != blank.shape:
            raise ValueError(
                f"the rule must give an answer of shape {blank.shape}, got shape {answer.shape}"
            )
        kept = answer.astype(blank.dtype)
        return kept, (kept == answer).all()

    def check_margins(self, shape: tuple[int, ...], dtype: DTypeLike, values: Numeric) -> Valid:
        """For a checked goal, at the true `values` (..., *shape) if they are known."""
        return require_affine(self, shape, dtype, values)

    def outlines(self, values: Any, shown: tuple[int, int], box: np.ndarray) -> dict[str, Any]:
        """Named lines (n, 2) to draw with two objectives, between the two corners of a `box`."""
        return {}

    def centred(self, answers: Array) -> Array:
        """The features of the answers, less any part that the goal does not depend on."""
        return answers

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        return cast_numbers(self, dtype), True
