"""The library's other goals and models from the command line: `allocate` and study files."""

import json

import numpy as np
import pytest
from library_problems import REFERENCE
from tiers import slow

import jaxbandits as jb
from jaxbandits.cli.main import main

FILES = {
    "arms": "1,0\n0,1\n0.8,0.6\n0.6,-0.8\n-0.5,0.5",
    "stars": "arm,5,4,3,2,1\nA,8,6,4,1,1\nB,10,4,1,1,4\nC,1,2,4,2,1",
    "bare": "1,2,3\n5,5,5",
    "named": "arm,mean\nold,0.1\nB,0.14\nC,0.115\nD,0.07",
}


@pytest.fixture
def allocate(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        (tmp_path / f"{name}.csv").write_text(content, encoding="utf-8")

    def run(line):
        status = main(["allocate", *line.split(), "--json"])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


@pytest.mark.parametrize(
    ("line", "name", "answer"),
    [
        ("--means 0.5 0 --std 1 2 --costs 1 9", "costs, two arms", "0"),
        ("--means 3 0 --std 1 --unknown-variance", "unknown variances, two local minima", "0"),
        slow("--ratings stars.csv", "ratings, best", "A"),
        slow(
            "--means 1 .9 .72 .3 --std 1 --all-good --epsilon .25 --slack .1",
            "all good, additive, with slack",
            ["0", "1", "2"],
        ),
        slow(
            "--means named.csv --control old --margin .01 --epsilon .01",
            "better than control, Bernoulli",
            ["B", "C"],
        ),
        slow(
            "--means 2 2.1 3 5 --family poisson --lowest --kind multiplicative --epsilon .1",
            "smallest, multiplicative, Poisson",
            "0",
        ),
        slow(
            "--arms arms.csv --theta 2 .3 --logistic --above 1.386294361",
            "logistic, threshold",
            ["0", "2"],
        ),
        slow("--arms arms.csv --theta 1 .1 --std 1 3 .5 2 .4", "heteroscedastic linear, best", "0"),
    ],
)
def test_reference_times(allocate, line, name, answer):
    result, (bandit, _, case) = allocate(line), REFERENCE[name]
    assert result["answer"] == answer and result["time"] == pytest.approx(case["time"], rel=1e-6)
    if bandit.costs is not None:
        assert result["cost"] == pytest.approx(case["time"] * np.log(20), rel=1e-6)
        assert result["pulls"] == pytest.approx(result["cost"] / (0.6 + 0.4 * 9), rel=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--means named.csv --control Old", "the nearest is 'old'"),
        ("--means .5 .4 --slack .1", "--slack goes with --all-good"),
        ("--means .5 .4 --pairwise", "--pairwise goes with --top"),
        ("--means .5 .4 --above .3 --control 0", "--above does not go with --control"),
        ("--means .5 .4 --logistic", "--logistic does not go with --means"),
        ("--means .5 .4 --unknown-variance", "needs Gaussian"),
        ("--means .5 .4 --costs 1", "each of the 2 arms"),
        ("--ratings bare.csv", "needs a header"),
        ("--ratings bare.csv --scale 1 2 3", "may be the scale or counts"),
        ("--ratings stars.csv --scale 1 2", "has 5 columns"),
        ("--arms arms.csv --theta 1 0 --std 1 2", "one an arm"),
    ],
)
def test_mistakes_are_named(allocate, line, message):
    assert message in allocate(line)


STUDY = """
runs = 16
delta = 0.1
tile_width = 8
goal = { level = 0.5, epsilon = 0.1 }
grid = { level = [0.4, 0.5] }
algorithms.TopTwo = { stopping = "elimination" }

[instances]
stars = { ratings = [0, 0.5, 1], probabilities = [[0.1, 0.1, 0.8], [0.8, 0.1, 0.1]] }

[instances.priced]
family = { type = "Gaussian", std = 0.2, known = false }
means = [1, 0, 0]
costs = [1, 2, 7]
"""


@pytest.mark.long
def test_a_study_of_costs_reports_and_stores_the_spending(tmp_path, capsys, float32):
    (tmp_path / "study.toml").write_text(STUDY, encoding="utf-8")
    assert main(["sweep", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 0
    data = jb.sweeps.load(tmp_path / "out" / "store")
    priced, stars = (data.sel(instance=name) for name in ("priced", "stars"))
    np.testing.assert_array_equal(priced.cost, priced.pulls.values @ [1, 2, 7])
    np.testing.assert_array_equal(stars.cost, stars.stopping_time)
    assert data.proven.all() and data.correct.all() and (priced.answer == [1, 0, 0]).all()
    row = jb.sweeps.summarize(priced.sel(level=0.5)).iloc[0]
    assert row["mean"] == pytest.approx(float(priced.cost.sel(level=0.5).mean()))
    time = 10 / (np.log1p(0.6**2 / 0.2**2) / 2)
    assert row["lower_bound"] == pytest.approx(time * np.log(10), rel=1e-3)
