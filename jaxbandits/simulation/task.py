"""The checked arguments of any simulation. Its recorder says what is kept, and when a run ends."""

import dataclasses
from typing import Any, ClassVar, Protocol, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.precision import require_precision
from jaxbandits.families.conformance import require_sound
from jaxbandits.goals import Goal, log_inverse
from jaxbandits.goals.conformance import trace_goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit, checked_with_goal
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import require, whole_number
from jaxbandits.numerics.tracing.ownership import holds_users_code, overridden
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    cast_numbers,
    float_dtype,
    is_traced,
    pytree,
    real_array,
    static,
    unstack,
    with_fields,
)
from jaxbandits.rules.rule import SamplingRule, as_rule
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Algorithm, Strategy, as_strategy
from jaxbandits.simulation.batch import MOST_PULLS, checked_count
from jaxbandits.simulation.blocks import BlockRecorder
from jaxbandits.simulation.feedback import checked_batch_size
from jaxbandits.simulation.play import RunSetup, traced_step
from jaxbandits.simulation.stopping import StoppingRecorder
from jaxbandits.stopping.thresholds import as_threshold

_DEFAULT_TIMES = 100
NO_KEY: Any = np.zeros((2, 2), np.uint32)


class TaskRecorder(Protocol):
    # In one chunk. Where runs differ in length, lanes idle as it ends, for about four tiles.
    most_tiles: ClassVar[int]
    simulate: ClassVar[Any]  # the engine's way to make its runs

    @classmethod
    def setup(cls, task: "Task", key: random.Words) -> RunSetup:
        """For a task on one instance."""

    @staticmethod
    def bytes_per_run(task: "Task") -> int: ...


@pytree
class Task:
    """Runs end by their strategy's stopping rule, or else at the last of some `times`."""

    recorder: type[TaskRecorder] = static()
    strategy: Strategy
    bandit: Any
    goal: Any
    valid: Numeric
    batch_size: Numeric = None
    log_inverse_delta: Numeric = None
    max_pulls: Numeric = None
    times: Numeric = None
    phase_ends: Numeric = None
    rounding_carry: Numeric = None  # the first state's

    @classmethod
    def checked(
        cls,
        algorithm: Algorithm,
        bandit: BaseBandit,
        goal: Goal,
        delta: Numeric,
        max_pulls: Numeric,
        batch: int = 1,
        **options: object,
    ) -> Self:
        """For runs that stop with a confidence."""
        given = bandit, goal
        bandit, goal, valid = checked_with_goal(bandit, goal)
        dtype = float_dtype(bandit)
        strategy, suits = as_strategy(algorithm, **options).checked(bandit.problem, goal, dtype)
        level, possible = log_inverse(delta, dtype)
        if level.size > 1 and not strategy.reads_delta:
            raise ValueError(f"{deaf_to_delta(strategy)}, or give one delta")
        max_pulls, bounded = checked_count("max_pulls", max_pulls, np.int32, 1, MOST_PULLS)
        if bandit.problem.most_pulls:
            max_pulls = max_pulls.clip(max=min(bandit.problem.most_pulls, MOST_PULLS))
        valid = valid & suits & possible & bounded & bandit.check_for_runs()
        task = cls(StoppingRecorder, strategy, bandit, goal, valid, None, level, max_pulls)
        task = task._completed(given, max_pulls, batch)
        by_blocks = task.can_draw_sums and strategy.use != "glr"
        return task.replace(recorder=BlockRecorder) if by_blocks else task

    @classmethod
    def of_length(
        cls,
        recorder: type[TaskRecorder],
        algorithm: Algorithm,
        bandit: BaseBandit,
        goal: Goal | None,
        times: np.ndarray,
        batch: int = 1,
    ) -> Self:
        """For runs that are read at some checked `times`. With a goal, the last is a budget."""
        if isinstance(algorithm, Strategy):
            raise TypeError(NEVER_STOPS)
        given, budget = (bandit, goal), None if goal is None else int(times[-1])
        if goal is None:
            bandit, valid = checked_bandit(bandit)
        else:
            bandit, goal, valid = checked_with_goal(bandit, goal)
        problem, dtype = bandit.problem, float_dtype(bandit)
        rule = cast_numbers(as_rule(algorithm), dtype)
        if rule.uses_threshold and goal is not None:
            raise ValueError(f"{rule.name} samples by its confidence, and a budget has no delta")
        valid = valid & rule.require_support(problem, goal) & np.ones(bandit.batch_shape, bool)
        # Carrying rounding takes a quarter of a simple rule's time, and sums of 0 and 1 have none.
        exact = problem.family.is_binary and bandit.rewards is None and times[-1] <= 2**24
        shape = problem.num_arms, *problem.mean_shape
        task = cls(recorder, Strategy(rule), bandit, goal, valid, times=times).replace(
            phase_ends=rule.checked_budget(problem, budget),
            rounding_carry=None if exact else np.zeros(shape, dtype),
        )
        return task._completed(given, times[-1], batch)

    def _completed(self, given: tuple[BaseBandit, Goal | None], pulls: Numeric, batch: int) -> Self:
        self.rule.require_stack(self.bandit.batch_shape)
        valid = self.valid & require_precision(*given, pulls)
        valid &= require_sound(self.bandit.problem.family, self.bandit.means)
        return self.replace(valid=valid, batch_size=checked_batch_size(batch))

    def replace(self, **changes: object) -> Self:
        return with_fields(self, **changes)

    @property
    def rule(self) -> SamplingRule:
        return self.strategy.rule

    @property
    def can_draw_sums(self) -> bool:
        plain = self.batch_size is None and self.bandit.rewards is None
        planned = self.rule.plans_pulls and not overridden(self.rule)
        return plain and planned and self.bandit.problem.reads_only_sums

    @property
    def plays_whole_blocks(self) -> bool:
        return self.recorder is BlockRecorder

    def pull_by_pull(self) -> Self:
        """For a recorder that reads each pull. The runs have the same law."""
        return self.replace(recorder=StoppingRecorder) if self.plays_whole_blocks else self

    @property
    def most_tiles(self) -> int:
        return self.recorder.most_tiles

    @property
    def bytes_per_run(self) -> int:
        return self.recorder.bytes_per_run(self)

    def axes(self, *varied: str) -> Any:
        """The `in_axes` over a stack, along which the "strategy" and the "goal" may vary too."""
        strategy: Any = 0 if "strategy" in varied else self.strategy.instance_axes()
        axes = type(self)(self.recorder, strategy, 0, 0 if "goal" in varied else None, 0)
        return axes if self.bandit.batch_shape else None

    def instance(self, key: random.Words) -> RunSetup:
        return self.recorder.setup(self, key)

    def first_state(self) -> State:
        """Of runs that have no stopping rule."""
        bandit = self.bandit
        state = self.rule.first_state(
            bandit.problem, self.goal, bandit.means.dtype, ends=self.phase_ends
        )
        return state.replace(rounding_carry=self.rounding_carry)

    def is_correct(self, answer: Array) -> Array:
        return self.goal.is_correct(self.bandit.values, answer, self.bandit.value_errors)

    def trace_users_code(self) -> Any:
        """Calls whatever in the task may be a user's code."""
        task, results = unstack(self, 0, self.axes()), list[Any]()
        strategy, problem, goal = task.strategy, task.bandit.problem, task.goal
        if task.log_inverse_delta is not None:
            task = task.replace(log_inverse_delta=task.log_inverse_delta.reshape(-1)[0])
            given = jnp.zeros(problem.num_arms, jnp.int32), task.log_inverse_delta, problem, goal
            results.append(as_threshold(strategy.threshold).stopping_rule.level(*given))
        if holds_users_code(dataclasses.replace(strategy, threshold=None), task.bandit, goal):
            results += traced_step(task.instance(NO_KEY))
            if goal is not None:
                results.append(trace_goal(goal, task.bandit.values))
        return results


NEVER_STOPS = (
    "a run with a horizon or a budget never stops early, so it takes a rule, not a Strategy"
)


def deaf_to_delta(strategy: Strategy) -> str:
    return (
        f"{strategy.rule.name} stops by its own assess, which does not see delta. Set "
        "uses_threshold = True on it and read state.level()"
    )


def checked_times(horizon: int, times: Numeric, name: str = "horizon") -> np.ndarray:
    horizon = whole_number(name, horizon, most=MOST_PULLS)
    if times is None:
        # Early times are pushed apart, so that there are always as many and nothing recompiles.
        count = min(_DEFAULT_TIMES, horizon)
        steps = np.arange(1, count + 1)
        spaced = np.geomspace(horizon, 1, count)[::-1].round()
        return (np.maximum.accumulate(np.maximum(spaced - steps, 0)) + steps).astype(np.int32)
    if is_traced(times):
        raise ValueError("times sets a size, so it cannot be traced; pass a list or a NumPy array")
    times = real_array("times", times, np.float64)
    if times.ndim != 1:
        raise ValueError(f"times must be a list of numbers of pulls, got shape {times.shape}")
    in_range = (times >= 1) & (times <= horizon) & (np.floor(times) == times)
    require(in_range, f"times must be whole numbers from 1 to the {name}, {horizon}", got=times)
    require(np.diff(times, prepend=0) > 0, "times must increase", got=times)
    return np.union1d(times, [horizon]).astype(np.int32)
