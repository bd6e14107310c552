"""What a sweep measured in each run, and its mean over the runs or over the instances."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.numerics.tracing.checks import require_choice

if TYPE_CHECKING:
    from xarray import DataArray, Dataset


def measures(data: Any) -> list[str]:
    """Those that a dataset offers, with the default first."""
    variables = getattr(data, "data_vars", {})
    known = {"stopping_time", "regret", "simple_regret"} & set(variables)
    if not known or not data.sizes.get("run"):
        raise ValueError("data must be the dataset of a sweep, with its axis of runs")
    if any(data[flag].dtype != bool for flag in ("stopped", "correct") if flag in variables):
        raise ValueError("data has been masked, which hides runs; select with sel or isel")
    if "simple_regret" in known:
        return ["error", "simple_regret"]
    return [*(x for x in ("cost", "stopping_time", "regret") if x in variables), "ratio"]


def checked_measure(data: object, measure: str | None) -> str:
    offered = measures(data)
    require_choice("measure for this sweep", measure, [None, *offered])
    return measure or offered[0]


def pooled_axes(over: str | None) -> list[str]:
    """The axes that one row, box or curve takes in."""
    require_choice("over", over, (None, "instance"))
    return ["instance", "run"] if over else ["run"]


def poolable(data: "Dataset", over: str | None) -> "Dataset":
    """The data with all the `pooled_axes`, even if a selection has left one instance."""
    measures(data)
    if "instance" not in pooled_axes(over):
        return data
    data = data if "instance" in data.dims else data.expand_dims("instance")
    if not data.sizes["instance"]:
        raise ValueError("data has no instances to pool")
    return data


def outcome(data: "Dataset", measure: str | None = None) -> "DataArray":
    """A measure of each run, at the last time. A ratio is NaN without a finite, positive bound."""
    measure, data = checked_measure(data, measure), final(data)
    if measure == "ratio":
        least = lower_bound(data)
        values = outcome(data) / least.where((least > 0) & (least < np.inf))
    else:
        values = ~data.correct if measure == "error" else data[measure]
    return values.astype(np.float64).rename(measure)


def cut_off_in(data: "Dataset", measure: str | None) -> "DataArray":
    """The runs that were cut off, of those that have the measure."""
    return ~data.stopped & outcome(data, measure).notnull()


def final(data: "Dataset") -> "Dataset":
    return data.isel(time=-1, missing_dims="ignore")


def lower_bound(data: "Dataset", over: str | None = None) -> "DataArray":
    """T ln(1/δ) pulls or spending, or C ln t regret, or its mean. Both are asymptotic."""
    if "regret" in data:
        bound = data.lai_robbins_constant * np.log(data.time)
    else:
        bound = data.characteristic_time * -np.log(data.delta)
    return bound.mean(over, skipna=False) if over else bound


def bound_on(data: "Dataset", measure: str, over: str | None) -> Any:
    """The lower bound at the last time in the units of a measure, or NaN if it has none."""
    if measure == "ratio":
        return 1.0
    is_bounded = measure == measures(data)[0] and measure != "error"
    return lower_bound(final(data), over) if is_bounded else np.nan


def units(values: "DataArray", over: str | None) -> Any:
    """How many independent values are behind each mean."""
    if over is None:
        return values.sizes["run"]
    return values.isel(run=0, drop=True).count(over)


def mean_and_error(values: "DataArray", over: str | None = None) -> tuple["DataArray", "DataArray"]:
    """Over the runs, or over the means of the instances. One of them has no standard error.

    Instances without a lower bound have no ratio, and are left out of its mean.
    """
    mean, count = values.mean("run", skipna=False), units(values, over)
    if over is None:
        spread = values.std("run", ddof=1, skipna=False) if count > 1 else mean * np.nan
        return mean, spread / count**0.5
    skip = values.name == "ratio"
    pooled = mean.sum(over, skipna=skip) / count.where(count > 0)
    squares = ((mean - pooled) ** 2).sum(over, skipna=skip)
    return pooled, (squares / (count * (count - 1)).where(count > 1)) ** 0.5
