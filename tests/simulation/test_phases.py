"""Phases whose rewards are drawn as sums, against SciPy's laws and against single pulls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from tiers import long

import jaxbandits as jb
from jaxbandits.numerics import random
from jaxbandits.simulation import exploration
from jaxbandits.simulation.exploration import budget_task

KEY, DRAWS = jax.random.key(0), 20_000
PULLS = np.array([0, 1, 7, 256, 257, 5000, 3_000_000, 10**6], np.int32)
CHANCES = np.array([0.5, 0.3, 0.9, 0.02, 0.5, 0.999, 0.3, 2e-6])
LAWS = {
    jb.Bernoulli(): stats.binom,
    jb.Gaussian(2.0): lambda n, mean: stats.norm(n * mean, 2 * n**0.5),
    jb.Poisson(): lambda n, mean: stats.poisson(n * mean),
    jb.Exponential(): lambda n, mean: stats.gamma(n, scale=mean),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_a_sum_has_the_law_of_its_rewards(family, float32):
    def draw(number):
        words = random.threefry((jnp.uint32(1), jnp.uint32(2)), number, 0)
        return family.summed(words, jnp.asarray(CHANCES, jnp.float32), PULLS)

    sums = np.asarray(jax.jit(jax.vmap(draw))(np.arange(DRAWS)), float)
    assert not sums[:, 0].any()
    for pulls, mean, own in zip(PULLS[1:], CHANCES[1:], sums.T[1:], strict=True):
        law = LAWS[family](int(pulls), mean)
        edges = np.unique(law.ppf([0.001, 0.02, 0.2, 0.5, 0.8, 0.98, 0.999]))
        expected, found = law.cdf(edges), (own[:, None] <= edges).mean(0)
        assert (abs(found - expected) <= 4.5 * np.sqrt(expected * (1 - expected) / DRAWS)).all()
    assert abs(np.corrcoef(sums[:, 3], sums[:, 4])[0, 1]) < 4.5 / DRAWS**0.5


COINS = jb.Bandit(jb.Bernoulli(), [0.45, 0.5, 0.4, 0.47, 0.2])
LINEAR = jb.LinearBandit([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.9, 0.3, 0]], [0.3, 0.15, 0.2])


def test_sums_are_drawn_only_where_they_serve_and_save_time():
    @jb.pytree
    class Mine(jb.SuccessiveRejects):
        pass

    def by_sums(rule, bandit=COINS, budget=1000, times=(1000,), batch=1):
        task = budget_task(rule, bandit, jb.Best(), budget, times, batch)
        return task.recorder is exploration._PhaseRecorder

    rule = jb.SuccessiveRejects()
    assert by_sums(rule) and by_sums(rule, budget=10**5, times=None)
    unknown = jb.Bandit(jb.Gaussian(known=False), COINS.means)
    others = jb.LogisticBandit(LINEAR.arms, LINEAR.theta), jb.RatingsBandit([0, 1], np.eye(2))
    others += unknown, jb.Bandit(jb.Bernoulli(), COINS.means, rewards=lambda key, arm, mean: mean)
    assert not any(by_sums(rule, bandit) for bandit in others)
    assert not (by_sums(Mine()) or by_sums(jb.Uniform()))
    assert not (by_sums(rule, times=None) or by_sums(rule, batch=2))


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize(
    ("rule", "bandit"),
    [
        (jb.SuccessiveRejects(), COINS),
        long(jb.SequentialHalving(), COINS),
        long(jb.ODLinBAI(), LINEAR),
    ],
    ids=lambda x: type(x).__name__,
)
def test_runs_by_sums_have_the_law_of_single_pulls(rule, bandit, monkeypatch, float32):
    def explore():
        options = {"budget": 603, "times": [3, 101, 300, 450], "runs": DRAWS}
        return jax.device_get(jb.explore(KEY, rule, bandit, jb.Best(), **options))

    summed = explore()
    monkeypatch.setattr(exploration, "_PULLS_FOR_A_SUM", np.inf)
    stepped = explore()
    assert (summed.pulls.sum(1) == 603).all() and (summed.answer != stepped.answer).any()
    for field in "pulls", "answer", "correct", "simple_regret":
        ours, theirs = (getattr(x, field).astype(float) for x in (summed, stepped))
        error = np.sqrt((ours.var(0) + theirs.var(0)) / DRAWS)
        assert (abs(ours.mean(0) - theirs.mean(0)) <= 4.5 * error).all(), field
