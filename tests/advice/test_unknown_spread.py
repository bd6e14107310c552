"""Advice on unknown variances and on bounded rewards, against SciPy on the raw rewards."""

import math

import jax
import numpy as np
import pytest
from scipy import optimize, stats

import jaxbandits as jb
from jaxbandits.advice import planning
from jaxbandits.advice.arguments import checked_procedure, checked_rewards, problem_of
from jaxbandits.families.bounded import coarsened

pytestmark = pytest.mark.shares("advice")

UNKNOWN, BOUNDED = jb.Gaussian(known=False), jb.Bounded(0, 1000)
GLR = {"delta": 0.05, "threshold": jb.thresholds.Mixture()}


def advise(model, rewards, **options):
    return jb.advise(model, goal=jb.Best(), rewards=rewards, **GLR | options)


def student(rewards, mean):
    return (len(rewards) - 2) / 2 * np.log1p((rewards.mean() - mean) ** 2 / rewards.var())


def best_bet(rewards, mean, counts=1, low=0, high=1000):
    """The log wealth of the best constant bet against the mean."""
    counts = counts * np.ones(len(rewards))
    losses = (rewards - mean) / ((high if mean > counts @ rewards / counts.sum() else low) - mean)
    return -optimize.minimize_scalar(
        lambda stake: -counts @ np.log1p(-stake * losses), bounds=(0, 1), options={"xatol": 1e-12}
    ).fun


def against_difference(cost, a, b, difference):
    """The least evidence against means of a and b that are so far apart."""
    ends = sorted([b.mean(), a.mean() - difference])
    return optimize.minimize_scalar(
        lambda x: cost(a, x + difference) + cost(b, x), bounds=ends, options={"xatol": 1e-10}
    ).fun


@pytest.mark.slow
def test_unknown_variances_from_rewards_and_from_their_summary():
    generator = np.random.default_rng(0)
    a, b = generator.normal(1e6 + 1, 2, 200), generator.normal(1e6, 5, 300)
    advice = advise(UNKNOWN, [a, b])
    summary = [200, 300], [a.sum(), b.sum()], jb.Best()
    same = jb.advise(UNKNOWN, *summary, deviations=[a.std(ddof=1), b.std(ddof=1)], **GLR)
    assert same.evidence == pytest.approx(advice.evidence)
    assert student(a, advice.lower[0]) == pytest.approx(math.log(math.pi * 101) / 2 + math.log(40))
    a, b = a - 1e6, b - 1e6
    assert advice.evidence == pytest.approx(against_difference(student, a, b, 0))
    level = math.log(math.pi * 126) + stats.gamma.isf(0.05, 2)
    assert advice.proven and advice.threshold == pytest.approx(level, rel=1e-4)
    for end in advice.difference_lower[1], advice.difference_upper[1]:
        assert against_difference(student, b, a, end) == pytest.approx(level, rel=1e-4)

    for factor in (0.9, 1.1):
        more = round(factor * advice.remaining_pulls)
        pulls = np.add([200, 300], advise(UNKNOWN, [a, b], batch=more).next_pulls)
        later = pulls, pulls * [a.mean(), b.mean()], jb.Best()
        stop = jb.advise(UNKNOWN, *later, deviations=[a.std(), b.std()], **GLR).stop
        assert stop == (factor > 1)


@pytest.mark.parametrize("rewards", [[[0.1] * 99_999, [0.1] * 777], [[1, 2], [8, 9]], [[], [3]]])
def test_no_variance_is_estimated_from_equal_or_too_few_rewards(rewards):
    advice = advise(UNKNOWN, rewards)
    assert advice.evidence == 0 and math.isnan(advice.remaining_pulls)
    assert np.isinf(advice.lower).all() and np.isinf(advice.difference_upper).sum() == 1


@pytest.mark.slow
def test_bounded_evidence_is_just_below_that_of_the_raw_rewards():
    generator = np.random.default_rng(0)
    a, b = (generator.lognormal(x, 1.5, 5000).clip(max=1000) for x in (0.3, 0))
    advice, exact = advise(BOUNDED, [a, b]), against_difference(best_bet, a, b, 0)
    assert advice.answer == 0 and advice.proven and 0.97 * exact < advice.evidence < exact
    assert advice.threshold == pytest.approx(level := math.log(2 * 10_000 / 0.05))
    for end in advice.difference_lower[1], advice.difference_upper[1]:
        assert level < against_difference(best_bet, b, a, end) < 1.03 * level
    for end in advice.lower[0], advice.upper[0]:
        assert 1 < best_bet(a, end) / math.log(2 * 5000**0.5 * 2 / 0.05) < 1.03


@pytest.mark.parametrize("value", [0, 3, 1000])
@pytest.mark.slow
def test_bounded_arms_that_are_constant_or_new(value):
    other = np.linspace(200, 400, 50)
    advice, pair = advise(BOUNDED, [np.full(40, value), other]), [np.full(40, value), other]
    exact = against_difference(best_bet, *(pair if value > 300 else pair[::-1]), 0)
    assert 0.99 * exact < advice.evidence < exact * (1 + 1e-6) and advice.weights.min() > 0
    new = advise(BOUNDED, [[], other], batch=20)
    assert not new.stop and new.answer == 1 and new.next_pulls[0] >= 19
    assert [new.difference_lower[0], new.difference_upper[0]] == [-1000, 1000]


@pytest.mark.parametrize("law", ["lognormal", "uniform", "two far points"])
def test_coarsening_keeps_the_mean_and_never_adds_evidence(law):
    generator = np.random.default_rng(1)
    values = {
        "lognormal": generator.lognormal(0, 2, 500).clip(max=1000),
        "uniform": generator.uniform(0, 1000, 500),
        "two far points": generator.choice([3, 900], 500) + generator.normal(0, 1e-6, 500),
    }[law]
    counts, points = coarsened(values, np.ones(500))
    assert len(points) == 24 and counts.min() >= 0
    assert [counts.sum(), counts @ points] == pytest.approx([500, values.sum()], rel=1e-12)
    for mean in values.mean() * np.array([0.1, 0.7, 0.95, 1.05, 1.5]):
        coarse, exact = best_bet(points, mean, counts), best_bet(values, mean)
        # What is lost matters only near a threshold.
        assert 0.95 * min(exact, 100) < coarse < exact * (1 + 1e-9)


@pytest.mark.long
def test_totals_alone_are_judged_as_coins_at_the_two_ends():
    pulls, wins = np.array([900, 1100]), np.array([108, 165])
    glr = jb.thresholds.KrichevskyTrofimov()
    coins = jb.advise(jb.Bernoulli(), pulls, wins, jb.Best(0.01), delta=0.05, threshold=glr)
    wide = jb.advise(jb.Bounded(-3, 7), pulls, 10 * wins - 3 * pulls, jb.Best(0.1), **GLR)
    assert [wide.evidence, wide.threshold] == pytest.approx([coins.evidence, coins.threshold])
    np.testing.assert_allclose(wide.difference_lower, 10 * coins.difference_lower, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", [UNKNOWN, jb.Bounded(0, 4)], ids=["unknown", "bounded"])
def test_the_default_is_an_e_value_that_needs_fewer_pulls(model):
    rewards = list(np.random.default_rng(0).uniform([0.1, 0], [4, 3.9], (400, 2)).T)
    rewards[0] = rewards[0] - rewards[0].mean() + rewards[1].mean() + 0.1
    rewards = [x.clip(0, 4) for x in rewards]
    glr, default = advise(model, rewards), advise(model, rewards, threshold=None)
    assert default.test == "EValue" and default.proven and not default.stop
    assert 0.4 < default.remaining_pulls / glr.remaining_pulls < 0.8
    np.testing.assert_allclose(default.difference_lower, glr.difference_lower)


def false_stops(model, sample, share):
    """Of 200 random splits of one sample into two arms, each looked at 30 times."""
    procedure = checked_procedure(problem := problem_of(model, 2), jb.Best(), 0.05, None, None)
    generator, looks = np.random.default_rng(0), np.arange(1, 31) * len(sample) // 30
    stops = 0
    for _ in range(200):
        rows, first = generator.permutation(sample), generator.random(len(sample)) < share
        arms = ([rows[:n][first[:n]], rows[:n][~first[:n]]] for n in looks)
        summaries = [problem.family.of_rewards(checked_rewards(problem, x)) for x in arms]
        if model is BOUNDED:  # padded to one size, so that they stack
            tallies = (x.tally for x in summaries)
            tallies = [[np.pad(x, [(0, 0), (0, 24 - x.shape[1])]) for x in y] for y in tallies]
            summaries = [x._replace(tally=y) for x, y in zip(summaries, tallies, strict=True)]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *summaries)
        stops += planning._decide(stacked, procedure, np.zeros(2))[0].stop.any()
    return int(stops)


@pytest.mark.long
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_false_stops_on_random_splits_of_a_heavy_tailed_sample(share):
    sample = np.random.default_rng(0).lognormal(0, 1.5, 6000).round()
    bounded, unknown = (false_stops(model, sample, share) for model in (BOUNDED, UNKNOWN))
    print(f"\nshare {share}: {bounded} bounded, {unknown} of unknown variance")
    assert stats.binomtest(bounded, 200, 0.05, alternative="less").pvalue < 0.05
