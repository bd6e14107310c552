"""Decide from an experiment's counts: whether to stop, and how to split the next batch."""

import argparse
import math
from typing import Any

import numpy as np

from jaxbandits.advice.decision import Advice, advise
from jaxbandits.cli import advice_figure, goals
from jaxbandits.cli.experiments import Experiment, add_experiment_options, experiment_from
from jaxbandits.cli.sheet import printable
from jaxbandits.cli.text import cell, facts, table
from jaxbandits.problems.goals import TopM

_MOST_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_options(parser)
    goals.add_goal_options(parser)
    goals.add_threshold_option(parser)
    parser.add_argument("--batch", type=float, metavar="PULLS", help="the size of the next batch")
    parser.add_argument("--plot", metavar="FILE", help="save a figure, such as advice.png")


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    experiment = experiment_from(arguments)
    problem, counts, answer_names, features, doubts = experiment
    goal = goals.goal_from(arguments, problem.num_arms)
    advice = advise(
        problem,
        counts.trials,
        counts.totals,
        goal,
        delta=arguments.delta,
        batch=arguments.batch,
        floor=arguments.floor,
        threshold=goals.THRESHOLDS[arguments.threshold],
    )
    refuted = any(doubt.plain for doubt in doubts)
    notes = [*(doubt.note for doubt in doubts), *_notes(advice, refuted)]
    advice = advice._replace(proven=advice.proven and not refuted)
    chosen = [answer_names[index] for index in np.ravel(advice.answer)]
    result = {
        "model": goals.model_in_words(problem),
        "features": features,
        "delta": arguments.delta,
        "epsilon": arguments.epsilon,
        **advice._asdict(),
        "answer": chosen if isinstance(goal, TopM) else chosen[0],
        "answer_index": advice.answer,
        "arms": counts.names,
        "answers": answer_names,
        "pulls": counts.trials,
        "totals": counts.totals,
        "notes": notes,
    }
    summary = {
        **goals.model_facts(result),
        "goal": goals.goal_in_words(goal, arguments.delta),
        "decision": "stop" if advice.stop else "keep going",
        "answer" if advice.stop else "leading": ", ".join(map(printable, chosen)),
        "evidence": f"{cell(advice.evidence)}, against a threshold of {cell(advice.threshold)}",
    }
    if refuted:
        summary["decision"] += ", with no guarantee: see the notes below"
    if 0 < advice.remaining_pulls < math.inf:
        rough = float(f"{advice.remaining_pulls:.2g}")
        summary["pulls still needed"] = f"about {cell(rough)}, if the means stay as they are"
    shown = _shown(experiment, advice)
    if arguments.plot is not None:
        advice_figure.save(arguments.plot, experiment, advice, *shown, delta=arguments.delta)
    parts = [facts(summary), *_tables(experiment, advice, *shown), "\n".join(result["notes"])]
    return result, "\n\n".join(parts)


def _notes(advice: Advice, refuted: bool) -> list[str]:
    notes = [] if advice.proven else [goals.UNPROVEN]
    if advice.suggested_epsilon is not None:
        notes.append(
            f"The leaders look tied. With --epsilon {advice.suggested_epsilon:g} you could stop "
            "now; half of that takes about four times the pulls."
        )
        if math.isfinite(advice.remaining_pulls):
            notes.append("With so close a race, the pulls still needed are only a guess.")
    elif math.isinf(advice.remaining_pulls):
        notes.append("At these means no number of pulls would do. Give a larger --epsilon.")
    if math.isnan(advice.remaining_pulls):
        notes.append("Some arms have no pulls yet, so the pulls still needed are unknown.")
    if advice.evidence == math.inf:
        notes.append("No rewards could make this answer wrong. Check --epsilon and any features.")
    if not refuted:
        notes.append(
            "With chance 1 - delta the intervals hold all true means, however often you look."
        )
    return [*notes, "Assign each trial to its arm at random, never by who or what receives it."]


def _shown(experiment: Experiment, advice: Advice) -> tuple[np.ndarray, np.ndarray]:
    """The arms and answers to show: all in the file's order, or else those that matter most."""
    means = np.nan_to_num(advice.means, nan=-np.inf)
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


def _tables(
    experiment: Experiment, advice: Advice, arms: np.ndarray, answers: np.ndarray
) -> list[str]:
    counts = experiment.counts

    def pulled(arm: int) -> dict[str, Any]:
        return {"arm": printable(counts.names[arm]), "trials": counts.trials[arm]}

    def estimated(answer: int) -> dict[str, Any]:
        mean = None if np.isnan(advice.means[answer]) else advice.means[answer]
        return {"mean": mean, "lower": advice.lower[answer], "upper": advice.upper[answer]}

    def planned(arm: int) -> dict[str, Any]:
        whole = {} if advice.next_pulls is None else {"next_pulls": advice.next_pulls[arm]}
        return {} if advice.stop else {"next_share": advice.weights[arm], **whole}

    # Enough decimals to show two digits of the narrowest interval.
    narrowest = np.clip((advice.upper - advice.lower)[answers].min(), 1e-12, 10)
    number = f",.{max(2 - math.ceil(math.log10(narrowest)), 0) + 1}f"
    formats = {"mean": number, "lower": number, "upper": number, "next_share": ".2%"}
    if arms is answers:
        tables = [[pulled(arm) | estimated(arm) | planned(arm) for arm in arms]]
    else:
        names = experiment.answer_names
        tables = [
            [{"answer": printable(names[answer])} | estimated(answer) for answer in answers],
            [pulled(arm) | planned(arm) for arm in arms],
        ]
    parts = [table(rows, formats) for rows in tables]
    if len(arms) < len(counts.names):
        rest = "" if advice.stop else f", which get {1 - advice.weights[arms].sum():.2%} together"
        parts[-1] += f"\nand {len(counts.names) - len(arms):,} more{rest}; --json has all"
    if arms is not answers and len(answers) < len(advice.means):
        parts[0] += f"\nand {len(advice.means) - len(answers):,} more; --json has all"
    return parts
