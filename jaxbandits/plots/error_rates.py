"""Measured errors against δ."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbandits.plots.canvas import REFERENCE, axes_for, legend, style
from jaxbandits.tuning.auditing import Audit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def audits(results: Mapping[str, Audit], *, ax: "Axes | None" = None) -> "Axes":
    """The error rate of each `jb.tuning.audit` against δ, on its worst instance.

    A bar reaches up to the audit's bound, which counts runs that were cut off as errors. A rule has
    passed where its bar ends below the diagonal. Where no run erred, an open triangle is the bound.
    """
    given = results.values() if isinstance(results, Mapping) else ()
    if not given or not all(isinstance(x, Audit) for x in given):
        raise ValueError('results must map names to audits, such as {"mine": jb.tuning.audit(...)}')
    ax, entries, marks = axes_for(ax), {}, {}
    deltas = np.unique(np.concatenate([x.delta for x in results.values()]))
    for index, (name, found) in enumerate(results.items()):
        order, own = np.argsort(found.delta), style(index, len(results))
        rate, bound = (x.reshape(-1, len(order)).max(0)[order] for x in found[:2])
        places = found.delta[order]
        seen = np.where(rate > 0, rate, np.nan)
        entries[name] = ax.errorbar(
            places, seen, [0 * seen, bound - seen], capsize=2, markersize=4, **own
        )
        if not rate.all():
            hollow: dict[str, Any] = {"marker": "v", "linestyle": "", "markerfacecolor": "none"}
            ax.plot(places[rate == 0], bound[rate == 0], color=own["color"], **hollow)
            (marks["bound, with no error"],) = ax.plot([], [], color="black", **hollow)
    ends = deltas[0] / 1.3, deltas[-1] * 1.3
    (marks["error = δ"],) = ax.plot(ends, ends, **REFERENCE)
    ax.set(xscale="log", yscale="log", xlabel="δ", ylabel="error rate, and its upper bound")
    legend(ax, entries | marks)
    return ax
