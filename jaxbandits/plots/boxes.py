"""The spread of stopping times."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.plots.canvas import REFERENCE, axes_for, legend, literal, measure_label
from jaxbandits.plots.series import field_of, is_sweep, require_ratios, split
from jaxbandits.sweeps.reports import outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def stopping_times(
    results: Mapping[str, Any],
    *,
    lower_bound: float | None = None,
    over: str | None = None,
    measure: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A box of stopping times for each result, with whiskers at 5% and 95%, and the mean.

    A label counts the runs that were cut off. `lower_bound` is in pulls, such as T ln(1/δ). A sweep
    with costs shows those in place of pulls. A pooled box holds all runs of all instances, beside
    the mean of their bounds; `measure="ratio"` first divides each run by its own.

    Like the other plots of a dataset, it takes up to 60 combinations of labels.
    """
    series = split(results, over)
    times, bounds, note = field_of(series, "stopping_time", 1, over), [], ""
    cuts = {name: ~x for name, x in field_of(series, "stopped", 1, over).items()}
    if is_sweep(results):
        measure = outcomes.checked_measure(results, measure)
        note = require_ratios(results, over) if measure == "ratio" else ""
        times = {name: outcomes.outcome(one, measure).values for name, one in series.items()}
        cuts = {name: outcomes.cut_off_in(one, measure).values for name, one in series.items()}
        bounds = [float(outcomes.bound_on(one, measure, over)) for one in series.values()]
    elif measure is not None:
        raise ValueError("measure is for the dataset of a sweep")
    slanted = len(times) > 4 or sum(len(str(name)) for name in times) > 60
    ax, labels, gap = axes_for(ax), [], " " if slanted else "\n"
    for name in times:
        cut_off = int(cuts[name].sum())
        labels.append(literal(name) + (f"{gap}({cut_off:,} cut off)" if cut_off else ""))
    drawn = ax.boxplot(
        [values[~np.isnan(values)] for values in times.values()],
        tick_labels=labels,
        whis=(5, 95),
        showfliers=False,
        showmeans=True,
        patch_artist=True,
        boxprops={"facecolor": "#cfe2f3"},
        medianprops={"color": "black"},
        meanprops={"marker": "o", "markerfacecolor": "C0", "markeredgecolor": "C0"},
    )
    entries = {"mean": drawn["means"][0]}
    if lower_bound is not None:
        entries["lower bound"] = ax.axhline(float(lower_bound), **REFERENCE)
    elif len(boxes := np.flatnonzero(np.isfinite(bounds))):
        heights = np.take(bounds, boxes)
        entries["lower bound"] = ax.hlines(heights, boxes + 0.5, boxes + 1.5, **REFERENCE)
    if slanted:
        for label in ax.get_xticklabels():
            label.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    shown = measure_label(measure or "stopping_time", results)
    ax.set(ylabel=f"{shown} (5%, quartiles, 95%){note}")
    ax.set_ylim(bottom=0)
    legend(ax, entries, loc="upper left")
    return ax
