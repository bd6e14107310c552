"""Regret minimisation on linear bandits, from the ridge estimate θ̂ and V = r I + Σ N_a a a'."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import Valid, require_number
from jaxbandits.numerics.tracing.pytrees import Numeric, option, pytree
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State
from jaxbandits.stopping.thresholds import SelfNormalized


@pytree
class LinUCB(SamplingRule):
    """Pulls the arm with the largest <θ̂, a> + scale · σ √(2β) |a| under V⁻¹.

    β is the `SelfNormalized` threshold at δ = 1/t, as in Abbasi-Yadkori, Pál and Szepesvári,
    "Improved algorithms for linear stochastic bandits", NeurIPS 2011.

    Attributes:
        scale: A factor on the width. The guarantee needs 1; less is often better in practice.
        ridge: r, which must be positive.
        parameter_bound: A bound on the length of θ.
    """

    scale: Numeric = option(1.0)
    ridge: Numeric = option(1.0)
    parameter_bound: Numeric = option(1.0)

    problems = (LinearProblem,)

    def check(self, problem: Any, goal: Goal) -> Valid:
        valid = SelfNormalized(self.parameter_bound, self.ridge).check(problem)
        return valid & require_number("scale", self.scale, or_zero=True)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        fit, arms = state.fit(self.ridge), state.frame.arms
        threshold = SelfNormalized(self.parameter_bound, self.ridge)
        level = threshold(state.pulls, jnp.log(state.round), state.problem, None)
        variances = fit.squared_norms(arms)
        indices = dot(arms, fit.parameter) + self.scale * jnp.sqrt(2 * level * variances)
        return _best_arm(state, indices, variances, key), state


@pytree
class LinTS(SamplingRule):
    """Pulls the best arm for a draw from N(θ̂, scale² σ² V⁻¹).

    With `scale` 1 that is the exact posterior under the prior N(0, σ²/r I). Agrawal and Goyal
    (ICML 2013) prove their bound for a scale that grows like √(d ln t).

    Attributes:
        scale: A factor on the spread of the draw.
        ridge: r, which must be positive.
    """

    scale: Numeric = option(1.0)
    ridge: Numeric = option(1.0)

    problems = (LinearProblem,)

    def check(self, problem: Any, goal: Goal) -> Valid:
        valid = require_number("ridge", self.ridge)
        return valid & require_number("scale", self.scale, or_zero=True)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        fit, arms = state.fit(self.ridge), state.frame.arms
        words = random.threefry(random.key_words(key), jnp.arange(arms.shape[1]), 0)
        noise = self.scale * jnp.sqrt(fit.design.scales) * random.normal(words, state.dtype)
        draw = fit.parameter + dot(noise, fit.design.transform)
        return _best_arm(state, dot(arms, draw), fit.squared_norms(arms), key), state


def _best_arm(state: State, indices: Array, variances: Array, key: Array) -> Array:
    """A ridge lost in rounding leaves some arms unmeasured, and they come first."""
    if state.problem.noise_differs:
        indices *= state.problem.noise_std  # from each arm's own units
    return random.argmax(jnp.where(jnp.isinf(variances), jnp.inf, indices), key)
