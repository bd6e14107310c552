"""Advice and plans for the other goals and for costs."""

import math

import numpy as np
import pytest
from own_problems import FirstBeatsAverage
from scipy import special, stats
from tiers import long

import jaxbandits as jb
from jaxbandits.advice.arguments import checked_procedure
from jaxbandits.advice.planning import truth_of

pytestmark = pytest.mark.shares("advice")

PULLS, WINS = np.array([2000, 2200, 1500]), np.array([200, 275, 120])
FEATURES = np.array([[1, 0], [0, 1], [0.8, 0.5]])
STARS = [[0.1, 0.3, 0.6], [0.15, 0.3, 0.55], [0.3, 0.3, 0.4]]


def control(pulls=PULLS, wins=WINS, epsilon=0.0, margin=0.0, **options):
    goal = jb.BeatsControl(0, margin, epsilon)
    return jb.advise(jb.Bernoulli(), pulls, wins, goal, delta=0.05, **options)


@pytest.mark.slow
def test_differences_from_the_control_invert_the_test_that_decides():
    advice = control()
    assert advice.answer.tolist() == [False, True, False] and advice.reference == 0
    assert advice.proven and advice.threshold == pytest.approx(math.log(2 / 0.05))
    # With the other arm settled, a margin at either end leaves the evidence of a two-sided test.
    advice = control(wins=[200, 275, 0])
    for end in advice.difference_lower[1], advice.difference_upper[1]:
        edge = control(wins=[200, 275, 0], margin=end)
        assert edge.evidence == pytest.approx(math.log(4 / 0.05), rel=1e-4)


@pytest.mark.slow
def test_a_mask_gets_the_least_epsilon_that_stops_and_caution_at_a_tie():
    pulls, wins = np.full(3, 400), [40, 40, 28]
    advice = control(pulls, wins, batch=10**5)
    assert advice.remaining_pulls == math.inf and advice.weights.min() > 0.1
    assert control(pulls, wins, advice.suggested_epsilon).stop
    assert not control(pulls, wins, advice.suggested_epsilon - 0.0011).stop


def test_an_arm_with_no_pulls_blocks_a_mask_and_is_served_first():
    advice = control([9000, 9000, 0], [100, 4000, 0], batch=100)
    assert not advice.stop and advice.answer.tolist() == [False, True, False]
    assert advice.next_pulls[2] >= 98 and math.isnan(advice.remaining_pulls)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bandit", "goal"),
    [
        (jb.Bandit(jb.Bernoulli(), [0.1, 0.125, 0.05]), jb.BeatsControl()),
        (jb.Bandit(jb.Poisson(), [2, 2.5, 4]), jb.Best(0.1, kind="multiplicative", lowest=True)),
        (jb.Bandit(jb.Gaussian([1, 2, 1]), [0.5, 0, -1], costs=[1, 9, 2]), jb.Best()),
        long(jb.Bandit(jb.Gaussian([1, 2, 1]), [1, 0.9, 0.6]), jb.AllGood(0.25)),
        (jb.Bandit(jb.Gaussian([1, 2, 1]), [1, -0.5, 0.2]), FirstBeatsAverage()),
        (jb.LinearBandit(FEATURES, [1, 0.1], costs=[1, 2, 3]), jb.AboveLevel(0.7)),
        (jb.RatingsBandit([1, 2, 3], STARS), jb.TopM(2, lowest=True)),
    ],
)
@pytest.mark.in_ci(2)
def test_the_split_is_close_to_the_exact_solver(bandit, goal):
    results = {"pulls": np.full(3, 10**6), "totals": np.round(10**6 * np.asarray(bandit.means))}
    if isinstance(bandit, jb.RatingsBandit):
        results = {"histogram": ([1, 2, 3], np.round(10**6 * np.array(STARS)))}
    options = {"delta": 0.05, "batch": 10**12, "threshold": jb.thresholds.Mixture()}
    advice = jb.advise(bandit.problem, goal=goal, **options, **results)
    best = jb.optimal_allocation(bandit, goal)
    assert advice.stop and advice.proven and np.array_equal(advice.answer, best.answer)
    assert jb.allocation_time(bandit, goal, advice.weights) < 1.02 * best.time


def test_no_relative_epsilon_is_suggested_where_its_proof_needs_it_fixed():
    problem, goal = jb.Problem(jb.Bernoulli(), 3), jb.Best(0.1, kind="multiplicative")
    assert not checked_procedure(problem, goal, 0.05, None, None).epsilon_is_free
    assert checked_procedure(problem, goal, 0.05, jb.thresholds.Mixture(), None).epsilon_is_free


@pytest.mark.slow
def test_one_arm_against_a_level():
    options = {"delta": 0.05, "threshold": jb.thresholds.KrichevskyTrofimov()}
    advice = jb.advise(jb.Bernoulli(), [500], [90], jb.AboveLevel(0.1), **options)
    glr = 500 * (special.rel_entr(0.18, 0.1) + special.rel_entr(0.82, 0.9))
    assert (
        advice.stop and advice.answer.tolist() == [True] and advice.evidence == pytest.approx(glr)
    )
    with pytest.raises(ValueError, match="one arm leaves nothing to compare"):
        jb.advise(jb.Bernoulli(), [500], [90], jb.BeatsControl(), delta=0.05)


def test_batches_of_normal_rewards_pool_to_the_law_of_their_squares():
    bandit = jb.Bandit(jb.Gaussian(np.array([3.0, 3]), known=False), np.array([50.0, 50]))
    truth, generator = truth_of(bandit), np.random.default_rng(0)
    summary = truth.start(5000)
    for added in [1, 0], [4, 0], [0, 1], [3, 0]:
        summary = truth.add(generator, summary, np.tile(added, (5000, 1)))
    squares = summary.tally[0]
    assert stats.kstest(squares[:, 0] / 9, stats.chi2(7).cdf).pvalue > 1e-3
    assert stats.kstest(summary.totals[:, 0], stats.norm(400, 3 * 8**0.5).cdf).pvalue > 1e-3
    assert not squares[:, 1].any()


@pytest.mark.long
def test_a_plan_on_ratings_is_the_advice_followed_by_hand():
    bandit, goal = jb.RatingsBandit([1, 2, 3], STARS), jb.TopM(2, lowest=True)
    options = {"delta": 0.05, "batch": 1000, "floor": [0, 0, 0.1]}
    plan = jb.plan(bandit, goal, deadline=50, runs=200, **options)
    generator, spent = np.random.default_rng(1), []
    for _ in range(12):
        counts = np.zeros((3, 3))
        while True:
            advice = jb.advise(
                jb.Bounded(1, 3), goal=goal, histogram=([1, 2, 3], counts), **options
            )
            if advice.stop:
                break
            counts += generator.multinomial(advice.next_pulls, STARS)
        spent.append(counts.sum())
    assert abs(np.mean(spent) - plan.advised.cost) < 4 * plan.advised.cost_error * (200 / 12) ** 0.5
    assert plan.proven and plan.test == "EValue" and plan.advised.wrong_calls == 0
    # The lowest mean is the best, and an even split has a third of its pulls on each.
    assert plan.even.reward_given_up == pytest.approx(plan.even.cost * 0.7 / 3, rel=1e-3)


@pytest.mark.parametrize(
    ("bandit", "message"),
    [
        (jb.Bandit(jb.Bernoulli(), [0.1, 0.2], rewards=lambda *x: 0), "takes no rewards="),
        (jb.Bandit(jb.Bernoulli(), [[0.1, 0.2]] * 2), "is for one experiment"),
        (jb.Bandit(jb.Bernoulli(), [0.1]), "nothing to compare"),
    ],
)
def test_a_plan_refuses_what_it_cannot_simulate(bandit, message):
    with pytest.raises(ValueError, match=message):
        jb.plan(bandit, jb.Best(), delta=0.05, batch=10, deadline=5)


@pytest.mark.parametrize("lowest", [False, True])
def test_a_relative_margin_against_a_control(lowest):
    """Against the bar c·μ₀, a Gaussian arm's GLR is gap² / (2 (1/n + c²/n₀))."""
    pulls, means = np.array([900, 400, 700]), np.array([10.0, 9.9, 11.0 if lowest else 9.0])
    goal = jb.BeatsControl(0, -0.05, 0.01, lowest=lowest, kind="multiplicative")
    options = {"delta": 0.05, "threshold": jb.thresholds.Mixture()}
    advice = jb.advise(jb.Gaussian(), pulls, pulls * means, goal, **options)
    bars = np.array([1.06, 1.04] if lowest else [0.94, 0.96])
    costs = (means[1:] - bars * means[0]) ** 2 / (2 * (1 / pulls[1:] + bars**2 / pulls[0]))
    assert advice.answer.tolist() == [False, True, False] and advice.stop and advice.proven
    assert advice.evidence == pytest.approx(costs.min())
    negative = jb.advise(jb.Gaussian(), pulls, -pulls * means, goal, **options)
    assert not negative.stop and "positive" in negative.doubts[0]
