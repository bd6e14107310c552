"""Run the study in a TOML file, and write its summary and figures."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import jax

from jaxbandits.cli.output.sweep_figures import draw, most_drawn
from jaxbandits.cli.studies.study import read_study, sweep_arguments
from jaxbandits.cli.text import inert, printable, table
from jaxbandits.sweeps.driver import sweep
from jaxbandits.sweeps.planning.grid import nearest
from jaxbandits.sweeps.reports.summary import compare, summarize
from jaxbandits.sweeps.reports.typesetting import latex

_MOST_ROWS_SHOWN = 60
_NOT_SHOWN = {"instances", "runs", "q05", "q25", "q75", "q95", "lower_bound", "without_bound"}
_SHORT = {"ratio_standard_error": "ratio s.e.", "simple_regret_standard_error": "regret s.e."}
# What each kind of study can show in place of its usual measure.
_MEASURES = {"ratio": "delta or horizon", "simple_regret": "budget"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=Path, help="a TOML file")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="for the tables, the figures and the store (default: NAME-results for NAME.toml)",
    )
    parser.add_argument("--baseline", metavar="NAME", help="compare the other algorithms with it")
    parser.add_argument("--over", choices=["instance"], help="pool the instances")
    parser.add_argument(
        "--measure",
        choices=list(_MEASURES),
        help="compare and plot the ratio to the lower bound, or with a budget the simple regret",
    )
    parser.add_argument(
        "--rules",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this Python file, so that the study can name the rules that it defines",
    )
    parser.add_argument("--workers", type=int, help="chunks at once (default: one a core or GPU)")
    parser.add_argument(
        "--replace",
        action="append",
        default=[],
        metavar="ALGORITHM",
        help="make the runs of this algorithm again if it was edited, and keep the others'",
    )
    parser.add_argument(
        "--allow-mixed",
        action="store_true",
        help="extend a store made with another JAX version, kind of device or tile width",
    )


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    out = arguments.out or Path(f"{arguments.study.stem}-results")
    data = _results(arguments, out / "store")
    over, measure = arguments.over, arguments.measure
    tables = {"summary": summarize(data, over=over)}
    if arguments.baseline is not None:
        tables["comparison"] = compare(data, arguments.baseline, over=over, measure=measure)
    files = [out / f"{name}.csv" for name in tables]
    for frame, path in zip(tables.values(), files, strict=True):
        frame.map(inert).to_csv(path, index=False)
    files += draw(data, out, over, measure)
    for name, frame in tables.items():
        files.append(out / f"{name}.tex")
        files[-1].write_text(latex(frame), encoding="utf-8")

    rows = {name: frame.to_dict("records") for name, frame in tables.items()}
    parts = [_shown(rows["summary"])]
    if "comparison" in rows:
        parts.append(f"Less {printable(arguments.baseline)}, paired:\n{_shown(rows['comparison'])}")
    notes = _notes(tables["summary"], data, over)
    parts.append("\n".join([*notes, *(f"Wrote {printable(str(path))}" for path in files)]))
    result = rows | {"notes": notes, "files": list(map(str, files)), "store": str(out / "store")}
    return result, "\n\n".join(parts)


def _results(arguments: argparse.Namespace, store: Path) -> Any:
    study = read_study(arguments.study)
    options = {x: getattr(arguments, x) for x in ("workers", "allow_mixed", "replace")}
    try:
        with jax.enable_x64(study["precision"] == "float64"):
            given = sweep_arguments(study, arguments.study, arguments.rules)
            names, baseline = list(given["algorithms"]), arguments.baseline
            if baseline is not None and baseline not in names:
                hint = nearest(baseline, names)
                raise ValueError(f"--baseline {baseline!r} is not an algorithm{hint}")
            if baseline is not None and len(names) < 2:
                raise ValueError(f"there is no algorithm to compare with {baseline!r}")
            measure = arguments.measure
            if measure and ("budget" in given) != (measure == "simple_regret"):
                raise ValueError(f"--measure {measure} is for a study with {_MEASURES[measure]}")
            return sweep(**given, store=store, **options)
    except (TypeError, ArithmeticError) as error:
        raise ValueError(str(error)) from None
    except KeyboardInterrupt:
        message = "jaxbandits sweep: interrupted; the same command will resume"
        print(message, file=sys.stderr, flush=True)
        # An ordinary exit would wait for the chunks in hand, and the store needs no closing.
        os._exit(130)


def _shown(rows: list[dict[str, Any]]) -> str:
    def plain(cell: Any) -> Any:
        return printable(cell) if isinstance(cell, str) else None if cell != cell else cell

    hidden = _NOT_SHOWN | ({"error_rate"} if "mean" in rows[0] else set())
    hidden |= set() if "instances" in rows[0] else {"ratio_standard_error"}
    shown = [
        {_SHORT.get(name, name): plain(cell) for name, cell in row.items() if name not in hidden}
        for row in rows[:_MOST_ROWS_SHOWN]
    ]
    rest = len(rows) - len(shown)
    return table(shown) + (f"\n... and {rest:,} more rows" if rest else "")


def _notes(summary: Any, data: Any, over: str | None) -> list[str]:
    runs = f"{data.sizes['run']:,} runs"
    first = f"{runs} a row."
    if over:
        first = f"{runs} on each of {data.sizes[over]:,} instance(s), the units of standard errors."
    notes = [first + " The ratio is to the asymptotic lower bound." * ("ratio" in summary)]
    if over and "error_upper_bound" in summary:
        notes.append("The bound on errors is for their mean chance on these instances.")
    if "without_bound" in summary and (count := summary.without_bound.max()):
        notes.append(f"Ratios leave out up to {count:,} instance(s) without a finite lower bound.")
    if "cut_off" in summary and summary.cut_off.any():
        notes.append("Runs that were cut off count at max_pulls, so their rows' means are too low.")
    for axis, most in most_drawn(over).items():
        if data.sizes[axis] > most:
            pool = " --over instance pools them all." if axis == "instance" else ""
            notes.append(f"Only the first {most} {axis}s are in the figures.{pool}")
    return notes
