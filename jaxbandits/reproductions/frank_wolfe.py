"""Four panels of Wang, Tzeng and Proutiere, "Fast pure exploration via Frank-Wolfe" (2021)."""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare_runs, in_parallel, mark_published
from jaxbandits.rules.identification.frank_wolfe import is_for_exploring

RUNS = 1000
_TOLERANCE = 0.07
_NOTES = [
    "Published means are read from the authors' slides, and the instances from their code. The "
    "threshold is LogLog(), which has no guarantee. A mean matches within 7% plus three standard "
    "errors.",
    "The values of δ are inferred. The slides state 0.01 for the first two panels and none for the "
    "others, but their uniform sampling fits 0.001 in all but the third.",
    "In the third panel Frank-Wolfe needs fewer pulls than published, and is not judged. The "
    "authors' code for linear bandits in effect keeps the design of even weights when it costs the "
    "pieces, and starts V at the identity. Only the row 'theirs' does so, and is judged instead.",
]


def _basis_and_one_more(angle: float, length: float) -> jb.LinearBandit:
    basis = np.eye(6)
    turned = math.cos(angle) * basis[0] + math.sin(angle) * basis[1]
    return jb.LinearBandit(np.vstack([basis, turned]), length * basis[0])


_COINS = jb.Bandit(jb.Bernoulli(), [0.3, 0.21, 0.2, 0.19, 0.18])
# The problem, δ, and the mean pulls of Frank-Wolfe and of uniform sampling.
_PANELS: dict[str, tuple[Any, Any, float, int, int]] = {
    "Bernoulli, best": (_COINS, jb.Best(), 0.001, 2899, 4556),
    "Gaussian, best": (jb.Bandit(jb.Gaussian(), [1, 0.85, 0.8, 0.7]), jb.Best(), 0.001, 3990, 6220),
    "linear, best": (_basis_and_one_more(0.1, 2), jb.Best(), 0.01, 1613, 8814),
    "linear, threshold": (_basis_and_one_more(0.01, 1), jb.AboveLevel(0.9), 0.001, 1865, 6213),
}


@jb.pytree
class _Stale(jb.FrankWolfe):
    """Always toward the arm that helps the cheapest piece most, under even weights."""

    def select(self, state: jb.State, key: Array) -> tuple[Array, jb.State]:
        even = jnp.full(state.num_arms, 1 / state.num_arms, state.dtype)
        costs, gradients, _ = jb.parts.piece_costs(state, weights=even)
        vertex = jnp.arange(state.num_arms) == gradients[costs.argmin()].argmax()
        total = state.memory + jnp.where(is_for_exploring(state), even, vertex)
        return jb.argmax(total / state.counts, key), state.replace(memory=total)


@jb.pytree
class _WithRidge(jb.thresholds.SelfNormalized):
    """`LogLog()`, in a subclass so that V starts at the identity."""

    def __call__(self, *arguments: Any) -> Array:
        return jb.thresholds.LogLog()(*arguments)


_RULES = {
    "Frank-Wolfe": jb.Strategy(jb.FrankWolfe(), threshold=jb.thresholds.LogLog()),
    "theirs": jb.Strategy(_Stale(), threshold=_WithRidge(1.0)),
    "uniform": jb.Strategy(jb.Uniform(), threshold=jb.thresholds.LogLog()),
}
_DIFFERS = "linear, best"


def run(key: Array, runs: int) -> Report:
    simulate = functools.partial(jb.identify, key, runs=runs)
    results = in_parallel(
        {
            (panel, name): functools.partial(simulate, rule, bandit, goal, delta=delta)
            for panel, (bandit, goal, delta, *_) in _PANELS.items()
            for name, rule in _RULES.items()
            if name != "theirs" or panel == _DIFFERS
        }
    )
    figure, rows = Figure(figsize=(14, 4.8), layout="constrained"), []
    for ax, panel in zip(figure.subplots(1, 4), _PANELS, strict=True):
        _, _, delta, *means = _PANELS[panel]
        own = {name: runs for (place, name), runs in results.items() if place == panel}
        means = [means[name == "uniform"] for name in own]
        for name, mean in zip(own, means, strict=True):
            tolerance = None if (panel, name) == (_DIFFERS, "Frank-Wolfe") else _TOLERANCE
            labels = {"panel": panel, "delta": delta, "rule": name}
            rows.append(labels | compare_runs(own[name], mean, tolerance))
        jb.plots.stopping_times(own, ax=ax)
        mark_published(ax, means)
        ax.set_title(f"{panel}\nδ = {delta} (inferred)", fontsize="medium")
    title = f"Frank-Wolfe sampling on four problems, {runs:,} runs of each rule"
    figure.suptitle(title)
    return Report(title, {}, {"Mean stopping time": rows}, _NOTES, figure)
