"""Decide from an experiment's results: whether to stop, and how to split the next batch."""

import argparse
import math
from typing import Any

import jax
import numpy as np

from jaxbandits.advice.arguments import checked_procedure
from jaxbandits.advice.decision import Advice, advice_on
from jaxbandits.cli.checks.rows import OPTIONS
from jaxbandits.cli.options import goal as goal_options
from jaxbandits.cli.options.by_arm import add_floor_option, floor_from
from jaxbandits.cli.options.goal import goal_from
from jaxbandits.cli.options.results import Experiment, add_experiment_options, experiment_from
from jaxbandits.cli.output import advice_figure, advice_tables
from jaxbandits.cli.text import cell, facts, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_options(parser)
    goal_options.add_goal_options(parser)
    add_floor_option(parser)
    goal_options.add_threshold_option(parser)
    parser.add_argument("--batch", type=float, metavar="PULLS", help="the size of the next batch")
    parser.add_argument("--plot", metavar="FILE", help="save a figure, such as advice.png")


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    experiment = experiment_from(arguments)
    problem, counts, _, answer_names, features, doubts, _ = experiment
    goal, floor = goal_from(arguments, answer_names), floor_from(arguments, counts.names)
    with jax.enable_x64(True):
        threshold = goal_options.THRESHOLDS[arguments.threshold](problem)
        procedure = checked_procedure(problem, goal, arguments.delta, threshold, floor)
    doubts += procedure.doubts(counts.names, experiment.summary, OPTIONS)
    advice = advice_on(procedure, experiment.summary, arguments.batch, doubts)
    refuted = any(doubt.plain for doubt in doubts)
    notes = [*advice.doubts, *_notes(experiment, goal, advice, refuted)]
    answer = (
        np.flatnonzero(advice.answer) if np.asarray(advice.answer).dtype == bool else advice.answer
    )
    advice = advice._replace(answer=answer)
    chosen = [answer_names[index] for index in np.ravel(answer)]
    result = {
        "model": problem.described(),
        "assumption": problem.assumed(),
        "features": features,
        "delta": arguments.delta,
        "epsilon": arguments.epsilon,
        **advice._asdict(),
        "answer": chosen if np.ndim(answer) else chosen[0],
        "answer_index": answer,
        "arms": counts.names,
        "answers": answer_names,
        "pulls": counts.trials,
        "totals": counts.totals,
        "costs": problem.costs,
        "notes": notes,
    }
    summary = {
        **goal_options.model_facts(result),
        "goal": goal_options.question_in_words(goal, arguments.delta, answer_names),
        "test": advice.test,
        "decision": "stop" if advice.stop else "keep going",
        "answer" if advice.stop else "leading": ", ".join(map(printable, chosen)) or "none",
        "evidence": f"{cell(advice.evidence)}, against a threshold of {cell(advice.threshold)}",
    }
    if refuted:
        summary["decision"] = "none, as the results contradict the model: see the notes below"
    if 0 < advice.remaining_pulls < math.inf:
        rough = float(f"{advice.remaining_pulls:.2g}")
        summary["pulls still needed"] = f"about {cell(rough)}, if the means stay as they are"
    shown = advice_tables.shown(experiment, advice, lowest=arguments.lowest)
    if arguments.plot is not None:
        advice_figure.save(arguments.plot, experiment, advice, *shown, delta=arguments.delta)
    parts = [facts(summary), *advice_tables.tables(experiment, advice, *shown), "\n".join(notes)]
    return result, "\n\n".join(parts)


def _notes(experiment: Experiment, goal: Any, advice: Advice, refuted: bool) -> list[str]:
    notes = [] if advice.proven or refuted else [goal_options.UNPROVEN]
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
        notes.append(f"Some arms have {lack}, so the pulls still needed are unknown.")
    if advice.evidence == math.inf:
        notes.append("No rewards could make this answer wrong. Check --epsilon and any features.")
    if not refuted:
        whichever = goal.reference_in_words
        notes += [
            "With chance 1 - delta the intervals hold all true means, however often you look.",
            f"With a chance 1 - delta of their own, so do those of all differences{whichever}.",
        ]
    return [*notes, "Assign each trial to its arm at random, never by who or what receives it."]
