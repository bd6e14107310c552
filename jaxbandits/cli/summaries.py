"""Tables that give the size, the mean and the deviation of each arm's rewards."""

import argparse

import numpy as np

from jaxbandits.advice.summary import Rewards
from jaxbandits.cli.tables import CountColumns, Counts, Rows, Table, arms_in

_SIZES = "n", "count"


def layouts(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    return [(size, "mean") for size in (arguments.trials_column, *_SIZES)]


def has_totals(table: Table, columns: CountColumns) -> bool:
    return table.has(columns.trials) and any(map(table.has, columns.totals))


def read_means(table: Table, columns: CountColumns) -> Counts:
    """Rows of the same arm are pooled."""
    sheet = table.sheet
    names, arms = arms_in(sheet, table.column(columns.arm))
    sizes = table.column(next(filter(table.has, (columns.trials, *_SIZES)), columns.trials))
    trials, cells = sheet.numbers(sizes, counts=True), table.column("mean")
    if trials.sum() >= 2**53:
        sheet.source.refuse("its rows add up to a number that is too large")
    means = sheet.numbers(cells.mask((trials == 0) & (cells == ""), "0"))
    pulls, totals, _ = Rewards(arms, means, trials, len(names)).centred()
    return Counts(names, pulls.astype(np.int64), totals, Rows(arms, trials, trials * means))


def squares_in(table: Table, counts: Counts) -> np.ndarray:
    """Each arm's sum of squared deviations, from those of its rows with the divisor n − 1."""
    sheet, (arms, trials, totals) = table.sheet, counts.rows
    if (column := table.std_column()) is None:
        sheet.source.refuse(
            "needs a column std for the variance to be estimated; or give --std or --bounds"
        )
    cells, squared = column
    values = sheet.numbers(cells.mask(trials < 2, "0"))  # one reward has no deviation
    sheet.require(values >= 0, cells, "is negative")
    if totals[trials == 0].any():
        sheet.source.refuse("has a total with no trials, whose deviation cannot be pooled")
    rows = Rewards(arms, totals / np.maximum(trials, 1), trials, len(counts.names))
    within = np.maximum(trials - 1, 0) * (values if squared else values**2)
    return np.bincount(arms, within) + rows.sums(rows.centred()[2] ** 2)
