"""Estimates of the mean stopping time and the error rate that have useful derivatives."""

import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.tracing.checks import require, require_number
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.thresholds import AnyThreshold, as_threshold
from jaxbandits.tuning.recorders.threshold_table import tabulate
from jaxbandits.tuning.recording import Recording, Steps


class Estimates(NamedTuple):
    """Smooth means over the runs, as ([instance,] [delta]). NaN where traced input was invalid.

    Attributes:
        mean_stopping_time: The mean pulls.
        error_rate: The share of runs that stop with a wrong answer.
        cut_off: The share of runs that reach `max_pulls`. They count with that many pulls.
        outlasted: The share of runs that go on past their recording. Each counts with its last
            answer, at the time it would stop if its evidence kept growing in proportion to time.
        faithful: One flag: whether the recording can replay this threshold. If not, the estimates
            are for a rule that looks only at the steps kept, and takes the arms as evenly pulled.
    """

    mean_stopping_time: Array
    error_rate: Array
    cut_off: Array
    outlasted: Array
    faithful: Array


def smooth_estimates(
    threshold: AnyThreshold, recording: Recording, *, delta: Numeric, temperature: Numeric = 0.2
) -> Estimates:
    """The mean stopping time and error rate of a threshold, smooth enough for `jax.grad`.

    They are the exact means when each run's threshold is moved by its own draw of logistic noise,
    of scale `temperature`. So a run has stopped by time t with probability
    sigmoid(max over s ≤ t of (evidence(s) − threshold(s)) / temperature). As the temperature falls
    they converge to the means without that noise, with a bias that shrinks as its square and
    noisier gradients.

    Args:
        threshold: Any threshold pytree, such as a small neural network. One that changes the
            evidence, as `EValue` and `SelfNormalized` do, needs a recording that was made under it.
        recording: From `record`.
        delta: The δ given to the threshold, or a list of them.
        temperature: The scale of the noise, in units of evidence.

    Example:
        def pulls(threshold):
            smooth = jb.tuning.smooth_estimates(threshold, recording, delta=0.05)
            return smooth.mean_stopping_time.mean()

        jax.grad(pulls)(jb.thresholds.LogLog())
    """
    if not isinstance(recording, Recording):
        raise TypeError(f"recording must come from tuning.record, got {type(recording).__name__}")
    if as_threshold(threshold).stays_proven and is_traced(threshold):
        raise ValueError("a recording keeps no derivative of EValue's evidence; use fit_proven")
    task = recording._task_for(threshold, delta)
    message = "this threshold has other evidence than was recorded; give it to record as threshold="
    valid = require(recording._has_evidence_of(task), message)
    task = task.replace(valid=task.valid & valid & require_number("temperature", temperature))
    temperature = jnp.asarray(temperature, task.log_inverse_delta.dtype)
    estimates = _estimates(task, recording, temperature)
    if not is_traced(estimates.faithful) and not estimates.faithful:
        warnings.warn(
            "the recording cannot replay this threshold, so the estimates are not those of "
            "identify: it falls with time (record with a larger fall=), or depends on how the "
            "pulls are shared among the arms",
            stacklevel=2,
        )
    return estimates


@Program
def _estimates(task: Task, recording: Recording, temperature: Array) -> Estimates:
    levels = tabulate(task, recording._times())
    means = smooth_means(levels, recording, temperature)
    means *= jnp.where(task.valid.all(), 1, jnp.nan).astype(means.dtype)
    shape = (len(means), *task.bandit.batch_shape, *task.log_inverse_delta.shape)
    faithful = recording._is_faithful(*lax.stop_gradient((task, levels)))
    time, error, cut_off, outlasted = means.reshape(shape)
    return Estimates(time, error, cut_off, outlasted, faithful)


def smooth_means(levels: Array, recording: Recording, temperature: Numeric) -> Array:
    """The first four fields of `Estimates` as (field, instance, delta), from a table of levels."""

    def on_instance(arguments: tuple[Array, Steps]) -> Array:
        levels, steps = arguments
        max_pulls = jnp.asarray(recording._task.max_pulls, levels.dtype)

        def at_delta(row: Array) -> Array:
            means = means_of_runs(row[steps.times], steps, max_pulls, temperature)
            return jnp.where(jnp.isnan(row).any(), jnp.nan, means)

        return lax.map(at_delta, levels)

    return jnp.moveaxis(lax.map(on_instance, (levels, recording._steps)), -1, 0)


def running_peaks(values: Array) -> Array:
    """The highest so far, along the first axis."""
    return lax.scan(lambda peak, value: (jnp.maximum(peak, value),) * 2, values[0], values)[1]


def smoothed_times(times: Array, evidence: Array, level: Array, temperature: Numeric) -> Array:
    """Each run's mean time of passing a level, from its evidence at some looks, (look, run).

    A run that falls short is taken to go on as it has, which gives it a slope.
    """
    closest = running_peaks(evidence) - level
    going, times = jax.nn.sigmoid(-closest / temperature), times.astype(evidence.dtype)
    rest = times[-1] * temperature * jax.nn.softplus(-closest[-1] / temperature) / (level + 3)
    return times[0] + (jnp.diff(times, axis=0) * going[:-1]).sum(0) + rest


def means_of_runs(levels: Array, steps: Steps, max_pulls: Array, temperature: Numeric) -> Array:
    """The first four fields of `Estimates` on one instance, from the level at each step kept."""
    dtype = levels.dtype

    def step(carry: Any, kept: Any) -> tuple[Any, None]:
        (closest, stopped, time, error), (margin, now, correct) = carry, kept
        closest = jnp.where(margin > closest, margin, closest)
        stops = jax.nn.sigmoid(closest / temperature) - stopped
        time, error = time + stops * now.astype(dtype), error + jnp.where(correct, 0, stops)
        return (closest, stopped + stops, time, error), None

    zeros = jnp.zeros(len(steps.last), dtype)
    kept = steps.evidence.T - levels.T, steps.times.T, steps.correct.T
    (closest, _, time, error), _ = lax.scan(step, (zeros - jnp.inf, zeros, zeros, zeros), kept)

    at_last = jnp.arange(len(zeros)), steps.last
    end, evidence, correct, level = (field[at_last] for field in (*steps[:3], levels))
    growth = jnp.where(evidence > 0, level / jnp.where(evidence > 0, evidence, 1), 1)
    extended = end.astype(dtype) * jnp.clip(growth, 1, max_pulls)
    later = jnp.where(steps.cut_off, max_pulls, jnp.minimum(extended, max_pulls))
    left = jax.nn.sigmoid(-closest / temperature)
    cut_off, outlasted = jnp.where(steps.cut_off, left, 0), jnp.where(steps.cut_off, 0, left)
    fields = time + left * later, error + jnp.where(correct, 0, outlasted), cut_off, outlasted
    # The comparisons above would pass over a level that is NaN.
    return jnp.where(jnp.isnan(levels).any(), jnp.nan, jnp.stack([x.mean() for x in fields]))
