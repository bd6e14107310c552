"""Learning a stopping threshold: gradient descent, then a hard calibration."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.checks import require, require_choice, require_number, whole_number
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import AnyThreshold, as_threshold
from jaxbandits.tuning.calibrated import Calibrated
from jaxbandits.tuning.descent.calibration import Standard, calibrate
from jaxbandits.tuning.descent.heights import learn_at_aims
from jaxbandits.tuning.descent.looks import Looked
from jaxbandits.tuning.descent.loop import Optimizer, checked_optimizer
from jaxbandits.tuning.descent.objectives import Candidates, Replayed, Simulated
from jaxbandits.tuning.json_values import to_data
from jaxbandits.tuning.recorders.threshold_table import ignores_split, tabulate
from jaxbandits.tuning.trials.instance_set import (
    Instances,
    InstanceSet,
    Tally,
    checked_share,
    ignores_threshold,
    stream,
)

# Default runs on each instance: enough to expect so many errors, within these limits.
_FITTING = {"errors": 100, "least": 1000, "most": 20_000}
SAMPLE = 256  # of a function's instances, to descend on
_SAVED = 8  # of those, in the result
_CALIBRATION = {"errors": 500, "least": 2000, "most": 1_000_000}


class ThresholdFit(NamedTuple):
    """A learned threshold, and what it did in its calibration, as ([instance,] [delta]).

    Those runs chose the shift, so they flatter it a little. `audit` measures it afresh.

    Attributes:
        threshold: A `Calibrated` threshold.
        error_rate: The share of runs that stopped with a wrong answer.
        mean_stopping_time: The mean pulls.
        cut_off: The number of runs cut off at `max_pulls`.
        history: Before each gradient step, the mean stopping time with the error held at its aim.
        replayed: Whether the fit used recordings, or had to simulate each candidate.
    """

    threshold: Calibrated
    error_rate: np.ndarray
    mean_stopping_time: np.ndarray
    cut_off: np.ndarray
    history: np.ndarray
    replayed: bool


def fit_threshold(
    key: Array,
    threshold: AnyThreshold,
    algorithm: Algorithm,
    bandit: Instances,
    goal: Goal,
    *,
    delta: Numeric,
    error: str = "worst",
    optimizer: Optimizer | None = None,
    steps: int | None = None,
    runs: int | None = None,
    temperature: float = 0.2,
    calibration_runs: int | None = None,
    margin: float = 0.1,
    confidence: float = 0.95,
    max_pulls: int = 1_000_000,
    tile_width: int | None = None,
) -> ThresholdFit:
    """Learns the threshold with the fewest pulls, on average over instances, that errs at most δ.

    Gradient steps shape the threshold. Then fresh runs, with no smoothing, find the lowest shift of
    it for which, with the confidence given, the error is at most (1 − margin) δ. That holds for
    this algorithm, goal and δ **on these instances only**, so include the hardest that can occur.

    During the descent, a shift for each δ holds the error at its aim. The library's thresholds move
    on a log scale, and one with no numbers is only shifted. `steps=0` only calibrates. Calibration
    tests a fixed list of shifts from the highest down, with exact binomial bounds, and keeps the
    last that passes.

    The descent uses recordings, and there keeps the threshold from falling with time. A threshold
    that reads each arm's pulls gets recordings that hold them. If the rule samples by the threshold
    or δ, it simulates four candidates a step instead, and its gradients are noisy. A fit
    from `SelfNormalized` uses its formula, but not its ridge estimate.

    Args:
        key: A JAX random key. Fitting, calibration and `audit` draw disjoint streams from it.
        threshold: Where to start. Its floating-point leaves are learned.
        algorithm: A sampling rule or a `Strategy`.
        bandit: As in `audit`. With a function, which is quickest a stack at a time, the error is
            that over its distribution, `runs` are in all, and each calibration run has a new draw.
        delta: The chance of error allowed, or a list of them, each of which gets its own shift.
        error: "worst" bounds the error on every instance, and "average" only their mean.
        optimizer: Any optax optimiser. None means Adam.
        steps: Gradient steps: by default 100 on recordings, or 20 if each must be simulated.
        runs: Runs on each instance for those steps: by default 100/δ, from 1,000 to 20,000.
        temperature: As in `smooth_estimates`.
        calibration_runs: Fresh runs on each instance: by default 500/δ, from 2,000 to 10⁶.
        margin: The share of δ held back, so that an audit of finitely many runs can pass.
        confidence: The chance that the calibration holds, at every δ together.
        goal, max_pulls, tile_width: As in `identify`. Calibration counts cut-off runs as errors.

    Example:
        fit = jb.tuning.fit_threshold(key, jb.thresholds.LogLog(), rule, many, goal, delta=0.05)
        strategy = jb.Strategy(rule, threshold=fit.threshold)
    """
    asked = algorithm, bandit, goal, delta, max_pulls, tile_width
    instance_set = InstanceSet.checked(key, as_threshold(threshold).uncalibrated, *asked, SAMPLE)
    settings = Settings(
        error, optimizer, steps, runs, temperature, calibration_runs, margin, confidence
    )
    return fit_level(key, instance_set, settings)[0]


class Settings(NamedTuple):
    """Those of `fit_threshold`."""

    error: str
    optimizer: Optimizer | None
    steps: int | None = None
    runs: int | None = None
    temperature: float = 0.2
    calibration_runs: int | None = None
    margin: float = 0.1
    confidence: float = 0.95


def fit_level(
    key: Array,
    instance_set: InstanceSet,
    settings: Settings,
    learn: tuple[str, ...] = ("threshold",),
) -> tuple[ThresholdFit, StoppingRule | None, Callable[[], float]]:
    """With the user's statistic as learned, and the `saving` of `learn_at_aims`."""
    error, optimizer, steps, runs, temperature, calibration_runs, margin, confidence = settings
    strategy = instance_set.first.strategy
    if not strategy.reads_threshold:
        raise ValueError(f"{strategy.rule.name} stops by {strategy.stopping!r} without a threshold")
    if as_threshold(strategy.threshold).stays_proven:
        raise ValueError("a shift would cost EValue its proof; learn it with fit_proven")
    require_choice("error", error, ("worst", "average"))
    require_number("temperature", temperature)
    error = "average" if instance_set.draw else error
    deltas, places = np.unique(-instance_set.deltas, return_inverse=True)
    deltas, dtype = -deltas, instance_set.first.log_inverse_delta.dtype
    levels = (-np.log(deltas)).astype(dtype)
    require(np.diff(levels) > 0, f"some values of delta are too close to tell apart in {dtype}")
    margin = checked_share("margin", margin, or_zero=True)
    risk = (1 - checked_share("confidence", confidence)) / len(deltas)
    pooled = len(instance_set.names) if error == "average" else 1
    counts = [_runs("calibration_runs", calibration_runs, d, **_CALIBRATION) for d in deltas]
    # One number of runs for all δ, so that one program compiles.
    standards = [Standard(own, margin, max(counts), risk, pooled) for own in deltas]
    aims = np.array([standard.aim() for standard in standards], dtype)
    runs = _runs("runs", runs, deltas.min(), **_FITTING)

    start = jax.tree.map(np.asarray, strategy.threshold)
    problem = next(instance_set.each(key))[1].bandit.problem
    anchor = np.full(problem.num_arms, 10, np.int32), problem, instance_set.first.goal
    candidates = Candidates(
        start, levels, aims, *anchor, error == "average", strategy.statistic, learn
    )
    replayed, fitting = ignores_threshold(instance_set.first), stream(key, "fit")
    steps = (100 if replayed else 20) if steps is None else whole_number("steps", steps, least=0)
    optimizer = checked_optimizer(optimizer, 0.1, steps)
    objective: Any = Simulated(candidates, instance_set, fitting, runs)
    if replayed:
        by_table = not strategy.statistic and all(map(_is_of_total, instance_set.tasks.values()))
        objective = (Replayed if by_table else Looked).of(
            fitting, instance_set, candidates, runs, temperature
        )
    learned, statistic, heights, history, saving = learn_at_aims(objective, optimizer, steps)
    instance_set = instance_set.judged_by(statistic)

    found = [
        calibrate(
            stream(key, "calibration", own.delta), instance_set, learned.base, own, guess, height
        )
        for own, guess, height in zip(standards, learned.shifts, heights, strict=True)
    ]
    shifts = np.array([shift for shift, _ in found], dtype)
    tally = Tally.joined([own for _, own in found], 1)
    stated = {"error": error, "margin": margin, "confidence": float(confidence)}
    label = _label(instance_set, deltas, stated, tally, standards[0].runs)

    def shaped(field: np.ndarray) -> np.ndarray:
        return field[:, places].reshape(instance_set.shape)

    fit = ThresholdFit(
        threshold=Calibrated(learned.base, levels, shifts, label),
        error_rate=shaped(tally.errors / max(counts)),
        mean_stopping_time=shaped(tally.pulls / max(counts)),
        cut_off=shaped(tally.cut_off.astype(np.int64)),
        history=history,
        replayed=replayed,
    )
    return fit, statistic, saving


def _runs(name: str, runs: Any, delta: float, *, errors: int, least: int, most: int) -> int:
    default = math.ceil(min(max(errors / delta, least), most))
    return default if runs is None else whole_number(name, runs)


@Program
def _is_of_total(task: Task) -> Array:
    times = task.bandit.problem.num_arms + jnp.arange(1024, dtype=jnp.int32)
    return ignores_split(task, times, tabulate(task, times), jnp.bool(True))


def _label(
    instance_set: InstanceSet, deltas: np.ndarray, settings: Any, tally: Tally, runs: int
) -> str:
    task = instance_set.first
    algorithm = {
        "sampling": to_data(task.rule),
        "stopping": to_data(task.strategy.stopping),
        "recommend": task.strategy.recommend,
    }
    instances = [
        {"name": name, "bandit": to_data(own.bandit[:_SAVED] if instance_set.draw else own.bandit)}
        for name, own in instance_set.tasks.items()
    ]
    label = {"deltas": deltas.tolist(), "goal": to_data(task.goal), "algorithm": algorithm}
    label |= settings | {"runs": runs, "max_pulls": int(task.max_pulls), "instances": instances}
    label["errors"], label["cut_off"] = np.array(tally[:2], np.int64).tolist()
    return json.dumps(label | {"mean_stopping_time": (tally.pulls / runs).tolist()})
