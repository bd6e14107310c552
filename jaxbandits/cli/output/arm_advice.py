"""What `advise` prints of counts: the decision, the arms, their differences and the next split."""

import math
from typing import Any

import numpy as np

from jaxbandits.advice.decision import Advice
from jaxbandits.cli.options.experiment import Experiment
from jaxbandits.cli.output.headlines import UNPROVEN, decision_facts, question_facts
from jaxbandits.cli.text import cell, facts, lines, printable, table

_MOST_SHOWN = 20


def notes_on(experiment: Experiment, goal: Any, advice: Advice, refuted: bool) -> list[str]:
    notes = [*advice.doubts] + [UNPROVEN] * (not advice.proven and not refuted)
    if advice.suggested_epsilon is not None:
        tie = goal.ties[1]
        notes.append(
            f"{tie}. With --epsilon {advice.suggested_epsilon:g} you could stop now; half of that "
            "takes about four times the pulls."
        )
        if math.isfinite(advice.remaining_pulls):
            notes.append("With so close a race, the pulls still needed are only a guess.")
    elif math.isinf(advice.remaining_pulls):
        option = f"--{goal.tolerance_name}"
        notes.append(f"At these means no number of pulls would do. Give a larger {option}.")
    if math.isnan(advice.remaining_pulls) and not refuted:
        lack = experiment.problem.family.unmeasured_in_words
        lack = "no whole period with their rival" if experiment.periods else lack
        notes.append(f"Some arms have {lack}, so the pulls still needed are unknown.")
    if advice.evidence == math.inf:
        notes.append("No rewards could make this answer wrong. Check --epsilon and any features.")
    whichever = goal.reference_in_words
    if experiment.periods and not refuted:
        notes += [
            "The means are adjusted, as if all arms had the same share of each period.",
            f"With chance 1 - delta the intervals hold all steady differences{whichever}.",
        ]
    elif not refuted:
        notes += [
            "With chance 1 - delta the intervals hold all true means, however often you look.",
            f"With a chance 1 - delta of their own, so do those of all differences{whichever}.",
        ]
    return [*notes, "Assign each trial to its arm at random, never by who or what receives it."]


def described(result: dict[str, Any], goal: Any, parts: list[str], refuted: bool) -> str:
    summary = question_facts(result, goal, result["answers"]) | decision_facts(result)
    if refuted:
        summary["decision"] = "none, as the results contradict the model: see the notes below"
    if 0 < (remaining := result["remaining_pulls"]) < math.inf:
        rough = float(f"{remaining:.2g}")
        summary["pulls still needed"] = f"about {cell(rough)}, if the means stay as they are"
    return "\n\n".join([facts(summary), *parts, lines(result["notes"])])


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
        title = "arm" if arms is answers else "answer"
        return {title: printable(names[answer]), "difference": gap, **ends}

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
