"""The engine: many runs of any algorithm, a tile of lanes at a time, with no lane left idle.

Each lane plays one run for a block of steps. A recorder then reads the block. Between blocks,
lanes whose runs have finished save their records and take the next runs.

Playing and recording are separate loops, so the arithmetic of a run does not depend on what is
recorded about it.

Runs with a horizon or a budget all have one length, so a tile's lanes share one clock, and what
depends only on the time is computed once for the tile.

The reward at step t of run r comes from Threefry at the counter (r, t), under a key derived from
the user's key and the instance. The rule's key for that step is a second such key plus (r, t).

Three things about the processor shape the rest. Tiles are not a power of two wide, or their rows
would evict each other from the cache. State is updated by adding zeros, since AMD processors are
slow to overwrite only some entries. And a simulation is compiled so that XLA does not split its
short loops among threads.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import over_lanes, select
from jaxbandits.numerics.lanes.rules import PRODUCT_LANES
from jaxbandits.numerics.lanes.values import Lanes, is_lanes
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric, under_trace
from jaxbandits.simulation.play import Block, RunSetup, changing_leaves, play_block

# Raise it whenever a key, an instance and a run give other random numbers: stores record it.
RANDOM_STREAMS = 2
# On a CPU, the lanes of a call that would leave at least half of a full tile empty.
NARROW = 32


def instance_keys(key: Array, numbers: Numeric) -> random.Words:
    """The keys of each instance's two streams, for rewards and for the rule: words (..., 2).

    Concrete ones are made on the host, which spares compiling three long kernels.
    """
    xp = jnp if under_trace(key, numbers) else np
    data, numbers = xp.asarray(jax.random.key_data(key))[..., None], xp.asarray(numbers)[..., None]
    # `jax.random.split` and `fold_in` use small counters, so these keys are never among theirs.
    counters = np.broadcast_to(np.array([-1, -2], np.int32), (*numbers.shape[:-1], 2))
    words = (xp.broadcast_to(data[..., x, :], counters.shape) for x in (0, -1))
    return random.threefry((next(words), next(words)), counters, numbers, xp=xp)


def tile_width_for(
    problem: BaseProblem, requested: Any, platform: str, jobs: float = math.inf
) -> int:
    """The lanes in a full tile. On CPU they depend only on the size of the problem.

    Other devices take the narrowest of up to three widths that holds all `jobs` runs at once.
    """
    if requested is not None:
        return whole_number("tile_width", requested, most=2**24)
    size = problem.step_size

    def power_of_two(budget: int, least: int, most: int) -> int:
        return min(max(2 ** round(math.log2(budget / size)), least), most)

    if platform != "cpu":
        full = power_of_two(2**22, 256, 2**15)  # enough lanes to fill the device
        return next((x for x in (max(full // 128, 32), full // 8) if x >= jobs), full)
    # A tile should stay in cache, where rows a large power of two apart would evict each other.
    # The compiler's loops take 64 lanes at a time, and a rest would need code of its own.
    width = power_of_two(2**15, 32, 512)
    return min(width + 64 if width >= 128 else width, problem.most_lanes)


def first_lane(tree: object) -> Any:
    return jax.tree.map(lambda x: x.array[..., 0] if is_lanes(x) else x, tree, is_leaf=is_lanes)


class _Run(NamedTuple):
    """All that changes in a run."""

    time: Any
    moving: list[Array]
    record: Any


class Instances(NamedTuple):
    """The instances of a simulation, and the steps of a tile of runs on them."""

    size: int
    tree: RunSetup  # with `Lanes` where instances differ; the rest is shared by all lanes
    changing: list[bool]
    rounds_as: int = 0  # the width of the tile whose rounding a narrower one has to match

    @classmethod
    def of(cls, build: Callable[..., RunSetup], arguments: Any, axes: Any) -> Self:
        """From `build(*arguments)`, mapped over a stack by the `in_axes` given, if any."""
        if axes is None:
            tree = build(*arguments)
            return cls(1, tree, changing_leaves(tree))

        def marked(axis: int | None, part: Any) -> Any:
            return (
                part
                if axis is None
                else jax.tree.map(lambda x: Lanes(jnp.moveaxis(x, 0, -1)), part)
            )

        arguments = jax.tree.map(marked, axes, arguments, is_leaf=lambda axis: axis is None)
        size = next(filter(is_lanes, jax.tree.leaves(arguments, is_lanes))).array.shape[-1]
        tree = over_lanes(build, size, keep_shared=True)(*arguments)
        return cls(size, tree, changing_leaves(first_lane(tree)))

    def load(self, indices: Array) -> tuple[RunSetup, _Run]:
        """The instance of each lane, and a fresh run on it."""

        def fresh(instance: RunSetup) -> _Run:
            pairs = zip(jax.tree.leaves(instance.state), self.changing, strict=True)
            moving = [leaf for leaf, changes in pairs if changes]
            return _Run(instance.state.time, moving, instance.recorder.start())

        tile = jax.tree.map(
            lambda x: Lanes(x.array[..., indices]) if is_lanes(x) else x,
            self.tree,
            is_leaf=is_lanes,
        )
        return tile, over_lanes(fresh, len(indices))(tile)

    def advance(self, tile: RunSetup, numbers: Array, runs: _Run) -> tuple[_Run, Array, Block]:
        """Each lane's run after one more block, whether it has finished, and the block."""

        def one(instance: RunSetup, number: Array, run: _Run) -> tuple[_Run, Array, Block]:
            moving, block = play_block(instance, number, run.time, run.moving, self.changing)
            record = instance.recorder.observe(run.record, block)
            time = run.time + block.length
            return _Run(time, moving, record), instance.recorder.finished(record), block

        with PRODUCT_LANES(self.rounds_as):
            runs, finished, block = over_lanes(one, len(numbers))(tile, Lanes(numbers), runs)
        return runs, finished.array, block


class Jobs(NamedTuple):
    """A stretch of the list that has `each` runs on each instance in turn. All may be traced."""

    each: Any
    first: Any
    count: Any

    def at(self, places: Array, instances: int) -> tuple[Array, Array]:
        """The instance of each job of the stretch, and its place among that instance's runs."""
        jobs, each = self.first + places, jnp.int32(self.each)
        index, run = lax.div(jobs, each), lax.rem(jobs, each)
        return jnp.minimum(index, instances - 1), run.astype(jnp.uint32)


def simulate(instances: Instances, jobs: Jobs, room: int, first_run: Array, width: int) -> Any:
    """The final record of each job, along a first axis of length `room`."""
    end = jobs.count

    def load(job: Array) -> tuple[RunSetup, _Run]:
        return instances.load(jobs.at(job, instances.size)[0])

    def until_some_finish(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        job, finished, lanes, next_job, records = carry
        tile, fresh = load(job)
        numbers, busy = first_run + jobs.at(job, instances.size)[1], job < end
        lanes, finished = lax.while_loop(
            lambda carry: ~(carry[1] & busy).any(),
            lambda carry: instances.advance(tile, numbers, carry[0])[:2],
            (select(finished, fresh, lanes), jnp.zeros(width, bool)),
        )
        done = finished & busy
        records = _saved(records, jnp.where(done, job, room), lanes.record)
        taken = _running_count(done)
        job = jnp.where(done, next_job + taken - 1, job)
        return job, finished, lanes, next_job + taken[-1], records

    job = jnp.arange(width, dtype=jnp.int32)
    _, lanes = load(job)
    start = job, jnp.zeros(width, bool), lanes, jnp.int32(width), _blank(lanes.record, room)
    # Each finished job is replaced by one more, so `next_job` counts them.
    return lax.while_loop(lambda carry: carry[3] - width < end, until_some_finish, start)[-1]


def _in_tiles(
    play: Callable[..., Any],
    instances: Instances,
    jobs: Jobs,
    room: int,
    first_run: Array,
    width: int,
) -> Any:
    """`simulate` for runs of one length. `play` gives the records of a whole tile of them."""

    def whole_tile(number: Array, records: Any) -> Any:
        job = number * width + jnp.arange(width, dtype=jnp.int32)
        index, run = jobs.at(job, instances.size)
        return _saved(records, job, play(instances, *instances.load(index), first_run + run))

    blank = _blank(instances.load(jnp.zeros(width, jnp.int32))[1].record, room)
    return lax.fori_loop(jnp.int32(0), jnp.int32(-(-jobs.count // width)), whole_tile, blank)


def _in_step(instances: Instances, tile: RunSetup, fresh: _Run, numbers: Array) -> Any:
    """Lanes share the time, and all that depends on it alone."""

    def block(carry: tuple[_Run, Array]) -> tuple[_Run, Array]:
        lanes, finished, _ = instances.advance(tile, numbers, carry[0])
        return lanes._replace(time=lanes.time.array[0]), finished.all()

    start = fresh._replace(time=jnp.int32(0)), jnp.array(False)
    return lax.while_loop(lambda carry: ~carry[1], block, start)[0].record


def _at_once(instances: Instances, tile: RunSetup, fresh: _Run, numbers: Array) -> Any:
    """For runs that their recorder can `play` from start to end, with no steps."""
    play = over_lanes(lambda setup, number: setup.recorder.play(setup, number), len(numbers))
    with PRODUCT_LANES(instances.rounds_as):
        return play(tile, Lanes(numbers))


simulate_in_step = functools.partial(_in_tiles, _in_step)
simulate_whole = functools.partial(_in_tiles, _at_once)


def _running_count(flags: Array) -> Array:
    """`jnp.cumsum`, as two matrix products, which need no compiling. Exact up to 2^24 flags."""
    side = math.isqrt(len(flags) - 1) + 1
    square = jnp.pad(flags, (0, side**2 - len(flags))).reshape(side, side).astype(jnp.float32)
    within = dot(square, np.tri(side, dtype=np.float32).T)
    before = dot(np.tri(side, k=-1, dtype=np.float32), within)[:, -1:]
    return (before + within).reshape(-1)[: len(flags)].astype(jnp.int32)


def _blank(record: Any, room: int) -> Any:
    return jax.tree.map(
        lambda x: jnp.zeros((room, *x.array.shape[:-1]), x.array.dtype), record, is_leaf=is_lanes
    )


def _saved(records: Any, slots: Array, record: Any) -> Any:
    """`records` with each lane's `record` in its slot. A slot past the end is dropped."""

    def save(saved: Array, new: Lanes) -> Array:
        return saved.at[slots].set(jnp.moveaxis(new.array, -1, 0), mode="drop")

    return jax.tree.map(save, records, record)
