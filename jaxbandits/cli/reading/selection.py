"""Which files, and which of their rows, make up one experiment."""

import argparse
import dataclasses
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxbandits.cli.reading.cells import Sheet, folded
from jaxbandits.cli.reading.reader import Finder, chunks, whole
from jaxbandits.cli.reading.source import source_from


def conditions_from(arguments: argparse.Namespace) -> dict[str, set[str]]:
    """The values that `--where` allows in each column."""
    conditions: dict[str, set[str]] = {}
    for word in arguments.where or []:
        column, equals, value = unicodedata.normalize("NFC", word).partition("=")
        if not equals:
            raise ValueError(f"--where takes COLUMN=VALUE, got {word!r}")
        conditions.setdefault(folded(column), set()).add(value.strip())
    return conditions


def selected(
    arguments: argparse.Namespace,
    paths: Sequence[str],
    find: Finder,
    *,
    table: bool = False,
    may_be_empty: bool = False,
) -> Iterator[tuple[int, Sheet]]:
    """The rows that meet `--where`, in chunks, each with the place of its file."""
    conditions, found = conditions_from(arguments), False
    read: dict[str, int] = {}
    seen: dict[str, dict[str, None]] = {title: {} for title in conditions}
    stems = [Path(re.sub(r"\.(gz|bz2|xz|zip|zst)$", "", path)).stem for path in paths]
    stems = stems if len(set(map(folded, stems))) == len(paths) else list(paths)
    for place, path in enumerate(paths):
        if read.setdefault(os.path.realpath(path), place) != place:
            source_from(arguments, path).refuse("is given twice, so its rows would count twice")
    for place, path in enumerate(paths):
        source = source_from(arguments, path)
        for sheet in chunks(source, find, table=table):
            if getattr(arguments, "file_per_arm", False):
                if sheet.has(arguments.arm_column):
                    source.refuse(f"has a column {arguments.arm_column!r}, so drop --file-per-arm")
                sheet.cells[arguments.arm_column] = stems[place]
                if sheet.cells.empty:
                    source.refuse("has no rows below its header, and so its arm would be lost")
            kept = np.ones(len(sheet.cells), bool)
            for title, allowed in conditions.items():
                column = sheet.column(title).rewritten(lambda x: unicodedata.normalize("NFC", x))
                kept &= column.map(allowed.__contains__)
                near = set(map(folded, allowed))
                alike = [text for text in column.texts if folded(text) in near]
                seen[title] |= dict.fromkeys(column.texts[:5] + alike)
            if kept.any():
                found = True
                yield place, sheet.take(kept)
    if not found and not any(seen.values()):
        if may_be_empty:
            return
        source.refuse("has no rows below its header")
    for title, allowed in conditions.items():
        for value in sorted(allowed - set(seen[title])):
            some = ", ".join(repr(x[:40]) for x in list(seen[title])[:5])
            source.refuse(f"has no row with {title}={value!r}; its values include {some}")
        for value in sorted(set(seen[title]) - allowed):
            if folded(value) in map(folded, allowed):
                source.refuse(
                    f"has rows with {title}={value[:40]!r}, which --where misses only by its "
                    "spelling; give that value in another --where, or rename it"
                )
    if not found:
        source.refuse("has no row that meets every --where")


def read_table(
    arguments: argparse.Namespace, paths: Sequence[str], find: Finder
) -> tuple[Sheet, np.ndarray]:
    """The chosen rows of all the files, which must have the same columns, and the file of each."""
    parts: list[Sheet] = []
    files: list[np.ndarray] = []
    for place, sheet in selected(arguments, paths, find, table=True):
        if len(paths) > 1:
            cells = sheet.cells.rename(lambda row, path=paths[place]: f"{row} of {path}")
            titles = parts[0].titles if parts else sheet.titles
            if sorted(map(folded, sheet.titles)) != sorted(map(folded, titles)):
                sheet.source.refuse(f"has other columns than {paths[files[0][0]]}")
            order = np.argsort([folded(title) for title in sheet.titles], kind="stable")
            ranks = np.argsort([folded(title) for title in titles], kind="stable").argsort()
            cells = cells.iloc[:, order[ranks]].set_axis(titles, axis=1)
            source = dataclasses.replace(sheet.source, path=", ".join(paths))
            sheet = Sheet(source, cells, sheet.separator)
        parts.append(sheet)
        files.append(np.full(len(sheet.cells), place))
    return whole(parts), np.concatenate(files)
