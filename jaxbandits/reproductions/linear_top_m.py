"""The linear top-m experiment of Réda, Kaufmann and Delahaye-Duriez (AISTATS 2021)."""

import functools
import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare_runs, in_parallel, mark_published

RUNS = 500
_DELTA, _TOLERANCE = 0.05, 0.05
# The angle, and the mean pulls of m-LinGapE and of LUCB.
_PANELS = {"π/3": (math.pi / 3, 198.4, 737.5), "π/6": (math.pi / 6, 2941.8, 10_444)}
_NOTES = [
    "Published means are stored in the authors' repository, clreda/linear-top-m. A mean matches "
    "within 5% plus three standard errors. Both rules use the authors' widths, and m-LinGapE their "
    "greedy choice of arm and a ridge of 1.",
    "LUCB ignores the features, and is not judged: it pulls both doubtful arms in each round, "
    "while the published figure is for a version with the greedy choice of one.",
    "The last rule is the same sampling under this library's defaults, which are proven.",
]


@jb.pytree
class _TheirWidths(jb.thresholds.SelfNormalized):
    """A subclass, so that the estimate has the ridge."""

    def __call__(self, pulls: Array, log_inverse_delta: Any, problem: Any, goal: Any) -> Array:
        volume = 3 * jnp.log1p(2 * (pulls.sum() + 1) / (3 * 0.025**2))
        return (jnp.sqrt(2 * log_inverse_delta + volume) + 0.05) ** 2 / 2


def _their_rate(pulls: Array, log_inverse_delta: Array, problem: Any, goal: jb.Goal) -> Array:
    time = jnp.maximum(pulls.sum(), 1).astype(log_inverse_delta.dtype)
    return math.log(5 * len(pulls) / 4) + 4 * jnp.log(time) + log_inverse_delta


def _instance(angle: float) -> jb.LinearBandit:
    arms = [[0, 0, 1], [math.cos(angle), 0, math.sin(angle)], [1, 0, 0], [1, 1, 0]]
    return jb.LinearBandit(arms, [1, 0, 0], noise_std=0.5)


def run(key: Array, runs: int) -> Report:
    goal, jobs, published = jb.TopM(2), {}, {}
    simulate = functools.partial(jb.identify, key, goal=goal, delta=_DELTA, runs=runs)
    theirs = jb.Strategy(jb.LinGapE(), threshold=_TheirWidths(1.0), stopping="gap")
    for panel, (angle, linear_mean, plain_mean) in _PANELS.items():
        bandit = _instance(angle)
        arms = jb.Bandit(jb.Gaussian(0.5), bandit.means)
        for name, rule, model, mean in (
            ("LUCB", jb.Strategy(jb.LUCB(), threshold=_their_rate), arms, plain_mean),
            ("m-LinGapE", theirs, bandit, linear_mean),
            ("LinGapE()", jb.LinGapE(), bandit, None),
        ):
            jobs[panel, name] = functools.partial(simulate, rule, model)
            published[panel, name] = mean
    results = in_parallel(jobs)
    rows: list[dict[str, Any]] = [
        {"angle": panel, "rule": name}
        | compare_runs(own, published[panel, name], None if name == "LUCB" else _TOLERANCE)
        for (panel, name), own in results.items()
    ]

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for ax, panel in zip(figure.subplots(1, 2), _PANELS, strict=True):
        jb.plots.stopping_times({x: y for (p, x), y in results.items() if p == panel}, ax=ax)
        mark_published(ax, [row["published"] for row in rows if row["angle"] == panel])
        ax.set_title(f"angle {panel}")
    title = f"The best two of four linear arms at δ = {_DELTA}, {runs:,} runs of each rule"
    figure.suptitle(title)
    return Report(title, {}, {"Mean stopping time": rows}, _NOTES, figure)
