"""An answer on independent arms, as the pairs of arms whose swap would make it wrong."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.families import Family
from jaxbandits.families.shared.swaps import Side, Swap, swap
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.numerics.tracing.pytrees import pytree


@pytree
class Pairs:
    """Each of the m arms of an answer, in rows, against each of the K − m others, in columns."""

    family_inside: Family
    family_outside: Family
    inside: Array  # (m, 1) means
    outside: Array  # (1, K − m) means
    epsilon: Array

    @classmethod
    def of(cls, bandit: Bandit, epsilon: Array, answer: Array) -> Self:
        """From the indices of the arms in the answer, (m,)."""
        rows, columns = answer[:, None], others(answer, bandit.num_arms)[None, :]
        family, means = bandit.family, jnp.asarray(bandit.means)
        return cls(
            family.of_arm(rows), family.of_arm(columns), means[rows], means[columns], epsilon
        )

    @property
    def num_rows(self) -> int:
        return len(self.inside)

    def swaps(self, row_weights: Array, column_weights: Array) -> Swap:
        falling = Side(self.family_inside, row_weights, self.inside)
        return swap(falling, Side(self.family_outside, column_weights, self.outside), self.epsilon)

    def parts(self, row_weights: Array, column_weights: Array) -> tuple[Array, Array]:
        swaps = self.swaps(row_weights, column_weights)
        return swaps.cost_a, swaps.cost_b


def others(answer: Array, num_arms: int) -> Array:
    """The arms outside an answer (m,), in increasing order."""
    places = jnp.arange(num_arms - len(answer), dtype=answer.dtype)
    if len(answer) == 1:
        return places + (places >= answer[0])
    outside = jnp.ones(num_arms, bool).at[answer].set(False)
    return jnp.nonzero(outside, size=len(places))[0].astype(answer.dtype)
