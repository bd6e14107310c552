"""Bandits that are a table of scores, with a row for each arm and a column for each item."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.family import Undetermined
from jaxbandits.goals import Goal
from jaxbandits.goals.built_in import rounding_of
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.alternatives import ModelAt
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.costs import checked_costs
from jaxbandits.models.noise import independent_noise
from jaxbandits.models.problem import BaseProblem
from jaxbandits.models.table.pairs import (
    PAIR_NUMBERS,
    PairTally,
    TableCosting,
    TablePoint,
    lacks_likelihood,
)
from jaxbandits.models.table.reading import Order, Reader
from jaxbandits.numerics.tracing.checks import Valid, require, require_choice
from jaxbandits.numerics.tracing.labels import Labels, has_labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    is_traced,
    option,
    pytree,
    real_array,
    static,
    with_fields,
)

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics

_MOST_ARMS, _MOST_ARMS_IN_TILES, _TILE_CELLS = 1000, 24, 2**24


@pytree
class Scores(Undetermined):
    lowest: float = static()  # type: ignore[misc]
    highest: float = static()  # type: ignore[misc]

    in_words = "the scores of a TableBandit"

    def variance(self, mean: Numeric) -> Array:
        """The most that there can be."""
        return jnp.full_like(mean, (self.highest - self.lowest) ** 2 / 4)


@pytree
class TableProblem(BaseProblem):
    """All of a `TableBandit` but its scores."""

    family: Scores
    num_arms: int = static()
    num_columns: int = static()
    replace: bool = static()
    costs: Numeric = option(None)

    answers_are_arms, general_rules = True, "TopTwo or Uniform"
    num_values = property(lambda self: self.num_arms)
    batch_shape = property(lambda self: np.shape(self.costs)[:-1])
    step_size = property(lambda self: PAIR_NUMBERS * self.num_arms**2)
    num_items = property(lambda self: None if self.replace else self.num_columns)  # to run out of
    most_pulls = property(lambda self: self.num_items and self.num_items * self.num_arms)

    @property
    def most_lanes(self) -> int:
        """Each lane may hold a table. A tile rewrites all pairs at a pull; in a lone run, XLA
        updates 2K of them in place."""
        room = _TILE_CELLS // (self.num_arms * self.num_columns)
        return room if room >= 8 and self.num_arms <= _MOST_ARMS_IN_TILES else 1

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        costs, valid = checked_costs(self.costs, dtype, (*self.batch_shape, self.num_arms))
        return dataclasses.replace(self, costs=costs), valid

    def check_goal(self, goal: Goal) -> Valid:
        goal.require_ranking("a TableBandit")
        return True

    def require_number_rewards(self, user: str) -> None:
        raise ValueError(
            f"{user} needs independent rewards, not a TableBandit's shared items. For an "
            "evaluation in progress, use jb.advise_items"
        )

    def require_likelihood(self, user: str) -> None:
        raise lacks_likelihood(user)

    def costing(self, goal: Goal) -> type[TableCosting]:
        return TableCosting

    def start_draws(self) -> Order:
        return Order.start(self.num_items)

    def finished(self, statistics: "Statistics") -> Array:
        return statistics.pulls == (self.num_items or -1)

    def check_reward(self, statistics: "Statistics", arm: Array, reward: Numeric) -> Valid:
        if (scores := real_array("reward", reward)).shape != (self.num_arms,):
            raise ValueError(
                f"on a TableBandit, reward must hold a score for each of the {self.num_arms} arms, "
                "on the item that the arm has just answered, with NaN for those yet to answer it"
            )
        own, pulls = np.arange(self.num_arms) == arm, statistics.pulls
        unread = ~own & (pulls <= (own * pulls).sum())
        message = "the scores of the arms that have answered the item must be within the bounds"
        valid = require(self.family.in_support(scores) | unread, message, got=scores)
        return valid & require(~(own & self.finished(statistics)), "the arm has no item left")

    def reward_in(self, observed: Array, arm: Array) -> Array:
        return observed[arm]

    def start_tally(self, frame: None, goal: Goal | None, dtype: DTypeLike) -> PairTally:
        return PairTally.start(self.num_arms, dtype)

    def tally(self, before: "Statistics", after: "Statistics", arm: Array, reward: Array) -> Any:
        goal, span = before.goal, self.family.highest - self.family.lowest
        gains = goal.oriented(reward[arm] - reward) / span
        return before.tally.after(arm, before.pulls, gains, goal.epsilon / span, self.num_items)

    def estimated_parameter(self, statistics: "Statistics") -> Array:
        """Raw means would compare different items, so each arm is held against the most pulled."""
        most, means = statistics.pulls.argmax(), statistics.means
        deficits = statistics.tally.deficits(most) / jnp.maximum(statistics.counts, 1)
        span = self.family.highest - self.family.lowest
        paired = means[most] - statistics.goal.oriented(span * deficits)
        return jnp.where(self.finished(statistics), means, paired)

    def expected_rewards(self, statistics: "Statistics") -> Array:
        values = statistics.estimate.clip(self.family.lowest, self.family.highest)
        return jnp.tile(values, (self.num_arms, 1))

    def estimated_point(
        self, statistics: "Statistics", ridge: Array | None
    ) -> tuple[TablePoint, Array]:
        point = TablePoint(statistics.estimate, self.finished(statistics), statistics.tally)
        return point, statistics.counts

    def measured(self, statistics: "Statistics") -> Array:
        return statistics.pulls > 0

    def squared_norms(self, frame: None, vectors: Array, weights: Array) -> Array:
        raise lacks_likelihood("squared_norms")


@pytree
class TableBandit(BaseBandit):
    """Arms are scored on the same items, and each is worth its mean over the table.

    A run draws one uniformly random order of the items, and a pull gives an arm its next one. Arms
    are compared on the items that both have answered. No cell is read twice: the pull of an arm
    that has finished goes to the least pulled one, and a run ends, exactly right, with the table.

    It serves `Best` and `TopM` with an additive ε, under `TopTwo`, `Uniform`, `FixedAllocation`,
    `SuccessiveRejects`, `SequentialHalving` and your own rules. It has no characteristic time.

    Attributes:
        scores: (K, N), one row an arm, or (instances, K, N) for a stack. None may be missing.
            A DataFrame's row labels are kept as `names`.
        replace: Whether the items are independent draws from the table, which never run out.
        bounds: The least and the greatest score that could occur. ε is in the same units.
        costs: As in `Bandit`. They are counted, but no rule of the library's samples by them.

    Example:
        right = np.random.default_rng(0).random(500) < np.array([[0.8], [0.7], [0.6]])
        runs = jb.identify(key, jb.TopTwo(), jb.TableBandit(right), jb.Best(), delta=0.05, runs=20)
        assert runs.proven and runs.stopping_time.mean() < 400
    """

    scores: Numeric
    replace: bool = static(default=False)
    bounds: tuple[float, float] = static(default=(0.0, 1.0), kw_only=True)
    costs: Numeric = option(None)

    rewards = None
    _axes: ClassVar = {"scores": ("arm", "item")}
    batch_shape = property(lambda self: np.shape(self.scores)[:-2])
    values = property(lambda self: self.means)
    law = property(lambda self: Reader(self.scores.mT))

    def __post_init__(self) -> None:
        require_choice("replace", self.replace, (False, True))
        ends = np.array(()) if is_traced(self.bounds) else real_array("bounds", self.bounds, float)
        if ends.shape != (2,) or not 0 < ends[1] - ends[0] < np.inf:
            raise ValueError(
                f"bounds must be two finite numbers, low first; got {self.bounds!r:.60}"
            )
        object.__setattr__(self, "bounds", tuple(ends.tolist()))
        object.__setattr__(self, "scores", _with_nan_for_missing(self.scores))
        super().__post_init__()

    @property
    def problem(self) -> TableProblem:
        """All of the bandit but its scores."""
        arms, items = np.shape(self.scores)[-2:]
        return TableProblem(Scores(*self.bounds), arms, items, self.replace, costs=self.costs)

    @property
    def means(self) -> Array:
        """The mean score of each arm, (K,)."""
        return self.scores.mean(-1)

    @property
    def names(self) -> list[Any]:
        """The arms' labels if `scores` had any, and else their numbers. Answers index this."""
        return self._labels("arm", -2)

    def _labels(self, axis: str, place: int) -> list[Any]:
        return list(Labels.of(self).orders.get(axis, ("", range(np.shape(self.scores)[place])))[1])

    @property
    def value_errors(self) -> Array:
        return 4 * rounding_of(abs(self.scores).mean(-1))

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        scores, (low, high) = real_array("scores", self.scores, dtype), self.bounds
        if scores.ndim not in (2, 3) or 0 in scores.shape or scores.shape[-2] > _MOST_ARMS:
            raise ValueError(
                f"scores must have a row for each of up to {_MOST_ARMS:,} arms, and a column for "
                f"each item; got shape {scores.shape}. Transpose it if its rows are the items"
            )
        # A score at a bound may have been rounded past it, in the type that it came in.
        slack = 2 * np.finfo(np.float32).eps * min(max(abs(low), abs(high)), 8 * (high - low))
        inside = (scores >= low - slack) & (scores <= high + slack)
        if not is_traced(scores) and not inside.all():
            *stack, arm, item = place = tuple(np.argwhere(~inside)[0])
            found = f"the score {scores[place]:g}, outside the bounds {low:g} and {high:g},"
            found = "a missing score" if np.isnan(scores[place]) else found
            where = f"item {self._labels('item', -1)[item]!r}" + "".join(
                f" (instance {x})" for x in stack
            )
            raise ValueError(f"arm {self.names[arm]!r} has {found} on {where}")
        costs, valid = checked_costs(self.costs, dtype, scores.shape[:-1])
        valid &= require(inside, "scores", batch_ndim=scores.ndim - 2)
        return with_fields(self, scores=scores.clip(low, high), costs=costs), valid

    def point(self, goal: Goal) -> ModelAt:
        raise lacks_likelihood("a characteristic time or an allocation")

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        return independent_noise(sums, abs(self.scores).mean(-1), self.scores.var(-1))


def _with_nan_for_missing(scores: Any) -> Any:
    if np.ma.is_masked(scores):
        return scores.astype(float).filled(np.nan)
    if not has_labels(scores) or (cells := np.asarray(scores)).dtype.kind in "biuf":
        return scores
    cells = np.where(scores.isna(), np.nan, cells)
    for place in np.argwhere(np.vectorize(lambda cell: isinstance(cell, str))(cells))[:1]:
        raise ValueError(
            f"scores must be numbers, but {scores.axes[-1][place[-1]]!r} holds the text "
            f"{cells[tuple(place)]!r:.40}; make a column of names the index"
        )
    return type(scores)(real_array("scores", cells), *scores.axes)
