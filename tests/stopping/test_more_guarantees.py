"""The default threshold of each goal and model, where a wrong answer has every chance to win."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxbandits as jb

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


def too_low(pulls, log_inverse_delta, problem, goal):
    return log_inverse_delta / 2


BOUNDARIES = {
    "unknown variance": (jb.Bandit(jb.Gaussian(known=False), TWO), BEST),
    "unknown variance, level": (jb.Bandit(jb.Gaussian(known=False), [0.5, 50]), LEVEL),
    "ratings": (jb.RatingsBandit([0, 1, 5], SKEWED), BEST),
    "logistic": (jb.LogisticBandit(np.eye(2), TWO), BEST),
    "uneven noise": (jb.LinearBandit(np.eye(2), TWO, noise_std=[1, 0.3]), BEST),
    "level": (jb.Bandit(jb.Bernoulli(), [0.5, 1]), LEVEL),
    "control": (jb.Bandit(jb.Exponential(), TWO), jb.BeatsControl(0, 0, NARROW)),
    "all good": (jb.Bandit(jb.Gaussian(), TWO), jb.AllGood(0, slack=NARROW)),
    "lowest": (jb.Bandit(jb.Poisson(), TWO[::-1]), jb.Best(NARROW, lowest=True)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BOUNDARIES)
def test_errors_stay_under_delta_and_a_low_threshold_is_caught(name, float32):
    (bandit, goal), delta, runs = BOUNDARIES[name], 0.01, 2000
    sign = -1.0 if name == "lowest" else 1.0
    rule = jb.Uniform() if goal is LEVEL else Hostile(np.asarray(bandit.means), sign)
    options = {"delta": delta, "runs": runs, "max_pulls": 400}
    proven, reckless = (
        jb.identify(KEY, rule, bandit, goal, threshold=threshold, **options)
        for threshold in (None, too_low)
    )
    errors, too_many = (int((x.stopped & ~x.correct).sum()) for x in (proven, reckless))
    assert proven.proven and not reckless.proven
    assert errors <= stats.binom.isf(0.001, runs, delta) < too_many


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


def test_only_problems_that_are_new_take_the_e_value_by_default():
    def default(bandit, goal):
        strategy, _ = jb.Strategy(jb.Uniform()).checked(bandit.problem, goal, np.float64)
        return type(strategy.threshold).__name__

    priced = jb.Bandit(jb.Gaussian(), TWO, costs=[1, 2])
    assert default(priced, BEST) == "Mixture" and default(priced, LEVEL) == "EValue"
    assert [
        default(*BOUNDARIES[x]) for x in ("uneven noise", "logistic", "ratings", "control")
    ] == [
        "EValue",
        "KrichevskyTrofimov",
        "Mixture",
        "Mixture",
    ]
