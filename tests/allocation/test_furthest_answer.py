"""The pursuit of the furthest answer at an estimate, and the reproduction of the paper's figure."""

import convex_programs as convex
import jax
import numpy as np
import pytest
from convex_programs import random_bandit

import jaxbandits as jb
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.models.linear.alternatives import LinearPoint
from jaxbandits.models.linear.costings import Rivals
from jaxbandits.models.linear.frame import Frame
from jaxbandits.reproductions import furthest_answer as reproduction

GOAL = jb.Best(0.3, kind="multiplicative")


@jax.jit
def pursue(problem, estimates):
    frame = Frame.of(problem, GOAL)

    def at(estimate):
        return Rivals(LinearPoint.in_frame(frame, frame.inverse_basis @ estimate), GOAL)

    def advance(pursuit, estimate):
        return pursuit.advance(at(estimate), at(estimate).candidates()), None

    pursuit, _ = jax.lax.scan(advance, RunningAllocation.start(at(estimates[0])), estimates)
    return pursuit.answer, pursuit.weights


@pytest.mark.parametrize("kind", [None, pytest.param("ball", marks=pytest.mark.slow)])
def test_the_pursuit_reaches_the_optimum_once_the_estimate_settles(kind):
    rng, not_greedy = np.random.default_rng(0), 0
    for _ in range(8):
        bandit = random_bandit(rng, 3, 6, kind)
        bandit.arms[:3] = bandit.theta + 0.2 * bandit.arms[:3]
        noise = rng.normal(size=(200, 3)) * (np.arange(200) < 50)[:, None]
        answer, weights = jax.device_get(pursue(bandit.problem, bandit.theta + noise))
        achieved = 1 / convex.divergence(bandit, GOAL, answer, weights)
        assert achieved == pytest.approx(convex.characteristic_time(bandit, GOAL), rel=1e-2)
        not_greedy += answer != bandit.values.argmax()
    assert not_greedy


@pytest.mark.parametrize(("estimate", "greedy"), [([0, 0, 0], 0), ([-3, -1, -2], 1)])
def test_with_no_positive_value_the_pursuit_falls_back(estimate, greedy):
    problem = jb.LinearProblem(np.vstack([np.eye(3), 2 * np.eye(3)]))
    answer, weights = pursue(problem, np.tile(np.array(estimate, float), (200, 1)))
    assert answer == greedy
    np.testing.assert_allclose(weights, 1 / 6)


@pytest.mark.as_users
@pytest.mark.long
def test_the_figure_matches_the_published_one():
    report = reproduction.run(jax.random.key(1), reproduction.RUNS)
    rows = [row for table in report.tables.values() for row in table]
    assert len(rows) == 12 and all(row["matches"] for row in rows)
    assert report.facts["left out as not converged"] == 0
