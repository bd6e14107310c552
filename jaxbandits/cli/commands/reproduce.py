"""Rerun a published experiment, and set the results beside the published ones."""

import argparse
import importlib
import textwrap
from pathlib import Path
from typing import Any

import jax

from jaxbandits.cli.text import cell, facts, table
from jaxbandits.numerics.tracing.checks import whole_number

# Each is a module in `jaxbandits.reproductions` with `RUNS` and `run(key, runs) -> Report`.
NAMES = (
    "epsilon-best-answer",
    "kl-ucb",
    "top-m",
    "two-objectives",
    "track-and-stop",
    "linear-top-m",
    "frank-wolfe",
    "fair-best-arm",
    "fixed-budget",
    "furthest-answer",
    "threshold-tuning",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the figures")
    parser.add_argument("--runs", type=int, help="runs, or instances (default: as published)")
    parser.add_argument("--seed", type=int, default=0)


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    module = importlib.import_module(f"jaxbandits.reproductions.{arguments.name.replace('-', '_')}")
    runs = module.RUNS if arguments.runs is None else arguments.runs
    runs = whole_number("--runs", runs, least=2, most=10**6)
    key = jax.random.key(whole_number("--seed", arguments.seed, least=0))
    arguments.out.mkdir(parents=True, exist_ok=True)

    report = module.run(key, runs)
    path = arguments.out / f"{arguments.name}.png"
    report.figure.savefig(path, dpi=150)

    headline = facts({name: cell(value) for name, value in report.facts.items()})
    tables = [f"{title}\n{table(rows)}" for title, rows in report.tables.items()]
    notes = [textwrap.fill(note, 100) for note in report.notes]
    text = "\n\n".join(filter(None, [report.title, headline, *tables, *notes, f"Figure: {path}"]))
    return vars(report) | {"figure": str(path)}, text
