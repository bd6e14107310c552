"""What users of the releases rely on: their names, their stores and their threshold files.

Version 0.1.0 wrote the stores of format 1 and the calibrated threshold in `released/`, and 0.2.0
the rest, in float32 under Python 3.11. They are never written again: a failure here means that
someone's script or saved work has stopped working.
"""

import dataclasses
import functools
import inspect
import json
import re
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from scipy import stats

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
        is_announced = (name, argument) == ("jb.TopTwo", "variant")
        assert is_announced or default in ("required", default_of(parameter)), argument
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
STACK = jb.Bandit(jb.Gaussian(), [[1.0, 0.5, 0.0], [0.0, 0.2, 1.0]])
EB_TC = jb.TopTwo(variant="EB-TC")  # the default when the stores were made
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
    "default": lambda sweep: sweep({"top two": EB_TC}, STACK, goal=jb.Best(0.1), delta=0.05),
    "goals": lambda sweep: sweep(
        {"top two": EB_TC},
        {"priced": jb.Bandit(jb.Gaussian(), [1.0, 0.0, 0.8], costs=[1, 2, 4])},
        goal=jb.AboveLevel(0.4, 0.1),
        delta=0.1,
        threshold=jb.thresholds.EValue(),
        batch=4,
    ),
    "budget": lambda sweep: sweep(
        {"rejects": jb.SuccessiveRejects()},
        jb.instances.equal_gaps,
        goal=jb.Best(),
        budget=60,
        times=[30, 60],
        grid={"gap": [0.1, 0.4], "num_arms": [4]},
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


def test_every_released_store_has_its_study_and_every_format_a_store(tmp_path):
    assert {path.stem for path in RELEASED.glob("*.zip")} == {f"store-{x}" for x in STUDIES}
    assert {unpacked(name, tmp_path / name).format for name in STUDIES} == {1, 2, 3}


@pytest.mark.parametrize("name", STUDIES)
def test_released_stores_open_whole(name, tmp_path):
    saved = unpacked(name, tmp_path)
    assert_holds(jb.sweeps.load(tmp_path), saved)


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_released_stores_repeat_and_take_more_runs(name, tmp_path):
    saved = unpacked(name, tmp_path)
    options = {"store": tmp_path, "allow_mixed": True, "progress": False, "workers": 1}

    def study(runs):
        return STUDIES[name](functools.partial(jb.sweep, jax.random.key(3), runs=runs, **options))

    def chunks():
        return {path: path.read_bytes() for path in tmp_path.glob("chunks/*/*.nc")}

    before = chunks()
    assert_holds(study(24), saved)
    assert before and chunks() == before, "runs that the store holds were made again"
    grown = study(96)
    assert grown.sizes["run"] == 96
    for found in grown, jb.sweeps.load(tmp_path):
        assert_holds(found.isel(run=slice(24)), saved)
    # Another threshold or rule would give the new runs another law.
    measure = next(x for x in ("stopping_time", "regret", "simple_regret") if x in saved)
    by_run = grown[measure].mean([axis for axis in grown[measure].dims if axis != "run"]).values
    assert stats.ttest_ind(by_run[:24], by_run[24:], equal_var=False).pvalue > 1e-3


def test_an_old_store_takes_its_own_defaults_by_name_and_no_others(tmp_path):
    saved = unpacked("default", tmp_path)

    def study(rule, **options):
        options |= {"goal": jb.Best(0.1), "delta": 0.05, "runs": 24, "store": tmp_path}
        return jb.sweep(jax.random.key(3), {"top two": rule}, STACK, **options)

    with jax.enable_x64(False):
        for found in study(EB_TC), study(EB_TC, threshold=jb.thresholds.Mixture()):
            assert_holds(found, saved)
            assert (found.test == "Mixture").all()
        with pytest.raises(ValueError, match="variant is 'EB-TC' in the store but 'forced' here"):
            study(jb.TopTwo())
        with pytest.raises(ValueError, match="threshold is unset in the store but 'EValue'"):
            study(EB_TC, threshold=jb.thresholds.EValue())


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


def test_the_released_e_value_gives_the_same_evidence():
    options = {"delta": 0.05, "threshold": jb.tuning.load_threshold(RELEASED / "e-value.json")}
    advice = jb.advise(jb.Gaussian(), [200, 100, 50], [40, -20, -30], jb.Best(0.1), **options)
    released = json.loads((RELEASED / "e-value-levels.json").read_text())
    np.testing.assert_allclose([advice.evidence, advice.threshold], released, rtol=1e-5)
