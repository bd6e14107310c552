"""Whether a user's goal has the form that the package relies on."""

import functools
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import is_traced, namespace

if TYPE_CHECKING:
    from jaxbandits.goals.goal import Goal

# Each scale of values is tried with either sign, with positive values, and with negative ones.
_SCALES = (1e-3, 0.3, 3, 100, 1e6)


def require_affine(
    goal: "Goal", shape: tuple[int, ...], dtype: DTypeLike, values: Any = None
) -> Valid:
    """For a checked goal on values of a `shape`. A concrete goal is refused even under `jit`.

    The true `values`, if known, may have an answer that random ones never do.
    """
    name = type(goal).__name__
    draws = np.random.default_rng(0).uniform(-1, 1, (len(_SCALES), 4, 3, math.prod(shape)))
    signed = np.concatenate([draws, abs(draws[:, :1]), -abs(draws[:, 1:2])], 1)
    probes = (signed * np.reshape(_SCALES, (-1, 1, 1, 1))).reshape(-1, 3, *shape).astype(dtype)
    own = probes
    if values is not None:
        xp, values = namespace(values), values.reshape(-1, 1, *shape)
        chosen = np.linspace(0, len(values) - 1, len(probes)).astype(int)
        own = xp.concatenate([xp.asarray(values)[chosen], probes[:, 1:]], 1)
    traced = is_traced(own)
    try:
        with jax.ensure_compile_time_eval():
            affine = _is_affine(goal, np.concatenate([probes, probes if traced else own]))
    except (jax.errors.JAXTypeError, jax.errors.NonConcreteBooleanIndexError) as error:
        raise ValueError(
            f"{name} uses a traced value as a Python one or as a size. Use jnp.where in place of "
            "`if`, give inf for a piece that does not apply, and mark sizes with jb.static"
        ) from error
    valid = require(
        affine,
        f"{name}.margins must be affine in the values for each answer, and never NaN. Write a "
        "minimum as several pieces, a maximum as several rows of one piece, and a ratio as a "
        "difference; only the answer may decide which margins apply",
    )
    return valid & _is_affine(goal, own) if traced else valid


def trace_goal(goal: "Goal", values: Array) -> tuple[Array, Array, Array]:
    """Calls all of a user's goal, for an answer, its margins and the candidates."""
    name = type(goal).__name__
    answer, others = (jnp.asarray(x(values)) for x in (goal.answer, goal.candidates))
    if answer.dtype.kind not in "biu":
        raise ValueError(f"{name}.answer must give integers or booleans, got {answer.dtype}")
    if others.shape[1:] != answer.shape or others.ndim != answer.ndim + 1:
        raise ValueError(
            f"{name}.candidates must stack answers of shape {answer.shape}; got {others.shape}"
        )
    table = goal.table(values, answer)
    if table.ndim != 2 or not table.size:
        raise ValueError(f"{name}.margins must be (pieces,) or (pieces, rows); got {table.shape}")
    goal.pieces(values, answer).require_room()
    return answer, table, others


@functools.partial(Program, trace_users_code=lambda goal, x: trace_goal(goal, x[0, 0]), small=True)
def _is_affine(goal: "Goal", probes: Array) -> Array:
    goal, probes = jax.lax.stop_gradient((goal, probes))

    def along_a_line(probe: Array) -> Array:
        table = functools.partial(goal.table, answer=trace_goal(goal, probe[0])[0])
        line = jnp.stack([probe[1], probe[2], (3 * probe[1] + probe[2]) / 4, 0 * probe[1]])
        start, end, between, zero = jax.vmap(table)(line)
        slopes = jax.jvp(table, (probe[1],), (probe[2] - probe[1],))[1]
        sizes = jnp.nan_to_num(abs(start) + abs(end) + abs(zero), posinf=0).max()
        errors = abs((3 * start + end) / 4 - between) + abs(start + slopes - end)
        straight = errors <= 400 * jnp.finfo(start.dtype).eps * sizes
        return jnp.where(jnp.isinf(start), (start == end) & (start == between), straight).all()

    return jax.lax.map(along_a_line, probes).all()
