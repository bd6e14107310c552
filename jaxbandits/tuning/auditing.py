"""How often a threshold errs, on fresh seeds, with exact binomial bounds."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.binomial import failure_bound, trials_needed
from jaxbandits.numerics.checks import whole_number
from jaxbandits.tuning.study import Study, Tally, checked_share, stream


class Audit(NamedTuple):
    """What a threshold did. Arrays have axes ([instance,] [delta]), in the order of `names`.

    Attributes:
        error_rate: The share of runs that stopped with a wrong answer.
        error_upper_bound: Bounds on the chance of an error, which all hold together with the
            confidence asked for. They count runs that were cut off as errors.
        mean_stopping_time: The mean pulls. A run that was cut off counts as `max_pulls`.
        stopping_time_error: The standard error of that mean.
        cut_off: The number of runs cut off at `max_pulls`.
        passed: Whether every bound is at most its δ.
        enough_runs: Whether the runs could have passed, had none of them erred.
        runs: The runs on each instance.
        names: The name of each instance.
    """

    error_rate: np.ndarray
    error_upper_bound: np.ndarray
    mean_stopping_time: np.ndarray
    stopping_time_error: np.ndarray
    cut_off: np.ndarray
    passed: bool
    enough_runs: bool
    runs: int
    names: tuple[str, ...]


def audit(
    key: Array,
    threshold: Any,
    algorithm: Any,
    bandit: Any,
    goal: Goal,
    *,
    delta: Any,
    runs: int = 20_000,
    confidence: float = 0.95,
    max_pulls: int = 1_000_000,
    tile_width: int | None = None,
) -> Audit:
    """Runs the hard stopping rule on fresh seeds, and bounds its chance of error on each instance.

    The bounds are Clopper and Pearson's, with 1 − confidence split evenly among all instances and
    values of δ. It warns when the runs are too few to show an error as small as δ.

    Args:
        key: A JAX random key. The runs share no seed with a fit or a search under the same key.
        threshold: Any threshold. None means the algorithm's own, by default a proven one.
        algorithm: A sampling rule or a `Strategy`.
        bandit: One instance, a `stack`, or a dict of either, whose sizes may differ.
        goal: `Best` or `TopM`.
        delta: The chance of error allowed, or a list of them.
        runs: The runs on each instance.
        confidence: The chance that all the bounds hold.
        max_pulls, tile_width: As in `identify`.

    Example:
        check = jb.tuning.audit(key, jb.thresholds.LogLog(), rule, many, goal, delta=0.05)
        check.passed, check.error_upper_bound.max()
    """
    study = Study.checked(threshold, algorithm, bandit, goal, delta, max_pulls, tile_width)
    runs, risk = whole_number("runs", runs), 1 - checked_share("confidence", confidence)
    result = audit_of(study, study.tally(stream(key, "audit"), runs), runs, risk)
    if not result.enough_runs:
        least = study.deltas.min()
        needed = trials_needed(least, risk / result.error_rate.size)
        warnings.warn(
            f"{runs:,} runs are too few to show an error of at most {least:g}: even with no error "
            f"it takes {needed:,}. Use more runs, or estimate it with tuning.importance_sample",
            stacklevel=2,
        )
    return result


def audit_of(study: Study, counts: Tally, runs: int, risk: float) -> Audit:
    each = risk / counts.errors.size
    bounds, mean = failure_bound(counts.failures, runs, each), counts.pulls / runs
    variance = np.maximum(counts.squared_pulls / runs - mean**2, 0)
    error = np.sqrt(variance / (runs - 1)) if runs > 1 else np.full_like(mean, np.nan)
    return Audit(
        error_rate=(counts.errors / runs).reshape(study.shape),
        error_upper_bound=bounds.reshape(study.shape),
        mean_stopping_time=mean.reshape(study.shape),
        stopping_time_error=error.reshape(study.shape),
        cut_off=counts.cut_off.astype(np.int64).reshape(study.shape),
        passed=bool((bounds <= study.deltas).all()),
        enough_runs=runs >= trials_needed(study.deltas.min(), each),
        runs=runs,
        names=study.names,
    )
