"""One run again, with everything that happened in it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.precision import widening
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.statistics import Statistics
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import require_scalar, whole_number
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced, unstack
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation.batch import COMPILER_OPTIONS, RunRange, require_intact
from jaxbandits.simulation.blocks import Leap
from jaxbandits.simulation.engine import first_lane
from jaxbandits.simulation.play import BLOCK_LENGTH, Block, pull
from jaxbandits.simulation.stopping import INVALID, RUNNING, STOPPED
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import AnyThreshold

# The blocks played between two looks from the host at whether the run has ended.
_BLOCKS = 16


@dataclasses.dataclass(frozen=True)
class Trace:
    """A run of n pulls. The fields with n + 1 entries describe it after 0, 1, ..., n pulls.

    Attributes:
        arms: The arm of each pull, (n,).
        rewards: The reward of each pull, (n,).
        keys: The key given to `select` for each pull, (n,).
        answers: The answer that the run would have given, (n + 1,) or (n + 1, m).
        evidence: The evidence for that answer, (n + 1,). Within a batch it is −inf.
        threshold: What the evidence must exceed, (n + 1,). It is 0 for a rule's own stopping rule.
        intervals: For LUCB and racing, each arm's confidence bounds, (n + 1, K, 2); else None.
        stopped: Whether the stopping rule ended the run, rather than `max_pulls`.
        correct: Whether it stopped with a correct answer.
        test: As in `Runs`.
    """

    arms: np.ndarray
    rewards: np.ndarray
    keys: Array
    answers: np.ndarray
    evidence: np.ndarray
    threshold: np.ndarray
    intervals: np.ndarray | None
    stopped: bool
    correct: bool
    test: str

    @property
    def stopping_time(self) -> int:
        return len(self.arms)


@widening
def replay(
    key: Array,
    algorithm: Algorithm,
    bandit: BaseBandit,
    goal: Goal,
    *,
    delta: Numeric,
    run: int = 0,
    instance: int | None = None,
    threshold: AnyThreshold | None = None,
    recommend: str | None = None,
    stopping: str | StoppingRule | None = None,
    max_pulls: int = 1_000_000,
    batch: int = 1,
    tile_width: int | None = None,
) -> Trace:
    """The trace of the run that `identify` makes with these arguments, as number `run`.

    For a stack, `instance` says which one. The trace has the run's length, so this is not for jit.

    Example:
        slowest = int(runs.stopping_time.argmax())
        trace = jb.replay(key, jb.LeBAI(), bandit, goal, delta=0.01, run=slowest)
    """
    require_scalar("delta", delta)
    options = {"threshold": threshold, "recommend": recommend, "stopping": stopping}
    task = Task.checked(algorithm, bandit, goal, delta, max_pulls, batch, **options)
    wanted, _ = RunRange.checked(key, task, 1, whole_number("run", run, least=0), tile_width)
    if is_traced(task, wanted):
        raise ValueError("replay returns a trace as long as the run, so it cannot be traced")
    stack = task.bandit.batch_shape
    if (instance is None) == bool(stack):
        raise ValueError("instance must be given for a stack of bandits, and only for a stack")
    index = whole_number("instance", instance, least=0, most=stack[0] - 1) if stack else 0

    progress = _begin(task, wanted, index)
    pieces, status = [], RUNNING
    while status == RUNNING:
        progress, piece = _continue(task, wanted, index, progress)
        pieces.append(jax.device_get(piece))
        outcome = jax.tree.map(lambda x: np.asarray(x)[0, ..., 0], progress[0].record)
        status = outcome.status.array
    require_intact(status != INVALID, task.rule.name)

    time = int(outcome.pulls.array.sum())
    played = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)
    if task.plays_whole_blocks:
        own = unstack(task, index, task.axes())
        played = _in_single_pulls(played, time, own.bandit.problem, wanted)
    arms, rewards, words = jax.tree.map(lambda x: x[:time], played[0])
    answers, evidence, levels, intervals = jax.tree.map(lambda x: x[: time + 1], played[1])
    truth = task.bandit.values, task.bandit.value_errors
    values, errors = (jnp.asarray(x[index] if stack else x) for x in truth)
    stopped = bool(status == STOPPED)
    correct = stopped and bool(task.goal.is_correct(values, answers[-1], errors))
    keys, test = random.as_key(words), task.strategy.test
    return Trace(arms, rewards, keys, answers, evidence, levels, intervals, stopped, correct, test)


def _in_single_pulls(leaps: Leap, time: int, problem: Any, batch: RunRange) -> Any:
    """What `_describe` gives, for the first `time` pulls. Rewards are drawn given their sums."""
    count = int(np.argmax(np.cumsum(leaps.pulls.sum(1)) > time)) + 1
    pulls, sums = leaps.pulls[:count].ravel(), leaps.sums[:count].ravel()
    places = np.repeat(np.arange(len(pulls)), pulls)
    blocks, arms = np.divmod(places, problem.num_arms)
    seed = [int(x) for x in (batch.first_run, *np.ravel(batch.keys)[:4])]
    deviations = np.broadcast_to(problem.noise_std, problem.num_arms)
    noise = np.random.default_rng(seed).normal(size=len(places)) * deviations[arms]
    shifts = (sums - np.bincount(places, noise, len(pulls))) / np.maximum(pulls, 1)
    rewards, unread = (noise + shifts[places]).astype(sums.dtype), np.zeros(len(arms), np.uint32)
    answers, evidence = (x[blocks] for x in leaps.assessment)
    looks = answers, evidence, np.zeros_like(evidence), None
    return (arms.astype(np.int32), rewards, (unread, unread)), looks


@functools.partial(Program, options=COMPILER_OPTIONS)
def _begin(task: Task, batch: RunRange, index: Array) -> Any:
    tile, lanes = batch.instances(task).load(jnp.full(batch.width, index, jnp.int32))
    # A second state only counts rewards, from which the threshold and the intervals follow.
    return lanes, first_lane(tile.state).replace(memory=None)


@functools.partial(Program, options=COMPILER_OPTIONS)
def _continue(task: Task, batch: RunRange, index: Array, progress: Any) -> tuple[Any, Any]:
    """Some more blocks. Every lane of a tile plays the run, so it rounds as it did then."""
    instances, (lanes, counted) = batch.instances(task), progress
    tile, _ = instances.load(jnp.full(batch.width, index, jnp.int32))

    def play(lanes: Any, _: Any) -> tuple[Any, Block]:
        lanes, _, block = instances.advance(tile, jnp.full(batch.width, batch.first_run), lanes)
        return lanes, first_lane(block)

    lanes, blocks = jax.lax.scan(play, lanes, length=_BLOCKS)
    if task.plays_whole_blocks:
        return (lanes, counted), blocks
    steps = jax.tree.map(lambda x: x.reshape(_BLOCKS * BLOCK_LENGTH, *x.shape[2:]), blocks)
    describe = functools.partial(_describe, task, *first_lane((tile.law, tile.means)))
    counted, piece = jax.lax.scan(describe, counted, steps)
    return (lanes, counted), piece


def _describe(task: Task, law: Any, means: Array, state: State, step: Block) -> tuple[State, Any]:
    strategy, (answer, evidence) = task.strategy, step.assessments
    state, arm, observed = pull(law, means, state, step.arms, step.noise)
    reward = state.problem.reward_in(observed, arm)
    level = strategy.level(state.pulls, task.log_inverse_delta, state.problem, state.goal)
    intervals: Any = getattr(strategy.rule, "intervals", None)
    bounds = None if intervals is None else jnp.stack(intervals(state), -1)
    look = answer, evidence, level, bounds
    return Statistics.add(state, arm, observed), ((step.arms, reward, step.keys), look)
