"""A family that a user writes: what is derived from it, and what is checked or refused."""

import jax
import numpy as np
import own_problems as own
import pytest
from numpy.testing import assert_allclose
from piece_costs import divergence
from scipy import optimize

import jaxbandits as jb
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.proofs import is_proven

slow = pytest.mark.slow

KEY = jax.random.key(0)
TWINS = {
    "Coin": (own.Coin(), jb.Bernoulli(), [0, 1e-4, 0.3, 0.9, 1]),
    "Counts": (own.Counts(), jb.Poisson(), [0, 1e-4, 0.3, 5, 1e4]),
    "Gamma": (own.Gamma(), jb.Exponential(), [1e-6, 0.3, 1, 5, 1e6]),
}


@pytest.mark.parametrize("name", TWINS)
def test_what_is_derived_matches_the_closed_forms(name, precision):
    mine, theirs, means = TWINS[name]
    means, levels = np.meshgrid(means, [0, 1e-7, 1e-3, 0.1, 3, np.inf])

    @jax.jit
    def derived(family, means):
        bounds = family.upper_bound(means, levels), family.lower_bound(means, levels)
        return family.variance(means), *bounds

    # A bound is the mean plus a distance, and the formula for a coin rounds 1 − mean.
    eps = np.finfo(precision).eps
    rounding = 2 * eps * np.where((means == 0) | (name == "Coin"), 1, means)
    for found, expected in zip(derived(mine, means), derived(theirs, means), strict=True):
        assert np.isclose(found, expected, rtol=eps ** (2 / 3), atol=rounding).all()


def test_bounds_and_their_derivatives_solve_the_equation():
    def upper(shape, mean, level):
        return own.Gamma(shape).upper_bound(mean, level)

    def solved(shape, mean, level):
        return optimize.brentq(lambda q: divergence(own.Gamma(shape), mean, q) - level, mean, 99)

    point = np.array([2.5, 3.0, 0.4])
    value, slopes = jax.jit(jax.value_and_grad(upper, (0, 1, 2)))(*point)
    assert_allclose(value, solved(*point), rtol=1e-11)
    expected = [(solved(*point + x) - solved(*point - x)) / 2e-5 for x in 1e-5 * np.eye(3)]
    assert_allclose(slopes, expected, rtol=1e-6)
    # This divergence never passes 1 / (2 mean).
    bounds = jax.jit(own.InverseGaussian().upper_bound)(1.0, np.array([0.125, 0.6]))
    assert_allclose(bounds, [2, np.inf])


@pytest.mark.slow
def test_close_means_keep_their_digits(float32):
    for other in 3.9, 3.99, 3.997:
        means = np.array([4, other], np.float32)
        best = jb.optimal_allocation(jb.Bandit(own.Geometric(), means), jb.Best())

        def excess(x, means=means):
            return np.diff(divergence(own.Geometric(), means, x))[0]

        # With two arms, 1/T is the divergence at which they meet.
        meeting = optimize.brentq(excess, *means.astype(float))
        assert best.converged
        assert_allclose(1 / best.time, divergence(own.Geometric(), 4, meeting), rtol=1e-3)


@pytest.mark.long
def test_times_match_those_of_the_closed_form():
    (mine, theirs, _), goal = TWINS["Gamma"], jb.Best(0.3)
    means = np.random.default_rng(0).uniform(0, 1, (16, 4)) ** -1
    means[0, :2] = 1e-3, 1e3
    found, expected = (jb.optimal_allocation(jb.Bandit(x, means), goal) for x in (mine, theirs))
    assert found.converged.all()
    assert_allclose(found.time, expected.time, rtol=1e-6)


@jb.pytree
class Normal(jb.Family):
    """Right, until a field or the global is changed."""

    std: float = 1.0
    claimed: float = 1.0
    bias: float = 0.0
    offset: float = 0.0

    def divergence(self, mean, other):
        return FACTOR * self.claimed * ((mean - other) / self.std) ** 2 / 2 + self.offset

    def sample(self, key, mean):
        return mean + self.std * (NOISE * jax.random.normal(key) + self.bias)


FACTOR = NOISE = 1.0


RIGHT = {
    "Coin": (own.Coin(), [0, 1e-6, 0.01, 0.05, 0.1, 0.5, 0.9999, 1]),
    "Normal": (Normal([1e-9, 1e9, 1, 1]), [0, 0, -1e4, 1e4]),
    "Gamma": (own.Gamma([1e-3, 0.01, 0.05, 1e4, 1, 1, 1, 1]), [1, 1, 1, 1, 1e-9, 1e-3, 1e3, 1e9]),
    "InverseGaussian": (own.InverseGaussian(), np.geomspace(1e-3, 30, 8)),
    "Geometric": (own.Geometric(), 1 + np.geomspace(1e-6, 1e3, 8)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "Coin" else slow) for x in RIGHT]
)
@pytest.mark.in_ci(2)
def test_right_families_pass(name, float32):
    family, means = RIGHT[name]
    for share in 1, 0.9, 0.6:
        jb.check_family(family, np.maximum(share * np.array(means), family.lowest))


@jb.pytree
class Backward(own.Geometric):
    def divergence(self, mean, other):
        return super().divergence(other, mean)


@jb.pytree
class FromZero(own.Geometric):
    def sample(self, key, mean):
        return super().sample(key, mean + 1) - 1


@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
@pytest.mark.parametrize(
    "family, message",
    [
        (Normal(offset=0.01), "must be 0"),
        (Normal(claimed=-1.0), "must be 0"),
        (Normal(claimed=1.4), "match the spread"),
        (Normal(claimed=0.6), "match the spread"),
        (Normal(bias=0.05), "the mean asked for"),
        (Backward(), "exponential family"),
        (FromZero(), "between lowest and highest"),
    ],
)
def test_wrong_families_are_caught(family, message):
    with pytest.raises(AssertionError, match=message):
        jb.check_family(family, [2.0, 3.0])
    with pytest.raises(ValueError, match=message):
        jb.identify(KEY, jb.Uniform(), jb.Bandit(family, [2.0, 3.0]), jb.Best(), delta=0.1)


@pytest.mark.slow
def test_a_wrong_divergence_gets_no_time():
    def time(means):
        return jb.allocation_time(
            jb.Bandit(Backward(), means), own.Above(2.5), [1, 1], answer=[0, 1]
        )

    with pytest.raises(ValueError, match="exponential family"):
        time(np.array([2.0, 3.0]))
    assert np.isnan(jax.jit(time)(np.array([2.0, 3.0])))


def test_what_cannot_be_derived_is_refused_by_name():
    bandit = jb.Bandit(own.Geometric(), [2.0, 3.0])
    for rule, name in (jb.Thompson(), "posterior_sample"), (jb.BayesUCB(), "posterior_quantile"):
        with pytest.raises(ValueError, match=f"Geometric has no {name}"):
            jb.minimize_regret(KEY, rule, bandit, horizon=10)
    for rule, message in (jb.TopTwo(variant="T3C"), "has no posterior"), (jb.LUCB(), "Hoeffding"):
        with pytest.raises(ValueError, match=message):
            jb.identify(KEY, rule, bandit, jb.Best(0.1), delta=0.1)
    with pytest.raises(ValueError, match="at least 1 for Geometric"):
        jb.optimal_allocation(jb.Bandit(own.Geometric(), [2.0, 0.5]), jb.Best())


def test_a_family_must_be_whole():
    class Bare(own.Geometric):
        pass

    @jb.pytree
    class Half(jb.Family):
        divergence = own.Geometric.divergence

    @jb.pytree
    class Bent(jb.Poisson):
        divergence = own.Geometric.divergence

    for family, message in (Bare(), "@jb.pytree"), (Half(), "both"), (Bent(), "itself"):
        with pytest.raises(TypeError, match=message):
            jb.check_family(family, [2.0])


@pytest.mark.slow
def test_a_changed_global_is_seen(monkeypatch):
    bandit = jb.Bandit(Normal(), [1.0, 0.0])
    assert_allclose(jb.allocation_time(bandit, own.Above(0.5), [1, 1]), 16)
    jb.check_family(Normal(), bandit.means)
    monkeypatch.setitem(globals(), "NOISE", 0.5)
    with pytest.raises(AssertionError, match="spread"):
        jb.check_family(Normal(), bandit.means)
    monkeypatch.setitem(globals(), "FACTOR", 4.0)
    assert_allclose(jb.allocation_time(bandit, own.Above(0.5), [1, 1]), 4)


@slow
def test_kl_ucb_chooses_as_with_the_closed_form():
    rule, rng = jb.KLUCB(), np.random.default_rng(0)
    states = [rule.init(jb.Problem(family, 3)) for family in (own.Coin(), jb.Bernoulli())]
    for key in jax.random.split(KEY, 80):
        mine, theirs = (rule.select(state, key)[0] for state in states)
        assert mine == theirs
        reward = float(rng.random() < [0.2, 0.9, 0.8][mine])
        states = [rule.update(state, mine, reward) for state in states]
    assert (states[0].pulls > 1).all()


@slow
def test_identification_is_proven_and_right(float32):
    rule, bandit = jb.TopTwo(variant="TCI"), jb.Bandit(own.Geometric(), [6.0, 2, 1])
    runs = jb.identify(KEY, rule, bandit, jb.Best(), delta=0.1, runs=32, max_pulls=20_000)
    assert runs.proven and runs.stopped.all() and runs.correct.mean() >= 0.9


@slow
def test_a_family_cannot_claim_a_closed_form_and_keep_the_proof():
    @jb.pytree
    class Boastful(Normal):
        is_quadratic = True

    bandit = jb.Bandit(Boastful(), [9.0, -9.0])
    assert not jb.identify(KEY, jb.Uniform(), bandit, own.Above(), delta=0.1).proven


@jb.pytree
class Lumpy(own.Counts):
    def sample(self, key, mean):
        return 20.0 * (jax.random.uniform(key) < mean / 20)


@slow
def test_rare_rewards_are_checked_and_rarer_ones_prove_nothing(float32):
    def proven(family, means):
        task = Task.checked(jb.Uniform(), jb.Bandit(family, means), jb.Best(), 0.001, 100)
        return is_proven(task.strategy, task.bandit, task.goal)

    assert proven(own.Counts(), [0.005, 0.004]) and not proven(own.Counts(), [0.005, 1e-4])
    assert not proven(Lumpy(), [2e-4, 1e-4])
    rare = jb.Bandit(Lumpy(), [0.005, 0.004])
    with pytest.raises(ValueError, match="must match the spread"):
        jb.identify(KEY, jb.Uniform(), rare, jb.Best(), delta=0.001)
    with pytest.raises(ValueError, match="must match the spread"):
        jb.minimize_regret(KEY, jb.KLUCB(), rare, horizon=10)
