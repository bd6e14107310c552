"""Which files, and which of their rows, make up one experiment."""

import argparse
import os
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandits.cli.bandits import source_from
from jaxbandits.cli.sheet import Sheet, Source
from jaxbandits.cli.tables import CountColumns, Table, find_counts, folded


def sources_from(arguments: argparse.Namespace, paths: Sequence[str]) -> list[Source]:
    sources: dict[str, Source] = {}
    for path in paths:
        source = source_from(arguments, path)
        if sources.setdefault(os.path.realpath(path), source) is not source:
            source.refuse("is given twice, so its rows would count twice")
    return list(sources.values())


def conditions_from(arguments: argparse.Namespace) -> dict[str, set[str]]:
    """The values that `--where` allows in each column."""
    conditions: dict[str, set[str]] = {}
    for word in arguments.where or []:
        column, equals, value = unicodedata.normalize("NFC", word).partition("=")
        if not equals:
            raise ValueError(f"--where takes COLUMN=VALUE, got {word!r}")
        conditions.setdefault(folded(column), set()).add(value.strip())
    return conditions


class Selection:
    """Applies `--where`, and remembers which of its values were met."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.conditions = conditions_from(arguments)
        self.seen: dict[str, set[str]] = {column: set() for column in self.conditions}
        self.near_misses: set[str] = set()

    def rows_of(self, table: Table) -> np.ndarray:
        kept = np.ones(len(table.sheet.cells), bool)
        for column, allowed in self.conditions.items():
            places, values = table.column(column).factorize()
            values = values.str.strip().str.normalize("NFC")
            kept &= values.isin(allowed)[places]
            self.seen[column] |= {*values[:5], *values[values.isin(allowed)]}
            alike = values.map(folded).isin(set(map(folded, allowed))) & ~values.isin(allowed)
            self.near_misses |= {f"{column}={value[:40]!r}" for value in values[alike]}
        return kept

    def require_matches(self, source: Source, found: bool) -> None:
        if not found and not any(self.seen.values()):
            source.refuse("has no rows below its header")
        for column, allowed in self.conditions.items():
            for value in sorted(allowed - self.seen[column]):
                some = ", ".join(repr(x[:40]) for x in sorted(self.seen[column])[:5])
                source.refuse(f"has no row with {column}={value!r}; its values include {some}")
        if self.near_misses:
            source.refuse(
                f"has rows with {min(self.near_misses)}, which --where misses only by its "
                "spelling; give that value in another --where, or rename it"
            )
        if not found:
            source.refuse("has no row that meets every --where")


def find_table(arguments: argparse.Namespace, paths: Sequence[str], *layouts: Any) -> Table:
    """The chosen rows of all the files, which must then have the same columns."""
    import pandas as pd

    sources, selection = sources_from(arguments, paths), Selection(arguments)
    tables = [find_counts(source, CountColumns.of(arguments), *layouts) for source in sources]
    source, titles = sources[0], tables[0].sheet.cells.columns
    parts = [table.sheet.cells[selection.rows_of(table)] for table in tables]
    if len(tables) > 1:
        source = source_from(arguments, ", ".join(paths))
        for place, (table, part) in enumerate(zip(tables, parts, strict=True)):
            if sorted(map(folded, part.columns)) != sorted(map(folded, titles)):
                table.sheet.source.refuse(f"has other columns than {paths[0]}")
            table.sheet.names(table.column(arguments.arm_column))  # any file may end in a total
            own = pd.DataFrame({title: table.column(title)[part.index] for title in titles})
            parts[place] = own.rename(lambda row, path=paths[place]: f"{row} of {path}")
    cells = pd.concat(parts)
    selection.require_matches(source, len(cells) > 0)
    return Table(Sheet(source, cells, None))
