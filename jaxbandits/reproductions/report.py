"""What a reproduction hands to the command line."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from matplotlib.figure import Figure

K = TypeVar("K")


@dataclasses.dataclass(frozen=True)
class Report:
    title: str
    facts: dict[str, Any]
    tables: dict[str, list[dict[str, Any]]]  # rows, under their title
    notes: list[str]
    figure: Figure


def compare(
    ours: float, standard_error: float, published: float | None, tolerance: float | None
) -> dict[str, Any]:
    """The columns of a row. A value matches within the tolerance plus three standard errors."""
    matches = None
    if published is not None and tolerance is not None:
        matches = bool(abs(ours - published) <= tolerance + 3 * standard_error)
    ours, error = float(ours), float(f"{standard_error:.2g}")
    return {"ours": ours, "standard_error": error, "published": published, "matches": matches}


def compare_mean(samples: Any, published: float | None, share: float | None) -> dict[str, Any]:
    """`compare` for the mean of samples, with a share of the published value as tolerance."""
    samples = np.asarray(samples, np.float64).ravel()
    tolerance = None if published is None or share is None else share * published
    return compare(samples.mean(), samples.std(ddof=1) / len(samples) ** 0.5, published, tolerance)


def compare_runs(runs: Any, published: float | None, share: float | None) -> dict[str, Any]:
    """`compare_mean` for stopping times, with the runs that erred and that were cut off."""
    stopped, correct = np.asarray(runs.stopped), np.asarray(runs.correct)
    counts = {"errors": int((stopped & ~correct).sum()), "cut_off": int((~stopped).sum())}
    return compare_mean(runs.stopping_time, published, share) | counts


def mark_published(ax: Any, means: Sequence[float | None], aside: float = 0) -> None:
    """Adds each box's published mean, where it has one, to a plot of stopping times."""
    places = np.arange(len(means)) + 1 + aside
    (marks,) = ax.plot(places, np.array(means, float), "x", color="C3", zorder=5)
    legend = ax.get_legend()
    labels = [*(text.get_text() for text in legend.get_texts()), "published mean"]
    ax.legend([*legend.legend_handles, marks], labels, frameon=False)


def in_parallel(jobs: Mapping[K, Callable[[], Any]]) -> dict[K, Any]:
    """The result of each job. Compiling and simulating both release Python's lock."""
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda job: jax.device_get(job()), jobs.values())
        return dict(zip(jobs, results, strict=True))
