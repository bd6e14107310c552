"""Tuning a sampling rule over a family of instances."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.checks import (
    require_choice,
    require_finite,
    require_number,
    require_positive,
    require_scalar,
    whole_number,
)
from jaxbandits.numerics.tracing.pytrees import Numeric, cast_numbers
from jaxbandits.rules.randomized import RandomizedRule
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.rules.strategy import Strategy
from jaxbandits.simulation.exploration import budget_task
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.thresholds import AnyThreshold
from jaxbandits.tuning.descent.loop import Optimizer, checked_optimizer
from jaxbandits.tuning.descent.perturbation import (
    fields_at,
    follow_slopes,
    learn_constants,
    require_fields,
    tunable_fields,
)
from jaxbandits.tuning.trials.instance_set import require_concrete, stream
from jaxbandits.tuning.trials.losses import FewErrors, FewPulls
from jaxbandits.tuning.trials.rule_trials import RuleTrials
from jaxbandits.tuning.trials.scores import Measures, scored_gradients

# Adam's default rates: on weights, and on the logarithms of constants.
_WEIGHT_RATE, _CONSTANT_RATE = 0.05, 0.4
# The last comparison has the runs of this many steps.
_COMPARISONS = 8
_MAX_PULLS = 100_000


class RuleFit(NamedTuple):
    """A tuned rule beside its start, on seeds and drawn instances that had no part in the descent.

    The loss is the mean pulls, or spending if arms have costs. At a budget it is the error rate.

    Attributes:
        rule: The rule or `Strategy` after the last step, even if that is the worse of the two.
        loss: Its loss.
        initial_loss: That of the starting rule, on the same seeds and instances.
        standard_error: That of their difference: over the instances if a function drew them, and
            otherwise over the runs.
        error_rate: The share of the tuned rule's runs that gave a wrong answer.
        cut_off: The share of them that reached `max_pulls`.
        history: The loss at each step, or around its constants.
    """

    rule: Any
    loss: float
    initial_loss: float
    standard_error: float
    error_rate: float
    cut_off: float
    history: np.ndarray


def tune_rule(
    key: Array,
    rule: Any,
    instances: Any,
    goal: Goal,
    *,
    delta: float | None = None,
    budget: int | None = None,
    threshold: Any = None,
    learn: str | Sequence[str] | None = None,
    relative: bool = False,
    optimizer: Optimizer | None = None,
    steps: int = 40,
    runs: int = 1024,
    spread: float = 0.5,
    max_pulls: int | None = None,
    tile_width: int | None = None,
) -> RuleFit:
    """Lowers a sampling rule's mean pulls at `delta`, or its error at `budget`, by gradient.

    A `RandomizedRule` may have hundreds of real weights, whose gradient comes from the chances of
    its pulls. Any other rule may have a few positive constants, which move on a log scale as in
    `tune_policy`. A proven threshold stays proven, whatever the rule becomes.

    For weights the gradient is Σ ∇ln(chance of the pull) × (loss − baseline), which is unbiased.
    Runs that are compared get the same n-th reward from each arm. A run's baseline is linear in the
    mean loss of seven such twins, and in its own pulls and evidence so far, with factors fitted on
    other runs. Weights that `start`, `observe`, `assess` or `recommendation` read are refused.

    For constants it comes from two pairs of opposite normal perturbations, and so is that of the
    loss smoothed by `spread`. Values that the rule refuses are drawn back.

    A low `max_pulls` rewards giving up on hard runs, so it warns if the tuned rule is ever cut off.
    Noise grows with the length of a run: learn weights where runs are short, and raise `runs` if
    the loss does not fall. Errors much rarer than 1/`runs` give no gradient.

    Args:
        rule: A sampling rule or, with `delta`, a `Strategy`.
        instances: As `bandit` in `audit`. A function gives 64 new instances at each step.
        key, goal, delta, threshold, tile_width: As in `identify`, for one δ.
        budget: In place of `delta`, the pulls of each run, as in `explore`.
        learn: The names of the fields to learn. None means all that hold floats.
        relative: Whether 1% fewer pulls counts the same on every instance. Otherwise the hardest
            instances weigh most, as they do in the mean.
        optimizer, steps: Any of optax's, and its steps. None is Adam, with a rate that decays to 0.
        runs: The runs of each candidate, shared among the instances. A step tries one set of
            weights, with at least 16 runs on each instance, or four of constants, with 2.
        spread: The standard deviation of the logarithms of the constants that a step tries.
        max_pulls: Where a run is cut off, and then counts as that long. None means 100,000.

    Example:
        fit = jb.tuning.tune_rule(key, jb.UCBE(0.1), many, goal, budget=30, steps=10)
        fit.rule.exploration, fit.initial_loss, fit.loss
    """
    require_concrete(key, rule, instances, goal, delta, budget, threshold)
    require_choice("relative", relative, (True, False))
    require_number("spread", spread)
    steps, runs = whole_number("steps", steps), whole_number("runs", runs)
    aim = _aim(goal, delta, budget, threshold, max_pulls, relative)
    trials = RuleTrials(stream(key, "rule", 0), rule, instances, aim, runs, tile_width)
    tuned, history = learn_sampler(key, trials, rule, optimizer, steps, learn, relative, spread)
    return _compared(stream(key, "rule audit"), trials, rule, tuned, history)


def learn_sampler(
    key: Array,
    trials: RuleTrials,
    rule: Any,
    optimizer: Optimizer | None,
    steps: int,
    learn: str | Sequence[str] | None = None,
    relative: bool = False,
    spread: float = 0.5,
) -> tuple[Any, np.ndarray]:
    """The rule or strategy after the last step, and the loss at each."""
    start = _start(_sampler(rule), learn)
    scored = isinstance(_sampler(rule), RandomizedRule)
    optimizer = checked_optimizer(optimizer, _WEIGHT_RATE if scored else _CONSTANT_RATE, steps)

    def rule_at(point: np.ndarray) -> Any:
        tuned = dataclasses.replace(_sampler(rule), **fields_at(point, start, list(start)))
        return dataclasses.replace(rule, sampling=tuned) if isinstance(rule, Strategy) else tuned

    def allows(point: np.ndarray) -> bool:
        return trials.allows(_sampler(rule_at(point)))

    if scored:
        trials.score(tuple(start))
        estimate = functools.partial(_scored_slopes, stream(key, "rule"), trials, rule_at, relative)
        path, history = follow_slopes(estimate, start, optimizer, steps)
    else:
        for name, value in start.items():
            for leaf in jax.tree.leaves(value):
                require_positive(f"{name}, which is learned on a log scale,", leaf)
        losses_at = functools.partial(_losses, trials, rule_at, relative)
        path, history = learn_constants(
            stream(key, "rule"), losses_at, start, optimizer, steps, spread, allows
        )
    return rule_at(path[-1]), history


def _aim(
    goal: Goal,
    delta: Numeric,
    budget: Any,
    threshold: AnyThreshold,
    max_pulls: Numeric,
    relative: bool,
) -> Callable[[Any, Any], Any]:
    """What checks a rule and some bandits, and gives their aim."""
    if (delta is None) == (budget is None):
        raise ValueError("give either delta=, for few pulls, or budget=, for few errors")
    if budget is not None:
        if threshold is not None or max_pulls is not None or relative:
            raise ValueError("threshold, max_pulls and relative go with delta, not with a budget")
        return lambda rule, bandit: FewErrors(budget_task(rule, bandit, goal, budget, [budget]))
    require_scalar("delta", delta)
    most = _MAX_PULLS if max_pulls is None else max_pulls
    return lambda rule, bandit: FewPulls(
        Task.checked(rule, bandit, goal, delta, most, threshold=threshold)
    )


def _sampler(rule: SamplingRule) -> Any:
    return rule.sampling if isinstance(rule, Strategy) else rule


def _start(rule: SamplingRule, learn: str | Sequence[str] | None) -> dict[str, Any]:
    """The fields to learn, with their values now."""
    typed = cast_numbers(rule, np.float64)

    def holds_floats(name: str) -> bool:
        leaves = jax.tree.leaves(getattr(typed, name))
        return bool(leaves) and all(getattr(x, "dtype", None) == np.float64 for x in leaves)

    names = [learn] if isinstance(learn, str) else learn
    if names is None and not (names := list(filter(holds_floats, tunable_fields(rule)))):
        raise ValueError(
            f"{type(rule).__name__} has no field that holds floats, so nothing to learn"
        )
    require_fields(rule, names)
    for name in names:
        if not holds_floats(name):
            raise ValueError(
                f"{name} must hold floats to start from, got {getattr(rule, name)!r:.60}"
            )
        for leaf in jax.tree.leaves(getattr(typed, name)):
            require_finite(name, leaf)
    return {name: getattr(typed, name) for name in names}


def _scored_slopes(
    key: Array, trials: RuleTrials, rule_at: Any, relative: bool, step: int, point: np.ndarray
) -> tuple[float, np.ndarray]:
    (found,) = trials.measured(stream(key, step), [rule_at(point)])
    _require_some_stop(found)
    loss = float(found.loss.mean())
    slopes = scored_gradients(found, relative=relative).mean((0, 1), np.float64)
    return loss, slopes if relative else slopes / (loss or 1)


def _losses(
    trials: RuleTrials, rule_at: Any, relative: bool, key: Array, points: np.ndarray
) -> np.ndarray:
    """At each point, on the same seeds and instances."""
    found = trials.measured(key, list(map(rule_at, points)))
    _require_some_stop(*found)
    means = np.array([own.loss.mean((1, 2)) for own in found])
    if relative:
        means *= means.mean() / np.where(means.any(0), means.mean(0), 1)
    return means.mean(1)


def _require_some_stop(*found: Measures) -> None:
    if all(own.cut_off.all() for own in found):
        raise ValueError(
            "every run of a step was cut off, which leaves no gradient; raise max_pulls, start "
            "from a rule that explores more, or lower the optimizer's learning rate"
        )


def _compared(
    key: Array, trials: RuleTrials, start: Any, tuned: Any, history: np.ndarray
) -> RuleFit:
    parts = []
    for number in range(_COMPARISONS):
        old, new = trials.measured(stream(key, number), [start, tuned])
        parts.append((old.loss, new.loss, new.wrong, new.cut_off))
    before, after, wrong, cut_off = np.concatenate(parts, 1 if trials.draws else 2)
    change = (after - before).mean(2)
    if trials.draws:
        variance = change.mean(1).var(ddof=1) / len(change)
    else:
        variance = change.var(1, ddof=1).mean() / change.size
    if count := int(cut_off.sum()):
        warnings.warn(
            f"{count:,} of {cut_off.size:,} runs of the tuned rule were cut off, so the "
            "loss understates its pulls, and it may have learned to give up on hard runs; raise "
            "max_pulls",
            stacklevel=3,
        )
    loss, initial, error_rate, share = (float(x.mean()) for x in (after, before, wrong, cut_off))
    return RuleFit(tuned, loss, initial, math.sqrt(variance), error_rate, share, history)
