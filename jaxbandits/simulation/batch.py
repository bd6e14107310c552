"""Which runs to make, and how: the arguments that every simulation shares."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics import random
from jaxbandits.numerics.cores import cores_for, on_cores
from jaxbandits.numerics.lanes import on_cpu, one_at_a_time
from jaxbandits.numerics.tracing.checks import Valid, require, require_scalar, whole_number
from jaxbandits.numerics.tracing.platforms import platform_of
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced, pytree, static, under_trace
from jaxbandits.simulation import engine
from jaxbandits.simulation.play import RunSetup

if TYPE_CHECKING:
    from jaxbandits.simulation.task import Task

# Counts are int32, and a run's last block may go past its end.
MOST_PULLS = 2 * 10**9
# The most that one call of a compiled program holds in results, unless one tile takes more.
_PIECE_BYTES, _DEVICE_PIECE_BYTES = 2**25, 2**30

COMPILER_OPTIONS = {
    # Handing parts of such short loops to other threads doubles the time that they take.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # Left alone, the compiler uses half of each AVX-512 register. Long sums then round otherwise.
    "xla_cpu_prefer_vector_width": 512,
}


@pytree
class RunRange:
    """Runs `first_run` to `first_run + runs − 1` on each instance, `width` at a time.

    A `chunk` makes only a stretch of them, and `runs` is then the room for its results, which
    have one axis. So one program serves any number of runs.
    """

    keys: Any  # the `instance_keys` of one instance, or of each
    first_run: Numeric
    runs: int = static()
    widths: tuple[int, int] = static()  # on CPU, and on other devices
    chunk: engine.Jobs | None = None
    varied: tuple[str, ...] = static(default=())  # what else of the task differs between instances
    rounds_as: int = static(default=0)  # on CPU, the full tile that a narrow one stands for

    @classmethod
    def checked(
        cls, key: Array, task: "Task", runs: int, first_run: Numeric, tile_width: int | None
    ) -> tuple[Self, Valid]:
        shape = task.bandit.batch_shape
        size = math.prod(shape)
        runs = whole_number("runs", runs, most=2**30 // size)
        first_run, valid = checked_count("first_run", first_run, np.uint32, 0, 2**31 - 1)
        keys = engine.instance_keys(
            checked_key(key), np.arange(size, dtype=np.uint32).reshape(shape)
        )
        cpu, other = (
            engine.tile_width_for(task.bandit.problem, tile_width, platform, size * runs)
            for platform in ("cpu", "gpu")
        )
        whole = cls(keys, first_run, runs, (cpu, other))
        if tile_width is not None or not max(size * runs, engine.NARROW) <= cpu // 2:
            return whole, valid
        return dataclasses.replace(whole, widths=(engine.NARROW, other), rounds_as=cpu), valid

    @property
    def width(self) -> int:
        """For the device that is being compiled for."""
        return self.widths[0 if on_cpu() else 1]

    @property
    def stack(self) -> tuple[int, ...]:
        return self.keys[0].shape[:-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The first axes of the results."""
        return (self.runs,) if self.chunk else (*self.stack, self.runs)

    @property
    def jobs(self) -> engine.Jobs:
        return self.chunk or engine.Jobs(self.runs, 0, math.prod(self.shape))

    def owners(self) -> Array:
        """The instance of each run, in a row."""
        places = jnp.arange(math.prod(self.shape), dtype=jnp.int32)
        return self.jobs.at(places, math.prod(self.stack))[0]

    def instances(self, task: "Task", added: "AddedRecorder | None" = None) -> engine.Instances:
        """What the runs start from."""

        def build(task: "Task", keys: random.Words, given: object) -> RunSetup:
            setup = task.instance(keys)
            return added.to(setup, task, given) if added else setup

        arguments = task, self.keys, added and added.given
        axes = (task.axes(*self.varied), 0, added and added.axis) if self.stack else None
        found = engine.Instances.of(build, arguments, axes)
        return found._replace(rounds_as=self.rounds_as if on_cpu() else 0)

    def simulate(self, task: "Task", added: "AddedRecorder | None" = None) -> Any:
        """The final record of each run, with `shape` for its first axes."""
        simulate, room = task.recorder.simulate, math.prod(self.shape)
        records = simulate(self.instances(task, added), self.jobs, room, self.first_run, self.width)
        return jax.tree.map(lambda leaf: leaf.reshape(*self.shape, *leaf.shape[1:]), records)

    def cut(self, room: int, first: int, count: int) -> Self:
        """The piece that makes `count` of this batch's runs."""
        chunk = engine.Jobs(*(np.int32(x) for x in (self.runs, first, count)))
        return dataclasses.replace(self, runs=room, chunk=chunk)


class AddedRecorder(NamedTuple):
    """One that goes around a task's own, and keeps more."""

    to: Callable[[RunSetup, "Task", Any], RunSetup]
    given: Any = None  # the last argument of that
    axis: int | None = None  # 0 if it differs between instances


def room_for(task: Any, width: int, platform: str) -> int:
    """The runs that a piece has room for: whole tiles, up to the task's `most_tiles`."""
    most = _PIECE_BYTES if platform == "cpu" else _DEVICE_PIECE_BYTES
    return width * max(min(task.most_tiles, most // (width * task.bytes_per_run)), 1)


def in_pieces(program: Program, task: Any, batch: RunRange, common: str) -> Any:
    """`program(task, batch)`, whose result has a value for each run in all fields but `common`.

    A concrete call is cut into pieces, which go to all cores and share one program.
    """
    if under_trace(task, batch):
        return program(task, batch)
    width = batch.widths[0 if (platform := platform_of(task, batch)) == "cpu" else 1]
    # Each piece sets up every instance, so it has room for a run on each.
    room = max(room_for(task, width, platform), -(-math.prod(batch.stack) // width) * width)
    total = math.prod(batch.shape)
    tiles = -(-total // width)
    cores = cores_for(task, batch) if tiles > 1 else 1
    count = min(-(-total // (room * cores)) * cores, tiles)
    ends = [min(tiles * index // count * width, total) for index in range(count + 1)]
    batch = dataclasses.replace(batch, widths=(width, width))
    compiled, fields = program.compiled(task, batch.cut(room, 0, 0)), dict[str, Any]()

    def make(part: tuple[int, int]) -> Any:
        first, end = part
        result = compiled(task, batch.cut(room, first, end - first))
        # On the host, since each size of slice would be one more program.
        for name, field in vars(result).items():
            if name != common and not isinstance(field, str):
                blank = np.empty((total, *field.shape[1:]), field.dtype)
                fields.setdefault(name, blank)[first:end] = np.asarray(field)[: end - first]
        return None if first else result

    result = on_cores(make, list(itertools.pairwise(ends)), cores)[0]
    sample = getattr(result, common)
    place = sample.sharding if sample.committed else None
    shaped = {name: x.reshape(*batch.shape, *x.shape[1:]) for name, x in fields.items()}
    return dataclasses.replace(result, **jax.device_put(shaped, place))


def checked_key(key: Array) -> Array:
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key) and shape == ():
        return key
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key)
    got = repr(key) if shape is None else f"an array of {dtype} with shape {shape}"
    raise TypeError(f"key must be one JAX random key, such as jax.random.key(0); got {got:.60}")


def checked_count(
    name: str, value: Any, dtype: DTypeLike, least: int, most: int
) -> tuple[Any, Valid]:
    """A whole number that sets no size, so that it may be traced."""
    if not is_traced(value):
        return np.asarray(whole_number(name, value, least=least, most=most), dtype), True
    require_scalar(name, value)
    return value.astype(dtype), require((value >= least) & (value <= most), name)


def require_intact(intact: Any, name: str) -> None:
    """Outside jit the input has been checked, so a run that could not be made is an error."""
    if not is_traced(intact) and not intact:
        raise FloatingPointError(
            f"{name} or its stopping rule or threshold gave NaN, or an arm or an answer that does "
            "not exist, or changed more of the state than its memory, in some run; jb.check_rule "
            "can tell which. "
            "A function given as rewards= must keep to what the model allows. If the numbers are "
            "extreme, rescale them or use float64"
        )


def simulation(function: Callable[..., Any]) -> Program:
    """Compiles a simulation, which on CPU keeps to one core, where its tile stays in cache."""
    return Program(functools.wraps(function)(one_at_a_time(function)), options=COMPILER_OPTIONS)


def refusing_derivatives(task: "Task", name: str) -> "Task":
    """The task as it is, unless a derivative is asked for.

    A run's own derivative would hold its pulls fixed, and so miss how a rule answers a change. For
    the regret in a gap it can have the opposite sign to the derivative of the mean.
    """

    @jax.custom_jvp
    def watched(leaf: Array) -> Array:
        return leaf

    @watched.defjvp
    def watched_jvp(primals: Any, tangents: Any) -> Any:
        raise ValueError(
            f"{name} has no derivatives, as a run's own would not be those of its mean. Use "
            "jb.characteristic_time, jb.tuning.smooth_estimates or jb.tuning.tune_policy; or for "
            "constant results, put jax.lax.stop_gradient on its arguments"
        )

    def watch(leaf: Any) -> Any:
        moves = is_traced(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)
        return watched(leaf) if moves else leaf

    return jax.tree.map(watch, task)
