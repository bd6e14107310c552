"""`tune`, the forms of instances that every fit takes, and the files of what they learn."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import own_problems as own
import pytest

import jaxbandits as jb
from jaxbandits.simulation.task import Task
from jaxbandits.thresholds import EValue, LogLog, Mixture
from jaxbandits.tuning.recorders.memory_slopes import WithSlopes
from jaxbandits.tuning.recorders.snapshots import Snapshots

KEY, GOAL = jax.random.key(0), jb.Best(0.5)
MANY = jb.Bandit(jb.Gaussian(), [[0, -0.7, -1.5], [0, -0.501, -0.501]])


def draw(key):
    return jb.Bandit(jb.Gaussian(), jax.random.normal(key, (256, 3)) / 2)


@jb.pytree
class Noisy(jb.StoppingRule):
    """The GLR, spoiled by a share of a fading mean of the rewards, which tells nothing."""

    share: float = 1.0
    fading: float = 0.0

    def start(self, state):
        return 0.0

    def observe(self, state, arm, reward):
        kept = jax.nn.sigmoid(self.fading)
        return kept * state.memory + (1 - kept) * (reward - state.means[arm])

    def evidence(self, state, answer):
        return jb.parts.piece_costs(state, answer=answer).costs.min() + self.share * state.memory


@jb.pytree
class ByArm:
    slope: float = 1.0

    def __call__(self, pulls, log_inverse_delta, problem, goal):
        return log_inverse_delta + self.slope * jnp.log1p(jnp.log1p(pulls)).sum()


def stacked_task(strategy, bandit=MANY):
    return Task.checked(strategy, bandit, GOAL, 0.01, 1000)


@pytest.mark.slow
def test_snapshots_hold_the_states_and_the_peaks_of_a_replay_and_the_slopes_of_a_memory():
    rule, other = Noisy(1.0, 0.3), Noisy(1.0, 0.301)
    task = stacked_task(jb.Strategy(jb.Uniform(), stopping=WithSlopes(rule)))
    found = Snapshots.of(KEY, task, 4, None)
    trace = jb.replay(KEY, jb.Uniform(), MANY, GOAL, delta=0.01, stopping=rule, instance=1, run=2)
    looks = jax.tree.map(lambda x: np.asarray(x[1, 2]), found.looks)
    np.testing.assert_allclose(looks.evidence, trace.evidence[looks.time])
    np.testing.assert_allclose(
        looks.totals.sum(1), np.r_[0, trace.rewards.cumsum()][looks.time], atol=1e-9
    )
    assert looks.time[-1] == trace.stopping_time and len(set(looks.time)) > 5

    state = jb.Strategy(jb.Uniform(), stopping=other).init(MANY[1].problem, GOAL)
    for arm, reward in zip(trace.arms, trace.rewards, strict=True):
        state = jb.Uniform().update(state, arm, reward)
    (memory, slopes), moved = looks.memory[0], state.stopping[1][0]
    assert (moved - memory[-1]) / 0.001 == pytest.approx(slopes[-1, 1], rel=0.01)


@pytest.mark.slow
@pytest.mark.as_users
def test_a_statistic_is_learned_calibrated_and_saved(float32, tmp_path):
    start = jb.Strategy(jb.Uniform(), stopping=Noisy(2.0))
    options = {"delta": 0.1, "runs": 500}
    before = jb.tuning.tune(KEY, start, MANY, GOAL, steps=0, **options)
    tuned = jb.tuning.tune(KEY, start, MANY, GOAL, steps=40, **options)
    assert not tuned.proven and tuned.audit.error_rate.max() < 0.1
    clean = jb.tuning.tune(
        KEY, dataclasses.replace(start, stopping=Noisy(0.0)), MANY, GOAL, steps=0, **options
    )
    noisy, learned, best = (x.audit.mean_stopping_time.mean() for x in (before, tuned, clean))
    assert noisy > 1.15 * best and learned < 1.05 * best
    rule = tuned.strategy.stopping
    assert rule.fading > 0.3 and rule.share < 1.5  # the first acts only through the memory

    jb.tuning.save_threshold(tuned.strategy, path := tmp_path / "strategy.json")
    loaded = jb.tuning.load_threshold(path, like=start)
    runs = [jb.identify(KEY, x, MANY, GOAL, delta=0.1, runs=50) for x in (tuned.strategy, loaded)]
    assert (runs[0].pulls == runs[1].pulls).all() and runs[0].test == "Noisy under Calibrated"


@pytest.mark.long
@pytest.mark.as_users
def test_a_proven_strategy_stays_proven(float32):
    options = {
        "delta": [0.1, 0.01],
        "steps": 8,
        "runs": 256,
        "optimizer": optax.adam(0.1),
        "rounds": 1,
    }
    start = jb.Strategy(jb.TopTwo(share=0.2))
    tuned = jb.tuning.tune(KEY, start, draw, GOAL, learn=["sampling", "threshold"], **options)
    assert tuned.proven and type(tuned.strategy.threshold) is EValue and len(tuned.history) == 3
    before = jb.tuning.audit(KEY, None, start, draw, GOAL, delta=[0.1, 0.01], runs=4000)
    assert (tuned.audit.mean_stopping_time < 0.93 * before.mean_stopping_time).all()
    assert tuned.strategy.sampling.share > 0.25


@pytest.mark.long
@pytest.mark.as_users
@pytest.mark.parametrize(
    "bandit",
    [
        jb.Bandit(jb.Gaussian(known=False), [0.5, 0, 0]),
        jb.RatingsBandit([1, 2, 3], [[0.1, 0.3, 0.6], [0.3, 0.4, 0.3]]),
        jb.LogisticBandit([[1, 0], [0, 1], [-1, -1]], [1.0, 0]),
    ],
    ids=["unknown", "ratings", "logistic"],
)
def test_the_e_value_of_every_model_is_learned(bandit, float32):
    fit = jb.tuning.fit_proven(KEY, EValue(), jb.Uniform(), bandit, jb.Best(), delta=0.05, runs=256)
    assert fit.mean_stopping_time < 0.97 * fit.initial_stopping_time


@jb.pytree
class Backing:
    logits: jax.Array
    log_stake: float

    def __call__(self, state, counts):
        stakes = jnp.full((len(counts),) * 2, jnp.exp(self.log_stake))
        return stakes, jnp.where(state.memory == 0, jax.nn.softmax(self.logits), 0)


@pytest.mark.long
@pytest.mark.as_users
def test_bets_learn_the_margin_and_the_winner(float32):
    bandit = jb.LinearBandit(np.eye(6), [0, 0, 0.4, 0, 0, 0])
    start = jb.BlockBets(Backing(jnp.zeros(6), -3.0))
    tuned = jb.tuning.tune(
        KEY, start, bandit, jb.Best(0.1), delta=0.05, optimizer=optax.adam(0.1), steps=60
    )
    bets = tuned.strategy.sampling.bets
    assert tuned.proven and jax.nn.softmax(bets.logits)[2] > 0.8
    assert 0.3 < np.exp(bets.log_stake) < 0.75  # the true margin is 0.5
    assert tuned.audit.mean_stopping_time < 0.5 * tuned.history[0][0]


@pytest.mark.long
@pytest.mark.as_users
def test_every_function_takes_a_function_that_draws_instances(float32):
    rule, delta = jb.Uniform(), 0.1
    fit = jb.tuning.fit_threshold(KEY, ByArm(), rule, draw, GOAL, delta=[delta, 0.05], steps=20)
    assert fit.replayed and fit.error_rate.shape == (2,) and len(fit.threshold.instances[""]) == 8
    given = KEY, fit.threshold, rule, draw, GOAL
    check = jb.tuning.audit(*given, delta=delta)
    assert check.passed and check.error_rate > 0.6 * delta and check.names == ("average",)
    rare = jb.tuning.importance_sample(*given, delta=delta)
    assert abs(rare.error_rate - check.error_rate) < 4 * rare.standard_error
    worst = jb.tuning.worst_instance(*given, delta=delta, lower=-3, upper=3, rounds=2)
    assert worst.audit.error_rate > check.error_rate
    recording = jb.tuning.record(KEY, rule, draw, GOAL, delta=[0.1, 0.01], runs=8)
    assert recording.evaluate(LogLog(), delta=0.01).stopping_time.shape == (64, 8)
    policy = jb.tuning.tune_policy(
        KEY, jb.UCB1(), draw, horizon=200, grid={"alpha": [1, 100]}, runs=8
    )
    assert policy.policy.alpha == 1


@pytest.mark.parametrize(
    ("strategy", "learn", "message"),
    [
        (jb.Strategy(jb.Uniform(), threshold=Mixture()), None, "keep its proof"),
        (jb.Uniform(), "sampling", "sampling has no floats"),
        (jb.Uniform(), "stopping", "stopping has no floats"),
        (jb.Uniform(), "level", "learn must be"),
    ],
)
def test_what_cannot_be_learned_is_named(strategy, learn, message):
    with pytest.raises(ValueError, match=message):
        jb.tuning.tune(KEY, strategy, MANY, GOAL, delta=0.1, learn=learn)


def test_a_users_own_threshold_or_rule_is_saved_and_needs_its_like(tmp_path):
    path = tmp_path / "own.json"
    for value, like in (Noisy(0.25, -2.0), Noisy()), (ByArm(0.125), ByArm()):
        jb.tuning.save_threshold(value, path)
        assert jb.tuning.load_threshold(path, like=like) == value
        with pytest.raises(ValueError, match="no code; pass one as like="):
            jb.tuning.load_threshold(path)
    twin = jb.pytree(type("Other", (ByArm,), {}))
    with pytest.raises(ValueError, match="holds a ByArm, but like= is a Other"):
        jb.tuning.load_threshold(path, like=twin())


@pytest.mark.long
@pytest.mark.parametrize("start", [LogLog(), ByArm()], ids=["ours", "theirs"])
def test_a_threshold_fitted_for_a_users_goal_is_saved(start, tmp_path):
    goal, bandit = own.AnyAbove(0.0), jb.Bandit(jb.Gaussian(), [-1, -0.7])
    fit = jb.tuning.fit_threshold(KEY, start, jb.Uniform(), bandit, goal, delta=0.2, steps=2)
    jb.tuning.save_threshold(fit.threshold, path := tmp_path / "own.json")
    loaded = jb.tuning.load_threshold(path, like=start)
    assert loaded.goal["type"] == "AnyAbove"
    assert dataclasses.astuple(loaded.base) == pytest.approx(
        dataclasses.astuple(fit.threshold.base)
    )
    assert loaded.shifts == pytest.approx(fit.threshold.shifts)


@pytest.mark.long
@pytest.mark.as_users
def test_a_threshold_fitted_on_vectors_holds_and_is_saved_with_its_check(float32, tmp_path):
    bandit = jb.VectorBandit([[1.0, 0.0], [0.0, 1.0], [0.6, -0.4]], np.eye(2))
    given = jb.Uniform(), bandit, jb.ParetoSet()
    fit = jb.tuning.fit_threshold(KEY, LogLog(), *given, delta=0.1, steps=3)
    jb.tuning.save_threshold(fit.threshold, path := tmp_path / "vectors.json")
    loaded = jb.tuning.load_threshold(path)
    assert type(loaded.goal) is jb.ParetoSet and '"levels"' in path.read_text()
    runs = jb.identify(KEY, *given, delta=0.1, threshold=loaded, runs=4000)
    error, expected = 1 - runs.correct.mean(), fit.error_rate
    assert 0.05 < expected < 0.09 and abs(error - expected) < 4 * (2 * expected / 4000) ** 0.5


@pytest.mark.long
@pytest.mark.as_users
def test_a_statistic_is_calibrated_under_a_sampler_with_widths_of_its_own(float32):
    bandit = jb.LinearBandit(np.eye(2), [0.501, 0])
    start = jb.Strategy(jb.BlockBets(), stopping=Noisy(0.0))
    tuned = jb.tuning.tune(KEY, start, bandit, GOAL, delta=0.2, steps=0, runs=500)
    assert not tuned.proven and tuned.audit.passed and tuned.audit.error_rate > 0.1


@pytest.mark.long
@pytest.mark.parametrize("stopping", [None, Noisy()], ids=["proven", "statistic"])
def test_tuning_needs_no_promotion_of_ranks(stopping, float32):
    start = jb.Strategy(jb.Uniform(), stopping=stopping)
    with jax.numpy_rank_promotion("raise"):
        tuned = jb.tuning.tune(KEY, start, MANY, GOAL, delta=0.2, steps=2, runs=100)
    assert tuned.audit.passed and np.isfinite(tuned.history).all()
