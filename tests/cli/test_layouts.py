"""One reader serves logs and tables, in every form that people save them in."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from result_files import counted, failed, in_chunks, lines, read, save

pytestmark = pytest.mark.usefixtures("in_a_folder")

AMOUNTS = {"NA": (2, 3.75), "007": (1, -0.5)}
LAYOUTS = {
    "log": ("arm,y / NA,1.5 / 007,-0.5 / NA,2.25", "--reward-column y --std 9"),
    "counts": ("arm,trials,total / NA,2,3.75 / 007,1,-0.5", "--std 9"),
    "summary": ("arm,n,mean / NA,2,1.8750 / 007,1,-0.5", "--std 9"),
}
WON = "--reward-column won"


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", data)
    return buffer.getvalue()


def typed(text, writer, **options):
    frame = pd.read_csv(io.StringIO(text), dtype={"arm": str}, keep_default_na=False)
    getattr(frame, writer)(buffer := io.BytesIO(), index=False, **options)
    return buffer.getvalue()


def german(text):
    return text.replace(",", ";").replace(".", ",")


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}
FORMS = {
    "semicolons.csv": lambda text: text.replace(",", ";"),
    "tabs.csv": lambda text: text.replace(",", "\t"),
    "commas.csv": german,
    "title.csv": lambda text: "Week 3, results; arm\n\n" + text,
    "comments.csv": lambda text: f"# of arm,y,n,mean,trials\n{text}# a, b, c, d\n#end\n,,,,,\n",
    "numpy.csv": lambda text: "# " + text,
    "declared.csv": lambda text: "sep=|\r\n" + text.replace(",", "|"),
    "book.xlsx": lambda text: typed(text, "to_excel", startrow=2, startcol=1),
    "frame.parquet": lambda text: typed(text, "to_parquet"),
} | {f"a.csv.{end}": lambda text, pack=pack: pack(text.encode()) for end, pack in PACKERS.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FORMS)
def test_every_form_serves_every_layout(name, layout):
    text, options = LAYOUTS[layout]
    assert counted(read(f"{name} {options}", **{name: FORMS[name](lines(text))})) == AMOUNTS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_named_separator_and_a_pipe(layout):
    (text, options), (out, into) = LAYOUTS[layout], os.pipe()
    os.write(into, lines(text).replace(",", ":").encode())
    os.close(into)
    assert counted(read(f"/dev/fd/{out} --separator : {options}")) == AMOUNTS
    os.close(out)


@pytest.mark.parametrize("layout", ["log", "counts"])
@pytest.mark.parametrize("name", [x for x in FORMS if not x.endswith(".csv")])
def test_a_damaged_file_gives_one_line(invoke, name, layout):
    text, options = LAYOUTS[layout]
    whole = FORMS[name](lines(text))
    for content in whole[: len(whole) // 2], lines(text):
        assert f"{name}: cannot be read (" in invoke(f"advise {name} {options}", **{name: content})


@pytest.mark.parametrize(
    ("name", "module"), [("book.xlsx", "openpyxl"), ("frame.parquet", "pyarrow")]
)
def test_a_missing_extra_is_named(invoke, monkeypatch, name, module):
    save({name: FORMS[name](lines(LAYOUTS["counts"][0]))})
    monkeypatch.setitem(sys.modules, module, None)
    assert "needs the extra 'files'" in invoke(f"advise {name}")


def test_workbooks_lose_no_sheet_and_keep_their_numbers(invoke):
    with pd.ExcelWriter("a.xlsx") as book:
        for name, y in ("May", 1.125), ("June", 2), ("July", "#DIV/0!"):
            pd.DataFrame({"arm": ["a"], "y": [y]}).to_excel(book, sheet_name=name)
    line = "a.xlsx --reward-column y --std 1"
    assert "--sheet among 'May', 'June', 'July'" in invoke(f"advise {line}")
    assert "row 2: y '#ERROR!' is not a number" in invoke(f"advise {line} --sheet July")
    for mark in "", "--decimal ,", "--decimal .":
        assert counted(read(f"{line} --sheet May {mark}")) == {"a": (1, 1.125)}


@pytest.mark.parametrize("chunk", [1, 1000])
@pytest.mark.parametrize("mark", ",;\t")
@pytest.mark.parametrize(
    "text",
    [
        'arm,won,note / a,1,"big / b,1,ok / b,1,ok / a,0,small" / b,0,ok',
        'arm,won,note / a,yes,"big / b,no,small" / b,no,ok',
        'note,arm,won / "big,a,yes / ok,b,no / small",a,no / ok,b,no',
        'arm,note,won / "a,big,1 / b,small,1" / b,ok,0 / a,ok,1',
        'arm,won,note,tag / a,1,"big / b,1,ok / a,0,small" / b,0,ok',
        'arm,won,note / a,1,"big, red / b,1 / a,0,small" / b,0,ok',
    ],
)
def test_two_stray_quotes_drop_no_row(invoke, monkeypatch, text, mark, chunk):
    in_chunks(monkeypatch, chunk)
    error = invoke(f"advise a {WON}", a=lines(text).replace(",", mark))
    assert "row 2" in error and "spans several rows" in error


@pytest.mark.parametrize("chunk", [1, 30, 1000])
def test_prose_may_span_lines_and_chunks(invoke, monkeypatch, chunk):
    in_chunks(monkeypatch, chunk)
    prose = '"Steps:\n# One\n1, 2, 3, 4\nWell, yes, ""so""\n\nbye"'
    log = "arm,won,answer\n" + f"a,1,{prose}\nb,0,{prose}\n" * 3
    assert counted(read(f"a {WON}", a=log)) == {"a": (3, 3), "b": (3, 0)}
    assert "row 8: won '2'" in invoke(f"advise a {WON}", a=log + "a,2,x")
    assert "row 8: has more cells" in invoke(f"advise a {WON}", a=log + "a,1,500,")
    assert "row 8: a quotation mark" in invoke(f"advise a {WON}", a=log + 'a,1,"x\nb,1,y\n')


@pytest.mark.parametrize("step", [1, -1])
def test_the_decimal_mark_is_judged_over_all_the_input(invoke, monkeypatch, step):
    in_chunks(monkeypatch, 1)
    doubt, log = "'1.250' is ambiguous", "--reward-column y --std 9"
    summary = lines("arm;n;mean;std / a;50;1.250;80,5 / b;50;990;75,5")
    assert doubt in invoke("advise a", a=summary)
    assert counted(read("a --decimal ,")) == {"a": (50, 62_500), "b": (50, 49_500)}
    assert doubt in invoke("advise a", a=summary.replace(",5", "")), "semicolons suggest commas"
    assert counted(read("a", a=summary.replace(",", ".")))["a"] == (50, 62.5)
    rows = ["a\t1.250", *["b\t990"] * 9, "b\t80,5"][::step]
    assert doubt in invoke(f"advise a {log}", a="\n".join(["arm\ty", *rows]))
    save({"a": "arm,y\na,1.250", "b": "arm,y,t\nb,990,x", "c": "arm;y;kg\nb;990;80,5"})
    assert counted(read(f"a b {log}"))["a"] == (1, 1.25)
    assert doubt in invoke(f"advise {' '.join('ac'[::step])} {log}")
    assert counted(read(f"a {log}", a="arm;y\na;1,250\na;0,5")) == {"a": (2, 1.75)}


@pytest.mark.parametrize(
    "text",
    [
        "dish,id,1,2,3 / soup,7,5,10,40 / stew,8,40,10,5",
        "1,2,3,Dish / 5,10,40,soup / 40,10,5,stew",
        "name,dish,1,2,3 / x,soup,5,10,40 / y,stew,40,10,5",
    ],
)
def test_ratings_are_named_by_the_arm_column(invoke, text):
    for title in "dish", "answer":
        content = re.sub("(?i)dish", title, lines(text))
        experiment = read(f"--ratings a --arm-column {title}", a=content)
        assert counted(experiment) == {"soup": (55, 145), "stew": (55, 75)}
    assert "has no column 'meal'" in invoke("advise --ratings a --arm-column meal", a=content)


def test_features_are_named_by_the_arm_column():
    files = {"a": "dose,trials,total\n20,5,1\n10,7,2", "b": "x,dose\n1,10\n2,20"}
    experiment = read("a --arms b --std 1 --arm-column dose", **files)
    assert counted(experiment) == {"10": (7, 2), "20": (5, 1)} and experiment.features == ["x"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("day,arm,trials,successes / mon,a,2,1 / tue,a,, / wed,a,0, / tue,c,NA,NA", ""),
        ("arm,n,mean,sd / a,2,0.5,1 / a,,, / a,0,, / c,0,NaN,", ""),
        ("arm,trials,total,sd / a,2,1,3 / a,,, / a,0,, / c,0,,3", ""),
        ("arm,won / a,1 / a, / a,0 / a,NA / c,", WON),
        ("arm,won,n / a,1,1 / a,,2 / a,0,1 / c,,1", f"{WON} --count-column n"),
        ("arm,won / a,good / a, / a,poor / a,null / c,", f"{WON} --success good"),
    ],
)
def test_rows_with_no_outcome_are_left_out_and_counted(text, options):
    experiment = read(f"a {options}", a=lines(text))
    assert counted(experiment) == {"a": (2, 1), "c": (0, 0)} and not failed(experiment)
    assert "left out: 2 of 'a', 1 of 'c'." in experiment.doubts[0].note


def test_an_empty_cell_that_may_be_a_zero_decides_nothing(invoke):
    assert "may stand for one" in failed(read(f"a {WON}", a=lines("arm,won / a,1 / a, / b,1")))
    assert "row 2: successes is missing" in invoke("advise a", a="arm,trials,successes\na,50,")


def test_outcomes_in_words(invoke):
    log = lines("arm,won / a,good / a,Poor / b,GOOD / b,good")
    assert "--success WORD" in invoke(f"advise a {WON}", a=log)
    assert counted(read(f"a {WON} --success Good")) == {"a": (2, 1), "b": (2, 2)}
    assert "row 3: won 'Poor' is neither a --success" in invoke(f"advise a {WON} --success god")
    assert "row 6: won 'fair' is neither" in invoke(
        f"advise a {WON} --success good", a=log + "a,fair"
    )
    for words, won in ("--success fair", 2), ("--failure fair --failure poor", 1):
        assert counted(read(f"a {WON} --success good {words}"))["a"] == (3, won)
    assert "no outcome 'god'" in invoke(f"advise a {WON} --success god", a="arm,won\na,good")


def test_a_column_or_a_file_for_each_arm(invoke):
    expected = {"a": (3, 2), "b.2": (2, 1)}
    assert "--column-per-arm" in invoke("advise w", w=lines("item,a,b.2 / 1,1,0 / 2,1,1 / 3,0,"))
    assert counted(read("w --column-per-arm a b.2")) == expected
    save({"a.csv": "won\n1\n1\n0", "b.2.csv.gz": gzip.compress(b"won\n0\n1")})
    assert "--file-per-arm" in invoke(f"advise a.csv b.2.csv.gz {WON}")
    assert counted(read(f"a.csv b.2.csv.gz {WON} --file-per-arm")) == expected
    save({"a.csv": "trials,successes\n3,2", "b.2.csv": "successes;trials\n1;2"})
    assert "--file-per-arm" in invoke("advise a.csv b.2.csv")
    assert counted(read("a.csv b.2.csv --file-per-arm")) == expected


@pytest.mark.parametrize("chunk", [500, 10**6])
def test_a_large_log_adds_up_as_pandas_does(monkeypatch, chunk):
    in_chunks(monkeypatch, chunk * 40)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"arm": rng.choice(list("pqr"), 20_000), "y": rng.normal(size=20_000)})
    frame["y"] = frame.y.round(1 if chunk == 500 else 9)
    experiment = read("a --reward-column y --family gaussian", a=frame.to_csv())
    by_arm = frame.groupby("arm").y.agg(["count", "sum", "var"]).loc[experiment.counts.names]
    np.testing.assert_allclose(experiment.counts[1:3], by_arm[["count", "sum"]].T, rtol=1e-10)
    np.testing.assert_allclose(experiment.tally[0], by_arm["var"] * (by_arm["count"] - 1))


def test_words_that_are_no_failure(invoke):
    line = f"advise a {WON} --success 1"
    assert "row 3: won 'pending'" in invoke(line, a=lines("arm,won / a,1 / b,pending"))
    assert counted(read(line[7:], a=lines("arm,won / a,1 / a,1.0 / a,0"))) == {"a": (3, 2)}
    assert "row 3: arm 'arm' repeats the header" in invoke(line, a="arm,won\na,1\n" * 2)


def test_data_may_start_like_a_comment():
    log = 'text,arm,won / # Task: add,a,1 / # the "new" page / ## Sum,a,0 / # a remark,, / #1,a,1'
    assert counted(read(f"a {WON}", a=lines(log))) == {"a": (3, 2)}


def test_only_numbers_that_are_read_vouch_for_a_decimal_point(invoke):
    table = lines("version;arm;n;mean;std / 2.1;a;50;1.250;80 / 2.1;b;50;990;75")
    for start in "advise", "allocate --means":
        assert "'1.250' is ambiguous" in invoke(f"{start} a", a=table)


def test_names_stay_text_in_later_chunks(monkeypatch):
    in_chunks(monkeypatch, 10_000)
    found = counted(read(f"a {WON}", a="arm,won\n" + "007,1\n1.50,0\n" * 3000))
    assert found == {"007": (3000, 3000), "1.50": (3000, 0)}
