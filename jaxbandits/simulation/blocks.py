"""Runs of a rule that plans a block of pulls, and can stop only between blocks.

The engine then takes a whole block as its step, and draws each arm's rewards in it as one sum.
"""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.rule import Assessment
from jaxbandits.rules.state import State
from jaxbandits.simulation.play import RunSetup, reward_words
from jaxbandits.simulation.stopping import (
    CUT_OFF,
    INVALID,
    RUNNING,
    STOPPED,
    Outcome,
    StoppingRecorder,
)

if TYPE_CHECKING:
    from jaxbandits.simulation.task import Task


class Leap(NamedTuple):
    """One block. Its arms take their pulls in turn, the first arm all of its own first."""

    time: Array  # the pulls made before it
    assessment: Assessment  # at that time
    pulls: Array
    sums: Array

    @property
    def length(self) -> Array:
        return self.pulls.sum(dtype=jnp.int32)


def _leap(setup: RunSetup, number: Array, state: State) -> tuple[State, Leap]:
    def draw(pulls: Array, expected: Array) -> Array:
        words = reward_words(setup, number, state.time)
        return setup.law.summed(words, setup.means - expected, pulls)

    rule = setup.player.rule
    after, pulls, sums = rule.after_block(state, draw)
    return after, Leap(state.time, rule.assess(state, None), pulls, sums)


@pytree
class BlockRecorder(StoppingRecorder):
    most_tiles: ClassVar[int] = 32

    @classmethod
    def setup(cls, task: "Task", key: random.Words) -> RunSetup:
        return super().setup(task, key)._replace(leap=jax.tree_util.Partial(_leap))

    def observe(self, record: Outcome, block: Any) -> Outcome:
        (answer, evidence), room = block.assessment, self.max_pulls - block.time
        pulls = jnp.clip(room - (jnp.cumsum(block.pulls) - block.pulls), 0, block.pulls)
        status = jnp.where((pulls < block.pulls).any(), CUT_OFF, RUNNING)
        status = jnp.where(evidence > 0, STOPPED, jnp.where(jnp.isnan(evidence), INVALID, status))
        running = record.status == RUNNING
        return Outcome(
            jnp.where(running, status.astype(jnp.int32), record.status),
            jnp.where(running, answer, record.answer),
            record.pulls + jnp.where(running[:, None] & (evidence <= 0), pulls[None], 0),
        )
