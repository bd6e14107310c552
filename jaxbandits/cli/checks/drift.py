"""Means that drift while the split changes flatter the arm that had the good periods."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxbandits.advice.model_checks import LEAST_RATIO, LEVEL, Doubt, tail
from jaxbandits.cli.checks.residuals import Cells, Residuals

# Few periods show a trend, and many a pattern within the week.
_FEW_PERIODS, _MOST_PERIODS, _MOST_CELLS = 16, 400, 2_000_000
# In standard errors: a bias too slight to doubt a file for, and one too large to excuse its spread.
_SLIGHT_BIAS, _LARGE_BIAS = 0.2, 1.0
_LEAST_OVERLAP = 0.25
_PARTS = 4  # of a period
_REMEDY = (
    "With 0/1 rewards or --bounds, --period-column compares the arms within each period. Or else "
    "decide on periods with one split, chosen with --where, or start again and keep the split "
    "steady. If an outcome can change these times, give --ignore-column."
)


class Drift(NamedTuple):
    doubts: list[Doubt]
    # Each row's, if all arms drift alike. Their spread is then judged within a period.
    periods: np.ndarray | None = None


def about_drift(title: str, moments: np.ndarray, residuals: Residuals, *, dated: bool) -> Drift:
    """`moments` is NaN for a row with no time. Unless `dated`, each arm may have its own."""
    known, found, step = ~np.isnan(moments), Drift([]), 1 + len(moments) // 200_000
    sample = np.sort(moments[::step][known[::step]])
    if not len(sample) or sample[0] == sample[-1]:
        return found
    distinct, most = np.unique(sample), min(_MOST_PERIODS, _MOST_CELLS // len(residuals.means))
    for count in sorted({min(len(distinct), size, most) for size in (_FEW_PERIODS, most)}):
        starts = distinct
        if count < len(distinct):
            starts = np.unique(sample[np.arange(count) * len(sample) // count])
        periods = np.searchsorted(starts[1:], moments, "right").astype(np.int32)
        periods[~known] = len(starts)
        grid = _Grid.of(residuals, periods, len(starts))
        if min(grid.trials.shape) < 2:
            continue
        (chance, drift), (change, *law) = grid.drift(residuals), _pearson(grid.trials)
        changes = tail(change, *law) < LEVEL
        overlap = grid.overlap() if dated and changes and count <= _FEW_PERIODS else 1
        if overlap < _LEAST_OVERLAP:
            note = (
                f"The split changes so much over {title} that the arms seldom ran side by side, "
                f"and drift could not be told from a difference between them. {_REMEDY}"
            )
            return Drift([Doubt(note)])
        # With little overlap drift does much harm, and is hard to see.
        drifts = chance < (0.05 if overlap < 0.5 else 2 * LEVEL)
        # By the Cauchy-Schwarz inequality, no difference of means is biased by more than this.
        if drifts and changes and np.sqrt(drift * change / grid.trials.sum()) > _SLIGHT_BIAS:
            note = (
                f"The means drift over {title} while the split changes, which flatters the arms "
                f"that had most of the good periods. {_REMEDY}"
            )
            return Drift([Doubt(note)])
        if drifts or (chance < 100 * LEVEL and not changes):
            note = (
                f"The means drift over {title}, under a steady split. That flatters no arm, but "
                "the results are averages over these periods."
            )
            notes = [Doubt(note, plain=False)] if drifts else found.doubts
            found = Drift(notes, periods if grid.is_alike(residuals) else None)
    return found


def about_split_within(
    title: str, moments: np.ndarray, periods: np.ndarray, residuals: Residuals
) -> list[Doubt]:
    """Pairs from one period allow any drift within it, but only under one split."""
    import pandas as pd

    known = ~np.isnan(moments) & (residuals.trials > 0)
    by_period = pd.Series(moments[known]).groupby(periods[known])
    parts = ((by_period.rank("min") - 1) * _PARTS // by_period.transform("size")).to_numpy(int)
    shape = periods.max(initial=0) + 1, _PARTS, len(residuals.means)
    if np.prod(shape) > _PARTS * _MOST_CELLS:
        return []
    cells = np.ravel_multi_index((periods[known], parts, residuals.arms[known]), shape)
    trials = np.bincount(cells, residuals.trials[known], np.prod(shape)).reshape(shape)
    own = _pearson(trials)
    if not (used := own[1] > 0).any():
        return []
    own = own[:, used]
    # One period among many is judged far out, where the scaled law is too thin.
    if tail(*own.sum(1)) >= LEVEL and tail(*own).min() >= LEVEL**2 / used.sum():
        return []
    note = (
        f"By {title}, the split changes within a period, so drift there could flatter an arm. "
        "Start a new period whenever the split changes. If an outcome can change these times, "
        "give --ignore-column."
    )
    return [Doubt(note)]


def _pearson(trials: np.ndarray) -> np.ndarray:
    """The statistic that the last two axes are independent, with its mean and its variance."""
    axes, rows, columns = (-2, -1), trials.sum(-1, keepdims=True), trials.sum(-2, keepdims=True)
    expected = rows * columns / trials.sum(axes, keepdims=True).clip(1)
    inverse = 1 / np.where(expected > 0, expected, np.inf)
    freedom = np.prod([((x > 0).sum(axes) - 1).clip(0) for x in (rows, columns)], 0)
    statistic = ((trials - expected) ** 2 * inverse).sum(axes)
    return np.array([statistic, freedom, 2 * freedom + inverse.sum(axes)])


class _Grid(NamedTuple):
    """A row for each arm with trials, and a column for each period."""

    arms: np.ndarray
    trials: np.ndarray
    sums: np.ndarray  # of residuals, from the arm's mean over these periods

    @classmethod
    def of(cls, residuals: Residuals, periods: np.ndarray, count: int) -> "_Grid":
        size, cells = len(residuals.means), periods * len(residuals.means) + residuals.arms
        trials, sums = (
            np.bincount(cells, x, (count + 1) * size).reshape(-1, size)[:count].T
            for x in (residuals.trials, residuals.sums)
        )
        arms = np.flatnonzero(trials.any(1))
        trials, sums = (x[arms][:, trials.any(0)] for x in (trials, sums))
        return cls(arms, trials, sums - trials * (sums.sum(1) / trials.sum(1))[:, None])

    def overlap(self) -> float:
        """The least share of what is known of an arm's lead that comes from within periods."""
        trials, pulls = self.trials, self.trials.sum(1)
        within = (trials * (1 - trials / trials.sum(0))).sum(1)
        return (within / (pulls * (1 - pulls / pulls.sum())))[pulls >= 30].min(initial=1)

    def drift(self, residuals: Residuals) -> tuple[float, float]:
        """A p-value for drift of any kind or along an arm's share, and Pearson's statistic."""
        arms, trials, sums = self
        rows, columns = np.nonzero(trials)
        cells = Cells(arms[rows], columns, trials[rows, columns], sums[rows, columns])
        anyhow = residuals.between(cells)[0]
        # The drift that does harm follows the split, and a test for just that sees it sooner.
        shares, pulls = trials / trials.sum(0), trials.sum(1)
        covariance = np.diag(trials.sum(0)) - trials.T @ (trials / pulls[:, None])
        variances = ((shares @ covariance) * shares).sum(1)
        along = ((shares @ sums.sum(0)) ** 2 / variances.clip(1)).max()
        return min(20 * anyhow, len(arms) * chdtrc(1, along)), (cells.sums**2 / cells.trials).sum()

    def is_alike(self, residuals: Residuals) -> bool:
        """Whether the arms move together, or keep their order, unlike mere noise in each."""
        arms, trials, sums = self
        shared, pulls = sums.sum(0) / trials.sum(0), trials.sum(1)
        if abs(trials @ shared / np.sqrt(pulls)).max() > _LARGE_BIAS:
            return False
        slopes = ((sums @ shared) / (trials @ shared**2).clip(1e-300)).clip(0.5, 1.5)
        misfit = ((sums - trials * np.outer(slopes, shared)) ** 2 / trials.clip(1)).sum()
        freedom = (len(arms) - 1) * (trials.shape[1] - 1)
        if chdtrc(freedom, misfit) >= LEVEL or misfit < LEAST_RATIO * freedom:
            return True
        centres, deviations = residuals.means[arms], residuals.deviations[arms]
        means = centres[:, None] + deviations[:, None] * sums / trials.clip(1)
        return bool((np.diff(means[centres.argsort()], axis=0) > 0).all())
