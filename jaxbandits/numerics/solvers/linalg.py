"""Small linear algebra that copes with singular matrices and badly scaled columns."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier as barrier

from jaxbandits.numerics.tracing.pytrees import namespace

# Formulas are written out up to the first dimension, and those of every pull up to the second.
_UNROLLED_SIZE, _LONGEST_UNROLLED = 12, 24
_FUSED_TERMS, _MOST_PRODUCTS = 50, 2**18
# From this size, computing one triangle of a symmetric matrix repays the copy to the other.
_HALVED_SIZE = 6


def dot(left: Any, right: Any) -> Any:
    """`left @ right` in full precision. GPUs otherwise round the factors to 10 bits."""
    if namespace(left, right) is not jnp and not isinstance(left, Array):
        return left @ right
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def inner(left: Array, right: Array) -> Array:
    """Unlike a product of matrices, this stays quick among lanes when mapped over pieces."""
    return (left * right).sum(-1)


@jax.jit
def short_dot(matrix: Array, vector: Array) -> Array:
    """`dot(matrix, vector)`, written out if it is short, which among lanes is twice as quick."""
    if len(vector) > _LONGEST_UNROLLED:
        return dot(matrix, vector)
    vector = barrier(vector)
    return barrier(sum(matrix[:, j] * vector[j] for j in range(len(vector))))


class Span(NamedTuple):
    """A change of coordinates in which given rows have orthonormal or zero columns.

    `rows @ basis` has orthonormal columns where `spanned` is true, and zeros elsewhere.
    """

    basis: Any  # (..., d, d), invertible
    inverse: Any  # (..., d, d)
    spanned: Any  # (..., d)

    def contains(self, vectors: Any, magnitudes: Any) -> Any:
        """Whether each row of `vectors` is in the span, given the sizes that were rounded."""
        xp = namespace(self, vectors)
        coordinates = abs(dot(vectors, self.basis))
        inside = xp.where(self.spanned[..., None, :], coordinates, 0).sum(-1, keepdims=True)
        rounding = 32 * xp.finfo(vectors.dtype).eps * (inside + dot(magnitudes, abs(self.basis)))
        return (self.spanned[..., None, :] | (coordinates <= rounding)).all(-1)


def row_span(rows: Any) -> Span:
    """The span of `rows` (..., n, d). Columns are scaled first, so their units do not matter."""
    xp = namespace(rows)
    rows = xp.asarray(rows)
    count, size = rows.shape[-2:]
    scale = abs(rows).max(axis=-2, keepdims=True)
    scale = xp.where(scale > 0, scale, 1)
    padding = [(0, 0)] * (rows.ndim - 2) + [(0, max(size - count, 0)), (0, 0)]
    _, singular, rotation = xp.linalg.svd(xp.pad(rows / scale, padding), full_matrices=False)
    largest = singular[..., :1]
    spanned = singular > 16 * xp.finfo(rows.dtype).eps * largest
    lengths = xp.where(spanned, singular, xp.maximum(largest, 1))[..., None]
    return Span((rotation / lengths / scale).mT, rotation * lengths * scale, spanned)


def least_singular_share(rows: Any, given: Any) -> Any:
    """The least singular value of `rows` (..., n, d) over the largest, with columns scaled alike.

    Those within the rounding of the type that the rows were `given` in count as 0, and are skipped.
    """
    xp = namespace(rows)
    # Powers of two scale without rounding.
    rows = xp.ldexp(rows, -xp.frexp(abs(rows).max(axis=-2, keepdims=True))[1])
    single = np.finfo(given).bits == 32
    if rows.dtype == np.float64:
        singular = xp.linalg.svdvals(rows)
    else:
        left, singular, rotation = xp.linalg.svd(rows, full_matrices=False)
        # The SVD's own error hides the smallest. Products of 9-bit numbers, and their sums, are
        # exact, which shows what is truly left of the rows in those directions.
        coarse, turn = (xp.round(x * 2**9) / 2**9 for x in (rows, rotation.mT))
        left_over = dot(coarse, turn) + (
            dot(coarse, rotation.mT - turn) + dot(rows - coarse, rotation.mT)
        )
        clear = singular > 16 * np.finfo(given).eps * singular[..., :1]
        left_over -= dot(xp.where(clear[..., None, :], left, 0), dot(left.mT, left_over))
        singular = xp.where(clear, singular, xp.sqrt((left_over**2).sum(-2)))
    largest = singular[..., :1]
    real = singular > (1 if single else 16) * np.finfo(given).eps * largest
    return xp.where(real, singular / xp.where(real, largest, 1), 1).min(-1)


def weighted_gram(rows: Array, weights: Array) -> Array:
    """The sum of `weights[i] * outer(rows[i], rows[i])`."""
    count, size = rows.shape
    if size > _UNROLLED_SIZE and count * size**2 > _MOST_PRODUCTS:
        return dot(rows.T, weights[:, None] * rows)
    # The outer products do not depend on the weights, so a loop can compute them once.
    if size < _HALVED_SIZE:
        products = (rows.T[:, None, :] * rows.T[None, :, :]).reshape(size * size, count)
        return dot(products, weights).reshape(size, size)
    products = jnp.concatenate([rows.T[i][None, :] * rows.T[: i + 1] for i in range(size)])
    index = jnp.arange(size)
    high, low = (
        jnp.maximum(index[:, None], index[None, :]),
        jnp.minimum(index[:, None], index[None, :]),
    )
    return dot(products, weights).at[high * (high + 1) // 2 + low].get(mode="promise_in_bounds")


def mixed_gram(factors: Array, mixture: Array) -> Array:
    """The sum of `mixture[i] * factors[i] @ factors[i].T`, for factors (P, K, d)."""
    spread = jnp.moveaxis(factors, 1, 0)
    weighted = (spread * mixture[None, :, None]).reshape(len(spread), -1)
    return dot(weighted, spread.reshape(len(spread), -1).T)


class InverseForm(NamedTuple):
    """The inverse of a positive semi-definite V, as `transform.T @ diag(scales) @ transform`.

    Where V is singular a scale is 0, and the matching row of `transform` is in V's null space.
    """

    transform: Array  # (d, d), unit lower triangular
    scales: Array  # (d,)

    def coordinates(self, vectors: Array) -> Array:
        """`vectors` (..., d) in the coordinates where V is diagonal."""
        return dot(vectors, self.transform.T)

    def solve(self, vector: Array) -> Array:
        """A solution x of V x = `vector`, for a vector in the range of V."""
        return dot(self.scales * self.coordinates(vector), self.transform)

    def squared_norms(
        self, vectors: Array, magnitudes: Array | None = None, origin: Array | None = None
    ) -> Array:
        """y' V^-1 y for each y in `vectors` (..., d), less the `origin` (d,) if there is one.

        Given the `magnitudes` (d,) of the entries from which they were computed, it is infinite
        for a y that is outside the range of V by more than rounding.
        """
        limits = None
        if magnitudes is not None:
            limits = barrier(jnp.where(self.scales == 0, self.rounding(magnitudes), jnp.inf))
        if len(self.scales) <= _LONGEST_UNROLLED:
            return _unrolled_norms(self, vectors, limits, origin)
        coordinates = self.coordinates(vectors if origin is None else vectors - origin[None, :])
        terms = coordinates**2 * jnp.broadcast_to(self.scales, coordinates.shape)
        if limits is not None:
            terms = jnp.where(
                abs(coordinates) > jnp.broadcast_to(limits, terms.shape), jnp.inf, terms
            )
        return terms.sum(-1)

    def rounding(self, magnitudes: Array) -> Array:
        """The rounding error to expect in the coordinates of vectors with entries this large."""
        # A null vector's error grows with the ratio of V's weights. Only float64 has room for that.
        precision = jnp.finfo(magnitudes.dtype)
        units = 32 if precision.bits == 32 else 2**20
        return units * precision.eps * dot(abs(self.transform), magnitudes)


@jax.jit
def _unrolled_norms(
    form: InverseForm, vectors: Array, limits: Array | None, origin: Array | None
) -> Array:
    """Uses only the triangle of the transform, and writes no coordinate to memory."""

    def with_rows(rows: range, norms: Array) -> Array:
        entries = [vectors[..., j] - (0 if origin is None else origin[j]) for j in range(rows.stop)]
        outside = jnp.array(False)
        for i in rows:
            coordinate = sum((form.transform[i, j] * entries[j] for j in range(i)), entries[i])
            norms += coordinate**2 * form.scales[i]
            if limits is not None:
                outside |= abs(coordinate) > limits[i]
        return jnp.where(outside, jnp.inf, norms)

    size, norms = len(form.scales), jnp.zeros_like(vectors[..., 0])
    if size <= _UNROLLED_SIZE:
        return with_rows(range(size), norms)
    # LLVM does not vectorise so long a formula, and only a loop keeps XLA from fusing its parts.
    count = math.ceil(size**2 / 2 / _FUSED_TERMS)
    edges = [round(size * math.sqrt(part / count)) for part in range(count + 1)]
    parts = [functools.partial(with_rows, range(*ends)) for ends in itertools.pairwise(edges)]
    return jax.lax.fori_loop(0, count, lambda part, x: jax.lax.switch(part, parts, x), norms)


@functools.partial(jax.jit, static_argnames="often")
def inverse_form(matrix: Array, *, often: bool = False) -> InverseForm:
    """Factors a positive semi-definite matrix by elimination, skipping pivots lost in rounding.

    The transform takes the place of the entries that have been eliminated, left of the diagonal.
    A matrix that is factored `often` repays the compiling of more code.
    """
    size = len(matrix)
    index = np.arange(size)
    rounding = 8 * jnp.finfo(matrix.dtype).eps

    def scale_of(pivot: Array, noise: Array) -> Array:
        usable = pivot > rounding * noise
        return usable.astype(pivot.dtype) / jnp.where(usable, pivot, 1)

    def eliminated(rows: Array, row: Array, multipliers: Array, j: Any) -> Array:
        """`rows` less multiples of the pivot's `row`. Column j passes to the transform."""
        kept = jnp.where((index == j)[None, :], 0, rows)
        return kept - multipliers[:, None] * jnp.where(index == j, 1, row)[None, :]

    if size <= (_LONGEST_UNROLLED if often else _UNROLLED_SIZE):
        rest = matrix
        rows: list[Array] = []
        scales: list[Array] = []
        for j in range(size):
            row = rest[0]
            noise = sum((row[k] ** 2 * matrix[k, k] for k in range(j)), matrix[j, j])
            rows, scales = [*rows, row], [*scales, scale_of(row[j], noise)]
            rest = barrier(eliminated(rest[1:], row, row[j + 1 :] * scales[j], j))
        packed, scale = jnp.stack(rows), jnp.stack(scales)
    else:

        def step(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            packed, scale = carry
            row = packed[j]
            noise = (jnp.where(index < j, row**2, index == j) * jnp.diagonal(matrix)).sum()
            own = scale_of(row[j], noise)
            # Selections inside the update of the whole matrix would keep it from being vectorised.
            multipliers = barrier(jnp.where(index > j, row * own, 0))
            row = barrier(jnp.where(index == j, 1, row))
            kept = barrier(((index <= j)[:, None] | (index != j)).astype(row.dtype))
            return kept * packed - multipliers[:, None] * row[None, :], scale + (index == j) * own

        packed, scale = jax.lax.fori_loop(0, size, step, (matrix, jnp.zeros_like(matrix[0])))
    transform = jnp.where(index[:, None] > index, packed, np.eye(size, dtype=matrix.dtype))
    return InverseForm(barrier(transform), barrier(scale))
