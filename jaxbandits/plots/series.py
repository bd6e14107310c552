"""Results, split into what each box, curve or set of bars shows."""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from jaxbandits.sweeps.reports.outcomes import outcome, poolable, pooled_axes

if TYPE_CHECKING:
    from xarray import Dataset

_MOST_SERIES = 60


def is_sweep(results: Any) -> TypeGuard["Dataset"]:
    return hasattr(results, "data_vars")


def free_axes(data: "Dataset", over: str | None) -> list[str]:
    """Those that are left once the runs, and perhaps the instances, are pooled."""
    sample = outcome(poolable(data, over).isel(run=slice(1)))
    return [str(axis) for axis in sample.dims if axis not in pooled_axes(over)]


def split(results: Any, over: str | None, but: str | None = None) -> Mapping[str, Any]:
    """A sweep's results, split along every axis that varies and named by their labels."""
    if not is_sweep(results):
        if over is not None:
            raise ValueError("over is for the dataset of a sweep, which names its axes")
        if not isinstance(results, Mapping) or not results:
            raise ValueError('results must map names to results, such as {"LeBAI": runs}')
        return results
    data = poolable(results, over)
    axes = [axis for axis in free_axes(data, over) if axis != but]
    varying = [axis for axis in axes if data.sizes[axis] > 1] or ["algorithm"]
    if (count := np.prod([data.sizes[axis] for axis in axes])) > _MOST_SERIES:
        pool = ', or pool them with over="instance"' if "instance" in varying else ""
        raise ValueError(
            f"{count:,} results are too many for one plot; choose some with data.sel{pool}"
        )
    series = {}
    for place in itertools.product(*(range(data.sizes[axis]) for axis in axes)):
        one = data.isel(dict(zip(axes, place, strict=True)))
        labels = [
            one[x].item() if x in ("algorithm", "instance") else f"{x} = {one[x].item()}"
            for x in varying
            if x != but
        ]
        series[", ".join(labels) or "mean"] = one
    return series


def field_of(
    series: Mapping[str, Any], field: str, ndim: int, over: str | None = None
) -> dict[str, np.ndarray]:
    """Of each series, with `ndim` axes after that of the instances if they are pooled."""
    if not all(hasattr(result, field) for result in series.values()):
        raise ValueError(f"these results have no {field}")
    values = {}
    for name, result in series.items():
        value = getattr(result, field)
        value = np.asarray(value.transpose(*pooled_axes(over), ...) if is_sweep(result) else value)
        if value.ndim != ndim + (over is not None):
            raise ValueError(
                f"{name!r} must be the runs on one instance at one delta, but its {field} has "
                f"shape {value.shape}"
            )
        values[name] = value
    return values


def require_ratios(data: "Dataset", over: str | None) -> str:
    """Words for the instances that a pooled ratio leaves out, if any. Some must have one."""
    lacking = outcome(poolable(data, over).isel(run=slice(1)), "ratio").isnull()
    if lacking.all():
        raise ValueError("these results have no finite lower bound, so they have no ratio")
    count = int(lacking.any([x for x in lacking.dims if x != over]).sum()) if over else 0
    return f"\nleaving out {count:,} instance(s) where they have no bound" if count else ""
