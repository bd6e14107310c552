"""Run the study in a TOML file, and write its summary and figures."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxbandits import plots
from jaxbandits.cli.sheet import printable
from jaxbandits.cli.study import read_study, sweep_arguments
from jaxbandits.cli.text import table
from jaxbandits.sweeps.driver import sweep
from jaxbandits.sweeps.grid import nearest
from jaxbandits.sweeps.summary import compare, summarize

_MOST_ROWS_SHOWN = 60
_MOST_DRAWN = {"instance": 12, "algorithm": 20}
_NOT_SHOWN = ("runs", "q05", "q25", "q75", "q95", "error_rate", "lower_bound")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=Path, help="a TOML file")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="for the tables, the figures and the store (default: NAME-results for NAME.toml)",
    )
    parser.add_argument("--baseline", metavar="NAME", help="compare the other algorithms with it")
    parser.add_argument("--workers", type=int, help="chunks at once (default: one a core or GPU)")
    parser.add_argument(
        "--allow-mixed",
        action="store_true",
        help="extend a store made with another JAX version, kind of device or tile width",
    )


def run(arguments: argparse.Namespace) -> tuple[Any, str]:
    out = arguments.out or Path(f"{arguments.study.stem}-results")
    data = _results(arguments, out / "store")
    tables = {"summary": summarize(data)}
    if arguments.baseline is not None:
        tables["comparison"] = compare(data, arguments.baseline)
    files = [out / f"{name}.csv" for name in tables]
    for frame, path in zip(tables.values(), files, strict=True):
        frame.map(_inert).to_csv(path, index=False)
    files += _draw(data, out)

    rows = {name: frame.to_dict("records") for name, frame in tables.items()}
    parts = [_shown(rows["summary"])]
    if "comparison" in rows:
        parts.append(f"Less {printable(arguments.baseline)}, paired:\n{_shown(rows['comparison'])}")
    notes = _notes(tables["summary"], data)
    parts.append("\n".join([*notes, *(f"Wrote {printable(str(path))}" for path in files)]))
    result = rows | {"notes": notes, "files": list(map(str, files)), "store": str(out / "store")}
    return result, "\n\n".join(parts)


def _results(arguments: argparse.Namespace, store: Path) -> Any:
    study = read_study(arguments.study)
    options = {"workers": arguments.workers, "allow_mixed": arguments.allow_mixed}
    try:
        with jax.enable_x64(study["precision"] == "float64"):
            given = sweep_arguments(study, arguments.study)
            names, baseline = list(given["algorithms"]), arguments.baseline
            if baseline is not None and baseline not in names:
                hint = nearest(baseline, names)
                raise ValueError(f"--baseline {baseline!r} is not an algorithm{hint}")
            return sweep(**given, store=store, **options)
    except (TypeError, ArithmeticError) as error:
        raise ValueError(str(error)) from None
    except KeyboardInterrupt:
        message = "jaxbandits sweep: interrupted; the same command will resume"
        print(message, file=sys.stderr, flush=True)
        # An ordinary exit would wait for the chunks in hand, and the store needs no closing.
        os._exit(130)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def _shown(rows: list[dict[str, Any]]) -> str:
    def plain(cell: Any) -> Any:
        return printable(cell) if isinstance(cell, str) else None if cell != cell else cell

    shown = [
        {name: plain(cell) for name, cell in row.items() if name not in _NOT_SHOWN}
        for row in rows[:_MOST_ROWS_SHOWN]
    ]
    rest = len(rows) - len(shown)
    return table(shown) + (f"\n... and {rest:,} more rows" if rest else "")


def _notes(summary: Any, data: Any) -> list[str]:
    notes = [f"{data.sizes['run']:,} runs a row. The ratio is to the asymptotic lower bound."]
    if "cut_off" in summary and summary.cut_off.any():
        notes.append("Runs that were cut off count at max_pulls, so their rows' means are too low.")
    for axis, most in _MOST_DRAWN.items():
        if data.sizes[axis] > most:
            notes.append(f"Only the first {most} {axis}s are in the figures.")
    return notes


def _draw(data: Any, out: Path) -> Iterator[Path]:
    """A figure for each instance: the first point of each axis, and the means along each."""
    from matplotlib.figure import Figure

    data = data.isel({axis: slice(most) for axis, most in _MOST_DRAWN.items()})
    axes = [x for x in data.pulls.dims[2:-2] if data.sizes[x] > 1]
    for index, name in enumerate(data.instance.values.tolist()):
        one, panels = data.isel(instance=index), 2 + len(axes)
        height = -(-panels // 2)
        figure = Figure(figsize=(11, 4.2 * height), layout="constrained")
        figure.suptitle(printable(name), parse_math=False)
        for place, along in enumerate([None, None, *axes]):
            ax = figure.add_subplot(height, 2, place + 1)
            fixed = {axis: 0 for axis in axes if axis != along}
            if along:
                plots.means(one.isel(fixed), along, ax=ax)
            else:
                main: Any = plots.regret if "regret" in data else plots.stopping_times
                (plots.pulls if place else main)(one.isel(fixed), ax=ax)
            title = ", ".join(f"{axis} = {data[axis].values[0]}" for axis in fixed)
            ax.set_title(title, fontsize="medium", parse_math=False)
        # The number keeps apart names that differ only in what a file's name cannot hold.
        path = out / f"{index + 1}-{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:60]}.png"
        figure.savefig(path, dpi=130)
        yield path
