import re

import exact_families as exact
import jax
import numpy as np
import pytest
from exact_families import FAMILIES, name
from scipy import stats

import jaxbandits as jb

MEANS = [1e-6, 0.04, 0.041, 0.3, 0.5, 0.5001, 0.62, 0.9999]


@pytest.mark.as_users
@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_divergence_is_accurate_for_close_and_distant_means(family, precision):
    p, q = np.meshgrid(*[np.array(MEANS, precision)] * 2)
    expected = [float(exact.divergence(family, *pair)) for pair in zip(p.flat, q.flat, strict=True)]
    found = jb.bounds.kl_divergence(family, p, q)
    assert found.dtype == precision
    np.testing.assert_allclose(found.ravel(), expected, rtol=40 * np.finfo(precision).eps)


def test_divergence_at_the_ends_of_the_range():
    found = jb.bounds.kl_divergence(jb.Bernoulli(), [0, 1, 0, 1, 0.5, 0], [0, 1, 0.5, 0.5, 0, 1])
    np.testing.assert_allclose(found, [0, 0, np.log(2), np.log(2), np.inf, np.inf])
    np.testing.assert_allclose(jb.bounds.kl_divergence(jb.Poisson(), [0, 2], [2, 0]), [2, np.inf])


@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_divergence_has_the_right_first_and_second_derivatives(family):
    def divergence(pair):
        return family.divergence(*pair)

    points = np.array([[0.3, 0.6], [0.3, 0.3], [0.04, 0.041]])
    found = jax.jit(jax.vmap(lambda x: (jax.grad(divergence)(x), jax.hessian(divergence)(x))))
    for point, gradient, hessian in zip(points, *found(points), strict=True):
        orders = [(1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
        expected = [
            float(exact.mp.diff(lambda p, q: exact.divergence(family, p, q), tuple(point), order))
            for order in orders
        ]
        np.testing.assert_allclose([*gradient, *hessian.ravel()], expected, rtol=1e-10, atol=1e-14)


def test_the_infinite_slope_at_mean_zero_is_steep_and_spoils_nothing():
    in_mean, in_other = jax.jit(jax.grad(jb.Bernoulli().divergence, (0, 1)))(0.0, 0.2)
    assert -np.inf < in_mean < -700
    np.testing.assert_allclose(in_other, 1 / 0.8)


def test_jit_can_tell_the_families_apart():
    structures = [jax.tree.structure(family) for family in FAMILIES]
    assert all(structures.count(structure) == 1 for structure in structures)


def test_variances_match_scipy():
    laws = [stats.bernoulli(0.3), stats.norm(0.3, 0.5), stats.poisson(0.3), stats.expon(scale=0.3)]
    for family, law in zip(FAMILIES, laws, strict=True):
        np.testing.assert_allclose(family.variance(0.3), law.var())


@pytest.mark.parametrize(
    ("family", "possible", "impossible"),
    [
        (jb.Bernoulli(), [0, 1, True], [0.5, 2, -1, np.nan]),
        (jb.Gaussian(), [-3.5], [np.inf, np.nan]),
        (jb.Poisson(), [0, 7.0], [-1, 1.5, np.inf]),
        (jb.Exponential(), [0, 2.5], [-0.1, np.inf]),
    ],
)
def test_rewards_outside_the_support_are_refused(family, possible, impossible):
    assert all(map(family.check_reward, possible))
    for reward in impossible:
        with pytest.raises(ValueError, match=f"reward must be .* for {name(family)} arms"):
            family.check_reward(reward)
    assert not jax.jit(family.check_reward)(float(impossible[0]))


def test_a_stack_gives_every_arm_of_every_instance_its_std():
    many = jb.stack([jb.Bandit(jb.Gaussian(2), [1, 0]), jb.Bandit(jb.Gaussian([3, 4]), [0, 1])])
    np.testing.assert_array_equal(many.family.std, [[2, 2], [3, 4]])
    assert many.batch_shape == many.problem.batch_shape == (2,)
    assert jb.Gaussian([3.0, 4.0]).of_arm(1).std == 4


@pytest.mark.parametrize(
    ("bandit", "goal", "message"),
    [
        (jb.Bandit(jb.Bernoulli(), [0.5, 1.2]), jb.Best(), "between 0 and 1 for Bernoulli"),
        (jb.Bandit(jb.Poisson(), [1, -1]), jb.Best(), "got -1 at index [1]"),
        (jb.Bandit(jb.Exponential(), [1, 0]), jb.Best(), "means must be finite and positive"),
        (jb.Bandit(jb.Gaussian(), [1, np.nan]), jb.Best(), "means must be finite"),
        (jb.Bandit(jb.Gaussian(0), [1, 0]), jb.Best(), "std must be finite and positive"),
        (jb.Bandit(jb.Gaussian([1, 2, 3]), [1, 0]), jb.Best(), "std must be one number or one"),
        (jb.Bandit(jb.Gaussian(), []), jb.Best(), "means must have shape (K,)"),
        (jb.Bandit(jb.Bernoulli, [1, 0]), jb.Best(), "with the parentheses"),
        (jb.Bandit(jb.Gaussian(), [1, 0]), jb.TopM(3), "m must be at most the number of arms"),
        (
            jb.Bandit(jb.Bernoulli(), [0, 0]),
            jb.Best(0.1, kind="multiplicative"),
            "a multiplicative epsilon needs a positive best value",
        ),
    ],
)
def test_bad_bandits_are_refused_by_name(bandit, goal, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        jb.optimal_allocation(bandit, goal)
