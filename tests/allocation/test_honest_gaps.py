"""A time that is only an upper bound must show in the gap. Here the true times are known."""

import itertools

import cvxpy as cp
import jax
import numpy as np
import pytest
from scipy.special import rel_entr
from tiers import slow

import jaxbandits as jb


def gaussian(means, std=1.0):
    return jb.Bandit(jb.Gaussian(std), np.array(means, float))


def test_equal_arms_are_certified_only_for_the_pairwise_top():
    """Even weights cost ε²/(2K(1 + 1)) for a swap, and 16/9 of that to put m arms above one."""
    best = jb.optimal_allocation(gaussian(np.zeros(8)), jb.TopM(4, 0.2))
    assert best.time == pytest.approx(800) and not best.converged
    assert (1 - best.gap) * best.time <= 450
    pairwise = jb.TopM(4, 0.2, pairwise=True)
    assert jb.characteristic_time(gaussian(np.zeros(8)), pairwise) == pytest.approx(800)


def cost_of_errors(means, weights, answer, epsilon):
    """The least cost of putting any m arms ε above a member, by CVXPY."""
    moved, costs = cp.Variable(len(means)), []
    for member in answer:
        others = [arm for arm in range(len(means)) if arm != member]
        for above in itertools.combinations(others, len(answer)):
            cost = cp.Minimize(weights @ cp.square(moved - means) / 2)
            costs.append(cp.Problem(cost, [moved[list(above)] >= moved[member] + epsilon]).solve())
    return min(costs)


@pytest.mark.parametrize("lowest", [False, slow(True)])
@pytest.mark.parametrize(
    ("means", "exact"),
    [([1, 0.6, 0.2, 0], True), ([0.55, 0.5, 0.2, 0], True), ([1, 1, 0.79, 0], False)],
)
def test_the_top_m_is_certified_where_one_swap_is_the_closest_error(means, exact, lowest):
    """In the last case the worst arm rises past both leaders, so it gets more than it needs."""
    sign = -1 if lowest else 1
    best = jb.optimal_allocation(gaussian(sign * np.array(means)), jb.TopM(2, 0.2, lowest=lowest))
    cost = cost_of_errors(np.array(means), np.array(best.weights), best.answer.tolist(), 0.2)
    assert best.converged == exact and cost * best.time == pytest.approx(1, rel=1e-4)


def test_a_quieter_arm_that_could_join_the_top_shows_in_the_gap():
    bandit, goal = gaussian([2, 1, 0.95, -1], [1, 1, 0.01, 1]), jb.TopM(2, 0.2, pairwise=True)
    assert not jb.optimal_allocation(bandit, goal).converged


def boxed(reach):
    theta = [1, 0.06, -0.06] + [0.01] * 6
    box = jb.Box([-2, -2, -0.08] + [-reach] * 6, [2, 0.08, 2] + [reach] * 6)
    return jb.LinearBandit(np.eye(9), theta, parameter_set=box)


@pytest.mark.slow
def test_the_furthest_mask_is_found_or_its_absence_shows(float32):
    goal = jb.AboveLevel(0, 0.1)
    best = jb.optimal_allocation(boxed(0.05), goal)
    assert best.converged and best.time == pytest.approx(2 / 1.1**2, rel=1e-3)
    assert best.answer[:3].tolist() == [True, False, True]
    # Now the flags that are not varied bind too, and each takes 2/(0.01 + ε)².
    best = jb.optimal_allocation(boxed(2), goal)
    exact = 2 / 1.1**2 + 6 * 2 / 0.11**2
    assert (1 - best.gap) * best.time <= exact * 1.001 and best.time >= exact * 0.999
    wide = jb.Box([-2.0] * 9, [2.0] * 9)
    assert not jb.optimal_allocation(
        jb.LinearBandit(np.eye(9), boxed(2).theta, None, 1, wide), goal
    ).converged


def test_thresholding_ten_thousand_arms_is_a_sum(float32):
    rates = np.random.default_rng(0).uniform(0.05, 0.95, 10_000)
    sides = [rel_entr(rates, bar) + rel_entr(1 - rates, 1 - bar) for bar in (0.48, 0.52)]
    needs = 1 / np.maximum(sides[0] * (rates > 0.48), sides[1] * (rates < 0.52))
    bandit, goal = jb.Bandit(jb.Bernoulli(), rates), jb.AboveLevel(0.5, 0.02)
    assert jb.characteristic_time(bandit, goal) == pytest.approx(needs.sum(), rel=1e-4)
    even = jb.allocation_time(bandit, goal, np.ones(10_000))
    assert even == pytest.approx(10_000 * needs.max(), rel=1e-3)


def test_thresholding_with_a_floor_and_costs_is_its_linear_program():
    means, costs, floor = np.array([1, -0.5, 0.2, 3]), np.array([1, 2, 3, 4]), 0.12
    pulls = cp.Variable(4)
    rows = [pulls >= 2 / means**2, pulls >= floor * cp.sum(pulls)]
    least = cp.Problem(cp.Minimize(costs @ pulls), rows).solve()
    bandit = jb.Bandit(jb.Gaussian(), means, costs=costs)
    best = jb.optimal_allocation(bandit, jb.AboveLevel(0.0), floor=floor)
    assert best.converged and best.time == pytest.approx(least, rel=1e-6)
    np.testing.assert_allclose(best.weights, pulls.value / pulls.value.sum(), atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_traced_goal_on_a_concrete_bandit_draws_no_warning(float32):
    for goal in jb.Best(0.1), jb.AboveLevel(0.2):
        jax.eval_shape(lambda goal: jb.characteristic_time(gaussian([1, 0]), goal), goal)
