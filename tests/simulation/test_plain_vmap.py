"""The engine on plain `vmap`: when it is asked for, and when JAX defeats the interpreter."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import primitives
from small_sweeps import THREE, regret
from xarray.testing import assert_allclose

import jaxbandits as jb
from jaxbandits.numerics.lanes import batching, interpreter, over_lanes, rules
from jaxbandits.numerics.lanes.values import Lanes


@pytest.fixture
def vmapped(monkeypatch):
    """Grows whenever a program is batched by `jax.vmap`."""
    calls, real = [], batching._vmapped
    monkeypatch.setattr(batching, "_vmapped", lambda *given: calls.append(1) or real(*given))
    return calls


def identify(rule, bandit, **options):
    options |= {"delta": 0.1, "runs": 20, "tile_width": 8, "threshold": jb.thresholds.LogLog()}
    return jb.identify(jax.random.key(0), rule, bandit, jb.Best(0.2), **options)


@pytest.mark.parametrize(
    ("rule", "bandit"),
    [
        (jb.Uniform(), jb.Bandit(jb.Gaussian(), [[1.0, 0.0, 0.3], [0.0, 1.0, 0.5]])),
        pytest.param(jb.LeBAI(), jb.instances.hard(), marks=pytest.mark.slow),
    ],
)
def test_runs_are_the_same_on_vmap(rule, bandit, vmapped):
    expected = identify(rule, bandit)
    assert not vmapped
    with jb.plain_vmap():
        chex.assert_trees_all_equal(identify(rule, bandit), expected)
    assert vmapped


@pytest.mark.slow
def test_the_choice_reaches_a_sweeps_threads_and_is_recorded(vmapped):
    with jb.plain_vmap():
        found = regret(workers=2)
    assert vmapped and found.plain_vmap == "True"
    expected = regret(workers=2)
    assert "plain_vmap" not in expected.attrs
    assert_allclose(found, expected, rtol=1e-12)


def test_vmap_takes_over_a_simulation_when_a_parameter_is_renamed(monkeypatch):
    def minimize(rule):
        return jb.minimize_regret(jax.random.key(0), rule, THREE, horizon=40, runs=8, tile_width=8)

    @jb.pytree
    class InTurn(jb.SamplingRule):
        def select(self, state, key):
            return state.pulls.argmin(), state

    monkeypatch.setitem(rules._FOLDS, "argmin", lambda equation, *_: equation.params["gone"])
    with pytest.warns(UserWarning, match=r"KeyError\('gone'\).*vmap takes over"):
        np.testing.assert_array_equal(minimize(InTurn()).pulls, [[14, 13, 13]] * 8)


def test_vmap_takes_over_when_a_loop_is_renamed(monkeypatch):
    monkeypatch.setattr(interpreter, "primitives", type("Later", (), {"scan_p": primitives.add_p}))
    with pytest.warns(UserWarning, match="scan has another name.*vmap takes over"):
        assert over_lanes(jnp.negative, 2)(Lanes(jnp.array([1, 2]))).array.tolist() == [-1, -2]


def test_a_function_that_cannot_be_batched_is_not_blamed_on_jax():
    def in_order(x):
        return jax.experimental.io_callback(lambda x: x, x, x, ordered=True)

    with pytest.raises(ValueError, match="ordered IO callback"):
        over_lanes(in_order, 2)(Lanes(jnp.zeros(2)))
