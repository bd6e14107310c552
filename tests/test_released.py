"""What users of version 0.1.0 rely on: its names, its stores and its threshold files.

The files in `released/` were written by that version, in float32 under Python 3.11. They are never
written again: a failure here means that someone's script or saved work has stopped working.
"""

import dataclasses
import functools
import inspect
import json
import re
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

import jaxbandits as jb
from jaxbandits.cli.main import main

pytestmark = pytest.mark.usefixtures("float32")

RELEASED = Path(__file__).parent / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
COMMANDS = [name.split()[1] for name in INTERFACE if name.startswith("command ")]
# Users read a State, and never build one.
NAMES = [name for name in INTERFACE if name.startswith("jb.") and name != "jb.State"]


def default_of(parameter):
    if parameter.default is parameter.empty:
        return "required"
    plain = isinstance(parameter.default, bool | int | float | str | None)
    return repr(parameter.default) if plain else "optional"


def result_fields(function):
    result = inspect.signature(function).return_annotation
    if isinstance(result, str):
        result = inspect.unwrap(function).__globals__.get(result)
    if dataclasses.is_dataclass(result):
        return {field.name for field in dataclasses.fields(result)}
    return set(getattr(result, "_fields", ()))


@pytest.mark.parametrize("name", NAMES)
def test_released_calls_still_mean_the_same(name):
    *path, last = name.split(".")[1:]
    module = functools.reduce(getattr, path, jb)
    assert last in getattr(module, "__all__", vars(module))
    thing, released = getattr(module, last), INTERFACE[name]
    now = dict(inspect.signature(thing).parameters)
    order = list(now)
    for place, (argument, kind, default) in enumerate(released["parameters"]):
        assert argument in now
        parameter = now.pop(argument)
        assert parameter.kind.name in (kind, "POSITIONAL_OR_KEYWORD"), argument
        assert kind != "POSITIONAL_OR_KEYWORD" or order[place] == argument
        assert default in ("required", default_of(parameter)), argument
    for added in now.values():
        assert default_of(added) != "required" or added.kind.name.startswith("VAR"), added.name
    if released["fields"]:
        assert set(released["fields"]) <= result_fields(thing)


@pytest.mark.parametrize("command", COMMANDS)
def test_released_flags_are_still_offered(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    offered = set(re.findall(r"--[a-z][a-z-]+", capsys.readouterr().out))
    assert set(INTERFACE[f"command {command}"]["fields"]) <= offered


# The released store knows this rule by its name and bytecode, so it must stay as it is.
@jb.pytree
class StayWhileWinning(jb.SamplingRule):
    good_enough: float = 0.5

    def start(self, state):
        return jnp.int32(-1)

    def select(self, state, key):
        return jnp.where(state.memory < 0, jb.argmax(-state.pulls, key), state.memory), state

    def observe(self, state, arm, reward):
        return jnp.where(reward > self.good_enough, arm, -1)


COINS = {"coins": jb.Bandit(jb.Bernoulli(), [0.7, 0.5, 0.2])}
STUDIES = {
    "linear": lambda sweep: sweep(
        {"LeBAI": jb.LeBAI(), "uniform": jb.Strategy(jb.Uniform(), recommend="greedy")},
        {"hard": jb.instances.hard()},
        goal=jb.Best(0.1, kind="multiplicative"),
        delta=[0.1, 0.01],
        grid={"epsilon": [0.1, 0.2]},
    ),
    "top-m": lambda sweep: sweep({"KL-LUCB": jb.KLLUCB()}, COINS, goal=jb.TopM(2), delta=0.1),
    "regret": lambda sweep: sweep(
        {"UCB1": jb.UCB1(alpha=1.0), "mine": StayWhileWinning()}, COINS, horizon=100
    ),
}


def unpacked(name, folder):
    """The results that the store holds, read without the library."""
    shutil.unpack_archive(RELEASED / f"store-{name}.zip", folder)
    return xarray.open_dataset(folder / "results.zarr").load()


def assert_holds(found, saved):
    assert saved.sizes["run"] == 24
    for name, variable in saved.data_vars.items():
        if "run" in variable.dims:
            np.testing.assert_array_equal(found[name].values, variable.values, name)
        else:
            np.testing.assert_allclose(found[name].values, variable.values, 1e-3, err_msg=name)


@pytest.mark.parametrize("name", STUDIES)
def test_released_stores_open_whole(name, tmp_path):
    saved = unpacked(name, tmp_path)
    assert_holds(jb.sweeps.load(tmp_path), saved)


@pytest.mark.parametrize("name", STUDIES)
def test_released_stores_repeat_and_take_more_runs(name, tmp_path):
    if name == "regret" and sys.version_info[:2] != (3, 11):
        pytest.skip("the store knows its user's rule by Python 3.11's bytecode")
    saved = unpacked(name, tmp_path)
    options = {"store": tmp_path, "allow_mixed": True, "progress": False, "workers": 1}

    def study(runs):
        return STUDIES[name](functools.partial(jb.sweep, jax.random.key(3), runs=runs, **options))

    def chunks():
        return {path: path.read_bytes() for path in tmp_path.glob("chunks/*/*.nc")}

    before = chunks()
    assert_holds(study(24), saved)
    assert before and chunks() == before, "runs that the store holds were made again"
    grown = study(32)
    assert grown.sizes["run"] == 32
    assert_holds(grown.isel(run=slice(24)), saved)


def test_the_released_threshold_file_gives_the_same_levels():
    threshold = jb.tuning.load_threshold(RELEASED / "threshold.json")
    problem, goal = jb.Bandit(jb.Gaussian(), [0, -0.501, -0.501]).problem, jb.Best(0.5)
    levels = [
        threshold(jnp.array([pulls] * 3), -np.log(delta), problem, goal)
        for pulls in (3, 300)
        for delta in (0.1, 0.01)
    ]
    released = json.loads((RELEASED / "threshold-levels.json").read_text())
    np.testing.assert_allclose(levels, released, rtol=1e-5)
