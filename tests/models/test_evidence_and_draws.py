"""The evidence of each model from raw rewards, its draws, and its checks."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from library_problems import least_cost
from scipy import optimize, stats
from scipy.special import expit

import jaxbandits as jb

KEY, HEURISTIC = jax.random.key(0), jb.thresholds.LogLog()
FEATURES = np.array([[1, 0], [0, 1], [0.8, 0.6], [0.6, -0.8]])
SCALE = [-1, 0, 0.1, 2]
LAWS = np.array([[0.1, 0, 0.3, 0.6], [0.3, 0.3, 0.4, 0], [0, 1, 0, 0]])


def decided(problem, goal, arms, rewards):
    strategy = jb.Strategy(jb.Uniform(), threshold=HEURISTIC)
    state = strategy.init(problem, goal)
    for arm, reward in zip(arms, rewards, strict=True):
        state = strategy.update(state, arm, reward)
    return strategy.decide(state, delta=0.1), state


def close(precision, expected):
    return pytest.approx(expected, rel=1e-3 if precision == "float32" else 1e-5)


def test_unknown_variance_evidence_spends_two_pulls_of_each_arm(precision):
    rng, arms = np.random.default_rng(0), np.arange(45) % 3
    rewards = rng.normal(100 + np.array([3, 0, 1])[arms], np.array([1, 0.3, 2])[arms])
    problem = jb.Problem(jb.Gaussian(known=False), 3)
    decision, _ = decided(problem, jb.Best(), arms, rewards)
    by_arm = rewards.reshape(-1, 3)
    fitted = jb.Bandit(jb.Gaussian(by_arm.std(0), known=False), by_arm.mean(0))
    assert decision.evidence == close(precision, least_cost(fitted, jb.Best(), 0, np.full(3, 13)))


def test_equal_rewards_say_nothing_of_a_variance(precision):
    arms, problem = np.arange(60) % 2, jb.Problem(jb.Gaussian(known=False), 2)
    rewards = np.where(arms, 0.1, np.random.default_rng(0).normal(50, 1, 60))
    assert decided(problem, jb.Best(), arms, rewards)[0].evidence < 1e-3


def test_no_rule_sees_an_unknown_deviation():
    assert not jax.tree.leaves(jb.Bandit(jb.Gaussian(3.0, known=False), [1, 0]).problem)


@pytest.mark.slow
def test_ratings_evidence_allows_for_ratings_never_seen(precision):
    rng, arms = np.random.default_rng(0), np.arange(60) % 3
    rewards = np.array([rng.choice(SCALE, p=LAWS[arm]) for arm in arms])
    decision, _ = decided(jb.RatingsBandit(SCALE, LAWS).problem, jb.Best(), arms, rewards)
    fitted = jb.RatingsBandit(SCALE, (rewards.reshape(-1, 3, 1) == SCALE).mean(0))
    assert decision.evidence == close(precision, least_cost(fitted, jb.Best(), 0, np.full(3, 20)))


@pytest.mark.parametrize("theta", [[1.5, -0.5], [40, -20]], ids=["mixed", "separable"])
def test_logistic_evidence_is_the_log_likelihood_ratio(theta, precision):
    rng, arms = np.random.default_rng(0), np.arange(120) % 4
    rewards = (rng.random(120) < expit(FEATURES[arms] @ theta)).astype(float)
    decision, _ = decided(
        jb.LogisticBandit(FEATURES, theta).problem, jb.AboveLevel(0.2), arms, rewards
    )

    def least_loss(*constraints):
        return optimize.minimize(
            lambda x: np.logaddexp(0, (1 - 2 * rewards) * (FEATURES[arms] @ x)).sum(),
            np.zeros(2),
            method="SLSQP",
            constraints=constraints,
            options={"ftol": 1e-13, "maxiter": 500},
        ).fun

    signs = np.where(decision.answer, 1, -1)
    pieces = (
        optimize.LinearConstraint(s * z, ub=s * 0.2) for s, z in zip(signs, FEATURES, strict=True)
    )
    expected = min(map(least_loss, pieces)) - least_loss()
    assert expected > 0.05 and decision.evidence == pytest.approx(expected, abs=0.01)


def test_noise_that_differs_by_arm_gives_weighted_least_squares(precision):
    rng, arms, noise = np.random.default_rng(0), np.arange(40) % 4, np.array([1, 3, 0.2, 0.5])
    rewards = rng.normal(FEATURES[arms, 0], noise[arms])
    problem = jb.LinearProblem(FEATURES, noise_std=noise)
    decision, state = decided(problem, jb.Best(), arms, rewards)
    theta = np.linalg.lstsq(FEATURES[arms] / noise[arms, None], rewards / noise[arms])[0]
    np.testing.assert_allclose(state.estimate, theta, atol=1e-5)
    fitted = jb.LinearBandit(FEATURES, theta, noise_std=noise)
    expected = least_cost(fitted, jb.Best(), decision.answer, np.full(4, 10))
    assert decision.evidence == close(precision, expected)


@pytest.mark.slow
def test_linear_policies_rank_arms_by_reward_and_not_by_reward_over_noise():
    bandit = jb.LinearBandit(np.eye(2), [1.0, 0.5], noise_std=[0.5, 0.05])
    for rule in jb.LinUCB(), jb.LinTS():
        pulls = jb.minimize_regret(KEY, rule, bandit, horizon=300, runs=16).pulls
        assert np.median(pulls[:, 0]) > 200


def test_ratings_are_drawn_from_their_laws():
    bandit = jb.RatingsBandit(SCALE, LAWS)
    options = {"delta": 1e-300, "max_pulls": 1500, "tile_width": 1}
    trace = jb.replay(KEY, jb.Uniform(), bandit, jb.AboveLevel(0.0), **options)
    for arm, law in enumerate(LAWS):
        counts = (trace.rewards[trace.arms == arm, None] == SCALE).sum(0)
        low, high = stats.binom.interval(0.9999, 500, law)
        assert counts.sum() == 500 and ((low <= counts) & (counts <= high)).all()


def heavy_tails(key, arm, mean):
    return mean + jax.random.t(key, 1.2) * (arm + 1)


@pytest.mark.slow
def test_rewards_of_ones_own_are_what_the_rule_sees_and_void_the_proof():
    bandit = jb.Bandit(jb.Gaussian(), [0.3, 0.0])
    wrong = dataclasses.replace(bandit, rewards=heavy_tails)
    options = {"delta": 0.01, "runs": 200, "tile_width": 32}
    right, broken = (
        jb.identify(KEY, jb.Uniform(), x, jb.Best(), **options) for x in (bandit, wrong)
    )
    assert right.proven and right.correct.all()
    assert not broken.proven and (~broken.correct).mean() > 0.1


@pytest.mark.slow
def test_resampled_rewards_are_replayed_and_stacked():
    data = jnp.array([[1.0, 2.0, 4.0], [0.0, 0.5, 1.5]])
    resample = jax.tree_util.Partial(
        lambda data, key, arm, _: jax.random.choice(key, data[arm]), data
    )
    stack = jb.stack(
        [jb.Bandit(jb.Gaussian(std), data.mean(1), rewards=resample) for std in (1, 2)]
    )
    trace = jb.replay(KEY, jb.Uniform(), stack, jb.Best(), delta=1e-9, instance=1, tile_width=2)
    assert trace.correct
    for arm in 0, 1:
        assert set(trace.rewards[trace.arms == arm].tolist()) == set(data[arm].tolist())


@pytest.mark.slow
def test_a_reward_that_the_model_cannot_count_is_an_error():
    bandit = jb.Bandit(jb.Bernoulli(), [0.5, 0.4], rewards=heavy_tails)
    with pytest.raises(FloatingPointError, match="rewards="):
        jb.identify(KEY, jb.Uniform(), bandit, jb.Best(), delta=0.1, runs=4, tile_width=4)


UNKNOWN, STARS = jb.Bandit(jb.Gaussian(known=False), [1, 0]), jb.RatingsBandit(SCALE, LAWS)
CLICKS, PLANE = jb.LogisticBandit(FEATURES, [1, 0]), jb.LinearBandit(FEATURES, [1, 0])


def run(rule, bandit, goal=None, **options):
    return lambda: jb.identify(KEY, rule, bandit, goal or jb.Best(0.1), delta=0.1, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.RatingsBandit([2, 1], [[0.5, 0.5]]), "ratings must increase"),
        (run(jb.Uniform(), jb.RatingsBandit([1, 2], [[3, 4], [1, 1]])), "must sum to 1"),
        (run(jb.Uniform(), jb.RatingsBandit([1, 2], [[-1, 2], [1, 0]])), "at least 0"),
        (run(jb.Uniform(), jb.RatingsBandit([1, 2, 3], [[1, 0]])), "each of the 3 ratings"),
        (run(jb.Uniform(), jb.Bandit(jb.Gaussian(), [1, 0], costs=[1, 0])), "costs must be finite"),
        (run(jb.Uniform(), jb.Bandit(jb.Gaussian(), [1, 0], costs=2)), "each of the 2 arms"),
        (run(jb.Uniform(), dataclasses.replace(PLANE, noise_std=[1, 2])), "or one an arm"),
        (lambda: jb.Bandit(jb.Gaussian(), [1, 0], rewards=[1, 2]), "rewards must be a function"),
        (lambda: jb.Uniform().update(jb.Uniform().init(STARS.problem), 0, 1), "one of the ratings"),
        (run(jb.KLLUCB(), STARS), "KLLUCB does not serve ratings"),
        (run(jb.LUCB(), jb.Bandit(jb.Gaussian(), [1, 0]), jb.Best(lowest=True)), "lowest=True"),
        (run(jb.XYStatic(), PLANE, jb.Best(lowest=True)), "lowest=True"),
        (run(jb.LeBAI(), CLICKS), "only on a LinearBandit"),
        (run(jb.LinGapE(), PLANE, jb.AllGood(0.1)), "pieces of one row"),
        (lambda: jb.minimize_regret(KEY, jb.KLUCB(), UNKNOWN, horizon=9), "unknown variance"),
        (lambda: jb.bounds.lai_robbins_constant(UNKNOWN), "known variance"),
        (
            lambda: jb.plan(CLICKS, jb.Best(), delta=0.1, batch=9, deadline=9),
            "a logistic model",
        ),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.slow
def test_unknown_variances_do_not_depend_on_the_unit_or_the_origin(float32):
    def bandit(unit, means=(1, 0, 0.3)):
        return jb.Bandit(jb.Gaussian(unit, known=False), np.multiply(means, unit))

    times = [jb.characteristic_time(bandit(unit), jb.Best()) for unit in (1, 1e-12, 1e12)]
    np.testing.assert_allclose(times, times[0], rtol=2e-3)
    far = bandit(1e-6, [5e6, 4e6])
    runs = jb.identify(jax.random.key(0), jb.Uniform(), far, jb.Best(), delta=0.05, max_pulls=50)
    assert runs.correct.all()
