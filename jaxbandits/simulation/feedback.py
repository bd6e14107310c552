"""Rewards that arrive in batches, for any rule.

A copy of the rule fills each batch, and is told that every pull gave just what the estimate
expects. So its counts grow while its estimate stays. The rule itself goes through the real rewards
in order, but nothing that it learns is read until the batch ends, when the next copy is made.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.rules.rule import Assessment
from jaxbandits.rules.state import State
from jaxbandits.simulation.play import RunSetup

# What differs between the copy and the real state.
_COPIED = ("pulls", "totals", "rounding_carry", "tally", "memory", "furthest", "stopping")


class _Copy(NamedTuple):
    fields: dict[str, Any]
    expected: Array  # (K,) rewards, as the batch began

    @classmethod
    def of(cls, state: State, expected: Array | None = None) -> Self:
        fields = {name: getattr(state, name) for name in _COPIED}
        return cls(fields, state.problem.expected_rewards(state) if expected is None else expected)

    def beside(self, state: State) -> State:
        return state.replace(**self.fields)


def _joined(real: State, copy: _Copy) -> State:
    return real.replace(memory=(real.memory, copy))


def _parted(state: State) -> tuple[State, _Copy]:
    return state.replace(memory=state.memory[0]), state.memory[1]


class _InBatches(NamedTuple):
    """A player that is its own rule. Its memory is that of the real rule, and the copy."""

    player: Any
    size: Array
    max_pulls: Array | None  # if the player gives evidence. The cut-off ends the last batch

    @property
    def rule(self) -> Self:
        return self

    @property
    def name(self) -> str:
        return self.player.rule.name

    def running_fit(self, state: State) -> None:
        return None

    def assess(self, state: State, key: Array) -> Any:
        noted = self.player.assess(_parted(state)[0], key)
        if self.max_pulls is None:
            return noted
        answer, evidence = noted
        ends = (state.time % self.size == 0) | (state.time == self.max_pulls)
        return Assessment(answer, jnp.where(ends, evidence, -jnp.inf))

    def select(self, state: State, key: Array) -> tuple[Array, State]:
        rule, (real, stale) = self.player.rule, _parted(state)
        copy = jax.lax.cond(state.time % self.size == 0, lambda: _Copy.of(real), lambda: stale)
        arm, planned = rule.select(copy.beside(real), key)
        # The real rule's choice is dropped, but a tracker or a learner moves on as it chooses.
        return arm, _joined(rule.select(real, key)[1], _Copy.of(planned, copy.expected))

    def advance(self, state: State, arm: Array, reward: Array) -> State:
        rule, (real, copy) = self.player.rule, _parted(state)
        planned = rule.advance(copy.beside(real), arm, copy.expected[arm])
        return _joined(rule.advance(real, arm, reward), _Copy.of(planned, copy.expected))


def checked_batch_size(batch: int) -> Any:
    """None for 1, which needs no copy."""
    size = whole_number("batch", batch)
    return None if size == 1 else np.asarray(size, np.int32)


def in_batches(instance: RunSetup, size: Array | None, max_pulls: Array | None = None) -> RunSetup:
    if size is None:
        return instance
    state = _joined(instance.state, _Copy.of(instance.state))
    return instance._replace(player=_InBatches(instance.player, size, max_pulls), state=state)
