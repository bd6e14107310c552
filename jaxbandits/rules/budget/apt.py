"""APT: anytime thresholding."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import AboveLevel, Goal
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.budget.phases import require_goal_is
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


@pytree
class APT(SamplingRule):
    """After one pull of each arm, pulls the one with the least √N (|m − level| + ε).

    It serves `AboveLevel` on independent arms, and flags those with m ≥ level. Its pulls do not
    depend on the budget, which must be at least K, so it runs under `identify` too.

    Locatelli, Gutzeit and Carpentier, "An optimal algorithm for the thresholding bandit problem",
    ICML 2016.

    Example:
        found = jb.explore(key, jb.APT(), bandit, jb.AboveLevel(0.5), budget=200, runs=1000)
    """

    problems = (Problem,)
    needs_goal = True

    def check(self, problem: Any, goal: Goal) -> Valid:
        require_goal_is(AboveLevel, self.name, goal)
        return True

    def least_budget(self, problem: BaseProblem) -> int:
        return problem.num_arms

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        counts, goal = state.counts, state.goal
        # The squares rank the arms alike, and need no root.
        squares = (abs(state.totals - counts * goal.level) + counts * goal.epsilon) ** 2 / counts
        return random.argmax(jnp.where(state.pulls == 0, jnp.inf, -squares), key), state
