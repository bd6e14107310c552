import json

import jax
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure
from scipy import integrate, stats
from small_sweeps import THREE, TWO, fixed_budget, identification, regret, stored_runs, uniform

import jaxbandits as jb

pytestmark = pytest.mark.shares("small sweeps")

KEY = jax.random.key(0)
OPTIONS = {"budget": 30, "times": [6, 15], "runs": 40, "tile_width": 8}
FIELDS = ("answer", "correct", "simple_regret", "pulls")
GAPS = np.array([0.2, 0.5, 0.9, 0.4])
STACK = jb.Bandit(jb.Gaussian(), np.column_stack([GAPS, 0 * GAPS, 0 * GAPS]))
RULES = {"uniform": jb.Uniform(), "oracle": jb.sweeps.Oracle()}


@pytest.fixture(scope="module")
def data():
    return fixed_budget(algorithms=RULES, instances=STACK, runs=1000)


def chance_of_error(gap, pulls):
    """That one of two other means of so many Gaussian rewards exceeds the best."""

    def density(z):
        return stats.norm.pdf(z) * stats.norm.cdf(z + gap * pulls**0.5) ** 2

    return 1 - integrate.quad(density, -10, 10)[0]


@pytest.mark.parametrize("time", [6, 30])
def test_uniform_sampling_errs_as_the_normal_law_says(data, time):
    table = jb.sweeps.summarize(data.sel(algorithm="uniform", time=time))
    exact = np.array([chance_of_error(gap, time / 3) for gap in GAPS])
    assert (abs(table.error_rate - exact) < 3.5 * np.sqrt(exact * (1 - exact) / 1000)).all()
    np.testing.assert_allclose(table.simple_regret, GAPS * table.error_rate)
    np.testing.assert_allclose(table.simple_regret_standard_error, GAPS * table.standard_error)
    bound = stats.binomtest(int(table.errors[0]), 1000, alternative="less").proportion_ci().high
    assert table.error_upper_bound[0] == pytest.approx(bound)


@pytest.mark.parametrize("measure", ["error", "simple_regret"])
def test_errors_are_pooled_compared_and_drawn(data, measure):
    each = (~data.correct if measure == "error" else data.simple_regret).values.mean(2)
    base, ours = each[:, :, -1]
    row = jb.sweeps.compare(data, "uniform", over="instance", measure=measure).iloc[0]
    assert row.measure == measure
    np.testing.assert_allclose(
        [row.low, row.high], stats.ttest_rel(ours, base).confidence_interval()
    )
    table = jb.sweeps.summarize(data, over="instance")
    error = table.standard_error if measure == "error" else table.simple_regret_standard_error
    np.testing.assert_allclose(error, stats.sem([base, ours], axis=1))
    assert rf"\pm {error[0]:.3f}$" in jb.sweeps.latex(table)

    ax = jb.plots.errors(data, over="instance", measure=measure, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[1].get_xydata().T, [[6, 15, 30], each[1].mean(0)])
    band = ax.collections[0].get_paths()[0].vertices
    assert np.ptp(band[band[:, 0] == 30, 1]) == pytest.approx(4 * stats.sem(base))
    ax = jb.plots.means(data, "instance", measure=measure, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[0].get_ydata().astype(float), base)


def test_a_store_resumes_and_has_a_format_that_earlier_releases_refuse(tmp_path):
    first, whole = fixed_budget(store=tmp_path, runs=5), fixed_budget(store=tmp_path)
    assert stored_runs(tmp_path) == 40
    xarray.testing.assert_identical(whole, fixed_budget())
    xarray.testing.assert_identical(whole.isel(run=slice(5)), first)
    xarray.testing.assert_identical(jb.sweeps.load(tmp_path), whole)
    opened = xarray.load_dataset(tmp_path / "results.zarr")
    xarray.testing.assert_identical(opened, whole.assign_attrs(format=3))
    assert json.loads((tmp_path / "jaxbandits.json").read_text())["format"] == 3
    with pytest.raises(ValueError, match="budget is 30 in the store but 33"):
        fixed_budget(store=tmp_path, budget=33)
    with pytest.raises(ValueError, match="batch is unset in the store but 3"):
        fixed_budget(store=tmp_path, batch=3)


@pytest.mark.slow
def test_every_point_of_a_grid_is_what_explore_gives():
    grid = {"exploration": [0.5, 4], "epsilon": [0.0, 0.8]}
    data = fixed_budget(algorithms={"a": jb.UCBE(1)}, instances=THREE, grid=grid, batch=4)
    assert data.correct.dims == ("algorithm", "instance", *grid, "run", "time")
    for c, epsilon in (0.5, 0.8), (4, 0.0):
        found = jb.explore(KEY, jb.UCBE(c), THREE, jb.Best(epsilon), batch=4, **OPTIONS)
        point = data.sel(algorithm="a", instance="0", exploration=c, epsilon=epsilon)
        for field in FIELDS:
            np.testing.assert_array_equal(point[field], getattr(found, field), strict=True)
    ax = jb.plots.errors({"a": found}, ax=Figure().subplots())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 1 - np.mean(np.asarray(found.correct), 0))


@pytest.mark.slow
def test_masks_of_different_lengths_are_stored(tmp_path):
    goal, instances = jb.AboveLevel(0.2), {"0": TWO, "three": THREE}
    given = {"algorithms": {"a": jb.APT()}, "instances": instances, "goal": goal, "runs": 8}
    data = fixed_budget(**given, store=tmp_path)
    found = jb.explore(KEY, jb.APT(), TWO, goal, **OPTIONS | {"runs": 8})
    np.testing.assert_array_equal(data.answer[0, 0, ..., :2], found.answer)
    xarray.testing.assert_identical(jb.sweeps.load(tmp_path), data)


@pytest.mark.slow
def test_batches_reach_identification_and_regret():
    times = identification(runs=8, batch=7).stopping_time
    assert times.min() > 0 and not (times % 7).any()
    options = {"horizon": 100, "times": [10, 50], "runs": 8, "tile_width": 8, "batch": 25}
    curves = jb.minimize_regret(KEY, jb.UCB1(), THREE, **options)
    data = regret(instances=THREE, **options)
    np.testing.assert_array_equal(data.pulls[0, 0], curves.pulls)
    assert (data.pulls != regret(instances=THREE, runs=8).pulls).any()


def test_a_sweep_that_uses_nothing_new_is_stored_as_before(tmp_path):
    regret(store=tmp_path, batch=1, runs=8)
    manifest = json.loads((tmp_path / "jaxbandits.json").read_text())
    assert manifest["format"] == 2 and list(manifest["layout"])[-1] == "cells"
    assert "batch" not in manifest["configuration"]["settings"]


@jb.pytree
class Astray(jb.SamplingRule):
    def select(self, state, key):
        return state.time, state


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"delta": 0.1}, "fixed-budget sweep, which takes no delta"),
        ({"threshold": jb.thresholds.LogLog()}, "takes no threshold"),
        ({"horizon": 30, "goal": None}, "regret sweep, which takes no budget"),
        ({"goal": None}, "goal and budget"),
        ({"batch": 0}, "batch must be"),
        ({"times": [31]}, "to the budget, 30"),
        ({"grid": {"recommend": ["greedy"]}}, "not a field"),
        ({"algorithms": {"a": uniform()}}, "not a Strategy"),
        ({"algorithms": {"a": jb.LUCB()}}, "a budget has no delta"),
        ({"algorithms": {"a": jb.SequentialHalving()}, "budget": 5, "times": None}, "at least 6"),
        ({"algorithms": {"a": Astray()}}, "algorithm 'a', instance 'three': the rule"),
    ],
)
def test_mistakes_are_refused_and_no_run_is_stored(changes, message, tmp_path):
    with pytest.raises((ValueError, TypeError, FloatingPointError), match=message):
        fixed_budget(store=tmp_path, **changes)
    assert not stored_runs(tmp_path)


def test_a_budget_has_no_ratio_and_masked_errors_are_refused(data):
    with pytest.raises(ValueError, match="'error', 'simple_regret'; got 'ratio'"):
        jb.sweeps.compare(data, "uniform", measure="ratio")
    with pytest.raises(ValueError, match="masked"):
        jb.sweeps.summarize(data.where(data.correct))
