"""The batched procedure, as pure functions of the counts. `advise` applies it and `plan` tries it.

Counts are float64 here, which holds whole numbers up to 2^53, so callers turn on 64-bit mode.
"""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Decision, Strategy
from jaxbandits.stopping.proofs import is_proven

MOST_COUNT = 2**53 - 1
# An answer of several arms, or a linear model, has every arm held against every other.
MOST_COMPARED = 5_000


class Race(NamedTuple):
    """The weakest leader against its strongest rival."""

    margin: Array  # the lead, with the slack that ε allows
    error: Array  # the standard error of the margin; infinite if some value is not measured yet
    slack: Array  # the margin that one unit of ε adds


class Intervals(NamedTuple):
    """They hold for all answers at all times at once. What is not measured yet has mean NaN."""

    means: Array
    lower: Array
    upper: Array


@dataclasses.dataclass(frozen=True)
class Procedure(abc.ABC):
    """All that is settled before the first pull. There is a subclass for each model."""

    strategy: Strategy
    problem: Any
    goal: Any
    log_inverse_delta: Array
    floor: Array

    recommend: ClassVar[str | None] = None
    answer_word: ClassVar[str]

    @abc.abstractmethod
    def comparisons(self) -> int:
        """About how many one look at one run takes. It refuses sizes past the limits."""

    @abc.abstractmethod
    def stand_in(self) -> Any:
        """Some bandit of the problem."""

    @abc.abstractmethod
    def closest_race(self, state: State) -> Race: ...

    @abc.abstractmethod
    def optimal_weights(self, state: State, cautious: Array) -> Array: ...

    @abc.abstractmethod
    def intervals(self, state: State) -> Intervals: ...

    @abc.abstractmethod
    def fitted_means(self, state: State) -> Array:
        """Each arm's mean under the estimate."""

    @abc.abstractmethod
    def is_measured(self, state: State, race: Race) -> bool: ...

    @property
    def widest_epsilon(self) -> float:
        """The ε at which any answer would do."""
        return self.problem.family.highest - self.problem.family.lowest

    def is_proven(self) -> bool:
        """The truth is unknown, so a bound that a threshold puts on θ is taken on trust."""
        return bool(is_proven(self.strategy, self.stand_in(), self.goal))

    def rehearse(self) -> Any:
        """Calls whatever may be a user's code."""
        nothing = jnp.zeros(self.problem.num_arms, self.floor.dtype)
        return self.decide(self.state(nothing, nothing))

    def state(self, pulls: Array, totals: Array) -> State:
        state = self.strategy.first_state(self.problem, self.goal, totals.dtype, None)
        return state.replace(time=pulls.sum(), pulls=pulls, totals=totals)

    def with_epsilon(self, state: State, epsilon: Array) -> State:
        return state.replace(goal=dataclasses.replace(state.goal, epsilon=epsilon))

    def decide(self, state: State) -> Decision:
        answer, evidence = self.strategy.assess(state, jnp.zeros(2, jnp.uint32))
        level = self.strategy.level(state.pulls, self.log_inverse_delta, self.problem, self.goal)
        return Decision(evidence > level, answer, evidence, level)

    def target_weights(self, state: State, cautious: Any = True) -> Array:
        """The optimal shares (K,) of all pulls, if the estimate were the truth.

        A batch cannot be taken back once it starts. So with caution, ε is widened until the closest
        race is won by one standard error, or a chance tie would take the whole batch.
        """
        race = self.closest_race(state)
        blind = jnp.isinf(race.error)
        widens = cautious & ~blind & (race.error > race.margin) & (race.slack > 0)
        extra = jnp.where(widens, (race.error - race.margin) / race.slack, 0)
        weights = self.optimal_weights(
            self.with_epsilon(state, state.goal.epsilon + extra), cautious
        )
        return jnp.where(blind, 1 / state.num_arms, weights)


def require_intact(*results: Any) -> None:
    if any(np.isnan(result).any() for result in results):
        raise ValueError(
            "the threshold or the model gave NaN; if rewards are extreme, rescale them"
        )
