"""Cells of text that know their row. Each is read as what it says, or refused with the cause."""

import contextlib
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxbandits.cli.reading.source import Source

NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
TRUTHS = {"true": "1", "false": "0"}
_SPACE = "[ \u00a0\u202f]"
_TOTALS = ("total", "totals", "grand total", "sum")
UNKNOWN = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}


def grouped(mark: str) -> str:
    """A pattern for whole numbers with a mark between their thousands."""
    return f"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"


def folded(title: str) -> str:
    """What is left of a name without the differences that creep in as it is typed."""
    return " ".join(unicodedata.normalize("NFKC", title).split()).casefold().rstrip(".")


class Column(NamedTuple):
    """Each different text is held, and read, only once."""

    source: Source
    title: str
    rows: Any  # as a spreadsheet numbers them
    texts: list[str]  # in order of first appearance
    places: np.ndarray  # of each cell's text
    semicolons: bool = False  # between the cells, as where the decimal mark is a comma

    def map(self, function: Callable[[str], Any], dtype: DTypeLike = bool) -> np.ndarray:
        return np.fromiter(map(function, self.texts), dtype, len(self.texts))[self.places]

    def rewritten(self, function: Callable[[str], str]) -> "Column":
        return self._replace(texts=list(map(function, self.texts)))

    def take(self, kept: np.ndarray) -> "Column":
        import pandas as pd

        if kept.all():
            return self
        places, used = pd.factorize(self.places[kept])
        texts = [self.texts[place] for place in used]
        return self._replace(rows=self.rows[kept], texts=texts, places=places)

    def unknown(self) -> np.ndarray:
        return self.map(UNKNOWN.__contains__)

    def refusal(self, cell: Any, problem: str) -> str:
        text = self.texts[self.places[cell]]
        missing = problem if problem.startswith("is missing") else "is missing"
        cause = f"{text[:40]!r} {problem}" if text else missing
        return self.source.refusal(f"{self.title or 'name'} {cause}", self.rows[cell])

    def require(self, holds: Any, problem: str) -> None:
        """Refuses the first cell for which `holds` is false."""
        if not np.all(holds):
            raise ValueError(self.refusal(np.argmin(holds), problem))

    def require_distinct(self, problem: str) -> None:
        new = np.diff(np.maximum.accumulate(self.places), prepend=-1) > 0
        self.require(new | ~self.map(bool), f"is repeated{problem}")

    def require_labels(self) -> None:
        self.require(self.map(bool), "is missing")
        self.require(self.map(self.title.__ne__), "repeats the header; delete the row")

    def require_no_total(self) -> None:
        named = self.map(lambda text: text.casefold().rstrip(":") in _TOTALS)
        named[1:-1] = False
        self.require(
            ~named, "looks like a sum of the other rows; delete the row, or rename the arm"
        )

    def names(self) -> list[str]:
        """Text stays text: NA is not missing, and 007 is not 7."""
        self.require(self.map(bool), "is missing")
        self.require_no_total()
        return self.map(lambda text: unicodedata.normalize("NFC", text), object).tolist()

    def numbers(self, *, counts: bool = False, hint: str = "", words: str = "") -> np.ndarray:
        """Finite float64 numbers. `hint` is for a bad count, and `words` for a cell of text."""
        # No cell holds a NUL, so one search of the joined texts does for millions of them.
        joined, values = self._with_points("\0".join(["", *self.texts, ""]), counts), None
        if not re.search("[^-+.0-9eE\0]", joined):
            with contextlib.suppress(ValueError):
                values = np.array(joined.split("\0")[1:-1], float)[self.places]
        if values is None:
            raise ValueError(
                self._fault(joined, f"(?!{NUMBER}\0)[^\0]*", "is not a number" + words)
            )
        self.require(abs(values) < (2**53 if counts else np.inf), "is too large")
        if counts:
            self.require(values >= 0, "is negative" + hint)
            self.require(values % 1 == 0, "is not a whole number" + hint)
        return values

    def _fault(self, joined: str, pattern: str, problem: str) -> str | None:
        found = re.search(f"\0{pattern}\0", joined)
        place = found and joined.count("\0", 0, found.start())
        return found and self.refusal(np.argmax(self.places == place), problem)

    def _with_points(self, joined: str, counts: bool) -> str:
        def forbid(pattern: str, problem: str) -> None:
            if fault := self._fault(joined, pattern, problem):
                raise ValueError(fault)

        def ungrouped(group: str, mark: str) -> str:
            number = f"\0{grouped(group)}(?:[{mark}][0-9]*)?(?=\0)"
            return re.sub(number, lambda found: re.sub(group, "", found[0]), joined)

        # A typeset minus sign, and spaces between thousands, can mean only one thing.
        if " " in joined or not joined.isascii():
            joined = joined.replace("\u2212", "-")
            joined = ungrouped(_SPACE, ".,")
        decimal, marks = self.source.decimal, self.source.marks
        if decimal is not None:
            group = "[,]" if decimal == "." else "[.]"
            joined = ungrouped(group, decimal)
            forbid(f"[^\0]*{group}[^\0]*", f"is not a number with the decimal mark {decimal!r}")
            return joined.replace(",", ".")
        ambiguous = "is ambiguous, as its mark may group thousands; give --decimal . or --decimal ,"
        if counts or marks.comma:
            forbid(grouped("[.]"), ambiguous)
        marks.refusal = marks.refusal or self._fault(joined, grouped("[.]"), ambiguous)
        marks.semicolons |= self.semicolons
        marks.point = marks.point or bool(re.search(decimal_pattern("."), joined))
        if "," in joined:
            if counts or "." in joined or not re.search(decimal_pattern(","), joined):
                forbid(grouped(","), ambiguous)
            for group, mark in (",.", ".,"):
                both = f"{grouped(f'[{group}]')}[{mark}][0-9]*"
                forbid(both, f"has a mark between thousands; give --decimal {mark}")
        return joined.replace(",", ".")


def decimal_pattern(mark: str) -> str:
    """For a cell between NULs in which this can only be the decimal mark."""
    number = f"[-+\u2212]?[0-9 \u00a0\u202f{',' if mark == '.' else '.'}]*[{mark}][0-9]+"
    return f"\0(?!{grouped(f'[{mark}]')} ?\0){number}(?:[eE][+-]?[0-9]+)?[ \u00a0]?[%€]?\0"


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Rows below a header, as a DataFrame of text. Columns are found in any order and case."""

    source: Source
    cells: Any
    separator: str = ","

    @property
    def titles(self) -> list[Any]:
        return list(self.cells.columns)

    def has(self, name: str) -> bool:
        return folded(name) in (folded(str(title)) for title in self.titles)

    def take(self, kept: np.ndarray) -> "Sheet":
        return self if kept.all() else dataclasses.replace(self, cells=self.cells[kept])

    def column(self, name: str, hint: str = "") -> Column:
        places = [i for i, title in enumerate(self.titles) if folded(str(title)) == folded(name)]
        if len(places) != 1:
            count = "more than one" if places else "no"
            titles = ", ".join(map(str, self.titles))[:200]
            self.source.refuse(f"has {count} column {name!r}; its columns are {titles}{hint}")
        return self.at(places[0])

    def at(self, place: int, *, hasty: bool = False) -> Column:
        """`hasty` looks for no equal texts in a long column that starts with none, as of ids."""
        import pandas as pd

        cells, title = self.cells.iloc[:, place].values, self.titles[place]
        hasty &= len(cells) > 5000 and len(set(cells[:500])) == 500
        places, distinct = (np.arange(len(cells)), cells) if hasty else pd.factorize(cells)
        if (texts := list(map(str.strip, given := distinct.tolist()))) != given:
            merged, distinct = pd.factorize(np.array(texts, object))
            places, texts = merged[places], distinct.tolist()
        title = title if isinstance(title, str) else f"column {place + 1}"
        return Column(self.source, title, self.cells.index, texts, places, self.separator == ";")

    def others(self, used: Iterable[str], *, hasty: bool = False) -> list[Column]:
        skipped = set(map(folded, used))
        places = [i for i, title in enumerate(self.titles) if folded(str(title)) not in skipped]
        return [self.at(place, hasty=hasty) for place in places]
