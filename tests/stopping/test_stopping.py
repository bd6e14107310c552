"""The GLR rule and its recommendations, by hand, against NumPy, SciPy and CVXPY."""

import itertools

import cvxpy as cp
import jax
import numpy as np
import numpy_rules as ref
import pytest
from scipy import optimize

import jaxbandits as jb

KEY = jax.random.key(0)


def by_glr(**options):
    return jb.Strategy(jb.Uniform(), threshold=jb.thresholds.Mixture(), **options)


def fed(strategy, bandit, goal, arms, rewards):
    """The state and the NumPy data after the same rewards."""
    state, data = strategy.init(bandit.problem, goal), ref.Data(bandit, goal, None)
    update = jax.jit(jb.Strategy.update)
    for arm, reward in zip(arms, rewards, strict=True):
        state = update(strategy, state, arm, reward)
        data.add(arm, reward)
    return state, data


def noisy_rounds(bandit, rounds, seed=0):
    rng = np.random.default_rng(seed)
    arms = np.r_[np.arange(len(bandit.arms)), rng.integers(len(bandit.arms), size=rounds)]
    return arms, bandit.means[arms] + bandit.noise_std * rng.normal(size=len(arms))


@pytest.mark.parametrize(
    ("answers", "dimension", "epsilon", "kind"),
    [
        (5, 2, 0.6, "multiplicative"),
        (40, 6, 0.6, "multiplicative"),
        (40, 6, 0.15, "multiplicative"),
        (40, 6, 2.0, "additive"),
        (20, 14, 0.6, "multiplicative"),
    ],
)
def test_instant_furthest_answer(answers, dimension, epsilon, kind):
    """Few answers are compared all at once, and many by a search. Large d has its own loop."""
    rng, differed = np.random.default_rng(answers), 0
    goal, strategy = jb.Best(epsilon, kind=kind), by_glr()
    for seed in range(12):
        theta = rng.normal(size=dimension)
        features = rng.normal(size=(answers, dimension)) + theta
        bandit = jb.LinearBandit(rng.normal(size=(16, dimension)), theta, features, noise_std=0.5)
        state, data = fed(strategy, bandit, goal, *noisy_rounds(bandit, 10, seed))
        decision, (answer, evidence) = strategy.decide(state, delta=0.1), data.instant_furthest()
        assert decision.answer == answer
        assert decision.evidence == pytest.approx(evidence, rel=1e-8)
        np.testing.assert_allclose(state.estimate, data.estimate(), rtol=1e-8)
        differed += answer != data.greedy()
    assert differed


def test_greedy_answer_with_the_ridge_estimate():
    bandit, goal = jb.LinearBandit(jb.instances.hard().arms, [1, 0], noise_std=0.3), jb.Best(0.2)
    threshold = jb.thresholds.SelfNormalized(1.0, ridge=5.0)
    strategy = jb.Strategy(jb.Uniform(), threshold=threshold, recommend="greedy")
    state, data = fed(strategy, bandit, goal, *noisy_rounds(bandit, 30))
    decision, greedy = strategy.decide(state, delta=0.1), np.argmax(data.answers @ data.estimate(5))
    assert decision.answer == greedy
    assert decision.evidence == pytest.approx(data.closest(greedy, ridge=5)[0], rel=1e-9)


def test_furthest_answer_is_that_of_the_estimate():
    bandit, goal = jb.instances.hard(), jb.Best(0.05)
    arms = np.arange(60) % 4
    strategy = by_glr(recommend="furthest")
    state, data = fed(strategy, bandit, goal, arms, bandit.means[arms])
    decision = strategy.decide(state, delta=0.1)
    assert (decision.answer, data.greedy()) == (2, 0)
    assert decision.evidence == pytest.approx(data.closest(2)[0], rel=1e-9)


def test_no_evidence_in_a_direction_not_yet_measured(precision):
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    strategy, arms = by_glr(), np.arange(20) % 2
    for answers, expected in (([0, 1], 10 * 100**2 / 4), ([0, 2], 0)):
        bandit = jb.LinearBandit(rotation, 100 * rotation[0], rotation[answers])
        state, _ = fed(strategy, bandit, jb.Best(), arms, bandit.means[arms])
        assert strategy.decide(state, delta=0.1).evidence == pytest.approx(expected, rel=1e-4)


def test_units_and_unused_coordinates_do_not_matter(precision):
    plain, goal, strategy = jb.instances.hard(), jb.Best(0.3), by_glr()
    mixing = np.array([[1e-4, 3e3, 0, 2], [1e-4, -1e3, 0, 5]])
    mixed = jb.LinearBandit(plain.arms @ mixing, np.linalg.pinv(mixing) @ plain.theta)
    history = noisy_rounds(plain, 200)
    data = fed(strategy, plain, goal, *history)[1]
    state, _ = fed(strategy, mixed, goal, *history)
    assert strategy.decide(state, delta=0.1).evidence == pytest.approx(
        data.instant_furthest()[1], rel=1e-4
    )


def test_a_negative_estimate_blocks_a_multiplicative_stop():
    bandit, goal = jb.LinearBandit(np.eye(2), [1, 0]), jb.Best(0.1, kind="multiplicative")
    for recommend in ("greedy", "instant_furthest"):
        strategy = by_glr(recommend=recommend)
        state, _ = fed(strategy, bandit, goal, [0, 1], [-100.0, -1.0])
        decision = strategy.decide(state, delta=0.1)
        assert (decision.stop, decision.answer, decision.evidence) == (False, 1, 0)


def test_the_evidence_honours_a_parameter_set():
    lower, upper = np.array([0.8, -0.1]), np.array([1.05, 0.5])
    bandit = jb.LinearBandit(jb.instances.hard().arms, [1, 0], parameter_set=jb.Box(lower, upper))
    goal, strategy = jb.Best(0.05), by_glr()
    state, data = fed(strategy, bandit, goal, *noisy_rounds(bandit, 30, seed=4))
    estimate, other = data.estimate(), cp.Variable(2)
    assert (estimate < lower).any() or (estimate > upper).any()

    def divergence(answer, rival):
        wrong = (data.answers[answer] - data.answers[rival]) @ other + 0.05 <= 0
        cost = cp.Minimize(data.pulls @ cp.square(data.arms @ (other - estimate)) / 2)
        return cp.Problem(cost, [wrong, other >= lower, other <= upper]).solve(cp.CLARABEL)

    values = data.answers @ estimate
    correct = np.flatnonzero(values >= values.max() - 0.05)
    expected = max(min(divergence(z, x) for x in range(4) if x != z) for z in correct)
    assert expected > data.instant_furthest()[1] * 1.01
    assert strategy.decide(state, delta=0.1).evidence == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("goal", [jb.Best(), jb.Best(0.3), jb.TopM(2, 0.05)], ids=repr)
def test_independent_arms(goal):
    pulls, wins = np.array([8, 200, 30, 50]), np.array([6, 140, 0, 25])
    arms = np.repeat(range(4), pulls)
    rewards = np.concatenate([np.arange(n) < s for n, s in zip(pulls, wins, strict=True)]) * 1.0
    strategy, means = (
        jb.Strategy(jb.Uniform(), threshold=jb.thresholds.KrichevskyTrofimov()),
        wins / pulls,
    )
    state, _ = fed(strategy, jb.Bandit(jb.Bernoulli(), means), goal, arms, rewards)

    def cost(a, b):
        def total(x):
            return pulls[a] * ref.kl(means[a], x) + pulls[b] * ref.kl(means[b], x + goal.epsilon)

        best = optimize.minimize_scalar(
            total, bounds=(0, 1 - goal.epsilon), options={"xatol": 1e-12}
        )
        return best.fun if means[a] + goal.epsilon > means[b] else 0

    evidence = {
        answer: min(cost(a, b) for a in answer for b in range(4) if b not in answer)
        for answer in itertools.combinations(range(4), getattr(goal, "m", 1))
    }
    decision = strategy.decide(state, delta=0.1)
    assert tuple(np.ravel(decision.answer)) == max(evidence, key=evidence.get)
    assert decision.evidence == pytest.approx(max(evidence.values()), rel=1e-7)
    pairs = 4 if isinstance(goal, jb.TopM) else 3
    assert decision.threshold == pytest.approx(np.log(2 * pulls.sum() * pairs / 0.1))
