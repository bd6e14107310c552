import math

import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure
from scipy import stats
from small_sweeps import identification, legend, regret

import jaxbandits as jb

pytestmark = pytest.mark.shares("small sweeps")

GAPS = np.array([1.0, 0.7, 1.5, 0.5, 1.2])
STACK = jb.Bandit(jb.Gaussian(), np.column_stack([GAPS, 0 * GAPS, 0 * GAPS]))
# For one arm above two equal ones, T = 2 (1 + √2)² / gap², and C = 4 / gap.
TIMES = 2 * (1 + math.sqrt(2)) ** 2 / GAPS**2
POOLED = {"over": "instance"}


@pytest.fixture(scope="module")
def data():
    return identification(instances=STACK, max_pulls=400)


@pytest.fixture(scope="module")
def curves():
    return regret(algorithms={"UCB": jb.UCB1(), "eager": jb.UCB1(0.1)}, instances=STACK)


@pytest.fixture
def ax():
    return Figure().subplots()


def times_of(data, algorithm, delta):
    return data.stopping_time.sel(algorithm=algorithm, delta=delta).values


def test_the_instance_is_the_unit_of_a_summary(data):
    table = jb.sweeps.summarize(data, **POOLED)
    assert len(table) == 4 and "instance" not in table and table.cut_off.any()
    for row in table.itertuples():
        own = data.sel(algorithm=row.algorithm, delta=row.delta)
        times, bounds = own.stopping_time.values, TIMES * -math.log(row.delta)
        means, ratios = times.mean(1), times.mean(1) / bounds
        assert (row.instances, row.runs, row.without_bound) == (5, 200, 0)
        np.testing.assert_allclose(
            [row.mean, row.standard_error, row.q25, row.median],
            [means.mean(), stats.sem(means), *np.percentile(times, [25, 50])],
        )
        np.testing.assert_allclose(
            [row.lower_bound, row.ratio, row.ratio_standard_error],
            [bounds.mean(), ratios.mean(), stats.sem(ratios)],
            rtol=1e-5,
        )
        assert row.cut_off == (~own.stopped).sum()
        assert row.error_rate == (own.stopped & ~own.correct).mean()
        exact = stats.binomtest(int((~own.correct).sum()), 200, alternative="less")
        assert row.error_upper_bound == pytest.approx(exact.proportion_ci().high)


@pytest.mark.parametrize("measure", [None, "ratio"])
def test_a_pooled_comparison_is_paired_by_instance(data, measure):
    table = jb.sweeps.compare(data, "plain", measure=measure, **POOLED)
    assert table.algorithm.tolist() == ["careful"] * 2
    for row in table.itertuples():
        scale = TIMES * -math.log(row.delta) if measure else 1
        ours, base = (times_of(data, x, row.delta).mean(1) / scale for x in ("careful", "plain"))
        interval = stats.ttest_rel(ours, base).confidence_interval()
        np.testing.assert_allclose([row.low, row.high], interval, rtol=1e-5)
        assert row.ratio == pytest.approx(ours.mean() / base.mean())
        assert row.cut_off == (~data.stopped.sel(delta=row.delta).all("algorithm")).sum()


def test_pooled_intervals_cover_the_mean_of_the_family():
    """2,000 studies, of a rule that gains 1 on average and much more or less on an instance."""
    rng, studies = np.random.default_rng(0), 2000
    base = rng.exponential(100, (6, studies, 1)) + rng.normal(0, 5, (6, studies, 10))
    ours = base + rng.normal(-1, 2, (6, studies, 1)) + rng.normal(0, 1, base.shape)
    axes = "algorithm", "instance", "study", "run"
    made = xarray.Dataset({"regret": (axes, [base, ours])}, {"algorithm": ["base", "ours"]})
    table = jb.sweeps.compare(made, "base", **POOLED)
    covered = ((table.low < -1) & (table.high > -1)).mean()
    assert abs(covered - 0.95) < 3 * math.sqrt(0.95 * 0.05 / studies)


def test_instances_without_a_bound_are_counted_and_left_out_of_ratios_only(data, ax):
    odd = data.sel(delta=0.3)
    odd = odd.assign(characteristic_time=("instance", [np.inf, TIMES[1], np.nan, TIMES[3], 0]))
    row = jb.sweeps.summarize(odd, **POOLED).iloc[0]
    means = times_of(data, "plain", 0.3).mean(1)
    ratios = (means / TIMES / -math.log(0.3))[[1, 3]]
    assert row.without_bound == 3 and np.isnan(row.lower_bound)
    np.testing.assert_allclose(
        [row["mean"], row.ratio, row.ratio_standard_error],
        [means.mean(), ratios.mean(), stats.sem(ratios)],
    )
    options = {"measure": "ratio", **POOLED}
    whole, part = (
        jb.sweeps.compare(x, "plain", **options) for x in (odd, odd.isel(instance=[1, 3]))
    )
    assert whole.cut_off[0] == part.cut_off[0]
    lost = odd.assign(stopped=odd.stopped & (odd.instance != "0"))
    assert jb.sweeps.compare(lost, "plain", **options).cut_off[0] == part.cut_off[0]
    assert whole.without_bound[0] == 3 and whole.low[0] == pytest.approx(part.low[0])
    assert "out 3 instance(s)" in jb.plots.stopping_times(odd, ax=ax, **options).get_ylabel()
    none = odd.isel(instance=[0, 2])
    assert jb.sweeps.summarize(none, **POOLED).ratio.isna().all()
    with pytest.raises(ValueError, match="no finite lower bound"):
        jb.plots.stopping_times(none, ax=ax, **options)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_instance_has_no_standard_error_and_one_run_each_has(data):
    for one in data.isel(instance=0), data.isel(instance=[0]):
        table = jb.sweeps.summarize(one, **POOLED)
        assert table.standard_error.isna().all() and table.ratio_standard_error.isna().all()
        assert table["mean"].tolist() == jb.sweeps.summarize(one)["mean"].tolist()
        assert jb.sweeps.compare(one, "plain", **POOLED).low.isna().all()
    table = jb.sweeps.summarize(data.isel(run=[0]), **POOLED)
    assert table.standard_error[0] == pytest.approx(stats.sem(times_of(data, "plain", 0.3)[:, 0]))


def test_a_pool_is_proven_only_if_each_instance_is(data):
    mixed = data.assign(proven=data.proven.copy(data=[[True] * 5, [True] * 4 + [False]]))
    assert jb.sweeps.summarize(mixed, **POOLED).proven.tolist() == [True, True, False, False]


def test_with_costs_the_ratio_is_of_what_was_spent(data):
    priced = data.assign(cost=3.0 * data.stopping_time, characteristic_time=("instance", 3 * TIMES))
    plain, costly = (jb.sweeps.summarize(x, **POOLED) for x in (data, priced))
    np.testing.assert_allclose(costly[["mean", "ratio"]], plain[["mean", "ratio"]] * [3, 1], 1e-5)


def test_regret_pools_too(curves, ax):
    row = jb.sweeps.summarize(curves, **POOLED).iloc[0]
    means = curves.regret.values[0, :, :, -1].mean(1)
    np.testing.assert_allclose(
        [row["mean"], row.standard_error, row.ratio],
        [means.mean(), stats.sem(means), (means / (4 / GAPS * math.log(100))).mean()],
    )
    jb.plots.regret(curves, ax=ax, **POOLED)
    assert legend(ax) == ["UCB", "eager", "Lai-Robbins (asymptotic)"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), curves.regret.values[1].mean((0, 1)))
    np.testing.assert_allclose(ax.lines[2].get_ydata(), (4 / GAPS).mean() * np.log([10, 50, 100]))


def test_one_box_and_one_set_of_bars_for_each_rule(data, ax):
    part = data.sel(delta=0.3)
    jb.plots.stopping_times(part, measure="ratio", ax=ax, **POOLED)
    assert [x.get_text().split("\n")[0] for x in ax.get_xticklabels()] == ["plain", "careful"]
    drawn = [line.get_ydata()[0] for line in ax.lines if line.get_marker() == "o"]
    np.testing.assert_allclose(drawn, jb.sweeps.summarize(part, **POOLED).ratio)
    bars = jb.plots.pulls(part, ax=Figure().subplots(), **POOLED).patches
    totals = part.pulls.values[0].sum(1)
    shares = (totals / totals.sum(1)[:, None]).mean(0)
    np.testing.assert_allclose([bar.get_height() for bar in bars[:3]], shares)
    assert len(bars) == 6


def test_on_the_axis_of_the_logarithm_the_bound_is_a_line(data, ax):
    jb.plots.means(data, "log_inverse_delta", ax=ax, **POOLED)
    levels, means = -np.log([0.01, 0.3]), data.stopping_time.values[0, :, ::-1].mean(-1)
    assert (ax.get_xlabel(), ax.get_xscale()) == ("ln(1/δ)", "linear")
    np.testing.assert_allclose(ax.lines[0].get_xydata().astype(float).T, [levels, means.mean(0)])
    np.testing.assert_allclose(ax.lines[-1].get_xydata().T, [levels, TIMES.mean() * levels], 1e-5)
    bars = np.array(ax.collections[0].get_segments())[:, :, 1]
    np.testing.assert_allclose(np.ptp(bars, axis=1), 4 * stats.sem(means))


def test_mistakes_are_named(data, curves, ax):
    with pytest.raises(ValueError, match="over must be one of None, 'instance'"):
        jb.sweeps.summarize(data, over="instances")
    with pytest.raises(ValueError, match="'stopping_time', 'ratio'; got 'error'"):
        jb.sweeps.compare(data, "plain", measure="error")
    with pytest.raises(ValueError, match="name of a column"):
        jb.sweeps.summarize(data.expand_dims(instances=[1]), **POOLED)
    with pytest.raises(ValueError, match="no instances"):
        jb.sweeps.summarize(data.isel(instance=[]), **POOLED)
    with pytest.raises(ValueError, match='pool them with over="instance"'):
        jb.plots.stopping_times(data.isel(instance=[0] * 20), ax=ax)
    with pytest.raises(ValueError, match="not an axis"):
        jb.plots.means(curves, "log_inverse_delta", ax=ax)
    with pytest.raises(ValueError, match="dataset of a sweep"):
        jb.plots.stopping_times({"a": data}, ax=ax, **POOLED)
