"""The batched procedure on independent arms."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.procedure import MOST_COMPARED, Intervals, Procedure, Race
from jaxbandits.allocation.paths import path_for
from jaxbandits.goals import TopM
from jaxbandits.models.independent import Bandit
from jaxbandits.numerics.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Decision

_MOST_PAIRS = 100_000
# The solver stops once no weight moves by this fraction of itself, or after this many steps.
_SETTLED, _MOST_STEPS = 2e-3, 100


@pytree
class ArmProcedure(Procedure):
    # Greedy costs one pass over the arms. Searching for the furthest can cost K of them.
    recommend = "greedy"
    answer_word = "arm"

    def comparisons(self) -> int:
        count, m = self.problem.num_arms, self.goal.size
        if m > 1 and (count > MOST_COMPARED or m * (count - m) > _MOST_PAIRS):
            raise ValueError(
                f"the top {m:,} of {count:,} arms is over the limit of {MOST_COMPARED:,} arms or "
                f"{_MOST_PAIRS:,} pairs m(K - m)"
            )
        return count if m == 1 else count**2

    def stand_in(self) -> Bandit:
        return Bandit(self.problem.family, np.ones(self.problem.num_arms))

    def state(self, pulls: Array, totals: Array) -> State:
        """The goal becomes a `TopM`, whose leaders can be set from counts."""
        as_top = dataclasses.replace(self, goal=TopM(self.goal.size, self.goal.epsilon))
        state: Any = Procedure.state(as_top, pulls, totals)
        # Of two arms with one mean, the one with more pulls has more evidence.
        best = jnp.lexsort((-pulls, -state.ranked_means))[: self.goal.size]
        top = state.path.top._replace(inside=jnp.zeros(len(pulls), bool).at[best].set(True))
        return state.replace(path=dataclasses.replace(state.path, top=top))

    def decide(self, state: State) -> Decision:
        decision, path = super().decide(state), path_for(self.problem, self.goal)
        answer = path.public_answer(self.goal, path.answer_of(decision.answer))  # type: ignore[attr-defined]
        return dataclasses.replace(decision, answer=answer)

    def closest_race(self, state: Any) -> Race:
        means, inside = _cautious_means(state), state.path.top.inside
        own, theirs = jnp.where(inside, means, jnp.inf), jnp.where(inside, -jnp.inf, means)
        variances = state.problem.family.variance(means) / jnp.maximum(state.counts, 1)
        error = jnp.sqrt(variances[own.argmin()] + variances[theirs.argmax()])
        return Race(own.min() - theirs.max() + state.goal.epsilon, error, jnp.ones_like(error))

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

    def intervals(self, state: State) -> Intervals:
        """Each arm gets δ/K, and the means q with N d(m, q) at most the level for one arm.

        On 0/1 rewards that is ln(2√N K/δ), by Ville's inequality for the Jeffreys mixture, whose
        likelihood is within 2√N of the largest.
        """
        family, means, pulled = state.problem.family, state.means, state.pulls > 0
        counts, x = jnp.maximum(state.counts, 1), self.log_inverse_delta + math.log(len(means))
        level = (
            jnp.log(4 * counts) / 2 + x
            if family.is_binary
            else family.deviation_level(jnp.log(counts), x, 1)
        )
        return Intervals(
            jnp.where(pulled, means, jnp.nan),
            jnp.where(pulled, family.lower_bound(means, level / counts), family.lowest),
            jnp.where(pulled, family.upper_bound(means, level / counts), family.highest),
        )

    def fitted_means(self, state: State) -> Array:
        return state.means

    def is_measured(self, state: State, race: Race) -> bool:
        return bool(np.asarray(state.pulls).all())


def _cautious_means(state: State) -> Array:
    """A new arm may be as good as any."""
    family, pulled = state.problem.family, state.pulls > 0
    means = family.smoothed_means(state.counts, state.totals)
    best = jnp.where(pulled.any(), jnp.where(pulled, means, -jnp.inf).max(), family.typical(0.5))
    return jnp.where(pulled, means, best)
