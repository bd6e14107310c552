"""Input that float32 cannot hold gets the right result, or else none that looks right."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.allocation.precision import relative_rounding

pytestmark = pytest.mark.usefixtures("float32")

KEY, GOAL = jax.random.key(0), jb.Best(0.1)
YEARS = np.arange(2017.0, 2025)
TREND = jb.LinearBandit(np.c_[YEARS**0, YEARS, YEARS**2], np.array([-(2020.0**2), 4040, -1]) / 4)
# The same means, from features that need no care.
CENTRED = jb.LinearBandit(np.vander(YEARS - 2020, 3, increasing=True), [0, 0, -0.25])
FEATURES = np.c_[np.ones(8), np.random.default_rng(0).normal(size=(8, 2))]
RAISED, LEVEL = (jb.LinearBandit(FEATURES, [base, 0.3, 0.2]) for base in (3e6, 0))
FAR, NEAR = (jb.Bandit(jb.Gaussian(), base + np.array([0.3, 0.1, 0])) for base in (1e6, 0))


def thin_arms(condition):
    """Random arms with that condition number, and arms of the same span that have 1."""
    rng = np.random.default_rng(1)
    plain, turn = np.linalg.qr(rng.normal(size=(8, 3)))[0], np.linalg.qr(rng.normal(size=(3, 3)))[0]
    change = np.diag([1, condition**-0.5, 1 / condition]) @ turn
    theta = np.array([2.0, -1, 0])
    return jb.LinearBandit(plain @ change, np.linalg.solve(change, theta)), jb.LinearBandit(
        plain, theta
    )


def single(tree):
    return jax.tree.map(jnp.float32, tree)


PAIRS = {
    "years": (TREND, CENTRED),
    "years in float32": (single(TREND), CENTRED),
    "intercept": (RAISED, LEVEL),
    "condition 1e6": thin_arms(1e6),
    "condition 1e10": thin_arms(1e10),
    "independent": (FAR, NEAR),
}
pairs = pytest.mark.parametrize(("hard", "easy"), PAIRS.values(), ids=PAIRS)


@pytest.mark.slow
@pytest.mark.as_users
@pairs
def test_allocations_do_not_depend_on_the_origin_or_the_basis(hard, easy):
    found, expected = (jb.optimal_allocation(bandit, GOAL) for bandit in (hard, easy))
    assert found.converged and found.answer == expected.answer and found.time.dtype == np.float32
    np.testing.assert_allclose(found.time, expected.time, rtol=1e-3)


def test_the_closest_parameter_keeps_the_digits_that_it_needs():
    found, expected = (jb.closest_alternative(x, GOAL, 0, [1, 1, 1]) for x in (FAR, NEAR))
    np.testing.assert_allclose(found.parameter - 1e6, expected.parameter, atol=1e-6)
    np.testing.assert_allclose(found.divergence, 0.3**2 / 4, rtol=1e-6)
    np.testing.assert_allclose(jb.allocation_time(FAR, GOAL, [1, 1, 1]), 3 / 0.0225, rtol=1e-6)
    np.testing.assert_allclose(jb.bounds.lai_robbins_constant(FAR), 2 / 0.2 + 2 / 0.3, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize("name", ["years", "years in float32", "condition 1e6", "condition 1e10"])
def test_a_g_optimal_design_has_the_rank_as_its_variance(name):
    design = jb.designs.g_optimal(PAIRS[name][0].arms)
    assert design.converged and abs(design.variance - 3) < 1e-3


class TestConcreteAndTraced(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_rounding_in_float32_arms_is_not_taken_for_a_direction(self):
        rng = np.random.default_rng(2)
        left, right = (rng.normal(size=size).astype(np.float32) for size in [(8, 2), (2, 3)])
        design = self.variant(jb.designs.g_optimal)(left @ right)
        assert design.converged and abs(design.variance - 2) < 1e-2


@pytest.mark.slow
@pytest.mark.as_users
@pairs
def test_runs_are_those_of_the_plain_instance(hard, easy):
    rule = jb.Uniform() if hard is FAR else jb.LeBAI()
    options = {"delta": 0.01, "runs": 200, "tile_width": 32}
    found = jb.identify(KEY, rule, hard, GOAL, **options)
    with jax.enable_x64(True):
        expected = jax.device_get(jb.identify(KEY, rule, easy, GOAL, **options))
    assert found.proven and found.correct.all()
    # They share their noise, though rounding can turn a near tie between two arms.
    differences = np.asarray(found.stopping_time) - expected.stopping_time
    assert np.median(abs(differences)) == 0
    assert abs(differences.mean()) <= 4 * differences.std() / 200**0.5


@pytest.mark.slow
def test_regret_and_sweeps_of_stacks_keep_small_gaps_between_large_means(tmp_path):
    options = {"horizon": 200, "runs": 32, "tile_width": 32}
    with jax.enable_x64(True):
        expected = jax.device_get(jb.minimize_regret(KEY, jb.UCB1(), NEAR, **options).regret)
    np.testing.assert_allclose(
        jb.minimize_regret(KEY, jb.UCB1(), FAR, **options).regret, expected, 1e-6
    )
    data = jb.sweep(KEY, {"UCB": jb.UCB1()}, jb.stack([FAR, FAR]), store=tmp_path, **options)
    np.testing.assert_allclose(data.regret[0, 0], expected, rtol=1e-6)
    np.testing.assert_allclose(data.lai_robbins_constant, 2 / 0.2 + 2 / 0.3, rtol=1e-6)
    assert jb.sweeps.load(tmp_path).identical(data)


@pytest.mark.slow
def test_traced_input_is_reported_through_the_result():
    both = jax.tree.map(lambda *x: np.float32(x), TREND, CENTRED)
    best = jax.jit(jb.optimal_allocation)(both, GOAL)
    assert best.converged.tolist() == [False, True]
    designs = jax.jit(jb.designs.g_optimal)(
        np.float32([TREND.arms, PAIRS["condition 1e6"][0].arms, CENTRED.arms])
    )
    assert designs.converged.tolist() == [False, False, True]

    simulate = jax.jit(lambda x: jb.identify(KEY, jb.Uniform(), x, GOAL, delta=0.1, tile_width=8))
    assert not simulate(FAR).proven and simulate(FAR).stopping_time == -1
    assert simulate(NEAR).proven and simulate(NEAR).stopped


@pytest.mark.parametrize(
    "call",
    [
        lambda: jax.jit(lambda key: jb.identify(key, jb.LeBAI(), TREND, GOAL, delta=0.1))(KEY),
        lambda: jb.tuning.audit(KEY, None, jb.Uniform(), FAR, GOAL, delta=0.1),
        lambda: jb.Strategy(jb.LeBAI()).init(TREND.problem, GOAL),
    ],
)
def test_what_cannot_change_precision_is_refused(call):
    with pytest.raises(ValueError, match=r"float32 is too coarse.*jax_enable_x64"):
        call()


def test_what_float64_cannot_hold_is_refused_or_marked():
    beyond = jb.Bandit(jb.Gaussian(), 1e15 + np.array([0.5, 0.25, 0]))
    with pytest.raises(ValueError, match=r"float64 is too coarse.*centre"):
        jb.identify(KEY, jb.Uniform(), beyond, GOAL, delta=0.1)
    with pytest.warns(UserWarning, match="float64 is too coarse"):
        assert not jb.optimal_allocation(beyond, GOAL).converged


def test_a_run_by_hand_does_not_decide_on_rounding():
    def decide(means):
        strategy = jb.Strategy(jb.Uniform())
        state = strategy.init(NEAR.problem, GOAL)
        for arm in [0, 1, 2] * 10:
            state = strategy.update(state, arm, means[arm])
        return strategy.decide(state, delta=0.1)

    assert decide([9, 0, -1e9]).stop and decide([1e6, 0, 1]).stop
    with pytest.raises(ValueError, match="float32 is too coarse"):
        decide(FAR.means)


@pytest.mark.parametrize("traced", ["arms", "theta", "answers"])
def test_any_one_array_of_a_bandit_may_be_traced(traced):
    given = {"arms": FEATURES, "theta": np.array([0, 0.3, 0.2]), "answers": FEATURES[:3]}

    def rounding(array):
        return relative_rounding(jb.LinearBandit(**given | {traced: array}), GOAL)

    np.testing.assert_allclose(jax.jit(rounding)(given[traced]), rounding(given[traced]), rtol=1e-3)
