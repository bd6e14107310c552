"""Frank-Wolfe sampling: one step toward the optimal allocation at each pull."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.models.costs import per_cost, spending_shares
from jaxbandits.numerics import random
from jaxbandits.numerics.solvers.matrix_games import safest_mix
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.parts.costs import piece_costs
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


@pytree
class FrankWolfe(SamplingRule):
    """Tracks the mean x of one mix of arms for each round. It serves any goal on any model.

    The mix is even if ⌊t/K⌋ is a square, or if the estimate has no clear answer. Otherwise it is
    the one that most raises the least of the pieces whose cost under x is within t^(−0.9)/K of the
    cheapest. Those are the pieces of the correct answer that suits x best. The pull is of the arm
    with the largest x_a/N_a.

    Wang, Tzeng and Proutiere, "Fast pure exploration via Frank-Wolfe", NeurIPS 2021.

    Unlike the paper's, each round's matrix game is solved by 24 rounds of regret matching.

    Example:
        runs = jb.identify(key, jb.FrankWolfe(), bandit, jb.AboveLevel(0.5), delta=0.05, runs=100)
    """

    needs_goal = True

    def start(self, state: State) -> Array:
        """The sum of the mixes, as shares of spending."""
        return jnp.zeros(state.num_arms, state.dtype)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        size, prices, t = state.num_arms, state.problem.costs, state.round
        even = spending_shares(jnp.full(size, 1 / size, state.dtype), prices)
        shares = jnp.where(state.memory.any(), state.memory, even)
        costs, gradients, _ = piece_costs(state, weights=per_cost(shares / shares.sum(), prices))
        gradients, least = per_cost(gradients, prices), costs.min()
        near = costs <= least + t**-0.9 / size

        explores = is_for_exploring(state) | ~(least > 0) | jnp.isinf(least)
        best = gradients[costs.argmin()].argmax()
        mix = jax.lax.cond(
            (near.sum() > 1) & ~explores,
            lambda: safest_mix((gradients - costs[:, None]) / least, near),
            lambda: jnp.where(explores, even, jnp.arange(size) == best),
        )
        total = state.memory + mix
        lags = jnp.where(state.pulls == 0, jnp.inf, per_cost(total, prices) / state.counts)
        return random.argmax(lags, key), state.replace(memory=total)


def is_for_exploring(state: State) -> Array:
    rounds = jnp.floor(state.round / state.num_arms)
    return jnp.round(jnp.sqrt(rounds)) ** 2 == rounds
