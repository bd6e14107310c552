"""The two things that a sweep can measure, behind one interface."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxbandits.allocation.arguments import answer_form
from jaxbandits.allocation.times import characteristic_time
from jaxbandits.bounds import lai_robbins_constant
from jaxbandits.goals import log_inverse
from jaxbandits.numerics.checks import whole_number
from jaxbandits.rules.strategy import Strategy, as_strategy
from jaxbandits.simulation.batch import MOST_PULLS, Batch, require_intact
from jaxbandits.simulation.identification import Task, identification_runs
from jaxbandits.simulation.regret import RegretTask, checked_times, regret_curves
from jaxbandits.stopping.proofs import is_proven

# The arrays of some runs, with axes ([delta,] run, ...).
Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Identification:
    goal: Any
    delta: list[float]
    max_pulls: int
    options: dict[str, Any]

    # The fewest tiles that make an efficient chunk, and the most in one. Lanes idle while a
    # chunk's last runs end, for as long as about four tiles take.
    tiles = 32, 128

    def settings(self) -> dict[str, Any]:
        return {"goal": self.goal, "delta": self.delta, "max_pulls": self.max_pulls}

    def strategy(self, algorithm: Any) -> Strategy:
        return as_strategy(algorithm, **self.options)

    def task(self, strategy: Strategy, bandit: Any, goal: Any) -> Task:
        return Task.checked(strategy, bandit, goal, self.delta, self.max_pulls)

    def simulate(self, task: Task, batch: Batch, code: Any, name: str) -> Arrays:
        """The runs that the batch wants. One that could not be made is an error."""
        fields = vars(identification_runs(task, batch, code=code))
        proven = np.asarray(fields.pop("proven"))
        arrays = {field: _wanted(array, batch).swapaxes(0, 1) for field, array in fields.items()}
        require_intact(np.all(arrays["stopping_time"] >= 0), name)
        answer = arrays["answer"].astype(np.int32)
        answer = answer.reshape(*answer.shape[:2], -1) if answer.ndim > 2 else answer
        return arrays | {"answer": answer, "proven": proven}

    def hardness(self, task: Task) -> float:
        """The constant of the asymptotic lower bound, or NaN where none is known."""
        known = task.goal.has_exact_time
        return float(characteristic_time(task.bandit, task.goal)) if known else math.nan

    def likely_pulls(self, task: Task, hardness: float) -> float:
        """A rough length of a run."""
        return float(np.fmin(self.max_pulls, 4 * hardness * task.log_inverse_delta.max() + 1))

    def proven(self, task: Task) -> bool:
        return bool(is_proven(task.strategy, task.bandit, task.goal))

    def answer_length(self, task: Task) -> int:
        """The entries of an answer, or 0 if it is a single number."""
        form = answer_form(task.bandit, task.goal)
        return form.size if form.shape else 0


@dataclasses.dataclass(frozen=True)
class Regret:
    horizon: Any
    times: Any

    goal = None
    tiles = 1, 16  # all runs end together, so no lane idles

    def settings(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "times": self.times}

    def strategy(self, algorithm: Any) -> Strategy:
        if isinstance(algorithm, Strategy):
            raise TypeError("a regret sweep never stops early, so it takes a rule, not a Strategy")
        return Strategy(algorithm)

    def task(self, strategy: Strategy, bandit: Any, goal: None) -> RegretTask:
        return RegretTask.checked(strategy.sampling, bandit, self.horizon, self.times)

    def simulate(self, task: RegretTask, batch: Batch, code: Any, name: str) -> Arrays:
        curves = regret_curves(task, batch, code=code)
        arrays = {"regret": _wanted(curves.regret, batch), "pulls": _wanted(curves.pulls, batch)}
        require_intact(np.all(~np.isnan(arrays["regret"])), name)
        return arrays

    def hardness(self, task: RegretTask) -> float:
        known = task.bandit.has_independent_arms
        return float(lai_robbins_constant(task.bandit)) if known else math.nan

    def likely_pulls(self, task: RegretTask, hardness: float) -> float:
        return float(self.horizon)

    def proven(self, task: RegretTask) -> bool:
        return False

    def answer_length(self, task: RegretTask) -> int:
        return 0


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


def _wanted(array: Any, batch: Batch) -> np.ndarray:
    return np.asarray(array)[: batch.jobs.count].copy()


def own_precision(bandit: Any) -> Any:
    """The context in which to compute on a cell's bandit, which may be wider than its sweep."""
    return jax.enable_x64(jax.tree.leaves(bandit)[0].dtype == np.float64)
