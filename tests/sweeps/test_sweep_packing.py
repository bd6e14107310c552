"""Cells that share tiles. With these linear instances, any change in rounding changes runs."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from compilation import counted
from small_sweeps import chunks, identification, regret, stored_runs
from xarray.testing import assert_equal, assert_identical

import jaxbandits as jb
from jaxbandits.sweeps import driver
from jaxbandits.sweeps.identity.description import describe, digest
from jaxbandits.sweeps.planning import experiments

pytestmark = [pytest.mark.slow, pytest.mark.as_users, pytest.mark.usefixtures("float32")]

KEY, LEBAI = jax.random.key(0), jb.Strategy(jb.LeBAI(), threshold=jb.thresholds.LogLog())
_DRAWS = np.random.default_rng(0).normal(size=(40, 21, 5)).astype(np.float32)
_DRAWS /= np.linalg.norm(_DRAWS, axis=-1, keepdims=True)
MANY = jb.LinearBandit(_DRAWS[:, 1:], _DRAWS[:, 0])
OPTIONS = {"goal": jb.Best(0.2), "delta": [0.01], "max_pulls": 1500, "tile_width": 8}


def linear(**changes):
    arguments = {"algorithms": {"LeBAI": LEBAI}, "instances": MANY, "runs": 3} | OPTIONS
    return identification(**arguments | changes)


@pytest.mark.long
def test_a_cell_does_not_depend_on_its_companions_the_workers_or_the_number_of_runs():
    whole = linear(runs=11, workers=1)
    assert len(np.unique(whole.stopping_time)) > 50
    with counted() as compilations:
        alone = [([name], 11, 1) for name in "0123456789"]
        for names, runs, workers in [*alone, (["39", "2", "7"], 9, 3), (["5"], 1, 2)]:
            part = linear(instances={x: MANY[int(x)] for x in names}, runs=runs, workers=workers)
            assert_equal(part, whole.sel(instance=names).isel(run=slice(runs)))
        assert_identical(linear(runs=11, workers=5), whole)
    assert not compilations


def test_a_store_of_packs_resumes_and_is_shared_by_other_studies(tmp_path):
    linear(store=tmp_path, instances=MANY[:25], runs=2)
    data = linear(store=tmp_path, runs=5, workers=2)
    assert_identical(data, linear(runs=5))
    assert stored_runs(tmp_path) == 40 * 5 and len(chunks(tmp_path)) < 15
    assert_equal(linear(store=tmp_path, instances={"7": MANY[7]}), linear().sel(instance=["7"]))
    lost, damaged, *_ = (tmp_path / "chunks" / "packed").iterdir()
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-1])
    with pytest.warns(UserWarning, match="1 damaged chunk"):
        assert_identical(linear(store=tmp_path, runs=5, workers=3), data)
    assert stored_runs(tmp_path) == 40 * 5
    assert_identical(jb.sweeps.load(tmp_path), data)


@pytest.mark.long
def test_packed_runs_and_bounds_are_those_of_the_stack():
    data = linear().sel(algorithm="LeBAI", delta=0.01)
    runs = jb.identify(KEY, LEBAI, MANY, runs=3, **OPTIONS | {"delta": 0.01})
    for field in ("stopping_time", "answer", "correct", "stopped", "pulls"):
        np.testing.assert_array_equal(data[field], getattr(runs, field))
    times = jb.characteristic_time(MANY, OPTIONS["goal"])
    np.testing.assert_allclose(data.characteristic_time, times, rtol=1e-3)


@pytest.mark.long
def test_a_point_of_a_grid_does_not_depend_on_the_others():
    grid = {"epsilon": [0.1, 0.2, 0.5], "bonus_scale": [1, 3]}
    whole, point = linear(instances=MANY[:4], grid=grid), {"epsilon": [0.5], "bonus_scale": [3]}
    assert_equal(linear(instances=MANY[:1], grid=point), whole.sel(point | {"instance": ["0"]}))
    assert whole.pulls.diff("epsilon").any() and whole.pulls.diff("bonus_scale").any()


def test_cells_of_one_form_are_checked_and_computed_together(monkeypatch):
    calls = []
    for name in ("task", "simulate"):
        real = getattr(experiments.Regret, name)

        def watched(*given, name=name, real=real, **named):
            calls.append(name)
            return real(*given, **named)

        monkeypatch.setattr(experiments.Regret, name, watched)
    instances = {name: jb.Bandit(jb.Gaussian(), [0, 1, x]) for x, name in enumerate("abcd", 2)}
    regret(instances=instances, grid={"alpha": [1, 2]}, runs=1, workers=1)
    assert calls == ["task", "task", "simulate"]


def test_only_the_member_that_needs_float64_gets_it():
    means = np.array([[1.0, 0.0, 0.3], [1e5 + 1, 1e5, 1e5 + 0.3], [0.0, 0.7, 0.3]])
    together = regret(instances=jb.Bandit(jb.Gaussian(), means), runs=3)
    for index in range(3):
        alone = regret(instances={str(index): jb.Bandit(jb.Gaussian(), means[index])}, runs=3)
        assert_equal(alone, together.isel(instance=[index]))
    np.testing.assert_allclose(together.lai_robbins_constant[1], 2 / 1 + 2 / 0.7, rtol=1e-6)


def test_members_of_a_stack_are_described_as_they_are_alone():
    stack = jb.Bandit(jb.Gaussian(), np.array([[1, -0.0, 0.3], [2.5, 2, 1e-9]], np.float32))
    described = json.loads(regret(instances=stack, runs=1).configuration)["instances"]
    for index, member in enumerate(stack):
        assert digest(described[str(index)]) == digest(describe(member))


def test_an_error_names_the_member_at_fault():
    instances = {"fine": MANY[0], "flat": dataclasses.replace(MANY[1], theta=np.zeros(5, "f4"))}
    with pytest.raises(ValueError, match="instance 'flat': a multiplicative epsilon"):
        linear(instances=instances, goal=jb.Best(0.1, kind="multiplicative"))


@pytest.mark.slow
def test_a_sweep_records_the_width_that_ran(monkeypatch):
    """As on a GPU, where a small study gets a narrower tile."""
    monkeypatch.setattr(driver, "tile_width_for", lambda *given: 64 if given[-1] == np.inf else 8)
    bandit = jb.Bandit(jb.Bernoulli(), [0.5, 0.4])
    data = jb.sweep(jax.random.key(0), {"UCB1": jb.UCB1()}, bandit, horizon=10, runs=4, workers=1)
    assert data.attrs["tile_width"] == "8"
