"""LinGapE: shrink the confidence interval of the most doubtful gap."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.arguments import blank_answer
from jaxbandits.goals import Best, Goal
from jaxbandits.models.costs import per_cost
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.fit import confidence_widths
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.rule import Assessment, SamplingRule, transition
from jaxbandits.rules.state import State


@pytree
class LinGapE(SamplingRule):
    """After one pull of each arm, pulls the arm that most shrinks |z − x| under V⁻¹.

    z is the greedy answer, and x the rival with the largest <θ̂, x − z> + √(2β) |x − z|. With
    `stopping="gap"` it stops when that is below ε, which must be additive.

    It serves any goal whose pieces have one row: it takes the piece of the natural answer whose
    margin falls furthest short of that width. For `TopM` it is m-LinGapE (Réda, Kaufmann and
    Delahaye-Duriez, AISTATS 2021). With `costs`, the shrinking is per unit of cost.

    Xu, Honda and Sugiyama, "A fully adaptive algorithm for pure exploration in linear bandits",
    AISTATS 2018.

    Example:
        runs = jb.identify(key, jb.LinGapE(), bandit, jb.Best(0.05), delta=0.01, runs=1000)
    """

    problems = (LinearProblem,)
    needs_goal = True
    uses_threshold = True
    stopping_rules = ("glr", "gap")

    def check(self, problem: Any, goal: Goal) -> Valid:
        values = jax.ShapeDtypeStruct((problem.num_values,), problem.arms.dtype)
        if jax.eval_shape(type(goal).table, goal, values, blank_answer(problem, goal)).shape[1] > 1:
            raise ValueError(
                f"LinGapE needs pieces of one row, and those of {type(goal).__name__} have "
                "several; use LeBAI, FrankWolfe, TrackAndStop or TopTwo"
            )
        return True

    def check_stopping(self, stopping: str, goal: Goal) -> None:
        if stopping == "gap" and getattr(goal, "multiplicative", False):
            raise ValueError("stopping='gap' needs an additive epsilon; use stopping='glr'")

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        fit, (_, directions, gaps) = state.fit(state.penalty), _shortfalls(state)
        direction = directions[random.argmax(gaps, key, salt=1)]
        (gains,) = per_cost(fit.reductions(direction[None], state.frame.arms), state.problem.costs)
        return random.argmax(jnp.where(state.pulls == 0, jnp.inf, gains), key), state

    def assess(self, state: State, key: Array) -> Assessment:
        answer, _, gaps = _shortfalls(state)
        return Assessment(answer, -gaps.max())


def _shortfalls(state: State) -> tuple[Array, Array, Array]:
    """The natural answer, the direction of each of its pieces, and its width less its margin."""
    costing: Any
    goal, level = state.goal, state.level()
    if isinstance(goal, Best) and goal.multiplicative and not goal.lowest:
        state = state.replace(goal=Best(), running=None)  # the paper's rule measures z − x
    costing, weights = state.costing(state.penalty)
    margins, directions, norms = costing.halfspaces(answer := costing.natural(), weights)
    never = (margins == jnp.inf) | (~directions.any(1) & (margins >= 0))
    gaps = jnp.where(never, -jnp.inf, confidence_widths(norms, level) - margins)
    return answer, directions, gaps
