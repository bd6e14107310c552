"""The error rates with a fixed budget of Wang, Tzeng and Proutiere (NeurIPS 2023)."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare, in_parallel
from jaxbandits.rules.budget.phases import Phased

RUNS = 4000
_TOLERANCE = 0.12
# Three budgets, and at each the errors in per cent of each rule.
_PUBLISHED = {
    ("one group", 10): ((6400, 7200, 8000), (7.86, 5.86, 4.29), (19.64, 16.85, 14.46)),
    ("one group", 20): ((12_000, 14_000, 16_000), (9.43, 6.59, 4.35), (25.17, 20.86, 17.94)),
    ("one group", 40): ((30_000, 35_000, 40_000), (6.51, 4.48, 3.14), (23.26, 19.24, 16.12)),
    ("two groups", 10): ((5600, 6800, 8000), (4.05, 2.30, 1.20), (11.12, 7.71, 5.35)),
    ("two groups", 20): ((4000, 7000, 10_000), (28.26, 12.03, 5.03), (42.62, 25.69, 16.15)),
    ("linear", 10): ((3200, 3600, 4000), (2.09, 1.53, 1.03), (4.97, 4.21, 3.49)),
    ("linear", 20): ((6000, 8000, 10_000), (10.76, 7.57, 5.24), (16.00, 12.66, 9.70)),
    ("convex", 10): ((1500, 2000, 2500), (3.15, 1.45, 0.83), (10.20, 5.94, 3.84)),
    ("convex", 20): ((3000, 3500, 4000), (0.96, 0.55, 0.29), (6.60, 4.56, 2.78)),
    ("convex", 40): ((4400, 5200, 6000), (1.21, 0.58, 0.30), (7.51, 4.76, 2.96)),
    ("stair", 15): ((1600, 2000, 2400), (0.43, 0.19, 0.06), (2.18, 1.07, 0.52)),
    ("stair", 21): ((1500, 2000, 2500), (2.27, 0.92, 0.32), (7.78, 3.75, 1.78)),
    ("stair", 55): ((3000, 4000, 5000), (5.55, 2.80, 1.26), (13.09, 7.76, 4.56)),
    ("concave", 10): ((900, 1400, 1900), (1.85, 0.54, 0.20), (4.68, 2.15, 0.89)),
    ("concave", 20): ((900, 1400, 1900), (2.81, 0.86, 0.31), (6.62, 2.62, 1.28)),
    ("concave", 40): ((2400, 2800, 3200), (0.23, 0.10, 0.02), (1.26, 0.60, 0.35)),
}
_NOTES = [
    "Published rates are from 40,000 runs, in Tables 2 to 7. A rate matches if its exact 99.73% "
    "interval, the level of three standard errors, comes within 12% of the published one.",
    "Ties are broken as in the authors' code, where the best arm comes first: the earlier arm "
    "loses them, but wins that of the last two. The library's own rules break them at random.",
]


class _TiesByIndex(Phased):
    def scores(self, state: jb.State) -> Array:
        # All of the tilt is less than one reward adds to a mean.
        tilt = 1e-6 * jnp.arange(state.num_arms, dtype=state.dtype)
        return super().scores(state) + jnp.where(state.memory.active.sum() > 2, tilt, -tilt)


@jb.pytree
class _Rejects(_TiesByIndex, jb.SuccessiveRejects): ...


@jb.pytree
class _Halving(_TiesByIndex, jb.SequentialHalving): ...


_RULES = {"SuccessiveRejects": _Rejects(), "SequentialHalving": _Halving()}


def _means(shape: str, size: int) -> np.ndarray:
    k = np.arange(1, size + 1)
    if shape == "stair":
        steps = np.arange(1, int((2 * size) ** 0.5) + 1)
        return np.repeat(0.75 * 3.0 ** (-steps / len(steps)), steps)
    return {
        "one group": np.where(k == 1, 0.5, 0.45),
        "two groups": np.select([k == 1, k <= 1 + (size - 1) // 2], [0.5, 0.45], 0.4),
        "linear": 0.75 - (k - 1) / (2 * size),
        "convex": 0.3 / (k + 1),
        "concave": np.sin(np.pi / size * np.where(k == 1, (size - 1) / 2, 0.45 * (size - k + 1))),
    }[shape]


def _row(key: Array, runs: int, shape: str, size: int, name: str, budget: int, rate: float) -> Any:
    rule, bandit = _RULES[name], jb.Bandit(jb.Bernoulli(), _means(shape, size))
    found = jb.explore(key, rule, bandit, jb.Best(), budget=budget, times=[budget], runs=runs)
    wrong, error = int(np.sum(~np.asarray(found.correct))), (rate * (100 - rate) / runs) ** 0.5
    # Exact, since the rarest rates expect about one error, which is far from normal.
    low, high = scipy.stats.binomtest(wrong, runs).proportion_ci(0.9973)
    matches = bool(100 * low <= (1 + _TOLERANCE) * rate and 100 * high >= (1 - _TOLERANCE) * rate)
    labels = {"instance": shape, "arms": size, "rule": name, "budget": budget}
    return labels | compare(100 * wrong / runs, error, rate, None) | {"matches": matches}


def run(key: Array, runs: int) -> Report:
    def rows_of(size: int, index: int) -> list[list[tuple[str, Any]]]:
        """These share one program. They are pairs, since JAX would sort the keys of a dict."""
        return [
            list(_row(key, runs, shape, size, list(_RULES)[index], *published).items())
            for (shape, arms), (budgets, *rates) in _PUBLISHED.items()
            if arms == size
            for published in zip(budgets, rates[index], strict=True)
        ]

    jobs = {(x, i): functools.partial(rows_of, x, i) for _, x in _PUBLISHED for i in (0, 1)}
    rows = [dict(row) for part in in_parallel(jobs).values() for row in part]
    rows.sort(key=lambda row: list(_PUBLISHED).index((row["instance"], row["arms"])))
    close = sum(abs(row["ours"] / row["published"] - 1) <= _TOLERANCE for row in rows)
    facts = {"judged": len(rows), "within 12% alone": close}
    title = f"Errors with a fixed budget, in per cent of {runs:,} runs"
    return Report(title, facts, {"Error rate": rows}, _NOTES, _figure(title, rows))


def _figure(title: str, rows: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(7, 6.5), layout="constrained")
    ax, ends = figure.subplots(), np.array([0.01, 60])
    ax.fill_between(
        ends, (1 - _TOLERANCE) * ends, (1 + _TOLERANCE) * ends, color="0.85", label="±12%"
    )
    for rule in _RULES:
        points = ([x[name] for x in rows if x["rule"] == rule] for name in ("published", "ours"))
        ax.plot(*points, "o", markersize=4, label=rule)
    ax.set(xscale="log", yscale="log", xlabel="published", ylabel="ours", title=title)
    ax.legend(frameon=False)
    return figure
