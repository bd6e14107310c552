"""The truth that `plan` assumes: a bandit as `allocate` takes it, or the log of a pilot."""

import argparse
from typing import Any

import numpy as np

from jaxbandits.advice.arguments import problem_of
from jaxbandits.advice.planning import Truth, truth_of
from jaxbandits.cli.options.conflicts import refuse, refuse_without
from jaxbandits.cli.options.experiment import bounds_from
from jaxbandits.cli.options.model import NamedBandit, add_bandit_options, notes_on_guess
from jaxbandits.cli.options.model_variants import add_variant_options, any_bandit_from
from jaxbandits.cli.options.results import (
    add_result_options,
    experiment_from,
    is_log,
    require_log_options,
)
from jaxbandits.models.checks import checked_bandit

_ONLY_MEANS = (
    "Means do not show how widely bounded rewards vary, so the widest spread is assumed. For a "
    "fairer guess, give --means a pilot's log, with --reward-column."
)


def add_guess_options(parser: argparse.ArgumentParser) -> None:
    add_variant_options(parser, add_bandit_options(parser))
    add_result_options(parser)


def guess_from(arguments: argparse.Namespace) -> tuple[Any, Truth, NamedBandit]:
    """The problem, its truth, and its names and notes. Callers turn on 64-bit mode."""
    require_log_options(arguments)
    if is_log(arguments):
        return _from_pilot(arguments)
    refuse_without(arguments, "a pilot's log", "unit_column", "planned_split", "file_per_arm")
    if (bounds := bounds_from(arguments)) is None:
        named = any_bandit_from(arguments)
        bandit, _ = checked_bandit(named.bandit, np.float64)
        return problem_of(bandit.problem, len(named.arm_names)), truth_of(bandit), named
    refuse(arguments, "--bounds", "ratings")
    # As Gaussian, any means can be read. No reward within the bounds has a larger deviation.
    named = any_bandit_from(arguments, np.array([bounds.highest - bounds.lowest]) / 2)
    means, pulls = np.asarray(named.bandit.means), np.ones(len(named.arm_names))
    if not bounds.in_support(means).all():
        raise ValueError(f"the means {means.min():g} to {means.max():g} are not within --bounds")
    law, means = bounds.law_behind(bounds.of_totals(pulls, means, None))
    problem = problem_of(bounds, len(means), named.bandit.costs)
    return problem, Truth(means, means, law), named._replace(notes=[_ONLY_MEANS, *named.notes])


def _from_pilot(arguments: argparse.Namespace) -> tuple[Any, Truth, NamedBandit]:
    refuse(arguments, "--reward-column", "arms", "ratings", "theta")
    pilot = experiment_from(arguments, arguments.means)
    names = pilot.answer_names
    with np.errstate(all="ignore"):
        law, means = pilot.problem.family.law_behind(pilot.summary)
    for arm in np.flatnonzero(np.isnan(means)):
        raise ValueError(f"arm {names[arm]!r} has too few different rewards to guess its law from")
    named = NamedBandit(None, names, names, notes=notes_on_guess(pilot.doubts))
    return pilot.problem, Truth(means, means, law), named
