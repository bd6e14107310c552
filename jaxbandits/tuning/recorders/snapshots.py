"""The recorder that keeps a run's statistics at fixed times, from which any e-value follows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.arguments import blank_answer
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.simulation.batch import AddedRecorder, RunRange, simulation
from jaxbandits.simulation.play import Block, RunSetup, reward_from
from jaxbandits.simulation.stopping import Outcome
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.e_values.e_value import martingales_of


class _Snapshots(NamedTuple):
    """One row for each time."""

    pulls: Array
    totals: Array
    answers: Array
    outcome: Outcome


class _SnapshotRecorder(NamedTuple):
    stopping: Any
    law: Any
    means: Array
    times: Array

    def start(self) -> _Snapshots:
        blank, count = self.stopping.blank_answer, len(self.times)
        zeros = jnp.zeros((count, len(self.means)), self.means.dtype)
        return _Snapshots(
            zeros, zeros, jnp.zeros((count, blank.size), zeros.dtype), self.stopping.start()
        )

    def observe(self, kept: _Snapshots, block: Block) -> _Snapshots:
        dtype = self.means.dtype
        rewards = jax.vmap(reward_from, (None, None, 0, 0))(
            self.law, self.means, block.arms, block.noise
        )
        hits = (block.arms[:, None] == jnp.arange(len(self.means), dtype=jnp.int32)).astype(dtype)
        before, now = (
            x(block.times, self.times[:, None]).astype(dtype) for x in (jnp.less, jnp.equal)
        )
        answers = block.assessments[0].reshape(len(hits), -1).astype(dtype)
        return _Snapshots(
            kept.pulls + dot(before, hits),
            kept.totals + dot(before, hits * rewards[:, None]),
            kept.answers + dot(now, answers),
            self.stopping.observe(kept.outcome, block),
        )

    def finished(self, kept: _Snapshots) -> Array:
        return self.stopping.finished(kept.outcome)


def _with_snapshots(plain: RunSetup, task: Task, times: Array) -> RunSetup:
    return plain._replace(recorder=_SnapshotRecorder(plain.recorder, plain.law, plain.means, times))


class Summaries(NamedTuple):
    """With the times of a run on the last axis but one, and the runs of all instances last."""

    pieces: Any
    times: Array
    ended: Array  # true once the run has stopped at the task's δ
    status: Array


@simulation
def summaries(task: Task, times: Array, batch: RunRange) -> Summaries:
    """For a stack, at `times` (instance, time)."""
    kept = batch.simulate(task, AddedRecorder(_with_snapshots, times, 0))

    def of_instance(task: Task, kept: _Snapshots) -> Any:
        first = task.strategy.first_state(
            task.bandit.problem, task.goal, kept.totals.dtype, task.log_inverse_delta
        )
        blank = blank_answer(task.bandit, task.goal)

        def of_time(pulls: Array, totals: Array, answer: Array) -> Any:
            state = first.replace(pulls=pulls.astype(jnp.int32), totals=totals)
            answer = answer.reshape(blank.shape).astype(blank.dtype)
            return martingales_of(state.problem).summary(state, answer)

        return jax.vmap(jax.vmap(of_time))(*kept[:3])

    def batch_last(leaf: Array) -> Array:
        return jnp.moveaxis(leaf.reshape(-1, *leaf.shape[2:]), (0, 1), (-1, -2))

    times = jnp.repeat(times[:, None], batch.runs, 1)
    pieces = jax.vmap(of_instance, (task.axes(), 0))(task, kept)
    ended = times > kept.outcome.pulls.sum(-1)
    return Summaries(*jax.tree.map(batch_last, (pieces, times, ended)), kept.outcome.status)  # type: ignore[call-arg]
