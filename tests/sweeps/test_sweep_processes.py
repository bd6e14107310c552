"""Sweeps in other processes: killed, interrupted, on several devices, and on a Dask cluster."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from small_sweeps import add_slowly, chunks, regret, stored_runs
from xarray.testing import assert_equal, assert_identical

import jaxbandits as jb
from jaxbandits.sweeps.store.store import Store

# The other processes compile as users do, and must get the same last bits as this one.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.as_users,
    pytest.mark.skipif(os.name != "posix", reason="sends signals"),
]

# Chunks hold at most 16 tiles of 8 runs, so there are over 90.
RUNS = 12_000
STUDY = f"""
runs = {RUNS}
horizon = 100
times = [10, 50]
precision = "float64"
tile_width = 8
algorithms.UCB.type = "UCB1"
instances.three = {{ family = "Gaussian", means = [1, 0, 0.3] }}
"""
COMMAND = """
import runpy, signal, small_sweeps, jaxbandits.sweeps.store.store
# A shell makes background jobs ignore Ctrl-C, and children inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
jaxbandits.sweeps.store.store.Store.add = small_sweeps.add_slowly
runpy.run_module("jaxbandits", run_name="__main__")
"""
PRELUDE = "import jax; jax.config.update('jax_enable_x64', True); from small_sweeps import *\n"


@pytest.fixture(scope="module")
def expected():
    return regret(runs=RUNS)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path_factory.mktemp("programs")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def wait_for_chunks(store, count, has_ended):
    while len(chunks(store)) < count:
        assert not has_ended()
        time.sleep(0.05)


def test_the_command_resumes_after_kills_and_ctrl_c(tmp_path, environment, expected):
    (tmp_path / "study.toml").write_text(STUDY)
    store = tmp_path / "study-results" / "store"

    def start():
        return subprocess.Popen(
            [sys.executable, "-c", COMMAND, "sweep", "study.toml"],
            cwd=tmp_path,
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
        )

    for count, blow, status in [(1, signal.SIGKILL, -9), (20, signal.SIGINT, 130)]:
        with start() as process:
            wait_for_chunks(store, count, lambda: process.poll() is not None)
            process.send_signal(blow)
            assert "Traceback" not in process.stderr.read() and process.wait() == status
        assert 0 < stored_runs(store) < RUNS
    kept = chunks(store)
    # This process and a second writer finish it side by side.
    with start() as process:
        wait_for_chunks(store, len(kept) + 1, lambda: process.poll() is not None)
        assert_identical(regret(runs=RUNS, store=store), expected)
        assert process.wait() == 0
    assert set(kept) < set(chunks(store))
    assert_identical(jb.sweeps.load(store), expected)


@pytest.mark.long
def test_every_device_is_used_unless_one_is_chosen(tmp_path, environment, expected):
    script = f"""
from jaxbandits.sweeps.planning import experiments
used, simulate = set(), experiments.regret_curves
def watched(*arguments, **named):
    result = simulate(*arguments, **named)
    used.update(result.regret.devices())
    return result
experiments.regret_curves = watched
regret(runs=500, store={str(tmp_path)!r})
assert len(used) == 3, used
used.clear()
with jax.default_device(jax.devices()[2]):
    regret(runs=500)
assert used == {{jax.devices()[2]}}, used
"""
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", PRELUDE + script], env=environment | devices, check=True)
    assert_equal(jb.sweeps.load(tmp_path), expected.isel(run=slice(500)))


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    # Even without a dashboard the scheduler serves HTTP, so that needs a private port too.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs=scheduler,
            worker_dashboard_address=None,
            **local,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_cluster_runs_a_rule_that_its_workers_cannot_import(client):
    @jb.pytree
    class Turn:
        arm: int

    @jb.pytree
    class InTurn(jb.SamplingRule):
        step: int = jb.static(default=1)

        def start(self, state):
            return Turn(state.time)

        def select(self, state, key):
            arm = state.memory.arm
            return arm, state.replace(memory=Turn((arm + self.step) % 3))

    data = regret(algorithms={"in turn": InTurn(step=2)}, client=client)
    assert (data.pulls == [34, 33, 33]).all()


@pytest.mark.long
def test_a_cluster_survives_the_loss_of_a_worker(client, tmp_path, expected, monkeypatch):
    monkeypatch.setattr(Store, "add", add_slowly)
    victim = next(iter(client.run(os.getpid).values()))
    with ThreadPoolExecutor(1) as pool:
        sweeping = pool.submit(regret, runs=RUNS, store=tmp_path, client=client)
        wait_for_chunks(tmp_path, 10, sweeping.done)
        os.kill(victim, signal.SIGKILL)
        assert stored_runs(tmp_path) < RUNS
        assert_identical(sweeping.result(), expected)
    assert stored_runs(tmp_path) == RUNS


def test_a_sweep_gives_up_once_every_worker_has_gone(client, tmp_path, monkeypatch, request):
    request.addfinalizer(lambda: (client.cluster.scale(2), client.wait_for_workers(2)))
    monkeypatch.setattr("jaxbandits.sweeps.running.workers._MOST_DESERTED_SECONDS", 0.1)

    def add_and_dismiss(*arguments, add=Store.add):
        add(*arguments)
        client.cluster.scale(0)

    monkeypatch.setattr(Store, "add", add_and_dismiss)
    for _ in ("under way", "at the start"):
        with pytest.warns(UserWarning, match="no workers"), pytest.raises(TimeoutError):
            regret(runs=RUNS, store=tmp_path, client=client)
        assert 0 < stored_runs(tmp_path) < RUNS
