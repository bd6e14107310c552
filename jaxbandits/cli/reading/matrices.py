"""Files that are a block of numbers, such as features or θ. Headers and names are optional."""

import functools
import re
import statistics
from typing import NamedTuple

import numpy as np

from jaxbandits.cli.reading.cells import NUMBER, TRUTHS, Column, Sheet, folded
from jaxbandits.cli.reading.reader import Start, Tops, chunks, whole
from jaxbandits.cli.reading.source import Source

_NAME_TITLES = ("", "arm", "answer", "name", "feature", "id")
_REMARK_TITLES = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
# A row with one of these is data that went wrong, and must not pass for a header.
_MEANT_AS_NUMBER = re.compile(
    rf"{NUMBER}|true|false|[+-]?(nan|inf|infinity)|n/?a|#.*[!?a]", re.IGNORECASE
)


class Matrix(NamedTuple):
    source: Source
    values: np.ndarray  # (rows, columns)
    row_names: list[str] | None
    column_names: list[str] | None

    @property
    def features(self) -> list[str]:
        return self.column_names or [f"unnamed {i + 1}" for i in range(self.values.shape[1])]

    def as_row(self) -> "Matrix":
        """A vector, whether it was saved as one row or as one column."""
        if min(self.values.shape) > 1:
            rows, columns = self.values.shape
            self.source.refuse(f"must be one row or one column of numbers, not {rows} by {columns}")
        if len(self.values) == 1:
            return self
        return Matrix(self.source, self.values.T, self.column_names, self.row_names)

    def aligned_with(self, arms: "Matrix") -> np.ndarray:
        """The values, with their columns in the order of the arms' if both name their features."""
        count, expected = self.values.shape[1], arms.values.shape[1]
        if count != expected:
            self.source.refuse(
                f"the arms have {expected} features, but numbers for {count} were found"
            )
        mine, theirs = ([x.casefold() for x in m.column_names or ()] for m in (self, arms))
        if mine == theirs or not set(mine) & set(theirs):
            return self.values
        if set(mine) != set(theirs) or len(set(mine)) < count:
            self.source.refuse(f"names its features {mine}, but the arms have {theirs}")
        return self.values[:, [mine.index(name) for name in theirs]]


def read_matrix(source: Source, name_title: str = "arm") -> Matrix:
    return matrix_in(matrix_sheet(source, name_title), name_title)


def matrix_sheet(source: Source, name_title: str) -> Sheet:
    return whole(chunks(source, functools.partial(matrix_start, name_title), table=True))


def matrix_in(sheet: Sheet, name_title: str = "arm", *, counts: bool = False) -> Matrix:
    """The rows are named by the column `name_title`, if there is one."""
    headed = isinstance(sheet.titles[0], str)
    columns = [column for column in sheet.others(()) if any(column.texts)]
    titles = [folded(column.title) for column in columns]
    naming = [i for i, title in enumerate(titles) if title in _NAME_TITLES]
    naming += [i for i, title in enumerate(titles) if title == folded(name_title)]
    if not naming and not any(map(_MEANT_AS_NUMBER.fullmatch, columns[0].texts)):
        naming = [0]
        columns[0].require_distinct(
            ", so it names no row; write a feature as numbers or true and false"
        )
    features = [x for i, x in enumerate(columns) if i not in naming and not is_remarks(x)]
    if not features:
        sheet.source.refuse("has no column of numbers")
    values = np.stack([(_counts if counts else _feature)(column) for column in features], axis=1)
    first, *rest = sheet.cells.to_numpy()
    numbered = not headed and list(first) == [str(i) for i in range(len(first))]
    if numbered and rest and all("." in cell for cell in np.ravel(rest)):
        cause = "may number the columns or be data; delete it, or write its first number as 0.0"
        sheet.source.refuse(cause, sheet.cells.index[0])
    names = columns[naming[-1]].names() if naming else None
    return Matrix(sheet.source, values, names, [x.title for x in features] if headed else None)


def is_remarks(column: Column) -> bool:
    titled = folded(column.title) in _REMARK_TITLES
    return titled and not all(map(_MEANT_AS_NUMBER.fullmatch, filter(None, column.texts)))


def _counts(column: Column) -> np.ndarray:
    return column.numbers(counts=True, hint="; counts are needed, and not shares")


def _feature(column: Column) -> np.ndarray:
    return column.rewritten(lambda text: TRUTHS.get(text.casefold(), text)).numbers(
        words=", true or false; give each category a column of 0 and 1, or head the column "
        "'note' to leave it out"
    )


def matrix_start(name_title: str, source: Source, tops: Tops) -> Start:
    """The header is the first row that spans the table, if it holds no numbers."""

    def splits_most(mark: str) -> bool:
        widths = [len(row) for row in tops[mark] if row != [""] and not _is_comment(row)]
        return 2 * sum(width > 1 for width in widths) >= max(len(widths), 1)

    # Commas come late, as they may be decimal marks.
    mark = next(filter(splits_most, tops), ",")
    rows = {i: row for i, row in enumerate(tops[mark]) if any(row) and not _is_comment(row)}
    if not rows:
        source.refuse("has no column of numbers")
    width = max(statistics.multimode(sum(map(bool, row)) for row in rows.values()))
    for place, row in rows.items():
        filled, corner = sum(map(bool, row)), folded(row[0])
        # pandas leaves the corner empty, and numbers the columns from 0.
        numbered = row[1:] == [str(i) for i in range(len(row) - 1)]
        named = (corner and corner in _NAME_TITLES) or folded(name_title) in map(folded, row)
        if (corner in _NAME_TITLES and numbered) or (named and filled >= width):
            return Start(mark, place + 1, row)
        if any(map(_MEANT_AS_NUMBER.fullmatch, row)):
            return Start(mark, place, None)
        if filled + (corner == "") >= width:  # a title is narrower
            return Start(mark, place + 1, row)
    return Start(mark, 0, None)


def _is_comment(row: list[str]) -> bool:
    """As NumPy writes above its numbers."""
    numeric = any(map(_MEANT_AS_NUMBER.fullmatch, row))
    return row[0] == "#" or (row[0].startswith("#") and not numeric)
