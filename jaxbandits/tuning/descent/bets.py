"""Learning the `bets` of `BlockBets`, which stays proven whatever they are.

Each step records new runs. On their blocks, the wealth of the answer that each ended with is a
smooth function of the bets. The planner has no part in the gradient, and follows the stakes.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import floats_of, unstack, with_floats
from jaxbandits.simulation.batch import AddedRecorder, RunRange, require_intact, simulation
from jaxbandits.simulation.play import RunSetup
from jaxbandits.simulation.stopping import INVALID, RUNNING, Outcome
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.wealth import BETS_SHARE, affordable, log_gains, pair_variances
from jaxbandits.tuning.descent.loop import Optimizer, checked_optimizer, descend, improve
from jaxbandits.tuning.smooth import running_peaks, smoothed_times
from jaxbandits.tuning.trials.instance_set import InstanceSet, stream

# Blocks grow by a tenth, so this many hold over 100,000 pulls. Later ones are not learned from.
_ROOM = 96
_RATE, _TEMPERATURE = 0.05, 0.7
_RUNS_AT_ONCE = 8


class _Blocks(NamedTuple):
    """Those after a run's end are 0."""

    pulls: Array
    sums: Array
    length: Array
    outcome: Outcome


class _BlockKeeper(NamedTuple):
    stopping: Any
    means: Array

    def start(self) -> _Blocks:
        zeros = jnp.zeros((_ROOM, len(self.means)), self.means.dtype)
        return _Blocks(zeros.astype(jnp.int32), zeros, jnp.int32(0), self.stopping.start())

    def observe(self, kept: _Blocks, block: Any) -> _Blocks:
        outcome = self.stopping.observe(kept.outcome, block)
        own = ((jnp.arange(_ROOM) == kept.length) & (outcome.status[0] == RUNNING))[:, None]
        pulls, sums = (
            jnp.where(own, new[None], old) for new, old in zip(block[2:], kept[:2], strict=True)
        )
        return _Blocks(pulls, sums, kept.length + own.any(), outcome)

    def finished(self, kept: _Blocks) -> Array:
        return self.stopping.finished(kept.outcome)


@simulation
def _record(task: Task, batch: RunRange) -> _Blocks:
    def keeping(plain: RunSetup, *_: object) -> RunSetup:
        return plain._replace(recorder=_BlockKeeper(plain.recorder, plain.means))

    return batch.simulate(task, AddedRecorder(keeping))


def _smoothed_pulls(rule: Any, task: Task, blocks: _Blocks) -> Array:
    """Of one run."""
    level, goal, answer = task.log_inverse_delta, task.goal, blocks.outcome.answer[0]
    first = task.strategy.first_state(task.bandit.problem, goal, level.dtype, level)
    pulls, totals = (jnp.cumsum(x, 0) for x in blocks[:2])
    times, rivals = pulls.sum(1, dtype=jnp.int32), first.frame.rivals_of(answer)

    def bet(carry: tuple[Array, Array], block: tuple[Array, ...]) -> Any:
        (logs, left), (number, time, pulls, totals, planned, sums) = carry, block
        state = first.replace(time=time, pulls=pulls, totals=totals)
        stakes, deposits = rule.placed(state, number, jnp.where(planned.any(), planned, 1))
        deposits, left = affordable(deposits, left)
        own = first.replace(pulls=planned, totals=sums).fit()
        margins = goal.margin(own.values[answer], own.values)
        variances = pair_variances(own, goal, answer)[answer]
        logs = jnp.logaddexp(logs, jnp.log(deposits[answer] + 1e-12))
        logs += jnp.where(planned.any(), log_gains(stakes[answer], margins, variances), 0)
        return (logs, left), logs

    numbers = jnp.arange(len(times) - 1, dtype=jnp.int32)
    start = jnp.full(len(rivals), -30, level.dtype), jnp.ones_like(level)
    played = numbers, times[:-1], pulls[:-1], totals[:-1], blocks.pulls[1:], blocks.sums[1:]
    # A run that has ended places no more bets, but the function still needs counts to read.
    _, logs = jax.lax.scan(jax.checkpoint(bet), start, played)
    logs = jnp.where(blocks.pulls[1:].any(1)[:, None], logs + math.log(BETS_SHARE), -30)
    peaks = running_peaks(logs)
    weakest = -_TEMPERATURE * jax.nn.logsumexp(-peaks / _TEMPERATURE, 1, where=rivals[None])
    return smoothed_times(times[1:], weakest.clip(-30, level + 30), level, _TEMPERATURE)


def learn_bets(
    key: Array, instance_set: InstanceSet, optimizer: Optimizer | None, steps: int, runs: int
) -> tuple[Any, np.ndarray]:
    """The bets after the last step, and the mean pulls before each. It plays at the smallest δ."""
    instance_set, start = instance_set.stacked(), instance_set.first.rule
    level = instance_set.first.log_inverse_delta.max()
    count = sum(len(x.bandit) for x in instance_set.tasks.values())
    optimizer, programs = checked_optimizer(optimizer, _RATE, steps), dict[str, Any]()

    @Program
    def advance(free: Any, state: Any, recorded: list[tuple[Task, _Blocks]]) -> Any:
        def of_stack(rule: Any, task: Task, blocks: _Blocks) -> Array:
            def of_run(run: tuple[Array, _Blocks]) -> Array:
                return _smoothed_pulls(rule, unstack(task, run[0], task.axes()), run[1])

            owners = jnp.repeat(jnp.arange(len(blocks.length)), blocks.length.shape[1])
            in_a_row = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), blocks)
            return jax.lax.map(of_run, (owners, in_a_row), batch_size=_RUNS_AT_ONCE)

        def loss(free: Any) -> Array:
            times = [of_stack(with_floats(start, free), *own) for own in recorded]
            return jnp.log(jnp.concatenate(times).mean())

        return improve(optimizer, loss, free, state)

    def record(number: int, name: str, rule: Any) -> tuple[Task, _Blocks]:
        own, task = stream(key, name, number), instance_set.tasks[name]
        if instance_set.draw:
            task = instance_set.draw(stream(own, "instances"), count)
        strategy = dataclasses.replace(task.strategy, sampling=rule)
        task = task.replace(strategy=strategy, log_inverse_delta=level)
        batch, _ = RunRange.checked(own, task, math.ceil(runs / count), 0, instance_set.tile_width)
        if name not in programs:  # only numbers change, so the user's code is traced once
            programs[name] = _record.compiled(task, batch)
        blocks = jax.device_get(programs[name](task, batch))
        require_intact((blocks.outcome.status != INVALID).all(), task.rule.name)
        return task, blocks

    used = 0

    def step(number: int, free: Any, state: Any) -> Any:
        nonlocal used
        recorded = [record(number, name, with_floats(start, free)) for name in instance_set.tasks]
        used = used or max(int(x.length.max()) for _, x in recorded) + 4
        pulls = np.concatenate([x.outcome.pulls.sum(-1).ravel() for _, x in recorded]).mean()
        kept = [
            (task, x._replace(pulls=x.pulls[:, :, :used], sums=x.sums[:, :, :used]))
            for task, x in recorded
        ]
        return *advance(free, state, kept, code="fixed"), pulls

    free, history = descend(step, floats_of(start), optimizer, steps)
    return jax.device_get(with_floats(start, free)).bets, history
