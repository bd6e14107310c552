"""Learning the parameters of `EValue`, which keeps its proof whatever they are."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.checks import require_number, whole_number
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation.batch import RunRange, require_intact
from jaxbandits.simulation.identification import identification_runs
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.e_values.e_value import EValue, martingales_of
from jaxbandits.tuning.descent.loop import Optimizer, checked_optimizer, descend, improve
from jaxbandits.tuning.recorders.snapshots import Snapshots
from jaxbandits.tuning.smooth import smoothed_times
from jaxbandits.tuning.trials.instance_set import Instances, InstanceSet, some_instances, stream

# Runs are followed to this much more evidence than the starting rule needs.
_BEYOND = 2.0
# The weight left on the starting rule, which so never needs over ln(1/0.03) = 3.5 more evidence.
_RESERVE = 0.03
# A learned component with less weight than this is not worth its time.
_LEAST_WEIGHT = 0.02


class ProvenFit(NamedTuple):
    """A learned rule, and its mean pulls on runs that had no part in the descent.

    Attributes:
        threshold: An `EValue`: the learned one, or the starting one if that did better.
        mean_stopping_time: Its mean pulls over the instances, with cut-off runs at `max_pulls`.
        initial_stopping_time: Those of the starting rule, on the same runs.
        history: Before each gradient step, the smoothed mean pulls on the fitting runs.
    """

    threshold: EValue
    mean_stopping_time: float
    initial_stopping_time: float
    history: np.ndarray


def fit_proven(
    key: Array,
    threshold: EValue,
    algorithm: Algorithm,
    bandit: Instances,
    goal: Goal,
    *,
    delta: Numeric,
    runs: int = 1024,
    steps: int = 50,
    optimizer: Optimizer | None = None,
    temperature: float = 0.3,
    max_pulls: int = 1_000_000,
    tile_width: int | None = None,
) -> ProvenFit:
    """Lowers the mean pulls of an `EValue` on some instances. It stays proven on all instances.

    It records runs once, and descends on a smoothed time of first crossing. The sizes, weights and
    shift are learned, with the share for `Best` and `TopM` on independent arms, and a metric that
    is given. Learn on simulations or past experiments, never on the run to be judged.

    A recording holds a run's statistics at dozens of times. The descent moves the logarithms of
    the sizes, the shifts, the logits of the shares and weights, and the Cholesky factor of the
    metric, so no step can leave the valid range.

    Args:
        threshold: The `EValue` to start from. It keeps 3% of the weight.
        bandit: As in `audit`. A function gives 64 instances to fit on, and 64 others to compare on.
        key, algorithm, goal, delta, max_pulls, tile_width: As in `identify`. Several δ weigh alike.
        runs: The runs to record, shared among the instances.
        optimizer, steps: Any of optax's, and its steps. None is Adam, with a rate that decays to 0.
        temperature: The scale of the smoothing, in units of evidence.

    Example:
        tuned = jb.tuning.fit_proven(key, jb.thresholds.EValue(), rule, many, goal, delta=0.05)
        assert jb.identify(key, rule, many, goal, delta=0.05, threshold=tuned.threshold).proven
    """
    if type(threshold) is not EValue:
        raise TypeError(
            f"threshold must be jb.thresholds.EValue(), got {threshold!r:.60}; fit_threshold "
            "calibrates any other, without a proof"
        )
    require_number("temperature", temperature)
    runs, steps = whole_number("runs", runs), whole_number("steps", steps, least=0)
    optimizer = checked_optimizer(optimizer, 0.2, steps)

    def tasks(purpose: str) -> tuple[InstanceSet, int]:
        given = some_instances(stream(key, purpose), bandit)
        found = InstanceSet.checked(
            key, threshold, algorithm, given, goal, delta, max_pulls, tile_width
        )
        found.first.bandit.problem.require_likelihood("fit_proven")
        return found.stacked(), math.ceil(runs / len(found.names))

    instance_set, each = tasks("fit")
    if instance_set.first.strategy.stopping != "glr":
        raise ValueError("fit_proven tunes EValue as the stopping rule; give stopping='glr'")
    recorded = [
        _record(stream(key, "fit", name), task, each, tile_width)
        for name, task in instance_set.tasks.items()
    ]
    start = _free(threshold.spread(instance_set.first.log_inverse_delta.dtype), recorded[0][0])
    reached, history = _descend(start, recorded, optimizer, steps, temperature)
    learned = _with_reserve(_bounded(reached), _bounded(start)) if steps else threshold

    instance_set, each = tasks("compare")
    before, after = (
        _mean_pulls(stream(key, "compare"), instance_set.under(x), each)
        for x in (threshold, learned)
    )
    return ProvenFit(learned if after <= before else threshold, min(before, after), before, history)


def _mean_pulls(key: Array, instance_set: InstanceSet, runs: int) -> float:
    times = []
    for name, task in instance_set.tasks.items():
        batch, _ = RunRange.checked(stream(key, name), task, runs, 0, instance_set.tile_width)
        times.append(np.asarray(identification_runs(task, batch).stopping_time))
        require_intact((times[-1] >= 0).all(), task.rule.name)
    return float(np.concatenate(times).mean())


class Summaries(NamedTuple):
    """With the looks of a run on the last axis but one, and the runs of all instances last."""

    pieces: Any
    times: Array


def _record(key: Array, task: Task, runs: int, tile_width: int | None) -> tuple[Summaries, Array]:
    """The summaries, and the level that they must reach for each δ."""
    asked = task.log_inverse_delta.reshape(-1)
    levels = task.strategy.stopping_rule.level(None, asked, task.bandit.problem, task.goal)  # type: ignore[arg-type]
    # A rule that samples by δ would sample otherwise at a smaller one.
    beyond = asked.dtype.type(0 if task.rule.uses_threshold else _BEYOND)
    found = Snapshots.of(
        key, task.replace(log_inverse_delta=asked.max() + beyond), runs, tile_width
    )
    return _summaries(found), levels


@Program
@jax.numpy_rank_promotion("allow")  # as in `EValue.evidence`
def _summaries(found: Snapshots) -> Summaries:
    def batch_last(leaf: Array) -> Array:
        return jnp.moveaxis(leaf.reshape(-1, *leaf.shape[2:]), (0, 1), (-1, -2))

    pieces = found.each(
        lambda _, state, look: martingales_of(state.problem).summary(state, look.answer)
    )
    return jax.tree.map(batch_last, Summaries(pieces, found.looks.time))


def _free(start: EValue, recorded: Summaries) -> dict[str, Array]:
    """Parameters for which every real value is valid."""
    free = {
        "sizes": jnp.log(start.sizes),
        "weights": jnp.log(start.weights + 1e-30),
        "shift": start.shift,
    }
    share = recorded.pieces.leader_share() if start.share is None else start.share
    if share is not None:
        free["share"] = jax.scipy.special.logit(jnp.broadcast_to(share, start.sizes.shape))
    if start.metric is not None:
        factor = jnp.linalg.cholesky(start.metric)
        scales = jnp.diagonal(factor)
        free["metric"] = jnp.tril(factor / scales[:, None], -1) + jnp.diag(jnp.log(scales))
    return free


def _bounded(free: dict[str, Array]) -> EValue:
    fields = {
        "sizes": jnp.exp(free["sizes"].clip(-15, 40)),
        "weights": jax.nn.softmax(free["weights"]),
    }
    if "share" in free:
        fields["share"] = jax.nn.sigmoid(free["share"].clip(-10, 10))
    if (metric := free.get("metric")) is not None:
        factor = jnp.tril(metric, -1) + jnp.eye(len(metric), dtype=metric.dtype)
        factor *= jnp.exp(jnp.diagonal(metric))[:, None]
        fields["metric"] = jnp.matmul(factor, factor.T, precision="highest")
    return EValue(shift=free["shift"], **fields)


@jax.numpy_rank_promotion("allow")
def _smoothed_pulls(rule: EValue, recorded: Any, temperature: Numeric) -> Array:
    """The mean time at which the evidence first passes the level plus logistic noise."""

    def of_runs(found: Summaries, levels: Array) -> Array:
        evidence = found.pieces.log_e(rule).min(0).clip(-20, levels.max() + 20)
        return jax.vmap(lambda x: smoothed_times(found.times, evidence, x, temperature))(levels)

    return jnp.exp(jnp.log(jnp.concatenate([of_runs(*own) for own in recorded], 1).mean(1)).mean())


def _descend(
    free: Any, recorded: Any, optimizer: Optimizer, steps: int, temperature: float
) -> tuple[Any, np.ndarray]:
    @Program
    def advance(free: Any, state: Any, recorded: Any) -> Any:
        def loss(candidate: Any) -> Array:
            return jnp.log(_smoothed_pulls(_bounded(candidate), recorded, temperature))

        return *improve(optimizer, loss, free, state), jnp.exp(loss(free))

    return descend(lambda _, *own: advance(*own, recorded, code="ours"), free, optimizer, steps)


def _with_reserve(learned: EValue, start: EValue) -> EValue:
    """The learned components that matter, and the starting ones. Both take the learned metric."""
    learned, start = jax.tree.map(lambda x: np.asarray(x, np.float64), (learned, start))
    kept = learned.weights >= min(_LEAST_WEIGHT, learned.weights.max())
    fields = {
        name: np.concatenate([getattr(learned, name)[kept], getattr(start, name)])
        for name in ("sizes", "shift", "share")
        if getattr(learned, name) is not None
    }
    parts = (1 - _RESERVE, learned.weights[kept]), (_RESERVE, start.weights)
    return dataclasses.replace(
        learned, weights=np.concatenate([x * w / w.sum() for x, w in parts]), **fields
    )
