"""Files with named columns and one row an arm: tables of means, and of counts."""

import argparse
import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.cli.sheet import Sheet, Source, printable, records, top_lines

SEPARATORS = ("\t", ";", ",")
OTHER_REWARDS = ". For amounts, times or ratings, give --bounds LOW HIGH or --family gaussian"
_STD_TITLE = re.compile(r"sd|std|std?dev|standarddeviation|sigma|σ|(?P<squared>var|variance)")


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows below a header. Columns are found by name, in any order and letter case."""

    sheet: Sheet

    @classmethod
    def find(cls, source: Source, text: str, *layouts: Sequence[str]) -> "Table | None":
        """The table under the first row that names all the columns of one of the layouts."""
        wanted = [{folded(name) for name in layout} for layout in layouts]

        def is_header(cells: Sequence[str]) -> bool:
            return any(layout <= set(map(folded, cells)) for layout in wanted)

        for line in top_lines(text):
            headers = {mark: next(records(line, mark), [""]) for mark in SEPARATORS[::-1]}
            separator = max(
                headers, key=lambda mark: (is_header(headers[mark]), len(headers[mark]))
            )
            if is_header(headers[separator]):
                sheet = Sheet.parse(source, text, separator)
                for row, *cells in sheet.cells.itertuples():
                    if is_header(cells):
                        return cls(sheet.below(row))
        return None

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.sheet.cells.columns)

    def column(self, name: str) -> Any:
        cells = self.sheet.cells
        places = [
            place for place, title in enumerate(cells.columns) if folded(title) == folded(name)
        ]
        if len(places) != 1:
            titles = printable(", ".join(cells.columns))[:200]
            count = "more than one" if places else "no"
            self.sheet.source.refuse(f"has {count} column {name!r}; its columns are {titles}")
        return cells.iloc[:, places[0]]

    def std_column(self) -> tuple[Any, bool] | None:
        """The cells of standard deviations, if any, and whether they hold their squares."""
        titles = self.sheet.cells.columns
        matches = {x: _STD_TITLE.fullmatch(re.sub("[ ._-]", "", folded(x))) for x in titles}
        found = [(title, match["squared"]) for title, match in matches.items() if match]
        if not found:
            return None
        title, squared = min(found, key=lambda pair: (folded(pair[0]) != "std", bool(pair[1])))
        return self.column(title), bool(squared)

    def std(self, names: Sequence[str] | None = None) -> np.ndarray | None:
        """The standard deviation of each row, or of each of the rows' names, if a column has it."""
        if (column := self.std_column()) is None:
            return None
        cells, squared = column
        values = self.sheet.numbers(cells)
        self.sheet.require(values > 0, cells, "is not positive")
        if names is not None:
            firsts: dict[str, float] = {}
            same = [firsts.setdefault(name, x) == x for name, x in zip(names, values, strict=True)]
            problem = "differs from an earlier row of its arm; give the known value with --std"
            self.sheet.require(same, cells, problem)
            values = np.array(list(firsts.values()))
        return np.sqrt(values) if squared else values


def folded(title: str) -> str:
    """What is left of a name without the differences that creep in as it is typed."""
    return " ".join(unicodedata.normalize("NFKC", title).split()).casefold().rstrip(".")


class CountColumns(NamedTuple):
    """The names of the columns of counts. With `successes=None` it is `successes` or `total`."""

    arm: str = "arm"
    trials: str = "trials"
    successes: str | None = None

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "CountColumns":
        return cls(arguments.arm_column, arguments.trials_column, arguments.successes_column)

    @property
    def totals(self) -> tuple[str, ...]:
        return ("successes", "total") if self.successes is None else (self.successes,)

    @property
    def layouts(self) -> list[tuple[str, str]]:
        """Enough to know the header by, so that a missing column can be named."""
        return [(self.trials, name) for name in self.totals] + [(self.arm, self.trials)]

    def __str__(self) -> str:
        return f"{self.arm}, {self.trials} and {' or '.join(self.totals)}"


def add_count_options(parser: argparse.ArgumentParser) -> None:
    """The options that `CountColumns.of` and `counts_in` take."""
    group = parser.add_argument_group("other names for the columns")
    group.add_argument("--arm-column", default="arm", metavar="NAME")
    group.add_argument("--trials-column", default="trials", metavar="NAME")
    group.add_argument("--successes-column", "--total-column", metavar="NAME")
    parser.add_argument(
        "--rows",
        choices=("batches", "running"),
        help="an arm's rows are batches to add up (the default), or running totals",
    )


class Rows(NamedTuple):
    """One entry a row of the file."""

    arms: np.ndarray  # the place of the row's arm
    trials: np.ndarray
    totals: np.ndarray

    def steps(self) -> "Rows":
        """What each row adds to the one of its arm before it, for running totals sorted by arm."""
        arms, trials, totals = self
        first = np.diff(arms, prepend=-1) != 0
        return Rows(arms, *(np.where(first, x, np.diff(x, prepend=0)) for x in (trials, totals)))

    def take(self, places: np.ndarray) -> "Rows":
        return Rows(*(column[places] for column in self))


class Counts(NamedTuple):
    """One entry an arm, in order of first appearance, and the batches that add up to them."""

    names: list[str]
    trials: np.ndarray  # int64
    totals: np.ndarray  # float64, the sum of the rewards
    rows: Rows


def find_counts(source: Source, columns: CountColumns, *more: Sequence[str]) -> Table:
    table = Table.find(source, source.text(), *columns.layouts, *more)
    if table is None:
        source.refuse(
            f"has no header with the columns {columns}; see --help for other names, and give "
            "--reward-column if it has a row for each observation"
        )
    return table


def read_counts(source: Source, family: Any, columns: CountColumns | None = None) -> Counts:
    """The pulls and reward totals of each arm, for rewards of this family."""
    columns = columns or CountColumns()
    return counts_in(find_counts(source, columns), family, columns)


def arms_in(sheet: Sheet, cells: Any) -> tuple[list[str], np.ndarray]:
    """The names in order of first appearance, and the place of each cell's."""
    names = sheet.names(cells)
    spellings: dict[str, str] = {}
    sheet.require(
        [spellings.setdefault(folded(name), name) == name for name in names],
        cells,
        "is nearly the name of an earlier arm; spell them the same, or tell them apart",
    )
    places = {name: place for place, name in enumerate(spellings.values())}
    return list(places), np.array([places[name] for name in names])


def counts_in(table: Table, family: Any, columns: CountColumns, running: bool = False) -> Counts:
    """Rows of the same arm are added up, so a daily log works as it is, unless `running`."""
    import pandas as pd

    sheet, kind = table.sheet, type(family).__name__
    present = [name for name in columns.totals if table.has(name)]
    if len(present) > 1:
        sheet.source.refuse("has both successes and total; choose one with --successes-column")
    arm_cells, trial_cells = table.column(columns.arm), table.column(columns.trials)
    total_cells = table.column((present or columns.totals)[0])
    names, arms = arms_in(sheet, arm_cells)
    trials = sheet.numbers(trial_cells, counts=True)
    hint = f"; rewards are taken to be {kind}{OTHER_REWARDS}"
    totals = sheet.numbers(total_cells, counts=not family.in_support(0.5), hint=hint)
    sheet.require(totals >= family.lowest, total_cells, f"is negative, but rewards are {kind}")

    rows = Rows(arms, trials, totals)
    if running:
        # Of two rows with the same trials, the later has the outcomes that came late.
        order = np.lexsort((totals * (family.lowest >= 0), trials, rows.arms))
        rows = rows.take(order).steps().take(np.argsort(order))
        problem = "is below that of a row with fewer trials, so the rows are not running totals"
        sheet.require(rows.totals >= family.lowest, total_cells, problem)
    pulls, sums = np.bincount(rows.arms, rows.trials), np.bincount(rows.arms, rows.totals)
    if pulls.max() >= 2**53 or not np.isfinite(sums).all():
        sheet.source.refuse("the rows of one arm add up to a number that is too large")

    # Outcomes can come after their trials, so a row answers for its arm so far. One with no trials
    # of its own answers for the whole arm, as a log may have its newest rows first.
    if not running:
        trials, totals = (
            np.where(rows.trials > 0, pd.Series(x).groupby(rows.arms).cumsum(), whole[rows.arms])
            for x, whole in ((trials, pulls), (totals, sums))
        )
    means, empty = totals / np.maximum(trials, 1), rows.totals == 0
    sheet.require((trials > 0) | empty, total_cells, "is not 0, but there are no trials")
    problem = "is more than the number of trials" + hint
    sheet.require((means <= family.highest) | empty, total_cells, problem)
    possible = ~empty | (rows.trials == 0) | family.in_range(0.0)
    sheet.require(possible, total_cells, f"is impossible for {kind} rewards")
    return Counts(names, pulls.astype(np.int64), sums, rows)
