"""Which test a run gets, and that what a user gives is either used or refused."""

import jax
import jax.numpy as jnp
import numpy as np
import own_problems as own
import pytest

import jaxbandits as jb
from jaxbandits.goals import Pieces
from jaxbandits.simulation.task import Task
from jaxbandits.thresholds import EValue, LogLog

KEY, HARD, THREE = jax.random.key(0), jb.instances.hard(), jb.Bandit(jb.Gaussian(), [1, 0, 0.3])
COINS, WAITS = jb.Bandit(jb.Bernoulli(), [0.7, 0.2]), jb.Bandit(jb.Exponential(), [2, 1])


@jb.pytree
class Impatient(jb.Uniform):
    stopping_rules = ("mine", "glr")

    def assess(self, state, key):
        return state.means.argmax(), state.time - 4.5


@jb.pytree
class Forgetful(Impatient):
    def assess(self, state, key):
        return state.means.argmax(), state.time - state.level()


@jb.pytree
class Watchful(Forgetful):
    uses_threshold = True


@pytest.mark.parametrize(
    ("algorithm", "bandit", "goal", "test"),
    [
        (jb.LeBAI(), HARD, jb.Best(0.1), "EValue"),
        (jb.LeBAI(), jb.LinearBandit(HARD.arms, HARD.theta, None, np.ones(4)), jb.Best(), "EValue"),
        (jb.TopTwo(), COINS, jb.Best(), "EValue"),
        (jb.TopTwo(skip_beaten=True), THREE, jb.TopM(2), "EValue"),
        (jb.Uniform(), THREE, own.Ranking(), "EValue"),
        (jb.Uniform(), WAITS, jb.Best(), "EValue"),
        (jb.Uniform(), WAITS, jb.Best(lowest=True), "Mixture"),
        (jb.Uniform(), jb.LogisticBandit(HARD.arms, HARD.theta), jb.Best(), "EValue"),
        (jb.Uniform(), jb.Bandit(jb.Gaussian(known=False), [1, 0]), jb.AllGood(0.1), "EValue"),
        (jb.Uniform(), jb.RatingsBandit([1, 2], np.eye(2)), jb.Best(lowest=True), "EValue"),
        (jb.Strategy(jb.LUCB(), stopping="glr"), COINS, jb.Best(), "KrichevskyTrofimov"),
        (jb.Strategy(Watchful(), stopping="glr"), THREE, jb.AboveLevel(0.5), "Mixture"),
        (jb.KLLUCB(), COINS, jb.Best(), "intervals under UnionBound"),
        (jb.Strategy(jb.LinGapE(), stopping="gap"), HARD, jb.Best(), "gap under EValue"),
        (jb.Strategy(jb.RAGE(), stopping="elimination"), HARD, jb.Best(), "RAGE's elimination"),
    ],
)
def test_the_default_is_the_e_value_wherever_it_serves(algorithm, bandit, goal, test):
    assert Task.checked(algorithm, bandit, goal, 0.05, 100).strategy.test == test


@pytest.mark.as_users
@pytest.mark.slow
def test_top_two_neglects_no_arm(float32):
    bandit, goal = jb.Bandit(jb.Gaussian(), [1] + [0.6] * 4), jb.Best(0.001)
    runs = jb.identify(KEY, jb.TopTwo(), bandit, goal, delta=0.05, runs=1000, max_pulls=10_000)
    assert runs.stopped.all() and runs.proven and runs.test == "EValue"
    assert (runs.pulls.min(1) >= np.sqrt(runs.stopping_time / 5) - 2).all()


@jb.pytree
class Undercounted(own.AnyAbove):
    def count_pieces(self, size):
        return 1


@pytest.mark.slow
def test_no_proof_rests_on_a_goals_own_count():
    strategy, means = jb.Strategy(jb.Uniform()), np.r_[0.38, np.full(29, -5)]

    def decision(goal):
        state = strategy.init(jb.Problem(jb.Gaussian(), 30), goal)
        state = state.replace(pulls=np.full(30, 100, np.int32), totals=100 * means)
        return strategy.decide(state, delta=0.05)

    # One arm's e-value is above 1/δ, as by chance that of one in thirty often is.
    alone, theirs = decision(jb.AboveLevel(0.0)).evidence, decision(Undercounted(0.0))
    assert alone > theirs.threshold == pytest.approx(np.log(20)) and not theirs.stop
    assert theirs.evidence == pytest.approx(alone - np.log(3 * 32))


def test_the_shares_of_delta_that_a_users_pieces_get_add_up_to_at_most_one():
    size = 3
    signs = np.stack(np.meshgrid(*[[-1.0, 0, 1]] * size), -1).reshape(-1, 1, size)
    pieces = Pieces(jnp.asarray(signs), jnp.ones((27, 1)), jnp.ones(27, bool))

    def shares(answer):
        return np.exp(-jb.Goal().union_prices(pieces, jnp.asarray(answer)))

    # An answer so long that its share is nothing leaves those of the pieces themselves.
    assert shares(np.ones(100, bool)).sum() == pytest.approx(2 / 3)
    assert 2**size * shares(np.ones(size, bool)).min() == pytest.approx(1 / 3)
    indices = sum(shares(np.int32(index)).min() for index in range(-1, size))
    assert indices + 2**32 * shares(np.int32(size)).min() == pytest.approx(1 / 3)


def test_a_rules_own_stopping_says_what_it_cannot_use():
    given = KEY, Impatient(), THREE, jb.Best()
    for threshold in LogLog(), EValue():
        with pytest.raises(ValueError, match=r"cannot read a threshold\. Set uses_threshold"):
            jb.identify(*given, delta=0.1, threshold=threshold)
    with pytest.raises(ValueError, match=r"does not see delta.*or give one delta"):
        jb.identify(*given, delta=[0.1, 0.01])
    with pytest.warns(UserWarning, match="does not see delta"):
        jax.eval_shape(lambda key: jb.identify(key, *given[1:], delta=0.1), KEY)
    with pytest.raises(ValueError, match=r"state.level\(\) needs uses_threshold"):
        Forgetful().init(THREE.problem, jb.Best()).level()


def test_a_rules_own_stopping_decides_by_hand():
    for rule, threshold in (Impatient(), None), (Watchful(), lambda *_: 4.5):
        strategy = jb.Strategy(rule, threshold=threshold)
        state = strategy.init(THREE.problem, jb.Best(), delta=0.1)
        stops = [strategy.decide(state.replace(time=np.int32(t)), delta=0.1).stop for t in (4, 5)]
        assert stops == [False, True]
