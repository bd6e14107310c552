"""A running experiment from the command line: its options, and the files that they name."""

import argparse
import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxbandits.cli.checks.review import about_split
from jaxbandits.cli.options.by_arm import each_from, planned_split_from
from jaxbandits.cli.options.conflicts import refuse, refuse_without
from jaxbandits.cli.options.experiment import (
    Experiment,
    from_logs,
    from_ratings,
    from_table,
    is_running_summary,
)
from jaxbandits.cli.options.model import add_model_options, numbered, read_features
from jaxbandits.cli.options.model_variants import add_variant_options
from jaxbandits.cli.reading.counts import CountColumns, Counts
from jaxbandits.cli.reading.logs import add_log_options
from jaxbandits.cli.reading.matrices import Matrix
from jaxbandits.cli.reading.selection import read_table
from jaxbandits.models.linear.bandit import LinearProblem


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


def experiment_from(
    arguments: argparse.Namespace, paths: Sequence[str] | None = None, *, paired: bool = False
) -> Experiment:
    """If `paired`, it has `periods` wherever single rewards in a known range can be had."""
    paths = arguments.counts if paths is None else paths
    if bool(paths) == (arguments.ratings is not None):
        raise ValueError("give either files of results, or --ratings FILE")
    if arguments.arms is None:
        refuse_without(arguments, "--arms", "answers")
    if paths:
        refuse_without(arguments, "--ratings; for ratings in rows, give --bounds LOW HIGH", "scale")
    require_log_options(arguments)
    if arguments.unknown_variance:
        refuse(arguments, "--unknown-variance", "std", "arms")
        if arguments.family not in (None, "gaussian"):
            raise ValueError(f"--unknown-variance does not go with --family {arguments.family}")
    if not paths:
        return _completed(arguments, from_ratings(arguments))
    if is_log(arguments):
        return _completed(arguments, from_logs(arguments, paths, paired))
    table, files = read_table(arguments, paths, CountColumns.of(arguments).find)
    if is_running_summary(arguments, table):  # the rows that it leaves out would go unchecked
        raise ValueError("--rows running is for totals; keep only each arm's latest summary")
    experiment, others = _completed(arguments, from_table(arguments, table, files, paired)), []
    for doubt in experiment.doubts:
        if doubt.other_reading and not doubt.plain:
            other = argparse.Namespace(**vars(arguments) | doubt.other_reading)
            with contextlib.suppress(ValueError):  # then it cannot have been meant
                others.append((doubt, _completed(other, from_table(other, table, files, paired))))
    return experiment._replace(other_readings=others)


def _completed(arguments: argparse.Namespace, experiment: Experiment) -> Experiment:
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
    if not is_log(arguments):
        refuse_without(arguments, "--reward-column", "count_column", "success", "failure")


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
