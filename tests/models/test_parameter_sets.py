"""Allocations and alternatives when θ is known to lie in a box, a polytope or a ball."""

import dataclasses
import json
from pathlib import Path

import convex_programs as convex
import jax
import numpy as np
import pytest
from convex_programs import random_bandit

import jaxbandits as jb
from jaxbandits.models.linear.alternatives import LinearPoint
from jaxbandits.models.linear.costings import Rivals
from jaxbandits.models.linear.frame import Frame

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/allocations.json").read_text())
GOAL = jb.Best(0.1)
KINDS = ["box", "polytope", "ball"]


@pytest.mark.slow
@pytest.mark.parametrize("case", REFERENCE["linear_in_a_box"], ids=lambda case: case["name"])
@pytest.mark.in_ci(1)
def test_the_reference_boxes(case, precision):
    box = jb.Box(case["lower"], case["upper"])
    bandit = jb.LinearBandit(case["arms"], case["theta"], parameter_set=box)
    goal, count = jb.Best(case["epsilon"], kind=case["kind"]), len(case["arms"])
    best = jb.optimal_allocation(bandit, goal)
    assert best.converged and best.answer == case["answer"]
    assert best.time == pytest.approx(case["time"], rel=1e-6 if precision == "float64" else 1e-3)
    near = jb.closest_alternative(bandit, goal, case["answer"], np.full(count, 1 / count))
    assert near.divergence == pytest.approx(case["uniform_weights_divergence"], rel=1e-4)
    np.testing.assert_allclose(near.parameter, case["uniform_weights_alternative"], atol=1e-4)


@pytest.mark.parametrize(
    "kind", ["box", *(pytest.param(k, marks=pytest.mark.slow) for k in KINDS[1:])]
)
def test_times_match_cvxpy(kind):
    rng, shortened = np.random.default_rng(0), 0
    for index in range(24 if kind == "ball" else 8):  # a ball seldom binds
        bandit = random_bandit(rng, 3, 5, kind)
        if index % 2:  # the arms span a plane, and only the set limits the third direction
            bandit.arms[:, 2] = bandit.arms[:, 0] * (index % 4 == 1)
        best = jb.optimal_allocation(bandit, GOAL)
        assert best.converged
        assert best.time == pytest.approx(convex.characteristic_time(bandit, GOAL), 1e-6, 1e-7)
        free = dataclasses.replace(bandit, parameter_set=None)
        shortened += best.time < 0.99 * convex.characteristic_time(free, GOAL)
    assert shortened >= 2


@jax.jit
def closest_to_estimate(problem, weights, estimate, answer):
    frame = Frame.of(problem, GOAL)
    parameter = frame.inverse_basis @ estimate
    costing = Rivals(LinearPoint.in_frame(frame, parameter), GOAL)
    divergence, move = costing.against(answer).closest(weights)
    return divergence, frame.basis @ (parameter - move)


@pytest.mark.parametrize("kind", ["box", pytest.param("polytope", marks=pytest.mark.slow), "ball"])
def test_singular_designs_and_estimates_outside_the_set(kind):
    rng = np.random.default_rng(1)
    for index in range(15):
        bandit = random_bandit(rng, 3, 5, kind)
        pulls = rng.integers(1, 1000, 5) * (np.arange(5) <= index % 5) * 1.0
        estimate = bandit.theta + rng.normal(size=3) * (index % 3) / 2
        answer = int((bandit.arms @ estimate).argmax())
        divergence, point = closest_to_estimate(bandit.problem, pulls, estimate, answer)
        expected = convex.divergence(
            dataclasses.replace(bandit, theta=estimate), GOAL, answer, pulls
        )
        assert divergence == pytest.approx(expected, rel=1e-6, abs=1e-7)
        if np.isfinite(expected):
            values, point = bandit.arms @ point, np.asarray(point)
            assert values.max() - values[answer] >= 0.1 - 1e-9
            if kind == "ball":
                assert np.linalg.norm(point) <= bandit.parameter_set.radius + 1e-9
            else:
                normals, offsets = convex.halfspaces(bandit.parameter_set)
                assert (normals @ point <= offsets + 1e-9).all()


def boxed(lower, upper):
    arms = np.vstack([np.eye(3), np.zeros((2, 3))])
    box = jb.Box(np.array(lower, float), np.array(upper, float))
    return jb.LinearBandit(arms, [1, 0, 0], answers=arms[[0, 1, 1, 1, 1]], parameter_set=box)


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        pytest.param([-np.inf] * 3, [np.inf] * 3, 8, id="no bounds"),
        pytest.param([1, -np.inf, 0], [1, np.inf, 0], 2, id="the first mean is known"),
        pytest.param([0.6, 0, 0], [1, 0.4, 1], 0, id="no alternative"),
        pytest.param([0.5, 0, 0], [1, 0.5, 1], 0, id="at worst a tie"),
    ],
)
def test_closed_forms_in_a_box(lower, upper, expected):
    assert jb.characteristic_time(boxed(lower, upper), jb.Best()) == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize(
    ("parameter_set", "message"),
    [
        (jb.Box(0, 0.5), "theta lies outside"),
        (jb.Ball(0.9), "theta lies outside"),
        (jb.Polytope([[1, 1]], [0]), "theta lies outside"),
        (jb.Box(2, 1), "lower must be at most upper"),
        (jb.Box([0, 0, 0], 1), "Box lower must have shape"),
        (jb.Box(0, np.nan), "Box upper"),
        (jb.Ball(0), "radius must be finite and positive"),
        (jb.Polytope([1, 1], [5]), "Polytope A must have shape"),
        (jb.Polytope([[1, 1]], [5, 5]), "Polytope b must have shape"),
        (jb.Polytope([[1, np.inf]], [5]), "Polytope A must be finite"),
    ],
)
def test_bad_sets_are_named(parameter_set, message):
    with pytest.raises(ValueError, match=message):
        jb.optimal_allocation(jb.LinearBandit(np.eye(2), [1, 0], parameter_set=parameter_set), GOAL)
