"""Measures every rule and solver beside its baseline, and writes the tables in docs/performance.md.

    python benchmarks/run.py [TABLE ...] [--print-only] [--others PYTHON]

Each row has a new process on one core, so compile times and peak memory are those of a first call.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import rule_cases
import solver_cases
from measure import Timing, machine, markdown_row, pin_to_one_core, time_side_by_side

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
CASES = {
    "loops": rule_cases.LOOPS,
    "solvers": solver_cases.SOLVERS,
    "goals": rule_cases.GOALS,
    "rules": rule_cases.RULES,
    "models": rule_cases.MODELS,
    "growth": rule_cases.GROWTH | solver_cases.GROWTH,
}
Row = list[Any]


def measure_here(table: str, name: str) -> dict[str, Timing]:
    return time_side_by_side(CASES[table][name](), 1 if table in ("rules", "growth") else 3)


def measured(table: str) -> Iterator[tuple[str, Timing, dict[str, Timing]]]:
    """Each case's name, our timing, and those of its baselines."""
    for name in CASES[table]:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            timings = pool.apply(measure_here, (table, name))
        yield name, timings.pop("ours"), timings


def each(timing: Timing) -> float:
    """The seconds for one pull or one instance."""
    return timing.seconds / timing.result[0]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def first_call(timing: Timing) -> Row:
    return [f"{timing.compile_seconds:.1f}", f"{timing.peak_bytes / 1e6:.0f}"]


def loops(table: str, _: argparse.Namespace) -> Iterator[Row]:
    names = ["Work", "Numba loop", "Ours, ns", "Loop, ns", "Speed-up", "Mean result (ours, loop)"]
    yield [*names, "Compile, s", "Peak, MB"]
    for name, ours, baselines in measured(table):
        for loop, theirs in baselines.items():
            times = [figure(each(timing) * 1e9) for timing in (ours, theirs)]
            results = "; ".join(figure(timing.result[1]) for timing in (ours, theirs))
            ratio = figure(each(theirs) / each(ours))
            yield [name, loop, *times, ratio, results, *first_call(ours)]


def solvers(table: str, _: argparse.Namespace) -> Iterator[Row]:
    names = ["Work", "Baseline", "Ours, ms", "Baseline, ms", "Speed-up", "Largest difference"]
    yield [*names, "With gradient", "Compile, s", "Peak, MB"]
    for name, ours, baselines in measured(table):
        gradient = baselines.pop("gradient", None)
        ((baseline, theirs),) = baselines.items()
        expected = theirs.result[1]
        difference = abs(ours.result[1][: len(expected)] / expected - 1).max()
        times = [figure(each(timing) * 1e3) for timing in (ours, theirs)]
        slower = f"{each(gradient) / each(ours):.1f}×" if gradient else ""
        ratio = figure(each(theirs) / each(ours))
        yield [name, baseline, *times, ratio, f"{difference:.0e}", slower, *first_call(ours)]


def rules(table: str, arguments: argparse.Namespace) -> Iterator[Row]:
    others = {}
    if arguments.others and table == "rules":
        command = [arguments.others, str(Path(__file__).with_name("other_libraries.py"))]
        others = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    names = ["Rule", "Ours, ns", "Plain `vmap`, ns", "Speed-up", "Compile, s", "Peak, MB"]
    yield names + ["Another library, ns"] * bool(others)
    for name, ours, baselines in measured(table):
        fast, slow = each(ours) * 1e9, each(baselines["plain"]) * 1e9
        other = "{}: {:,.0f}".format(*others[name]) if name in others else ""
        row = [name, figure(fast), figure(slow), figure(slow / fast), *first_call(ours)]
        yield row + [other] * bool(others)


def growth(table: str, _: argparse.Namespace) -> Iterator[Row]:
    yield ["Work", "Time, times the smaller", "Compile, s (smaller, larger)", "Peak, MB (both)"]
    for name, usual, others in measured(table):
        larger = others["larger"]
        compiling, peaks = ("; ".join(pair) for pair in zip(*map(first_call, (usual, larger))))  # noqa: B905
        yield [name, figure(each(larger) / each(usual)), compiling, peaks]


TABLES: dict[str, Callable[[str, argparse.Namespace], Iterator[Row]]] = {
    "loops": loops,
    "goals": loops,
    "solvers": solvers,
    "rules": rules,
    "models": rules,
    "growth": growth,
}


def write(label: str, lines: list[str]) -> None:
    """Replaces the table between the marks with this label, or adds one at the end of the page."""
    block = "\n".join([f"<!-- {label} -->", *lines, "<!-- end -->"])
    pattern = re.escape(f"<!-- {label} -->") + ".*?<!-- end -->"
    page, found = re.subn(pattern, lambda _: block, PAGE.read_text("utf-8"), flags=re.S)
    PAGE.write_text(page if found else f"{page}\n{block}\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--print-only", action="store_true", help="leave the page as it is")
    parser.add_argument("--others", metavar="PYTHON", help="one that has SMPyBandits or best-arm")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"no table is called {unknown.pop()}; choose from {', '.join(TABLES)}")
    pin_to_one_core()
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    for name in arguments.tables or TABLES:
        lines = [f"{machine()}:", ""]
        for number, row in enumerate(TABLES[name](name, arguments)):
            lines += map(markdown_row, [row, ["---"] * len(row)] if number == 0 else [row])
            print(markdown_row(row), flush=True)
        if not arguments.print_only:
            write(name, lines)


if __name__ == "__main__":
    main()
