"""Overrides for the highest values on a model of one parameter, which need no Jacobian."""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.arm_procedure import ArmProcedure
from jaxbandits.advice.linear_procedure import LinearProcedure
from jaxbandits.advice.procedure import ClosestMargin, Procedure
from jaxbandits.advice.summary import Summary
from jaxbandits.allocation.paths import path_for
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.goals import TopM
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Decision

# An answer of several arms, or a linear model, has every arm held against every other.
_MOST_COMPARED, _MOST_PAIRS = 5_000, 100_000
# The solver stops once no weight moves by this fraction of itself, or after this many steps.
_SETTLED, _MOST_STEPS = 2e-3, 100
_LINEAR_ROUNDS = 30


class _Classic(Procedure):
    """Costs change only the split, which then takes the general path."""

    @abc.abstractmethod
    def optimal_weights(self, state: State, cautious: Array) -> Array: ...

    @abc.abstractmethod
    def own_comparisons(self) -> int: ...

    def comparisons(self) -> int:
        return self.own_comparisons() if self.problem.costs is None else super().comparisons()

    def glr_weights(self, state: State, cautious: Any) -> Array:
        if self.problem.costs is not None:
            return super().glr_weights(state, cautious)
        widened, blind = self.cautiously(state, cautious)
        weights = self.optimal_weights(widened, cautious)
        return jnp.where(blind, 1 / state.num_arms, weights)


@pytree
class SwapProcedure(_Classic, ArmProcedure):
    """`Best` and `TopM` on independent arms."""

    def own_comparisons(self) -> int:
        count, m = self.problem.num_arms, self.goal.size
        if m > 1 and (count > _MOST_COMPARED or m * (count - m) > _MOST_PAIRS):
            raise ValueError(
                f"the top {m:,} of {count:,} arms is over the limit of {_MOST_COMPARED:,} arms or "
                f"{_MOST_PAIRS:,} pairs m(K - m)"
            )
        return count if m == 1 else count**2

    def state(self, summary: Summary) -> State:
        """The goal becomes a `TopM`, whose leaders can be set from counts."""
        as_top = dataclasses.replace(self, goal=TopM(self.goal.size, self.goal.epsilon))
        state: Any = Procedure.state(as_top, summary)
        # Of two arms with one mean, the one with more pulls has more evidence.
        best = jnp.lexsort((-state.pulls, -state.ranked_means))[: self.goal.size]
        top = state.path.top._replace(inside=jnp.zeros(state.num_arms, bool).at[best].set(True))
        return state.replace(path=dataclasses.replace(state.path, top=top))

    def decide(self, state: State) -> Decision:
        decision, path = Procedure.decide(self, state), path_for(self.problem, self.goal)
        answer = path.public_answer(self.goal, path.answer_of(decision.answer))  # type: ignore[attr-defined]
        return dataclasses.replace(decision, answer=answer)

    def leading(self, state: Any, means: Array) -> Array:
        return state.path.top.inside

    def closest_race(self, state: Any) -> ClosestMargin:
        means, inside = _cautious_means(state), state.path.top.inside
        own, theirs = jnp.where(inside, means, jnp.inf), jnp.where(inside, -jnp.inf, means)
        variances = state.problem.family.variance(means) / jnp.maximum(state.counts, 1)
        error = jnp.sqrt(variances[own.argmin()] + variances[theirs.argmax()])
        return ClosestMargin(
            own.min() - theirs.max() + state.goal.epsilon, error, jnp.ones_like(error)
        )

    def optimal_weights(self, state: Any, cautious: Array) -> Array:
        means, inside = (
            jnp.where(cautious, _cautious_means(state), state.means),
            state.path.top.inside,
        )

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            before, pursuit, steps, _ = carry
            weights, pursuit = pursuit.advance(
                state.problem.family, means, state.goal.epsilon, inside
            )
            moving = (abs(weights - before) > _SETTLED * before).any()
            return weights, pursuit, steps + 1, moving & (steps < _MOST_STEPS)

        start = state.path.start_following(state)
        weights = jax.lax.while_loop(lambda c: c[3], step, (start.weights, start, 0, True))[0]
        # Which of several equal arms leads is arbitrary, so they are treated alike.
        level = means == jnp.where(inside, means, jnp.inf).min()
        alike = cautious & level & (level & ~inside).any()
        return jnp.where(alike, weights.mean(where=level), weights)

    def is_measured(self, state: State, race: ClosestMargin) -> bool:
        return bool(np.asarray(state.pulls).all())


def _cautious_means(state: State) -> Array:
    """A new arm may be as good as any."""
    family, pulled = state.problem.family, state.pulls > 0
    means = family.smoothed_means(state.counts, state.totals)
    best = jnp.where(pulled.any(), jnp.where(pulled, means, -jnp.inf).max(), family.typical(0.5))
    return jnp.where(pulled, means, best)


@pytree
class RivalProcedure(_Classic, LinearProcedure):
    """`Best` on a linear model."""

    recommend = None

    def own_comparisons(self) -> int:
        answers = self.problem.num_values
        if answers > _MOST_COMPARED:
            raise ValueError(f"{answers:,} answers are over the limit of {_MOST_COMPARED:,}")
        return self.problem.num_arms * answers

    def closest_race(self, state: State) -> ClosestMargin:
        fit, goal, answers = state.fit(), state.goal, state.frame.answers
        best = fit.values.argmax()
        theirs = jnp.where(state.frame.rivals[best], fit.values, -jnp.inf)
        norms = fit.squared_norms(answers[best][None, :] - goal.discount(answers))
        error = jnp.sqrt(jnp.where(jnp.isinf(norms).any(), jnp.inf, norms[theirs.argmax()]))
        slack = abs(theirs.max()) if goal.multiplicative else jnp.ones_like(error)
        return ClosestMargin(goal.margin(fit.values[best], theirs.max()), error, slack)

    def optimal_weights(self, state: State, cautious: Array) -> Array:
        contest = state.path.contest(state.point()[0], state.goal)
        start = RunningAllocation.start(state.num_arms, contest.num_functions, state.dtype)
        start = dataclasses.replace(start, leader=start.leader._replace(answer=contest.greedy))
        return jax.lax.fori_loop(
            0, _LINEAR_ROUNDS, lambda _, x: x.advance(contest, steps=3), start
        ).weights
