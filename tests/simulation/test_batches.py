"""Rewards that arrive in batches."""

import chex
import jax
import numpy as np
import pytest
from scipy import stats
from tiers import long

import jaxbandits as jb
from jaxbandits.simulation import task

KEY, SIZE = jax.random.key(4), 25
ARMS = jb.Bandit(jb.Gaussian(), [0.3, 0.9, 0.6, 0.0])
LINEAR = jb.LinearBandit([[1, 0], [0, 1], [0.8, 0.5], [0.3, -0.9]], [1, 0], noise_std=0.7)
GOAL, OPTIONS = jb.Best(0.1), {"delta": 0.05, "tile_width": 8}


def test_ucb_fills_a_batch_from_growing_counts_and_frozen_means():
    trace = jb.replay(KEY, jb.UCB1(), ARMS, GOAL, batch=SIZE, max_pulls=310, **OPTIONS)
    assert trace.stopping_time > 4 * SIZE
    for time in range(SIZE, trace.stopping_time):
        seen = time - time % SIZE
        means = [trace.rewards[:seen][trace.arms[:seen] == arm].mean() for arm in range(4)]
        widths = np.sqrt(8 * np.log(time + 1) / np.bincount(trace.arms[:time]))
        assert trace.arms[time] == np.argmax(means + widths), time


@pytest.mark.slow
def test_lingape_fills_a_batch_from_a_growing_design_and_a_frozen_estimate():
    rule = jb.Strategy(jb.LinGapE(), threshold=lambda *_: 50.0)
    trace = jb.replay(KEY, rule, LINEAR, GOAL, batch=SIZE, **OPTIONS)
    arms, rows = np.asarray(LINEAR.arms), np.asarray(LINEAR.arms)[trace.arms]
    assert trace.stopping_time > 2 * SIZE
    for time in range(SIZE, trace.stopping_time):
        seen = time - time % SIZE
        values = arms @ np.linalg.lstsq(rows[:seen], trace.rewards[:seen])[0]
        inverse, gaps = (
            0.49 * np.linalg.inv(rows[:time].T @ rows[:time]),
            arms - arms[values.argmax()],
        )
        bounds = values + np.sqrt(100 * ((gaps @ inverse) * gaps).sum(1))
        doubt = gaps[np.where(gaps.any(1), bounds, -np.inf).argmax()]
        gains = (arms @ inverse @ doubt) ** 2 / (0.49 + ((arms @ inverse) * arms).sum(1))
        assert trace.arms[time] == gains.argmax(), time


@pytest.mark.slow
def test_a_run_stops_at_the_first_end_of_a_batch_where_the_real_rewards_suffice():
    strategy = jb.Strategy(jb.TopTwo())
    runs = jb.identify(KEY, strategy, ARMS, GOAL, batch=SIZE, runs=40, **OPTIONS)
    assert runs.proven and runs.stopped.all() and not (runs.stopping_time % SIZE).any()
    trace = jb.replay(KEY, strategy, ARMS, GOAL, batch=SIZE, run=11, **OPTIONS)
    state = strategy.init(ARMS.problem, GOAL)
    for time, pull in enumerate(zip(trace.arms, trace.rewards, strict=True), 1):
        state = strategy.update(state, *pull)
        if time % SIZE == 0:
            decision = strategy.decide(state, delta=0.05)
            assert trace.evidence[time] == pytest.approx(decision.evidence)
            assert decision.stop == (time == runs.stopping_time[11])
    np.testing.assert_array_equal(state.pulls, runs.pulls[11])
    # The cut-off ends the last batch.
    huge = jb.identify(KEY, strategy, ARMS, GOAL, batch=10**6, runs=40, max_pulls=3001, **OPTIONS)
    assert huge.stopped.any() and (huge.stopping_time == 3001).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "bandit"), [(jb.LeBAI(), LINEAR), (jb.KLLUCB(), ARMS)], ids=["", ""]
)
@pytest.mark.in_ci(1)
def test_batches_of_one_through_the_copy_are_the_plain_run(rule, bandit, monkeypatch):
    plain = jb.identify(KEY, rule, bandit, GOAL, runs=20, **OPTIONS)
    monkeypatch.setattr(task, "checked_batch_size", np.int32)
    chex.assert_trees_all_equal(jb.identify(KEY, rule, bandit, GOAL, runs=20, **OPTIONS), plain)


STARS = jb.RatingsBandit([1, 2, 4], [[0.6, 0.3, 0.1], [0.2, 0.2, 0.6], [0.3, 0.4, 0.3]])
COINS = jb.Bandit(jb.Bernoulli(), [0.3, 0.8, 0.55, 0.1])
TCI = jb.TopTwo(variant="TCI")
EVERY_KIND = {
    **{
        rule.name: (rule, COINS)
        for rule in (jb.TrackAndStop("C"), jb.FrankWolfe(), jb.LUCB(), jb.KLRacing())
    },
    "T3C": (jb.TopTwo(variant="T3C"), jb.Bandit(jb.Poisson(), [2.0, 4.0, 3.0])),
    **{rule.name: (rule, LINEAR) for rule in (jb.LeBAI(), jb.LinGame(), jb.XYAdaptive())},
    "RAGE": (jb.Strategy(jb.RAGE(), stopping="elimination"), LINEAR),
    "elimination": (jb.Strategy(TCI, stopping="elimination"), COINS),
    "ratings": (TCI, STARS),
    "unknown variance": (TCI, jb.Bandit(jb.Gaussian(known=False), ARMS.means)),
    "logistic": (TCI, jb.LogisticBandit(LINEAR.arms, [2.0, 0])),
}
COSTLY = "FrankWolfe", "ratings", "logistic"


@pytest.mark.slow
@pytest.mark.parametrize("name", [long(x) if x in COSTLY else x for x in EVERY_KIND])
@pytest.mark.in_ci(3)
def test_no_rule_peeks_or_gives_a_whole_batch_to_one_arm(name, float32):
    rule, bandit = EVERY_KIND[name]
    options = OPTIONS | {"batch": 40, "runs": 8}
    first = jb.identify(KEY, rule, bandit, GOAL, max_pulls=40, **options).pulls
    second = jb.identify(KEY, rule, bandit, GOAL, max_pulls=80, **options)
    assert first.max() < 30
    assert np.median((second.pulls - first).max(-1)) < 40
    fields = {"means", "theta", "probabilities"} & vars(bandit).keys()
    turned = type(bandit)(**vars(bandit) | {x: getattr(bandit, x)[::-1] for x in fields})
    blind = jb.identify(KEY, rule, turned, GOAL, max_pulls=40, **options).pulls
    np.testing.assert_array_equal(blind, first)
    whole = jb.identify(KEY, rule, bandit, GOAL, max_pulls=20_000, **options)
    assert whole.correct.all() and not (whole.stopping_time % 40).any()


def test_lucb_does_not_lend_its_evidence_to_a_new_leader():
    strategy = jb.Strategy(jb.LUCB())
    state = strategy.init(jb.Problem(jb.Gaussian(), 2), GOAL, delta=0.05)
    state = strategy.update(strategy.update(state, 0, 30.0), 1, 0.0)
    assert strategy.decide(state, delta=0.05).stop
    assert not strategy.decide(strategy.update(state, 1, 60.1), delta=0.05).stop


def test_regret_is_that_of_even_play_until_the_first_batch_ends():
    options = {"horizon": 400, "times": [200], "runs": 16, "tile_width": 8}
    curve = jb.minimize_regret(KEY, jb.UCB1(), ARMS, batch=200, **options)
    np.testing.assert_allclose(curve.regret[:, 0], 50 * (0.6 + 0.3 + 0.9))
    assert curve.regret[:, 1].mean() < 1.5 * curve.regret[:, 0].mean()


def test_an_answer_within_a_batch_rests_on_the_batches_before_it():
    two, runs = jb.Bandit(jb.Gaussian(), [0.3, 0]), 10_000
    options = {"budget": 130, "times": [49, 50, 99, 100], "runs": runs, "batch": 50}
    found = jb.explore(KEY, jb.Uniform(), two, jb.Best(), **options)
    expected = stats.norm.sf(0.3 * np.sqrt([0, 50, 50, 100, 130]) / 2)
    errors = 1 - np.asarray(found.correct).mean(0)
    assert (abs(errors - expected) < 4 * np.sqrt(expected * (1 - expected) / runs)).all()
    np.testing.assert_array_equal(found.answer[:, 1], found.answer[:, 2])


@pytest.mark.slow
@pytest.mark.parametrize("rule", [jb.SequentialHalving(), jb.ODLinBAI()], ids=str)
@pytest.mark.in_ci(1)
def test_phases_that_end_within_a_batch_still_find_a_clear_best(rule):
    clear = jb.LinearBandit(np.eye(4), [0, 0, 9.0, 0])
    options = {"budget": 100, "times": [100], "runs": 32, "tile_width": 8}
    for batch in 30, 100:
        found = jb.explore(KEY, rule, clear, jb.Best(), batch=batch, **options)
        assert found.correct.all() and (found.pulls.sum(-1) == 100).all()
