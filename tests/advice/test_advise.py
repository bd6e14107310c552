import math

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxbandits as jb
from jaxbandits.advice import split
from jaxbandits.allocation.constraints import Feasible
from jaxbandits.stopping.defaults import glr_threshold

pytestmark = pytest.mark.shares("advice")

# Most tests have five arms, so that they share compiled programs.
PULLS, WINS = np.array([900, 1100, 500, 400, 300]), np.array([108, 165, 50, 32, 15])
EVEN = np.full(5, 1000)
STD = np.array([1.0, 2.0, 1.0, 0.5, 3.0])
FEATURES = np.array([[1, 0], [0, 1], [0.8, 0.5], [-0.5, 0.5], [1, 1.0]])
NO_COUNTS = {"pulls": None, "totals": None}
LINEAR = jb.LinearProblem(FEATURES, noise_std=2.0)

DIVERGENCES = {
    jb.Bernoulli: lambda p, q: special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q),
    jb.Poisson: special.kl_div,
    jb.Exponential: lambda p, q: p / q - 1 - np.log(p / q),
}


def advise(pulls=PULLS, totals=WINS, epsilon=0.0, model=None, **options):
    """Under the likelihood ratio, whose numbers can be checked by hand."""
    glr = jb.thresholds.Mixture() if model else jb.thresholds.KrichevskyTrofimov()
    options = {"delta": 0.05, "threshold": glr} | options
    return jb.advise(model or jb.Bernoulli(), pulls, totals, jb.Best(epsilon), **options)


def scipy_glr(family, pulls, totals, inside, epsilon):
    d, means = DIVERGENCES[type(family)], totals / pulls

    def swap(a, b):
        return optimize.minimize_scalar(
            lambda x: pulls[a] * d(means[a], x) + pulls[b] * d(means[b], x + epsilon),
            bounds=(means[b] - epsilon, means[a]),
            options={"xatol": 1e-12},
        ).fun

    return min(swap(a, b) for a in inside for b in range(len(pulls)) if b not in inside)


@pytest.mark.parametrize("epsilon", [0.0, 0.01, 0.045])
def test_bernoulli_evidence_and_threshold(epsilon):
    advice = advise(epsilon=epsilon)
    assert advice.evidence == pytest.approx(scipy_glr(jb.Bernoulli(), PULLS, WINS, [1], epsilon))
    assert advice.threshold == pytest.approx(math.log(2 * 3200 * 4 / 0.05))
    assert advice.answer == 1 and advice.proven
    assert advice.stop == (advice.evidence > advice.threshold)


@pytest.mark.slow
@pytest.mark.parametrize("family", [jb.Poisson(), jb.Exponential()])
def test_other_families(family):
    advice, d = advise(epsilon=0.01, model=family), DIVERGENCES[type(family)]
    assert advice.evidence == pytest.approx(scipy_glr(family, PULLS, WINS, [1], 0.01))
    # At ln(K/δ) = 5, the calibration function is 15.19140.
    advice = advise(model=family, delta=5 * math.exp(-5))
    for end in (advice.lower, advice.upper):
        level = 3 * np.log(1 + np.log(PULLS)) + 15.19140
        np.testing.assert_allclose(PULLS * d(WINS / PULLS, end), level, rtol=1e-6)
    fresh = advise(PULLS * [1, 0, 1, 1, 1], WINS * [1, 0, 1, 1, 1], model=family)
    assert fresh.weights.argmax() == 1 and (fresh.lower[1], fresh.upper[1]) == (0, math.inf)


def test_gaussian_closed_forms():
    means = np.array([-3.0, -2.5, -2.9, -2.8, -4.0])
    advice = advise(PULLS, PULLS * means, 0.1, jb.Gaussian(STD), delta=5 * math.exp(-5))
    variances = STD**2 / PULLS
    costs = (means[1] - means + 0.1) ** 2 / (2 * (variances + variances[1]))
    assert advice.answer == 1 and advice.evidence == pytest.approx(np.delete(costs, 1).min())
    widths = np.sqrt(2 * variances * (2 * np.log(4 + np.log(PULLS)) + 6.75732))
    np.testing.assert_allclose([advice.lower, advice.upper], [means - widths, means + widths], 1e-6)


@pytest.mark.slow
def test_top_m():
    advice = jb.advise(
        jb.Bernoulli(),
        PULLS,
        WINS,
        jb.TopM(2, 0.01),
        delta=0.05,
        threshold=jb.thresholds.KrichevskyTrofimov(),
    )
    assert advice.answer.tolist() == [0, 1]
    assert advice.evidence == pytest.approx(scipy_glr(jb.Bernoulli(), PULLS, WINS, [0, 1], 0.01))
    assert advice.threshold == pytest.approx(math.log(2 * 3200 * 6 / 0.05))


def test_linear_model_against_least_squares():
    pulls, totals = np.array([30, 50, 0, 20, 0]), np.array([33.0, 9.0, 0, -10.0, 0])
    advice = advise(pulls, totals, model=LINEAR, delta=math.exp(-5))
    covariance = 4 * np.linalg.inv(FEATURES.T @ (pulls[:, None] * FEATURES))
    values = FEATURES @ covariance @ FEATURES.T @ totals / 4
    rivals = FEATURES[4] - FEATURES[:4]
    costs = (values[4] - values[:4]) ** 2 / (2 * ((rivals @ covariance) * rivals).sum(1))
    assert advice.answer == 4 and advice.evidence == pytest.approx(costs.min())
    level = 10 * math.log(4 + math.log(102 / 5)) + 5 * 2.50709
    assert advice.threshold == pytest.approx(level, rel=1e-6) and advice.proven
    widths = np.sqrt(2 * level * ((FEATURES @ covariance) * FEATURES).sum(1))
    np.testing.assert_allclose(
        [advice.lower, advice.upper], [values - widths, values + widths], 1e-5
    )

    gaps = np.sqrt(2 * level * ((rivals @ covariance) * rivals).sum(1))
    np.testing.assert_allclose(advice.difference_upper[:4], values[:4] - values[4] + gaps, 1e-5)

    blind = advise([9, 0, 0, 0, 0], [5.0, 0, 0, 0, 0], model=LINEAR, batch=8)
    assert not blind.stop and math.isnan(blind.remaining_pulls)
    assert np.isnan(blind.means).tolist() == [False, True, True, True, True]
    assert blind.next_pulls.tolist() == [0, 2, 2, 2, 2]


@pytest.mark.long
def test_ridge_estimate_on_dependent_features_with_a_relative_epsilon():
    features = FEATURES @ np.array([[1, 0, 0.3], [0, 1, 0.7]])
    totals = PULLS * (FEATURES @ [1, 0.01])
    model, goal = jb.LinearProblem(features), jb.Best(0.01, kind="multiplicative")
    plain = jb.advise(model, PULLS, totals, goal, delta=0.05, threshold=jb.thresholds.Mixture())
    np.testing.assert_allclose(plain.means, totals / PULLS)
    goal = jb.Best(plain.suggested_epsilon, kind="multiplicative")
    assert jb.advise(model, PULLS, totals, goal, delta=0.05).stop

    threshold = jb.thresholds.SelfNormalized(2.0, ridge=30.0)
    ridge = jb.advise(model, PULLS, totals, goal, delta=0.05, threshold=threshold)
    inverse = np.linalg.inv(features.T @ (PULLS[:, None] * features) + 30 * np.eye(3))
    widths = np.sqrt(2 * ridge.threshold * ((features @ inverse) * features).sum(1))
    np.testing.assert_allclose(ridge.upper, features @ inverse @ features.T @ totals + widths)


def test_bernoulli_intervals_miss_less_often_than_delta_over_all_looks():
    advice = advise()
    level = np.log(2 * np.sqrt(PULLS) * 5 / 0.05)
    for end in (advice.lower, advice.upper):
        np.testing.assert_allclose(PULLS * DIVERGENCES[jb.Bernoulli](WINS / PULLS, end), level)
    # The exact chance that one arm's interval ever misses, by following the paths not yet out.
    for mean in (0.02, 0.5):
        alive = np.ones(1)
        for pulls in range(1, 2001):
            alive = np.convolve(alive, [1 - mean, mean])
            cost = pulls * DIVERGENCES[jb.Bernoulli](np.arange(pulls + 1) / pulls, mean)
            alive[cost > np.log(2 * np.sqrt(pulls) * 5 / 0.05)] = 0
        assert 1 - alive.sum() < 0.05 / 5


def test_differences_from_the_leader_are_where_the_pair_glr_meets_its_level():
    advice = advise()
    assert advice.reference == 1 and advice.difference_lower[1] == advice.difference_upper[1] == 0
    np.testing.assert_allclose(advice.differences, WINS / PULLS - 0.15, atol=1e-15)
    for arm in (0, 2, 3, 4):
        level = math.log(2 * (PULLS[arm] + PULLS[1]) * 10 / 0.05)
        for pair, epsilon in (
            ([arm, 1], -advice.difference_lower[arm]),
            ([1, arm], advice.difference_upper[arm]),
        ):
            glr = scipy_glr(jb.Bernoulli(), PULLS[pair], WINS[pair], [0], epsilon)
            assert level < glr < level * (1 + 1e-5)
    blind = advise([9, 9, 9, 9, 0], [9, 0, 9, 4, 0])
    assert np.isnan(blind.differences[4]) and blind.difference_lower[[1, 4]].tolist() == [-1, -1]


def test_a_floor_for_one_arm_leaves_the_others_free():
    assert advise(batch=1000).next_pulls[3:].max() < 20
    shares = advise(floor=[0, 0, 0, 0, 0.3], batch=1001).next_pulls
    assert shares[4] == 301 and shares[3] < 20 and shares.sum() == 1001
    first = advise(0 * EVEN, 0 * EVEN, floor=[0.96, 0, 0, 0, 0], batch=100)
    assert first.next_pulls.tolist() == [96, 1, 1, 1, 1]


def test_counts_far_above_2_to_the_24_stay_exact_in_float32_mode(float32):
    pulls = np.full(5, 10**13)
    totals = np.array([10**12, 10**12 + 10**7, 10**11, 10**11, 10**11])
    advice = advise(pulls, totals, batch=10**12)
    assert advice.evidence == pytest.approx(1e13 * 1e-12 / (4 * 0.09), rel=1e-4)
    assert advice.next_pulls.sum() == 10**12 and not jax.config.jax_enable_x64


def test_a_settled_estimate_gets_the_published_optimal_allocation():
    means = np.array([0.3, 0.21, 0.2, 0.19, 0.18])
    advice = advise(np.full(5, 10**6), np.round(10**6 * means), batch=10**12)
    np.testing.assert_allclose(advice.weights[:2], [0.335885, 0.251499], atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bandit", "goal"),
    [
        (jb.Bandit(jb.Bernoulli(), [0.3, 0.25, 0.2, 0.19, 0.1]), jb.TopM(2, 0.01)),
        (jb.LinearBandit(FEATURES, [1, 0.1], noise_std=2.0), jb.Best(0.2)),
    ],
)
def test_the_split_is_close_to_the_exact_solver(bandit, goal):
    totals = np.round(10**8 * np.asarray(bandit.means))
    options = {"delta": 0.05, "batch": 10**12, "threshold": glr_threshold(bandit.problem)}
    advice = jb.advise(bandit.problem, np.full(5, 10**8), totals, goal, **options)
    best = jb.characteristic_time(bandit, goal)
    assert jb.allocation_time(bandit, goal, advice.weights) < 1.02 * best


@pytest.mark.parametrize(
    ("pulls", "totals"),
    [
        (0 * EVEN, 0 * EVEN),
        (EVEN, 0 * EVEN),
        (EVEN, EVEN),
        (EVEN, EVEN // 10),
    ],
)
@pytest.mark.parametrize("epsilon", [0.0, 0.001])
def test_arms_that_look_alike_are_treated_alike(pulls, totals, epsilon):
    advice = advise(pulls, totals, epsilon)
    assert not advice.stop
    np.testing.assert_allclose(advice.weights, 0.2)
    assert (advice.lower >= 0).all() and (advice.upper <= 1).all()


def test_a_new_arm_blocks_stopping_and_is_served_first():
    advice = advise([9000, 9000, 9000, 9000, 0], [4000, 100, 100, 100, 0], 0.01, batch=100)
    assert not advice.stop and advice.answer == 0 and advice.next_pulls[4] >= 99
    assert math.isnan(advice.means[4]) and (advice.lower[4], advice.upper[4]) == (0, 1)
    assert math.isnan(advice.remaining_pulls) and advice.suggested_epsilon is None


def test_a_chance_tie_does_not_take_the_whole_batch():
    advice = advise(np.full(5, 50), [10, 10, 9, 8, 7], batch=10_000)
    assert advice.weights.min() > 0.05


@pytest.mark.parametrize(("floor", "batch"), [(0.1, None), (0.1, 25), (0.07, 100), (0.2, 12)])
def test_the_floor_holds_in_shares_and_in_whole_pulls(floor, batch):
    advice = advise(floor=floor, batch=batch)
    assert advice.weights.min() >= floor and advice.weights.sum() == pytest.approx(1)
    if batch:
        assert advice.next_pulls.sum() == batch
        assert advice.next_pulls.min() == {25: 3, 100: 7, 12: 2}[batch]


def test_catching_up_is_the_projection_that_scipy_finds():
    generator = np.random.default_rng(0)
    pulls, target = generator.integers(0, 500, (20, 30)), generator.dirichlet(np.ones(30), 20)
    for held, wanted, shares in zip(
        pulls, target, split.catch_up(pulls, target, 900, 0.01, Feasible(30)), strict=True
    ):

        def added(level, held=held, wanted=wanted):
            return np.maximum(level * wanted - held, 9)

        level = optimize.brentq(lambda level: added(level).sum() - 900, 0, 1e6)
        np.testing.assert_allclose(900 * shares, added(level))


def test_batches_smaller_than_the_number_of_arms_starve_none():
    pulls, target = np.zeros(5), np.array([0.5, 0.5, 1e-8, 1e-8, 1e-8])
    for _ in range(2000):
        pulls += split.whole_pulls(split.batch_weights(pulls, target, 1, Feasible(5)), 1, pulls)
    assert pulls.sum() == 2000 and pulls.min() >= math.sqrt(2000 / 5) / 2 - 1


@pytest.mark.parametrize("floor", [None, 0.15])
def test_the_remaining_pulls_are_what_it_takes_at_unchanged_means(floor):
    remaining = advise(floor=floor).remaining_pulls
    for factor in (0.9, 1.1):
        later = PULLS + advise(floor=floor, batch=round(factor * remaining)).next_pulls
        evidence = scipy_glr(jb.Bernoulli(), later, later * WINS / PULLS, [1], 0)
        assert (evidence > math.log(8 * later.sum() / 0.05)) == (factor > 1)


def test_tied_leaders_get_the_least_epsilon_that_stops():
    totals = [100, 100, 50, 50, 50]
    advice = advise(EVEN, totals)
    assert advice.remaining_pulls == math.inf
    assert advise(EVEN, totals, advice.suggested_epsilon).stop
    assert not advise(EVEN, totals, advice.suggested_epsilon - 0.0011).stop
    assert advise(EVEN, [100, 150, 50, 50, 50]).suggested_epsilon is None


def test_of_equal_means_the_better_known_arm_is_the_answer():
    assert advise([10, 10, 9000, 10, 10], [5, 5, 4500, 5, 5], 0.1).answer == 2


@pytest.mark.slow
def test_another_threshold_is_not_called_proven():
    advice = advise(threshold=jb.thresholds.LogLog())
    assert not advice.proven
    assert advice.threshold == pytest.approx(math.log((1 + math.log(3200)) / 0.05))


@pytest.mark.long
def test_two_hundred_thousand_arms_within_epsilon_of_each_other():
    generator = np.random.default_rng(0)
    pulls = generator.integers(0, 1000, 200_000)
    advice = advise(pulls, generator.binomial(pulls, 0.1), 0.1, batch=10**6)
    assert not advice.stop and advice.next_pulls.sum() == 10**6
    assert advice.next_pulls[pulls == 0].min() >= advice.next_pulls[pulls > 500].max()


def follow(generator, means, epsilon, delta, batch, even):
    pulls, totals = np.zeros(5, int), np.zeros(5, int)
    while not (
        advice := advise(pulls, totals, epsilon, delta=delta, batch=batch, threshold=None)
    ).stop:
        added = np.full(5, batch // 5) if even else advice.next_pulls
        pulls, totals = pulls + added, totals + generator.binomial(added, means)
    return pulls.sum(), means[advice.answer] < means.max() - epsilon


@pytest.mark.slow
def test_following_the_advice_is_right_and_needs_fewer_pulls_than_an_even_split():
    generator, means = np.random.default_rng(0), np.array([0.5, 0.44, 0.3, 0.25, 0.2])
    advised, even = (
        np.array([follow(generator, means, 0.03, 0.1, 1000, even) for _ in range(30)])
        for even in (False, True)
    )
    assert stats.binomtest(advised[:, 1].sum(), 30, 0.1, alternative="less").pvalue < 0.05
    assert stats.ttest_ind(advised[:, 0], even[:, 0], alternative="less").pvalue < 1e-3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"totals": PULLS + 1}, "totals / pulls must be between 0 and 1"),
        ({"totals": -WINS}, "between 0 and 1"),
        ({"totals": WINS / PULLS}, "must be whole numbers"),
        ({"totals": WINS[:4]}, "totals must have one number for each of 5 arms"),
        ({"totals": WINS * np.nan}, "totals must be finite"),
        ({"pulls": -PULLS}, "pulls must be whole numbers"),
        ({"pulls": PULLS + 0.5}, "pulls must be whole numbers"),
        ({"pulls": 0 * PULLS}, "totals must be 0 for an arm with no pulls"),
        ({"pulls": []}, "pulls must have shape"),
        ({"model": jb.Exponential(), "totals": 0 * WINS}, "finite and positive"),
        ({"model": jb.Gaussian([1, 2])}, "std must be one number or one for each arm"),
        ({"model": jb.Bernoulli}, "with the parentheses"),
        ({"model": jb.LinearProblem(np.eye(2))}, "one number for each of 2 arms"),
        ({"delta": 1}, "delta must be strictly between"),
        ({"delta": [0.1, 0.2]}, "delta must be one number"),
        ({"epsilon": -1}, "epsilon must be finite and at least 0"),
        ({"floor": 0.21}, "floor must be between 0 and 1/5"),
        ({"floor": [1, 0, 0, 0, 0]}, "leave something for an arm that has none"),
        ({"floor": [0.1, 0.1]}, "floor must have one number for each of 5 arms"),
        ({"costs": [1, 1, 1, 1, 0]}, "costs must be finite and positive"),
        ({"deviations": STD}, "deviations go with jb.Gaussian"),
        ({"model": jb.Gaussian(known=False)}, "which needs them"),
        ({"model": jb.Gaussian(known=False), "deviations": -STD}, "at least 0"),
        ({"model": jb.Bounded(1, 5)}, "totals / pulls must be within the bounds 1 and 5"),
        ({"model": jb.Bounded(5, 1)}, "with the low one first"),
        ({"model": jb.Bounded(0, math.inf)}, "bounds must be finite"),
        ({"rewards": [[1], [0]]}, "in one form"),
        (NO_COUNTS | {"rewards": [[1], [0.5]]}, "arm 1: reward must be 0 or 1"),
        (NO_COUNTS | {"rewards": [1, 0]}, "an array an arm"),
        (NO_COUNTS | {"rewards": {"a": [1]}}, "a list with an array an arm"),
        (NO_COUNTS | {"rewards": [[1], [6]], "model": jb.Bounded(1, 5)}, "bounds 1 and 5, got 6"),
        (NO_COUNTS | {"histogram": ([0, 1], [[0.5, 0.5], [1, 0]])}, "must be whole numbers"),
        (NO_COUNTS | {"histogram": ([0, 1], [[1, 2, 3], [1, 2, 3]])}, "a column a value"),
        ({"batch": 0}, "batch must be between"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        advise(**changes)


def test_traced_counts_and_oversized_goals_are_refused():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(advise)(PULLS)
    with pytest.raises(ValueError, match="over the limit"):
        jb.advise(jb.Bernoulli(), np.ones(6000), np.ones(6000), jb.TopM(2), delta=0.05)
