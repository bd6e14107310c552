"""The m best arms."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals.goal import Tolerant
from jaxbandits.numerics.checks import Valid, whole_number
from jaxbandits.numerics.pytrees import Numeric, pytree, static


@pytree
class TopM(Tolerant):
    """Find m arms whose means are each at least the m-th largest, less ε.

    An answer is the indices of its m arms, in increasing order.
    """

    m: int = static()
    epsilon: Numeric = 0.0

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.m

    def answer(self, values: Array) -> Array:
        return jnp.sort(jax.lax.top_k(values, self.m)[1])

    def margins(self, values: Array, answer: Array) -> Array:
        """An answer that is wrong has a negative one. At ε > 0, so can one that is correct."""
        inside = jnp.isin(jnp.arange(len(values)), answer)
        leads = values[answer][:, None] - values[None, :] + self.epsilon
        return jnp.where(inside[None, :], jnp.inf, leads).ravel()

    def correct_answers(self, values: Array) -> Array:
        """Which arms may be part of a correct answer: (K,) to (K,) booleans."""
        return values - jnp.sort(values)[-self.m] + self.epsilon >= 0

    def is_correct(self, values: Array, answer: Array) -> Array:
        return self.correct_answers(values)[answer].all()

    @property
    def has_exact_time(self) -> bool:  # type: ignore[override]
        return self.m == 1 or self.epsilon == 0

    def checked(self, dtype: Any) -> tuple[Self, Valid]:
        goal, valid = super().checked(dtype)
        return dataclasses.replace(goal, m=whole_number("m", self.m)), valid
