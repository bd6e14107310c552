"""Which answers count as correct: on the boundary, among copies, and when they are no answers."""

import jax
import jax.numpy as jnp
import numpy as np
import own_problems as own
import pytest

import jaxbandits as jb

KEY = jax.random.key(0)
TENTHS = np.arange(-9, 10)


def judge(goal, bandit, answer):
    goal, _ = goal.checked(bandit.values.dtype)
    return goal.is_correct(jnp.asarray(bandit.values), jnp.asarray(answer), bandit.value_errors)


# Each gives, for a value v, a goal, means, and an answer that is correct with nothing to spare.
ON_THE_EDGE = {
    "Best": lambda v, e: (jb.Best(e), [v + 0.1, v], 1),
    "lowest": lambda v, e: (jb.Best(e, lowest=True), [v, v + 0.1], 1),
    "relative": lambda v, e: (jb.Best(e, kind="multiplicative"), [v + 1, 0.9 * (v + 1)], 1),
    "TopM": lambda v, e: (jb.TopM(2, e), [2, v + 0.1, v], [0, 2]),
    "pairwise": lambda v, e: (jb.TopM(2, e, pairwise=True), [2, v + 0.1, v], [0, 2]),
    "AboveLevel": lambda v, e: (jb.AboveLevel(v + 0.1, e), [v], [True]),
    "BeatsControl": lambda v, e: (jb.BeatsControl(0, 0.3, e), [v, v + 0.2], [False, True]),
    "AllGood in": lambda v, e: (jb.AllGood(e), [v + 0.1, v], [True, True]),
    "AllGood out": lambda v, e: (jb.AllGood(0.2 - e), [v + 0.1, v], [True, False]),
    "own": lambda v, e: (own.PlainBest(e), [v + 0.1, v], 1),
}


@pytest.mark.parametrize("name", ON_THE_EDGE)
def test_a_value_exactly_epsilon_away_is_correct_and_one_just_beyond_is_not(name, float32):
    def stacked(epsilon):
        cases = [ON_THE_EDGE[name](tenths / 10, epsilon) for tenths in TENTHS]
        parts = [(g, jb.Bandit(jb.Gaussian(), np.float32(m)), np.array(a)) for g, m, a in cases]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *parts)

    verdicts = jax.jit(jax.vmap(judge))
    assert verdicts(*stacked(0.1)).all() and not verdicts(*stacked(0.0999)).any()


def test_rounding_that_cancels_in_a_linear_value_is_allowed_for(float32):
    thetas = np.float32([[large + 0.1, -large] for large in range(10, 30)])
    bandits = jb.stack(jb.LinearBandit(np.float32([[1, 1], [0, 0]]), theta) for theta in thetas)
    verdicts = jax.jit(jax.vmap(judge, (None, 0, None)))
    assert (
        verdicts(jb.Best(0.1), bandits, 1).all() and not verdicts(jb.Best(0.099), bandits, 1).any()
    )


@pytest.mark.slow
def test_explore_counts_no_error_where_both_answers_are_correct(float32):
    coins = jb.Bandit(jb.Bernoulli(), [0.6, 0.5])
    found = jb.explore(KEY, jb.Uniform(), coins, jb.Best(0.1), budget=30, runs=64, tile_width=8)
    assert found.correct.all() and found.answer[:, -1].any()


@pytest.mark.slow
def test_copies_of_the_best_are_all_good(float32):
    bandit, goal = jb.LinearBandit([[1, 0], [1, 0], [0, 1]], [1, 0]), jb.AllGood(0, slack=0.1)
    runs = jb.identify(KEY, jb.Uniform(), bandit, goal, delta=0.05, runs=64, tile_width=8)
    assert runs.proven and runs.correct.all() and runs.answer.tolist() == [[1, 1, 0]] * 64
    assert jb.closest_alternative(bandit, goal, [False] * 3, np.ones(3)).divergence == 0


def test_the_two_definitions_of_the_top_m_differ_where_they_should():
    bandit = jb.Bandit(jb.Gaussian(), np.array([1.0, 0.5, 0.45]))
    assert judge(jb.TopM(2, 0.1), bandit, [1, 2])
    assert not judge(jb.TopM(2, 0.1, pairwise=True), bandit, [1, 2])
    assert not judge(jb.TopM(2, 0.1), bandit, [0, 0])


@jb.pytree
class Stutters(jb.Uniform):
    def recommendation(self, state, key):
        return jnp.zeros(2, jnp.int32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bandit", "goal"),
    [
        (jb.LinearBandit(np.eye(3), [1, 0.5, 0]), jb.TopM(2)),
        (jb.Bandit(jb.Gaussian(), [0, 0.5, 1]), jb.TopM(2, lowest=True)),
    ],
)
def test_an_answer_that_names_an_arm_twice_is_none(bandit, goal):
    with pytest.raises(AssertionError, match="an answer that exists in recommendation"):
        jb.check_rule(Stutters(), bandit, goal, pulls=2)
    with pytest.raises(FloatingPointError, match="an answer that does not exist"):
        jb.explore(KEY, Stutters(), bandit, goal, budget=8, tile_width=8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("below", "above"),
    [
        (jb.AboveLevel(0.3, 0.02, lowest=True), jb.AboveLevel(0.7, 0.02)),
        (jb.BeatsControl(1, 0.1, 0.02, lowest=True), jb.BeatsControl(1, 0.1, 0.02)),
    ],
)
def test_the_lowest_rates_are_the_highest_rates_of_failure(below, above):
    rates, pulls = np.array([0.1, 0.35, 0.6]), np.array([90, 50, 70])

    def found(goal, rates):
        bandit, strategy = jb.Bandit(jb.Bernoulli(), rates), jb.Strategy(jb.Uniform())
        state = strategy.init(bandit.problem, goal)
        state = state.replace(pulls=np.int32(pulls), totals=pulls * rates, time=np.int32(210))
        decision, best = strategy.decide(state, delta=0.05), jb.optimal_allocation(bandit, goal)
        return np.r_[decision.evidence, best.time, decision.answer, best.answer]

    np.testing.assert_allclose(found(below, rates), found(above, 1 - rates), rtol=1e-6)
    assert found(below, rates)[2:5].tolist() == [1, 0, 0]
