import collections
import gc
import os
import runpy
import sys
import tempfile
from pathlib import Path

import compilation
import jax
import pytest
from hypothesis import settings

pytest_plugins = ["program_budget", "result_files"]

# Tests run in float64 unless they ask otherwise, so that tolerances can be tight.
jax.config.update("jax_enable_x64", True)
# Tracing is half the cost of a program, and these two spare a tenth of it.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(100_000)
# For the workers, which are yet to start: a waiting BLAS thread spins on another worker's core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--as-users", action="store_true", help="compile every test as users do")


def pytest_ignore_collect(collection_path, config):
    """A machine with a GPU need not have the solvers that other tests import."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return collection_path.name != "test_gpu.py"
    return None


def pytest_configure(config):
    # One cache on disk for the workers and the commands that they start, never the user's own.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxbandits-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    least_seconds = os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least_seconds))


def pytest_sessionfinish():
    gc.freeze()  # or pytest's last collections, over every traced program, take ten seconds


def is_as_users(item):
    return item.config.getoption("as_users") or bool(item.get_closest_marker("as_users"))


_slow_cases = collections.Counter()


def pytest_itemcollected(item):
    limit, tiers = item.get_closest_marker("in_ci"), {mark.name for mark in item.iter_markers()}
    if limit and "slow" in tiers and "long" not in tiers:
        _slow_cases[item.function] += 1
        if _slow_cases[item.function] > limit.args[0]:
            item.add_marker("long")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Tests that share a program run in a row, since the library keeps only its latest."""
    places, firsts = {}, {}
    for place, item in enumerate(items):
        shared = item.get_closest_marker("shares")
        places[item] = firsts.setdefault(shared.args, place) if shared else place
    items.sort(key=lambda item: (not is_as_users(item), places[item]))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    compilation.set_effort(as_users=is_as_users(item))


@pytest.fixture(autouse=True)
def _release_compiled_programs():
    """Each holds hundreds of memory maps, and Linux allows a process 65,530 by default."""
    with compilation.counted() as compiled:
        yield
    maps = Path("/proc/self/maps")
    if compiled and maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float32():
    """JAX's default mode, in which users get float32 whatever they pass. It reaches all threads."""
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    """Runs a test in both modes, and gives the name of the floating type."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def output_of(float32, tmp_path, monkeypatch, capsys):
    """Runs a script in an empty folder, as its reader would, and gives what it prints."""
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    return run
