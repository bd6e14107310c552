"""Times and their derivatives for the library's goals and models, against reference values."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from library_problems import REFERENCE, least_cost
from scipy import optimize
from tiers import all_but, long, slow

import jaxbandits as jb

QUICK = {"unknown variances, two local minima", "ratings, unseen ends", "costs, two arms"}
DIFFERENTIATED = [
    "threshold with epsilon, Bernoulli",
    long("all good, additive, with slack"),
    "better than control, Bernoulli",
    "costs, linear",
    "unknown variances, four arms",
    "ratings, best",
    "logistic, threshold",
    "heteroscedastic linear, best",
]


@pytest.mark.parametrize("name", all_but(QUICK, REFERENCE, slow))
@pytest.mark.in_ci(11)
def test_reference_times(name):
    bandit, goal, case = REFERENCE[name]
    best = jb.optimal_allocation(bandit, goal)
    assert best.converged and best.time == pytest.approx(case["time"], rel=1e-6)
    answer = np.flatnonzero(best.answer) if best.answer.dtype == bool else best.answer
    assert answer.tolist() == case["answer"]
    spent = 1 if bandit.costs is None else best.weights @ bandit.costs
    achieved = spent / least_cost(bandit, goal, best.answer, best.weights)
    assert achieved == pytest.approx(case["time"], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.in_ci(2)
def test_derivatives_under_jit_and_vmap_match_finite_differences(name):
    bandit, goal, _ = REFERENCE[name]
    bandit, goal = bandit.checked(np.float64)[0], goal.checked(np.float64)[0]
    rng = np.random.default_rng(0)
    # Every number moves, in proportion to its size, so that a zero stays one.
    direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), (bandit, goal))

    def outcome(step):
        moved = jax.tree.map(lambda x, y: x + step * y, (bandit, goal), direction)
        best = jb.optimal_allocation(*moved, tolerance=1e-9)
        return jnp.append(best.weights, best.time)

    def with_slopes(step):
        values, pull_back = jax.vjp(outcome, step)
        return values, jax.vmap(pull_back)(jnp.eye(len(values)))[0]

    (low, _, high), (_, slopes, _) = jax.jit(jax.vmap(with_slopes))(jnp.array([-1e-5, 0, 1e-5]))
    differences = np.asarray(high - low) / 2e-5
    assert slopes[-1] == pytest.approx(differences[-1], rel=1e-4)
    np.testing.assert_allclose(
        slopes[:-1], differences[:-1], atol=1e-3 * abs(differences[:-1]).max()
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["costs, linear", "logistic, best", "ratings, best"])
@pytest.mark.in_ci(1)
def test_the_time_of_even_weights(name):
    bandit, goal, case = REFERENCE[name]
    time = jb.allocation_time(bandit, goal, np.ones(bandit.problem.num_arms))
    assert time == pytest.approx(case["uniform_time"], rel=1e-6)


@pytest.mark.slow
def test_unknown_variances_where_two_minima_can_tie():
    """Against a scan of the weights and of the common mean, on gaps of up to six deviations."""
    rng = np.random.default_rng(0)
    gaps, stds = rng.uniform(0.5, 6, 24), rng.lognormal(0, 0.4, (24, 2))
    stack = jb.Bandit(jb.Gaussian(stds, known=False), np.c_[gaps, 0 * gaps])
    for time, gap, std in zip(jb.characteristic_time(stack, jb.Best()), gaps, stds, strict=True):
        meeting = np.linspace(0, gap, 20_001)
        slopes = np.log1p(np.c_[gap - meeting, meeting] ** 2 / std**2) / 2
        found = optimize.minimize_scalar(
            lambda w, slopes=slopes: -(slopes @ [w, 1 - w]).min(),
            bounds=(0, 1),
            options={"xatol": 1e-10},
        )
        assert time == pytest.approx(-1 / found.fun, rel=2e-6)


def test_a_floor_bounds_the_shares_of_pulls_and_not_of_spending():
    bandit = jb.Bandit(jb.Gaussian(), [1.0, 0.0], costs=[1.0, 100.0])
    best = jb.optimal_allocation(bandit, jb.Best(), floor=0.25)
    np.testing.assert_allclose(best.weights, [0.75, 0.25], atol=1e-6)
    assert best.time == pytest.approx((0.75 + 25) * 2 * (1 / 0.75 + 4), rel=1e-6)


@pytest.mark.slow
def test_each_rating_arm_takes_its_furthest_side_however_many_are_in_doubt():
    laws = np.random.default_rng(1).dirichlet(np.full(4, 0.5), 9)
    bandit, goal = jb.RatingsBandit([1, 2, 3, 4], laws), jb.AboveLevel(2.5, epsilon=1.2)
    best = jb.optimal_allocation(bandit, goal)
    costs = np.array(
        [
            [least_cost(jb.RatingsBandit([1, 2, 3, 4], [law]), goal, [flag], [1]) for law in laws]
            for flag in (False, True)
        ]
    )
    assert (costs.min(0) > 1e-6).sum() > 6
    assert best.answer.tolist() == costs.argmax(0).astype(bool).tolist()
    assert best.time == pytest.approx((1 / costs.max(0)).sum(), rel=1e-5)


@pytest.mark.slow
@pytest.mark.in_ci(1)
def test_the_lowest_are_the_highest_of_the_negated(precision):
    means = np.array([0.3, -0.2, 0.0, -0.25, 1.0])
    for goal in jb.Best(0.1), jb.TopM(2):
        highest = jax.device_get(jb.optimal_allocation(jb.Bandit(jb.Gaussian(), -means), goal))
        lowest = jb.optimal_allocation(
            jb.Bandit(jb.Gaussian(), means), dataclasses.replace(goal, lowest=True)
        )
        assert np.array_equal(lowest.answer, highest.answer)
        assert lowest.time == pytest.approx(
            highest.time, rel=1e-3 if precision == "float32" else 1e-6
        )
