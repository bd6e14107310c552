"""What the scripts in `examples/` print, against CVXPY, SciPy and the claims that they make."""

import math
import re
from pathlib import Path

import convex_programs as convex
import numpy as np
import own_problems as own
import pytest
from piece_costs import divergence
from scipy import optimize, stats

import jaxbandits as jb

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parent.parent / "examples"
DELTA = 0.05


@pytest.fixture
def example(output_of, request):
    """Runs the script that the test is named after."""
    script = EXAMPLES / f"{request.node.originalname.removeprefix('test_')}.py"
    return lambda *arguments: output_of(script, *arguments)


def numbers(pattern, text):
    """A row for each match. In the pattern, # stands for numbers with spaces between them."""
    matches = list(re.finditer(pattern.replace("#", r" *(-?\d[-+\d.e ]*)"), text))
    assert matches, text
    return np.array([" ".join(match.groups()).split() for match in matches], float)


def most_errors(runs):
    return stats.binom.isf(0.001, runs, DELTA)


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= set(globals())


def test_caption_contest(example):
    dull = "".join(f"{name},25,1\n" for name in "defg")
    Path("votes.csv").write_text(f"arm,trials,successes\na,1000,450\nb,0,0\nc,500,150\n{dull}")
    printed = example("votes.csv")
    assert "holds 1,600 votes" in printed and "6 captions, the best at 0.450" in printed
    votes, wrong, cut_off = numbers(r"(?:LUCB|top-two|uniform)#", printed.replace(",", "")).T
    assert len(votes) == 3 and wrong.max() <= most_errors(64) and not cut_off.any()
    # Any rule must tell the best two apart, and a vote says at most this much about them.
    most = divergence(jb.Bernoulli(), np.array([0.45, 0.3]), np.array([0.325, 0.425])).max()
    assert votes.min() > math.log(1 / DELTA) / most and votes[1] < votes[2]


def test_cheaper_experiment(example):
    printed = example()
    _, times, pulls = numbers("step#: T =#, about#pulls", printed).T
    probes = numbers("#% of the pulls on#", printed)
    answers = np.array([[1, 0, 0], [0.8, 0.3, 0.4], [0.7, -0.2, -0.5], [0, 1, 0]])

    def time(arms):
        arms = arms / np.linalg.norm(arms, axis=1, keepdims=True)
        bandit = jb.LinearBandit(arms, np.array([1, 0.2, 0]), answers)
        return convex.characteristic_time(bandit, jb.Best(0.05))

    # Times are printed to 0.1, and the arms to 0.01.
    assert times[0] == pytest.approx(time(answers), abs=0.1)
    assert times[-1] == pytest.approx(time(probes[:, 1:]), rel=0.02)
    assert times[-1] < 0.6 * times[0]
    np.testing.assert_allclose(pulls, times * math.log(100), atol=1)
    assert probes[:, 0].sum() == pytest.approx(100, abs=2)


@pytest.mark.long
@pytest.mark.as_users
def test_learn_a_rule(example):
    printed = example("--quick")
    ((before, after),) = numbers("from#pulls to#\n", printed.replace(".\n", "\n"))
    pulls, errors, runs = numbers("#pulls,#errors in#runs", printed).T
    ((share, error),) = numbers("needs#% ±#% of the pulls of LinGapE", printed)
    assert after < before and len(pulls) == 2 and (errors <= most_errors(runs)).all()
    assert share / 100 == pytest.approx(pulls[0] / pulls[1], abs=0.005) and 0 < error < share / 5


@pytest.mark.long
@pytest.mark.as_users
def test_learn_a_statistic(example):
    pulls, _, errors = numbers(r"#±#\(#\)", example("--quick")).reshape(3, 3, 3).transpose(2, 0, 1)
    assert (errors <= stats.binom.isf(0.001, 4000, [0.1, 0.03, 0.01]) / 4000).all()
    assert (pulls[1] < pulls[0]).all() and (pulls[1] < pulls[2]).all()
    assert Path("errors.png").stat().st_size > 10_000


@pytest.mark.long
@pytest.mark.as_users
def test_learn_a_threshold(example):
    printed = example()
    assert numbers(r"easy instances: \[#\]", printed).max() < DELTA
    assert numbers("but#on the means", printed).item() > 2 * DELTA
    (learned, proven), bounds = numbers(":#pulls, and an error of at most#on", printed).T
    assert learned < proven / 2 and bounds.max() <= DELTA


@pytest.mark.long
@pytest.mark.as_users
def test_own_problem(example):
    printed = example()
    ((*order, time),) = numbers(r"order \[#\], T =#within", printed)
    (weights,) = numbers(r"weights \[#\]", printed)
    ((pulls, correct),) = numbers("#pulls,#% correct", printed)
    means = np.array([4.0, 1.5, 2.5, 7.0])

    def cost(pair):
        """Of making the lower of two neighbours the higher, by 0.1."""
        return optimize.minimize_scalar(
            lambda x: weights[pair] @ divergence(own.Geometric(), means[pair], x + np.r_[0.1, 0]),
            bounds=(means[pair[0]] - 0.1, means[pair[1]]),
        ).fun

    assert order == [1, 2, 0, 3] and "proven: True" in printed
    assert time == pytest.approx(1 / min(map(cost, ([1, 2], [2, 0], [0, 3]))), rel=2e-3)
    assert pulls > time * math.log(1 / DELTA) and 64 * (1 - correct / 100) <= most_errors(64)


@pytest.mark.as_users
@pytest.mark.long
def test_own_rule(example):
    printed = example()
    (narrow, wide, even), correct = numbers(":#pulls,#% correct", printed).T
    assert narrow < wide < even and correct.min() >= 100 * (1 - DELTA)
    ((answer, pulls),) = numbers("answer#after#pulls", printed)
    values = jb.instances.hard().values
    assert values[int(answer)] >= values.max() - 0.1 and pulls > 0


def test_live_evaluation(example):
    printed = example()
    scores, racing = numbers("#scores,#models in the race", printed).T
    ((spent, cells),) = numbers("model-00 wins after#of#scores", printed)
    assert "the best is model-00" in printed and scores[-1] < spent < cells / 5
    assert racing[0] == 30 and racing[-1] < 5
