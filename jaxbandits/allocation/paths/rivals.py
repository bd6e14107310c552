"""`Best` on a linear model, where each piece is one rival and needs no Jacobian."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.paths import halfspaces
from jaxbandits.allocation.paths.general import General
from jaxbandits.allocation.solving.answers import CandidateAnswers
from jaxbandits.goals import Best, Pieces
from jaxbandits.models.linear.alternatives import LinearAlternatives, LinearPoint
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.fit import Fit
from jaxbandits.models.statistics import Statistics
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.platforms import on_cpu
from jaxbandits.numerics.tracing.pytrees import namespace, pytree

# Below this, factoring V at each step is as quick as rank-one updates, and compiles sooner.
_RUNNING_DIMENSION = 13


@pytree
class RivalCandidates(CandidateAnswers):
    point: LinearPoint
    goal: Best

    @property
    def num_functions(self) -> int:
        return len(self.point.answers)

    @property
    def greedy(self) -> Array:
        return self.point.values[self.answers].argmax().astype(jnp.int32)

    @property
    def is_posed(self) -> Array:
        return self.goal.is_posed(self.point.values)

    def correct(self) -> Array:
        return self.goal.correct_answers(self.point.values)

    def priorities(self) -> Array:
        """It errs by rounding on the side of keeping an answer; its pieces have the last word."""
        point, values = self.point, self.point.values
        if len(self.answers) == 1:
            return jnp.zeros_like(values[:1])
        rounding = (
            16 * jnp.finfo(values.dtype).eps * dot(abs(point.answers), abs(point.theta)).max()
        )
        kept = self.goal.margin(values, values.max()) >= -rounding
        # A copy would be solved to the end, only to tie with its original.
        original = point.frame.originals == jnp.arange(len(values))
        return jnp.where((kept | (values == values.max())) & original, values, -jnp.inf)

    def answer(self, index: Array | None = None) -> Array:
        index = self.greedy if index is None else index
        return (self.first if len(self.answers) == 1 else index).astype(jnp.int32)

    def costs(self, answer: Array, weights: Array) -> Array:
        return self.against(answer).project(weights).costs

    def furthest_under(self, weights: Array) -> tuple[Array, Array]:
        """One loop serves every ε, and so compiles the costs once."""
        return (
            self.search_under(weights, None)
            if len(self.answers) > 1
            else super().furthest_under(weights)
        )

    def against(self, answer: Array) -> LinearAlternatives:
        point, goal = self.point, self.goal
        own, eps = point.answers[answer][None, :], jnp.finfo(point.theta.dtype).eps
        directions, counted = own - goal.discount(point.answers), point.frame.rivals_of(answer)
        if goal.multiplicative:
            # An answer that is exactly 1 − ε times its rival is never beaten by it.
            counted &= (abs(directions) > 2 * eps * abs(own)).any(-1) | (goal.epsilon == 0)
        margins = dot(directions, point.theta) + (0 if goal.multiplicative else goal.epsilon)
        tied = abs(margins) <= 2 * eps * dot(abs(directions), abs(point.theta))
        return point.beyond(
            Pieces(directions[:, None], jnp.where(tied, 0, margins)[:, None], counted)
        )


@pytree
class Rivals(General):
    is_classic = True

    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return isinstance(problem, LinearProblem) and isinstance(goal, Best) and not goal.lowest

    def contest(self, point: Any, goal: Any, answer: Array | None = None) -> RivalCandidates:
        answers = goal.candidates(point.answers[:, 0]) if answer is None else answer[None]
        return RivalCandidates(point, goal, answers, answers[0])

    def shares_cores(self, problem: Any) -> bool:
        return problem.parameter_set is None

    def closest_margins(self, bandit: Any, goal: Any) -> tuple[Any, Any, Any]:
        xp, answers, theta = namespace(bandit, goal), bandit.answers, bandit.theta[..., None]
        best = xp.take_along_axis(answers, dot(answers, theta).argmax(-2, keepdims=True), -2)
        copies = (answers == best).all(-1, keepdims=True)
        directions = xp.where(copies, 0, best - goal.discount(answers))
        margins = goal.margin(dot(directions, theta)[..., 0], 0)
        return margins, *bandit.noise_toward(directions, abs(best) + abs(answers))

    def gains_by_running_fit(self, state: Statistics) -> bool:
        # A GPU would wait for the host at each step, to learn if some run needs a factorisation.
        answers, size = state.frame.answers.shape
        large = size >= _RUNNING_DIMENSION and answers >= 2 * size
        return large and state.frame.parameter_set is None and on_cpu()

    def glr(self, state: Statistics, recommend: str, key: Array, ridge: Any) -> tuple[Array, Array]:
        fit, goal = state.fit(ridge), state.goal
        if recommend == "instant_furthest":
            return instant_furthest(fit, goal)
        answer = fit.values.argmax() if recommend == "greedy" else self.furthest.answer  # type: ignore[union-attr]
        evidence, _ = closest(fit, goal, answer)
        return answer, jnp.where(goal.is_posed(fit.values), evidence, 0)

    def closest_moves(self, state: Statistics, answer: Array) -> tuple[Array, Array]:
        fit = state.fit()
        if fit.frame.parameter_set is not None:
            return super().closest_moves(state, answer)
        return halfspaces.closest_moves(fit, state.goal, answer)


def closest(fit: Fit, goal: Best, answer: Array) -> tuple[Array, Array]:
    """The least divergence at which `answer` is wrong, and the parameter that attains it."""
    if fit.frame.parameter_set is None:
        return halfspaces.closest(fit, goal, answer)
    return _closest_in_set(fit, goal, answer)


@jax.jit
def instant_furthest(fit: Fit, goal: Best) -> tuple[Array, Array]:
    """The correct answer whose closest alternative is furthest, and its divergence."""
    if fit.frame.parameter_set is None:
        answer, evidence = halfspaces.instant_furthest(fit, goal)
    else:
        answer, evidence = _instant_furthest_in_set(fit, goal)
    posed = goal.is_posed(fit.values)
    return jnp.where(posed, answer, fit.values.argmax()), jnp.where(posed, evidence, 0)


@jax.jit
def _closest_in_set(fit: Fit, goal: Best, answer: Array) -> tuple[Array, Array]:
    contest = Rivals().contest(LinearPoint.in_frame(fit.frame, fit.parameter), goal)
    divergence, move = contest.against(answer).closest(fit.weights)
    return divergence, fit.parameter - move


@jax.jit
def _instant_furthest_in_set(fit: Fit, goal: Best) -> tuple[Array, Array]:
    values = fit.values
    # Starting from no evidence, the search visits each correct answer, and compiles one QP.
    first = values.argmax(), jnp.zeros_like(values[0])
    ceilings = jnp.where(goal.correct_answers(values), jnp.inf, 0).astype(values.dtype)
    return halfspaces.search_answers(lambda x: closest(fit, goal, x)[0], first, ceilings)
