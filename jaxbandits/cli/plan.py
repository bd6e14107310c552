"""Simulate an experiment in batches on guessed means, to see whether it would decide in time."""

import argparse
import math
from typing import Any

import jax
import numpy as np

from jaxbandits.advice.decision import MOST_BATCH, require_rival
from jaxbandits.advice.planning import Trials, simulate, size_of
from jaxbandits.advice.procedure import MOST_COUNT, Procedure
from jaxbandits.cli import goals
from jaxbandits.cli.bandits import add_bandit_options, bandit_from
from jaxbandits.cli.text import cell, facts, table
from jaxbandits.numerics.checks import whole_number
from jaxbandits.problems.instances import checked_with_goal

_MOST_BATCHES = 100_000
# Past these, the simulation would take more memory than a laptop has, or most of an hour.
_MOST_COUNTS, _MOST_WORK = 10**7, 10**9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bandit_options(parser)
    goals.add_goal_options(parser)
    goals.add_threshold_option(parser)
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
    named = bandit_from(arguments)
    bandit = named.bandit
    asked = goals.goal_from(arguments, bandit.problem.num_arms)
    threshold = goals.THRESHOLDS[arguments.threshold]
    seed = whole_number("--seed", arguments.seed, least=0, most=MOST_COUNT)
    with jax.enable_x64(True):
        bandit, goal, _ = checked_with_goal(bandit, asked)
        procedure = Procedure.checked(
            bandit.problem, goal, arguments.delta, threshold, arguments.floor
        )
        require_rival(procedure)
        sizes = _sizes(arguments, procedure)
        advised, even = (
            _summary(simulate(seed, procedure, bandit, even=even, **sizes), sizes["deadline"])
            for even in (False, True)
        )
        proven = procedure.is_proven()
    result = {
        "model": goals.model_in_words(bandit.problem),
        "features": named.features,
        "delta": arguments.delta,
        "epsilon": arguments.epsilon,
        "proven": proven,
        **sizes,
        "advised": advised,
        "even": even,
        "notes": list(named.notes),
    }
    return result, _describe(result, goals.goal_in_words(asked, arguments.delta))


def _sizes(arguments: argparse.Namespace, procedure: Procedure) -> dict[str, int]:
    batch = whole_number("--batch", arguments.batch, most=MOST_BATCH)
    deadline = whole_number("--deadline", arguments.deadline, most=_MOST_BATCHES)
    last = arguments.max_batches
    last = min(10 * deadline, _MOST_BATCHES) if last is None else last
    last = whole_number("--max-batches", last, least=deadline, most=_MOST_BATCHES)
    if batch * last > MOST_COUNT:
        raise ValueError(f"{last:,} batches of {batch:,} are over the limit of 2^53 pulls")
    most_runs = min(
        _MOST_COUNTS // procedure.problem.num_arms, _MOST_WORK // (last * size_of(procedure))
    )
    runs = whole_number("--runs", arguments.runs, least=2)
    if runs > most_runs:
        raise ValueError(
            f"--runs {runs} is over the limit of {most_runs:,} for these arms and {last:,} "
            "batches; lower --runs or --max-batches"
        )
    return {"batch": batch, "deadline": deadline, "max_batches": last, "runs": runs}


def _summary(trials: Trials, deadline: int) -> dict[str, Any]:
    """A quantile that falls among the runs that were cut off is infinite."""
    median, slow = np.quantile(trials.batches, [0.5, 0.9], method="inverted_cdf")
    in_time, root = trials.batches <= deadline, math.sqrt(len(trials.batches))
    return {
        "median_batches": median,
        "p90_batches": slow,
        "decided_in_time": in_time.mean(),
        "decided_in_time_error": in_time.std(ddof=1) / root,
        "wrong_calls": trials.wrong.sum(),
        "reward_given_up": trials.given_up.mean(),
        "reward_given_up_error": trials.given_up.std(ddof=1) / root,
        "cut_off": np.isinf(trials.batches).sum(),
    }


def _describe(result: dict[str, Any], goal: str) -> str:
    runs, last = result["runs"], result["max_batches"]

    def column(summary: dict[str, Any]) -> dict[str, str]:
        def batches(field: str) -> str:
            return f"over {last:,}" if math.isinf(summary[field]) else cell(int(summary[field]))

        lost, error = summary["reward_given_up"], summary["reward_given_up_error"]
        return {
            "batches to a decision, median": batches("median_batches"),
            "batches to a decision, 90th percentile": batches("p90_batches"),
            "decided by the deadline": (
                f"{summary['decided_in_time']:.1%} +- {summary['decided_in_time_error']:.1%}"
            ),
            "wrong calls": f"{summary['wrong_calls']:,} of {runs:,}",
            "reward given up": f"{cell(lost)} +- {cell(float(f'{error:.2g}'))}",
            f"cut off after {last:,} batches": f"{summary['cut_off']:,} of {runs:,}",
        }

    advised, even = column(result["advised"]), column(result["even"])
    notes = [
        *result["notes"],
        "Reward given up is against always pulling the best arm, until the decision or deadline.",
        "+- is one standard error of the simulation, which takes the guessed means as true.",
    ]
    if not result["proven"]:
        notes.append(goals.UNPROVEN)
    if math.isinf(result["advised"]["median_batches"]):
        notes.append("Most runs never decided. Try a larger --epsilon, --batch or --max-batches.")
    setting = {
        **goals.model_facts(result),
        "goal": goal,
        "deadline": f"{result['deadline']:,} batches of {result['batch']:,} pulls",
    }
    rows = [{"": name, "advised": advised[name], "even_split": even[name]} for name in advised]
    return "\n\n".join([facts(setting), table(rows), "\n".join(notes)])
