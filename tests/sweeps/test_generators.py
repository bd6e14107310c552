import functools
import json

import jax
import numpy as np
import pytest
import xarray
from small_sweeps import THREE, identification, regret, stored_runs

import jaxbandits as jb

pytestmark = pytest.mark.shares("small sweeps")

TRIPLE = functools.partial(jb.instances.equal_gaps, 3)


@pytest.mark.slow
def test_each_point_is_the_sweep_of_the_instance_made_there():
    grid = {"epsilon": [0.0, 0.3], "gap": [0.5, 1, 2]}
    data = identification(instances={"made": TRIPLE, "three": THREE}, grid=grid)
    assert data.characteristic_time.dims == ("instance", "epsilon", "gap")
    for gap in grid["gap"]:
        instances = {"made": jb.Bandit(jb.Gaussian(), [0.5, 0.5 - gap, 0.5 - gap]), "three": THREE}
        alone = identification(instances=instances, grid={"epsilon": grid["epsilon"]})
        xarray.testing.assert_equal(data.sel(gap=gap, drop=True), alone)
    times = 2 * (1 + 2**0.5) ** 2 / np.add.outer(grid["epsilon"], grid["gap"]) ** 2
    np.testing.assert_allclose(data.characteristic_time.sel(instance="made"), times, rtol=1e-5)


@pytest.mark.slow
def test_a_grid_of_sizes_is_stored_and_extended(tmp_path):
    def study(sizes, best=0.5):
        make = functools.partial(jb.instances.equal_gaps, best=best, gap=0.5)
        return regret(instances=make, grid={"num_arms": sizes}, store=tmp_path)

    first, data = study([3]), study([2, 3])
    assert stored_runs(tmp_path) == 80 and data.pulls.sum("arm").max() == 100
    assert not data.pulls.sel(num_arms=2, arm=2).any()
    xarray.testing.assert_equal(data.sel(num_arms=[3]), first)
    xarray.testing.assert_identical(jb.sweeps.load(tmp_path), data)
    table = jb.sweeps.summarize(data)
    assert table.num_arms.tolist() == [2, 3]
    np.testing.assert_allclose(table.lower_bound, np.array([4, 8]) * np.log(100))
    assert json.loads((tmp_path / "jaxbandits.json").read_text())["format"] == 3
    with pytest.raises(ValueError, match=r"instances\['0, num_arms = 2'\].means"):
        study([2], best=1)


@pytest.mark.slow
def test_a_function_may_give_a_stack():
    def pairs(size, scale=1):
        return jb.Bandit(jb.Gaussian(), scale * np.eye(size)[:2])

    data = regret(instances={"x": pairs}, grid={"instance.size": [2, 3], "scale": [1, 2]})
    assert data.instance.values.tolist() == ["x[0]", "x[1]"]
    assert data.num_arms.isel(scale=0).values.tolist() == [[2, 3], [2, 3]]
    np.testing.assert_allclose(data.lai_robbins_constant, [[[2, 1], [4, 2]]] * 2)
    assert len(jb.sweeps.summarize(data, over="instance")) == 4


@pytest.mark.slow
def test_costs_follow_the_grid():
    def priced(price):
        return jb.Bandit(jb.Gaussian(), [1.0, 0.0, 0.0], costs=[price, price, price])

    data = identification(instances={"a": priced}, grid={"epsilon": [0.0], "price": [1, 5]})
    np.testing.assert_allclose(data.cost, data.stopping_time * data.price)
    table = jb.sweeps.summarize(data)
    np.testing.assert_allclose(table.ratio[::2], table.ratio[1::2], rtol=1e-5)


RANDOM = functools.partial(jb.instances.random_bernoulli, jax.random.key(0), num_arms=3)


@pytest.mark.parametrize(
    ("instances", "grid", "message"),
    [
        (jb.instances.hard, {"epsilon": [0.1]}, "'goal.epsilon' or 'instance.epsilon'"),
        (TRIPLE, {"gaps": [1]}, "nearest is 'gap'"),
        (TRIPLE, {"gap": [1], "instance.gap": [2]}, "two axes"),
        ({"x": TRIPLE}, {"gap": [1, -1]}, "instance 'x', gap -1: gap must be"),
        ({"x": lambda gap: [gap]}, {"gap": [1]}, "gap 1: bandit must be"),
        ({"x": lambda gap: THREE}, {}, "instance 'x'.* argument: 'gap'"),
        (RANDOM, {"instance.instances": [1, 2]}, "must not change the number of instances"),
        ({"x": jb.instances.equal_gaps, "y": THREE}, {"num_arms": [2]}, "'instance.num_arms'"),
        (TRIPLE, {"gap": range(400), "best": range(400)}, "too large"),
    ],
)
def test_mistakes_are_named(instances, grid, message):
    with pytest.raises((ValueError, TypeError), match=message):
        identification(instances=instances, grid=grid)
