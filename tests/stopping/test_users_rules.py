"""A user's `StoppingRule`, wherever a name of one goes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.thresholds import LogLog

KEY, THREE, GOAL = jax.random.key(0), jb.Bandit(jb.Gaussian(), [1, 0, 0.3]), jb.Best(0.1)
OPTIONS = {"delta": [0.1, 0.001], "runs": 64, "max_pulls": 5000}


@jb.pytree
class Damped(jb.StoppingRule):
    warm_up: float = 10.0

    def evidence(self, state, answer):
        glr = jb.parts.piece_costs(state, answer=answer).costs.min()
        return glr * state.round / (state.round + self.warm_up)


@jb.pytree
class Streak(jb.StoppingRule):
    """Its evidence is below 0, and so is its level."""

    bar: float = 0.0

    def start(self, state):
        return 0

    def observe(self, state, arm, reward):
        assert state.confidence is None
        return jnp.where(reward > self.bar, state.memory + 1, 0)

    def evidence(self, state, answer):
        assert state.confidence is None
        return jnp.full(state.num_arms, state.memory - 100)

    def level(self, pulls, log_inverse_delta, problem, goal):
        return log_inverse_delta - 100


@pytest.mark.slow
@pytest.mark.in_ci(2)
@pytest.mark.parametrize(
    ("rule", "bandit", "batch"),
    [
        (jb.TopTwo(), THREE, 1),
        (jb.LinGapE(), jb.instances.hard(), 5),
        (jb.LeBAI(), jb.instances.hard(), 1),
        (jb.LUCB(), jb.Bandit(jb.Bernoulli(), [0.7, 0.4, 0.2]), 1),
    ],
)
def test_the_glr_as_a_users_rule_stops_on_the_same_pulls(rule, bandit, batch):
    options = OPTIONS | {"threshold": LogLog(), "batch": batch}
    ours = jb.identify(KEY, rule, bandit, GOAL, stopping="glr", recommend="greedy", **options)
    theirs = jb.identify(KEY, rule, bandit, GOAL, stopping=Damped(0.0), **options)
    assert (theirs.pulls == ours.pulls).all() and (theirs.answer == ours.answer).all()
    assert theirs.test == "Damped under LogLog" and theirs.stopped.all()
    later = jb.identify(KEY, rule, bandit, GOAL, stopping=Damped(50), **options)
    assert later.stopping_time.mean() > 1.05 * ours.stopping_time.mean()


def test_it_is_never_proven():
    strategy = jb.Strategy(jb.Uniform(), threshold=jb.thresholds.Mixture(), stopping=Damped())
    assert not is_proven(strategy.checked(THREE.problem, GOAL, float)[0], THREE, GOAL)


def streak_end(rewards, length):
    above = np.convolve(rewards > 0, np.ones(length), "valid")
    return np.argmax(above == length) + length


@pytest.mark.slow
def test_its_memory_and_level_are_its_own_in_runs_replays_and_by_hand():
    strategy = jb.Strategy(jb.TopTwo(skip_beaten=True), stopping=Streak())
    trace = jb.replay(KEY, strategy, THREE, GOAL, delta=0.01, run=3)
    assert trace.test == "Streak" and trace.stopping_time == streak_end(trace.rewards, 5)
    state = strategy.init(THREE.problem, GOAL, delta=0.01)
    for arm, reward in zip(trace.arms, trace.rewards, strict=True):
        assert not strategy.decide(state, delta=0.01).stop
        state = strategy.update(state, arm, reward)
    assert strategy.decide(state, delta=0.01).stop
    batched = jb.identify(KEY, strategy, THREE, GOAL, delta=0.01, runs=8, batch=4)
    assert batched.stopped.all() and not (batched.stopping_time % 4).any()


@pytest.mark.slow
def test_a_sweep_varies_its_fields_and_a_store_knows_them(tmp_path):
    def sweep(rule, **more):
        given = {"goal": GOAL, "delta": 0.1, "runs": 32, "store": tmp_path, "stopping": rule}
        return jb.sweep(KEY, {"even": jb.Uniform()}, {"three": THREE}, **given, **more)

    data = sweep(Damped(), grid={"warm_up": [0, 200]})
    short, long = data.stopping_time.squeeze().values
    assert (short <= long).all() and short.sum() < long.sum() and not data.proven.any()
    assert jb.sweeps.load(tmp_path).equals(data) and set(data.test.values.flat) == {"Damped"}
    with pytest.raises(ValueError, match=r"stopping\.warm_up is 10 in the store but 3"):
        sweep(Damped(3), grid={"warm_up": [0, 200]})


@pytest.mark.long
def test_audits_searches_and_importance_sampling_take_it():
    rule, two = (
        jb.Strategy(jb.Uniform(), stopping=Damped(3.0)),
        jb.Bandit(jb.Gaussian(), [0.501, 0]),
    )
    given = KEY, None, rule, two, jb.Best(0.5)
    counted = jb.tuning.audit(*given, delta=[0.1, 0.01], runs=100_000).error_rate
    rare = jb.tuning.importance_sample(*given, delta=[0.1, 0.01], runs=40_000)
    assert (
        abs(rare.error_rate - counted) < 4 * np.sqrt(rare.standard_error**2 + counted / 1e5)
    ).all()
    worst = jb.tuning.worst_instance(*given, delta=0.1, lower=-1, upper=1, rounds=2)
    assert worst.audit.error_rate > 0.8 * counted[0]


@jb.pytree
class Giving(jb.StoppingRule):
    what: object = jb.static()

    def evidence(self, state, answer):
        return self.what


@jb.pytree
class Growing(Damped):
    def observe(self, state, arm, reward):
        return reward


class Undecorated(jb.StoppingRule):
    pass


@pytest.mark.parametrize(
    ("stopping", "error", "message"),
    [
        (Damped, TypeError, r"write Damped\(\)"),
        (LogLog(), TypeError, "goes to threshold="),
        (jb.thresholds.EValue(), TypeError, "goes to threshold="),
        (3, TypeError, "a name or a jb.StoppingRule"),
        (Undecorated(), TypeError, "decorate it"),
        (Giving(True), ValueError, "Giving.evidence must give numbers"),
        (Growing(), ValueError, "Growing.observe must keep the form"),
    ],
)
def test_a_broken_rule_is_refused_by_name(stopping, error, message):
    with pytest.raises(error, match=message):
        jb.identify(KEY, jb.Uniform(), THREE, GOAL, delta=0.1, stopping=stopping)


@pytest.mark.slow
def test_nan_makes_a_run_invalid():
    with pytest.raises(FloatingPointError, match="stopping rule or threshold gave NaN"):
        jb.identify(KEY, jb.Uniform(), THREE, GOAL, delta=0.1, stopping=Giving(np.nan))
