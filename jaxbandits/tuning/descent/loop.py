"""Gradient descent on the stopping time, with the error held at its aim by the height.

Raising a threshold trades pulls for errors at a rate that the objective can measure. That rate is
the constraint's Lagrange multiplier, so there is no penalty weight to choose.
"""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxbandits.numerics.tracing.programs import Program


def checked_optimizer(optimizer: Any, learning_rate: float, steps: int) -> Any:
    """By default Adam, with a rate that decays to 0."""
    if optimizer is None:
        optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, max(steps, 1)))
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must be one of optax's, such as adam(0.05); got {optimizer!r:.60}"
        )
    return optax.with_extra_args_support(optimizer)


def first_state(optimizer: Any, parameters: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        state = optimizer.init(parameters)
    if _parts(state, optax.LookaheadState):
        raise TypeError(
            "optimizer cannot be optax.lookahead, which needs a slow copy of what is tuned; give "
            "the optimiser that it wraps"
        )
    return state


def reached(parameters: Any, state: Any) -> Any:
    """The result of a descent. A schedule-free optimiser steps from a point beside it."""
    for part in _parts(state, optax.contrib.ScheduleFreeState):
        if len({jax.tree.structure(x) for x in (part.z, parameters)}) > 1:
            raise TypeError("a schedule-free optimizer must serve all that is tuned, or none of it")
        return optax.contrib.schedule_free_eval_params(part, parameters)
    return parameters


def _parts(state: Any, kind: type) -> list[Any]:
    return [x for x in jax.tree.leaves(state, lambda x: isinstance(x, kind)) if isinstance(x, kind)]


def improve(optimizer: Any, loss: Callable[[Any], Array], parameters: Any, state: Any) -> Any:
    """The parameters and the optimiser's state after one step. Line searches get what they need."""
    value, grad = jax.value_and_grad(loss)(parameters)
    updates, state = optimizer.update(
        grad, state, parameters, value=value, grad=grad, value_fn=loss
    )
    return optax.apply_updates(parameters, updates), state


def require_no_divergence(parameters: Any, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(parameters)):
        raise FloatingPointError(
            f"the fit gave NaN or infinity at step {step}; lower the optimizer's learning rate, or "
            "check that what is fitted has finite values and derivatives"
        )


def descend(
    objective: Any, parameters: Any, heights: Array, optimizer: Any, steps: int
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

    state, times = first_state(optimizer, parameters), np.empty(steps)
    for step in range(steps):
        model = objective.near(parameters, heights, step)
        parameters, state, heights, times[step] = advance(model, parameters, heights, state)
        require_no_divergence((parameters, heights), step + 1)
    return reached(parameters, state), times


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
