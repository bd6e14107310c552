"""The costs of pieces on a linear model, where one row on all of R^d has a closed form.

With direction y and margin g, the closest parameter is θ − g V⁻¹y / |y|²_{V⁻¹}, at the divergence
g² / (2 |y|²_{V⁻¹}). All is in a `Frame`.
"""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier as barrier

from jaxbandits.goals import Best, Pieces
from jaxbandits.models.alternatives import costs_of_rows
from jaxbandits.models.costing import CandidateAnswers, Costing, best_first
from jaxbandits.models.linear.alternatives import LinearAlternatives, LinearPoint
from jaxbandits.models.linear.fit import Fit
from jaxbandits.models.linear.running_fit import RunningFit
from jaxbandits.numerics.maximin.solve import Method
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.platforms import on_cpu
from jaxbandits.numerics.tracing.pytrees import pytree

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics

# Below this, factoring V at each step is as quick as rank-one updates, and compiles sooner.
_RUNNING_DIMENSION = 13
# Up to this many terms, comparing every pair of answers beats a loop over the candidates.
_ALL_PAIRS_TERMS = 300


@pytree
class LinearRows(Costing):
    point: LinearPoint

    def costs(self, answer: Array, weights: Array) -> Array:
        point, goal = self.point, self.goal
        if goal.table(point.values, answer).shape[1] > 1 or point.frame.parameter_set is not None:
            return Costing.costs(self, answer, weights)
        margins, directions, norms = self.halfspaces(answer, weights)
        constant = ~directions.any(1) & ~jnp.asarray(goal.closed_pieces(answer))
        return costs_of_rows(margins, margins**2 / (2 * norms), constant)

    def halfspaces(self, answer: Array, weights: Array) -> tuple[Array, Array, Array]:
        """For pieces of one row: the margins, their directions (P, d), and |y|² under V⁻¹."""
        frame, pieces = self.point.frame, self.goal.pieces(self.point.values, answer)
        directions = pieces.along(frame.answers.T).T
        # A direction is a sum of answers, which may each be longer than it is.
        sizes = jnp.broadcast_to(4 * abs(directions).max(1, keepdims=True), directions.shape)
        norms = jax.vmap(frame.design(weights).squared_norms)(directions, sizes)
        return pieces.margins, directions, norms

    def moves(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        """Each piece's cost, and if that is positive what to take from θ to reach it."""
        return self.against(answer).project(weights)[::2]

    def closest_move(self, answer: Array, weights: Array) -> Array:
        return self.against(answer).closest(weights)[1]


@pytree
class Rivals(LinearRows):
    """For `Best`. Each piece is one rival, and copies of an answer are not its rivals."""

    goal: Best

    @classmethod
    def in_run(cls, statistics: "Statistics", ridge: Array | None) -> tuple[Costing, Array]:
        if statistics.frame.parameter_set is not None:
            return super().in_run(statistics, ridge)
        fit = statistics.fit(ridge)
        point = LinearPoint.in_frame(fit.frame, fit.parameter)
        return FittedRivals(point, statistics.goal, fit), fit.weights

    @classmethod
    def running_fit(cls, statistics: "Statistics") -> RunningFit | None:
        # A GPU would wait for the host at each step, to learn if some run needs a factorisation.
        answers, size = statistics.frame.answers.shape
        large = size >= _RUNNING_DIMENSION and answers >= 2 * size
        gains = large and statistics.frame.parameter_set is None and on_cpu()
        return statistics.factored() if gains else None

    @classmethod
    def shares_cores(cls, problem: Any, method: Method) -> bool:
        return problem.parameter_set is None

    def against(self, answer: Array) -> LinearAlternatives:
        point, goal = self.point, self.goal
        own, eps = point.answers[answer][None, :], jnp.finfo(point.theta.dtype).eps
        directions = goal.oriented(own - goal.discount(point.answers))
        counted = point.frame.rivals_of(answer)
        if goal.multiplicative:
            # An answer that is exactly 1 − ε times its rival is never beaten by it.
            counted &= (abs(directions) > 2 * eps * abs(own)).any(-1) | (goal.epsilon == 0)
        margins = dot(directions, point.theta) + (0 if goal.multiplicative else goal.epsilon)
        tied = abs(margins) <= 2 * eps * dot(abs(directions), abs(point.theta))
        return point.beyond(
            Pieces(directions[:, None], jnp.where(tied, 0, margins)[:, None], counted)
        )

    def costs(self, answer: Array, weights: Array) -> Array:
        return Costing.costs(self, answer, weights)

    def evidence(self, answer: Array, weights: Array) -> Array:
        return jnp.where(self.is_posed, self.costs(answer, weights).min(), 0)

    @property
    def values(self) -> Array:
        return jax.lax.stop_gradient(self.point.values)

    @property
    def num_functions(self) -> int:
        return len(self.point.answers)

    @property
    def is_posed(self) -> Array:
        return self.goal.is_posed(self.values)

    def natural(self) -> Array:
        return self.goal.answer(self.values)

    def candidates(self) -> CandidateAnswers:
        """It errs by rounding on the side of keeping an answer; its pieces have the last word."""
        (point, goal), values = jax.lax.stop_gradient((self.point, self.goal)), self.values
        answers, best = goal.candidates(values), goal.best_value(values)
        sizes = dot(abs(point.answers), abs(point.theta))
        kept = goal.margin(values, best) >= -16 * jnp.finfo(values.dtype).eps * sizes.max()
        # A copy would be solved to the end, only to tie with its original.
        kept = (kept | (values == best)) & (point.frame.originals == answers)
        priorities = jnp.where(kept, goal.oriented(values), -jnp.inf)
        return CandidateAnswers(answers, self.natural(), goal.correct_answers(values), priorities)

    def furthest_under(self, weights: Array, greedy: Array | None = None) -> tuple[Array, Array]:
        """One loop serves every ε, and so compiles the costs once."""
        return self.try_each(weights, None)


@pytree
class FittedRivals(Rivals):
    """In a run on all of R^d, with no piece ever written out."""

    fit: Fit

    @property
    def values(self) -> Array:
        return self.fit.values

    def _under(self, weights: Array) -> Fit:
        return self.fit if weights is self.fit.weights else self.fit.under(weights)

    def _directions(self, answer: Array) -> Array:
        answers = self.fit.frame.answers
        return self.goal.oriented(answers[answer][None, :] - self.goal.discount(answers))

    def costs(self, answer: Array, weights: Array) -> Array:
        return _against_rivals(self._under(weights), self.goal, answer)[0]

    def halfspaces(self, answer: Array, weights: Array) -> tuple[Array, Array, Array]:
        margins = self.goal.margin(self.values[answer], self.values)
        margins = jnp.where(self.fit.frame.rivals_of(answer), margins, jnp.inf)
        return (
            margins,
            self._directions(answer),
            self._under(weights).rival_norms(self.goal, answer),
        )

    def moves(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        fit = self._under(weights)._replace(running=None)
        (costs, norms), design = _against_rivals(fit, self.goal, answer), fit.design
        lengths = self.goal.margin(fit.values[answer], fit.values) / jnp.where(norms > 0, norms, 1)
        duals = design.coordinates(self._directions(answer)) * design.scales[None]
        return costs, lengths[:, None] * dot(duals, design.transform)

    def closest_move(self, answer: Array, weights: Array) -> Array:
        fit, goal = self._under(weights), self.goal
        answers, design = fit.frame.answers, fit.design
        rival = _against_rivals(fit, goal, answer)[0].argmin()
        direction = answers[answer] - goal.discount(answers[rival])
        margin = goal.margin(dot(direction, fit.parameter), jnp.zeros_like(fit.parameter[0]))
        coordinates = design.coordinates(goal.oriented(direction))
        # Moving where V is singular is free, so do that if it helps.
        free = (design.scales == 0) & (abs(coordinates) > design.rounding(abs(answers).max(0)))
        step = jnp.where(free.any(), jnp.where(free, coordinates, 0), design.scales * coordinates)
        slope = dot(step, coordinates)
        length = jnp.where(slope > 0, jnp.maximum(margin, 0) / slope, 0)
        return length * dot(step, design.transform)

    def furthest_under(self, weights: Array, greedy: Array | None = None) -> tuple[Array, Array]:
        return _furthest(self._under(weights), self.goal)


def _divergences(margins: Array, norms: Array) -> Array:
    return jnp.maximum(margins, 0) ** 2 / jnp.maximum(2 * norms, jnp.finfo(norms.dtype).tiny)


def _against_rivals(fit: Fit, goal: Best, answer: Array) -> tuple[Array, Array]:
    """The divergence at which each rival makes `answer` wrong, inf for the rest, and each |y|²."""
    norms = barrier(fit.rival_norms(goal, answer))
    divergences = _divergences(goal.margin(fit.values[answer], fit.values), norms)
    return barrier(jnp.where(fit.frame.rivals_of(answer), divergences, jnp.inf)), norms


@jax.jit  # one trace serves the sampling and the stopping rule
def _furthest(fit: Fit, goal: Best) -> tuple[Array, Array]:
    greedy, posed = goal.answer(fit.values), goal.is_posed(fit.values)
    few = len(fit.values) * fit.frame.answers.size <= _ALL_PAIRS_TERMS
    answer, evidence = (_of_all_pairs if few else _below_ceilings)(fit, goal, greedy)
    return jnp.where(posed, answer, greedy), jnp.where(posed, evidence, 0)


def _of_all_pairs(fit: Fit, goal: Best, greedy: Array) -> tuple[Array, Array]:
    frame, values = fit.frame, fit.values
    # A wrong answer has divergence 0, so it needs no mask.
    margins = goal.margin(values[:, None], values[None, :])
    norms = fit.answer_norms(frame.answers[:, None] - goal.discount(frame.answers)[None, :])
    divergences = jnp.where(frame.rivals, _divergences(margins, norms), jnp.inf).min(1)
    largest, furthest = divergences.max(), divergences.argmax().astype(jnp.int32)
    return jnp.where(divergences[greedy] == largest, greedy, furthest), largest


def _below_ceilings(fit: Fit, goal: Best, greedy: Array) -> tuple[Array, Array]:
    """The greedy answer g is a rival of each other x, so it gives each of them a ceiling."""
    frame, values = fit.frame, fit.values
    divergences, norms = _against_rivals(fit, goal, greedy)
    if goal.multiplicative:
        # With the discount k, the triangle inequality gives k |x − kg| ≥ |g − kx| − |1 − k²| |g|.
        keep, length = goal.discount(1), jnp.sqrt(fit.answer_norms(frame.answers[greedy]))
        least = jnp.sqrt(norms) - abs(1 - keep**2) * length
        norms = jnp.where(least > 0, least * (1 / keep), 0) ** 2
    ceilings = _divergences(goal.margin(values, values[greedy]), norms)
    return best_first(
        lambda answer: (_against_rivals(fit, goal, answer)[0].min(), None),
        (greedy, divergences.min(), None),
        jnp.where(frame.rivals_of(greedy), ceilings, 0),
    )[:2]
