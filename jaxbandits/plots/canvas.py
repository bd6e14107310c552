"""Axes, legends and labels."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REFERENCE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}

_FEW = 6

_MEASURES = {
    "stopping_time": "pulls until stopping",
    "cost": "cost until stopping",
    "regret": "final regret",
    "error": "error rate",
    "simple_regret": "simple regret",
}


def axes_for(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def style(index: int, count: int) -> dict[str, Any]:
    """Of one series among `count`. Beyond a few, lines and markers differ as well as colours."""
    if count <= _FEW:
        return {"color": f"C{index}", "marker": "o"}
    line = ("-", "--", ":", "-.")[(index + index // 12) % 4]
    return {"color": colour(index), "marker": "osD*vPX"[index % 7], "linestyle": line}


def colour(index: int) -> str:
    return f"C{index % 12}" if index % 12 < 10 else ("#000080", "#303030")[index % 12 - 10]


def literal(name: object) -> str:
    """A name that matplotlib will not read as mathematics."""
    return str(name).replace("$", r"\$")


def legend(ax: "Axes", entries: Mapping[str, Any], **options: Any) -> None:
    if len(entries) > _FEW + 1 and "ncols" not in options:
        # So many would hide the results.
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 3}
        options |= beside | {"fontsize": "small", "ncols": math.ceil(len(entries) / 24)}
    # Passing the labels keeps those that begin with an underscore.
    ax.legend(list(entries.values()), list(map(literal, entries)), frameon=False, **options)


def measure_label(measure: str, results: Any) -> str:
    if measure != "ratio":
        return _MEASURES[measure]
    if "regret" in results:
        return "regret / C ln t"
    return f"{'cost' if 'cost' in results else 'pulls'} / T ln(1/δ)"
