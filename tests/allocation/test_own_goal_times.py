"""Times, closest alternatives and derivatives for a user's goal, against other solvers."""

import dataclasses
import json
from pathlib import Path

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import own_problems as own
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from piece_costs import arm_costs, divergence, least_time, polyhedra
from tiers import all_but, long, slow

import jaxbandits as jb

CASES = json.loads((Path(__file__).parents[1] / "reference/own_goals.json").read_text())["cases"]
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.8, 0.6], [0.6, -0.8], [-0.5, 0.5]])
FAMILIES = {
    "Gaussian": jb.Gaussian(np.array([1, 0.1, 3, 0.5])),
    "Bernoulli": jb.Bernoulli(),
    "Poisson": jb.Poisson(),
    "Exponential": jb.Exponential(),
    "InverseGaussian": own.InverseGaussian(),
    "Coin": own.Coin(),
}


def stated(model, goal):
    """A reference case as a bandit, a user's goal, and the way to write its answers."""
    if model["type"] == "gaussian_linear":
        bandit = jb.LinearBandit(model["arms"], model["theta"], model.get("answers"), model["std"])
    else:
        family = jb.Gaussian(model["std"]) if "std" in model else FAMILIES[model["type"].title()]
        bandit = jb.Bandit(family, model["means"])
    epsilon, size = goal.get("epsilon", 0.0), len(bandit.values)

    def mask(arms):
        return np.isin(np.arange(size), arms)

    match goal["type"]:
        case "threshold":
            return (
                bandit,
                (own.FurthestAbove if epsilon else own.Above)(goal["level"], epsilon),
                mask,
            )
        case "beat_control":
            return bandit, own.BeatsFirst(goal.get("margin", 0.0), epsilon), mask
        case "all_good" if "kind" in goal:
            return bandit, own.AllGood(keep=1 - epsilon), mask
        case "all_good":
            return bandit, own.NearlyAllGood(epsilon, slack=goal.get("slack", 0.0)), mask
        case "any_good":
            return bandit, own.AnyAbove(goal["level"]), lambda arm: -1 if arm is None else arm
        case "top_m":
            rivals = 1 if goal["rule"] == "pairwise" else goal["m"]
            return bandit, own.NearlyTop(goal["m"], epsilon, rivals), np.array
    return bandit, own.Smallest(epsilon), np.array


QUICK_CASES = "threshold with epsilon, Bernoulli", "top 2, linear"


@pytest.mark.parametrize("name", all_but(QUICK_CASES, [case["name"] for case in CASES], slow))
@pytest.mark.in_ci(8)
def test_reference_times(name):
    case = next(case for case in CASES if case["name"] == name)
    bandit, goal, written = stated(case["model"], case["goal"])
    best = jb.optimal_allocation(bandit, goal)
    assert best.converged
    assert_allclose(best.time, case["time"], rtol=2e-6)
    assert_array_equal(best.answer, written(case["answer"]))
    if name in QUICK_CASES:
        even = jb.allocation_time(bandit, goal, np.ones(len(best.weights)), answer=best.answer)
        assert_allclose(even, case["uniform_time"], rtol=2e-6)
    if name == QUICK_CASES[0]:
        for other in case["time_by_answer"]:
            found = jb.optimal_allocation(bandit, goal, answer=written(other["answer"]))
            assert_allclose(found.time, other["time"], rtol=2e-6)
        wrong = jb.optimal_allocation(bandit, goal, answer=written([0]))
        assert wrong.time == np.inf and wrong.converged


def random_pieces(family, seed):
    """Two pieces of one or two rows, on any number of four arms, some at the ends of the range."""
    rng, bounded = np.random.default_rng(seed), family.highest == 1
    means = (
        rng.uniform(0.05, 0.95, 4) if bounded else max(family.lowest, 0) + rng.lognormal(0, 0.7, 4)
    )
    if seed % 3 == 0 and isinstance(family, jb.Bernoulli | jb.Poisson | own.Coin):
        means[:2] = family.lowest, 1 if bounded else means[1]
    rows = rng.normal(size=(2, 2, 4)) * (rng.random((2, 2, 4)) < rng.choice([0.35, 0.6, 1]))
    margins = rng.normal(0.5, 0.6, (2, 2)) * rng.choice([0.1, 0.5, 2])
    margins[:, 0] = abs(margins[:, 0])
    if seed % 2:
        margins[:, 1] = -np.inf
    weights = rng.dirichlet(np.ones(4))
    if seed % 4 == 1 or seed % 8 == 2:
        weights[rng.integers(4)] = 0
    return jb.Bandit(family, means), own.Polyhedra(rows, margins - rows @ means), weights


def check_closest(name, seeds, tolerance, with_zeros):
    for seed in range(seeds):
        bandit, goal, weights = random_pieces(FAMILIES[name], seed)
        found = jb.closest_alternative(bandit, goal, True, weights)
        cost, point = arm_costs(bandit, goal, True, weights)[0].min(), np.array(found.parameter)
        if cost == np.inf:
            assert found.divergence == np.inf and np.isnan(point).all()
            continue
        assert found.divergence <= cost * (1 + tolerance) + 1e-10, seed
        slack = tolerance if weights.all() else with_zeros
        assert found.divergence >= cost * (1 - slack) - 1e-10, seed
        assert goal.margins(point, True).max(1).min() < 10 * tolerance, seed
        if weights.all():
            reached = weights @ divergence(bandit.family, bandit.means, point)
            assert_allclose(reached, cost, rtol=10 * tolerance, atol=1e-10)


@pytest.mark.parametrize(
    "name",
    [
        "Bernoulli",
        *map(slow, ["Gaussian", "Poisson", "Exponential", "InverseGaussian"]),
        long("Coin"),
    ],
)
@pytest.mark.in_ci(1)
def test_closest_alternatives_match_scipy(name):
    # An arm without weight that is pushed to the end of its range leaves the cost a little low.
    check_closest(name, 24, 1e-7, with_zeros=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", ["Gaussian", "Coin"])
def test_closest_alternatives_in_float32(name, float32):
    check_closest(name, 24, 3e-4, with_zeros=3e-2)


@pytest.mark.parametrize("name", ["Bernoulli", slow("Exponential"), long("Coin")])
@pytest.mark.slow
def test_times_are_achieved_and_cannot_be_beaten(name):
    for seed in range(12):
        bandit, goal, _ = random_pieces(FAMILIES[name], seed)
        best = jb.optimal_allocation(bandit, goal)
        costs, slopes = arm_costs(bandit, goal, True, best.weights)
        assert best.converged, seed
        assert_allclose(best.time, 1 / costs.min(), rtol=1e-6, err_msg=str(seed))
        if best.time > 0:
            # SciPy's closest points are good to half as many digits as its costs, and it needs
            # some weight on an arm to place it.
            costs, slopes = arm_costs(bandit, goal, True, best.weights.clip(1e-5))
            assert least_time(costs, slopes) > best.time * (1 - 1e-3), seed


@pytest.mark.slow
def test_tied_local_minima_are_flagged_and_bracketed():
    bandit, goal = jb.Bandit(jb.Exponential(), [8.0, 1, 1, 1]), own.FirstBeatsAverage()
    best = jb.optimal_allocation(bandit, goal)
    assert_allclose(best.time, 1 / arm_costs(bandit, goal, True, best.weights)[0][0], rtol=1e-6)
    # The three arms are alike and the cost is concave, so some optimum treats them alike.
    shares = np.linspace(0.1, 0.5, 21)
    costs = [arm_costs(bandit, goal, True, [x, *[(1 - x) / 3] * 3])[0][0] for x in shares]
    assert best.time * (1 - best.gap) <= 1 / max(costs)
    assert not best.converged or best.time <= 1 / max(costs)


@pytest.mark.parametrize("std, part", [(1e-3, 1.0), (1.0, 1e-3), (1e-6, 1e-2)])
def test_an_arm_without_weight_moves_for_free_whatever_its_scale(std, part, precision):
    bandit = jb.Bandit(jb.Gaussian([1, std]), [5.0, 0])
    goal = own.Polyhedra([[[1, -part]]], [[0.0]])
    assert jb.closest_alternative(bandit, goal, True, [1, 0]).divergence == 0


def linear_cost(bandit, goal, answer, weights):
    theta, region, costs = cp.Variable(len(bandit.theta)), bandit.parameter_set, [np.inf]
    shifts = bandit.arms @ (theta - bandit.theta) / bandit.noise_std
    inside = []
    if isinstance(region, jb.Box):
        inside = [theta >= region.lower, theta <= region.upper]
    elif isinstance(region, jb.Ball):
        inside = [cp.norm(theta) <= region.radius]
    for rows, offsets in filter(None, polyhedra(goal, answer, len(bandit.values))):
        wrong = rows @ bandit.problem.answers @ theta + offsets <= 0
        costs.append(
            cp.Problem(cp.Minimize(weights @ shifts**2 / 2), [wrong, *inside]).solve("CLARABEL")
        )
    return min(costs)


SETS = {"one row": None, "two rows": None, "box": jb.Box(-1.2, 1.2), "ball": jb.Ball(1.8)}


@pytest.mark.parametrize("name", all_but(["one row", "two rows"], SETS, slow))
def test_linear_alternatives_match_cvxpy(name):
    for seed in range(12):
        rng, shape = np.random.default_rng(seed), (2, 1 if name in ("one row", "ball") else 2)
        arms, theta = rng.normal(size=(4, 3)), rng.uniform(-1, 1, 3)
        if seed % 3 == 0:
            arms[:, 2] = arms[:, 0] - arms[:, 1]
        bandit = jb.LinearBandit(arms, theta, None, 0.7, SETS[name])
        rows = rng.normal(size=(*shape, 4))
        goal = own.Polyhedra(rows, rng.uniform(-0.2, 4, shape) - rows @ arms @ theta)
        weights = rng.dirichlet(np.ones(4)) * (np.arange(4) >= seed % 4)
        found = jb.closest_alternative(bandit, goal, True, weights)
        assert_allclose(found.divergence, linear_cost(bandit, goal, True, weights), 1e-6, 1e-7)
        if np.isfinite(found.divergence):
            assert goal.margins(arms @ found.parameter, True).max(1).min() < 1e-7
            moved = weights @ (arms @ (found.parameter - theta) / 0.7) ** 2 / 2
            assert_allclose(moved, found.divergence, 1e-6, 1e-7)


def test_a_ball_refuses_pieces_of_several_rows():
    bandit = jb.LinearBandit(ARMS, [1, 0.25], parameter_set=jb.Ball(2))
    with pytest.raises(ValueError, match="Ball takes pieces of one row"):
        jb.optimal_allocation(bandit, own.AllGood(0.3))


def test_wrong_answers_ties_and_empty_pieces():
    bandit, rows = jb.Bandit(jb.Bernoulli(), [0.0, 1.0, 0.5, 0.25]), np.zeros((2, 2, 4))
    rows[0, :, 2], rows[1, 0, 1] = [1, -1], -1
    times = {
        (-0.6, 0.4): np.inf,  # wrong already
        (-0.5, 0.4): np.inf,  # on the boundary
        (-0.3, 0.4): 0,  # the two rows exclude each other
        (0.0, -np.inf): 0,  # it takes a mean below 0
        (-0.3, np.inf): 0,
        (-0.3, -np.inf): 1 / divergence(jb.Bernoulli(), 0.5, 0.3),
    }
    for offsets, time in times.items():
        # The second piece takes a mean above 1.
        goal = own.Polyhedra(rows, np.array([offsets, [1, -np.inf]]))
        best = jb.optimal_allocation(bandit, goal)
        assert best.converged
        assert_allclose(best.time, time, rtol=1e-6)
        found = jb.closest_alternative(bandit, goal, True, np.ones(4))
        if time == np.inf:
            assert found.divergence == 0 and (found.parameter == bandit.means).all()


def stack_of(name):
    family, rng = FAMILIES[name], np.random.default_rng(0)
    means = rng.uniform(0.05, 0.95, (12, 4)) * (1 if family.highest == 1 else 6)
    if name in ("Bernoulli", "Poisson"):
        means[0, :2] = 0, 1
    return jb.Bandit(family, means)


def assert_same_allocations(bandits, goal, plain_bandits, plain):
    fast, general = (
        jb.optimal_allocation(bandits, goal),
        jb.optimal_allocation(plain_bandits, plain),
    )
    assert fast.converged.all() and general.converged.all()
    assert_allclose(general.time, fast.time, rtol=1e-6)
    assert_array_equal(general.answer, fast.answer)
    weights = np.random.default_rng(1).uniform(0.1, 1, fast.weights.shape)
    fast, general = (
        jb.closest_alternative(*pair, fast.answer, weights)
        for pair in ((bandits, goal), (plain_bandits, plain))
    )
    assert_allclose(general.divergence, fast.divergence, rtol=1e-7)
    assert_allclose(general.parameter, fast.parameter, atol=1e-6)


@pytest.mark.parametrize("name", ["Gaussian", slow("Exponential"), long("Bernoulli")])
@pytest.mark.slow
@pytest.mark.in_ci(1)
def test_best_on_arms_is_the_general_path(name):
    for epsilon in 0.0, 0.1:
        assert_same_allocations(
            stack_of(name), jb.Best(epsilon), stack_of(name), own.FurthestBest(epsilon)
        )


@pytest.mark.long
def test_top_m_is_the_general_path():
    assert_same_allocations(stack_of("Poisson"), jb.TopM(2), stack_of("Poisson"), own.PlainTop(2))


@pytest.mark.slow
def test_best_on_a_linear_bandit_is_the_general_path():
    thetas = np.random.default_rng(0).uniform(0.1, 1, (6, 2))
    bandits = jb.stack(jb.LinearBandit(ARMS, x) for x in thetas)
    goal, plain = jb.Best(0.1, kind="multiplicative"), own.FurthestBest(keep=0.9)
    assert_same_allocations(bandits, goal, bandits, plain)


def test_a_start_changes_nothing_but_the_way():
    bandit, goal = jb.Bandit(jb.Gaussian(), [0.1, 0.9, 0.3]), own.Above(0.5)
    for start in [1, 0, 0], [1, 1, 4], [5e4, 1, 1]:
        best = jb.optimal_allocation(bandit, goal, start=start)
        assert_allclose(best.time, 75, rtol=1e-6)
        assert_allclose(best.weights, np.array([1, 1, 4]) / 6, atol=1e-6)
    for bad, message in ([0, 0, 0], "all 0"), ([1, -1, 1], "at least 0"), ([1, 1], "shape"):
        with pytest.raises(ValueError, match=f"start.*{message}"):
            jb.optimal_allocation(bandit, goal, start=bad)
    for bad, message in ([0, 2, 0], "true or false"), (1, "shape"):
        with pytest.raises(ValueError, match=f"answer.*{message}"):
            jb.optimal_allocation(bandit, goal, answer=bad)


SMOOTH = {
    "ordering": (jb.Bandit(jb.Gaussian([1, 0.5, 2.0]), [0.2, 1.0, 0.5]), own.Ranking()),
    "many arms": (
        jb.Bandit(own.Gamma(np.array([2.0, 1, 3])), [3.0, 2, 1.5]),
        own.FirstBeatsAverage(),
    ),
    "linear": (jb.LinearBandit(ARMS[:3], [1, 0.25], noise_std=0.7), own.AllGood(0.01, 0.7)),
}


@pytest.mark.parametrize("name", ["ordering", slow("linear"), long("many arms")])
def test_derivatives_match_finite_differences(name):
    numbers, unravel = ravel_pytree(SMOOTH[name])

    def results(numbers):
        best = jb.optimal_allocation(*unravel(numbers))
        return jnp.stack([jnp.log(best.time), best.weights[0]])

    def with_slopes(numbers):
        return jax.jacrev(lambda x: (results(x),) * 2, has_aux=True)(numbers)

    steps = 1e-4 * np.eye(len(numbers))
    points = np.vstack([numbers, numbers + steps, numbers - steps])
    slopes, values = jax.jit(jax.vmap(with_slopes))(points)
    above, below = np.split(values[1:], 2)
    # The solver's 1e-8 over the step.
    assert_allclose(slopes[0], (above - below).T / 2e-4, rtol=1e-4, atol=1e-4)
    assert abs(slopes[0]).max(1).min() > 0.05


@pytest.mark.long
def test_derivatives_in_float32_beside_an_arm_at_the_end_of_its_range(float32):
    def time(means, level):
        return jb.characteristic_time(jb.Bandit(own.Counts(), means), own.Above(level))

    def exact(means, level):
        return 1 / level + (1 / (means * jnp.log(means / level) - means + level))[1:].sum()

    means = jnp.array([0.0, 1.0, 3.0])
    found, expected = (jax.jit(jax.value_and_grad(f, (0, 1)))(means, 2.0) for f in (time, exact))
    assert_allclose(found[0], expected[0], rtol=1e-3)
    assert_allclose(found[1][0][1:], expected[1][0][1:], rtol=3e-3)
    assert_allclose(found[1][1], jax.grad(lambda x: exact(means.at[0].set(1), x))(2.0), rtol=3e-3)


@pytest.mark.slow
def test_derivatives_of_a_closest_alternative():
    bandit, goal = jb.Bandit(jb.Bernoulli(), [0.6, 0.58, 0.42]), own.AllGood(0.01, 0.8)
    weights, answer = np.array([3.0, 1, 2]), np.array([True, True, False])

    def cost(weights, means):
        moved = dataclasses.replace(bandit, means=means)
        return jb.closest_alternative(moved, goal, answer, weights).divergence

    by_weight, by_mean = jax.jit(jax.grad(cost, (0, 1)))(weights, bandit.means)
    costs, slopes = arm_costs(bandit, goal, answer, weights)
    assert_allclose(by_weight, slopes[costs.argmin()], rtol=1e-4, atol=1e-12)
    for step, slope in zip(1e-4 * np.eye(3), by_mean, strict=True):
        moved = [jb.Bandit(jb.Bernoulli(), bandit.means + x) for x in (step, -step)]
        above, below = (arm_costs(x, goal, answer, weights)[0].min() for x in moved)
        assert_allclose(slope, (above - below) / 2e-4, rtol=1e-4, atol=1e-9)
