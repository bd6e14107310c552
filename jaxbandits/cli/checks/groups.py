"""Rows that belong together: several of one unit, or those of different metrics."""

import re

import numpy as np

from jaxbandits.advice.model_checks import LEAST_RATIO, LEVEL, Doubt
from jaxbandits.cli.checks.columns import Context, Side
from jaxbandits.cli.checks.residuals import Cells, Residuals
from jaxbandits.cli.reading.cells import NUMBER, folded
from jaxbandits.cli.reading.source import Source
from jaxbandits.families.shared.rewards import Rewards

_FEW_KINDS, _MOST_METRICS, _MANY_UNITS = 4, 12, 20
# Repeats that could not raise the variance by more than this get only a note.
_SLIGHT_RATIO = 1.05
# What a table of several metrics calls its one column of numbers.
_ANY_VALUE = ("value", "val", "wert", "valeur", "valor")


def refuse_metrics(source: Source, context: Context, residuals: Residuals, outcome: str) -> None:
    """Under another heading, they show by coming in whole sets, each with a mean of its own."""
    for side in context.having("metric", "other"):
        few = all(len(keys) <= _MOST_METRICS for _, keys, _ in side.parts)
        numbered = any(re.fullmatch(NUMBER, x) for x in side.examples)
        if _is_flag(side) or (side.role == "other" and (numbered or not few)):
            continue
        keys = context.keys(side)
        if not (cells := residuals.by(keys, keys != 0)).groups.any():
            continue
        (chance, ratio), unevenness = residuals.between(cells), _unevenness(cells)
        explained = ratio * len(cells.arms) / cells.trials.sum()
        most = 1 if explained < 0.1 else 1.25 if folded(outcome) in _ANY_VALUE else 1.1
        in_sets = chance < LEVEL / 10 and unevenness <= most
        if side.role == "metric" or (in_sets and not _has_one_row_a_unit(context, residuals)):
            source.refuse(
                f"its column {side.title!r} seems to name different metrics, which cannot be "
                f"pooled. Choose one, as with --where {side.title}={side.examples[0][:40]}; or "
                "name the column in --period-column, --unit-column or --ignore-column"
            )


def _is_flag(side: Side) -> bool:
    return set(side.examples) <= {"0", "1", "0.0", "1.0"}


def _has_one_row_a_unit(context: Context, residuals: Residuals) -> bool:
    sides = [side for side in (*context.having("unit"), context.lines) if side.parts]
    keys = (context.keys(side) for side in sides)
    return any(residuals.by(own, own != 0).trials.max(initial=0) == 1 for own in keys)


def _unevenness(cells: Cells) -> float:
    """The largest ratio of two groups' trials within an arm, if each arm has every group."""
    sizes = np.bincount(cells.arms)
    if (sizes[sizes > 0] != len(np.unique(cells.groups))).any():
        return np.inf
    most = np.zeros(len(sizes))
    np.maximum.at(most, cells.arms, cells.trials)
    return (most[cells.arms] / cells.trials).max()


def about_units(context: Context, residuals: Residuals, *, single: bool) -> list[Doubt]:
    """Rows that are not `single` observations are each a group, so only a heading tells there."""
    repeats, pairs = [], []
    for side in [*context.having("unit", "other"), context.lines]:
        if not side.parts or not (single or side.role == "unit"):
            continue
        keys = context.keys(side)
        if residuals.trials.max(initial=0) <= 1 and _are_distinct(keys):
            continue
        if len((cells := residuals.by(keys, keys != 0)).arms):
            repeats += _about_repeats(side, cells, residuals)
            pairs += _about_pairs(side, cells) if side.role == "unit" or side.looks_like_ids else []
    return repeats + sorted(pairs, key=lambda doubt: not doubt.plain)[:1]


def _are_distinct(keys: np.ndarray) -> bool:
    keys = np.sort(keys)
    return not ((keys[1:] == keys[:-1]) & (keys[1:] != 0)).any()


def _about_repeats(side: Side, cells: Cells, residuals: Residuals) -> list[Doubt]:
    trials, units = cells.trials, np.count_nonzero(np.bincount(cells.groups))
    # What the variance of a mean is multiplied by, if a unit always gives the same reward.
    inflation = 1 + trials @ (trials - 1) / residuals.trials.sum(dtype=float)
    worded = _is_flag(side) or not re.search(r"\d|@", "".join(side.examples))
    if units == 1 or (worded and side.examples and units <= max(len(residuals.means), _FEW_KINDS)):
        return []  # such as a customer who is new or returning
    if side.role != "unit":
        # A trait, such as a country, is met in every arm and in chance numbers. A unit is not.
        nested = len(trials) == units > len(np.unique(cells.arms))
        many_ids = units >= _MANY_UNITS and side.looks_like_ids
        many_ids &= 3 * np.bincount(cells.groups, trials).max() < trials.sum()  # else a filler
        chance, ratio = residuals.between(cells)
        alike = (chance < LEVEL / 10 and ratio > LEAST_RATIO) or not residuals.deviations.any()
        grouped = nested or many_ids or (units > 1 and _unevenness(cells) == 1)
        if inflation <= _SLIGHT_RATIO or not ((alike and grouped) or (nested and many_ids)):
            return []
    if inflation == 1:
        return []
    note = (
        f"The column {side.title!r} repeats: {trials.sum():,.0f} observations come from "
        f"{units:,} of its values, and those of one unit are not independent. Give --unit-column "
        f"{side.title} to count each unit once, or --ignore-column if it names no units."
    )
    return [Doubt(note, bool(inflation > _SLIGHT_RATIO))]


def _about_pairs(side: Side, cells: Cells) -> list[Doubt]:
    """Units that serve several arms make a difference noisier if their rewards are opposed."""
    products, pairs = (
        (np.bincount(cells.groups, x) ** 2).sum() - x @ x for x in (cells.sums, cells.trials)
    )
    if not pairs or cells.trials.mean() > _SLIGHT_RATIO:
        return []
    shared = f"The arms share units, by {side.title}"
    if products < min(-3.3 * np.sqrt(2 * pairs), (1 - _SLIGHT_RATIO) * pairs):
        note = (
            f"{shared}, and one does well where another does badly, so the evidence is overstated. "
            "Keep one arm's outcome for each unit, chosen at random."
        )
        return [Doubt(note)]
    note = (
        f"{shared}. The guarantee assumes separate ones; where arms do well on the same units, the "
        "test is more cautious than it need be. --item-column compares them unit by unit."
    )
    return [Doubt(note, plain=False)] if side.role == "unit" else []


def by_unit(source: Source, context: Context, title: str, rewards: Rewards) -> Rewards:
    """Each unit's mean for each arm. From here on, the `context` has only its first row."""
    import pandas as pd

    side = context.sides.get(folded(title))
    keys = context.keys(side) if side else np.zeros(context.size, int)
    if blanks := np.count_nonzero((keys == 0) & (rewards.counts > 0)):
        source.refuse(f"{blanks:,} of its rows name no unit in the column {title!r}")
    rows = np.flatnonzero(rewards.counts > 0)
    if context.periods is not None:  # a unit had its arm by the split of its first period
        rows = rows[context.periods[rows].argsort(kind="stable")]
    arms, values, counts = (x[rows] for x in rewards[:3])
    units, pairs = pd.factorize(pd.factorize(keys[rows])[0] * rewards.num_arms + arms)
    pulls, totals, _ = Rewards(units, values, counts, len(pairs)).centred()
    context.chosen = rows[np.diff(np.maximum.accumulate(units), prepend=-1) > 0]
    means = (totals / pulls).clip(values.min(initial=np.inf), values.max(initial=-np.inf))
    return Rewards(pairs % rewards.num_arms, means, np.ones(len(pairs)), rewards.num_arms)
