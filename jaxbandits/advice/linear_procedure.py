"""The batched procedure on a linear model."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.procedure import MOST_COMPARED, Intervals, Procedure, Race
from jaxbandits.allocation.pursuit import Pursuit
from jaxbandits.models.fit import confidence_widths
from jaxbandits.models.linear import LinearBandit
from jaxbandits.numerics.linalg import dot
from jaxbandits.numerics.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.stopping.thresholds import Mixture, ridge_of

_ROUNDS = 30


@pytree
class LinearProcedure(Procedure):
    answer_word = "answer"

    def comparisons(self) -> int:
        answers = self.problem.num_values
        if answers > MOST_COMPARED:
            raise ValueError(f"{answers:,} answers are over the limit of {MOST_COMPARED:,}")
        return self.problem.num_arms * answers

    def stand_in(self) -> LinearBandit:
        return LinearBandit(theta=np.zeros(self.problem.arms.shape[1]), **vars(self.problem))

    @property
    def widest_epsilon(self) -> float:
        return 1 if self.goal.multiplicative else math.inf

    def with_epsilon(self, state: State, epsilon: Array) -> State:
        return super().with_epsilon(state, jnp.minimum(epsilon, self.widest_epsilon - 1e-9))

    def closest_race(self, state: State) -> Race:
        fit, goal, answers = state.fit(), state.goal, state.frame.answers
        best = fit.values.argmax()
        theirs = jnp.where(state.frame.rivals[best], fit.values, -jnp.inf)
        norms = fit.squared_norms(answers[best][None, :] - goal.discount(answers))
        error = jnp.sqrt(jnp.where(jnp.isinf(norms).any(), jnp.inf, norms[theirs.argmax()]))
        slack = abs(theirs.max()) if goal.multiplicative else jnp.ones_like(error)
        return Race(goal.margin(fit.values[best], theirs.max()), error, slack)

    def optimal_weights(self, state: State, cautious: Array) -> Array:
        contest = state.path.contest(state.point()[0], state.goal)
        start = Pursuit.start(state.num_arms, contest.num_functions, state.dtype)
        start = dataclasses.replace(start, leader=start.leader._replace(answer=contest.greedy))
        return jax.lax.fori_loop(
            0, _ROUNDS, lambda _, x: x.advance(contest, steps=3), start
        ).weights

    def intervals(self, state: State) -> Intervals:
        """The shadows of one ellipsoid: that of `Mixture`, or of `SelfNormalized` if chosen."""
        ridge = ridge_of(self.strategy.threshold)
        threshold = Mixture() if ridge is None else self.strategy.threshold
        level = threshold(state.pulls, self.log_inverse_delta, state.problem, self.goal)
        vectors, fit = state.frame.coordinates(state.problem.answers), state.fit(ridge)
        values = dot(vectors, fit.parameter)
        widths = confidence_widths(fit.squared_norms(vectors), level)
        return Intervals(
            jnp.where(jnp.isinf(widths), jnp.nan, values), values - widths, values + widths
        )

    def fitted_means(self, state: State) -> Array:
        return dot(state.frame.arms, state.fit().parameter) * state.problem.noise_std

    def is_measured(self, state: State, race: Race) -> bool:
        return math.isfinite(race.error)
