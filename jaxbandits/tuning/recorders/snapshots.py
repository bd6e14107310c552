"""The recorder that keeps a run's statistics at up to 100 looks, from which any evidence follows.

The run is cut into stretches that grow in proportion. Each look is a stretch's strongest step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.rules.state import State
from jaxbandits.simulation.batch import AddedRecorder, RunRange, require_intact, simulation
from jaxbandits.simulation.play import Block, RunSetup
from jaxbandits.simulation.stopping import INVALID, Outcome
from jaxbandits.simulation.task import Task, checked_times


class Look(NamedTuple):
    time: Array
    evidence: Array
    answer: Array
    pulls: Array
    totals: Array
    tally: Any
    memory: Any  # the stopping rule's

    def state(self, first: State) -> State:
        """As the stopping rule saw it."""
        facts = {x: getattr(self, x) for x in ("time", "pulls", "totals", "tally", "memory")}
        return first.replace(**facts, stopping=None)


class _Watched(NamedTuple):
    player: Any

    @property
    def rule(self) -> Any:
        return self.player.rule

    def running_fit(self, state: State) -> Any:
        return self.player.running_fit(state)

    def assess(self, state: State, key: Array) -> Look:
        (answer, evidence), own = self.player.assess(state, key), state.for_stopping()
        return Look(own.time, evidence, answer, own.pulls, own.totals, own.tally, own.memory)


class _SnapshotRecorder(NamedTuple):
    stopping: Any
    blank: Look
    ends: Array  # of the stretches

    def start(self) -> tuple[Look, Outcome]:
        looks = jax.tree.map(lambda x: jnp.zeros((len(self.ends), *x.shape), x.dtype), self.blank)
        looks = looks._replace(time=looks.time - 1, evidence=looks.evidence - jnp.inf)
        return looks, self.stopping.start()

    def observe(self, record: tuple[Look, Outcome], block: Block) -> tuple[Look, Outcome]:
        kept, steps = record[0], block.assessments
        plain = block._replace(assessments=(steps.answer, steps.evidence))
        outcome = self.stopping.observe(record[1], plain)
        times, starts = block.times[None], jnp.concatenate([self.ends[:1] * 0 - 1, self.ends[:-1]])
        ends = jnp.minimum(self.ends, outcome.pulls.sum())
        within = (times > starts[:, None]) & (times <= ends[:, None])
        evidence = jnp.where(within, jnp.maximum(steps.evidence, -1e30)[None], -jnp.inf)
        best, higher = evidence.argmax(1), within.any(1) & (evidence.max(1) >= kept.evidence)

        def raised(old: Array, new: Array) -> Array:
            return jnp.where(jnp.expand_dims(higher, range(1, old.ndim)), new[best], old)

        return jax.tree.map(raised, kept, steps), outcome

    def finished(self, record: tuple[Look, Outcome]) -> Array:
        return self.stopping.finished(record[1])


def _with_snapshots(plain: RunSetup, task: Task, ends: Array) -> RunSetup:
    player = _Watched(plain.player)
    forms = jax.eval_shape(player.assess, plain.state, jax.random.key(0))
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), forms)
    return plain._replace(player=player, recorder=_SnapshotRecorder(plain.recorder, blank, ends))


@simulation
def _snapshots(task: Task, ends: Array, batch: RunRange) -> tuple[Look, Outcome]:
    return batch.simulate(task, AddedRecorder(_with_snapshots, ends))


class Snapshots(NamedTuple):
    """Of a task on a stack, as (instance, run, look). A run that has ended repeats its last."""

    task: Task
    looks: Look
    status: Array  # (instance, run)

    @classmethod
    def of(cls, key: Array, task: Task, runs: int, tile_width: int | None, count: int = 0) -> Self:
        """It keeps the last `count` looks, or else all from the first that has some evidence."""
        batch, _ = RunRange.checked(key, task, runs, 0, tile_width)
        ends = checked_times(int(task.max_pulls), None)
        looks, outcome = jax.device_get(_snapshots(task, ends, batch))
        require_intact((outcome.status != INVALID).all(), task.rule.name)
        latest = np.maximum.accumulate(np.where(looks.time >= 0, np.arange(len(ends)), 0), axis=-1)
        last, first = latest.max(), (looks.evidence > 0).any((0, 1)).argmax()
        count = count or 8 * ((last - first) // 8 + 1)  # so that few programs compile
        places = latest[..., np.arange(last + 1 - count, last + 1).clip(first)]
        owners = np.indices(places.shape, sparse=True)[:2]
        looks = jax.tree.map(lambda x: x[*owners, places], looks)
        return cls(task, jax.device_put(looks), outcome.status[..., 0])

    def each(self, function: Callable[[Task, State, Look], Any]) -> Any:
        """Its value at every look, given the task of that instance."""

        def on_instance(task: Task, looks: Look) -> Any:
            level = task.log_inverse_delta
            first = task.strategy.first_state(task.bandit.problem, task.goal, level.dtype, level)
            return jax.vmap(jax.vmap(lambda look: function(task, look.state(first), look)))(looks)

        return jax.vmap(on_instance, (self.task.axes(), 0))(self.task, self.looks)
