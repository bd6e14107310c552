"""Top-two sampling on independent arms: pull a leader, or the rival that threatens it most."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms import posteriors
from jaxbandits.algorithms.glr import empirical_best, swaps_against
from jaxbandits.algorithms.leaders import members
from jaxbandits.algorithms.rule import SamplingRule, transition
from jaxbandits.algorithms.state import State
from jaxbandits.numerics import random
from jaxbandits.numerics.checks import Valid, require, require_choice, require_number
from jaxbandits.numerics.pytrees import Numeric, is_traced, option, pytree, static
from jaxbandits.problems.goals import answer_size
from jaxbandits.problems.independent import Problem

# The redraws that TTTS needs grow like exp(evidence), so they need a limit.
_MOST_REDRAWS = 100


@pytree
class TopTwo(SamplingRule):
    """After one pull of each arm, pulls either a leader or its challenger.

    The default is EB-TC_ε (Jourdan, Degenne and Kaufmann, NeurIPS 2023), with the goal's ε. For
    `TopM` there are m leaders, and the challenge is to the one that is cheapest to beat.

    Attributes:
        variant: "EB-TC" leads with the empirical best, and its challenger has the least swap cost.
            "TCI" adds ln N to a challenger's cost, which keeps it from neglecting an arm at ε = 0.
            "T3C" leads with the best of a posterior draw. So does "TTTS", which redraws until a
            challenger wins by ε, or after 100 redraws takes that of "T3C".
        share: The leader's share of the pulls. None adapts it, to the leader's share of the swap
            cost: N_challenger / (N_leader + N_challenger) for Gaussian arms of equal variance.
        tracking: Whether to track the share for each pair, in memory that grows as K², or to
            toss a coin.

    Example:
        runs = jb.identify(key, jb.TopTwo(), bandit, jb.Best(0.1), delta=0.05, runs=1000)
    """

    variant: str = static(default="EB-TC", kw_only=True)
    share: Numeric = option(None)
    tracking: bool = static(default=True, kw_only=True)

    problems = (Problem,)
    needs_goal = True

    def check(self, problem: Any, goal: Any) -> Valid:
        require_choice("variant", self.variant, ("EB-TC", "TCI", "T3C", "TTTS"))
        require_choice("tracking", self.tracking, (True, False))
        exact = not is_traced(goal) and goal.epsilon == 0
        if exact and self.variant == "EB-TC" and problem.num_arms > 2:
            warnings.warn(
                "at epsilon = 0, TopTwo() can neglect an arm that starts badly, and then some runs "
                'never stop; use TopTwo(variant="TCI"), or give an epsilon',
                stacklevel=2,
            )
        if self.share is None:
            return True
        valid = require_number("share", self.share)
        return valid & require(self.share < 1, "share must be below 1", got=self.share)

    def start(self, state: State) -> Array | None:
        """The pulls owed to the challenger, for each pair."""
        return jnp.zeros(state.num_arms**2, state.dtype) if self.tracking else None

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        words, size = random.key_words(key), state.num_arms
        leaders, inside = self._leaders(state, key)
        swaps = swaps_against(state, leaders)
        cost_leader, costs = (x.reshape(-1, size) for x in (swaps.cost_a, swaps.cost))
        scores = (
            costs + jnp.log(state.counts + (state.pulls == 0))[None]
            if self.variant == "TCI"
            else costs
        )
        pair = random.argmax(-jnp.where(inside[None], jnp.inf, scores).reshape(-1), key, salt=1)
        leaders = leaders.reshape(-1)
        if self.variant == "TTTS":
            pair = _redrawn_pair(state, words, leaders, inside, pair)
        leader, challenger = leaders[pair // size], pair % size

        share = self.share
        if share is None:
            even = state.counts[challenger] / jnp.maximum(
                state.counts[leader] + state.counts[challenger], 1
            )
            cost = costs.reshape(-1)[pair]
            share = jnp.where(
                (cost > 0) & (cost < jnp.inf), cost_leader.reshape(-1)[pair] / cost, even
            )

        playing = (state.pulls > 0).all()
        if self.tracking:
            owed = state.memory[leader * size + challenger] + (1 - share)
            challenges = owed >= 0
            change = jnp.where(playing, 1 - share - challenges.astype(state.dtype), 0)
            state = state.replace(memory=state.memory.at[leader * size + challenger].add(change))
        else:
            challenges = random.uniform(random.threefry(words, 0, -1), state.dtype) > share
        arm = jnp.where(pair < 0, -1, jnp.where(challenges, challenger, leader))
        return jnp.where(playing, arm, random.argmax(-state.pulls, key)), state

    def _leaders(self, state: State, key: Array) -> tuple[Array, Array]:
        """The leaders as indices, () or (m,), and as a mask."""
        size, arms = answer_size(state.goal), jnp.arange(state.num_arms, dtype=jnp.int32)
        if self.variant in ("EB-TC", "TCI"):
            if size > 1:
                return members(state.leaders.inside, size), state.leaders.inside
            leaders = empirical_best(state, key)
        else:
            draws = _draws(state, random.key_words(key), 0)
            leaders = random.argmax(draws, key) if size == 1 else jax.lax.top_k(draws, size)[1]
        return leaders, (arms[None] == leaders.reshape(-1, 1)).any(0)


def _draws(state: State, key: random.Words, attempt: Any) -> Array:
    return posteriors.sample_means(state, random.threefry(key, 1, attempt))


def _redrawn_pair(
    state: State, key: random.Words, leaders: Array, inside: Array, otherwise: Array
) -> Array:
    """The weakest leader and strongest rival in the first draw where the rival wins by ε."""

    def redraw(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        draws = _draws(state, key, carry[0])
        theirs = jnp.where(inside, -jnp.inf, draws)
        wins = theirs.max() > draws[leaders].min() + state.goal.epsilon
        pair = (draws[leaders].argmin() * state.num_arms + theirs.argmax()).astype(jnp.int32)
        return carry[0] + 1, wins, jnp.where(wins, pair, otherwise)

    start = jnp.int32(1), (state.pulls == 0).any(), otherwise
    return jax.lax.while_loop(lambda c: ~c[1] & (c[0] <= _MOST_REDRAWS), redraw, start)[2]
