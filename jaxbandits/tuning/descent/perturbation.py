"""Descent on some fields of a rule, by slopes that are estimated from simulations."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.tracing.pytrees import float_dtype
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.tuning.descent.loop import Optimizer, descend, improve, require_no_divergence
from jaxbandits.tuning.trials.instance_set import generator, stream

# The pairs of opposite draws behind each gradient.
_PAIRS = 2
_MOST_HALVINGS = 20


def tunable_fields(rule: Any) -> list[str]:
    fields = dataclasses.fields(rule) if dataclasses.is_dataclass(rule) else ()
    return [field.name for field in fields if not field.metadata.get("static")]


def require_fields(rule: SamplingRule, names: Sequence[str]) -> None:
    known = tunable_fields(rule)
    if not names or not set(names) <= set(known):
        raise ValueError(f"the constants of {type(rule).__name__} are {known}, got {list(names)}")


def _leaves_of(fields: dict[str, Any], names: Sequence[str]) -> list[Any]:
    """In the order of `names`, which is that of the entries of a point or of its slopes."""
    return jax.tree.leaves([fields[name] for name in names])


def fields_at(point: np.ndarray, like: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """A point's entries, in the shapes of the fields `like`. Single numbers become floats."""
    leaves, structure = jax.tree.flatten([like[name] for name in names])
    parts = np.split(point, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
    pairs = zip(parts, map(np.shape, leaves), strict=True)
    shaped = [part.reshape(shape) if shape else part.item() for part, shape in pairs]
    return dict(zip(names, jax.tree.unflatten(structure, shaped), strict=True))


def follow_slopes(
    estimate: Callable[[int, np.ndarray], tuple[float, np.ndarray]],
    start: dict[str, Any],
    optimizer: Optimizer,
    steps: int,
    confine: Callable[[int, np.ndarray, np.ndarray], np.ndarray] = lambda step, old, new: new,
) -> tuple[np.ndarray, np.ndarray]:
    """The points before each step and after the last, and the loss before each.

    `estimate(step, point)` gives a loss and the slopes of its logarithm, which have no units.
    """
    names, dtype = list(start), float_dtype()

    def typed(fields: dict[str, Any]) -> dict[str, Any]:
        return jax.tree.map(lambda leaf: np.asarray(leaf, dtype), fields)

    def point_of(fields: dict[str, Any]) -> np.ndarray:
        return np.concatenate([np.ravel(x) for x in _leaves_of(fields, names)], dtype=np.float64)

    @jax.jit
    def advance(fields: dict[str, Any], state: Any, slopes: Array) -> Any:
        def loss(candidate: dict[str, Any]) -> Array:
            moves = _leaves_of(jax.tree.map(jnp.subtract, candidate, fields), names)
            move = jnp.concatenate([x.ravel() for x in moves])
            # The loss as a share of today's, with a made-up curvature to stop a line search.
            return 1 + (slopes.astype(move.dtype) * move + move**2 / 2).sum()

        return improve(optimizer, loss, fields, state)

    path: list[np.ndarray] = []

    def visit(fields: dict[str, Any]) -> None:
        point = point_of(fields)
        path.append(confine(len(path) - 1, path[-1], point) if path else point)

    def step(number: int, fields: dict[str, Any], state: Any) -> Any:
        visit(fields)
        loss, slopes = estimate(number, path[-1])
        return *advance(typed(fields_at(path[-1], start, names)), state, slopes), loss

    last, losses = descend(step, jax.device_put(typed(start)), optimizer, steps)
    visit(last)
    return np.array(path), losses


def learn_constants(
    key: Array,
    losses_at: Callable[[Array, np.ndarray], np.ndarray],
    start: dict[str, Any],
    optimizer: Optimizer,
    steps: int,
    spread: float,
    allows: Callable[[np.ndarray], bool] = lambda point: True,
) -> tuple[np.ndarray, np.ndarray]:
    """`follow_slopes` for positive constants, on a log scale, from the losses at points alone.

    A point that the rule does not allow, such as a share above 1, is drawn back until it does.
    """
    random, dtype = generator(stream(key, "draws")), float_dtype()

    def confine(step: int, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            require_no_divergence(np.exp(new.astype(dtype)), step + 1)
        for _ in range(_MOST_HALVINGS):
            if allows(np.exp(new)):
                return new
            new = (old + new) / 2
        return old

    def estimate(step: int, centre: np.ndarray) -> tuple[float, np.ndarray]:
        """The score-function gradient of a normal law. Each draw's opposite is its baseline."""
        noise = random.normal(size=(_PAIRS, len(centre)))
        noise = np.concatenate([noise, -noise])
        points = np.exp([confine(step, centre, x) for x in centre + spread * noise])
        losses = losses_at(stream(key, step), points)
        return losses.mean(), losses @ noise / (len(noise) * spread * (losses.mean() or 1))

    logs = {
        name: jax.tree.map(lambda leaf: jnp.log(np.asarray(leaf, dtype)), value)
        for name, value in start.items()
    }
    path, losses = follow_slopes(estimate, logs, optimizer, steps, confine)
    return np.exp(path), losses
