"""The `jaxbandits` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import json
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from jaxbandits.cli.cache import use_compile_cache
from jaxbandits.cli.commands import advise, allocate, plan, reproduce, sweep

# `run(arguments)` returns its result twice: as data for JSON, and as text for people.
_COMMANDS: dict[str, Any] = {
    "advise": advise,
    "allocate": allocate,
    "plan": plan,
    "reproduce": reproduce,
    "sweep": sweep,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def launch() -> int:
    """The command as a process of its own, which unlike `main` may change JAX's settings."""
    use_compile_cache()
    return main()


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale
    parser = _Parser(prog="jaxbandits", description="Bandit algorithms and allocations in JAX.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print JSON in place of a table")
    arguments = parser.parse_args(argv)
    try:
        data, text = _COMMANDS[arguments.command].run(arguments)
    except (ValueError, OSError) as error:
        print(f"jaxbandits {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    try:
        print(json.dumps(_plain(data), indent=2) if arguments.json else text, flush=True)
    except BrokenPipeError:  # as under `| head`; Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _plain(value: object) -> Any:
    """Arrays as lists, and null for numbers that JSON cannot hold."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
