"""Options that do not go together."""

import argparse


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def is_given(arguments: argparse.Namespace, name: str) -> bool:
    return (value := getattr(arguments, name, None)) is not None and value is not False


def refuse(arguments: argparse.Namespace, option: str, *others: str) -> None:
    for other in others:
        if is_given(arguments, other):
            raise ValueError(f"{option} does not go with {flag(other)}")


def refuse_without(arguments: argparse.Namespace, missing: str, *names: str) -> None:
    """For options that would be ignored, as what they need is `missing`."""
    for name in names:
        if is_given(arguments, name):
            raise ValueError(f"{flag(name)} goes with {missing}")
