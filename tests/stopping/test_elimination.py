"""Elimination stopping, against the GLR on the same pulls and against a NumPy version."""

import jax
import numpy as np
import pytest
from tiers import long

import jaxbandits as jb

KEY, HEURISTIC = jax.random.key(0), jb.thresholds.LogLog()
ARMS = jb.Bandit(jb.Gaussian(), [1.0, 0.5, 0.45, 0.4, 0.0])
PLANE = jb.LinearBandit([[1, 0], [0, 1], [0.6, 0.8], [0.6, -0.8]], [1, 0])


@jb.pytree
class Signs(jb.Goal):
    def answer(self, values):
        return values > 0.2

    def margins(self, values, answer):
        return (2 * answer - 1) * (values - 0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bandit", "goal", "threshold"),
    [
        (ARMS, jb.Best(), None),
        (ARMS, jb.TopM(4, 0.1), jb.thresholds.EValue()),
        (ARMS, jb.AboveLevel(0.2), None),
        long(ARMS, Signs(), None),
        (PLANE, jb.Best(0.05, kind="multiplicative"), None),
        long(PLANE, jb.AboveLevel(0.3), None),
    ],
)
@pytest.mark.in_ci(2)
def test_it_never_stops_later_than_the_glr_and_often_sooner(bandit, goal, threshold):
    options = {"delta": [0.1, 0.01], "runs": 64, "tile_width": 32, "threshold": threshold}
    plain, early = (
        jb.identify(KEY, jb.Uniform(), bandit, goal, stopping=stopping, **options)
        for stopping in ("glr", "elimination")
    )
    assert early.proven and early.correct.all()
    assert (early.stopping_time <= plain.stopping_time).all()
    assert (early.stopping_time < plain.stopping_time).mean() > 0.05


@pytest.mark.parametrize("epsilon", [0.0, 0.2])
def test_by_hand_it_remembers_arms_or_with_an_epsilon_pairs(epsilon):
    strategy = jb.Strategy(
        jb.Uniform(), threshold=HEURISTIC, stopping="elimination", recommend="greedy"
    )
    means, rng = np.array([1.0, 0.8, 0.0, 0.1]), np.random.default_rng(0)
    for _ in range(4):
        state = strategy.init(jb.Problem(jb.Gaussian(), 4), jb.Best(epsilon), delta=0.3)
        pulls, totals, beaten = np.zeros(4), np.zeros(4), np.zeros((4, 4), bool)
        for time in range(1, 401):
            arm = time % 4
            reward = rng.normal(means[arm])
            state = strategy.update(state, arm, reward)
            pulls[arm], totals[arm] = pulls[arm] + 1, totals[arm] + reward
            with np.errstate(all="ignore"):
                leader = np.nanargmax(estimates := totals / pulls)
                margins = estimates[leader] - estimates + epsilon
                costs = margins**2 / (2 / pulls[leader] + 2 / pulls)
            rivals = np.arange(4) != leader
            beaten[leader] |= rivals & (costs > np.log((1 + np.log(time)) / 0.3))
            out = beaten[leader] if epsilon else beaten.any(0)
            assert bool(strategy.decide(state, delta=0.3).stop) == out[rivals].all()


def test_it_needs_delta_from_the_start():
    with pytest.raises(ValueError, match="needs delta="):
        jb.Strategy(jb.Uniform(), stopping="elimination").init(ARMS.problem, jb.Best())
