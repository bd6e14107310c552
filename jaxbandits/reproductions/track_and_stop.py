"""The first row of the table in Garivier and Kaufmann (COLT 2016)."""

import functools
import math
from typing import Any

from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare_runs, in_parallel

RUNS = 3000
_DELTA, _TOLERANCE = 0.1, 0.07


def run(key: Array, runs: int) -> Report:
    bandit, goal = jb.Bandit(jb.Bernoulli(), [0.5, 0.45, 0.43, 0.4]), jb.Best()
    rules = {
        "Track-and-Stop": (jb.TrackAndStop(), 4052),
        "KL-LUCB": (jb.KLLUCB(), 8437),
        "KL-Racing": (jb.KLRacing(), 9590),
    }
    options: Any = {"delta": _DELTA, "runs": runs, "threshold": jb.thresholds.LogLog()}
    simulate = functools.partial(jb.identify, key, bandit=bandit, goal=goal, **options)
    results = in_parallel(
        {name: functools.partial(simulate, rule) for name, (rule, _) in rules.items()}
        | {"best": functools.partial(jb.optimal_allocation, bandit, goal)}
    )
    best = results.pop("best")

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    # No δ-correct rule averages fewer than T d(δ, 1 − δ) pulls.
    least = best.time * (1 - 2 * _DELTA) * math.log((1 - _DELTA) / _DELTA)
    jb.plots.stopping_times(results, lower_bound=least, ax=left)
    jb.plots.pulls(results, weights=best.weights, arms=[f"{m:g}" for m in bandit.means], ax=right)
    right.set(xlabel="mean of the arm")
    figure.suptitle("The best of four Bernoulli arms, δ = 0.1")
    rows = [
        {"rule": name} | compare_runs(results[name], published, _TOLERANCE)
        for name, (_, published) in rules.items()
    ]
    return Report(
        title=f"The best of four Bernoulli arms at δ = {_DELTA}, {runs:,} runs of each rule",
        facts={
            "means": bandit.means,
            "characteristic time": best.time,
            "optimal weights": best.weights.round(3),
            "published weights": [0.417, 0.390, 0.136, 0.057],
        },
        tables={"Mean stopping time": rows},
        notes=[
            "Published values are printed in Garivier and Kaufmann (COLT 2016). The threshold is "
            "their heuristic LogLog(), which has no guarantee. A mean matches within 7% plus three "
            "standard errors."
        ],
        figure=figure,
    )
