"""The second figure of Jourdan and Degenne (ICML 2022): stopping times on the hard instance."""

import functools
import math
from typing import Any

from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare_runs, in_parallel, mark_published

RUNS = 5000
_EPSILON, _DELTA = 0.05, 0.01

# The mean stopping times read from the figure, and the tolerance of each.
_MULTIPLICATIVE = {
    "LεBAI": (384, 0.05),
    "Fixed optimal": (369, 0.05),
    "Uniform": (856, 0.05),
    "LinGame": (423, 0.1),
    "DKM": (745, 0.1),
    "LinGapE": (414, 0.1),
    "XY-Static": (449, 0.1),
    "XY-Adaptive": (399, 0.1),
}
_ADDITIVE = {
    "LinGame": {"instant_furthest": 393, "greedy": 431},
    "XY-Adaptive": {"instant_furthest": 314, "greedy": 339},
    "LinGapE": {"instant_furthest": 297, "greedy": 324},
}
_NOTE = (
    "Published means are read from the figure of Jourdan and Degenne (ICML 2022), which does not "
    "state its threshold. LogLog(scale=2, offset=4, time_scale=2) is our inference, and has no "
    "guarantee. A mean matches within 5% (LεBAI, fixed, uniform) or 10% (the others), plus three "
    "standard errors."
)


def run(key: Array, runs: int) -> Report:
    bandit = jb.instances.hard(_EPSILON)
    multiplicative, additive = jb.Best(_EPSILON, kind="multiplicative"), jb.Best(_EPSILON)
    threshold = jb.thresholds.LogLog(scale=2, offset=4, time_scale=2)
    rules: dict[str, Any] = {
        "LεBAI": jb.LeBAI(),
        "Uniform": jb.Uniform(),
        "LinGame": jb.LinGame(),
        "DKM": jb.DKM(),
        "LinGapE": jb.LinGapE(),
        "XY-Static": jb.XYStatic(),
        "XY-Adaptive": jb.XYAdaptive(),
    }

    def simulate(rule: jb.SamplingRule, goal: jb.Best, recommend: str | None = None) -> Any:
        options: Any = {"delta": _DELTA, "runs": runs, "threshold": threshold}
        return jb.identify(key, rule, bandit, goal, recommend=recommend, **options)

    def fixed() -> Any:
        best = jb.optimal_allocation(bandit, multiplicative)
        return best, simulate(jb.FixedAllocation(best.weights), multiplicative)

    jobs: dict[Any, Any] = {"Fixed optimal": fixed}
    jobs |= {name: functools.partial(simulate, rules[name], multiplicative) for name in rules}
    for name, published in _ADDITIVE.items():
        for choice in published:
            jobs[name, choice] = functools.partial(simulate, rules[name], additive, choice)
    results = in_parallel(jobs)
    best, results["Fixed optimal"] = results["Fixed optimal"]

    return Report(
        title=f"The hard instance at ε = {_EPSILON} and δ = {_DELTA}, {runs:,} runs of each rule",
        facts={
            "characteristic time (multiplicative ε)": best.time,
            "furthest answer": best.answer,
            "greedy answer": bandit.values.argmax(),
            "optimal allocation": best.weights.round(4),
        },
        tables=_tables(results),
        notes=[_NOTE],
        figure=_figure(results, best.time * math.log(1 / _DELTA)),
    )


def _tables(results: dict[Any, Any]) -> dict[str, list[dict[str, Any]]]:
    def saving(means: dict[str, Any]) -> float:
        return round(100 * float(1 - means["instant_furthest"] / means["greedy"]), 1)

    return {
        "Mean stopping time, multiplicative ε": [
            {"rule": name} | compare_runs(results[name], *published)
            for name, published in _MULTIPLICATIVE.items()
        ],
        "Mean stopping time, additive ε": [
            {"rule": name, "recommend": choice} | compare_runs(results[name, choice], mean, 0.1)
            for name, published in _ADDITIVE.items()
            for choice, mean in published.items()
        ],
        "Pulls saved by the instantaneous furthest answer over the greedy one, in %": [
            {
                "rule": name,
                "ours": saving({c: results[name, c].stopping_time.mean() for c in published}),
                "published": saving(published),
            }
            for name, published in _ADDITIVE.items()
        ],
    }


def _figure(results: dict[Any, Any], lower_bound: float) -> Figure:
    figure = Figure(figsize=(13, 5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(8, 7))
    first = {name: results[name] for name in _MULTIPLICATIVE}
    jb.plots.stopping_times(first, lower_bound=lower_bound, ax=left)
    labels = {"instant_furthest": "furthest now", "greedy": "greedy"}
    second = {f"{name}\n{labels[c]}": results[name, c] for name in _ADDITIVE for c in labels}
    jb.plots.stopping_times(second, ax=right)
    published = {
        "Multiplicative": [mean for mean, _ in _MULTIPLICATIVE.values()],
        "Additive": [means[choice] for means in _ADDITIVE.values() for choice in labels],
    }
    for ax, (kind, means) in zip((left, right), published.items(), strict=True):
        mark_published(ax, means, aside=0.15)
        for label in ax.get_xticklabels():
            label.set(rotation=0, horizontalalignment="center", fontsize=9)
        ax.set_title(f"{kind} ε")
    figure.suptitle("Stopping times on the hard instance (the threshold is our inference)")
    return figure
