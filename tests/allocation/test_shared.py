"""One allocation for a stack, against CVXPY on every way to choose the answers."""

import itertools

import constrained_problems as problems
import jax
import jax.numpy as jnp
import library_problems
import numpy as np
import pytest
from constrained_problems import REFERENCE, SHAPES, excess, keywords, random_constraints
from hypothesis import given, settings
from hypothesis import strategies as st
from tiers import long, slow

import jaxbandits as jb

SHARED = [name for name, (*_, case) in REFERENCE.items() if "models" in case]


def draws(arms, thetas, **options):
    return jb.stack([jb.LinearBandit(arms, theta, **options) for theta in thetas])


@pytest.mark.parametrize("name", [slow(SHARED[0]), *map(long, SHARED[1:3]), SHARED[3]])
def test_reference_times(name):
    stack, goal, numbers, case = REFERENCE[name]
    found = jb.shared_allocation(stack, goal, objective=case["objective"], **keywords(numbers))
    assert found.certified and found.covers_all_answers
    assert found.time == pytest.approx(case["time"], rel=1e-6)
    assert found.lower_bound == pytest.approx(case["time"], rel=1e-6)
    assert found.answers.tolist() == case["answers"] and excess(found.weights, numbers) < 1e-14
    np.testing.assert_allclose(found.times, case["times"], rtol=1e-4)


def test_answers_that_alternating_would_miss_are_tried():
    means, std = (
        np.array([[0.62, 0.51, 0.83, 0.71], [0.95, 0.93, 0.77, 0.69]]),
        np.array([1, 0.3, 2, 2]),
    )
    found = jb.shared_allocation(jb.Bandit(jb.Gaussian(std), means), jb.Best(0.3), objective="mean")
    arms = np.diag(1 / std)
    choices = [
        [problems.directions_of(np.eye(4), x, z, 0.3) for z in np.flatnonzero(x > x.max() - 0.3)]
        for x in means
    ]
    times = [problems.convex_time(arms, x, {}, None, "mean") for x in itertools.product(*choices)]
    assert found.covers_all_answers and found.time == pytest.approx(min(times), rel=1e-6)


@pytest.mark.parametrize("objective", [long("worst"), slow("mean")])
@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(SHAPES))
def test_random_cases_against_cvxpy(objective, seed, shape):
    rng = np.random.default_rng(seed)
    arms, thetas, costs = rng.normal(size=(7, 3)), rng.normal(size=(3, 3)), rng.uniform(1, 4, 7)
    numbers, stack = random_constraints(rng, 7, shape), draws(arms, thetas, costs=costs)
    found = jb.shared_allocation(stack, jb.Best(0.3), objective=objective, **keywords(numbers))
    choices = [
        [problems.directions_of(arms, x, z, 0.3) for z in problems.correct_answers(arms, x, 0.3)]
        for x in thetas
    ]
    ways = itertools.product(*choices)
    least = min(problems.convex_time(arms, way, numbers, costs, objective) for way in ways)
    assert found.certified and found.covers_all_answers and excess(found.weights, numbers) < 1e-12
    assert found.time == pytest.approx(least, rel=1e-6)
    combined = found.times.max() if objective == "worst" else found.times.mean()
    assert found.time == pytest.approx(combined, rel=1e-7)


@pytest.mark.long
@pytest.mark.parametrize("objective", ["worst", "mean"])
def test_many_ways_are_improved_on_and_the_result_says_so(objective):
    rng, goal = np.random.default_rng(1), jb.Best(0.5)
    arms = rng.normal(size=(12, 3))
    arms /= np.linalg.norm(arms, axis=1, keepdims=True)
    thetas = rng.normal(size=(60, 3))
    stack = draws(arms, thetas)
    found, own = (
        jb.shared_allocation(stack, goal, objective=objective),
        jb.optimal_allocation(stack, goal),
    )

    def convex(answers):
        way = [
            problems.directions_of(arms, x, z, 0.5) for x, z in zip(thetas, answers, strict=True)
        ]
        return problems.convex_time(arms, way, {}, None, objective)

    assert found.certified and not found.covers_all_answers
    assert found.time == pytest.approx(convex(found.answers), rel=1e-6)
    assert (found.answers != own.answer).any() and found.time <= convex(own.answer) * (1 + 1e-7)
    np.testing.assert_allclose(found.times, jb.allocation_time(stack, goal, found.weights), 1e-7)
    bound = own.time.max() if objective == "worst" else own.time.mean()
    assert found.lower_bound == pytest.approx(bound, rel=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("objective", ["worst", "mean"])
def test_derivatives_under_jit_and_vmap(objective):
    rng = np.random.default_rng(0)
    start = rng.normal(size=(3, 4)), np.array([0.28, 0.9, 0.9, 0.9]), rng.uniform(1, 2, 4)
    direction = jax.tree.map(lambda x: rng.normal(size=x.shape), start)

    def outcome(step):
        means, cap, costs = jax.tree.map(lambda x, y: x + step * y, start, direction)
        stack = jb.Bandit(jb.Gaussian(), means, costs=costs)
        found = jb.shared_allocation(stack, jb.Best(), objective=objective, cap=cap, tolerance=1e-8)
        return jnp.log(jnp.concatenate([found.time[None], found.weights, found.times]))

    def with_slopes(step):
        return outcome(step), jax.jacrev(outcome)(step)

    (low, _, high), (_, slopes, _) = jax.jit(jax.vmap(with_slopes))(jnp.array([-1e-5, 0, 1e-5]))
    np.testing.assert_allclose(slopes, (high - low) / 2e-5, rtol=1e-4, atol=1e-4)


@pytest.mark.long
def test_infinite_and_zero_times():
    def shared(first):
        stack = jb.Bandit(jb.Bernoulli(), [first, [0.6, 0.1]])
        return jb.shared_allocation(stack, jb.Best(), objective="mean")

    tied = shared([0.5, 0.5])
    assert tied.converged and tied.covers_all_answers and tied.time == tied.lower_bound == np.inf
    assert tied.times[0] == np.inf and np.isfinite(tied.times[1])
    # In a narrow box the first instance's answer cannot be wrong.
    box = jb.Box([[0.9, -0.1], [-9, -9]], [[1.1, 0.1], [9, 9]])
    stack = jb.LinearBandit([np.eye(2)] * 2, [[1.0, 0]] * 2, parameter_set=box)
    found = jb.shared_allocation(stack, jb.Best(), objective="mean")
    assert found.certified and found.time == pytest.approx(4, rel=1e-6) and found.times[0] == 0


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "threshold with epsilon, Bernoulli",
        "all good, additive, with slack",
        "unknown variances, four arms",
        "ratings, best",
        "logistic, threshold",
    ],
)
def test_copies_of_any_instance_share_its_own_allocation(name):
    bandit, goal, case = library_problems.REFERENCE[name]
    found = jb.shared_allocation(jb.stack([bandit] * 2), goal, objective="mean")
    assert found.certified and found.covers_all_answers
    np.testing.assert_allclose([found.time, *found.times], case["time"], rtol=1e-6)


@pytest.mark.parametrize(
    ("stack", "options", "message"),
    [
        (jb.Bandit(jb.Gaussian(), [1.0, 0]), {}, "stack is one instance"),
        (jb.Bandit(jb.Gaussian(), np.eye(2, 3)), {"objective": "max"}, "objective must be one of"),
        (jb.Bandit(jb.Gaussian(), np.eye(2, 3), costs=1 + np.eye(2, 3)), {}, "the same costs"),
        (jb.Bandit(jb.Gaussian(), np.eye(2, 3)), {"cap": 0.2}, "cap must be between"),
    ],
)
def test_bad_input(stack, options, message):
    with pytest.raises(ValueError, match=message):
        jb.shared_allocation(stack, jb.Best(), **options)


@pytest.mark.long
def test_the_worst_of_a_large_stack_is_found_among_few_of_its_instances():
    means = np.random.default_rng(0).normal(size=(300, 3))
    means[np.arange(300), means.argmax(1)] += 0.1
    found = jb.shared_allocation(jb.Bandit(jb.Gaussian(), means), jb.Best(), cap=[0.25, 1, 1])
    way = [problems.directions_of(np.eye(3), x, x.argmax(), 0) for x in means]
    least = problems.convex_time(np.eye(3), way, {"cap": np.array([0.25, 1, 1])})
    assert found.certified and found.time == pytest.approx(least, rel=1e-6)
