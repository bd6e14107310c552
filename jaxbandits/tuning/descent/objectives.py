"""What a fit minimises, from recordings or, where there can be none, from new simulations.

Each takes a threshold's free parameters and its height for each δ. It gives two numbers for each δ:
the log of the mean stopping time, and the log of the error rate over its aim.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxbandits.goals import Goal
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.pytrees import Numeric, cast_numbers, pytree, static
from jaxbandits.simulation.batch import RunRange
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

    def _least(self) -> int | None:
        """The library's thresholds have numbers above a limit, and are fitted on a log scale."""
        return self.start.least_parameter if type(self.start) in THRESHOLDS.values() else None

    def first_parameters(self) -> Any:
        """The threshold's tree, with None in place of any leaf that is not floating-point."""
        least = self._least()

        def free(leaf: Array) -> Array | None:
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                return None
            return jnp.asarray(leaf) if least is None else jnp.log(leaf - least)

        return jax.tree.map(free, self.start)

    def threshold(self, parameters: Any, heights: Any) -> Calibrated:
        least = self._least()

        def leaf(fixed: Array, free: Array | None) -> Array:
            if free is None:
                return fixed
            return free if least is None else least + jnp.exp(free)

        base = jax.tree.map(leaf, self.start, parameters)
        own = jax.vmap(lambda level: base(self.pulls, level, self.problem, self.goal))
        shifts = heights - own(self.log_inverse_deltas).astype(heights.dtype)
        return Calibrated(base, self.log_inverse_deltas, shifts)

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
        ceiling = 1.25 * float(candidates.log_inverse_deltas.max()) + 3.5
        for _ in range(5):
            recordings = []
            for name, task in instance_set.under(_constant, ceiling).tasks.items():
                batch, _ = RunRange.checked(
                    stream(key, name), task, runs, 0, instance_set.tile_width
                )
                wanted = RecordFilter.of(task, _KEPT_STEPS, spacing=ceiling / (_KEPT_STEPS - 2))
                recordings.append(Recording.of(task, wanted, batch))
            if max(map(_last_error_rate, recordings)) <= candidates.aims.min() / 3:
                break
            ceiling *= 1.5
        return cls(candidates, recordings, np.asarray(temperature, candidates.aims.dtype))

    def __call__(self, parameters: Any, heights: Array) -> Array:
        threshold, means, falls = self.candidates.threshold(parameters, heights), [], []
        for recording in self.recordings:
            task, dtype = recording._task, recording._fall.dtype
            strategy = dataclasses.replace(task.strategy, threshold=cast_numbers(threshold, dtype))
            levels = threshold.log_inverse_deltas.astype(dtype)
            task = task.replace(strategy=strategy, log_inverse_delta=levels)
            table = tabulate(task, recording._times())
            means.append(smooth_means(table, recording, self.temperature.astype(dtype)))
            falls.append(jax.nn.relu(table[..., :-1] - table[..., 1:]).sum(-1))
        times, errors = jnp.concatenate(means, 1)[:2]
        scores = self.candidates.scores(times, errors, recording._batch.runs)
        # A recording cannot show the errors made where a threshold falls, so falling is charged.
        return scores.at[0].add(jnp.concatenate(falls).mean(0)).astype(heights.dtype)

    def near(self, parameters: Any, heights: Array, step: int) -> Self:
        return self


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
        counts = self.instance_set.under(threshold, threshold.log_inverse_deltas).tally(
            self.key, self.runs
        )
        return self.candidates.scores(
            counts.pulls / self.runs, counts.errors / self.runs, self.runs
        )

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


def _constant(pulls: Array, level: Array, problem: BaseProblem, goal: Goal) -> Array:
    return level


def _last_error_rate(recording: Recording) -> float:
    steps = jax.device_get(recording._steps)
    correct = np.take_along_axis(steps.correct, steps.last[..., None], -1)[..., 0]
    return (~correct & ~steps.cut_off).mean(1).max()
