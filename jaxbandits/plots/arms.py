"""What each arm got: its share of the pulls, and its confidence interval."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.plots.canvas import REFERENCE, axes_for, colour, legend, literal
from jaxbandits.plots.series import field_of, is_sweep, split

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def pulls(
    results: Mapping[str, Any],
    *,
    weights: Numeric = None,
    arms: Sequence[str] | None = None,
    over: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each arm's share of all pulls, against optimal `weights` if given. `arms` are their names.

    Pooled instances give the mean of their shares, and so should have their arms in one order.
    """
    shown = results.isel(arm=slice(int(results.num_arms.max()))) if is_sweep(results) else results
    counts, ax = field_of(split(shown, over), "pulls", 2, over), axes_for(ax)
    positions, width = np.arange(next(iter(counts.values())).shape[-1]), 0.8 / len(counts)
    entries: dict[str, Any] = {}
    for index, (name, count) in enumerate(counts.items()):
        totals = np.atleast_2d(count.sum(-2, dtype=np.int64))
        shares = (totals / totals.sum(1, keepdims=True)).mean(0)
        centres, hatch = positions - 0.4 + (index + 0.5) * width, "///" * (index // 12 % 2)
        entries[name] = ax.bar(centres, shares, width, color=colour(index), hatch=hatch)
    if weights is not None:
        ends = positions - 0.45, positions + 0.45
        entries["optimal weights"] = ax.hlines(np.asarray(weights), *ends, **REFERENCE)
    if arms is None:
        ax.locator_params("x", integer=True)
    else:
        ax.set_xticks(positions, list(map(literal, arms)))
    ax.set(xlabel="arm", ylabel="share of pulls")
    legend(ax, entries)
    return ax


def confidence_intervals(
    trace: Any,
    *,
    means: Numeric = None,
    arms: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each arm's confidence interval through one run, from `jb.replay` of an interval rule.

    `means` are the true means, and `arms` the arms' names.
    """
    if trace.intervals is None:
        raise ValueError("trace has no intervals; replay KLLUCB, LUCB, KLRacing or Racing")
    ax, (lower, upper) = axes_for(ax), np.moveaxis(np.asarray(trace.intervals), -1, 0)
    finite = np.concatenate([lower[len(lower) // 20 :], upper[len(lower) // 20 :]], axis=None)
    finite = finite[np.isfinite(finite)]
    # A few hundred points draw the same picture as a million.
    shown = np.unique(np.linspace(0, len(lower) - 1, 600).astype(int))
    entries: dict[str, Any] = {}
    for arm in range(lower.shape[1]):
        name, own = f"arm {arm}" if arms is None else arms[arm], colour(arm)
        edges = lower[shown, arm], upper[shown, arm]
        ax.fill_between(shown, *edges, color=own, alpha=0.15, linewidth=0)
        entries[name], _ = ax.plot(shown, np.transpose(edges), color=own, linewidth=1)
        if means is not None:
            ax.axhline(float(means[arm]), color=own, linestyle=":", linewidth=1)
    if len(finite):
        ax.set_ylim(finite.min(), finite.max())
    note = "" if means is None else " (dotted: mean)"
    ax.set(xlabel="pulls", ylabel=f"confidence interval{note}")
    legend(ax, entries, ncols=2)
    return ax
