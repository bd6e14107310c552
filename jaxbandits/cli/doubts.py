"""Checks of the model that need a table's rows."""

from typing import Any

import numpy as np

from jaxbandits.advice.model_checks import Doubt, Spelling, about_spread
from jaxbandits.cli.tables import Rows

OPTIONS = Spelling("--bounds LOW HIGH", "--family gaussian", "--std", "leave out --arms")
# Fewer rises than this are common in a log of batches.
_PLAIN_RISES = 4


def about_rows(rows: Rows, family: Any, declared: str | None) -> list[Doubt]:
    """`declared` is what `--rows` says they are, if it was given."""
    batches = _with_late_outcomes(rows)
    count = max(np.size(getattr(family, "std", 0)), rows.arms.max() + 1)
    spread = about_spread(*batches, np.ones(len(batches.arms)), count, family, OPTIONS)
    return ([] if declared else about_order(rows, family)) + spread


def about_order(rows: Rows, family: Any) -> list[Doubt]:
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
            return [Doubt(note, bool(rises >= _PLAIN_RISES))]
    return []


def _with_late_outcomes(rows: Rows) -> Rows:
    """The rows that have trials, each with the totals of the rows without any that follow it."""
    arms, trials, totals = rows.take(np.argsort(rows.arms, kind="stable"))
    starts = np.flatnonzero((trials > 0) | (np.diff(arms, prepend=-1) > 0))
    return Rows(arms[starts], trials[starts], np.add.reduceat(totals, starts)).take(
        trials[starts] > 0
    )
