"""The batched procedure on independent arms."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.procedure import Intervals, Procedure
from jaxbandits.families.shared.swaps import Side, pair_cost
from jaxbandits.goals import BeatsControl
from jaxbandits.goals.built_in import BuiltIn
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.numerics.solvers.roots import bisect
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Decision
from jaxbandits.stopping.e_summaries import pair_summary
from jaxbandits.stopping.e_value import EValue

# The reach of an interval for a difference is sought in this span, to a millionth of itself.
_NARROWEST, _WIDEST, _HALVINGS = 1e-60, 1e60, 28
# About how far the GLR is above ln e in a close race, and the steps that level the other races.
_E_VALUE_LAG, _LEVELLING_STEPS = 3, 5
_SPARE_NATS, _ROUNDING_NATS = 1, 1e-9


@pytree
class ArmProcedure(Procedure):
    answer_word = "arm"

    def stand_in(self) -> Bandit:
        return Bandit(self.problem.family, np.ones(self.problem.num_arms))

    @property
    def uses_e_values(self) -> bool:
        return isinstance(self.strategy.threshold, EValue)

    @property
    def epsilon_is_free(self) -> bool:
        """A relative ε changes the rows of the pieces, and with them an e-value's martingale."""
        return super().epsilon_is_free and not (self.uses_e_values and self.goal.multiplicative)

    def point(self, state: State, cautious: Any) -> ArmPoint:
        family, means, _ = state.problem.family.fitted(state)
        if state.problem.family.is_fixed_by_mean:
            means = jnp.where(cautious, family.smoothed_means(state.counts, state.totals), means)
        return ArmPoint(family, means, rough=True)

    def errors(self, state: State, point: ArmPoint, rows: Array) -> Array:
        weights = state.point()[1]
        variances = point.family.variance(point.values) / jnp.maximum(weights, 1)
        return jnp.where(weights.all(), jnp.sqrt((rows**2 * variances).sum(1)), jnp.inf)

    def room(self, point: ArmPoint, rows: Array) -> Array:
        ends = jnp.where(rows > 0, point.family.lowest, point.family.highest)
        return jnp.where(rows == 0, 0, rows * (point.values - ends)).sum(1)

    def leading(self, state: State, means: Array) -> Array:
        """The natural answer, in the form of a run."""
        return state.goal.answer(means)

    def target_weights(self, state: State, cautious: Any = True) -> Array:
        """An e-value lags further behind the GLR for an arm with few pulls, so those get more."""
        weights = self.glr_weights(state, cautious)
        if not (self.uses_e_values and self.epsilon_is_free):
            return weights
        means, (widened, _) = self.point(state, cautious).values, self.cautiously(state, cautious)
        answer = self.leading(state, means)
        level = self.strategy.level(state.pulls, self.log_inverse_delta, self.problem, self.goal)

        def step(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            pulls, aim = carry
            later = widened.replace(pulls=pulls, totals=pulls * means)
            # Each arm's weakest race as a rival. A leader or a control has none.
            glr, log_e = (
                x.reshape(-1, state.num_arms).min(0)
                for x in (
                    later.path.piece_evidence(later, answer, None),
                    self.strategy.threshold.log_e(later, answer),
                )
            )
            closest = jnp.where(glr <= 1.2 * glr.min(), log_e, -jnp.inf).max()
            aim = jnp.where(number == 1, closest, aim)
            # Chance delays some races. One that takes few pulls is cheap to lead by more.
            lead = _SPARE_NATS * jnp.log(pulls.max(where=glr < jnp.inf, initial=0) / pulls)
            growth = jnp.where(glr < jnp.inf, jnp.clip(1 + (aim + lead - log_e) / glr, 1, 2), 1)
            # The first step goes to about where the closest race is won.
            return pulls * jnp.where(number == 0, (level + _E_VALUE_LAG) / glr.min(), growth), aim

        pulls, _ = jax.lax.fori_loop(0, _LEVELLING_STEPS, step, (weights / weights.min(), level))
        usable = state.pulls.all() & jnp.isfinite(pulls.sum()) & pulls.all()
        return jnp.where(usable, pulls / pulls.sum(), weights)

    def decide(self, state: State) -> Decision:
        """While there is no evidence, the guess passes over the arms that have no pulls."""
        decision, goal = super().decide(state), self.goal
        if not isinstance(goal, BuiltIn):
            return decision
        worst = jnp.inf if getattr(goal, "lowest", False) else -jnp.inf
        guess = goal.answer(jnp.where(state.pulls > 0, state.means, worst))
        blind = ~state.pulls.all() & ~decision.stop & (decision.evidence <= _ROUNDING_NATS)
        return dataclasses.replace(decision, answer=jnp.where(blind, guess, decision.answer))

    def fitted_means(self, state: State) -> Array:
        return state.means

    def _level(self, counts: Array, log_inverse_delta: Array, arms: int) -> Array:
        """What the evidence against the true means of some arms, with these mean pulls, exceeds.

        On 0/1 rewards that is ln(2√N) for each, and ln(1/δ), by Ville's inequality for the Jeffreys
        mixture, whose likelihood is within 2√N of the largest.
        """
        family, log_counts = self.problem.family, jnp.log(jnp.maximum(counts, 1))
        if family.is_binary:
            return arms * (math.log(2) + log_counts / 2) + log_inverse_delta
        return family.deviation_level(log_counts, log_inverse_delta / arms, arms)

    def intervals(self, state: State) -> Intervals:
        """Each arm gets δ/K, and the means against which its evidence is at most the level."""
        family, means, weights = state.problem.family.fitted(state)
        level = self._level(state.counts, self.log_inverse_delta + math.log(len(means)), 1)
        level /= jnp.maximum(weights, 1)
        return Intervals(
            jnp.where(state.pulls > 0, state.means, jnp.nan),
            jnp.where(weights > 0, family.lower_bound(means, level), family.lowest),
            jnp.where(weights > 0, family.upper_bound(means, level), family.highest),
        )

    def differences(self, state: State, reference: Array) -> Intervals:
        """They leave out what the experiment's own kind of test rules out for a pair of arms.

        δ is shared by all pairs that could be shown, so the data may choose the reference.
        """
        (family, means, weights), count = state.problem.family.fitted(state), state.num_arms
        arms, fixed = jnp.arange(count), isinstance(self.goal, BeatsControl)
        pairs = max(count - 1 if fixed else count * (count - 1) // 2, 1)
        # The first half bounds each difference from below, and the second from above.
        first = jnp.concatenate([arms, jnp.full_like(arms, reference)])
        second = jnp.roll(first, count)
        own = Side(family.cast(means)[0], weights, means)
        a, b = (jax.tree.map(lambda x, end=end: x[end], own) for end in (first, second))
        by_e_values = self.uses_e_values and family.is_convex
        if by_e_values:
            level = self.log_inverse_delta + math.log(2 * pairs)
        else:
            counts = (state.counts[first] + state.counts[second]) / 2
            level = self._level(counts, self.log_inverse_delta + math.log(pairs), 2)

        def is_possible(shortfall: Array) -> Array:
            evidence = pair_cost(a, b, shortfall, -shortfall, jnp.array(False))
            if by_e_values:
                summary = pair_summary(state, first, second, shortfall, evidence)
                evidence = summary.log_e(self.strategy.threshold.spread(state.dtype))
            return ~(evidence > level)

        low, high = (jnp.full(2 * count, end, state.dtype) for end in (_NARROWEST, _WIDEST))
        _, reach = bisect(is_possible, low, high, _HALVINGS, geometric=True)
        reach = jnp.where((a.weight > 0) & (b.weight > 0) & (reach < _WIDEST), reach, jnp.inf)
        gaps, span = means - means[reference], family.highest - family.lowest
        lower, upper = (
            jnp.where(arms == reference, 0, end.clip(-span, span))
            for end in (gaps - reach[:count], gaps + reach[count:])
        )
        pulled = state.pulls > 0
        return Intervals(jnp.where(pulled & pulled[reference], gaps, jnp.nan), lower, upper)
