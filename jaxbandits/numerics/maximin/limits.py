"""Linear limits on shares, and a point well inside them. Concrete ones are worked on in NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import is_traced, namespace

_MOST_STEPS = 200
# The least part of its size that a share keeps in `stepped`, so that it can come back.
_KEPT = 0.25


class Inside(NamedTuple):
    """A point of the relative interior, and what can be nothing but 0."""

    centre: Any  # (K,); exactly 0 for a share that the rows rule out
    equal: Any  # (R,), the rows that hold with equality at every allowed point
    exists: Any


class Limits(NamedTuple):
    """The amounts n ≥ 0 with `rows @ n ≤ 0`. Only the rows carry derivatives."""

    rows: Array  # (R, K)
    equal: Array
    centre: Array
    back: Array  # (K, R), from the equalities' errors to the move that undoes them

    @classmethod
    def around(cls, rows: Any, inside: Inside, eps: float) -> Self:
        """For work to the precision `eps`. Each row gets a length of 1, weighted by the centre."""
        xp, (centre, equal, _) = namespace(rows), inside
        lengths = xp.sqrt(dot(fixed(rows) ** 2, centre))
        rows = rows / xp.where(lengths > 0, lengths, 1)[:, None]
        own, roots = fixed(rows), xp.sqrt(centre)
        equal = equal | (-dot(own, centre) <= tolerance_of(eps) * dot(abs(own), centre))
        left, sizes, right = xp.linalg.svd(own * equal[:, None] * roots[None], full_matrices=False)
        # Equalities repeat each other.
        inverses = (sizes > eps**0.5) / xp.maximum(sizes, eps)
        back = dot(roots[:, None] * right.T * inverses[None], left.T) * equal[None]
        return cls(rows, equal, centre - dot(back, dot(own, centre)), back)

    @property
    def usable(self) -> Array:
        return self.centre > 0

    def priced(self, prices: Array) -> "Limits":
        """The same limits, on `prices * n`."""
        fixed = jax.lax.stop_gradient(prices)
        centre = self.centre * fixed
        rows, back = self.rows / prices[None], self.back * fixed[:, None]
        return Limits(rows, self.equal, centre / centre.sum(), back)

    def allow(self, amounts: Array) -> Array:
        """To within what counts as an equality."""
        slack = 8 * tolerance_of(float(jnp.finfo(amounts.dtype).eps))
        return (dot(self.rows, amounts) <= slack * dot(abs(self.rows), amounts)).all()

    def repaired(self, amounts: Any) -> Any:
        """Allowed amounts, none below those given. Little is added if those are nearly allowed."""
        xp, usable = namespace(self, amounts), self.usable
        amounts = xp.where(usable, amounts, 0)
        excess = dot(self.rows, amounts)
        fall = dot(self.back, excess)
        slack = -dot(self.rows, self.centre)
        rounding = 4 * xp.finfo(amounts.dtype).eps * dot(abs(self.rows), amounts)
        excess = xp.where(self.equal, 0, excess - dot(self.rows, fall) - rounding)
        for_rows = (excess / xp.where(self.equal, 1, slack)).max()
        more = xp.maximum((fall / xp.where(usable, self.centre, 1)).max(), for_rows)
        return amounts - fall + xp.maximum(more, 0) * self.centre

    def stepped(
        self, amounts: Array, gains: Array, rates: Array, tolls: Array
    ) -> tuple[Array, Array]:
        """`amounts + rates * gains`, brought toward the limits, and the rows' new multipliers.

        It is one of Hildreth's sweeps for the projection, from the `tolls` (R,) of a step before.
        """
        rates = jnp.where(self.usable, rates, 0)
        amounts = jnp.where(self.usable, amounts, 0)

        def sweep(aim: Array, own: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            row, equal, toll = own
            excess = (row * jnp.maximum(aim, _KEPT * amounts)).sum()
            new = toll + excess / jnp.maximum((rates * row**2).sum(), jnp.finfo(row.dtype).eps)
            new = jnp.where(equal, new, jnp.maximum(new, 0))
            return aim - (new - toll) * rates * row, new

        aim = amounts + rates * (gains - dot(tolls, self.rows))
        aim, tolls = jax.lax.scan(sweep, aim, (self.rows, self.equal, tolls))
        return jnp.maximum(aim, _KEPT * amounts), tolls


def tolerance_of(eps: float) -> float:
    """Limits that are this near to an equality count as one, as a share of the terms in them."""
    return max(1e-10, 32 * eps)


def inside_of(rows: Any, eps: float) -> Inside:
    """The analytic centre of the shares that meet the rows (R, K), by Newton's method.

    It starts outside. What has to be 0 then shrinks as fast as the error does, which shows it.
    """
    rows, tolerance = fixed(rows), tolerance_of(eps)
    xp, (count, size), dtype = namespace(rows), rows.shape, rows.dtype
    total = np.arange(size + count) < size
    system = xp.concatenate([rows, xp.eye(count, dtype=dtype)], 1)
    system = xp.concatenate([system, total[None].astype(dtype)])
    target = (np.arange(count + 1) == count).astype(dtype)

    # A limit such as w ≤ 10⁻⁹ must not be taken for w ≤ 0.
    smallest = xp.where(system == 0, 1, abs(system)).min(1)

    def step(carry: Any) -> Any:
        point, _, _, steps = carry
        error = target - dot(system, point)
        basis, triangle = xp.linalg.qr((system * point[None]).T)
        mend = dot(basis, xp.linalg.solve(triangle.T, error))
        spread = 1 - dot(basis, basis.sum(0))
        met = (abs(error) <= tolerance * xp.maximum(dot(abs(system), point), smallest)).all()
        length = xp.where(met, 0, 0.7 / xp.maximum(-mend.min(), 0.7))
        point = point * (1 + length * mend + spread / xp.maximum(-4 * spread.min(), 1))
        return point, mend < -0.3, met & (abs(spread).max() < 0.1), steps + 1

    def unfinished(carry: Any) -> Any:
        least = float(np.finfo(dtype).eps) * tolerance
        return ~carry[2] & (carry[3] < _MOST_STEPS) & (carry[0].min() > least)

    slack = xp.maximum(-rows.mean(1), 0) + 1 / size
    start = xp.concatenate([xp.full(size, 1 / size, dtype), slack])
    point, tight, exists, _ = _repeat(unfinished, step, (start, start < 0, np.False_, 0))
    centre = xp.where(tight[:size], 0, point[:size])
    return Inside(centre / xp.maximum(centre.sum(), eps), tight[size:], exists)


def _repeat(unfinished: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any) -> Any:
    if is_traced(carry):
        return jax.lax.while_loop(unfinished, step, carry)
    while unfinished(carry):
        carry = step(carry)
    return carry


def fixed(array: Any) -> Any:
    """Without its derivative, and still NumPy's if it was."""
    return jax.lax.stop_gradient(array) if is_traced(array) else array
