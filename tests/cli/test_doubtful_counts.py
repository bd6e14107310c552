"""What the commands make of deviations, and of counts that contradict their model."""

import argparse
import re

import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.advice.model_checks import about_fit
from jaxbandits.cli.checks.rows import OPTIONS, about_rows
from jaxbandits.cli.commands import advise, allocate
from jaxbandits.cli.options.model import bandit_from
from jaxbandits.cli.options.results import experiment_from
from jaxbandits.cli.reading.counts import Rows
from jaxbandits.families.shared.rewards import Summary

HEADER = "arm,trials,total\n"
TWO = HEADER + "a,10,5\nb,20,8"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """What `advise`, or `allocate`, makes of its options before it computes anything."""
    monkeypatch.chdir(tmp_path)

    def run(content, options="", command=advise):
        (tmp_path / "log.csv").write_text(content, encoding="utf-8")
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        if command is advise:
            return experiment_from(parser.parse_args(["log.csv", *options.split()]))
        return bandit_from(parser.parse_args(["--means", "log.csv", *options.split()]))

    return run


@pytest.mark.parametrize(
    ("options", "std"),
    [
        ("1,500 --decimal .", [1500]),
        ("1,500 --decimal ,", [1.5]),
        ("1,250.5 2,000 --decimal .", [1250.5, 2000]),
        ("0,5 2 --decimal ,", [0.5, 2]),
        ("0.5,2 --decimal ,", [0.5, 2]),
        ("1,50", [1, 50]),
        ("1.500", [1.5]),
    ],
)
def test_typed_deviations_follow_the_decimal_mark(read, options, std):
    assert read(TWO, f"--std {options}").problem.family.std.tolist() == std


@pytest.mark.parametrize("options", ["1,500", "1,250.5", "1.250,5", "1.500 --decimal ,"])
def test_a_typed_deviation_with_two_readings_is_refused(read, options):
    with pytest.raises(ValueError, match="is ambiguous"):
        read(TWO, f"--std {options}")


@pytest.mark.parametrize("title", ["std", "SD", "Std. Dev.", "standard_deviation", "variance"])
def test_a_column_of_deviations_is_used(read, title):
    std = [2, 3] if title == "variance" else [4, 9]
    counts = f"arm,trials,total,{title}\na,10,5,4\nb,20,8,9\na,10,4,4"
    for family in (
        read(f"arm,mean,{title}\na,0.5,4\nb,0.4,9", "--family gaussian", allocate).bandit.family,
        read(counts, "--family gaussian", allocate).bandit.family,
        read(counts).problem.family,
    ):
        assert family.std.tolist() == std
    assert "taken as known" in read(counts).doubts[0].note
    assert read(counts, "--std 7").problem.family.std == [7]
    assert read(counts.replace("total", "successes")).problem.family == jb.Bernoulli()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("arm,trials,total,sd\na,9,5,4\na,9,5,3", "", "row 3: sd '3' differs from an earlier row"),
        ("arm,trials,total,sd\na,9,5,4\nb,9,5,3", "--arms x", "a linear model takes one"),
        (TWO, "--std 1 2 3", "std must be one number or one for each arm"),
        (HEADER + "a,20,3\na,10,5", "--rows running", "row 2: total '3' is below that of a row"),
    ],
)
def test_deviations_and_rows_that_disagree_are_refused(read, content, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(content, options)


def test_a_named_column_of_successes_comes_before_one_of_means(read):
    table = "arm,trials,sales,mean\na,10,5,0.1\nb,20,8,0.9"
    assert read(table, "--successes-column sales", allocate).bandit.means.tolist() == [0.5, 0.4]


@pytest.mark.parametrize("step", [1, -1])
def test_running_totals_are_noted_and_can_be_read(read, step):
    lines = ["a,100,9", "b,100,12", "a,210,20", "b,190,25", "a,300,31", "b,320,40", "b,320,41"]
    log = HEADER + "\n".join(lines[::step])
    (doubt,) = read(log).doubts
    assert doubt.plain and "--rows running" in doubt.note
    with pytest.raises(ValueError, match=re.escape(doubt.note)):
        read(log, command=allocate)
    means = read(log, "--rows running", allocate).bandit.means
    assert sorted(means) == pytest.approx([31 / 300, 41 / 320])
    for rows, a, b in (("running", (300, 31), (320, 41)), ("batches", (610, 60), (930, 118))):
        experiment = read(log, f"--rows {rows}")
        names, trials, totals, _ = experiment.counts
        assert dict(zip(names, zip(trials, totals, strict=True), strict=True)) == {"a": a, "b": b}
        assert not experiment.doubts
    assert [d.plain for d in read(HEADER + "\n".join(lines[:4][::step])).doubts] == [False]


@pytest.mark.parametrize(
    "rows",
    [
        "a,100,9\na,100,10\na,100,12\na,110,13",
        "a,100,9\na,120,12\na,110,13",
        "a,400,40\na,400,2\na,0,38",
    ],
)
def test_an_ordinary_log_raises_no_doubt(read, rows):
    assert not read(HEADER + rows).doubts


def test_overdispersed_rows_are_noted_with_a_deviation_that_covers_them(read):
    a, b = [0, 1, 0, 200], [3, 2, 5, 4]
    log = HEADER + "".join(f"a,1,{x}\nb,1,{y}\n" for x, y in zip(a, b, strict=True))
    (doubt,) = read(log, "--family poisson").doubts
    assert doubt.plain and f"{stats.chisquare(a).statistic / 3:.1f} times" in doubt.note
    assert f"--std of at least {np.std(a, ddof=1):.3g}." in doubt.note
    assert not read(log, "--std 100").doubts
    (unchecked,) = read(TWO, "--family poisson").doubts
    assert not unchecked.plain


@pytest.mark.parametrize(
    ("family", "mean", "draw"),
    [
        (jb.Poisson(), 3.0, lambda rng, n, mean: rng.poisson(n * mean)),
        (jb.Bernoulli(), 0.1, lambda rng, n, mean: rng.binomial(n, np.minimum(mean, 1))),
        (jb.Exponential(), 3.0, lambda rng, n, mean: rng.gamma(n, mean)),
        (jb.Gaussian(2.0), 3.0, lambda rng, n, mean: rng.normal(n * mean, 2 * n**0.5)),
    ],
)
def test_rows_are_doubted_when_their_means_vary_and_seldom_otherwise(family, mean, draw):
    rng, arms = np.random.default_rng(0), np.tile([0, 1], 14)

    def doubted(most_trials, means):
        trials = rng.integers(1, most_trials + 1, len(arms))
        rows = Rows(arms, trials, draw(rng, trials, means).astype(float))
        return bool(about_rows(rows, family, "batches"))

    assert all(doubted(1000, mean * rng.gamma(4, 1 / 4, len(arms))) for _ in range(100))
    # Single rewards and rare events are where a plain χ² test cries wolf.
    for most_trials, scale in ((1000, 1), (1, 1), (30, 0.01)):
        assert sum(doubted(most_trials, mean * scale) for _ in range(500)) <= 5


@pytest.mark.parametrize("unit", [1, 1e-18])
def test_a_misfit_is_noted_from_the_chi_squared_quantile_on(unit):
    features = np.c_[np.ones(4), unit * np.arange(4), np.ones(4)]
    trials = np.array([50, 50, 50, 0])
    # The best line through (0, 0), (1, h), (2, 0) leaves squares that add up to 2h²/3.
    critical = 2 * np.sqrt(stats.chi2.isf(1e-3, 1) * 1.5 / 50)
    for factor in (0.99, 1.01):
        means = 7 + np.arange(4) + np.array([0, factor * critical, 0, 0])
        given = Summary(trials, trials * means), jb.LinearProblem(features, noise_std=2.0)
        notes = [doubt.note for doubt in about_fit(list("abcd"), *given, OPTIONS)]
        assert ["arm 'b'" in note for note in notes] == [True] * (factor > 1)
