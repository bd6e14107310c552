"""Pictures of results. Each function draws on the axes given, or on new ones, and returns them.

Results come as a mapping from a name to the runs on one instance, or as the dataset of a sweep,
whole or selected from, which brings its lower bounds. Names are shown as typed.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from jaxbandits.sweeps import summary
from jaxbandits.sweeps.grid import nearest

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import Dataset

__all__ = ["confidence_intervals", "means", "pulls", "regret", "stopping_times"]

_REFERENCE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
_MOST_SERIES = 60


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _literal(name: Any) -> str:
    """A name that matplotlib will not read as mathematics."""
    return str(name).replace("$", r"\$")


def _legend(ax: "Axes", entries: Mapping[str, Any], **options: Any) -> None:
    # Passing the labels keeps those that begin with an underscore.
    ax.legend(list(entries.values()), list(map(_literal, entries)), frameon=False, **options)


def _is_sweep(results: Any) -> TypeGuard["Dataset"]:
    return hasattr(results, "data_vars")


def _series(data: Any, but: str | None = None) -> Mapping[str, Any]:
    """A sweep's results, split along every axis that varies and named by their labels."""
    if not _is_sweep(data):
        return data
    axes = [axis for axis in summary.outcome(data).dims if axis not in ("run", but)]
    if (count := np.prod([data.sizes[axis] for axis in axes])) > _MOST_SERIES:
        raise ValueError(f"{count:,} results are too many for one plot; choose some with data.sel")
    varying = [axis for axis in axes if data.sizes[axis] > 1] or ["algorithm"]
    series = {}
    for place in itertools.product(*(range(data.sizes[axis]) for axis in axes)):
        one = data.isel(dict(zip(axes, place, strict=True)))
        labels = [
            one[x].item() if x in ("algorithm", "instance") else f"{x} = {one[x].item()}"
            for x in varying
        ]
        series[", ".join(labels)] = one
    return series


def _measure(results: Any) -> str:
    return "cost" if _is_sweep(results) and "cost" in results else "pulls"


def _shared(values: Any) -> Any:
    """The one finite value that all the results have, if there is one."""
    values = np.unique(values)
    return values[0] if len(values) == 1 and np.isfinite(values[0]) else None


def _field(results: Mapping[str, Any], field: str, ndim: int) -> dict[str, np.ndarray]:
    if not isinstance(results, Mapping) or not results:
        raise ValueError('results must map names to results, such as {"LeBAI": runs}')
    if not all(hasattr(result, field) for result in results.values()):
        raise ValueError(f"these results have no {field}")
    values = {name: np.asarray(getattr(result, field)) for name, result in results.items()}
    for name, value in values.items():
        if value.ndim != ndim:
            raise ValueError(
                f"{name!r} must be the runs on one instance at one delta, but its {field} has "
                f"shape {value.shape}"
            )
    return values


def regret(
    results: Mapping[str, Any],
    *,
    lai_robbins: float | None = None,
    band: float = 0.8,
    ax: "Axes | None" = None,
) -> "Axes":
    """Mean regret against time, in a band that holds the central share `band` of the runs.

    `lai_robbins` is the constant C, and adds the asymptotic lower bound C ln t.
    """
    if not 0 <= band <= 1:
        raise ValueError(f"band must be between 0 and 1, got {band}")
    if lai_robbins is None and _is_sweep(results):
        lai_robbins = _shared(results.get("lai_robbins_constant", np.nan))
    results = _series(results)
    curves, ax = _field(results, "regret", 2), _axes(ax)
    entries = {}
    for name, curve in curves.items():
        times = np.asarray(results[name].time if _is_sweep(results[name]) else results[name].times)
        (entries[name],) = ax.plot(times, curve.mean(0))
        low, high = np.quantile(curve, [(1 - band) / 2, (1 + band) / 2], axis=0)
        ax.fill_between(times, low, high, color=entries[name].get_color(), alpha=0.15, linewidth=0)
    if lai_robbins is not None:
        bound = float(lai_robbins) * np.log(times)
        (entries["Lai-Robbins (asymptotic)"],) = ax.plot(times, bound, **_REFERENCE)
    ax.set(xscale="log", xlabel="pulls", ylabel=f"regret (mean and central {band:.0%})")
    ax.set_ylim(bottom=0)
    _legend(ax, entries, loc="upper left")
    return ax


def stopping_times(
    results: Mapping[str, Any], *, lower_bound: float | None = None, ax: "Axes | None" = None
) -> "Axes":
    """A box of stopping times for each result, with whiskers at 5% and 95%, and the mean.

    A label counts the runs that were cut off. `lower_bound` is in pulls, such as T ln(1/δ). A sweep
    with costs shows those in place of pulls.
    """
    has_bounds, measure, results = _is_sweep(results), _measure(results), _series(results)
    times, ax = _field(results, "cost" if measure == "cost" else "stopping_time", 1), _axes(ax)
    slanted = len(times) > 4 or sum(len(str(name)) for name in times) > 60
    labels, gap = [], " " if slanted else "\n"
    for name in times:
        cut_off = int((~np.asarray(results[name].stopped)).sum())
        labels.append(_literal(name) + (f"{gap}({cut_off:,} cut off)" if cut_off else ""))
    drawn = ax.boxplot(
        list(times.values()),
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
        entries["lower bound"] = ax.axhline(float(lower_bound), **_REFERENCE)
    elif has_bounds:
        bounds = np.array([summary.lower_bound(one) for one in results.values()])
        if len(boxes := np.flatnonzero(np.isfinite(bounds))):
            entries["lower bound"] = ax.hlines(
                bounds[boxes], boxes + 0.5, boxes + 1.5, **_REFERENCE
            )
    if slanted:
        for label in ax.get_xticklabels():
            label.set(rotation=30, horizontalalignment="right", rotation_mode="anchor")
    ax.set(ylabel=f"{measure} until stopping (5%, quartiles, 95%)")
    ax.set_ylim(bottom=0)
    _legend(ax, entries, loc="upper left")
    return ax


def pulls(
    results: Mapping[str, Any],
    *,
    weights: Any = None,
    arms: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each arm's share of all pulls, against optimal `weights` if given. `arms` are their names."""
    shown = results.isel(arm=slice(int(results.num_arms.max()))) if _is_sweep(results) else results
    counts, ax = _field(_series(shown), "pulls", 2), _axes(ax)
    positions, width = np.arange(next(iter(counts.values())).shape[1]), 0.8 / len(counts)
    entries: dict[str, Any] = {}
    for index, (name, count) in enumerate(counts.items()):
        shares = count.sum(0, dtype=np.int64) / count.sum(dtype=np.int64)
        entries[name] = ax.bar(positions - 0.4 + (index + 0.5) * width, shares, width)
    if weights is not None:
        ends = positions - 0.45, positions + 0.45
        entries["optimal weights"] = ax.hlines(np.asarray(weights), *ends, **_REFERENCE)
    _label_arms(ax, len(positions), arms)
    ax.set(ylabel="share of pulls")
    _legend(ax, entries)
    return ax


def means(data: "Dataset", along: str, *, ax: "Axes | None" = None) -> "Axes":
    """A sweep's mean stopping time or final regret along one axis, such as "delta" or a grid's.

    Bars reach two standard errors each way. A triangle marks a mean that is too low, because some
    of its runs were cut off.
    """
    axes = [str(axis) for axis in summary.outcome(data).dims if axis != "run"]
    if along not in axes:
        raise ValueError(f"along={along!r} is not an axis of the results{nearest(along, axes)}")
    numeric = data[along].dtype.kind in "if"
    data = data.sortby(along) if numeric else data
    series, ax, labels = _series(data, but=along), _axes(ax), data[along].values
    positions = labels if numeric else np.arange(len(labels))
    entries: dict[str, Any] = {}
    marks: dict[str, Any] = {}
    for name, one in series.items():
        mean, error = (x.values for x in summary.mean_and_error(summary.outcome(one)))
        entries[name] = ax.errorbar(positions, mean, 2 * error, marker="o", markersize=4, capsize=2)
        if "stopped" in one and (low := ~one.stopped.all("run").values).any():
            (marks["some runs cut off"],) = ax.plot(positions[low], mean[low], "k^", zorder=3)
    bounds = np.array(
        [summary.final(summary.lower_bound(x)).broadcast_like(x[along]) for x in series.values()]
    )
    if np.isfinite(bounds).all() and (bounds == bounds[0]).all():
        (marks["lower bound (asymptotic)"],) = ax.plot(positions, bounds[0], **_REFERENCE)
    if not numeric:
        ax.set_xticks(positions, list(map(_literal, labels)))
    elif labels[0] > 0 and (along == "delta" or labels[-1] > 30 * labels[0]):
        ax.set_xscale("log")
    measure = "final regret" if "regret" in data else f"{_measure(data)} until stopping"
    ax.set(xlabel=_literal(along), ylabel=f"{measure} (mean ± 2 s.e.)")
    ax.set_ylim(bottom=0)
    _legend(ax, entries | marks)
    return ax


def confidence_intervals(
    trace: Any,
    *,
    means: Any = None,
    arms: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Each arm's confidence interval through one run, from `jb.replay` of an interval rule.

    `means` are the true means, and `arms` the arms' names.
    """
    if trace.intervals is None:
        raise ValueError("trace has no intervals; replay KLLUCB, LUCB, KLRacing or Racing")
    ax, (lower, upper) = _axes(ax), np.moveaxis(np.asarray(trace.intervals), -1, 0)
    finite = np.concatenate([lower[len(lower) // 20 :], upper[len(lower) // 20 :]], axis=None)
    finite = finite[np.isfinite(finite)]
    # A few hundred points draw the same picture as a million.
    shown = np.unique(np.linspace(0, len(lower) - 1, 600).astype(int))
    entries: dict[str, Any] = {}
    for arm in range(lower.shape[1]):
        name, colour = f"arm {arm}" if arms is None else arms[arm], f"C{arm % 10}"
        edges = lower[shown, arm], upper[shown, arm]
        ax.fill_between(shown, *edges, color=colour, alpha=0.15, linewidth=0)
        entries[name], _ = ax.plot(shown, np.transpose(edges), color=colour, linewidth=1)
        if means is not None:
            ax.axhline(float(means[arm]), color=colour, linestyle=":", linewidth=1)
    if len(finite):
        ax.set_ylim(finite.min(), finite.max())
    ax.set(
        xlabel="pulls", ylabel="confidence interval" + ("" if means is None else " (dotted: mean)")
    )
    _legend(ax, entries, ncols=2)
    return ax


def _label_arms(ax: "Axes", count: int, arms: Sequence[str] | None) -> None:
    ax.set(xlabel="arm")
    if arms is None:
        ax.locator_params("x", integer=True)
    else:
        ax.set_xticks(range(count), list(map(_literal, arms)))
