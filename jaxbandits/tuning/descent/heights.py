"""Gradient descent on the stopping time, with the error held at its aim by the height.

Raising a threshold trades pulls for errors at a rate that the objective can measure. That rate is
the constraint's Lagrange multiplier, so there is no penalty weight to choose.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.tuning.descent.loop import Optimizer, descend, improve, require_no_divergence


def descend_at_aims(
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


def find_heights(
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
