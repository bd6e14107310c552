"""The recorder behind `identify`: when a run stops, for each δ."""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.allocation.arguments import blank_answer
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree
from jaxbandits.rules.strategy import Strategy
from jaxbandits.simulation import engine
from jaxbandits.simulation.feedback import in_batches
from jaxbandits.simulation.play import Block, RunSetup

if TYPE_CHECKING:
    from jaxbandits.simulation.task import Task


RUNNING, STOPPED, CUT_OFF, INVALID = range(4)


class Outcome(NamedTuple):
    status: Array
    answer: Array
    pulls: Array


@pytree
class StoppingRecorder:
    """Holds the evidence of each step against the threshold. Its record has one outcome a δ."""

    strategy: Strategy
    problem: Any
    goal: Any
    log_inverse_deltas: Array  # (deltas,)
    max_pulls: Array
    valid: Array
    blank_answer: Numeric

    most_tiles: ClassVar[int] = 128
    simulate: ClassVar[Any] = staticmethod(engine.simulate)

    @classmethod
    def setup(cls, task: "Task", key: random.Words) -> RunSetup:
        strategy, bandit, goal = task.strategy, task.bandit, task.goal
        level = task.log_inverse_delta
        state = strategy.first_state(bandit.problem, goal, level.dtype, level)
        limits = level.reshape(-1), task.max_pulls, task.valid, blank_answer(bandit, goal)
        recorder = cls(strategy, bandit.problem, goal, *limits)
        instance = RunSetup(key, bandit.law, bandit.means, strategy, state, recorder)
        return in_batches(instance, task.batch_size, task.max_pulls)

    @staticmethod
    def bytes_per_run(task: "Task") -> int:
        return task.log_inverse_delta.size * (10 + 4 * task.bandit.problem.num_arms)

    def start(self) -> Outcome:
        deltas = self.log_inverse_deltas.shape
        return Outcome(
            jnp.full(deltas, jnp.where(self.valid, RUNNING, INVALID), jnp.int32),
            jnp.broadcast_to(self.blank_answer, (*deltas, *self.blank_answer.shape)),
            jnp.zeros((*deltas, self.problem.num_arms), jnp.int32),
        )

    def observe(self, record: Outcome, block: Block) -> Outcome:
        return jax.vmap(self._observe, (0, 0, None))(record, self.log_inverse_deltas, block)

    def finished(self, record: Outcome) -> Array:
        return (record.status != RUNNING).all()

    def _observe(self, outcome: Outcome, log_inverse_delta: Array, block: Block) -> Outcome:
        arm_numbers = jnp.arange(self.problem.num_arms, dtype=jnp.int32)

        def step(outcome: Outcome, inputs: Any) -> tuple[Outcome, None]:
            time, (answer, evidence), arm = inputs
            level = self.strategy.level(outcome.pulls, log_inverse_delta, self.problem, self.goal)
            # A NaN would never stop the run, and would pass for a hard instance.
            broken = jnp.isnan(evidence) | jnp.isnan(level) | (arm < 0) | (arm >= len(arm_numbers))
            status = jnp.where(time >= self.max_pulls, CUT_OFF, RUNNING)
            status = jnp.where(evidence > level, STOPPED, jnp.where(broken, INVALID, status))
            running = outcome.status == RUNNING
            status = jnp.where(running, status.astype(jnp.int32), outcome.status)
            pulled = (arm_numbers == arm) & (status == RUNNING)
            answer = jnp.where(running, answer.astype(outcome.answer.dtype), outcome.answer)
            return Outcome(status, answer, outcome.pulls + pulled.astype(jnp.int32)), None

        return lax.scan(step, outcome, (block.times, block.assessments, block.arms))[0]
