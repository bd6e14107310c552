"""Simulated identification with fixed confidence."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.arguments import answer_unless_invalid, blank_answer
from jaxbandits.allocation.precision import require_precision, widening
from jaxbandits.families.conformance import require_sound
from jaxbandits.goals import Goal, log_inverse
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import float_dtype, namespace, pytree, static, unstack
from jaxbandits.rules.strategy import Strategy, as_strategy
from jaxbandits.simulation.batch import (
    MOST_PULLS,
    RunRange,
    checked_count,
    in_pieces,
    require_intact,
    simulation,
    warn_of_derivatives,
)
from jaxbandits.simulation.feedback import checked_batch_size, stopping_in_batches
from jaxbandits.simulation.play import RunSetup, traced_step
from jaxbandits.simulation.stopping import INVALID, STOPPED, Outcome, StoppingRecorder
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.stopping.thresholds import as_threshold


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


class Task(NamedTuple):
    """The checked arguments of an identification."""

    strategy: Strategy
    bandit: Any
    goal: Any
    log_inverse_delta: Array
    max_pulls: Array
    valid: Array
    batch_size: Any = None

    @classmethod
    def checked(
        cls,
        algorithm: Any,
        bandit: Any,
        goal: Any,
        delta: Any,
        max_pulls: Any,
        batch: Any = 1,
        **options: Any,
    ) -> "Task":
        given = bandit, goal
        bandit, goal, valid = checked_with_goal(bandit, goal)
        dtype = float_dtype(bandit)
        strategy, suits = as_strategy(algorithm, **options).checked(bandit.problem, goal, dtype)
        strategy.rule.require_stack(bandit.batch_shape)
        level, possible = log_inverse(delta, dtype)
        if level.size > 1 and not strategy.reads_delta:
            raise ValueError(f"{_deaf_to_delta(strategy)}, or give one delta")
        max_pulls, bounded = checked_count("max_pulls", max_pulls, np.int32, 1, MOST_PULLS)
        valid = valid & suits & possible & bounded & require_precision(*given, max_pulls)
        valid &= require_sound(bandit.problem.family, bandit.means) & bandit.check_for_runs()
        return cls(strategy, bandit, goal, level, max_pulls, valid, checked_batch_size(batch))

    @property
    def most_tiles(self) -> int:
        """In a piece. Lanes idle while its last runs end, for as long as about four tiles take."""
        return 128

    @property
    def bytes_per_run(self) -> int:
        return self.log_inverse_delta.size * (10 + 4 * self.bandit.problem.num_arms)

    def axes(self, *varied: str) -> Any:
        """The `in_axes` over a stack, along which the "strategy" and the "goal" may vary too."""
        strategy = 0 if "strategy" in varied else self.strategy.instance_axes()
        axes: list[Any] = [strategy, 0, 0 if "goal" in varied else None, None, None, 0]
        return type(self)(*axes)

    def instance(self, key: Any) -> RunSetup:
        strategy, bandit, goal, level, max_pulls, valid, batch_size = self
        state = strategy.first_state(bandit.problem, goal, level.dtype, level)
        limits = level.reshape(-1), max_pulls, valid, blank_answer(bandit, goal)
        recorder = StoppingRecorder(strategy, bandit.problem, goal, *limits)
        instance = RunSetup(key, bandit.law, bandit.means, strategy, state, recorder)
        return stopping_in_batches(instance, batch_size, max_pulls)

    def is_correct(self, answer: Array) -> Array:
        return self.goal.is_correct(self.bandit.values, answer, self.bandit.value_errors)

    def trace_users_code(self) -> Any:
        """Calls whatever in the task may be a user's code."""
        task = unstack(self, 0, self.axes()) if self.bandit.batch_shape else self
        strategy, bandit, goal, levels = task[:4]
        pulls, level = jnp.zeros(bandit.problem.num_arms, jnp.int32), levels.reshape(-1)[0]
        results = [
            as_threshold(strategy.threshold).stopping_rule.level(pulls, level, bandit.problem, goal)
        ]
        if holds_users_code(dataclasses.replace(strategy, threshold=None), bandit, goal):
            instance = task._replace(log_inverse_delta=level).instance(np.zeros((2, 2), np.uint32))
            results += traced_step(instance)
        return results


def _deaf_to_delta(strategy: Strategy) -> str:
    return (
        f"{strategy.rule.name} stops by its own assess, which does not see delta. Set "
        "uses_threshold = True on it and read state.level()"
    )


@widening
def identify(
    key: Array,
    algorithm: Any,
    bandit: BaseBandit,
    goal: Goal,
    *,
    delta: Any,
    runs: int = 1,
    threshold: Any = None,
    recommend: str | None = None,
    stopping: str | None = None,
    max_pulls: Any = 1_000_000,
    batch: int = 1,
    first_run: Any = 0,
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
        warnings.warn(_deaf_to_delta(task.strategy), stacklevel=3)
    wanted, valid = RunRange.checked(key, task, runs, first_run, tile_width)
    task = warn_of_derivatives(task._replace(valid=task.valid & valid), "identify")
    result = in_pieces(identification_runs, task, wanted, "proven")
    times = namespace(result).asarray(result.stopping_time)
    require_intact(times.min() >= 0, task.strategy.rule.name)
    return result


@simulation
def identification_runs(task: Task, batch: RunRange) -> Runs:
    """`identify` on checked arguments."""
    strategy, bandit, goal, levels = task[:4]
    delta_axis = len(batch.shape)

    def outcomes(levels: Array) -> Outcome:
        return batch.simulate(task._replace(log_inverse_delta=levels))

    if levels.ndim and strategy.plays_by_delta:
        outcome = jax.tree.map(
            lambda x: jnp.moveaxis(x.squeeze(delta_axis + 1), 0, delta_axis),
            jax.lax.map(outcomes, levels),
        )
    else:
        outcome = outcomes(levels)

    def summary(truth: Any, goal: Any, outcome: Outcome) -> tuple[Array, ...]:
        answer, correct = outcome.answer, goal.is_correct(truth[0], outcome.answer, truth[1])
        stopped = outcome.status == STOPPED
        time = outcome.pulls.sum(dtype=jnp.int32)
        time, answer = (answer_unless_invalid(outcome.status != INVALID, x) for x in (time, answer))
        return time, answer, stopped & correct, stopped, outcome.pulls

    axes: Any = (0, task.axes(*batch.varied).goal) if bandit.batch_shape else (None, None)
    truth = unstack(((bandit.values, bandit.value_errors), goal), batch.owners(), axes)
    in_a_row = jax.tree.map(lambda x: x.reshape(-1, *x.shape[delta_axis:]), outcome)
    summaries: Any = jax.vmap(jax.vmap(summary, (None, None, 0)), (*axes, 0))
    fields: Any = [
        x.reshape(*batch.shape, *levels.shape, *x.shape[2:]) for x in summaries(*truth, in_a_row)
    ]
    proven = is_proven(strategy, bandit, goal) & task.valid.all()
    return dataclasses.replace(Runs(*[*fields, proven]), test=strategy.test)
