"""Regret minimisation on independent arms: pull the arm with the largest index.

In the formulas, t is the number of the pull being chosen, and an arm has N pulls with mean m.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import rarely
from jaxbandits.numerics.tracing.checks import Valid, require_number
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


class _IndexPolicy(SamplingRule):
    """Pulls each arm once, and then the largest index, at random among ties."""

    problems = (Problem,)
    needs_one_parameter = True

    def indices(self, state: State, counts: Array) -> Array:
        """Each arm's index, (K,). `counts` are the pulls, raised to at least 1."""
        raise NotImplementedError

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        indices = self.indices(state, jnp.maximum(state.counts, 1))
        return random.argmax(jnp.where(state.pulls == 0, jnp.inf, indices), key), state


@pytree
class UCB1(_IndexPolicy):
    """The index m + √(α ln(t) / (2N)), for Bernoulli rewards; Gaussian ones scale the root by 2σ.

    α = 4 is the choice of Auer, Cesa-Bianchi and Fischer (Machine Learning, 2002).

    Example:
        curve = jb.minimize_regret(key, jb.UCB1(alpha=1.0), bandit, horizon=20_000, runs=1000)
    """

    alpha: Numeric = 4.0

    def check(self, problem: Any, goal: Goal) -> Valid:
        problem.family.require_light_tails(self.name, "KLUCB")
        return require_number("alpha", self.alpha, or_zero=True)

    def indices(self, state: State, counts: Array) -> Array:
        level = self.alpha * jnp.log(state.round)
        return state.means + state.problem.family.hoeffding_radius(level / counts)


@pytree
class MOSS(_IndexPolicy):
    """The index m + √(max(0, ln(t / (KN))) / N); Gaussian rewards scale the root by 2σ.

    It is the anytime form (Degenne and Perchet, ICML 2016) of Audibert and Bubeck's policy.
    """

    def check(self, problem: Any, goal: Goal) -> Valid:
        problem.family.require_light_tails(self.name, "KLUCBPlus")
        return True

    def indices(self, state: State, counts: Array) -> Array:
        level = 2 * jnp.maximum(jnp.log(state.round / (state.num_arms * counts)), 0)
        return state.means + state.problem.family.hoeffding_radius(level / counts)


@pytree
class KLUCB(_IndexPolicy):
    """The largest q with N d(m, q) ≤ ln t + c ln ln t. Asymptotically optimal.

    Garivier and Cappé, "The KL-UCB algorithm for bounded stochastic bandits and beyond", COLT 2011.
    They prove it for c = 3 and advise c = 0.

    Example:
        curve = jb.minimize_regret(key, jb.KLUCB(), bandit, horizon=20_000, runs=1000)
    """

    c: Numeric = 0.0

    def check(self, problem: Any, goal: Goal) -> Valid:
        return require_number("c", self.c, or_zero=True)

    def indices(self, state: State, counts: Array) -> Array:
        log_time = jnp.log(state.round)
        level = log_time + self.c * jnp.log(jnp.maximum(log_time, 1))
        return state.problem.family.upper_bound(state.means, level / counts)


@pytree
class KLUCBPlus(_IndexPolicy):
    """The largest q with N d(m, q) ≤ ln(t/N), which explores less than `KLUCB` (same paper)."""

    def indices(self, state: State, counts: Array) -> Array:
        return state.problem.family.upper_bound(state.means, jnp.log(state.round / counts) / counts)


@pytree
class IMED(_IndexPolicy):
    """The index −(N d(m, best m) + ln N). Asymptotically optimal, with no equation to solve.

    Honda and Takemura, JMLR 2015, with the family's divergence d.
    """

    def indices(self, state: State, counts: Array) -> Array:
        means = state.means
        return -(counts * state.problem.family.kl(means, means.max()) + jnp.log(counts))


@pytree
class BayesUCB(_IndexPolicy):
    """The posterior quantile of order 1 − 1/t, with the priors of `Thompson`.

    Kaufmann, Cappé and Garivier, "On Bayesian upper confidence bounds for bandit problems", 2012.
    """

    def indices(self, state: State, counts: Array) -> Array:
        return state.problem.family.posterior_quantile(_tail(state), counts, state.totals)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        """Solves for the quantiles only when bounds on them leave the largest in doubt."""
        family, exact = state.problem.family, super().select
        bounds = family.quantile_range(_tail(state), jnp.maximum(state.counts, 1), state.totals)
        if bounds is None or holds_users_code(self, family):
            return exact(state, key)
        low, high = bounds
        arm = random.argmax(jnp.where(state.pulls == 0, jnp.inf, high), key)
        # Arms with the same rewards tie in either case, and the key picks the same one.
        twins = (state.pulls == state.pulls[arm]) & (state.totals == state.totals[arm])
        clear = (arm >= 0) & ((state.pulls[arm] == 0) | (twins | (high < low[arm])).all())
        return rarely(~clear, lambda: exact(state, key)[0], arm), state


def _tail(state: State) -> Array:
    return 1 / jnp.maximum(state.round, 2)


@pytree
class Thompson(SamplingRule):
    """Pulls the arm with the largest draw from its posterior. Asymptotically optimal.

    The prior is uniform on the mean, or Jeffreys' for Exponential rewards. Where it is improper,
    which is for all but Bernoulli rewards, each arm is first pulled once.

    Example:
        curve = jb.minimize_regret(key, jb.Thompson(), bandit, horizon=20_000, runs=1000)
    """

    problems = (Problem,)
    needs_one_parameter = True

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        draws = state.problem.family.posterior_sample(key, state.counts, state.totals)
        return random.argmax(draws, key), state
