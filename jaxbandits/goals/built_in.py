"""What the package's own goals share. They are checked by their fields, and not by probing."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals.goal import Goal
from jaxbandits.goals.pieces import Pairs, Pieces, Sums, Swaps
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import (
    Valid,
    require,
    require_choice,
    require_finite,
    require_positive,
    require_scalar,
)
from jaxbandits.numerics.tracing.ownership import overridden
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, real_array

if TYPE_CHECKING:
    from jaxbandits.models.costing import Costing

# Every choice for so many of the most doubtful flags is a candidate.
_MOST_FLIPPED = 6


class BuiltIn(Goal):
    epsilon: Numeric
    # The fields that are numbers: those that are at least 0, and those of either sign.
    _allowances: ClassVar[tuple[str, ...]] = ("epsilon",)
    _signed: ClassVar[tuple[str, ...]] = ()
    lowest: bool = False
    tolerance_name: ClassVar[str] = "epsilon"  # the field that lets a tie be settled
    # A tie in words: as it is, and as it looks.
    ties: ClassVar[tuple[str, str]]
    reference_in_words: ClassVar[str] = ", whichever arm leads"

    def __post_init__(self) -> None:
        """`checked` explains a list that is given as a number."""

    @property
    def has_one_answer(self) -> Any:
        return self.epsilon == 0

    @property
    def multiplicative(self) -> bool:
        return getattr(self, "kind", None) == "multiplicative"

    def oriented(self, values: Numeric) -> Numeric:
        """The values, with the wanted ones highest."""
        return -values if self.lowest else values

    def wanted_in_words(self, name_of: Callable[[int], str]) -> str:
        raise NotImplementedError

    def amount_in_words(self, amount: float) -> str:
        return f"{amount * 100:g}%" if self.multiplicative else f"{amount:g}"

    def best_value(self, values: Array) -> Array:
        return values.min(-1) if self.lowest else values.max(-1)

    def is_correct(self, values: Array, answer: Array, errors: Array | None = None) -> Array:
        return self.accepts(values, answer, jnp.zeros_like(values) if errors is None else errors)

    def accepts(self, values: Array, answer: Array, errors: Array) -> Array:
        raise NotImplementedError

    def union_size(self, size: int) -> int:
        return self.error_sets(size)[0]

    def union_prices(self, pieces: Pieces, answer: Array) -> None:
        return None

    def leading_answer(self, values: Array, measured: Array, lots: Array) -> Array:
        return self.answer(jnp.where(measured, values, self.oriented(-jnp.inf)))

    def reference_value(self, answer: Numeric, values: np.ndarray) -> int:
        return super().reference_value(answer, self.oriented(values))

    def require_comparison(self, size: int, noun: str) -> None:
        if size == 1:
            raise _nothing_to_compare(f"one {noun}", noun)

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if shape[1:]:
            raise ValueError(
                f"{type(self).__name__} compares single numbers, and a VectorBandit's arms have "
                f"{shape[1]} each; use ParetoSet, BestFeasible or a Goal of your own"
            )
        super().require_shape(shape)

    def check_margins(self, shape: tuple[int, ...], dtype: DTypeLike, values: Numeric) -> Valid:
        return self.check_values(values) if self.multiplicative and values is not None else True

    def check_values(self, values: Array) -> Valid:
        """For a multiplicative goal, at the true values (..., Z)."""
        message = "a multiplicative epsilon needs a positive best value"
        best = self.best_value(values)
        return require(best > 0, message, got=best, batch_ndim=values.ndim - 1)

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        require_choice("kind", getattr(self, "kind", "additive"), ("additive", "multiplicative"))
        require_choice("lowest", self.lowest, (False, True))
        valid, numbers = True, {}
        for name in self._signed + self._allowances:
            require_scalar(name, getattr(self, name))
            numbers[name] = real_array(name, getattr(self, name), dtype)
            if name in self._signed:
                valid &= require_finite(name, numbers[name])
            else:
                valid &= require_positive(name, numbers[name], or_zero=True)
        return dataclasses.replace(self, **numbers), valid  # type: ignore[type-var]


class Tolerant(BuiltIn):
    """`size` answers near the top, or the bottom, to within `epsilon`."""

    size: ClassVar[int]
    answer_shape: ClassVar[tuple[int, ...]]
    ties = "The answer is tied with a rival", "The leaders look tied"

    @property
    def piece_form(self) -> type[Pairs]:
        return Pairs if self.lowest or self.multiplicative else Swaps

    @property
    def coefficients(self) -> tuple[Numeric, Numeric]:
        """Those of a leader and of its rival in a margin."""
        return self.oriented(1), -self.oriented(self.discount(1))

    def pieces(self, values: Array, answer: Array) -> Pairs:
        return self.piece_form(*self._rows(values, answer), answer, *self.coefficients)

    def discount(self, rivals: Numeric) -> Numeric:
        """Rivals' features or values, scaled as they are when an answer is held against them."""
        return (1 - self.oriented(self.epsilon)) * rivals if self.multiplicative else rivals

    def margin(self, values: Numeric, rival_values: Numeric) -> Numeric:
        """How far answers are from being wrong because of these rivals. Negative when they are."""
        lead = self.oriented(values - self.discount(rival_values))
        return lead if self.multiplicative else lead + self.epsilon

    def closest_margins(self, values: Numeric) -> tuple[Numeric, Sums]:
        """Those of the last leader."""
        xp, count = namespace(self, values), values.shape[-1]
        if self.size == 1:
            last = self.oriented(values).argmax(-1)[..., None]
            others = np.broadcast_to(np.arange(count), values.shape)
        else:
            order = xp.argsort(-self.oriented(values), axis=-1)
            last, others = order[..., [self.size - 1]], order[..., min(self.size, count - 1) :]
        margins = self.margin(*(xp.take_along_axis(values, x, -1) for x in (last, others)))
        sums = Sums.of(*zip(self.coefficients, (last, others), strict=True))
        return xp.where(others == last, np.inf, margins), sums

    def search_under(
        self, costing: "Costing", weights: Array, natural: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        return (costing.furthest_value if self.size == 1 else costing.try_each)(weights, natural)

    def require_ranking(self, user: str) -> None:
        if self.multiplicative:
            raise ValueError(
                f"{user} does not serve a multiplicative epsilon; give an additive one"
            )

    def answer_of(self, inside: Array) -> Array:
        """From the mask of its values."""
        raise NotImplementedError

    def guess(self, values: Array, measured: Valid, seed: Array) -> Array:
        # Ties by index would favour instances that list the best first.
        return self.leading_answer(values, measured, random.lots(seed, len(values)))

    def leading_answer(self, values: Array, measured: Valid, lots: Array) -> Array:
        scores = jnp.where(measured, self.oriented(values), -jnp.inf)
        return self.answer_of(ranks_of(scores, lots) < self.size)

    def reads_errors(self, near_another: Valid) -> Valid:
        return self.multiplicative | near_another

    def check_answer(self, answer: Array, count: int, batch_ndim: int) -> Valid:
        known = (answer >= 0) & (answer < count)
        message = f"answer must be between 0 and {count - 1}"
        return require(known, message, got=answer, batch_ndim=batch_ndim)

    def require_comparison(self, size: int, noun: str) -> None:
        if size <= self.size:
            raise _nothing_to_compare(f"the best {self.size} of {size}", noun)

    def centred(self, answers: Array) -> Array:
        return answers if self.multiplicative else answers - answers[..., :1, :]

    def error_sets(self, size: int) -> tuple[int, int]:
        return max(self.size * (size - self.size), 1), 2

    def piece_labels(self, size: int, answer: Array) -> tuple[Array, int]:
        pairs = answer.reshape(-1, 1) * size + jnp.arange(size, dtype=answer.dtype)
        return pairs.ravel(), size**2


class Mask(BuiltIn):
    """A flag for each value. Each flag has its own pieces, in a row, which no other changes."""

    # Whether a flag's two choices have one piece each, on either side of one bar.
    is_two_sided: ClassVar[bool] = True
    is_chosen_by_flag = True
    ties = "A value is on the bar", "An arm looks tied with the bar"

    def leads(self, values: Array) -> Array:
        """How far each value is above the point at which its natural flag turns true."""
        raise NotImplementedError

    def answer(self, values: Array) -> Array:
        return self.leads(values) >= 0

    def doubtful(self, values: Array) -> Array:
        """The flags that could be confirmed either way."""
        answer = self.answer(values)
        return (self.table(values, ~answer).max(1).reshape(len(values), -1) > 0).all(1)

    def simple_regret(self, values: Array, answer: Array) -> Array:
        leads = self.leads(values)
        return jnp.where(answer == (leads >= 0), 0, abs(leads)).max()

    def candidates(self, values: Array) -> Array:
        """Every cut of the ranking, and every choice for the most doubtful flags."""
        leads = self.leads(values)
        cuts = leads[None, :] > leads[:, None]
        return jnp.concatenate([cuts, (leads > -jnp.inf)[None], self.choices(values)[0][1:]])

    def search_under(
        self, costing: "Costing", weights: Array, natural: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        """Under given weights, each flag is best chosen on its own."""
        assert natural is not None
        answer, costs = natural
        own, other = (
            x.reshape(len(answer), -1).min(1) for x in (costs, costing.costs(~answer, weights))
        )
        turned = other > own
        return answer ^ turned, jnp.where(turned, other, own).min()

    def natural_is_furthest(self, symmetric: bool) -> bool:
        """Where the two ways to be wrong cost alike, the natural flag has the wider margin."""
        return self.is_two_sided and symmetric

    def unlisted_answers(
        self, values: Array, symmetric: bool, alike: Valid
    ) -> tuple[Array, Array] | None:
        if self.natural_is_furthest(symmetric) or len(values) <= _MOST_FLIPPED:
            return None
        choices, varied = self.choices(values)
        # Against one control, arms that are alike are furthest when flagged by rank.
        return choices, self.doubtful(values) & ~varied & ~jnp.asarray(self.is_two_sided & alike)

    def choices(self, values: Array) -> tuple[Array, Array]:
        """The natural answer with each choice for the most doubtful flags, and those flags."""
        leads, count = self.leads(values), min(len(values), _MOST_FLIPPED)
        ranks = jnp.minimum(ranks_of(-abs(leads)), count)
        flips = (jnp.arange(2**count, dtype=jnp.int32)[:, None] >> ranks[None, :]) & 1 == 1
        return (leads >= 0)[None, :] ^ flips, ranks < count

    def piece_labels(self, size: int, answer: Array) -> tuple[Array, int]:
        count = len(jax.eval_shape(self.table, jnp.zeros(size), answer))
        flags = jnp.repeat(answer, count // size).astype(jnp.int32)
        return jnp.arange(count, dtype=jnp.int32) + count * flags, 2 * count


def _nothing_to_compare(asked: str, noun: str) -> ValueError:
    return ValueError(
        f"{asked} leaves nothing to compare; give every {noun} of the experiment, including any "
        "with no pulls yet"
    )


def rounding_of(numbers: Any) -> Any:
    """What a number that was typed in decimals, and then added to another, may be off by."""
    return 2 * jnp.finfo(jnp.result_type(numbers, float)).eps * abs(numbers)


def ranks_of(values: Array, lots: Array | None = None) -> Array:
    """Each value's place from the highest, from 0. Of equals, the least lot or index is first."""
    index = jnp.arange(len(values), dtype=jnp.int32)
    # Among lanes, comparing all pairs of a few is far quicker than a sort.
    if len(values) > 64:
        order = jnp.argsort(-values) if lots is None else jnp.lexsort((lots, -values))
        return index.at[order].set(index)
    lots = index if lots is None else lots
    earlier = (values[:, None] == values[None, :]) & (lots[:, None] < lots[None, :])
    return ((values[:, None] > values[None, :]) | earlier).sum(0, dtype=jnp.int32)


def require_goal(goal: Any) -> None:
    if not isinstance(goal, Goal):
        raise TypeError(
            f"goal must be jb.Best(...), jb.TopM(...), another of the library's, or a jb.Goal of "
            f"your own; got {goal!r:.60}"
        )
    name, own = type(goal).__name__, overridden(goal) & {"answer", "margins"}
    if jax.tree_util.all_leaves([goal]):
        raise TypeError(f"{name} must be a pytree; decorate it with @jb.pytree")
    if len(own) != (0 if isinstance(goal, BuiltIn) else 2):
        raise TypeError(f"{name} must subclass jb.Goal itself, and define both answer and margins")
