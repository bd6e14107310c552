"""Regret and error against time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.numerics.tracing.checks import require_choice
from jaxbandits.plots.canvas import REFERENCE, axes_for, colour, legend, measure_label, style
from jaxbandits.plots.series import field_of, is_sweep, split

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def regret(
    results: Mapping[str, Any],
    *,
    lai_robbins: float | None = None,
    band: float = 0.8,
    over: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Mean regret against time, in a band that holds the central share `band` of the runs.

    `lai_robbins` is the constant C, and adds the asymptotic lower bound C ln t. Pooled instances
    have the mean of their bounds.
    """
    if not 0 <= band <= 1:
        raise ValueError(f"band must be between 0 and 1, got {band}")
    series = split(results, over)
    curves, ax = field_of(series, "regret", 2, over), axes_for(ax)
    if lai_robbins is None and is_sweep(results):
        own = (np.asarray(one.get("lai_robbins_constant", np.nan)) for one in series.values())
        first, *others = np.unique([constants.mean() for constants in own])
        lai_robbins = first if np.isfinite(first) and not others else None
    entries = {}
    for index, (name, curve) in enumerate(curves.items()):
        times = _times(series[name])
        curve = curve.reshape(-1, len(times))
        (entries[name],) = ax.plot(times, curve.mean(0), **_line(index, len(curves), False))
        low, high = np.quantile(curve, [(1 - band) / 2, (1 + band) / 2], axis=0)
        ax.fill_between(times, low, high, **_band(index, len(curves)))
    if lai_robbins is not None:
        bound = float(lai_robbins) * np.log(times)
        (entries["Lai-Robbins (asymptotic)"],) = ax.plot(times, bound, **REFERENCE)
    ax.set(xscale="log", xlabel="pulls", ylabel=f"regret (mean and central {band:.0%})")
    ax.set_ylim(bottom=0)
    legend(ax, entries, loc="upper left")
    return ax


def errors(
    results: Mapping[str, Any],
    *,
    over: str | None = None,
    measure: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The error rate of `jb.explore`, or of a sweep with a budget, against time.

    `measure="simple_regret"` shows that instead. The band reaches two standard errors each way. The
    scale is logarithmic, so a curve leaves the plot where no run was wrong.
    """
    require_choice("measure", measure, (None, "error", "simple_regret"))
    series, measure = split(results, over), measure or "error"
    curves = field_of(series, "simple_regret", 2, over)
    if measure == "error":
        curves = {name: ~x for name, x in field_of(series, "correct", 2, over).items()}
    ax, entries, seen = axes_for(ax), {}, []
    for index, (name, curve) in enumerate(curves.items()):
        times, units = _times(series[name]), curve.mean(1, np.float64) if over else curve
        seen.append(mean := units.mean(0, np.float64))
        (entries[name],) = ax.plot(times, mean, **_line(index, len(curves), len(times) < 20))
        if len(units) > 1:
            margin = 2 * units.std(0, np.float64, ddof=1) / len(units) ** 0.5
            ax.fill_between(times, mean - margin, mean + margin, **_band(index, len(curves)))
    means = np.concatenate(seen)
    if len(positive := means[means > 0]):
        ax.set(yscale="log", ylim=(positive.min() / 2, positive.max() * 1.5))
    ax.set(xlabel="pulls", ylabel=f"{measure_label(measure, results)} (mean ± 2 s.e.)")
    legend(ax, entries)
    return ax


def _line(index: int, count: int, each_time: bool) -> dict[str, Any]:
    own = style(index, count) | {"markersize": 4}
    if each_time:
        return own
    return own | ({"markevery": (index / count / 5, 0.2)} if "linestyle" in own else {"marker": ""})


def _band(index: int, count: int) -> dict[str, Any]:
    return {"color": colour(index), "alpha": min(0.15, 0.6 / count), "linewidth": 0}


def _times(result: Any) -> np.ndarray:
    return np.asarray(result.time if is_sweep(result) else result.times)
