"""The protocol of a sampling rule: `init`, `select` and `update`, for one run."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.allocation.precision import require_precision
from jaxbandits.goals import Goal, log_inverse
from jaxbandits.goals.built_in import Tolerant
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid, require, require_scalar, whole_number
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    cast_numbers,
    float_dtype,
    is_traced,
    pytree,
)
from jaxbandits.rules.state import State
from jaxbandits.stopping.defaults import checked_threshold
from jaxbandits.stopping.rule import Assessment
from jaxbandits.stopping.thresholds import AnyThreshold

F = TypeVar("F", bound=Callable[..., Any])


def transition(method: F) -> F:
    """Compiles a method when it is called by hand. Under a trace it is simply called."""
    compiled = Program(method, small=True)

    @functools.wraps(method)
    def call(*arguments: Any, **named: Any) -> Any:
        if named or is_traced(arguments):
            return method(*arguments, **named)
        return compiled(*arguments)

    return call  # type: ignore[return-value]


@transition
def begin(player: Any, problem: BaseProblem, goal: Goal, zero: Any, *confidence: Any) -> State:
    """The `first_state` of a rule or strategy, as one program, in the type of `zero`."""
    return player.first_state(problem, goal, zero.dtype, *confidence)


class SamplingRule:
    """Chooses the arm to pull. Subclass it as a `@jb.pytree`, and write `select`.

    Every method is a pure function for one run. The engine does the batching.

    Attributes:
        problems: The kinds of problem that the rule runs on.
        goals: The kinds of goal that it serves.
        needs_goal: Whether it reads `state.goal`, and so cannot minimise regret.
        needs_budget: Whether it reads `state.budget`, and so runs only under `explore`.
        uses_threshold: Whether it reads `state.level()`, so that its pulls depend on δ.
    """

    problems: ClassVar[tuple[type, ...]] = (object,)
    goals: ClassVar[tuple[type, ...]] = (Goal,)
    needs_goal: ClassVar[bool] = False
    needs_budget: ClassVar[bool] = False
    uses_threshold: ClassVar[bool] = False
    # The stopping rules on offer, the default first. `assess` implements any but "glr".
    stopping_rules: ClassVar[tuple[str, ...]] = ("glr",)
    has_own_widths: ClassVar[bool] = False  # its own stopping rule takes no threshold
    plans_pulls: ClassVar[bool] = False  # in stretches, whose rewards can be drawn as sums
    needs_one_parameter: ClassVar[bool] = False  # it reads the family at any mean
    needs_costs: ClassVar[bool] = False  # of pieces, under weights of its own

    def init(
        self,
        problem: BaseProblem,
        goal: Goal | None = None,
        *,
        delta: Numeric = None,
        threshold: AnyThreshold | None = None,
        budget: int | None = None,
    ) -> State:
        """The state before any pull. The last three are for rules that sample by them."""
        problem, goal, dtype = checked_problem(problem, goal)
        rule = cast_numbers(self, dtype)
        rule.require_support(problem, goal)
        threshold, _ = checked_threshold(
            threshold, self.stopping_rules[0], problem, dtype, goal, reads_level=self.reads_level
        )
        level, ends = self.checked_delta(delta, dtype), self.checked_budget(problem, budget)
        return begin(rule, problem, goal, np.zeros((), dtype), threshold, level, ends)

    def select(self, state: State, key: Array) -> tuple[Array, State]:
        """The arm to pull next, and the state after choosing it."""
        raise NotImplementedError(f"{self.name} must define select(state, key)")

    def update(self, state: State, arm: Any, reward: Numeric) -> State:
        """The state after `arm` gave `reward`. The arm need not be the one that was selected."""
        require_scalar("arm", arm)
        known = (arm >= 0) & (arm < state.num_arms) & (arm % 1 == 0)
        known = require(
            known, f"arm must be a whole number from 0 to {state.num_arms - 1}", got=arm
        )
        # Compiled code cannot raise, so there an impossible pull becomes a NaN reward.
        possible = known & state.problem.check_reward(state, arm, reward)
        reward = jnp.where(possible, jnp.asarray(reward, state.dtype), jnp.nan)
        arm = arm if known is True else jnp.where(known, arm, 0)
        return self.advance(state, jnp.asarray(arm, jnp.int32), reward)

    def check(self, problem: Any, goal: Goal) -> Valid:
        """Optional: raises an error for hyperparameters or a problem that do not suit the rule."""
        return True

    def start(self, state: State) -> Any:
        """Optional: the rule's `memory` before any pull."""
        return None

    def observe(self, state: State, arm: Array, reward: Array) -> Any:
        """Optional: the rule's `memory` after a reward, which `state` already counts."""
        return state.memory

    def assess(self, state: State, key: Array) -> Assessment:
        """The rule's own stopping rule, which stops when the evidence is positive."""
        raise NotImplementedError(f"{self.name} has no stopping rule of its own")

    @transition
    def recommendation(self, state: State, key: Array) -> Array:
        """The answer if the pulls ended now. By default the estimate's, at random among ties."""
        measured = state.problem.measured(state)
        return state.goal.guess(state.point()[0].values, measured, random.seed_of(key, 2))

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def reads_level(self) -> bool:
        """Whether it needs a level for the GLR, and cannot make do with an e-value's."""
        return self.uses_threshold

    def follows_furthest(self, problem: BaseProblem, goal: Goal) -> bool:
        """Whether the run must follow the furthest answer at the estimate, and its weights."""
        return False

    def check_stopping(self, stopping: str, goal: Goal) -> None:
        """Raises an error if one of `stopping_rules` cannot serve this goal."""

    def least_budget(self, problem: BaseProblem) -> int:
        return 1

    def phase_ends(self, problem: BaseProblem, budget: int) -> list[int]:
        """Worked out on the host, where rounding cannot add a pull."""
        return []

    def instance_axes(self) -> Any:
        """The rule's `in_axes` over a stack, if it holds values for each instance."""
        return None

    def require_stack(self, batch_shape: tuple[int, ...]) -> None:
        """Requires that values held for each instance, if any, match the stack."""
        if self.instance_axes() is not None:
            count = len(jax.tree.leaves(self)[0])
            if batch_shape != (count,):
                given = f"a stack of {batch_shape[0]}" if batch_shape else "not a stack"
                raise ValueError(
                    f"{self.name} has rows for {count} instances; the bandit is {given}"
                )

    def require_support(self, problem: BaseProblem, goal: Any) -> Valid:
        family, general = problem.family, f"use {problem.general_rules}"
        on_arms = problem.has_independent_arms
        if not isinstance(problem, self.problems):
            kinds = " or a ".join(x.__name__.replace("Problem", "Bandit") for x in self.problems)
            hint = "" if goal is None else f"; {general}"
            raise ValueError(f"{self.name} runs only on a {kinds}{hint}")
        if goal is None:
            problem.require_number_rewards("regret")
        if self.needs_costs:
            problem.require_likelihood(self.name)
        if self.needs_one_parameter:
            family.require_fixed_by_mean(self.name, "" if goal is None else f"; {general}")
        if goal is None and self.needs_goal:
            raise ValueError(f"{self.name} identifies an answer, so it needs a goal")
        if goal is not None and Goal not in self.goals:
            kinds = " and ".join(kind.__name__ for kind in self.goals)
            if not isinstance(goal, self.goals):
                raise ValueError(f"{self.name} serves only {kinds}; {general}")
            if isinstance(goal, Tolerant) and (goal.lowest or (goal.multiplicative and on_arms)):
                raise ValueError(
                    f"{self.name} does not serve {type(goal).__name__} with lowest=True, or a "
                    f"multiplicative epsilon on independent arms; {general}"
                )
        valid = self.check(problem, goal)
        return True if valid is None else valid

    def checked_delta(self, delta: Numeric, dtype: DTypeLike) -> Array | None:
        if delta is None:
            if self.uses_threshold:
                raise ValueError(f"{self.name} samples by its confidence, so init needs delta=")
            return None
        require_scalar("delta", delta)
        return log_inverse(delta, dtype)[0]

    def checked_budget(self, problem: BaseProblem, budget: Any) -> np.ndarray | None:
        """The `ends` of a state."""
        if budget is None:
            if self.needs_budget:
                raise ValueError(
                    f"{self.name} plans its pulls from a budget; use jb.explore, or by hand "
                    "init(..., budget=)"
                )
            return None
        budget, least = whole_number("budget", budget), self.least_budget(problem)
        if budget < least:
            raise ValueError(
                f"{self.name} needs a budget of at least {least:,} on these {problem.num_arms:,} "
                f"arms, got {budget:,}"
            )
        return np.array([*self.phase_ends(problem, budget), budget], np.int32)

    def first_state(
        self,
        problem: BaseProblem,
        goal: Goal,
        dtype: DTypeLike,
        threshold: AnyThreshold | None = None,
        log_inverse_delta: Numeric = None,
        ends: Any = None,
        *,
        furthest: bool = False,
    ) -> State:
        self.require_stack(())
        confidence = (threshold, log_inverse_delta) if self.uses_threshold else None
        furthest = furthest or self.follows_furthest(problem, goal)
        state = State.empty(problem, goal, dtype, confidence, furthest)
        state = state.replace(phase_ends=ends)
        return state.replace(memory=self.start(state))

    @transition
    def advance(self, state: State, arm: Array, reward: Array) -> State:
        """`update` without its checks."""
        state = state.add(arm, reward)
        return state.replace(memory=self.observe(state, arm, state.problem.reward_in(reward, arm)))


@pytree
class _Adapted(SamplingRule):
    """Any pytree with `init`, `select` and `update`, whose own state becomes the memory."""

    rule: Any

    @property
    def name(self) -> str:
        return type(self.rule).__name__

    def start(self, state: State) -> Any:
        return self.rule.init(state.problem, state.goal)

    def select(self, state: State, key: Array) -> tuple[Array, State]:
        arm, memory = self.rule.select(state.memory, key)
        return arm, state.replace(memory=memory)

    def observe(self, state: State, arm: Array, reward: Array) -> Any:
        return self.rule.update(state.memory, arm, reward)


def as_rule(algorithm: Any) -> SamplingRule:
    if isinstance(algorithm, type):
        raise TypeError(f"algorithm is a class; write {algorithm.__name__}() with the parentheses")
    if not all(hasattr(algorithm, method) for method in ("init", "select", "update")):
        raise TypeError(f"algorithm must have init, select and update; got {algorithm!r:.60}")
    if jax.tree_util.all_leaves([algorithm]):
        raise TypeError(f"{type(algorithm).__name__} must be a pytree; decorate it with @jb.pytree")
    if not issubclass(kind := type(algorithm), SamplingRule):
        return _Adapted(algorithm)
    # The engine takes short cuts past `init` and `update`, so it must not skip a subclass's own.
    if kind.init is not SamplingRule.init or kind.update is not SamplingRule.update:
        raise TypeError(
            f"{algorithm.name} overrides init or update; a SamplingRule keeps its memory through "
            "start and observe"
        )
    return algorithm


def checked_problem(problem: BaseProblem, goal: Any) -> tuple[Any, Any, Any]:
    """One problem and its goal, if any, as checked arrays, and their floating type."""
    if not isinstance(problem, BaseProblem):
        raise TypeError(
            "problem must be a Problem or a LinearProblem, such as bandit.problem; "
            f"got {type(problem).__name__}"
        )
    dtype, given = float_dtype(problem), problem
    if goal is None:
        problem, _ = problem.checked(dtype)
    else:
        problem, goal, _ = checked_with_goal(problem, goal)
    if problem.batch_shape:
        raise ValueError("problem is a stack, but a state is for one run on one instance")
    if (precise_enough := require_precision(given, goal)) is not True:
        problem = problem.spoiled(precise_enough)  # a state has no flag to clear
    return problem, goal, dtype
