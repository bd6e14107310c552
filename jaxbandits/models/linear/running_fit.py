"""Least squares kept up by rank-one updates, for the few steps between two factorisations.

From d = 13, with at least 2d answers, a CPU factors V once a block, and within it keeps a square
root of V⁻¹. A pull that measures a new direction, or that would magnify rounding more than 64
times, factors V anew.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.lax import optimization_barrier as barrier

from jaxbandits.goals import Best
from jaxbandits.models.linear.frame import Frame
from jaxbandits.numerics.lanes import rarely
from jaxbandits.numerics.solvers.linalg import InverseForm, dot, short_dot

# The most by which one subtraction may magnify rounding. An update does so by 1 + |a|² under V⁻¹.
_MOST_LOSS = 64


class RunningFit(NamedTuple):
    """A square root of V⁻¹ (Potter's form), and the norms under V⁻¹ that each step reads.

    Rivals are measured from the answer that led at the factorisation. Measured from the origin,
    the norm between two like answers would be a small difference of large ones.
    """

    root: Array  # (d, d). Its measured rows R have R'R = V⁻¹, and the rest span V's null space
    limits: Array  # (d,), inf if measured; a larger coordinate is outside the range of V
    parameter: Array  # (d,)
    values: Array  # (Z,)
    arm_variances: Array  # (K,)
    anchor: Array  # (d,), that answer
    anchor_norms: Array  # (Z,), of its direction against each rival

    @classmethod
    def of(cls, frame: Frame, goal: Best, design: InverseForm, parameter: Array) -> Self:
        measured, magnitudes = design.scales > 0, abs(frame.answers).max(0)
        root = jnp.where(measured, jnp.sqrt(design.scales), 1)[:, None] * design.transform
        limits = jnp.where(measured, jnp.inf, design.rounding(magnitudes))
        values = dot(frame.answers, parameter)
        anchor = frame.answers[goal.answer(values)]
        norms = design.squared_norms(goal.discount(frame.answers), magnitudes, anchor)
        return cls(root, limits, parameter, values, design.squared_norms(frame.arms), anchor, norms)

    def _split(self, vector: Array) -> tuple[Array, Array]:
        """The measured coordinates of a vector, and the others."""
        coordinates = short_dot(self.root, vector)
        seen = jnp.where(self.limits == jnp.inf, coordinates, 0)
        return seen, coordinates - seen

    def squared_norm(self, vector: Array) -> Array:
        """|y|² under V⁻¹; inf outside the range of V."""
        seen, unseen = self._split(vector)
        return jnp.where(abs(unseen) > self.limits, jnp.inf, seen**2).sum()

    def rival_norms(self, frame: Frame, goal: Best, answer: Array) -> Array:
        """The squared norm of `answer`'s direction against each rival, (Z,)."""
        shift = frame.answers[answer] - self.anchor
        own, pull = self.squared_norm(shift), short_dot(self.root.T, self._split(shift)[0])
        norms = own + 2 * self._along_rivals(frame, goal, pull)[0] + self.anchor_norms

        def directly() -> Array:
            directions = frame.answers[answer][None, :] - goal.discount(frame.answers)
            squares = dot(directions, self.root.T) ** 2
            exact = dot(squares, (self.limits == jnp.inf).astype(own.dtype))
            return jnp.where(jnp.isinf(norms), norms, exact)

        cancelled = frame.rivals_of(answer) & (norms * _MOST_LOSS < own)
        return rarely(cancelled.any(), directly, jnp.maximum(norms, 0))

    def _along_rivals(self, frame: Frame, goal: Best, vector: Array) -> tuple[Array, Array]:
        """The products of a vector with the anchor's directions, and with the answers."""
        products = short_dot(frame.answers, vector)
        return dot(self.anchor, vector) - goal.discount(products), products

    def add(self, frame: Frame, goal: Best, arm: Array, reward: Array) -> tuple[Self, Array]:
        """After a `reward` of unit variance, and whether V must be factored anew instead."""
        features = frame.arms[arm]
        seen, unseen = self._split(features)
        leverage = (seen**2).sum()
        # Below this, the factorisation too would take a new direction for rounding.
        noise = jnp.finfo(seen.dtype).eps * short_dot(self.root**2, features**2)
        unsafe = (unseen**2 > noise).any() | (leverage > _MOST_LOSS)

        share, gain = 1 / (1 + leverage), short_dot(self.root.T, seen)
        surprise = barrier(share * (reward - dot(features, self.parameter)))
        shrink = barrier(seen * (share / (1 + jnp.sqrt(share))))
        along, products = self._along_rivals(frame, goal, gain)
        return self._replace(
            root=self.root - shrink[:, None] * gain[None, :],
            parameter=self.parameter + surprise * gain,
            values=self.values + surprise * products,
            arm_variances=abs(self.arm_variances - share * short_dot(frame.arms, gain) ** 2),
            anchor_norms=abs(self.anchor_norms - share * along**2),
        ), unsafe
