"""The three things that a sweep can measure, behind one interface."""

import dataclasses
from typing import Any

import numpy as np

from jaxbandits.allocation.arguments import blank_answer
from jaxbandits.allocation.times import characteristic_time
from jaxbandits.bounds import lai_robbins_constant
from jaxbandits.goals import Goal, log_inverse
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.checks import whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.strategy import Algorithm, Strategy, as_strategy
from jaxbandits.simulation.batch import MOST_PULLS, RunRange
from jaxbandits.simulation.exploration import budget_task, explorations
from jaxbandits.simulation.feedback import checked_batch_size
from jaxbandits.simulation.identification import identification_runs
from jaxbandits.simulation.regret import regret_curves, regret_task
from jaxbandits.simulation.task import NEVER_STOPS, Task, checked_times
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.sweeps.planning.instance_groups import in_stacks

# The arrays of some runs, with axes (cell, [delta,] run, ...).
Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Identification:
    goal: Any
    delta: list[float]
    max_pulls: int
    options: dict[str, Any]
    batch: int

    # The fewest tiles that make an efficient chunk, given the lanes that idle at its end.
    efficient_tiles = 32
    stops = True

    @property
    def most_pulls(self) -> int:
        return self.max_pulls

    def settings(self) -> dict[str, Any]:
        return {"goal": self.goal, "delta": self.delta, "max_pulls": self.max_pulls}

    def strategy(self, algorithm: Algorithm) -> Strategy:
        return as_strategy(algorithm, **self.options)

    def task(self, strategy: Strategy, bandit: BaseBandit, goal: Goal) -> Task:
        return Task.checked(strategy, bandit, goal, self.delta, self.max_pulls, self.batch)

    def simulate(self, task: Task, batch: RunRange, code: object) -> tuple[Arrays, Any]:
        """The runs of a chunk, and for each cell whether all of its runs could be made."""
        fields = dict(vars(identification_runs(task, batch, code=code)))
        del fields["proven"], fields["test"]
        arrays = {name: _wanted(x, batch).swapaxes(1, 2) for name, x in fields.items()}
        arrays["answer"] = _in_a_row(arrays["answer"])
        return arrays, (arrays["stopping_time"] >= 0).all((1, 2))

    def hardness(self, tasks: list[Task], cores: int) -> np.ndarray:
        """The constants of the asymptotic lower bound for one goal, or NaN where none is known."""
        goal, bandits = tasks[0].goal, [task.bandit for task in tasks]
        try:
            bandits[0].problem.require_likelihood("a time")
        except ValueError:
            return np.full(len(tasks), np.nan)
        return in_stacks(lambda stack: characteristic_time(stack, goal), bandits, goal, cores)

    def likely_pulls(self, hardness: Any) -> Any:
        """A rough length of a run."""
        return np.fmin(self.max_pulls, 1 - 4 * hardness * np.log(min(self.delta)))

    def proven(self, tasks: list[Task]) -> list[bool]:
        """For tasks that differ only in the numbers of their bandits."""
        flags = (is_proven(task.strategy, task.bandit, task.goal) for task in tasks)
        # A plain flag was found without looking at any number.
        first = next(flags)
        return [first] * len(tasks) if type(first) is bool else [*map(bool, (first, *flags))]


@dataclasses.dataclass(frozen=True)
class _OfFixedLength:
    """Runs that are looked at at some `times`, and all end at the last."""

    goal: Any
    times: list[int]
    batch: int

    efficient_tiles = 1  # all runs end together, so no lane idles
    stops = False

    @property
    def most_pulls(self) -> int:
        return self.times[-1]

    def strategy(self, algorithm: Algorithm) -> Strategy:
        if isinstance(algorithm, Strategy):
            raise TypeError(NEVER_STOPS)
        return Strategy(algorithm)

    def likely_pulls(self, hardness: Any) -> Any:
        return np.full(np.shape(hardness), float(self.most_pulls))

    def proven(self, tasks: list[Task]) -> list[bool]:
        return [False] * len(tasks)


class Regret(_OfFixedLength):
    def settings(self) -> dict[str, Any]:
        return {"horizon": self.most_pulls, "times": self.times}

    def task(self, strategy: Strategy, bandit: BaseBandit, goal: None) -> Task:
        return regret_task(strategy.sampling, bandit, self.most_pulls, self.times, self.batch)

    def simulate(self, task: Task, batch: RunRange, code: object) -> tuple[Arrays, Any]:
        curves = regret_curves(task, batch, code=code)
        arrays = {"regret": _wanted(curves.regret, batch), "pulls": _wanted(curves.pulls, batch)}
        return arrays, ~np.isnan(arrays["regret"]).any((1, 2))

    def hardness(self, tasks: list[Task], cores: int) -> np.ndarray:
        try:
            tasks[0].bandit.require_regret_bound()
        except (TypeError, ValueError):
            return np.full(len(tasks), np.nan)
        return in_stacks(lai_robbins_constant, [task.bandit for task in tasks], None, cores)


class FixedBudget(_OfFixedLength):
    def settings(self) -> dict[str, Any]:
        return {"goal": self.goal, "budget": self.most_pulls, "times": self.times}

    def task(self, strategy: Strategy, bandit: BaseBandit, goal: Goal) -> Task:
        return budget_task(strategy.sampling, bandit, goal, self.most_pulls, self.times, self.batch)

    def simulate(self, task: Task, batch: RunRange, code: object) -> tuple[Arrays, Any]:
        fields = vars(explorations(task, batch, code=code))
        arrays = {name: _wanted(fields[name], batch) for name in fields if name != "times"}
        arrays["answer"] = _in_a_row(arrays["answer"])
        return arrays, ~np.isnan(arrays["simple_regret"]).any((1, 2))

    def hardness(self, tasks: list[Task], cores: int) -> np.ndarray:
        return np.full(len(tasks), np.nan)


Experiment = Identification | Regret | FixedBudget


def checked_experiment(
    goal: Any,
    delta: Numeric,
    max_pulls: Numeric,
    horizon: Any,
    budget: Any,
    times: Numeric,
    batch: Any,
    **options: Any,
) -> Experiment:
    batch = int(checked_batch_size(batch) or 1)
    stopping = {"delta": delta, "max_pulls": max_pulls, **options}
    if horizon is not None:
        _refuse({"goal": goal, "budget": budget, **stopping}, "horizon makes this a regret sweep")
        return Regret(None, checked_times(horizon, times).tolist(), batch)
    if budget is not None and goal is not None:
        _refuse(stopping, "budget makes this a fixed-budget sweep")
        return FixedBudget(goal, checked_times(budget, times, "budget").tolist(), batch)
    if goal is None or delta is None or times is not None:
        raise ValueError(
            "give goal and delta to identify, goal and budget (and times) for the error at a "
            "budget, or horizon (and times) for regret"
        )
    log_inverse(delta, np.float64)
    deltas = np.asarray(delta, np.float64).ravel().tolist()
    if len(set(deltas)) < len(deltas):
        raise ValueError("delta must hold each value once")
    max_pulls = 1_000_000 if max_pulls is None else max_pulls
    max_pulls = whole_number("max_pulls", max_pulls, most=MOST_PULLS)
    return Identification(goal, deltas, max_pulls, options, batch)


def _refuse(arguments: dict[str, Any], reason: str) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{reason}, which takes no {name}")


def answer_length(task: Task) -> int:
    """The entries of an answer, or 0 if it is a single number or there is none."""
    form = blank_answer(task.bandit, task.goal) if task.goal is not None else np.zeros(())
    return form.size if form.shape else 0


def _in_a_row(answers: np.ndarray) -> np.ndarray:
    """With at most one axis after those of the cell, the run, and δ or the time."""
    answers = answers.astype(np.int32)
    return answers.reshape(*answers.shape[:3], -1) if answers.ndim > 3 else answers


def _wanted(array: Any, batch: RunRange) -> np.ndarray:
    """With axes (cell, run, ...)."""
    each, _, count = batch.jobs
    return np.asarray(array)[:count].reshape(-1, each, *array.shape[1:]).copy()
