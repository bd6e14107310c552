"""Follows the optimal allocation of means that change a little at a time, as estimates do.

A step costs one swap for each pair of arms, with no loop, sort, gather or linear solve, so it
fuses into a simulation. For an answer of one arm the steps converge fast to the exact allocation.
For several arms they converge linearly, to weights whose time is within 1% of the least.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families import Family
from jaxbandits.families.shared.swaps import Side, swap
from jaxbandits.numerics.tracing.pytrees import choose

# The smallest weight carried, relative to the largest. It bounds how long recovery can take.
_LEAST = 1e-8
# The most that one step changes the logarithm of a weight.
_STRIDE = 2.0
# The share of an arm's weight that pairs with slack keep between them, so that they can come back.
_IDLE = 0.1


class RunningPairAllocation(NamedTuple):
    """What one round hands to the next.

    Attributes:
        weights: (K,). For m > 1 they are listed by the rank of the arm's mean, so that they stay
            close to the optimum when two arms change places.
        mixture: (m, K − m), the multipliers of the pairs of ranks. None for m = 1.
    """

    weights: Array
    mixture: Array | None

    @classmethod
    def start(cls, num_arms: int, m: int, dtype: DTypeLike) -> Self:
        pairs = m * (num_arms - m)
        mixture = jnp.full((m, num_arms - m), 1 / pairs, dtype) if m > 1 and pairs else None
        return cls(jnp.full(num_arms, 1 / num_arms, dtype), mixture)

    def advance(
        self, family: Family, means: Array, epsilon: Array, inside: Array
    ) -> tuple[Array, "RunningPairAllocation"]:
        """One step toward the optimal weights (K,) for the answer whose arms are `inside`.

        The answer must be correct at `means`, such as the m best arms with ties broken in any way.
        If it is tied with a rival there is no optimum: the weights are then even over the tied
        arms, and the state waits. They are even over all arms if no alternative exists.
        """
        family, means = family.cast(means)
        weakest = jnp.where(inside, means, jnp.inf).min()
        strongest = jnp.where(inside, -jnp.inf, means).max()
        tied = jnp.where(inside, means - strongest, weakest - means) + epsilon <= 0
        free = (epsilon >= family.highest - family.lowest) | inside.all()
        step = _step_for_one_arm if self.mixture is None else _step_for_several
        weights, moved = step(self, family, means, epsilon, inside)
        waits = tied.any() | free
        even = (tied | free).astype(means.dtype)
        moved = choose(waits, self, moved)
        return jnp.where(waits, even / even.sum(), weights), moved


def _step_for_one_arm(
    running: RunningPairAllocation, family: Family, means: Array, epsilon: Array, inside: Array
) -> tuple[Array, RunningPairAllocation]:
    """Newton's step in log weights on: all costs are equal, and Σ d(μ_a, x) / d(μ_b, y) = 1.

    Each term of that sum is taken to grow as the square of w_b / w_a, as it does for Gaussians.
    """
    weights = running.weights
    leader, weight, mean = jax.tree.map(
        lambda values: jnp.where(inside, values, 0).sum(), (family, weights, means)
    )
    swaps = swap(Side(leader, weight, mean), Side(family, weights, means), epsilon)
    costs = jnp.where(inside, 1, swaps.cost)
    # A rival's share of its cost is the slope of the log cost in its log weight.
    slopes = jnp.maximum(swaps.cost_b / costs, _LEAST)
    terms = jnp.where(inside, 0, jnp.maximum(swaps.cost_a / costs, _LEAST**2) / slopes * weights)
    pulls, logs = terms / slopes, jnp.log(costs)
    level = ((pulls * logs).sum() - terms.sum() * jnp.log(terms.sum() / weight) / 2) / pulls.sum()
    moves = jnp.where(inside, 0, jnp.clip((level - logs) / slopes, -_STRIDE, _STRIDE))
    weights = _normalised(weights * jnp.exp(moves))
    return weights, RunningPairAllocation(weights, None)


def _step_for_several(
    running: RunningPairAllocation, family: Family, means: Array, epsilon: Array, inside: Array
) -> tuple[Array, RunningPairAllocation]:
    """Raises the multipliers of the cheap pairs, then moves each weight toward what they ask."""
    weights, mixture = running
    assert mixture is not None
    m, places = len(mixture), _places(means, inside)
    ranked = jax.tree.map(lambda v: jnp.where(places, v[None, :], 0).sum(1), (family, means))
    family_a, mean_a, weight_a = jax.tree.map(lambda v: v[:m, None], (*ranked, weights))
    family_b, mean_b, weight_b = jax.tree.map(lambda v: v[None, m:], (*ranked, weights))
    swaps = swap(Side(family_a, weight_a, mean_a), Side(family_b, weight_b, mean_b), epsilon)
    mixture = mixture * (swaps.cost.min() / swaps.cost)
    idle = _IDLE / max(mixture.shape) * jnp.minimum(weight_a, weight_b)
    mixture = jnp.maximum(mixture / mixture.sum(), idle)
    slope_a, slope_b = swaps.cost_a / swaps.cost, swaps.cost_b / swaps.cost

    def by_arm(for_a: Array, for_b: Array) -> Array:
        return jnp.concatenate([(mixture * for_a).sum(1), (mixture * for_b).sum(0)])

    # At the optimum each weight equals `wanted`, which falls as the weight grows.
    wanted = jnp.maximum(by_arm(slope_a, slope_b), _LEAST**2)
    resistance = by_arm(slope_a * slope_b, slope_a * slope_b) / wanted
    weights = _normalised(weights * jnp.exp(jnp.log(wanted / weights) / (1 + resistance)))
    return jnp.where(places, weights[:, None], 0).sum(0), RunningPairAllocation(weights, mixture)


def _places(means: Array, inside: Array) -> Array:
    """(K, K), true at [rank, arm]. The answer's arms come first, each side by falling mean."""
    arms = jnp.arange(len(means))
    mine, theirs = means[:, None], means[None, :]
    ahead = (theirs > mine) | ((theirs == mine) & (arms[None, :] < arms[:, None]))
    ahead = jnp.where(inside[:, None] == inside[None, :], ahead, inside[None, :])
    return arms[:, None] == ahead.sum(1)[None, :]


def _normalised(values: Array) -> Array:
    values = jnp.maximum(values, _LEAST * values.max())
    return values / values.sum()
