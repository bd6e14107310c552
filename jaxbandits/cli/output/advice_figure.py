"""The figure of `advise --plot`: the intervals, beside the pulls so far and the next split."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandits.advice.decision import Advice
from jaxbandits.cli.options.experiment import Experiment
from jaxbandits.cli.text import cell, printable

_LONGEST_NAME = 32


def save(
    path: str,
    experiment: Experiment,
    advice: Advice,
    arms: np.ndarray,
    answers: np.ndarray,
    *,
    delta: float,
) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 2.2 + 0.26 * max(len(arms), len(answers))), dpi=150, layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    drawn, what = advice, "mean"
    if experiment.periods:  # no mean is steady
        gaps, lower, upper = advice.differences, advice.difference_lower, advice.difference_upper
        drawn, what = advice._replace(means=gaps, lower=lower, upper=upper), "difference"
    _draw_intervals(left, drawn, answers)
    left.set_xlabel(f"{what}, with always-valid intervals (δ = {delta:g})")
    _label_rows(left, experiment.answer_names, answers)

    trials, rows = experiment.counts.trials.astype(float), np.arange(len(arms))
    bars = {"pulls so far": (trials / max(trials.sum(), 1), "0.7")}
    if not advice.stop:
        bars["next batch"] = advice.weights, "C0"
    for place, (label, (shares, colour)) in enumerate(bars.items()):
        offset = 0.35 * (place - (len(bars) - 1) / 2)
        right.barh(rows + offset, 100 * shares[arms], 0.35, color=colour, label=label)
    right.set_xlabel("share (%)")
    _label_rows(right, experiment.counts.names, arms)
    right.tick_params(labelleft=arms is not answers)

    title = (
        f"{'Stop' if advice.stop else 'Keep going'}: evidence {cell(advice.evidence)}, "
        f"threshold {cell(advice.threshold)}{'' if advice.proven else ', no guarantee'}"
    )
    part = f" ({len(arms)} of {len(trials):,} arms shown)" if len(arms) < len(trials) else ""
    figure.suptitle(title + part)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)


def _draw_intervals(ax: Any, advice: Advice, answers: np.ndarray) -> None:
    means, lower, upper = (values[answers] for values in (advice.means, advice.lower, advice.upper))
    rows, measured = np.arange(len(answers)), ~np.isnan(means)
    ax.locator_params("x", nbins=6)
    chosen = np.isin(answers, advice.answer)
    label = "answer" if advice.stop else "leading"
    for group, colour, name in (chosen, "C1", label), (~chosen, "0.3", None):
        if (among := measured & group).any():
            ax.hlines(rows[among], lower[among], upper[among], color=colour)
            ax.plot(means[among], rows[among], "o", color=colour, markersize=4, label=name)
    for row in rows[~measured]:
        place = {"transform": ax.get_yaxis_transform(), "ha": "center", "va": "center"}
        ax.text(0.5, row, "no estimate yet", color="0.5", **place)


def _label_rows(ax: Any, names: Sequence[str], shown: np.ndarray) -> None:
    labels = [printable(names[index]) for index in shown]
    labels = [x if len(x) <= _LONGEST_NAME else x[: _LONGEST_NAME - 1] + "…" for x in labels]
    ax.set_yticks(range(len(shown)), labels, parse_math=False)
    ax.set_ylim(len(shown) - 0.5, -0.5)
