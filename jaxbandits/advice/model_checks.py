"""Signs, in the results themselves, that the model behind the guarantee is wrong."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from jaxbandits.families import Family, Gaussian
from jaxbandits.families.shared.rewards import Rewards, Summary
from jaxbandits.families.unknown_variance import UnknownVariance
from jaxbandits.numerics.tracing.pytrees import Numeric

# About how often each check may doubt a model that is true.
LEVEL = 1e-3
# Many rows can reveal an excess of variance too slight to matter beside the threshold's slack.
LEAST_RATIO = 1.2
# A normal law's kurtosis is 3, and a sample's has the standard error 4.9/√n, with a long tail.
_HEAVY_KURTOSIS, _KURTOSIS_NOISE = 5, 30


class Doubt(NamedTuple):
    note: str
    plain: bool = True  # whether the check failed, so that nothing may be decided
    # Options under which the file may have been meant, and under which a stop must hold too.
    other_reading: dict[str, Any] | None = None


NEGATIVE_BASE = Doubt(
    "A relative epsilon has a meaning only if the best mean is positive, or against a control, if "
    "the control's is. If that mean is truly negative, use an additive one."
)


class Spelling(NamedTuple):
    """How the caller asks for another model."""

    bounds: str = "jb.Bounded(low, high)"
    unknown_variance: str = "jb.Gaussian(known=False)"
    std: str = "std"
    no_features: str = "use independent arms"


def tail(statistic: Any, mean: Numeric, variance: Any) -> Any:
    """The chance of so large a statistic, under the scaled χ² law with this mean and variance."""
    scale = variance / (2 * mean)
    return chdtrc(mean / scale, statistic / scale)


def about_rewards(
    names: list[Any], rewards: Rewards, family: Family, words: Spelling, periods: Any = 0
) -> list[Doubt]:
    found = []
    if isinstance(family, Gaussian | UnknownVariance):
        found += _about_tails(names, rewards, words)
    if family.is_fixed_by_mean and not family.is_binary:
        arms, values, counts, size = rewards
        found += about_spread(
            arms, np.ones(len(arms)), values, counts, size, family, words, periods
        )
    return found


def about_spread(
    arms: np.ndarray,
    trials: np.ndarray,
    totals: np.ndarray,
    repeats: np.ndarray,
    num_arms: int,
    family: Family,
    words: Spelling,
    periods: Any = 0,
) -> list[Doubt]:
    """Pearson's test that an arm's rows in a period share one law, for each arm and for all."""
    if not len(arms):
        return []
    with np.errstate(all="ignore"):  # an arm whose rewards are all alike is left out below
        cells, size = periods * num_arms + arms, (np.max(periods) + 1) * num_arms
        total, pulls = (np.bincount(cells, repeats * x, size) for x in (totals, trials))
        own = (total / pulls).reshape(-1, num_arms)
        # The kurtosis is the excess over that of a normal law.
        means, variance, kurtosis = (
            np.broadcast_to(x, own.shape).ravel()[cells]
            for x in (own, family.variance(own), family.kurtosis_bound(own))
        )
        squares = (totals - trials * means) ** 2 / trials
        size = np.bincount(cells, repeats)[cells]
        used, share = (size > 1) & (variance > 0), 1 - 1 / size
        # Rare events give the statistic a wider law than χ², so that is scaled to its variance.
        terms = squares / variance, share, share * (2 + kurtosis / trials), squares
    if not used.any():
        return []
    places = np.unique(arms[used], return_inverse=True)[1]
    sums = np.array([np.bincount(places, (repeats * term)[used]) for term in terms])
    statistic, freedom, spread, squares = np.c_[sums, sums.sum(1)]
    ratio = statistic / freedom
    # The scaled law is too thin far out, where one arm of many is judged, so that level is lower.
    levels = np.append(np.full(sums.shape[1], LEVEL**2 / sums.shape[1]), LEVEL)
    excess = (tail(statistic, freedom, spread) < levels) & (ratio > LEAST_RATIO)
    if not excess.any():
        return []
    return [
        Doubt(
            f"Rows of one arm have up to {ratio[excess].max():,.1f} times the variance of the "
            f"{type(family).__name__} model (overdispersion), so the evidence is overstated and "
            f"the intervals are too narrow. Use {words.bounds}, "
            f"or {words.unknown_variance} on single observations, or a normal law "
            f"with a {words.std} of at least {np.sqrt(squares / freedom).max():.3g}."
        )
    ]


def _about_tails(names: list[Any], rewards: Rewards, words: Spelling) -> list[Doubt]:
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
            f"most of all early on. {words.bounds} needs no normal law."
        )
    ]


def about_skew(names: list[Any], summary: Summary, words: Spelling) -> list[Doubt]:
    """A summary hides the tails, but for this one sign."""
    means = summary.totals / np.maximum(summary.pulls, 1)
    deviations = np.sqrt(summary.tally[0] / np.maximum(summary.pulls - 1, 1))
    if (means <= 0).any() or not (skewed := deviations > means).any():
        return []
    note = (
        f"The deviation of arm {names[skewed.argmax()]!r} is above its mean. If rewards cannot be "
        "negative, they are far from normal and may have heavy tails, which makes the guarantee "
        f"doubtful. {words.bounds} on the observations needs no normal law."
    )
    return [Doubt(note, plain=False)]


def about_fit(names: list[Any], summary: Summary, problem: Any, words: Spelling) -> list[Doubt]:
    """The χ² test of the arms' means against their weighted least-squares fit."""
    pulls, totals, features = summary.pulls, summary.totals, problem.arms
    pulled = pulls > 0
    if not (pulled.any() and np.isfinite(totals).all()):
        return []
    precisions = (np.sqrt(pulls) / problem.noise_std)[pulled]
    design = features[pulled] * precisions[:, None]
    scores = totals[pulled] / pulls[pulled] * precisions
    # Columns of one length, so that the rank does not depend on the features' units.
    lengths = np.linalg.norm(design, axis=0)
    design = design / np.where(lengths > 0, lengths, 1)
    theta, _, rank, _ = np.linalg.lstsq(design, scores)
    misses, freedom = scores - design @ theta, len(scores) - rank
    if freedom == 0 or chdtrc(freedom, misses @ misses) >= LEVEL:
        return []
    worst = abs(misses).argmax()
    name = names[np.flatnonzero(pulled)[worst]]
    return [
        Doubt(
            f"The linear model does not fit: it misses the mean of arm {name!r} by "
            f"{abs(misses[worst]):,.1f} standard errors, so its answer may be wrong. Add features, "
            f"such as a column of ones, check the {words.std}, or {words.no_features}."
        )
    ]
