"""The precision with which a design measures given directions, as functions to maximise."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.maximin.functions import Concave, Expansion, Pooled
from jaxbandits.numerics.solvers.linalg import dot, inverse_form
from jaxbandits.numerics.solvers.regions import row_sizes
from jaxbandits.numerics.tracing.pytrees import pytree, static

# Up to this dimension, a batch is faster with the elimination written out than with LAPACK.
_UNROLLED_SIZE = 6
# A table of slopes with this many times the entries of the arms and directions is worth avoiding.
_LARGE_TABLE = 6


@pytree
class HalfspaceCosts:
    """h_x(w) = 1 / |y_x|²_{V_w⁻¹} for each direction y_x, in the coordinates of a `Frame`.

    The characteristic time on R^d and the G- and XY-optimal designs all maximise the least h_x.
    """

    arms: Array  # (K, d)
    directions: Array  # (Z, d)
    counted: Array  # (Z,)
    spanned: Array  # (d,)
    batched: bool = static(default=False)  # whether many are expanded at once, in a simulation

    @classmethod
    def scaled(
        cls, arms: Array, directions: Array, counted: Array, spanned: Array, batched: bool = False
    ) -> tuple[Self, Array]:
        """Functions of order 1, and the unit u such that the true h_x is u² times theirs."""
        directions = jnp.where(spanned[None, :], directions, 0)
        sizes = jax.lax.stop_gradient(jnp.where(counted, abs(directions).max(-1), 0))
        arm_size, longest = row_sizes(arms.ravel()), row_sizes(sizes)
        # Lengthening a negligible direction changes nothing, and its precision cannot overflow.
        divisors = jnp.minimum(longest, sizes / jnp.finfo(arms.dtype).eps)
        kept = sizes[:, None] > 0
        directions = jnp.where(kept, directions / jnp.where(kept, divisors[:, None], 1), 1)
        return cls(arms / arm_size, directions, sizes > 0, spanned, batched), arm_size / longest

    @property
    def traits(self) -> tuple[Array, Array]:
        return self.arms, self.directions

    def only(self, kept: Array) -> Self:
        return dataclasses.replace(
            self, directions=self.directions[kept], counted=self.counted[kept]
        )

    def pooled(self, kept: Array, pool: Array) -> Concave:
        return Pooled.of(lambda arms: dataclasses.replace(self, arms=arms), self.arms, kept, pool)

    def _whitened(self, rows: Array, weights: Array) -> Array:
        """`rows` in coordinates where V is the identity. NaN if V is singular within rounding."""
        gram = dot(self.arms.T * weights[None, :], self.arms) + jnp.diag(~self.spanned)
        if self.batched and len(gram) <= _UNROLLED_SIZE:
            form = inverse_form(gram)
            scales = jnp.sqrt(jnp.where(form.scales > 0, form.scales, jnp.nan))
            return form.coordinates(rows) * scales[None, :]
        factor = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
        return jax.lax.linalg.triangular_solve(factor, rows, lower=True, transpose_a=True)

    def expand(self, weights: Array) -> Expansion:
        size, (count, dimension) = len(weights), self.directions.shape
        large = not self.batched and size * count > _LARGE_TABLE * (size + count) * dimension
        if large:
            whitening = self._whitened(jnp.eye(dimension, dtype=weights.dtype), weights)
            arms, directions = dot(self.arms, whitening), dot(self.directions, whitening)
        else:
            rows = self._whitened(jnp.concatenate([self.arms, self.directions]), weights)
            arms, directions = rows[:size], rows[size:]
        values = 1 / (directions**2).sum(-1)
        # The least change of parameter that moves <θ, y_x> by 1, and what it does to each mean.
        moves = directions * values[:, None]
        shifts = dot(moves, arms.T)
        slopes = shifts**2

        def curvature(mixture: Array) -> Array:
            coupling = dot(shifts.T * mixture[None, :], shifts) * dot(arms, arms.T)
            return 2 * (coupling - dot(slopes.T * (mixture / values)[None, :], slopes))

        def prices(mixture: Array) -> Array:
            # Whitened arms are huge where V is nearly singular, and the sum would cancel.
            plain = dot(moves, whitening.T)
            return (dot(self.arms, dot(plain.T * mixture[None, :], plain)) * self.arms).sum(1)

        return Expansion(values, slopes, curvature, prices if large else None)
