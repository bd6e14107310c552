"""Fitted thresholds, judged by their exact errors and stopping times."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from random_walks import against_a_known_arm, as_function, exact, network
from scipy import optimize, stats

import jaxbandits as jb
from jaxbandits.reproductions import threshold_tuning
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.thresholds import LogLog, Mixture, UnionBound
from jaxbandits.tuning import audit, fit_threshold, load_threshold, save_threshold
from jaxbandits.tuning.descent.calibration import Standard, calibrate
from jaxbandits.tuning.trials.instance_set import InstanceSet

KEY, GOAL, RULE, GAPS = jax.random.key(0), jb.Best(0.3), jb.Uniform(), [0.31, 0.6]
MANY, DELTAS = against_a_known_arm(GAPS), [0.05, 0.2]
# Far too steep: nearly all its errors come in the first few pulls.
STEEP = LogLog(scale=8.0, offset=0.3)


@functools.cache
def fitted(steps):
    return fit_threshold(KEY, STEEP, RULE, MANY, GOAL, delta=DELTAS, steps=steps)


def truth(threshold, delta):
    """The exact errors and mean stopping times on each instance."""
    level = as_function(threshold, delta)
    return np.transpose([exact(gap, 0.3, level) for gap in GAPS])


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize("column", range(len(DELTAS)))
def test_the_true_error_is_just_within_the_margin(column):
    fit, delta = fitted(60), DELTAS[column]
    errors, pulls = truth(fit.threshold, delta)
    assert 0.7 * delta < errors.max() < 0.9 * delta
    assert (abs(fit.error_rate[:, column] - errors) < 4 * np.sqrt(errors / 10_000)).all()
    assert (abs(fit.mean_stopping_time[:, column] - pulls) < 4 * pulls / 10_000**0.5).all()


@pytest.mark.slow
@pytest.mark.as_users
def test_the_gradient_saves_more_than_calibration_alone():
    learned, shifted = (truth(fitted(steps).threshold, 0.05)[1].mean() for steps in (60, 0))
    assert learned < 0.7 * shifted
    assert fitted(60).replayed and fitted(60).history[-1] < fitted(60).history[0]
    # From so poor a start, it does as well as the usual heuristic does at the same error.
    usual, error = as_function(LogLog(), 0.05), truth(fitted(60).threshold, 0.05)[0].max()
    shift = optimize.brentq(lambda s: exact(0.31, 0.3, lambda t: usual(t) + s)[0] - error, -3, 3)
    assert learned < 1.05 * np.mean(
        [exact(gap, 0.3, lambda t: usual(t) + shift)[1] for gap in GAPS]
    )


@pytest.mark.slow
@pytest.mark.as_users
def test_the_result_is_labelled_and_never_proven(tmp_path):
    threshold = fitted(60).threshold
    assert threshold.label == "calibrated" and threshold.calibration["deltas"] == [0.2, 0.05]
    np.testing.assert_array_equal(threshold.instances[""].means, MANY.means)
    proven_base = jb.tuning.Calibrated(Mixture(), np.ones(1), np.zeros(1))
    strategy, _ = jb.Strategy(RULE, threshold=proven_base).checked(MANY.problem, GOAL, float)
    assert not is_proven(strategy, MANY, GOAL)

    save_threshold(threshold, tmp_path / "fit.json")
    loaded = load_threshold(tmp_path / "fit.json")
    assert loaded.calibration == threshold.calibration
    np.testing.assert_array_equal(
        np.hstack(jax.tree.leaves(loaded)), np.hstack(jax.tree.leaves(threshold))
    )


@pytest.mark.slow
@pytest.mark.as_users
def test_other_deltas_move_the_threshold_by_their_logarithm():
    at = functools.partial(as_function, fitted(60).threshold)
    assert at(0.005)(50) - at(0.05)(50) == pytest.approx(np.log(10))
    assert at(0.1)(50) == pytest.approx((at(0.2)(50) + at(0.05)(50)) / 2)


@pytest.mark.as_users
@pytest.mark.slow
def test_fitting_calibration_and_audit_share_no_runs(monkeypatch):
    keys, simulate = [], jb.simulation.batch.RunRange.checked

    def noted(key, *arguments):
        keys.append(tuple(jax.random.key_data(key).tolist()))
        return simulate(key, *arguments)

    monkeypatch.setattr(jb.simulation.batch.RunRange, "checked", noted)
    fit = fit_threshold(KEY, STEEP, RULE, MANY, GOAL, delta=DELTAS, steps=0)
    before = set(keys)
    assert len(before) >= 1 + len(DELTAS) * len(GAPS)
    keys.clear()
    assert audit(KEY, fit.threshold, RULE, MANY, GOAL, delta=DELTAS).passed
    assert keys and not before & set(keys)


@pytest.mark.as_users
@pytest.mark.slow
def test_a_calibration_is_unsafe_no_more_often_than_its_risk():
    study = InstanceSet.checked(KEY, STEEP, RULE, against_a_known_arm(0.31), GOAL, 0.2, 10**6, None)
    base, standard = study.first.strategy.threshold, Standard(0.2, 0.0, 200, 0.2, 1)
    level = as_function(STEEP, 0.2)
    edge = optimize.brentq(
        lambda shift: exact(0.31, 0.3, lambda t: level(t) + shift)[0] - 0.2, -15, -5, xtol=1e-3
    )
    # Guesses that are far off, on either side, make it try again.
    guesses = edge + np.linspace(-1.5, 3, 60)
    shifts = np.array(
        [
            calibrate(jax.random.key(n), study, base, standard, g, 4.0)[0]
            for n, g in enumerate(guesses)
        ]
    )
    assert (shifts < edge).sum() <= stats.binom.ppf(0.999, len(shifts), 0.2)
    assert np.median(shifts) < edge + 1.5


@pytest.mark.as_users
@pytest.mark.long
def test_the_average_error_and_a_network_under_a_line_search(tmp_path, float32):
    options = {"error": "average", "optimizer": optax.lbfgs(), "steps": 10}
    fit = fit_threshold(KEY, network((4.0, 4.0)), RULE, MANY, GOAL, delta=0.1, **options)
    errors, _ = truth(fit.threshold, 0.1)
    assert 0.07 < errors.mean() < 0.09 and errors.max() > 0.1
    assert fit.history[-1] < 0.9 * fit.history[0]
    save_threshold(fit.threshold, tmp_path / "network.json")
    loaded = load_threshold(tmp_path / "network.json", like=network())
    np.testing.assert_array_equal(loaded.base.layers["out"], fit.threshold.base.layers["out"])


@pytest.mark.as_users
@pytest.mark.long
def test_a_rule_that_samples_by_the_threshold_is_simulated(float32):
    family = {
        "two": jb.Bandit(jb.Gaussian(), [0.0, -0.51]),
        "three": jb.Bandit(jb.Gaussian(), [0.0, -0.51, -0.51]),
    }
    arguments, options = (jb.Racing(), family, jb.Best(0.5)), {"delta": 0.1}
    fit = fit_threshold(KEY, UnionBound(), *arguments, steps=5, **options)
    assert not fit.replayed and fit.threshold.base.alpha > 1
    found = audit(KEY, fit.threshold, *arguments, **options)
    assert found.passed and found.error_rate.max() > 0.06


@pytest.mark.as_users
@pytest.mark.long
def test_a_threshold_of_each_arms_pulls_is_replayed(float32):
    def each_arm(scale, pulls, log_inverse_delta, problem, goal):
        return log_inverse_delta + scale * jnp.log(1 + jnp.log(1.0 + pulls)).sum()

    start = jax.tree_util.Partial(each_arm, 4.0)
    fit = fit_threshold(
        KEY, start, RULE, MANY, GOAL, delta=0.1, optimizer=optax.adam(0.3), steps=12
    )
    assert fit.replayed and fit.threshold.base.args[0] < 2
    assert audit(KEY, fit.threshold, RULE, MANY, GOAL, delta=0.1).passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 1e-8}, "1,000,000 calibration runs are too few for delta=1e-08"),
        ({"error": "best"}, "error must be one of"),
        ({"margin": 1}, "margin must be at least 0 and below 1"),
        ({"optimizer": optax.adam}, "optimizer must be one of optax's"),
        ({"temperature": -1}, "temperature must be"),
        ({"max_pulls": 8, "steps": 0}, "were cut off.* raise max_pulls"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_threshold(KEY, STEEP, RULE, MANY, GOAL, **{"delta": DELTAS} | options)


@pytest.mark.as_users
@pytest.mark.long
def test_the_reproduction_meets_its_targets(float32):
    report = threshold_tuning.run(KEY, threshold_tuning.RUNS)
    rows = [rows[0] for title, rows in report.tables.items() if "all unseen" in title]
    assert len(rows) == 2
    for row in rows:
        assert row["upper_bound"] <= 0.05 and row["times_fewer_than_Mixture"] >= 3


def test_a_rule_that_stops_without_a_threshold_cannot_be_fitted():
    rage = jb.Strategy(jb.RAGE(), stopping="elimination")
    with pytest.raises(ValueError, match="RAGE stops by 'elimination' without a threshold"):
        jb.tuning.fit_threshold(
            jax.random.key(0), None, rage, jb.instances.hard(), jb.Best(), delta=0.05
        )


@pytest.mark.parametrize(("runs", "pooled"), [(2000, 1), (500, 8)])
def test_all_attempts_at_a_calibration_together_keep_to_its_risk(runs, pooled):
    standard = Standard(delta=0.05, margin=0.1, runs=runs, risk=0.05, pooled=pooled)
    # The chance that a threshold which errs just too often passes, at each attempt.
    most = np.array([standard.most_failures(attempt) for attempt in range(8)])
    passing, one_more = (stats.binom.cdf(x, runs * pooled, 0.045) for x in (most, most + 1))
    assert passing.sum() < 0.05 < one_more.sum()
