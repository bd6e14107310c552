import json
import math
from pathlib import Path

import exact_families as exact
import jax
import numpy as np
import pytest
from exact_families import FAMILIES, name
from scipy import optimize

import jaxbandits as jb
from jaxbandits import bounds

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/kl_bounds.json").read_text())
MEANS = np.array([0.2, 0.7, 0.45, 0.1, 0.5])


def test_bernoulli_confidence_bounds_match_the_reference(precision):
    table = {key: [row[key] for row in REFERENCE["bernoulli"]] for key in REFERENCE["bernoulli"][0]}
    found = bounds.kl_confidence_bounds(jb.Bernoulli(), table["mean"], table["level"])
    tolerance = {"float32": 1e-6, "float64": 1e-14}[precision]
    np.testing.assert_allclose(found, [table["lower"], table["upper"]], rtol=0, atol=tolerance)


@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_confidence_bounds_have_a_small_relative_error(family, precision):
    rng = np.random.default_rng(0)
    means = (10 ** rng.uniform(-5, 0, 12)).astype(precision)
    levels = (means * 10 ** rng.uniform(-8, 1, 12)).astype(precision)

    def bisected(mean, level, end):
        return float(exact.bisect(lambda q: exact.divergence(family, mean, q) < level, mean, end))

    ends = max(family.lowest, -1e3), min(family.highest, 1e6)
    expected = [[bisected(*pair, end) for pair in zip(means, levels, strict=True)] for end in ends]
    found = bounds.kl_confidence_bounds(family, means, levels)
    np.testing.assert_allclose(found, expected, rtol=50 * np.finfo(precision).eps)


@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_levels_of_zero_and_infinity_give_the_mean_and_the_whole_range(family, precision):
    means = np.array([0, 0.5, 1] * 2, precision)
    levels = np.repeat([0, np.inf], 3).astype(precision)
    lower, upper = jax.jit(lambda *x: (family.lower_bound(*x), family.upper_bound(*x)))(
        means, levels
    )
    np.testing.assert_array_equal(lower, [0, 0.5, 1, *[family.lowest] * 3])
    np.testing.assert_array_equal(upper, [0, 0.5, 1, *[family.highest] * 3])


def finite_differences(function, point, step=1e-6):
    moves = step * np.eye(len(point))
    slopes = [np.subtract(function(point + move), function(point - move)) for move in moves]
    return np.stack(slopes, axis=-1) / (2 * step)


@pytest.mark.parametrize("kind", [jb.Bernoulli, jb.Gaussian, jb.Poisson, jb.Exponential])
def test_confidence_bounds_are_differentiable(kind):
    def ends(x):
        family = kind(x[2]) if kind is jb.Gaussian else kind()
        return jax.numpy.stack(bounds.kl_confidence_bounds(family, x[0], x[1]))

    point = np.array([0.3, 0.2, 1.5])
    expected = finite_differences(jax.jit(ends), point)
    np.testing.assert_allclose(jax.jit(jax.jacrev(ends))(point), expected, rtol=1e-7, atol=1e-12)


def test_slopes_of_confidence_bounds_at_the_ends_of_the_range():
    slopes = jax.jit(jax.vmap(jax.grad(jb.Bernoulli().upper_bound, (0, 1))))
    in_mean, in_level = slopes(np.array([0, 1, 0.5, 0.5]), np.array([0.3, 0.3, 0, np.inf]))
    assert np.isfinite([in_mean, in_level]).all()
    np.testing.assert_allclose(in_mean[1:], [0, 1, 0])
    np.testing.assert_allclose(np.delete(in_level, 2), [np.exp(-0.3), 0, 0])


def chernoff(family, x, y):
    def nearer_x(z):
        return exact.divergence(family, z, x) < exact.divergence(family, z, y)

    return float(exact.divergence(family, exact.bisect(nearer_x, x, y, steps=60), y))


@pytest.mark.parametrize("family", FAMILIES, ids=name)
def test_chernoff_information_matches_its_definition(family, precision):
    x, y = np.array([[0.04, 0.9, 0.5, 0.9999, 1e-5], [0.041, 0.1, 0.5, 0.99999, 0.5]], precision)
    expected = [chernoff(family, *pair) for pair in zip(x, y, strict=True)]
    found = bounds.chernoff_information(family, x, y)
    np.testing.assert_allclose(found, expected, rtol=100 * np.finfo(precision).eps)


def test_chernoff_information_at_the_ends_of_the_range():
    found = bounds.chernoff_information(jb.Bernoulli(), [0, 0.3, 0, 1], [0.3, 1, 1, 1])
    np.testing.assert_allclose(found, [-np.log(0.7), -np.log(0.3), np.inf, 0])


def test_lai_robbins_constant():
    published = jb.Bandit(jb.Bernoulli(), [0.1] + [0.05, 0.02, 0.01] * 3)
    assert bounds.lai_robbins_constant(published) == pytest.approx(17.4452, abs=5e-5)
    gaussian = jb.Bandit(jb.Gaussian([1, 2, 3, 4]), [[1, 1, 0.5, 0], [0, 0, 0, 0]])
    np.testing.assert_allclose(bounds.lai_robbins_constant(gaussian), [2 * 9 / 0.5 + 2 * 16, 0])


@pytest.mark.parametrize("family", [jb.Bernoulli(), jb.Exponential()], ids=name)
def test_h_star_and_the_top_m_bounds_match_their_definitions(family):
    bandit, delta, alpha = jb.Bandit(family, MEANS), 0.05, 2.5
    hardness = optimize.minimize_scalar(
        lambda cut: sum(1 / chernoff(family, mean, cut) for mean in MEANS),
        bounds=(0.45, 0.5),
        options={"xatol": 1e-9},
    ).fun
    assert bounds.h_star(bandit, 2) == pytest.approx(hardness, rel=1e-10)

    k1 = 2 * math.e + 1.053 + math.e / (alpha - 1) + (math.e + 1) / (alpha - 1) ** 2
    rate = math.log(k1 * 5 * hardness**alpha / delta)
    upper = bounds.top_m_upper_bound(bandit, 2, delta=delta, alpha=alpha)
    assert upper == pytest.approx(4 * alpha * hardness * (rate + math.log(rate)), rel=1e-10)

    time = sum(1 / exact.divergence(family, mean, 0.45 if mean > 0.45 else 0.5) for mean in MEANS)
    lower = float(time * exact.divergence(jb.Bernoulli(), delta, 1 - delta))
    assert bounds.top_m_lower_bound(bandit, 2, delta=delta) == pytest.approx(lower, rel=1e-12)


@pytest.mark.slow
def test_bounds_of_a_bandit_are_batched_and_differentiable():
    def measures(means):
        bandit = jb.Bandit(jb.Bernoulli(), means)
        lower = bounds.top_m_lower_bound(bandit, 2, delta=0.1)
        return jax.numpy.stack(
            [bounds.lai_robbins_constant(bandit), bounds.h_star(bandit, 2), lower]
        )

    both = jax.jit(jax.vmap(lambda means: (measures(means), jax.jacfwd(measures)(means))))
    edges, tied, invalid = [0, 1, 1, 0, 0.5], [0.5, 0.7, 0.5, 0, 0], [0.2, 1.7, 0.4, 0, 0]
    values, slopes = both(np.array([MEANS, edges, tied, invalid]))
    expected = finite_differences(lambda x: both(np.array([x] * 4))[0][0], MEANS, step=1e-7)
    np.testing.assert_allclose(slopes[0], expected, rtol=1e-5)
    assert np.isfinite(values[1]).all() and np.isfinite(slopes[:3]).all()
    assert np.isinf(values[2, 1:]).all() and np.isnan(values[3]).all()


def test_traced_input_is_invalid_entry_by_entry():
    found = jax.jit(bounds.kl_divergence)(jb.Bernoulli(), np.array([0.5, 1.5]), 0.5)
    np.testing.assert_array_equal(found, [0, np.nan])


BANDIT = jb.Bandit(jb.Bernoulli(), MEANS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.kl_divergence(jb.Bernoulli(), 0.5, 2), "other must be between 0 and 1"),
        (lambda: bounds.kl_divergence(jb.Poisson(), [1, 2], [1, 2, 3]), "must broadcast"),
        (lambda: bounds.kl_divergence(0.5, 0.5, 0.5), "family must be"),
        (lambda: bounds.kl_confidence_bounds(jb.Poisson(), 1, -1), "level must be at least 0"),
        (lambda: bounds.kl_confidence_bounds(jb.Gaussian(-1), 1, 1), "std must be"),
        (lambda: bounds.h_star(BANDIT, 5), "m must be between 1 and 4"),
        (lambda: bounds.h_star(jb.LinearBandit([[1], [2]], [1])), "independent arms"),
        (lambda: bounds.top_m_lower_bound(BANDIT, 1, delta=0.7), "delta must be below 0.5"),
        (lambda: bounds.top_m_upper_bound(BANDIT, 1, delta=0.1, alpha=2), "alpha must be"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
