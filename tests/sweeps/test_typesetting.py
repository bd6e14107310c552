import math

import pandas
import pytest

import jaxbandits as jb

ROW = {"algorithm": "a", "delta": 0.01, "instances": 20, "runs": 2000}
ROW |= {"mean": 12345.6, "standard_error": 234.5, "median": 99.0, "error_rate": 0.0015}
ROW |= {"cut_off": 0, "ratio": 1.6789, "ratio_standard_error": 0.0996}


def cells(columns=None, **changes):
    text = jb.sweeps.latex(pandas.DataFrame([ROW | changes]), columns=columns)
    return text.splitlines()[4].removesuffix(r" \\").split(" & ")


def test_a_whole_table():
    rows = [ROW, ROW | {"algorithm": "LεBAI", "delta": 1e-5, "cut_off": 1200, "ratio": math.nan}]
    assert jb.sweeps.latex(pandas.DataFrame(rows)).splitlines() == [
        r"\begin{tabular}{llrrrr}",
        r"\toprule",
        r"algorithm & $\delta$ & mean & ratio & error rate & cut off \\",
        r"\midrule",
        r"a & $0.01$ & $12{,}350 \pm 230$ & $1.68 \pm 0.10$ & $0.00150$ & $0$ \\",
        r"L$\varepsilon$BAI & $10^{-5}$ & $\geq 12{,}350 \pm 230$ & -- & $0.00150$ & $1{,}200$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("name", "typeset"),
    [
        ("top_two & 5% #1", r"top\_two \& 5\% \#1"),
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("$x^2$ ~", r"\$x\textasciicircum{}2\$ \textasciitilde{}"),
        ("[1pt]*", "{[}1pt]{*}"),
        ("a<b|c", r"a\textless{}b\textbar{}c"),
        ("a---b\n\nc", "a-{}-{}-b  c"),
        ("007", "007"),
        ("δ≤√t", r"$\delta$$\leq$$\surd$t"),
    ],
)
def test_names_stay_text(name, typeset):
    assert cells(algorithm=name)[0] == typeset


@pytest.mark.parametrize(
    ("mean", "error", "typeset"),
    [
        (999.7, math.nan, "$1{,}000$"),
        (2.5e-7, 0.0, r"$2.50 \times 10^{-7}$"),
        (-0.001, 1.23, r"$0.0 \pm 1.2$"),
        (math.inf, math.nan, r"$\infty$"),
    ],
)
def test_numbers_keep_the_digits_that_they_have(mean, error, typeset):
    assert cells(["mean"], mean=mean, standard_error=error) == [typeset]


def test_a_comparison_has_one_precision_and_no_claim_about_cut_off_runs():
    row = {"algorithm": "a", "runs": 9, "difference": -0.5201, "standard_error": 0.1196}
    row |= {"low": -0.7705, "high": -0.2, "ratio": 0.9, "cut_off": 2}
    line = jb.sweeps.latex(pandas.DataFrame([row])).splitlines()[4]
    assert line == r"a & $-0.52 \pm 0.12$ & $-0.77$ & $-0.20$ & $0.900$ & $2$ \\"


def test_a_quantile_of_runs_that_were_cut_off_is_marked_as_a_mean_is():
    assert cells(["median", "error_rate"], cut_off=1200) == [r"$\geq 99.0$", "$0.00150$"]


def test_columns_are_chosen_by_name():
    assert cells(["median", "algorithm"]) == ["$99.0$", "a"]
    with pytest.raises(ValueError, match="nearest is 'median'"):
        cells(["medain"])
    with pytest.raises(ValueError, match="with columns="):
        jb.sweeps.latex(pandas.DataFrame([ROW])[["algorithm", "mean"]])


def test_eight_algorithms_on_six_instances_go_across_in_bands():
    rows = [
        ROW
        | {
            "algorithm": f"algorithm {a}",
            "instance": f"instance {i}",
            "mean": 1e4 + 1e3 * i + 100 * a,
        }
        for a in range(8)
        for i in range(6)
    ]
    table = pandas.DataFrame(rows)
    table = table[["instance", *table.columns.drop("instance")]]
    lines = [
        x.removesuffix(r" \\").split(" & ")
        for x in jb.sweeps.latex(table).splitlines()
        if r"\\" in x
    ]
    assert len(lines) <= 40 and max(map(len, lines)) == 4 and r"$\delta$: $0.01$" in lines[-1][0]
    assert lines[10] == ["algorithm", "instance 3", "instance 4", "instance 5"]
    assert lines[13][::2] == ["algorithm 2", r"$14{,}200 \pm 230$"]
    with pytest.raises(ValueError, match="the same labels"):
        jb.sweeps.latex(pandas.concat([table, table]))
    with pytest.raises(ValueError, match="nearest is 'instance'"):
        jb.sweeps.latex(table, across="instances")
