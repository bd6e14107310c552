"""The instances that a threshold is tried on, and the count of what happens on each."""

import contextlib
import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxbandits.goals import Goal, log_inverse
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit
from jaxbandits.numerics.tracing.checks import blaming, require, require_scalar
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    cast_numbers,
    given_dtype,
    is_traced,
    unstack,
)
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation.batch import RunRange, checked_key, require_intact
from jaxbandits.simulation.identification import identification_runs
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.defaults import checked_threshold
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import AnyThreshold

# The runs, and the counts of pulls, that one call to the engine may hold. They bound its memory.
_MOST_RUNS, _MOST_COUNTS = 2**15, 2**22
# The instances that stand for a function's, and the most that it draws for one call.
DRAWN, _MOST_DRAWN = 64, 5000

# One instance, a stack, a dict of either, or a function that draws one of the first two from a key.
Instances = BaseBandit | Mapping[str, BaseBandit] | Callable[[Array], BaseBandit]


def stream(key: Array, *labels: Any) -> Array:
    """A key for one purpose. Keys with different labels give disjoint random streams."""
    key = checked_key(key)
    for label in labels:
        key = jax.random.fold_in(key, np.uint32(zlib.crc32(f"tuning {label}".encode())))
    return key


def generator(key: Array) -> np.random.Generator:
    """Random numbers for the choices made in Python."""
    return np.random.default_rng(np.asarray(jax.random.bits(key, (4,), np.uint32)))


def on_each(bandit: Instances, function: Callable[[Any], Any]) -> dict[str, Any]:
    """`function` of each bandit or stack by name. One without a name gets the empty one."""
    named, found = bandit if isinstance(bandit, Mapping) else {"": bandit}, {}
    if not named or not all(isinstance(name, str) for name in named):
        raise ValueError('a dict of instances must map names to bandits, such as {"hard": bandit}')
    for name, own in named.items():
        with blaming(f"on {name!r}") if name else contextlib.nullcontext():
            found[name] = function(own)
    return found


def some_instances(key: Array, instances: Instances, count: int = DRAWN) -> Any:
    """Those given, or a stack of `count` from a function that gives one or a stack for each key."""
    if not callable(instances):
        return instances
    parts: list[Any] = []
    while (missing := count - sum(map(len, parts))) > 0:
        drawn = instances(jax.random.fold_in(key, len(parts)))
        parts.append(as_stack(checked_bandit(drawn, given_dtype(drawn))[0])[:missing])
    try:
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    except ValueError:
        raise ValueError("the function must draw bandits of one kind and size") from None


def as_stack(bandit: BaseBandit) -> Any:
    return bandit if bandit.batch_shape else jax.tree.map(lambda x: np.asarray(x)[None], bandit)


def require_concrete(*arguments: Any) -> None:
    if is_traced(arguments):
        raise ValueError("this function steers its simulations from Python; call it outside jit")


def checked_share(name: str, value: Any, *, or_zero: bool = False) -> float:
    require_scalar(name, value)
    message = f"{name} must be {'at least' if or_zero else 'above'} 0 and below 1"
    require((value >= 0 if or_zero else value > 0) & (value < 1), message, got=value)
    return float(value)


def ignores_threshold(task: Task) -> bool:
    """Whether the pulls and the evidence are the same whatever the threshold."""
    return task.strategy.evidence_ignores_level and not task.rule.uses_threshold


class Tally(NamedTuple):
    """Sums over the runs, as (instance, delta)."""

    errors: np.ndarray
    cut_off: np.ndarray
    pulls: np.ndarray
    squared_pulls: np.ndarray

    @classmethod
    def joined(cls, tallies: list[Self], axis: int) -> Self:
        return cls(*np.concatenate(tallies, axis + 1))

    @property
    def failures(self) -> np.ndarray:
        """A run that was cut off might have gone on to err, so bounds count it as an error."""
        return self.errors + self.cut_off


def _sums(task: Task, result: Any, part: Any) -> np.ndarray:
    fields = result.stopping_time, result.stopped, result.correct
    time, stopped, correct = (np.asarray(field)[part] for field in fields)
    require_intact((time >= 0).all(), task.rule.name)
    time = time.astype(np.float64)
    return np.array([field.sum(0) for field in (stopped & ~correct, ~stopped, time, time**2)])


def _tally(key: Array, task: Task, runs: int, tile_width: int | None) -> Tally:
    """For one instance. The room for results is fixed, so one program serves any number."""
    task = task.replace(log_inverse_delta=task.log_inverse_delta.reshape(-1))
    deltas = len(task.log_inverse_delta)
    room = min(math.ceil(_MOST_COUNTS / (deltas * task.bandit.problem.num_arms)), _MOST_RUNS)
    sums = np.zeros((len(Tally._fields), deltas))
    for first in range(0, runs, room):
        wanted = min(room, runs - first)
        batch, _ = RunRange.checked(key, task, room, first, tile_width)
        result = identification_runs(task, batch.cut(room, 0, wanted))
        sums += _sums(task, result, np.s_[:wanted])
    return Tally(*sums[:, None])


@dataclasses.dataclass(frozen=True)
class InstanceSet:
    """One algorithm and goal on some `Instances`. All of it is checked.

    Of a function it holds a sample, and a tally has a new instance for each run, counted as one.
    """

    tasks: dict[str, Task]
    deltas: np.ndarray  # (deltas,), in float64
    shape: tuple[int, ...]  # of a result: ([instance,] [delta])
    tile_width: int | None
    draw: Callable[[Array, int], Task] | None = None

    @classmethod
    def checked(
        cls,
        key: Array,
        threshold: AnyThreshold | None,
        algorithm: Algorithm,
        bandit: Instances,
        goal: Goal,
        delta: Numeric,
        max_pulls: Numeric,
        tile_width: int | None,
        sample: int = DRAWN,
    ) -> Self:
        require_concrete(threshold, algorithm, bandit, goal, delta, max_pulls)
        log_inverse(delta, np.float64)
        deltas = np.asarray(delta, np.float64)

        def task_on(own: BaseBandit) -> Task:
            return Task.checked(algorithm, own, goal, delta, max_pulls, threshold=threshold)

        def draw(key: Array, count: int) -> Task:
            return task_on(some_instances(key, bandit, count))

        if callable(bandit):
            first = draw(stream(key, "instances"), sample)
            return cls({"": first}, deltas.reshape(-1), deltas.shape, tile_width, draw)
        tasks = on_each(bandit, task_on)
        count = sum(math.prod(task.bandit.batch_shape) for task in tasks.values())
        instances = (count,) if isinstance(bandit, Mapping) else tasks[""].bandit.batch_shape
        return cls(tasks, deltas.reshape(-1), (*instances, *deltas.shape), tile_width)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each instance; a member of a stack adds its index."""
        if self.draw:
            return ("average",)
        return tuple(
            name + "".join(f"[{number}]" for number in index)
            for name, task in self.tasks.items()
            for index in np.ndindex(task.bandit.batch_shape)
        )

    @property
    def first(self) -> Task:
        return next(iter(self.tasks.values()))

    def under(self, threshold: AnyThreshold, log_inverse_delta: Numeric = None) -> Self:
        """With another threshold, and with other values of ln(1/δ) if they are given."""

        def changed(task: Task) -> Task:
            problem, dtype = task.bandit.problem, task.log_inverse_delta.dtype
            own, _ = checked_threshold(threshold, task.strategy.use, problem, dtype, task.goal)
            if log_inverse_delta is not None:
                task = task.replace(log_inverse_delta=np.asarray(log_inverse_delta, dtype))
            return task.replace(strategy=dataclasses.replace(task.strategy, threshold=own))

        return self._with(changed)

    def judged_by(self, statistic: StoppingRule | None) -> Self:
        """With other numbers in a user's stopping rule, if there is one."""

        def changed(task: Task) -> Task:
            own = cast_numbers(statistic, task.log_inverse_delta.dtype)
            return task.replace(strategy=dataclasses.replace(task.strategy, stopping=own))

        return self if statistic is None else self._with(changed)

    def _with(self, changed: Callable[[Task], Task]) -> Self:
        return dataclasses.replace(self, tasks={x: changed(y) for x, y in self.tasks.items()})

    def each_of(self, runs: int) -> int:
        """The runs on each instance held. Those of a function share them."""
        return math.ceil(runs / len(self.first.bandit)) if self.draw else runs

    def stacked(self) -> Self:
        """With each single instance as a stack of one."""
        return self._with(lambda x: x.replace(bandit=as_stack(x.bandit), valid=x.valid.reshape(-1)))

    def each(self, key: Array) -> Iterator[tuple[Array, Task]]:
        """Each instance on its own, with a key that depends on its name and index."""
        for name, task in self.tasks.items():
            for number, index in enumerate(np.ndindex(task.bandit.batch_shape)):
                yield stream(key, name, number), unstack(task, index, task.axes())

    def tally(self, key: Array, runs: int) -> Tally:
        if not self.draw:
            return Tally.joined([_tally(*own, runs, self.tile_width) for own in self.each(key)], 0)
        # In parts of one size, which share a program.
        size, sums = math.ceil(runs / math.ceil(runs / _MOST_DRAWN)), []
        for first in range(0, runs, size):
            task = self.draw(stream(key, "instances", first), size).replace(
                strategy=self.first.strategy,
                log_inverse_delta=self.first.log_inverse_delta.reshape(-1),
            )
            batch, _ = RunRange.checked(stream(key, first), task, 1, 0, self.tile_width)
            sums.append(_sums(task, identification_runs(task, batch), np.s_[: runs - first, 0]))
        return Tally(*np.sum(sums, 0)[:, None])
