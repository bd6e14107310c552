"""Gradient descent on the stopping time, with the error held at its aim by the height.

Raising a threshold trades pulls for errors at a rate that the objective can measure. That rate is
the constraint's Lagrange multiplier, so there is no penalty weight to choose.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.tuning.calibrated import Calibrated
from jaxbandits.tuning.descent.loop import Optimizer, descend, improve, require_no_divergence


def learn_at_aims(
    objective: Any, optimizer: Optimizer, steps: int
) -> tuple[Calibrated, StoppingRule | None, np.ndarray, np.ndarray, Callable[[], float]]:
    """The threshold and statistic that meet the aims, the heights, the history and `saving`."""

    def settled(parameters: Any) -> tuple[float, Any, np.ndarray, Any]:
        scores = objective.at(parameters)
        heights, (log_times, _) = _find_heights(scores, objective.candidates.log_inverse_deltas)
        return float(log_times.mean()), parameters, heights, lambda rise: scores(heights + rise)

    first = objective.candidates
    log_time, parameters, heights, raised = settled(first.first_parameters())
    # Now that the length of a run is known, heights are measured halfway through one.
    typical = max(round(math.exp(log_time) / 2 / len(first.pulls)), 1)
    candidates = dataclasses.replace(first, pulls=np.full_like(first.pulls, typical))
    before, after = (own.threshold(parameters, heights).shifts for own in (first, candidates))
    objective, heights = objective._replace(candidates=candidates), heights + before - after

    best, history = (log_time, parameters, np.asarray(heights), raised), np.empty(0)
    if steps and jax.tree.leaves(parameters):
        parameters, history = _descend(objective, parameters, heights, optimizer, steps)
        # A noisy descent can end above where it began.
        best = min(best, settled(parameters), key=lambda each: each[0])
    _, parameters, heights, raised = best

    def saving() -> float:
        """The share of pulls that e times the errors would save. It may have to simulate."""
        slower, safer = np.subtract(raised(0.25), raised(-0.25)).mean(1)
        return float(max(slower / max(-safer, 0.125), 0))

    learned = candidates.threshold(parameters, heights), candidates.statistic_at(parameters)
    threshold, statistic = jax.tree.map(np.asarray, learned)
    return threshold, statistic, heights, history, saving


def _descend(
    objective: Any, parameters: Any, heights: Array, optimizer: Optimizer, steps: int
) -> tuple[Any, np.ndarray]:
    """The parameters reached, and before each step the mean stopping time at the aims."""

    @Program
    def advance(model: Any, parameters: Any, heights: Array, state: Any) -> Any:
        (log_time, excess), slopes = jax.linearize(model, parameters, heights)
        slower, safer = slopes(jax.tree.map(jnp.zeros_like, parameters), jnp.ones_like(heights))
        # The error falls by about a factor e for each unit of height. Noise may hide that.
        safer = jnp.minimum(safer, -0.25)
        price = jnp.maximum(-slower / safer, 0)

        def following(candidate: Any) -> Array:
            """The heights at which, to first order, the candidate errs as often as now."""
            move = jax.tree.map(jnp.subtract, candidate, parameters)
            return heights - jnp.clip(slopes(move, jnp.zeros_like(heights))[1] / safer, -3, 3)

        def loss(candidate: Any) -> Array:
            new_time, new_excess = model(candidate, following(candidate))
            return (new_time + price * (new_excess + (new_excess - excess) ** 2 / 2)).mean()

        improved, state = improve(optimizer, loss, parameters, state)
        corrected = following(improved) - jnp.clip(excess / safer, -1, 1)
        return improved, state, corrected, jnp.exp((log_time + price * excess).mean())

    def step(number: int, parameters: Any, state: Any) -> Any:
        nonlocal heights
        model = objective.near(parameters, heights, number)
        parameters, state, heights, time = advance(model, parameters, heights, state, code="fixed")
        require_no_divergence(heights, number + 1)
        return parameters, state, time

    return descend(step, parameters, optimizer, steps)


def _find_heights(
    scores: Callable[[np.ndarray], Array], heights: np.ndarray
) -> tuple[np.ndarray, Array]:
    """For each δ, the least height near a guess at which the error meets its aim; and the scores.

    It strides away from the guess until the aim lies between two heights, and then bisects.
    """
    low, high = np.full_like(heights, -np.inf), np.full_like(heights, np.inf)
    stride = 0.5
    while stride < 1000 and not (high - low < 0.02).all():
        safe = np.asarray(scores(heights))[1] <= 0
        low, high = np.where(safe, low, heights), np.where(safe, heights, high)
        bracketed = np.isfinite(high - low)
        strode = heights + np.where(safe, -stride, stride)
        heights = np.where(bracketed, (low + high) / 2, strode).astype(heights.dtype)
        stride *= 1 if bracketed.all() else 2
    return heights, scores(heights)
