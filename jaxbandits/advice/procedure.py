"""The batched procedure, as pure functions of the counts. `advise` applies it and `plan` tries it.

Counts are float64 here, which holds whole numbers up to 2^53, so callers turn on 64-bit mode.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.algorithms.fixed import Uniform
from jaxbandits.algorithms.leaders import members
from jaxbandits.algorithms.proofs import is_proven
from jaxbandits.algorithms.state import State
from jaxbandits.algorithms.strategy import Decision, Strategy
from jaxbandits.complexity.arguments import checked_floor
from jaxbandits.numerics.checks import require_scalar
from jaxbandits.numerics.pytrees import cast_numbers
from jaxbandits.problems.goals import TopM, answer_size, log_inverse
from jaxbandits.problems.independent import Bandit
from jaxbandits.problems.instances import checked_with_goal
from jaxbandits.problems.linear import LinearBandit, LinearProblem

MOST_COUNT = 2**53 - 1
# An answer of several arms, or a linear model, has every arm held against every other.
_MOST_COMPARED = 5_000
_MOST_PAIRS = 100_000


class Procedure(NamedTuple):
    """All that is settled before the first pull."""

    strategy: Strategy
    problem: Any
    goal: Any
    log_inverse_delta: Array
    floor: Array

    @classmethod
    def checked(cls, problem: Any, goal: Any, delta: Any, threshold: Any, floor: Any) -> Self:
        problem, goal, _ = checked_with_goal(cast_numbers(problem, np.float64), goal)
        if problem.batch_shape:
            raise ValueError("the model is a stack, but advice is for one experiment")
        _require_within_limits(problem, goal)
        # Greedy costs one pass over the arms. Searching for the furthest can cost K of them.
        recommend = None if isinstance(problem, LinearProblem) else "greedy"
        strategy = Strategy(Uniform(), threshold=threshold, recommend=recommend)
        require_scalar("delta", delta)
        floor, _ = checked_floor(0 if floor is None else floor, problem.num_arms, np.float64)
        return cls(
            strategy.checked(problem, goal, np.float64)[0],
            problem,
            goal,
            log_inverse(delta, np.float64)[0],
            floor,
        )

    @property
    def is_linear(self) -> bool:
        return isinstance(self.problem, LinearProblem)

    def is_proven(self) -> bool:
        """The truth is unknown, so a bound that a threshold puts on θ is taken on trust."""
        problem = self.problem
        if self.is_linear:
            bandit: Any = LinearBandit(theta=np.zeros(problem.arms.shape[1]), **vars(problem))
        else:
            bandit = Bandit(problem.family, np.ones(problem.num_arms))
        return bool(is_proven(self.strategy, bandit, self.goal))

    def rehearse(self) -> Any:
        """Calls whatever may be a user's code."""
        nothing = jnp.zeros(self.problem.num_arms, self.floor.dtype)
        return self.decide(self.state(nothing, nothing))

    def state(self, pulls: Array, totals: Array) -> State:
        """On independent arms the goal becomes a `TopM`, whose leaders can be set from counts."""
        goal = self.goal if self.is_linear else TopM(answer_size(self.goal), self.goal.epsilon)
        state = self.strategy.first_state(self.problem, goal, totals.dtype, None)
        state = state.replace(time=pulls.sum(), pulls=pulls, totals=totals)
        if self.is_linear:
            return state
        # Of two arms with one mean, the one with more pulls has more evidence.
        best = jnp.lexsort((-pulls, -state.ranked_means))[: goal.m]
        inside = jnp.zeros(len(pulls), bool).at[best].set(True)
        return state.replace(leaders=state.leaders._replace(inside=inside))

    def decide(self, state: State) -> Decision:
        strategy, unused_key = self.strategy, jnp.zeros(2, jnp.uint32)
        answer, evidence = strategy.assess(state, unused_key)
        if isinstance(self.goal, TopM):
            answer = members(answer, self.goal.m)
        elif not self.is_linear:
            answer = answer.argmax()
        level = strategy.level(state.pulls, self.log_inverse_delta, self.problem, self.goal)
        return Decision(evidence > level, answer, evidence, level)


def require_intact(*results: Any) -> None:
    if any(np.isnan(result).any() for result in results):
        raise ValueError(
            "the threshold or the model gave NaN; if rewards are extreme, rescale them"
        )


def _require_within_limits(problem: Any, goal: Any) -> None:
    count, m = problem.num_arms, answer_size(goal)
    if isinstance(problem, LinearProblem) and len(problem.answers) > _MOST_COMPARED:
        raise ValueError(
            f"{len(problem.answers):,} answers are over the limit of {_MOST_COMPARED:,}"
        )
    if m > 1 and (count > _MOST_COMPARED or m * (count - m) > _MOST_PAIRS):
        raise ValueError(
            f"the top {m:,} of {count:,} arms is over the limit of {_MOST_COMPARED:,} arms or "
            f"{_MOST_PAIRS:,} pairs m(K - m)"
        )
