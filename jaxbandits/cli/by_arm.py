"""Options that name arms, or give a number for each."""

import argparse
import unicodedata

import numpy as np

from jaxbandits.cli.bandits import typed_numbers
from jaxbandits.sweeps.grid import nearest


def add_floor_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--floor",
        action="append",
        metavar="[NAME=]SHARE",
        help="the least share of the pulls for each arm, or for the one named; it can be repeated",
    )


def place_of(option: str, name: str, names: list[str]) -> int:
    if (name := unicodedata.normalize("NFC", name.strip())) not in names:
        raise ValueError(f"{option} {name!r} names no arm or answer{nearest(name, names)}")
    return names.index(name)


def numbers_from(arguments: argparse.Namespace, name: str) -> np.ndarray:
    words = getattr(arguments, name)
    if (numbers := typed_numbers(f"--{name}", words, arguments.decimal)) is None:
        raise ValueError(f"--{name} must be numbers, got {words[0]!r}")
    return numbers


def floor_from(arguments: argparse.Namespace, names: list[str]) -> float | np.ndarray:
    """An arm's own floor replaces the one for all."""
    words = arguments.floor or []
    common = [_number("--floor", word, arguments) for word in words if "=" not in word] or [0.0]
    own = _named("--floor", [word for word in words if "=" in word], names, arguments)
    return np.array([own.get(arm, common[-1]) for arm in range(len(names))]) if own else common[-1]


def costs_from(arguments: argparse.Namespace, names: list[str]) -> np.ndarray | None:
    if arguments.costs is None:
        return None
    if not all("=" in word for word in arguments.costs):
        return numbers_from(arguments, "costs")
    own = _named("--costs", arguments.costs, names, arguments)
    for arm, name in enumerate(names):
        if arm not in own:
            raise ValueError(f"--costs gives none for arm {name!r}")
    return np.array([own[arm] for arm in range(len(names))])


def _named(
    option: str, words: list[str], names: list[str], arguments: argparse.Namespace
) -> dict[int, float]:
    pairs = (word.rsplit("=", 1) for word in words)
    return {place_of(option, name, names): _number(option, x, arguments) for name, x in pairs}


def _number(option: str, word: str, arguments: argparse.Namespace) -> float:
    numbers = typed_numbers("--costs", [word], arguments.decimal) if option == "--costs" else None
    try:
        return float(word) if numbers is None else numbers.item()
    except ValueError:
        raise ValueError(f"{option} takes a number such as 0.2 or NAME=0.2; got {word!r}") from None
