"""Tables of counts: the trials of each arm and the sum of its rewards, in one row or many."""

import argparse
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.cli.reading.cells import Column, Sheet, folded
from jaxbandits.cli.reading.reader import Start, Tops, chunks, header_with, whole
from jaxbandits.cli.reading.source import Source
from jaxbandits.families import Family

OTHER_REWARDS = ". For amounts, times or ratings, give --bounds LOW HIGH or --family gaussian"
OTHER_LAYOUTS = "--column-per-arm if each arm has a column, or --file-per-arm if it has a file"
_SIZES = "n", "count"


class CountColumns(NamedTuple):
    """The names of the columns of counts. With `successes=None` it is `successes` or `total`."""

    arm: str = "arm"
    trials: str = "trials"
    successes: str | None = None

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> "CountColumns":
        trials = arguments.trials_column or "trials"
        return cls(arguments.arm_column, trials, arguments.successes_column)

    @property
    def totals(self) -> tuple[str, ...]:
        return ("successes", "total") if self.successes is None else (self.successes,)

    def sizes_title(self, sheet: Sheet) -> str:
        return next(filter(sheet.has, (self.trials, *_SIZES)), self.trials)

    def outcomes(self, sheet: Sheet) -> Column:
        return sheet.column(next(filter(sheet.has, self.totals)) if self.are_in(sheet) else "mean")

    def are_in(self, sheet: Sheet) -> bool:
        return sheet.has(self.trials) and any(map(sheet.has, self.totals))

    @property
    def titles(self) -> list[str]:
        return [self.arm, self.trials, *self.totals, *_SIZES, "mean"]

    def start(self, tops: Tops) -> Start | None:
        """Enough to know the header by, so that a missing column can be named."""
        counts = [(self.trials, name) for name in (self.arm, *self.totals)]
        return header_with(tops, counts + [(size, "mean") for size in (self.trials, *_SIZES)])

    def find(self, source: Source, tops: Tops) -> Start:
        return self.start(tops) or source.refuse(
            f"has no header with the columns {self}; see --help for other names and --separator. "
            f"For single observations give --reward-column; and {OTHER_LAYOUTS}"
        )

    def __str__(self) -> str:
        return f"{self.arm}, {self.trials} and {' or '.join(self.totals)}"


def add_count_options(parser: argparse.ArgumentParser) -> None:
    """The options that `CountColumns.of` and `counts_in` take."""
    group = parser.add_argument_group("other names for the columns")
    group.add_argument("--arm-column", default="arm", metavar="NAME")
    group.add_argument("--trials-column", metavar="NAME")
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


class Arms:
    """Names in order of first appearance, over any number of chunks; or only the `declared`."""

    def __init__(
        self, declared: list[str] | None = None, spelled: Callable[[str], str] = str
    ) -> None:
        self.names: list[str] = []
        self._places: dict[str, int] = {}
        self._spelled = lambda text: spelled(unicodedata.normalize("NFC", text.strip()))
        self._declared = len(declared or ())
        for place, name in enumerate(declared or ()):
            if self._place(self._spelled(name)) != place or not name.strip():
                raise ValueError(f"--arm-names has {name!r}, which is empty or repeats a name")

    def places(self, column: Column) -> np.ndarray:
        column.require_labels()
        column.require_no_total()
        column = column.rewritten(self._spelled)
        places = column.map(self._place, np.intp)
        column.require(places < (self._declared or np.inf), "is not among --arm-names")
        problem = "is nearly the name of an earlier arm; spell them the same, or tell them apart"
        column.require(places >= 0, problem)
        return places

    def _place(self, name: str) -> int:
        if (place := self._places.setdefault(folded(name), len(self.names))) == len(self.names):
            self.names.append(name)
        return place if self.names[place] == name else -1


def known_rows(sizes: Column, outcomes: Column, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both as numbers, with zeros for a row that has neither trials nor an outcome yet."""
    known, (trials, values) = ~outcomes.unknown(), np.zeros((2, len(sizes.places)))
    counted = known | ~sizes.unknown()
    trials[counted] = sizes.take(counted).numbers(counts=True)
    outcomes.require(
        known | (trials == 0),
        "is missing; write 0 if that is meant, or else leave the trials out too",
    )
    values[known] = outcomes.take(known).numbers(**options)
    return trials, values


def read_counts(source: Source, family: Family, columns: CountColumns | None = None) -> Counts:
    columns = columns or CountColumns()
    sheet = whole(chunks(source, columns.find, table=True))
    return counts_in(sheet, family, columns)


def counts_in(sheet: Sheet, family: Family, columns: CountColumns, running: bool = False) -> Counts:
    """Rows of the same arm are added up, so a daily log works as it is, unless `running`."""
    import pandas as pd

    kind, present = type(family).__name__, [name for name in columns.totals if sheet.has(name)]
    if len(present) > 1:
        sheet.source.refuse("has both successes and total; choose one with --successes-column")
    arm_cells = sheet.column(columns.arm, ". Give --arm-column to name it, or --file-per-arm")
    sizes, outcomes = sheet.column(columns.trials), sheet.column((present or columns.totals)[0])
    arms = (named := Arms()).places(arm_cells)
    hint = f"; rewards are taken to be {kind}{OTHER_REWARDS}"
    trials, totals = known_rows(sizes, outcomes, counts=not family.in_support(0.5), hint=hint)
    outcomes.require(totals >= family.lowest, f"is negative, but rewards are {kind}")

    rows = Rows(arms, trials, totals)
    if running:
        # Of two rows with the same trials, the later has the outcomes that came late.
        order = np.lexsort((totals * (family.lowest >= 0), trials, rows.arms))
        rows = rows.take(order).steps().take(np.argsort(order))
        problem = "is below that of a row with fewer trials, so the rows are not running totals"
        outcomes.require(rows.totals >= family.lowest, problem)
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
    outcomes.require((trials > 0) | empty, "is not 0, but there are no trials")
    problem = "is more than the number of trials" + hint
    outcomes.require((means <= family.highest) | empty, problem)
    possible = ~empty | (rows.trials == 0) | family.in_range(0.0)
    outcomes.require(possible, f"is impossible for {kind} rewards")
    return Counts(named.names, pulls.astype(np.int64), sums, rows)
