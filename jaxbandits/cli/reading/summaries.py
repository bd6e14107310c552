"""Tables that give the size, the mean and the deviation of each arm's rewards."""

import re

import numpy as np

from jaxbandits.cli.reading.cells import Column, Sheet, folded
from jaxbandits.cli.reading.counts import Arms, CountColumns, Counts, Rows, known_rows
from jaxbandits.families.shared.rewards import Rewards

_STD_TITLE = re.compile(r"sd|std|std?dev|standarddeviation|sigma|σ|(?P<squared>var|variance)")


def read_means(sheet: Sheet, columns: CountColumns) -> Counts:
    """Rows of the same arm are pooled."""
    arms = Arms()
    places, sizes = arms.places(sheet.column(columns.arm)), sheet.column(columns.sizes_title(sheet))
    trials, means = known_rows(sizes, sheet.column("mean"))
    if trials.sum() >= 2**53:
        sheet.source.refuse("its rows add up to a number that is too large")
    pulls, totals, _ = Rewards(places, means, trials, len(arms.names)).centred()
    return Counts(arms.names, pulls.astype(np.int64), totals, Rows(places, trials, trials * means))


def latest_rows(sheet: Sheet, columns: CountColumns) -> np.ndarray:
    """The place of each arm's row with the most trials, in the order of the arms."""
    arms = Arms().places(sheet.column(columns.arm))
    trials, _ = known_rows(sheet.column(columns.sizes_title(sheet)), columns.outcomes(sheet))
    order = np.lexsort((trials, arms))
    return order[np.diff(arms[order], append=-1) != 0]


def std_column(sheet: Sheet) -> tuple[Column, bool] | None:
    """The cells of standard deviations, if any, and whether they hold their squares."""
    matches = {x: _STD_TITLE.fullmatch(re.sub("[ ._-]", "", folded(x))) for x in sheet.titles}
    if not (found := [(title, match["squared"]) for title, match in matches.items() if match]):
        return None
    title, squared = min(found, key=lambda pair: (folded(pair[0]) != "std", bool(pair[1])))
    return sheet.column(title), bool(squared)


def known_std(sheet: Sheet, arm_title: str | None = None) -> np.ndarray | None:
    """The standard deviation of each row, or of each arm, if a column has it."""
    if (found := std_column(sheet)) is None:
        return None
    column, squared = found
    arms = Arms().places(sheet.column(arm_title)) if arm_title else np.arange(len(sheet.cells))
    given = ~column.unknown()
    column.require(np.bincount(arms, given)[arms] > 0, "is missing")
    column, arms = column.take(given), arms[given]
    values = column.numbers()
    column.require(values > 0, "is not positive")
    own = values[np.unique(arms, return_index=True)[1]]
    problem = "differs from an earlier row of its arm; give the known value with --std"
    column.require(values == own[arms], problem)
    return np.sqrt(own) if squared else own


def squares_in(sheet: Sheet, counts: Counts) -> np.ndarray:
    """Each arm's sum of squared deviations, from those of its rows with the divisor n − 1."""
    arms, trials, totals = counts.rows
    if (found := std_column(sheet)) is None:
        sheet.source.refuse(
            "needs a column std for the variance to be estimated; or give --std or --bounds"
        )
    several = trials > 1  # one reward has no deviation
    column, squared = found[0].take(several), found[1]
    values = column.numbers()
    column.require(values >= 0, "is negative")
    if totals[trials == 0].any():
        sheet.source.refuse("has a total with no trials, whose deviation cannot be pooled")
    rows = Rewards(arms, totals / np.maximum(trials, 1), trials, len(counts.names))
    within = (trials[several] - 1) * (values if squared else values**2)
    return np.bincount(arms[several], within, rows.num_arms) + rows.sums(rows.centred()[2] ** 2)
