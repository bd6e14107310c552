"""The answers that are better than a control."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals.built_in import Mask, rounding_of
from jaxbandits.numerics.checks import Valid, whole_number
from jaxbandits.numerics.pytrees import Numeric, pytree, static


@pytree
class BeatsControl(Mask):
    """Flag every answer that beats the control by a margin. The control's own flag is false.

    Attributes:
        control: The index of the control.
        margin: What a value must exceed the control's by. It may be negative.
        epsilon: A value within ε of that may get either flag.
        lowest: Whether a value beats the control by being lower.

    Example:
        arms = jb.Bandit(jb.Gaussian(), [0.0, 0.2, 0.2, -0.2, -0.2])
        assert abs(jb.characteristic_time(arms, jb.BeatsControl()) - 450) < 0.5
    """

    control: int = static(default=0)
    margin: Numeric = 0.0
    epsilon: Numeric = 0.0
    lowest: bool = static(default=False, kw_only=True)

    _signed = ("margin",)

    def leads(self, values: Array) -> Array:
        return jnp.where(self._is_control(values), -jnp.inf, self._gains(values))

    def margins(self, values: Array, answer: Array) -> Array:
        gains = self._gains(values)
        margins = jnp.where(answer, gains, -gains) + self.epsilon
        return jnp.where(self._is_control(values), jnp.where(answer, -1, jnp.inf), margins)

    def accepts(self, values: Array, answer: Array, errors: Array) -> Array:
        allowed = errors + errors[self.control] + rounding_of(self.margin)
        return (self.margins(values, answer) >= -allowed).all() & ~answer[self.control]

    def _gains(self, values: Array) -> Array:
        return self.oriented(values - values[self.control]) - self.margin

    def _is_control(self, values: Array) -> Array:
        return jnp.arange(len(values)) == self.control

    def centred(self, answers: Array) -> Array:
        return answers - answers[..., self.control, None, :]

    def error_sets(self, size: int) -> tuple[int, int]:
        return max(size - 1, 1), 2

    def require_size(self, size: int) -> None:
        if self.control >= size:
            raise ValueError(f"control must be between 0 and {size - 1}, got {self.control}")

    def checked(self, dtype: Any) -> tuple[Self, Valid]:
        goal, valid = super().checked(dtype)
        control = whole_number("control", self.control, least=0)
        return dataclasses.replace(goal, control=control), valid
