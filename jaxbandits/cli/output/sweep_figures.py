"""The figures of the `sweep` command."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxbandits import plots
from jaxbandits.cli.text import printable
from jaxbandits.plots.series import free_axes
from jaxbandits.sweeps.reports.outcomes import outcome


def most_drawn(over: str | None) -> dict[str, int]:
    return {"algorithm": 20} if over else {"instance": 12, "algorithm": 20}


def draw(data: Any, out: Path, over: str | None, measure: str | None) -> Iterator[Path]:
    """A figure for each instance, or one of them all."""
    data = data.isel({axis: slice(most) for axis, most in most_drawn(over).items()})
    if over:
        title = f"{data.sizes['instance']:,} instance(s), pooled"
        yield _figure(data, title, out / "pooled.png", over, measure)
        return
    for index, name in enumerate(data.instance.values.tolist()):
        # The number keeps apart names that differ only in what a file's name cannot hold.
        path = out / f"{index + 1}-{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:60]}.png"
        yield _figure(data.isel(instance=index), printable(name), path, None, measure)


def _figure(data: Any, title: str, path: Path, over: str | None, measure: str | None) -> Path:
    """The first point of each axis, and the means along each."""
    from matplotlib.figure import Figure

    def has_ratio(part: Any) -> bool:
        return bool(outcome(part, "ratio").notnull().any())

    axes = [x for x in free_axes(data, over) if x != "algorithm" and data.sizes[x] > 1]
    panels: list[tuple[Any, str | None]]
    if "simple_regret" in data:
        panels = [
            (plots.errors, None),
            (functools.partial(plots.errors, measure="simple_regret"), None),
        ]
    else:
        panels = [(plots.regret if "regret" in data else plots.stopping_times, None)]
    if not over:
        panels.append((plots.pulls, None))
    elif "stopped" in data and has_ratio(data.isel(dict.fromkeys(axes, 0))):
        panels.append((functools.partial(plots.stopping_times, measure="ratio"), None))
    for axis in axes:
        line = data.isel({other: 0 for other in axes if other != axis})
        shown = None if measure == "ratio" and not has_ratio(line) else measure
        along = "log_inverse_delta" if axis == "delta" else axis
        panels.append((functools.partial(plots.means, along=along, measure=shown), axis))

    height, width = -(-len(panels) // 2), min(len(panels), 2)
    figure = Figure(figsize=(5.5 * width, 4.2 * height), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panel: Any
    for place, (panel, free) in enumerate(panels):
        ax, fixed = figure.add_subplot(height, width, place + 1), {x: 0 for x in axes if x != free}
        panel(data.isel(fixed), over=over, ax=ax)
        point = ", ".join(f"{axis} = {data[axis].values[0]}" for axis in fixed)
        ax.set_title(point, fontsize="medium", parse_math=False)
    figure.savefig(path, dpi=130)
    return path
