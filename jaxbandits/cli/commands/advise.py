"""Decide from an experiment's results: whether to stop, and how to split the next batch."""

import argparse
import math
from typing import Any

import jax
import numpy as np

from jaxbandits.advice.arguments import MOST_BATCH, checked_procedure
from jaxbandits.advice.decision import Advice, advice_on
from jaxbandits.advice.model_checks import Doubt
from jaxbandits.advice.paired.items import advice_on_items
from jaxbandits.advice.paired.periods import advice_on_periods
from jaxbandits.advice.paired.races import Question
from jaxbandits.advice.procedure import MOST_COUNT
from jaxbandits.cli.checks.rows import OPTIONS
from jaxbandits.cli.options import goal as goal_options
from jaxbandits.cli.options.by_arm import add_constraint_options, constraints_from, each_from
from jaxbandits.cli.options.goal import goal_from
from jaxbandits.cli.options.items import add_item_options, require_item_column, scores_from
from jaxbandits.cli.options.results import Experiment, add_experiment_options, experiment_from
from jaxbandits.cli.output import advice_figure, advice_tables, item_advice
from jaxbandits.cli.text import cell, facts, printable
from jaxbandits.models.costs import checked_costs
from jaxbandits.numerics.tracing.checks import whole_number

_NOT_PAIRED = Doubt(
    "The periods are only checked for drift. To compare the arms within them takes 0/1 rewards, or "
    "a log with --bounds; the default threshold; and a goal other than --above or --all-good.",
    plain=False,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_options(parser)
    goal_options.add_goal_options(parser)
    add_constraint_options(parser)
    goal_options.add_threshold_option(parser)
    parser.add_argument("--batch", type=float, metavar="PULLS", help="the size of the next batch")
    parser.add_argument("--plot", metavar="FILE", help="save a figure, such as advice.png")
    parser.add_argument(
        "--whole-periods", action="store_true", help="the last of --period-column is over too"
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="orders items and pairs; never change it (default: 0)"
    )
    add_item_options(parser)


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    whole_number("--seed", arguments.seed, least=0, most=MOST_COUNT)
    if arguments.whole_periods and arguments.period_column is None:
        raise ValueError("--whole-periods goes with --period-column")
    if arguments.item_column is not None:
        return _run_on_items(arguments)
    require_item_column(arguments)
    by_pairs = arguments.threshold in ("proven", "e-value") and arguments.period_column is not None
    by_pairs &= arguments.above is None and not arguments.all_good
    experiment = experiment_from(arguments, paired=by_pairs)
    problem, counts, _, answer_names, features, doubts, _, periods = experiment
    goal, constraints = (
        goal_from(arguments, answer_names),
        constraints_from(arguments, counts.names),
    )
    with jax.enable_x64(True):
        threshold = goal_options.THRESHOLDS[arguments.threshold](problem)
        procedure = checked_procedure(problem, goal, arguments.delta, threshold, constraints)
    if periods is None:
        doubts += [_NOT_PAIRED] * (arguments.period_column is not None)
        doubts += procedure.doubts(counts.names, experiment.summary, OPTIONS)
        advice = advice_on(procedure, experiment.summary, arguments.batch, doubts)
        assumed, refuted = problem.assumed(), any(doubt.plain for doubt in doubts)
    else:
        bounds = problem.family.lowest, problem.family.highest
        question = Question.checked(goal, arguments.delta, bounds, counts.names)
        advice = advice_on_periods(
            periods, counts.names, question, arguments.seed, _batch(arguments), procedure, doubts
        )
        steady = "ratios" if question.goal.multiplicative else "differences"
        assumed = f"each period has one split, and the {steady} between arms are steady"
        refuted = not advice.proven
    notes = [*advice.doubts, *_notes(experiment, goal, advice, refuted)]
    answer = (
        np.flatnonzero(advice.answer) if np.asarray(advice.answer).dtype == bool else advice.answer
    )
    advice = advice._replace(answer=answer)
    chosen = [answer_names[index] for index in np.ravel(answer)]
    result = {
        "model": problem.described(),
        "assumption": assumed,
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


def _batch(arguments: argparse.Namespace) -> int | None:
    given = arguments.batch
    return None if given is None else whole_number("--batch", given, most=MOST_BATCH)


def _run_on_items(arguments: argparse.Namespace) -> tuple[Any, str]:
    scores, family = scores_from(arguments)
    table, order = scores.table, arguments.order
    goal = goal_from(arguments, table.arms)
    question = Question.checked(goal, arguments.delta, family.ratings, table.arms)
    costs = checked_costs(each_from(arguments, "costs", table.arms), float, (len(table.arms),))[0]
    advice = advice_on_items(
        table, question, order, arguments.seed, _batch(arguments), scores.in_first_file, costs
    )
    if arguments.next is not None:
        item_advice.write_next(arguments, advice)
    found, many = advice._asdict(), isinstance(advice.answer, list)
    places = [table.arms.index(name) for name in (advice.answer if many else [advice.answer])]
    result = {
        "model": f"scores from {family.lowest:g} to {family.highest:g} on shared items",
        "assumption": item_advice.ASSUMPTIONS[order],
        "delta": arguments.delta,
        "epsilon": arguments.epsilon,
        "order": order,
        "seed": arguments.seed,
        "num_items": len(table.items) if table.is_whole and order != "population" else None,
        "next": [{"item": item, "arm": arm} for arm, item in found.pop("next_cells")],
        **found,
        "answer_index": places if many else places[0],
        "arms": table.arms,
        "pending": table.pending.sum(1),
        "costs": costs,
        "notes": item_advice.notes_on(arguments, scores, advice),
    }
    asked = goal_options.question_in_words(goal, arguments.delta, table.arms)
    return result, item_advice.described(arguments, result, asked)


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
