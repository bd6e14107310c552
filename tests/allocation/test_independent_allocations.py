import functools
import json
from pathlib import Path

import cvxpy as cp
import exact_families as exact
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact_families import FAMILIES, name
from tiers import long

import jaxbandits as jb
from jaxbandits.allocation.solving.running_pairs import RunningPairAllocation

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/allocations.json").read_text())
# Most tests use five arms, to share compilations.
MEANS = np.array([0.3, 0.62, 0.5, 0.1, 0.55])


def reference_cases():
    for case in REFERENCE["unstructured"]:
        label = f"{case['family']}-{len(case['means'])}-{case['m']}-{case['epsilon']}"
        yield pytest.param(case, id=label, marks=[pytest.mark.slow] * (len(case["means"]) != 5))


def bernoulli(means, epsilon=0.0):
    return jb.optimal_allocation(
        jb.Bandit(jb.Bernoulli(), np.array(means, float)), jb.Best(epsilon)
    )


def exact_time(family, means, epsilon, answer, weights):
    def cost(a, b):
        arms = weights[a], means[a], weights[b], means[b]
        return exact.swap_cost(family, family, *arms, epsilon)

    return 1 / min(cost(a, b) for a in answer for b in range(len(means)) if b not in answer)


def gaussian_time(means, std, epsilon, answer, floor=0.0):
    """By CVXPY. A pair's time is 2 (σ_a²/w_a + σ_b²/w_b) / margin²."""
    weights = cp.Variable(len(means))
    noise = cp.multiply(std**2, cp.inv_pos(weights))
    times = [
        2 * (noise[a] + noise[b]) / (means[a] - means[b] + epsilon) ** 2
        for a in answer
        for b in range(len(means))
        if b not in answer
    ]
    problem = cp.Problem(cp.Minimize(cp.maximum(*times)), [cp.sum(weights) == 1, weights >= floor])
    return problem.solve(solver="CLARABEL")


@pytest.mark.parametrize("case", list(reference_cases()))
def test_matches_the_reference(case):
    bandit = jb.Bandit(getattr(jb, case["family"].title())(), case["means"])
    goal = jb.Best(case["epsilon"]) if case["m"] == 1 else jb.TopM(case["m"], case["epsilon"])
    best = jb.optimal_allocation(bandit, goal)
    assert best.converged and best.gap < 1e-10
    assert best.time == pytest.approx(case["time"], rel=1e-9)
    np.testing.assert_allclose(best.weights, case["weights"], atol=1e-6)
    assert np.ravel(best.answer).tolist() == sorted(np.argsort(case["means"])[-case["m"] :])


@pytest.mark.parametrize(
    ("means", "epsilon"),
    [
        ([1, 0, 0, 0, 0], 0),
        ([1, 1, 0.5, 0, 0], 0.1),
        ([0, 0, 0, 0, 0], 0.1),  # the answer needs no pulls at all
        ([1, 1, 1, 1, 1], 0.1),  # only the answer does
        ([1e-3, 1e-4, 0, 5e-4, 1e-3], 0.5),
        ([0.5, 0.5 - 1e-9, 0.4, 0.1, 0], 0),
    ],
)
def test_extreme_means_achieve_the_certified_time(means, epsilon):
    best = bernoulli(means, epsilon)
    assert best.converged and best.weights.sum() == pytest.approx(1)
    achieved = exact_time(jb.Bernoulli(), means, epsilon, [best.answer], best.weights)
    assert best.time == pytest.approx(achieved, rel=1e-10)


def test_known_times_at_the_ends_of_the_range():
    assert bernoulli([0] * 5, 0.1).time == pytest.approx(4 / -np.log(0.9), rel=1e-10)
    assert bernoulli([1] * 5, 0.1).time == pytest.approx(1 / -np.log(0.9), rel=1e-10)


def test_a_tie_takes_for_ever_and_no_alternative_takes_no_time():
    only_arm = jb.optimal_allocation(jb.Bandit(jb.Poisson(), [2.0]), jb.Best())
    all_arms = jb.optimal_allocation(jb.Bandit(jb.Poisson(), [2.0, 3.0]), jb.TopM(2))
    results = [bernoulli([0.5, 0.2, 0.5, 0, 0]), bernoulli(MEANS, 1.0), only_arm, all_arms]
    assert [best.time for best in results] == [np.inf, 0, 0, 0]
    for best in results:
        assert best.converged and (best.weights == 1 / len(best.weights)).all()


@pytest.mark.parametrize("floor", [0.0, 0.08, 0.2])
def test_unequal_variances_and_floors_against_cvxpy(floor):
    rng, means, epsilon, answers = np.random.default_rng(1), MEANS / 20, 0.5, set()
    for _ in range(4):
        std = np.exp(rng.normal(0, 1, 5))
        bandit = jb.Bandit(jb.Gaussian(std), means)
        best = jb.optimal_allocation(bandit, jb.Best(epsilon), floor=floor)
        times = {a: gaussian_time(means, std, epsilon, [a], floor * (1 - 1e-9)) for a in range(5)}
        assert best.converged and best.weights.min() >= floor
        assert best.time == pytest.approx(min(times.values()), rel=1e-6)
        assert best.answer == min(times, key=times.get)
        answers.add(int(best.answer))
    assert len(answers) > 1, "the best arm should not always be the furthest answer"


@pytest.mark.parametrize("m", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_a_stack_of_top_m_problems_against_cvxpy(m):
    rng = np.random.default_rng(2)
    means, std = rng.integers(0, 5, (6, 5)) / 4, np.exp(rng.normal(0, 0.5, (6, 5)))
    best = jb.optimal_allocation(jb.Bandit(jb.Gaussian(std), means), jb.TopM(m, 0.3), floor=0.05)
    assert (np.diff(best.answer) > 0).all()
    for i, answer in enumerate(np.asarray(best.answer)):
        assert sorted(means[i, answer]) == sorted(means[i])[-m:]
        expected = gaussian_time(means[i], std[i], 0.3, answer, 0.05)
        assert best.time[i] == pytest.approx(expected, rel=1e-6)


def test_closest_alternative_is_wrong_and_as_far_as_it_says():
    family, goal, pulls = jb.Bernoulli(), jb.TopM(2, 0.05), np.array([3.0, 40, 25, 1, 30])
    bandit = jb.Bandit(family, MEANS)
    near = jb.closest_alternative(bandit, goal, [1, 4], pulls)
    assert 1 / near.divergence == pytest.approx(exact_time(family, MEANS, 0.05, [1, 4], pulls))
    moves = [exact.divergence(family, *pair) for pair in zip(MEANS, near.parameter, strict=True)]
    assert near.divergence == pytest.approx(float(pulls @ moves), rel=1e-12)
    assert near.parameter[2] - near.parameter[4] == pytest.approx(0.05)
    wrong = jb.closest_alternative(bandit, goal, [1, 3], pulls * [0, 1, 1, 1, 1])
    assert wrong.divergence == 0 and (wrong.parameter == MEANS).all()


def test_a_swap_that_leaves_the_top_m_correct_is_no_closest_alternative():
    bandit, pulls, verdicts = jb.Bandit(jb.Bernoulli(), MEANS), np.array([30.0, 40, 25, 9, 30]), []
    for epsilon in 0, 0.05, 0.15, 0.2, 0.3:
        near = jb.closest_alternative(bandit, jb.TopM(2, epsilon), [1, 4], pulls)
        swap = jb.closest_alternative(bandit, jb.TopM(2, epsilon, pairwise=True), [1, 4], pulls)
        means = np.asarray(swap.parameter)
        verdicts.append(means[[1, 4]].min() < np.sort(means)[-2] - epsilon + 1e-9)
        for found, expected in zip(*map(jax.tree.leaves, (near, swap)), strict=True):
            np.testing.assert_allclose(found, np.where(verdicts[-1], expected, np.nan))
    assert verdicts == [True, True, True, False, False]


def test_given_weights_are_timed_on_the_answer_that_suits_them():
    rng = np.random.default_rng(3)
    means, weights = rng.random((200, 5)), rng.dirichlet(np.ones(5), 200)
    margins = np.maximum(means[:, :, None] - means[:, None, :] + 0.3, 0)
    costs = margins**2 / 2 / (1 / weights[:, :, None] + 1 / weights[:, None, :])
    expected = 1 / np.where(np.eye(5), np.inf, costs).min(2).max(1)
    found = jb.allocation_time(jb.Bandit(jb.Gaussian(), means), jb.Best(0.3), 7 * weights)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_one_best_arm_among_ten_thousand_in_float32(float32):
    count = 10_000
    bandit = jb.Bandit(jb.Gaussian(), np.eye(1, count, 77)[0])
    best = jb.optimal_allocation(bandit, jb.Best())
    assert best.converged and best.answer == 77 and best.time.dtype == np.float32
    assert best.time == pytest.approx(2 * (1 + np.sqrt(count - 1)) ** 2, rel=1e-4)


def check_derivatives(family, goal, point, *, second_order):
    """`point` is the five means, ε, the floor and, for Gaussian arms, the five deviations."""

    def problem(x):
        return jb.Bandit(jb.Gaussian(x[7:]) if len(x) > 7 else family, x[:5]), goal(x[5])

    def outputs(x):
        best = jb.optimal_allocation(*problem(x), floor=x[6])
        near = jb.closest_alternative(*problem(x), best.answer, np.arange(1, 6))
        found = jnp.concatenate([best.time[None], best.weights, near.parameter])
        return found, found

    @jax.jit
    def evaluate(x):
        slopes, values = jax.jacrev(outputs, has_aux=True)(x)
        return values, slopes

    moves = 1e-5 * np.eye(len(point))
    ahead, behind = ([evaluate(point + sign * move) for move in moves] for sign in (1, -1))

    def differences(pick):
        return (np.array([pick(x) for x in ahead]) - [pick(x) for x in behind]).T / 2e-5

    slopes = evaluate(point)[1]
    assert np.isfinite(slopes).all()
    np.testing.assert_allclose(slopes, differences(lambda x: x[0]), rtol=1e-5, atol=1e-5)
    if second_order:
        forward = jax.jit(jax.jacfwd(outputs, has_aux=True))(point)[0]
        np.testing.assert_allclose(forward, slopes, rtol=1e-6, atol=1e-7)
        time = jax.hessian(lambda x: jb.optimal_allocation(*problem(x), floor=x[6]).time)
        hessian = jax.jit(time)(point)
        expected = differences(lambda x: x[1][0])
        np.testing.assert_allclose(hessian, expected, rtol=1e-4, atol=1e-6 * abs(expected).max())


def test_derivatives_match_finite_differences():
    point = np.array([*MEANS, 0.15, 0.04, 1, 1.6, 0.9, 0.7, 0.6])
    check_derivatives(None, jb.Best, point, second_order=False)


@pytest.mark.long
@pytest.mark.parametrize(
    ("family", "m"),
    [(FAMILIES[0], 1), (FAMILIES[1], 3), long(FAMILIES[2], 2), long(FAMILIES[3], 1)],
    ids=str,
)
def test_derivatives_in_both_modes_and_to_second_order(family, m):
    goal = functools.partial(jb.TopM, m, pairwise=True)
    std = [1, 1.6, 0.9, 0.7, 0.6] * isinstance(family, jb.Gaussian)
    check_derivatives(family, goal, np.array([*MEANS, 0.15, 0.04, *std]), second_order=True)


@pytest.mark.slow
def test_the_weights_derivatives_in_single_precision_near_a_tie_or_a_floor():
    means = np.random.default_rng(0).uniform(0.1, 0.7, (2000, 5)).astype("f4")
    means[:100, :2] = 0.8, 0.8005

    def weights(means):
        return jb.optimal_allocation(
            jb.Bandit(jb.Bernoulli(), means), jb.Best(), floor=0.05
        ).weights

    step = np.eye(5)[0]
    found = np.array(jax.jvp(weights, (means,), (np.tile(step, (2000, 1)).astype("f4"),))[1])
    behind, here, ahead = (np.array(weights(means + h * step)) for h in (-1e-5, 0, 1e-5))
    expected = (ahead - behind) / 2e-5
    allowed = 0.02 * abs(expected).max(1) + 0.005
    smooth = abs(ahead - 2 * here + behind).max(1) / 1e-5 < allowed
    assert smooth.mean() > 0.99 and (abs(found - expected).max(1) < allowed)[smooth].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "goal", [jb.Best, lambda epsilon: jb.TopM(2, epsilon)], ids=["best", "top"]
)
@pytest.mark.in_ci(1)
def test_derivatives_are_finite_at_ties_and_ends(goal, precision):
    def total(means, epsilon):
        best = jb.optimal_allocation(jb.Bandit(jb.Bernoulli(), means), goal(epsilon))
        return best.time + best.weights[0]

    means = [[1, 1, 0, 0, 0], [0] * 5, [1] * 5, [0.5, 0.5, 0.5, 0.3, 0.3], MEANS]
    means = np.array([row for row in means for _ in range(3)], precision)
    epsilon = np.array([0, 0.1, 1] * 5, precision)
    for slopes in jax.jit(jax.vmap(jax.grad(total, (0, 1))))(means, epsilon):
        assert np.isfinite(slopes).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("m", "precision"),
    [(1, "float32"), (3, "float32"), long(1, "float64"), long(3, "float64")],
    indirect=["precision"],
)
@pytest.mark.parametrize("family", FAMILIES, ids=name)
@pytest.mark.in_ci(2)
def test_converges_over_many_scales_whatever_the_order_of_the_arms(family, m, precision):
    rng = np.random.default_rng(4)
    means = 10 ** -rng.uniform(0, rng.uniform(0, 4, (500, 1)), (500, 7))
    means[::2] = 1.00001 - means[::2]
    bandit = jb.Bandit(family, np.concatenate([means, means[:, ::-1]]))
    for epsilon, floor in [(0.0, 0.0), (0.01, 0.0), (0.3, 0.0), (0.01, 0.05), (0.0, 1 / 7)]:
        best = jb.optimal_allocation(bandit, jb.TopM(m, epsilon, pairwise=True), floor=floor)
        assert best.converged.all()
        tolerance = {"float32": 1e-3, "float64": 1e-9}[precision]
        np.testing.assert_allclose(best.time[:500], best.time[500:], rtol=tolerance)


@pytest.mark.parametrize(("m", "tolerance"), [(1, 1e-9), (3, 0.01)])
def test_pursuit_waits_at_a_tie_and_then_reaches_the_optimum(m, tolerance):
    case = next(case for case in REFERENCE["unstructured"] if case["m"] == m)
    family, means = jb.Bernoulli(), np.array(case["means"])
    order = np.argsort(-means)
    inside, tied = np.isin(np.arange(len(means)), order[:m]), means.copy()
    tied[order[m]] = tied[order[m - 1]]
    step = jax.jit(lambda state, means: state.advance(family, means, 0.0, inside))
    weights, state = step(RunningPairAllocation.start(len(means), m, np.float64), tied)
    np.testing.assert_array_equal(weights, (tied == tied[order[m]]) / 2)
    for _ in range(10 * m):
        weights, state = step(state, means)
    achieved = exact_time(family, means, 0, order[:m], weights)
    assert achieved == pytest.approx(case["time"], rel=tolerance)
