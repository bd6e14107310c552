"""All the checks of a table or of a log, in the order in which they depend on each other."""

import argparse
from typing import Any

import numpy as np
from scipy.special import betainc

from jaxbandits.advice.model_checks import LEVEL, Doubt, about_rewards
from jaxbandits.cli.checks import groups, rows, sums
from jaxbandits.cli.checks.columns import Context, Side
from jaxbandits.cli.checks.drift import Drift, about_drift, about_split_within
from jaxbandits.cli.checks.residuals import Residuals
from jaxbandits.cli.reading.cells import Sheet
from jaxbandits.cli.reading.counts import CountColumns, Counts
from jaxbandits.cli.reading.logs import Log, LogChunk
from jaxbandits.cli.reading.summaries import std_column
from jaxbandits.families import Family
from jaxbandits.families.shared.rewards import Rewards

_MOST_LISTED = 10


def review_table(
    arguments: argparse.Namespace,
    sheet: Sheet,
    files: np.ndarray,
    counts: Counts,
    noise: Any,
    periods: np.ndarray | None = None,
) -> tuple[list[Doubt], Context]:
    """`noise` is the family, or else what each arm's variance is at most."""
    columns, context = CountColumns.of(arguments), Context(arguments)
    context.periods = periods
    outcome, (arms, trials, _) = columns.outcomes(sheet), counts.rows
    if not arguments.no_sums:
        refuse_table_sums(sheet, columns, counts, files)
    context.add(sheet, _used(sheet, columns), files)
    means = counts.totals / counts.trials.clip(1)
    family: Any = noise if isinstance(noise, Family) else None
    with np.errstate(all="ignore"):
        moments = (family.variance(means), family.kurtosis_bound(means)) if family else (noise, 0)
    residuals = Residuals.of_totals(rows.on_time(counts.rows), means, *moments)
    groups.refuse_metrics(sheet.source, context, residuals, outcome.title)
    found = _about_pending(counts.names, np.bincount(arms, outcome.unknown()))
    if arguments.rows != "running" and files.any():
        found += rows.about_copies(sheet, files, trials)
    if getattr(arguments, "unit_column", None):
        return found, context
    drift = _drift(context, residuals)
    if not context.times() and not drift.doubts:
        turns = rows.turns(arms, len(means))
        drift = about_drift("each arm's rows", turns, residuals, dated=False)._replace(periods=None)
        drift = drift._replace(doubts=[doubt for doubt in drift.doubts if doubt.plain])
    found += drift.doubts + groups.about_units(context, residuals, single=trials.max() == 1)
    return found + rows.about_rows(counts.rows, family, arguments.rows, drift.periods), context


def refuse_table_sums(sheet: Sheet, columns: CountColumns, counts: Counts, files: Any) -> None:
    rounding = sums.rounding_of(columns.outcomes(sheet))
    rounding *= (counts.rows.totals % 1).any() if columns.are_in(sheet) else counts.rows.trials
    labels = [sheet.column(columns.arm), *sheet.others(_used(sheet, columns))]
    variances = None
    if not columns.are_in(sheet) and (found := std_column(sheet)):
        variances, given = np.zeros(len(files)), ~found[0].unknown()
        variances[given] = found[0].take(given).numbers() ** (1 if found[1] else 2)
    sums.refuse_sums(labels, counts.rows, files, rounding, variances)


def _used(sheet: Sheet, columns: CountColumns) -> list[str]:
    return columns.titles + [found[0].title for found in [std_column(sheet)] if found]


def review_chunk(arguments: argparse.Namespace, context: Context, chunk: LogChunk) -> None:
    paired = len(arguments.column_per_arm or ()) > 1
    labels = context.add(chunk.sheet, chunk.used, chunk.file, paired=paired)
    if len(chunk.values) and not arguments.no_sums:
        sums.refuse_log_sums([chunk.arms, *labels], chunk.values, chunk.counts)


def review_log(
    arguments: argparse.Namespace, log: Log, context: Context, family: Family
) -> tuple[list[Doubt], Rewards, Rewards]:
    """It returns the rewards merged, and by row. With `--unit-column`, they are the units'."""
    rewards, merged = log.rewards, _merged(log.rewards)
    residuals = Residuals.of_rewards(rewards, merged)
    groups.refuse_metrics(log.source, context, residuals, arguments.reward_column or "")
    found = _about_pending(log.names, log.pending)
    only_events = family.is_binary or log.pending.sum() > merged.counts.sum()
    if found and only_events and len(merged.values) and merged.values.all():
        note = "No outcome is 0, so an empty cell may stand for one. If it does, write 0 there."
        found.append(Doubt(note))
    if arguments.unit_column is not None:
        rewards = groups.by_unit(log.source, context, arguments.unit_column, rewards)
        residuals = Residuals.of_rewards(rewards, merged := _merged(rewards))
    doubts, periods = _drift(context, residuals)
    found += doubts + groups.about_units(context, residuals, single=True)
    if periods is None:
        return found + about_rewards(log.names, merged, family, rows.OPTIONS), merged, rewards
    return found + about_rewards(log.names, rewards, family, rows.OPTIONS, periods), merged, rewards


def _merged(rewards: Rewards) -> Rewards:
    """With one entry for all of an arm's equal rewards, if many are."""
    import pandas as pd

    arms, values, counts, size = rewards
    if len(values) < 10_000 or len(np.unique(values[:100_000])) > len(values[:100_000]) / 2:
        return Rewards(arms, values, counts.astype(float), size)
    places, distinct = pd.factorize(values, size_hint=1000)
    places, pairs = pd.factorize(places * size + arms, size_hint=1000)
    return Rewards(pairs % size, distinct[pairs // size], np.bincount(places, counts), size)


def _drift(context: Context, residuals: Residuals) -> Drift:
    def over(side: Side) -> Drift:
        return about_drift(
            side.title, context.keys(side), residuals, dated=side is not context.files
        )

    if context.periods is not None:
        periods, finer = context.periods[context.chosen], context.having("time")
        checks = (
            about_split_within(side.title, context.keys(side), periods, residuals)
            for side in finer
            if side is not context.times()[0]
        )
        return Drift(next(filter(None, checks), []), periods)
    several = any(len(keys) > 1 for _, keys, _ in context.files.parts)
    found = list(map(over, context.times() + [context.files] * several))
    failed = [drift for drift in found if any(doubt.plain for doubt in drift.doubts)]
    excused = [drift for drift in found if drift.periods is not None]
    return next(iter(failed + excused + [x for x in found if x.doubts]), Drift([]))


def _about_pending(names: list[str], pending: np.ndarray) -> list[Doubt]:
    listed = [f"{pending[arm]:,.0f} of {names[arm]!r}" for arm in np.flatnonzero(pending)]
    more = f", and some of {len(listed) - _MOST_LISTED:,} more" * (len(listed) > _MOST_LISTED)
    note = f"Rows with no outcome yet are left out: {', '.join(listed[:_MOST_LISTED])}{more}."
    return [Doubt(note, plain=False)] if listed else []


def about_split(names: list[str], assigned: np.ndarray, shares: np.ndarray) -> list[Doubt]:
    """The exact binomial test of each arm's share of the trials."""
    total = assigned.sum()
    more = np.where(assigned > 0, betainc(assigned.clip(1), total - assigned + 1, shares), 1)
    fewer = betainc((total - assigned).clip(1), assigned + 1, 1 - shares)
    chances = np.minimum(more, np.where(assigned < total, fewer, 1))
    if 2 * (len(names) if len(names) > 2 else 1) * chances.min() >= LEVEL:
        return []
    arm = chances.argmin()
    note = (
        f"Arm {names[arm]!r} has {assigned[arm]:,.0f} of {total:,.0f} trials, where the planned "
        f"split would give it about {total * shares[arm]:,.0f}. Chance does not explain that: look "
        "for a fault in how trials are assigned or logged, and decide only once it is mended."
    )
    return [Doubt(note)]
