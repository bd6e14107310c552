"""Where an answer is wrong, in one of the forms that a model can cost.

Every form is also `Rows`, so a model that has no closed form for it needs no other code.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.regions import row_sizes
from jaxbandits.numerics.tracing.checks import Valid, require_room
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace

_MOST_UNROLLED = 16


class Pieces(NamedTuple):
    """Where an answer is wrong: at the point less δ, if rows @ δ > margins in all of a piece."""

    rows: Array  # (P, R, n)
    margins: Array  # (P, R)
    counted: Array  # (P,), false for a piece that does not apply or cannot be reached

    @property
    def reached(self) -> Array:
        """The pieces that hold the point, or touch it."""
        return self.counted & (self.margins <= 0).all(-1)

    @property
    def flattened(self) -> Array:
        """All the numbers of each piece, (P, R (n + 1))."""
        return jnp.concatenate([self.rows.reshape(len(self.rows), -1), self.margins], 1)

    def without_constants(self, closed: Valid = False) -> "Pieces":
        """A row of zeros always holds, and gets the margin 0, or else empties its piece.

        In the `closed` pieces (P,), it holds at a margin of exactly 0 too.
        """
        constant = ~self.rows.any(-1)
        fails = (self.margins > 0) | ((self.margins == 0) & ~jnp.asarray(closed)[..., None])
        counted = self.counted & ~(constant & fails).any(-1)
        return Pieces(self.rows, jnp.where(constant, 0, self.margins), counted)


@dataclasses.dataclass(frozen=True)
class Rows:
    """Pieces whose rows may read any values. Nothing is worked out until it is asked for."""

    name: str  # of the goal
    table_at: Callable[[Array], Array]  # from values to the margins, (P, R)
    values: Array

    @property
    def table(self) -> Array:
        return self.table_at(self.values)

    @property
    def margins(self) -> Array:
        """A piece is as far away as its widest row, (P,)."""
        return self.table.max(1)

    def along(self, directions: Array) -> Array:
        """How the `margins` change along each direction (n, Z): (n, P)."""
        table = self.table
        widest = table.shape[1] == 1 or jnp.arange(table.shape[1]) == table.argmax(1, keepdims=True)
        _, along = jax.linearize(
            lambda x: jnp.where(widest, self.table_at(x), 0).sum(1), self.values
        )
        if len(directions) > _MOST_UNROLLED:
            return jax.vmap(along)(directions)
        # The engine is quicker with a goal's own indexing than with what `vmap` makes of it.
        return jnp.stack([along(direction) for direction in directions])

    def variances(self, of_values: Array) -> Array:
        """Those of the `margins`, if the values are independent."""
        return (self._widest_rows**2 * of_values[None]).sum(1)

    def room(self, lowest: float, highest: float) -> Array:
        """How far each of the `margins` can fall while the values stay in a range."""
        rows = self._widest_rows
        ends = jnp.where(rows > 0, lowest, highest)
        return jnp.where(rows == 0, 0, rows * (self.values[None] - ends)).sum(1)

    @property
    def _widest_rows(self) -> Array:
        return self.along(jnp.eye(len(self.values), dtype=self.values.dtype)).T

    def jacobian(self) -> Array:
        return jax.jacfwd(self.table_at)(self.values)

    def require_room(self) -> Array:
        """For the `dense` form. It returns the `table`."""
        table, size = self.table, len(self.values)
        what = f"{self.name}, with {table.size:,} margins of {size:,} values,"
        require_room(what, 8 * table.size * size, table.dtype, "Use fewer pieces")
        return table

    def dense(self) -> Pieces:
        """With each row scaled to a largest entry of 1."""
        unused = jnp.isinf(margins := self.require_room())
        rows = jnp.where(unused[..., None], 0, self.jacobian())
        sizes = row_sizes(rows)
        margins = jnp.where(unused, jnp.sign(margins), jnp.where(unused, 0, margins) / sizes)
        return Pieces(rows / sizes[..., None], margins, jnp.ones(len(rows), bool))


@dataclasses.dataclass(frozen=True)
class Singles(Rows):
    """One piece for each value, whose margin is `signs` times its lead over its bar."""

    signs: Array
    bars: Array

    def along(self, directions: Array) -> Array:
        return directions * self.signs[None]

    def variances(self, of_values: Array) -> Array:
        return of_values

    def jacobian(self) -> Array:
        return jnp.diag(self.signs)[:, None]


@dataclasses.dataclass(frozen=True)
class Pairs(Rows):
    """One piece for each leader and each value, whose row is `own` and `other` on those two."""

    leaders: Numeric  # () or (m,)
    own: Numeric  # () or (Z,)
    other: Numeric

    def of_leaders(self, numbers: Array) -> Array:
        """From one for each value, (1,) or (m, 1)."""
        return jnp.asarray(numbers)[self.leaders][..., None]

    def _joined(self, own: Numeric, other: Numeric, numbers: Array) -> Array:
        with jax.numpy_rank_promotion("allow"):
            return (own * self.of_leaders(numbers) + other * numbers).ravel()

    def along(self, directions: Array) -> Array:
        if len(directions) > _MOST_UNROLLED:
            return jax.vmap(lambda x: self._joined(self.own, self.other, x))(directions)
        return jnp.stack([self._joined(self.own, self.other, x) for x in directions])

    def variances(self, of_values: Array) -> Array:
        return self._joined(self.own**2, self.other**2, of_values)

    def jacobian(self) -> Array:
        size, dtype = len(self.values), self.values.dtype
        own, other = (jnp.broadcast_to(x, (size,))[None, :, None] for x in (self.own, self.other))
        leaders = jax.nn.one_hot(jnp.reshape(self.leaders, (-1, 1)), size, dtype=dtype)
        return (own * leaders + other * jnp.eye(size, dtype=dtype)[None]).reshape(-1, 1, size)


class Swaps(Pairs):
    """Pairs in which a value has to overtake a leader by the goal's ε."""


class Sums(NamedTuple):
    """Sums of a few values each, for one instance or a stack, on the host unless traced."""

    coefficients: Numeric  # (..., P, T)
    places: Numeric  # (..., P, T)

    @classmethod
    def of(cls, *terms: tuple[Numeric, Numeric]) -> Self:
        """From the coefficients and the places of each term."""
        xp = namespace(terms)
        parts = xp.broadcast_arrays(*(xp.asarray(x) for term in terms for x in term))
        return cls(xp.stack(parts[::2], -1), xp.stack(parts[1::2], -1))

    def terms(self, features: Numeric) -> Numeric:
        """From (..., Z, d) to (..., P, T, d)."""
        xp = namespace(self, features)
        taken = xp.take_along_axis(
            xp.asarray(features)[..., None, :, :], self.places[..., None], -2
        )
        return self.coefficients[..., None].astype(taken.dtype) * taken
