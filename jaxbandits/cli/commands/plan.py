"""Simulate an experiment in batches on guessed means, to see whether it would decide in time."""

import argparse
import math
from typing import Any

import jax

from jaxbandits.advice.forecast import checked_sizes, plan_for
from jaxbandits.advice.procedure import MOST_COUNT
from jaxbandits.cli.options.assumed_truth import add_guess_options, guess_from
from jaxbandits.cli.options.by_arm import add_constraint_options
from jaxbandits.cli.options.conflicts import flag
from jaxbandits.cli.options.goal import (
    add_goal_options,
    add_threshold_option,
    goal_from,
    procedure_from,
)
from jaxbandits.cli.output.headlines import UNPROVEN, question_facts
from jaxbandits.cli.text import cell, facts, lines, table
from jaxbandits.numerics.tracing.checks import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_guess_options(parser)
    add_goal_options(parser)
    add_constraint_options(parser)
    add_threshold_option(parser)
    parser.add_argument(
        "--batch", type=float, required=True, metavar="PULLS", help="the pulls between two looks"
    )
    parser.add_argument(
        "--deadline", type=int, required=True, metavar="BATCHES", help="the batches you can afford"
    )
    parser.add_argument(
        "--max-batches", type=int, metavar="N", help="cut runs off here (default: 10 deadlines)"
    )
    parser.add_argument("--runs", type=int, default=1000, help="of each split (default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the rewards (default: 0)")


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    seed = whole_number("--seed", arguments.seed, least=0, most=MOST_COUNT)
    with jax.enable_x64(True):
        problem, truth, named = guess_from(arguments)
        asked = goal_from(arguments, named.answer_names)
        procedure = procedure_from(arguments, problem, asked, named.arm_names)
        if procedure.goal.multiplicative:
            procedure.goal.check_values(truth.values)
        given = arguments.batch, arguments.deadline, arguments.max_batches, arguments.runs
        sizes = checked_sizes(procedure, *given, flag)
        plan = plan_for(procedure, truth, sizes, seed)
    result = {
        "model": problem.described(),
        "assumption": problem.assumed(),
        "features": named.features,
        "delta": arguments.delta,
        "epsilon": arguments.epsilon,
        "proven": plan.proven,
        "test": plan.test,
        **sizes,
        "advised": plan.advised._asdict(),
        "even": plan.even._asdict(),
        "e_value": plan.e_value and plan.e_value._asdict(),
        "notes": list(named.notes),
    }
    setting = question_facts(result, asked, named.answer_names)
    return result, _describe(result, setting, priced=problem.costs is not None)


def _describe(result: dict[str, Any], setting: dict[str, str], *, priced: bool) -> str:
    runs, last = result["runs"], result["max_batches"]

    def column(summary: dict[str, Any]) -> dict[str, str]:
        def batches(field: str) -> str:
            return f"over {last:,}" if math.isinf(summary[field]) else cell(int(summary[field]))

        def mean(field: str) -> str:
            error = float(f"{summary[f'{field}_error']:.2g}")
            return f"{cell(summary[field])} +- {cell(error)}"

        return {
            "batches to a decision, median": batches("median_batches"),
            "batches to a decision, 90th percentile": batches("p90_batches"),
            "decided by the deadline": (
                f"{summary['decided_in_time']:.1%} +- {summary['decided_in_time_error']:.1%}"
            ),
            "wrong calls": f"{summary['wrong_calls']:,} of {runs:,}",
            "reward given up": mean("reward_given_up"),
            **({"cost until the decision or deadline": mean("cost")} if priced else {}),
            f"cut off after {last:,} batches": f"{summary['cut_off']:,} of {runs:,}",
        }

    titles = {"advised": "advised", "even": "even split"}
    columns = {title: column(result[key]) for key, title in titles.items()}
    notes = [
        *result["notes"],
        "Reward given up is against always pulling the best arm, until the decision or deadline.",
        "+- is one standard error of the simulation, which takes the guessed means as true.",
    ]
    if not result["proven"]:
        notes.append(UNPROVEN)
    if math.isinf(result["advised"]["median_batches"]):
        notes.append("Most runs never decided. Try a larger --epsilon, --batch or --max-batches.")
    setting["deadline"] = f"{result['deadline']:,} batches of {result['batch']:,} pulls"
    rows = [
        {"": name} | {title: own[name] for title, own in columns.items()}
        for name in columns["advised"]
    ]
    return "\n\n".join([facts(setting), table(rows), lines(notes)])
