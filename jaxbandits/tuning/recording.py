"""Simulate once, then try any number of thresholds on the same runs."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals import Goal, log_inverse
from jaxbandits.numerics.tracing.checks import require, require_scalar, whole_number
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, pytree, static
from jaxbandits.rules.strategy import Algorithm, as_strategy
from jaxbandits.simulation.batch import RunRange, require_intact
from jaxbandits.simulation.identification import identification_runs
from jaxbandits.simulation.stopping import CUT_OFF, INVALID
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.defaults import glr_threshold
from jaxbandits.stopping.thresholds import AnyThreshold
from jaxbandits.tuning.recorders.evidence_records import RecordFilter, record_evidence
from jaxbandits.tuning.recorders.threshold_table import falls_at_most, ignores_split, tabulate
from jaxbandits.tuning.trials.instance_set import (
    Instances,
    ignores_threshold,
    require_concrete,
    some_instances,
    stream,
)

# Unless asked for more, a recording keeps at most this many steps in all: 0.6 GB in float32.
_MOST_STEPS = 2**26
_FIRST_SIZE = 256


class Outcomes(NamedTuple):
    """The first three fields are those of `identify`, with axes ([instance,] run, [delta]).

    Attributes:
        replayed: Whether they were read from the recording, or had to be simulated afresh.
    """

    stopping_time: np.ndarray
    correct: np.ndarray
    stopped: np.ndarray
    replayed: bool


class Steps(NamedTuple):
    """The steps kept, as (instance, run, step), and two facts about each (instance, run)."""

    times: Array
    evidence: Array  # −inf after a run's last step
    correct: Array
    last: Array  # the index of the last step kept
    cut_off: Array  # whether the run was followed all the way to `max_pulls`


@pytree
class Recording:
    """Runs on which thresholds can be tried, made by `record`. It can be passed through `jit`."""

    _steps: Steps
    _task: Task
    _batch: RunRange
    _fall: Array
    _opens_evenly: Array
    _earliest: Array  # the first time at which any run had evidence
    _horizon: int = static()  # beyond the last time kept
    _recommend: str | None = static(default=None)  # as given, since its default is the threshold's

    @classmethod
    def of(cls, task: Task, wanted: RecordFilter, batch: RunRange, *, grow: bool = False) -> Self:
        """With `grow`, the runs are made again with more room if any of them needs it."""
        instances = math.prod(task.bandit.batch_shape)
        records = jax.device_get(record_evidence(task, wanted, batch))
        require_intact((records.outcome.status != INVALID).all(), task.rule.name)
        room = min(_power_of_two(records.found.max()), _MOST_STEPS // (instances * batch.runs))
        if grow and room > wanted.size:
            return cls.of(task, dataclasses.replace(wanted, size=room), batch)

        count = records.found.reshape(instances, batch.runs)
        times, evidence, correct = (field.reshape(*count.shape, -1) for field in records[:3])
        cut_off = (records.outcome.status.reshape(count.shape) == CUT_OFF) & (count <= wanted.size)
        steps = Steps(times, evidence, correct, count.clip(1, wanted.size) - 1, cut_off)
        horizon = _power_of_two(max(times.max() + 1, 1024))
        earliest = times[..., 0].min(where=count > 0, initial=horizon - 1)
        facts = wanted.fall, records.opens_evenly.all(), earliest
        return cls(jax.device_put(steps), task, batch, *facts, horizon)

    def evaluate(self, threshold: AnyThreshold, *, delta: Numeric) -> Outcomes:
        """What `identify` gives with this threshold and δ, and the recording's other arguments.

        It simulates nothing if the threshold is a non-decreasing function of the total pulls and
        stops every run within its recording. Any other threshold is simulated afresh.
        """
        require_concrete(self, threshold, delta)
        task = self._task_for(threshold, delta)
        levels, faithful = _table(self, task)
        fields = self._read(np.asarray(levels)) if faithful else None
        if fields is not None:
            shape = (*task.bandit.batch_shape, self._batch.runs, *task.log_inverse_delta.shape)
            time, correct, stopped = (field.reshape(shape) for field in fields)
            return Outcomes(time, correct, stopped, replayed=True)
        runs = identification_runs(task, self._batch)
        require_intact((runs.stopping_time >= 0).all(), task.rule.name)
        time, correct, stopped = jax.device_get((runs.stopping_time, runs.correct, runs.stopped))
        return Outcomes(time, correct, stopped, replayed=False)

    def _task_for(self, threshold: AnyThreshold, delta: Numeric) -> Task:
        task, (level, possible) = self._task, log_inverse(delta, self._fall.dtype)
        given = dataclasses.replace(task.strategy, threshold=threshold, recommend=self._recommend)
        strategy, suits = given.checked(task.bandit.problem, task.goal, level.dtype)
        valid = task.valid & possible & suits
        return task.replace(strategy=strategy, log_inverse_delta=level, valid=valid)

    def _times(self) -> Array:
        # A threshold need not be defined, or have a derivative, before there is any evidence.
        return jnp.maximum(jnp.arange(self._horizon, dtype=jnp.int32), self._earliest)

    def _has_evidence_of(self, task: Task) -> Any:
        own, recorded = (each.strategy.stopping_rule.behind_evidence for each in (task, self._task))
        if len({jax.tree.structure(own), jax.tree.structure(recorded)}) > 1:
            return False
        xp = namespace(own, recorded)
        return xp.array(jax.tree.leaves(jax.tree.map(xp.array_equal, own, recorded)), bool).all()

    def _is_faithful(self, task: Task, levels: Array) -> Array:
        """Whether the steps kept are all those at which the task's threshold could stop a run."""
        of_total = ignores_split(task, self._times(), levels, self._opens_evenly)
        same = self._has_evidence_of(task)
        return of_total & falls_at_most(levels, self._fall) & same & (levels >= 0).all()

    def _read(self, levels: np.ndarray) -> list[np.ndarray] | None:
        """The outcomes as (instance, run, delta), or None if some run outlasts its recording."""
        steps, runs = jax.device_get(self._steps), np.arange(self._batch.runs)
        shape = (len(levels), len(runs), levels.shape[1])
        time, correct, stopped = (np.empty(shape, kind) for kind in (np.int32, bool, bool))
        for instance, column in np.ndindex(levels.shape[:2]):
            times, at = steps.times[instance], np.s_[instance, :, column]
            above = steps.evidence[instance] > levels[instance, column][times]
            first = runs, above.argmax(1)
            stopped[at] = above[first]
            time[at] = np.where(above[first], times[first], self._task.max_pulls)
            correct[at] = above[first] & steps.correct[instance][first]
        return [time, correct, stopped] if (stopped | steps.cut_off[..., None]).all() else None


def record(
    key: Array,
    algorithm: Algorithm,
    bandit: Instances,
    goal: Goal,
    *,
    delta: Numeric,
    runs: int,
    threshold: AnyThreshold | None = None,
    fall: float = 0.0,
    steps: int | None = None,
    max_pulls: int = 1_000_000,
    tile_width: int | None = None,
) -> Recording:
    """Makes the runs of `identify`, and keeps the steps at which a lower threshold could stop them.

    Those are the steps with more evidence than any before. For each it keeps the time, the
    evidence and whether the recommendation was right.

    Args:
        key, algorithm, bandit, goal, runs, max_pulls, tile_width: As in `identify`. The rule's
            pulls must not depend on the threshold. A function in place of `bandit` draws 64.
        delta, threshold: Each run is followed until these stop it, at the smallest δ given, so give
            the highest threshold of interest. The default is the proven one for the GLR, whose
            evidence every threshold but `EValue` and `SelfNormalized` can replay.
        fall: How far below its earlier values a threshold may fall and still be replayed. More
            steps are then kept; `math.inf` keeps all that have evidence.
        steps: The most steps kept of each run. None makes room for all, up to 2²⁶ over all runs.

    Example:
        recording = jb.tuning.record(key, rule, many, goal, delta=0.01, runs=2000)
        recording.evaluate(jb.thresholds.LogLog(), delta=[0.1, 0.01]).stopping_time
    """
    require_concrete(key, algorithm, bandit, goal, delta, threshold, fall, max_pulls)
    log_inverse(delta, np.float64)
    bandit, delta = some_instances(stream(key, "instances"), bandit), np.min(delta)
    require_scalar("fall", fall)
    require(fall >= 0, "fall must be at least 0", got=fall)
    task = Task.checked(algorithm, bandit, goal, delta, max_pulls, threshold=threshold)
    if not ignores_threshold(task):
        raise ValueError(
            f"the runs of {task.rule.name} depend on the threshold, so they cannot be "
            "replayed; identify, audit and fit_threshold simulate each threshold afresh"
        )
    given = as_strategy(algorithm, threshold=threshold)
    if given.threshold is None and not given.statistic:
        threshold = glr_threshold(task.bandit.problem)
        task = Task.checked(algorithm, bandit, goal, delta, max_pulls, threshold=threshold)
    batch, _ = RunRange.checked(key, task, runs, 0, tile_width)
    room = max(_MOST_STEPS // (batch.runs * math.prod(task.bandit.batch_shape)), 1)
    size = min(_FIRST_SIZE, room) if steps is None else whole_number("steps", steps)
    made = Recording.of(task, RecordFilter.of(task, size, fall=fall), batch, grow=steps is None)
    return dataclasses.replace(made, _recommend=given.recommend)


@Program
def _table(recording: Recording, task: Task) -> tuple[Array, Array]:
    levels = tabulate(task, recording._times())
    return levels, recording._is_faithful(task, levels)


def _power_of_two(least: Any) -> int:
    """Sizes are rounded up, so that few programs compile."""
    return 2 ** int(max(least, 1) - 1).bit_length()
