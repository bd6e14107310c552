"""A store gives back all that it holds, or says what it does not."""

import json
import sys

import jax
import numpy as np
import pytest
import xarray
from small_sweeps import THREE, chunks, identification, regret, uniform
from xarray.testing import assert_equal

import jaxbandits as jb
from jaxbandits.sweeps.identity import code_digests, description
from jaxbandits.sweeps.store import store

pytestmark = pytest.mark.shares("small sweeps")

A, B, C = (
    {name: jb.Bandit(jb.Gaussian(), [1, 0, x])}
    for name, x in zip("abc", (0, 0.2, 0.4), strict=True)
)


@pytest.mark.filterwarnings("error:.*stor")
@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        ({"instances": A | B}, {"instances": C}, {"instances": A | B | C}),
        ({"grid": {"offset": [1, 2]}}, {"grid": {"offset": [3]}}, {"grid": {"offset": [1, 2, 3]}}),
        ({"algorithms": {"plain": uniform()}}, {"algorithms": {"careful": uniform(2.0)}}, {}),
    ],
)
def test_calls_that_fill_a_table_are_loaded_together(tmp_path, first, second, both):
    identification(store=tmp_path, **first)
    identification(store=tmp_path, **second)
    whole = identification(**both)
    assert_equal(jb.sweeps.load(tmp_path), whole)
    assert_equal(xarray.load_dataset(tmp_path / "results.zarr"), whole)


@pytest.mark.parametrize("second", [{"runs": 8}, {"algorithms": {"other": uniform(3.0)}}])
def test_runs_that_do_not_fit_are_spoken_of(tmp_path, second):
    identification(store=tmp_path, instances=A | B)
    identification(store=tmp_path, instances=C, **second)
    with pytest.warns(UserWarning, match="also holds runs that do not fit"):
        assert "c" in jb.sweeps.load(tmp_path).instance


def test_a_deleted_chunk_loses_nothing_or_is_reported(tmp_path):
    regret(store=tmp_path, runs=8)
    early, data = chunks(tmp_path), regret(store=tmp_path)
    for path in set(chunks(tmp_path)) - set(early):
        path.unlink()
    with pytest.warns(UserWarning, match="has lost chunks"):
        assert_equal(jb.sweeps.load(tmp_path), data)
    next((tmp_path / "results.zarr/regret").glob("0.*")).unlink()
    with pytest.warns(UserWarning, match="only the first 8 of 40 runs"):
        assert jb.sweeps.load(tmp_path).sizes["run"] == 8


def test_the_copy_has_its_chunks_of_zeros(tmp_path):
    data = identification(store=tmp_path)
    assert not data.proven.any()
    for name in data.variables:
        assert list((tmp_path / "results.zarr" / name).glob("[0-9]*")), name


def test_results_tables_and_the_store_name_the_test(tmp_path):
    data = identification(store=tmp_path)
    assert set(data.test.values.ravel()) == {"LogLog"}
    assert (
        json.loads((tmp_path / "jaxbandits.json").read_text())["layout"]["tests"] == ["LogLog"] * 2
    )
    for over in None, "instance":
        table = jb.sweeps.summarize(data, over=over)
        assert set(table.test) == {"LogLog"} and "LogLog" in jb.sweeps.latex(table)


def first_pulls():
    def threshold(pulls, log_inverse_delta, problem, goal):
        return log_inverse_delta

    return threshold


def other_pulls():
    def threshold(pulls, log_inverse_delta, problem, goal):
        return -log_inverse_delta

    return threshold


@pytest.mark.slow
def test_code_is_known_by_its_text_once_python_and_jax_are_both_upgraded(tmp_path, monkeypatch):
    def study(threshold):
        rules = {"mine": jb.Strategy(jb.Uniform(), threshold=threshold)}
        return identification(store=tmp_path, algorithms=rules, instances={"three": THREE})

    data = study(first_pulls())
    # Other bytecode, and traces that cannot be compared.
    monkeypatch.setattr(description, "_nested", lambda code: [code, code])
    monkeypatch.setattr(jax, "__version__", "99.0")
    monkeypatch.setattr(code_digests, "sys", type(sys)("sys"))
    code_digests.sys.version_info = 3, 99
    np.testing.assert_array_equal(study(first_pulls()).stopping_time, data.stopping_time)
    with pytest.raises(ValueError, match="or a value that it reads, has changed"):
        study(other_pulls())


def test_parts_are_returned_though_their_whole_is_too_large_to_copy(tmp_path, monkeypatch):
    def refuse(layout):
        raise ValueError("too large")

    identification(store=tmp_path, instances=A)
    monkeypatch.setattr(store, "require_memory", refuse)
    assert identification(store=tmp_path, instances=B).instance.item() == "b"
