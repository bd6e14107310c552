"""A running experiment from the command line: its counts, and the model of its rewards."""

import argparse
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.cli.bandits import (
    add_model_options,
    checked_std,
    counts_from,
    numbered,
    read_features,
    source_from,
)
from jaxbandits.cli.doubts import Doubt, about_fit, about_rows
from jaxbandits.cli.matrices import Matrix
from jaxbandits.cli.tables import CountColumns, Counts, find_counts
from jaxbandits.problems.families import Gaussian, Poisson
from jaxbandits.problems.independent import Problem
from jaxbandits.problems.linear import LinearProblem

_STD_ON_TRUST = Doubt(
    "The file's standard deviations are taken as known. If they were estimated from these rewards, "
    "the guarantee is only approximate: give an upper bound with --std.",
    plain=False,
)
_POISSON_ON_TRUST = Doubt(
    "Poisson rewards have a variance equal to their mean, and real counts often have more. Give "
    "several rows an arm, such as one a day, to have that checked.",
    plain=False,
)


class Experiment(NamedTuple):
    problem: Any
    counts: Counts
    answer_names: list[str]
    features: list[str] | None
    doubts: list[Doubt]


def add_experiment_options(parser: argparse.ArgumentParser) -> None:
    """The options that `experiment_from` reads."""
    parser.add_argument(
        "counts", help="a table with the columns arm, trials and successes or total"
    )
    parser.add_argument("--arms", metavar="FILE", help="features for a linear model, a row an arm")
    add_model_options(parser, std_default="default: a column std")


def experiment_from(arguments: argparse.Namespace) -> Experiment:
    std = checked_std(arguments)
    if arguments.answers is not None and arguments.arms is None:
        raise ValueError("--answers goes with --arms")
    source = source_from(arguments, arguments.counts)
    table = find_counts(source, CountColumns.of(arguments))
    family, counts = counts_from(arguments, table, std, need_std=True)
    doubts = about_rows(counts.rows, family, arguments.rows)
    if std is None and isinstance(family, Gaussian):
        doubts.append(_STD_ON_TRUST)
    if isinstance(family, Poisson) and np.bincount(counts.rows.arms).max() == 1:
        doubts.append(_POISSON_ON_TRUST)
    if arguments.arms is None:
        return Experiment(Problem(family, len(counts.names)), counts, counts.names, None, doubts)
    assert isinstance(family, Gaussian)
    if np.ptp(family.std):
        source.refuse("has several standard deviations, but a linear model takes one; give --std")
    arms, answers = read_features(arguments)
    counts = _for_each_row(counts, arms)
    problem = LinearProblem(arms.values, answers.aligned_with(arms), family.std[0])
    doubts += about_fit(counts, arms.values, family.std[0])
    names = counts.names if answers is arms else answers.row_names
    names = names or numbered(len(answers.values))
    return Experiment(problem, counts, names, arms.features, doubts)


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
