"""Stopping thresholds β(t, δ). `proofs` has the uses for which each is proven."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.explicit import lucb_constant
from jaxbandits.goals import Goal
from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.checks import Valid, require, require_number
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, pytree, static
from jaxbandits.stopping.glr import GLR
from jaxbandits.stopping.rule import StoppingRule

# Any pytree that can be called as (pulls, ln(1/δ), problem, goal).
AnyThreshold = Callable[[Array, Array, Any, Any], Array]


class Threshold:
    """What the library's thresholds share. Yours need only be a pytree that can be called."""

    def __call__(self, pulls: Array, log_inverse_delta: Numeric, problem: Any, goal: Any) -> Array:
        raise NotImplementedError

    def check(self, problem: Any) -> Valid:
        return True

    def check_goal(self, problem: BaseProblem, goal: Goal) -> Valid:
        problem.require_likelihood(f"the threshold {self.test_name}")
        return True

    def for_use(self, use: str) -> Self:
        return self

    @property
    def stopping_rule(self) -> StoppingRule:
        return GLR(self)

    @property
    def uncalibrated(self) -> Any:
        return self

    @property
    def test_name(self) -> str:
        return type(self).__name__

    # A fit moves the numbers of a library threshold on a log scale, above this.
    least_parameter: ClassVar[int] = 0
    stays_proven: ClassVar[bool] = False  # wherever its numbers move


@pytree
class _Plain(Threshold):
    """A user's threshold, with the defaults of the library's."""

    function: Any

    @property
    def uncalibrated(self) -> Any:
        return self.function

    @property
    def test_name(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)

    def for_use(self, use: str) -> Any:
        return self.function

    @property
    def stopping_rule(self) -> StoppingRule:
        return GLR(self.function)


def as_threshold(threshold: Any) -> Threshold:
    return threshold if isinstance(threshold, Threshold) else _Plain(threshold)


def _floats(pulls: Array, log_inverse_delta: Numeric) -> tuple[Array, Array]:
    dtype = float_dtype(log_inverse_delta)
    return jnp.asarray(pulls).astype(dtype), jnp.asarray(log_inverse_delta, dtype)


def _union(
    counts: Array, level: Array, problem: BaseProblem, goal: Goal
) -> tuple[int, Array, Array]:
    """The arms in a set that can deviate, their most pulls, and ln(1/δ) for each such set."""
    sets, arms = problem.error_sets(goal)
    # A swap has no evidence until both arms are pulled. Otherwise the bounds count each as pulled.
    swaps = goal is not None and problem.costing(goal) is ArmSwaps
    total = counts.sum() if swaps else jnp.maximum(counts, 1).sum()
    return arms, total, level + math.log(sets)


@pytree
class Mixture(Threshold):
    """The mixture-martingale threshold, proven for the GLR rule under any sampling rule.

    On a linear problem it is 2K ln(4 + ln(t/K)) + K C_G(ln(1/δ)/K), where an arm not yet pulled
    counts as pulled once. With independent arms and x = ln(m(K − m)/δ)/2, it is
    4 ln(4 + ln(t/2)) + 2 C_G(x) for Gaussian rewards, else 6 ln(1 + ln(t/2)) + 2 C_exp(x).
    [Proofs](proofs.md) has its form for every goal and model.

    Kaufmann and Koolen, "Mixture martingales revisited", JMLR 2021.
    """

    def __call__(self, pulls: Array, log_inverse_delta: Numeric, problem: Any, goal: Any) -> Array:
        arms, total, level = _union(*_floats(pulls, log_inverse_delta), problem, goal)
        log_time = jnp.log(jnp.maximum(total / arms, 1))
        return problem.family.deviation_level(log_time, level / arms, arms)


@pytree
class KrichevskyTrofimov(Threshold):
    """ln(2t m(K − m)/δ), proven for the GLR rule on Bernoulli arms under any sampling rule.

    On a logistic bandit, and for a goal of your own, it is (K/2) ln(4t/K) + ln(1/δ).

    Garivier and Kaufmann, "Optimal best arm identification with fixed confidence", COLT 2016.
    """

    def __call__(self, pulls: Array, log_inverse_delta: Numeric, problem: Any, goal: Any) -> Array:
        arms, total, level = _union(*_floats(pulls, log_inverse_delta), problem, goal)
        return arms / 2 * jnp.log(4 / arms * jnp.maximum(total, 1)) + level


@pytree
class SelfNormalized(Threshold):
    """(√(ln(1/δ) + (d/2) ln(1 + t L²/(r d))) + √(r/2) M/σ)², which grows with d in place of K.

    L is the length of the longest arm. With it the GLR rule uses the ridge estimate. It is proven
    for linear problems under any sampling rule, provided that |θ| ≤ M.

    Degenne, Ménard, Shang and Valko, "Gamification of pure exploration for linear bandits", 2020.

    Attributes:
        parameter_bound: M, a bound on the length of θ.
        ridge: r, the penalty on |θ|².
    """

    parameter_bound: Numeric
    ridge: Numeric = 1.0

    def __call__(self, pulls: Array, log_inverse_delta: Numeric, problem: Any, goal: Any) -> Array:
        counts, level = _floats(pulls, log_inverse_delta)
        arms = problem.evened(jnp.asarray(problem.arms, level.dtype))
        size = arms.shape[1]
        volume = size / 2 * jnp.log1p(counts.sum() * ((arms**2).sum(1).max() / self.ridge / size))
        bias = jnp.sqrt(self.ridge / 2) * self.parameter_bound / problem.noise_unit
        return (jnp.sqrt(level + volume) + bias) ** 2

    def check(self, problem: Any) -> Valid:
        if not isinstance(problem, LinearProblem):
            raise ValueError("threshold SelfNormalized is only for a LinearBandit")
        valid = require_number("parameter_bound", self.parameter_bound)
        return valid & require_number("ridge", self.ridge)

    @property
    def stopping_rule(self) -> StoppingRule:
        return GLR(self, self.ridge)


@pytree
class UnionBound(Threshold):
    """The exploration rate of racing and LUCB, by a union bound over arms and rounds.

    With t in rounds and l = ln(k₁ K t^α / δ), racing uses l and LUCB uses l + ln l. k₁ is just
    above the least value that the proof allows: 11.1 and 405.5 at α = 1.1, as in the paper.

    For racing it is proven only at ε = 0, or with two arms.

    Kaufmann and Kalyanakrishnan, "Information complexity in bandit subset selection", COLT 2013.

    Attributes:
        alpha: α, above 1.
        simple: Give LUCB racing's smaller rate, as Kaufmann's 2014 talk does. That is not proven.
    """

    alpha: Numeric = 1.1
    simple: bool = static(default=False, kw_only=True)
    _racing: bool = static(default=False, kw_only=True, repr=False)

    least_parameter = 1

    def __call__(self, pulls: Array, log_inverse_delta: Numeric, problem: Any, goal: Any) -> Array:
        counts, level = _floats(pulls, log_inverse_delta)
        # Both pull every arm in the first round. After it, a round of LUCB is two pulls.
        rounds = counts.max() if self._racing else 1 + (counts.sum() - len(counts)) / 2
        plain = self._racing or self.simple
        constant = 1.1 + 1 / (self.alpha - 1) if plain else lucb_constant(self.alpha)
        first = jnp.log(constant * len(counts)) + level
        rate = first + self.alpha * jnp.log(jnp.maximum(rounds, 1))
        return rate if plain else rate + jnp.log(rate)

    def check(self, problem: Any) -> Valid:
        valid = require_number("alpha", self.alpha)
        return valid & require(self.alpha > 1, "alpha must be above 1", got=self.alpha)

    def for_use(self, use: str) -> Self:
        return dataclasses.replace(self, _racing=use == "racing")


@pytree
class LogLog(Threshold):
    """scale · ln((offset + ln(t/time_scale)) / δ): a heuristic with **no guarantee**.

    The defaults are those of Garivier and Kaufmann's experiments (COLT 2016). Until t reaches
    `time_scale`, the inner logarithm counts as 0.
    """

    scale: Numeric = 1.0
    offset: Numeric = 1.0
    time_scale: Numeric = 1.0

    def __call__(self, pulls: Array, log_inverse_delta: Numeric, problem: Any, goal: Any) -> Array:
        counts, level = _floats(pulls, log_inverse_delta)
        log_time = jnp.log(jnp.maximum(counts.sum() / self.time_scale, 1))
        return self.scale * (jnp.log(self.offset + log_time) + level)

    def check(self, problem: Any) -> Valid:
        return (
            require_number("scale", self.scale)
            & require_number("offset", self.offset)
            & require_number("time_scale", self.time_scale)
        )
