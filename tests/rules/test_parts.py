"""The public parts of rules, against NumPy and SciPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import own_problems as own
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from piece_costs import arm_costs, polyhedra
from scipy.special import logsumexp, softmax

import jaxbandits as jb

KEY = jax.random.key(0)
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.8, 0.6], [0.6, -0.8]])
PULLS = np.array([3, 1, 4, 2])


def after(problem, goal, means, pulls=PULLS):
    state = jb.Uniform().init(problem, goal)
    for arm in np.repeat(np.arange(len(pulls)), pulls):
        state = jb.Uniform().update(state, arm, means[arm])
    return state


@pytest.mark.parametrize(
    "goal", [jb.TopM(2), pytest.param(own.AllGood(1.5), marks=pytest.mark.slow)]
)
def test_piece_costs_on_arms(goal):
    bandit = jb.Bandit(jb.Poisson(), [2.0, 5, 0, 4])
    state, compute = after(bandit.problem, goal, bandit.means), jax.jit(jb.parts.piece_costs)
    for weights in PULLS, np.array([1, 2, 3, 0.5]):
        costs, gradients, answer = compute(state, weights=1.0 * weights)
        assert_array_equal(answer, goal.answer(bandit.means))
        expected = arm_costs(bandit, goal, answer, weights)
        assert_allclose(costs, expected[0], rtol=1e-7)
        assert_allclose(gradients, expected[1], atol=1e-5)


@pytest.mark.parametrize("goal", [jb.Best(0.1), own.Ranking()])
def test_piece_costs_on_a_linear_problem(goal):
    rewards = np.array([1.0, 0.1, 0.7, 0.4])
    state = after(jb.LinearProblem(ARMS, noise_std=0.5), goal, rewards)
    design = ARMS.T * PULLS @ ARMS
    theta = np.linalg.solve(design, ARMS.T @ (PULLS * rewards))
    for given in None, np.array(2 if isinstance(goal, jb.Best) else [0, 3, 2, 1]):
        costs, gradients, answer = jax.jit(jb.parts.piece_costs)(state, answer=given)
        assert_array_equal(answer, goal.answer(ARMS @ theta) if given is None else given)
        for cost, gradient, piece in zip(costs, gradients, polyhedra(goal, answer, 4), strict=True):
            if piece is None:
                assert cost == np.inf and not gradient.any()
                continue
            direction = piece[0][0] @ ARMS
            move = np.linalg.solve(design, direction)
            move *= max(direction @ theta + piece[1][0], 0) / (direction @ move)
            assert_allclose(gradient, (ARMS @ move / 0.5) ** 2 / 2, atol=1e-12)
            assert_allclose(cost, gradient @ PULLS, atol=1e-12)


def test_squared_norms():
    state = after(jb.LinearProblem(ARMS, noise_std=0.5), None, np.zeros(4))
    vectors, norms = (
        np.random.default_rng(0).normal(size=(2, 3, 2)),
        jax.jit(jb.parts.squared_norms),
    )
    expected = (vectors @ np.linalg.inv(ARMS.T * PULLS @ ARMS) * vectors).sum(-1)
    assert_allclose(norms(state, vectors), expected)
    assert_allclose(norms(state, ARMS[1:3], weights=np.array([0, 0, 4, 0])), [np.inf, 0.25])
    state = after(jb.Problem(jb.Gaussian(), 2), None, [0, 0], [4, 0])
    assert_allclose(norms(state, np.array([[2, 0], [1, 1]])), [1, np.inf])


def test_bad_arguments_are_refused():
    state = jb.Uniform().init(jb.Problem(jb.Gaussian(), 2))
    with pytest.raises(ValueError, match="needs a goal"):
        jb.parts.piece_costs(state)
    with pytest.raises(ValueError, match="2 entries"):
        jb.parts.squared_norms(state, [1, 2, 3])
    with pytest.raises(ValueError, match="weights must have shape"):
        jb.parts.squared_norms(state, [1, 2], weights=[1])
    with pytest.raises(ValueError, match="weights must be finite and at least 0"):
        jb.parts.squared_norms(state, [1, 2], weights=[1, -1])
    state = jb.Uniform().init(jb.Problem(jb.Gaussian(), 2), jb.Best())
    for answer in 2, -1, [0, 1], 0.5:
        with pytest.raises(ValueError, match="answer must"):
            jb.parts.piece_costs(state, answer=answer)


def test_adahedge_follows_its_formulas():
    gains = np.random.default_rng(0).exponential([1, 1.2, 0.5], (60, 3))
    learner, total, gap = jb.parts.AdaHedge.start(3, float), np.zeros(3), 0.01
    for gain in gains:
        rate = np.log(3) / gap
        weights = softmax(rate * total)
        assert_allclose(learner.weights, weights, atol=1e-9)
        gap += (logsumexp(rate * (total + gain)) - logsumexp(rate * total)) / rate - weights @ gain
        learner, total = jax.jit(jb.parts.AdaHedge.update)(learner, gain), total + gain


def test_a_tracker_keeps_up_with_the_summed_weights():
    def step(tracker, weights):
        arm = tracker.add(weights).next_arm(KEY)
        return tracker.add(weights).pulled(arm), arm

    weights = np.random.default_rng(0).dirichlet([1, 2, 0.2], 500)
    _, arms = jax.lax.scan(step, jb.parts.Tracker.start(3, float), weights)
    ahead = np.cumsum(np.eye(3)[arms] - weights, 0)
    # Degenne, Shao and Koolen (ICML 2020) bound the lag by 1/2 + ... + 1/K.
    assert ahead.max() < 1 and ahead.min() > -(1 / 2 + 1 / 3)


def test_lags_and_forced_exploration():
    problem, scores = jb.Problem(jb.Gaussian(), 2), jnp.array([7.0, 5])
    state = after(problem, None, [0, 0], [6, 2])
    assert_allclose(jb.parts.behind(state, jnp.array([0.25, 0.75])), [-4, 4])
    assert_array_equal(jb.parts.force_exploration(state, scores), scores)
    # With the ninth pull, √t − K/2 reaches 2.
    assert_array_equal(
        jb.parts.force_exploration(jb.Uniform().update(state, 0, 0), scores), [-7, -2]
    )


@jb.pytree
class Hedged(jb.SamplingRule):
    """A learner against the cheapest piece, as a researcher would compose it."""

    needs_goal = True

    def start(self, state):
        return tuple(
            x.start(state.num_arms, state.dtype) for x in (jb.parts.AdaHedge, jb.parts.Tracker)
        )

    def select(self, state, key):
        learner, tracker = state.memory
        costs, gradients, _ = jb.parts.piece_costs(state, weights=learner.weights)
        tracker = tracker.add(learner.weights)
        arm = jb.argmax(jb.parts.force_exploration(state, tracker.owed), key)
        memory = learner.update(gradients[costs.argmin()]), tracker.pulled(arm)
        return arm, state.replace(memory=memory)


@pytest.mark.long
def test_a_rule_made_of_parts_nears_the_optimal_allocation():
    bandit = jb.Bandit(jb.Gaussian(), [1.0, -1, 0.5])
    runs = jb.identify(KEY, Hedged(), bandit, own.Above(), delta=1e-200, runs=32)
    assert runs.correct.all() and runs.proven
    # Even shares are 0.17 and 0.33 away.
    assert_allclose(runs.pulls.sum(0) / runs.pulls.sum(), np.array([1, 1, 4]) / 6, atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        jb.Problem(jb.Gaussian([1, 1e-3, 2]), 3),
        jb.Problem(jb.Bernoulli(), 3),
        jb.LinearProblem([[1, 0, 0], [0, 100, 0], [0.6, 80, 0.01]]),
    ],
    ids=["gaussian", "bernoulli", "linear"],
)
def test_the_evidence_of_a_run_is_the_least_piece_cost(problem):
    """A run takes a shorter way to it, with arms not yet pulled and means at the ends too."""
    strategy, rng = (
        jb.Strategy(jb.Uniform(), threshold=jb.thresholds.Mixture()),
        np.random.default_rng(0),
    )
    pulls = rng.choice(np.int32([0, 1, 3, 50, 4000]), (200, 3))
    totals = rng.binomial(pulls, rng.uniform(size=(200, 3))).astype(float)

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(None, 0, 0))
    def both(first, pulls, totals):
        state = first.replace(pulls=pulls, totals=totals)
        return strategy.decide(state, delta=0.1).evidence, jb.parts.piece_costs(state).costs.min()

    for goal in own.PlainBest(0.1, 1.0), own.PlainBest(0.6, 0.5), own.PlainBest(0.0, 0.0):
        evidence, least = both(strategy.init(problem, goal), pulls, totals)
        np.testing.assert_allclose(evidence, least, rtol=1e-4, atol=1e-6)
    assert (least > 0).any()


@pytest.mark.slow
def test_top_two_solves_no_swap_that_the_stopping_rule_has_solved():
    def roots(rule):
        bandit = jb.Bandit(jb.Bernoulli(), [0.5, 0.4, 0.3])
        program = jax.jit(lambda key: jb.identify(key, rule, bandit, jb.Best(0.1), delta=0.1).pulls)
        return program.lower(jax.random.key(0)).as_text().count("stablehlo.sqrt")

    assert roots(jb.TopTwo()) == roots(jb.Uniform()) > 0
