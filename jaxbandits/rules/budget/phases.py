"""Dropping the worst arms at times that the budget fixes."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.goals import Best, Goal
from jaxbandits.goals.built_in import ranks_of
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.logistic.bandit import LogisticProblem
from jaxbandits.models.problem import BaseProblem
from jaxbandits.models.table.bandit import TableProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


class Phase(NamedTuple):
    active: Array  # (K,)
    seed: Array  # from the last key, for ties as the phase ends
    plan: Any


class Phased(SamplingRule):
    """Each phase shares its pulls among the active arms, and ends by keeping the best of them."""

    problems: ClassVar[tuple[type, ...]] = (Problem, LinearProblem, LogisticProblem, TableProblem)
    needs_goal = needs_budget = plans_pulls = True

    def survivors(self, problem: BaseProblem) -> list[int]:
        """The arms left after each of the `phase_ends`."""
        raise NotImplementedError

    def plan(self, state: State, active: Array, *, first: bool) -> Any:
        """What a phase that starts now has to remember."""
        return None

    def counted(self, state: State, phase: Phase) -> Array:
        """The pulls that the phase evens out."""
        return state.pulls

    def shares(self, state: State, phase: Phase) -> Array:
        return phase.active.astype(state.dtype) / phase.active.sum(dtype=state.dtype)

    def lags(self, state: State, phase: Phase) -> Array:
        """Of the active arms, the one with the largest is pulled."""
        return -self.counted(state, phase)

    def next_pulls(self, state: State, count: Array, seed: Array) -> Array:
        """How often `select` would choose each arm in its next `count` pulls, within one phase."""
        phase = state.memory
        used = (shares := self.shares(state, phase)) > 0
        counted = jnp.where(used, self.counted(state, phase), 0)
        # Each is sure of its share of all the pulls but one for each arm.
        spread = (counted.sum(dtype=jnp.int32) + count - used.sum(dtype=jnp.int32)).astype(
            state.dtype
        )
        sure = jnp.ceil(spread * shares * ((1 - 8 * jnp.finfo(state.dtype).eps) / shares.sum()))
        sure = jnp.maximum(sure.astype(jnp.int32) - counted, 0)

        def one_more(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            added, left = carry
            lags = _among(phase.active, self.lags(state.replace(pulls=state.pulls + added), phase))
            arm = random.seeded_argmax(lags, seed + left.astype(jnp.uint32))
            return added.at[arm].add((left > 0).astype(jnp.int32)), jnp.maximum(left - 1, 0)

        start = sure, count - sure.sum(dtype=jnp.int32)
        return loop_until_settled(lambda carry: carry[1] > 0, one_more, start)[0]

    def evidence(self, state: State, phase: Phase) -> State:
        """The data on which the phase is judged."""
        return state

    def scores(self, state: State) -> Array:
        """Higher for a better arm."""
        return jnp.where(state.pulls > 0, state.goal.oriented(state.means), -jnp.inf)

    def check(self, problem: Any, goal: Goal) -> Valid:
        require_goal_is(Best, self.name, goal)
        same = problem.answers_are_arms
        message = f"{self.name} drops arms, so the answers must be the arms themselves"
        return require(same, message, batch_ndim=np.ndim(same))

    def start(self, state: State) -> Phase:
        active = jnp.ones(state.num_arms, bool)
        return Phase(active, jnp.uint32(0), self.plan(state, active, first=True))

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        phase = state.memory._replace(seed=random.seed_of(key, 1))
        arm = random.argmax(_among(phase.active, self.lags(state, phase)), key)
        return arm, state.replace(memory=phase)

    def observe(self, state: State, arm: Array, reward: Array) -> Phase:
        phase, ends = state.memory, state.phase_ends[:-1]

        def following() -> Phase:
            # A phase of no pulls ends together with the one before it.
            sizes = jnp.array([state.num_arms, *self.survivors(state.problem)], jnp.int32)
            scores = _among(phase.active, self.scores(self.evidence(state, phase)))
            ranks = ranks_of(scores, random.lots(phase.seed, state.num_arms))
            active = ranks < sizes[(ends <= state.time).sum(dtype=jnp.int32)]
            return Phase(active, phase.seed, self.plan(state, active, first=False))

        return jax.lax.cond((ends == state.time).any(), following, lambda: phase)

    @transition
    def recommendation(self, state: State, key: Array) -> Array:
        """The active arm that all the data favour. At the budget only one is active.

        An arm that has finished a table is known exactly, and so counts too.
        """
        active = state.memory.active | state.problem.finished(state)
        return random.argmax(_among(active, self.scores(state)), key, salt=2)


def since(state: State, pulls: Array, totals: Array, needed: Array) -> State:
    """What came after these counts; or all, if a `needed` arm got nothing, or is known exactly."""
    fresh = ((state.pulls > pulls) & ~state.problem.finished(state) | ~needed).all()
    pulls, totals = (jnp.where(fresh, x, 0) for x in (pulls, totals))
    return state.replace(pulls=state.pulls - pulls, totals=state.totals - totals)


def require_goal_is(kind: type, name: str, goal: Goal) -> None:
    if not isinstance(goal, kind):
        raise ValueError(
            f"{name} serves only {kind.__name__}; use Uniform, TopTwo, FrankWolfe or TrackAndStop"
        )


def _among(active: Array, scores: Array) -> Array:
    """The scores, with every active arm above every other."""
    if jnp.issubdtype(scores.dtype, jnp.integer):
        return jnp.where(active, scores, jnp.iinfo(scores.dtype).min)
    return jnp.where(active, jnp.maximum(scores, jnp.finfo(scores.dtype).min), -jnp.inf)
