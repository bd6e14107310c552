import itertools

import chex
import cvxpy as cp
import jax
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import designs


def variances(arms, weights, directions):
    return ((directions @ np.linalg.pinv(np.sqrt(weights)[:, None] * arms)) ** 2).sum(1)


def test_the_g_optimal_variance_is_the_rank():
    arms = np.random.default_rng(0).normal(size=(4, 6, 3))
    arms[1, :, 2] = arms[1, :, 0]
    arms[2] *= [1e-3, 1, 1e3]
    arms[3] = 0
    design = designs.g_optimal(arms)
    assert design.converged.all()
    np.testing.assert_allclose(design.variance, [3, 2, 3, 0], rtol=1e-6)
    for own, weights, rank in zip(arms, np.asarray(design.weights), [3, 2, 3, 0], strict=True):
        assert variances(own, weights, own).max() == pytest.approx(rank, rel=1e-6)


@pytest.mark.parametrize("active", [[1, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1]])
def test_xy_designs_match_cvxpy(active):
    rng, active = np.random.default_rng(1), np.array(active, bool)
    arms, answers = rng.normal(size=(6, 3)), rng.normal(size=(4, 3))
    differences = np.array([x - y for x, y in itertools.combinations(answers[active], 2)])
    shares = cp.Variable(6, nonneg=True)
    worst = cp.max(
        cp.hstack([cp.matrix_frac(y, arms.T @ cp.diag(shares) @ arms) for y in differences])
    )
    expected = cp.Problem(cp.Minimize(worst), [cp.sum(shares) == 1]).solve("CLARABEL")
    design = designs.xy_optimal(arms, answers, active=active)
    assert design.converged and design.variance == pytest.approx(expected, rel=1e-6)
    assert variances(arms, design.weights, differences).max() == pytest.approx(expected, rel=1e-6)


def test_one_active_answer_leaves_nothing_to_measure():
    arms = np.random.default_rng(1).normal(size=(6, 3))
    design = designs.xy_optimal(arms, arms[:4], active=np.arange(4) == 2)
    assert design.converged and design.variance == 0
    np.testing.assert_allclose(design.weights, 1 / 6)


@pytest.mark.parametrize("total", [0, 1, 3, 5, 6, 17, 1000, 2**31 - 1])
def test_rounding_is_efficient(total, precision):
    weights = np.random.default_rng(2).dirichlet(np.ones(5), size=50)
    weights = np.hstack([np.maximum(weights, 1e-3), np.zeros((50, 1)), np.full((50, 1), 1e-9)])
    pulls = np.asarray(jax.jit(designs.round_to_pulls)(weights, total), np.int64)
    assert (pulls.sum(1) == total).all() and (pulls[:, 5:] == 0).all()
    shares = weights[:, :5] / weights[:, :5].sum(1, keepdims=True)
    if total < 5:
        np.testing.assert_array_equal(pulls[:, :5], (-shares).argsort(1).argsort(1) < total)
    else:
        rounding = 4 * np.finfo(precision).eps
        assert (pulls[:, :5] >= np.maximum((total - 5) * shares * (1 - rounding), 1)).all()


def test_no_other_rounding_has_a_better_worst_arm():
    shares = np.array([0.52, 0.27, 0.15, 0.06])
    options = np.array([n for n in itertools.product(range(12), repeat=4) if sum(n) == 11])
    pulls = np.asarray(designs.round_to_pulls(shares, 11))
    assert (pulls / shares).min() == (options / shares).min(1).max()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: designs.g_optimal([1, 2]), "arms must have shape"),
        (lambda: designs.xy_optimal([[1, 0]], np.eye(2)), "cannot tell them apart"),
        (lambda: designs.xy_optimal(np.eye(2), active=[0, 1]), "active must be booleans"),
        (lambda: designs.xy_optimal(np.eye(2), active=[True]), "active must have shape"),
        (lambda: designs.round_to_pulls([0, 0], 5), "weights must not all be 0"),
        (lambda: designs.round_to_pulls([1, -1], 5), "weights must be finite and at least 0"),
        (lambda: designs.round_to_pulls([1, 1], 2.5), "total must be a whole number"),
        (lambda: designs.round_to_pulls([1, 1], 2, arms=np.eye(3)), "a row for each weight"),
        (lambda: designs.round_to_pulls([1, 1], 2, arms=[[1], [np.nan]]), "arms must be finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_traced_bad_input_gives_minus_one():
    np.testing.assert_array_equal(jax.jit(designs.round_to_pulls)(np.ones(2), -3), -1)


FACTORIAL = np.array([(1, *signs) for signs in itertools.product([-1, 1], repeat=3)])


def test_four_runs_of_a_factorial_are_a_half_fraction(precision):
    pulls = np.asarray(designs.round_to_pulls(np.ones(8), 4, arms=FACTORIAL))
    np.testing.assert_array_equal(FACTORIAL.T * pulls @ FACTORIAL, 4 * np.eye(4))
    # Without the arms, the first four are taken.
    np.testing.assert_array_equal(designs.round_to_pulls(np.ones(8), 4), np.arange(8) < 4)


def test_rounding_keeps_the_rank_whenever_the_total_allows(precision):
    rng = np.random.default_rng(3)
    # Few distinct rows, so that the heaviest arms are often dependent.
    whole = rng.integers(-1, 2, (200, 8, 4)) * (rng.random((200, 8, 4)) < 0.4)
    whole[::3, :, 3] = whole[::3, :, 0] - whole[::3, :, 1]
    weights = 10 ** rng.uniform(-3, 0, (200, 8)) * (rng.random((200, 8)) < 0.8)
    ranks = np.linalg.matrix_rank(whole * (weights > 0)[..., None])
    arms, compiled = whole * [1e-3, 1, 0.1, 1e4], jax.jit(designs.round_to_pulls)
    for total in range(10):
        pulls, enough = np.asarray(compiled(weights, total, arms=arms)), total >= ranks
        assert (pulls[~enough] == -1).all() and (pulls[enough].sum(1) == total).all()
        assert (pulls[weights == 0] <= 0).all()
        kept = np.linalg.matrix_rank(whole * pulls[..., None])
        np.testing.assert_array_equal(kept[enough], ranks[enough])
        ample = total >= (weights > 0).sum(1)
        plain = np.asarray(designs.round_to_pulls(weights, total))
        np.testing.assert_array_equal(pulls[ample], plain[ample])


def test_concrete_arms_keep_a_rank_that_float32_would_lose(float32):
    years = np.array([2017, 2017, 2018, 2018, 2019])
    arms = np.c_[years**0, years, years**2]
    pulls = np.asarray(designs.round_to_pulls([[5, 4, 3, 2, 1]] * 2, 3, arms=arms))
    np.testing.assert_array_equal(pulls, [[1, 0, 1, 0, 1]] * 2)
    with pytest.raises(ValueError, match=r"at least 3 to keep the rank.* got 2"):
        designs.round_to_pulls(np.ones(5), 2, arms=arms)


def traced(call, *shape):
    """Runs the checks of a call on arms of this shape, and allocates nothing."""
    return jax.eval_shape(call, jax.ShapeDtypeStruct(shape, np.float32))


def simulating(rule, **options):
    def call(arms):
        bandit = jb.LinearBandit(arms, arms[0])
        return jb.identify(jax.random.key(0), rule, bandit, jb.Best(), delta=0.1, **options)

    return call


@pytest.mark.parametrize(
    ("call", "shape", "message"),
    [
        (designs.xy_optimal, (20_000, 5), "xy_optimal on 20,000 arms.* 71 GB"),
        (designs.xy_optimal, (100_000, 300, 5), "smaller stack"),
        (designs.g_optimal, (40_000, 250), "g_optimal on 40,000 arms.* 51 GB"),
        (simulating(jb.RAGE()), (2000, 5), "RAGE on 2,000 arms.* 96 GB"),
        (simulating(jb.XYStatic()), (3000, 2), "XYStatic on 3,000 arms.* 54 GB"),
        (simulating(jb.XYAdaptive()), (3000, 2), "XYAdaptive on 3,000 arms.* 54 GB"),
        (simulating(jb.XYStatic()), (800, 2), "tile of 32 runs.* 65 GB.* Lower tile_width"),
    ],
)
def test_a_size_beyond_memory_is_refused(call, shape, message):
    with pytest.raises(ValueError, match=message):
        traced(call, *shape)


@pytest.mark.slow
def test_sizes_that_fit_are_not_refused():
    # A stack that would not fit at once is solved in parts.
    chex.assert_shape(traced(designs.xy_optimal, 200, 1000, 5).weights, (200, 1000))
    chex.assert_shape(traced(simulating(jb.XYStatic(), tile_width=1), 800, 2).pulls, (1, 800))
