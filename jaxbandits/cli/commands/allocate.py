"""Find the cheapest way to share out pulls, and how many are needed."""

import argparse
import math
from typing import Any

import jax
import numpy as np

from jaxbandits.allocation.constraints import Feasible
from jaxbandits.allocation.times import optimal_allocation
from jaxbandits.cli.options.by_arm import add_constraint_options, constraints_from
from jaxbandits.cli.options.goal import add_goal_options, goal_from
from jaxbandits.cli.options.model import NamedBandit, add_bandit_options
from jaxbandits.cli.options.model_variants import add_variant_options, any_bandit_from
from jaxbandits.cli.output.headlines import answer_fields, answer_in_words, model_facts
from jaxbandits.cli.text import cell, facts, lines, printable, table
from jaxbandits.goals import Goal
from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.models.linear.costings import Rivals
from jaxbandits.numerics.maximin.solve import METHODS, default_tolerance

_MOST_ARMS_SHOWN = 40
# Past these sizes a solve would take many minutes, or more memory than a laptop has.
_MOST_LINEAR_ROWS = 100_000
_MOST_ROWS_AT_ONCE = 1_000
_MOST_FEATURES = 40  # with these a working set is about as large as that
_MOST_PAIRS = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources = add_bandit_options(parser)
    add_goal_options(parser)
    add_variant_options(parser, sources)
    parser.add_argument(
        "--logistic", action="store_true", help="--arms give logits of a 0/1 reward"
    )
    add_constraint_options(parser)
    parser.add_argument(
        "--method", choices=METHODS, help="the solver (default: whichever suits the size)"
    )


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    named = any_bandit_from(arguments)
    with jax.enable_x64(True):
        constraints = constraints_from(arguments, arms := named.arm_names)
        feasible, _ = Feasible.checked(len(arms), np.float64, *constraints, arms)
        goal = _goal(arguments, named, even=feasible.is_even)
        options = {"method": arguments.method, **constraints._asdict()}
        best = jax.device_get(optimal_allocation(named.bandit, goal, **options))
    # Where a quicker answer may have been missed, the weights still serve.
    if not (best.converged or (best.gap > default_tolerance(np.float64) and best.time >= 0)):
        raise ValueError(
            f"the solver stopped at a gap of {best.gap:.1g}; are the numbers of very unlike sizes?"
        )
    needed, costs = float(best.time) * abs(math.log(arguments.delta)), named.bandit.costs
    result = {
        "model": named.bandit.problem.described(),
        "features": named.features,
        **answer_fields(best.answer, named.answer_names),
        "time": float(best.time),
        "delta": arguments.delta,
        "pulls": needed if costs is None else needed / float(best.weights @ costs),
        **({} if costs is None else {"cost": needed}),
        "gap": float(best.gap),
        "arms": arms,
        "weights": best.weights,
        "notes": [*named.notes, *_notes(best, goal, has_costs=costs is not None)],
    }
    return result, _describe(result)


def _goal(arguments: argparse.Namespace, named: NamedBandit, *, even: bool) -> Goal:
    count = len(named.arm_names)
    if arguments.arms is not None:
        _require_linear_fits(named, arguments.method)
    goal, top = goal_from(arguments, named.answer_names), arguments.top
    problem = named.bandit.problem
    if not even or problem.costs is not None or problem.costing(goal) not in (ArmSwaps, Rivals):
        rows = max(count, len(named.answer_names))
        if rows > _MOST_ROWS_AT_ONCE or (top or 1) * rows > 10 * _MOST_ROWS_AT_ONCE:
            raise ValueError(
                f"{rows:,} arms or answers are over the limit for this goal and model"
                f"{'' if even else ' under these floors and caps'}, which is "
                f"{min(_MOST_ROWS_AT_ONCE, 10 * _MOST_ROWS_AT_ONCE // (top or 1)):,}"
            )
    if top is not None and top * (count - top) > _MOST_PAIRS:
        raise ValueError(
            f"--top {top} of {count:,} arms is over the limit of {_MOST_PAIRS:,} pairs"
        )
    by_gradient = arguments.arms is None and arguments.method == "projected_gradient"
    if by_gradient and (top or 1) * count > _MOST_ROWS_AT_ONCE:
        raise ValueError(
            f"--method projected_gradient on {count:,} independent arms is over the limit of "
            f"{_MOST_ROWS_AT_ONCE // (top or 1):,}; leave it out"
        )
    return goal


def _require_linear_fits(named: NamedBandit, method: str | None) -> None:
    """Newton steps work on all the rows, or on as many as so many features can need."""
    rows = max(len(named.arm_names), len(named.answer_names))
    size = np.shape(named.bandit.problem.arms)[1]
    most, reason = _MOST_LINEAR_ROWS, ""
    if method == "newton":
        most, reason = _MOST_ROWS_AT_ONCE, " for --method newton"
    elif size > _MOST_FEATURES:
        most, reason = _MOST_ROWS_AT_ONCE, f" for more than {_MOST_FEATURES} features"
    if rows > most:
        raise ValueError(f"{rows:,} arms or answers are over the limit of {most:,}{reason}")


def _notes(best: Any, goal: Any, *, has_costs: bool) -> list[str]:
    if math.isinf(best.time) and not best.weights.all():
        return ["The arms that may be pulled cannot settle this, or else there is a tie."]
    if math.isinf(best.time):
        return [f"{goal.ties[0]}, so no number of pulls will do. Give --{goal.tolerance_name}."]
    if best.time == 0:
        return ["The answer cannot be wrong, so it needs no pulls."]
    notes = ["Pulls are T ln(1/delta), the limit for small delta. Real stopping rules need more."]
    if has_costs:
        notes[0] = notes[0].replace("Pulls are", "With costs, the spending is")
    if not best.converged:
        notes.append(
            "T is only an upper bound: these weights achieve it, and others may do better."
        )
    return notes


def _describe(result: dict[str, Any]) -> str:
    weights, pulls, notes = result["weights"], result["pulls"], result["notes"]
    headline = {
        **model_facts(result),
        "answer": answer_in_words(result),
        "characteristic time T": cell(result["time"]),
        f"pulls for delta = {result['delta']:g}": cell(np.ceil(pulls)),
    }
    if "cost" in result:
        headline["their cost"] = cell(result["cost"])
    parts = [facts(headline)]
    if 0 < pulls < math.inf:
        shown = np.arange(len(weights))
        if len(weights) > _MOST_ARMS_SHOWN:
            shown = np.argsort(-weights, kind="stable")[:_MOST_ARMS_SHOWN]
            notes = [f"These are the largest of {len(weights):,} weights; --json has all.", *notes]
        rows = [
            {
                "arm": printable(result["arms"][arm]),
                "weight": round(float(weights[arm]), 6),
                "pulls": np.round(weights[arm] * pulls),
            }
            for arm in shown
        ]
        parts.append(table(rows))
    return "\n\n".join([*parts, lines(notes)])
