"""The batched procedure on a linear model."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.advice.model_checks import Doubt, Spelling, about_fit
from jaxbandits.advice.procedure import Intervals, Procedure
from jaxbandits.advice.summary import Summary
from jaxbandits.models.linear.alternatives import LinearPoint
from jaxbandits.models.linear.bandit import LinearBandit
from jaxbandits.models.linear.fit import confidence_widths
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.state import State
from jaxbandits.stopping.e_value import EValue
from jaxbandits.stopping.thresholds import Mixture, SelfNormalized, ridge_of


@pytree
class LinearProcedure(Procedure):
    answer_word = "answer"

    def stand_in(self) -> LinearBandit:
        return LinearBandit(theta=np.zeros(self.problem.arms.shape[1]), **vars(self.problem))

    def doubts(self, names: list[Any], summary: Summary, words: Spelling) -> list[Doubt]:
        return about_fit(names, summary, self.problem, words)

    def errors(self, state: State, point: LinearPoint, rows: Array) -> Array:
        norms = state.fit().squared_norms(dot(rows, point.answers))
        return jnp.sqrt(jnp.where(jnp.isinf(norms).any(), jnp.inf, norms))

    def intervals(self, state: State) -> Intervals:
        return self._shadows(state, state.problem.answers, SelfNormalized)

    def differences(self, state: State, reference: Array) -> Intervals:
        answers = jnp.asarray(state.problem.answers)
        return self._shadows(state, answers - answers[reference], (SelfNormalized, EValue))

    def _shadows(
        self, state: State, directions: Array, kinds: type | tuple[type, ...]
    ) -> Intervals:
        """Of one ellipsoid: the threshold's if it is of these kinds, else that of `Mixture`."""
        threshold = self.strategy.threshold
        threshold = threshold if isinstance(threshold, kinds) else Mixture()
        level = threshold(state.pulls, self.log_inverse_delta, state.problem, self.goal)  # type: ignore[operator]
        vectors, fit = state.frame.coordinates(directions), state.fit(ridge_of(threshold))
        values, norms = dot(vectors, fit.parameter), fit.squared_norms(vectors)
        widths = jnp.where(norms == 0, 0, confidence_widths(norms, level))
        return Intervals(
            jnp.where(jnp.isinf(norms), jnp.nan, values), values - widths, values + widths
        )

    def fitted_means(self, state: State) -> Array:
        return dot(state.frame.arms, state.fit().parameter) * state.problem.noise_std
