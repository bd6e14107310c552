"""`EValue` on normal arms of unknown variance: the Gaussian rule, with a bound on each spread."""

import dataclasses
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families.shared.tilts import GaussianTilts
from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.pytrees import pytree, static
from jaxbandits.stopping.e_values.arms import ArmMartingales, Arms, ArmSummary
from jaxbandits.stopping.e_values.martingales import EvidenceSummary

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue

# Of δ. The t-tests serve where spreads are hard to bound: few pulls, odd units or a tiny δ.
_SPREADS_SHARE, _T_TESTS_SHARE = 0.25, 0.05
# The prior's scale is a power of this. The scale 1 has the weight below, and the rest fall as 1/k².
_SCALE_STEP, _UNIT_WEIGHT = 30.0, 0.8
# The search for the δ at which a piece is just ruled out starts at 0.05.
_FIRST_LEVEL, _STEPS = 3.0, 2
# About how far ln e is below the part of it that shrinks as the spreads grow.
_LAG = 6.0


class StudentMartingales(ArmMartingales):
    def refusal(self, goal: Goal) -> None:
        return None

    def measured(self, state: "State") -> Array:
        return state.point()[1] > 0

    def tilts(self, state: "State", counts: Array) -> GaussianTilts:
        scale = _SCALE_STEP ** (2 * self._power(state))
        return GaussianTilts(counts, counts * self._variances(state), scale, state.means)

    def _variances(self, state: "State") -> Array:
        return self.problem.family.fitted(state)[0].spread

    def _power(self, state: "State") -> Array:
        """The nearest scale. Leaving out the others only lowers e, so the data may choose it."""
        logs = (state.counts * jnp.log(self._variances(state))).sum()
        return jnp.round(logs / jnp.maximum(state.counts.sum(), 1) / (2 * math.log(_SCALE_STEP)))

    def summary(self, state: "State", answer: Array) -> "StudentSummary":
        away = abs(self._power(state))
        weight = jnp.where(away == 0, _UNIT_WEIGHT, (1 - _UNIT_WEIGHT) / 2 / (away * (away + 1)))
        union, (costing, weights) = math.log(self.count(state.goal)), state.costing()
        arms, costs = super().summary(state, answer), costing.costs(answer, weights)
        return StudentSummary(arms, costs, jnp.log(weight), state.num_arms, union)


@pytree
class StudentSummary(EvidenceSummary):
    """The spreads are bounded at a δ, which evidence may not read. So it finds its own.

    For any L, the lesser of L and what the rule shows with spreads bounded at e^−L is safe.
    """

    arms: ArmSummary  # whose spreads are the sums of squared deviations
    costs: Array  # the GLR of each piece
    log_weight: Array  # of the scale
    num_arms: int = static()
    union: float = static()  # ln J

    def leader_share(self) -> Array | None:
        return self.arms.leader_share()

    def at_level(self, rule: "EValue", level: Array) -> tuple[Array, Array]:
        """ln e with the spreads bounded for ln(1/δ) = `level`, and the rate at which they grow."""
        arms, split = self.arms, math.log(self.num_arms / _SPREADS_SHARE)

        def freedom(group: Arms) -> Array:
            return jnp.maximum(group.tilts.pulls - 2, 1)

        def widened(group: Arms) -> tuple[Arms, Array]:
            regret = jnp.log(math.pi / 2 * (group.tilts.pulls + 2))
            growth = (regret + 2 * (level + split)) / freedom(group)
            # The limit keeps it finite. No evidence is claimed beyond it.
            spread = group.tilts.spread * jnp.exp(jnp.minimum(growth, 30))
            return group._replace(tilts=group.tilts._replace(spread=spread)), growth

        groups, growths = zip(*map(widened, arms.groups), strict=True)
        beyond = arms.over_arms(
            (x.shares > 0) & (y > 30) for x, y in zip(groups, growths, strict=True)
        )
        parts = [x.tilts.spread * (x.coefficients / x.tilts.pulls) ** 2 for x in groups]
        rate = arms.over_arms(2 * x / freedom(y) for x, y in zip(parts, groups, strict=True))
        log_e = dataclasses.replace(arms, groups=groups).log_e(rule)
        log_e = jnp.where(beyond[0] > 0, jnp.minimum(log_e, 0), log_e)
        return log_e, (rate / arms.over_arms(parts))[0]

    def by_t_tests(self) -> Array:
        """−ln of a bound on the chance that the GLR of a piece's n arms is ever so high."""
        used = [x.shares > 0 for x in self.arms.groups]
        regrets = (
            x * jnp.log(math.pi / 2 * (y.tilts.pulls + 2)) / 2
            for x, y in zip(used, self.arms.groups, strict=True)
        )
        excess = (self.costs - self.arms.over_arms(regrets)).clip(0, 1e30)
        others = self.arms.over_arms(x.astype(excess.dtype) for x in used) - 1
        return self.arms.priced(excess - others * jnp.log1p(excess) + math.log(_T_TESTS_SHARE))

    def log_e(self, rule: "EValue") -> Array:
        price = self.union - self.log_weight - math.log(1 - _SPREADS_SHARE - _T_TESTS_SHARE)

        def newton(level: Array, _: None) -> tuple[Array, Array]:
            log_e, rate = self.at_level(rule, level[None])
            shown = jnp.minimum(log_e - price, 1e30)
            # Newton's steps on it and on its logarithm both fall short, so the longer is taken.
            height = jnp.maximum(shown + _LAG, 1)
            step = jnp.maximum(
                (shown - level) / (1 + rate * height),
                jnp.log(height / (level + _LAG)) / (rate + 1 / (level + _LAG)),
            )
            following = jnp.where(jnp.isfinite(step), jnp.maximum(level + step, 0), level)
            return following, jnp.minimum(level, shown)

        settled = self.arms.settled[0]
        levels = jax.lax.scan(newton, jnp.full_like(settled, _FIRST_LEVEL), length=_STEPS)[1]
        return jnp.where(
            jnp.isnan(settled), jnp.maximum(levels.max(0) + self.union, self.by_t_tests()), settled
        )
