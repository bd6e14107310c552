"""LinGapE: shrink the confidence interval of the most doubtful gap."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Best
from jaxbandits.models.fit import Fit, confidence_widths
from jaxbandits.models.linear import LinearProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.pytrees import pytree
from jaxbandits.rules.rule import Assessment, SamplingRule, transition
from jaxbandits.rules.state import State
from jaxbandits.stopping.thresholds import ridge_of


@pytree
class LinGapE(SamplingRule):
    """After one pull of each arm, pulls the arm that most shrinks |z − x| under V⁻¹.

    z is the greedy answer, and x the rival with the largest <θ̂, x − z> + √(2β) |x − z|. With
    `stopping="gap"` it stops when that is below ε, which must be additive.

    Xu, Honda and Sugiyama, "A fully adaptive algorithm for pure exploration in linear bandits",
    AISTATS 2018.

    Example:
        runs = jb.identify(key, jb.LinGapE(), bandit, jb.Best(0.05), delta=0.01, runs=1000)
    """

    problems = (LinearProblem,)
    goals = (Best,)
    needs_goal = True
    uses_threshold = True
    stopping_rules = ("glr", "gap")

    def check_stopping(self, stopping: str, goal: Any, threshold: Any) -> None:
        if stopping == "gap" and goal.multiplicative:
            raise ValueError("stopping='gap' needs an additive epsilon; use stopping='glr'")

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        fit = state.fit(ridge_of(state.threshold))
        greedy, gaps = _optimistic_gaps(state, fit)
        answers = state.frame.answers
        direction = answers[greedy] - answers[random.argmax(gaps, key, salt=1)]
        (gains,) = fit.reductions(direction[None], state.frame.arms)
        return random.argmax(jnp.where(state.pulls == 0, jnp.inf, gains), key), state

    def assess(self, state: State, key: Array) -> Assessment:
        greedy, gaps = _optimistic_gaps(state, state.fit(ridge_of(state.threshold)))
        return Assessment(greedy, state.goal.epsilon - gaps.max())


def _optimistic_gaps(state: State, fit: Fit) -> tuple[Array, Array]:
    """The greedy answer, and an upper bound on how much each rival beats it by."""
    values, answers = fit.values, state.frame.answers
    greedy = values.argmax()
    widths = confidence_widths(fit.squared_norms(answers - answers[greedy][None]), state.level())
    return greedy, jnp.where(
        state.frame.rivals_of(greedy), values - values[greedy] + widths, -jnp.inf
    )
