"""Each piece's cost where it takes a QP, as functions to maximise."""

import dataclasses
from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Pieces
from jaxbandits.numerics.maximin.functions import Concave, Expansion, Pooled
from jaxbandits.numerics.solvers import quadratic
from jaxbandits.numerics.solvers.linalg import dot, mixed_gram
from jaxbandits.numerics.solvers.regions import Region, row_sizes
from jaxbandits.numerics.tracing.pytrees import pytree


@pytree
class QuadraticCosts:
    """h_x(w), the least |δ|²_{V_w} / 2 over the moves δ in a region that reach piece x."""

    arms: Array
    region: Region
    directions: Array
    margins: Array
    counted: Array

    @classmethod
    def scaled(cls, arms: Array, region: Region, pieces: Pieces) -> tuple[Self, Array, Array]:
        """Functions of order 1, the unit u for which h_x is u² times theirs, and that of δ."""
        directions, margins, counted = pieces
        sizes = row_sizes(directions)
        # What does not count gets planes that need no move, so that it stays finite.
        directions = jnp.where(counted[:, None, None], directions / sizes[..., None], 1)
        margins = jnp.where(counted[:, None], margins / sizes, 0)
        length, arm_size = row_sizes(margins.ravel()), row_sizes(arms.ravel())
        region = region.substituted(length * jnp.eye(arms.shape[1], dtype=arms.dtype))
        functions = cls(arms / arm_size, region, directions, margins / length, counted)
        return functions, arm_size * length, length

    @property
    def traits(self) -> tuple[Array, Array]:
        return self.arms, Pieces(self.directions, self.margins, self.counted).flattened

    def only(self, kept: Array) -> Self:
        own = self.directions[kept], self.margins[kept], self.counted[kept]
        return type(self)(self.arms, self.region, *own)

    def pooled(self, kept: Array, pool: Array) -> Concave:
        return Pooled.of(lambda arms: dataclasses.replace(self, arms=arms), self.arms, kept, pool)

    def minima(self, weights: Array) -> quadratic.Minima:
        return quadratic.minimize(self.arms, weights, self.region, self.directions, self.margins)

    def expand(self, weights: Array) -> Expansion:
        minima = self.minima(weights)
        shifts = dot(minima.points, self.arms.T)

        def curvature(mixture: Array) -> Array:
            return mixed_gram(shifts[:, :, None] * minima.responses(), mixture)

        # A point that is no alternative must not lend itself to a certificate.
        slopes = jnp.where((minima.solved | ~self.counted)[:, None], shifts**2 / 2, jnp.nan)

        def prices(mixture: Array) -> Array:
            shares = jnp.where(minima.solved | ~self.counted, mixture / 2, jnp.nan)
            moments = dot(minima.points.T * shares[None, :], minima.points)
            return (dot(self.arms, moments) * self.arms).sum(1)

        return Expansion(minima.values, slopes, curvature, prices)
