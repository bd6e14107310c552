import csv
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from small_sweeps import chunks, identification, uniform

import jaxbandits as jb
from jaxbandits.cli.main import main
from jaxbandits.cli.study import read_study, sweep_arguments
from jaxbandits.sweeps.description import describe

STUDY = """
runs = 40
delta = [0.3, 0.01]
precision = "float64"
tile_width = 8

[algorithms.Uniform]
threshold = "LogLog"

[algorithms."=1+1 $_$"]
type = "Uniform"
threshold = { type = "LogLog", scale = 2 }

[instances."../three"]
family = "Gaussian"
means = [1, 0, 0.3]
"""


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options, encoding="utf-8"):
        Path("study.toml").write_text(text, encoding=encoding)
        status = main(["sweep", "study.toml", *options])
        return status, *capsys.readouterr()

    return run


def test_a_study_gives_the_numbers_of_the_same_call(command):
    status, out, _ = command(STUDY, "--json", "--baseline", "Uniform", encoding="utf-8-sig")
    result, folder = json.loads(out), Path("study-results")
    data = identification(
        algorithms={"a": uniform(), "b": uniform(2)},
        instances={"../three": jb.Bandit(jb.Gaussian(), [1, 0, 0.3])},
    )
    means = data.stopping_time.mean("run").values.ravel().tolist()
    assert status == 0 and [row["mean"] for row in result["summary"]] == means
    assert result["summary"][-1]["algorithm"] == "=1+1 $_$"
    rows = list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))
    assert [float(row["mean"]) for row in rows] == means
    assert rows[-1]["algorithm"] == "'=1+1 $_$"
    assert "\n'=1+1" in (folder / "comparison.csv").read_text()
    assert (folder / "1-_three.png").read_bytes().startswith(b"\x89PNG")

    before = chunks(folder / "store")
    status, out, _ = command(STUDY)
    assert status == 0 and "=1+1 $_$" in out and chunks(folder / "store") == before
    status, _, err = command("seed = 1" + STUDY)
    assert status == 2 and "another configuration: key" in err


@pytest.mark.slow
def test_a_regret_study_with_a_grid(command):
    top = 'runs = 9\nhorizon = 100\ntimes = [10, 50]\nprecision = "float64"\ntile_width = 8\n'
    rest = "grid.alpha = [1, 2]\n[algorithms.UCB1]\n" + STUDY[STUDY.index("[instances") :]
    status, out, _ = command(top + rest, "--json", "--out", "there")
    assert status == 0 and [row["alpha"] for row in json.loads(out)["summary"]] == [1, 2]
    assert len(list(Path("there").glob("*.png"))) == 1


def test_every_kind_of_table_builds_what_it_names(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text("""
        runs = 1
        goal = { m = 2, epsilon = 0.1 }
        algorithms.TopTwo = { variant = "TS-TC", tracking = false, recommend = "greedy" }
        instances.hard = { epsilon = 0.1 }
        instances.many = { type = "random_bernoulli", seed = 3, instances = 2, num_arms = 4 }
        instances.noisy = { family = { type = "Gaussian", std = 2 }, means = [0, 1] }
        [instances.own]
        arms = [[1], [2]]
        theta = [1]
        parameter_set = { type = "Ball", radius = 2 }
    """)
    given = sweep_arguments(read_study(path), path)
    expected = {
        "goal": jb.TopM(2, 0.1),
        "algorithms": {
            "TopTwo": jb.Strategy(jb.TopTwo(variant="TS-TC", tracking=False), recommend="greedy")
        },
        "instances": {
            "hard": jb.instances.hard(0.1),
            "many": jb.instances.random_bernoulli(jax.random.key(3), instances=2, num_arms=4),
            "noisy": jb.Bandit(jb.Gaussian(2), [0, 1]),
            "own": jb.LinearBandit(np.array([[1], [2]]), [1], parameter_set=jb.Ball(2)),
        },
    }
    assert describe({name: given[name] for name in expected}) == describe(expected)


def test_the_sample_study_is_valid():
    path = Path(__file__).parents[2] / "examples" / "study.toml"
    assert list(sweep_arguments(read_study(path), path)["algorithms"]) == ["LeBAI", "uniform"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("runs", "rnus", "unknown key: 'rnus'; the nearest is 'runs'"),
        ("runs = 40", "", "runs is missing"),
        ("runs = 40", "runs = 1e13", "920.0 TB of memory"),
        ("runs = 40", "runs = true", "runs must be a number"),
        ("runs = 40", "runs = 4,000", "line 2"),
        ("0.01]", '"0.01"]', "without quotes"),
        ('"float64"', '"double"', "unknown precision"),
        ('"Uniform"', '"Unifrom"', "unknown type: 'Unifrom'; the nearest is 'Uniform'"),
        ('"Uniform"', '"os.system"', "unknown type"),
        ('"Uniform"', "[1]", "unknown type"),
        ('"Uniform"', '"LeBAI"', "runs only on a LinearBandit"),
        ("algorithms.Uniform", "algorithms.klucb", "the nearest is 'KLUCB'"),
        ("scale", "scael", "threshold: unknown key for LogLog: 'scael'; the nearest is 'scale'"),
        ("scale = 2", "scale = nan", "scale must be"),
        ("scale = 2", "scale = 1" + "0" * 400, "too large"),
        ('family = "Gaussian"', "", "instances.../three: family is missing"),
        ("[1, 0, 0.3]", "[[1, 0], [1]]", "rows of equal length"),
        ("0.3]\n", "0.3]\nmax_pulls = 9", "max_pulls goes above the first table"),
        ("0.3]\n", "0.3]\n[grid]\nofset = [1]", "the nearest is 'offset'"),
        ("0.3]\n", '0.3]\n[grid]\noffset = ["1"]', "offset"),
        ("0.3]\n", "0.3]\n[grid]\noffset = [true]", "offset"),
        ("0.3]\n", "0.3]\n[instances.confusing_arm]\ndimension = 1e6", "between 1 and 1,000"),
        ("tile_width = 8", "goal = 3", "goal: must be a table"),
        ("tile_width = 8", "goal = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:25],
)
def test_a_mistake_gives_one_line(command, old, new, message):
    status, out, err = command(STUDY.replace(old, new))
    assert status == 2 and not out and message in err and err.count("\n") == 1
    assert not Path("study-results").exists()
