import gc
import os
import tempfile
from pathlib import Path

import compilation
import jax
import pytest
from hypothesis import settings

# Tests run in float64 unless they ask otherwise, so that tolerances can be tight.
jax.config.update("jax_enable_x64", True)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")

# What these check depends on the code that XLA generates: its last bits, or saved results.
AS_USERS_COMPILE = {
    "test_engine",
    "test_families",
    "test_lanes",
    "test_linalg",
    "test_precision",
    "test_released",
    "test_reproductions",
    "test_sweep_processes",
    "test_sweep_store",
    "test_variates",
}
# These compile many programs and run each only briefly.
BRIEF = {
    "test_batches",
    "test_bounds",
    "test_budget",
    "test_contract",
    "test_elimination",
    "test_every_pair",
    "test_explore",
    "test_golden_runs",
    "test_independent_allocations",
    "test_library_goals",
    "test_library_problems",
    "test_linear_allocations",
    "test_linear_derivatives",
    "test_more_models",
    "test_more_problems",
    "test_parameter_sets",
    "test_stopping",
    "test_working_set",
}


def pytest_addoption(parser):
    parser.addoption(
        "--effort", choices=list(compilation.EFFORTS), help="compile every test with this effort"
    )


def pytest_configure(config):
    files = {path.stem for path in Path(__file__).parent.rglob("test_*.py")}
    if missing := (AS_USERS_COMPILE | BRIEF) - files:
        raise pytest.UsageError(f"conftest.py sets an effort for files that are gone: {missing}")
    # One cache on disk for the workers and the commands that they start, never the user's own.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="jaxbandits-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    least_seconds = os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", float(least_seconds))


def effort_for(item):
    if marker := item.get_closest_marker("effort"):
        return marker.args[0]
    if item.path.stem in AS_USERS_COMPILE:
        return "default"
    return "least" if item.path.stem in BRIEF else "light"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    compilation.use(item.config.getoption("effort") or effort_for(item))


@pytest.fixture(autouse=True)
def _release_compiled_programs():
    """Each holds hundreds of memory maps, and Linux allows a process 65,530 by default."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float32():
    """JAX's default mode, in which users get float32 whatever they pass."""
    with jax.enable_x64(False):
        yield


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    """Runs a test in both modes, and gives the name of the floating type."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param
