"""Top-two sampling: pull a leader, or the rival that threatens it most."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.models.costs import per_cost
from jaxbandits.models.independent.costings import ArmSingles, ArmSwaps
from jaxbandits.models.table.pairs import TableCosting
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import first_success
from jaxbandits.numerics.tracing.checks import Valid, require, require_choice, require_number
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced, option, pytree, static
from jaxbandits.rules.parts.tracking import force_exploration
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State
from jaxbandits.stopping.thresholds import as_threshold

# The redraws that TTTS needs grow like exp(evidence), so they need a limit.
_MOST_REDRAWS = 100


def _empirical_leaders(state: State, key: Array) -> Array:
    return state.costing()[0].greedy(state, key)


def _drawn_leaders(state: State, key: Array) -> Array:
    draws, size = _draws(state, key, 0), state.goal.size
    leaders = random.argmax(draws, key) if size == 1 else jax.lax.top_k(draws, size)[1]
    return leaders.reshape(state.goal.answer_shape)


def _draws(state: State, key: Array, attempt: Any) -> Array:
    key = random.as_key(random.threefry(random.key_words(key), 1, attempt))
    return state.problem.family.posterior_sample(key, state.counts, state.totals)


def _cheapest(state: State, key: Array, leaders: Array, inside: Array, costs: Array) -> Array:
    """A leader and its challenger, as a place in `costs` (m, K)."""
    return random.argmax(-costs.reshape(-1), key, salt=1)


def _penalised(state: State, key: Array, leaders: Array, inside: Array, costs: Array) -> Array:
    penalties = jnp.log(state.counts + (state.pulls == 0))
    return _cheapest(state, key, leaders, inside, costs + penalties[None])


def _redrawn(state: State, key: Array, leaders: Array, inside: Array, costs: Array) -> Array:
    """The weakest leader and strongest rival in the first draw where the rival wins by ε."""

    def redraw(number: Array) -> Array:
        draws = _draws(state, key, number + 1)
        theirs = jnp.where(inside, -jnp.inf, draws)
        ours = draws[leaders] if len(leaders) > 1 else draws[leaders[0]][None]
        pair = (ours.argmin() * state.num_arms + theirs.argmax()).astype(jnp.int32)
        return jnp.where(theirs.max() > ours.min() + state.goal.epsilon, pair, -1)

    pair = first_success(redraw, _MOST_REDRAWS, costs.size, (state.pulls > 0).all())
    return jnp.where(pair < 0, _cheapest(state, key, leaders, inside, costs), pair)


_VARIANTS = {
    "forced": (_empirical_leaders, _cheapest),
    "EB-TC": (_empirical_leaders, _cheapest),
    "TCI": (_empirical_leaders, _penalised),
    "T3C": (_drawn_leaders, _cheapest),
    "TTTS": (_drawn_leaders, _redrawn),
}


@pytree
class TopTwo(SamplingRule):
    """After one pull of each arm, pulls either a leader or its challenger.

    The default is EB-TC_ε (Jourdan, Degenne and Kaufmann, NeurIPS 2023) with the goal's ε, and
    forced exploration. For `TopM` there are m leaders, and the challenge is to the one that is
    cheapest to beat.

    On any other goal or model, the challenger is the cheapest piece, and each arm gets its share
    of that piece's cost, with the forced exploration of `TrackAndStop`. "TCI" then adds half the
    log of the pulls, averaged by those shares. The other variants and `share` need two arms.
    With `costs`, each arm's share is divided by its cost.

    On a `TableBandit`, the pair is that of least e-value, and the arm that has answered fewer items
    is pulled, or the leader if they are level.

    Attributes:
        variant: "EB-TC" leads with the empirical best, and its challenger has the least swap cost.
            With a small ε it can neglect an arm that starts badly, so "forced" first pulls any arm
            that has under √(t/K) − 1 pulls.
            "TCI" adds ln N to a challenger's cost, which keeps it from neglecting an arm at ε = 0.
            "T3C" leads with the best of a posterior draw. So does "TTTS", which redraws until a
            challenger wins by ε, or after 100 redraws takes that of "T3C".
        share: The leader's share of the pulls. None adapts it, to the leader's share of the swap
            cost: N_challenger / (N_leader + N_challenger) for Gaussian arms of equal variance.
        tracking: Whether to track the share for each pair, in memory that grows as K², or to
            toss a coin.
        skip_beaten: Whether to pass over challengers that the stopping rule has ruled out already.
            That can save pulls under `EValue`, and makes the pulls depend on δ.

    Example:
        runs = jb.identify(key, jb.TopTwo(), bandit, jb.Best(0.1), delta=0.05, runs=1000)
    """

    variant: str = static(default="forced", kw_only=True)
    share: Numeric = option(None)
    tracking: bool = static(default=True, kw_only=True)
    skip_beaten: bool = static(default=False, kw_only=True)

    needs_goal = True

    @property
    def uses_threshold(self) -> bool:  # type: ignore[override]
        return self.skip_beaten

    reads_level = False

    def check(self, problem: Any, goal: Any) -> Valid:
        require_choice("variant", self.variant, _VARIANTS)
        require_choice("tracking", self.tracking, (True, False))
        require_choice("skip_beaten", self.skip_beaten, (True, False))
        if self.share is not None or self.variant != "forced":
            problem.require_likelihood("TopTwo with a variant or a share")
        if problem.costing(goal) is not ArmSwaps:
            if self.share is not None or self.variant not in ("forced", "EB-TC", "TCI"):
                raise ValueError(
                    'share, "T3C" and "TTTS" are for Best and TopM on independent arms, additive, '
                    "of the highest and with a known variance; use "
                    'TopTwo() or TopTwo(variant="TCI")'
                )
            return True
        exact = not is_traced(goal) and goal.epsilon == 0
        if exact and self.variant == "EB-TC" and problem.num_arms > 2:
            warnings.warn(
                "at epsilon = 0, EB-TC can neglect an arm that starts badly, and then some runs "
                "never stop; leave variant at its default",
                stacklevel=2,
            )
        if self.share is None:
            return True
        valid = require_number("share", self.share)
        return valid & require(self.share < 1, "share must be below 1", got=self.share)

    def start(self, state: State) -> Array | None:
        """The pulls owed: to the challenger of each pair, to none, or else to each arm."""
        sizes = {ArmSwaps: state.num_arms**2, ArmSingles: 0, TableCosting: 0}
        size = sizes.get(state.problem.costing(state.goal), state.num_arms)
        return jnp.zeros(size, state.dtype) if self.tracking and size else None

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        ways = {ArmSwaps: self._of_pair, ArmSingles: self._of_arm, TableCosting: self._of_items}
        return ways.get(state.problem.costing(state.goal), self._of_piece)(state, key)

    def _unless_beaten(self, state: State, answer: Array, costs: Array) -> Array:
        """The costs, but infinite for the pieces that are ruled out, unless all are."""
        if not self.skip_beaten:
            return costs
        rule = as_threshold(state.threshold).stopping_rule
        level = rule.level(state.pulls, state.log_inverse_delta, state.problem, state.goal)
        evidence = rule.evidence(state.for_stopping(), answer).ravel()
        still_open = ~(jnp.broadcast_to(evidence, (costs.size,)).reshape(costs.shape) > level)
        return jnp.where(still_open | ~still_open.any(), costs, jnp.inf)

    def _of_arm(self, state: State, key: Array) -> tuple[Array, State]:
        costing, weights = state.costing()
        answer, _ = costing.furthest_under(weights)
        costs = self._unless_beaten(state, answer, costing.costs(answer, weights))
        penalties = jnp.log(jnp.maximum(state.counts, 1)) / 2 if self.variant == "TCI" else 0
        return random.argmax(force_exploration(state, -costs - penalties), key), state

    def _of_items(self, state: State, key: Array) -> tuple[Array, State]:
        costing: Any = state.costing()[0]
        answer, pulls = costing.greedy(state, key), state.pulls
        evidence = self._unless_beaten(state, answer, costing.log_e_now(answer))
        pair = random.argmax(-evidence.ravel(), key, salt=1)
        leader, rival = answer.reshape(-1)[pair // len(pulls)], pair % len(pulls)
        arm = jnp.where(pulls[rival] < pulls[leader], rival, leader)
        playing = (pulls > 0).all() & (evidence.min() != jnp.inf)
        return jnp.where(playing, arm, random.argmax(-pulls, key)), state

    def _of_piece(self, state: State, key: Array) -> tuple[Array, State]:
        costing, weights = state.costing()
        answer, costs, slopes = costing.furthest_slopes(weights)
        costs = self._unless_beaten(state, answer, costs)
        amounts = per_cost(state.counts, state.problem.costs)
        # A piece that the estimate touches costs nothing, and says nothing about its arms.
        if self.variant == "TCI":
            totals, weighted = slopes.times(amounts), slopes.times(amounts * state.counts)
            pulls = jnp.where(totals > 0, weighted / totals, state.counts.mean())
            costs += jnp.log(jnp.maximum(pulls, 1)) / 2
        parts = amounts * slopes.of_piece(random.argmax(-costs, key, salt=1))
        parts = jnp.where(parts.sum() > 0, parts, 1)
        shares = parts / parts.sum()
        if not self.tracking:
            below = jnp.cumsum(shares)[:-1] < _coin(state, key)
            drawn = jax.nn.one_hot(below.sum(), state.num_arms, dtype=state.dtype)
            return random.argmax(force_exploration(state, drawn), key), state
        owed = state.memory + shares
        arm = random.argmax(force_exploration(state, owed), key)
        # A forced pull is on top of what is owed.
        settled = owed.at[arm].add(-1)
        return arm, state.replace(memory=jnp.where(owed[arm] == owed.max(), settled, state.memory))

    def _of_pair(self, state: State, key: Array) -> tuple[Array, State]:
        (lead, challenge), size = _VARIANTS[self.variant], state.num_arms
        costing: Any
        (costing, counts), leaders = state.costing(), lead(state, key)
        swaps, inside = costing.moves(leaders, counts), costing.inside(leaders)
        cost_leader, costs = (x.reshape(-1, size) for x in (swaps.cost_a, swaps.cost))
        open_costs = self._unless_beaten(state, leaders, costs)
        leaders = leaders.reshape(-1)
        pair = challenge(state, key, leaders, inside, open_costs)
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
            if (prices := state.problem.costs) is not None:
                share /= share + (1 - share) * (prices[leader] / prices[challenger])

        playing = (state.pulls > 0).all()
        if self.variant == "forced":
            playing &= size * (state.counts.min() + 1) ** 2 >= state.time.astype(state.dtype)
        if self.tracking:
            owed = state.memory[leader * size + challenger] + (1 - share)
            challenges = owed >= 0
            change = jnp.where(playing, 1 - share - challenges.astype(state.dtype), 0)
            state = state.replace(memory=state.memory.at[leader * size + challenger].add(change))
        else:
            challenges = _coin(state, key) > share
        arm = jnp.where(pair < 0, -1, jnp.where(challenges, challenger, leader))
        return jnp.where(playing, arm, random.argmax(-state.pulls, key)), state


def _coin(state: State, key: Array) -> Array:
    return random.uniform(random.threefry(random.key_words(key), 0, -1), state.dtype)
