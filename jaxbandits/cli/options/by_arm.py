"""Options that name arms, or give a number for each."""

import argparse
import unicodedata
from typing import Any

import numpy as np

from jaxbandits.allocation.constraints import Constraints
from jaxbandits.cli.options.conflicts import flag
from jaxbandits.cli.options.model import numbers_from, typed_numbers
from jaxbandits.sweeps.planning.grid import nearest


def add_constraint_options(parser: argparse.ArgumentParser) -> None:
    for option, end in ("--floor", "least"), ("--cap", "largest"):
        parser.add_argument(
            option,
            action="append",
            metavar="[NAME=]SHARE",
            help=f"the {end} share of the pulls for each arm, or the one named; it can be repeated",
        )


def place_of(option: str, name: str, names: list[str]) -> int:
    if (name := unicodedata.normalize("NFC", name.strip())) not in names:
        raise ValueError(f"{option} {name!r} names no arm or answer{nearest(name, names)}")
    return names.index(name)


def constraints_from(arguments: argparse.Namespace, names: list[str]) -> Constraints:
    """An arm's own floor or cap replaces the one for all."""

    def shares(option: str, words: list[str] | None, default: float) -> Any:
        if not words:
            return None
        common = [default, *(_number(option, x, arguments) for x in words if "=" not in x)][-1]
        own = _named(option, [word for word in words if "=" in word], names, arguments)
        return np.array([own.get(arm, common) for arm in range(len(names))]) if own else common

    return Constraints(shares("--floor", arguments.floor, 0), shares("--cap", arguments.cap, 1))


def each_from(arguments: argparse.Namespace, name: str, names: list[str]) -> np.ndarray | None:
    """A number for every arm: in their order, or each as NAME=NUMBER."""
    option, words = flag(name), getattr(arguments, name)
    if words is None:
        return None
    if not all("=" in word for word in words):
        return numbers_from(arguments, name)
    own = _named(option, words, names, arguments)
    for arm, arm_name in enumerate(names):
        if arm not in own:
            raise ValueError(f"{option} gives none for arm {arm_name!r}")
    return np.array([own[arm] for arm in range(len(names))])


def planned_split_from(arguments: argparse.Namespace, names: list[str]) -> np.ndarray:
    even = arguments.planned_split == ["even"]
    parts: Any = np.ones(len(names)) if even else each_from(arguments, "planned_split", names)
    if len(parts) != len(names) or not (parts.min() >= 0 and 0 < parts.sum() < np.inf):
        raise ValueError(
            f"--planned-split takes the word even, or a share of at least 0 for each of the "
            f"{len(names):,} arms"
        )
    return parts / parts.sum()


def _named(
    option: str, words: list[str], names: list[str], arguments: argparse.Namespace
) -> dict[int, float]:
    pairs = (word.rsplit("=", 1) for word in words)
    return {place_of(option, name, names): _number(option, x, arguments) for name, x in pairs}


def _number(option: str, word: str, arguments: argparse.Namespace) -> float:
    is_share = option in ("--floor", "--cap")
    numbers = None if is_share else typed_numbers("--costs", [word], arguments.decimal)
    try:
        return float(word) if numbers is None else numbers.item()
    except ValueError:
        raise ValueError(f"{option} takes a number such as 0.2 or NAME=0.2; got {word!r}") from None
