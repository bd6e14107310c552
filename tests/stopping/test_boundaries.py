"""A proven threshold of each goal and model, where a wrong answer has every chance to win.

Each case also shows the power of its check, by rejecting its threshold divided by the least
multiple of 1/4, or above 3 of 1/2, at which the errors are clearly too many.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxbandits as jb
from jaxbandits.stopping.proofs import is_proven

KEY, NARROW = jax.random.key(1), 0.001
GAP = 1.01 * NARROW
TWO = np.array([0.5, 0.5 - GAP])
BEST, LEVEL = jb.Best(NARROW), jb.AboveLevel(0.5 - GAP, NARROW)
SKEWED = [[0.6, 0.3, 0.1], [0.6 + GAP, 0.3 - GAP, 0.1]]


@jb.pytree
class Hostile(jb.SamplingRule):
    """Knows both means, and pulls so that the estimate of their difference drifts."""

    means: Any
    sign: float

    def select(self, state, key):
        luck = self.sign * (state.pulls * (state.means - self.means)).sum()
        arm = jnp.where(state.pulls.min() < 3, state.pulls.argmin(), luck <= 0)
        return arm.astype(jnp.int32), state


def divided(threshold, divisor):
    """The same evidence, held against a fraction of its level."""
    return _with_divisor(type(threshold))(**vars(threshold), divisor=divisor)


@functools.cache
def _with_divisor(kind):
    @jb.pytree
    class Divided(kind):
        divisor: float = 1.0

        def __call__(self, *arguments):
            return super().__call__(*arguments) / self.divisor

        def level(self, *arguments):  # that of an e-value
            return super().level(*arguments) / self.divisor

    return Divided


class Boundary(NamedTuple):
    """The smaller δ is, the more a low threshold multiplies it, and the more runs that takes."""

    bandit: Any
    goal: Any
    divisor: float
    delta: float = 1e-3
    threshold: Any = None

    def strategy(self):
        sign = -1.0 if getattr(self.goal, "lowest", False) else 1.0
        hostile = Hostile(np.asarray(self.bandit.means), sign)
        rule = jb.Uniform() if isinstance(self.goal, jb.AboveLevel) else hostile
        return jb.Strategy(rule, threshold=self.threshold).checked(
            self.bandit.problem, self.goal, np.float32
        )[0]

    def simulate(self, threshold, **options):
        arguments = KEY, self.strategy().sampling, self.bandit, self.goal
        return jb.identify(*arguments, threshold=threshold, delta=self.delta, **options)


UNKNOWN = jb.Gaussian(known=False)
# The e-values of these models are in test_more_e_values.py.
GLR, COINS = jb.thresholds.Mixture(), jb.thresholds.KrichevskyTrofimov()
BOUNDARIES = {
    "unknown variance": Boundary(jb.Bandit(UNKNOWN, TWO), BEST, 2.0, 1e-3, GLR),
    "unknown variance, level": Boundary(jb.Bandit(UNKNOWN, [0.5, 50]), LEVEL, 1.5, 1e-4, GLR),
    "ratings": Boundary(jb.RatingsBandit([0, 1, 5], SKEWED), BEST, 2.0, 1e-2, GLR),
    "logistic": Boundary(jb.LogisticBandit(np.eye(2), TWO), BEST, 1.5, 1e-3, COINS),
    "uneven noise": Boundary(jb.LinearBandit(np.eye(2), TWO, noise_std=[1, 0.3]), BEST, 4.5, 1e-4),
    "level": Boundary(jb.Bandit(jb.Bernoulli(), [0.5, 1]), LEVEL, 2.25),
    "control": Boundary(jb.Bandit(jb.Exponential(), TWO), jb.BeatsControl(0, 0, NARROW), 4.5),
    "relative control": Boundary(
        jb.Bandit(jb.Gaussian(), [10.0, 9.5 - 20 * NARROW]),
        jb.BeatsControl(0, -0.05, NARROW, kind="multiplicative"),
        2.25,
    ),
    "all good": Boundary(jb.Bandit(jb.Gaussian(), TWO), jb.AllGood(0, slack=NARROW), 2.0),
    "lowest": Boundary(jb.Bandit(jb.Poisson(), TWO[::-1]), jb.Best(NARROW, lowest=True), 2.0),
}


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize("name", BOUNDARIES)
@pytest.mark.in_ci(4)
def test_errors_stay_under_delta_and_a_fraction_of_the_default_is_caught(name, float32):
    case = BOUNDARIES[name]
    # Errors at a rate of δ would number 20.
    default, runs = case.strategy(), round(20 / case.delta)
    whole, lowered = (
        case.simulate(divided(default.threshold, divisor), runs=runs, max_pulls=400)
        for divisor in (1.0, case.divisor)
    )
    errors, too_many = (int((x.stopped & ~x.correct).sum()) for x in (whole, lowered))
    print(f"errors: {errors}, and {too_many} under the lower threshold")
    assert is_proven(default, case.bandit, case.goal) and not lowered.proven
    assert errors <= stats.binom.isf(0.001, runs, case.delta) < too_many


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unknown variance, level", "level"])
def test_a_divisor_of_one_gives_the_runs_of_the_default(name, float32):
    """So one program serves both halves of the test above. These are a threshold and an e-value."""
    case = BOUNDARIES[name]._replace(goal=jb.AboveLevel(0.2))
    default, copy = (
        case.simulate(threshold, runs=16, tile_width=8)
        for threshold in (case.threshold, divided(case.strategy().threshold, 1.0))
    )
    assert default.proven and default.stopped.all()
    np.testing.assert_array_equal(copy.stopping_time, default.stopping_time)


@pytest.mark.parametrize("pulls", [3, 4, 10, 1000])
def test_the_t_test_mixture_is_above_the_bound_that_the_threshold_uses(pulls):
    for ratio in 0, 0.01, 1, 100, 1e4:

        def martingale(z, ratio=ratio):
            """At the prior variance 1/z², and over (1 + ratio)^(pulls/2)."""
            kept = z**2 / (z**2 + pulls)
            return 2 * stats.norm.pdf(z) * kept**0.5 * (1 + ratio * kept) ** (-pulls / 2)

        mixed, _ = integrate.quad(martingale, 0, 10, points=[(1 + ratio) ** -0.5])
        bound = 1 / (1 + ratio) / np.sqrt(np.pi * (pulls + 2) / 2)
        assert mixed >= bound and (pulls < 1000 or mixed < 1.01 * bound)


def test_thresholds_have_their_stated_forms():
    pulls, level, mixture = np.array([30, 50, 20]), np.log(100), jb.thresholds.Mixture()
    unknown, stars = (
        jb.Problem(jb.Gaussian(known=False), 3),
        jb.RatingsBandit([1, 2], np.eye(2)[[0, 1, 1]]),
    )
    stated = np.log(np.pi * 52 / 2) + stats.gamma.isf(0.01 / 2, 2)
    assert stated <= mixture(pulls, level, unknown, jb.Best()) < stated + 1e-3
    expected = np.log(2 * 100**0.5 * 3 / 0.01)
    assert mixture(pulls, level, stars.problem, jb.AboveLevel(1.5)) == pytest.approx(expected)
