"""The objective of a fit that needs a run's statistics: for a level that reads each arm's pulls, or
for a user's evidence."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.state import State
from jaxbandits.simulation.stopping import CUT_OFF
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.users import UsersRule
from jaxbandits.tuning.descent.objectives import Candidates, at_threshold, compiled_at
from jaxbandits.tuning.recorders.memory_slopes import WithSlopes
from jaxbandits.tuning.recorders.snapshots import Look, Snapshots
from jaxbandits.tuning.recording import Steps
from jaxbandits.tuning.smooth import means_of_runs
from jaxbandits.tuning.trials.instance_set import InstanceSet, stream

# A statistic that is being learned gets new runs after so many steps, since its peaks move.
_STALE = 10
_MARGIN = 3.0  # by which those runs go past the present height


class _Model(NamedTuple):
    candidates: Candidates
    recorded: list[tuple[Snapshots, Any]]  # each with whether the answer was right at each look
    temperature: Numeric
    runs: Numeric

    def __call__(self, parameters: dict[str, Any], heights: Array) -> Array:
        threshold = self.candidates.threshold(parameters, heights)
        statistic = self.candidates.statistic_at(parameters)

        def evidence(task: Task, state: State, look: Look) -> Array:
            seen = task.strategy.statistic.as_if(statistic, state)  # type: ignore[union-attr]
            return UsersRule(statistic).evidence(seen, look.answer).min()  # type: ignore[arg-type]

        def levels(task: Task, state: State, look: Look) -> Array:
            task = at_threshold(task, threshold)
            by_delta = jax.vmap(task.strategy.level, (None, 0, None, None))
            return by_delta(look.pulls, task.log_inverse_delta, state.problem, state.goal)

        means = []
        for found, correct in self.recorded:
            times, learned = found.looks.time, "stopping" in parameters
            own = found.each(evidence) if learned else found.looks.evidence
            last = jnp.full(found.status.shape, times.shape[-1] - 1)
            steps = Steps(times, own.clip(-1e30, 1e30), correct, last, found.status == CUT_OFF)
            limits = found.task.max_pulls.astype(own.dtype), self.temperature.astype(own.dtype)
            by_delta = jax.vmap(means_of_runs, (-1, None, None, None), -1)
            by_instance = jax.vmap(by_delta, (0, 0, None, None), 1)
            means.append(by_instance(found.each(levels), steps, *limits))
        times, errors = jnp.concatenate(means, 1)[:2]
        return self.candidates.scores(times, errors, self.runs).astype(heights.dtype)


class Looked(NamedTuple):
    """Smooth estimates on snapshots."""

    candidates: Candidates
    instance_set: InstanceSet
    key: Array
    runs: int
    temperature: float
    recorded: list[tuple[Snapshots, Any]]

    @classmethod
    def of(
        cls,
        key: Array,
        instance_set: InstanceSet,
        candidates: Candidates,
        runs: int,
        temperature: float,
    ) -> Self:
        own = cls(candidates, instance_set.stacked(), key, runs, temperature, [])
        own._record_enough(key, candidates.first_parameters())
        return own

    def _record_enough(self, key: Array, parameters: dict[str, Any]) -> None:
        for ceiling in self.candidates.ceilings():
            self._record(key, parameters, ceiling)
            wrong = [
                (~right[..., -1] & (x.status != CUT_OFF)).mean(1) for x, right in self.recorded
            ]
            if self.candidates.is_high_enough(wrong):
                return

    def _record(self, key: Array, parameters: dict[str, Any], height: Numeric) -> None:
        levels = self.candidates.log_inverse_deltas
        statistic = self.candidates.statistic_at(parameters)
        high = self.candidates.threshold(parameters, np.full_like(levels, height))
        if "stopping" in parameters:
            statistic = WithSlopes(statistic)  # type: ignore[arg-type]
        tasks = self.instance_set.judged_by(statistic).under(high, levels.max()).tasks
        counts = [x.looks.time.shape[-1] for x, _ in self.recorded] or [0] * len(tasks)
        sizes = self.instance_set.each_of(self.runs), self.instance_set.tile_width
        pairs = zip(tasks.items(), counts, strict=True)
        found = [
            Snapshots.of(stream(key, name), task, *sizes, count) for (name, task), count in pairs
        ]
        self.recorded[:] = [(x, np.asarray(_correct(x))) for x in found]

    @property
    def _model(self) -> _Model:
        temperature = np.asarray(self.temperature, self.candidates.aims.dtype)
        return _Model(self.candidates, list(self.recorded), temperature, self.runs)

    def near(self, parameters: dict[str, Any], heights: Array, step: int) -> _Model:
        if "stopping" in parameters and step % _STALE == 0:
            self._record(stream(self.key, step), parameters, np.max(heights) + _MARGIN)
        return self._model

    def at(self, parameters: dict[str, Any]) -> Callable[[Array], Array]:
        if "stopping" in parameters:
            self._record_enough(self.key, parameters)
        return compiled_at(self._model, parameters)


@Program
def _correct(found: Snapshots) -> Array:
    return found.each(lambda task, _, look: task.is_correct(look.answer))
