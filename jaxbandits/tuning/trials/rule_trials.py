"""The runs by which `tune_rule` tries a candidate, on given instances or on newly drawn ones."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbandits.models.checks import checked_bandit
from jaxbandits.numerics.tracing.pytrees import cast_numbers, float_dtype, given_dtype, unstack
from jaxbandits.rules.rule import SamplingRule, as_rule
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation.batch import RunRange, in_pieces, require_intact
from jaxbandits.tuning.trials.instance_set import as_stack, on_each, some_instances, stream
from jaxbandits.tuning.trials.scores import Measures, Trial, measure

# The runs of a randomised rule that share one reward seed, and are each other's baseline.
_TWINS = 8
# On a CPU. A step has few runs, and a whole tile waits for the longest of them.
_WIDEST = 96


class _TracedOnce:
    """`measure`, without tracing a user's code again at each call, since only numbers change."""

    kept: Any = None

    def compiled(self, *arguments: Any) -> Any:
        self.kept = self.kept or measure.compiled(*arguments)
        return self.kept


class RuleTrials:
    """`aim` checks a rule and a stack. Measures hold the scores of the fields in `scored`."""

    def __init__(
        self,
        key: Array,
        rule: Algorithm,
        instances: Any,
        aim: Callable[[Any, Any], Any],
        runs: int,
        tile_width: int | None,
    ) -> None:
        self.instances, self.aim, self.runs, self.tile_width = instances, aim, runs, tile_width
        self.draws = callable(instances)
        self.program: Any = _TracedOnce()
        self.scored: tuple[str, ...] = ()
        self.first = self._aims(rule, some_instances(stream(key, "instances"), instances))

    def score(self, names: tuple[str, ...]) -> None:
        for aim in self.first.values():
            Trial(aim, names).require_whole_scores()
        self.scored = names

    def allows(self, rule: SamplingRule) -> bool:
        """Whether a sampling rule's numbers pass its own checks."""
        try:
            for task in (aim.task for aim in self.first.values()):
                typed = cast_numbers(as_rule(rule), float_dtype(task.bandit))
                typed.require_support(task.bandit.problem, task.goal)
        except ValueError:
            return False
        return True

    def measured(self, key: Array, rules: list[Any]) -> list[Measures]:
        """Of each rule on the same seeds and instances, as (instance, reward seed, twin, ...)."""
        bandits = some_instances(stream(key, "instances"), self.instances)
        return [self._measured(key, self._aims(rule, bandits)) for rule in rules]

    def _aims(self, rule: Algorithm, bandits: Any) -> dict[str, Any]:
        def aim_on(bandit: Any) -> Any:
            stack = as_stack(checked_bandit(bandit, given_dtype(bandit))[0])
            stack.problem.require_likelihood("tuning a rule")
            return self.aim(rule, stack)

        return on_each(bandits, aim_on)

    def _measured(self, key: Array, aims: dict[str, Any]) -> Measures:
        count = sum(len(aim.task.bandit) for aim in aims.values())
        twins = _TWINS if self.scored else 1
        seeds, parts = max(math.ceil(self.runs / (count * twins)), 2), []
        for name, aim in aims.items():
            # The runs of an instance are twins, so each reward seed gets a copy of the instance.
            copies = np.arange(len(aim.task.bandit)).repeat(seeds)
            task = unstack(aim.task, copies, aim.task.axes())
            batch, _ = RunRange.checked(stream(key, "runs", name), task, twins, 0, self.tile_width)
            if self.tile_width is None:
                widths = min(batch.widths[0], _WIDEST), batch.widths[1]
                batch = dataclasses.replace(batch, widths=widths)
            trial = Trial(aim._replace(task=task), self.scored)
            found = in_pieces(self.program, trial, batch, "valid")
            found = jax.device_get(dataclasses.replace(found, valid=None))
            require_intact(not np.isnan(found.loss).any(), aim.task.rule.name)
            parts.append(dataclasses.replace(found, loss=found.loss.astype(np.float64)))

        def joined(*fields: np.ndarray) -> np.ndarray:
            return np.concatenate(fields).reshape(count, seeds, *fields[0].shape[1:])

        return jax.tree.map(joined, *parts)
