"""No stop on a file that contradicts the model, and no alarm on a sound one."""

import numpy as np
import pandas as pd
import pytest
from result_files import counted, failed, in_chunks, lines, read, save
from scipy import stats

pytestmark = [pytest.mark.shares("advice"), pytest.mark.usefixtures("in_a_folder")]

WON = "--reward-column won"
# b is better on both days, and a overall.
SIMPSON = [(0, "a", 900, 450), (0, "b", 100, 55), (1, "a", 100, 10), (1, "b", 900, 135)]
STEADY = [(0, "a", 900, 450), (0, "b", 900, 540), (1, "a", 500, 50), (1, "b", 500, 90)]
PEOPLE = "u1,a,1 / u2,a,1 / u3,a,0 / u4,b,1 / u5,b,0 / u6,b,0"
METRICS = (
    "a,bought,0 / a,bounced,1 / b,bought,1 / b,bounced,0 / "
    "a,bought,0 / a,bounced,1 / b,bought,0 / b,bounced,0"
)
TIMES = {
    "date": lambda day, _: f"2026-05-0{4 + day}",
    "Day of week": lambda day, _: ("Mo", "Di")[day],
    "week_no": lambda day, _: 18 + day,
    "createdAt": lambda day, i: f"2026-05-0{4 + day}T{i // 60:02}:{i % 60:02}:07+02:00",
    "time": lambda day, i: 1_777_852_800 + 86_400 * day + i,
    "exposure_time": lambda day, i: 1_777_852_800_000 + 86_400_000 * day + i,
    "u": lambda day, _: 20260504 + day,
    "v": lambda day, _: ("May", "June")[day],
    "x": lambda day, i: f"5/{4 + day}/2026 {1 + i // 100}:{i % 60:02} PM",
    "y": lambda day, _: f"{4 + day:02}.05.2026",
    "z": lambda day, _: ("Mon", "Tue")[day],
    "w": lambda day, _: f"{4 + day} May 2026",
}


def as_table(rows, title="date"):
    body = "".join(f"{TIMES[title](day, 0)},{arm},{n},{won}\n" for day, arm, n, won in rows)
    return f"{title},arm,trials,successes\n{body}"


def as_log(rows, title="date"):
    rng, body = np.random.default_rng(0), []
    for day, arm, n, won in rows:
        times = rng.integers(1000, size=n)
        body += [f"{TIMES[title](day, t)},{arm},{int(i < won)}\n" for i, t in enumerate(times)]
    return f"{title},arm,won\n" + "".join(body)


def repeated(header, text, times=100):
    return lines(header) + lines(text) * times


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (as_table(SIMPSON), ""),
        (as_log(SIMPSON), WON),
        (repeated("user,arm,won", PEOPLE), WON),
        ("arm,trials,successes\na,10000,1500\nb,8000,800", "--planned-split even"),
    ],
    ids=["table", "log", "units", "split"],
)
def test_a_failed_check_decides_nothing(invoke, content, options):
    result = invoke(f"advise a {options} --json", a=content)
    assert result["evidence"] > result["threshold"] and not result["stop"] and not result["proven"]
    assert "decision: none" in invoke(f"advise a {options}")


@pytest.mark.parametrize(("content", "options"), [(as_table, ""), (as_log, WON)])
def test_drift_under_a_steady_split_keeps_its_proven_stop(invoke, content, options):
    result = invoke(f"advise a {options} --json", a=content(STEADY))
    assert result["stop"] and result["proven"] and result["answer"] == "b"
    assert "under a steady split" in result["notes"][0]


@pytest.mark.parametrize(
    ("start", "content"),
    [
        ("allocate --means a", as_table),
        ("plan --batch 9 --deadline 2 --means a", as_table),
        ("plan --batch 9 --deadline 2 --means a --bounds 0 1", as_table),
        (f"plan --batch 9 --deadline 2 --means a {WON}", as_log),
    ],
)
def test_results_that_fail_a_check_are_no_guess_at_the_truth(invoke, start, content):
    assert "drift over date while the split changes" in invoke(start, a=content(SIMPSON))


@pytest.mark.parametrize(("lead", "stops"), [(33, False), (80, True)])
@pytest.mark.parametrize("step", [1, -1])
def test_two_rows_that_may_be_running_totals_stop_only_if_those_would(invoke, lead, stops, step):
    rows = ["a,900,90", f"b,900,{90 + lead}", "a,1000,100", f"b,1000,{104 + lead}"][::step]
    save({"a": lines(COUNTS + " / ".join(rows))})
    assert invoke("advise a --rows batches --json")["stop"]
    assert invoke("advise a --rows running --json")["stop"] == stops
    result = invoke("advise a --json")
    assert result["stop"] == result["proven"] == stops and "--rows running" in result["notes"][0]


def test_summaries_and_deviations_have_their_other_reading():
    days = "arm,n,mean,sd / a,20,5.5,1 / b,25,6.5,3 / b,15,6,2 / a,10,5,1"
    ((_, latest),) = read("a", a=lines(days)).other_readings
    assert counted(latest) == {"a": (20, 110), "b": (25, 162.5)}
    np.testing.assert_allclose(latest.tally[0], [19, 24 * 9])
    few = "arm,trials,total,sd / a,{},9,0.5 / b,40,90,2"
    ((_, estimated),) = read("a", a=lines(few.format(3))).other_readings
    np.testing.assert_allclose(estimated.tally[0], [2 * 0.25, 39 * 4])
    assert not read("a", a=lines(few.format(30))).other_readings


@pytest.mark.parametrize("title", TIMES)
@pytest.mark.parametrize(
    ("content", "options"), [(as_table, ""), (as_table, "--bounds 0 1"), (as_log, WON)]
)
def test_times_are_found_by_heading_or_spelling(monkeypatch, title, content, options):
    in_chunks(monkeypatch, 9000)
    note = failed(read(f"a {options}", a=content(SIMPSON, title)))
    assert f"drift over {title} while the split changes" in note
    by_arm = sorted(STEADY, key=lambda row: row[1])
    assert not failed(read(f"a {options}", a=content(by_arm, title)))


def test_periods_from_an_option_from_files_and_from_the_order_of_rows(invoke):
    log = as_log(SIMPSON, "week_no").replace("week_no", "sprint")
    assert "over sprint" in failed(read(f"a {WON} --period-column Sprint", a=log))
    assert "has no column 'lap'" in invoke(f"advise a {WON} --period-column lap")
    save({"a": as_log(SIMPSON[:2]), "b": as_log(SIMPSON[2:])})
    assert "over the files" in failed(read(f"a b {WON} --ignore-column date"))
    table = "arm,trials,successes\n" + "".join(f"{x},{n},{won}\n" for _, x, n, won in SIMPSON)
    assert "over each arm's rows" in failed(read("a --bounds 0 1", a=table))


@pytest.mark.parametrize("options", ["", "--std 2", "--bounds 5 25"])
def test_drift_in_summaries(options):
    text = "day,arm,n,mean,sd / 1,a,{0},20,2 / 1,b,{1},21,2 / 2,a,{1},10,2 / 2,b,{0},11,2"
    assert "split changes" in failed(read(f"a {options}", a=lines(text.format(900, 100))))
    assert not failed(read(f"a {options}", a=lines(text.format(500, 500))))


def test_noise_of_each_arm_is_not_taken_for_drift():
    rng = np.random.default_rng(0)
    days = [(day, arm) for day in range(14) for arm in "ab"]

    def doubted(rates):
        rows = zip(days, rng.binomial(5000, rates), strict=True)
        body = "".join(f"{day},{arm},5000,{won}\n" for (day, arm), won in rows)
        return "overdispersion" in failed(read("a", a="day,arm,trials,successes\n" + body))

    assert all(doubted(rng.uniform(0.05, 0.15, 28)) for _ in range(20))
    shared = (np.outer(rng.uniform(0.05, 0.3, 14), [1, 1.02]).ravel() for _ in range(20))
    assert not any(map(doubted, shared))
    assert not doubted(np.c_[np.full(14, 0.1), np.linspace(0.3, 0.15, 14)].ravel())


@pytest.mark.parametrize("title", ["user", "Patient ID", "customerId", "id", "who"])
def test_repeated_units_are_named_and_can_be_counted_once(title):
    assert f"{title!r} repeats: 600 observations come from 6" in failed(
        read(f"a {WON}", a=repeated(f"{title},arm,won", PEOPLE))
    )
    assert failed(
        read(
            f"a {WON}",
            a=repeated(
                f"{title},arm,won",
                PEOPLE.replace("u", "0").replace(",a", ".0,a").replace(",b", ".0,b"),
            ),
        )
    )
    save({"a": repeated("who,arm,won", PEOPLE) + "u3,a,1\n" * 300})
    once = read(f"a {WON} --unit-column who")
    assert counted(once) == {"a": (3, 2.75), "b": (3, 1)} and not failed(once)
    assert once.problem.family.ratings == (0, 1)
    assert not failed(read(f"a {WON} --ignore-column who"))


@pytest.mark.parametrize("title", ["question", "sample_id", "Aufgabe"])
def test_epochs_of_a_question_are_repeats_and_one_epoch_is_not(title):
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product(
        [range(60), range(5), ["a", "b"]], names=[title, "epoch", "arm"]
    )
    frame = frame.to_frame(index=False)
    frame["won"] = rng.random(600) < rng.beta(0.5, 0.5, 60)[frame[title]]
    assert f"{title!r} repeats" in failed(read(f"a {WON}", a=frame.to_csv(index=False)))
    assert not failed(read(f"a {WON} --where epoch=0"))
    means = frame.groupby(["arm", title]).won.mean().groupby("arm").sum()
    np.testing.assert_allclose(read(f"a {WON} --unit-column {title}").counts.totals, means)


def test_units_in_tables_and_units_that_are_missing(invoke):
    table = lines("user,arm,trials,successes / 1,a,9,3 / 2,a,4,1 / 3,b,8,4 / 3,b,2,1")
    assert "'user' repeats" in failed(read("a", a=table))
    assert counted(read("a --unit-column user")) == {"a": (2, 1 / 3 + 1 / 4), "b": (1, 0.5)}
    assert "1 of its rows name no unit" in invoke("advise a --unit-column user", a=table + ",a,1,1")
    assert "not poisson" in invoke("advise a --unit-column user --family poisson", a=table)


def test_arms_that_share_items_are_doubted_only_if_opposed():
    first, noise = np.random.default_rng(0).random((2, 400)) < [[0.5], [0.2]]
    for second, opposed in (first ^ noise, False), (~first ^ noise, True):
        wide = pd.DataFrame({"p": first, "q": second}).to_csv(index=False)
        (doubt,) = read("a --column-per-arm p q", a=wide).doubts
        assert "share units" in doubt.note and doubt.plain == opposed


@pytest.mark.parametrize("header", ["arm,metric,value", "arm,KPI,won", "arm,what,won"])
def test_pooled_metrics_are_refused(invoke, header):
    _, title, outcome = header.split(",")
    line = f"a --reward-column {outcome}"
    error = invoke(f"advise {line}", a=repeated(header, METRICS))
    assert f"column {title!r}" in error and f"--where {title}=bought" in error
    assert counted(read(f"{line} --where {title}=bought")) == {"a": (200, 0), "b": (200, 100)}
    table = f"arm,{title},trials,successes / a,x,200,0 / a,y,200,190 / b,x,210,90 / b,y,210,9"
    for start in "advise", "allocate --means":
        assert f"--where {title}=x" in invoke(f"{start} a", a=lines(table))


def test_melted_metrics_with_some_rows_missing(invoke):
    log = repeated("arm,what,value", METRICS) + "a,bought,0\n"
    assert "different metrics" in invoke("advise a --reward-column value", a=log)


COUNTS, DAYS = "arm,trials,successes / ", "day,arm,trials,successes / "


@pytest.mark.parametrize(
    ("text", "options", "row"),
    [
        (COUNTS + "a,4000,400 / b,4000,560 / Overall,8000,960", "", 4),
        (COUNTS + "x,20,10 / a,10,4 / b,10,6", "", 2),
        (COUNTS + "a,10,4 / m,30,13 / y,10,6 / z,10,3", "", 3),
        (COUNTS + "old,900,70 / b,400,50 / c,450,52 / new,850,102", "", 5),
        (DAYS + "mon,a,1600,160 / tue,a,1400,140 / subtotal,a,3000,300 / mon,b,9,1", "", 4),
        (DAYS + "1,a,16,2 / 1,b,15,5 / 2,a,14,3 / 2,b,12,4 / x,a,30,5 / x,b,27,9", "", 6),
        (
            DAYS + "1,a,160,20 / 1,b,150,50 / 1,ab,310,70 / 2,a,140,30 / 2,b,9,4 / 2,ab,149,34",
            "",
            4,
        ),
        (DAYS + "1,a,90,9 / 2,a,80,7 / w1,a,170,16 / 3,a,85,8 / 4,a,70,9 / w2,a,155,17", "", 4),
        (DAYS + "w1,a,170,16 / 1,a,90,9 / 2,a,80,7 / w2,a,155,17 / 3,a,85,8 / 4,a,70,9", "", 2),
        (DAYS + "1,a,900,90 / x,a,2550,241 / 2,a,800,70 / 3,a,850,81 / 1,b,700,90", "", 3),
        (DAYS + "mon,a,90,9 / total,a,90,9 / mon,b,80,7", "", 3),
        (DAYS + "mon,a,1600,160 / tue,a,1400,140 / Total,a,2950,298", "", 4),
        (COUNTS + "v,1000,120 / old,1100,100 / w,900,125 / vw,1900,245", "", 5),
        ("item,a,b / 1,10,5 / 2,12,11 / mean,11,8", "--column-per-arm a b --bounds 0 99", 4),
        ("arm,trials,total / a,3,0.1 / b,4,0.2 / x,7,0.3", "--std 1", 4),
        ("arm,n,mean,sd / a,30,4.1,1 / b,60,5.3,1 / x,90,4.9,1.2", "", 4),
        ("arm,n,mean,sd / a,30,4.1,1 / b,40,5.3,1 / x,70,4.8,1.2", "--bounds 0 9", 4),
        ("arm,won,n / a,1,9 / a,0,80 / b,1,7 / b,0,85 / x,1,16 / x,0,165", "--count-column n", 6),
        ("arm,won" + " / a,1.5 / b,2.25" * 6 + " / x,22.5", "--family gaussian", 14),
        ("arm,1,2,3 / soup,5,10,40 / both,45,20,45 / stew,40,10,5", "--ratings", 3),
    ],
)
def test_a_sum_is_known_by_its_arithmetic(invoke, text, options, row):
    line = "--ratings a" if options == "--ratings" else f"a {options} {WON * ('won' in text)}"
    assert f"row {row}: looks like a sum" in invoke(f"advise {line}", a=lines(text))
    assert len(read(f"--no-sums {line}").counts.rows.arms) >= text.count("/")


def test_sums_in_several_files_and_in_allocate(invoke):
    save({"a": lines(COUNTS + "p,9,1 / q,8,2"), "b": lines(COUNTS + "p,70,9 / q,80,20 / x,150,29")})
    assert "row 4 of b: looks like a sum" in invoke("advise a b")
    assert "row 4: looks like a sum" in invoke("allocate --means b")
    means = lines("arm,n,mean / a,30,0.133 / b,60,0.417 / x,90,0.322")
    assert "row 4: looks like a sum" in invoke("allocate --means a", a=means)


@pytest.mark.parametrize(
    "text",
    [
        COUNTS + "a,4000,400 / b,4000,400",
        COUNTS + "a,4000,400 / b,0,0 / c,4000,400",
        COUNTS + "All,4000,400 / b,4000,400 / c,50,3",
        COUNTS + "a,4000,400 / b,4000,560 / c,8000,961",
        COUNTS + "x,200,0 / b,100,0 / c,100,0",
        COUNTS + "control,200,25 / b,100,11 / c,100,14",
        DAYS + "all users,a,100,10 / vip,a,100,10 / all users,b,100,13 / vip,b,100,15",
        DAYS + "1,a,1,0 / 2,a,1,1 / 3,a,2,1 / 1,b,3,1",
    ],
)
def test_a_row_that_only_resembles_a_sum_is_data(text):
    trials = pd.read_csv(save({"a": lines(text)}) or "a").trials
    assert read("a").counts.trials.sum() == trials.sum()


@pytest.mark.parametrize("shares", ["even", "1 1", "50,50", "b=0.5 a=0.5"])
def test_a_planned_split_is_held_to_the_binomial_test(shares):
    def doubted(first, second):
        table = f"arm,trials,successes\na,{first},9\nb,{second},9"
        return failed(read(f"a --planned-split {shares}", a=table))

    assert "10,000 of 18,000 trials" in doubted(10_000, 8_000) + doubted(8_000, 10_000)
    for first in range(545, 560):
        assert bool(doubted(first, 1000 - first)) == (stats.binomtest(first, 1000).pvalue < 1e-3)


def test_a_planned_split_counts_rows_with_no_outcome(invoke):
    log = "arm,won\n" + "a,0\n" * 100 + "b,0\n" * 100 + "b,\n" * 200
    assert not failed(read(f"a {WON} --planned-split b=3 a=1", a=log))
    assert failed(read(f"a {WON} --planned-split even"))
    assert failed(read(f"a {WON} --planned-split 0 1"))
    for wrong in "1", "1 -1", "0 0", "a=1", "half":
        assert "--planned-split" in invoke(f"advise a {WON} --planned-split {wrong}")


def test_a_deviation_can_rule_a_sum_out():
    table = "arm,n,mean,sd / x,100,7.1,1.0 / low,50,6.1,1.1 / high,50,8.2,0.9"
    assert len(read("a", a=lines(table)).counts.names) == 3


@pytest.mark.parametrize("content", [as_table, as_log])
@pytest.mark.parametrize("few", [0, 20, 100])
def test_arms_that_seldom_ran_side_by_side_decide_nothing(content, few):
    many = 2000 - few
    rows = [(0, "a", many, many // 7), (0, "b", few, few // 9)]
    rows += [(1, "a", few, few // 9), (1, "b", many, many // 12)]
    assert "side by side" in failed(read(f"a {WON * (content is as_log)}", a=content(rows)))


def test_several_values_in_where_leave_the_checks_on(invoke):
    both = "--where date=2026-05-04 --where date=2026-05-05"
    assert "split changes" in failed(read(f"a {WON} {both}", a=as_log(SIMPSON)))
    line = f"advise a {WON} --where event=bought --where event=bounced"
    assert "different metrics" in invoke(line, a=repeated("arm,event,won", METRICS) + "a,bought,0")


def test_late_outcomes_are_no_drift_and_overlapping_exports_are_doubted():
    late = "1,a,1000,50 / 1,b,1000,50 / 2,a,0,50 / 2,b,0,50 / 2,a,1800,90 / 2,b,200,10 / 3,a,0,90"
    assert not failed(read("a", a=lines(DAYS + late + " / 3,b,0,10")))
    save({"a": as_table(STEADY[:2]), "b": as_table(STEADY), "c": as_table(STEADY[2:])})
    assert "Row 2 of b and 1 more" in failed(read("a b")) and not failed(read("a c"))


def test_columns_that_only_sound_like_trouble():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"patient": range(2000), "arm": ["a", "b"] * 1000, "account_id": 7})
    frame["form"] = np.repeat(["mild", "grave"], 1000)
    frame["won"] = rng.random(2000) < 0.1 + 0.3 * (frame.form == "mild") + 0.3 * (frame.arm == "a")
    frame["customer"], frame["indicator"] = rng.choice(["new", "old"], 2000), frame.patient % 3 % 2
    frame["updated_at"] = np.where(frame.won, "2026-05-09", "2026-05-04")
    frame["paid_at"] = np.where(frame.patient % 5, "2026-05-04T10:00:00.123Z", "0001-01-01T00:00Z")
    assert not failed(read(f"a {WON}", a=frame.to_csv(index=False)))


def sound_log(rng, weekdays):
    """With ids, times, traits that matter, and what an arm causes. Steady rates allow any split."""
    size, count, days = int(10 ** rng.uniform(2.5, 4)), rng.integers(2, 5), rng.integers(2, 29)
    times = pd.Timestamp("2026-05-04") + pd.to_timedelta(np.sort(rng.random(size)) * days, "D")
    day = (times - times[0].normalize()).days.to_numpy()
    splits = rng.dirichlet(np.full(count, 3), 1 if weekdays else days)
    arms = (rng.random((size, 1)) > splits.cumsum(1)[day % len(splits)]).sum(1)
    countries, plans = rng.integers(3, size=(2, size))
    rates = 10 ** rng.uniform(-1.7, -0.7) * (1 + 0.1 * arms) * (1 + 0.3 * countries - 0.2 * plans)
    won = rng.random(size) < rates * (1 + weekdays * 0.4 * np.sin(2 * np.pi * day / 7))
    columns = {
        "user_id": rng.choice(10**9, size, replace=False),
        "timestamp": times.floor(rng.choice(["s", "D"])),
        "country": np.array(["DE", "FR", "US"])[countries],
        "plan": np.array(["free", "plus", "pro"])[plans],
        "campaign_id": rng.integers(5, size=size),
        "time": rng.poisson(20 + 5 * arms + 30 * won),
        "paid": won * rng.integers(5, 200, size),
    }
    return pd.DataFrame(columns | {"arm": arms, "won": won})


@pytest.mark.slow
@pytest.mark.parametrize("weekdays", [False, True])
def test_sound_logs_raise_at_most_one_alarm_in_a_hundred(weekdays):
    rng = np.random.default_rng(weekdays)
    logs = (sound_log(rng, weekdays).to_csv(index=False) for _ in range(500))
    alarms = [note for log in logs if (note := failed(read(f"a {WON}", a=log)))]
    print(f"{len(alarms)} of 500:", {note[:40] for note in alarms})
    assert len(alarms) <= 5


@pytest.mark.slow
@pytest.mark.parametrize("weekdays", [False, True])
def test_sound_tables_are_seldom_doubted_or_refused(weekdays):
    rng, alarms = np.random.default_rng(weekdays), []
    for _ in range(200):
        log = sound_log(rng, weekdays)
        table = log.groupby([log.timestamp.dt.date, "arm"]).won.agg(trials="count", successes="sum")
        try:
            alarms.append(failed(read("a --rows batches", a=table.to_csv())))
        except ValueError as error:
            alarms.append(str(error))
    print([note[:40] for note in alarms if note])
    assert np.count_nonzero(alarms) <= stats.binom.isf(1e-3, 200, 0.01)
