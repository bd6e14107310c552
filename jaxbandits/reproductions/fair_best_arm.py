"""Fair best-arm identification, in Russo and Vannella (2024): floors on each arm's share."""

import functools
import math
from typing import Any

import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare_runs, in_parallel

RUNS = 2000
_DELTA = 0.01
# How far the floors follow the free optimum, the published mean pulls, and their 95% interval.
_PUBLISHED = {"agonistic": (0.9, 390.7, 31.4), "antagonistic": (0.1, 1522.1, 152.8)}


def run(key: Array, runs: int) -> Report:
    bandit, goal = jb.Bandit(jb.Gaussian(), np.linspace(0, 4, 10)), jb.Best()
    free = np.asarray(jb.optimal_allocation(bandit, goal).weights, float)
    floors = {
        name: 0.9 * (part * free + (1 - part) / free / (1 / free).sum())
        for name, (part, _, _) in _PUBLISHED.items()
    }
    options: Any = {"delta": _DELTA, "runs": runs, "threshold": jb.thresholds.LogLog()}
    rules = {"Track-and-Stop": jb.TrackAndStop, "Frank-Wolfe": jb.FrankWolfe}
    results = in_parallel(
        {
            (name, rule): functools.partial(
                jb.identify, key, kind(floor=x), bandit, goal, **options
            )
            for name, x in floors.items()
            for rule, kind in rules.items()
        }
    )
    figure, rows = Figure(figsize=(11, 4.5), layout="constrained"), []
    for ax, (name, floor) in zip(figure.subplots(1, 2), floors.items(), strict=True):
        best = jb.optimal_allocation(bandit, goal, floor=floor)
        own, (_, published, interval) = {x: results[name, x] for x in rules}, _PUBLISHED[name]
        jb.plots.pulls(own, weights=best.weights, arms=[f"{x:.1f}" for x in bandit.means], ax=ax)
        ax.set(xlabel="mean of the arm", title=f"{name.capitalize()} floors")
        for rule, found in own.items():
            short = (floor * found.stopping_time[:, None] - found.pulls).max()
            rows.append(
                {"floors": name, "T": float(best.time), "rule": rule}
                | compare_runs(found, published, interval / published)
                | {"most_pulls_short": math.ceil(10 * short) / 10}
            )
    figure.suptitle(f"The best of ten Gaussian arms under floors, δ = {_DELTA}")
    return Report(
        title=f"The best of ten Gaussian arms under floors at δ = {_DELTA}, {runs:,} runs of each",
        facts={f"{name} floors": floor.round(3) for name, floor in floors.items()},
        tables={"Mean stopping time": rows},
        notes=[
            "Published values are means of 100 runs in Russo and Vannella (2024), whose rule draws "
            "each arm at random where ours track. The threshold is their LogLog(), which has no "
            "guarantee. A mean matches within their 95% interval plus three standard errors. "
            "The last column is the furthest that any run ended below a floor."
        ],
        figure=figure,
    )
