"""Rank-one updates against least squares in NumPy, and runs with them against runs without."""

import jax
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.models.linear import costings
from jaxbandits.models.statistics import Statistics

GOALS = [jb.Best(0.1), jb.Best(0.1, kind="multiplicative")]


def bandit_of(size, rank):
    rng = np.random.default_rng(size)
    arms = rng.normal(size=(3 * size, rank)) @ rng.normal(size=(rank, size)) / size
    # A copy, and a near copy whose norm would vanish in a difference of two others.
    arms[1], arms[2] = arms[0], arms[0] + 1e-3 * arms[3]
    return jb.LinearBandit(arms, 2 * arms[0] / (arms[0] @ arms[0]), noise_std=0.5)


@pytest.mark.parametrize("rank", [4, 3])
@pytest.mark.parametrize("goal", GOALS, ids=lambda goal: goal.kind)
def test_updates_follow_least_squares_from_the_first_pull(goal, rank, precision):
    bandit, rng = bandit_of(4, rank), np.random.default_rng(0)
    arms, dtype = bandit.arms, np.dtype(precision)
    problem = jb.LinearProblem(arms.astype(dtype), noise_std=dtype.type(0.5))
    state = jb.Uniform().init(problem, goal)
    state = state.replace(running=jax.jit(Statistics.factored)(state))

    @jax.jit
    def pull(state, arm, reward):
        fit = (state := state.add(arm, reward)).fit()
        return state, fit.values, fit.arm_variances(), fit.rival_norms(state.goal, 0)

    pulled = np.concatenate([[0, 1, 0, 4], rng.integers(3, 12, 60)])
    rewards = (arms[pulled] @ bandit.theta + 0.5 * rng.normal(size=64)).astype(dtype)
    for time in range(1, 65):
        state, values, variances, norms = pull(state, pulled[time - 1], rewards[time - 1])
        rows, directions = arms[pulled[:time]], arms[0] - goal.discount(arms)
        inverse = np.linalg.pinv(rows, 1e-9)
        inside = abs(directions - directions @ inverse @ rows).max(1) < 1e-9
        # While some direction is unmeasured the evidence is 0, whatever the others' norms are.
        assert np.isinf(norms[~inside]).all() and np.isfinite(norms).all() == inside.all()
        if time >= 16:
            tolerance = {"float32": 1e-3, "float64": 1e-10}[precision]
            expected = goal.centred(arms) @ inverse @ rewards[:time]
            np.testing.assert_allclose(values, expected, atol=tolerance / 10)
            for found, vectors in (variances, arms / 0.5), (norms[2:], directions[2:]):
                exact = 0.25 * ((vectors @ inverse) ** 2).sum(1)
                np.testing.assert_allclose(found, exact, tolerance)


@pytest.mark.long
def test_runs_are_those_that_factor_at_every_step(monkeypatch):
    def trace():
        strategy = jb.Strategy(jb.LeBAI(), threshold=jb.thresholds.Mixture())
        given = jax.random.key(0), strategy, bandit_of(13, 13), GOALS[1]
        return jb.replay(*given, delta=1e-30, run=3, max_pulls=150, tile_width=4)

    calls, factored = [], Statistics.factored
    monkeypatch.setattr(Statistics, "factored", lambda state: calls.append(1) or factored(state))
    running = trace()
    assert calls
    calls.clear()
    monkeypatch.setattr(costings, "_RUNNING_DIMENSION", 99)
    jax.clear_caches()
    plain = trace()
    assert not calls and plain.evidence[-1] > 1
    # Arms 0 and 1 are copies, so rounding chooses between them.
    np.testing.assert_array_equal(running.arms.clip(1), plain.arms.clip(1))
    np.testing.assert_array_equal(running.answers[39:].clip(1), plain.answers[39:].clip(1))
    np.testing.assert_allclose(running.evidence, plain.evidence, 1e-8, 1e-12)


def test_edited_counts_drop_the_updates():
    state = jb.Uniform().init(bandit_of(4, 4).problem, GOALS[0])
    state = state.replace(running=jax.jit(Statistics.factored)(state))
    assert state.replace(memory=1).running is not None
    assert state.replace(pulls=state.pulls + 1).running is None
