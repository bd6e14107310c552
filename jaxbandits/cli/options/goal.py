"""What is asked, from the command line: the goal and the confidence."""

import argparse
from typing import Any

import numpy as np

from jaxbandits.cli.text import printable
from jaxbandits.families import Gaussian
from jaxbandits.families.unknown_variance import UnknownVariance
from jaxbandits.goals import AboveLevel, AllGood, BeatsControl, Best, Goal, TopM
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.logistic.bandit import LogisticProblem
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.stopping.defaults import glr_threshold
from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.thresholds import LogLog

# Each gives the threshold for a problem.
THRESHOLDS = {
    "proven": lambda _: None,
    "e-value": lambda _: EValue(),
    "glr": glr_threshold,
    "heuristic": lambda _: LogLog(),
}
UNPROVEN = "The threshold is a heuristic: the chance of a wrong answer may be above delta."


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
    parser.add_argument(
        "--delta", type=float, default=0.05, help="the chance of a wrong answer (default: 0.05)"
    )


def add_threshold_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        choices=THRESHOLDS,
        default="proven",
        help="proven is e-value wherever that serves, and else glr, which needs about twice the "
        "pulls. heuristic has no guarantee. Choose before the trial (default: proven)",
    )


def goal_from(arguments: argparse.Namespace, num_arms: int) -> Goal:
    if not 0 < arguments.delta < 1:
        raise ValueError(f"--delta must be strictly between 0 and 1, got {arguments.delta:g}")
    if arguments.top is None:
        return Best(arguments.epsilon, kind=arguments.kind)
    if arguments.kind != "additive":
        raise ValueError("--top takes only an additive epsilon")
    size = whole_number("--top", arguments.top, most=num_arms)
    return TopM(size, arguments.epsilon, pairwise=arguments.pairwise)


def model_in_words(problem: Any) -> str:
    """A default that the user overlooked would change every number, so results state it."""
    family = problem.family
    model = getattr(family, "in_words", f"{type(family).__name__} rewards")
    if ratings := getattr(family, "ratings", None):
        model += f" from {ratings[0]:g} to {ratings[-1]:g}"
    if isinstance(problem, LogisticProblem):
        return "logistic, with levels and epsilon on the logit scale"
    if isinstance(family, Gaussian):
        std = np.ravel(family.std)
        each = f" with a std for each arm, from {std.min():g} to {std.max():g}"
        model += each if np.ptp(std) else f" with std {std[0]:g}"
    return f"linear, {model}" if isinstance(problem, LinearProblem) else model


def assumption_in_words(problem: Any) -> str:
    """What the guarantee rests on."""
    family = problem.family
    law = f"follow one {type(family).__name__} law"
    if family.is_binary:
        law = "are 0 or 1, with one chance"
    elif isinstance(family, Gaussian | UnknownVariance):
        law = "follow one normal law" + " of that std" * isinstance(family, Gaussian)
    elif ratings := getattr(family, "ratings", None):
        law = f"follow one law, of any shape, within {ratings[0]:g} to {ratings[-1]:g}"
    linear = ", and the means are linear in the features" * isinstance(problem, LinearProblem)
    return f"an arm's rewards are independent and {law} at all times{linear}"


def model_facts(result: dict[str, Any]) -> dict[str, str]:
    """The first lines of a result. They list the features, so that a column left out shows."""
    features = result["features"]
    listed = {"features": ", ".join(map(printable, features))} if features else {}
    assumed = {"assumes": result["assumption"]} if "assumption" in result else {}
    return {"model": result["model"], **listed, **assumed}


def goal_in_words(goal: Any, delta: float, names: list[str]) -> str:
    def amount(value: float) -> str:
        return f"{value * 100:g}%" if goal.multiplicative else f"{value:g}"

    lowest, tolerance = getattr(goal, "lowest", False), goal.epsilon
    if isinstance(goal, AboveLevel):
        wanted = f"all {'below' if lowest else 'above'} {goal.level:g}"
    elif isinstance(goal, BeatsControl):
        wanted = f"all {'below' if lowest else 'above'} {printable(names[goal.control])}"
        if goal.margin:
            size = amount(abs(goal.margin))
            wanted += f" by {size}" if goal.margin > 0 else f", or at most {size} worse"
    elif isinstance(goal, AllGood):
        wanted, tolerance = f"all within {amount(goal.epsilon)} of the best", goal.slack
    else:
        wanted = "the lowest" if lowest else "the best"
        wanted += f" {goal.m}" if isinstance(goal, TopM) else ""
    within = f", to within {amount(tolerance)}" if tolerance else ""
    return f"{wanted}{within}, with delta = {delta:g}"
