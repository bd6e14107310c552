"""UCB-E: optimism with a bonus that does not grow with time."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Best, Goal
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid, require_number
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree
from jaxbandits.rules.budget.phases import require_goal_is
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


@pytree
class UCBE(SamplingRule):
    """After one pull of each arm, pulls the largest m + √(c/N), and answers the largest m.

    It serves `Best` on independent arms, with a budget n of at least K.

    Audibert, Bubeck and Munos, "Best arm identification in multi-armed bandits", COLT 2010.

    Attributes:
        exploration: c. The proof, for rewards in [0, 1], needs c ≤ (25/36)(n − K)/Σ 1/gap², where
            the best arm has the least gap. Only an oracle knows that, so there is no default.

    Example:
        found = jb.explore(key, jb.UCBE(2.0), bandit, jb.Best(), budget=100, runs=1000)
    """

    exploration: Numeric

    problems = (Problem,)
    needs_goal = True

    def check(self, problem: Any, goal: Goal) -> Valid:
        require_goal_is(Best, self.name, goal)
        return require_number("exploration", self.exploration, or_zero=True)

    def least_budget(self, problem: BaseProblem) -> int:
        return problem.num_arms

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        indices = state.goal.oriented(state.means) + jnp.sqrt(self.exploration / state.counts)
        return random.argmax(jnp.where(state.pulls == 0, jnp.inf, indices), key), state
