import csv
import json
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from small_sweeps import THREE, chunks, fixed_budget, identification, uniform

import jaxbandits as jb
from jaxbandits.cli.main import main
from jaxbandits.cli.studies.study import read_study, sweep_arguments
from jaxbandits.sweeps.identity.description import describe

pytestmark = pytest.mark.shares("small sweeps")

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


@pytest.mark.slow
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
    names = ["LeBAI", "uniform", "oracle"]
    assert list(sweep_arguments(read_study(path), path)["algorithms"]) == names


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
        ('= "LogLog"\n', '= "lost.json"\n', "threshold: there is no file lost.json"),
        ('= "LogLog"\n', '= { file = "study.toml" }\n', "cannot load a threshold"),
        ('type = "LogLog"', 'file = "it.json"', "its only key"),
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


def arguments_of(text, folder, *rules):
    (path := folder / "study.toml").write_text(text, encoding="utf-8")
    return sweep_arguments(read_study(path), path, rules)


@pytest.mark.slow
def test_a_pooled_study_with_an_oracle_and_a_grid_of_gaps(command):
    more = '[algorithms.Oracle]\nthreshold = "LogLog"\n[instances.equal_gaps]\nnum_arms = 3\n'
    options = "--over", "instance", "--baseline", "Oracle", "--measure", "ratio"
    status, out, _ = command(f"grid.gap = [0.5, 1]\n{STUDY}{more}", "--json", *options)
    result, data = json.loads(out), jb.sweeps.load("study-results/store")
    assert status == 0
    chex.assert_shape(data.stopping_time, (3, 2, 2, 2, 40))
    means = data.stopping_time.mean(["instance", "run"]).values.ravel()
    np.testing.assert_allclose([row["mean"] for row in result["summary"]], means)
    ratios = np.reshape([row["ratio"] for row in result["summary"]], (3, 4))
    differences = [row["difference"] for row in result["comparison"]]
    np.testing.assert_allclose(differences, (ratios[:2] - ratios[2]).ravel())
    assert [path.name for path in Path("study-results").glob("*.png")] == ["pooled.png"]
    assert r"=1+1 \$\_\$ & $0.3$" in Path("study-results/summary.tex").read_text()


@pytest.mark.long
def test_a_study_with_a_budget_and_batches(command):
    top = "runs = 40\nbudget = 30\ntimes = [6, 15]\nbatch = 4\n"
    top += 'precision = "float64"\ntile_width = 8\n'
    rules = "algorithms.Uniform = {}\nalgorithms.UCBE = { exploration = 2 }\n"
    study = top + rules + STUDY[STUDY.index("[instances") :]
    status, out, _ = command(study, "--json", "--baseline", "Uniform", "--measure", "simple_regret")
    rules = {"Uniform": jb.Uniform(), "UCBE": jb.UCBE(2)}
    data = fixed_budget(algorithms=rules, instances={"../three": THREE}, batch=4).sel(time=30)
    result, regrets = json.loads(out), data.simple_regret.values.mean((1, 2))
    assert status == 0 and Path("study-results/1-_three.png").exists()
    assert [row["errors"] for row in result["summary"]] == (~data.correct).values.sum(
        (1, 2)
    ).tolist()
    assert result["comparison"][0]["difference"] == pytest.approx(regrets[1] - regrets[0])
    assert "is for a study with delta" in command(study, "--measure", "ratio")[2]


def test_a_study_can_name_the_rules_of_a_budget(tmp_path):
    names = ["SuccessiveRejects", "SequentialHalving", "APT", "ODLinBAI"]
    study = "runs = 1\nbudget = 9\ninstances.hard = {}\n" + "".join(
        f"[algorithms.{x}]\n" for x in names
    )
    given = arguments_of(study, tmp_path)
    assert given["algorithms"] == {name: getattr(jb, name)() for name in names}
    assert (given["budget"], describe(given["goal"])) == (9, describe(jb.Best()))


def test_a_grid_sets_the_keys_of_an_instance_that_nothing_else_has(tmp_path):
    study = """
        runs = 1
        delta = 0.1
        algorithms.Uniform = {}
        instances.hard = {}
        instances.equal_gaps = { family = "Bernoulli", gap = 0.4 }
        instances.random_linear = { seed = 3, instances = 2, num_arms = 4 }
        [grid]
        gap = [0.1]
        dimension = [2, 3]
        epsilon = [0.2]
    """
    made = arguments_of(study, tmp_path)["instances"]
    random = jb.instances.random_linear(jax.random.key(3), instances=2, num_arms=4, dimension=3)
    assert describe(made["hard"]) == describe(jb.instances.hard())
    assert describe(made["equal_gaps"](gap=0.1)) == describe(jb.Bandit(jb.Bernoulli(), [0.5, 0.4]))
    assert describe(made["random_linear"](dimension=3)) == describe(random)
    given = arguments_of(study.replace("epsilon", "instance.epsilon"), tmp_path)
    assert given["grid"]["instance.epsilon"] == [0.2]
    assert describe(given["instances"]["hard"](epsilon=0.2)) == describe(jb.instances.hard(0.2))
    with pytest.raises(ValueError, match="over the limit of 10,000,000"):
        arguments_of(study.replace("[2, 3]", "[900, 1000]").replace("= 4", "= 3000"), tmp_path)


@pytest.mark.parametrize("named", ['"saved/it.json"', '{ file = "saved/it.json" }'])
def test_a_saved_threshold_is_found_from_the_folder_of_the_study(named, tmp_path):
    (tmp_path / "saved").mkdir()
    threshold = jb.thresholds.EValue(sizes=[5, 50], shift=1.5)
    jb.tuning.save_threshold(threshold, tmp_path / "saved/it.json")
    given = arguments_of(STUDY.replace('threshold = "LogLog"', f"threshold = {named}"), tmp_path)
    assert describe(given["algorithms"]["Uniform"].threshold) == describe(threshold)


RULES = """
import jaxbandits as jb
from jaxbandits import Uniform

open("ran", "w").close()

@jb.pytree
class Only(jb.SamplingRule):
    word: str = jb.static()
    seed: int = 0

    def select(self, state, key):
        return 0 * state.time + self.seed, state

ready = Only("x", 2)
"""


def test_a_rule_of_ones_own_comes_only_from_the_command_line(command):
    Path("mine.py").write_text(RULES)
    top = 'runs = 2\nhorizon = 100\ntimes = [10, 50]\nprecision = "float64"\ntile_width = 8\n'
    rules = 'algorithms.Only = { word = "x", seed = 1 }\nalgorithms.ready = {}\n'
    study = top + rules + STUDY[STUDY.index("[instances") :]
    for text in study, 'rules = "mine.py"\n' + study, study.replace("s.Only", 's."mine.Only"'):
        status, _, err = command(text)
        assert status == 2 and "--rules" in err and not Path("ran").exists()
    status, out, _ = command(study, "--rules", "mine.py", "--json", "--over", "instance")
    assert status == 0
    assert [row["mean"] for row in json.loads(out)["summary"]] == pytest.approx([100, 70])
    Path("mine.py").write_text(RULES.replace("+ self.seed", "+ 2 - self.seed"))
    assert "has changed" in command(study, "--rules", "mine.py")[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "mine.py: there is no such file"),
        ("x = 1", "defines no rule"),
        ("x = 1\ny = z", "mine.py, line 2: NameError"),
        ("x = (", "SyntaxError"),
        (RULES.replace("Only", "TopTwo"), "already a rule named TopTwo"),
    ],
    ids=range(5),
)
def test_a_mistake_in_a_file_of_rules_gives_one_line(command, text, message):
    if text is not None:
        Path("mine.py").write_text(text)
    status, _, err = command(STUDY, "--rules", "mine.py")
    assert status == 2 and message in err and err.count("\n") == 1
