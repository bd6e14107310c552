"""Scores on shared items: a log or a wide table, the list of all items, and those under way."""

import argparse
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.advice.paired.tables import Table
from jaxbandits.cli.reading.cells import NUMBER, Sheet
from jaxbandits.cli.reading.counts import Arms
from jaxbandits.cli.reading.labels import RowLabels, names_in
from jaxbandits.cli.reading.logs import Log, LogChunk, read_logs
from jaxbandits.cli.reading.matrices import is_remarks
from jaxbandits.cli.reading.reader import Start, Tops, chunks, header_with, whole
from jaxbandits.cli.reading.selection import conditions_from
from jaxbandits.cli.reading.source import Source, source_from
from jaxbandits.cli.text import revived
from jaxbandits.families import Family

_MOST_CELLS = 50_000_000
_SCORE = re.compile(f"{NUMBER}|true|false|yes|no", re.IGNORECASE)


class Scores(NamedTuple):
    table: Table
    in_first_file: np.ndarray  # (K, N)
    epochs: np.ndarray  # (K, N), how many scores each cell has
    log: Log


def arm_columns(arguments: argparse.Namespace) -> list[str]:
    """In a wide table, every column that holds no remarks, and that no option speaks for."""
    sheet = next(_sheets(arguments, arguments.counts[0], [arguments.item_column], table=False))
    used = [arguments.item_column, *conditions_from(arguments), *(arguments.ignore_column or ())]
    used += filter(None, [arguments.count_column])
    columns = [column for column in sheet.others(used) if not is_remarks(column)]
    titles = [column.title for column in columns]
    if sheet.has(arguments.arm_column) or arguments.file_per_arm or not all(titles) or not titles:
        sheet.source.refuse(
            "give --reward-column to name its scores, or if each arm has a column, --column-per-arm"
        )
    for column in columns if arguments.success is None else ():
        if not column.map(_SCORE.fullmatch).any() and not column.unknown().all():
            problem = "is no score; if the column is no arm, give --ignore-column"
            column.require(column.unknown(), problem)
    return titles


def read_scores(
    arguments: argparse.Namespace, family: Family, watch: Callable[[LogChunk], None]
) -> Scores:
    paths, title, listed = arguments.counts, arguments.item_column, arguments.items
    labels = RowLabels(title)
    if listed is not None and os.path.realpath(listed) not in map(os.path.realpath, paths):
        labels = RowLabels(title, _all_items(arguments), f"is not in the list {listed}")
    arms = Arms(arguments.arm_names, revived)

    def look(chunk: LogChunk) -> None:
        labels.watch(chunk)
        watch(chunk)

    log = read_logs(arguments, paths, family, look, arms, may_be_empty=True)
    # An empty cell of a wide table has not been asked for, but a row of a log has.
    own = labels.waiting[:, : 0 if arguments.column_per_arm else None]
    waiting: list[Any] = [own[:2]]
    for path in arguments.pending or ():
        for sheet in _sheets(arguments, path, [title, arguments.arm_column]):
            waiting.append([arms.places(sheet.column(arguments.arm_column)), labels.of(sheet)])
    shape = len(arms.names), len(labels.places)
    if not shape[0]:
        raise ValueError("there are no scores yet, so name the arms with --arm-names")
    if shape[0] * shape[1] > _MOST_CELLS:
        raise ValueError(
            f"{shape[0]:,} arms and {shape[1]:,} items are over the limit of {_MOST_CELLS:,} cells"
        )

    rows, items, files = labels.scored
    epochs, totals, pending, first = np.zeros(shape), np.zeros(shape), *np.zeros((2, *shape), bool)
    np.add.at(epochs, (rows, items), log.rewards.counts)
    np.add.at(totals, (rows, items), log.rewards.counts * log.rewards.values)
    pending[tuple(np.concatenate(waiting, 1))] = True
    for some_arms, some_items, some_files in (rows, items, files), own:
        first[some_arms[some_files == 0], some_items[some_files == 0]] = True
    done = epochs >= (arguments.epochs or _usual_epochs(epochs, pending))
    scores = np.where(done, totals / epochs.clip(1), np.nan)
    pending = (pending | (epochs > 0)) & ~done
    table = Table(arms.names, list(labels.places), scores, pending, listed is not None)
    return Scores(table, first, epochs, log)


def _all_items(arguments: argparse.Namespace) -> list[str]:
    sheet = whole(_sheets(arguments, arguments.items, [arguments.item_column]))
    column = names_in(sheet.column(arguments.item_column))
    column.require_distinct("; give each item a name of its own")
    # In a single column, no missing cell gives away a line that is not a row, or one that is.
    column.require(column.map(lambda text: bool(text.strip("`"))), "is not an item")
    if len(sheet.titles) == 1 and "\n" not in "".join(column.texts):
        for line in re.findall(r"(?m)^#[^\s#].*", "".join(sheet.source.blocks())):
            if line.strip() not in column.texts:
                sheet.source.refuse(f"{line[:40]!r} may be a comment; if it is an item, quote it")
    return column.names()


def _usual_epochs(epochs: np.ndarray, pending: np.ndarray) -> np.ndarray:
    """How many scores finish a cell: as many as most of its arm's have, or if it waits, as any."""
    needed = np.ones(epochs.shape)
    for arm, own in enumerate(epochs):
        sizes, counts = np.unique(own[own > 0], return_counts=True)
        if len(sizes):
            needed[arm] = np.where(pending[arm], sizes[-1], sizes[counts == counts.max()][-1])
    return needed


def _sheets(
    arguments: argparse.Namespace, path: str, titles: list[str], table: bool = True
) -> Iterator[Sheet]:
    return chunks(source_from(arguments, path), functools.partial(_header, titles), table=table)


def _header(titles: list[str], source: Source, tops: Tops) -> Start:
    return header_with(tops, [titles]) or source.refuse(
        f"has no header with a column {' and a column '.join(map(repr, titles))}"
    )
