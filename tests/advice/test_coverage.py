"""The intervals for differences, over many looks, with a split and a leader chosen by the data."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.advice.arguments import checked_procedure, problem_of
from jaxbandits.advice.planning import truth_of
from jaxbandits.models.checks import checked_bandit

LOOKS, DELTA = 25, 0.3
RARE_WINDFALLS = [[0.9, 0.09, 0.01], [0.91, 0.08, 0.01], [0.8, 0.2, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bandit", "goal", "threshold"),
    [
        (jb.Bandit(jb.Bernoulli(), [0.3, 0.3, 0.32]), jb.Best(), None),
        (jb.Bandit(jb.Bernoulli(), [0.3, 0.3, 0.32]), jb.BeatsControl(), None),
        (jb.Bandit(jb.Gaussian([1, 2, 1]), [0, 0, 0.1]), jb.Best(), jb.thresholds.EValue()),
        (jb.Bandit(jb.Gaussian([1, 5, 1], known=False), [0, 0, 0.1]), jb.Best(), None),
        (jb.RatingsBandit([0, 1, 20], RARE_WINDFALLS), jb.Best(), None),
    ],
)
@pytest.mark.in_ci(2)
def test_all_differences_are_held_at_all_looks(bandit, goal, threshold):
    count = 60 if isinstance(bandit, jb.RatingsBandit) else 300  # its intervals are slow
    bandit, _ = checked_bandit(bandit)
    procedure = checked_procedure(problem_of(bandit.problem, 3), goal, DELTA, threshold, None)
    look = jax.jit(jax.vmap(lambda x, arm: procedure.differences(procedure.state(x), arm)))
    truth, generator = truth_of(bandit), np.random.default_rng(0)
    summary, added, runs = truth.start(count), np.full((count, 3), 4), np.arange(count)
    missed, missed_if_narrower = np.zeros((2, count), bool)
    for number in range(LOOKS):
        summary = truth.add(generator, summary, added)
        means = summary.totals / summary.pulls
        reference = means.argmax(1) * isinstance(goal, jb.Best)
        gaps, lower, upper = jax.device_get(look(summary, reference))
        true = truth.means - truth.means[reference, None]
        missed |= ((true < lower) | (true > upper)).any(1)
        magnified = gaps + 3 * (true - gaps)
        missed_if_narrower |= ((magnified < lower) | (magnified > upper)).any(1)
        # The split knows the truth. It leaves the luckiest arm alone, to keep its error.
        added = np.full((count, 3), round(3 * 1.25**number))
        added[runs, (abs(means - truth.means) * summary.pulls**0.5).argmax(1)] = 0
    print(f"\nmissed {missed.mean():.3f}, and {missed_if_narrower.mean():.3f} at a third the width")
    assert stats.binomtest(missed.sum(), count, DELTA, alternative="less").pvalue < 1e-3
    assert (
        stats.binomtest(missed_if_narrower.sum(), count, DELTA, alternative="greater").pvalue < 0.01
    )
