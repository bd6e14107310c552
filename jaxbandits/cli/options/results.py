"""A running experiment from the command line: its results, and the model of its rewards."""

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
from jaxbandits.cli.checks.review import about_split, review_chunk, review_log, review_table
from jaxbandits.cli.checks.rows import OPTIONS
from jaxbandits.cli.options.by_arm import each_from, numbers_from, planned_split_from
from jaxbandits.cli.options.conflicts import refuse
from jaxbandits.cli.options.model import (
    add_model_options,
    checked_std,
    counts_from,
    family_from,
    numbered,
    read_features,
)
from jaxbandits.cli.options.model_variants import add_variant_options, read_ratings
from jaxbandits.cli.reading import summaries
from jaxbandits.cli.reading.cells import Sheet
from jaxbandits.cli.reading.counts import OTHER_REWARDS, CountColumns, Counts, Rows, counts_in
from jaxbandits.cli.reading.labels import RowLabels
from jaxbandits.cli.reading.logs import Log, LogChunk, add_log_options, read_logs
from jaxbandits.cli.reading.matrices import Matrix
from jaxbandits.cli.reading.periods import Calendar, calendar_of_log, calendar_of_table
from jaxbandits.cli.reading.selection import read_table
from jaxbandits.families import Family, Gaussian, Poisson
from jaxbandits.families.bounded import InRange
from jaxbandits.families.shared.rewards import Rewards, Summary
from jaxbandits.families.unknown_variance import UnknownVariance, with_squares
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.linear.bandit import LinearProblem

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
ONLY_TOTALS = Doubt(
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

    @property
    def summary(self) -> Summary:
        return Summary(self.counts.trials.astype(float), self.counts.totals, self.tally)


def add_experiment_options(parser: argparse.ArgumentParser) -> None:
    """The options that `experiment_from` reads."""
    parser.add_argument(
        "counts",
        nargs="*",
        metavar="FILE",
        help="a table with the columns arm, trials and successes or total; or with arm, n, mean "
        "and std; or a log, with --reward-column",
    )
    parser.add_argument("--arms", metavar="FILE", help="features for a linear model, a row an arm")
    add_model_options(parser, std_default="default: a column std, or estimated")
    add_variant_options(parser, parser)
    add_result_options(parser)


def add_result_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--bounds", nargs=2, metavar=("LOW", "HIGH"), help="assume only that rewards are in here"
    )
    parser.add_argument("--unit-column", metavar="NAME", help="count each unit once, by its mean")
    parser.add_argument(
        "--planned-split",
        nargs="+",
        metavar="SHARE",
        help="what each arm should have had: even, in the arms' order, or as NAME=SHARE",
    )
    add_log_options(parser)


def bounds_from(arguments: argparse.Namespace) -> InRange | None:
    if arguments.bounds is None:
        return None
    refuse(arguments, "--bounds", "family", "std", "unknown_variance", "arms")
    return Bounded(*numbers_from(arguments, "bounds")).family()


def experiment_from(
    arguments: argparse.Namespace, paths: Sequence[str] | None = None, *, paired: bool = False
) -> Experiment:
    """If `paired`, it has `periods` wherever single rewards in a known range can be had."""
    paths = arguments.counts if paths is None else paths
    if bool(paths) == (arguments.ratings is not None):
        raise ValueError("give either files of results, or --ratings FILE")
    if arguments.answers is not None and arguments.arms is None:
        raise ValueError("--answers goes with --arms")
    if arguments.scale is not None and paths:
        raise ValueError("--scale goes with --ratings; for ratings in rows, give --bounds LOW HIGH")
    require_log_options(arguments)
    if arguments.unknown_variance:
        refuse(arguments, "--unknown-variance", "std", "arms")
        if arguments.family not in (None, "gaussian"):
            raise ValueError(f"--unknown-variance does not go with --family {arguments.family}")
    read = _from_ratings if not paths else _from_logs if is_log(arguments) else _from_tables
    experiment = read(arguments, paths, paired)
    if arguments.planned_split is not None:
        names, assigned = experiment.counts.names, experiment.counts.trials + experiment.pending
        experiment.doubts.extend(about_split(names, assigned, planned_split_from(arguments, names)))
    if arguments.arms is not None:
        experiment = _linear(arguments, experiment)
    arguments.marks.settle()
    costs = each_from(arguments, "costs", experiment.counts.names)
    return experiment._replace(problem=dataclasses.replace(experiment.problem, costs=costs))


def is_log(arguments: argparse.Namespace) -> bool:
    return arguments.reward_column is not None or arguments.column_per_arm is not None


def require_log_options(arguments: argparse.Namespace) -> None:
    if arguments.column_per_arm is not None:
        refuse(arguments, "--column-per-arm", "reward_column", "file_per_arm")
    for name in "count_column", "success", "failure":
        if getattr(arguments, name) is not None and not is_log(arguments):
            raise ValueError(f"--{name.replace('_', '-')} goes with --reward-column")


def _independent(family: Family, counts: Counts, tally: Any, found: list[Doubt]) -> Experiment:
    return Experiment(Problem(family, len(counts.names)), counts, tally, counts.names, None, found)


def _of_rewards(
    family: Family, names: list[str], rewards: Rewards, found: list[Doubt]
) -> Experiment:
    pulls, totals, tally = family.of_rewards(rewards)
    rows = Rows(rewards.arms, rewards.counts, rewards.counts * rewards.values)
    return _independent(family, Counts(names, pulls.astype(np.int64), totals, rows), tally, found)


def _from_ratings(arguments: argparse.Namespace, paths: Sequence[str], paired: bool) -> Experiment:
    names, scale, counts = read_ratings(arguments, shares=False)
    if len(set(names)) < len(names):
        raise ValueError(f"{arguments.ratings}: names an arm twice; give each arm one row")
    family = bounds_from(arguments) or Bounded(scale[0], scale[-1]).family()
    if not family.in_support(scale).all():
        raise ValueError(f"the ratings {scale[0]:g} to {scale[-1]:g} are not all within --bounds")
    return _of_rewards(family, names, Rewards.of_histogram(scale, counts), [])


def _from_logs(arguments: argparse.Namespace, paths: Sequence[str], paired: bool) -> Experiment:
    refuse(arguments, "--reward-column", "rows", "successes_column")
    std = checked_std(arguments)
    if std is None and arguments.arms is not None:
        raise ValueError("a linear model needs --std, the known deviation of one reward")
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


def _from_tables(arguments: argparse.Namespace, paths: Sequence[str], paired: bool) -> Experiment:
    table, files = read_table(arguments, paths, CountColumns.of(arguments).find)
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


def _of_table(arguments: argparse.Namespace, table: Sheet) -> tuple[Experiment, Any]:
    """It, and its family if that fixes the variances; or else what those are at most."""
    std, bounds = checked_std(arguments), bounds_from(arguments)
    columns = CountColumns.of(arguments)
    of_means = table.has("mean") and not columns.are_in(table)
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
    if arguments.rows == "running" and (of_means or not bounds):
        raise ValueError("--rows running is for totals; keep only each arm's latest summary")
    if std is not None:
        Gaussian(std).checked(np.float64, counts.trials.shape, 0)
        return _independent(Gaussian(std), counts, None, []), Gaussian(std)
    if arguments.arms is not None:
        raise ValueError("a linear model needs --std, the known deviation of one reward")
    return _without_std(table, counts, bounds)


def _without_std(table: Sheet, counts: Counts, bounds: InRange | None) -> tuple[Experiment, Any]:
    names, pulls, totals = counts.names, counts.trials.astype(float), counts.totals
    means = totals / np.maximum(pulls, 1)
    if bounds is None:
        summary = with_squares(pulls, totals, squares := summaries.squares_in(table, counts))
        found = about_skew(names, summary, OPTIONS)
        return _independent(UnknownVariance(), counts, summary.tally, found), squares / pulls.clip(
            1
        )
    outside = (pulls > 0) & ~np.isclose(means, means.clip(*bounds.ratings), rtol=1e-12, atol=0)
    for arm in np.flatnonzero(outside):
        table.source.refuse(f"arm {names[arm]!r} has mean {means[arm]:g}, outside --bounds")
    tally, (low, high) = bounds.of_totals(pulls, totals, None).tally, bounds.ratings
    return _independent(bounds, counts, tally, [ONLY_TOTALS]), (means - low) * (high - means)


def _from_counts(
    arguments: argparse.Namespace, table: Sheet, std: np.ndarray | None
) -> tuple[Experiment, Family]:
    family, counts = counts_from(arguments, table, std, need_std=True)
    found = [_STD_ON_TRUST] if std is None and isinstance(family, Gaussian) else []
    if isinstance(family, Poisson) and np.bincount(counts.rows.arms).max() == 1:
        found.append(_POISSON_ON_TRUST)
    return _independent(family, counts, None, found), family


def _linear(arguments: argparse.Namespace, experiment: Experiment) -> Experiment:
    std = experiment.problem.family.std
    if np.ptp(std):
        raise ValueError(
            "the arms have several deviations, but a linear model takes one; give --std"
        )
    arms, answers = read_features(arguments)
    counts = _for_each_row(experiment.counts, arms)
    problem = LinearProblem(arms.values, answers.aligned_with(arms), std[0])
    names = counts.names if answers is arms else answers.row_names
    names = names or numbered(len(answers.values))
    return Experiment(problem, counts, None, names, arms.features, experiment.doubts)


def _for_each_row(counts: Counts, arms: Matrix) -> Counts:
    """Counts in the order of the features. A log has no fixed order, so names decide."""
    names = arms.row_names or numbered(len(arms.values))
    rows = {name: row for row, name in enumerate(names)}
    if len(rows) < len(names):
        repeated = next(name for row, name in enumerate(names) if rows[name] != row)
        arms.source.refuse(f"has more than one row for arm {repeated!r}")
    for name in counts.names:
        if name not in rows:
            hint = "" if arms.row_names else "; give it a column named arm, or count arms from 0"
            arms.source.refuse(f"has no row for arm {name!r}{hint}")
    trials, totals = np.zeros(len(names), np.int64), np.zeros(len(names))
    places = [rows[name] for name in counts.names]
    trials[places], totals[places] = counts.trials, counts.totals
    batches = counts.rows._replace(arms=np.take(places, counts.rows.arms))
    return Counts(names, trials, totals, batches)
