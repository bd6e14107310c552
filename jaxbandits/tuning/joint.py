"""Tuning any of a strategy's parts together."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.numerics.tracing.checks import require_choice, whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric, floats_of
from jaxbandits.rules.strategy import Algorithm, Strategy, as_strategy
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.stopping.thresholds import as_threshold
from jaxbandits.tuning.auditing import Audit, audit_of
from jaxbandits.tuning.descent.bets import learn_bets
from jaxbandits.tuning.descent.loop import Optimizer
from jaxbandits.tuning.fitting import SAMPLE, Settings, fit_level
from jaxbandits.tuning.proven import fit_proven
from jaxbandits.tuning.sampling import learn_sampler
from jaxbandits.tuning.trials.instance_set import Instances, InstanceSet, stream
from jaxbandits.tuning.trials.losses import FewPulls
from jaxbandits.tuning.trials.rule_trials import RuleTrials

_PARTS = "sampling", "stopping", "threshold"
_AUDITED = 4000


class Tuned(NamedTuple):
    """A tuned strategy, and what it did on runs that had no part in tuning it.

    Attributes:
        strategy: The `Strategy`. Unless it is proven, its threshold is `Calibrated`.
        proven: Whether a theorem bounds its chance of an error by δ, on any instance.
        audit: Its mean pulls and errors in 4,000 runs on each instance, or in all for a function.
            `audit` with more runs gives tighter bounds.
        history: The loss before each step, for each turn of a part in order.
    """

    strategy: Strategy
    proven: bool
    audit: Audit
    history: list[np.ndarray]


def tune(
    key: Array,
    strategy: Algorithm,
    instances: Instances,
    goal: Goal,
    *,
    delta: Numeric,
    learn: str | Sequence[str] | None = None,
    error: str = "worst",
    optimizer: Optimizer | None = None,
    steps: int | None = None,
    runs: int | None = None,
    rounds: int = 2,
    max_pulls: int = 100_000,
    tile_width: int | None = None,
) -> Tuned:
    """Lowers a strategy's mean pulls, by learning any of its sampler, statistic and threshold.

    A proven strategy stays proven: its `EValue` is learned as by `fit_proven`, and any other proven
    threshold is kept. The `bets` of `BlockBets` count as its sampler and as its stopping rule.

    Any other strategy is calibrated as by `fit_threshold`, which holds **on these instances only**.
    Its statistic and threshold descend together, on evidence − level at the first crossing. That
    needs evidence in nats, which grows without bound. Numbers move as they are, so write a positive
    one by its logarithm.

    The sampler is learned as by `tune_rule`, in turns with the rest, which has the last. Without a
    proof, a wrong answer costs it the pulls that a higher level would need to make up for it.

    Args:
        key, goal, max_pulls, tile_width: As in `identify`.
        strategy: A `Strategy`, or a sampling rule.
        instances, error: As `bandit` and `error` in `fit_threshold`.
        delta: One δ or several. A sampler is learned at the middle one, and bets at the smallest.
        learn: Any of "sampling", "stopping" and "threshold". None means those of the last two that
            have numbers. Without a threshold, the last is the `level` of your `StoppingRule`.
        optimizer: Any of optax's, for each turn. None is Adam, with a rate that suits the part.
        steps, runs: Those of each turn. None gives each part the default of the function named
            above, and bets 150 steps of 64 runs. `steps=0` only calibrates.
        rounds: The turns of the sampler.

    Example:
        start = jb.Strategy(rule, threshold=threshold)
        tuned = jb.tuning.tune(key, start, many, goal, delta=0.05, steps=20)
        tuned.strategy, tuned.audit.mean_stopping_time
    """
    names = [learn] if isinstance(learn, str) else learn
    for name in names or ():
        require_choice("learn", name, _PARTS)
    require_choice("error", error, ("worst", "average"))
    counts = {"steps": steps, "runs": runs}
    sizes = {x: whole_number(x, y, least=x == "runs") for x, y in counts.items() if y is not None}
    rounds, start = whole_number("rounds", rounds), as_strategy(strategy)
    study = _Study(instances, goal, delta, max_pulls, tile_width, error, optimizer, sizes)
    checked = study.checked(key, start)
    proven = all(is_proven(x.strategy, x.bandit, x.goal) for x in checked.tasks.values())
    parts = _parts(checked.first, proven, names)

    tuned, history = start, list[np.ndarray]()
    if parts and checked.first.plays_whole_blocks:
        taken = sizes.get("steps", 150), sizes.get("runs", 64)
        few = study.checked(key, start, taken[1])
        bets, losses = learn_bets(stream(key, "bets"), few, optimizer, *taken)
        tuned = dataclasses.replace(start, sampling=dataclasses.replace(start.sampling, bets=bets))
        history.append(losses)
    else:
        turns = rounds if "sampling" in parts and steps != 0 else 0
        for turn in range(turns + 1):
            own, price = stream(key, "turn", turn), 0.0
            if not proven:
                tuned, price, losses = study.with_level(own, tuned, parts)
                history.append(losses)
            elif "threshold" in parts:
                tuned, losses = study.with_e_value(own, tuned, checked.first.strategy.threshold)
                history.append(losses)
            if turn < turns:
                tuned, losses = study.with_sampler(own, tuned, price)
                history.append(losses)

    final = study.checked(key, tuned)
    audit = audit_of(final, stream(key, "tuned"), _AUDITED, pooled=error == "average")
    return Tuned(tuned, proven, audit, history)


def _parts(task: Task, proven: bool, names: Sequence[str] | None) -> tuple[str, ...]:
    """Those to learn. One that was named must have numbers to move."""
    own = task.strategy
    if not proven and not own.reads_threshold:
        raise ValueError(f"{own.test} has no proof here, and no threshold to calibrate")
    threshold = as_threshold(own.threshold)
    is_free = own.reads_threshold and (not proven or threshold.stays_proven)
    movable = {
        "sampling": own.rule,
        "stopping": own.rule if task.plays_whole_blocks else own.statistic,
        "threshold": threshold.uncalibrated if is_free else None,
    }
    able = [name for name, part in movable.items() if jax.tree.leaves(floats_of(part))]
    usual = [x for x in _PARTS[1:] if x in able]
    parts = tuple(usual if names is None else dict.fromkeys(names))
    lacking = [x for x in parts if x not in able] or ([] if parts or not proven else _PARTS[1:])
    if lacking:
        kept = " and keep its proof; use EValue(), BlockBets(bets) or fit_threshold" * proven
        raise ValueError(
            f"this strategy's {' or '.join(lacking)} has no floats that can be learned{kept}"
        )
    return parts


class _Study(NamedTuple):
    instances: Instances
    goal: Goal
    delta: Numeric
    max_pulls: int
    tile_width: int | None
    error: str
    optimizer: Optimizer | None
    sizes: dict[str, Any]  # the steps and runs, where they were given

    @property
    def middle_delta(self) -> float:
        return np.sort(np.ravel(self.delta))[(np.size(self.delta) - 1) // 2]

    def checked(self, key: Array, strategy: Strategy, sample: int = SAMPLE) -> InstanceSet:
        found = InstanceSet.checked(key, None, strategy, *self[:5], sample)
        found.first.bandit.problem.require_likelihood("tune")
        return found

    def with_level(
        self, key: Array, strategy: Strategy, parts: tuple[str, ...]
    ) -> tuple[Strategy, float, np.ndarray]:
        """Calibrated, with the price of an error in pulls."""
        base = as_threshold(strategy.threshold).uncalibrated
        plain = dataclasses.replace(strategy, threshold=base)
        settings = Settings(self.error, self.optimizer, **self.sizes)
        learn = tuple(x for x in parts if x != "sampling")
        fit, statistic, saving = fit_level(key, self.checked(key, plain), settings, learn)
        middle = np.argmax(np.ravel(self.delta) == self.middle_delta)
        pulls, errors = (
            x.reshape(-1, np.size(self.delta))[:, middle].mean()
            for x in (fit.mean_stopping_time, fit.error_rate)
        )
        stopping = statistic or strategy.stopping
        tuned = dataclasses.replace(strategy, threshold=fit.threshold, stopping=stopping)
        return tuned, saving() * pulls / max(errors, self.middle_delta / 10), fit.history

    def with_e_value(
        self, key: Array, strategy: Strategy, start: Any
    ) -> tuple[Strategy, np.ndarray]:
        options = {x: getattr(self, x) for x in ("delta", "optimizer", "max_pulls", "tile_width")}
        plain = dataclasses.replace(strategy, threshold=None)
        fit = fit_proven(key, start, plain, self.instances, self.goal, **options, **self.sizes)
        return dataclasses.replace(strategy, threshold=fit.threshold), fit.history

    def with_sampler(
        self, key: Array, strategy: Strategy, price: float
    ) -> tuple[Strategy, np.ndarray]:
        def aim(rule: Strategy, bandit: Any) -> FewPulls:
            task = Task.checked(rule, bandit, self.goal, self.middle_delta, self.max_pulls)
            costs = task.bandit.problem.costs
            spent = price * (1 if costs is None else np.mean(costs))
            return FewPulls(task, np.asarray(spent, task.log_inverse_delta.dtype))

        steps, runs = self.sizes.get("steps", 40), self.sizes.get("runs", 1024)
        trials = RuleTrials(key, strategy, self.instances, aim, runs, self.tile_width)
        return learn_sampler(key, trials, strategy, self.optimizer, steps)
