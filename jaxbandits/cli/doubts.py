"""Signs, in the counts themselves, that the model behind the guarantee is wrong."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxbandits.advice.summary import Rewards
from jaxbandits.cli.tables import Counts, Rows

# About how often each check may doubt a model that is true.
_LEVEL = 1e-3
# Many rows can reveal an excess of variance too slight to matter beside the threshold's slack.
_LEAST_RATIO = 1.2
# Fewer rises than this are common in a log of batches.
_PLAIN_RISES = 4
# A normal law's kurtosis is 3, and a sample's has the standard error 4.9/√n, with a long tail.
_HEAVY_KURTOSIS, _KURTOSIS_NOISE = 5, 30


class Doubt(NamedTuple):
    note: str
    plain: bool = True  # whether the result loses its guarantee


def about_rows(rows: Rows, family: Any, declared: str | None) -> list[Doubt]:
    """`declared` is what `--rows` says they are, if it was given."""
    return ([] if declared else about_order(rows, family)) + _spread(rows, family)


def about_order(rows: Rows, family: Any) -> list[Doubt]:
    for ordered in (rows, rows.take(np.arange(len(rows.arms))[::-1])):  # the newest may be first
        arms, trials, totals = ordered.take(np.argsort(ordered.arms, kind="stable")).steps()
        later = np.diff(arms, prepend=-1) == 0
        trials, totals = trials[later], totals[later]
        rises = np.count_nonzero(trials)
        # A total may grow alone as late outcomes come in. If most do, these are equal batches.
        growing = rises > np.count_nonzero(totals[trials == 0])
        if growing and (trials >= 0).all() and (totals >= family.lowest).all():
            note = (
                "Each arm's rows only grow, as running totals do, but they were added up. Give "
                "--rows running if they are running totals, or --rows batches if not."
            )
            return [Doubt(note, bool(rises >= _PLAIN_RISES))]
    return []


def about_spread(rewards: Rewards, family: Any) -> list[Doubt]:
    arms, values, counts, _ = rewards
    return _spread(Rows(arms, np.ones(len(arms)), values), family, counts)


def _spread(rows: Rows, family: Any, repeats: np.ndarray | None = None) -> list[Doubt]:
    """Pearson's test that an arm's rows share one law, for each arm and for all together."""
    arms, trials, totals = _with_late_outcomes(rows) if repeats is None else rows
    repeats = np.ones(len(arms)) if repeats is None else repeats
    if not len(arms):
        return []
    with np.errstate(all="ignore"):  # an arm whose rewards are all alike is left out below
        count = max(np.size(getattr(family, "std", 0)), rows.arms.max() + 1)
        total, pulls = (np.bincount(arms, repeats * x, count) for x in (totals, trials))
        means, variance = (total / pulls)[arms], family.variance(total / pulls)[arms]
        kurtosis = family.kurtosis_bound(means)  # on the excess over that of a normal law
        squares = (totals - trials * means) ** 2 / trials
        size = np.bincount(arms, repeats)[arms]
        used, share = (size > 1) & (variance > 0), 1 - 1 / size
        # Rare events give the statistic a wider law than χ², so that is scaled to its variance.
        terms = squares / variance, share, share * (2 + kurtosis / trials), squares
    if not used.any():
        return []
    places = np.unique(arms[used], return_inverse=True)[1]
    sums = np.array([np.bincount(places, (repeats * term)[used]) for term in terms])
    statistic, freedom, spread, squares = np.c_[sums, sums.sum(1)]
    scale, ratio = spread / (2 * freedom), statistic / freedom
    # The scaled law is too thin far out, where one arm of many is judged, so that level is lower.
    levels = np.append(np.full(sums.shape[1], _LEVEL**2 / sums.shape[1]), _LEVEL)
    excess = (chdtrc(freedom / scale, statistic / scale) < levels) & (ratio > _LEAST_RATIO)
    if not excess.any():
        return []
    return [
        Doubt(
            f"Rows of one arm have up to {ratio[excess].max():,.1f} times the variance of the "
            f"{type(family).__name__} model (overdispersion), so the evidence is overstated and "
            "the intervals are too narrow. Unless the means drift over time, use --bounds, or "
            "--family gaussian, alone on single observations or "
            f"with a --std of at least {np.sqrt(squares / freedom).max():.3g}."
        )
    ]


def _with_late_outcomes(rows: Rows) -> Rows:
    """The rows that have trials, each with the totals of the rows without any that follow it."""
    arms, trials, totals = rows.take(np.argsort(rows.arms, kind="stable"))
    starts = np.flatnonzero((trials > 0) | (np.diff(arms, prepend=-1) > 0))
    return Rows(arms[starts], trials[starts], np.add.reduceat(totals, starts)).take(
        trials[starts] > 0
    )


def about_tails(names: list[str], rewards: Rewards) -> list[Doubt]:
    """Whether an arm's kurtosis is far above a normal law's, and above what chance gives it."""
    pulls, _, deviations = rewards.centred()
    with np.errstate(all="ignore"):  # NaN for an arm whose rewards are all alike
        squares = deviations**2 / (rewards.sums(deviations**2) / pulls)[rewards.arms]
        kurtosis = rewards.sums(squares**2) / pulls
        heavy = np.where(kurtosis > _HEAVY_KURTOSIS + _KURTOSIS_NOISE / np.sqrt(pulls), kurtosis, 0)
    if not heavy.any():
        return []
    return [
        Doubt(
            f"Arm {names[heavy.argmax()]!r} has heavy tails: a kurtosis of {heavy.max():,.0f}, "
            "where a normal law has 3. Rare large rewards can make the Gaussian test too sure, "
            "most of all early on. --bounds LOW HIGH needs no normal law."
        )
    ]


def about_skew(names: list[str], means: np.ndarray, deviations: np.ndarray) -> list[Doubt]:
    """A summary hides the tails, but for this one sign."""
    if (means <= 0).any() or not (skewed := deviations > means).any():
        return []
    note = (
        f"The deviation of arm {names[skewed.argmax()]!r} is above its mean. If rewards cannot be "
        "negative, they are far from normal and may have heavy tails, which makes the guarantee "
        "doubtful. --bounds LOW HIGH on the observations needs no normal law."
    )
    return [Doubt(note, plain=False)]


def about_fit(counts: Counts, features: np.ndarray, std: float) -> list[Doubt]:
    """The χ² test of the arms' means against their weighted least-squares fit."""
    pulled = counts.trials > 0
    roots = np.sqrt(counts.trials[pulled])
    design, scores = features[pulled] * roots[:, None], counts.totals[pulled] / roots / std
    # Columns of one length, so that the rank does not depend on the features' units.
    lengths = np.linalg.norm(design, axis=0)
    design = design / np.where(lengths > 0, lengths, 1)
    theta, _, rank, _ = np.linalg.lstsq(design, scores)
    misses, freedom = scores - design @ theta, len(roots) - rank
    if freedom == 0 or chdtrc(freedom, misses @ misses) >= _LEVEL:
        return []
    worst = abs(misses).argmax()
    name = counts.names[np.flatnonzero(pulled)[worst]]
    return [
        Doubt(
            f"The linear model does not fit: it misses the mean of arm {name!r} by "
            f"{abs(misses[worst]):,.1f} standard errors, so its answer may be wrong. Add features, "
            "such as a column of ones, check --std, or leave out --arms."
        )
    ]
