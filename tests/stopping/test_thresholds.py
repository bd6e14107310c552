import jax
import numpy as np
import pytest
from numpy_rules import gaussian_calibration as scipy_calibration

import jaxbandits as jb
from jaxbandits.families.shared.calibration import exponential_calibration, gaussian_calibration
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.thresholds import KrichevskyTrofimov, LogLog, Mixture, SelfNormalized, UnionBound

HARD, PULLS, LEVEL = jb.instances.hard(), np.array([100, 150, 50, 100]), np.log(100)
BERNOULLI = jb.Bandit(jb.Bernoulli(), [0.1, 0.2, 0.3, 0.4])
GAUSSIAN = jb.Bandit(jb.Gaussian(), [0.1, 0.2, 0.3, 0.4])


def test_calibration_functions(precision):
    x = np.array([1, 5, 10], precision)
    np.testing.assert_allclose(gaussian_calibration(x), [2.50709, 6.75732, 11.95465], atol=1e-5)
    np.testing.assert_allclose(exponential_calibration(x), [9.10452, 15.19140, 21.44682], atol=1e-5)


def test_gaussian_calibration_is_exact_and_differentiable():
    for x in (0.0, 1e-3, 0.3, 3.0, 700.0):
        assert gaussian_calibration(x) == pytest.approx(scipy_calibration(x), rel=1e-9)
    slope = (scipy_calibration(2.001) - scipy_calibration(1.999)) / 0.002
    assert jax.grad(gaussian_calibration)(2.0) == pytest.approx(slope, rel=1e-5)


def test_exponential_calibration_has_the_slope_of_its_values():
    for x in (0.1, 2.0, 700.0):
        slope = (exponential_calibration(x + 1e-5) - exponential_calibration(x - 1e-5)) / 2e-5
        assert jax.grad(exponential_calibration)(x) == pytest.approx(float(slope), rel=1e-6)


def test_values():
    def value(threshold, bandit, goal=None):
        return float(threshold(PULLS, LEVEL, bandit.problem, goal or jb.Best()))

    assert value(Mixture(), HARD) == pytest.approx(27.90, abs=0.005)
    gaussian = 4 * np.log(4 + np.log(200)) + 2 * scipy_calibration(np.log(400) / 2)
    assert value(Mixture(), GAUSSIAN, jb.TopM(2)) == pytest.approx(gaussian)
    general = 6 * np.log(1 + np.log(200)) + 2 * exponential_calibration(np.log(300) / 2)
    assert value(Mixture(), BERNOULLI) == pytest.approx(general)
    assert value(KrichevskyTrofimov(), BERNOULLI) == pytest.approx(np.log(800 * 3 * 100))
    assert value(LogLog(2, 4, 2), HARD) == pytest.approx(2 * np.log((4 + np.log(200)) * 100))
    normalized = (np.sqrt(LEVEL + np.log(1 + 400 / 6)) + np.sqrt(1.5) * 2) ** 2
    assert value(SelfNormalized(2, ridge=3), HARD) == pytest.approx(normalized)

    rate = np.log(405.5 * 4 * 199**1.1 * 100)
    assert value(UnionBound(), BERNOULLI) == pytest.approx(rate + np.log(rate), rel=1e-5)
    assert value(UnionBound(simple=True), BERNOULLI) == pytest.approx(np.log(4440 * 199**1.1))
    assert value(UnionBound().for_use("racing"), BERNOULLI) == pytest.approx(
        np.log(4440 * 150**1.1)
    )


@jb.pytree
class Halved(Mixture):
    def __call__(self, *arguments):
        return super().__call__(*arguments) / 2


@pytest.mark.parametrize(
    ("rule", "bandit", "options", "proven"),
    [
        (jb.LeBAI(), HARD, {}, True),
        (jb.LeBAI(), HARD, {"threshold": LogLog()}, False),
        (jb.LeBAI(), HARD, {"threshold": Halved()}, False),
        (jb.LeBAI(), HARD, {"threshold": lambda *_: 30.0}, False),
        (jb.LeBAI(), HARD, {"threshold": SelfNormalized(1.0)}, True),
        (jb.LeBAI(), HARD, {"threshold": SelfNormalized(0.9)}, False),
        (jb.LeBAI(), HARD, {"threshold": KrichevskyTrofimov()}, False),
        (jb.LinGapE(), HARD, {"stopping": "gap"}, True),
        (jb.XYAdaptive(), HARD, {"stopping": "elimination"}, True),
        (jb.RAGE(), HARD, {"stopping": "elimination"}, True),
        (jb.Uniform(), BERNOULLI, {}, True),
        (jb.Uniform(), GAUSSIAN, {"threshold": KrichevskyTrofimov()}, False),
        (jb.Uniform(), BERNOULLI, {"threshold": UnionBound()}, False),
        (jb.KLLUCB(), BERNOULLI, {}, True),
        (jb.KLLUCB(), BERNOULLI, {"threshold": UnionBound(simple=True)}, False),
        (jb.KLRacing(), BERNOULLI, {}, True),
        (jb.KLRacing(), BERNOULLI, {"threshold": Mixture()}, False),
    ],
)
def test_what_counts_as_proven(rule, bandit, options, proven):
    strategy, _ = jb.Strategy(rule, **options).checked(bandit.problem, jb.Best(), np.float64)
    assert bool(is_proven(strategy, bandit, jb.Best())) == proven
