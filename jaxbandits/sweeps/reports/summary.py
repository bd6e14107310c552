"""Tables of a sweep's results, or of any selection from them."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.numerics.random.binomial import failure_bound
from jaxbandits.sweeps.planning.grid import nearest
from jaxbandits.sweeps.reports.outcomes import (
    cut_off_in,
    final,
    lower_bound,
    mean_and_error,
    outcome,
    poolable,
    pooled_axes,
    units,
)

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import DataArray, Dataset

_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


def summarize(data: "Dataset", *, confidence: float = 0.95, over: str | None = None) -> "DataFrame":
    """One row for each algorithm, instance, δ and point of the grid.

    The statistics are those of the stopping time, of the `cost` if an instance has costs, or of the
    regret at the last time. A run that was cut off counts at `max_pulls`, so where `cut_off` is not
    0 they understate the true ones. `error_upper_bound` is Clopper and Pearson's, one-sided at
    `confidence`, and counts such runs as errors. `ratio` is the mean over the asymptotic
    `lower_bound`, T ln(1/δ) or C ln t. A sweep with a budget gives the error rate and the simple
    regret at the last time.

    `over="instance"` pools the instances. Standard errors are then those of a mean of their means,
    of which one has none, and `ratio` is the mean of their own ratios, but for those
    `without_bound`. Quantiles and counts are of all runs, `lower_bound` is the mean of the bounds,
    and `error_upper_bound` is for the mean error on these instances, not on their family.

    The other columns are `mean`, `standard_error`, `q05`, `q25`, `median`, `q75`, `q95`, `errors`,
    `error_rate`, `proven`, `test` and `ratio_standard_error`. The bound is NaN for regret on
    anything but a `Bandit` of known variance, and where the solver did not converge.
    """
    _require_confidence(confidence)
    data, axes = final(poolable(data, over)), pooled_axes(over)
    values = outcome(data)
    mean, error = mean_and_error(values, over)
    columns = _counts(values, over)
    if "simple_regret" in data:
        errors = (~data.correct).sum(axes)
        regret, regret_error = mean_and_error(outcome(data, "simple_regret"), over)
        columns |= {"errors": errors, "error_rate": mean, "standard_error": error}
        if not over:  # a bound for these instances alone would pass for one on their family
            columns["error_upper_bound"] = _upper_bound(errors, columns["runs"], confidence)
        columns |= {"simple_regret": regret, "simple_regret_standard_error": regret_error}
        return _table(columns, mean)

    columns |= {"mean": mean, "standard_error": error}
    quantiles = values.quantile(list(_QUANTILES.values()), axes, skipna=False)
    columns |= {name: quantiles.isel(quantile=i, drop=True) for i, name in enumerate(_QUANTILES)}
    if "stopped" in data:
        errors, cut_off = (data.stopped & ~data.correct).sum(axes), (~data.stopped).sum(axes)
        columns |= {
            "errors": errors,
            "error_rate": errors / columns["runs"],
            "error_upper_bound": _upper_bound(errors + cut_off, columns["runs"], confidence),
            "cut_off": cut_off,
            "proven": data.proven.all(over) if over else data.proven,
        }
        if "test" in data.coords:
            tests = data.test.reset_coords(drop=True).broadcast_like(data.proven)
            columns["test"] = tests.reduce(_in_a_list, over) if over else tests
    ratios = outcome(data, "ratio")
    columns["lower_bound"] = lower_bound(data, over)
    columns["ratio"], columns["ratio_standard_error"] = mean_and_error(ratios, over)
    if over:
        columns["without_bound"] = data.sizes[over] - units(ratios, over)
    return _table(columns, mean)


def compare(
    data: "Dataset",
    baseline: str,
    *,
    confidence: float = 0.95,
    over: str | None = None,
    measure: str | None = None,
) -> "DataFrame":
    """Each other algorithm less the baseline, run by run.

    Runs of one number share their random numbers, so the pairing removes the noise that they have
    in common. `low` and `high` are Student's interval at `confidence`, for each row on its own.
    `ratio` is that of the means. `cut_off` counts the pairs in which either run was cut off. Where
    it is not 0, the row is of runs capped at `max_pulls`, and the true one may lie on either side.

    Args:
        over: "instance" pools the instances, and takes each one's mean difference as the unit.
        measure: What to subtract. None is the stopping time, its cost, the final regret, or with a
            budget the "error". "ratio" divides by each instance's lower bound, so that the hardest
            do not decide. A budget also offers "simple_regret".
    """
    from scipy.special import stdtrit  # slow to import, and most programs never get here

    _require_confidence(confidence)
    data = poolable(data, over)
    values = outcome(data, measure)
    names = np.ravel(values["algorithm"]).tolist()
    if baseline not in names:
        raise ValueError(f"baseline {baseline!r} is not an algorithm{nearest(baseline, names)}")
    if len(names) < 2:
        raise ValueError(f"there is no algorithm to compare with {baseline!r}")

    def split(array: "DataArray") -> tuple["DataArray", "DataArray"]:
        return array.drop_sel(algorithm=baseline), array.sel(algorithm=baseline, drop=True)

    others, base = split(values)
    difference, error = mean_and_error(others - base, over)
    margin = error * stdtrit(units(base, over) - 1, (1 + confidence) / 2)
    base_mean, _ = mean_and_error(base, over)
    # Where a sweep has several, a table must say which it holds.
    named = {"measure": values.name} if measure or "simple_regret" in data else {}
    columns = named | _counts(values, over)
    columns |= {
        "difference": difference,
        "standard_error": error,
        "low": difference - margin,
        "high": difference + margin,
        "ratio": 1 + difference / base_mean.where(base_mean > 0),
    }
    if "stopped" in data:
        cut, base_cut = split(cut_off_in(data, measure))
        columns["cut_off"] = (cut | base_cut).sum(pooled_axes(over))
    if over and measure == "ratio":
        columns["without_bound"] = data.sizes[over] - units(base, over)
    return _table(columns, difference)


def _counts(values: "DataArray", over: str | None) -> dict[str, Any]:
    runs = {"runs": math.prod(values.sizes[axis] for axis in pooled_axes(over))}
    return {"instances": values.sizes[over], **runs} if over else runs


def _in_a_list(names: np.ndarray, axis: int) -> np.ndarray:
    return np.vectorize(lambda own: ", ".join(sorted(set(own))), [object], signature="(n)->()")(
        np.moveaxis(names, axis, -1)
    )


def _upper_bound(failures: "DataArray", runs: int, confidence: float) -> "DataArray":
    # It holds for the mean of unequal chances too, whose count varies less (Hoeffding 1956).
    return failures.copy(data=failure_bound(failures.values, runs, 1 - confidence))


def _require_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be strictly between 0 and 1, got {confidence}")


def _table(columns: dict[str, Any], like: "DataArray") -> "DataFrame":
    """The labels come first, also those of axes that were selected away."""
    import pandas

    labels = [x for x in like.coords if x in like.dims or x not in ("num_arms", "time", "test")]
    for name in columns.keys() & labels:
        raise ValueError(f"the axis {name!r} has the name of a column; change it with data.rename")
    order = dict.fromkeys(["algorithm", "instance", "delta", *like.dims, *labels])
    columns = {str(name): like[name] for name in order if name in labels} | columns
    for name, column in columns.items():
        if hasattr(column, "dims"):
            columns[name] = column.broadcast_like(like).transpose(*like.dims).values.ravel()
    return pandas.DataFrame(columns)
