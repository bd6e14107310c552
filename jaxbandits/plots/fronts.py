"""Arms with several objectives, and how the pulls are shared among them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.allocation.times import optimal_allocation
from jaxbandits.goals import Goal
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.models.vector.bandit import VectorBandit
from jaxbandits.numerics.tracing.checks import require_positive
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import Numeric, real_array
from jaxbandits.plots.canvas import REFERENCE, axes_for, legend, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def front(
    bandit: VectorBandit,
    goal: Goal = VectorBandit.usual_goal,
    *,
    weights: Numeric = None,
    objectives: tuple[int, int] = (0, 1),
    arms: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The means of a `VectorBandit` in two `objectives`, with each arm's share of pulls as an area.

    `weights` (K,) are shares or counts, by default those of `optimal_allocation`. `arms` are their
    names. The line is the Pareto front in those two objectives, or the level of `BestFeasible`.
    """
    known = Labels.of(bandit)
    checked, asked, _ = checked_with_goal(bandit, goal := known.matched(goal))
    if len(shape := checked.problem.value_shape) != 2 or checked.batch_shape:
        raise ValueError("front draws one VectorBandit; index a stack")
    if len(objectives) != 2 or not set(objectives) <= set(range(shape[1])):
        raise ValueError(f"objectives must be two indices below {shape[1]}; got {objectives}")
    best: Any = optimal_allocation(bandit, goal) if weights is None else None
    answer = np.asarray(best.answer if best else asked.answer(checked.values))
    given = best.weights if best else known.ordered("weights", weights, ("arm",))
    require_positive("weights", shares := real_array("weights", given, float), or_zero=True)
    if shares.shape != shape[:1] or not shares.any():
        raise ValueError(f"weights must be {shape[0]} numbers, not all 0; got {shares.shape}")
    ax, points, shares = axes_for(ax), checked.means[:, list(objectives)], shares / shares.sum()
    inside = np.isin(range(shape[0]), np.flatnonzero(answer) if answer.dtype == bool else answer)
    entries: dict[str, Any] = {}
    for name, own, colour in ("in the answer", inside, "C0"), ("not in it", ~inside, "C7"):
        x, y = points[own].T
        ax.scatter(x, y, 3000 * shares[own], colour, alpha=0.35, linewidths=0)
        entries[name] = ax.scatter(x, y, 12, colour)
    names = known.orders.get("arm", (0, range(shape[0])))[1] if arms is None else arms
    for arm, point, share in zip(names, points, shares, strict=True):
        text = literal(arm) + f": {share:.0%}" * bool(share >= 0.02)
        ax.annotate(text, point, (4, 4), textcoords="offset points", fontsize="small")
    ax.margins(0.15)
    limits = np.array([ax.get_xlim(), ax.get_ylim()]).T
    for name, line in asked.outlines(checked.means, objectives, limits).items():
        (entries[name],) = ax.plot(*line.T, scalex=False, scaley=False, **REFERENCE)
    titles = known.orders.get("objective", (0, [f"objective {j}" for j in range(shape[1])]))[1]
    ax.set(xlabel=literal(titles[objectives[0]]), ylabel=literal(titles[objectives[1]]))
    legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    return ax
