"""The one reader of files: delimited text as people save it, to cells that know their row.

A cell is read as what it says, or refused with the file, the row and the cause. Rows are numbered
as a spreadsheet shows them. pandas is imported on first use, to keep the other commands quick.
"""

import argparse
import contextlib
import csv
import dataclasses
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

MOST_ROWS = 1_000_000
MOST_CELLS = 10_000_000
MOST_CHARACTERS = 100_000_000
# How far down a header may be, and how many lines show which separator a file uses.
TOP_ROWS = 100

NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_SPACE = "[ \u00a0\u202f]"
_FIGURES = re.compile(r"\W*\d[\d\W]*(?:[eE][+-]?\d+\s*)?")
_TOTALS = ("total", "totals", "grand total", "sum")


@dataclasses.dataclass(frozen=True)
class Source:
    """A file and how to read it. `decimal` is None to accept only numbers that leave no doubt."""

    path: str | Path
    encoding: str = "utf-8"
    decimal: str | None = None

    def refuse(self, cause: str, row: int | None = None) -> NoReturn:
        place = "" if row is None else f", row {row}"
        raise ValueError(f"{printable(str(self.path))}{place}: {cause}") from None

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Refuses a file that cannot be opened or decoded."""
        try:
            yield
        except OSError as error:
            self.refuse(f"cannot be read ({error.strerror or error})")
        except LookupError:
            self.refuse(f"--encoding {self.encoding!r} is not a known encoding")
        except UnicodeError:
            self.refuse(f"is not {self.encoding} text; save it as CSV in UTF-8, or give --encoding")

    def text(self) -> str:
        with self.reading(), open(self.path, encoding=self.encoding) as file:
            text = file.read(MOST_CHARACTERS + 1).removeprefix("\ufeff")
        if len(text) > MOST_CHARACTERS or text.count("\n") > MOST_ROWS + TOP_ROWS:
            self.refuse(
                f"is over the limit of {MOST_ROWS:,} rows or {MOST_CHARACTERS:,} characters"
            )
        if not text.strip():
            self.refuse("is empty")
        if "\0" in text:
            self.refuse("holds a NUL character", text.count("\n", 0, text.index("\0")) + 1)
        return text


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """The options that `Source` takes."""
    group = parser.add_argument_group("reading files")
    group.add_argument("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','; settles what 1,234 means"
    )


@dataclasses.dataclass(frozen=True)
class Sheet:
    """Cells as text without their outer spaces.

    Attributes:
        cells: A DataFrame indexed by row number, without the empty rows.
        widths: A Series of how many cells each row had in the file.
    """

    source: Source
    cells: Any
    widths: Any

    @classmethod
    def parse(cls, source: Source, text: str, separator: str) -> "Sheet":
        import pandas as pd

        # pandas pads short rows in silence, and needs to be told the longest.
        widths: list[int] = []
        try:
            widths.extend(map(len, records(text, separator)))
            if len(widths) * max(widths) > MOST_CELLS:
                source.refuse(f"is over the limit of {MOST_CELLS:,} cells")
            cells = pd.read_csv(
                io.StringIO(text),
                sep=separator,
                names=range(max(widths)),
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except (csv.Error, pd.errors.ParserError) as error:
            row = len(widths) + isinstance(error, csv.Error)
            source.refuse('a quotation mark (") is never closed', row)
        cells.index += 1
        cells = cells.apply(lambda column: column.str.strip())
        kept = (cells != "").any(axis=1)
        if not kept.any():
            source.refuse("is empty")
        sheet = cls(source, cells[kept], pd.Series(widths, cells.index)[kept])
        for _, column in sheet.cells.items():
            broken = column[column.str.contains("\n", regex=False)]
            rows = sheet.cells.loc[broken.index].to_numpy()
            sheet.require(
                [not _holds_a_row(*pair, separator) for pair in zip(broken, rows, strict=True)],
                broken,
                'spans several rows; add the missing quotation mark ("), or remove the line break',
            )
        return sheet

    def below(self, header: int) -> "Sheet":
        """The rows under a header, with its cells as the names of their columns."""
        titles = self.cells.loc[header]
        last = int(np.flatnonzero(titles != "")[-1]) + 1
        cells, widths = self.cells.loc[header + 1 :], self.widths.loc[header + 1 :]
        if cells.empty:
            self.source.refuse("has no rows below its header")
        if last > 1:
            self.require(widths > 1, cells[0].rename("the line"), "is not a row of the table")
        # Separators that end every row are harmless, but one more in a single row shifts its cells.
        extra = (cells.iloc[:, last:] != "").any(axis=1)
        extra |= widths > max(self.widths[header], widths.min())
        if extra.any():
            cause = "has more cells than the header; put quotes around any cell that holds a comma"
            self.source.refuse(f"{cause} or a semicolon", extra.idxmax())
        return Sheet(self.source, cells.iloc[:, :last].set_axis(titles[:last], axis=1), widths)

    def require(self, holds: Any, column: Any, problem: str) -> None:
        """Refuses the first cell of the column, a Series, for which `holds` is false."""
        failures = np.flatnonzero(~np.asarray(holds, bool))
        if len(failures):
            title = column.name if isinstance(column.name, str) else f"column {column.name + 1}"
            value = column.iloc[failures[0]]
            cause = f"{value[:40]!r} {problem}" if value else "is missing"
            self.source.refuse(f"{printable(title) or 'name'} {cause}", column.index[failures[0]])

    def names(self, column: Any) -> list[str]:
        """Text stays text: NA is not missing, and 007 is not 7."""
        self.require(column != "", column, "is missing")
        ends = column.iloc[[0, -1]]
        self.require(
            ~ends.str.casefold().str.rstrip(":").isin(_TOTALS),
            ends,
            "looks like a sum of the other rows; delete the row, or rename the arm",
        )
        return column.str.normalize("NFC").tolist()

    def numbers(self, column: Any, *, counts: bool = False, hint: str = "") -> np.ndarray:
        """Finite float64 numbers. Counts must also be whole and at least 0."""
        # A typeset minus sign, and spaces between thousands, can mean only one thing.
        spaced = column.str.fullmatch(grouped(_SPACE) + "(?:[.,][0-9]*)?")
        column = column.mask(spaced, column[spaced].str.replace(_SPACE, "", regex=True))
        column = column.str.replace("\u2212", "-", regex=False)
        decimal, plain = self.source.decimal, column
        if decimal is None:
            # A point is in doubt only where decimals are not expected, or are written with commas.
            marks = "[.,]" if counts or column.str.contains(",").any() else ","
            self.require(
                ~column.str.fullmatch(grouped(marks)),
                column,
                "is ambiguous, as its mark may group thousands; give --decimal . or --decimal ,",
            )
            for group, mark in (",.", ".,"):
                both = column.str.fullmatch(f"{grouped(f'[{group}]')}[{mark}][0-9]*")
                self.require(~both, column, f"has a mark between thousands; give --decimal {mark}")
        else:
            group = "," if decimal == "." else "."
            marked = column.str.fullmatch(f"{grouped(f'[{group}]')}(?:[{decimal}][0-9]*)?")
            plain = column.mask(marked, column.str.replace(group, ""))
            problem = f"is not a number with the decimal mark {decimal!r}"
            self.require(~plain.str.contains(group, regex=False), column, problem)
        self.require(plain.str.fullmatch(NUMBER), column, "is not a number")
        values = np.array([float(cell) for cell in plain.str.replace(",", ".").tolist()])
        self.require(abs(values) < (2**53 if counts else np.inf), column, "is too large")
        if counts:
            self.require(values >= 0, column, "is negative" + hint)
            self.require(values % 1 == 0, column, "is not a whole number" + hint)
        return values


def _holds_a_row(cell: str, row: Sequence[str], separator: str) -> bool:
    """Two stray quotes make one cell of all between them: a row's separators, and its numbers."""
    inside, beside = (
        sum(bool(_FIGURES.fullmatch(part)) for part in parts)
        for parts in (re.split(f"[{separator}\n]", cell), row)
    )
    return cell.count(separator) >= len(row) - 1 and inside >= (2 if beside > 1 else 1)


def grouped(mark: str) -> str:
    """A pattern for whole numbers with a mark between their thousands."""
    return f"[+-]?[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"


def records(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def top_lines(text: str) -> Sequence[str]:
    """The first lines, cut short: enough to find the separator and the header."""
    return [line[:10_000] for line in text.split("\n", TOP_ROWS)[:TOP_ROWS]]


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal."""

    def spelled(character: str) -> str:
        steers = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        steers |= unicodedata.bidirectional(character) in ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI")
        return ascii(character)[1:-1] if steers else character

    return text if text.isprintable() else "".join(map(spelled, text))
