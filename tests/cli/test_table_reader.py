import re

import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.cli.reading import reader
from jaxbandits.cli.reading.counts import CountColumns, read_counts
from jaxbandits.cli.reading.matrices import read_matrix
from jaxbandits.cli.reading.source import Source

HEADER = "arm,trials,successes\n"
CLEAN = HEADER + "NA,1200,30\n007,50,0\nCafé,0,0\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Source(path, **options)

    return save


def as_lists(counts):
    return [list(column) for column in counts[:3]]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace(HEADER, "ARM, Trials ,Total\n"),
        CLEAN.replace("é", "e\u0301").replace("1200", "1.2e3").replace("50", "50.0"),
        "Results; week 3, 2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'day,successes,arm,trials\n1,10,"NA",200\n1,0,007,50\n"2, late",20,NA,1000\n2,0,Café,0',
    ],
)
def test_files_as_people_save_them_read_like_a_clean_one(saved, content):
    counts = read_counts(saved(content), jb.Bernoulli())
    assert as_lists(counts) == [["NA", "007", "Café"], [1200, 50, 0], [30, 0, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,5,1\n\nb,5,6", "row 4: successes '6' is more than the number of trials"),
        (HEADER + "a,5,9\na,50,0", "row 2: successes '9' is more than"),
        (HEADER + "a,-5,1", "row 2: trials '-5' is negative"),
        (HEADER + "a,5,0.5", "row 2: successes '0.5' is not a whole number"),
        (HEADER + "a,5,1\nb,5", "row 3: successes is missing"),
        (HEADER + ",5,1", "row 2: arm is missing"),
        (HEADER + "a,NaN,1", "row 2: trials 'NaN' is not a number"),
        (HEADER + "a,1e30,1", "row 2: trials '1e30' is too large"),
        (HEADER + "a,0,1", "row 2: successes '1' is not 0, but there are no trials"),
        (HEADER + "a,5,4\nb,9,0\na,0,2", "row 4: successes '2' is more than the number of trials"),
        (HEADER + "b,5,4\na,0,2", "row 3: successes '2' is not 0, but there are no trials"),
        (HEADER + 'a,"1,250.0",1', "'1,250.0' has a mark between thousands; give --decimal ."),
        (HEADER + 'a,"1.250,0",1', "'1.250,0' has a mark between thousands; give --decimal ,"),
        ('arm,trials,successes,note\na,5,1,"6 wide\nb,5,1,7"', "row 2: note '6 wide"),
        (HEADER + 'a,"1,234",1', "row 2: trials '1,234' is ambiguous"),
        ("arm;trials;successes\na;2.000;1", "row 2: trials '2.000' is ambiguous"),
        (HEADER + "a,5000,1,234", "row 2: has more cells than the header"),
        ("arm,trials,successes,note\na,9,1,\nb,5000,1,234,", "row 3: has more cells"),
        (HEADER + "a,5,1\nb,5,1\nTotal,10,2", "row 4: arm 'Total' looks like a sum"),
        (HEADER + "a,5,1\nA,5,1", "row 3: arm 'A' is nearly the name of an earlier arm"),
        (HEADER + 'a,5,1\n"b,5,1\nc,5,1', 'row 3: a quotation mark (") is never closed'),
        (HEADER + '"a,5,1\n"b,5,1\nc,5,1', "spans several rows"),
        (HEADER + "a,5,1\nexported today", "row 3: the line 'exported today' is not a row"),
        (HEADER + "a,5\x007,1", "row 2: holds a NUL"),
        ("arm,trials,Trials,successes\na,1,2,0", "more than one column 'trials'"),
        ("arm,trials,total,successes\na,1,1,0", "has both successes and total"),
        ("arm,trials,clicks\na,1,0", "has no column 'successes'"),
        ("a,5,1", "has no header with the columns arm, trials and successes or total"),
        (HEADER, "has no rows below its header"),
        ("", "is empty"),
        (CLEAN.encode("cp1252"), "is not utf-8 text"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_counts(saved(content), jb.Bernoulli())


def test_options_settle_names_marks_and_encodings(saved):
    content = "Größe;Besuche;Umsatz\nM;1.234;-1.000,5\nL;7;1,234".encode("cp1252")
    source = saved(content, encoding="cp1252", decimal=",")
    counts = read_counts(source, jb.Gaussian(), CountColumns("größe", "besuche", "umsatz"))
    assert as_lists(counts) == [["M", "L"], [1234, 7], [-1000.5, 1.234]]
    source = saved(HEADER + 'a,"1,234",5', decimal=".")
    assert read_counts(source, jb.Poisson()).trials == [1234]
    with pytest.raises(ValueError, match="is not a number with the decimal mark"):
        read_counts(saved(HEADER + 'a,"12,34",5', decimal="."), jb.Poisson())


@pytest.mark.parametrize("name", ["Red, large, bold,\nwith logo", "Buy 1, get 2, save 3,\n2024"])
def test_a_quoted_name_may_hold_commas_and_a_line_break(saved, name):
    counts = read_counts(saved(f'{HEADER}"{name}",5,1\nb,6,2'), jb.Bernoulli())
    assert as_lists(counts) == [[name, "b"], [5, 6], [1, 2]]


@pytest.mark.parametrize("rows", ["a,400,40\na,0,3", "a,0,3\na,400,40", "a,398,40\na,2,3"])
@pytest.mark.parametrize("family", [jb.Bernoulli(), jb.Gaussian(), jb.Exponential()])
def test_outcomes_that_come_late_count_for_their_arm(saved, rows, family):
    assert as_lists(read_counts(saved(HEADER + rows), family)) == [["a"], [400], [43]]


def test_a_file_over_the_limit_is_refused(saved):
    with pytest.raises(ValueError, match="over the limit of 1,000,000 rows"):
        read_counts(saved(HEADER + "a,1,1\n" * (reader.MOST_ROWS + 1000)), jb.Bernoulli())


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("1,0.5\n-2,3", None),
        ("# x y\n1.0e+00  5.0e-01\n-2.0e+00 3.0e+00\n", None),
        ("Features\n\nx;y\n1;0,5\n-2;3", None),
        ("x,y,arm,note\n1,0.5,007,fine\n-2,3,8,", ["007", "8"]),
        ("x,y,Remarks\n1,0.5,since 2024\n-2,3,", None),
        ("small,1,0.5\nlarge,-2,3", ["small", "large"]),
        (",0,1\n0,1.0,0.5\n1,-2.0,3.0", ["0", "1"]),
    ],
)
def test_a_matrix_may_have_a_header_and_names(saved, content, names):
    matrix = read_matrix(saved(content))
    np.testing.assert_array_equal(matrix.values, [[1, 0.5], [-2, 3]])
    assert matrix.row_names == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,x\n2,3", "row 1: column 2 'x' is not a number"),
        ("nan,nan\n2,3", "row 1: column 1 'nan' is not a number"),
        ("arm,on,dose\na,no,1\nb,yes,1", "row 2: on 'no' is not a number, true or false"),
        ("arm,on,dose\na,TRUE,1\nb,maybe,1", "row 3: on 'maybe' is not a number, true or false"),
        ("arm,on,dose\na,TRUE,1\nb,,1", "row 3: on is missing"),
        ("a,1,red\nb,2,blue", "row 1: column 3 'red' is not a number, true or false"),
        ("colour,dose\nred,1\nblue,1\nred,2", "row 4: colour 'red' is repeated"),
        ("1,2\n3\n4,5", "row 2: column 2 is missing"),
        ("0,1\n0.5,1.0\n2.0,3.0", "row 1: may number the columns or be data"),
        ("x;y\n1,234;2\n3;4", "row 2: x '1,234' is ambiguous"),
    ],
)
def test_no_row_of_a_matrix_is_dropped_or_guessed(saved, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_matrix(saved(content))


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("arm,on,big\na,FALSE,1\nb,TRUE,1\nc,FALSE,0", ["a", "b", "c"]),
        ("on,big\nFalse,True\nTrue,True\nFalse,False", None),
        ("false,true\ntrue,1\nfalse,false", None),
        ("arm,on,big\nTRUE,0,1\nfalse,1,1\nc,0,0", ["TRUE", "false", "c"]),
    ],
)
def test_true_and_false_are_features(saved, content, names):
    matrix = read_matrix(saved(content))
    np.testing.assert_array_equal(matrix.values, [[0, 1], [1, 1], [0, 0]])
    assert matrix.row_names == names


def test_named_features_are_matched_by_name(saved):
    arms = read_matrix(saved("price,size\n1,0\n0,1"))
    theta = read_matrix(saved("feature,value\nSize,2\nprice,3")).as_row()
    np.testing.assert_array_equal(theta.aligned_with(arms), [[3, 2]])
    with pytest.raises(ValueError, match="names its features"):
        read_matrix(saved("size,colour\n2,3")).aligned_with(arms)
