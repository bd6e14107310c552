"""The recorder that keeps the few steps of a run at which some threshold could stop it.

If a threshold never falls, a run that stops has more evidence than at any earlier step. So the
steps that set a new record are all that has to be kept.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.tracing.pytrees import pytree, static
from jaxbandits.simulation.batch import AddedRecorder, RunRange, simulation
from jaxbandits.simulation.play import Block, RunSetup
from jaxbandits.simulation.stopping import Outcome
from jaxbandits.simulation.task import Task


class EvidenceRecords(NamedTuple):
    """The steps kept of one run, in order. Those not in use have time 0 and evidence −inf."""

    times: Array
    evidence: Array
    correct: Array
    found: Array  # the number of such steps, which may be more than were kept
    highest: Array
    opens_evenly: Array  # whether the first K pulls were one of each arm
    outcome: Outcome  # under the threshold that ends the recording


@pytree
class RecordFilter:
    """Which steps to keep."""

    fall: Array  # also those with evidence this close below the record
    spacing: Array  # if positive, only the first step above each multiple of it
    size: int = static()

    @classmethod
    def of(cls, task: Task, size: int, *, fall: float = 0, spacing: float = 0) -> Self:
        number = task.log_inverse_delta.dtype.type
        return cls(number(fall), number(spacing), size)

    def keeps(self, evidence: Array, highest: Array) -> Array:
        thinned = jnp.ceil(evidence / self.spacing) > jnp.ceil(highest / self.spacing)
        return jnp.where(self.spacing > 0, thinned, evidence > jnp.maximum(highest - self.fall, 0))


class _EvidenceRecorder(NamedTuple):
    stopping: Any
    wanted: RecordFilter
    task: Task

    def start(self) -> EvidenceRecords:
        size, dtype = self.wanted.size, self.wanted.fall.dtype
        empty = jnp.zeros(size, jnp.int32), jnp.full(size, -jnp.inf, dtype), jnp.zeros(size, bool)
        zeros = jnp.int32(0), jnp.zeros((), dtype)
        return EvidenceRecords(*empty, *zeros, jnp.bool(True), self.stopping.start())

    def observe(self, records: EvidenceRecords, block: Block) -> EvidenceRecords:
        outcome, (answers, evidence) = self.stopping.observe(records.outcome, block), block[1]
        evidence = jnp.where(block.times <= outcome.pulls.sum(dtype=jnp.int32), evidence, 0)

        def step(carry: tuple[Array, Array], evidence: Array) -> tuple[tuple[Array, Array], Array]:
            count, highest = carry
            kept = self.wanted.keeps(evidence, highest)
            carry = count + kept.astype(jnp.int32), jnp.maximum(highest, evidence)
            return carry, jnp.where(kept, count, self.wanted.size)

        (found, highest), slots = lax.scan(step, (records.found, records.highest), evidence)
        correct = jax.vmap(self.task.is_correct)(answers)
        return EvidenceRecords(
            times=records.times.at[slots].set(block.times, mode="drop"),
            evidence=records.evidence.at[slots].set(evidence, mode="drop"),
            correct=records.correct.at[slots].set(correct, mode="drop"),
            found=found,
            highest=highest,
            opens_evenly=self._opens_evenly(records, block),
            outcome=outcome,
        )

    def finished(self, records: EvidenceRecords) -> Array:
        return self.stopping.finished(records.outcome)

    def _opens_evenly(self, records: EvidenceRecords, block: Block) -> Array:
        before = records.outcome.pulls[0]
        opening = jnp.where(block.times < len(before), block.arms, -1)
        hits = opening[:, None] == jnp.arange(len(before), dtype=jnp.int32)[None, :]
        return records.opens_evenly & ~(hits.any(0) & (before + hits.sum(0) > 1)).any()


def _with_records(plain: RunSetup, task: Task, wanted: RecordFilter) -> RunSetup:
    return plain._replace(recorder=_EvidenceRecorder(plain.recorder, wanted, task))


@simulation
def record_evidence(task: Task, wanted: RecordFilter, batch: RunRange) -> EvidenceRecords:
    """The records of each run, until the task's threshold stops it."""
    return batch.simulate(task, AddedRecorder(_with_records, wanted))
