"""Tables of a sweep's results, or of any selection from them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.numerics.binomial import failure_bound
from jaxbandits.sweeps.grid import nearest

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataArray, Dataset

_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


def summarize(data: "Dataset", *, confidence: float = 0.95) -> "DataFrame":
    """One row for each algorithm, instance, δ and point of the grid.

    The statistics are those of the stopping time, of the `cost` if an instance has costs, or of the
    regret at the last time. A run that was cut off counts at `max_pulls`, so where `cut_off` is not
    0 they understate the true ones. `error_upper_bound` is Clopper and Pearson's, one-sided at
    `confidence`, and counts such runs as errors. `ratio` is the mean over the asymptotic
    `lower_bound`, T ln(1/δ) or C ln t.
    """
    _require_confidence(confidence)
    values = outcome(data)
    runs = values.sizes["run"]
    mean, error = mean_and_error(values)
    columns: dict[str, Any] = {"runs": runs, "mean": mean, "standard_error": error}
    quantiles = values.quantile(list(_QUANTILES.values()), "run", skipna=False)
    columns |= {name: quantiles.isel(quantile=i, drop=True) for i, name in enumerate(_QUANTILES)}
    if "stopped" in data:
        errors, cut_off = (data.stopped & ~data.correct).sum("run"), (~data.stopped).sum("run")
        bound = failure_bound((errors + cut_off).values, runs, 1 - confidence)
        columns |= {
            "errors": errors,
            "error_rate": errors / runs,
            "error_upper_bound": errors.copy(data=bound),
            "cut_off": cut_off,
            "proven": data.proven,
        }
    least = final(lower_bound(data))
    ratio = mean / least.where((least > 0) & (least < np.inf))
    return _table(columns | {"lower_bound": least, "ratio": ratio}, mean)


def compare(data: "Dataset", baseline: str, *, confidence: float = 0.95) -> "DataFrame":
    """Each other algorithm less the baseline, run by run, in stopping time or final regret.

    Runs of one number share their random numbers, so the pairing removes the noise that they have
    in common. `low` and `high` are Student's interval at `confidence`, for each row on its own.
    `ratio` is that of the means. `cut_off` counts the pairs in which either run was cut off.
    """
    from scipy.special import stdtrit  # slow to import, and most programs never get here

    _require_confidence(confidence)
    values = outcome(data)
    names = np.ravel(values["algorithm"]).tolist()
    if baseline not in names:
        raise ValueError(f"baseline {baseline!r} is not an algorithm{nearest(baseline, names)}")
    if len(names) < 2:
        raise ValueError(f"there is no algorithm to compare with {baseline!r}")

    def split(array: "DataArray") -> tuple["DataArray", "DataArray"]:
        return array.drop_sel(algorithm=baseline), array.sel(algorithm=baseline, drop=True)

    (others, base), runs = split(values), values.sizes["run"]
    difference, error = mean_and_error(others - base)
    margin = stdtrit(runs - 1, (1 + confidence) / 2) * error
    base_mean = base.mean("run", skipna=False)
    columns = {
        "runs": runs,
        "difference": difference,
        "standard_error": error,
        "low": difference - margin,
        "high": difference + margin,
        "ratio": 1 + difference / base_mean.where(base_mean > 0),
    }
    if "stopped" in data:
        stopped, base_stopped = split(data.stopped)
        columns["cut_off"] = (~(stopped & base_stopped)).sum("run")
    return _table(columns, difference)


def outcome(data: Any) -> "DataArray":
    """The stopping time or its cost, or the regret at the last time."""
    variables = getattr(data, "data_vars", {})
    name = "regret" if "regret" in variables else "stopping_time"
    if name not in variables or not data.sizes.get("run"):
        raise ValueError("data must be the dataset of a sweep, with its axis of runs")
    if name == "stopping_time" and data.stopped.dtype != bool:
        raise ValueError("data has been masked, which hides runs; select with sel or isel")
    return final(data["cost" if "cost" in variables else name]).astype(np.float64)


def final(values: "DataArray") -> "DataArray":
    return values.isel(time=-1, missing_dims="ignore")


def mean_and_error(values: "DataArray") -> tuple["DataArray", "DataArray"]:
    """Over the runs. One run has no standard error."""
    runs, mean = values.sizes["run"], values.mean("run", skipna=False)
    if runs == 1:
        return mean, mean * np.nan
    return mean, values.std("run", ddof=1, skipna=False) / runs**0.5


def lower_bound(data: "Dataset") -> "DataArray":
    """T ln(1/δ) pulls or spending, or C ln t regret. Both are asymptotic."""
    if "regret" in data:
        return data.lai_robbins_constant * np.log(data.time)
    return data.characteristic_time * -np.log(data.delta)


def _require_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be strictly between 0 and 1, got {confidence}")


def _table(columns: dict[str, Any], like: "DataArray") -> "DataFrame":
    """The labels come first, also those of axes that were selected away."""
    import pandas

    labels = [name for name in like.coords if name not in ("num_arms", "time")]
    order = dict.fromkeys(["algorithm", "instance", "delta", *like.dims, *labels])
    columns = {str(name): like[name] for name in order if name in labels} | columns
    return pandas.DataFrame(
        {
            name: x.broadcast_like(like).transpose(*like.dims).values.ravel()
            if hasattr(x, "dims")
            else x
            for name, x in columns.items()
        }
    )
