"""Logs, summaries and histograms on the command line, and the questions asked of them."""

import gzip

import numpy as np
import pandas as pd
import pytest
from result_files import counted, in_chunks, read, save
from scipy import stats

import jaxbandits as jb
from jaxbandits.advice.model_checks import about_rewards
from jaxbandits.cli.checks.rows import OPTIONS
from jaxbandits.families.shared.rewards import Rewards
from jaxbandits.families.unknown_variance import UnknownVariance

pytestmark = [pytest.mark.shares("advice"), pytest.mark.usefixtures("in_a_folder")]

LOG = "id,test,Variant,won\n1,x,NA,true\n2,x,007,No\n3,y,NA,7\n4,x,NA,0\n5,x,007,YES\n6,x,NA,1.0\n"
WON = "--arm-column variant --reward-column won"
ROWS = "--reward-column y"


def as_log(**rewards):
    return "arm,y\n" + "".join(f"{arm},{y}\n" for arm, own in rewards.items() for y in own)


@pytest.mark.parametrize("chunk", [1, 20, 1000])
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (LOG, ""),
        ("\ufeff" + LOG.replace("\n", "\r\n\r\n") + ",,,\r\n", ""),
        ("\n" + LOG.replace(",", " , "), ""),
        (LOG.replace("\n", ",\n").replace("won,", "won"), ""),
        (LOG.replace(",", ";").replace("1.0", "1,0"), "--separator ;"),
        (LOG.replace(",", "\t").encode("utf-16"), "--separator tab --encoding utf-16"),
    ],
)
def test_a_log_as_people_save_it(monkeypatch, content, options, chunk):
    in_chunks(monkeypatch, chunk)
    experiment = read(f"log {WON} --where test=x {options}", log=content)
    assert counted(experiment) == {"NA": (3, 2), "007": (2, 1)} and not experiment.doubts


def test_several_files_conditions_and_counted_rows():
    save({"b.gz": gzip.compress(b"won,variant,test\n1,new,z\n1,007,x\n1,other,x\n")})
    where = "--where test=x --where test=z --where variant=007 --where variant=new"
    assert counted(read(f"a b.gz {WON} {where}", a=LOG)) == {"007": (3, 2), "new": (1, 1)}
    tables = {
        "a": "arm,trials,successes,t\np,9,2,x\np,5,5,y",
        "b": "T;successes;trials;arm\nx;1;3;p",
    }
    assert counted(read("a b --where t=x", **tables)) == {"p": (12, 3)}
    grouped = read(f"a {ROWS} --count-column n --bounds 1 5", a="arm,y,n\np,1,30\nq,2,0\np,5,2")
    assert counted(grouped) == {"p": (32, 40), "q": (0, 0)}


@pytest.mark.parametrize("place", range(5))
@pytest.mark.parametrize("row", ["a,1,5", "a,1,500,000"])
def test_a_cell_split_by_its_comma_is_refused_wherever_a_chunk_starts(monkeypatch, place, row):
    in_chunks(monkeypatch, 3)
    rows = ["a,1"] * 4
    with pytest.raises(ValueError, match=f"row {place + 2}: has more cells than the header"):
        read(f"a {ROWS}", a="\n".join(["arm,y", *rows[:place], row, *rows[place:]]))


@pytest.mark.parametrize(
    ("line", "content", "message"),
    [
        (f"advise a {WON}", LOG, "row 4: won '7' is impossible for Bernoulli rewards. For amounts"),
        (f"advise a {WON} --bounds 0 5", LOG, "row 4: won '7' is outside the bounds 0 and 5"),
        (f"advise a {WON} --where test=X", LOG, "no row with test='X'; its values include 'x'"),
        (f"advise a {WON} --where test=x --where id=3", LOG, "no row that meets every --where"),
        (f"advise a {ROWS} --where t=x", "arm,y,t\np,1,x\nq,0,X.", "rows with t='X.', which"),
        (f"advise a {WON} --where test", LOG, "--where takes COLUMN=VALUE"),
        (f"advise a ./a {WON}", LOG, "is given twice"),
        (f"advise a {WON}", LOG.replace(",", "|"), "see also --separator"),
        ("advise a", LOG, "give --reward-column"),
        (f"advise a {ROWS}", "arm,y\n", "has no rows below its header"),
        (f"advise a {ROWS}", "", "is empty"),
        (f"advise a {ROWS}", b"arm,y\nCaf\xe9,1", "give --encoding"),
        (f"advise a {ROWS}", "arm,y\np,1\n\nthe end", "row 4: the line 'the end' is not a row"),
        (f"advise a {ROWS}", "arm,y\np,1\n,0", "row 3: arm is missing"),
        (f"advise a {ROWS}", "arm,y\np,1\nP,0", "row 3: arm 'P' is nearly the name"),
        (f"advise a {ROWS}", "arm,y\np,1\nTotal,1", "looks like a sum"),
        (f"advise a {ROWS}", 'arm,y\n"p,1\nq,0', 'row 2: a quotation mark (") is never closed'),
        (f"advise a {ROWS} --family gaussian", "arm,y\np,1\nq,inf", "'inf' is not a number"),
        (f"advise a {ROWS} --family gaussian", 'arm,y\np,"1,234"', "is ambiguous"),
        (f"advise a {ROWS} --family gaussian", "arm,y\np,1e200\np,0\nq,1", "rescale them"),
        (f"advise a {ROWS} --bounds 0 1 --std 1", "", "--bounds does not go with --std"),
        (f"advise a {ROWS} --bounds 1 0", "", "with the low one first"),
        (f"advise a {ROWS} --floor r=0.1", as_log(p=[1], q=[0]), "--floor 'r' names no arm"),
        (f"advise a {ROWS} --floor p=5%", as_log(p=[1], q=[0]), "takes a number such as"),
        (f"advise a {ROWS} --costs p=2", as_log(p=[1], q=[0]), "gives none for arm 'q'"),
        (f"advise http://localhost/a {ROWS}", "", "No such file"),
        ("advise a", "arm,trials,successes\np,5,9", "give --bounds LOW HIGH or --family gaussian"),
        ("advise a", "arm,n,mean\np,5,0.2", "0/1 rewards need successes"),
        ("advise a --family gaussian", "arm,n,mean,se\np,5,2,1", "needs a column std"),
        ("advise a", "arm,n,mean,sd\np,5,2,", "row 2: sd is missing"),
        ("advise a --bounds 1 5", "arm,n,mean\np,5,0.2", "arm 'p' has mean 0.2, outside --bounds"),
        ("advise a --bounds 0 5", "arm,trials,total\np,0,3", "there are no trials"),
        ("advise --ratings a", "arm,1,2\np,0.5,0.5", "and not shares"),
        ("advise --ratings a", "arm;1;2\np;2.000;5", "is ambiguous"),
        ("advise --ratings a", "arm,1,2\np,1,5\np,2,3", "names an arm twice"),
        ("advise --ratings a --bounds 0 1", "arm,1,2\np,1,5", "not all within --bounds"),
        (f"advise a {ROWS} --trials-column n", "", "does not go with --trials-column"),
        ("advise --ratings a --ignore-column x", "", "does not go with --ignore-column"),
        ("plan --arms a --theta 1 --ignore-column x", "", "--ignore-column goes with a file of"),
        ("advise a --seed 1", "", "--seed goes with --period-column or --item-column"),
        (f"advise a {ROWS} --period-column t --costs 1 2", "arm,y,t\np,1,1\nq,0,1", "with --costs"),
        (f"advise a {ROWS} --floor q=0.3 --cap q=0.2", as_log(p=[1], q=[0]), "floor of arm 'q' is"),
        ("advise a --rows running", "arm,n,mean,sd\np,5,2,1", "keep only each arm's latest"),
        ("advise", "", "give either files of results, or --ratings"),
        (f"plan --means a {ROWS} --family gaussian", as_log(p=[1, 1], q=[0, 1]), "arm 'p' has too"),
        ("plan --means 1 9 --bounds 0 5", "", "not within --bounds"),
    ],
)
def test_a_mistake_gives_one_line(invoke, line, content, message):
    error = invoke(line + " --batch 9" + " --deadline 2" * line.startswith("plan"), a=content)
    assert message in error and error.count("\n") == 1


def test_summaries_of_days_pool_to_the_variance_of_the_rows():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": list("pq") * 50, "day": np.arange(100) // 49})
    frame["y"] = generator.normal(10 + frame.day, 2)
    table = frame.groupby(["arm", "day"]).y.agg(["count", "mean", "std"])
    summed = table.assign(trials=table["count"], total=table["count"] * table["mean"])
    for experiment in (
        read(f"a {ROWS} --family gaussian", a=frame.to_csv()),
        read("a --rows batches", a=table.to_csv()),
        read("a --unknown-variance", a=summed.to_csv()),
    ):
        np.testing.assert_allclose(experiment.counts.totals, frame.groupby("arm").y.sum())
        np.testing.assert_allclose(experiment.tally[0], 49 * frame.groupby("arm").y.var())
        assert not experiment.doubts


def test_heavy_tails_are_noted_and_normal_ones_seldom():
    generator = np.random.default_rng(0)

    def share_doubted(draw, size):
        arms, ones = np.zeros(size, int), np.ones(size)
        samples = (Rewards(arms, draw(size=size), ones, 1) for _ in range(300))
        found = (about_rewards(["p"], x, UnknownVariance(), OPTIONS) for x in samples)
        return np.mean(list(map(bool, found)))

    assert all(share_doubted(generator.normal, size) == 0 for size in (5, 30, 300))
    assert share_doubted(lambda size: generator.lognormal(0, 1.5, size), 300) > 0.99
    y = generator.lognormal(0, 1.5, 300)
    (doubt,) = read(f"a {ROWS} --family gaussian", a=as_log(p=[1, 2], q=y)).doubts
    assert doubt.plain and f"a kurtosis of {stats.kurtosis(y) + 3:.0f}," in doubt.note
    assert not read(f"a {ROWS} --bounds 0 1e3").doubts
    assert "overdispersion" in read(f"a {ROWS} --std 1").doubts[1].note
    (hint,) = read("a", a="arm,n,mean,sd\np,99,3,9\nq,99,3,1").doubts
    assert not hint.plain and "arm 'p' is above its mean" in hint.note


def test_a_log_gives_the_advice_of_its_rewards(invoke):
    generator = np.random.default_rng(0)
    rewards = [generator.lognormal(x, 1.5, 400).clip(max=1000) for x in (0, 0.5)]
    line = f"advise a {ROWS} --bounds 0 1000 --floor 0.1 --floor p=0.9 --batch 100"
    result = invoke(f"{line} --json", a=as_log(p=rewards[0], q=rewards[1]))
    options = {"delta": 0.05, "floor": [0.9, 0.1], "batch": 100}
    advice = jb.advise(jb.Bounded(0, 1000), goal=jb.Best(), rewards=rewards, **options)
    assert result["answer"] == "q" and result["next_pulls"] == [90, 10]
    for field in set(advice._fields) - {"answer"}:
        np.testing.assert_equal(result[field], getattr(advice, field))
    text = invoke(line)
    assert "assumes: " in text and "of any shape, within 0 to 1000" in text
    name, *printed = text.split("compared with q:\n")[1].splitlines()[1].split()
    gaps = [x[0] for x in (advice.differences, advice.difference_lower, advice.difference_upper)]
    assert name == "p" and list(map(float, printed)) == pytest.approx(gaps, abs=0.005)


def test_ratings_as_a_histogram_are_those_in_rows():
    rows = read(f"a {ROWS} --bounds 1 3", a=as_log(p=[3, 1, 3], q=[2]))
    table = read("--ratings a", a="arm,3,2,1\np,2,0,1\nq,0,1,0")
    assert rows.problem == table.problem and counted(rows) == counted(table)
    np.testing.assert_array_equal(rows.tally, table.tally)


def test_arms_that_beat_a_control(invoke):
    counts = "arm,trials,successes\nold,9000,900\nB,9000,1200\nC,9000,600"
    text = invoke("advise a --control old --plot advice.svg", a=counts)
    assert (
        "goal: all above old, with delta = 0.05\ntest: EValue\ndecision: stop\nanswer: B\n" in text
    )
    assert "compared with old:" in text and "whichever" not in text
    assert "answer: none" in invoke("advise a --control old --margin 0.1")


@pytest.mark.slow
def test_a_negative_control_under_a_relative_margin_is_a_failed_check(invoke):
    counts = "arm,trials,total\nold,900,-900\nB,900,-500"
    text = invoke("advise a --std 1 --control old --kind multiplicative --threshold glr", a=counts)
    assert "decision: none" in text and "heuristic" not in text and "Some arms" not in text


@pytest.mark.slow
def test_the_lowest_against_a_control_mirrors_the_highest(invoke):
    table = "arm,n,mean,sd\nold,900,{0}5,2\nB,800,{0}4.6,3\nC,700,{0}5.1,2"
    line = "advise a --control old --margin 0.1 --costs C=9 old=1 B=1 --json"
    lowest = invoke(f"{line} --lowest", a=table.format(""))
    highest = invoke(line, a=table.format("-"))
    assert lowest["answer"] == highest["answer"] == ["B"] and lowest["costs"] == [1, 1, 9]
    for field in "evidence", "weights", "remaining_pulls":
        assert lowest[field] == pytest.approx(highest[field])
    assert lowest["difference_lower"] == pytest.approx(-np.array(highest["difference_upper"]))


@pytest.mark.slow
def test_a_plan_from_a_pilot_is_quicker_than_one_from_its_means_alone(invoke):
    line = "--bounds 0 10 --batch 100 --deadline 50 --runs 50 --json"
    pilot = invoke(f"plan --means a {ROWS} {line}", a=as_log(p=[4, 5, 6], q=[3, 4, 5]))
    ends = invoke(f"plan --means 5 4 {line}")
    assert pilot["advised"]["p90_batches"] < ends["advised"]["median_batches"]
    # At the ends, the evidence grows by about 1/200 a pull, and must pass about 7.5.
    assert 11 < ends["even"]["median_batches"] < 18 and "widest spread" in ends["notes"][0]
