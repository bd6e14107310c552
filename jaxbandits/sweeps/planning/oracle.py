"""Rules that play differently on each instance of a sweep: the oracle, and any with rows."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandits.allocation.times import optimal_allocation
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree, unstack
from jaxbandits.rules.identification.fixed import FixedAllocation
from jaxbandits.rules.rule import SamplingRule, as_rule
from jaxbandits.rules.strategy import Strategy
from jaxbandits.sweeps.planning.instance_groups import in_stacks, members


@pytree
class Oracle(SamplingRule):
    """A baseline for `jb.sweep`: `FixedAllocation` with the weights of `optimal_allocation`.

    They are solved for each instance, and for each goal of the grid. It stops as any other rule
    does, so it shows what learning the weights costs. It is not a lower bound: at a moderate δ,
    a rule that adapts to its rewards can stop sooner. Its weights are not those for a fixed budget.
    """

    needs_goal = True

    def check(self, problem: Any, goal: Goal) -> Valid:
        raise ValueError(
            "Oracle needs the true instance, which only jb.sweep gives it; elsewhere use "
            "jb.FixedAllocation(jb.optimal_allocation(bandit, goal).weights)"
        )


def differs_by_instance(strategy: Strategy) -> bool:
    rule = as_rule(strategy.sampling)
    return isinstance(rule, Oracle) or rule.instance_axes() is not None


def require_rows_match(strategy: Strategy, given: Sequence[Any]) -> None:
    """Rows are known only by their places, so they suit one of the bandits `given` at most."""
    rule = as_rule(strategy.sampling)
    if rule.instance_axes() is not None and len(given) > 1:
        raise ValueError(
            f"{rule.name} has a row for each instance, so the instances must be one stack; "
            "jb.sweeps.Oracle() plays the optimal weights of any"
        )
    rule.require_stack(given[0].batch_shape)


def playing_on(
    strategy: Strategy, bandit: BaseBandit, goal: Goal, names: Sequence[str], places: Sequence[int]
) -> Strategy:
    """The strategy for a checked bandit or stack, with these names and places in the sweep."""
    rule, is_stack = as_rule(strategy.sampling), bool(bandit.batch_shape)
    if isinstance(rule, Oracle) and goal is not None:
        weights = _optimal_weights(list(members(bandit)) if is_stack else [bandit], goal, names)
        fixed = FixedAllocation(weights if is_stack else weights[0])
        return dataclasses.replace(strategy, sampling=fixed)
    if (axes := rule.instance_axes()) is None:
        return strategy
    rows = unstack(rule, np.array(places) if is_stack else places[0], axes)
    return dataclasses.replace(strategy, sampling=rows)


def _optimal_weights(bandits: list[Any], goal: Goal, names: Sequence[str]) -> np.ndarray:
    best = in_stacks(lambda stack: optimal_allocation(stack, goal), bandits, goal, cores=1)
    if len(unsure := np.flatnonzero(~best.converged)):
        warnings.warn(
            f"the oracle's weights may not be optimal on {len(unsure)} instance(s), where the "
            f"solver did not converge: its gap is {best.gap[unsure[0]]:.2g} on "
            f"{names[unsure[0]]!r}",
            stacklevel=2,
        )
    return best.weights
