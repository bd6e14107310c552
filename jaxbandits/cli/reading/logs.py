"""Logs, with one row for each observation. They are read a chunk at a time."""

import argparse
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.cli.reading.cells import TRUTHS, Column, Sheet, folded
from jaxbandits.cli.reading.counts import OTHER_LAYOUTS, OTHER_REWARDS, Arms
from jaxbandits.cli.reading.reader import Start, Tops, header_with
from jaxbandits.cli.reading.selection import selected
from jaxbandits.cli.reading.source import Source, source_from
from jaxbandits.families import Family
from jaxbandits.families.shared.rewards import Rewards

_MOST_ARMS = 100_000
_UNDECIDED = {"pending", "unknown", "open", "tbd", "waiting", "running", "missing", "?", "-"}
_TRUTHS = TRUTHS | {"yes": "1", "no": "0"}


class Log(NamedTuple):
    source: Source
    names: list[str]  # in order of first appearance
    rewards: Rewards  # an entry for each row that has an outcome
    pending: np.ndarray  # how many of each arm's have none


class LogChunk(NamedTuple):
    """The rows that have an outcome."""

    file: int
    sheet: Sheet
    used: list[str]  # the titles of the columns below
    arms: Column
    values: np.ndarray
    counts: np.ndarray
    # All rows, the arm of each, and whether it is among those above, or has no outcome yet.
    whole: Sheet
    places: np.ndarray
    kept: np.ndarray
    unknown: np.ndarray


def add_log_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("logs with a row for each observation")
    group.add_argument("--reward-column", metavar="NAME", help="numbers, true/false or yes/no")
    group.add_argument(
        "--column-per-arm", nargs="+", metavar="NAME", help="in its place: each arm's rewards"
    )
    group.add_argument("--file-per-arm", action="store_true", help="the files' names are the arms")
    group.add_argument("--count-column", metavar="NAME", help="how many times a row counts")
    group.add_argument("--success", action="append", metavar="WORD", help="counts as 1; repeatable")
    group.add_argument("--failure", action="append", metavar="WORD", help="needed if several are 0")


def read_logs(
    arguments: argparse.Namespace,
    paths: Sequence[str],
    family: Family,
    watch: Callable[[LogChunk], None],
    arms: Arms | None = None,
    *,
    may_be_empty: bool = False,
) -> Log:
    """Every reward is one that the family allows. Only `watch` sees the other columns."""
    titles = arguments.column_per_arm or [arguments.reward_column]
    used = [arguments.arm_column, *titles, arguments.count_column or ""]
    arms, words, pending = arms or Arms(), _Words(arguments), np.zeros(_MOST_ARMS)
    parts: list[Any] = [(np.zeros(0, np.uint8), np.zeros(0), np.zeros(0, np.uint8))]
    find, source = functools.partial(_header, arguments, titles), source_from(arguments, paths[0])
    for file, sheet in selected(arguments, paths, find, may_be_empty=may_be_empty):
        source = sheet.source
        counts = np.ones(len(sheet.cells), np.uint8)
        if arguments.count_column is not None:
            counts = sheet.column(arguments.count_column).numbers(counts=True)
        for title in titles:
            cells = sheet.column(title)
            if arguments.column_per_arm:
                named = cells._replace(title="", texts=[cells.title], places=0 * cells.places)
            else:
                named = _arm_column(arguments, sheet)
            places, unknown = arms.places(named), cells.unknown()
            if len(arms.names) > _MOST_ARMS:
                sheet.source.refuse(f"has over {_MOST_ARMS:,} arms; is --arm-column right?")
            np.add.at(pending, places[unknown], counts[unknown])
            kept = ~unknown & (counts > 0)
            values = _rewards(cells.take(kept), words, family)
            parts.append(
                (places[kept].astype(np.min_scalar_type(len(arms.names))), values, counts[kept])
            )
            scored = sheet.take(kept), used, named.take(kept), values, counts[kept]
            watch(LogChunk(file, *scored, sheet, places, kept, unknown & (counts > 0)))
    words.require_successes(source)
    places, values, counts = map(np.concatenate, zip(*parts, strict=True))
    if counts.sum(dtype=float) >= 2**53:
        source.refuse("its counts add up to a number that is too large")
    size = len(arms.names)
    return Log(source, arms.names, Rewards(places, values, counts, size), pending[:size])


def _header(arguments: argparse.Namespace, titles: list[str], source: Source, tops: Tops) -> Start:
    if len(set(map(folded, titles))) < len(titles):
        raise ValueError("--column-per-arm names a column twice")
    wanted = [arguments.arm_column, *titles]
    # With only some of the columns, the missing one can be named.
    start = header_with(tops, [wanted]) or header_with(tops, [titles])
    if start := start or header_with(tops, zip(wanted)):
        return start
    source.refuse(f"has no header with a column {titles[0]!r}; see also --separator")


def _arm_column(arguments: argparse.Namespace, sheet: Sheet) -> Column:
    hint = f". Give --arm-column to name it; or {OTHER_LAYOUTS}"
    column = sheet.column(arguments.arm_column, hint)
    problem = 'spans several rows; add the missing quotation mark (")'
    column.require(column.map(lambda text: "\n" not in text), problem)
    return column


class _Words:
    """What outcomes in words count as. One that is not named may stand for failure."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.successes, self.failures = (
            set(map(_word, words or ())) for words in (arguments.success, arguments.failure)
        )
        self.seen: dict[str, None] = {}
        if self.successes & self.failures or (self.failures and not self.successes):
            raise ValueError("--failure goes with --success, and names other words")

    def values(self, column: Column) -> np.ndarray:
        words = column.rewritten(_word)
        self.seen |= dict.fromkeys(words.texts)
        failures = (
            self.failures or [x for x in self.seen if x not in self.successes | _UNDECIDED][:1]
        )
        won = words.map(self.successes.__contains__)
        column.require(
            won | words.map(failures.__contains__),
            f"is neither a --success nor a failure ({', '.join(map(repr, sorted(failures)))}); "
            "name each word with --success or --failure, or leave its cells empty",
        )
        return won.astype(float)

    def require_successes(self, source: Source) -> None:
        """A misspelt word would make the right one the failure."""
        unseen, others = sorted(self.successes - set(self.seen)), set(self.seen) - self.successes
        if unseen and others and not self.failures:
            source.refuse(
                f"has no outcome {unseen[0]!r}; if that is no mistake, give --failure {min(others)}"
            )


def _word(text: str) -> str:
    return folded(text).removesuffix(".0")


def _rewards(column: Column, words: _Words, family: Family) -> np.ndarray:
    if words.successes:
        values = words.values(column)
    else:
        lettered = "".join(column.texts).upper().isupper()
        plain = column.rewritten(lambda x: _TRUTHS.get(x.casefold(), x)) if lettered else column
        values = plain.numbers(words="; for outcomes in words, give --success WORD" * lettered)
    column.require(family.in_support(values), family.impossible_in_words(OTHER_REWARDS))
    return values
