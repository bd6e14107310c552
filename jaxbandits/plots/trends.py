"""A sweep's means along one of its axes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.plots.canvas import REFERENCE, axes_for, legend, literal, measure_label, style
from jaxbandits.plots.series import free_axes, require_ratios, split
from jaxbandits.sweeps.planning.grid import nearest
from jaxbandits.sweeps.reports import outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

_LEVEL = "log_inverse_delta"


def means(
    data: "Dataset",
    along: str,
    *,
    over: str | None = None,
    measure: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """A sweep's mean stopping time, final regret or error rate along "delta" or a grid's axis.

    `along="log_inverse_delta"` is the axis of ln(1/δ), on which the lower bound is a line of slope
    T. Bars reach two standard errors each way. A triangle marks a mean that is too low, because
    some of its runs were cut off.
    """
    axes, measure = free_axes(data, over), outcomes.checked_measure(data, measure)
    if along not in (known := axes + [_LEVEL] * ("delta" in axes)):
        raise ValueError(f"along={along!r} is not an axis of the results{nearest(along, known)}")
    note = require_ratios(data, over) if measure == "ratio" else ""
    axis = along if along in axes else "delta"
    numeric = data[axis].dtype.kind in "if"
    data = data.sortby(axis) if numeric else data
    series, ax, labels = split(data, over, but=axis), axes_for(ax), data[axis].values
    positions = -np.log(labels) if axis != along else labels if numeric else np.arange(len(labels))
    entries: dict[str, Any] = {}
    marks: dict[str, Any] = {}
    for index, (name, one) in enumerate(series.items()):
        mean, error = map(np.asarray, outcomes.mean_and_error(outcomes.outcome(one, measure), over))
        entries[name] = ax.errorbar(
            positions, mean, 2 * error, **style(index, len(series)), markersize=4, capsize=2
        )
        if "stopped" not in one:
            continue
        if (low := outcomes.cut_off_in(one, measure).any(outcomes.pooled_axes(over)).values).any():
            (marks["some runs cut off"],) = ax.plot(positions[low], mean[low], "k^", zorder=3)
    own = (outcomes.bound_on(one, measure, over) for one in series.values())
    bounds = np.array([np.broadcast_to(bound, labels.shape) for bound in own])
    if np.isfinite(bounds).all() and (bounds == bounds[0]).all():
        (marks["lower bound (asymptotic)"],) = ax.plot(positions, bounds[0], **REFERENCE)
    if not numeric:
        ax.set_xticks(positions, list(map(literal, labels)))
    elif axis == along and labels[0] > 0 and (along == "delta" or labels[-1] > 30 * labels[0]):
        ax.set_xscale("log")
    elif labels.dtype.kind == "i":
        ax.locator_params("x", integer=True)
    ax.set_xlabel(literal(along) if axis == along else "ln(1/δ)")
    ax.set_ylabel(f"{measure_label(measure, data)} (mean ± 2 s.e.){note}")
    ax.set_ylim(bottom=0)
    legend(ax, entries | marks)
    return ax
