"""`advise --item-column`: its files, and the loop through a harness."""

import csv
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from result_files import in_chunks, lines, save
from score_tables import benchmark

import jaxbandits as jb
from jaxbandits.advice.paired.items import advise_items

pytestmark = [pytest.mark.shares("paired"), pytest.mark.usefixtures("in_a_folder")]

LOG = "--item-column question --arm-column model --reward-column correct"
HEAD = "question,model,correct / "
TABLE = pd.DataFrame(benchmark(4, 400), list("abcd"), [f"q{i}" for i in range(400)])
TABLE = TABLE.rename_axis(index="model", columns="question")
ITEMS = TABLE.columns.to_frame().to_csv(index=False)


def as_log(frame):
    return frame.stack().dropna().rename("correct").reset_index()


def by_arm(result, field):
    return dict(zip(result["arms"], result[field], strict=True))


def cells(result):
    return [(pull["arm"], pull["item"]) for pull in result["next"]]


def test_a_harness_loop_stops_with_the_best_and_names_stay_text(invoke):
    arms = ["=best", '# b, "two"', "-c", "NA"]
    odd = ["=1+1", "@x", "+a", "-1", "007", "7", "NA", "# a", "a;b", "two\nlines", "é", "total"]
    table = TABLE.set_axis(arms).set_axis([*odd, *TABLE.columns[len(odd) :]], axis=1)
    listed = pd.DataFrame({"question": table.columns}).to_csv(index=False, quoting=csv.QUOTE_ALL)
    start = pd.DataFrame({"question": "q99", "model": arms, "correct": table["q99"]})
    save({"items": listed, "log": start.to_csv(index=False, quoting=csv.QUOTE_ALL)})
    line, seen = f"advise log {LOG} --items items --next next.csv --batch 400 --json", set()
    while not (result := invoke(line))["stop"]:
        asked = pd.read_csv("next.csv", dtype=str, keep_default_na=False)
        assert len(asked) == len(result["next"]) > 0
        seen |= {*asked.question, *asked.model}
        asked["correct"] = [table.at[cell] for cell in cells(result)]
        asked.to_csv("log", mode="a", header=False, index=False)
    assert result["answer"] == "=best" and result["arms"] == arms and result["certain"]
    assert {name for name in seen if name[0] in "=+-@"} == {"-1"} and "'=1+1" in seen
    assert Path("next.csv").read_text().count("\n") == 1


def test_it_starts_from_a_header_and_stops_early_in_the_seeded_order(invoke):
    save({"items": ITEMS, "log": "question,model,correct\n"})
    line = f"advise log {LOG} --items items --order seeded --epsilon 0.02 --next next.csv"
    assert "name the arms with --arm-names" in invoke(line)
    line += " --arm-names a b c d --batch 100"
    while "decision: keep going" in (printed := invoke(line)):
        asked = pd.read_csv("next.csv")
        asked["correct"] = [
            TABLE.at[cell] for cell in zip(asked.model, asked.question, strict=True)
        ]
        asked.to_csv("log", mode="a", header=False, index=False)
    assert "answer: a\n" in printed and len(pd.read_csv("log")) < TABLE.size / 2
    assert "'d' is not among --arm-names" in invoke(line.replace(" d ", " "))


@pytest.mark.parametrize("order", ["seeded", "listed", "sampled", "population"])
def test_layouts_and_orders_of_rows_agree_with_python(invoke, monkeypatch, order):
    in_chunks(monkeypatch, 3000)
    close = 0 * TABLE + benchmark(4, 400, rates=np.full(4, 0.7))
    partial = close.where(np.random.default_rng(0).random(TABLE.shape) < 0.95)
    expected = advise_items(partial, jb.Best(), delta=0.05, items=400, order=order, seed=3)
    log = as_log(partial)
    save({"items": ITEMS, "wide": partial.T.to_csv(), "log": log.to_csv(index=False)})
    save({"mixed": log.sample(frac=1, random_state=0).to_csv(index=False)})
    save({f"{arm}.csv": own.drop(columns="model").to_csv() for arm, own in log.groupby("model")})
    wide = "wide --item-column question"
    layouts = [f"log {LOG}", f"mixed {LOG}", wide, f"{wide} --column-per-arm d c b a"]
    layouts += [f"a.csv b.csv c.csv d.csv {LOG} --file-per-arm"] * (order != "sampled")
    for layout in layouts:
        result = invoke(f"advise {layout} --items items --order {order} --seed 3 --json")
        assert result["evidence"] == pytest.approx(expected.evidence) != 0
        assert cells(result) == expected.next_cells and result["answer"] == expected.answer
        assert by_arm(result, "means") == pytest.approx(partial.mean(axis=1).to_dict())


def test_the_first_items_of_a_benchmark_never_stop_it_by_default(invoke):
    log = lines(HEAD + " / ".join(f"{i},a,1 / {i},b,0" for i in range(50)))
    printed = invoke(f"advise log {LOG}", log=log)
    assert "keep going" in printed and "needs the list of all items" in printed
    save({"items": lines("question / " + " / ".join(map(str, range(200))))})
    printed = invoke(f"advise log {LOG} --items items")
    assert "keep going" in printed and "only certainty" in printed and "100 of 400" in printed
    assert "beyond a gap" in invoke(f"advise log {LOG} --items items --order seeded")
    assert "evidence: certain" in invoke(f"advise log {LOG} --items log")
    assert "decision: stop" in invoke(f"advise log {LOG} --order population")


def test_a_sample_is_the_first_file(invoke):
    sample = as_log(TABLE.sample(40, axis=1, random_state=0)).to_csv(index=False)
    save({"items": ITEMS, "first": sample})
    options = f"{LOG} --items items --order sampled --batch 80 --json"
    asked = cells(invoke(f"advise first {options}"))
    later = "".join(f"{arm},{item},{TABLE.at[arm, item]}\n" for arm, item in asked)
    result = invoke(f"advise first later {options}", later="model,question,correct\n" + later)
    assert sum(result["answered"]) == 240 and result["unused"] == 0
    assert "Keep the sample as it was" in invoke(f"advise first {options}", first=sample + later)


def test_pending_rows_and_files_are_not_asked_for_again(invoke):
    save({"items": ITEMS, "log": lines(HEAD + "q0,a,1 / q0,b,0"), "wide": "question,a,b\nq0,1,0"})
    options = "--arm-column model --items items --order seeded --json --batch"
    both = cells(invoke(f"advise log {LOG} {options} 20"))
    invoke(f"advise log {LOG} {options} 10 --next one.csv")
    for given in f"log one.csv {LOG}", "wide --item-column question --pending one.csv":
        result = invoke(f"advise {given} {options} 10")
        assert cells(result) == both[10:] and result["pending"] == [5, 5]
    # Once its score is in, an empty row no longer waits.
    done = lines(HEAD + "{1},{0},1".format(*both[0]))
    assert invoke(f"advise log one.csv done {LOG} {options} 9", done=done)["pending"] == [4, 5]
    waiting = lines(HEAD + "1,a,1 / 1,b,")
    assert "Wait for the pending scores" in invoke(
        f"advise w {LOG} --items w", w=waiting.replace("a,1", "a,0.5")
    )


def test_epochs_count_as_one_score_once_all_are_in(invoke):
    rows = "1,a,1 / 1,a,0 / 2,a,1 / 2,a,1 / 3,a,0 / 1,b,1 / 2,b,0 / 3,b,0"
    line = f"advise log {LOG} --items log --json"
    result = invoke(line, log=lines(HEAD + rows))
    assert result["answered"] == [2, 3] and result["pending"] == [1, 0]
    assert result["means"] == pytest.approx([0.75, 1 / 3])
    assert invoke(f"{line} --epochs 1")["means"] == pytest.approx([0.5, 1 / 3])
    assert invoke(f"{line} --epochs 2")["answered"] == [2, 0]
    assert invoke(line, log=lines(HEAD + rows + " / 1,b,1 / 2,b,"))["pending"] == [1, 1]
    once = as_log(TABLE.iloc[:, :60])
    one, five = (
        invoke(
            f"advise log {LOG} --order population --json",
            log=pd.concat([once] * n).to_csv(index=False),
        )
        for n in (1, 5)
    )
    assert one["evidence"] == pytest.approx(five["evidence"])


def test_goals_bounds_and_costs(invoke):
    save({"wide": (1 + 9 * TABLE.T).to_csv()})
    line = "advise wide --item-column question --items wide --bounds 1 10"
    assert invoke(f"{line} --lowest --json")["answer"] == "d"
    result = invoke(f"{line} --top 2 --json")
    assert (result["answer"], result["answer_index"]) == (["a", "b"], [0, 1])
    assert result["threshold"] == pytest.approx(math.log(80))
    assert invoke(f"{line} --control c --json")["answer"] == ["a", "b"]
    assert "at a cost of 4,000" in invoke(f"{line} --costs d=4 c=3 b=2 a=1")


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("1,a,1 / 1,b,7", "", "row 3: correct '7' is outside the bounds 0 and 1"),
        ("1,a,1 / ,b,1", "", "row 3: question is missing"),
        ("q1,a,1 / Q1,b,1", "--items items", "row 3: question 'Q1' is not in the list items"),
        ("q1,a,1 / q1,b,1", "--items twice", "twice, row 4: question 'q1' is repeated"),
        ("q1,a,1 / q1,b,1", "--items bare", "bare: has no header with a column 'question'"),
        ("q1,a,1 / q1,b,1", "--items hashed", "'#2' may be a comment"),
        ("q1,a,1 / q1,b,1", "--items fenced", "row 4: question '```' is not an item"),
        ("1,a,1 / 1,b,1", "--order seeded", "needs --items FILE"),
        ("1,a,1 / 1,b,1", "--next log", "would overwrite"),
        ("1,a,1 / 1,b,1", "--next next.xlsx", "plain CSV"),
        ("1,a,1 / 1,b,1", "--above 0.5", "two at a time"),
        ("1,a,1 / 1,b,1", "--family gaussian", "does not go with --family"),
        ("1,a,1 / 1,b,1", "--threshold glr", "does not go with --threshold glr"),
        ("1,a,1 / 1,b,1", "--arm-names a b A", "repeats a name"),
        ("1,a,1 / 1,b,1", "--epochs 0", "--epochs must be between"),
        ("1,a,1 / 2,a,1", "", "nothing to compare"),
    ],
)
def test_mistakes_are_named(invoke, rows, options, message):
    save({"items": ITEMS, "twice": lines("question / q1 / q2 / q1"), "bare": lines("q1 / q2")})
    save({"hashed": lines("question / q1 / #2"), "fenced": lines("``` / question / q1 / ```")})
    assert message in invoke(f"advise log {LOG} {options}", log=lines(HEAD + rows))


def test_metrics_and_summaries_are_not_taken_for_epochs_and_items(invoke):
    rows = (f"{i},{arm},1,right / {i},{arm},0,toxic" for i in range(9) for arm in "ab")
    log = lines("question,model,correct,metric / " + " / ".join(rows))
    assert "different metrics" in invoke(f"advise log {LOG}", log=log)
    assert invoke(f"advise log {LOG} --where metric=right --json")["means"] == [1, 1]
    wide = lines("question,a,b / 1,1,0 / 2,0,0 / mean,0.5,0")
    assert "looks like a sum" in invoke("advise wide --item-column question", wide=wide)
    wide = lines("question,topic,a,b,Remarks / 1,law,1,,checked / 2,art,0,,")
    assert "give --ignore-column" in invoke("advise wide --item-column question", wide=wide)
    result = invoke("advise wide --item-column question --ignore-column topic --json")
    assert by_arm(result, "answered") == {"a": 2, "b": 0}
    assert "give --reward-column" in invoke("advise log --item-column question --arm-column model")
    assert "goes with --item-column" in invoke("advise log --reward-column correct --next n")
