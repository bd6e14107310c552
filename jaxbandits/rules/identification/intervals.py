"""Top-m identification by confidence intervals: LUCB and racing.

Kaufmann and Kalyanakrishnan, "Information complexity in bandit subset selection", COLT 2013.
With J the empirical top m, u is the arm outside J with the highest upper bound U, and l the arm
in J with the lowest lower bound L. Both rules play in rounds, and decide only as a round ends.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Best, Goal, TopM
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.independent.leaders import Leaders
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.rule import Assessment, SamplingRule, transition
from jaxbandits.rules.state import State


class _Round(NamedTuple):
    waiting: Array  # (K,), the arms still to be pulled in this round
    leaders: Leaders
    evidence: Array  # as of the last round's end; positive once the rule has its answer
    remaining: Any = None  # (K,), the arms still in a race


class _IntervalRule(SamplingRule):
    problems = (Problem,)
    goals = (Best, TopM)
    needs_goal = needs_one_parameter = True
    uses_threshold = True
    # For a rule with Hoeffding's intervals, the name of its KL version.
    _kl_version: ClassVar[str | None] = None

    def check(self, problem: Any, goal: Goal) -> Valid:
        if self._kl_version:
            problem.family.require_light_tails(self.name, self._kl_version)
        return True

    def intervals(self, state: State) -> tuple[Array, Array]:
        """The lower and upper confidence bound of each arm, (K,) each."""
        family, means = state.problem.family, state.means
        level = jnp.where(state.pulls > 0, state.level() / state.counts, jnp.inf)
        if self._kl_version:
            radius = family.hoeffding_radius(level)
            return means - radius, means + radius
        return family.lower_bound(means, level), family.upper_bound(means, level)

    def start(self, state: State) -> _Round:
        leaders = Leaders.start(state.num_arms, state.goal.size)
        return _Round(jnp.ones(state.num_arms, bool), leaders, jnp.asarray(-jnp.inf, state.dtype))

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        return random.argmax(state.memory.waiting.astype(jnp.int32), key), state

    def observe(self, state: State, arm: Array, reward: Array) -> _Round:
        current: _Round = state.memory
        scores = state.ranked_means
        if current.remaining is not None:
            # Arms that have left the race keep their side.
            settled = jnp.where(current.leaders.inside, jnp.inf, -jnp.inf)
            scores = jnp.where(current.remaining, scores, settled)
        leaders = current.leaders.after_pull(arm, scores)
        # A run that goes on, as in batches, must not lend its evidence to other leaders.
        changed = (leaders.inside != current.leaders.inside).any()
        current = current._replace(
            waiting=current.waiting.at[arm].set(False),
            leaders=leaders,
            evidence=jnp.where(changed, jnp.minimum(current.evidence, 0), current.evidence),
        )
        return jax.lax.cond(
            current.waiting.any(), lambda: current, lambda: self._next_round(state, current)
        )

    def assess(self, state: State, key: Array) -> Assessment:
        answer = state.goal.answer_of(state.memory.leaders.inside)
        broken = jnp.isnan(state.totals).any()
        return Assessment(answer, jnp.where(broken, jnp.nan, state.memory.evidence))

    def _next_round(self, state: State, ended: _Round) -> _Round:
        raise NotImplementedError


@pytree
class KLLUCB(_IntervalRule):
    """Pulls u and l in each round, and stops when U_u − L_l ≤ ε. The intervals are KL ones.

    The default threshold is `UnionBound`. With `stopping="glr"` it stops by the GLR rule.

    Example:
        runs = jb.identify(key, jb.KLLUCB(), bandit, jb.TopM(2, epsilon=0.1), delta=0.1, runs=1000)
    """

    stopping_rules = ("intervals", "glr")

    def _next_round(self, state: State, ended: _Round) -> _Round:
        (lower, upper), leaders = self.intervals(state), ended.leaders
        strongest = leaders.best(upper, ~leaders.inside)
        weakest = leaders.best(-lower, leaders.inside)
        overlap = jnp.where(leaders.inside.all(), -jnp.inf, upper[strongest] - lower[weakest])
        arms = jnp.arange(state.num_arms, dtype=jnp.int32)
        waiting = (arms == strongest) | (arms == weakest)
        return ended._replace(waiting=waiting, evidence=state.goal.epsilon - overlap)


@pytree
class LUCB(KLLUCB):
    """`KLLUCB` with Hoeffding's intervals m ± √(β / (2N)), times 2σ for Gaussian rewards."""

    _kl_version = "KLLUCB"


@pytree
class KLRacing(_IntervalRule):
    """Pulls every remaining arm in each round, after which at most one leaves. KL intervals.

    The empirical best B is accepted if U_u − L_B < ε, and the worst W is discarded if
    U_W − L_l < ε. If both pass, the one with the larger left side leaves. The race ends with m
    arms accepted or K − m discarded. The default threshold is `UnionBound`.

    Each arm that leaves can lose ε, so with ε > 0 and more than two arms it is not proven.

    Example:
        runs = jb.identify(key, jb.KLRacing(), bandit, jb.TopM(2), delta=0.1, runs=1000)
    """

    # The GLR rule could wait for ever for pulls of an arm that has left.
    stopping_rules = ("racing",)

    def start(self, state: State) -> _Round:
        first = super().start(state)
        return first._replace(remaining=first.waiting)

    def _next_round(self, state: State, ended: _Round) -> _Round:
        (lower, upper), leaders, means = self.intervals(state), ended.leaders, state.means
        ahead, behind = ended.remaining & leaders.inside, ended.remaining & ~leaders.inside
        best, worst = leaders.best(means, ahead), leaders.best(-means, behind)
        to_accept = jnp.where(behind, upper, -jnp.inf).max() - lower[best]
        to_discard = upper[worst] - jnp.where(ahead, lower, jnp.inf).min()
        accepts, discards = to_accept < state.goal.epsilon, to_discard < state.goal.epsilon
        leaver = jnp.where(accepts & ~(discards & (to_discard > to_accept)), best, worst)
        arms = jnp.arange(state.num_arms, dtype=jnp.int32)
        remaining = ended.remaining & ~((accepts | discards) & (arms == leaver))
        # The evidence counts down the departures that would end the race soonest.
        to_go = jnp.minimum((remaining & ahead).sum(), (remaining & behind).sum())
        return _Round(remaining, leaders, 0.5 - to_go.astype(state.dtype), remaining)


@pytree
class Racing(KLRacing):
    """`KLRacing` with Hoeffding's intervals m ± √(β / (2N)), times 2σ for Gaussian rewards."""

    _kl_version = "KLRacing"
