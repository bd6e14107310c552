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
from jaxbandits.advice.split import Allowed
from jaxbandits.allocation.constraints import Feasible
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.families.shared.rewards import Rewards, Summary
from jaxbandits.goals import Goal
from jaxbandits.goals.built_in import ranks_of
from jaxbandits.goals.pieces import Rows
from jaxbandits.models.alternatives import ModelAt
from jaxbandits.models.costing import Costing
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Decision, Strategy
from jaxbandits.stopping.proofs import is_covered

MOST_COUNT = 2**53 - 1
_MOST_COEFFICIENTS = 2_500_000
# Where every arm or answer is held against every other.
MOST_COMPARED = 5_000
_SOLVER_STEPS = 30


class ClosestMargin(NamedTuple):
    """The way for the answer to be wrong that the data come closest to."""

    margin: Array  # the lead, with the slack that ε allows
    error: Array  # the standard error of the margin
    slack: Array  # the margin that one unit of ε adds
    measured: Array  # whether every value has been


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


@dataclasses.dataclass(frozen=True)
class Procedure(abc.ABC):
    """All that is settled before the first pull. There is a subclass for each model."""

    strategy: Strategy
    problem: Any
    goal: Any
    log_inverse_delta: Array
    allowed: Allowed

    answer_word: ClassVar[str]

    @abc.abstractmethod
    def stand_in(self) -> Any:
        """Some bandit of the problem."""

    @abc.abstractmethod
    def errors(self, state: State, point: Any, pieces: Rows) -> tuple[Array, Array]:
        """The standard errors of the margins, and whether every value has been measured."""

    @abc.abstractmethod
    def tested(self, state: State) -> tuple[Array, Array]:
        """The answer to test, and its GLR."""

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

    def point(self, state: State, cautious: Valid) -> ModelAt:
        return state.point()[0]

    def room(self, pieces: Rows) -> Numeric:
        """How far each margin can fall."""
        return jnp.inf

    @property
    def widest_epsilon(self) -> float:
        """The ε at which any answer would do."""
        family = self.problem.family
        return 1 if self.goal.multiplicative else family.highest - family.lowest

    @property
    def epsilon_is_free(self) -> bool:
        """Whether ε is only a tolerance, and one guarantee covers every value of it."""
        return self.goal.piece_form is not Rows

    def is_proven(self) -> bool:
        """The truth is unknown, so a bound that a threshold puts on θ is taken on trust."""
        return bool(is_covered(self.strategy, self.stand_in(), self.goal))

    def trace_users_code(self) -> Any:
        """Calls whatever may be a user's code."""
        nothing = Rewards(np.zeros(0, int), np.zeros(0), np.zeros(0), self.problem.num_arms)
        summary = self.problem.family.of_rewards(nothing)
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
        answer, glr = self.tested(state)
        evidence = self.strategy.stopping_rule.least_evidence(state, answer, glr)
        level = self.strategy.level(state.pulls, self.log_inverse_delta, self.problem, self.goal)
        return Decision(evidence > level, answer, evidence, level)

    def closest_race(self, state: State) -> ClosestMargin:
        goal, point = state.goal, self.point(state, True)
        pieces = goal.pieces(point.values, answer := self.leading(state, point))
        margins, (errors, measured) = pieces.margins, self.errors(state, point, pieces)
        closest = jnp.where((margins < jnp.inf) & (errors > 0), margins / errors, jnp.inf).argmin()
        slack = jnp.zeros_like(margins)
        if self.epsilon_is_free:
            looser = dataclasses.replace(goal, epsilon=goal.epsilon + 1)
            slack = looser.pieces(point.values, answer).margins - margins
        return ClosestMargin(margins[closest], errors[closest], slack[closest], measured)

    def leading(self, state: State, point: ModelAt) -> Array:
        """The natural answer. Of two arms with one mean, that with more pulls has more evidence."""
        lots = ranks_of(state.counts if state.num_arms == len(point.values) else 0 * point.values)
        return state.goal.leading_answer(point.values, state.problem.measured(state), lots)

    def cautiously(self, state: State, cautious: Valid) -> State:
        """With ε widened to win the closest race by a standard error."""
        margin, error, slack, _ = self.closest_race(state)
        widens = cautious & (error < jnp.inf) & (error > margin) & (slack > 0)
        return self.relaxed(state, jnp.where(widens, (error - margin) / slack, 0))

    def target_weights(self, state: State, cautious: Valid = True) -> Array:
        """The shares (K,) of all pulls that would stop soonest, if the estimate were the truth."""
        return self.glr_weights(state, cautious)

    def glr_weights(self, state: State, cautious: Valid) -> Array:
        """The optimal allocation of the estimate.

        A batch cannot be taken back once it starts. So with caution, each race is taken to be won
        by at least one standard error, or a chance tie would take the whole batch.
        """
        goal, point, costs = state.goal, self.point(state, cautious), self.problem.costs
        pieces = goal.pieces(point.values, answer := self.leading(state, point))
        table, (errors, measured) = pieces.table, self.errors(state, point, pieces)
        lacking = jnp.minimum(errors, self.room(pieces) / 2) - table.max(1)
        widest = jnp.arange(table.shape[1]) == table.argmax(1, keepdims=True)
        extra = jnp.where(
            (cautious & measured & (lacking > 0))[:, None] & widest, lacking[:, None], 0
        )
        costing = Costing(point, _Widened(goal, extra))
        running = RunningAllocation.start(costing, feasible=self.feasible).advance(
            costing, costing.listed(answer[None]), costs, steps=self.steps, feasible=self.feasible
        )
        return jnp.where(measured, running.pull_shares(self.feasible), 1 / state.num_arms)

    @property
    def feasible(self) -> Feasible:
        return self.allowed.feasible.at(self.problem.costs)

    @property
    def steps(self) -> int:
        """Of the solver, whose steps are shorter under constraints."""
        return _SOLVER_STEPS * (1 if all(x is None for x in self.allowed.given) else 10)


def require_intact(*results: Any) -> None:
    if any(np.isnan(result).any() for result in results):
        raise ValueError(
            "the threshold or the model gave NaN; if rewards are extreme, rescale them"
        )
