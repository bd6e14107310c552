"""The closest alternative on all of R^d, where each rival's QP has a closed form.

Against rival x, answer z has direction y and margin g. The closest parameter at which x makes z
wrong is θ − g V⁻¹y / |y|²_{V⁻¹}, at divergence g² / (2 |y|²_{V⁻¹}). All is in a `Frame`.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier as barrier

from jaxbandits.goals import Best
from jaxbandits.models.linear.fit import Fit
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.solvers.linalg import dot

# Up to this many terms, comparing every pair of answers beats a loop over the candidates.
_ALL_PAIRS_TERMS = 300


def _divergences(margins: Array, norms: Array) -> Array:
    return jnp.maximum(margins, 0) ** 2 / jnp.maximum(2 * norms, jnp.finfo(norms.dtype).tiny)


def _against_rivals(fit: Fit, goal: Best, values: Array, answer: Array) -> tuple[Array, Array]:
    """The divergence at which each rival makes `answer` wrong, inf for the rest, and each |y|²."""
    norms = barrier(fit.rival_norms(goal, answer))
    divergences = _divergences(goal.margin(values[answer], values), norms)
    return barrier(jnp.where(fit.frame.rivals_of(answer), divergences, jnp.inf)), norms


def closest_moves(fit: Fit, goal: Best, answer: Array) -> tuple[Array, Array]:
    """For each rival, the divergence, and if that is positive what to take from θ to attain it."""
    answers, design, values = fit.frame.answers, fit.design, fit.values
    divergences, norms = _against_rivals(fit._replace(running=None), goal, values, answer)
    directions = answers[answer][None, :] - goal.discount(answers)
    lengths = goal.margin(values[answer], values) / jnp.where(norms > 0, norms, 1)
    return divergences, lengths[:, None] * dot(
        design.coordinates(directions) * design.scales, design.transform
    )


def closest(fit: Fit, goal: Best, answer: Array) -> tuple[Array, Array]:
    """The least divergence at which `answer` is wrong, and the parameter that attains it."""
    answers, design, parameter = fit.frame.answers, fit.design, fit.parameter
    divergences, _ = _against_rivals(fit, goal, fit.values, answer)
    direction = answers[answer] - goal.discount(answers[divergences.argmin()])
    margin = goal.margin(dot(direction, parameter), jnp.zeros_like(parameter[0]))
    coordinates = design.coordinates(direction)
    # Moving where V is singular is free, so do that if it helps.
    free = (design.scales == 0) & (abs(coordinates) > design.rounding(abs(answers).max(0)))
    step = jnp.where(free.any(), jnp.where(free, coordinates, 0), design.scales * coordinates)
    slope = dot(step, coordinates)
    length = jnp.where(slope > 0, jnp.maximum(margin, 0) / slope, 0)
    return divergences.min(), parameter - length * dot(step, design.transform)


def instant_furthest(fit: Fit, goal: Best) -> tuple[Array, Array]:
    """The correct answer whose divergence is largest, and that divergence. Greedy wins ties."""
    frame, values = fit.frame, fit.values
    greedy = values.argmax()
    if len(values) * frame.answers.size <= _ALL_PAIRS_TERMS:
        # A wrong answer has divergence 0, so it needs no mask.
        margins = goal.margin(values[:, None], values[None, :])
        norms = fit.answer_norms(frame.answers[:, None] - goal.discount(frame.answers)[None, :])
        divergences = jnp.where(frame.rivals, _divergences(margins, norms), jnp.inf).min(1)
        largest = divergences.max()
        return jnp.where(divergences[greedy] == largest, greedy, divergences.argmax()), largest

    def divergence(answer: Array) -> Array:
        return _against_rivals(fit, goal, values, answer)[0].min()

    # The greedy answer g is a rival of each other x, so it gives each of them a ceiling.
    divergences, norms = _against_rivals(fit, goal, values, greedy)
    if goal.multiplicative:
        # With k = 1 − ε, the triangle inequality gives k |x − kg| ≥ |g − kx| − (1 − k²) |g|.
        keep, length = 1 - goal.epsilon, jnp.sqrt(fit.answer_norms(frame.answers[greedy]))
        least = jnp.sqrt(norms) - (1 - keep**2) * length
        norms = jnp.where(least > 0, least * (1 / keep), 0) ** 2
    ceilings = _divergences(goal.margin(values, values[greedy]), norms)
    first = greedy, divergences.min()
    return search_answers(divergence, first, jnp.where(frame.rivals_of(greedy), ceilings, 0))


def search_answers(
    divergence: Callable[[Array], Array], first: tuple[Array, Array], ceilings: Array
) -> tuple[Array, Array]:
    """Maximises `divergence` from a `first` answer and value, skipping too low ceilings."""

    def try_highest(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        answer, largest, highest, ceilings = carry
        candidate = ceilings.argmax().astype(answer.dtype)
        value = divergence(candidate)
        better = (highest > jnp.maximum(largest, 0)) & ~(value <= largest)
        ceilings = jnp.minimum(
            ceilings, jnp.where(jnp.arange(len(ceilings)) == candidate, 0, jnp.inf)
        )
        best = jnp.where(better, candidate, answer), jnp.where(better, value, largest)
        return *best, ceilings.max(), ceilings

    start = *first, ceilings.max(), ceilings
    return loop_until_settled(
        lambda carry: carry[2] > jnp.maximum(carry[1], 0), try_highest, start
    )[:2]
