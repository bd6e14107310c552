"""What a fit minimises, from recordings or, where there can be none, from new simulations.

Each takes a threshold's free parameters and its height for each δ. It gives two numbers for each δ:
the log of the mean stopping time, and the log of the error rate over its aim.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxbandits.goals import Goal
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    cast_numbers,
    floats_of,
    pytree,
    static,
    with_floats,
)
from jaxbandits.simulation.batch import RunRange
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.tuning.calibrated import Calibrated
from jaxbandits.tuning.json_values import THRESHOLDS
from jaxbandits.tuning.recorders.evidence_records import RecordFilter
from jaxbandits.tuning.recorders.threshold_table import tabulate
from jaxbandits.tuning.recording import Recording
from jaxbandits.tuning.smooth import smooth_means
from jaxbandits.tuning.trials.instance_set import InstanceSet, stream

# A fit thins its recordings to this many steps a run, however long the runs are.
_KEPT_STEPS = 48
# The half-widths of finite differences: in the parameters, and in the height.
_NUDGE, _LIFT = 0.2, 0.25


@pytree
class Candidates:
    """The thresholds of one form, and how their results are weighed.

    Each is shifted to a given height at some typical pulls, so that its parameters change only
    its shape. Otherwise a small step in them could move the error by orders of magnitude.
    """

    start: Any
    log_inverse_deltas: Array
    aims: Any  # the error rate aimed at, for each δ
    pulls: Any  # where the height is measured, on this problem and goal
    problem: Any
    goal: Any
    average: bool = static()
    statistic: StoppingRule | None = None  # a user's, where it stops the runs
    learn: tuple[str, ...] = static(default=("threshold",))

    def _least(self) -> int | None:
        """The library's thresholds have numbers above a limit, and are fitted on a log scale."""
        return self.start.least_parameter if type(self.start) in THRESHOLDS.values() else None

    def first_parameters(self) -> dict[str, Any]:
        """Each part's tree, with None in place of any leaf that is not floating-point."""
        parts = {"threshold": (self.start, self._least()), "stopping": (self.statistic, None)}
        return {name: floats_of(*parts[name]) for name in self.learn}

    def statistic_at(self, parameters: dict[str, Any]) -> StoppingRule | None:
        return with_floats(self.statistic, parameters.get("stopping"))

    def threshold(self, parameters: dict[str, Any], heights: Any) -> Calibrated:
        base = with_floats(self.start, parameters.get("threshold"), self._least())
        own = jax.vmap(lambda level: base(self.pulls, level, self.problem, self.goal))
        shifts = heights - own(self.log_inverse_deltas).astype(heights.dtype)
        return Calibrated(base, self.log_inverse_deltas, shifts)

    def ceilings(self) -> list[float]:
        """The heights to which runs may be recorded, in the order in which to try them."""
        return [(1.25 * float(self.log_inverse_deltas.max()) + 3.5) * 1.5**x for x in range(5)]

    def is_high_enough(self, error_rates: list[np.ndarray]) -> bool:
        errors = np.concatenate(error_rates)
        return (errors.mean() if self.average else errors.max()) <= self.aims.min() / 3

    def scores(self, times: Numeric, errors: Any, runs: int) -> Array:
        """The two numbers for each δ, from means as (instance, delta)."""
        error = errors.mean(0) if self.average else errors.max(0)
        # Keeps the logarithm finite when no run errs, well below any aim.
        floor = jnp.minimum(0.5 / runs, self.aims / 20)
        log_time = jnp.log(jnp.maximum(times.mean(0), 1))
        return jnp.stack([log_time, jnp.log((error + floor) / (self.aims + floor))])


class Replayed(NamedTuple):
    """Smooth estimates on recordings."""

    candidates: Candidates
    recordings: list[Recording]
    temperature: Any
    runs: Numeric

    @classmethod
    def of(
        cls,
        key: Array,
        instance_set: InstanceSet,
        candidates: Candidates,
        runs: int,
        temperature: float,
    ) -> Self:
        """Records up to a constant level that is well above any that the aims need."""
        each, width = instance_set.each_of(runs), instance_set.tile_width
        for ceiling in candidates.ceilings():
            recordings = []
            for name, task in instance_set.under(_constant, ceiling).tasks.items():
                batch, _ = RunRange.checked(stream(key, name), task, each, 0, width)
                wanted = RecordFilter.of(task, _KEPT_STEPS, spacing=ceiling / (_KEPT_STEPS - 2))
                recordings.append(Recording.of(task, wanted, batch))
            if candidates.is_high_enough([_last_error_rates(x) for x in recordings]):
                break
        return cls(candidates, recordings, np.asarray(temperature, candidates.aims.dtype), runs)

    def __call__(self, parameters: Any, heights: Array) -> Array:
        threshold, means, falls = self.candidates.threshold(parameters, heights), [], []
        for recording in self.recordings:
            table = tabulate(at_threshold(recording._task, threshold), recording._times())
            means.append(smooth_means(table, recording, self.temperature.astype(table.dtype)))
            falls.append(jax.nn.relu(table[..., :-1] - table[..., 1:]).sum(-1))
        times, errors = jnp.concatenate(means, 1)[:2]
        scores = self.candidates.scores(times, errors, self.runs)
        # A recording cannot show the errors made where a threshold falls, so falling is charged.
        return scores.at[0].add(jnp.concatenate(falls).mean(0)).astype(heights.dtype)

    def near(self, parameters: Any, heights: Array, step: int) -> Self:
        return self

    def at(self, parameters: Any) -> Callable[[Array], Array]:
        """The scores at any heights."""
        return compiled_at(self, parameters)


class _Linearised(NamedTuple):
    """The scores near one point, from finite differences."""

    parameters: Array
    heights: Array
    scores: Array
    direction: Array
    along: Array  # the scores' slopes in that direction
    by_height: Array

    def __call__(self, parameters: Any, heights: Array) -> Array:
        move = ravel_pytree(parameters)[0] - self.parameters
        change = self.along * (move * self.direction).sum()
        change += self.by_height * (heights - self.heights)[None, :]
        # The curvature is made up, to give a line search somewhere to stop.
        return (self.scores + change).at[0].add((move**2).sum() / 2)


class Simulated(NamedTuple):
    """Hard results, simulated for each candidate."""

    candidates: Candidates
    instance_set: InstanceSet
    key: Array
    runs: int

    def __call__(self, parameters: Any, heights: Any) -> Array:
        threshold = self.candidates.threshold(parameters, heights)
        instance_set = self.instance_set.judged_by(self.candidates.statistic_at(parameters))
        runs, levels = self.runs, threshold.log_inverse_deltas
        counts = instance_set.under(threshold, levels).tally(self.key, runs)
        return self.candidates.scores(counts.pulls / runs, counts.errors / runs, runs)

    def at(self, parameters: Any) -> Callable[[Array], Array]:
        return lambda heights: self(parameters, heights)

    def near(self, parameters: Any, heights: Array, step: int) -> _Linearised:
        """Slopes along one random direction (SPSA), on seeds that the four simulations share."""
        point, unravel = ravel_pytree(parameters)
        own = self._replace(key=stream(self.key, step))
        signs = jax.random.rademacher(stream(own.key, "direction"), point.shape, point.dtype)
        direction = signs / len(point) ** 0.5
        ahead, behind = (own(unravel(point + s * direction), heights) for s in (_NUDGE, -_NUDGE))
        above, below = (own(parameters, heights + lift) for lift in (_LIFT, -_LIFT))
        slopes = len(point) * (ahead - behind) / (2 * _NUDGE), (above - below) / (2 * _LIFT)
        return _Linearised(point, heights, (above + below) / 2, direction, *slopes)


def at_threshold(task: Task, threshold: Calibrated) -> Task:
    """Unchecked, and at each of the threshold's own δ."""
    own = cast_numbers(threshold, task.log_inverse_delta.dtype)
    strategy = dataclasses.replace(task.strategy, threshold=own)
    return task.replace(strategy=strategy, log_inverse_delta=own.log_inverse_deltas)


def compiled_at(model: Any, parameters: Any) -> Callable[[Array], Array]:
    program = _scores.compiled(model, parameters, aims := model.candidates.aims)
    return lambda heights: program(model, parameters, np.asarray(heights, aims.dtype))


@Program
def _scores(model: Any, parameters: Any, heights: Array) -> Array:
    return model(parameters, heights)


def _constant(pulls: Array, level: Array, problem: BaseProblem, goal: Goal) -> Array:
    return level


def _last_error_rates(recording: Recording) -> np.ndarray:
    steps = jax.device_get(recording._steps)
    correct = np.take_along_axis(steps.correct, steps.last[..., None], -1)[..., 0]
    return (~correct & ~steps.cut_off).mean(1)
