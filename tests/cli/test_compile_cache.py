"""The command keeps compiled programs in the user's cache folder, and nothing else does."""

import os
import subprocess
import sys
from importlib.metadata import entry_points
from types import SimpleNamespace

import platformdirs
import pytest

from jaxbandits.cli import cache
from jaxbandits.cli.main import launch, main

DIRECTORY, LEAST_TIME = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
ALLOCATE = ["allocate", "--means", "1", "0", "--std", "1"]

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="HOME does not move the folder")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache folder of a new user, who has set none of JAX's options for it."""
    for name in [name for name in os.environ if name.startswith("JAX_") and "CACHE" in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return platformdirs.user_cache_path("jaxbandits")


@pytest.fixture
def changes(monkeypatch):
    """The options that would have been set. Setting them would outlast the test."""
    made = {}
    config = SimpleNamespace(values={"jax_enable_compilation_cache": True}, update=made.__setitem__)
    monkeypatch.setattr(cache, "jax", SimpleNamespace(config=config))
    return made


def command(**environment):
    result = subprocess.run(
        [sys.executable, "-m", "jaxbandits", *ALLOCATE],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0 and "characteristic time T: 8" in result.stdout, result.stderr
    return result


@pytest.mark.slow
def test_a_second_command_loads_what_the_first_compiled(folder):
    first = command()
    assert first.stderr == "" and folder.stat().st_mode & 0o077 == 0
    second = command(JAX_LOG_COMPILES="1")
    assert second.stdout == first.stdout and "cache hit for 'jit__allocate'" in second.stderr


def test_the_cache_can_be_turned_off(folder, changes):
    cache.jax.config.values["jax_enable_compilation_cache"] = False
    cache.use_compile_cache()
    assert changes == {} and not folder.exists()


@pytest.mark.parametrize("chosen", ["elsewhere", ""])
def test_the_users_own_folder_stands(folder, changes, monkeypatch, chosen):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", chosen)
    cache.use_compile_cache()
    assert changes == {} and not folder.exists()


def test_the_users_least_compile_time_stands(folder, changes, monkeypatch):
    monkeypatch.setenv(LEAST_TIME.upper(), "3")
    cache.use_compile_cache()
    assert changes == {DIRECTORY: str(folder)}


def test_a_folder_that_cannot_be_made_is_done_without(folder, changes):
    folder.parent.mkdir(parents=True)
    folder.write_text("a file in the way")
    cache.use_compile_cache()
    assert changes == {}


def test_a_folder_that_cannot_be_written_is_done_without(folder, changes):
    folder.mkdir(mode=0o500, parents=True)
    if os.access(folder, os.W_OK):
        pytest.skip("this user can write anywhere")
    cache.use_compile_cache()
    assert changes == {}


def test_only_the_installed_command_turns_it_on(folder, changes):
    assert main(["allocate", "--means", "0.5", "1.5"]) == 2
    assert changes == {} and not folder.exists()
    assert entry_points(group="console_scripts")["jaxbandits"].load() is launch
