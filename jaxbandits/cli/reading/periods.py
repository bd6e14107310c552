"""The periods within which rewards are paired: their order in time, and which of them are over."""

import argparse
import itertools
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbandits.advice.model_checks import Doubt
from jaxbandits.cli.reading.cells import Sheet, folded
from jaxbandits.cli.reading.counts import CountColumns, Rows, known_rows
from jaxbandits.cli.reading.labels import RowLabels
from jaxbandits.cli.reading.source import Source

_MOST_PERIODS = 20_000
_DATES = "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"
_HOURS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_COARSER = "Give a column of days or batches, each with one split, and not of single moments"


class Calendar(NamedTuple):
    names: list[str]  # in the order of time
    places: np.ndarray  # of each row that has an outcome
    whole: int
    notes: list[Doubt]


def calendar_of_log(arguments: argparse.Namespace, source: Source, labels: RowLabels) -> Calendar:
    arms, places, _ = labels.scored
    return _calendar(arguments, source, labels, arms, places, labels.waiting[1])


def calendar_of_table(arguments: argparse.Namespace, table: Sheet, rows: Rows) -> Calendar:
    labels = RowLabels(arguments.period_column)
    places, outcomes = labels.of(table), (columns := CountColumns.of(arguments)).outcomes(table)
    late = "is more than its row's trials; to pair them, count outcomes in the row of their trials"
    outcomes.require(rows.totals <= rows.trials, late)
    waiting = places[outcomes.unknown()]
    found = _calendar(arguments, table.source, labels, rows.arms, places, waiting)
    if arguments.rows == "running":
        trials, _ = known_rows(sizes := table.column(columns.trials), outcomes)
        most = np.zeros((rows.arms.max() + 1, len(found.names) + 1))  # of the period before
        np.maximum.at(most, (rows.arms, found.places + 1), trials)
        grown = trials >= np.maximum.accumulate(most, 1)[rows.arms, found.places]
        sizes.require(grown | (trials == 0), "is no running total: an earlier period has more")
        # After a gap, what a row adds is from several periods.
        present = np.zeros(most.shape, bool)
        present[rows.arms, found.places + 1] = present[:, 0] = True
        gap = "follows a period with no row of this arm, which running totals need to be paired"
        outcomes.require(present[rows.arms, found.places] | (rows.trials == 0), gap)
    return found


def _calendar(
    arguments: argparse.Namespace,
    source: Source,
    labels: RowLabels,
    arms: np.ndarray,
    places: np.ndarray,
    waiting: np.ndarray,
) -> Calendar:
    texts, title = list(labels.places), labels.title
    if len(texts) > _MOST_PERIODS:
        source.refuse(f"its column {title!r} has over {_MOST_PERIODS:,} periods. {_COARSER}")
    readings = [np.unique(keys, return_index=True, return_inverse=True) for keys in _times(texts)]
    if not readings or any((other[2] != readings[0][2]).any() for other in readings):
        source.refuse(
            f"its periods {', '.join(repr(x[:30]) for x in texts[:4])} cannot be put in the order "
            f"of time; write the column {title!r} as numbers, or as dates such as 2026-05-04"
        )
    _, firsts, ranks = readings[0]
    names, places, notes = [texts[first] for first in firsts], ranks[places], []
    whole = int(ranks[waiting].min(initial=len(names) - (not arguments.whole_periods)))
    if whole in ranks[waiting]:
        notes.append(
            f"The period {names[whole]!r} has rows with no outcome yet, so it is left out, with "
            "all after it. Fill them in, or delete those that will never have one."
        )
    elif whole < len(names):
        notes.append(
            f"The last period, {names[whole]!r}, may not be over, so it is left out. If no row "
            "will be added to it, give --whole-periods."
        )
    some_arm = np.zeros(len(names), int)
    some_arm[places] = arms
    if 2 * (shared := len(np.unique(places[arms != some_arm[places]]))) < len(names):
        notes.append(f"Only {shared:,} of {len(names):,} periods have two arms. {_COARSER}.")
    return Calendar(names, places, whole, [Doubt(note, plain=False) for note in notes])


def _times(texts: list[str]) -> Iterator[np.ndarray]:
    """Keys in the order of time, for each way in which all the texts can be read."""
    import pandas as pd

    def dates(cells: list[str], form: str) -> Iterator[np.ndarray]:
        with warnings.catch_warnings(action="ignore"):  # of unknown time zones
            found = pd.to_datetime(cells, errors="coerce", format=form, utc=True)
        if not found.hasnans:
            yield found.tz_localize(None).to_numpy()

    if np.isfinite(numbers := pd.to_numeric(np.array(texts, object), errors="coerce")).all():
        yield numbers
    elif all(re.match(r"\d{4}[-/.]\d\d?[-/.]\d", x) for x in texts):
        yield from dates(texts, "ISO8601")
    elif all(re.match(r"\d\d?[-/.]\d\d?[-/.]\d", x) for x in texts):
        cells = [re.sub("[-.]", "/", text) for text in texts]
        for date, hour in itertools.product(_DATES, _HOURS):
            yield from dates(cells, date + hour)
    elif len({re.sub(r"\d+", "0", folded(text)) for text in texts}) == 1:
        # Such as week 3 or 2026-W03. Of several numbers, only a year says which counts most.
        parts = np.array([re.findall(r"\d+", text) for text in texts], float)
        if parts.size and parts[:, -1].min() > 1900:
            parts = np.roll(parts, 1, 1)
        if (parts != parts[0]).any(0).sum() <= 1 or parts[:, 0].min() > 1900:
            yield np.unique(np.c_[parts, np.zeros(len(texts))], axis=0, return_inverse=True)[1]
    elif all(re.search(r"[^\W\d]{3}.*\d{4}|\d-[^\W\d]{3}-\d", x) for x in texts):
        yield from dates(texts, "mixed")
