"""Frank-Wolfe sampling: one step toward the optimal allocation at each pull."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.constraints import Feasible
from jaxbandits.models.costs import per_cost, spending_shares
from jaxbandits.numerics import random
from jaxbandits.numerics.maximin.matrix_games import safest_mix, safest_within
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.parts.costs import piece_costs
from jaxbandits.rules.parts.tracking import Constrained, Tracker, has_tried_all, next_allowed
from jaxbandits.rules.rule import transition
from jaxbandits.rules.state import State


class _Within(NamedTuple):
    total: Array  # the sum of the mixes, as shares of the pulls that the floors leave
    tolls: Array
    tracker: Tracker
    feasible: Feasible


@pytree
class FrankWolfe(Constrained):
    """Tracks the mean x of one mix of arms for each round. It serves any goal on any model.

    The mix is even if ⌊t/K⌋ is a square, or if the estimate has no clear answer. Otherwise it is
    the one that most raises the least of the pieces whose cost under x is within t^(−0.9)/K of the
    cheapest. Those are the pieces of the correct answer that suits x best. The pull is of the arm
    with the largest x_a/N_a.

    Wang, Tzeng and Proutiere, "Fast pure exploration via Frank-Wolfe", NeurIPS 2021.

    Unlike the paper's, each round's matrix game is solved by 24 rounds of regret matching.

    Under constraints every mix is allowed, and one well inside them replaces the even one. The
    mixes are C-tracked, so the pulls keep to the constraints at all times, but for a few. With caps
    or a polytope, the game is played by projected steps from x.

    Attributes:
        floor, cap, within: Constraints on the shares of pulls, as for `optimal_allocation`.

    Example:
        runs = jb.identify(key, jb.FrankWolfe(), bandit, jb.AboveLevel(0.5), delta=0.05, runs=100)
    """

    needs_goal = needs_costs = True

    def start(self, state: State) -> Any:
        """Without constraints, the sum of the mixes, as shares of spending."""
        nothing = jnp.zeros(state.num_arms, state.dtype)
        if not self.is_constrained:
            return nothing
        feasible, _ = self.feasible(state.problem)
        return _Within(
            nothing, jnp.zeros(feasible.num_rows, state.dtype), Tracker(nothing), feasible
        )

    def observe(self, state: State, arm: Array, reward: Array) -> Any:
        memory = state.memory
        if not self.is_constrained:
            return memory
        return memory._replace(tracker=memory.tracker.pulled(arm))

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        if self.is_constrained:
            return _select_within(state, key)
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


def _select_within(state: State, key: Array) -> tuple[Array, State]:
    """In shares of pulls, so that costs too leave the pulls within the constraints."""
    total, tolls, tracker, feasible = state.memory
    inner = dataclasses.replace(feasible, floor=None).centre(state.dtype)
    free = jnp.where(total.any(), total, inner)
    shares, centre = feasible.lift(free := free / free.sum()), feasible.lift(inner)
    costs, gradients, _ = piece_costs(state, weights=shares)
    least, prices = costs.min(), state.problem.costs
    prices = jnp.ones_like(shares) if prices is None else prices / dot(prices, shares)
    near = costs <= least + state.round**-0.9 / state.num_arms
    explores = is_for_exploring(state) | ~has_tried_all(state, centre)
    explores |= ~(least > 0) | jnp.isinf(least)
    # What the floors gain is the same for every mix, and counts in each piece's own standing.
    payoffs = (gradients - costs[:, None] * prices[None]) / least
    spare = 1 if feasible.floor is None else feasible.spare
    payoffs = dot(payoffs, feasible.floors)[:, None] + spare * payoffs

    def play() -> tuple[Array, Array]:
        if feasible.limits is None:
            return safest_mix(payoffs, near), tolls
        return safest_within(payoffs, near, feasible.limits, free, tolls)

    mix, tolls = jax.lax.cond(explores, lambda: (jnp.asarray(inner), tolls), play)
    tracker = tracker.add(feasible.lift(mix))
    memory = _Within(total + mix, tolls, tracker, feasible)
    return next_allowed(tracker, centre, key), state.replace(memory=memory)


def is_for_exploring(state: State) -> Array:
    rounds = jnp.floor(state.round / state.num_arms)
    return jnp.round(jnp.sqrt(rounds)) ** 2 == rounds
