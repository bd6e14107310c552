"""Stores of formats 1 to 3 do not record their defaults. They go on under those that made them."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxbandits.goals.built_in import BuiltIn
from jaxbandits.goals.pieces import Swaps
from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.models.linear.costings import Rivals
from jaxbandits.rules.strategy import Strategy
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.defaults import glr_threshold
from jaxbandits.stopping.e_values.e_value import EValue, martingales_of
from jaxbandits.stopping.thresholds import UnionBound
from jaxbandits.sweeps.identity.description import describe


def _former_threshold(task: Task) -> Any:
    problem, goal = task.bandit.problem, task.goal
    if task.strategy.use in ("intervals", "racing"):
        return UnionBound()
    plain = problem.costing(goal) in (ArmSwaps, Rivals) and not goal.lowest
    plain = plain and not getattr(problem, "noise_differs", False)
    lacking = problem.family.lacks_tilts(of_swaps=goal.piece_form is Swaps)
    served = martingales_of(problem).dimension or (problem.has_independent_arms and not lacking)
    if plain or not isinstance(goal, BuiltIn) or not served:
        return glr_threshold(problem)
    return EValue()


def former_task(check: Callable[[Strategy], Task], strategy: Strategy) -> Task:
    task = check(strategy)
    if strategy.threshold is None and not strategy.statistic and task.strategy.reads_threshold:
        return check(dataclasses.replace(strategy, threshold=_former_threshold(task)))
    counted = task.bandit.problem.has_independent_arms and not isinstance(task.goal, BuiltIn)
    if counted and isinstance(strategy.threshold, EValue):
        raise ValueError(
            "this store was made when EValue took a goal's count of pieces on trust, which it no "
            "longer does. jb.sweeps.load gives its runs; make new ones in another store"
        )
    return task


def former_descriptions(
    strategies: dict[str, Strategy], tasks: dict[tuple[str, int], Task], stored: dict[str, Any]
) -> dict[str, Any]:
    """Of algorithms that now name what a store left to default, from a task of each form."""
    return {
        name: describe(dataclasses.replace(strategy, threshold=None))
        for name, strategy in strategies.items()
        if name in stored["algorithms"]
        and "threshold" not in stored["algorithms"][name]
        and all(
            describe(_former_threshold(task)) == describe(strategy.threshold)
            for (algorithm, _), task in tasks.items()
            if algorithm == name
        )
    }
