"""An answer within ε of the best."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals.built_in import Tolerant
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree, static


@pytree
class Best(Tolerant):
    """Find one answer whose value is within ε of the best. `Best()` asks for the exact best.

    Attributes:
        epsilon: The slack ε, at least 0.
        kind: "additive" accepts a value of at least max − ε. "multiplicative" accepts at least
            (1 − ε) max, and needs ε < 1 and a positive best value.
        lowest: Whether to seek the smallest value instead: at most min + ε, or (1 + ε) min.
    """

    epsilon: Numeric = 0.0
    kind: str = static(default="additive", kw_only=True)
    lowest: bool = static(default=False, kw_only=True)

    size, answer_shape = 1, ()

    def answer(self, values: Array) -> Array:
        return self.oriented(values).argmax().astype(jnp.int32)

    def wanted_in_words(self, name_of: Callable[[int], str]) -> str:
        return "the lowest" if self.lowest else "the best"

    def margins(self, values: Array, answer: Array) -> Array:
        own = jnp.arange(len(values)) == answer
        return jnp.where(own, jnp.inf, self.margin(values[answer], values))

    def candidates(self, values: Array) -> Array:
        return jnp.arange(len(values), dtype=jnp.int32)

    def guess(self, values: Array, measured: Valid, seed: Array) -> Array:
        return random.seeded_argmax(jnp.where(measured, self.oriented(values), -jnp.inf), seed)

    def piece_labels(self, size: int, answer: Array) -> tuple[Array, int]:
        """At ε = 0 beating is transitive, so a rival is out whoever beats it."""
        pairs, count = super().piece_labels(size, answer)
        return jnp.where(self.epsilon == 0, pairs % size, pairs), count

    def correct_answers(self, values: Array) -> Array:
        """Which answers are correct, given the value of each: (Z,) to (Z,) booleans."""
        return self.margin(values, self.best_value(values)) >= 0

    def is_posed(self, values: Array) -> Array:
        """False where a multiplicative goal has no positive best value to take a share of."""
        return self.best_value(values) > 0 if self.multiplicative else jnp.array(True)

    def accepts(self, values: Array, answer: Array, errors: Array) -> Array:
        best = self.best_value(values)
        allowed = errors + jnp.where(values == best, errors, 0).max()
        return ((self.margin(values, best) >= -allowed) & (jnp.arange(len(values)) == answer)).any()

    def simple_regret(self, values: Array, answer: Array) -> Array:
        values = self.oriented(values)
        return values.max() - values[answer]

    def answer_of(self, inside: Array) -> Array:
        return inside.argmax().astype(jnp.int32)

    def accepted_answer(self, answer: Array, count: int, blank: Array) -> tuple[Array, Valid]:
        answer, whole = super().accepted_answer(answer, count, blank)
        return answer, whole & (answer >= 0) & (answer < count)

    def reference_value(self, answer: Numeric, values: np.ndarray) -> int:
        return int(answer)

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        goal, valid = super().checked(dtype)
        if self.multiplicative and not self.lowest:
            message = "a multiplicative epsilon must be below 1"
            valid &= require(goal.epsilon < 1, message, got=goal.epsilon)
        return goal, valid
