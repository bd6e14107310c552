"""A sampling rule together with when to stop and what to recommend."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.allocation.precision import too_coarse
from jaxbandits.goals import Goal, log_inverse
from jaxbandits.models.linear.running_fit import RunningFit
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.checks import Valid, require, require_choice, require_scalar
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    Word,
    as_pytree,
    cast_numbers,
    option,
    pytree,
    static,
)
from jaxbandits.rules.rule import (
    Assessment,
    SamplingRule,
    as_rule,
    begin,
    checked_problem,
    transition,
)
from jaxbandits.rules.state import State
from jaxbandits.stopping.defaults import checked_threshold, default_recommendation
from jaxbandits.stopping.elimination import Elimination
from jaxbandits.stopping.own import OwnStopping
from jaxbandits.stopping.rule import RECOMMENDATIONS, StoppingRule
from jaxbandits.stopping.thresholds import as_threshold
from jaxbandits.stopping.users import UsersRule, require_stopping_rule


@pytree
class Decision:
    """Whether to stop now, which is when `evidence` exceeds `threshold`, and with which answer."""

    stop: Array
    answer: Array
    evidence: Array
    threshold: Array


@pytree
class Strategy:
    """A sampling rule with its stopping and recommendation rules. It goes wherever a rule does.

    Elimination never stops later than the GLR rule on the same pulls, and has the same proofs.
    Sampling is unchanged, and each δ takes its own runs. A mask remembers each flag, and `Best()`
    each beaten arm. `TopM`, and `Best` with ε > 0, remember pairs, in K² numbers a run. A goal of
    your own remembers its pieces until its answer changes.

    With a multiplicative ε on a linear bandit, `Best` has no evidence while the best estimated
    value is not positive.

    Attributes:
        sampling: The sampling rule.
        threshold: Any threshold. None means `EValue()` wherever it serves, and else a proven one;
            or the `level` of a `StoppingRule` of yours.
        recommend: The answer that the GLR rule tests. "instant_furthest", the default, is the
            empirically correct answer with the most evidence; "greedy" the one with the highest
            estimate; "furthest" the quickest to confirm if the estimate were true. For the
            highest of independent arms, "greedy" is the default of `TopM`, and under `EValue`. It
            is always the default on a table, and of a `StoppingRule` of yours.
        stopping: "glr", the name of the sampling rule's own, or a `StoppingRule` of yours. None
            means the sampling rule's default. "elimination", for a rule that has none of that name,
            is the GLR rule with a memory: a piece stays ruled out once its evidence has passed the
            threshold.

    Example:
        strategy, rng = jb.Strategy(jb.TopTwo()), np.random.default_rng(0)
        state = strategy.init(jb.Problem(jb.Gaussian(), num_arms=3), goal)
        while not strategy.decide(state, delta=0.05).stop:
            key, step_key = jax.random.split(key)
            arm, state = strategy.select(state, step_key)
            state = strategy.update(state, arm, rng.normal([1.0, 0.2, 0.5][arm]))
    """

    sampling: Any
    threshold: Any = option(None)
    recommend: str | None = static(default=None, kw_only=True)
    stopping: str | StoppingRule | None = option(None)

    def __post_init__(self) -> None:
        if isinstance(self.stopping, str):
            object.__setattr__(self, "stopping", Word(self.stopping))
        elif self.stopping is not None:
            require_stopping_rule(self.stopping)
        object.__setattr__(self, "threshold", as_pytree(self.threshold))

    def init(self, problem: BaseProblem, goal: Goal, *, delta: Numeric = None) -> State:
        """The state before any pull. `delta` is needed only by a rule that samples by it."""
        if goal is None:
            raise ValueError("a Strategy identifies an answer, so it needs a goal")
        problem, goal, dtype = checked_problem(problem, goal)
        strategy, _ = self.checked(problem, goal, dtype)
        if delta is None and strategy.eliminates:
            raise ValueError("elimination remembers what delta rules out, so init needs delta=")
        level = strategy.sampling.checked_delta(delta, dtype)
        return begin(strategy, problem, goal, np.zeros((), dtype), level)

    def select(self, state: State, key: Array) -> tuple[Array, State]:
        """The arm to pull next, and the state after choosing it."""
        return as_rule(self.sampling).select(state, key)

    def update(self, state: State, arm: Any, reward: Numeric) -> State:
        """The state after `arm` gave `reward`. The arm need not be the one that was selected."""
        return as_rule(self.sampling).update(state, arm, reward)

    def decide(self, state: State, *, delta: Numeric, key: Array | None = None) -> Decision:
        """Whether the rewards so far settle the goal. `key` breaks ties between answers."""
        require_scalar("delta", delta)
        strategy, _ = self.checked(state.problem, state.goal, state.dtype)
        level, _ = log_inverse(delta, state.dtype)
        if not strategy.evidence_ignores_level and state.confidence is not None:
            same = abs(level - state.log_inverse_delta) <= 1e-5 * level
            require(same, f"{strategy.rule.name} can decide only at the delta given to init")
        decision, precise_enough = strategy._decide(
            state, level, jax.random.key(0) if key is None else key
        )
        require(precise_enough, too_coarse(state.dtype))
        return decision

    @transition
    def _decide(self, state: State, log_inverse_delta: Array, key: Array) -> tuple[Decision, Array]:
        answer, evidence = self.assess(state, key)
        level = self.level(state.pulls, log_inverse_delta, state.problem, state.goal)
        # In standard errors, rounding must be slight beside the margin that is needed or found.
        margin = jnp.sqrt(2 * jnp.fmax(evidence, jnp.maximum(log_inverse_delta, 1)))
        precise_enough = ~(state.rounding() > 0.05 * margin)
        evidence = jnp.where(precise_enough, evidence, jnp.nan)
        return Decision(evidence > level, answer, evidence, level), precise_enough

    # The methods below are for a strategy that `checked` has returned.

    def checked(self, problem: BaseProblem, goal: Goal, dtype: DTypeLike) -> tuple[Self, Valid]:
        """The strategy with its defaults filled in. Refuses combinations that make no sense."""
        rule = cast_numbers(as_rule(self.sampling), dtype)
        rule.checked_budget(problem, None)
        valid = rule.require_support(problem, goal)
        if self.statistic is not None:
            statistic, tested = cast_numbers(self.statistic, dtype), self.recommend or "greedy"
            require_choice("recommend", tested, RECOMMENDATIONS)
            given = UsersRule(statistic) if self.threshold is None else self.threshold
            level, sound = checked_threshold(given, "glr", problem, dtype)
            filled = type(self)(rule, threshold=level, recommend=tested, stopping=statistic)
            return filled, valid & sound
        stopping = str(self.stopping or rule.stopping_rules[0])
        offered = [*rule.stopping_rules, *["elimination"] * ("glr" in rule.stopping_rules)]
        require_choice(f"stopping for {rule.name}", stopping, dict.fromkeys(offered))
        use = stopping if stopping in rule.stopping_rules else "glr"
        rule.check_stopping(use, goal)
        if self.threshold is not None and use != "glr":
            if rule.has_own_widths:
                raise ValueError(
                    f'{rule.name} stops by its {use}, with no threshold; one needs stopping="glr"'
                )
            if not rule.uses_threshold:
                raise ValueError(
                    f"{rule.name} stops by its own assess, which cannot read a threshold. Set "
                    "uses_threshold = True on it and read state.level(), or leave the threshold out"
                )
        threshold, threshold_valid = checked_threshold(
            self.threshold, use, problem, dtype, goal, reads_level=rule.reads_level
        )
        recommend = self.recommend
        if use == "glr":
            recommend = recommend or default_recommendation(threshold, problem, goal)
            require_choice("recommend", recommend, RECOMMENDATIONS)
            if stopping != use or recommend == "furthest":
                problem.require_likelihood(repr(recommend if stopping == use else stopping))
        elif recommend is not None:
            raise ValueError(
                f"recommend={recommend!r} is for stopping='glr', but {rule.name} stops by "
                f"{stopping!r}, which gives its own answer"
            )
        valid &= as_threshold(threshold).check_goal(problem, goal)
        filled = type(self)(rule, threshold=threshold, recommend=recommend, stopping=stopping)
        return filled, valid & threshold_valid

    @property
    def rule(self) -> SamplingRule:
        return self.sampling

    @property
    def statistic(self) -> StoppingRule | None:
        """The user's own stopping rule, if there is one."""
        return None if isinstance(self.stopping, str) else self.stopping

    @property
    def evidence_ignores_level(self) -> bool:
        return self.stopping == "glr" or self.statistic is not None

    @property
    def eliminates(self) -> bool:
        """Whether it stops by the elimination that any rule can take."""
        return self.stopping == "elimination" and self.stopping not in self.rule.stopping_rules

    @property
    def use(self) -> str:
        """The name of the sampling rule's own way to stop, or "glr" for any other."""
        return "glr" if self.eliminates or self.statistic is not None else str(self.stopping)

    @property
    def plays_by_delta(self) -> bool:
        """Whether each δ needs runs of its own."""
        return self.rule.uses_threshold or self.eliminates

    @property
    def reads_delta(self) -> bool:
        return self.use == "glr" or self.rule.uses_threshold

    @property
    def reads_threshold(self) -> bool:
        return self.use == "glr" or (self.rule.uses_threshold and not self.rule.has_own_widths)

    @property
    def test(self) -> str:
        """What decides when to stop, in words."""
        stopping = str(self.stopping) if self.statistic is None else type(self.statistic).__name__
        if not self.reads_threshold:
            return f"{self.rule.name}'s {stopping}"
        names = "" if stopping == "glr" else stopping, as_threshold(self.threshold).test_name
        return " under ".join(filter(None, names))

    def instance_axes(self) -> Any:
        """The strategy's `in_axes` over a stack."""
        axes = self.rule.instance_axes()
        return axes and dataclasses.replace(self, sampling=axes, threshold=None, stopping=None)

    def first_state(
        self, problem: BaseProblem, goal: Goal, dtype: DTypeLike, log_inverse_delta: Numeric
    ) -> State:
        threshold: Any = self.threshold if self.statistic is None else self.stopping_rule
        confidence, furthest = (threshold, log_inverse_delta), self.recommend == "furthest"
        state = self.rule.first_state(problem, goal, dtype, *confidence, furthest=furthest)
        if self.eliminates:
            state = state.replace(confidence=confidence)
        memory = self.stopping_rule.start(state.for_stopping())
        return state if memory is None else state.replace(stopping=(self.stopping_rule, memory))

    @property
    def stopping_rule(self) -> StoppingRule:
        if self.statistic is not None:
            return UsersRule(self.statistic, self.threshold)
        rule = as_threshold(self.threshold).stopping_rule
        if self.stopping == "glr":
            return rule
        return Elimination(rule, str(self.recommend)) if self.eliminates else OwnStopping(self.rule)

    def running_fit(self, state: State) -> RunningFit | None:
        """What the engine keeps up through a block of steps from this state, if anything."""
        # A user's rule may edit a copy of the counts, and expect the estimate to follow.
        plain = self.evidence_ignores_level and not holds_users_code(self.rule)
        if plain and self.stopping_rule.penalty is None:
            return state.problem.costing(state.goal).running_fit(state)
        return None

    def assess(self, state: State, key: Array) -> Assessment:
        return self.stopping_rule.assess(state, key, str(self.recommend))

    def level(
        self, pulls: Array, log_inverse_delta: Array, problem: BaseProblem, goal: Goal
    ) -> Array:
        """What the evidence must exceed."""
        level = jnp.asarray(self.stopping_rule.level(pulls, log_inverse_delta, problem, goal))
        if level.shape != ():
            raise ValueError(f"threshold must return one number, got shape {level.shape}")
        return jnp.maximum(level.astype(log_inverse_delta.dtype), self.stopping_rule.lowest_level)


# Also any pytree with `init`, `select` and `update`.
Algorithm = SamplingRule | Strategy


def as_strategy(algorithm: Algorithm, **options: Any) -> Strategy:
    """A rule or a strategy, with the options given beside it. Neither overrides the other."""
    strategy = algorithm if isinstance(algorithm, Strategy) else Strategy(algorithm)
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if getattr(strategy, name) is not None:
            raise ValueError(f"{name} is set both in the Strategy and as an argument; keep one")
    return dataclasses.replace(strategy, **given)
