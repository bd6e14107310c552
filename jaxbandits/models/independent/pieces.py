"""The closest point of one piece on independent arms.

The cost is the least Σ w_a d(μ_a, μ_a − δ_a) over the moves δ that reach the piece. One row has a
closed form for Gaussian arms, and is a root in one number if it has at most two arms. Any other
piece takes an interior-point method, within a branch and bound unless d is convex.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families import Family
from jaxbandits.families.shared.swaps import Side, first_share
from jaxbandits.numerics.solvers import separable
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.solvers.roots import slope_of
from jaxbandits.numerics.solvers.separable import Minimum
from jaxbandits.numerics.tracing.pytrees import choose


class Terms(NamedTuple):
    """Each arm's weighted divergence, as a function of how far it falls."""

    family: Family
    means: Array
    weights: Any

    def divergences(self, move: Array) -> Array:
        moved = self.family.inside(self.means - move)
        complement = jnp.maximum(
            1 - self.means + move, 1 - self.family.inside(self.means + jnp.inf)
        )
        family, *numbers = self.family.cast(self.means, moved, -move, complement)
        return family.shifted_divergence(*numbers)

    def values(self, move: Array) -> Array:
        return self.weights * self.divergences(move)

    def stiffness(self, move: Array) -> Array:
        return self.weights / self.family.variance(self.family.inside(self.means - move))

    def slopes(self, move: Array) -> Array:
        return self.stiffness(move) * move

    def box_within(self, value: Array) -> Array:
        bounds = self.family.upper_bound, self.family.lower_bound
        return self.means - jnp.stack([bound(self.means, value / self.weights) for bound in bounds])

    @property
    def box(self) -> Array:
        return jnp.stack([self.means - self.family.highest, self.means - self.family.lowest])


class Piece(NamedTuple):
    """One piece, and the conditions that hold at its closest point (move, multipliers)."""

    terms: Terms
    rows: Array
    margins: Array

    @property
    def most_arms(self) -> float:
        """In a row that needs no search."""
        return 2

    def conditions(self, found: tuple[Array, Array]) -> tuple[Array, Array]:
        move, multipliers = found
        slack = dot(self.rows, move) - self.margins
        return self.terms.slopes(move) - dot(multipliers, self.rows), multipliers * slack

    def system(self, found: tuple[Array, Array]) -> tuple[Array, Array]:
        """The Jacobian of the conditions: each arm's give, and what is left for the multipliers."""
        (move, multipliers), info = found, jnp.finfo(self.rows.dtype)
        bend, least = slope_of(self.terms.slopes)(move), info.eps**0.5 * self.terms.stiffness(move)
        # An arm at an end of its range is held there, by a force that the rows do not explain.
        room = jnp.maximum(abs(self.terms.box - move).min(0), info.tiny**0.5)
        bend += jax.lax.stop_gradient(abs(self.conditions(found)[0]) / room)
        give = 1 / jnp.where(abs(bend) < least, least, bend)
        matrix = multipliers[:, None] * dot(self.rows * give, self.rows.T)
        slack = abs(dot(self.rows, move) - self.margins) + info.tiny**0.5
        return give, matrix + jnp.diag(slack + 16 * info.eps * jnp.diagonal(matrix))

    def solve(self, found: tuple[Array, Array], change: tuple[Array, Array]) -> tuple[Array, Array]:
        give, matrix = self.system(found)
        prices = solve_rows(matrix, change[1] - found[1] * dot(self.rows, give * change[0]))
        return give * (change[0] + dot(prices, self.rows)), prices

    def by_row(self, last: Array | None, *, one_arm: bool) -> Minimum:
        """For a piece of one row, which off Gaussian arms has at most two of them."""
        used = self.rows.any(-1)
        row, margin = self.rows.sum(0), jnp.where(used, self.margins, 0).sum()
        move = margin / dot(row, row) * row if one_arm else self._along(row, margin, last)
        return Minimum(
            move, jnp.where(used, dot(self.terms.slopes(move), move) / margin, 0), 0 * margin
        )

    def _along(self, row: Array, margin: Array, last: Array | None) -> Array:
        family, means, weights = self.terms
        used = row != 0
        arms = jnp.arange(len(row), dtype=jnp.int32)
        ends = [
            arms == jnp.where(used, arms, len(row)).min(),
            arms == jnp.where(used, arms, 0).max(),
        ]
        (*a, rate_a), (*b, rate_b) = (
            jax.tree.map(
                lambda x, end=end: jnp.where(end, x, 0).sum(), (family, weights, means, row)
            )
            for end in ends
        )
        alone = (ends[0] == ends[1]).all()
        fall_a, fall_b = margin / rate_a, margin / rate_b
        share = jnp.where(alone, 1, first_share(Side(*a), Side(*b), fall_a, fall_b, last))
        return jnp.where(ends[0], share * fall_a, jnp.where(ends[1], (1 - share) * fall_b, 0))

    def by_search(self, rough: bool, last: Array | None) -> Minimum:
        """For any piece. Often its costliest row alone already takes it to the others."""
        if len(self.rows) == 1:
            return self._searched(rough)

        def alone(kept: Array, last: Array | None = None) -> Minimum:
            return self._replace(rows=self.rows * kept[:, None]).by_row(last, one_arm=False)

        minima = jax.vmap(alone)(each := jnp.eye(len(self.rows), dtype=self.rows.dtype))
        solved = (self.margins > 0) & ((self.rows != 0).sum(1) <= self.most_arms)
        costs = jnp.where(solved, jax.vmap(self.terms.values)(minima.point).sum(1), -1)
        row = costs.argmax()
        single = jax.tree.map(lambda x: x[row], minima) if last is None else alone(each[row], last)
        met = (dot(self.rows, single.point) >= self.margins) | (jnp.arange(len(costs)) == row)

        def search() -> Minimum:
            found = self._searched(rough)
            # Fewer rows never cost more, so in a run one stands in for a search that fails.
            failed = ~(self.terms.values(found.point).sum() - found.gap >= costs[row])
            return choose(failed & solved[row] & rough, single, found)

        return jax.lax.cond(met.all() & solved[row], lambda: single, search)

    def _searched(self, rough: bool) -> Minimum:
        terms, rows, margins = self
        if terms.family.is_convex:
            return separable.descend(terms, terms.slopes, rows, margins, terms.box)
        tolerance = 1e-2 if rough else max(300 * float(jnp.finfo(rows.dtype).eps), 1e-9)
        best = separable.branch_and_bound(terms, rows, margins, terms.box, tolerance)

        def polish(_: int, found: Any) -> Any:
            return jax.tree.map(jnp.subtract, found, self.solve(found, self.conditions(found)))

        # Bounds fix the value to twice as many digits as the point. Newton's method does the rest.
        polished = best[:2] if rough else jax.lax.fori_loop(0, 3, polish, best[:2])
        near = abs(terms.values(polished[0]).sum() / terms.values(best.point).sum() - 1) < tolerance
        return choose(near, Minimum(polished[0], polished[1], best.gap), best)


class QuadraticPiece(Piece):
    """On Gaussian arms."""

    @property
    def most_arms(self) -> float:
        return math.inf

    def _along(self, row: Array, margin: Array, last: Array | None) -> Array:
        give = row / self.terms.stiffness(row)
        return margin / dot(row, give) * give


def solve_rows(matrix: Array, vectors: Array) -> Array:
    return vectors / matrix[0, 0] if len(matrix) == 1 else jnp.linalg.solve(matrix, vectors)
