"""A GPU against the CPU and against itself. Run with `pytest -m gpu`."""

import jax
import numpy as np
import pytest
import xarray
from scipy import stats

import jaxbandits as jb

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU"),
]

KEY = jax.random.key(0)
GOAL = jb.Best(0.05, kind="multiplicative")


def on_both(simulate):
    """The CPU gets another key, so that the two samples are independent."""
    with jax.default_device(jax.devices("cpu")[0]):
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


def test_allocations_agree_with_float64_on_cpu(precision):
    many = jb.instances.random_linear(KEY, instances=64, num_arms=20, dimension=5)
    many = jax.device_get(many)
    best = jb.optimal_allocation(many, jb.Best(0.1))
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        exact = jb.characteristic_time(jax.tree.map(np.float64, many), jb.Best(0.1))
    assert best.converged.all()
    # Each solve is within its own tolerance. TF32 products would not be.
    np.testing.assert_allclose(best.time, exact, rtol={"float32": 1e-3, "float64": 2e-6}[precision])


def test_a_resumed_sweep_is_identical(tmp_path, float32):
    def study(**options):
        given = {"LeBAI": jb.LeBAI()}, {"hard": jb.instances.hard()}
        return jb.sweep(KEY, *given, goal=GOAL, delta=[0.1, 0.01], **options)

    study(runs=1234, store=tmp_path)
    data = study(runs=5000, store=tmp_path)
    xarray.testing.assert_identical(data, study(runs=5000))
    assert data.attrs["device"] == jax.devices()[0].device_kind
