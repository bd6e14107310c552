import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from tiers import slow

import jaxbandits as jb
from jaxbandits.simulation import play
from jaxbandits.simulation.exploration import budget_task

KEY = jax.random.key(0)
MEANS = np.array([0.3, 0.0, 0.25, -0.2, 0.1])
ARMS = jb.Bandit(jb.Gaussian(), MEANS)
SMALL = {"budget": 40, "times": [7, 32, 40], "runs": 64, "tile_width": 8}


def test_the_error_of_even_sampling_is_the_normal_tail_at_every_time():
    times, runs = np.array([2, 30, 32, 34, 64, 200]), 20_000
    two = jb.Bandit(jb.Gaussian(), [0.3, 0])
    found = jb.explore(KEY, jb.Uniform(), two, jb.Best(), budget=200, times=times[:-1], runs=runs)
    expected = stats.norm.sf(0.3 * np.sqrt(times) / 2)
    errors = 1 - np.asarray(found.correct).mean(0)
    assert (abs(errors - expected) < 4 * np.sqrt(expected * (1 - expected) / runs)).all()
    np.testing.assert_array_equal(found.times, times)
    np.testing.assert_allclose(found.simple_regret, 0.3 * found.answer)
    assert (found.pulls == 100).all()


@pytest.mark.slow
def test_answers_are_those_of_identify_when_cut_off_at_each_time():
    bandit, goal = jb.instances.hard(), jb.Best(0.05)
    found = jb.explore(KEY, jb.LeBAI(), bandit, goal, **SMALL)
    options = {"delta": 1e-300, "runs": 64, "tile_width": 8, "recommend": "greedy"}
    for index, time in enumerate(found.times):
        runs = jb.identify(KEY, jb.LeBAI(), bandit, goal, max_pulls=time, **options)
        np.testing.assert_array_equal(found.answer[:, index], runs.answer)
    np.testing.assert_array_equal(found.pulls, runs.pulls)
    assert len(np.unique(found.answer)) > 1


@jb.pytree
class Signs(jb.Goal):
    def answer(self, values):
        return values > 0.05

    def margins(self, values, answer):
        return jnp.where(answer, values - 0.05, 0.05 - values)


def misflagged(bar, among=True):
    return lambda mask: (abs(MEANS - bar) * (mask != (bar <= MEANS)) * among).max(-1)


@pytest.mark.parametrize(
    ("goal", "regret", "allowed"),
    [
        (jb.Best(0.15, lowest=True), lambda answer: MEANS[answer] + 0.2, 0.15),
        slow(jb.TopM(2, 0.2), lambda answer: 0.25 - MEANS[answer].min(-1), 0.2),
        (jb.AboveLevel(0.05, 0.07), misflagged(0.05), 0.07),
        slow(jb.BeatsControl(1, margin=0.02), misflagged(0.02, MEANS != 0), 0),
        slow(jb.AllGood(0.22), misflagged(0.08), 0),
        slow(Signs(), misflagged(0.05), 0),
    ],
    ids=lambda x: type(x).__name__ if isinstance(x, jb.Goal) else "",
)
@pytest.mark.in_ci(2)
def test_simple_regret_and_correctness_follow_from_the_answer(goal, regret, allowed):
    found = jax.device_get(jb.explore(KEY, jb.Uniform(), ARMS, goal, **SMALL))
    np.testing.assert_allclose(found.simple_regret, regret(found.answer), atol=1e-12)
    np.testing.assert_array_equal(found.correct, regret(found.answer) <= allowed)
    assert 0 < found.correct.mean() < 1


@pytest.mark.slow
@pytest.mark.parametrize(("goal", "size"), [(jb.Best(), 4), (jb.TopM(2), 4), (jb.TopM(2), 70)])
@pytest.mark.in_ci(1)
def test_ties_favour_no_arm_and_an_unseen_arm_is_last(goal, size):
    equal, runs = jb.Bandit(jb.Bernoulli(), np.zeros(size)), 2000
    found = jb.explore(KEY, jb.FixedAllocation(np.ones(size)), equal, goal, budget=3, runs=runs)
    answers = np.asarray(found.answer)[:, -1].reshape(runs, -1)
    assert (np.take_along_axis(np.asarray(found.pulls), answers, 1) == 1).all()
    assert stats.chisquare(np.bincount(answers.ravel(), minlength=size)).pvalue > 1e-3


@pytest.mark.slow
def test_a_stack_under_jit_marks_only_its_invalid_instance():
    def found(means):
        coins = jb.Bandit(jb.Bernoulli(), means)
        return jb.explore(KEY, jb.SequentialHalving(), coins, jb.Best(), **SMALL)

    means = jnp.array([[0.9, 0.1, 0.2], [0.1, 0.2, 0.9]])
    direct, traced = found(means), jax.jit(found)(means.at[0, 0].set(2))
    chex.assert_shape(direct.answer, (2, 64, 3))
    assert direct.correct[..., -1].mean() > 0.9
    np.testing.assert_array_equal(traced.answer[1], direct.answer[1])
    assert (traced.answer[0] == -1).all() and not traced.correct[0].any()
    assert np.isnan(traced.simple_regret[0]).all()


@pytest.mark.slow
def test_answers_at_every_step_as_a_gpu_finds_them_are_the_same(monkeypatch):
    def found():
        return jb.explore(KEY, jb.Uniform(), ARMS, Signs(), **SMALL)

    expected = found()
    monkeypatch.setattr(play, "on_cpu", lambda: False)
    monkeypatch.delattr(play, "_between_looks")
    chex.assert_trees_all_equal(jax.jit(found)(), expected)


def test_sums_of_ones_carry_their_rounding_once_it_can_arise(float32):
    def rounding_carry(budget):
        coins = jb.Bandit(jb.Bernoulli(), [1, 0])
        return budget_task(jb.Uniform(), coins, jb.Best(), budget, None).rounding_carry

    last_exact = 2**24
    assert np.float32(last_exact) + 1 == np.float32(last_exact) == np.float32(last_exact - 1) + 1
    assert rounding_carry(last_exact) is None and rounding_carry(last_exact + 1) is not None


@jb.pytree
class FirstHalfOnArmZero(jb.SamplingRule):
    shift: int = 0

    needs_budget = True

    def select(self, state, key):
        return jnp.where(state.time < state.budget // 2, 0, 1), state

    def recommendation(self, state, key):
        return state.pulls.argmin() + self.shift


def test_a_users_rule_reads_the_budget_and_gives_its_own_answer():
    jb.check_rule(FirstHalfOnArmZero(), ARMS, jb.Best(), pulls=10)
    found = jb.explore(KEY, FirstHalfOnArmZero(), ARMS, jb.Best(), **SMALL)
    assert (found.pulls == np.array([20, 20, 0, 0, 0])).all()
    assert (found.answer == np.array([1, 2, 2])).all()
    with pytest.raises(FloatingPointError, match="does not exist"):
        jb.explore(KEY, FirstHalfOnArmZero(3), ARMS, jb.Best(), **SMALL)
    with pytest.raises(ValueError, match=r"recommendation must give an answer of shape \(2,\)"):
        jb.explore(KEY, FirstHalfOnArmZero(), ARMS, jb.TopM(2), **SMALL)
    with pytest.raises(ValueError, match="from a budget"):
        jb.minimize_regret(KEY, FirstHalfOnArmZero(), ARMS, horizon=10)


def test_a_reward_that_the_model_cannot_take_is_reported():
    wrong = jb.Bandit(jb.Bernoulli(), [0.5, 0.4], rewards=lambda key, arm, mean: mean + 2)
    with pytest.raises(FloatingPointError):
        jb.explore(KEY, jb.Uniform(), wrong, jb.AboveLevel(0.45), **SMALL)


@pytest.mark.parametrize(
    ("rule", "options", "complaint"),
    [
        (jb.KLLUCB(), {}, "a budget has no delta"),
        (jb.Strategy(jb.Uniform()), {}, "not a Strategy"),
        (jb.Uniform(), {"budget": 0}, "budget must be between"),
        (jb.Uniform(), {"times": [5, 50]}, "to the budget, 40"),
        (jb.Uniform(), {"batch": 0}, "batch must be between"),
    ],
)
def test_bad_arguments_are_named(rule, options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        jb.explore(KEY, rule, ARMS, jb.Best(), **SMALL | options)
