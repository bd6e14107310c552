"""Ratings, logs or a table as independent arms, with the family that the options choose."""

import argparse
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.advice.arguments import Bounded
from jaxbandits.advice.model_checks import Doubt, about_skew
from jaxbandits.advice.paired.periods import Periods
from jaxbandits.cli.checks.columns import Context
from jaxbandits.cli.checks.review import review_chunk, review_log, review_table
from jaxbandits.cli.checks.rows import OPTIONS
from jaxbandits.cli.options.conflicts import refuse
from jaxbandits.cli.options.model import (
    TABLE_OPTIONS,
    checked_std,
    counts_from,
    family_from,
    numbers_from,
)
from jaxbandits.cli.options.model_variants import read_ratings
from jaxbandits.cli.reading import summaries
from jaxbandits.cli.reading.cells import Sheet
from jaxbandits.cli.reading.counts import OTHER_REWARDS, CountColumns, Counts, Rows, counts_in
from jaxbandits.cli.reading.labels import RowLabels
from jaxbandits.cli.reading.logs import Log, LogChunk, read_logs
from jaxbandits.cli.reading.periods import Calendar, calendar_of_log, calendar_of_table
from jaxbandits.families import Family, Gaussian, Poisson
from jaxbandits.families.bounded import InRange
from jaxbandits.families.shared.rewards import Rewards, Summary
from jaxbandits.families.unknown_variance import UnknownVariance, with_squares
from jaxbandits.models.independent.bandit import Problem

_NEEDS_STD = "a linear model needs --std, the known deviation of one reward"
# A deviation that was estimated from fewer rewards than this can be far too small.
_FEW_TRIALS = 30
_STD_ON_TRUST = Doubt(
    "The file's standard deviations are taken as known. If they were estimated from these rewards, "
    "the guarantee is only approximate: give an upper bound with --std, or --unknown-variance.",
    plain=False,
)
_POISSON_ON_TRUST = Doubt(
    "Poisson rewards have a variance equal to their mean, and real counts often have more. Give "
    "several rows an arm, such as one a day, to have that checked.",
    plain=False,
)
_ONLY_TOTALS = Doubt(
    "Totals do not show how widely bounded rewards vary, so the widest spread is assumed. The "
    "observations, given with --reward-column, can decide far sooner.",
    plain=False,
)


class Experiment(NamedTuple):
    problem: Any
    counts: Counts
    tally: Any  # as in a `Summary`
    answer_names: list[str]
    features: list[str] | None
    doubts: list[Doubt]
    pending: Any = 0  # each arm's trials with no outcome yet
    periods: Periods | None = None  # if its rewards are to be paired within them
    other_readings: Sequence[tuple[Doubt, Any]] = ()  # the experiment as each doubt would have it

    @property
    def summary(self) -> Summary:
        return Summary(self.counts.trials.astype(float), self.counts.totals, self.tally)


def bounds_from(arguments: argparse.Namespace) -> InRange | None:
    if arguments.bounds is None:
        return None
    refuse(arguments, "--bounds", "family", "std", "unknown_variance", "arms")
    return Bounded(*numbers_from(arguments, "bounds")).family()


def _independent(family: Family, counts: Counts, tally: Any, found: list[Doubt]) -> Experiment:
    return Experiment(Problem(family, len(counts.names)), counts, tally, counts.names, None, found)


def _of_rewards(
    family: Family, names: list[str], rewards: Rewards, found: list[Doubt]
) -> Experiment:
    pulls, totals, tally = family.of_rewards(rewards)
    rows = Rows(rewards.arms, rewards.counts, rewards.counts * rewards.values)
    return _independent(family, Counts(names, pulls.astype(np.int64), totals, rows), tally, found)


def from_ratings(arguments: argparse.Namespace) -> Experiment:
    names, scale, counts = read_ratings(arguments, shares=False)
    if len(set(names)) < len(names):
        raise ValueError(f"{arguments.ratings}: names an arm twice; give each arm one row")
    family = bounds_from(arguments) or Bounded(scale[0], scale[-1]).family()
    if not family.in_support(scale).all():
        raise ValueError(f"the ratings {scale[0]:g} to {scale[-1]:g} are not all within --bounds")
    return _of_rewards(family, names, Rewards.of_histogram(scale, counts), [])


def from_logs(arguments: argparse.Namespace, paths: Sequence[str], paired: bool) -> Experiment:
    refuse(arguments, "--reward-column", *TABLE_OPTIONS)
    std = checked_std(arguments)
    if std is None and arguments.arms is not None:
        raise ValueError(_NEEDS_STD)
    family = bounds_from(arguments) or family_from(arguments, std)
    if std is None and (arguments.unknown_variance or arguments.family == "gaussian"):
        family = UnknownVariance()
    context, labels = Context(arguments), RowLabels(arguments.period_column)
    paired = paired and math.isfinite(family.highest - family.lowest)

    def watch(chunk: LogChunk) -> None:
        review_chunk(arguments, context, chunk)
        if paired:
            labels.watch(chunk)

    log = read_logs(arguments, paths, family, watch)
    calendar = calendar_of_log(arguments, log.source, labels) if paired else None
    return _of_log(arguments, log, context, family, calendar)


def _of_log(
    arguments: argparse.Namespace,
    log: Log,
    context: Context,
    family: Family,
    calendar: Calendar | None,
) -> Experiment:
    if arguments.unit_column is not None and family.is_binary:
        family = Bounded(0, 1).family()
    elif arguments.unit_column is not None and arguments.family not in (None, "gaussian"):
        raise ValueError(
            f"a unit's mean is not {arguments.family}; give --bounds, or --family gaussian"
        )
    family.checked(np.float64, log.pending.shape, 0)
    context.periods = calendar and calendar.places
    found, merged, by_row = review_log(arguments, log, context, family)
    pending = log.pending if arguments.unit_column is None else 0
    experiment = _of_rewards(family, log.names, merged, found)._replace(pending=pending)
    return _within(experiment, calendar, by_row, context.chosen)


def _within(
    experiment: Experiment, calendar: Calendar | None, rewards: Rewards, rows: Any
) -> Experiment:
    """Each entry of the `rewards` is from one of the calendar's `rows`."""
    if calendar is None:
        return experiment
    periods = Periods(calendar.names, rewards, calendar.places[rows], calendar.whole)
    return experiment._replace(periods=periods, doubts=experiment.doubts + calendar.notes)


def from_table(
    arguments: argparse.Namespace, table: Sheet, files: np.ndarray, paired: bool
) -> Experiment:
    if is_running_summary(arguments, table):
        latest = summaries.latest_rows(table, CountColumns.of(arguments))
        table, files = dataclasses.replace(table, cells=table.cells.iloc[latest]), files[latest]
    experiment, noise = _of_table(arguments, table)
    names, (arms, trials, totals) = experiment.counts.names, experiment.counts.rows
    family = experiment.problem.family
    # Totals tell the single rewards only if those are 0 or 1.
    paired = paired and family.highest == 1 and not family.in_support(0.5) and not arguments.bounds
    calendar = calendar_of_table(arguments, table, experiment.counts.rows) if paired else None
    periods = calendar and calendar.places
    found, context = review_table(arguments, table, files, experiment.counts, noise, periods)
    if arguments.unit_column is None:
        rows, ones = np.divmod(np.arange(2 * len(arms) * paired), 2)
        counts = np.where(ones, totals[rows], (trials - totals)[rows])
        rewards = Rewards(arms[rows], 1.0 * ones, counts, len(names))
        experiment = experiment._replace(doubts=found + experiment.doubts)
        return _within(experiment, calendar, rewards, rows)
    if arguments.rows == "running":
        raise ValueError("--unit-column does not go with --rows running")
    if totals[trials == 0].any():
        table.source.refuse("has a total with no trials, which --unit-column cannot place")
    rewards = Rewards(arms, totals / trials.clip(1), trials, len(names))
    log = Log(table.source, names, rewards, np.zeros(len(names)))
    of_units = _of_log(arguments, log, context, family, calendar)
    return of_units._replace(doubts=found + of_units.doubts)


def is_running_summary(arguments: argparse.Namespace, table: Sheet) -> bool:
    summarised = _gives_means(table, CountColumns.of(arguments)) or arguments.unknown_variance
    return summarised and arguments.rows == "running"


def _gives_means(table: Sheet, columns: CountColumns) -> bool:
    return table.has("mean") and not columns.are_in(table)


def _of_table(arguments: argparse.Namespace, table: Sheet) -> tuple[Experiment, Any]:
    """It, and its family if that fixes the variances; or else what those are at most."""
    std, bounds = checked_std(arguments), bounds_from(arguments)
    columns = CountColumns.of(arguments)
    of_means = _gives_means(table, columns)
    if not (of_means or bounds or arguments.unknown_variance):
        return _from_counts(arguments, table, std)
    if of_means:
        if arguments.family not in (None, "gaussian"):
            table.source.refuse(f"gives means, but --family {arguments.family} needs totals")
        if arguments.family is std is bounds is summaries.std_column(table) is None:
            table.source.refuse(f"gives means, but 0/1 rewards need successes{OTHER_REWARDS}")
        counts = summaries.read_means(table, columns)
    else:
        counts = counts_in(table, Gaussian(), columns, arguments.rows == "running")
    if std is not None:
        Gaussian(std).checked(np.float64, counts.trials.shape, 0)
        return _independent(Gaussian(std), counts, None, []), Gaussian(std)
    if arguments.arms is not None:
        raise ValueError(_NEEDS_STD)
    return _without_std(table, counts, bounds)


def _without_std(table: Sheet, counts: Counts, bounds: InRange | None) -> tuple[Experiment, Any]:
    names, pulls, totals = counts.names, counts.trials.astype(float), counts.totals
    means = totals / np.maximum(pulls, 1)
    if bounds is None:
        summary = with_squares(pulls, totals, squares := summaries.squares_in(table, counts))
        found = about_skew(names, summary, OPTIONS)
        variances = squares / pulls.clip(1)
        return _independent(UnknownVariance(), counts, summary.tally, found), variances
    outside = (pulls > 0) & ~np.isclose(means, means.clip(*bounds.ratings), rtol=1e-12, atol=0)
    for arm in np.flatnonzero(outside):
        table.source.refuse(f"arm {names[arm]!r} has mean {means[arm]:g}, outside --bounds")
    tally, (low, high) = bounds.of_totals(pulls, totals, None).tally, bounds.ratings
    return _independent(bounds, counts, tally, [_ONLY_TOTALS]), (means - low) * (high - means)


def _from_counts(
    arguments: argparse.Namespace, table: Sheet, std: np.ndarray | None
) -> tuple[Experiment, Family]:
    family, counts = counts_from(arguments, table, std, need_std=True)
    found = []
    if std is None and isinstance(family, Gaussian):
        few = ((counts.trials > 1) & (counts.trials < _FEW_TRIALS)).any()
        other = {"unknown_variance": True} if few else None
        found.append(_STD_ON_TRUST._replace(other_reading=other))
    if isinstance(family, Poisson) and np.bincount(counts.rows.arms).max() == 1:
        found.append(_POISSON_ON_TRUST)
    return _independent(family, counts, None, found), family
