"""Axes, legends and labels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REFERENCE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}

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


def literal(name: object) -> str:
    """A name that matplotlib will not read as mathematics."""
    return str(name).replace("$", r"\$")


def legend(ax: "Axes", entries: Mapping[str, Any], **options: Any) -> None:
    # Passing the labels keeps those that begin with an underscore.
    ax.legend(list(entries.values()), list(map(literal, entries)), frameon=False, **options)


def measure_label(measure: str, results: Any) -> str:
    if measure != "ratio":
        return _MEASURES[measure]
    if "regret" in results:
        return "regret / C ln t"
    return f"{'cost' if 'cost' in results else 'pulls'} / T ln(1/δ)"
