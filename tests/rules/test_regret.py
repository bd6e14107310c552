import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import over_lanes
from jaxbandits.numerics.lanes.values import Lanes
from jaxbandits.numerics.random.bits import as_key
from jaxbandits.simulation.play import reward_from
from jaxbandits.simulation.task import checked_times

KEY, TEN = jax.random.key(0), jb.instances.ten_bernoulli()
DRAWS, LEAST_P_VALUE = 20_000, 1e-4
FAMILIES = [jb.Bernoulli(), jb.Gaussian([0.5, 2.0]), jb.Poisson(), jb.Exponential()]
WORDS = random.threefry((jnp.uint32(4), jnp.uint32(5)), jnp.arange(DRAWS), 0)


def test_regret_is_the_gaps_times_the_pulls_at_each_time():
    def curve(horizon, times):
        return jb.minimize_regret(
            KEY, jb.UCB1(), TEN, horizon=horizon, runs=20, times=times, tile_width=8
        )

    whole = curve(1000, [1, 32, 33, 500])
    assert whole.times.tolist() == [1, 32, 33, 500, 1000]
    for column, horizon in ((1, 32), (2, 33), (3, 500), (4, 1000)):
        pulls = curve(horizon, [1, 2, 3, 4]).pulls
        assert (pulls.sum(1) == horizon).all()
        np.testing.assert_allclose(whole.regret[:, column], pulls @ (0.1 - TEN.means))


@pytest.mark.parametrize("horizon", [1, 7, 100, 101, 20_000, 10**9])
def test_default_times_increase_to_the_horizon(horizon):
    times = checked_times(horizon, None)
    assert (times[0] >= 1, times[-1], len(times)) == (True, horizon, min(horizon, 100))
    assert (np.diff(times) > 0).all()


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize(
    ("rule", "published"), [(jb.UCB1(1), 393), (jb.KLUCB(), 131), (jb.KLUCBPlus(), 79)]
)
def test_published_regret(float32, rule, published):
    regret = jb.minimize_regret(KEY, rule, TEN, horizon=20_000, runs=256, tile_width=256).regret[
        :, -1
    ]
    assert abs(regret.mean() - published) < 0.03 * published + 3 * regret.std() / 256**0.5


def posterior_after(family, pulls, totals):
    state = jb.Thompson().init(jb.Problem(family, 2))
    state = state.replace(pulls=jnp.array(pulls, jnp.int32), totals=jnp.array(totals, state.dtype))
    n, s = np.array(pulls), np.array(totals)
    return state, {
        jb.Bernoulli: stats.beta(1 + s, 1 + n - s),
        jb.Gaussian: stats.norm(s / n, np.array([0.5, 2]) / n**0.5),
        jb.Poisson: stats.gamma(1 + s, scale=1 / n),
        jb.Exponential: stats.invgamma(n, scale=s),
    }[type(family)]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_posterior_draws_and_quantiles(family):
    state, posterior = posterior_after(family, [1, 40], [1, 25])
    family, counts = state.problem.family, (state.counts, state.totals)
    draws = jax.jit(jax.vmap(lambda key: family.posterior_sample(key, *counts)))(as_key(WORDS))
    for levels in posterior.cdf(draws).T:
        assert stats.kstest(levels, "uniform").pvalue > LEAST_P_VALUE
    found = jax.jit(lambda tail: family.posterior_quantile(tail, *counts))(jnp.asarray(1e-7))
    np.testing.assert_allclose(found, posterior.isf(1e-7), rtol=1e-8)


def test_thompson_pulls_an_arm_as_often_as_it_is_likely_to_be_best():
    state, _ = posterior_after(jb.Bernoulli(), [1, 1], [1, 0])
    arms, _ = jax.jit(jax.vmap(jb.Thompson().select, (None, 0)))(
        state, jax.random.split(KEY, DRAWS)
    )
    assert stats.binomtest(int(arms.sum()), DRAWS, 1 / 6).pvalue > LEAST_P_VALUE


def test_linear_thompson_draws_from_the_ridge_posterior():
    arms, rule = np.array([[1.0, 0.2], [0.3, 1.0]]), jb.LinTS(ridge=2.0)
    state = rule.init(jb.LinearProblem(arms, noise_std=0.5))
    state = rule.update(rule.update(state, 0, 0.9), 0, 0.4)
    chosen, _ = jax.jit(jax.vmap(rule.select, (None, 0)))(state, jax.random.split(KEY, DRAWS))
    inverse, lead = np.linalg.inv(2 * np.eye(2) + 2 * np.outer(arms[0], arms[0])), arms[1] - arms[0]
    chance = stats.norm.cdf(lead @ inverse @ arms[0] * 1.3 / (0.5 * np.sqrt(lead @ inverse @ lead)))
    assert stats.binomtest(int(chosen.sum()), DRAWS, chance).pvalue > LEAST_P_VALUE


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_rewards_have_the_mean_and_variance_of_their_family(family):
    family = jb.Problem(family, 2).checked(np.float64)[0].family

    def reward(words):
        return reward_from(family, jnp.array([0.9, 0.3]), 1, family.noise(words, np.float64))

    rewards = np.asarray(jax.jit(jax.vmap(reward))(WORDS))
    variance = {jb.Bernoulli: 0.21, jb.Gaussian: 4, jb.Poisson: 0.3, jb.Exponential: 0.09}[
        type(family)
    ]
    assert stats.ttest_1samp(rewards, 0.3).pvalue > LEAST_P_VALUE
    assert stats.ttest_1samp((rewards - 0.3) ** 2, variance).pvalue > LEAST_P_VALUE


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES[1:], ids=repr)
@pytest.mark.parametrize("rule", [jb.KLUCB(), jb.IMED(), jb.Thompson(), jb.BayesUCB()], ids=repr)
@pytest.mark.in_ci(4)
def test_regret_is_near_the_lai_robbins_line_in_other_families(float32, rule, family):
    bandit = jb.Bandit(family, [2.0, 1.0])
    curve = jb.minimize_regret(KEY, rule, bandit, horizon=4000, runs=64, tile_width=64)
    line = jb.bounds.lai_robbins_constant(bandit) * np.log(4000)
    assert 0.3 * line < curve.regret[:, -1].mean() < 2 * line


@pytest.mark.slow
@pytest.mark.parametrize("rule", [jb.KLUCB(), jb.LinUCB(ridge=1e-30)], ids=repr)
def test_every_arm_is_tried_and_the_first_is_chosen_at_random(float32, rule):
    linear = isinstance(rule, jb.LinUCB)
    bandit = (
        jb.LinearBandit(np.eye(3), [-1, -1, 5]) if linear else jb.Bandit(jb.Bernoulli(), [0, 0, 1])
    )
    first, three = (
        jb.minimize_regret(KEY, rule, bandit, horizon=n, runs=900, times=[], tile_width=64).pulls
        for n in (1, 3)
    )
    assert stats.chisquare(first.sum(0)).pvalue > LEAST_P_VALUE
    assert (three == 1).all()


@pytest.mark.as_users
@pytest.mark.slow
def test_counts_and_sums_stay_right_past_two_to_the_24(float32):
    pulls, bandit = 2**24 + 2**22 + 1, jb.Bandit(jb.Bernoulli(), [0.25, 1])
    curve = jb.minimize_regret(KEY, jb.FixedAllocation([1, 0]), bandit, horizon=pulls, tile_width=1)
    assert curve.pulls[0].tolist() == [pulls - 1, 1]
    assert curve.regret[0, -1] == pytest.approx(0.75 * (pulls - 1), rel=1e-6)

    rule = jb.Uniform()
    state = rule.init(jb.Problem(jb.Gaussian(), 2))
    state = jax.lax.fori_loop(0, pulls, lambda _, state: rule.update(state, 0, 0.1), state)
    assert state.means[0] == pytest.approx(0.1, rel=1e-6)


def test_bayes_ucb_pulls_the_largest_quantile_in_close_races(precision):
    """Each state has twins, arms of mean 0 and 1, and a rival whose quantile is next to theirs."""
    rng, size = np.random.default_rng(0), 3000
    few, many = (np.exp(rng.uniform(0, top, size)).astype(int) for top in (5, 12))
    tail, wins = 1 / (2 * few + many + 41), rng.integers(few + 1)
    quantile = stats.beta.isf(tail, 1 + wins, 1 + few - wins)
    matching = stats.binom.ppf(tail, many + 1, quantile).clip(0, many)
    pulls = np.stack([few, many, few, np.full(size, 40)], 1)
    totals = np.stack([wins, matching, wins, 40 * (rng.random(size) < 0.1)], 1)
    rule = jb.BayesUCB()
    start = rule.init(jb.Problem(jb.Bernoulli(), 4))

    def choose(pulls, totals, words):
        state = start.replace(time=pulls.sum(), pulls=pulls, totals=totals)
        return rule.select(state, as_key(words))[0]

    given = jnp.asarray(pulls.T, jnp.int32), jnp.asarray(totals.T, precision)
    lanes = jax.tree.map(Lanes, (*given, tuple(x[:size] for x in WORDS)))
    arms = np.asarray(jax.jit(over_lanes(choose, size))(*lanes).array)
    exact = stats.beta.isf(tail[:, None], 1 + totals, 1 + pulls - totals)
    rounding = 1e-6 if precision == "float32" else 1e-12
    np.testing.assert_allclose(exact[np.arange(size), arms], exact.max(1), rtol=rounding)
    assert stats.binomtest((arms == 0).sum(), (arms % 2 == 0).sum()).pvalue > LEAST_P_VALUE
