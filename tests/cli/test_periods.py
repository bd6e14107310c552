"""`advise --period-column`: rewards paired within periods, on logs that drift."""

import itertools
import math
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from result_files import in_chunks, lines
from scipy import stats
from score_tables import log_e_values

import jaxbandits as jb
from jaxbandits.advice.arguments import checked_procedure
from jaxbandits.advice.paired import periods as within
from jaxbandits.advice.paired.races import Question
from jaxbandits.families.shared.rewards import Rewards
from jaxbandits.models.independent.bandit import Problem

pytestmark = [pytest.mark.shares("paired"), pytest.mark.usefixtures("in_a_folder")]

DELTA, DAYS = 0.05, "day,arm,trials,successes / "
BY_DAY, WON = "--period-column day --json", "--reward-column won"
# b is better on each day, and a overall.
SIMPSON = [(1, "a", 3000, 1500), (1, "b", 500, 300), (2, "a", 500, 50), (2, "b", 3000, 600)]


def as_table(rows):
    return pd.DataFrame(rows, columns=["day", "arm", "trials", "successes"]).to_csv(index=False)


def as_log(rows):
    single = [(day, arm, int(i < won)) for day, arm, n, won in rows for i in range(n)]
    return pd.DataFrame(single, columns=["day", "arm", "won"])


def test_it_stops_for_the_arm_that_is_better_in_every_period(invoke, monkeypatch):
    in_chunks(monkeypatch, 9000)
    assert not invoke("advise t --json", t=as_table(SIMPSON))["stop"]
    result = invoke(f"advise t {BY_DAY} --whole-periods --plot plot.png")
    assert result["stop"] and result["proven"] and result["answer"] == "b"
    assert result["differences"] == pytest.approx([-0.1, 0]) and Path("plot.png").exists()
    assert result["difference_lower"][0] < -0.1 < result["difference_upper"][0] < 0
    # The pairs depend on the seed, and on no layout or order of rows.
    log = as_log(SIMPSON).sample(frac=1, random_state=0)
    counted = log.value_counts().reset_index().to_csv(index=False)
    running = as_table([*SIMPSON[:2], (2, "a", 3500, 1550), (2, "b", 3500, 900)])
    for content, options in [
        (log.to_csv(index=False), WON),
        (counted, f"{WON} --count-column count"),
        (as_table(SIMPSON[::-1]), ""),
        (running, "--rows running"),
    ]:
        other = invoke(f"advise f {options} {BY_DAY} --whole-periods", f=content)
        assert other["evidence"] == pytest.approx(result["evidence"], rel=1e-12)
    assert invoke(f"advise t {BY_DAY} --whole-periods --seed 1")["evidence"] != result["evidence"]


def test_the_evidence_and_the_interval_are_those_of_the_pairs(invoke):
    # With one arm's rewards all alike in each period, every pairing is the same.
    rows = [(1, "a", 30, 30), (1, "b", 90, 0), (2, "a", 170, 160), (2, "b", 170, 170)]
    rows += [(3, "a", 500, 0), (4, "b", 500, 0)]
    result = invoke(f"advise t {BY_DAY} --epsilon 0.01 --rows batches", t=as_table(rows))
    assert result["evidence"] == pytest.approx(3.93139, abs=1e-5)
    gains = np.repeat([-1, 1, 0], [30, 10, 160])
    for sign, end in (1, result["difference_lower"][1]), (-1, result["difference_upper"][1]):
        assert log_e_values(sign * gains, -sign * end)[-1] == pytest.approx(math.log(2 / DELTA))
    result = invoke(f"advise t {BY_DAY} --rows batches --delta 1e-4")
    more = round(result["remaining_pulls"] / 2)
    counts = np.round(np.array([30, 10, 160]) * (1 + more / 200)).astype(int)
    later = log_e_values(np.repeat([1, -1, 0], counts), 0)[-1]
    assert later == pytest.approx(math.log(1e4), abs=0.5)


@pytest.mark.parametrize(
    ("options", "answer", "gain", "epsilon"),
    [
        ("--lowest --epsilon 1", "a", 0.2, 0.1),
        ("--control a --margin 0.5", ["b"], 0.2, -0.05),
        ("--control b --margin -1 --epsilon 0.5", [], 0.2, -0.05),
        ("--kind multiplicative --epsilon 0.25", "b", 0.7 - 0.75 * 0.5, 0),
    ],
)
def test_each_goal_bets_on_its_own_margin(invoke, options, answer, gain, epsilon):
    log = "day,arm,won\n" + "1,a,5\n1,b,7\n" * 20
    result = invoke(f"advise f {WON} {BY_DAY} --whole-periods --bounds 0 10 {options}", f=log)
    assert result["answer"] == answer
    assert result["evidence"] == pytest.approx(log_e_values([gain] * 20, epsilon)[-1])


@pytest.mark.parametrize("few", [0, 100], ids=["shuffled", "by counts"])
def test_pairs_are_uniformly_random(monkeypatch, few):
    monkeypatch.setattr(within, "_FEW_VALUES", few)
    first, second, rng = np.array([2, 1, 1]), np.array([1, 2]), np.random.default_rng(0)
    orders = itertools.permutations([0, 0, 1, 2], 3)
    exact = pd.Series([str(sorted(zip(x, [0, 1, 1], strict=True))) for x in orders]).value_counts()
    draws = (within._matched(rng, first, second) for _ in range(3000))
    drawn = [str(sorted(map(tuple, np.c_[x, y].repeat(n, 0).tolist()))) for x, y, n in draws]
    found = pd.Series(drawn).value_counts()[exact.index]
    assert stats.chisquare(found, exact * 3000 / exact.sum()).pvalue > 1e-3


def test_one_seed_favours_no_arm_from_one_experiment_to_the_next():
    rng, names, leads = np.random.default_rng(0), ["a", "b"], []
    question = Question.checked(jb.Best(), DELTA, (0, 1), names)
    for won in rng.binomial(trials := np.array([9000, 1000]), 0.3, (400, 2)):
        rewards = Rewards(np.r_[0, 1, 0, 1], np.r_[1.0, 1, 0, 0], np.r_[won, trials - won], 2)
        periods = within.Periods(["1"], rewards, np.zeros(4, int), 1)
        first, second, counts, _ = within._Cells(periods, names, question, 0).pairs(0, 1)
        leads.append((first - second) @ counts / math.sqrt(1000 * 2 * 0.21))
    assert abs(np.mean(leads)) < 3.3 / 20 and abs(np.std(leads) - 1) < 3.3 / math.sqrt(800)


def test_a_period_that_can_still_change_is_left_out(invoke):
    whole = invoke(f"advise t {BY_DAY} --whole-periods", t=as_table(SIMPSON))["evidence"]
    log = as_log([*SIMPSON, (10, "a", 50, 50), (10, "b", 50, 0)]).to_csv(index=False)
    result = invoke(f"advise f {WON} {BY_DAY}", f=log)
    assert result["evidence"] == whole and "'10', may not be over" in result["notes"][0]
    result = invoke(f"advise f {WON} {BY_DAY} --whole-periods", f=log + "3,a,\n")
    assert result["evidence"] == whole and "'3' has rows with no outcome" in str(result["notes"])
    result = invoke(f"advise t {BY_DAY}", t=as_table(SIMPSON[:2]))
    assert result["evidence"] == 0 and result["weights"] == [0.5, 0.5]


@pytest.mark.parametrize(
    "days",
    [
        ("2026-04-30", "2026-05-01 00:00", "2026-05-02"),
        ("29.04.2026", "30.04.2026", "01.05.2026"),
        ("4/30/26", "5/1/26", "5/10/26"),
        ("week 8", "Week 9", "week 10"),
        ("W51 2026", "W52 2026", "W1 2027"),
        ("2026-W52", "2027-W01", "2027-W02"),
        ("30 Apr 2026", "1 May 2026", "2 May 2026"),
    ],
    ids=lambda days: days[0],
)
def test_periods_go_by_time_however_they_are_spelled(invoke, days):
    rows = [(3, "a", 50, 50), (3, "b", 50, 0), *SIMPSON]
    expected = invoke(f"advise t {BY_DAY}", t=as_table(rows))["evidence"]
    spelled = as_table([(days[day - 1], *rest) for day, *rest in rows])
    assert invoke(f"advise t {BY_DAY}", t=spelled)["evidence"] == expected


def test_a_unit_belongs_to_its_first_period(invoke):
    rows = "".join(f"2,u{i},a,1\n1,u{i},a,0\n1,v{i},b,0\n" for i in range(20))
    result = invoke(f"advise f {WON} {BY_DAY} --unit-column user", f="day,user,arm,won\n" + rows)
    assert result["evidence"] == pytest.approx(log_e_values([0.5] * 20, 0)[-1])


def test_the_next_split_is_even_among_the_arms_in_the_race(invoke):
    table = as_table([(1, "a", 900, 450), (1, "b", 2000, 990), (1, "c", 900, 90)])
    result = invoke(f"advise t {BY_DAY} --whole-periods --batch 1000 --floor 0.1", t=table)
    assert result["next_pulls"] == [450, 450, 100]


def test_what_breaks_its_assumptions_decides_nothing(invoke):
    # Both days are one week, in which the split changes.
    log = as_log(SIMPSON).assign(week=1).to_csv(index=False)
    result = invoke(f"advise f {WON} --period-column week --whole-periods --json", f=log)
    assert result["evidence"] > result["threshold"] and not result["stop"] and not result["proven"]
    assert "split changes within a period" in result["notes"][0]
    steady = as_log([(day, arm, 2000, 300 * day + 200 * (arm == "b")) for day, arm, *_ in SIMPSON])
    steady = steady.assign(week=1).to_csv(index=False)
    assert invoke(f"advise f {WON} --period-column week --whole-periods --json", f=steady)["stop"]
    turned = as_table([*SIMPSON, (3, "a", 60, 50), (3, "b", 60, 10)])
    result = invoke(f"advise t {BY_DAY} --whole-periods --rows batches", t=turned)
    assert not result["stop"] and "the period '3' clearly gives another" in result["notes"][0]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("Mon,a,9,1 / Mon,b,9,1 / Tue,a,9,1", "", "cannot be put in the order of time"),
        ("01/02/2026,a,9,1 / 02/01/2026,b,9,1", "", "cannot be put in the order of time"),
        ("1,a,9,1 / ,b,9,1", "", "row 3: day is missing"),
        ("1,a,9,1 / 1,b,9,1 / 2,a,0,3", "", "row 4: successes '3' is more than its row's trials"),
        ("1,a,9,2 / 2,a,5,1", "--rows running", "row 3: trials '5' is no running total"),
        ("1,a,5,1 / 2,a,9,1 / 2,b,9,1", "--rows running", "row 4: successes '1' follows a period"),
        ("1,a,2e9,1 / 1,b,9,1", "--whole-periods", "give shorter ones"),
    ],
)
def test_mistakes_are_named(invoke, rows, options, message):
    assert message in invoke(f"advise t {BY_DAY} {options}", t=lines(DAYS + rows))


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--above 0.3", "--bounds 0 1", "--threshold glr", "--std 1"])
def test_what_cannot_be_paired_is_still_checked(invoke, options):
    result = invoke(f"advise t {BY_DAY} {options}", t=as_table(SIMPSON))
    assert not result["stop"] and "only checked for drift" in str(result["notes"])
    assert "while the split changes" in str(result["notes"])


def first_stop(seed, leads, levels, splits, goal, size=2000):
    """The days to a stop and its answer, with a look after each. A day has two halves.

    `splits` gives a day's shares from its number and the advice before it.
    """
    rng, count = np.random.default_rng(seed), len(leads)
    names, rows, advice = list("abcde")[:count], [], None
    question = Question.checked(goal, DELTA, (0, 1), names)
    with jax.enable_x64(True):
        procedure = checked_procedure(Problem(jb.Bernoulli(), count), goal, DELTA, None, None)
    for day, halves in enumerate(levels):
        trials = rng.multinomial(size // 2, splits(day, advice), 2)
        won = rng.binomial(trials, np.add.outer(halves, leads)).sum(0)
        rows += [(arm, 1, won[arm], day) for arm in range(count)]
        rows += [(arm, 0, trials[:, arm].sum() - won[arm], day) for arm in range(count)]
        arms, values, counts, places = np.array(rows).T
        rewards = Rewards(arms, 1.0 * values, counts, count)
        periods = within.Periods(list(map(str, range(day + 1))), rewards, places, day + 1)
        advice = within.advice_on_periods(periods, names, question, 0, size, procedure.allowed, [])
        if advice.stop:
            return day + 1, advice.answer
    return math.inf, None


FALLING = np.linspace(0.6, 0.1, 40).reshape(20, 2)


def flattering(day, advice):
    """The second arm has the traffic while the level is high."""
    return [0.15, 0.85] if day < 10 else [0.85, 0.15]


@pytest.mark.parametrize(
    "runs",
    [pytest.param(60, marks=pytest.mark.slow), pytest.param(1000, marks=pytest.mark.long)],
)
def test_under_strong_drift_it_errs_at_most_delta_and_finds_the_better_arm(runs):
    tied = [first_stop(x, [0.01001, 0], FALLING, flattering, jb.Best(0.01)) for x in range(runs)]
    clear = [first_stop(x, [0.05, 0], FALLING, flattering, jb.Best(0.01)) for x in range(runs)]
    wrong, right = sum(x == 1 for _, x in tied), sum(x == 0 for _, x in clear)
    print(f"of {runs}: {wrong} wrong on the boundary, and {right} right with a lead of 0.05")
    assert wrong <= stats.binom.isf(1e-3, runs, DELTA) and right >= 0.95 * runs


@pytest.mark.long
@pytest.mark.parametrize(
    "shares", [None, [0.5, 0.5], [0.9, 0.1]], ids=["advised", "even", "uneven"]
)
def test_what_pairing_costs_without_drift(shares):
    rates = np.array([0.10, 0.12] if shares else [0.10, 0.12, 0.08, 0.07, 0.05])
    goal, flat, runs = jb.Best(0.005), np.zeros((400, 2)), 200

    def splits(day, advice):
        return shares or (advice.weights if advice else np.full(5, 0.2))

    def unpaired(seed):
        rng, (pulls, won), advice = np.random.default_rng(seed), np.zeros((2, len(rates))), None
        for day in itertools.count():
            trials = rng.multinomial(1000, splits(day, advice))
            pulls, won = pulls + trials, won + rng.binomial(trials, rates)
            advice = jb.advise(jb.Bernoulli(), pulls, won, goal, delta=DELTA, batch=1000)
            if advice.stop:
                return day + 1

    ours = [first_stop(seed, rates, flat, splits, goal, 1000)[0] for seed in range(runs)]
    theirs = list(map(unpaired, range(runs)))
    print(
        *(f"{np.mean(x):.1f} +- {stats.sem(x):.1f} days" for x in (ours, theirs)), sep=" against "
    )
    assert np.mean(ours) < 1.3 * np.mean(theirs)


@pytest.mark.long
def test_what_pairing_costs_with_bounds_far_wider_than_the_spread(invoke):
    rng, size = np.random.default_rng(0), 400_000
    log = pd.DataFrame({"day": np.arange(size) // 20_000, "arm": rng.integers(2, size=size)})
    log["won"] = rng.exponential(20 + 2 * log.arm).clip(max=500).round(2)
    line, text = f"advise f {WON} --bounds 0 500", log.to_csv(index=False)
    ours, theirs = (
        invoke(f"{line} {options}", f=text)["evidence"]
        for options in (f"{BY_DAY} --whole-periods", "--json")
    )
    print(f"ln e of {ours:.0f} against {theirs:.0f}")
    assert ours > theirs / 2
