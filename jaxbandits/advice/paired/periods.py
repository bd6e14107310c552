"""Advice on an experiment that drifts, from pairs of rewards of the same period.

Within a period each trial has its arm by one split. So the two rewards of a random pair differ, on
average and given all earlier pairs, by what their arms do, however the level moves. Then the paired
e-value of independent draws holds. Its value at the end of a period is free of the pairs' order.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from jaxbandits.advice.decision import Advice
from jaxbandits.advice.model_checks import LEVEL, Doubt
from jaxbandits.advice.paired.races import Question, Race, lot
from jaxbandits.advice.split import Allowed, share_out
from jaxbandits.families.shared.rewards import Rewards
from jaxbandits.numerics.special import paired

_MOST_ARMS, _MOST_PAIRINGS, _MOST_TRIALS, _MOST_SHUFFLED = 1_000, 1_000_000, 10**9, 10**8
_FEW_VALUES = 100
_MOST_GROWTH = 1e12


class Periods(NamedTuple):
    names: list[str]  # in the order of time
    rewards: Rewards
    places: np.ndarray  # the period of each of their entries
    whole: int  # how many are over. One that can still grow would be paired anew at each look


class _Pairs(NamedTuple):
    """Entry i stands for `counts[i]` pairs of one period."""

    first: np.ndarray
    second: np.ndarray
    counts: np.ndarray
    periods: np.ndarray


def advice_on_periods(
    periods: Periods,
    names: list[str],
    question: Question,
    seed: int,
    batch: int | None,
    allowed: Allowed,
    doubts: list[Doubt],
) -> Advice:
    """The `means` are adjusted for the periods, and have no intervals, as no mean is steady."""
    cells = _Cells(periods, names, question, seed)
    answer, races = question.races(means := cells.adjusted_means())
    if (len(races) + len(names)) * periods.whole > _MOST_PAIRINGS:
        raise ValueError(f"the periods times the pairs of arms are over {_MOST_PAIRINGS:,}")
    pairs = [cells.pairs(*race.arms) for race in races]
    logs = [_logs(race, own).sum(1) for race, own in zip(races, pairs, strict=True)]
    evidence = np.array(list(map(paired.log_mixture, logs)))
    doubts = doubts + _about_reversals(races, pairs, names, periods)
    refuted = any(doubt.plain for doubt in doubts)
    stop = bool((evidence >= question.level).all()) and not refuted

    racing, needed = np.zeros((2, len(names)))
    for index in np.flatnonzero(evidence < question.level):
        arms, count = list(races[index].arms), pairs[index].counts.sum()
        more = count * (_growth(logs[index], question.level) - 1) if count else math.nan
        racing[arms], needed[arms] = 1, np.maximum(needed[arms], more)
    remaining = math.nan if refuted else float(needed.sum())
    # A trial counts only if it finds a partner in its period, so no arm can catch up later.
    target = racing / racing.sum() if racing.any() else np.full(len(names), 1 / len(names))
    so_far = target * periods.rewards.counts.sum(dtype=float)
    weights, whole = share_out(so_far, target, allowed.in_whole_pulls(batch), batch, remaining)

    reference = question.goal.reference_value(answer, means)
    ends = 2 * question.goal.count_differences(len(names))
    level = paired.level(ends, question.log_inverse_delta)
    gaps = np.zeros((3, len(names)))
    for arm in set(range(len(names))) - {reference}:
        first, second, counts, _ = cells.pairs(arm, reference)
        gains, places = np.unique(first - second, return_inverse=True)
        counts = np.bincount(places, counts, len(gains))
        gap = means[arm] - means[reference] if len(gains) else np.nan
        gaps[:, arm] = gap, _least_mean(gains, counts, level), -_least_mean(-gains, counts, level)
    differences, lower, upper = question.span * gaps
    return Advice(
        stop,
        answer if answer.ndim else answer.item(),
        float(evidence.min()),
        question.level,
        weights,
        whole,
        question.low + question.span * means,
        lower=np.full(len(names), np.nan),
        upper=np.full(len(names), np.nan),
        remaining_pulls=remaining,
        suggested_epsilon=None,
        proven=not refuted,
        reference=reference,
        differences=differences,
        difference_lower=lower,
        difference_upper=upper,
        test="paired e-value",
        doubts=tuple(doubt.note for doubt in doubts),
    )


class _Cells:
    """Each arm's scaled rewards in each whole period, sorted so that no order of rows matters."""

    def __init__(self, periods: Periods, names: list[str], question: Question, seed: int) -> None:
        if len(names) > _MOST_ARMS:
            raise ValueError(f"at most {_MOST_ARMS:,} arms can be compared within periods")
        kept = (periods.places < periods.whole) & (periods.rewards.counts > 0)
        arms, values, counts = (x[kept] for x in periods.rewards[:3])
        values, kinds = np.unique(question.scaled(values).round(12), return_inverse=True)
        cells = periods.places[kept].astype(np.int64) * len(names) + arms
        keys, entries = np.unique(cells * len(values) + kinds, return_inverse=True)
        cells, kinds = np.divmod(keys, max(len(values), 1))
        self.values, self.counts = values[kinds], np.bincount(entries, counts).astype(np.int64)
        size, self.names, self.seed = periods.whole * len(names), names, seed
        self.starts = np.searchsorted(cells, np.arange(size + 1))
        self.trials, self.totals = (
            np.bincount(cells, x, size).reshape(-1, len(names))
            for x in (self.counts, self.counts * self.values)
        )
        self._drawn = functools.cache(self._draw)

    def adjusted_means(self) -> np.ndarray:
        """By least squares with a level for each period. NaN for an arm that never met another."""
        trials, pulls = self.trials, self.trials.sum(0)
        shares = trials / trials.sum(1, keepdims=True).clip(1)
        plain, links = self.totals.sum(0) / pulls.clip(1), np.diag(pulls) - shares.T @ trials
        leads = self.totals.sum(0) - shares.T @ self.totals.sum(1)
        shifts = np.linalg.lstsq(links, leads - links @ plain, 1e-12)[0]
        met = ((trials > 0) & (shares < 1)).any(0)
        shifts -= shifts[met] @ pulls[met] / max(pulls[met].sum(), 1)
        return np.where(met, (plain + shifts).clip(0, 1), np.nan)

    def pairs(self, first: int, second: int) -> _Pairs:
        if self.names[first] < self.names[second]:
            return self._drawn(first, second)
        found = self._drawn(second, first)
        return found._replace(first=found.second, second=found.first)

    def _draw(self, *arms: int) -> _Pairs:
        parts: list[Any] = [(np.zeros(0), np.zeros(0), np.zeros(0, int), np.zeros(0, int))]
        seed = lot(self.seed, *(self.names[arm] for arm in arms))
        for period in np.flatnonzero(self.trials[:, arms].all(1)):
            cells = period * len(self.names) + np.array(arms)
            spans = list(map(slice, self.starts[cells], self.starts[cells + 1]))
            # The rewards are sorted, so one seed alone would favour the same arm in every test.
            sums = np.r_[self.trials[period, arms], self.totals[period, arms]]
            rng = np.random.default_rng(seed := lot(seed, *(f"{x:.6f}" for x in sums)))
            own, other, counts = _matched(rng, *(self.counts[span] for span in spans))
            rewards = self.values[spans[0]][own], self.values[spans[1]][other]
            parts.append((*rewards, counts, np.full(len(counts), period)))
        return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _matched(rng: np.random.Generator, first: np.ndarray, second: np.ndarray) -> tuple[Any, ...]:
    """As many random pairs as two histograms allow: both their bins, and how often each occurs."""
    size, most = sorted((first.sum(), second.sum()))
    few = max(len(first), len(second)) <= _FEW_VALUES
    if most >= (limit := _MOST_TRIALS if few else _MOST_SHUFFLED):
        raise ValueError(f"an arm has {limit:,} trials or more in one period; give shorter ones")
    if not few:
        shuffled = (rng.permutation(np.arange(len(x)).repeat(x))[:size] for x in (first, second))
        return *shuffled, np.ones(size, int)
    # The same law, without writing out each trial.
    table = np.zeros((len(first), len(second)), int)
    for row, count in enumerate(rng.multivariate_hypergeometric(first, size)):
        table[row] = rng.multivariate_hypergeometric(second - table.sum(0), count)
    return *np.nonzero(table), table[table > 0]


def _logs(race: Race, pairs: _Pairs, sign: int = 1) -> np.ndarray:
    gains = race.gains(pairs.first, pairs.second)
    return paired.log_factors(sign * gains, -sign * race.slack) * pairs.counts


def _growth(logs: np.ndarray, level: float) -> float:
    """By what factor the pairs must grow to reach the level, if they stay as they are."""

    def excess(factor: float) -> float:
        return paired.log_mixture(factor * logs) - level

    return brentq(excess, 1, _MOST_GROWTH) if excess(_MOST_GROWTH) > 0 else math.inf


def _least_mean(gains: np.ndarray, counts: np.ndarray, level: float) -> float:
    """The e-value falls as the mean that it tests rises, so all below this one are ruled out."""

    def excess(mean: float) -> float:
        return paired.log_mixture(paired.log_factors(gains, mean) @ counts) - level

    return brentq(excess, -1, 1, xtol=1e-9) if excess(-1) > 0 else -1


def _about_reversals(
    races: list[Race], pairs: list[_Pairs], names: list[str], periods: Periods
) -> list[Doubt]:
    """A difference may vary, as long as it stays on one side of what the answer claims."""
    for race, own in zip(races, pairs, strict=True):
        if len(own.counts):
            logs = np.stack([np.bincount(own.periods, x) for x in _logs(race, own, -1)])
            against = paired.log_mixture(logs)
            if against.max() > math.log(periods.whole * len(races) / LEVEL):
                first, second = (names[arm] for arm in race.arms)
                note = (
                    f"The difference between {first!r} and {second!r} is not steady: the period "
                    f"{periods.names[against.argmax()]!r} clearly gives another answer than all "
                    "together. Find out what changed, and choose the periods that count by --where."
                )
                return [Doubt(note)]
    return []
