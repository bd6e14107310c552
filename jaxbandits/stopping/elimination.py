"""Elimination stopping: a piece that has once been ruled out stays so.

Tirinzoni and Degenne, "On elimination strategies for bandit fixed-confidence identification", 2022.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.arguments import blank_answer
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.pytrees import pytree, static
from jaxbandits.stopping.rule import AgainstZero, Assessment, StoppingRule

if TYPE_CHECKING:
    from jaxbandits.rules.state import State


class _Memory(NamedTuple):
    surpluses: Array  # for each label of a piece, the most by which its evidence has led the level
    assessment: Assessment


@pytree
class Elimination(AgainstZero):
    """It stops no later than its `rule` on the same pulls."""

    rule: StoppingRule
    recommend: str = static()

    def assess(self, state: "State", key: Array, recommend: str) -> Assessment:
        return state.for_stopping().memory.assessment

    def start(self, state: "State") -> _Memory:
        blank = jnp.asarray(blank_answer(state.problem, state.goal))
        none = jnp.full(_labels(state, blank)[1], -jnp.inf, state.dtype)
        return self._after(state, _Memory(none, Assessment(blank, none[0])))

    def observe(self, state: "State", arm: Array, reward: Array) -> _Memory:
        return self._after(state, state.memory)

    def _after(self, state: "State", memory: _Memory) -> _Memory:
        key = random.as_key((state.time.astype(jnp.uint32),) * 2)
        answer, now = self.rule.assess(state, key, self.recommend)
        level = self.rule.level(state.pulls, state.log_inverse_delta, state.problem, state.goal)
        level = jnp.maximum(jnp.asarray(level, state.dtype), 0)
        evidence = self.rule.evidence(state, answer)

        # A piece that does not apply has no evidence to lend to its label.
        applies, surpluses = evidence != jnp.inf, memory.surpluses
        labels, _, lasting = _labels(state, answer)
        if not lasting:
            same = (answer == memory.assessment.answer).all() & state.goal.keeps_pieces(answer)
            surpluses = jnp.where(same, surpluses, -jnp.inf)
        surpluses = surpluses.at[labels].max(jnp.where(applies, evidence - level, -jnp.inf))
        least = jnp.where(applies, surpluses[labels], jnp.inf).min()
        return _Memory(surpluses, Assessment(answer, jnp.maximum(least, now - level)))


def _labels(state: "State", answer: Array) -> tuple[Array, int, bool]:
    """Those of the answer's pieces, how many there can be, and whether they outlast the answer."""
    goal, size = state.goal, state.problem.num_values
    if (labelled := goal.piece_labels(size, answer)) is not None:
        return labelled[0], labelled[1], True
    count = len(goal.table(jnp.zeros(state.problem.value_shape, state.dtype), answer))
    return jnp.arange(count, dtype=jnp.int32), count, False
