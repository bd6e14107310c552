"""What is asked, from the command line: the goal, the confidence and the test."""

import argparse
import dataclasses
from typing import Any

import jax

from jaxbandits.advice.arguments import checked_procedure
from jaxbandits.advice.procedure import Procedure
from jaxbandits.cli.options.by_arm import constraints_from, place_of
from jaxbandits.cli.options.conflicts import flag, is_given, refuse, refuse_without
from jaxbandits.goals import Best, Goal, TopM
from jaxbandits.goals.above_level import AboveLevel
from jaxbandits.goals.all_good import AllGood
from jaxbandits.goals.beats_control import BeatsControl
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.stopping.defaults import glr_threshold
from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.thresholds import LogLog

# Each gives the threshold for a problem.
_THRESHOLDS = {
    "proven": lambda _: None,
    "e-value": lambda _: EValue(),
    "glr": glr_threshold,
    "heuristic": lambda _: LogLog(),
}
E_VALUE_THRESHOLDS = "proven", "e-value"


def add_goal_options(parser: argparse.ArgumentParser) -> None:
    """The options that `goal_from` checks."""
    parser.add_argument("--epsilon", type=float, default=0.0, help="how far from the best is fine")
    parser.add_argument(
        "--kind",
        choices=("additive", "multiplicative"),
        default="additive",
        help="of epsilon and --margin (default: additive)",
    )
    parser.add_argument("--top", type=int, metavar="M", help="find the best M arms, not the best")
    parser.add_argument(
        "--pairwise",
        action="store_true",
        help="each of the --top is within epsilon of all left out",
    )
    parser.add_argument("--lowest", action="store_true", help="the smallest values are the best")
    parser.add_argument(
        "--above",
        type=float,
        metavar="LEVEL",
        help="find all above this level, or with --lowest below",
    )
    parser.add_argument("--all-good", action="store_true", help="find all within epsilon")
    parser.add_argument("--slack", type=float, help="how much more --all-good may let in")
    parser.add_argument("--control", metavar="NAME", help="find all that beat this one")
    parser.add_argument(
        "--margin",
        type=float,
        help="by how much they must beat --control; -0.05 with --kind multiplicative is 5%% worse",
    )
    parser.add_argument(
        "--delta", type=float, default=0.05, help="the chance of a wrong answer (default: 0.05)"
    )


def add_threshold_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        choices=_THRESHOLDS,
        default="proven",
        help="proven is e-value wherever that serves, and else glr, which needs about twice the "
        "pulls. heuristic has no guarantee. Choose before the trial (default: proven)",
    )


def goal_from(arguments: argparse.Namespace, names: list[str]) -> Goal:
    for option, needed in ("slack", "all_good"), ("margin", "control"), ("pairwise", "top"):
        if not is_given(arguments, needed):
            refuse_without(arguments, flag(needed), option)
    best: Any = _best_from(arguments, len(names))
    if arguments.all_good:
        refuse(arguments, "--all-good", "top", "lowest", "above", "control")
        return AllGood(arguments.epsilon, arguments.kind, arguments.slack or 0.0)
    if arguments.above is None and arguments.control is None:
        return dataclasses.replace(best, lowest=arguments.lowest)
    option = "--control" if arguments.above is None else "--above"
    refuse(arguments, option, "top")
    if arguments.above is not None:
        if best.multiplicative:
            raise ValueError("--above takes only an additive epsilon")
        refuse(arguments, option, "control")
        return AboveLevel(arguments.above, arguments.epsilon, lowest=arguments.lowest)
    control, margin = place_of("--control", arguments.control, names), arguments.margin or 0.0
    return BeatsControl(
        control, margin, arguments.epsilon, lowest=arguments.lowest, kind=arguments.kind
    )


def _best_from(arguments: argparse.Namespace, num_arms: int) -> Goal:
    if not 0 < arguments.delta < 1:
        raise ValueError(f"--delta must be strictly between 0 and 1, got {arguments.delta:g}")
    if arguments.top is None:
        return Best(arguments.epsilon, kind=arguments.kind)
    if arguments.kind != "additive":
        raise ValueError("--top takes only an additive epsilon")
    size = whole_number("--top", arguments.top, most=num_arms)
    return TopM(size, arguments.epsilon, pairwise=arguments.pairwise)


def procedure_from(
    arguments: argparse.Namespace, problem: Any, goal: Goal, arm_names: list[str]
) -> Procedure:
    constraints = constraints_from(arguments, arm_names)
    with jax.enable_x64(True):
        threshold = _THRESHOLDS[arguments.threshold](problem)
        return checked_procedure(problem, goal, arguments.delta, threshold, constraints, arm_names)
