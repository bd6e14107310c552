"""Simulated identification with fixed confidence."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.arguments import answer_unless_invalid
from jaxbandits.allocation.precision import widening
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, pytree, static, unstack
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation.batch import (
    RunRange,
    in_pieces,
    refusing_derivatives,
    require_intact,
    simulation,
)
from jaxbandits.simulation.stopping import INVALID, STOPPED, Outcome
from jaxbandits.simulation.task import Task, deaf_to_delta
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import AnyThreshold


@pytree
class Runs:
    """The outcome of each run, with axes ([instance,] run, [delta,] ...).

    An error is `stopped & ~correct`. A run cut off at `max_pulls` has that stopping time, its
    answer at that point, and neither flag. A run that could not be made, because traced input was
    invalid or too fine for its precision, or the rule gave NaN, has stopping time and answer −1.

    Attributes:
        stopping_time: The number of pulls.
        answer: The index of the recommended answer; for `TopM`, m indices in increasing order;
            for `AboveLevel`, `AllGood` and `BeatsControl`, a mask; for a goal of your own, what
            its `answer` gives.
        correct: Whether the run stopped, with a correct answer.
        stopped: Whether the stopping rule ended the run.
        pulls: The pulls of each arm, on a last axis. With `costs`, a run spent `pulls @ costs`.
        proven: One flag for all runs: whether a theorem bounds the chance of an error by δ.
        test: The name of the threshold, after that of the stopping rule unless that is "glr".
    """

    stopping_time: Array
    answer: Array
    correct: Array
    stopped: Array
    pulls: Array
    proven: Array
    test: str = static(default="")


@widening
def identify(
    key: Array,
    algorithm: Algorithm,
    bandit: BaseBandit,
    goal: Goal,
    *,
    delta: Numeric,
    runs: int = 1,
    threshold: AnyThreshold | None = None,
    recommend: str | None = None,
    stopping: str | StoppingRule | None = None,
    max_pulls: Numeric = 1_000_000,
    batch: int = 1,
    first_run: Numeric = 0,
    tile_width: int | None = None,
) -> Runs:
    """Simulates runs that pull arms until they can name a correct answer with confidence 1 − δ.

    Args:
        key: A JAX random key. With the instance and the run's number it fixes a run's randomness.
        algorithm: A sampling rule or a `Strategy`.
        bandit: One instance, or a `stack` of them.
        goal: One of the library's, or a `Goal` of your own.
        delta: The chance of error allowed. A list adds an axis after the runs; all its values are
            read from one trajectory, unless the rule's pulls depend on δ.
        runs: The number of runs on each instance.
        threshold, recommend, stopping: As in `Strategy`. By default the threshold is a proven one,
            and `EValue()` wherever that serves.
        max_pulls: Where a run is cut off.
        batch: The rule sees rewards, and may stop, only after each so many pulls.
        first_run: The number of the first run, for making a large study in pieces.
        tile_width: The runs computed side by side. None suits the problem's size and the device.

    Example:
        runs = jb.identify(key, jb.LeBAI(), bandit, jb.Best(0.05), delta=0.01, runs=1000)
        runs.stopping_time.mean(), (runs.stopped & ~runs.correct).mean()
    """
    options = {"threshold": threshold, "recommend": recommend, "stopping": stopping}
    task = Task.checked(algorithm, bandit, goal, delta, max_pulls, batch, **options)
    if not task.strategy.reads_delta:
        warnings.warn(deaf_to_delta(task.strategy), stacklevel=3)
    wanted, valid = RunRange.checked(key, task, runs, first_run, tile_width)
    task = refusing_derivatives(task.replace(valid=task.valid & valid), "identify")
    result = in_pieces(identification_runs, task, wanted, "proven")
    times = namespace(result).asarray(result.stopping_time)
    require_intact(times.min() >= 0, task.rule.name)
    return result


@simulation
def identification_runs(task: Task, batch: RunRange) -> Runs:
    """`identify` on checked arguments."""
    strategy, bandit, goal, levels = task.strategy, task.bandit, task.goal, task.log_inverse_delta
    delta_axis = len(batch.shape)

    def outcomes(levels: Array) -> Outcome:
        return batch.simulate(task.replace(log_inverse_delta=levels))

    if levels.ndim and strategy.plays_by_delta:
        outcome = jax.tree.map(
            lambda x: jnp.moveaxis(x.squeeze(delta_axis + 1), 0, delta_axis),
            jax.lax.map(outcomes, levels),
        )
    else:
        outcome = outcomes(levels)

    def summary(truth: Any, goal: Goal, outcome: Outcome) -> tuple[Array, ...]:
        answer, correct = outcome.answer, goal.is_correct(truth[0], outcome.answer, truth[1])
        stopped = outcome.status == STOPPED
        time = outcome.pulls.sum(dtype=jnp.int32)
        time, answer = (answer_unless_invalid(outcome.status != INVALID, x) for x in (time, answer))
        return time, answer, stopped & correct, stopped, outcome.pulls

    axes: Any = (0, task.axes(*batch.varied).goal) if bandit.batch_shape else (None, None)
    truth = unstack(((bandit.values, bandit.value_errors), goal), batch.owners(), axes)
    in_a_row = jax.tree.map(lambda x: x.reshape(-1, *x.shape[delta_axis:]), outcome)
    summaries: Any = jax.vmap(jax.vmap(summary, (None, None, 0)), (*axes, 0))
    time, answer, correct, stopped, pulls = [
        x.reshape(*batch.shape, *levels.shape, *x.shape[2:]) for x in summaries(*truth, in_a_row)
    ]
    proven = is_proven(strategy, bandit, goal) & task.valid.all()
    return Runs(time, answer, correct, stopped, pulls, proven, strategy.test)
