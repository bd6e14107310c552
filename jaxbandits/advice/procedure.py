"""The batched procedure for any goal, as pure functions of a `Summary`.

`advise` applies it and `plan` tries it. Counts are float64 here, which holds whole numbers up to
2^53, so callers turn on 64-bit mode.
"""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.model_checks import Doubt, Spelling
from jaxbandits.advice.summary import Summary
from jaxbandits.allocation.solving.answers import CandidateAnswers
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.goals import AllGood, Goal
from jaxbandits.goals.built_in import BuiltIn
from jaxbandits.models.alternatives import ModelAt
from jaxbandits.models.costs import pull_shares
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Decision, Strategy
from jaxbandits.stopping.proofs import is_covered

MOST_COUNT = 2**53 - 1
_MOST_COEFFICIENTS = 2_500_000
_SOLVER_STEPS = 30


class ClosestMargin(NamedTuple):
    """The way for the answer to be wrong that the data come closest to."""

    margin: Array  # the lead, with the slack that ε allows
    error: Array  # the standard error of the margin; infinite if some value is not measured yet
    slack: Array  # the margin that one unit of ε adds


class Intervals(NamedTuple):
    """They hold for all answers at all times at once. What is not measured yet has mean NaN."""

    means: Array
    lower: Array
    upper: Array


@pytree
class _Widened(Goal):
    """A goal with more room in each of its margins."""

    goal: Goal
    extra: Array

    def answer(self, values: Array) -> Array:
        return self.goal.answer(values)

    def margins(self, values: Array, answer: Array) -> Array:
        return self.goal.table(values, answer) + self.extra

    def error_sets(self, size: int) -> tuple[int, int]:
        return self.goal.error_sets(size)


class _Races(NamedTuple):
    """Each piece of an answer is as far away as its widest row."""

    widest: Array  # (pieces, rows), a mask
    rows: Array
    margins: Array

    @classmethod
    def of(cls, goal: Goal, values: Array, answer: Array) -> "_Races":
        table = goal.table(values, answer)
        widest = jnp.arange(table.shape[1]) == table.argmax(1, keepdims=True)
        rows = jax.jacfwd(lambda x: jnp.where(widest, goal.table(x, answer), 0).sum(1))(values)
        return cls(widest, rows, table.max(1))


@dataclasses.dataclass(frozen=True)
class Procedure(abc.ABC):
    """All that is settled before the first pull. There is a subclass for each model."""

    strategy: Strategy
    problem: Any
    goal: Any
    log_inverse_delta: Array
    floor: Array  # (K,)

    # Greedy costs one pass over the pieces. Searching for the furthest can cost K of them.
    recommend: ClassVar[str | None] = "greedy"
    answer_word: ClassVar[str]

    @abc.abstractmethod
    def stand_in(self) -> Any:
        """Some bandit of the problem."""

    @abc.abstractmethod
    def errors(self, state: State, point: Any, rows: Array) -> Array:
        """The standard errors of sums of values (P, Z); all infinite until all are measured."""

    @abc.abstractmethod
    def intervals(self, state: State) -> Intervals: ...

    @abc.abstractmethod
    def differences(self, state: State, reference: Array) -> Intervals:
        """Each value less the `reference` one, which only a goal's control fixes beforehand."""

    @abc.abstractmethod
    def fitted_means(self, state: State) -> Array:
        """Each arm's mean under the estimate."""

    def comparisons(self) -> int:
        """About how many one look at one run takes. It refuses sizes past the limits."""
        goal, count = self.goal, self.problem.num_values
        table = jax.eval_shape(lambda x: goal.table(x, goal.answer(x)), np.zeros(count))
        size = table.size * max(count, self.problem.num_arms)
        if size > _MOST_COEFFICIENTS:
            raise ValueError(
                f"for this goal and model, {count:,} {self.answer_word}s need {size:,} "
                f"coefficients, which is over the limit of {_MOST_COEFFICIENTS:,}"
            )
        return size

    def doubts(self, names: list[Any], summary: Summary, words: Spelling) -> list[Doubt]:
        """What the arms' means show against the way that the model ties them together."""
        return []

    def point(self, state: State, cautious: Any) -> ModelAt:
        return state.point()[0]

    def room(self, point: Any, rows: Array) -> Any:
        """How far each sum of values can fall."""
        return jnp.inf

    def is_measured(self, state: State, race: ClosestMargin) -> bool:
        return bool(np.isfinite(race.error))

    @property
    def widest_epsilon(self) -> float:
        """The ε at which any answer would do."""
        family = self.problem.family
        return 1 if self.goal.multiplicative else family.highest - family.lowest

    @property
    def epsilon_is_free(self) -> bool:
        """Whether ε is only a tolerance, and one guarantee covers every value of it."""
        return isinstance(self.goal, BuiltIn) and not isinstance(self.goal, AllGood)

    def is_proven(self) -> bool:
        """The truth is unknown, so a bound that a threshold puts on θ is taken on trust."""
        return bool(is_covered(self.strategy, self.stand_in(), self.goal))

    def trace_users_code(self) -> Any:
        """Calls whatever may be a user's code."""
        nothing = np.zeros(self.problem.num_arms)
        summary = Summary.of_totals(self.problem.family, nothing, nothing)
        return self.decide(self.state(jax.tree.map(jnp.asarray, summary)))

    def state(self, summary: Summary) -> State:
        state = self.strategy.first_state(self.problem, self.goal, summary.totals.dtype, None)
        return state.replace(time=summary.pulls.sum(), **summary._asdict())

    def relaxed(self, state: State, extra: Any) -> State:
        """With a larger ε, if that is free."""
        if not self.epsilon_is_free:
            return state
        epsilon = state.goal.epsilon + extra
        if self.goal.multiplicative:
            epsilon = jnp.minimum(epsilon, jnp.maximum(1 - 1e-9, state.goal.epsilon))
        return state.replace(goal=dataclasses.replace(state.goal, epsilon=epsilon))

    def decide(self, state: State) -> Decision:
        answer, evidence = self.strategy.assess(state, jnp.zeros(2, jnp.uint32))
        level = self.strategy.level(state.pulls, self.log_inverse_delta, self.problem, self.goal)
        return Decision(evidence > level, answer, evidence, level)

    def closest_race(self, state: State) -> ClosestMargin:
        goal, point = state.goal, self.point(state, True)
        answer = jnp.asarray(goal.answer(point.values))
        _, rows, margins = _Races.of(goal, point.values, answer)
        errors = self.errors(state, point, rows)
        closest = jnp.where(margins < jnp.inf, jnp.nan_to_num(margins / errors), jnp.inf).argmin()
        slack = jnp.zeros_like(margins)
        if self.epsilon_is_free:
            looser = dataclasses.replace(goal, epsilon=goal.epsilon + 1)
            slack = looser.table(point.values, answer).max(1) - margins
        return ClosestMargin(margins[closest], errors[closest], slack[closest])

    def cautiously(self, state: State, cautious: Any) -> tuple[State, Array]:
        """With ε widened to win the closest race by a standard error; and whether that is inf."""
        race = self.closest_race(state)
        blind = jnp.isinf(race.error)
        widens = cautious & ~blind & (race.error > race.margin) & (race.slack > 0)
        extra = jnp.where(widens, (race.error - race.margin) / race.slack, 0)
        return self.relaxed(state, extra), blind

    def target_weights(self, state: State, cautious: Any = True) -> Array:
        """The shares (K,) of all pulls that would stop soonest, if the estimate were the truth."""
        return self.glr_weights(state, cautious)

    def glr_weights(self, state: State, cautious: Any) -> Array:
        """The optimal allocation of the estimate.

        A batch cannot be taken back once it starts. So with caution, each race is taken to be won
        by at least one standard error, or a chance tie would take the whole batch.
        """
        goal, point, costs = state.goal, self.point(state, cautious), self.problem.costs
        answer = jnp.asarray(goal.answer(point.values))
        widest, rows, margins = _Races.of(goal, point.values, answer)
        errors = self.errors(state, point, rows)
        blind = jnp.isinf(errors).any()
        wanted = jnp.minimum(errors, self.room(point, rows) / 2)
        extra = jnp.where(cautious & ~blind & (wanted > margins), wanted - margins, 0)
        contest = CandidateAnswers.of(
            point, _Widened(goal, jnp.where(widest, extra[:, None], 0)), answer
        )
        start = RunningAllocation.start(state.num_arms, contest.num_functions, state.dtype)
        weights = pull_shares(start.advance(contest, costs, steps=_SOLVER_STEPS).weights, costs)
        return jnp.where(blind, 1 / state.num_arms, weights)


def require_intact(*results: Any) -> None:
    if any(np.isnan(result).any() for result in results):
        raise ValueError(
            "the threshold or the model gave NaN; if rewards are extreme, rescale them"
        )
