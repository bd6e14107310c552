import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.advice import planning
from jaxbandits.advice.arguments import checked_procedure
from jaxbandits.advice.planning import truth_of
from jaxbandits.allocation.constraints import Constraints
from jaxbandits.cli.main import main

pytestmark = pytest.mark.shares("advice")

COUNTS = (
    "arm,trials,successes\nNA,900,108\nCafé,1100,165\n007,500,50\n$a$_b,400,32\n\x1b[2J,300,15\n"
)
FEATURES = "arm,x,y\na,1,0\nb,0,1\nc,0.8,0.5\nd,-0.5,0.5\ne,1,1\n"
PLAN = "plan --means 0.5 0.44 0.3 0.25 0.2 --epsilon 0.02 --batch 500 --deadline 12"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, **files):
        for name, content in ({"counts": COUNTS, "features": FEATURES} | files).items():
            Path(f"{name}.csv").write_text(content, encoding="utf-8")
        status = main(line.split())
        out, err = capsys.readouterr()
        assert (status, bool(out)) == ((2, False) if err else (0, True))
        return err or (json.loads(out) if "--json" in line else out)

    return run


def test_json_is_the_advice_by_name(command):
    result = command("advise counts.csv --epsilon 0.01 --batch 1000 --floor 0.05 --json")
    counts = [900, 1100, 500, 400, 300], [108, 165, 50, 32, 15]
    advice = jb.advise(jb.Bernoulli(), *counts, jb.Best(0.01), delta=0.05, batch=1000, floor=0.05)
    assert result["answer"] == "Café" and result["arms"][:3] == ["NA", "Café", "007"]
    for field in set(advice._fields) - {"answer"}:
        np.testing.assert_equal(result[field], getattr(advice, field))


def test_a_daily_log_as_a_spreadsheet_saves_it_gives_the_same_advice(command):
    log = COUNTS.replace("NA,900,108", "NA,450,58") + "\n NA ,450,50\n"
    log = log.replace("arm,trials,successes", "Week 3\nVariant,Visits,Sales").replace(",", ";")
    names = "--arm-column variant --trials-column visits --successes-column sales"
    saved = command(f"advise log.csv {names}", log="\ufeff" + log.replace("\n", "\r\n"))
    assert saved == command("advise counts.csv")


def test_spaces_between_thousands_and_a_typeset_minus_are_read(command):
    log = "arm;trials;total\na;12\u00a0000;1 234,5\nb;7;\u22122,5"
    result = command("advise log.csv --arms features.csv --std 2 --json", log=log)
    assert (result["pulls"][:2], result["totals"][:2]) == ([12000, 7], [1234.5, -2.5])
    assert "row 2: trials '12 00' is not" in command(
        "advise log.csv", log=COUNTS[:21] + "a,12 00,1"
    )


def test_the_table_and_the_figure_keep_names_as_text(command):
    text = command("advise counts.csv --plot advice.svg")
    assert "decision: keep going\nleading: Café\n" in text and "pulls still needed: about" in text
    assert "\\x1b[2J" in text and "\x1b" not in text
    assert "<!-- $a$_b -->" in Path("advice.svg").read_text(encoding="utf-8")
    text = command("advise counts.csv --epsilon 0.2")
    assert "decision: stop\nanswer: Café\n" in text and "next share" not in text


def test_a_name_that_the_locale_lacks_is_escaped(command, monkeypatch):
    Path("counts.csv").write_text(COUNTS, encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert main(["advise", "counts.csv"]) == 0
    assert b"leading: Caf\\xe9" in sys.stdout.detach().getvalue()


def test_a_reader_that_leaves_early_gets_no_traceback(command, monkeypatch):
    Path("counts.csv").write_text(COUNTS, encoding="utf-8")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w", encoding="utf-8") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["advise", "counts.csv"]) == 141


def test_counts_that_refute_the_model_lose_the_guarantee(command):
    sound = command("advise counts.csv --json")
    assert sound["proven"] and "at random" in sound["notes"][-1]
    log = COUNTS.replace("NA,900,108", "NA,400,100") + "NA,500,8"
    result = command("advise log.csv --json", log=log)
    assert not result["proven"] and not result["stop"] and result["evidence"] == sound["evidence"]
    text = command("advise log.csv")
    assert "decision: none" in text and "overdispersion" in text
    assert "intervals hold" not in text and "heuristic" not in text


def test_features_are_matched_to_counts_by_name(command):
    log = "arm,trials,total\nd,20,-10\nb,50,9\na,30,33"
    result = command("advise log.csv --arms features.csv --std 2 --json", log=log)
    assert result["pulls"] == [30, 50, 0, 20, 0] and result["answer"] == "e"
    theta = np.linalg.solve([[35, -5], [-5, 55]], [38, 4])
    np.testing.assert_allclose(result["means"][:2], theta)
    assert result["proven"] and result["features"] == ["x", "y"]
    text = command("advise log.csv --arms features.csv --std 2", log=log.replace("-10", "90"))
    assert "\nfeatures: x, y\n" in text and "decision: none" in text and "arm 'd' by" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("advise counts.csv --family gaussian", "need --std"),
        ("advise counts.csv --family poisson --std 1", "--std is for Gaussian rewards"),
        ("advise counts.csv --arms features.csv --std 1", "has no row for arm 'NA'"),
        ("advise counts.csv --answers features.csv", "--answers goes with --arms"),
        ("advise counts.csv --delta 5", "--delta must be strictly between 0 and 1"),
        ("advise counts.csv --batch 2.5", "batch must be a whole number"),
        ("advise counts.csv --top 6", "--top must be between 1 and 5"),
        ("advise spend.csv", "'4.5' is not a whole number; rewards are taken to be Bernoulli"),
        ("advise counts.csv --top 5", "the best 5 of 5 leaves nothing to compare"),
        ("advise spend.csv --std 1", "the best 1 of 1 leaves nothing to compare"),
        (f"{PLAN} --means 0.5", "the best 1 of 1 leaves nothing to compare"),
        ("advise missing.csv", "missing.csv: cannot be read"),
        ("advise zero.csv --family exponential", "row 2: total '0' is impossible"),
        (f"{PLAN} --means 0.5 1.2", "means must be between 0 and 1"),
        (f"{PLAN} --deadline 0", "--deadline must be between"),
        (f"{PLAN} --max-batches 5", "--max-batches must be between 12 and"),
        (f"{PLAN} --runs 100000000", "lower --runs or --max-batches"),
        (f"{PLAN} --floor 0.3", "floor must be between 0 and 1/5"),
    ],
)
def test_a_mistake_gives_one_line(command, line, message):
    error = command(line, zero="arm,trials,total\na,3,0", spend="arm,trials,total\na,9,4.5")
    assert message in error and error.count("\n") == 1


@pytest.mark.slow
def test_the_plan_beats_an_even_split_and_keeps_the_error_under_delta(command):
    result = command(f"{PLAN} --json")
    advised, even = result["advised"], result["even"]
    assert advised["median_batches"] < advised["p90_batches"] < even["p90_batches"]
    for field, sign in (("decided_in_time", 1), ("reward_given_up", -1)):
        error = np.hypot(advised[f"{field}_error"], even[f"{field}_error"])
        assert sign * (advised[field] - even[field]) > 5 * error
    # Every rival is only just wrong here, which is where errors are likeliest.
    hard = command(f"{PLAN} --means 0.5 0.399 0.399 0.399 0.399 --epsilon 0.1 --batch 50 --json")
    failures = hard["advised"]["wrong_calls"] + hard["advised"]["cut_off"]
    assert stats.binomtest(failures, 1000, 0.05, alternative="less").pvalue < 1e-3


@pytest.mark.slow
def test_the_default_plan_is_by_e_values_which_save_batches(command):
    line = "plan --means .10 .12 .08 .07 .05 --epsilon .005 --batch 2000 --deadline 14 --runs 300"
    default, glr = command(f"{line} --json"), command(f"{line} --json --threshold glr")
    assert (default["test"], glr["test"]) == ("EValue", "KrichevskyTrofimov")
    assert default["e_value"] == default["advised"] and glr["e_value"] is None
    assert default["advised"]["median_batches"] <= 0.6 * glr["advised"]["median_batches"]


@pytest.mark.slow
def test_runs_that_never_decide_are_reported_as_cut_off(command):
    line = "plan --means 0.5 0.5 0.3 0.3 0.4 --batch 1e9 --deadline 2 --runs 20"
    even = command(f"{line} --json")["even"]
    assert even["median_batches"] is None and even["cut_off"] == 20
    assert even["decided_in_time"] == even["wrong_calls"] == 0
    assert even["reward_given_up"] == pytest.approx(2e9 * 0.5 / 5)
    assert "over 20" in command(line)


@pytest.mark.slow
def test_a_planned_run_is_the_advice_followed_by_hand():
    means, goal = np.array([0.5, 0.44, 0.3, 0.25, 0.2]), jb.Best(0.02)
    bandit = jb.Bandit(jb.Bernoulli(), means)
    procedure = checked_procedure(bandit.problem, goal, 0.05, None, Constraints(0.03))
    sizes = {"batch": 250, "deadline": 500, "max_batches": 500, "runs": 1}
    planned = planning.simulate(3, procedure, truth_of(bandit), even=False, **sizes)
    generator, pulls, totals = np.random.default_rng(3), np.zeros(5), np.zeros(5)
    options = {"delta": 0.05, "batch": 250, "floor": 0.03}
    while not (advice := jb.advise(jb.Bernoulli(), pulls, totals, goal, **options)).stop:
        pulls += advice.next_pulls
        totals += generator.binomial(advice.next_pulls, means)
    assert planned.batches * 250 == pulls.sum()
    assert planned.pulls[0].tolist() == pulls.tolist()


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (jb.Gaussian(3.0), stats.norm(14, 3 * 7**0.5)),
        (jb.Poisson(), stats.poisson(14)),
        (jb.Exponential(), stats.gamma(7, scale=2)),
    ],
)
def test_a_batch_is_drawn_as_one_sum(family, law):
    pulls, generator = np.tile([7, 0], (20_000, 1)), np.random.default_rng(0)
    sums = family.total_reward(generator, np.array([2.0, 2.0]), pulls)
    assert not sums[:, 1].any()
    for point in (8, 14, 20):
        assert stats.binomtest((sums[:, 0] <= point).sum(), 20_000, law.cdf(point)).pvalue > 1e-3


@pytest.mark.slow
def test_one_gaussian_batch_decides_as_often_as_the_closed_form_says(command):
    line = "plan --means 0.5 0 --std 2 --batch 600 --deadline 1 --threshold heuristic --delta 0.5"
    result = command(f"{line} --runs 20000 --json")
    # The evidence is z²/2, where z is normal with variance 1.
    bar, shift = np.sqrt(2 * np.log((1 + np.log(600)) / 0.5)), 0.5 / np.sqrt(2 * 4 / 300)
    chance, even = stats.norm.sf(bar - shift) + stats.norm.sf(bar + shift), result["even"]
    assert abs(even["decided_in_time"] - chance) < 4 * even["decided_in_time_error"]
    assert not result["proven"]
