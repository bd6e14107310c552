"""The truth that `plan` assumes: a bandit as `allocate` takes it, or the log of a pilot."""

import argparse
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.advice.arguments import problem_of
from jaxbandits.advice.draws import Truth, truth_of
from jaxbandits.cli.options.conflicts import refuse
from jaxbandits.cli.options.model import NamedBandit, add_bandit_options
from jaxbandits.cli.options.model_variants import add_variant_options, any_bandit_from
from jaxbandits.cli.options.results import (
    add_result_options,
    bounds_from,
    experiment_from,
    is_log,
    require_log_options,
)
from jaxbandits.models.checks import checked_bandit

_ONLY_MEANS = (
    "Means do not show how widely bounded rewards vary, so the widest spread is assumed. For a "
    "fairer guess, give --means a pilot's log, with --reward-column."
)


class Guess(NamedTuple):
    problem: Any
    truth: Truth
    named: NamedBandit  # for its names and notes


def add_guess_options(parser: argparse.ArgumentParser) -> None:
    add_variant_options(parser, add_bandit_options(parser))
    add_result_options(parser)


def guess_from(arguments: argparse.Namespace) -> Guess:
    """Callers turn on 64-bit mode."""
    require_log_options(arguments)
    if is_log(arguments):
        return _from_pilot(arguments)
    if arguments.unit_column or arguments.planned_split or arguments.file_per_arm:
        raise ValueError("--unit-column, --planned-split and --file-per-arm go with a pilot's log")
    if (bounds := bounds_from(arguments)) is None:
        return _of_bandit(any_bandit_from(arguments))
    refuse(arguments, "--bounds", "ratings")
    # As Gaussian, any means can be read.
    named = any_bandit_from(argparse.Namespace(**vars(arguments) | {"family": "gaussian"}))
    means, pulls = np.asarray(named.bandit.means), np.ones(len(named.arm_names))
    if not bounds.in_support(means).all():
        raise ValueError(f"the means {means.min():g} to {means.max():g} are not within --bounds")
    law, means = bounds.law_behind(bounds.of_totals(pulls, means, None))
    truth = Truth(means, means, law)
    problem = problem_of(bounds, len(means), named.bandit.costs)
    return Guess(problem, truth, named._replace(notes=[_ONLY_MEANS]))


def _of_bandit(named: NamedBandit) -> Guess:
    bandit, _ = checked_bandit(named.bandit, np.float64)
    return Guess(problem_of(bandit.problem, len(named.arm_names)), truth_of(bandit), named)


def _from_pilot(arguments: argparse.Namespace) -> Guess:
    refuse(arguments, "--reward-column", "arms", "ratings", "theta")
    pilot = experiment_from(arguments, arguments.means)
    names = pilot.answer_names
    with np.errstate(all="ignore"):
        law, means = pilot.problem.family.law_behind(pilot.summary)
    for arm in np.flatnonzero(np.isnan(means)):
        raise ValueError(f"arm {names[arm]!r} has too few different rewards to guess its law from")
    named = NamedBandit(None, names, names, notes=[doubt.note for doubt in pilot.doubts])
    return Guess(pilot.problem, Truth(means, means, law), named)
