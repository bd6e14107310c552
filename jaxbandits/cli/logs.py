"""Logs with one row for each observation. pandas reads them, a chunk at a time."""

import argparse
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandits.advice.summary import Rewards
from jaxbandits.cli.selection import Selection, sources_from
from jaxbandits.cli.sheet import Sheet, Source, printable
from jaxbandits.cli.tables import OTHER_REWARDS, Table, arms_in
from jaxbandits.families import Family
from jaxbandits.families.bounded import InRange

_CHUNK_ROWS, _MOST_ARMS = 250_000, 100_000
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def add_log_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("logs with a row for each observation")
    group.add_argument("--reward-column", metavar="NAME", help="numbers, true/false or yes/no")
    group.add_argument("--count-column", metavar="NAME", help="how many times a row counts")
    group.add_argument("--separator", metavar="MARK", help="such as ';' or tab (default: ',')")
    group.add_argument(
        "--where",
        action="append",
        metavar="COLUMN=VALUE",
        help="read only these rows; it can be repeated",
    )


def read_logs(
    arguments: argparse.Namespace, paths: Sequence[str], family: Family
) -> tuple[list[str], Rewards]:
    """The arms in order of first appearance, and their rewards, all of which the family allows."""
    selection, parts = Selection(arguments), []
    places: dict[str, int] = {}
    for source in sources_from(arguments, paths):
        for table in _chunks(source, arguments):
            kept = selection.rows_of(table)
            arms, values = (table.column(x)[kept] for x in _required(arguments)[:2])
            if not kept.any():
                continue
            counts = np.ones(len(arms))
            if arguments.count_column is not None:
                cells, spread = _distinct(table.column(arguments.count_column)[kept])
                counts = table.sheet.numbers(cells, counts=True)[spread]
            parts.append(
                (_arms(table.sheet, arms, places), _rewards(table.sheet, values, family), counts)
            )
    selection.require_matches(source, bool(parts))
    arms, values, counts = map(np.concatenate, zip(*parts, strict=True))
    if counts.sum() >= 2**53:
        source.refuse("its counts add up to a number that is too large")
    return list(places), Rewards(
        arms[counts > 0], values[counts > 0], counts[counts > 0], len(places)
    )


def _required(arguments: argparse.Namespace) -> list[str]:
    names = arguments.arm_column, arguments.reward_column, arguments.count_column
    return [name for name in names if name is not None]


def _chunks(source: Source, arguments: argparse.Namespace) -> Iterator[Table]:
    """The rows below the header that are not empty, as text, by their number in a spreadsheet."""
    import pandas as pd

    separator = {None: ",", "tab": "\t", "\\t": "\t"}.get(arguments.separator, arguments.separator)
    if len(separator) != 1:
        raise ValueError(f"--separator must be one character, or the word tab; got {separator!r}")
    options = {"sep": separator, "encoding": source.encoding, "skipinitialspace": True}
    options |= {"header": None, "dtype": object, "na_filter": False}
    # An absolute path is never taken for an address. It is read twice, which a pipe cannot be.
    path, seen_header = Path(source.path).absolute(), False
    if path.exists() and not path.is_file():
        source.refuse("is not a regular file")
    with source.reading(), _parsing(source):
        titles = [title.strip() for title in pd.read_csv(path, nrows=1, **options).iloc[0]]
        _require_columns(Table(Sheet(source, pd.DataFrame(columns=titles), None)), arguments)
        # pandas can drop the surplus cells of a row in silence, so they get a column of their own.
        options |= {"names": range(len(titles) + 1), "skip_blank_lines": False}
        with pd.read_csv(path, chunksize=_CHUNK_ROWS, low_memory=False, **options) as reader:
            for cells in reader:
                cells.index += 1
                cells = cells[(cells.to_numpy() != "").any(axis=1)]
                if not seen_header and len(cells):
                    cells, seen_header = cells.iloc[1:], True
                sheet = Sheet(source, cells.iloc[:, :-1].set_axis(titles, axis=1), None)
                surplus = cells.iloc[:, -1]
                problem = f"is past the header's last; put quotes around a cell with {separator!r}"
                sheet.require(surplus == "", surplus.rename("the cell"), problem)
                yield Table(sheet)


@contextlib.contextmanager
def _parsing(source: Source) -> Iterator[None]:
    import pandas as pd

    try:
        yield
    except pd.errors.EmptyDataError:
        source.refuse("is empty")
    except pd.errors.ParserError as error:
        cause = printable(str(error).rpartition("error: ")[2].strip())
        source.refuse(f"has a row with too many cells, or a quotation mark left open ({cause})")


def _require_columns(header: Table, arguments: argparse.Namespace) -> None:
    for name in _required(arguments):
        if not header.has(name):
            titles = ", ".join(map(repr, header.sheet.cells.columns))[:200]
            header.sheet.source.refuse(
                f"has no column {name!r}; its first line has {titles}. The header must come "
                "first; see also --arm-column and --separator"
            )


def _distinct(column: Any) -> tuple[Any, np.ndarray]:
    """The first cell with each text, and the place among those of every cell."""
    places, _ = column.factorize()
    firsts = np.diff(np.maximum.accumulate(places), prepend=-1) > 0
    return column[firsts].str.strip(), places


def _arms(sheet: Sheet, column: Any, places: dict[str, int]) -> np.ndarray:
    """New names are added to `places`."""
    import pandas as pd

    cells, spread = _distinct(column)
    if max(len(cells), len(places)) > _MOST_ARMS:
        sheet.source.refuse(f"has over {_MOST_ARMS:,} arms; is --arm-column right?")
    problem = 'spans several rows; add the missing quotation mark (")'
    sheet.require(~cells.str.contains("\n", regex=False), cells, problem)
    sheet.names(cells)
    names, own = arms_in(
        sheet, pd.concat([pd.Series(list(places), name=cells.name, dtype=object), cells])
    )
    places.update(zip(names, range(len(names)), strict=True))
    return own[-len(cells) :][spread]


def _rewards(sheet: Sheet, column: Any, family: Family) -> np.ndarray:
    import pandas as pd

    cells, spread = _distinct(column)
    # Millions of different amounts are quick only if pandas can read them all as they are.
    if sheet.source.decimal != "," and np.isfinite(pd.to_numeric(cells, errors="coerce")).all():
        values = cells.to_numpy().astype(float)
    else:
        blank = cells == ""
        if blank.any():
            cause = "is missing; write 0 if that is meant, or leave the row out until it is known"
            sheet.source.refuse(f"{printable(cells.name)} {cause}", blank.idxmax())
        values = sheet.numbers(cells.str.casefold().map(_TRUTHS).fillna(cells).astype(str))
    problem = f"is impossible for {type(family).__name__} rewards{OTHER_REWARDS}"
    if isinstance(family, InRange):
        problem = f"is outside the bounds {family.lowest:g} and {family.highest:g}"
    sheet.require(family.in_support(values), cells, problem)
    return values[spread]
