"""A bandit from the command line: means, or arms and θ, typed or in files."""

import argparse
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.advice.model_checks import Doubt
from jaxbandits.cli.checks.columns import add_column_options
from jaxbandits.cli.checks.review import refuse_table_sums, review_table
from jaxbandits.cli.options.conflicts import flag, refuse_without
from jaxbandits.cli.reading.cells import NUMBER, Sheet, grouped
from jaxbandits.cli.reading.counts import CountColumns, Counts, add_count_options, counts_in
from jaxbandits.cli.reading.matrices import Matrix, matrix_in, matrix_start, read_matrix
from jaxbandits.cli.reading.reader import Start, Tops, header_with
from jaxbandits.cli.reading.selection import read_table
from jaxbandits.cli.reading.source import Source, add_file_options, source_from
from jaxbandits.cli.reading.summaries import known_std, read_means
from jaxbandits.cli.text import printable
from jaxbandits.families import Family, Gaussian
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.models.linear.bandit import LinearBandit
from jaxbandits.tuning.json_values import FAMILIES

TABLE_OPTIONS = "rows", "trials_column", "successes_column"
ROW_OPTIONS = "where", "period_column", "ignore_column"
_FAMILIES = {name.lower(): kind for name, kind in FAMILIES.items()}


class NamedBandit(NamedTuple):
    bandit: Any
    arm_names: list[str]
    answer_names: list[str]
    features: list[str] | None = None
    notes: Sequence[str] = ()


def add_bandit_options(parser: argparse.ArgumentParser) -> Any:
    """The options that `bandit_from` reads. It returns the group of those that give the arms."""
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "--means",
        nargs="+",
        metavar="MEAN",
        help="the mean of each arm, or a file with the columns arm and mean, or one of counts",
    )
    given.add_argument("--arms", metavar="FILE", help="features of a linear bandit, a row an arm")
    parser.add_argument("--theta", nargs="+", help="the parameter for --arms: numbers, or a file")
    add_model_options(parser, std_default="default: 1")
    return given


def add_model_options(parser: argparse.ArgumentParser, *, std_default: str) -> None:
    """The options that say what the rewards are like, and how to read files."""
    parser.add_argument("--answers", metavar="FILE", help="a row an answer (default: the arms)")
    parser.add_argument(
        "--family",
        choices=_FAMILIES,
        type=str.lower,
        help="of the rewards (default: bernoulli, or gaussian given a std or --arms)",
    )
    parser.add_argument(
        "--std", nargs="+", help=f"of Gaussian rewards: one number, or one an arm ({std_default})"
    )
    add_file_options(parser)
    add_count_options(parser)
    add_column_options(parser)


def checked_std(arguments: argparse.Namespace) -> np.ndarray | None:
    std = None if arguments.std is None else numbers_from(arguments, "std")
    if arguments.family not in (None, "gaussian") and (arguments.std or arguments.arms):
        option = "--std" if arguments.std else "--arms"
        raise ValueError(f"{option} is for Gaussian rewards, but --family is {arguments.family}")
    return std


def bandit_from(arguments: argparse.Namespace, std: np.ndarray | None = None) -> NamedBandit:
    """`std` stands in for `--std`."""
    std = checked_std(arguments) if std is None else std
    means = arguments.means and typed_numbers("--means", arguments.means, arguments.decimal)
    if means is not None or arguments.arms:
        refuse_without(arguments, "a file of results", *TABLE_OPTIONS, *ROW_OPTIONS)
    if arguments.arms is not None:
        return _linear(arguments, std)
    if arguments.theta is not None or arguments.answers is not None:
        raise ValueError("--theta and --answers go with --arms, not with --means")
    if means is None:
        return _independent_from_file(arguments, std)
    return _named(Bandit(family_from(arguments, std), means), None)


def numbers_from(arguments: argparse.Namespace, name: str) -> np.ndarray:
    words = getattr(arguments, name)
    if (numbers := typed_numbers(flag(name), words, arguments.decimal)) is None:
        raise ValueError(f"{flag(name)} must be numbers, got {words[0]!r}")
    return numbers


def typed_numbers(option: str, words: Sequence[str], decimal: str | None) -> np.ndarray | None:
    """Numbers with spaces or commas between them. None for one word that may be a path."""
    items = [word.rstrip(",") for word in " ".join(words).strip("[] ").split()]
    # In these, 1,000 is likelier to be one number than a list.
    if len(items) > 1 or option in ("--std", "--costs", "--scale", "--bounds"):
        items = [_with_point(option, item, decimal) for item in items]
    if len(items) == 1:
        items = items[0].split(",")
    for item in items or [""]:
        if "," in item or not re.fullmatch(NUMBER, item):
            if len(words) == 1 and not re.fullmatch(r"[0-9.,;%\s+-]*", words[0]):
                return None
            raise ValueError(f"{option} takes numbers such as 0.5 0.45 or 0.5,0.45; got {item!r}")
    return np.array([float(item) for item in items])


def _with_point(option: str, word: str, decimal: str | None) -> str:
    """The word as Python writes numbers, if `decimal` makes it one number."""
    thousands = re.fullmatch(grouped(",") + r"(?:\.[0-9]*)?", word)
    pointed = re.fullmatch(grouped("[.]") + "(?:,[0-9]*)?", word)
    if (thousands and decimal is None) or (pointed and (decimal == "," or "," in word)):
        raise ValueError(
            f"{option} {word} is ambiguous, as its mark may group thousands; write numbers with "
            "no such mark, and with spaces between them"
        )
    if decimal == "," and re.fullmatch(NUMBER, word):
        return word.replace(",", ".")
    return word.replace(",", "") if thousands and decimal == "." else word


def family_from(arguments: argparse.Namespace, std: np.ndarray | None) -> Family:
    return _FAMILIES[arguments.family or "bernoulli"]() if std is None else Gaussian(std)


def counts_from(
    arguments: argparse.Namespace, table: Sheet, std: Any, *, need_std: bool = False
) -> tuple[Family, Counts]:
    """The counts and their family. A column of deviations stands in for `--std`."""
    columns = CountColumns.of(arguments)
    # A deviation beside successes does not make them Gaussian.
    summed = arguments.family is None and columns.successes is None and table.has("total")
    if std is None and (arguments.family == "gaussian" or arguments.arms or summed):
        std = known_std(table, columns.arm)
    if std is None and need_std and (arguments.family == "gaussian" or arguments.arms):
        raise ValueError(
            "Gaussian rewards need --std or a column std, the known deviation of one reward. To "
            "have it estimated, give --reward-column, or a table of n, mean and std"
        )
    family = family_from(arguments, std)
    counts = counts_in(table, family, columns, arguments.rows == "running")
    family.checked(np.float64, counts.trials.shape, 0)
    return family, counts


def notes_on_guess(doubts: list[Doubt]) -> list[str]:
    """Results that fail a check would give a wrong truth, and so wrong numbers."""
    for doubt in doubts:
        if doubt.plain:
            raise ValueError(
                "the results fail a check of advise, so give --means the means that you believe, "
                f"or follow its note: {printable(doubt.note)}"
            )
    return [doubt.note for doubt in doubts]


def _named(bandit: Bandit, names: list[str] | None) -> NamedBandit:
    names = names or numbered(bandit.num_arms)
    return NamedBandit(bandit, names, names)


def numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def _means_start(columns: CountColumns, source: Source, tops: Tops) -> Start:
    if start := columns.start(tops) or header_with(tops, [["mean"]]):
        return start
    first = next((cell for row in tops[","] for cell in row if cell), "")
    if not re.match(rf"(?:{NUMBER})(?:[\s;]|$)", first):
        source.refuse(f"has no header with the column mean, or with the columns {columns}")
    return matrix_start(columns.arm, source, tops)


def _independent_from_file(arguments: argparse.Namespace, std: np.ndarray | None) -> NamedBandit:
    columns = CountColumns.of(arguments)
    table, files = read_table(arguments, arguments.means, functools.partial(_means_start, columns))
    of_counts = columns.successes or (table.has(columns.trials) and not table.has("mean"))
    if not of_counts and not table.has("mean"):
        vector = matrix_in(table).as_row()
        return _named(Bandit(family_from(arguments, std), vector.values[0]), vector.column_names)
    if of_counts:
        family, counts = counts_from(arguments, table, std)
        names, trials, totals, _ = counts
        if not trials.all():
            table.source.refuse(f"arm {names[np.argmin(trials)]!r} has no trials, and so no mean")
        notes = notes_on_guess(review_table(arguments, table, files, counts, family)[0])
        return NamedBandit(Bandit(family, totals / trials), names, names, notes=notes)
    if std is None and arguments.family in (None, "gaussian"):
        std = known_std(table)
    family, means = family_from(arguments, std), table.column("mean").numbers()
    problem = f"is impossible for {type(family).__name__} rewards; is --family right?"
    table.column("mean").require(family.in_range(means), problem)
    if columns.arm == CountColumns().arm and not table.has(columns.arm):
        for column in table.others(()):  # any of them may name the rows
            column.require_no_total()
        return _named(Bandit(family, means), None)
    table.column(columns.arm).require_distinct("; a table of means has one row an arm")
    if table.has(columns.sizes_title(table)) and not arguments.no_sums:
        refuse_table_sums(table, columns, read_means(table, columns), files)
    return _named(Bandit(family, means), table.column(columns.arm).names())


def read_features(arguments: argparse.Namespace) -> tuple[Matrix, Matrix]:
    """The arms and the answers, which are one object unless `--answers` is given."""
    arms = read_matrix(source_from(arguments, arguments.arms), arguments.arm_column)
    if arguments.answers is None:
        return arms, arms
    return arms, read_matrix(source_from(arguments, arguments.answers), arguments.arm_column)


def _linear(arguments: argparse.Namespace, std: np.ndarray | None) -> NamedBandit:
    if arguments.theta is None:
        raise ValueError("--arms needs --theta")
    arms, answers = read_features(arguments)
    typed = typed_numbers("--theta", arguments.theta, arguments.decimal)
    if typed is None:
        theta = read_matrix(source_from(arguments, arguments.theta[0])).as_row()
    else:
        theta = Matrix(Source("--theta"), typed[None], None, None)
    if std is not None and len(std) not in (1, len(arms.values)):
        raise ValueError(f"--std must be one number or one an arm, got {len(std)}")
    bandit = LinearBandit(
        arms.values,
        theta.aligned_with(arms)[0],
        answers.aligned_with(arms),
        1.0 if std is None else std.squeeze(),
    )
    arm_names, answer_names = (m.row_names or numbered(len(m.values)) for m in (arms, answers))
    return NamedBandit(bandit, arm_names, answer_names, arms.features)
