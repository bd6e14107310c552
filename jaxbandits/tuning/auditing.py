"""How often a threshold errs, on fresh seeds, with exact binomial bounds."""

import warnings
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.random.binomial import failure_bound, trials_needed
from jaxbandits.numerics.tracing.checks import require_choice, whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.stopping.thresholds import AnyThreshold
from jaxbandits.tuning.trials.instance_set import (
    Instances,
    InstanceSet,
    Tally,
    checked_share,
    stream,
)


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
        runs: The runs behind each bound.
        names: The name of each instance.
        delta: The values of δ.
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
    delta: np.ndarray


def audit(
    key: Array,
    threshold: AnyThreshold | None,
    algorithm: Algorithm,
    bandit: Instances,
    goal: Goal,
    *,
    delta: Numeric,
    runs: int = 20_000,
    confidence: float = 0.95,
    error: str = "worst",
    max_pulls: int = 1_000_000,
    tile_width: int | None = None,
) -> Audit:
    """Simulates a threshold on fresh seeds, and bounds its chance of error on each instance.

    The bounds are Clopper and Pearson's, with 1 − confidence split evenly among all instances and
    values of δ. It warns when the runs are too few to show an error as small as δ.

    Args:
        key: A JAX random key. The runs share no seed with a fit or a search under the same key.
        threshold: Any threshold. None means the algorithm's own, by default a proven one.
        algorithm: A sampling rule or a `Strategy`.
        bandit: One instance, a `stack`, or a dict of either, whose sizes may differ. Or a
            function that draws independent instances from a key, one or a stack at a time: each
            gets one run, and the bound is on the error over their distribution.
        delta: The chance of error allowed, or a list of them.
        runs: The runs on each instance.
        confidence: The chance that all the bounds hold.
        error: "average" bounds only the mean error over the instances, with no axis for them.
        goal, max_pulls, tile_width: As in `identify`.

    Example:
        check = jb.tuning.audit(key, jb.thresholds.LogLog(), rule, many, goal, delta=0.05)
        check.passed, check.error_upper_bound.max()
    """
    runs, risk = whole_number("runs", runs), 1 - checked_share("confidence", confidence)
    require_choice("error", error, ("worst", "average"))

    instance_set = InstanceSet.checked(
        key, threshold, algorithm, bandit, goal, delta, max_pulls, tile_width
    )
    result = audit_of(instance_set, stream(key, "audit"), runs, risk, pooled=error == "average")
    if not result.enough_runs:
        least = instance_set.deltas.min()
        needed = trials_needed(least, risk / result.error_rate.size)
        warnings.warn(
            f"{result.runs:,} runs are too few to show an error of at most {least:g}: even with no "
            f"error it takes {needed:,}. Use more runs, or estimate it with "
            "tuning.importance_sample",
            stacklevel=2,
        )
    return result


def audit_of(
    instance_set: InstanceSet, key: Array, runs: int, risk: float = 0.05, *, pooled: bool = False
) -> Audit:
    counts = instance_set.tally(key, runs)
    shape, names, mean = instance_set.shape, instance_set.names, counts.pulls / runs
    variance = np.maximum(counts.squared_pulls / runs - mean**2, 0)
    error = np.sqrt(variance / (runs - 1)) if runs > 1 else np.full_like(mean, np.nan)
    if pooled:
        # A sum of unlike chances has lighter tails than a binomial (Hoeffding 1956).
        runs, mean, error = runs * len(mean), mean.mean(0), np.hypot.reduce(error) / len(mean)
        counts, names = Tally(*np.sum(counts, 1)), ("average",)
        shape = instance_set.first.log_inverse_delta.shape
    each = risk / counts.errors.size
    bounds = failure_bound(counts.failures, runs, each)
    return Audit(
        error_rate=(counts.errors / runs).reshape(shape),
        error_upper_bound=bounds.reshape(shape),
        mean_stopping_time=mean.reshape(shape),
        stopping_time_error=error.reshape(shape),
        cut_off=counts.cut_off.astype(np.int64).reshape(shape),
        passed=bool((bounds <= instance_set.deltas).all()),
        enough_runs=runs >= trials_needed(instance_set.deltas.min(), each),
        runs=runs,
        names=names,
        delta=instance_set.deltas,
    )
