"""The answers that are better than a control."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals.built_in import Mask, rounding_of
from jaxbandits.goals.pieces import Pairs, Sums
from jaxbandits.numerics.tracing.checks import Valid, require, whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, pytree, static


@pytree
class BeatsControl(Mask):
    """Flag every answer that beats the control by a margin. The control's own flag is false.

    Attributes:
        control: The index of the control.
        margin: What a value must exceed the control's by. It may be negative.
        epsilon: A value within ε of that may get either flag.
        lowest: Whether a value beats the control by being lower.
        kind: "multiplicative" makes the margin and ε shares of the control's value, which must be
            positive. A margin of −0.05 then flags all that are at most 5% worse.

    Example:
        arms = jb.Bandit(jb.Gaussian(), [0.0, 0.2, 0.2, -0.2, -0.2])
        assert abs(jb.characteristic_time(arms, jb.BeatsControl()) - 450) < 0.5
    """

    control: int = static(default=0)
    margin: Numeric = 0.0
    epsilon: Numeric = 0.0
    lowest: bool = static(default=False, kw_only=True)
    kind: str = static(default="additive", kw_only=True)

    _signed = ("margin",)
    reference_in_words = ""

    @property
    def is_two_sided(self) -> bool:  # type: ignore[override]
        """A relative ε tilts the two bars, so that the wider margin may be the cheaper to cross."""
        return not self.multiplicative

    def leads(self, values: Array) -> Array:
        return jnp.where(self._is_control(values), -jnp.inf, self._gains(values))

    def wanted_in_words(self, name_of: Callable[[int], str]) -> str:
        wanted = f"all {'below' if self.lowest else 'above'} {name_of(self.control)}"
        if not self.margin:
            return wanted
        size = self.amount_in_words(abs(self.margin))
        return wanted + (f" by {size}" if self.margin > 0 else f", or at most {size} worse")

    def margins(self, values: Array, answer: Array) -> Array:
        gains = self._gains(values)
        margins = jnp.where(answer, gains, -gains) + self._amount(self.epsilon, values)
        return jnp.where(self._is_control(values), jnp.where(answer, -1, jnp.inf), margins)

    @property
    def piece_form(self) -> type[Pairs]:
        return Pairs

    def pieces(self, values: Array, answer: Array) -> Pairs:
        signs = jnp.where(answer, 1, -1).astype(values.dtype)
        own, other = (jnp.where(self._is_control(values), 0, x) for x in self._coefficients(signs))
        return Pairs(*self._rows(values, answer), self.control, own, other)

    def _coefficients(self, signs: Numeric) -> tuple[Numeric, Numeric]:
        """Those of the control and of each value, whose flags have these signs."""
        other = self.oriented(signs)
        return (self.epsilon - signs * self.margin if self.multiplicative else 0) - other, other

    def closest_margins(self, values: Numeric) -> tuple[Numeric, Sums]:
        xp, places = namespace(self, values), np.arange(values.shape[-1])
        gains, room = self._gains(values), self._amount(self.epsilon, values)
        own, other = self._coefficients(xp.where(gains >= 0, 1, -1))
        margins = xp.where(places == self.control, np.inf, abs(gains) + room)
        return margins, Sums.of((own, self.control), (other, np.broadcast_to(places, gains.shape)))

    def reference_value(self, answer: Numeric, values: np.ndarray) -> int:
        return self.control

    def count_differences(self, size: int) -> int:
        return size - 1

    def accepts(self, values: Array, answer: Array, errors: Array) -> Array:
        allowed = errors + errors[self.control] + rounding_of(self._amount(self.margin, values))
        return (self.margins(values, answer) >= -allowed).all() & ~answer[self.control]

    def _gains(self, values: Array) -> Array:
        return self.oriented(values - values[..., self.control, None]) - self._amount(
            self.margin, values
        )

    def _amount(self, given: Numeric, values: Array) -> Numeric:
        return given * values[..., self.control, None] if self.multiplicative else given

    def _is_control(self, values: Array) -> Array:
        return jnp.arange(len(values)) == self.control

    def centred(self, answers: Array) -> Array:
        return answers if self.multiplicative else answers - answers[..., self.control, None, :]

    def check_values(self, values: Array) -> Valid:
        value, message = values[..., self.control], "a relative margin needs a positive control"
        return require(value > 0, message, got=value, batch_ndim=values.ndim - 1)

    def error_sets(self, size: int) -> tuple[int, int]:
        return max(size - 1, 1), 2

    def require_size(self, size: int) -> None:
        if self.control >= size:
            raise ValueError(f"control must be between 0 and {size - 1}, got {self.control}")

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        goal, valid = super().checked(dtype)
        if self.multiplicative:
            message = "is a share of the control's value, such as 0.05 for 5%, and must be"
            valid &= require(goal.epsilon < 1, f"epsilon {message} below 1", got=goal.epsilon)
            bound = "below 1" if self.lowest else "above -1"
            within = goal.oriented(goal.margin) > -1
            valid &= require(within, f"margin {message} {bound}", got=goal.margin)
        control = whole_number("control", self.control, least=0)
        return dataclasses.replace(goal, control=control), valid
