import json
import math

import numpy as np
import pytest

from jaxbandits.cli.main import main


@pytest.fixture
def allocate(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, **files):
        for name, content in files.items():
            (tmp_path / f"{name}.csv").write_text(content, encoding="utf-8")
        status = main(["allocate", *line.split()])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out and "--json" in line else out, err

    return run


@pytest.mark.parametrize("means", ["0.3 0.21 0.2 0.19 0.18", "0.3,0.21,0.2,0.19,0.18", "data.csv"])
def test_published_bernoulli_instance_in_float64(allocate, float32, means):
    data = "arm,trials,successes\n0,50,15\n1,100,21\n2,100,20\n3,100,19\n4,100,18\n0,50,15"
    status, result, _ = allocate(f"--means {means} --delta 0.01 --json", data=data)
    assert status == 0 and result["answer"] == "0"
    assert result["time"] == pytest.approx(326.64211241028624, rel=1e-9)
    assert result["pulls"] == pytest.approx(result["time"] * math.log(100))
    np.testing.assert_allclose(result["weights"][:2], [0.335885, 0.251499], atol=1e-6)


def test_the_table_speaks_of_arms_by_name_and_keeps_names_as_text(allocate):
    data = 'arm,mean\nNA,0.21\n007,0.3\n\x1b[2Jc,0.2\n"two\nlines",0.19\nCafé,0.18'
    _, text, _ = allocate("--means data.csv", data=data)
    assert "answer: 007\n" in text and "T: 326.6\n" in text and "0.05: 979\n" in text
    assert "\\x1b[2Jc" in text and "two\\nlines" in text and "\x1b" not in text


def test_a_tie_is_explained_and_gives_valid_json(allocate):
    status, result, _ = allocate("--means 0.3 0.3 0.2 0.1 0 --json")
    assert status == 0 and result["time"] is None and "--epsilon" in result["notes"][0]


def test_a_std_column_makes_the_arms_gaussian(allocate):
    _, result, _ = allocate("--means data.csv --top 1 --json", data="mean,std\n3,1\n5,2")
    assert result["answer"] == ["1"] and result["time"] == pytest.approx(2 * (1 + 2) ** 2 / 2**2)


@pytest.mark.slow
def test_linear_bandit_from_files(allocate):
    files = {"arms": "arm,x,y\neast,1,0\nnorth,0,1", "theta": "y,x\n1,0"}
    _, result, _ = allocate("--arms arms.csv --theta theta.csv --std 2 --json", **files)
    assert result["answer"] == "north" and result["time"] == pytest.approx(32, rel=1e-6)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--means 0.5 1.5", "between 0 and 1"),
        ("--means 0,5 0,4", "--means takes numbers such as"),
        ("--means 0.5 0.4 --delta 1", "--delta must be"),
        ("--means 0.5 0.4 --epsilon -1", "epsilon must be"),
        ("--means 0.5 0.4 --floor 0.6", "floor must be"),
        ("--means 0.5 0.4 --floor 0.3 --cap 1=0.2", "floor of arm '1' is above its cap"),
        ("--means 0.5 0.4 --top 3", "--top must be"),
        ("--means 0 0 --kind multiplicative", "needs a positive best value"),
        ("--means 0.5 0.4 --family poisson --std 2", "--std is for Gaussian"),
        ("--means 0.5 0.4 --theta 1", "go with --arms"),
        ("--means absent.csv", "absent.csv: cannot be read"),
        ("--means data.csv", "data.csv, row 3: mean '1.5' is impossible for Bernoulli"),
        ("--arms data.csv", "--arms needs --theta"),
        ("--arms data.csv --theta 1 2", "the arms have 1 features"),
    ],
)
def test_a_mistake_gives_one_line(allocate, line, cause):
    status, out, err = allocate(line, data="arm,mean\na,0.5\nb,1.5")
    assert status == 2 and not out and cause in err and err.count("\n") == 1


def features(count, size):
    rows = np.random.default_rng(0).normal(size=(count, size))
    return rows, "\n".join(",".join(map(repr, row)) for row in rows.tolist())


@pytest.mark.slow
def test_five_thousand_arms(allocate):
    rows, text = features(5000, 20)
    line = f"--arms arms.csv --theta 1{' 0' * 19} --epsilon 0.1 --method projected_gradient --json"
    status, result, _ = allocate(line, arms=text)
    assert status == 0 and result["gap"] <= 1e-6
    directions = rows[result["answer_index"]] - rows
    inverse = np.linalg.inv(rows.T * result["weights"] @ rows)
    times = 2 * (directions @ inverse * directions).sum(1) / (directions[:, 0] + 0.1) ** 2
    assert result["time"] == pytest.approx(times.max(), rel=1e-6)


@pytest.mark.parametrize(
    ("shape", "flags", "message"),
    [
        ((100_001, 2), "", "over the limit of 100,000"),
        ((1001, 2), "--method newton", "limit of 1,000 for --method newton"),
        ((1001, 41), "", "limit of 1,000 for more than 40 features"),
    ],
)
def test_a_linear_bandit_past_the_limits_is_refused(allocate, shape, flags, message):
    line = f"--arms arms.csv --theta{' 1' * shape[1]} {flags}"
    status, _, error = allocate(line, arms=features(*shape)[1])
    assert status != 0 and message in error


@pytest.mark.slow
def test_floors_and_caps_by_name(allocate):
    line = "--means 1 0.5 0 --family gaussian --cap 0=0.2 --floor 2=0.3 --json"
    status, result, _ = allocate(line)
    assert status == 0 and result["time"] == pytest.approx(8 * (1 / 0.2 + 1 / 0.5))
    np.testing.assert_allclose(result["weights"], [0.2, 0.5, 0.3], atol=1e-7)
