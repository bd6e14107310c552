"""Error rates too small to count, by importance sampling."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation.batch import AddedRecorder, RunRange, require_intact, simulation
from jaxbandits.simulation.engine import instance_keys
from jaxbandits.simulation.play import Block, RunSetup, reward_from
from jaxbandits.simulation.stopping import CUT_OFF, INVALID, STOPPED, Outcome
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.thresholds import AnyThreshold
from jaxbandits.tuning.rare.proposals import Proposals
from jaxbandits.tuning.recorders.threshold_table import heights
from jaxbandits.tuning.trials.instance_set import Instances, InstanceSet, generator, stream

# The mixture: the truth, which bounds the weights; closest alternatives; and the estimates of
# pilot runs that erred, which find the ways of erring that the sampling rule adds.
_TRUE, _CLOSEST, _LEARNED = 8, 56, 64
_SIZE = _TRUE + _CLOSEST + _LEARNED
# The runs are made in equal parts, of which the first few are pilots.
_PARTS, _PILOTS = 16, 4
_LEAST_EFFECTIVE = 100


class RareError(NamedTuple):
    """An importance-sampling estimate, with axes ([instance,] [delta]) in each field.

    Attributes:
        error_rate: An unbiased estimate of the chance of stopping with a wrong answer.
        standard_error: Its standard error. It is itself an estimate, and not a bound.
        effective_sample_size: (Σ w)² / Σ w² over the weights w of the runs that erred: the number
            of plain errors that would tell as much. Below about 100, trust neither number above.
        cut_off_rate: An estimate of the chance of reaching `max_pulls`, which is not an error.
    """

    error_rate: np.ndarray
    standard_error: np.ndarray
    effective_sample_size: np.ndarray
    cut_off_rate: np.ndarray


def importance_sample(
    key: Array,
    threshold: AnyThreshold,
    algorithm: Algorithm,
    bandit: Instances,
    goal: Goal,
    *,
    delta: Numeric,
    runs: int = 100_000,
    max_pulls: int = 1_000_000,
    tile_width: int | None = None,
) -> RareError:
    """Estimates a small chance of error, from runs on alternatives where errors are common.

    Rewards are drawn under a mixture of the closest parameters at which a wrong answer gets
    confirmed, and each run is weighted by its likelihood under the truth over that under the
    mixture. A quarter of the runs go to adapting the mixture, and are left out of the estimate.

    The arguments are those of `audit`. Each δ has its own `runs`, rounded down to a multiple of
    2,048. A function draws one instance for each 4,096 runs, and the result is their mean, with the
    standard error between them. It misses instances too rare to be drawn.

    If the mixture misses a way of erring, the estimate and its standard error are both usually too
    small. That gets likelier with more arms or fewer runs. It warns when the effective sample size
    is below 100.

    Example:
        rare = jb.tuning.importance_sample(key, threshold, rule, bandit, goal, delta=1e-6)
        rare.error_rate, rare.standard_error, rare.effective_sample_size
    """
    unit = _PARTS * _SIZE
    each = whole_number("runs", runs, least=2 * unit) // unit
    asked = threshold, algorithm, bandit, goal, delta, max_pulls, tile_width
    instance_set = InstanceSet.checked(key, *asked, sample=max(each // 2, 2))
    each = 2 if instance_set.draw else each
    found = [
        _estimate(own, task.replace(log_inverse_delta=level), each, tile_width)
        for own, task in instance_set.each(stream(key, "importance"))
        for level in task.log_inverse_delta.reshape(-1)
    ]
    columns = np.transpose(found).reshape(5, -1, len(instance_set.deltas))
    rate, error, effective, cut_off, can_err = columns
    if instance_set.draw:
        rate, error = rate.mean(0), rate.std(0, ddof=1) / len(rate) ** 0.5
        effective, cut_off, can_err = effective.sum(0), cut_off.mean(0), can_err.any(0)
    if (least := effective.min(where=can_err > 0, initial=np.inf)) < _LEAST_EFFECTIVE:
        warnings.warn(
            f"the effective sample size is only {least:.0f}, so the error rate and its "
            "standard error may both be far too small; use more runs",
            stacklevel=2,
        )
    return RareError(*(x.reshape(instance_set.shape) for x in (rate, error, effective, cut_off)))


class _Draws(NamedTuple):
    """Runs as (proposal, run, ...)."""

    erred: Any
    status: Any
    pulls: Any
    surpluses: Any  # each arm's rewards less its true mean, summed


def _estimate(key: Array, task: Task, each: int, tile_width: int | None) -> tuple[float, ...]:
    """The fields of `RareError` on one instance, and the number of wrong answers."""
    proposals = Proposals.of(task)
    random = generator(stream(key, "pilot"))
    batch, _ = RunRange.checked(key, task, each * _SIZE, 0, tile_width)

    def draw(mixture: np.ndarray, part: int) -> tuple[_Draws, np.ndarray]:
        numbers = np.arange(part * _SIZE, (part + 1) * _SIZE, dtype=np.uint32)
        own = dataclasses.replace(batch, keys=instance_keys(key, numbers), runs=each)
        draws = jax.device_get(_draw(task, mixture, own))
        require_intact((draws.status != INVALID).all(), task.rule.name)
        pairs = zip(draws.pulls, draws.surpluses, strict=True)
        return draws, np.array([proposals.weights(mixture, *pair) for pair in pairs])

    mixture = np.tile(proposals.means, (_SIZE, 1))
    if len(proposals.wrong):
        # Errors come before the run would otherwise have stopped.
        latest = np.quantile(draw(mixture, 0)[0].pulls.sum(-1), 0.99)
        size = len(proposals.means)
        times = np.geomspace(size / 2, 2 * max(latest, size), _CLOSEST)
        levels = heights(task, np.maximum(times, size))[0, 0]
        closest = proposals.closest(times, np.clip(levels, 0, 1000))
        mixture[_TRUE:] = np.resize(closest, mixture[_TRUE:].shape)
        for part in range(1, _PILOTS):
            draws, weights = draw(mixture, part)
            # The root spreads the picks, so that a single heavy run does not take them all.
            chances = np.sqrt(weights[draws.erred])
            if chances.sum() > 0:
                picks = random.choice(len(chances), _LEARNED, p=chances / chances.sum())
                picked = (field[draws.erred][picks] for field in (draws.pulls, draws.surpluses))
                mixture[-_LEARNED:] = proposals.estimated(*picked)

    parts = (draw(mixture, part) for part in range(_PILOTS, _PARTS))
    errors, cut_off = np.concatenate(
        [[w * d.erred, w * (d.status == CUT_OFF)] for d, w in parts], 2
    )
    # Scaled, so that the squares of tiny weights do not underflow.
    unit = errors.max() or 1.0
    scaled = errors / unit
    # Each proposal has a fixed number of runs, so only the variance within them counts.
    error = np.sqrt(scaled.var(1, ddof=1).mean() / scaled.size)
    effective = scaled.sum() ** 2 / max((scaled**2).sum(), 1)
    return errors.mean(), unit * error, effective, cut_off.mean(), len(proposals.wrong)


class _SurplusRecorder(NamedTuple):
    stopping: Any
    drawn_means: Array
    true_means: Array

    def start(self) -> tuple[Outcome, Array]:
        return self.stopping.start(), jnp.zeros_like(self.true_means)

    def observe(self, record: tuple[Outcome, Array], block: Block) -> tuple[Outcome, Array]:
        outcome, family = self.stopping.observe(record[0], block), self.stopping.problem.family

        def surplus(arm: Array, noise: Any) -> Array:
            return reward_from(family, self.drawn_means, arm, noise) - self.true_means[arm]

        arms = jnp.where(block.times < outcome.pulls.sum(dtype=jnp.int32), block.arms, -1)
        hits = arms[:, None] == jnp.arange(len(self.true_means), dtype=jnp.int32)[None, :]
        surpluses = jax.vmap(surplus)(block.arms, block.noise)
        return outcome, record[1] + jnp.where(hits, surpluses[:, None], 0).sum(0)

    def finished(self, record: tuple[Outcome, Array]) -> Array:
        return self.stopping.finished(record[0])


def _tilted(plain: RunSetup, task: Task, means: Array) -> RunSetup:
    recorder = _SurplusRecorder(plain.recorder, means, plain.means)
    return plain._replace(means=means, recorder=recorder)


@simulation
def _draw(task: Task, means: Array, batch: RunRange) -> _Draws:
    """On one instance whose rewards are drawn with other means, a row for each proposal."""
    outcome, surpluses = batch.simulate(task.pull_by_pull(), AddedRecorder(_tilted, means, 0))
    status, answer, pulls = (field[:, :, 0] for field in outcome)
    is_correct = jax.vmap(jax.vmap(task.is_correct))
    return _Draws((status == STOPPED) & ~is_correct(answer), status, pulls, surpluses)
