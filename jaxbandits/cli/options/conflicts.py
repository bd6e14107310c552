"""Options that do not go together."""

import argparse


def is_given(arguments: argparse.Namespace, name: str) -> bool:
    return (value := getattr(arguments, name, None)) is not None and value is not False


def refuse(arguments: argparse.Namespace, option: str, *others: str) -> None:
    for other in others:
        if is_given(arguments, other):
            raise ValueError(f"{option} does not go with --{other.replace('_', '-')}")
