"""Which runs to make, and how: the arguments that every simulation shares."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.checks import Valid, require, require_scalar, whole_number
from jaxbandits.numerics.lanes import one_at_a_time
from jaxbandits.numerics.programs import Program
from jaxbandits.numerics.pytrees import is_traced, pytree, static
from jaxbandits.simulation import engine
from jaxbandits.simulation.play import Instance

T = TypeVar("T")

# Counts are int32, and a run's last block may go past its end.
MOST_PULLS = 2 * 10**9


@pytree
class Batch:
    """Runs `first_run` to `first_run + runs − 1` on each instance, `width` at a time."""

    key: Array
    instance_numbers: Any  # () or (instances,); each number has its own random streams
    first_run: Array
    runs: int = static()
    width: int = static()
    wanted: Any = None  # how many of the runs to make, so that one program serves any number

    @classmethod
    def checked(
        cls, key: Any, task: Any, runs: Any, first_run: Any, tile_width: Any
    ) -> tuple[Self, Valid]:
        shape = task.bandit.batch_shape
        runs = whole_number("runs", runs, most=2**30 // int(np.prod(shape)))
        first_run, valid = checked_count("first_run", first_run, np.uint32, 0, 2**31 - 1)
        numbers = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
        width = engine.tile_width_for(task.bandit.problem, tile_width)
        return cls(checked_key(key), numbers, first_run, runs, width), valid

    def instances(self, task: Any) -> engine.Instances:
        """What the runs start from. The task has `instance(key)`, and `axes()` for a stack."""

        def build(task: Any, number: Array) -> Instance:
            return task.instance(engine.instance_key(self.key, number))

        axes = (task.axes(), 0) if self.instance_numbers.ndim else None
        return engine.Instances.of(build, (task, self.instance_numbers), axes)

    def simulate(self, task: Any, *, one_length: bool = False) -> Any:
        """The final record of each run, with axes ([instance,] run, ...)."""
        simulate = engine.simulate_in_step if one_length else engine.simulate
        records = simulate(self.instances(task), self.runs, self.first_run, self.width, self.wanted)
        shape = (*self.instance_numbers.shape, self.runs)
        return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), records)


def checked_key(key: Any) -> Array:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and shape == ():
        return key
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key)
    got = repr(key) if shape is None else f"an array of {dtype} with shape {shape}"
    raise TypeError(f"key must be one JAX random key, such as jax.random.key(0); got {got:.60}")


def checked_count(name: str, value: Any, dtype: Any, least: int, most: int) -> tuple[Any, Valid]:
    """A whole number that sets no size, so that it may be traced."""
    if not is_traced(value):
        return np.asarray(whole_number(name, value, least=least, most=most), dtype), True
    require_scalar(name, value)
    return value.astype(dtype), require((value >= least) & (value <= most), name)


def require_intact(intact: Any, name: str) -> None:
    """Outside jit the input has been checked, so a run that could not be made is an error."""
    if not is_traced(intact) and not intact:
        raise FloatingPointError(
            f"{name} or its threshold gave NaN, or an arm or an answer that does not exist, or "
            "changed more of the state than its memory, in some run; jb.check_rule can tell which. "
            "If the numbers are extreme, rescale them or use float64"
        )


def simulation(function: Callable[..., Any]) -> Program:
    """Compiles a simulation, which on CPU keeps to one core, where its tile stays in cache."""
    # Handing parts of such short loops to other threads doubles the time that they take.
    unsplit = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return Program(functools.wraps(function)(one_at_a_time(function)), options=unsplit)


def warn_of_derivatives(task: T, name: str) -> T:
    """The task as it is. Simulated outcomes are piecewise constant, so their derivatives are 0."""

    @jax.custom_jvp
    def watched(leaf: Array) -> Array:
        return leaf

    @watched.defjvp
    def watched_jvp(primals: Any, tangents: Any) -> Any:
        warnings.warn(
            f"the derivatives of {name} are all 0, since its outcomes move only in steps. Use "
            "jb.characteristic_time, jb.tuning.smooth_estimates or jb.tuning.tune_policy; or "
            "jax.lax.stop_gradient on its arguments, if 0 is what you want",
            stacklevel=1,
        )
        return primals[0], tangents[0]

    def watch(leaf: Any) -> Any:
        return (
            watched(leaf) if is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating) else leaf
        )

    return jax.tree.map(watch, task)
