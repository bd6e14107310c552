"""Least squares, and norms under its design."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.models.frame import Frame
from jaxbandits.numerics.linalg import InverseForm, dot


class Fit(NamedTuple):
    """An estimate of θ in a `Frame`, with the weights on the arms that measure distance from it."""

    frame: Frame
    weights: Array  # (K,)
    design: InverseForm  # of V = Σ weights[a] a a'
    parameter: Array  # (d,)

    @classmethod
    def of(cls, frame: Frame, weights: Array, totals: Array, noise_std: Array, ridge: Any) -> Self:
        moments = dot(frame.arms.T, totals) / noise_std
        if ridge is not None:
            # The penalty is the same as `ridge` pulls of each unit vector, all with reward 0.
            arms = jnp.concatenate([frame.arms, frame.basis / noise_std])
            frame = dataclasses.replace(frame, arms=arms, spanned=jnp.ones_like(frame.spanned))
            weights = jnp.concatenate([weights, jnp.full(len(frame.basis), ridge)])
        design = frame.design(weights)
        return cls(frame, weights, design, design.solve(moments))

    @property
    def values(self) -> Array:
        return dot(self.frame.answers, self.parameter)

    def under(self, weights: Array) -> Self:
        """The same estimate, with distances measured by other weights."""
        return self._replace(weights=weights, design=self.frame.design(weights))

    def squared_norms(self, vectors: Array) -> Array:
        """|y|² under V⁻¹ for each row y of `vectors`; inf outside the range of V."""
        return self.design.squared_norms(vectors, abs(vectors).max(0))

    def arm_variances(self) -> Array:
        """|a|² under V⁻¹ for each arm, (K,). It is finite, and right for arms in the range of V."""
        return self.design.squared_norms(self.frame.arms)

    def reductions(self, directions: Array, arms: Array) -> Array:
        """How much one more pull of each arm lowers |y|² under V⁻¹, as (direction y, arm)."""
        coordinates = self.design.coordinates(arms)
        scaled = coordinates * self.design.scales[None, :]
        covariances = dot(self.design.coordinates(directions), scaled.T)
        return covariances**2 / (1 + (coordinates * scaled).sum(1))[None, :]


def confidence_widths(squared_norms: Array, level: Array) -> Array:
    """√(2β) |y|, which stays infinite in an unmeasured direction even if β is 0."""
    return jnp.where(jnp.isinf(squared_norms), jnp.inf, jnp.sqrt(2 * level * squared_norms))
