"""Checks of the model that need a table's rows."""

from typing import Any

import numpy as np

from jaxbandits.advice.model_checks import Doubt, Spelling, about_spread
from jaxbandits.cli.reading.cells import Sheet
from jaxbandits.cli.reading.counts import Rows
from jaxbandits.families import Family, Gaussian

OPTIONS = Spelling("--bounds LOW HIGH", "--family gaussian", "--std", "leave out --arms")
# Fewer rises than this are common in a log of batches.
_PLAIN_RISES = 4
_LARGE_BATCH = 30


def about_rows(
    rows: Rows, family: Family, declared: str | None, periods: Any = None
) -> list[Doubt]:
    """`declared` is what `--rows` says they are. With no `family`, any spread will do."""
    found = [] if declared else _about_order(rows, family or Gaussian())
    if not family:
        return found
    batches, places = _with_late_outcomes(rows)
    count = max(np.size(getattr(family, "std", 0)), rows.arms.max() + 1)
    within = 0 if periods is None else periods[places]
    return found + about_spread(*batches, np.ones(len(places)), count, family, OPTIONS, within)


def about_copies(sheet: Sheet, files: np.ndarray, trials: np.ndarray) -> list[Doubt]:
    """Exports that overlap. Of small batches, or of a single one, two can be equal by chance."""
    cells = sheet.cells.set_axis(range(len(sheet.titles)), axis=1)
    again = cells.duplicated() & ~cells.assign(file=files).duplicated() & (trials >= _LARGE_BATCH)
    if (count := again.sum()) < 2 or 2 * count < np.bincount(files)[np.unique(files)].min() + 2:
        return []
    note = (
        f"Row {again.idxmax()} and {count - 1:,} more are in an earlier file too. Give each once."
    )
    return [Doubt(note)]


def on_time(rows: Rows) -> Rows:
    """With each late outcome moved to the last row of its arm that had trials."""
    (_, _, joined), places = _with_late_outcomes(rows)
    totals = np.zeros(len(rows.totals))
    totals[places] = joined
    return rows._replace(totals=totals)


def turns(arms: np.ndarray, count: int) -> np.ndarray:
    """With no times given, the n-th rows of all arms are one period, if each has as many."""
    if np.ptp(np.bincount(arms)):
        return np.zeros(len(arms))
    return np.argsort(arms, kind="stable").argsort() % (len(arms) / count)


def _about_order(rows: Rows, family: Family) -> list[Doubt]:
    rows = rows.take((rows.trials > 0) | (rows.totals != 0))
    for ordered in (rows, rows.take(np.arange(len(rows.arms))[::-1])):  # the newest may be first
        arms, trials, totals = ordered.take(np.argsort(ordered.arms, kind="stable")).steps()
        later = np.diff(arms, prepend=-1) == 0
        trials, totals = trials[later], totals[later]
        rises = np.count_nonzero(trials)
        # A total may grow alone as late outcomes come in. If most do, these are equal batches.
        growing = rises > np.count_nonzero(totals[trials == 0])
        if growing and (trials >= 0).all() and (totals >= family.lowest).all():
            note = (
                "Each arm's rows only grow, as running totals do, but they were added up. Give "
                "--rows running if they are running totals, or --rows batches if not."
            )
            return [Doubt(note, bool(rises >= _PLAIN_RISES), {"rows": "running"})]
    return []


def _with_late_outcomes(rows: Rows) -> tuple[Rows, np.ndarray]:
    """The rows with trials, each with the totals of those after it with none, and their places."""
    arms, trials, totals = rows.take(order := np.argsort(rows.arms, kind="stable"))
    starts = np.flatnonzero((trials > 0) | (np.diff(arms, prepend=-1) > 0))
    joined = Rows(arms[starts], trials[starts], np.add.reduceat(totals, starts))
    kept = joined.trials > 0
    return joined.take(kept), order[starts][kept]
