"""The recorder behind `tune_rule`: each run's loss, and the sums that make its gradient.

A pull's *score* is the gradient of the log of its chance. The gradient of the mean loss is the mean
of Σ score · (loss − baseline), for any baseline that the pull cannot affect. Ours is linear in a
few *signs* of the state before it, so a run keeps only Σ score · sign, whatever its length.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.tracing.pytrees import pytree, static, unstack
from jaxbandits.rules.randomized import RandomizedRule, checked_logits, drawn_arm
from jaxbandits.rules.state import State
from jaxbandits.simulation.batch import AddedRecorder, RunRange, simulation
from jaxbandits.simulation.play import Block, RunSetup
from jaxbandits.simulation.task import NO_KEY, Task
from jaxbandits.tuning.trials.common_rewards import OnCommonRewards
from jaxbandits.tuning.trials.losses import Verdict

_MOST_SIGNS = 3


@pytree
class Measures:
    """Of each run. The first sign is 1."""

    loss: Any
    wrong: Any
    cut_off: Any
    scores: Any  # Σ sign · score over the pulls, (signs, weights)
    moments: Any  # Σ sign · sign, (signs, signs)
    valid: Any  # one flag for all runs


class _Sums(NamedTuple):
    record: Any  # that of the task's own recorder
    verdict: Verdict
    scores: list[Array]
    moments: Array


@pytree
class Trial:
    """An aim's task, with the scores of the rule's fields `names`, if there are any."""

    aim: Any
    names: tuple[str, ...] = static()

    most_tiles = 32

    @property
    def weights(self) -> list[Any]:
        return [getattr(self.aim.task.rule, name) for name in self.names]

    @property
    def bytes_per_run(self) -> int:
        return 4 * _MOST_SIGNS * (4 + sum(map(np.size, jax.tree.leaves(self.weights))))

    def added_to(self, plain: RunSetup) -> RunSetup:
        player = _Scorer(OnCommonRewards.of(plain), plain.player, self)
        signs, scores = jax.eval_shape(player.assess, plain.state, jax.random.key(0))[1]
        blank = [jnp.zeros((*signs.shape, *x.shape), signs.dtype) for x in scores]
        moments = jnp.zeros(signs.shape * 2, signs.dtype)
        recorder = _Recorder(plain.recorder, self.aim, blank, moments)
        looks = None if self.names else plain.looks  # every pull has a score
        return plain._replace(player=player, recorder=recorder, looks=looks)

    def rule_with(self, weights: list[Any]) -> Any:
        fields = dict(zip(self.names, weights, strict=True))
        return dataclasses.replace(self.aim.task.rule, **fields)

    def require_whole_scores(self) -> None:
        """Refuses weights that act other than through `logits`, where no score would see them."""
        rule, task = self.aim.task.rule, self.aim.task
        if type(rule).select is not RandomizedRule.select:
            raise ValueError(f"{rule.name} must leave select to RandomizedRule, and write logits")
        if rule.instance_axes() is not None:
            raise ValueError(f"{rule.name} must have the same weights on every instance")
        task = unstack(task, 0, task.axes())

        def elsewhere(weights: list[Any], task: Task) -> Any:
            own, state = self.rule_with(weights), task.instance(NO_KEY).state
            said = self.aim.own_say(own, state, jax.random.key(0))
            return own.start(state), own.observe(state, state.time, state.totals[0]), said

        if _reads_first(elsewhere, self.weights, task):
            raise ValueError(
                f"{rule.name} reads one of {list(self.names)} in start, observe, assess or "
                "recommendation, so the gradient would be wrong; learn what only logits reads"
            )


def _reads_first(function: Callable[..., Any], first: Any, *others: Any) -> bool:
    program = jax.make_jaxpr(function)(first, *others).jaxpr
    read = {id(x) for step in program.eqns for x in step.invars} | set(map(id, program.outvars))
    return any(id(x) in read for x in program.invars[: len(jax.tree.leaves(first))])


class _Scorer(NamedTuple):
    rule: OnCommonRewards
    player: Any
    trial: Trial

    def running_fit(self, state: State) -> Any:
        return self.player.running_fit(state)

    def assess(self, state: State, key: Array) -> Any:
        trial, assessment = self.trial, self.player.assess(state, key)
        if not trial.names:
            return assessment, (jnp.zeros(0, state.dtype), [])
        # `select` asks for the same logits and arm, which the batching then computes once.
        logits, pull_back = jax.vjp(
            lambda weights: checked_logits(trial.rule_with(weights), state), trial.weights
        )
        pulled = jnp.arange(state.num_arms, dtype=jnp.int32) == drawn_arm(logits, key)
        scores = jax.tree.leaves(pull_back(pulled.astype(state.dtype) - jax.nn.softmax(logits)))
        signs = jnp.array([1, *trial.aim.signs(state, assessment)], state.dtype)
        return assessment, (signs, [score.ravel() for score in scores])


class _Recorder(NamedTuple):
    recorder: Any
    aim: Any
    no_scores: list[Array]
    no_moments: Array

    def start(self) -> _Sums:
        record = self.recorder.start()
        return _Sums(record, self.aim.verdict(record), self.no_scores, self.no_moments)

    def observe(self, sums: _Sums, block: Block) -> _Sums:
        assessments, (signs, scores) = block.assessments
        record = self.recorder.observe(sums.record, block._replace(assessments=assessments))
        if not scores:
            return sums._replace(record=record, verdict=self.aim.verdict(record))
        made = (block.times < self.aim.made(record))[:, None]

        def added(total: Array, terms: Array) -> Array:
            return total + jnp.where(made[..., None], signs[..., None] * terms[:, None], 0).sum(0)

        totals = list(map(added, sums.scores, scores))
        return _Sums(record, self.aim.verdict(record), totals, added(sums.moments, signs))

    def finished(self, sums: _Sums) -> Array:
        return self.recorder.finished(sums.record)


@simulation
def measure(trial: Trial, batch: RunRange) -> Measures:
    def scored(plain: RunSetup, task: Task, _: None) -> RunSetup:
        return Trial(trial.aim._replace(task=task), trial.names).added_to(plain)

    sums = batch.simulate(trial.aim.task.pull_by_pull(), AddedRecorder(scored))
    scores = jnp.concatenate(sums.scores, -1) if sums.scores else sums.moments
    return Measures(*[*sums.verdict, scores, sums.moments, trial.aim.task.valid.all()])


def scored_gradients(found: Measures, *, relative: bool = False) -> np.ndarray:
    """Unbiased estimates of the gradient of each instance's mean loss, (instance, seed, weight).

    A run's baseline rests on its twins' mean loss and its own signs, with factors that are fitted
    on the other half of the seeds. With `relative`, the gradient is divided by the mean loss of the
    instance's other seeds.
    """
    loss = found.loss
    scales = np.ones(loss.shape[:2])
    if relative:
        scales /= np.maximum(_mean_of_others(loss.mean(2)), np.finfo(np.float32).tiny)
    twins = np.stack([np.ones_like(loss), _mean_of_others(loss)], -1)
    odd = np.indices(scales.shape).sum(0) % 2 == 1
    factors = np.zeros(found.scores.shape[:-1])
    for own in (odd, ~odd):
        fit = _baseline(loss[~own], twins[~own], found.moments[~own], relative)
        factors[own] = -twins[own] @ fit
    factors[..., 0] += loss
    factors *= scales[..., None, None] / loss.shape[2]
    return np.einsum("ilrs,ilrsw->ilw", factors.astype(found.scores.dtype), found.scores)


def _mean_of_others(values: np.ndarray) -> np.ndarray:
    return (values.sum(-1, keepdims=True) - values) / (values.shape[-1] - 1)


def _baseline(loss: np.ndarray, twins: np.ndarray, moments: np.ndarray, relative: bool) -> Any:
    """The B with which `twins @ B @ signs` fits a run's loss best, over all its pulls."""
    weights = 1 / (1e-30 + loss.mean(1) ** 2) if relative else np.ones(len(loss))
    weighted = weights[:, None, None] * twins
    target = np.einsum("lrp,lrs->ps", weighted * loss[..., None], moments[:, :, 0]).ravel()
    gram = np.einsum("lrp,lrq,lrst->psqt", weighted, twins, moments).reshape(len(target), -1)
    units = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    solution = np.linalg.lstsq(gram / units / units[:, None], target / units, rcond=1e-5)[0]
    return (solution / units).reshape(2, -1)
