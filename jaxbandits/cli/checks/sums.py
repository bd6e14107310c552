"""Rows that are sums of other rows, known by their arithmetic."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy.special import gammainc

from jaxbandits.cli.reading.cells import Column
from jaxbandits.cli.reading.counts import Rows

_LABEL = re.compile(r"total|\bsum(?:me|a)?\b|\boverall\b|^all\b|gesamt|\bcombined\b", re.IGNORECASE)
# These need no arithmetic, which a total of different visitors would fail.
_PLAIN_LABEL = re.compile(
    r"(?:grand |sub[ -]?)?totals?:?|overall|gesamt|average|mean", re.IGNORECASE
)
_CONTROL = re.compile("control|placebo|baseline|holdout", re.IGNORECASE)
# How unlikely it must be that rows add up by chance: if most with the right trials do, and if not.
_UNLIKELY, _RARE = 0.2, 1e-5
_FEW_ROWS, _MOST_LABELS = 8, 6


class _Runs(NamedTuple):
    """Rows, each with two or more others that has as many trials."""

    places: np.ndarray
    lengths: np.ndarray
    equal: np.ndarray  # whether their totals agree too
    chances: np.ndarray  # of that, if the row is data


def refuse_sums(
    columns: Sequence[Column], rows: Rows, files: Any, rounding: Any = 0.0, variances: Any = None
) -> None:
    """A sum is of the rows beside it or of all, among those that share some labels with it.

    `columns` hold the arms, and then any labels. `rounding` is how far each total may be off.
    """
    live = np.flatnonzero(rows.trials > 0)
    if len(live) < 2:
        return
    own, named = rows.take(live), _is_named(columns, _LABEL.search)[live]
    for row in live[_is_named(columns, _PLAIN_LABEL.fullmatch)[live]]:
        if len(live) > 2 and 2 * rows.trials[row] > np.median(own.trials):
            _refuse(columns[0], row)
    slack = np.broadcast_to(rounding, len(rows.arms))[live]
    squares = np.nan if variances is None else variances[live] * (own.trials - 1)
    amounts = np.stack([own.trials, own.totals, slack, squares + own.totals**2 / own.trials], 1)
    # A control often has just the trials of all the other arms.
    possible = ~columns[0].map(lambda name: bool(_CONTROL.search(name)))[live] | (
        repeated := np.bincount(own.arms)[own.arms] > 1
    )

    def refuse(runs: _Runs, chosen: Any) -> None:
        if (chosen := chosen & runs.equal & possible[runs.places]).any():
            _refuse(columns[0], live[runs.places[chosen].min()])

    found = [runs for x in _groupings(columns, files) for runs in _runs(x[live], amounts)]
    if len(live) <= _FEW_ROWS and not repeated.any():
        found = [_subsets(amounts)]
    for runs in found:
        refuse(runs, named[runs.places])
        refuse(runs, ~repeated[runs.places] & (runs.lengths == len(live) - 1) & (runs.chances < 1))
        refuse(runs, gammainc(max(runs.equal.sum(), 1), 2 * runs.chances.sum()) < _RARE)
    runs = _Runs(*map(np.concatenate, zip(*found, strict=True)))
    places, firsts = np.unique(runs.places, return_index=True)
    matched = own.trials[np.unique(runs.places[runs.equal])]
    if 2 * len(matched) > len(places) and matched.min() >= 10:
        chance = gammainc(len(matched), runs.chances[firsts].sum())
        # Among many rows of few trials, some have the right trials by chance too.
        crowded = len(live) > _FEW_ROWS and matched.max() < 100 * len(live)
        refuse(runs, chance < (_UNLIKELY / 20 if crowded else _UNLIKELY))


def refuse_log_sums(columns: Sequence[Column], values: np.ndarray, counts: np.ndarray) -> None:
    """In a log, a sum's reward or its count is half of all that its group holds."""

    def halves(groups: np.ndarray, amounts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums, sizes = (np.bincount(groups, x)[groups] for x in (amounts, amounts != 0))
        return (abs(2 * amounts - sums) < 1e-6 * abs(amounts)) & (sizes > 2), sizes

    for column in columns:
        names_rows = 2 * len(column.texts) > len(values) > 2
        if names_rows and _PLAIN_LABEL.fullmatch(column.texts[column.places[-1]]):
            _refuse(column, -1)
    for groups in (0 * columns[0].places, columns[0].places) if np.ptp(values) > 1 else ():
        found, sizes = halves(groups, values)
        for row in np.flatnonzero(found)[abs(values[found]).argsort()[::-1][:10]]:
            second = np.sort(abs(values[groups == groups[row]]))[-2]
            if (sizes[row] > 10 and abs(values[row]) > 2 * second) or _is_named(
                columns, _LABEL.search
            )[row]:
                _refuse(columns[0], row)
    for groups in _groupings(columns, 0) if counts.max() > 1 else ():
        groups = _joined([groups, np.unique(values, return_inverse=True)[1]])
        found, sizes = halves(groups, counts)
        most = 2 * found.sum() > max(len(np.unique(groups[sizes > 2])), 2)
        if not (most and np.log(counts[found]).sum() > 5):
            found &= _is_named(columns, _LABEL.search)
        if found.any():
            _refuse(columns[0], found.argmax())


def _refuse(column: Column, place: Any) -> NoReturn:
    cause = "looks like a sum of other rows, which would count twice"
    column.source.refuse(f"{cause}; delete it, or give --no-sums if it is data", column.rows[place])


def _is_named(columns: Sequence[Column], matches: Any) -> np.ndarray:
    flags = [column.map(lambda text: bool(matches(text))) for column in columns]
    return np.any([own & ~own.all() for own in flags], axis=0)


def _groupings(columns: Sequence[Column], files: Any) -> Iterator[np.ndarray]:
    """All rows together; by each label; and by all labels but one."""
    size = len(columns[0].places)
    labels = [x.places for x in columns if 1 < len(x.texts) <= size / 2 + 1][:_MOST_LABELS]
    labels += [files] if np.ptp(files) else []
    yield np.zeros(size, int)
    yield from labels
    for left_out in range(len(labels) if len(labels) > 2 else 0):
        yield _joined(labels[:left_out] + labels[left_out + 1 :])


def _joined(labels: Sequence[np.ndarray]) -> np.ndarray:
    groups = labels[0]
    for own in labels[1:]:
        groups = np.unique(groups * (own.max() + 1) + own, return_inverse=True)[1]
    return groups


def _runs(groups: np.ndarray, amounts: np.ndarray) -> Iterator[_Runs]:
    """Those that end just before a row, that start just after it, and that are all its group."""
    order, here = np.argsort(groups, kind="stable"), np.arange(len(groups))
    groups, amounts = groups[order], amounts[order]
    sums, trials = np.r_[0 * amounts[:1], amounts.cumsum(0)], amounts[:, 0]
    pulls = sums[:, 0].copy()
    first, last = (np.searchsorted(groups, groups, side) for side in ("left", "right"))
    before = np.searchsorted(pulls, pulls[:-1] - trials).clip(first)
    after = np.searchsorted(pulls, pulls[1:] + trials).clip(max=last)
    for starts, ends in (before, here + 1), (here, after), (first, last):  # with the row itself
        at = np.flatnonzero((pulls[ends] - pulls[starts] == 2 * trials) & (ends - starts > 2))
        parts = sums[ends[at]] - sums[starts[at]] - amounts[at]
        yield _compared(order[at], (ends - starts - 1)[at], amounts[at], parts)


def _subsets(amounts: np.ndarray) -> _Runs:
    """Of a few rows, any can make up another."""
    members = np.arange(2 ** len(amounts))[:, None] >> np.arange(len(amounts)) & 1
    members = members[members.sum(1) > 1]
    parts = members @ amounts
    chosen, places = np.nonzero((parts[:, :1] == amounts[:, 0]) & (members == 0))
    return _compared(places, members.sum(1)[chosen], amounts[places], parts[chosen])


def _compared(places: np.ndarray, lengths: np.ndarray, own: np.ndarray, parts: np.ndarray) -> _Runs:
    """`own` and `parts` have the trials, the total, its rounding, and any sum of squares."""
    size, both, allowed = own[:, 0], own[:, 1] + parts[:, 1], own[:, 2] + parts[:, 2]
    equal = abs(own - parts)[:, 1] <= allowed + 1e-12 * abs(both)
    ours, theirs = (x[:, 3] - x[:, 1] ** 2 / size for x in (own, parts))
    equal &= ~(abs(ours - theirs) > 0.25 * theirs)
    # Of the difference: as of counts, or for amounts, with a deviation as large as their mean.
    variance = np.minimum(np.minimum(abs(both), abs(2 * size - both)), 2 * size)
    variance = np.where(allowed > 0, both**2 / (2 * size), variance).clip(1e-300)
    chances = np.where(allowed > 0, 2 * allowed, 1) / np.sqrt(2 * np.pi * variance)
    return _Runs(places, lengths, equal, chances.clip(max=1))


def rounding_of(column: Column) -> float:
    """Half of the last decimal place that any cell shows."""
    decimals = (re.search(r"[.,](\d+)$", text) for text in column.texts[:1000])
    return 0.5 * 10.0 ** -max((len(found[1]) for found in decimals if found), default=0)
