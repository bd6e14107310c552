"""The answers whose values are above a level."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals.built_in import Mask, rounding_of
from jaxbandits.goals.pieces import Singles, Sums
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree, static


@pytree
class AboveLevel(Mask):
    """Flag every answer whose value is above a level: thresholding. The answer is a mask.

    Attributes:
        level: The level.
        epsilon: A value within ε of the level may get either flag.
        lowest: Whether to flag the values below the level instead.

    Example:
        best = jb.optimal_allocation(jb.Bandit(jb.Gaussian(), [1.0, -0.5]), jb.AboveLevel(0.0))
        assert abs(best.time - 10) < 0.02 and best.answer.tolist() == [True, False]
    """

    level: Numeric
    epsilon: Numeric = 0.0
    lowest: bool = static(default=False, kw_only=True)

    _signed = ("level",)

    def leads(self, values: Array) -> Array:
        return self.oriented(values - self.level)

    def wanted_in_words(self, name_of: Callable[[int], str]) -> str:
        return f"all {'below' if self.lowest else 'above'} {self.level:g}"

    def margins(self, values: Array, answer: Array) -> Array:
        leads = self.leads(values)
        return jnp.where(answer, leads, -leads) + self.epsilon

    @property
    def piece_form(self) -> type[Singles]:
        return Singles

    def pieces(self, values: Array, answer: Array) -> Singles:
        signs = jnp.where(answer ^ self.lowest, 1, -1).astype(values.dtype)
        return Singles(*self._rows(values, answer), signs, self.level - signs * self.epsilon)

    def closest_margins(self, values: Numeric) -> tuple[Numeric, Sums]:
        places = np.broadcast_to(np.arange(values.shape[-1]), values.shape)
        return abs(values - self.level) + self.epsilon, Sums.of((1, places))

    def require_comparison(self, size: int, noun: str) -> None:
        """One value can be held against the level."""

    def accepts(self, values: Array, answer: Array, errors: Array) -> Array:
        return (self.margins(values, answer) >= -errors - rounding_of(self.level)).all()

    def error_sets(self, size: int) -> tuple[int, int]:
        return size, 1
