"""The goals and models that `allocate` takes beyond the best arms of a plain bandit."""

import argparse
import dataclasses
import re
from typing import Any

import numpy as np

from jaxbandits.cli.bandits import NamedBandit, bandit_from, numbered, source_from, typed_numbers
from jaxbandits.cli.goals import goal_from
from jaxbandits.cli.matrices import Matrix, read_matrix
from jaxbandits.cli.sheet import NUMBER
from jaxbandits.families import Gaussian
from jaxbandits.goals import AboveLevel, AllGood, BeatsControl, Goal
from jaxbandits.models.logistic import LogisticBandit
from jaxbandits.models.ratings import RatingsBandit
from jaxbandits.sweeps.grid import nearest


def add_options(parser: argparse.ArgumentParser, sources: Any) -> None:
    """`sources` is the group of options of which one gives the bandit."""
    sources.add_argument(
        "--ratings", metavar="FILE", help="counts or shares: a row an arm, and a column a rating"
    )
    parser.add_argument("--scale", nargs="+", help="each column's rating (default: its header)")
    parser.add_argument(
        "--logistic", action="store_true", help="--arms give logits of a 0/1 reward"
    )
    parser.add_argument(
        "--unknown-variance", action="store_true", help="the deviations must be estimated"
    )
    parser.add_argument("--costs", nargs="+", help="of a pull of each arm, in the arms' order")
    parser.add_argument("--lowest", action="store_true", help="the smallest values are the best")
    parser.add_argument("--above", type=float, metavar="LEVEL", help="find all above this level")
    parser.add_argument("--all-good", action="store_true", help="find all within epsilon")
    parser.add_argument("--slack", type=float, help="how much more --all-good may let in")
    parser.add_argument("--control", metavar="NAME", help="find all that beat this one")
    parser.add_argument("--margin", type=float, help="by how much they must beat --control")


def any_bandit_from(arguments: argparse.Namespace) -> NamedBandit:
    if arguments.scale is not None and arguments.ratings is None:
        raise ValueError("--scale goes with --ratings")
    if arguments.ratings is not None:
        _refuse(arguments, "--ratings", "std", "family", "theta", "answers", "logistic")
        named = _ratings(arguments)
    else:
        named = bandit_from(arguments)
    bandit = named.bandit
    if arguments.logistic:
        _refuse(arguments, "--logistic", "means", "std", "family")
        bandit = LogisticBandit(bandit.arms, bandit.theta, bandit.answers)
    if arguments.unknown_variance:
        if not isinstance(getattr(bandit, "family", None), Gaussian):
            raise ValueError("--unknown-variance needs Gaussian --means, with their true --std")
        bandit = dataclasses.replace(bandit, family=Gaussian(bandit.family.std, known=False))
    if arguments.costs is not None:
        bandit = dataclasses.replace(bandit, costs=_numbers(arguments, "costs"))
    return named._replace(bandit=bandit)


def any_goal_from(arguments: argparse.Namespace, names: list[str]) -> Goal:
    for option, needed in ("slack", "all_good"), ("margin", "control"):
        if _is_given(arguments, option) and not _is_given(arguments, needed):
            raise ValueError(f"--{option} goes with --{needed.replace('_', '-')}")
    best: Any = goal_from(arguments, len(names), any_kind=True)
    if arguments.all_good:
        _refuse(arguments, "--all-good", "top", "lowest", "above", "control")
        return AllGood(arguments.epsilon, arguments.kind, arguments.slack or 0.0)
    if arguments.above is None and arguments.control is None:
        return dataclasses.replace(best, lowest=arguments.lowest)
    option = "--control" if arguments.above is None else "--above"
    _refuse(arguments, option, "top", "lowest")
    if best.multiplicative:
        raise ValueError(f"{option} takes only an additive epsilon")
    if arguments.above is not None:
        _refuse(arguments, option, "control")
        return AboveLevel(arguments.above, arguments.epsilon)
    if arguments.control not in names:
        hint = nearest(arguments.control, names)
        raise ValueError(f"--control {arguments.control!r} names no arm or answer{hint}")
    return BeatsControl(names.index(arguments.control), arguments.margin or 0.0, arguments.epsilon)


def _is_given(arguments: argparse.Namespace, name: str) -> bool:
    return (value := getattr(arguments, name)) is not None and value is not False


def _refuse(arguments: argparse.Namespace, option: str, *others: str) -> None:
    for other in others:
        if _is_given(arguments, other):
            raise ValueError(f"{option} does not go with --{other}")


def _numbers(arguments: argparse.Namespace, name: str) -> np.ndarray:
    words = getattr(arguments, name)
    if (numbers := typed_numbers(f"--{name}", words, arguments.decimal)) is None:
        raise ValueError(f"--{name} must be numbers, got {words[0]!r}")
    return numbers


def _ratings(arguments: argparse.Namespace) -> NamedBandit:
    table = read_matrix(source_from(arguments, arguments.ratings))
    scale, counts = _scale(arguments, table), table.values
    names = table.row_names or numbered(len(counts))
    for name, row in zip(names, counts, strict=True):
        if row.min() < 0 or not row.any():
            table.source.refuse(f"the counts of arm {name!r} must be at least 0, and not all 0")
    order = np.argsort(scale)
    bandit = RatingsBandit(scale[order], counts[:, order] / counts.sum(1, keepdims=True))
    return NamedBandit(bandit, names, names)


def _scale(arguments: argparse.Namespace, table: Matrix) -> np.ndarray:
    """The rating of each column."""
    headers, (first, *_) = table.column_names, table.values
    if arguments.scale is None:
        if not headers or not all(re.fullmatch(NUMBER, x) and "," not in x for x in headers):
            table.source.refuse(
                "needs a header of the word 'arm' and then each column's rating, such as "
                "arm,1,2,3,4,5; for other headers or none, give --scale"
            )
        return np.array(headers, float)
    if len(scale := _numbers(arguments, "scale")) != len(first):
        table.source.refuse(f"has {len(first)} columns of numbers, but --scale has {len(scale)}")
    if headers is None and np.array_equal(np.sort(first), np.sort(scale)):
        table.source.refuse(
            "its first row may be the scale or counts; head a column of names 'arm'"
        )
    return scale
