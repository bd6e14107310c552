"""Replacing one edited algorithm in a store."""

import warnings

import jax.numpy as jnp
import pytest
import small_sweeps as small

import jaxbandits as jb
from jaxbandits.sweeps.store.store import Store

EDITED = {"careful": small.uniform(3.0)}


def test_only_the_edited_algorithm_is_run_again(tmp_path):
    old = small.identification(store=tmp_path)
    with pytest.raises(ValueError, match="with replace="):
        small.identification(store=tmp_path, algorithms=EDITED)
    before = small.contents(tmp_path / "chunks")
    small.identification(store=tmp_path, algorithms=EDITED, replace="careful")
    both, after = {"plain": small.uniform()} | EDITED, small.contents(tmp_path / "chunks")
    fresh = small.identification(algorithms=both)
    assert jb.sweeps.load(tmp_path).identical(fresh) and not fresh.equals(old)
    assert (
        small.stored_runs(tmp_path) == 80 and len(before.items() & after.items()) == len(before) / 2
    )
    # Again, with or without the word, it finds nothing to do.
    for replace in ["careful", "plain"], ():
        assert small.identification(store=tmp_path, algorithms=both, replace=replace).equals(fresh)
        assert small.contents(tmp_path / "chunks") == after


@pytest.mark.parametrize("step", ["add", "_declare", "gather"])
def test_an_interruption_leaves_the_old_study_or_the_new(step, tmp_path, monkeypatch):
    old = small.identification(store=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Store, step, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            small.identification(store=tmp_path, algorithms=EDITED, replace="careful")
    with warnings.catch_warnings(action="ignore"):
        left = jb.sweeps.load(tmp_path)
    computed = small.contents(tmp_path / "chunks")
    small.identification(store=tmp_path, algorithms=EDITED, replace="careful")
    new = jb.sweeps.load(tmp_path)
    assert left.equals(new if step == "gather" else old) and not new.equals(old)
    assert step == "add" or small.contents(tmp_path / "chunks").items() <= computed.items()


def test_a_replacement_that_would_lose_runs_is_refused(tmp_path):
    small.identification(store=tmp_path, instances={"three": small.THREE, "again": small.THREE})
    before, given = small.contents(tmp_path), {"store": tmp_path, "algorithms": EDITED}
    with pytest.raises(ValueError, match="needs the instance 'again', runs=40 too"):
        small.identification(**given, replace="careful", runs=8)
    with pytest.raises(ValueError, match="'carful'; the nearest is 'careful'"):
        small.identification(**given, replace="carful")
    assert small.contents(tmp_path) == before


@pytest.mark.slow
def test_an_edit_that_only_the_trace_shows_is_replaced(tmp_path):
    (height := tmp_path / "height.txt").write_text("1")

    def level(pulls, log_inverse_delta, problem, goal):
        return log_inverse_delta + jnp.asarray(float(height.read_text()))

    given = {"algorithms": {"own": jb.Strategy(jb.Uniform(), threshold=level)}}
    old = small.identification(store=(store := tmp_path / "store"), **given)
    height.write_text("5")
    new = small.identification(store=store, replace="own", **given)
    assert new.equals(small.identification(**given)) and not new.equals(old)
    assert small.identification(store=store, **given).equals(new)
    assert jb.sweeps.load(store).equals(new) and small.stored_runs(store) == 40
