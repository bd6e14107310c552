"""Derivatives of times, weights and alternatives, against the reference and finite differences."""

import dataclasses

import convex_programs as convex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex_programs import random_bandit
from jax.flatten_util import ravel_pytree
from test_linear_allocations import AXES, CASES, as_stated, case_name, padded

import jaxbandits as jb

WITH_GRADIENTS = [case for case in CASES if "time_gradient_theta" in case]
SETS = [None, *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("box", "polytope", "ball"))]

gradient = jax.jit(jax.grad(jb.characteristic_time, argnums=(0, 1)))


def check_gradient(case, bandit, goal, tolerance=1e-4):
    expected = np.array(case["time_gradient_theta"])
    found = gradient(bandit, goal)[0].theta[: len(expected)]
    np.testing.assert_allclose(found, expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(
    "case",
    [c for c in WITH_GRADIENTS if len(c["arms"]) <= 12 and c["kind"] == "additive"],
    ids=case_name,
)
def test_small_reference_gradients_with_copies_and_unused_features(case):
    check_gradient(case, *padded(case))


@pytest.mark.slow
@pytest.mark.parametrize(("case", "stated"), list(as_stated(WITH_GRADIENTS)))
def test_every_reference_gradient(case, stated, precision):
    check_gradient(case, *stated(case), 1e-4 if precision == "float64" else 1e-2)


def flat_problem(kind):
    """Every number of a bandit whose set matters, and of its goal, as one vector."""
    rng, goal = np.random.default_rng(5), jb.Best(0.2)
    while True:
        bandit = random_bandit(rng, 3, 5, kind)
        bandit = dataclasses.replace(bandit, answers=bandit.arms[:4] + 0.05, noise_std=0.7)
        free = convex.characteristic_time(dataclasses.replace(bandit, parameter_set=None), goal)
        if kind is None or 0.3 < convex.characteristic_time(bandit, goal) / free < 0.9:
            return ravel_pytree((bandit, goal))


def check_jacobian(function, point, tolerance, reverse=True):
    """Both modes against central differences, along a few random directions."""
    rng = np.random.default_rng(0)
    forward = jax.jit(lambda point, direction: jax.jvp(function, (point,), (direction,)))
    jacobian = jax.jit(jax.jacrev(function))(point) if reverse else None
    for direction in rng.normal(size=(3, len(point))):
        ahead, behind = (forward(point + h * direction, direction)[0] for h in (1e-4, -1e-4))
        expected, found = (ahead - behind) / 2e-4, forward(point, direction)[1]
        assert abs(found - expected).max() < tolerance * abs(expected).max()
        if reverse:
            assert abs(jacobian @ direction - expected).max() < tolerance * abs(expected).max()


@pytest.mark.parametrize("kind", SETS)
@pytest.mark.in_ci(0)
def test_the_time_and_the_weights_in_every_argument(kind):
    point, rebuild = flat_problem(kind)

    def solution(point):
        best = jb.optimal_allocation(*rebuild(point), tolerance=1e-8)
        return jnp.append(best.weights, jnp.log(best.time))

    check_jacobian(solution, point, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [None, "box", "polytope", "ball"])
@pytest.mark.in_ci(2)
def test_the_closest_alternative_in_every_argument(kind):
    point, rebuild = flat_problem(kind)
    answer = int(rebuild(point)[0].values.argmax())

    def alternative(point):
        near = jb.closest_alternative(*rebuild(point[5:]), answer, point[:5])
        return jnp.append(near.parameter, near.divergence)

    check_jacobian(alternative, jnp.concatenate([jnp.arange(1.0, 6), point]), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "floor"), [(None, None), (None, 0.1), ("box", None), ("ball", None)]
)
@pytest.mark.in_ci(1)
def test_second_derivatives_of_the_time(kind, floor):
    point, rebuild = flat_problem(kind)

    def time(point):
        return jb.characteristic_time(*rebuild(point), floor=floor, tolerance=1e-8)

    check_jacobian(jax.grad(time), point, 1e-4, reverse=kind is None and floor is None)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [None, "ball"])
@pytest.mark.in_ci(1)
def test_tilting_fewer_arms_than_dimensions(kind):
    bandit = random_bandit(np.random.default_rng(1), 3, 2, kind)

    def time(arms):
        tilted = dataclasses.replace(bandit, arms=arms.reshape(2, 3))
        return jb.characteristic_time(tilted, jb.Best(0.1), tolerance=1e-8)

    check_jacobian(time, bandit.arms.ravel(), 1e-4, reverse=False)


@jax.jit
def all_derivatives(bandit, goal):
    def solution(bandit, goal):
        best = jb.optimal_allocation(bandit, goal)
        return best.time, best.weights

    return jax.jacrev(solution, argnums=(0, 1))(bandit, goal)


@pytest.mark.parametrize(
    ("arms", "theta", "answers", "epsilon"),
    [
        pytest.param(AXES, [1, 0, 0.5], AXES[[0, 1, 1, 1]], 0, id="singular design"),
        pytest.param(AXES, [1, 1, 0.2], AXES, 0.1, id="tied answers"),
        pytest.param(AXES[[0, 0, 1, 2]], [1, 0.5, 0.5], AXES, 0, id="repeated arms"),
        pytest.param(AXES[[0, 1, 1, 3]], [1, 0, 3], AXES[[0, 1, 1, 3]], 0, id="arms in a plane"),
        pytest.param(AXES, [1, 1, 0], AXES, 0, id="infinite time"),
        pytest.param(AXES, [1, 0, 0], AXES[[0, 0, 0, 0]], 0, id="no rival"),
    ],
)
def test_derivatives_are_moderate_where_the_solution_is_degenerate(arms, theta, answers, epsilon):
    bandit = jb.LinearBandit(arms, np.array(theta, float), answers)
    (time, _), weights = derivatives = all_derivatives(bandit, jb.Best(float(epsilon)))
    assert np.isfinite(ravel_pytree(derivatives)[0]).all()
    assert abs(weights[0].theta).max() < 100
    # The time goes as the noise squared, which is one check that holds even at a kink.
    expected = 2 * np.nan_to_num(jb.characteristic_time(bandit, jb.Best(epsilon)), posinf=0)
    assert time.noise_std == pytest.approx(expected, rel=1e-6)


def test_the_gradient_at_a_singular_design_is_that_of_the_closed_form():
    bandit = jb.LinearBandit(AXES, np.array([1, 0.3, 0.5]), AXES[[0, 1, 1, 1]])
    (time, goal), _ = all_derivatives(bandit, jb.Best(0.1))
    slope = 16 / 0.8**3  # of 8 / (θ₁ − θ₂ + ε)²
    np.testing.assert_allclose(time.theta, [-slope, slope, 0], atol=1e-5)
    assert goal.epsilon == pytest.approx(-slope)


def test_invalid_input_has_no_gradient():
    bandit, _ = padded(CASES[0])
    assert np.isnan(gradient(bandit, jb.Best(-0.0001))[0].theta[:2]).all()


@pytest.mark.slow
def test_a_hessian_in_single_precision_is_right_or_nan():
    rng = np.random.default_rng(0)
    arms, thetas = rng.normal(size=(400, 4, 2)), rng.normal(size=(400, 2))
    arms[0], thetas[0] = [[1.2, 1.4], [-1.3, 0.6], [1.3, 0.9], [-0.9, -1.4]], [0.2, -1.3]

    def hessian(given):
        time = jax.hessian(
            lambda x: jb.characteristic_time(jb.LinearBandit(given[0], x), jb.Best())
        )
        return time(given[1])

    exact, found = (
        np.array(jax.lax.map(hessian, (arms.astype(x), thetas.astype(x)))) for x in (float, "f4")
    )
    errors = abs(found - exact).max((1, 2)) / abs(exact).max((1, 2))
    assert exact[0, 0, 0] == pytest.approx(5.54, abs=0.01) and np.isfinite(exact).all()
    assert np.nanmax(errors) < 0.05 and np.isnan(errors).mean() < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("cap", [None, 0.45])
def test_the_weights_derivatives_in_single_precision_do_not_blend_across_a_kink(cap):
    rng = np.random.default_rng(0)
    arms, thetas = (rng.normal(size=x).astype("f4") for x in ((400, 4, 2), (400, 2)))

    def weights(arms, theta, **options):
        bandit = jb.LinearBandit(arms, theta)
        return jb.optimal_allocation(bandit, jb.Best(0.1), cap=cap, **options).weights

    def slope(given):
        return jax.jvp(lambda x: weights(given[0], x), given[1:], (jnp.ones(2, "f4"),))[1]

    behind, here, ahead = (
        np.array(weights(arms.astype(float), thetas.astype(float) + h, tolerance=1e-10))
        for h in (-1e-3, 0, 1e-3)
    )
    expected = (ahead - behind) / 2e-3
    allowed = 0.02 * abs(expected).max(1) + 0.005
    smooth = abs(ahead - 2 * here + behind).max(1) / 1e-3 < allowed
    errors = abs(np.array(jax.lax.map(slope, (arms, thetas))) - expected).max(1)
    assert smooth.mean() > 0.9 and (errors < allowed)[smooth].all()
