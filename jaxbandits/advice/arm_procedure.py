"""The batched procedure on independent arms."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.procedure import MOST_COMPARED, Intervals, Procedure
from jaxbandits.allocation.solving.running_pairs import RunningPairAllocation
from jaxbandits.families.shared.swaps import Side, pair_move
from jaxbandits.goals.pieces import Rows
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.numerics.solvers.roots import bisect
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.stopping.e_values.arms import pair_summary
from jaxbandits.stopping.e_values.e_value import EValue

# The reach of an interval for a difference is sought in this span, to a millionth of itself.
_NARROWEST, _WIDEST, _HALVINGS = 1e-60, 1e60, 28
# About how far the GLR is above ln e in a close race, and the steps that level the other races.
_E_VALUE_LAG, _LEVELLING_STEPS = 3, 5
_SPARE_NATS = 1
_MOST_PAIRS = 100_000
# The solver for pairs stops once no weight moves by this share of itself, or after so many steps.
_SETTLED, _MOST_STEPS = 2e-3, 100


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

    @property
    def follows_pairs(self) -> bool:
        """Whether the split needs no table of pieces by arms."""
        return self.problem.costing(self.goal) is ArmSwaps and self.problem.costs is None

    def comparisons(self) -> int:
        if not self.follows_pairs:
            return super().comparisons()
        count, m = self.problem.num_arms, self.goal.size
        if m > 1 and (count > MOST_COMPARED or m * (count - m) > _MOST_PAIRS):
            raise ValueError(
                f"the top {m:,} of {count:,} arms is over the limit of {MOST_COMPARED:,} arms or "
                f"{_MOST_PAIRS:,} pairs m(K - m)"
            )
        return count if m == 1 else count**2

    def point(self, state: State, cautious: Valid) -> ArmPoint:
        """With caution, a new arm may be as good as any."""
        (family, means, _), pulled = state.problem.family.fitted(state), state.pulls > 0
        smoothed = state.problem.family.smoothed_means(state.counts, state.totals, means)
        best = jnp.where(pulled.any(), jnp.where(pulled, smoothed, -jnp.inf).max(), means)
        means = jnp.where(
            cautious, jnp.where(pulled | (not self.follows_pairs), smoothed, best), means
        )
        return ArmPoint(family, means, rough=True)

    def errors(self, state: State, point: ArmPoint, pieces: Rows) -> tuple[Array, Array]:
        weights = state.point()[1]
        variances = point.family.variance(point.values) / jnp.maximum(weights, 1)
        return jnp.sqrt(pieces.variances(variances)), weights.all()

    def room(self, pieces: Rows) -> Array:
        return pieces.room(self.problem.family.lowest, self.problem.family.highest)

    def tested(self, state: State) -> tuple[Array, Array]:
        costing, weights = state.costing()
        answer = self.leading(state, costing.point)
        return answer, costing.evidence(answer, weights)

    def glr_weights(self, state: State, cautious: Valid) -> Array:
        if not self.follows_pairs:
            return super().glr_weights(state, cautious)
        point, goal = self.point(state, cautious), self.cautiously(state, cautious).goal
        means, inside = point.values, ArmSwaps(point, goal).inside(self.leading(state, point))

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            before, running, steps, _ = carry
            weights, running = running.advance(point.family, means, goal.epsilon, inside)
            moving = (abs(weights - before) > _SETTLED * before).any()
            return weights, running, steps + 1, moving & (steps < _MOST_STEPS)

        start = RunningPairAllocation.start(state.num_arms, goal.size, state.dtype)
        weights = jax.lax.while_loop(lambda c: c[3], step, (start.weights, start, 0, True))[0]
        # Which of several equal arms leads is arbitrary, so they are treated alike.
        level = means == jnp.where(inside, means, jnp.inf).min()
        alike = cautious & level & (level & ~inside).any()
        return jnp.where(alike, weights.mean(where=level), weights)

    def target_weights(self, state: State, cautious: Valid = True) -> Array:
        """An e-value lags further behind the GLR for an arm with few pulls, so those get more."""
        weights = self.glr_weights(state, cautious)
        from_means = not self.problem.family.lacks_tilts(of_swaps=True)
        if not (self.uses_e_values and self.epsilon_is_free and from_means):
            return weights
        point, widened = self.point(state, cautious), self.cautiously(state, cautious)
        means, answer = point.values, self.leading(state, point)
        level = self.strategy.level(state.pulls, self.log_inverse_delta, self.problem, self.goal)

        def step(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            pulls, aim = carry
            later = widened.replace(pulls=pulls, totals=pulls * means)
            # Each arm's weakest race as a rival. A leader or a control has none.
            glr, log_e = (
                x.reshape(-1, state.num_arms).min(0)
                for x in (
                    later.costing()[0].costs(answer, pulls),
                    self.strategy.threshold.evidence(later, answer),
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

    def fitted_means(self, state: State) -> Array:
        return state.means

    def intervals(self, state: State) -> Intervals:
        """Each arm gets δ/K, and the means against which its evidence is at most the level."""
        family, means, weights = state.problem.family.fitted(state)
        level = state.problem.family.interval_level(
            state.counts, self.log_inverse_delta + math.log(len(means)), 1
        )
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
        arms, pairs = jnp.arange(count), max(self.goal.count_differences(count), 1)
        # The first half bounds each difference from below, and the second from above.
        first = jnp.concatenate([arms, jnp.full_like(arms, reference)])
        second = jnp.roll(first, count)
        own = Side(family.cast(means)[0], weights, means)
        a, b = (jax.tree.map(lambda x, end=end: x[end], own) for end in (first, second))
        by_e_values = self.uses_e_values and not family.lacks_tilts(of_swaps=False)
        if by_e_values:
            level = self.log_inverse_delta + math.log(2 * pairs)
        else:
            counts = (state.counts[first] + state.counts[second]) / 2
            level = state.problem.family.interval_level(
                counts, self.log_inverse_delta + math.log(pairs), 2
            )

        def is_possible(shortfall: Array) -> Array:
            evidence = pair_move(a, b, 1, -1, shortfall).cost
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
