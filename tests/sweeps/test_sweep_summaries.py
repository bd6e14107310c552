import math

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from small_sweeps import THREE, TWO, identification, legend, regret

import jaxbandits as jb

pytestmark = pytest.mark.shares("small sweeps")


@pytest.fixture(scope="module")
def data():
    return identification(runs=300, max_pulls=300, grid={"epsilon": [0.0, 0.3]})


@pytest.fixture(scope="module")
def curves():
    algorithms = {"UCB": jb.UCB1(), "$eager$": jb.UCB1(0.1)}
    return regret(algorithms=algorithms, instances={"two": TWO, "three": THREE})


@pytest.fixture
def ax():
    return Figure().subplots()


def runs_of(data, row, **changes):
    labels = {axis: getattr(row, axis) for axis in ("algorithm", "instance", "delta", "epsilon")}
    return data.sel(labels | changes)


def test_the_summary_agrees_with_scipy(data):
    table = jb.sweeps.summarize(data, confidence=0.9)
    assert len(table) == 8 and table.errors.any() and table.cut_off.any()
    for row in table.itertuples():
        runs = runs_of(data, row)
        times, stopped, correct = (runs[x].values for x in ("stopping_time", "stopped", "correct"))
        assert (times[~stopped] == 300).all()
        assert (row.runs, row.cut_off, row.errors) == (300, sum(~stopped), sum(stopped & ~correct))
        exact = stats.binomtest(int(sum(~correct)), 300, alternative="less").proportion_ci(0.9)
        least = float(jb.characteristic_time(THREE, jb.Best(row.epsilon))) * -math.log(row.delta)
        np.testing.assert_allclose(
            [row.mean, row.standard_error, row.q05, row.median, row.q75, row.ratio],
            [times.mean(), stats.sem(times), *np.percentile(times, [5, 50, 75]), row.mean / least],
        )
        assert row.error_upper_bound == pytest.approx(exact.high, rel=1e-8)
        assert row.error_rate == row.errors / 300


def test_the_comparison_is_a_paired_t_interval(data):
    table = jb.sweeps.compare(data, "plain")
    assert len(table) == 4 and set(table.algorithm) == {"careful"}
    for row in table.itertuples():
        ours, base = runs_of(data, row), runs_of(data, row, algorithm="plain")
        first, second = ours.stopping_time.values, base.stopping_time.values
        interval = stats.ttest_rel(first, second).confidence_interval()
        np.testing.assert_allclose([row.low, row.high], interval)
        assert row.ratio == pytest.approx(first.mean() / second.mean())
        assert row.cut_off == (~ours.stopped | ~base.stopped).sum()
        assert row.standard_error < math.hypot(stats.sem(first), stats.sem(second))


def test_regret_is_summarized_at_the_last_time(curves):
    for data, time in ((curves, 100), (curves.sel(time=50), 50)):
        row = jb.sweeps.summarize(data).iloc[0]
        assert (row.algorithm, row.instance) == ("UCB", "two")
        assert row["mean"] == pytest.approx(curves.regret.sel(time=time).values[0, 0].mean())
        assert row.lower_bound == pytest.approx(2 / 0.5 * math.log(time))


def test_selections_keep_their_labels(data):
    whole = jb.sweeps.summarize(data)
    one = jb.sweeps.summarize(data.isel(algorithm=1, instance=0, delta=1, epsilon=1))
    assert one.to_dict("records") == whole.tail(1).to_dict("records")


def test_edges_give_no_plausible_wrong_number(data):
    table = jb.sweeps.summarize(identification(runs=1, max_pulls=1))
    assert table.standard_error.isna().all() and (table.error_upper_bound == 1).all()
    tied = identification(instances=jb.Bandit(jb.Gaussian(), [1, 1, 0]), max_pulls=50)
    assert jb.sweeps.summarize(tied).ratio.isna().all()
    with pytest.raises(ValueError, match="masked"):
        jb.sweeps.summarize(data.where(data.stopped))
    with pytest.raises(ValueError, match="axis of runs"):
        jb.sweeps.summarize(data.mean("run"))
    with pytest.raises(ValueError, match="nearest is 'plain'"):
        jb.sweeps.compare(data, "plane")


def test_boxes_count_cut_off_runs_and_have_their_own_bounds(data, ax):
    part = data.sel(epsilon=0)
    jb.plots.stopping_times(part, ax=ax)
    table = jb.sweeps.summarize(part)
    last = ax.get_xticklabels()[-1].get_text()
    assert last == f"careful, delta = 0.01 ({table.cut_off.iloc[-1]} cut off)"
    heights = [segment[0, 1] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(heights, table.lower_bound)


def test_means_follow_an_axis(data, ax):
    part = data.sel(epsilon=0)
    jb.plots.means(part, "delta", ax=ax)
    assert legend(ax) == ["plain", "careful", "some runs cut off", "lower bound (asymptotic)"]
    expected = part.stopping_time.values[0, 0].mean(-1)
    np.testing.assert_allclose(
        ax.lines[0].get_xydata().astype(float).T[:, ::-1], [[0.3, 0.01], expected]
    )
    with pytest.raises(ValueError, match="nearest is 'delta'"):
        jb.plots.means(part, "detla", ax=ax)
    with pytest.raises(ValueError, match="no regret"):
        jb.plots.regret(part, ax=ax)


def test_curves_have_a_bound_only_if_they_share_it(curves, ax):
    jb.plots.regret(curves.sel(instance="two"), ax=ax)
    assert legend(ax) == ["UCB", r"\$eager\$", "Lai-Robbins (asymptotic)"]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), curves.regret.values[0, 0].mean(0))
    assert legend(jb.plots.regret(curves.sel(algorithm="UCB"), ax=ax)) == ["two", "three"]


def test_bars_leave_out_the_padding(curves, ax):
    jb.plots.pulls(curves.sel(instance="two", algorithm="UCB"), ax=ax)
    shares = curves.pulls.values[0, 0].mean(0)[:2] / 100
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
