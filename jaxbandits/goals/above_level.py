"""The answers whose values are above a level."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals.built_in import Mask
from jaxbandits.numerics.pytrees import Numeric, pytree


@pytree
class AboveLevel(Mask):
    """Flag every answer whose value is above a level: thresholding. The answer is a mask.

    Attributes:
        level: The level.
        epsilon: A value within ε of the level may get either flag.

    Example:
        best = jb.optimal_allocation(jb.Bandit(jb.Gaussian(), [1.0, -0.5]), jb.AboveLevel(0.0))
        assert abs(best.time - 10) < 0.02 and best.answer.tolist() == [True, False]
    """

    level: Numeric
    epsilon: Numeric = 0.0

    _signed = ("level",)

    def leads(self, values: Array) -> Array:
        return values - self.level

    def margins(self, values: Array, answer: Array) -> Array:
        return jnp.where(answer, values - self.level, self.level - values) + self.epsilon

    def error_sets(self, size: int) -> tuple[int, int]:
        return size, 1
