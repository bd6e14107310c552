"""Allocations and designs under constraints, against CVXPY and finite differences."""

import constrained_problems as problems
import jax
import jax.numpy as jnp
import library_problems
import numpy as np
import pandas as pd
import pytest
from constrained_problems import REFERENCE, SHAPES, excess, keywords, random_constraints
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import LinearConstraint
from tiers import all_but, long, slow

import jaxbandits as jb

SINGLE = [name for name, (*_, case) in REFERENCE.items() if "model" in case]
THREE = jb.Bandit(jb.Gaussian(), [1.0, 0.5, 0.0])
EPSILON = 0.1


def random_linear(rng):
    arms, theta = rng.normal(size=(7, 3)), rng.normal(size=3)
    return jb.LinearBandit(arms, theta, costs=np.exp(rng.normal(size=7)))


def convex_time(bandit, numbers):
    given = bandit.arms, bandit.theta
    return min(
        problems.convex_time(
            bandit.arms, [problems.directions_of(*given, answer, EPSILON)], numbers, bandit.costs
        )
        for answer in problems.correct_answers(*given, EPSILON)
    )


@pytest.mark.parametrize(
    "name", all_but({"a cap changes the answer", "fair floors, agonistic"}, SINGLE, slow)
)
def test_reference_times(name):
    bandit, goal, numbers, case = REFERENCE[name]
    best = jb.optimal_allocation(bandit, goal, **keywords(numbers))
    assert best.certified and best.time == pytest.approx(case["time"], rel=1e-6)
    assert best.time * (1 - best.gap) <= case["time"] * (1 + case["spread"] + 1e-8)
    assert best.answer.tolist() == case["answer"] and excess(best.weights, numbers) < 1e-14
    spent = 1 if bandit.costs is None else best.weights @ bandit.costs
    least = library_problems.least_cost(bandit, goal, best.answer, best.weights)
    assert spent / least == pytest.approx(case["time"], rel=1e-5)


@pytest.mark.parametrize("name", [slow(SINGLE[4]), *map(long, SINGLE[:4] + SINGLE[5:])])
def test_the_prices_of_the_constraints(name):
    bandit, goal, numbers, case = REFERENCE[name]
    slopes = jax.grad(lambda x: jb.characteristic_time(bandit, goal, **keywords(x)))(numbers)
    for part, expected in case["slopes"].items():
        np.testing.assert_allclose(
            slopes[part], expected, rtol=1e-3, atol=1e-5 * max(np.abs(expected))
        )


@pytest.mark.shares("limited linear")
@given(st.integers(0, 10**6), st.sampled_from(SHAPES))
def test_random_cases_against_cvxpy(seed, shape):
    rng = np.random.default_rng(seed)
    bandit, numbers = random_linear(rng), random_constraints(rng, 7, shape)
    best = jb.optimal_allocation(bandit, jb.Best(EPSILON), **keywords(numbers))
    assert best.certified and best.time == pytest.approx(convex_time(bandit, numbers), rel=1e-6)
    assert excess(best.weights, numbers) < 1e-12 and best.weights.sum() == pytest.approx(1)


@pytest.mark.long
def test_traced_constraints_in_either_precision(precision):
    solve = jax.jit(lambda x, y: jb.optimal_allocation(x, jb.Best(EPSILON), **keywords(y)))
    for seed, shape in enumerate(SHAPES * 3):
        rng = np.random.default_rng(seed)
        bandit, numbers = random_linear(rng), random_constraints(rng, 7, shape)
        best, tolerance = solve(bandit, numbers), {"float32": 1e-3, "float64": 1e-6}[precision]
        # Here a row is within 0.002% of what the equalities imply, a limit that the manual states.
        assert best.converged or (seed, precision) == (5, "float32")
        assert excess(best.weights, numbers) < tolerance / 1000
        assert best.time == pytest.approx(convex_time(bandit, numbers), rel=tolerance)
    for broken in {"cap": np.full(7, 0.1)}, {"b": numbers["b"] - 9}, {"A": np.nan * numbers["A"]}:
        best = solve(bandit, numbers | broken)
        assert not best.converged and np.isnan(best.time) and np.isnan(best.weights).all()


@pytest.mark.slow
def test_derivatives_of_the_time_and_the_weights_in_every_number():
    def outcome(step, start, direction):
        bandit, numbers = jax.tree.map(lambda x, y: x + step * y, start, direction)
        numbers["b"] += numbers["A"] @ numbers.pop("point")
        # The first two rows stay an equality.
        for name in "A", "b":
            numbers[name] = jnp.concatenate([numbers[name], -numbers[name][:1]])
        best = jb.optimal_allocation(bandit, jb.Best(EPSILON), tolerance=1e-8, **keywords(numbers))
        return jnp.append(best.weights, jnp.log(best.time))

    with_slopes = jax.jit(lambda step, *rest: jax.jvp(lambda x: outcome(x, *rest), (step,), (1.0,)))
    for seed in range(6):
        rng = np.random.default_rng(seed)
        point = rng.dirichlet(np.full(7, 3.0))
        numbers = {"floor": point / 3, "cap": point + 0.1, "A": rng.normal(size=(2, 7))}
        numbers |= {"b": np.array([0, 0.02]), "point": point}
        start = random_linear(rng).checked(np.float64)[0], numbers
        direction = jax.tree.map(lambda x, rng=rng: x * rng.normal(size=x.shape), start)
        (low, _), (_, slopes), (high, _) = (
            with_slopes(x, start, direction) for x in (-1e-5, 0.0, 1e-5)
        )
        np.testing.assert_allclose(slopes[-1], (high - low)[-1] / 2e-5, rtol=1e-4)
        np.testing.assert_allclose(slopes[:-1], (high - low)[:-1] / 2e-5, rtol=1e-3, atol=1e-4)


@pytest.mark.long
def test_second_derivatives_under_a_cap():
    def time(x):
        bandit = jb.Bandit(jb.Gaussian(), x[:3])
        return jb.characteristic_time(bandit, jb.Best(), cap=x[3:], tolerance=1e-8)

    point, slope = np.array([1, 0.5, 0.3, 0.3, 0.9, 0.9]), jax.jit(jax.grad(time))
    expected = [(slope(point + x) - slope(point - x)) / 2e-5 for x in 1e-5 * np.eye(6)]
    np.testing.assert_allclose(jax.hessian(time)(point), expected, rtol=1e-4, atol=1e-2)


@pytest.mark.long
def test_a_cap_of_zero_has_the_price_of_raising_it():
    bandit = jb.LinearBandit([[1, 0], [0.95, 0.1], [0, 1.0], [0.5, 0]], [1.0, 0])
    cap = np.array([1, 1, 0, 0.0])

    def time(cap):
        return jb.characteristic_time(bandit, jb.Best(), cap=cap, tolerance=1e-9)

    raised = [(time(cap + 1e-8 * np.eye(4)[arm]) - time(cap)) / 1e-8 for arm in (2, 3)]
    assert raised[0] < -1000
    np.testing.assert_allclose(jax.grad(time)(cap)[2:], raised, rtol=1e-2, atol=5)


@pytest.mark.long
@pytest.mark.parametrize("traced", [False, True])
def test_a_tiny_limit_is_not_taken_for_zero(traced, precision):
    def time(numbers):
        return jb.characteristic_time(THREE, jb.Best(), **keywords(numbers))

    time = jax.jit(time) if traced else time
    for share in 1e-4, 3e-6, 1e-7, 1e-10:
        row = {"A": np.array([[0, 0, 1.0]]), "b": np.array([share])}
        for numbers in row, {"cap": np.array([1, 1, share])}:
            assert time(numbers) == pytest.approx(2 / share, rel=1e-3)


@pytest.mark.long
@pytest.mark.parametrize("numbers", [{"cap": 2}, {"cap": 1.001}, {"floor": 0.999, "cap": 1.001}])
def test_narrow_limits_on_many_arms_in_float32(numbers):
    numbers = {name: x / 300 for name, x in numbers.items()}
    stack = jb.Bandit(jb.Gaussian(), np.random.default_rng(0).normal(size=(6, 300)))
    exact = jb.optimal_allocation(stack, jb.Best(), **numbers)
    with jax.enable_x64(False):
        best = jax.device_get(jb.optimal_allocation(stack, jb.Best(), **numbers))
    assert exact.certified.all() and best.certified.all() and excess(best.weights, numbers) < 1e-7
    assert (abs(best.time / np.array(exact.time) - 1) <= best.gap + 2e-5).all()


@pytest.mark.long
def test_limits_that_add_up_to_one():
    def time(**numbers):
        return jb.characteristic_time(
            jb.Bandit(jb.Gaussian(), [1, 0.5, 0.25, 0]), jb.Best(), **numbers
        )

    # T = 8 / w₀ + 8 / w₁, and more of either comes from the last two arms.
    even = np.full(4, 0.25)
    np.testing.assert_allclose(jax.grad(lambda x: time(cap=x))(even), [-128, -128, 0, 0], atol=1e-4)
    assert np.isnan(jax.grad(lambda x: time(floor=x))(even)).all() and time(
        floor=even
    ) == pytest.approx(64)
    assert time(floor=[0.7, 0.2, 0.1, 0]) == time(floor=[0.5, 0.25, 0.25, 0]) == np.inf
    pair = np.array([[1.0, 0, 0, 0], [-1, 0, 0, 0]])
    slopes = jax.grad(lambda b: time(within=jb.Polytope(pair, b)))(np.array([0.2, -0.2]))
    loosened = (time(cap=[0.2 + 1e-5, 1, 1, 1]) - time(cap=[0.2 - 1e-5, 1, 1, 1])) / 2e-5
    np.testing.assert_allclose(slopes, [loosened, 0], rtol=1e-3, atol=1e-4)


@pytest.mark.shares("limited linear")
def test_constraints_that_leave_a_direction_unmeasured_give_an_infinite_time():
    rng = np.random.default_rng(0)
    bandit, rows = random_linear(rng), np.tile([0, 0, 1, 1, 1, 1, 1.0], (3, 1))
    numbers = {"floor": np.zeros(7), "cap": np.ones(7), "A": rows, "b": np.array([0, 1, 1])}
    best = jb.optimal_allocation(bandit, jb.Best(EPSILON), **keywords(numbers))
    assert best.converged and best.time == np.inf and not best.weights[2:].any()


@pytest.mark.parametrize(
    "name",
    [
        slow("threshold with epsilon, Bernoulli"),
        long("all good, additive, with slack"),
        long("better than control, Bernoulli"),
        long("unknown variances, four arms"),
        long("ratings, best"),
        long("logistic, threshold"),
    ],
)
def test_other_goals_and_models(name):
    bandit, goal, _ = library_problems.REFERENCE[name]
    free, size = jb.optimal_allocation(bandit, goal), bandit.problem.num_arms
    cap = np.where(free.weights == free.weights.max(), 0.7 * free.weights.max(), 1)
    best = jb.optimal_allocation(bandit, goal, cap=cap, floor=np.linspace(0, 0.1 / size, size))
    assert best.certified and best.time > free.time * 1.001 and (best.weights <= cap + 1e-14).all()
    least = library_problems.least_cost(bandit, goal, best.answer, best.weights)
    assert 1 / least == pytest.approx(best.time, rel=1e-5)
    banned = jb.optimal_allocation(bandit, goal, cap=np.where(cap < 1, 0, 1))
    assert banned.converged and (banned.time == np.inf) == bandit.problem.has_independent_arms


@jb.pytree
class Separate(jb.Model):
    family = jb.Gaussian()

    def means(self, theta):
        return theta


@pytest.mark.long
def test_a_users_model():
    best = jb.optimal_allocation(jb.ModelBandit(Separate(), THREE.means), jb.Best(), cap=0.4)
    assert best.converged and best.time == pytest.approx(2 / 0.5**2 * 2 / 0.4, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": [0.5, 0.4, 0.2]}, "floors must add up to at most 1, got 1.1"),
        ({"cap": [0.5, 0.2, 0.2]}, "caps must add up to at least 1, got 0.9"),
        ({"cap": 0.3}, "cap must be between 1/3 and 1"),
        ({"cap": 50}, "cap must be between 1/3 and 1"),
        ({"cap": [1, np.nan, 1]}, r"cap must be shares from 0 to 1, got nan at index \[1\]"),
        ({"cap": [1, 1]}, "one number for each of 3 arms"),
        ({"floor": 0.2, "cap": [1, 0.1, 1]}, "floor of arm 1 is above its cap"),
        ({"within": jb.Polytope([[1, 1]], [1])}, r"A of shape \(m, 3\)"),
        ({"within": jb.Polytope([[1, 1, np.inf]], [1])}, "within.A must be finite"),
        ({"within": jb.Polytope([[1, 0, 0], [1, 1, 1]], [0.5, 0.9])}, "meet row 1 of within$"),
        (
            {"floor": [0.3, 0.3, 0.1], "cap": 0.9, "within": jb.Polytope([[1, 1, 0]], [0.59999])},
            "together: row 0 of within, the floor of arm 1, the floor of arm 0$",
        ),
        (
            {"cap": [1, 1, 0.2], "within": jb.Polytope([[1, 0, 0], [1, 1, 0]], [0.9, 0.5])},
            "together: row 1 of within, the cap of arm 2$",
        ),
        ({"cap": 0.5, "polish": False}, "need Newton steps"),
    ],
)
def test_bad_constraints_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        jb.optimal_allocation(THREE, jb.Best(), **options)


@pytest.mark.parametrize("within", [LinearConstraint([[1, 1, 0]], ub=0.5), jb.Box(0, 0.5), (1, 2)])
def test_only_a_polytope_is_taken_for_one(within):
    with pytest.raises(TypeError, match=r"within must be a jb.Polytope\(A, b\)"):
        jb.optimal_allocation(THREE, jb.Best(), within=within)


@pytest.mark.slow
def test_labelled_constraints_are_matched_to_the_arms():
    bandit = jb.Bandit(jb.Gaussian(), pd.Series([1.0, 0.5, 0.0], list("abc")))
    within = jb.Polytope(pd.DataFrame({"c": [0], "a": [0], "b": [1]}), [0.3])
    cap = pd.Series({"c": 1, "b": 1, "a": 0.2})
    best = jb.optimal_allocation(bandit, jb.Best(), cap=cap, within=within)
    np.testing.assert_allclose(best.weights, [0.2, 0.3, 0.5], atol=1e-6)
    with pytest.raises(ValueError, match="floor of arm 'a' is above its cap"):
        jb.optimal_allocation(bandit, jb.Best(), cap=cap, floor=0.3)


@pytest.mark.parametrize("pairs", [slow(False), long(True)])
def test_designs_against_cvxpy(pairs):
    design = jb.designs.xy_optimal if pairs else jb.designs.g_optimal
    for seed, shape in enumerate(SHAPES):
        rng = np.random.default_rng(seed)
        arms, numbers = rng.normal(size=(7, 3)), random_constraints(rng, 7, shape)
        directions = np.subtract(*(arms[x] for x in np.triu_indices(7, 1))) if pairs else arms
        found = design(arms, **keywords(numbers))
        assert found.converged and excess(found.weights, numbers) < 1e-12
        expected = problems.convex_time(arms, [directions], numbers)
        assert found.variance == pytest.approx(expected, rel=1e-6)
    two = {"floor": np.zeros(7), "cap": np.repeat([1, 0.0], [2, 5]), "b": np.full(3, 9.0)}
    assert design(arms, **keywords(numbers | two)).variance == np.inf


@given(st.integers(0, 10**6), st.sampled_from([30, 101, 10**6, 10**9]))
def test_whole_pulls_keep_within_floors_and_caps(seed, total):
    rng = np.random.default_rng(seed)
    point = rng.multinomial(total, np.full(5, 0.2)) / total
    floor, cap = (
        point * rng.choice([0, 0.9, 1], 5),
        np.minimum(point * rng.choice([1, 1.1, 9], 5), 1),
    )
    for weights in point, rng.dirichlet(np.ones(5)) * (np.arange(5) > 1):
        pulls = np.array(jb.designs.round_to_pulls(weights, total, floor=floor, cap=cap))
        assert pulls.sum() == total
        assert excess(pulls, {"floor": floor, "cap": cap}, total) < 1e-6
        assert weights is not point or abs(pulls - point * total).max() <= 1


def test_whole_pulls_keep_the_rank_beside_the_floors():
    arms, weights = [[1, 0], [2, 0], [0, 1]], [0.5, 0.45, 0.05]
    pulls = jb.designs.round_to_pulls(weights, 3, arms=arms, floor=[0, 0.4, 0])
    assert pulls.tolist() == [0, 2, 1]
    with pytest.raises(ValueError, match="both the floors and the rank"):
        jb.designs.round_to_pulls(weights, 2, arms=arms, floor=[0.1, 0.1, 0])
    with pytest.raises(ValueError, match="an arm that the rank needs"):
        jb.designs.round_to_pulls(weights, 10, arms=arms, cap=[1, 1, 0.05])
    with pytest.raises(ValueError, match="no whole pulls of that total"):
        jb.designs.round_to_pulls(weights, 10, cap=0.35)
