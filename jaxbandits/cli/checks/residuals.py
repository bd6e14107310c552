"""Each row's rewards less its arm's mean, in the arm's standard deviations."""

from typing import Any, NamedTuple

import numpy as np

from jaxbandits.advice.model_checks import tail
from jaxbandits.families.shared.rewards import Rewards
from jaxbandits.numerics.tracing.pytrees import Numeric


class Cells(NamedTuple):
    """One entry for each pair of an arm and a group of rows that occurs."""

    arms: np.ndarray
    groups: np.ndarray
    trials: np.ndarray
    sums: np.ndarray


class Residuals(NamedTuple):
    arms: np.ndarray
    trials: np.ndarray
    sums: np.ndarray  # of each row's residuals
    means: np.ndarray  # the rest are of each arm
    deviations: np.ndarray
    kurtosis: np.ndarray  # its excess over a normal law's

    @classmethod
    def of_rewards(cls, rewards: Rewards, merged: Rewards) -> "Residuals":
        """`merged` holds the same rewards in fewer entries."""
        pulls, totals, offsets = merged.centred()
        with np.errstate(all="ignore"):
            variance = merged.sums(offsets**2) / pulls
            kurtosis = merged.sums((offsets**2 / variance[merged.arms]) ** 2) / pulls - 3
            rows = rewards.arms, rewards.counts, rewards.counts * rewards.values
            return cls.of_totals(rows, totals / pulls, variance, kurtosis)

    @classmethod
    def of_totals(
        cls, rows: Numeric, means: np.ndarray, variance: Any, kurtosis: Any
    ) -> "Residuals":
        (arms, trials, totals), varies = rows, np.isfinite(variance) & (variance > 0)
        means, deviations = np.nan_to_num(means), np.sqrt(np.where(varies, variance, 0 * means))
        sums = totals - trials * means[arms]
        sums /= np.where(deviations > 0, deviations, np.inf)[arms]
        kurtosis = np.where(varies & np.isfinite(kurtosis), kurtosis, 0 * means).clip(0)
        return cls(arms, trials, sums, means, np.nan_to_num(deviations), kurtosis)

    def by(self, keys: np.ndarray, known: np.ndarray) -> Cells:
        import pandas as pd

        kept, size = slice(None) if known.all() else known, len(self.means)
        places, pairs = pd.factorize(pd.factorize(keys[kept])[0] * size + self.arms[kept])
        trials, sums = (np.bincount(places, x[kept], len(pairs)) for x in (self.trials, self.sums))
        used = trials > 0
        return Cells(pairs[used] % size, pairs[used] // size, trials[used], sums[used])

    def between(self, cells: Cells) -> tuple[float, float]:
        """Pearson's test that an arm's groups share a mean: its p-value and ratio of variances."""
        arms, _, trials, sums = cells
        pulls, centres = (np.bincount(arms, x)[arms] for x in (trials, sums))
        used = (trials > 1) & (trials < pulls) & (self.deviations[arms] > 0)
        if not used.any():
            return 1.0, 1.0
        shares = (1 - trials / pulls)[used]
        statistic = ((sums - trials * centres / pulls) ** 2 / trials)[used].sum()
        variance = shares @ (2 + self.kurtosis[arms] / trials)[used]
        return tail(statistic, shares.sum(), variance), statistic / shares.sum()
