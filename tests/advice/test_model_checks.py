"""`jb.advise` holds its model against the results, in each of their forms."""

import numpy as np
import own_problems as own
import pytest

import jaxbandits as jb
from jaxbandits.advice.model_checks import Spelling, about_rewards
from jaxbandits.families.shared.rewards import Rewards

BURST = [[0, 0, 0, 0, 0, 90], [1, 2, 1, 0, 2, 1]]
SPIKED = [np.r_[np.zeros(199), 400] + np.linspace(-1, 1, 200) + shift for shift in (50, 0)]
LINE = jb.LinearProblem([[1], [2], [3]], noise_std=[1, 1, 2])


@pytest.mark.parametrize(
    ("model", "results", "finding"),
    [
        (jb.Poisson(), {"rewards": BURST}, "overdispersion"),
        (jb.Poisson(), {"histogram": ([0, 1, 2, 90], [[5, 0, 0, 1], [1, 3, 2, 0]])}, "overdispers"),
        pytest.param(own.Counts(), {"rewards": BURST}, "overdispersion", marks=pytest.mark.slow),
        pytest.param(
            jb.Gaussian(known=False), {"rewards": SPIKED}, "heavy", marks=pytest.mark.slow
        ),
        pytest.param(
            LINE, {"pulls": [99] * 3, "totals": [99, 990, 297]}, "not fit", marks=pytest.mark.slow
        ),
    ],
)
def test_nothing_stops_while_a_check_fails(model, results, finding):
    advice = jb.advise(model, goal=jb.Best(), delta=0.05, **results)
    assert advice.evidence > advice.threshold and not advice.stop and not advice.proven
    assert finding in advice.doubts[0] and "--" not in advice.doubts[0]


def test_sound_counts_keep_their_proven_stop():
    rewards = np.random.default_rng(0).poisson([[9], [1]], (2, 40))
    advice = jb.advise(jb.Poisson(), goal=jb.Best(), rewards=rewards, delta=0.05)
    assert advice.stop and advice.proven and advice.doubts == () and advice.test == "EValue"


def test_counts_that_vary_too_much_are_doubted_and_true_ones_seldom():
    rng, arms = np.random.default_rng(0), np.repeat([0, 1], 100)

    def doubted(draws):
        samples = (Rewards(arms, values, np.ones(200), 2) for values in draws.astype(float))
        return sum(bool(about_rewards([0, 1], x, jb.Poisson(), Spelling())) for x in samples)

    assert doubted(rng.negative_binomial(0.5, 0.1, (200, 200))) == 200
    assert doubted(rng.poisson(4.5, (200, 200))) <= 3  # each has the chance 0.001


def test_a_users_family_has_the_kurtosis_of_its_law():
    assert own.Counts().kurtosis_bound(np.array([0.5, 4])).tolist() == pytest.approx([2, 0.25])
