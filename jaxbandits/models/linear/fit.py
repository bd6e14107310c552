"""Least squares, and norms under its design."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Best
from jaxbandits.models.linear.frame import Frame
from jaxbandits.models.linear.running_fit import RunningFit
from jaxbandits.numerics.solvers.linalg import InverseForm, dot, short_dot


class Fit(NamedTuple):
    """An estimate of θ in a `Frame`, with the weights on the arms that measure distance from it."""

    frame: Frame
    weights: Array  # (K,)
    design: InverseForm  # of V = Σ weights[a] a a'
    parameter: Array  # (d,)
    values: Array  # (Z,)
    running: RunningFit | None = None  # what it gives needs no `design`, which XLA then drops

    @classmethod
    def of(cls, frame: Frame, weights: Array, totals: Array, noise_std: Array, ridge: Any) -> Self:
        moments = dot(frame.arms.T, totals) / noise_std
        if ridge is not None:
            # The penalty is the same as `ridge` pulls of each unit vector, all with reward 0.
            arms = jnp.concatenate([frame.arms, frame.basis / noise_std])
            frame = dataclasses.replace(frame, arms=arms, spanned=jnp.ones_like(frame.spanned))
            weights = jnp.concatenate([weights, jnp.full(len(frame.basis), ridge)])
        design = frame.design(weights)
        parameter = design.solve(moments)
        return cls(frame, weights, design, parameter, short_dot(frame.answers, parameter))

    def under(self, weights: Array) -> Self:
        """The same estimate, with distances measured by other weights."""
        return self._replace(
            weights=weights, design=self.frame.design(weights, often=True), running=None
        )

    def squared_norms(self, vectors: Array) -> Array:
        """|y|² under V⁻¹ for each row y of `vectors`; inf outside the range of V."""
        return self.design.squared_norms(vectors, abs(vectors).max(0))

    def arm_variances(self) -> Array:
        """|a|² under V⁻¹ for each arm, (K,). It is finite, and right for arms in the range of V."""
        if self.running is not None:
            return self.running.arm_variances
        return self.design.squared_norms(self.frame.arms)

    def answer_norms(self, directions: Array) -> Array:
        """|y|² under V⁻¹ for directions (..., d) made of answers; inf outside the range of V."""
        if self.running is not None and directions.ndim == 1:
            return self.running.squared_norm(directions)
        return self.design.squared_norms(directions, abs(self.frame.answers).max(0))

    def rival_norms(self, goal: Best, answer: Array) -> Array:
        """Those of `answer`'s direction against each rival, (Z,)."""
        if self.running is not None:
            return self.running.rival_norms(self.frame, goal, answer)
        answers = self.frame.answers
        magnitudes = abs(answers).max(0)
        return self.design.squared_norms(goal.discount(answers), magnitudes, answers[answer])

    def reductions(self, directions: Array, arms: Array) -> Array:
        """How much one more pull of each arm lowers |y|² under V⁻¹, as (direction y, arm)."""
        coordinates = self.design.coordinates(arms)
        scaled = coordinates * self.design.scales[None, :]
        covariances = dot(self.design.coordinates(directions), scaled.T)
        return covariances**2 / (1 + (coordinates * scaled).sum(1))[None, :]


def confidence_widths(squared_norms: Array, level: Array) -> Array:
    """√(2β) |y|, which stays infinite in an unmeasured direction even if β is 0."""
    return jnp.where(jnp.isinf(squared_norms), jnp.inf, jnp.sqrt(2 * level * squared_norms))
