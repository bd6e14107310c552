"""Every answer within ε of the best."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals.built_in import Mask
from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree, static

# Z values make Z² pieces of Z − 1 rows.
_MOST_VALUES = 40


@pytree
class AllGood(Mask):
    """Flag every answer whose value is within ε of the best, of at most 40. The answer is a mask.

    Attributes:
        epsilon: ε, at least 0.
        kind: "additive" puts the bar at max − ε. "multiplicative" puts it at (1 − ε) max, and
            needs ε + slack < 1 and a positive best value.
        slack: A value that clears the bar of ε + slack may be flagged too. With none, a value on
            the bar makes T infinite.

    Example:
        best = jb.optimal_allocation(jb.Bandit(jb.Gaussian(), [1, 0.9, 0.6]), jb.AllGood(0.25))
        assert best.answer.tolist() == [True, True, False]
    """

    epsilon: Numeric
    kind: str = static(default="additive")
    slack: Numeric = 0.0

    _allowances = ("epsilon", "slack")
    is_two_sided = False
    tolerance_name = "slack"

    def _bar(self, rivals: Array, allowance: Array) -> Array:
        return (1 - allowance) * rivals if self.multiplicative else rivals - allowance

    def leads(self, values: Array) -> Array:
        return values - self._bar(values.max(), self.epsilon + self.slack / 2)

    def wanted_in_words(self, name_of: Callable[[int], str]) -> str:
        return f"all within {self.amount_in_words(self.epsilon)} of the best"

    def margins(self, values: Array, answer: Array) -> Array:
        """A flagged value falls to any one rival. Another is wrong if it is good against all."""
        size = len(values)
        # The last of each value's pieces is the one of many rows.
        rivals = values[(np.arange(size)[:, None] + np.arange(1, max(size, 2))) % size]
        above = values[:, None] - self._bar(rivals, self.epsilon + self.slack)
        below = self._bar(rivals, self.epsilon) - values[:, None]
        flagged = jnp.where(answer[:, None], above, jnp.inf)[:, : size - 1, None]
        flagged = jnp.where(np.arange(rivals.shape[1]) == 0, flagged, -jnp.inf)
        left_out = jnp.where(answer[:, None], jnp.inf, below)[:, None, :]
        return jnp.concatenate([flagged, left_out], 1).reshape(size**2, -1)

    def accepts(self, values: Array, answer: Array, errors: Array) -> Array:
        best, rounding = values.max(), errors + errors[values.argmax()]
        allowed = values >= self._bar(best, self.epsilon + self.slack) - rounding
        needed = (values > self._bar(best, self.epsilon) + rounding) | (values == best)
        return jnp.where(answer, allowed, ~needed).all()

    def closed_pieces(self, answer: Array) -> Array:
        """A value is good against its own copy. With a relative ε, a constant row is no copy."""
        of_copies = self.epsilon < 1e-6 if self.multiplicative else True
        return jnp.repeat(~answer, len(answer)) & of_copies

    def simple_regret(self, values: Array, answer: Array) -> Array:
        return Mask.simple_regret(dataclasses.replace(self, slack=0), values, answer)

    @property
    def has_one_answer(self) -> Any:
        return self.slack == 0

    def centred(self, answers: Array) -> Array:
        return answers if self.multiplicative else answers - answers[..., :1, :]

    def union_size(self, size: int) -> int:
        """A wrong flag has one piece that holds the truth: that of the best rival, or of all."""
        return size

    def require_size(self, size: int) -> None:
        if size > _MOST_VALUES:
            raise ValueError(
                f"AllGood on {size:,} answers would have {size**2:,} pieces of {size - 1:,} rows, "
                f"which is too many; the limit is {_MOST_VALUES} answers"
            )

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        goal, valid = super().checked(dtype)
        if self.multiplicative:
            total = goal.epsilon + goal.slack
            valid &= require(total < 1, "multiplicative epsilon + slack must be below 1", got=total)
        return goal, valid
