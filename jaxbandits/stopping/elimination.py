"""Elimination stopping: a piece that has once been ruled out stays so.

Tirinzoni and Degenne, "On elimination strategies for bandit fixed-confidence identification", 2022.
"""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.pytrees import pytree, static
from jaxbandits.stopping.e_value import EValue
from jaxbandits.stopping.thresholds import evidence_under, level_of, ridge_of


@pytree
class Elimination:
    """It stops when `evidence` is positive, and so no later than the GLR rule on the same pulls."""

    recommend: str = static()
    surpluses: Array  # for each label of a piece, the most by which its evidence has led the level
    answer: Array
    evidence: Array

    @classmethod
    def start(cls, state: Any, recommend: str) -> Self:
        blank = state.path.blank_answer(state)
        none = jnp.full(_labels(state, blank)[1], -jnp.inf, state.dtype)
        return cls(recommend, none, blank, none[0]).after_pull(state)

    def after_pull(self, state: Any) -> Self:
        threshold, path, goal = state.threshold, state.path, state.goal
        ridge, key = ridge_of(threshold), random.as_key((state.time.astype(jnp.uint32),) * 2)
        answer, glr = path.glr(state, self.recommend, key, ridge)
        answer = answer.astype(self.answer.dtype)
        level = level_of(threshold)(state.pulls, state.log_inverse_delta, state.problem, goal)
        level = jnp.maximum(jnp.asarray(level, state.dtype), 0)
        if isinstance(threshold, EValue):
            evidence = threshold.log_e(state, answer)
        else:
            evidence = path.piece_evidence(state, answer, ridge)

        # A piece that does not apply has no evidence to lend to its label.
        applies, surpluses = evidence != jnp.inf, self.surpluses
        labels, _, lasting = _labels(state, answer)
        if not lasting:
            surpluses = jnp.where((answer == self.answer).all(), surpluses, -jnp.inf)
        surpluses = surpluses.at[labels].max(jnp.where(applies, evidence - level, -jnp.inf))
        least = jnp.where(applies, surpluses[labels], jnp.inf).min()
        least = jnp.maximum(least, evidence_under(threshold, state, answer, glr) - level)
        return dataclasses.replace(self, surpluses=surpluses, answer=answer, evidence=least)


def _labels(state: Any, answer: Array) -> tuple[Array, int, bool]:
    """Those of the answer's pieces, how many there can be, and whether they outlast the answer."""
    goal, size = state.goal, state.problem.num_values
    answer = state.path.public_answer(goal, answer)
    if (labelled := goal.piece_labels(size, answer)) is not None:
        return labelled[0], labelled[1], True
    count = len(goal.table(jnp.zeros(size, state.dtype), answer))
    return jnp.arange(count, dtype=jnp.int32), count, False
