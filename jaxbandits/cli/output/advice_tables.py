"""The tables of `advise`: the arms, their differences, and the next split."""

import math
from typing import Any

import numpy as np

from jaxbandits.advice.decision import Advice
from jaxbandits.cli.options.results import Experiment
from jaxbandits.cli.text import printable, table

_MOST_SHOWN = 20


def shown(experiment: Experiment, advice: Advice, *, lowest: bool) -> tuple[np.ndarray, np.ndarray]:
    """The arms and answers to show: all in the file's order, or else those that matter most."""
    means = np.nan_to_num(-advice.means if lowest else advice.means, nan=-np.inf)
    answers, arms = np.arange(len(means)), np.arange(len(advice.weights))
    if len(answers) > _MOST_SHOWN:
        answers = np.lexsort((-means, ~np.isin(answers, advice.answer)))[:_MOST_SHOWN]
    if len(arms) > _MOST_SHOWN:
        arms = np.argsort(-advice.weights, kind="stable")[:_MOST_SHOWN]
    if experiment.answer_names is not experiment.counts.names:
        return arms, answers
    if len(means) > _MOST_SHOWN and not advice.stop:
        half = answers[: _MOST_SHOWN // 2]
        answers = np.append(half, arms[~np.isin(arms, half)][: _MOST_SHOWN // 2])
        answers = answers[np.argsort(-means[answers], kind="stable")]
    return answers, answers


def tables(
    experiment: Experiment, advice: Advice, arms: np.ndarray, answers: np.ndarray
) -> list[str]:
    counts, costs, names = experiment.counts, experiment.problem.costs, experiment.answer_names

    def pulled(arm: int) -> dict[str, Any]:
        priced = {} if costs is None else {"cost": costs[arm]}
        return {"arm": printable(counts.names[arm]), **priced, "trials": counts.trials[arm]}

    def estimated(answer: int) -> dict[str, Any]:
        mean = None if np.isnan(advice.means[answer]) else advice.means[answer]
        ends = {"lower": advice.lower[answer], "upper": advice.upper[answer]}
        return {"mean": mean} | ({} if experiment.periods else ends)

    def compared(answer: int) -> dict[str, Any]:
        gap = None if np.isnan(advice.differences[answer]) else advice.differences[answer]
        ends = {"lower": advice.difference_lower[answer], "upper": advice.difference_upper[answer]}
        return {
            "arm" if arms is answers else "answer": printable(names[answer]),
            "difference": gap,
            **ends,
        }

    def planned(arm: int) -> dict[str, Any]:
        whole = {} if advice.next_pulls is None else {"next_pulls": advice.next_pulls[arm]}
        return {} if advice.stop else {"next_share": advice.weights[arm], **whole}

    # Enough decimals to show two digits of the narrowest interval.
    widths = advice.upper - advice.lower
    if experiment.periods:
        widths = advice.difference_upper - advice.difference_lower
        widths[advice.reference] = np.inf
    narrowest = np.clip(widths[answers].min(), 1e-12, 10)
    number = f",.{max(2 - math.ceil(math.log10(narrowest)), 0) + 1}f"
    formats = {"mean": number, "lower": number, "upper": number, "next_share": ".2%"}
    if arms is answers:
        listed = [[pulled(arm) | estimated(arm) | planned(arm) for arm in arms]]
    else:
        listed = [
            [{"answer": printable(names[answer])} | estimated(answer) for answer in answers],
            [pulled(arm) | planned(arm) for arm in arms],
        ]
    parts = [table(rows, formats) for rows in listed]
    if len(arms) < len(counts.names):
        rest = "" if advice.stop else f", which get {1 - advice.weights[arms].sum():.2%} together"
        parts[-1] += f"\nand {len(counts.names) - len(arms):,} more{rest}; --json has all"
    if arms is not answers and len(answers) < len(advice.means):
        parts[0] += f"\nand {len(advice.means) - len(answers):,} more; --json has all"
    if others := [compared(answer) for answer in answers if answer != advice.reference]:
        signed = dict.fromkeys(("difference", "lower", "upper"), f"+{number}")
        parts.append(
            f"compared with {printable(names[advice.reference])}:\n{table(others, signed)}"
        )
    return parts
