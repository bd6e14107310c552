"""The first figure of Jourdan and Degenne (ICML 2022): furthest against greedy answers."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare

RUNS = 25_000
# For each ε, the share of instances where the answers differ, and the median ratio among those.
PUBLISHED = {
    0.001: (0.100, 0.898),
    0.01: (0.141, 0.886),
    0.05: (0.169, 0.876),
    0.1: (0.175, 0.869),
    0.25: (0.174, 0.859),
    0.75: (0.094, 0.955),
}
SHARE_TOLERANCE, RATIO_TOLERANCE = 0.015, 0.02

_NOTES = [
    "The arms and answers are four unit vectors in the plane, the first equal to θ, and ε is "
    "multiplicative. The law of the others is our inference: the second has a uniform angle within "
    "±arccos(1 − ε), and the last two a uniform angle outside that arc.",
    "Published values are read from the poster's figure. A value matches within "
    f"{SHARE_TOLERANCE} (shares) or {RATIO_TOLERANCE} (ratios), plus three standard errors.",
]


class _Outcomes(NamedTuple):
    differ: Any
    ratio: Any  # of the furthest answer's time to the greedy answer's
    solved: Any


def run(key: Array, runs: int) -> Report:
    # Two close answers can differ in time by less than float32 resolves.
    with jax.enable_x64(True):
        draws = np.asarray(jax.random.uniform(key, (len(PUBLISHED), runs, 3), jnp.float64))
        # One at a time: jaxlib 0.10 can hang when every core runs a batch of factorisations.
        compare_answers = jax.jit(_compare_answers)
        results = {
            epsilon: jax.device_get(compare_answers(own, np.float64(epsilon)))
            for epsilon, own in zip(PUBLISHED, draws, strict=True)
        }
    ratios = {epsilon: r.ratio[r.differ & r.solved] for epsilon, r in results.items()}
    shares, medians = [], []
    for epsilon, (published_share, published_ratio) in PUBLISHED.items():
        solved = max(results[epsilon].solved.sum(), 1)
        share = len(ratios[epsilon]) / solved
        error = (share * (1 - share) / solved) ** 0.5
        shares.append(
            {"epsilon": epsilon} | compare(share, error, published_share, SHARE_TOLERANCE)
        )
        if len(ratios[epsilon]):
            row = compare(*_median(ratios[epsilon]), published_ratio, RATIO_TOLERANCE)
            medians.append({"epsilon": epsilon} | row)

    unsolved = sum(int((~result.solved).sum()) for result in results.values())
    facts = {"instances for each epsilon": runs, "left out as not converged": unsolved}
    tables = {
        "Share of instances where the furthest answer is not the greedy one": shares,
        "Median ratio of their times, furthest over greedy, among those": medians,
    }
    tables = {title: rows for title, rows in tables.items() if rows}
    return Report("Furthest against greedy answers", facts, tables, _NOTES, _draw(shares, ratios))


def _compare_answers(draws: Array, epsilon: Array) -> _Outcomes:
    goal, arc = jb.Best(epsilon, kind="multiplicative"), jnp.arccos(1 - epsilon)

    def one(draw: Array) -> _Outcomes:
        inside, outside = arc * (2 * draw[:1] - 1), arc + 2 * (jnp.pi - arc) * draw[1:]
        angles = jnp.concatenate([jnp.zeros_like(inside), inside, outside])
        arms = jnp.column_stack([jnp.cos(angles), jnp.sin(angles)])
        solve = functools.partial(jb.optimal_allocation, jb.LinearBandit(arms, arms[0]), goal)
        furthest, greedy = solve(), solve(answer=0)
        solved = furthest.converged & greedy.converged
        return _Outcomes(furthest.answer != greedy.answer, furthest.time / greedy.time, solved)

    return jax.vmap(one)(draws)


def _median(samples: np.ndarray) -> tuple[float, float]:
    """The median and its standard error, from the order statistics on either side of it."""
    spread = 0.5 / len(samples) ** 0.5
    low, middle, high = np.quantile(samples, [0.5 - spread, 0.5, 0.5 + spread])
    return middle, (high - low) / 2


def _draw(shares: list[dict[str, Any]], ratios: dict[float, np.ndarray]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    places = np.arange(len(PUBLISHED))
    left.bar(places, [row["ours"] for row in shares], width=0.6, alpha=0.6)
    left.set(ylabel="share of instances", title="The furthest answer is not the greedy one")
    style = {"facecolor": "C0", "alpha": 0.6}
    options = {"showfliers": False, "patch_artist": True, "medianprops": {"color": "black"}}
    right.boxplot(list(ratios.values()), positions=places, boxprops=style, **options)
    right.set(ylabel="time of furthest / time of greedy", title="What it saves when they differ")
    for ax, published in zip((left, right), zip(*PUBLISHED.values(), strict=True), strict=True):
        ax.plot(places, published, "D", color="C3", markersize=5, label="published", zorder=3)
        ax.set_xticks(places, [f"{epsilon:g}" for epsilon in PUBLISHED])
        ax.set_xlabel("ε")
    left.legend(loc="upper left")
    return figure
