"""The one loop of gradient descent, under any optimiser of optax."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
import optax
from jax import Array

from jaxbandits.numerics.tracing.pytrees import Numeric

T = TypeVar("T")
Optimizer: TypeAlias = optax.GradientTransformation


def checked_optimizer(optimizer: Optimizer | None, learning_rate: float, steps: int) -> Optimizer:
    """By default Adam, with a rate that decays to 0."""
    if optimizer is None:
        optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, max(steps, 1)))
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(
            f"optimizer must be one of optax's, such as adam(0.05); got {optimizer!r:.60}"
        )
    return optax.with_extra_args_support(optimizer)


def _first_state(optimizer: Optimizer, parameters: T) -> Any:
    with warnings.catch_warnings(action="ignore"):
        state = optimizer.init(parameters)
    if _parts(state, optax.LookaheadState):
        raise TypeError(
            "optimizer cannot be optax.lookahead, which needs a slow copy of what is tuned; give "
            "the optimiser that it wraps"
        )
    return state


def _reached(parameters: T, state: optax.OptState) -> Any:
    """The result of a descent. A schedule-free optimiser steps from a point beside it."""
    for part in _parts(state, optax.contrib.ScheduleFreeState):
        if len({jax.tree.structure(x) for x in (part.z, parameters)}) > 1:
            raise TypeError("a schedule-free optimizer must serve all that is tuned, or none of it")
        return optax.contrib.schedule_free_eval_params(part, parameters)
    return parameters


def _parts(state: optax.OptState, kind: type) -> list[Any]:
    return [x for x in jax.tree.leaves(state, lambda x: isinstance(x, kind)) if isinstance(x, kind)]


def improve(
    optimizer: Optimizer, loss: Callable[[Any], Array], parameters: T, state: optax.OptState
) -> Any:
    """The parameters and the optimiser's state after one step. Line searches get what they need."""
    value, grad = jax.value_and_grad(loss)(parameters)
    updates, state = optimizer.update(
        grad, state, parameters, value=value, grad=grad, value_fn=loss
    )
    return optax.apply_updates(parameters, updates), state


def require_no_divergence(parameters: T, step: int) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(parameters)):
        raise FloatingPointError(
            f"the fit gave NaN or infinity at step {step}; lower the optimizer's learning rate, or "
            "check that what is fitted has finite values and derivatives"
        )


def descend(
    step: Callable[[int, T, optax.OptState], tuple[T, optax.OptState, Numeric]],
    parameters: T,
    optimizer: Optimizer,
    steps: int,
) -> tuple[T, np.ndarray]:
    """The parameters reached, and the loss before each step. A step is given its number."""
    state, losses = _first_state(optimizer, parameters), np.empty(steps)
    for number in range(steps):
        parameters, state, losses[number] = step(number, parameters, state)
        require_no_divergence(parameters, number + 1)
    return _reached(parameters, state), losses
