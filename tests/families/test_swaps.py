import itertools

import exact_families as exact
import jax
import numpy as np
import pytest
from exact_families import FAMILIES, name

import jaxbandits as jb
from jaxbandits.families.shared import swaps
from jaxbandits.families.unknown_variance import Studentised


def swap(family_a, family_b, w_a, a, w_b, b, epsilon):
    return swaps.swap(swaps.Side(family_a, w_a, a), swaps.Side(family_b, w_b, b), epsilon)


def swap_cost(*arguments):
    return swap(*arguments).cost


# (w_a, μ_a, w_b, μ_b, ε)
INSIDE_THE_RANGE = [
    (1, 0.5, 1, 0.4, 0),
    (3e4, 0.041, 1e4, 0.04, 0),
    (2, 0.5, 5, 0.55, 0.1),
    (1, 0.3, 1, 0.5, 0.1),  # wrong already
    (1e7, 0.98, 1, 0.9, 0.05),  # y is within rounding of 1
    (1, 0.02, 1e7, 0.01, 0.05),  # x is within rounding of 0
    (1, 0.3, 100, 0.25, 0.25),
    (1, 0.6, 3, 0.3, 0.875),
    (1e-3, 0.9, 1, 1e-4, 1e-5),
    (0, 0.5, 2, 0.1, 0.3),  # b is below ε, which is evidence with no pull of a
    (0, 0.5, 2, 0.4, 0.1),
    (2, 0.9, 0, 0.4, 0.3),
    (0, 0.5, 0, 0.4, 0),
]
AT_THE_ENDS = [
    (w_a, a, w_b, b, epsilon)
    for (w_a, w_b), epsilon in itertools.product([(3, 2), (0, 2), (3, 0)], [0, 0.25])
    for a, b in itertools.product([0, 1], repeat=2)
]


@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_cost_is_the_minimum_that_defines_it(family, precision):
    other = jb.Gaussian(2.0) if isinstance(family, jb.Gaussian) else family
    cases = np.array(INSIDE_THE_RANGE + AT_THE_ENDS, precision)
    found = jax.jit(swap)(family, other, *cases.T)
    assert found.cost.dtype == precision and np.isfinite(found).all()
    # No exponential law has mean 0, so there the cost need only be finite.
    count = len(INSIDE_THE_RANGE) if isinstance(family, jb.Exponential) else len(cases)
    expected = [exact.swap_cost(family, other, *case) for case in cases[:count]]
    rounding = 50 * np.finfo(precision).eps
    np.testing.assert_allclose(found.cost[:count], expected, rtol=rounding, atol=1e-17)
    assert (found.mean_b - found.mean_a >= cases[:, 4] - rounding).all()
    assert (family.lowest <= found.mean_a).all() and (found.mean_b <= family.highest).all()


def test_bernoulli_arms_cannot_be_more_than_one_apart():
    cost = jax.jit(swap_cost)(jb.Bernoulli(), jb.Bernoulli(), 1, 0.5, 1, 0.4, np.array([1, 1.5]))
    np.testing.assert_array_equal(cost, np.inf)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=name)
@pytest.mark.in_ci(4)
def test_random_costs_over_many_scales(family, precision):
    rng = np.random.default_rng(0)
    cases = 10 ** rng.uniform([-6, -4, 0, -4, -4], [6, 0, 0, 0, 0], (300, 5))
    cases[::2, [1, 3]] = 1 - cases[::2, [1, 3]]
    cases[::3, 4] = 0
    cases = cases[cases[:, 1] - cases[:, 3] > -0.9 * cases[:, 4]].astype(precision)
    expected = [exact.swap_cost(family, family, *case) for case in cases]
    found = jax.jit(swap_cost)(family, family, *cases.T)
    np.testing.assert_allclose(found, expected, rtol=100 * np.finfo(precision).eps)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_slopes_are_finite_for_zero_weights_and_at_the_ends(family, precision):
    cases = np.array(INSIDE_THE_RANGE + AT_THE_ENDS, precision)
    if isinstance(family, jb.Exponential):
        cases = cases[: len(INSIDE_THE_RANGE)]
    slopes = jax.jit(jax.grad(lambda x: swap_cost(family, family, *x.T).sum()))(cases)
    assert np.isfinite(slopes).all()


@pytest.mark.parametrize("unit", [1, 1e-12, 1e12])
def test_the_cheaper_of_two_close_minima_is_found(precision, unit):
    # Around spreads of 1/4 and equal weights, a cost's two minima and its maximum come together.
    rng = np.random.default_rng(0)
    s_a, s_b, w_b = rng.uniform([0.1, 0.1, 0.6], [0.3, 0.3, 1.6], (20_000, 3)).T[..., None]
    t = np.linspace(0, 1, 501)
    scanned = (np.log1p(t**2 / s_a) + w_b * np.log1p((1 - t) ** 2 / s_b)).min(1) / 2
    s_a, s_b, w_b = (x[:, 0].astype(precision) for x in (s_a * unit**2, s_b * unit**2, w_b))
    one, zero = np.ones_like(w_b), np.zeros_like(w_b)
    families = Studentised(unit * one, s_a), Studentised(zero, s_b)
    found = jax.jit(swap_cost)(*families, one, unit * one, w_b, zero, zero)
    # The scan's step of 1/500, with a curvature of at most 26, leaves it 1.3e-5 too high at most.
    np.testing.assert_allclose(found, scanned, rtol=0, atol=1.5e-5)
