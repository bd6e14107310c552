"""Audits, the search for the worst instance, and importance sampling."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from random_walks import against_a_known_arm, exact, walk
from scipy import stats
from tiers import long

import jaxbandits as jb
from jaxbandits.thresholds import LogLog
from jaxbandits.tuning import audit, importance_sample, worst_instance

KEY, GOAL, RULE = jax.random.key(0), jb.Best(0.3), jb.Uniform()


def constant(pulls, log_inverse_delta, problem, goal):
    return log_inverse_delta


def check(bandit, delta=0.05, **options):
    return audit(KEY, constant, RULE, bandit, GOAL, delta=delta, **options)


@pytest.mark.slow
def test_an_audit_matches_exact_values_and_binomial_bounds():
    gaps, runs = [0.31, 0.5, 0.8], 40_000
    found = check(against_a_known_arm(gaps), runs=runs, confidence=0.9)
    errors, pulls = np.transpose([exact(gap, 0.3, lambda _: np.log(20)) for gap in gaps])
    assert (abs(found.error_rate - errors) < 4 * np.sqrt(errors / runs)).all()
    assert (abs(found.mean_stopping_time - pulls) < 4 * found.stopping_time_error).all()
    assert (found.stopping_time_error < 0.005 * pulls).all()
    chances = stats.binom.cdf(np.round(found.error_rate * runs), runs, found.error_upper_bound)
    np.testing.assert_allclose(chances, 0.1 / 3)
    assert found.passed == (errors.max() < 0.05) and found.enough_runs and not found.cut_off.any()


def test_runs_that_are_cut_off_count_against_the_bound_only():
    found = check(against_a_known_arm(0.5), runs=1000, max_pulls=10)
    failures = round(found.error_rate * 1000) + found.cut_off
    assert found.cut_off > 200 and found.error_rate < 0.05 and not found.passed
    np.testing.assert_allclose(stats.binom.cdf(failures, 1000, found.error_upper_bound), 0.05)
    assert check(against_a_known_arm(0.5), runs=100, max_pulls=1).error_upper_bound == 1


def test_an_audit_says_when_the_runs_are_too_few():
    with pytest.warns(UserWarning, match="too few .* it takes 2,995"):
        found = check(against_a_known_arm(3.0), delta=1e-3, runs=2994)
    assert not found.enough_runs and not found.passed and found.error_rate == 0
    assert check(against_a_known_arm(3.0), delta=1e-3, runs=2995).passed


def test_named_instances_keep_their_own_streams():
    one, two = against_a_known_arm(0.4), against_a_known_arm([0.4, 0.4])
    found = check({"one": one, "two": two}, runs=500)
    assert found.names == ("one", "two[0]", "two[1]")
    assert len(set(found.mean_stopping_time)) == 3
    alone = check({"two": two}, runs=500)
    np.testing.assert_array_equal(alone.mean_stopping_time, found.mean_stopping_time[1:])


def test_the_search_finds_the_boundary():
    box = {"lower": [0, 0], "upper": [2, 0], "rounds": 3, "population": 8}
    start = against_a_known_arm(1.5)
    bandit, found = worst_instance(KEY, constant, RULE, start, GOAL, delta=0.2, **box)
    assert 0.3 < bandit.means[0] < 0.33 and bandit.means[1] == 0
    error, _ = exact(bandit.means[0], 0.3, lambda _: np.log(5))
    assert abs(found.error_rate - error) < 4 * (error / found.runs) ** 0.5


def after_whole_rounds(pulls, log_inverse_delta, problem, goal):
    return jnp.where(pulls.sum() % 2 == 0, log_inverse_delta, jnp.inf)


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize(
    ("gap", "epsilon", "level", "size"),
    [(0.5, 0, 2.5, 1e-2), (0.5, 0, 4.5, 1e-3), (1.0, 0, 12.5, 1e-8), (1.01, 1.0, 18.0, 1e-8)],
)
def test_importance_sampling_matches_exact_errors(gap, epsilon, level, size):
    bandit, goal = jb.Bandit(jb.Gaussian(), [gap, 0.0]), jb.Best(epsilon)
    found = importance_sample(KEY, after_whole_rounds, RULE, bandit, goal, delta=np.exp(-level))
    error, _ = walk(gap / 2**0.5, epsilon / 2**0.5, lambda n: [(2 * n, level)])
    print(f"exact {error:.3g}: {found.error_rate:.3g} ± {found.standard_error:.2g}", found[2:3])
    assert size / 3 < error < size * 3
    assert abs(found.error_rate - error) < 4 * found.standard_error < 0.2 * error
    assert found.effective_sample_size > 1000 and found.cut_off_rate == 0


@pytest.mark.slow
@pytest.mark.as_users
def test_importance_sampling_without_errors_to_find():
    bandit, options = jb.Bandit(jb.Gaussian(), [0.5, 0.0]), {"delta": 0.1}
    found = importance_sample(KEY, after_whole_rounds, RULE, bandit, jb.Best(1.0), **options)
    assert found.error_rate == 0 and found.standard_error == 0
    with pytest.warns(UserWarning, match="effective sample size is only 0"):
        found = importance_sample(
            KEY, after_whole_rounds, RULE, bandit, GOAL, max_pulls=1, **options
        )
    assert found.error_rate == 0 and found.cut_off_rate == pytest.approx(1, abs=0.05)


@pytest.mark.as_users
@pytest.mark.long
@pytest.mark.parametrize(
    ("rule", "bandit", "goal"),
    [
        long(jb.TopTwo(), jb.Bandit(jb.Gaussian(), [0, -0.51, -0.51, -0.6, -1]), jb.Best(0.5)),
        (RULE, jb.Bandit(jb.Bernoulli(), [0.8, 0.6, 0.39, 0.0]), jb.TopM(2, epsilon=0.2)),
        (RULE, jb.instances.hard(0.2), jb.Best(0.2, kind="multiplicative")),
    ],
)
def test_importance_sampling_matches_plain_simulation(rule, bandit, goal, float32):
    deltas = [0.02, 0.002]
    plain = audit(KEY, constant, rule, bandit, goal, delta=deltas, runs=100_000)
    for delta, rate in zip(deltas, plain.error_rate, strict=True):
        found = importance_sample(KEY, constant, rule, bandit, goal, delta=delta)
        assert abs(found.error_rate - rate) < 4 * np.sqrt(found.standard_error**2 + rate / 100_000)
        assert found.standard_error < 0.05 * found.error_rate


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (audit, {"confidence": 1}, "confidence must be above 0 and below 1"),
        (audit, {"runs": 0}, "runs must be between"),
        (audit, {"bandit": {}}, "must map names to bandits"),
        (audit, {"bandit": {"odd": jb.Bandit(jb.Bernoulli(), [2, 0])}}, "on 'odd': means must"),
        (importance_sample, {"runs": 100}, "runs must be between 4,096"),
        (worst_instance, {"delta": [0.1, 0.2], "lower": 0, "upper": 1}, "delta must be one number"),
        (worst_instance, {"lower": 1, "upper": 0}, "lower must be at most upper"),
        (worst_instance, {"lower": [0, 0, 0], "upper": 1}, "lower must be one number or 2"),
        (worst_instance, {"lower": 0, "upper": 0.2}, "must lie between lower and upper"),
    ],
)
def test_bad_input_is_refused(call, options, message):
    options = {"bandit": against_a_known_arm(0.5), "delta": 0.1} | options
    with pytest.raises(ValueError, match=message):
        call(KEY, LogLog(), RULE, goal=GOAL, **options)
