import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import jax
import numpy as np
import pytest
import xarray
from scipy.io import netcdf_file
from small_sweeps import THREE, chunks, contents, identification, regret, stored_runs, uniform
from xarray.testing import assert_equal, assert_identical

import jaxbandits as jb
from jaxbandits.sweeps.running import workers
from jaxbandits.sweeps.store.store import Store

pytestmark = pytest.mark.shares("small sweeps")

FORMAT_1 = Path(__file__).parents[1] / "stores" / "format-1"


@pytest.mark.parametrize("study", [identification, regret])
def test_a_store_gives_the_same_results_and_opens_with_xarray_alone(study, tmp_path):
    data = study(store=tmp_path)
    before = contents(tmp_path)
    for other in (study(), study(store=tmp_path), jb.sweeps.load(tmp_path)):
        assert_identical(other, data)
    assert contents(tmp_path) == before
    opened = xarray.load_dataset(tmp_path / "results.zarr")
    assert_identical(opened, data.assign_attrs(format=4 if "test" in data else 2))
    assert all(opened[name].dtype == data[name].dtype for name in data)


def test_only_what_is_new_is_computed(tmp_path):
    algorithms = {"a": jb.UCB1(), "b": jb.UCB1(1.0)}
    steps = [
        ({"runs": 13}, 13),
        ({"runs": 50}, 50),
        ({"runs": 50, "algorithms": {"UCB": jb.UCB1(4)} | algorithms}, 150),
        ({"runs": 50, "instances": {"other": THREE, "three": THREE}}, 200),
        ({"runs": 20}, 200),
    ]
    for changes, computed in steps:
        assert_identical(regret(store=tmp_path, **changes), regret(**changes))
        assert stored_runs(tmp_path) == computed
    # Asking for a part left the study as it was.
    assert_identical(jb.sweeps.load(tmp_path), regret(**steps[-2][0]))


@pytest.mark.slow
def test_a_grid_grows_and_a_rule_without_the_field_runs_once(tmp_path):
    algorithms = {"UCB": jb.UCB1(), "uniform": jb.Uniform()}
    regret(store=tmp_path, algorithms=algorithms, grid={"alpha": [1, 2]})
    data = regret(store=tmp_path, algorithms=algorithms, grid={"alpha": np.array([0.5, 1, 2])})
    assert stored_runs(tmp_path) == (3 + 1) * 40
    assert (data.pulls.sel(algorithm="uniform").diff("alpha") == 0).all()
    alone = regret(algorithms={"UCB": jb.UCB1(2.0)})
    assert_equal(data.sel(algorithm=["UCB"], alpha=2, drop=True), alone)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    identification(store=folder, workers=3)
    return folder


@pytest.fixture
def store(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "store")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": jax.random.key(1)}, r"key\[1\] is 0 in the store but 1 here"),
        ({"delta": [0.3, 0.02]}, r"delta\[1\] is 0.01 in the store but 0.02"),
        ({"goal": jb.Best(0.1)}, "goal.epsilon is unset in the store but 0.1"),
        ({"goal": jb.TopM(1)}, "goal is 'Best' in the store but 'TopM'"),
        ({"max_pulls": 99}, "max_pulls is 1000000"),
        ({"grid": {"offset": [1]}}, "grid is"),
        ({"algorithms": {"careful": uniform(3)}}, r"\['careful'\].threshold.scale is 2 .* 3"),
        ({"instances": {"three": jb.Bandit(jb.Gaussian(), [1, 0, 0.4])}}, r"means\[2\] is 0.3"),
        ({"instances": {"x": jb.Bandit(jb.Gaussian(), np.ones(3, "f4"))}}, "precision is"),
        ({"tile_width": 16, "runs": 41}, "tile_width of 'three' is 8 so far but 16"),
        ({"runs": 10**7}, "too large.* of disk, and 1 MB is free"),
    ],
)
def test_another_configuration_is_refused_by_name(store, changes, message, monkeypatch):
    usage = shutil.disk_usage(store)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    before = contents(store)
    with pytest.raises(ValueError, match=message):
        identification(store=store, **changes)
    assert contents(store) == before


def test_a_store_grows_with_the_tiles_that_it_was_made_with(store):
    grown = identification(store=store, runs=50, tile_width=None)
    assert grown.tile_width == "8"
    assert_identical(grown, identification(runs=50))


@pytest.mark.parametrize("lost_manifest", [False, True])
@pytest.mark.parametrize("field", ["jax_version", "device", "random_streams"])
def test_another_environment_reads_but_extends_only_if_told(
    store, field, lost_manifest, monkeypatch
):
    data, real = identification(), workers._made_with
    other = 99 if field == "random_streams" else "other"
    monkeypatch.setattr(workers, "_made_with", lambda device: real(device) | {field: other})
    if lost_manifest:
        (store / "jaxbandits.json").unlink()
    with pytest.raises(ValueError, match=f"{field} is .* but {other} here.*allow_mixed"):
        identification(store=store, runs=50)
    assert_identical(identification(store=store), data)
    mixed = identification(store=store, runs=50, allow_mixed=True)
    assert set(mixed.attrs[field].split(", ")) == {data.attrs[field], str(other)}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


def swap_in_another(path):
    other = next(x for x in chunks(path.parents[2]) if x.parent != path.parent)
    path.unlink()
    shutil.copy(other, path.parent)


@pytest.mark.parametrize("harm", [flip_a_bit, lambda x: x.write_bytes(b""), swap_in_another])
def test_a_damaged_chunk_is_computed_again(store, harm):
    harm(chunks(store)[0])
    with pytest.warns(UserWarning, match="1 damaged chunk"):
        assert_identical(identification(store=store), identification())
    assert stored_runs(store) == 80


def test_a_damaged_copy_is_gathered_again(store):
    shutil.rmtree(store / "results.zarr" / "pulls")
    data = identification(store=store)
    assert_equal(xarray.load_dataset(store / "results.zarr"), data)


def test_a_manifest_that_is_damaged_or_newer_is_refused(store):
    path = store / "jaxbandits.json"
    text = path.read_text()
    for changed, message in [
        (text[:-5], "damaged"),
        (text.replace('["plain", "careful"]', '["careful", "plain"]'), "damaged"),
        (json.dumps({"format": 5}), "format 5; upgrade"),
    ]:
        path.write_text(changed)
        with pytest.raises(ValueError, match=message):
            identification(store=store)
        assert path.read_text() == changed


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.zarr").mkdir()
    with pytest.raises(ValueError, match="holds other files"):
        regret(store=tmp_path)
    with pytest.raises(FileNotFoundError, match="not the store"):
        jb.sweeps.load(tmp_path / "absent")
    assert os.listdir(tmp_path) == ["results.zarr"]


def test_an_unfinished_store_loads_the_runs_that_all_cells_have(tmp_path):
    identification(store=tmp_path, runs=10)
    first = chunks(tmp_path)
    identification(store=tmp_path, workers=1)
    next(path for path in chunks(tmp_path) if path not in first).unlink()
    shutil.rmtree(tmp_path / "results.zarr")
    with pytest.warns(UserWarning, match="only the first 10 of 40 runs"):
        assert_identical(jb.sweeps.load(tmp_path), identification(runs=10))


def test_it_resumes_from_the_state_before_every_rename(tmp_path, monkeypatch):
    store, states = tmp_path / "store", []
    regret(store=store, runs=8)

    def watched(rename):
        def call(source, target):
            if Path(source).parent.name == "jaxbandits.tmp" or Path(source).parent == store:
                states.append(shutil.copytree(store, tmp_path / str(len(states))))
            return rename(source, target)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", watched(Path.rename))
        patch.setattr(Path, "replace", watched(Path.replace))
        data = regret(store=store, runs=24)
    assert len(states) >= 6
    for state in states:
        assert_identical(regret(store=state, runs=24), data)
        assert stored_runs(state) == 24
        assert_equal(xarray.load_dataset(state / "results.zarr"), data)
        assert not (state / "jaxbandits.tmp").exists()


# The manifest, a chunk and the gathered copy are the first to exceed these sizes.
@pytest.mark.parametrize("largest", [100, 1000, 2500])
def test_it_resumes_after_writes_fail(tmp_path, largest):
    resource = pytest.importorskip("resource")
    data, limits = regret(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest, limits[1]))
    try:
        with pytest.raises(OSError, match="same call will resume"):
            regret(store=tmp_path, workers=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = chunks(tmp_path)
    assert bool(kept) == (largest > 100)
    assert_identical(regret(store=tmp_path), data)
    assert stored_runs(tmp_path) == 40 and set(kept) <= set(chunks(tmp_path))


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_lock_that_stays_taken_is_reported_and_given_up(tmp_path, monkeypatch, has_flock):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if not has_flock:
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", missing)
    monkeypatch.setattr("jaxbandits.sweeps.store.store._QUIET_SECONDS", 0.01)
    monkeypatch.setattr("jaxbandits.sweeps.store.store._MOST_SECONDS", 0.1)
    with (
        filelock.FileLock(tmp_path / "jaxbandits.lock"),
        pytest.warns(UserWarning, match="waiting for the store's lock"),
        pytest.raises(TimeoutError, match=r"lack flock: delete .*jaxbandits\.lock"),
    ):
        regret(store=tmp_path)
    assert_identical(regret(store=tmp_path), regret())


def test_a_writer_that_gets_in_between_the_check_and_the_first_write_is_seen(tmp_path, monkeypatch):
    register = Store.register

    def after_a_rival(*arguments, **options):
        monkeypatch.undo()
        identification(store=tmp_path, algorithms={"careful": uniform(3)})
        register(*arguments, **options)

    monkeypatch.setattr(Store, "register", after_a_rival)
    with pytest.raises(ValueError, match="scale is 3 in the store but 2"):
        identification(store=tmp_path)


def test_writers_at_once_do_no_harm(tmp_path):
    calls = [{"runs": 300, "workers": 1}, {"runs": 300, "workers": 3}, {"runs": 170}]
    calls += [{"algorithms": {"rival": jb.UCB1(alpha)}} for alpha in (1.0, 2.0)]
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(regret, store=tmp_path, **call) for call in calls]
    (refusal,) = [future.exception() for future in futures if future.exception()]
    assert "['rival'].sampling.alpha" in str(refusal)
    for call, future in zip(calls, futures, strict=True):
        if not future.exception():
            assert_identical(future.result(), regret(**call))
            assert_identical(regret(store=tmp_path, **call), future.result())


@pytest.mark.parametrize(
    ("name", "study"), [("identification", identification), ("regret", regret)]
)
def test_format_1_still_opens_and_extends(name, study, tmp_path):
    """These stores were written by version 0.1.0. Never write them again."""
    store = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    data = jb.sweeps.load(store)
    assert data.sizes["run"] == 12 and data.jaxbandits_version == "0.1.0"
    for path in chunks(store):
        with netcdf_file(path, mmap=False) as chunk:
            part = data.sel(json.loads(chunk.labels)).sel(run=chunk.variables["run"][:].tolist())
            for field, variable in chunk.variables.items():
                np.testing.assert_array_equal(part[field], variable.data)
    grid = {"identification": {"epsilon": [0, 0.1]}, "regret": None}[name]
    assert_identical(
        study(store=store, runs=12, grid=grid).drop_vars("test", errors="ignore"), data
    )
    assert_equal(xarray.load_dataset(store / "results.zarr"), data)
    longer = study(store=store, runs=20, grid=grid, allow_mixed=True)
    assert_equal(longer.isel(run=slice(12)).drop_vars("test", errors="ignore"), data)


def test_a_file_is_whole_on_the_disk_before_it_gets_its_name(tmp_path, monkeypatch):
    """Otherwise a power cut could leave an empty manifest, and the store would not open."""
    flushed, named, fsync, replace = set(), {}, os.fsync, Path.replace

    def flush(descriptor):
        fsync(descriptor)
        flushed.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))

    def rename(source, target):
        if source.parent.name == "jaxbandits.tmp":
            named[target] = (source.stat().st_ino, source.stat().st_size) in flushed
        return replace(source, target)

    monkeypatch.setattr(os, "fsync", flush)
    monkeypatch.setattr(Path, "replace", rename)
    regret(store=tmp_path, workers=1)
    assert named == dict.fromkeys([tmp_path / "jaxbandits.json", *chunks(tmp_path)], True)
