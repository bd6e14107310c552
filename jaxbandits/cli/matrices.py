"""Files that are a block of numbers, such as features or θ. Headers and names are optional."""

import re
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.cli.sheet import NUMBER, TOP_ROWS, Sheet, Source, records, top_lines
from jaxbandits.cli.tables import SEPARATORS

_NAME_TITLES = ("", "arm", "answer", "name", "feature", "id")
_REMARK_TITLES = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_TRUTHS = {"true": "1", "false": "0"}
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


def read_matrix(source: Source, text: str | None = None, *, counts: bool = False) -> Matrix:
    text = source.text() if text is None else text
    # NumPy writes comments above the numbers. Blank lines keep the rows' numbers right.
    text = re.sub(
        r"\A(?:#(?!.*[,;\t] *[-+.0-9]).*\n)+", lambda top: "\n" * top[0].count("\n"), text
    )
    sheet = Sheet.parse(source, text, _separator(text))
    header = _header(sheet)
    if header is not None:
        sheet = sheet.below(header)
    elif not sheet.cells.iloc[0].str.fullmatch(_MEANT_AS_NUMBER.pattern, case=False).any():
        sheet = Sheet(source, sheet.cells.iloc[1:], sheet.widths.iloc[1:])  # a title
    columns = [column for _, column in sheet.cells.items() if (column != "").any()]
    naming = [i for i, column in enumerate(columns) if str(column.name).casefold() in _NAME_TITLES]
    if columns and not naming and not any(map(_MEANT_AS_NUMBER.fullmatch, columns[0])):
        naming = [0]
        problem = "is repeated, so it names no row; write a feature as numbers or true and false"
        sheet.require(~columns[0].duplicated() | (columns[0] == ""), columns[0], problem)
    features = [x for i, x in enumerate(columns) if i not in naming and not _is_remarks(x)]
    if not features:
        source.refuse("has no column of numbers")
    values = np.stack([(_counts if counts else _feature)(sheet, x) for x in features], axis=1)
    if header is None:
        _refuse_numbered_header(sheet)
    return Matrix(
        source,
        values,
        sheet.names(columns[naming[-1]]) if naming else None,
        None if header is None else [column.name for column in features],
    )


def _is_remarks(column: Any) -> bool:
    titled = str(column.name).casefold() in _REMARK_TITLES
    return titled and not all(map(_MEANT_AS_NUMBER.fullmatch, column[column != ""]))


def _counts(sheet: Sheet, column: Any) -> np.ndarray:
    return sheet.numbers(column, counts=True, hint="; counts are needed, and not shares")


def _feature(sheet: Sheet, column: Any) -> np.ndarray:
    column = column.str.casefold().map(_TRUTHS).fillna(column).astype(str)
    sheet.require(
        ~column.str.match(r"[^\W\d]") | column.map(_MEANT_AS_NUMBER.fullmatch).notna(),
        column,
        "is not a number, true or false; give each category a column of 0 and 1, or head the "
        "column 'note' to leave it out",
    )
    return sheet.numbers(column)


def _separator(text: str) -> str:
    """The first one that splits most lines. Commas come late, as they may be decimal marks."""
    lines = [line.strip(" ") for line in top_lines(text) if line.strip()]
    for separator in (*SEPARATORS, " "):
        if 2 * sum(len(next(records(line, separator))) > 1 for line in lines) >= max(len(lines), 1):
            return separator
    return ","


def _header(sheet: Sheet) -> int | None:
    """The first row that spans the table, if it holds no numbers. Titles are narrower."""
    filled = sheet.cells != ""
    width = filled.sum(axis=1).mode().max()
    for row, *cells in sheet.cells.iloc[:TOP_ROWS].itertuples():
        # pandas leaves the corner empty, and numbers the columns from 0.
        numbered = cells[1:] == [str(i) for i in range(len(cells) - 1)]
        titled = cells[0] != "" and filled.loc[row].sum() >= width
        if cells[0].casefold() in _NAME_TITLES and (numbered or titled):
            return int(row)
        if filled.loc[row].sum() + (cells[0] == "") >= width:
            numeric = any(map(_MEANT_AS_NUMBER.fullmatch, cells))
            above = sheet.cells.loc[:row].to_numpy().ravel()
            if numeric or (len(sheet.cells) > 1 and any(map(re.compile(NUMBER).fullmatch, above))):
                return None
            return int(row)
    return None


def _refuse_numbered_header(sheet: Sheet) -> None:
    first, rest = sheet.cells.iloc[0], sheet.cells.iloc[1:].to_numpy().ravel()
    numbered = first.tolist() == [str(i) for i in range(len(first))]
    if numbered and len(rest) and all("." in cell for cell in rest):
        sheet.source.refuse(
            "may number the columns or be data; delete it, or write its first number as 0.0",
            first.name,
        )
