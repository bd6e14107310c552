"""Learning an `EValue`, keeping it, and auditing errors on average."""

import json

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.thresholds import EValue, LogLog
from jaxbandits.tuning import audit, fit_proven, load_threshold, save_threshold

pytestmark = pytest.mark.usefixtures("float32")

KEY = jax.random.key(0)


def five_arms(key):
    gaps = jax.random.uniform(key, (500, 5), minval=0.2, maxval=0.6)
    return jb.Bandit(jb.Gaussian(), -gaps.at[:, 0].set(0))


def near_hard(key):
    theta = np.array([1, 0]) + 0.05 * np.asarray(jax.random.normal(key, (500, 2)))
    return jb.LinearBandit(np.tile(jb.instances.hard().arms, (500, 1, 1)), theta)


@pytest.mark.as_users
@pytest.mark.long
@pytest.mark.parametrize(
    ("rule", "draw", "goal", "delta"),
    [
        (jb.TopTwo(), five_arms, jb.Best(0.1), 0.05),
        (jb.LeBAI(), near_hard, jb.Best(0.05, kind="multiplicative"), 0.01),
    ],
    ids=["independent", "linear"],
)
def test_a_tuned_rule_saves_a_tenth_on_fresh_instances(rule, draw, goal, delta):
    fit = fit_proven(KEY, EValue(), rule, draw, goal, delta=delta, runs=512, steps=30)
    before, after = (
        audit(KEY, x, rule, draw, goal, delta=delta, runs=4000) for x in (EValue(), fit.threshold)
    )
    print(f"pulls: {before.mean_stopping_time:.0f}, then {after.mean_stopping_time:.0f}")
    assert after.passed and after.mean_stopping_time < 0.9 * before.mean_stopping_time
    assert fit.mean_stopping_time < fit.initial_stopping_time and fit.history[-1] < fit.history[0]


@pytest.mark.long
@pytest.mark.parametrize(
    ("start", "instances", "goal", "optimizer"),
    [
        (EValue(), jb.Bandit(jb.Bernoulli(), [1.0, 0.7, 0.5, 0.0]), jb.TopM(2), optax.lbfgs()),
        (EValue(), {"counts": jb.Bandit(jb.Poisson(), [1, 0.5, 0])}, jb.Best(), None),
        (EValue(metric=np.eye(2)), jb.instances.hard(), jb.Best(0.1), None),
    ],
    ids=["line search", "dict", "metric"],
)
def test_the_result_is_proven_and_better(start, instances, goal, optimizer):
    options = {"delta": 0.05, "runs": 128, "tile_width": 32}
    fit = fit_proven(
        KEY, start, jb.Uniform(), instances, goal, steps=15, optimizer=optimizer, **options
    )
    assert fit.mean_stopping_time < fit.initial_stopping_time
    assert sum(fit.threshold.weights) == pytest.approx(1) and min(fit.threshold.weights) > 0
    bandit = instances["counts"] if isinstance(instances, dict) else instances
    assert jb.identify(
        KEY, jb.Uniform(), jb.stack([bandit]), goal, threshold=fit.threshold, **options
    ).proven


def test_each_fit_names_the_other():
    arguments = jb.Uniform(), jb.Bandit(jb.Gaussian(), [1, 0]), jb.Best()
    with pytest.raises(TypeError, match="fit_threshold calibrates"):
        fit_proven(KEY, LogLog(), *arguments, delta=0.1)
    with pytest.raises(ValueError, match="learn it with fit_proven"):
        jb.tuning.fit_threshold(KEY, EValue(), *arguments, delta=0.1)


def test_a_saved_rule_comes_back_whole_and_an_edited_one_is_checked(tmp_path):
    path = tmp_path / "rule.json"
    fields = {
        "sizes": [2.5, 70],
        "weights": [0.25, 0.5],
        "shift": 3,
        "share": None,
        "metric": [[2, 1], [1, 3]],
    }
    save_threshold(EValue(**fields), path)
    document = {
        "format": "jaxbandits-e-value",
        "version": 1,
        "threshold": {"type": "EValue", **fields},
    }
    assert json.loads(path.read_text()) == document
    loaded = load_threshold(path)
    assert type(loaded) is EValue
    np.testing.assert_equal(vars(loaded), fields)
    document["threshold"]["weights"] = [0.75, 0.5]
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"cannot load .* at most 1"):
        load_threshold(path)


def at_ten_pulls(pulls, *_):
    return jax.numpy.where(pulls.sum() < 10, np.inf, 0)


@pytest.mark.slow
def test_audit_bounds_an_average_and_a_distribution():
    """With five pulls of each arm, a gap g is misjudged with chance Φ(−g √2.5)."""
    arguments, options = (at_ten_pulls, jb.Uniform()), {"delta": 0.25, "runs": 4000}
    two = jb.Bandit(jb.Gaussian(), [[0.1, 0], [2, 0]])
    worst, average = (
        audit(KEY, *arguments, two, jb.Best(), error=x, **options) for x in ("worst", "average")
    )
    assert average.passed and not worst.passed and average.runs == 8000
    exact = stats.norm.cdf(-np.array([0.1, 2]) * 2.5**0.5).mean()
    assert abs(average.error_rate - exact) < 4 * (exact / 8000) ** 0.5
    errors = round(float(average.error_rate) * 8000)
    assert stats.binom.cdf(errors, 8000, average.error_upper_bound) == pytest.approx(0.05)

    def draw(key):
        return jb.Bandit(jb.Gaussian(), jax.random.normal(key, (700, 2)))

    # The gap and its error are normal, with variances 2 and 0.4.
    drawn, exact = audit(KEY, *arguments, draw, jb.Best(), **options), np.arctan(0.2**0.5) / np.pi
    assert drawn.runs == 4000 and abs(drawn.error_rate - exact) < 4 * (exact / 4000) ** 0.5
    assert drawn.error_upper_bound > drawn.error_rate and drawn.mean_stopping_time == 10
