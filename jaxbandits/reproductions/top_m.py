"""The random-instance experiment of Kaufmann and Kalyanakrishnan (COLT 2013)."""

import functools
from typing import Any

import jax
from jax import Array
from matplotlib.figure import Figure

import jaxbandits as jb
from jaxbandits.reproductions.report import Report, compare_runs, in_parallel

RUNS = 1000
_SIZES = (10, 20, 60)
# Mean pulls at each size, and their tolerance. Those of racing are not targets: see the note.
_RULES: dict[str, tuple[Any, tuple[int, ...], float | None]] = {
    "LUCB": (jb.LUCB(), (5700, 10_400, 31_000), 0.1),
    "KL-LUCB": (jb.KLLUCB(), (3200, 6200, 18_900), 0.1),
    "KL-Racing": (jb.KLRacing(), (5000, 15_000, 76_700), None),
}
_NOTES = [
    "Published means are read from the figure of Kaufmann and Kalyanakrishnan (COLT 2013). A mean "
    "matches within 10% plus three standard errors.",
    "KL-Racing as printed in the paper needs far fewer pulls than its figure shows, and the cause "
    "is unknown, so those rows are not judged, and use a fifth of the instances. It does match the "
    "later table of Garivier and Kaufmann (COLT 2016).",
]


def run(key: Array, runs: int) -> Report:
    means_key, runs_key = jax.random.split(key)

    def simulate(rule: jb.SamplingRule, size: int) -> Any:
        count = max(runs // 5, 2) if isinstance(rule, jb.KLRacing) else runs
        bandits = jb.instances.random_bernoulli(means_key, instances=count, num_arms=size)
        # Narrow tiles, because there are few runs and some are far longer than the rest.
        goal = jb.TopM(size // 5, epsilon=0.1)
        return jb.identify(runs_key, rule, bandits, goal, delta=0.1, tile_width=64)

    results = in_parallel(
        {
            (name, size): functools.partial(simulate, rule, size)
            for size in reversed(_SIZES)
            for name, (rule, _, _) in _RULES.items()
        }
    )
    rows: list[dict[str, Any]] = [
        {"rule": name, "arms": size} | compare_runs(results[name, size], mean, tolerance)
        for name, (_, published, tolerance) in _RULES.items()
        for size, mean in zip(_SIZES, published, strict=True)
    ]

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    ax = figure.subplots()
    for name, (_, published, tolerance) in _RULES.items():
        (line,) = ax.plot(_SIZES, [r["ours"] for r in rows if r["rule"] == name], "o-", label=name)
        label = f"{name}, published" + ("" if tolerance else " (not reproduced)")
        ax.plot(_SIZES, published, "x:", color=line.get_color(), label=label)
    ax.set(xlabel="arms", ylabel="mean pulls until stopping", yscale="log", xticks=_SIZES)
    ax.set_title("The best fifth of random Bernoulli arms, ε = δ = 0.1")
    ax.legend(frameon=False, loc="lower right")
    title = f"The top K/5 of K Bernoulli arms at ε = δ = 0.1, on {runs:,} random instances"
    return Report(title, {}, {"Mean stopping time": rows}, _NOTES, figure)
