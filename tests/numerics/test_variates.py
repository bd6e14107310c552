"""Random draws and quantiles against SciPy."""

import itertools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import over_lanes
from jaxbandits.numerics.lanes.values import Lanes
from jaxbandits.numerics.random import quantiles, variates
from jaxbandits.numerics.random.gamma import beta, gamma
from jaxbandits.numerics.special import elementary

SIZE = 100_000
# A correct sampler fails one of these seeded tests for about one seed in ten thousand.
LEAST_P_VALUE = 1e-4


def words(size=SIZE):
    return random.threefry((jnp.uint32(1), jnp.uint32(2)), jnp.arange(size), 0)


def test_threefry_equals_that_of_jax():
    key, counters = np.array([7, 2**32 - 5], np.uint32), np.arange(20, dtype=np.uint32) * 2**27
    ours = random.threefry(tuple(key), counters[:10], counters[10:])
    np.testing.assert_array_equal(np.concatenate(ours), threefry_2x32(tuple(key), counters))


def test_normal_and_uniform(precision):
    bits = words()
    assert stats.kstest(random.normal(bits, precision), "norm").pvalue > LEAST_P_VALUE
    assert stats.kstest(random.uniform(bits, precision), "uniform").pvalue > LEAST_P_VALUE
    ends = (jnp.array([0, 2**32 - 1], jnp.uint32),) * 2
    assert np.isfinite(random.normal(ends, precision)).all()
    assert 0 < random.uniform(ends, precision).min() < random.uniform(ends, precision).max() < 1


def test_ties_are_broken_evenly_even_by_consecutive_seeds():
    scores, keys = (
        jnp.array([1.0, 1, 0, 1, -jnp.inf, 1]),
        jax.vmap(jax.random.key)(jnp.arange(SIZE)),
    )
    arms = np.asarray(jax.jit(jax.vmap(random.argmax, (None, 0)))(scores, keys))
    assert set(arms) == {0, 1, 3, 5}
    _, successive_pairs = np.unique(arms[::2] * 6 + arms[1::2], return_counts=True)
    assert len(successive_pairs) == 16
    assert stats.chisquare(successive_pairs).pvalue > LEAST_P_VALUE


def test_many_tied_scores_win_equally_often():
    keys = jax.vmap(jax.random.key)(jnp.arange(4 * SIZE))
    arms = jax.jit(jax.vmap(random.argmax, (None, 0)))(jnp.zeros(200), keys)
    assert stats.chisquare(np.bincount(arms, minlength=200)).pvalue > LEAST_P_VALUE


def assert_independent_and_uniform(levels, kinds):
    """`levels` has a row for each key, in which each of `kinds` laws comes several times."""
    for column in levels.reshape(-1, kinds).T:
        assert stats.kstest(column, "uniform").pvalue > LEAST_P_VALUE
        # The far tails, which that test hardly sees and Thompson sampling lives on.
        for count in (column < 1e-4).sum(), (column > 1 - 1e-4).sum():
            assert stats.binomtest(count, len(column), 1e-4).pvalue > LEAST_P_VALUE
    both = np.hstack([levels, abs(levels - 0.5)])
    assert abs(np.corrcoef(both.T) - np.eye(both.shape[1])).max() < 5 / SIZE**0.5
    # Neighbours come from an arithmetic progression, so three of them could be related.
    cells = (levels[:, :3] * 8).astype(int).clip(0, 7) @ [1, 8, 64]
    assert stats.chisquare(np.bincount(cells)).pvalue > LEAST_P_VALUE


def step_keys():
    """As the engine gives them: one word counts runs, and the other steps."""
    return tuple(jnp.asarray(x, jnp.uint32) for x in np.divmod(np.arange(SIZE), 1000))


@pytest.mark.slow
@pytest.mark.as_users
def test_gamma(precision):
    shapes = np.tile([1, 1.01, 4, 30, 1e3, 1e6], 6)  # more than one group
    draws = jax.jit(jax.vmap(gamma, (0, None)))(step_keys(), jnp.asarray(shapes, precision))
    assert_independent_and_uniform(stats.gamma.cdf(np.asarray(draws, float), shapes), 6)


@pytest.mark.slow
@pytest.mark.as_users
def test_beta_in_lanes(precision):
    a, b = np.tile([[1, 1, 50, 2, 3, 400, 1e5], [1, 70, 1, 2, 900, 500, 1e6]], 3)
    shapes, keys = jnp.asarray([a, b], precision), jax.tree.map(Lanes, step_keys())
    draws = jax.jit(over_lanes(beta, SIZE))(keys, *shapes).array
    assert_independent_and_uniform(stats.beta.cdf(np.asarray(draws.T, float), a, b), 7)
    # A lane's draws do not depend on how many tries the other lanes need.
    few = jax.tree.map(lambda words: words[:64], keys)
    np.testing.assert_allclose(
        jax.jit(over_lanes(beta, 64))(few, *shapes).array, draws[:, :64], rtol=1e-4
    )


@pytest.mark.slow
def test_poisson(precision):
    draw = jax.jit(jax.vmap(variates.poisson, (0, None)))
    assert not draw(words(), jnp.asarray(0, precision)).any()
    for mean in (0.02, 1.5, 9.9, 10, 63.5, 1e6):
        counts = np.asarray(draw(words(), jnp.asarray(mean, precision)), float)
        # Spreading each count evenly over its step of the distribution function gives a uniform.
        spread = np.random.default_rng(0).random(SIZE) * stats.poisson.pmf(counts, mean)
        assert (
            stats.kstest(stats.poisson.cdf(counts, mean) - spread, "uniform").pvalue > LEAST_P_VALUE
        )


SHAPES = [1, 2, 3.5, 11, 13, 200, 1e4, 1e7]
TAILS = [0.9, 0.5, 0.3, 1e-2, 1e-5, 1e-9, 1e-20]
TOLERANCE = {"float32": 2e-5, "float64": 1e-9}


@pytest.mark.slow
@pytest.mark.as_users
def test_beta_quantiles(precision):
    grid = np.array(list(itertools.product(SHAPES, SHAPES, TAILS)), precision).T
    a, b, tail = grid.astype(float)
    found = jax.jit(quantiles.beta_upper_quantile)(*grid)
    np.testing.assert_allclose(found, stats.beta.isf(tail, a, b), rtol=TOLERANCE[precision])


def exact_lower_quantile(shape, tail, guess):
    def excess(x):
        series = mpmath.hyp1f1(1, shape + 1, x, maxterms=10**6)
        return shape * mpmath.log(x) - x - mpmath.loggamma(shape + 1) + mpmath.log(series / tail)

    with mpmath.workdps(30):
        return float(mpmath.findroot(excess, (guess, guess - 1), tol=1e-16))


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize("upper", [True, False])
def test_gamma_quantiles(precision, upper):

    grid = np.array(list(itertools.product(SHAPES, TAILS)), precision).T
    shape, tail = grid.astype(float)
    found = jax.jit(quantiles.gamma_quantile, static_argnames="upper")(*grid, upper=upper)
    expected = (stats.gamma.isf if upper else stats.gamma.ppf)(tail, shape)
    # SciPy cuts its series short far down the lower tail of a huge shape, so mpmath mends it there.
    for case in np.flatnonzero((shape > 1e6) & (tail < 1e-3) & (not upper)):
        expected[case] = exact_lower_quantile(shape[case], tail[case], expected[case])
    np.testing.assert_allclose(found, expected, rtol=TOLERANCE[precision])


def test_bounds_on_beta_quantiles_hold_and_are_close(precision):
    shapes = [*range(1, 13), 20, 50, 200, 1e3, 1e4, 1e5, 1e7]
    tails = [1 / 2, 1 / 3, 1 / 5, 0.05, 1e-2, 1e-3, 1e-5, 1e-9]
    grid = np.array(list(itertools.product(shapes, shapes, tails)), precision).T
    a, b, tail = grid.astype(float)
    low, high = jax.jit(quantiles.beta_log_odds_range)(*grid)
    at_low, at_high = (stats.beta.cdf(special.expit(-np.float64(x)), b, a) for x in (low, high))
    assert (at_low >= tail).all() and (at_high <= tail).all()
    gaps = (high - low) / np.sqrt(1 / a + 1 / b)
    assert np.quantile(gaps[tail < 0.02], 0.9) < 1e-3


@pytest.mark.as_users
@pytest.mark.parametrize("name", ["log", "log1p", "expm1"])
def test_elementary_functions_are_within_a_few_roundings(name):
    sizes = np.geomspace(1e-30, 1e30, 20_001)
    points = {
        "log": [sizes, np.linspace(0.5, 2, 5000)],
        "log1p": [sizes, -sizes[sizes < 1], sizes[(sizes > 1e-7) & (sizes < 1)] - 1],
        "expm1": [-sizes, np.linspace(-3, 1, 5000), [-np.inf, np.nan]],
    }
    x = np.concatenate(points[name]).astype(np.float32)
    found = jax.jit(getattr(elementary, name))(x)
    np.testing.assert_allclose(found, getattr(np, name)(x.astype(float)), rtol=4e-7)


def test_stirling_error(precision):
    x = np.linspace(1, 40, 400).astype(precision).astype(float)
    exact = special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    found = jax.jit(variates.stirling_error)(x.astype(precision))
    np.testing.assert_allclose(found, exact, rtol=0, atol=4e-6 if precision == "float32" else 1e-13)
