"""The models that the commands take beyond a plain bandit."""

import argparse
import dataclasses
import re
from typing import Any

import numpy as np

from jaxbandits.cli.checks.sums import refuse_sums
from jaxbandits.cli.options.by_arm import each_from
from jaxbandits.cli.options.conflicts import is_given, refuse, refuse_without
from jaxbandits.cli.options.model import (
    ROW_OPTIONS,
    TABLE_OPTIONS,
    NamedBandit,
    bandit_from,
    numbered,
    numbers_from,
)
from jaxbandits.cli.reading.cells import NUMBER
from jaxbandits.cli.reading.counts import Rows
from jaxbandits.cli.reading.matrices import Matrix, matrix_in, matrix_sheet
from jaxbandits.cli.reading.source import source_from
from jaxbandits.families import Gaussian
from jaxbandits.models.independent.ratings import RatingsBandit
from jaxbandits.models.logistic.bandit import LogisticBandit


def add_variant_options(parser: argparse.ArgumentParser, sources: Any) -> None:
    """`sources` is the group of options of which one gives the bandit."""
    sources.add_argument(
        "--ratings",
        metavar="FILE",
        help="counts or shares: a row for each arm, and a column for every possible rating",
    )
    parser.add_argument("--scale", nargs="+", help="each column's rating (default: its header)")
    parser.add_argument(
        "--unknown-variance", action="store_true", help="the deviations must be estimated"
    )
    parser.add_argument(
        "--costs", nargs="+", help="of a pull of each arm: in the arms' order, or as NAME=COST"
    )


def any_bandit_from(arguments: argparse.Namespace, std: np.ndarray | None = None) -> NamedBandit:
    if arguments.ratings is not None:
        names, scale, counts = read_ratings(arguments, shares=True)
        bandit: Any = RatingsBandit(scale, counts / counts.sum(1, keepdims=True))
        named = NamedBandit(bandit, names, names)
    else:
        refuse_without(arguments, "--ratings", "scale")
        named = bandit_from(arguments, std)
    arguments.marks.settle()
    bandit = named.bandit
    if is_given(arguments, "logistic"):
        refuse(arguments, "--logistic", "means", "std", "family")
        bandit = LogisticBandit(bandit.arms, bandit.theta, bandit.answers)
    if arguments.unknown_variance:
        if not isinstance(getattr(bandit, "family", None), Gaussian):
            raise ValueError("--unknown-variance needs Gaussian --means, with their true --std")
        bandit = dataclasses.replace(bandit, family=Gaussian(bandit.family.std, known=False))
    if arguments.costs is not None:
        bandit = dataclasses.replace(bandit, costs=each_from(arguments, "costs", named.arm_names))
    return named._replace(bandit=bandit)


def read_ratings(
    arguments: argparse.Namespace, *, shares: bool
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The arms, the scale in increasing order, and the counts, or if allowed the `shares`."""
    others = "std", "family", "theta", "answers", "logistic", "arms", "unknown_variance"
    refuse(arguments, "--ratings", *others, "reward_column", "column_per_arm", "file_per_arm")
    refuse(arguments, "--ratings", "unit_column", *TABLE_OPTIONS, *ROW_OPTIONS)
    sheet = matrix_sheet(source_from(arguments, arguments.ratings), arguments.arm_column)
    if arguments.arm_column != "arm":
        sheet.column(arguments.arm_column)
    table = matrix_in(sheet, arguments.arm_column, counts=not shares)
    scale, counts = _scale(arguments, table), table.values
    names = table.row_names or numbered(len(counts))
    for name, row in zip(names, counts, strict=True):
        if row.min() < 0 or (shares and not row.any()):
            table.source.refuse(f"the counts of arm {name!r} must be at least 0, and not all 0")
        if not shares and row.sum() >= 2**53:
            table.source.refuse(f"the counts of arm {name!r} add up to a number that is too large")
    if not (arguments.no_sums or (counts % 1).any()):
        # Weighted so unevenly, two rows of counts seldom agree unless they are the same.
        totals = counts @ np.arange(1, len(scale) + 1) ** 3
        refuse_sums([sheet.at(0)], Rows(np.arange(len(names)), counts.sum(1), totals), 0)
    order = np.argsort(scale)
    return names, scale[order], counts[:, order]


def _scale(arguments: argparse.Namespace, table: Matrix) -> np.ndarray:
    """The rating of each column."""
    headers, (first, *_) = table.column_names, table.values
    if arguments.scale is None:
        if not headers or not all(re.fullmatch(NUMBER, x) and "," not in x for x in headers):
            table.source.refuse(
                "needs a header of the word 'arm' and then each column's rating, such as "
                "arm,1,2,3,4,5; give --arm-column for another word, "
                "and --scale for other headers or none"
            )
        return np.array(headers, float)
    if len(scale := numbers_from(arguments, "scale")) != len(first):
        table.source.refuse(f"has {len(first)} columns of numbers, but --scale has {len(scale)}")
    if headers is None and np.array_equal(np.sort(first), np.sort(scale)):
        table.source.refuse(
            "its first row may be the scale or counts; head a column of names 'arm'"
        )
    return scale
