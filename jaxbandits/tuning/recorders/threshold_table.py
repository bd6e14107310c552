"""A threshold as a table over the total pulls, and whether such a table tells all about it."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.simulation.task import Task


def _even_pulls(times: Array, num_arms: int) -> Array:
    first = jnp.arange(num_arms, dtype=jnp.int32)[None, :] < times[:, None] % num_arms
    return times[:, None] // num_arms + first.astype(jnp.int32)


def _levels_at(task: Task, pulls: Array) -> Array:
    """The threshold at each row of pulls, as (instance, delta, row)."""

    def on_instance(bandit: BaseBandit) -> Array:
        level = functools.partial(task.strategy.level, problem=bandit.problem, goal=task.goal)
        levels = jnp.reshape(task.log_inverse_delta, -1)
        return jax.vmap(jax.vmap(level, (0, None)), (None, 0))(pulls, levels)

    if task.bandit.batch_shape:
        return lax.map(on_instance, task.bandit)
    return on_instance(task.bandit)[None]


def tabulate(task: Task, times: Array) -> Array:
    """The task's threshold as (instance, delta, time), when the arms are pulled in turn."""
    return _levels_at(task, _even_pulls(times, task.bandit.problem.num_arms))


def heights(task: Task, times: Numeric) -> np.ndarray:
    """`tabulate` from Python, and also for a rule that builds the threshold into its evidence."""
    task = task.replace(strategy=dataclasses.replace(task.strategy, stopping="glr"))
    return np.asarray(_compiled(task, np.asarray(times).astype(np.int32)))


_compiled = Program(tabulate, small=True)


def ignores_split(task: Task, times: Array, levels: Array, opens_evenly: Array) -> Array:
    """Whether the threshold keeps the `levels` of `tabulate` when the pulls are shared unevenly.

    At each time it tries all spare pulls on one arm, and then on two, with the arms taking turns.
    """
    size = task.bandit.problem.num_arms
    opening = jnp.where(opens_evenly, jnp.minimum(times, size), 0)
    spare = times - opening

    def pulls_of(turns: Array, amount: Array) -> Array:
        return jax.nn.one_hot(turns % size, size, dtype=jnp.int32) * amount[:, None]

    def unchanged(moved: Array) -> Array:
        pulls = pulls_of(times, spare - moved) + pulls_of(times // size, moved)
        other = _levels_at(task, pulls + _even_pulls(opening, size)[:, ::-1])
        return ((other == levels) | (abs(other - levels) <= _rounding(levels))).all()

    return unchanged(jnp.zeros_like(spare)) & unchanged(spare // 3)


def falls_at_most(levels: Array, fall: Array) -> Array:
    """Whether no level is further than `fall` below an earlier one."""
    peaks = lax.associative_scan(jnp.maximum, levels, axis=levels.ndim - 1)
    return ((levels == peaks) | (peaks - levels <= fall + _rounding(levels))).all()


def _rounding(levels: Array) -> Array:
    return 8 * jnp.finfo(levels.dtype).eps * jnp.where(jnp.isfinite(levels), levels, 0)
