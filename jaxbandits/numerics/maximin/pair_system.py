"""Optimality conditions for the maximin of functions of two weights each, and their Newton system.

The K weights split into m rows and n columns, and each pair has a function C(w_row, w_column) that
is positive, concave and homogeneous. The problem is to maximise `level` subject to
ln C ≥ level for every pair, with w = floor + (1 − Σ floor) shares and the shares in the simplex.

No function joins two rows or two columns, so the longer side is eliminated entry by entry. With
one row, a Newton step takes time and memory linear in K.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.linalg import dot, inverse_form


class PairFunctions(Protocol):
    """A pytree of m × n functions."""

    @property
    def num_rows(self) -> int: ...

    def parts(self, row_weights: Array, column_weights: Array) -> tuple[Array, Array]:
        """Each weight times the slope of C in it, (m, n) twice. The two add up to C."""


class Iterate(NamedTuple):
    """The unknowns. A residual has the same shapes, and is held in the same class."""

    shares: Array  # (K,), the rows and then the columns
    prices: Array  # (K,), the multipliers of shares ≥ 0
    mixture: Array  # (m, n), the multipliers of the pairs
    slack: Array  # (m, n), ln C − level
    level: Array
    total_price: Array  # the multiplier of Σ shares = 1


class PairExpansion(NamedTuple):
    """The functions around some shares. Slopes are of logarithms against logarithms."""

    weights: Array  # (K,)
    leverage: Array  # (K,), the slope of each weight in its share
    values: Array  # (m, n)
    row_slopes: Array  # (m, n)
    column_slopes: Array  # (m, n)
    bends: Array  # (m, n), the mixed second derivative of C, times both weights, over C

    def gather(self, pairs: Array) -> Array:
        """The slope of Σ pairs · ln C in each log weight: (m, n) to (K,)."""
        return _by_weight(pairs * self.row_slopes, pairs * self.column_slopes)


def lift(floor: Array, shares: Array) -> Array:
    return floor + spare(floor) * shares


def spare(floor: Array) -> Array:
    """The weight left to share out. Rounding could take it below 0 when the floor is 1/K."""
    rest = 1 - floor.sum()
    return rest - jax.lax.stop_gradient(jnp.minimum(rest, 0))


def sides(vector: Array, num_rows: int) -> tuple[Array, Array]:
    """(K,) to (m, 1) and (1, n)."""
    return vector[:num_rows, None], vector[None, num_rows:]


def expand(functions: PairFunctions, floor: Array, shares: Array) -> PairExpansion:
    weights = lift(floor, shares)
    rows, columns = sides(weights, functions.num_rows)
    parts, (_, bends) = jax.jvp(lambda rows: functions.parts(rows, columns), (rows,), (rows,))
    values = parts[0] + parts[1]
    leverage = spare(floor) * shares / weights
    return PairExpansion(
        weights, leverage, values, parts[0] / values, parts[1] / values, abs(bends) / values
    )


def residual(local: PairExpansion, point: Iterate) -> Iterate:
    """Zero at the optimum. On the central path, all but the two products are zero."""
    reward = local.leverage * local.gather(point.mixture)
    return Iterate(
        shares=reward + point.shares * (point.prices - point.total_price),
        prices=point.prices * point.shares,
        mixture=point.mixture * point.slack,
        slack=jnp.log(local.values) - point.level - point.slack,
        level=point.mixture.sum() - 1,
        total_price=point.shares.sum() - 1,
    )


def inverse_jacobian(local: PairExpansion, point: Iterate) -> Callable[[Iterate], Iterate]:
    """Factors the Jacobian of `residual`, and returns the map from residuals to moves."""
    num_rows = len(point.mixture)
    stiffness = point.mixture / point.slack
    row_leverage, column_leverage = sides(local.leverage, num_rows)
    row, column = row_leverage * local.row_slopes, column_leverage * local.column_slopes
    outer, bends = stiffness + point.mixture, point.mixture * local.bends
    solve = _bordered_solver(
        diagonal=point.prices * point.shares
        + _by_weight(
            outer * row**2 + bends * row_leverage**2, outer * column**2 + bends * column_leverage**2
        ),
        coupling=outer * row * column - bends * row_leverage * column_leverage,
        border=-_by_weight(stiffness * row, stiffness * column),
        corner=stiffness.sum(),
    )
    # What a unit change of the total price does, which is then set to keep Σ shares right.
    priced, priced_level = solve(point.shares, jnp.zeros_like(point.level))

    def move(change: Iterate) -> Iterate:
        pull = change.mixture / point.slack + stiffness * change.slack
        force = local.leverage * local.gather(pull) + change.prices - change.shares
        relative, level = solve(force, change.level - pull.sum())
        price = (dot(point.shares, relative) - change.total_price) / dot(point.shares, priced)
        relative, level = relative - price * priced, level - price * priced_level
        row_move, column_move = sides(relative, num_rows)
        rise = row * row_move + column * column_move - level
        return Iterate(
            shares=point.shares * relative,
            prices=change.prices / point.shares - point.prices * relative,
            mixture=pull - stiffness * rise,
            slack=rise - change.slack,
            level=level,
            total_price=price,
        )

    return move


def _by_weight(row_terms: Array, column_terms: Array) -> Array:
    return jnp.concatenate([row_terms.sum(1), column_terms.sum(0)])


def _bordered_solver(
    diagonal: Array, coupling: Array, border: Array, corner: Array
) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Solves a positive definite system in the K weights and one more unknown.

    Its entries are `diagonal` (K,), `coupling` (m, n) between rows and columns, `border` (K,)
    between the weights and the last unknown, and `corner`.
    """
    num_rows, num_columns = coupling.shape
    order = 1 if num_rows <= num_columns else -1
    short, long = (slice(None, num_rows), slice(num_rows, None))[::order]
    links = jnp.concatenate([coupling if order == 1 else coupling.T, border[None, long]])
    edge = border[short, None]
    dense = jnp.block([[jnp.diag(diagonal[short]), edge], [edge.T, corner[None, None]]])
    scaled = links / diagonal[None, long]
    inverse = inverse_form(dense - dot(scaled, links.T))

    def solve(force: Array, last: Array) -> tuple[Array, Array]:
        kept = inverse.solve(jnp.append(force[short], last) - dot(scaled, force[long]))
        eliminated = force[long] / diagonal[long] - dot(kept, scaled)
        return jnp.concatenate([kept[:-1], eliminated][::order]), kept[-1]

    return solve
