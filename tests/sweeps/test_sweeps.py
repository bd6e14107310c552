import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from small_sweeps import THREE, TWO, identification, regret, uniform

import jaxbandits as jb
from jaxbandits.sweeps.planning.cells import Stream

pytestmark = pytest.mark.shares("small sweeps")

KEY = jax.random.key(0)
FIELDS = ("stopping_time", "answer", "correct", "stopped", "pulls")
COLLIDING = ("case 48770", "case 56241")  # their SHA-256 digests begin with the same 32 bits


def assert_same_runs(data, runs):
    for field in FIELDS:
        ours = data[field].transpose("run", "delta", ...)
        np.testing.assert_array_equal(ours, getattr(runs, field), strict=True)
    assert data.proven.item() == runs.proven


@jb.pytree
class FirstSigns(jb.Goal):
    count: int = dataclasses.field(default=1, metadata={"static": True})

    def answer(self, values):
        return values[: self.count] > 0

    def margins(self, values, answer):
        return jnp.where(answer, 1, -1) * values[: self.count]


def test_a_grid_may_not_change_the_length_of_an_answer():
    with pytest.raises(ValueError, match="changes the length of an answer"):
        identification(goal=FirstSigns(), grid={"count": [1, 2]})


def test_every_point_of_a_grid_is_what_identify_gives():
    grid = {"scale": [1, 2.5], "epsilon": [0.0, 0.2, 0.4]}
    data = identification(
        algorithms={"a": uniform()}, instances={"0": THREE}, grid=grid, max_pulls=150
    )
    assert data.stopping_time.dims == ("algorithm", "instance", "delta", "scale", "epsilon", "run")
    assert 0 < data.stopped.mean() < 1
    options = {"delta": [0.3, 0.01], "runs": 40, "max_pulls": 150, "tile_width": 8}
    for scale in grid["scale"]:
        for epsilon in grid["epsilon"]:
            point = data.sel(algorithm="a", instance="0", scale=scale, epsilon=epsilon)
            goal = jb.Best(epsilon)
            assert_same_runs(point, jb.identify(KEY, uniform(scale), THREE, goal, **options))
            # A stack is solved with other rounding than one instance.
            time = jb.characteristic_time(THREE, goal)
            np.testing.assert_allclose(point.characteristic_time, time, rtol=1e-13)


@pytest.mark.slow
def test_sets_of_arms_and_rules_that_sample_by_delta(tmp_path):
    bandit, goal = jb.Bandit(jb.Bernoulli(), [0.9, 0.1, 0.8]), jb.TopM(2, 0.05)
    given = {"algorithms": {"a": jb.LUCB()}, "instances": bandit, "goal": goal, "store": tmp_path}
    data = identification(**given)
    runs = jb.identify(KEY, jb.LUCB(), bandit, goal, delta=[0.3, 0.01], runs=40, tile_width=8)
    assert_same_runs(data.squeeze(["algorithm", "instance"]), runs)
    assert data.characteristic_time.item() == pytest.approx(jb.characteristic_time(bandit, goal))
    xarray.testing.assert_identical(jb.sweeps.load(tmp_path), data)


@pytest.mark.slow
def test_a_stack_is_what_minimize_regret_gives():
    stack = jb.stack([THREE, jb.Bandit(jb.Gaussian(), [0.0, 2.0, 1.0])])
    data = regret(instances=stack).sel(algorithm="UCB")
    curves = jb.minimize_regret(
        KEY, jb.UCB1(), stack, horizon=100, times=[10, 50], runs=40, tile_width=8
    )
    np.testing.assert_array_equal(data.time, [10, 50, 100])
    np.testing.assert_array_equal(data.pulls, curves.pulls)
    np.testing.assert_allclose(data.regret, curves.regret, rtol=1e-12)
    np.testing.assert_allclose(data.lai_robbins_constant, [2 / 1 + 2 / 0.7, 2 / 2 + 2 / 1])


def test_instances_differ_in_size_and_keep_their_streams():
    both = regret(instances={"two": TWO, "three": THREE, "again": THREE})
    assert both.num_arms.values.tolist() == [2, 3, 3]
    assert (both.pulls.sum("arm") == 100).all() and not both.pulls.sel(instance="two", arm=2).any()
    xarray.testing.assert_equal(both.sel(instance=["three"]), regret())
    assert (both.pulls.sel(instance="three") != both.pulls.sel(instance="again")).any()


def test_names_that_share_a_number_do_not_share_a_stream():
    streams = [Stream.of(np.zeros(2, np.uint32), "threefry2x32", name) for name in COLLIDING]
    assert streams[0].number == streams[1].number
    data = regret(instances=dict.fromkeys(COLLIDING, THREE))
    assert (data.pulls.isel(instance=0) != data.pulls.isel(instance=1)).any()


def test_algorithms_share_their_random_numbers():
    data = identification(algorithms={"a": uniform(), "b": uniform()})
    np.testing.assert_array_equal(*data.pulls)


@pytest.mark.parametrize("study", [identification, regret])
def test_workers_and_chunks_change_nothing(study):
    one = study(workers=1, runs=700)
    xarray.testing.assert_identical(study(workers=7, runs=700), one)
    xarray.testing.assert_identical(study(runs=13), one.isel(run=slice(13)))


def test_a_dataset_says_how_it_was_made(precision):
    data = regret(algorithms={"UCB": jb.UCB1(0.5)})
    assert data.regret.dtype == data.attrs["precision"] == precision
    assert (data.jax_version, data.tile_width, data.random_streams) == (jax.__version__, "8", "2")
    configuration = json.loads(data.configuration)
    assert configuration["algorithms"]["UCB"]["sampling"] == {"type": "UCB1", "alpha": 0.5}
    assert configuration["instances"]["three"]["means"] == [1, 0, 0.3]


LEVEL = 3.0


def flat(pulls, log_inverse_delta, problem, goal):
    return LEVEL + log_inverse_delta


@pytest.mark.slow
def test_a_changed_global_is_not_met_by_the_old_program(tmp_path, monkeypatch):
    algorithms = {"flat": jb.Strategy(jb.Uniform(), threshold=flat)}
    assert identification(algorithms=algorithms, store=tmp_path).stopped.all()
    monkeypatch.setitem(globals(), "LEVEL", jnp.nan)
    with pytest.raises(ValueError, match=r"the code of algorithms\['flat'\].threshold"):
        identification(algorithms=algorithms, store=tmp_path)
    with pytest.raises(FloatingPointError, match="algorithm 'flat', instance 'three'"):
        identification(algorithms=algorithms)


@jb.pytree
class Astray(jb.SamplingRule):
    def select(self, state, key):
        return state.time, state


def test_a_broken_run_is_an_error_and_is_not_stored(tmp_path):
    with pytest.raises(FloatingPointError, match="algorithm 'astray', instance 'three'"):
        regret(algorithms={"astray": Astray()}, store=tmp_path)
    assert not list(tmp_path.rglob("*.nc"))


def test_the_bar_counts_runs_and_estimates_the_time(capsys):
    regret(progress=True)
    assert "40.0/40.0 [" in (shown := capsys.readouterr().err) and "<00:00" in shown
    regret()
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 10}, "regret sweep, which takes no goal"),
        ({"delta": None}, "give goal and delta"),
        ({"delta": [0.1, 0.1]}, "each value once"),
        ({"delta": 2}, "between 0 and 1"),
        ({"runs": 0}, "runs must be"),
        ({"runs": 10**12}, "too large.* 92.0 TB of memory"),
        ({"tile_width": 2**24, "workers": 4096}, "too large.* in tiles"),
        ({"grid": {"scale": range(1, 400), "offset": range(1, 400)}, "runs": 1}, "318,402"),
        ({"algorithms": [jb.Uniform()]}, "must be a dict"),
        ({"algorithms": {}}, "algorithms is empty"),
        ({"algorithms": {1: jb.Uniform()}}, "must be text"),
        ({"algorithms": {"x": jb.Uniform}}, "algorithm 'x'.* is a class"),
        ({"algorithms": {"x": jb.LeBAI()}}, "'x', instance 'three': LeBAI runs only on"),
        ({"algorithms": {"x": jb.FixedAllocation(np.ones((2, 3)))}}, "not a stack"),
        ({"instances": {"x": jb.Bandit(jb.Bernoulli(), [2, 0])}}, "instance 'x': means"),
        ({"instances": {"x": jb.stack([THREE]), "x[0]": THREE}}, "two instances"),
        ({"threshold": jb.thresholds.Mixture()}, "algorithm 'plain': threshold is set both"),
        ({"grid": {"epsilom": [0.1]}}, "nearest is 'epsilon'"),
        ({"grid": {"epsilon": 0.1}}, "must be a list"),
        ({"grid": {"epsilon": [1, 1.0]}}, "each value once"),
        ({"grid": {"epsilon": [0.1, -1]}}, "epsilon -1: epsilon must"),
        ({"grid": {"epsilon": [0.1], "goal.epsilon": [0.2]}}, "two axes"),
        ({"grid": {"delta": [0.1]}}, "cannot be named"),
        ({"grid": {"recommend": ["best"]}}, "recommend .* must be one of"),
        (
            {
                "algorithms": {"x": jb.Strategy(jb.UCB1(), threshold=jb.thresholds.UnionBound())},
                "grid": {"alpha": [2]},
            },
            "'sampling.alpha' or 'threshold.alpha'",
        ),
        ({"key": 0}, "key must be"),
        ({"client": "localhost"}, "dask.distributed.Client"),
        ({"store": "s3://bucket/x"}, "mounted disk"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        identification(**{"store": tmp_path / "store"} | changes)
    assert not list(tmp_path.iterdir())
