"""The batched procedure on a linear model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.model_checks import Doubt, Spelling, about_fit
from jaxbandits.advice.procedure import MOST_COMPARED, Intervals, Procedure
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.families.shared.rewards import Summary
from jaxbandits.goals.pieces import Rows
from jaxbandits.models.linear.alternatives import LinearPoint
from jaxbandits.models.linear.bandit import LinearBandit
from jaxbandits.models.linear.costings import Rivals
from jaxbandits.models.linear.fit import confidence_widths
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.thresholds import Mixture, SelfNormalized, as_threshold

_ROUNDS = 30


@pytree
class LinearProcedure(Procedure):
    answer_word = "answer"

    def stand_in(self) -> LinearBandit:
        return LinearBandit(theta=np.zeros(self.problem.arms.shape[1]), **vars(self.problem))

    def doubts(self, names: list[Any], summary: Summary, words: Spelling) -> list[Doubt]:
        return about_fit(names, summary, self.problem, words)

    @property
    def follows_furthest(self) -> bool:
        """For other goals, searching for the furthest answer can cost K passes over the pieces."""
        return self.problem.costing(self.goal) is Rivals

    def comparisons(self) -> int:
        if not self.follows_furthest or self.problem.costs is not None:
            return super().comparisons()
        if (answers := self.problem.num_values) > MOST_COMPARED:
            raise ValueError(f"{answers:,} answers are over the limit of {MOST_COMPARED:,}")
        return self.problem.num_arms * answers

    def errors(self, state: State, point: LinearPoint, pieces: Rows) -> tuple[Array, Array]:
        applies = (pieces.margins < jnp.inf)[:, None]
        norms = state.fit().squared_norms(jnp.where(applies, pieces.along(point.answers.T).T, 0))
        return jnp.sqrt(norms), ~jnp.isinf(norms).any()

    def tested(self, state: State) -> tuple[Array, Array]:
        costing, weights = state.costing(self.strategy.stopping_rule.penalty)
        if self.follows_furthest:
            return costing.furthest_under(weights)
        return (answer := costing.natural()), costing.evidence(answer, weights)

    def glr_weights(self, state: State, cautious: Valid) -> Array:
        if not self.follows_furthest or self.problem.costs is not None:
            return super().glr_weights(state, cautious)
        costing, _ = self.cautiously(state, cautious).costing()
        listed = costing.candidates()
        start = RunningAllocation.start(costing, listed.greedy, feasible := self.feasible)
        options: Any = {"steps": self.steps // 10, "feasible": feasible}
        found = jax.lax.fori_loop(
            0, _ROUNDS, lambda _, x: x.advance(costing, listed, **options), start
        )
        weights = found.pull_shares(feasible)
        return jnp.where(self.closest_race(state).measured, weights, 1 / state.num_arms)

    def intervals(self, state: State) -> Intervals:
        return self._shadows(state, state.problem.answers, SelfNormalized)

    def differences(self, state: State, reference: Array) -> Intervals:
        answers = jnp.asarray(state.problem.answers)
        return self._shadows(state, answers - answers[reference], (SelfNormalized, EValue))

    def _shadows(
        self, state: State, directions: Array, kinds: type | tuple[type, ...]
    ) -> Intervals:
        """Of one ellipsoid: the threshold's if it is of these kinds, else that of `Mixture`."""
        own = self.strategy.threshold
        threshold: Any = own if isinstance(own, kinds) else Mixture()
        level = threshold(state.pulls, self.log_inverse_delta, state.problem, self.goal)
        vectors = state.frame.coordinates(directions)
        fit = state.fit(as_threshold(threshold).stopping_rule.penalty)
        values, norms = dot(vectors, fit.parameter), fit.squared_norms(vectors)
        widths = jnp.where(norms == 0, 0, confidence_widths(norms, level))
        return Intervals(
            jnp.where(jnp.isinf(norms), jnp.nan, values), values - widths, values + widths
        )

    def fitted_means(self, state: State) -> Array:
        return dot(state.frame.arms, state.fit().parameter) * state.problem.noise_std
