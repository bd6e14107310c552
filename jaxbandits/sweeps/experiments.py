"""The two things that a sweep can measure, behind one interface."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.algorithms.proofs import is_proven
from jaxbandits.algorithms.strategy import Strategy, as_strategy
from jaxbandits.bounds import lai_robbins_constant
from jaxbandits.complexity.allocation import characteristic_time
from jaxbandits.numerics.checks import whole_number
from jaxbandits.problems.goals import TopM, log_inverse
from jaxbandits.problems.independent import Bandit
from jaxbandits.simulation.batch import MOST_PULLS, Batch, require_intact
from jaxbandits.simulation.identification import Task, identification_runs
from jaxbandits.simulation.regret import RegretTask, checked_times, regret_curves

# The arrays of some runs, with axes ([delta,] run, ...).
Arrays = dict[str, np.ndarray]


class Identification(NamedTuple):
    goal: Any
    delta: list[float]
    max_pulls: int
    options: dict[str, Any]

    def settings(self) -> dict[str, Any]:
        return {"goal": self.goal, "delta": self.delta, "max_pulls": self.max_pulls}

    def strategy(self, algorithm: Any) -> Strategy:
        return as_strategy(algorithm, **self.options)

    def task(self, strategy: Strategy, bandit: Any, goal: Any) -> Task:
        return Task.checked(strategy, bandit, goal, self.delta, self.max_pulls)


class Regret(NamedTuple):
    horizon: Any
    times: Any
    goal: None = None

    def settings(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "times": self.times}

    def strategy(self, algorithm: Any) -> Strategy:
        if isinstance(algorithm, Strategy):
            raise TypeError("a regret sweep never stops early, so it takes a rule, not a Strategy")
        return Strategy(algorithm)

    def task(self, strategy: Strategy, bandit: Any, goal: None) -> RegretTask:
        return RegretTask.checked(strategy.sampling, bandit, self.horizon, self.times)


Experiment = Identification | Regret


def checked_experiment(
    goal: Any, delta: Any, max_pulls: Any, horizon: Any, times: Any, **options: Any
) -> Experiment:
    if horizon is not None:
        others = {"goal": goal, "delta": delta, "max_pulls": max_pulls, **options}
        for name, value in others.items():
            if value is not None:
                raise ValueError(f"horizon makes this a regret sweep, which takes no {name}")
        kept = checked_times(horizon, times).tolist()
        return Regret(kept[-1], kept)
    if goal is None or delta is None or times is not None:
        raise ValueError("give goal and delta to identify, or horizon (and times) for regret")
    log_inverse(delta, np.float64)
    deltas = np.asarray(delta, np.float64).ravel().tolist()
    if len(set(deltas)) < len(deltas):
        raise ValueError("delta must hold each value once")
    max_pulls = 1_000_000 if max_pulls is None else max_pulls
    return Identification(
        goal, deltas, whole_number("max_pulls", max_pulls, most=MOST_PULLS), options
    )


def simulate(task: Task | RegretTask, batch: Batch, code: Any, name: str) -> Arrays:
    """The runs that the batch wants. One that could not be made is an error."""

    def wanted(array: Any) -> np.ndarray:
        return np.asarray(array)[: batch.wanted].copy()

    if isinstance(task, RegretTask):
        curves, _ = regret_curves(task, batch, code=code)
        arrays = {"regret": wanted(curves.regret), "pulls": wanted(curves.pulls)}
        require_intact(np.all(~np.isnan(arrays["regret"])), name)
        return arrays
    fields = vars(identification_runs(task, batch, code=code))
    proven = np.asarray(fields.pop("proven"))
    arrays = {field: wanted(array).swapaxes(0, 1) for field, array in fields.items()}
    require_intact(np.all(arrays["stopping_time"] >= 0), name)
    return arrays | {"proven": proven}


def hardness(task: Task | RegretTask) -> float:
    """The constant of the asymptotic lower bound, or NaN where none is known."""
    with own_precision(task.bandit):
        if isinstance(task, RegretTask):
            known = isinstance(task.bandit, Bandit)
            return float(lai_robbins_constant(task.bandit)) if known else math.nan
        if isinstance(task.goal, TopM) and task.goal.m > 1 and task.goal.epsilon > 0:
            return math.nan  # the solver's time is only an upper bound on T
        return float(characteristic_time(task.bandit, task.goal))


def proven(task: Task | RegretTask) -> bool:
    return isinstance(task, Task) and bool(is_proven(task.strategy, task.bandit, task.goal))


def own_precision(bandit: Any) -> Any:
    """The context in which to compute on a cell's bandit, which may be wider than its sweep."""
    return jax.enable_x64(jax.tree.leaves(bandit)[0].dtype == np.float64)


def likely_pulls(task: Task | RegretTask, constant: float) -> float:
    """A rough length of a run, from its `hardness`."""
    if isinstance(task, RegretTask):
        return float(task.times[-1])
    return float(np.fmin(task.max_pulls, 4 * constant * task.log_inverse_delta.max() + 1))
