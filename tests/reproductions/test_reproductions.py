import json

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from tiers import long

import jaxbandits as jb
from jaxbandits.cli.main import main
from jaxbandits.reproductions import fixed_budget
from jaxbandits.simulation.identification import Runs
from jaxbandits.simulation.regret import RegretCurves


@pytest.fixture
def reproduce(tmp_path, capsys, float32):
    def run(name, *options):
        assert main(["reproduce", name, "--out", str(tmp_path), "--json", *options]) == 0
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return [
            row for rows in json.loads(capsys.readouterr().out)["tables"].values() for row in rows
        ]

    return run


@pytest.mark.as_users
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "runs", "judged"),
    [
        long("epsilon-best-answer", 5000, 14),
        long("kl-ucb", 256, 3),
        long("top-m", 200, 6),
        long("track-and-stop", 1000, 3),
        long("linear-top-m", 500, 2),
        long("frank-wolfe", 300, 8),
        long("fair-best-arm", 1000, 4),
        long("fixed-budget", 544, 96),
    ],
)
def test_published_values_are_matched(reproduce, name, runs, judged):
    rows = reproduce(name, "--runs", str(runs))
    assert [row["matches"] for row in rows if row.get("matches") is not None] == [True] * judged
    assert not any(row.get("cut_off") for row in rows)


@pytest.mark.long
@pytest.mark.parametrize(
    ("shape", "rule", "budget", "rate"),
    [("convex", "SequentialHalving", 3000, 6.60), ("concave", "SuccessiveRejects", 900, 2.81)],
)
def test_the_authors_ties_give_their_rates(float32, shape, rule, budget, rate):
    """Random ties give 4.9 and 5.0. The published rates have as many runs, and as much noise."""
    row = fixed_budget._row(jax.random.key(0), 40_000, shape, 20, rule, budget, rate)
    assert abs(row["ours"] - rate) < 3 * 2**0.5 * row["standard_error"]


@pytest.mark.long
@pytest.mark.as_users
def test_each_objective_is_served_best_by_its_own_rule(reproduce):
    regret, identification, even = reproduce("two-objectives")
    assert regret["cured"] > identification["cured"] > even["cured"]
    assert identification["names_A"] > max(regret["names_A"], even["names_A"])


def test_a_mistake_gives_one_line(tmp_path, capsys):
    (tmp_path / "file").touch()
    for options in (["--out", str(tmp_path / "file")], ["--out", str(tmp_path), "--runs", "0"]):
        assert main(["reproduce", "kl-ucb", *options]) == 2
        assert len(capsys.readouterr().err.splitlines()) == 1


def axes():
    return Figure().subplots()


def test_plots_draw_the_numbers_and_keep_names_as_text():
    name, flags = r"_$\frac$", np.array([True, True, False])
    pulls = np.array([[1, 9], [5, 15], [30, 30]])
    results = {name: Runs(pulls.sum(1), np.zeros(3), flags, flags, pulls, True)}

    ax = jb.plots.stopping_times(results, lower_bound=7, ax=axes())
    ax.figure.draw_without_rendering()
    assert "1 cut off" in ax.get_xticklabels()[0].get_text()
    assert {30, 7} <= {line.get_ydata()[0] for line in ax.lines}

    ax = jb.plots.pulls(results, weights=[0.3, 0.7], ax=axes())
    ax.figure.draw_without_rendering()
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([0.4, 0.6])
    assert len(ax.get_legend().get_texts()) == 2

    curves = {name: RegretCurves(np.array([10, 100]), pulls * 1.0, pulls)}
    mean, bound = jb.plots.regret(curves, lai_robbins=2, ax=axes()).lines
    np.testing.assert_allclose(mean.get_ydata(), [12, 18])
    np.testing.assert_allclose(bound.get_ydata(), 2 * np.log([10, 100]))
