"""Normal rewards whose variance is estimated for each arm.

Jourdan, Degenne and Kaufmann, "Dealing with unknown variances in best-arm identification", 2023.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln, logsumexp
from jax.typing import DTypeLike

from jaxbandits.families.family import ClosedForm, Family, Undetermined
from jaxbandits.families.shared.rewards import DEVIATIONS, Rewards, Summary
from jaxbandits.numerics.special.sums import add_at
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree

# What estimating an arm's variance costs its evidence, in pulls. The threshold's proof needs it.
_SPENT_PULLS = 2


@pytree
class Studentised(ClosedForm):
    """The least divergence from N(centre, spread) to a normal law of another mean.

    Its slope is that of an exponential family whose variance is quadratic in the mean, so it takes
    the methods of one. They apply only from the centre.
    """

    centre: Numeric
    spread: Numeric

    ties_minima = is_symmetric = True

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        return jnp.log1p(shift**2 / self.spread) / 2

    def variance(self, mean: Numeric) -> Array:
        return self.spread + (mean - self.centre) ** 2

    def _invert(self, p: Array, level: Array, upward: bool) -> Array:
        width = jnp.sqrt(self.spread * jnp.expm1(2 * jnp.maximum(level, 0)))
        return p + width if upward else p - width

    def after_batch(
        self, generator: np.random.Generator, means: Numeric, before: Summary, added: np.ndarray
    ) -> Summary:
        spread, pulls = np.asarray(self.spread), before.pulls + added
        sums = generator.normal(added * means, np.sqrt(added * spread))
        within = 2 * spread * generator.gamma(np.maximum(added - 1, 0) / 2)
        shift = sums / np.maximum(added, 1) - before.totals / np.maximum(before.pulls, 1)
        squares = within + shift**2 * before.pulls * added / np.maximum(pulls, 1)
        return with_squares(pulls, before.totals + sums, squares + (before.tally or [0])[0])


@pytree
class UnknownVariance(Undetermined):
    """The tally is each arm's sum of squared deviations, and what rounding has dropped from it."""

    in_words = "Gaussian rewards of unknown variance"

    def start_tally(self, size: int, dtype: DTypeLike) -> tuple[Array, Array]:
        return jnp.zeros(size, dtype), jnp.zeros(size, dtype)

    def tally(self, before: Any, arm: Array, reward: Array) -> tuple[Array, Array]:
        count, mean = before.counts[arm], before.means[arm]
        squares, rounding_carry = before.tally
        return add_at(squares, rounding_carry, arm, (reward - mean) ** 2 * (count / (count + 1)))

    def fitted(self, statistics: Any) -> tuple[Studentised, Array, Array]:
        means, counts = statistics.means, statistics.counts
        spreads = statistics.tally[0] / jnp.maximum(counts, 1)
        # Equal rewards leave only the rounding of their mean, which is no measure of the noise.
        measured = spreads > (4 * jnp.finfo(means.dtype).eps * means) ** 2
        # An arm without a spread of its own counts for nothing, and borrows the widest.
        widest = jnp.where(measured, spreads, 0).max()
        spreads = jnp.where(measured, spreads, jnp.where(widest > 0, widest, 1))
        weights = jnp.where(measured, jnp.maximum(counts - _SPENT_PULLS, 0), 0)
        return Studentised(means, spreads), means, weights

    def deviation_level(self, log_pulls: Array, level: Array, arms: int) -> Array:
        """By a t-test martingale in each arm's own time; docs/proofs.md has the proof."""
        regret = jnp.log(math.pi / 2 * (jnp.exp(log_pulls) + 2)) / 2
        return arms * regret + _gamma_quantile(arms * level, arms)

    unmeasured_in_words = "under three rewards, or only equal ones"

    def assumed(self) -> str:
        return "follow one normal law"

    def of_totals(self, pulls: np.ndarray, totals: np.ndarray, deviations: Numeric) -> Summary:
        if deviations is None:
            raise ValueError(DEVIATIONS)
        return with_squares(pulls, totals, deviations**2 * np.maximum(pulls - 1, 0))

    def of_rewards(self, rewards: Rewards) -> Summary:
        pulls, totals, deviations = rewards.centred()
        with np.errstate(over="ignore"):  # the advice refuses what is not finite
            return with_squares(pulls, totals, rewards.sums(deviations**2))

    def law_behind(self, summary: Summary) -> tuple[Family, np.ndarray]:
        pulls, totals, (squares, _) = summary
        means = np.where(squares > 0, totals / pulls, np.nan)
        return Studentised(means, squares / (pulls - 1)), means


def with_squares(pulls: np.ndarray, totals: np.ndarray, squares: np.ndarray) -> Summary:
    """`squares` sums each arm's squared deviations from its mean."""
    return Summary(pulls, totals, (squares, np.zeros_like(squares)))


def _gamma_quantile(level: Array, count: int) -> Array:
    """At least what a sum of `count` standard exponentials exceeds with chance exp(−level)."""
    if count == 1:
        return level
    orders = jnp.arange(count, dtype=level.dtype)

    def lower(_: int, bound: Array) -> Array:
        """A step toward the quantile that never passes it."""
        return level + logsumexp(orders * jnp.log(bound) - gammaln(orders + 1))

    return jax.lax.fori_loop(0, 6, lower, 2 * level + 2 * count * math.log(2), unroll=True)
