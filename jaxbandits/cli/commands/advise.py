"""Decide from an experiment's results: whether to stop, and how to split the next batch."""

import argparse
from typing import Any

import numpy as np

from jaxbandits.advice.arguments import checked_batch
from jaxbandits.advice.decision import Advice, advice_on
from jaxbandits.advice.model_checks import NEGATIVE_BASE, Doubt
from jaxbandits.advice.paired.items import advice_on_items
from jaxbandits.advice.paired.periods import advice_on_periods
from jaxbandits.advice.paired.races import Question
from jaxbandits.advice.procedure import MOST_COUNT
from jaxbandits.cli.checks.rows import OPTIONS
from jaxbandits.cli.options.by_arm import add_constraint_options, each_from
from jaxbandits.cli.options.conflicts import refuse, refuse_without
from jaxbandits.cli.options.experiment import Experiment
from jaxbandits.cli.options.goal import (
    E_VALUE_THRESHOLDS,
    add_goal_options,
    add_threshold_option,
    goal_from,
    procedure_from,
)
from jaxbandits.cli.options.items import ITEM_OPTIONS, add_item_options, scores_from
from jaxbandits.cli.options.results import add_experiment_options, experiment_from
from jaxbandits.cli.output import advice_figure, arm_advice, item_advice
from jaxbandits.cli.output.headlines import answer_fields
from jaxbandits.models.costs import checked_costs
from jaxbandits.numerics.tracing.checks import whole_number

_NOT_PAIRED = Doubt(
    "The periods are only checked for drift. To compare the arms within them takes 0/1 rewards, or "
    "a log with --bounds; the default threshold; and a goal other than --above or --all-good.",
    plain=False,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_experiment_options(parser)
    add_goal_options(parser)
    add_constraint_options(parser)
    add_threshold_option(parser)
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
    arguments.batch = checked_batch("--batch", arguments.batch)
    if arguments.period_column is None:
        refuse_without(arguments, "--period-column", "whole_periods")
    return (_run_on_arms if arguments.item_column is None else _run_on_items)(arguments)


def _run_on_arms(arguments: argparse.Namespace) -> tuple[Any, str]:
    refuse_without(arguments, "--item-column", *ITEM_OPTIONS)
    if arguments.seed and arguments.period_column is None:
        raise ValueError("--seed goes with --period-column or --item-column")
    by_pairs = arguments.threshold in E_VALUE_THRESHOLDS and arguments.period_column is not None
    by_pairs &= arguments.above is None and not arguments.all_good
    experiment = experiment_from(arguments, paired=by_pairs)
    problem, counts, names = experiment.problem, experiment.counts, experiment.answer_names
    goal = goal_from(arguments, names)
    advice, refuted = _advice(arguments, experiment, goal)
    for doubt, other in experiment.other_readings:
        if advice.stop and not _confirms(_advice(arguments, other, goal)[0], advice):
            experiment.doubts[experiment.doubts.index(doubt)] = doubt._replace(plain=True)
            advice, refuted = _advice(arguments, experiment, goal)
    assumed = problem.assumed()
    if experiment.periods:
        steady = "ratios" if arguments.kind == "multiplicative" else "differences"
        assumed = f"each period has one split, and the {steady} between arms are steady"
    result = {
        "model": problem.described(),
        "assumption": assumed,
        "features": experiment.features,
        "delta": arguments.delta,
        "epsilon": arguments.epsilon,
        **advice._asdict(),
        **answer_fields(advice.answer, names),
        "arms": counts.names,
        "answers": names,
        "pulls": counts.trials,
        "totals": counts.totals,
        "costs": problem.costs,
        "notes": arm_advice.notes_on(experiment, goal, advice, refuted),
    }
    advice = advice._replace(answer=result["answer_index"])
    shown = arm_advice.shown(experiment, advice, lowest=arguments.lowest)
    if arguments.plot is not None:
        advice_figure.save(arguments.plot, experiment, advice, *shown, delta=arguments.delta)
    tables = arm_advice.tables(experiment, advice, *shown)
    return result, arm_advice.described(result, goal, tables, refuted)


def _advice(
    arguments: argparse.Namespace, experiment: Experiment, goal: Any
) -> tuple[Advice, bool]:
    """It, and whether a check has failed."""
    problem, names, doubts = experiment.problem, experiment.counts.names, experiment.doubts
    procedure, batch = procedure_from(arguments, problem, goal, names), arguments.batch
    if (periods := experiment.periods) is not None:
        refuse(arguments, "--period-column, whose pairs need an even split,", "costs")
        bounds = problem.family.lowest, problem.family.highest
        question = Question.checked(goal, arguments.delta, bounds, names)
        advice = advice_on_periods(
            periods, names, question, arguments.seed, batch, procedure.allowed, doubts
        )
        return advice, not advice.proven
    doubts = doubts + [_NOT_PAIRED] * (arguments.period_column is not None)
    doubts += procedure.doubts(names, experiment.summary, OPTIONS)
    advice = advice_on(procedure, experiment.summary, batch, doubts)
    return advice, any(doubt.plain for doubt in doubts) or NEGATIVE_BASE.note in advice.doubts


def _confirms(other: Advice, advice: Advice) -> bool:
    return other.evidence > other.threshold and np.array_equal(other.answer, advice.answer)


def _run_on_items(arguments: argparse.Namespace) -> tuple[Any, str]:
    scores, family = scores_from(arguments)
    table, order = scores.table, arguments.order
    goal = goal_from(arguments, table.arms)
    question = Question.checked(goal, arguments.delta, family.ratings, table.arms)
    costs = checked_costs(each_from(arguments, "costs", table.arms), float, (len(table.arms),))[0]
    advice = advice_on_items(
        table, question, order, arguments.seed, arguments.batch, scores.in_first_file, costs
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
    return result, item_advice.described(arguments, result, goal)
