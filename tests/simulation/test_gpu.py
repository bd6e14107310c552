"""A GPU against the CPU and against itself. Run with `pytest -m gpu`."""

import jax
import numpy as np
import pytest
import xarray
from own_models import Decay
from scipy import stats

import jaxbandits as jb

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU"),
]

KEY = jax.random.key(0)
GOAL = jb.Best(0.05, kind="multiplicative")
FEATURES, THETA = np.array([[1, 0], [0.2, 1], [0.6, -0.6]]), np.array([0.85, -0.05])
SPHERE = np.random.default_rng(0).normal(size=(30, 8))
SPHERE /= np.linalg.norm(SPHERE, axis=1, keepdims=True)
MEANS, STARS = FEATURES @ THETA, [[0.05, 0.25, 0.7], [0.8, 0.16, 0.04], [0.1, 0.72, 0.18]]
# Each has a bandit, a goal and a rule. The large ones use the matrix units and long reductions.
MODELS = {
    "Bernoulli": (jb.Bandit(jb.Bernoulli(), MEANS), jb.Best(), jb.TrackAndStop()),
    "Poisson": (jb.Bandit(jb.Poisson(), 5 * MEANS), jb.TopM(2), jb.TopTwo(variant="TTTS")),
    "200 arms": (jb.Bandit(jb.Gaussian(0.1), np.linspace(0, 1, 200)), jb.Best(0.1), jb.TopTwo()),
    "unknown variance": (
        jb.Bandit(jb.Gaussian(0.4, known=False), MEANS),
        jb.BeatsControl(2, 0.2, 0.2),
        jb.TopTwo(),
    ),
    "ratings": (jb.RatingsBandit([0, 0.5, 1], STARS), jb.AboveLevel(0.4, 0.2), jb.TopTwo()),
    "linear": (jb.LinearBandit(FEATURES, THETA, costs=[3, 1, 1]), jb.Best(0.1), jb.FrankWolfe()),
    "linear, d = 8": (jb.LinearBandit(SPHERE, 2 * SPHERE[0]), GOAL, jb.LeBAI()),
    "blocks": (jb.LinearBandit(SPHERE, SPHERE[0]), jb.Best(0.05), jb.BlockBets()),
    "logistic": (jb.LogisticBandit(2 * FEATURES, THETA), jb.Best(0.5), jb.TopTwo()),
    "capped": (jb.Bandit(jb.Gaussian(), MEANS), jb.Best(), jb.TrackAndStop(cap=[0.2, 1, 1])),
    "vectors": (jb.VectorBandit(2 * FEATURES, np.eye(2)), jb.ParetoSet(0.1), jb.TopTwo()),
    "table": (
        jb.TableBandit(np.random.default_rng(0).random((3, 500)) < MEANS[:, None]),
        jb.Best(),
        jb.TopTwo(),
    ),
    "a user's": (
        jb.ModelBandit(Decay([0.0, 1, 2]), [2.0, 0.7]),
        jb.AboveLevel(2.7, 0.9),
        jb.Uniform(),
    ),
}


def on_cpu():
    return jax.default_device(jax.devices("cpu")[0])


def assert_same_runs(simulate):
    """With one key, both devices draw the same noise, so the differences have no mean."""
    ours = np.asarray(simulate(KEY), float)
    with on_cpu():
        differences = ours - np.asarray(simulate(jax.random.key(0)), float)
    error = differences.std() / len(ours) ** 0.5
    assert abs(differences.mean()) <= 4 * error + 1e-5 * abs(ours.mean())


def on_both(simulate):
    """The CPU gets another key, so that the two samples are independent."""
    with on_cpu():
        reference = simulate(jax.random.key(1), tile_width=256)
    return simulate(KEY, tile_width=None), reference


def test_stopping_times_have_the_law_that_they_have_on_cpu(precision):
    given = jb.LeBAI(), jb.instances.hard(), GOAL
    ours, reference = on_both(
        lambda key, **options: jb.identify(key, *given, delta=0.01, runs=4000, **options)
    )
    assert ours.stopped.all() and ours.correct.mean() >= 0.99
    assert stats.ks_2samp(ours.stopping_time, reference.stopping_time).pvalue > 1e-3


@pytest.mark.parametrize("rule", [jb.KLUCB(), jb.Thompson()], ids=lambda rule: rule.name)
def test_regret_has_the_law_that_it_has_on_cpu(rule, float32):
    given = rule, jb.instances.ten_bernoulli()
    ours, reference = on_both(
        lambda key, **options: jb.minimize_regret(key, *given, horizon=1000, runs=2000, **options)
    )
    assert stats.ks_2samp(ours.regret[:, -1], reference.regret[:, -1]).pvalue > 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_each_model_stops_when_it_does_on_cpu(name, float32):
    bandit, goal, rule = MODELS[name]

    def times(key):
        runs = jb.identify(key, rule, bandit, goal, delta=0.01, runs=64, max_pulls=3000)
        assert runs.stopped.all() and runs.correct.mean() >= 0.95
        return runs.stopping_time

    assert_same_runs(times)


@pytest.mark.parametrize(
    "rule",
    [jb.SuccessiveRejects(), jb.SequentialHalving(), jb.UCBE(2.0)],
    ids=lambda rule: rule.name,
)
def test_a_budget_is_spent_as_on_cpu(rule, float32):
    given = rule, jb.instances.ten_bernoulli(), jb.Best()
    assert_same_runs(lambda key: jb.explore(key, *given, budget=1000, runs=2000).pulls[:, 0])


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("blocks", "table")])
def test_each_models_time_and_slope_are_those_of_float64_on_cpu(name, float32):
    bandit, goal, _ = MODELS[name]
    leaves, form = jax.tree.flatten(bandit)

    def time_and_slopes():
        def time(leaves):
            return jb.characteristic_time(jax.tree.unflatten(form, leaves), goal)

        value, slopes = jax.value_and_grad(time)([np.asarray(x, float) for x in leaves])
        return float(value), np.concatenate([np.ravel(x) for x in slopes])

    time, slopes = time_and_slopes()
    with jax.enable_x64(True), on_cpu():
        exact, exact_slopes = time_and_slopes()
    np.testing.assert_allclose(time, exact, rtol=1e-3)
    np.testing.assert_allclose(slopes, exact_slopes, atol=1e-3 * abs(exact_slopes).max())


def test_allocations_agree_with_float64_on_cpu(precision):
    many = jb.instances.random_linear(KEY, instances=64, num_arms=20, dimension=5)
    many = jax.device_get(many)
    best = jb.optimal_allocation(many, jb.Best(0.1))
    with jax.enable_x64(True), on_cpu():
        exact = jb.characteristic_time(jax.tree.map(np.float64, many), jb.Best(0.1))
    assert best.converged.all()
    # Each solve is within its own tolerance. TF32 products would not be.
    np.testing.assert_allclose(best.time, exact, rtol={"float32": 1e-3, "float64": 2e-6}[precision])


@pytest.mark.parametrize("objective", ["worst", "mean"])
def test_a_shared_allocation_under_a_cap_is_that_of_float64_on_cpu(objective, precision):
    stack = jb.LinearBandit(SPHERE[:12, :4], np.random.default_rng(0).normal(size=(300, 4)))
    found = jb.shared_allocation(stack, jb.Best(0.1), objective=objective, cap=0.15)
    with jax.enable_x64(True), on_cpu():
        exact = float(jb.shared_allocation(stack, jb.Best(0.1), objective=objective, cap=0.15).time)
    assert found.certified and found.weights.max() <= 0.15 + 1e-6
    np.testing.assert_allclose(
        found.time, exact, rtol={"float32": 1e-3, "float64": 2e-6}[precision]
    )


def test_a_resumed_sweep_is_identical(tmp_path, float32):
    def study(**options):
        given = {"LeBAI": jb.LeBAI()}, {"hard": jb.instances.hard()}
        return jb.sweep(KEY, *given, goal=GOAL, delta=[0.1, 0.01], **options)

    study(runs=1234, store=tmp_path)
    data = study(runs=5000, store=tmp_path)
    xarray.testing.assert_identical(data, study(runs=5000))
    assert data.attrs["device"] == jax.devices()[0].device_kind
