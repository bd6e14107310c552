"""P small programs: the least δ'V⁻¹δ/2 with A δ ≥ g, for a V of K blocks of size J.

That is the largest <u, g> − u'AVA'u/2 over u ≥ 0. Rows come in shapes that make it quick.
A shape gives the *forces* A'u, and solves for u with some rows held tight.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.lanes import loop_until_settled

# From the tight rows (P, R), as 0 or 1, to their multipliers, and what each other row still lacks.
Solver = Callable[[Array], tuple[Array, Array]]
_BOLD_ROUNDS = 8


class Dense(NamedTuple):
    margins: Array  # (P, R)
    rows: Array  # (P, R, K, J)

    def forces(self, multipliers: Array) -> Array:
        # Flattened, since under three `vmap`s jaxlib 0.10 crashes on the sum with both axes.
        rows = self.rows.reshape(*multipliers.shape, -1)
        return (multipliers[..., None] * rows).sum(1).reshape(-1, *self.rows.shape[2:])

    def reads(self) -> Array:
        """The coordinates that each program reads, (P, K, J)."""
        return self.rows.any(1)

    def solver(self, covariances: Array) -> Solver:
        both = times(covariances, self.rows), self.rows
        moves, rows = (x.reshape(*self.margins.shape, -1) for x in both)
        return _by_gram((moves[:, :, None] * rows[:, None]).sum(3), self.margins)


class Differences(NamedTuple):
    """A row for each coordinate, of one block less another."""

    margins: Array  # (P, J)
    signs: Array  # (P, K)

    def forces(self, multipliers: Array) -> Array:
        return self.signs[..., None] * multipliers[:, None]

    def reads(self) -> Array:
        return self.forces(jnp.ones_like(self.margins)) != 0

    def solver(self, covariances: Array) -> Solver:
        gram = jnp.tensordot(abs(self.signs), covariances, 1, precision="highest")
        return _by_gram(gram, self.margins)


class Stars(NamedTuple):
    """A row for each block: one of its coordinates, less the same of one *hub* block."""

    margins: Array  # (P, K)
    hubs: Array  # (P, K), 0 or 1
    chosen: Array  # (P, K), each row's coordinate, or −1 for no row
    stretches: Array  # (1, K, J), a row's coefficient on its own block
    reads_all: Array  # (1, 1, 1), whether every coordinate of the hub counts as read

    def _spread(self, numbers: Array) -> Array:
        """From one for each row to (P, K, J)."""
        own = self.chosen[..., None] == np.arange(self.stretches.shape[2])
        return jnp.where(own, numbers[..., None], 0)

    def forces(self, multipliers: Array) -> Array:
        spread = self._spread(multipliers)
        return self.stretches * spread - self.hubs[..., None] * spread.sum(1, keepdims=True)

    def reads(self) -> Array:
        return (self.forces(jnp.ones_like(self.hubs)) != 0) | self.reads_all & (
            self.hubs[..., None] > 0
        )

    def solver(self, covariances: Array) -> Solver:
        """The tight rows of one coordinate act as one, so any number takes a J × J solve."""
        eye = np.eye(count := covariances.shape[-1], dtype=covariances.dtype)

        def of_rows(numbers: Array) -> Any:
            return sum(jnp.where(self.chosen == j, numbers[..., j], 0) for j in range(count))

        precisions = of_rows(1 / (self.stretches**2 * (eye * covariances).sum(2)))
        hub = (self.hubs[..., None, None] * covariances).sum(1)

        def solve(tight: Array) -> tuple[Array, Array]:
            own = tight * precisions
            sums = [
                jnp.where(self.chosen == j, x, 0).sum(1)
                for x in (own, own * self.margins)
                for j in range(count)
            ]
            total, weighted = jnp.stack(sums[:count], 1), jnp.stack(sums[count:], 1)
            pooled = 1 / jnp.where(total > 0, total, 1)
            totals = _solved(hub + eye * pooled[:, None], weighted * pooled, total > 0)
            lacking = self.margins - of_rows(times(hub, totals)[:, None])
            # Beside a hub of little weight, that difference is mostly rounding.
            excess = self.margins - of_rows((weighted * pooled)[:, None])
            return own * (excess + of_rows((totals * pooled)[:, None])), lacking

        return solve


def tight_rows(solve: Solver, margins: Array) -> tuple[Array, Array]:
    """By principal pivoting: of all wrong rows at first, then of one, which cannot cycle (Murty).

    It also says for which programs the search has ended.
    """
    rounding, count = jnp.finfo(margins.dtype).eps ** 0.7, margins.shape[1]

    def pivot(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tight, _, rounds = carry
        multipliers, lacking = solve(tight)
        wrong = jnp.where(tight > 0, -multipliers, lacking - rounding * abs(margins)) > 0
        wrong = jax.lax.optimization_barrier(wrong.astype(tight.dtype))
        flips = jax.lax.cond(
            rounds < _BOLD_ROUNDS, lambda: wrong, lambda: wrong * (wrong.cumsum(1) == 1)
        )
        return abs(tight - flips), wrong.sum(1), rounds + 1

    most = _BOLD_ROUNDS + 8 * count
    start = (margins > 0).astype(margins.dtype), jnp.ones_like(margins[:, 0]), jnp.int32(0)
    tight, left, _ = loop_until_settled(lambda x: (x[1].sum() > 0) & (x[2] < most), pivot, start)
    return tight, left == 0


def times(matrices: Array, vectors: Array) -> Any:
    return sum(matrices[..., j] * vectors[..., j, None] for j in range(vectors.shape[-1]))


def _by_gram(gram: Array, margins: Array) -> Solver:
    def solve(tight: Array) -> tuple[Array, Array]:
        multipliers = _solved(gram, margins, tight > 0)
        return multipliers, margins - times(gram, multipliers)

    return solve


def _solved(matrices: Array, sides: Array, live: Array) -> Array:
    """By elimination in the `live` rows. A ridge of a few roundings copes with dependent ones."""
    eye = np.eye(sides.shape[1], dtype=sides.dtype)
    raised = matrices * (1 + 8 * jnp.finfo(sides.dtype).eps * eye)
    matrices = jnp.where(live[:, None] & live[..., None], raised, eye)
    both = jnp.concatenate([matrices, jnp.where(live, sides, 0)[..., None]], 2)
    for place, own in enumerate(eye):
        row = both[:, place : place + 1, 1:] / both[:, place : place + 1, :1]
        both = jax.lax.optimization_barrier(
            jnp.where(own[:, None] == 1, row, both[..., 1:] - both[..., :1] * row)
        )
    return both[..., 0]
