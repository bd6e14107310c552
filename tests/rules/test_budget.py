"""The rules for a fixed budget, against their papers written in plain NumPy."""

import math
from fractions import Fraction

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandits as jb
from jaxbandits.rules.budget.od_linbai import _later_design
from jaxbandits.simulation import exploration

KEY, BUDGET, SIZE = jax.random.key(1), 203, 7
_rng = np.random.default_rng(2)
ARMS = jb.Bandit(jb.Gaussian(), _rng.normal(0, 0.3, SIZE))
LINEAR = jb.LinearBandit(_rng.normal(size=(SIZE, 3)), [0.2, 0.1, 0.0])
LEVEL = jb.AboveLevel(0.1, epsilon=0.05)
CASES = {
    "SuccessiveRejects": (jb.SuccessiveRejects(), ARMS, jb.Best()),
    "SequentialHalving": (jb.SequentialHalving(), ARMS, jb.Best(lowest=True)),
    "ODLinBAI": (jb.ODLinBAI(), LINEAR, jb.Best()),
    "APT": (jb.APT(), ARMS, LEVEL),
    "UCBE": (jb.UCBE(3.0), ARMS, jb.Best()),
}


def tables(bandit, count=40):
    """Row a of a table holds the rewards of arm a in turn, so the order of pulls is no matter."""
    noise = np.random.default_rng(0).normal(size=(count, SIZE, BUDGET))
    return np.asarray(bandit.means)[:, None] + noise


def by_hand(rule, bandit, goal, tables):
    """The answer of each run, and its pulls after each step."""
    first = rule.init(bandit.problem, goal, budget=BUDGET)

    def run(table):
        def step(state, key):
            arm, state = rule.select(state, key)
            state = rule.update(state, arm, table[arm, state.pulls[arm]])
            return state, state.pulls

        state, pulls = jax.lax.scan(step, first, jax.random.split(KEY, BUDGET))
        return rule.recommendation(state, KEY), pulls

    return zip(*jax.device_get(jax.lax.map(run, jnp.asarray(tables))), strict=True)


def successive_rejects(table):
    harmonic = Fraction(1, 2) + sum(Fraction(1, i) for i in range(2, SIZE + 1))
    active, pulls = list(range(SIZE)), np.zeros(SIZE, int)
    for k in range(1, SIZE):
        pulls[active] = each = math.ceil((BUDGET - SIZE) / (harmonic * (SIZE + 1 - k)))
        active.remove(min(active, key=lambda a: table[a, :each].mean()))
    return active[0], pulls


def sequential_halving_for_the_lowest(table):
    rounds, active, pulls = math.ceil(math.log2(SIZE)), list(range(SIZE)), np.zeros(SIZE, int)
    for _ in range(rounds):
        each = BUDGET // (len(active) * rounds)
        means = {a: table[a, pulls[a] : pulls[a] + each].mean() for a in active}
        pulls[active] += each
        active = sorted(active, key=means.get)[: math.ceil(len(active) / 2)]
    return active[0], pulls


def one_by_one(table, index):
    pulls = np.ones(SIZE, int)
    while True:
        means = np.array([table[a, : pulls[a]].mean() for a in range(SIZE)])
        if pulls.sum() == BUDGET:
            return means, pulls
        pulls[index(means, pulls).argmax()] += 1


def apt(table):
    means, pulls = one_by_one(table, lambda m, n: -np.sqrt(n) * (abs(m - 0.1) + 0.05))
    return means >= 0.1, pulls


def ucb_e(table):
    means, pulls = one_by_one(table, lambda m, n: m + np.sqrt(3 / n))
    return means.argmax(), pulls


@pytest.mark.parametrize(
    ("name", "paper"),
    [
        ("SuccessiveRejects", successive_rejects),
        ("SequentialHalving", sequential_halving_for_the_lowest),
        ("APT", apt),
        ("UCBE", ucb_e),
    ],
)
def test_pulls_and_answers_are_those_of_the_paper(name, paper):
    rewards, answers = tables(ARMS), set()
    for table, (answer, pulls) in zip(rewards, by_hand(*CASES[name], rewards), strict=True):
        expected, expected_pulls = paper(table)
        np.testing.assert_array_equal(answer, expected)
        np.testing.assert_array_equal(pulls[expected_pulls.sum() - 1], expected_pulls)
        answers.add(str(answer))
    assert len(answers) > 1


def d_optimal(arms):
    """Which is G-optimal too, on the span of the arms."""
    _, sizes, axes = np.linalg.svd(arms, full_matrices=False)
    arms, weights = arms @ axes[sizes > 1e-9].T, cp.Variable(len(arms), nonneg=True)
    volume = cp.log_det(arms.T @ cp.diag(weights) @ arms)
    cp.Problem(cp.Maximize(volume), [cp.sum(weights) == 1]).solve(cp.CLARABEL)
    return weights.value


def test_od_linbai_makes_the_pulls_of_its_paper_and_judges_each_round_alone():
    arms, rewards, answers = np.asarray(LINEAR.arms), tables(LINEAR), set()
    # Two rounds, whose designs have at most 6 arms and 2.
    share, design = (BUDGET - 6 - 2) / 2, d_optimal(arms)
    ends = [int(share) + 6, BUDGET]
    for table, (answer, pulls) in zip(rewards, by_hand(*CASES["ODLinBAI"], rewards), strict=True):
        active, before = np.arange(SIZE), np.zeros(SIZE, int)
        for end, weights, kept in zip(ends, (design, np.full(2, 0.5)), (2, 1), strict=True):
            made = pulls[end - 1] - before
            assert made[active].sum() == made.sum()
            assert (made[active] >= np.ceil(share * weights - 1e-2)).all()
            assert (made[active][weights < 1e-5] == 0).all()
            values = np.concatenate([table[a, before[a] :][: made[a]] for a in range(SIZE)])
            theta = np.linalg.lstsq(np.repeat(arms, made, 0), values)[0]
            active, before = active[np.argsort(-arms[active] @ theta)[:kept]], before + made
        assert answer == active[0]
        answers.add(int(answer))
    assert len(answers) > 1


def test_od_linbai_thins_a_design_that_is_not_unique():
    angles = np.arange(40) * np.pi / 40
    arms = np.stack([np.cos(angles), np.sin(angles)], 1)
    weights = jb.ODLinBAI().init(jb.LinearProblem(arms), jb.Best(), budget=4).memory.plan.weights
    assert (weights > 0).sum() <= 3
    np.testing.assert_allclose(arms.T @ (weights[:, None] * arms), np.eye(2) / 2, atol=1e-5)


def test_od_linbai_finds_the_design_of_active_arms_that_are_dependent():
    arms = np.array([[1, 0, 0], [0, 1, 0], [0.9, 0.8, 0], [0.3, 0.3, 0], [0, 0, 1.0]])
    weights = _later_design(jb.LinearProblem(arms).frame(jb.Best()), np.arange(5) < 4)
    np.testing.assert_allclose(weights, [*d_optimal(arms[:4]), 0], atol=0.01)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 10**9))
def test_phases_end_within_any_budget(arms, size, spare):
    problem = jb.LinearProblem(np.ones((arms, size)))
    for rule in jb.SuccessiveRejects(), jb.SequentialHalving(), jb.ODLinBAI():
        for budget in max(rule.least_budget(problem), 1) + np.array([0, spare % 100, spare]):
            ends = rule.checked_budget(problem, budget)
            assert ends[-1] == budget and ends[0] > 0 and (np.diff(ends) >= 0).all()
            assert len(ends) == len(rule.survivors(problem)) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least"),
    [("SuccessiveRejects", 8), ("SequentialHalving", 21), ("ODLinBAI", 9), ("APT", 7), ("UCBE", 7)],
)
@pytest.mark.in_ci(2)
def test_the_least_budget_is_spent_exactly_and_one_less_is_refused(name, least):
    found = jb.explore(KEY, *CASES[name], budget=least, times=[least], runs=16, tile_width=8)
    assert (found.pulls.sum(-1) == least).all()
    with pytest.raises(ValueError, match=f"{name} needs a budget of at least {least} "):
        jb.explore(KEY, *CASES[name], budget=least - 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_engine_equals_a_plain_loop(name, monkeypatch):
    monkeypatch.setattr(exploration, "_PULLS_FOR_A_SUM", np.inf)  # test_phases.py has the sums
    rule, bandit, goal = CASES[name]
    found = jb.explore(KEY, *CASES[name], budget=BUDGET, times=[BUDGET], runs=16, tile_width=8)
    for run in 0, 9:
        # Every rule meets the same keys and noise at the same pull.
        options = {"delta": 1e-300, "max_pulls": BUDGET, "run": run, "tile_width": 8}
        trace = jb.replay(KEY, jb.Uniform(), ARMS, jb.Best(), **options)
        state = rule.init(bandit.problem, goal, budget=BUDGET)
        for key, noise in zip(trace.keys, trace.rewards - ARMS.means[trace.arms], strict=True):
            arm, state = rule.select(state, key)
            state = rule.update(state, arm, bandit.means[int(arm)] + noise)
        np.testing.assert_array_equal(found.pulls[run], state.pulls)
        np.testing.assert_array_equal(found.answer[run, -1], rule.recommendation(state, KEY))


@pytest.mark.slow
@pytest.mark.parametrize("rule", [jb.SuccessiveRejects(), jb.SequentialHalving()], ids=str)
def test_ties_favour_no_arm(rule):
    equal, runs = jb.Bandit(jb.Bernoulli(), np.zeros(5)), 4000
    found = jb.explore(KEY, rule, equal, jb.Best(), budget=20, times=[20], runs=runs)
    shares = np.bincount(found.answer[:, 0], minlength=5) / runs
    np.testing.assert_allclose(shares, 0.2, atol=4 * math.sqrt(0.16 / runs))


def test_what_a_rule_cannot_do_is_refused_by_name():
    with pytest.raises(ValueError, match=r"plans its pulls from a budget; use jb\.explore"):
        jb.identify(KEY, jb.SuccessiveRejects(), ARMS, jb.Best(), delta=0.1)
    with pytest.raises(ValueError, match="budget="):
        jb.SequentialHalving().init(ARMS.problem, jb.Best())
    others = jb.LinearBandit(LINEAR.arms, LINEAR.theta, answers=LINEAR.arms[::-1])
    for rule, bandit, goal, complaint in [
        (jb.APT(), ARMS, jb.Best(), "serves only AboveLevel"),
        (jb.SuccessiveRejects(), ARMS, jb.TopM(2), "serves only Best"),
        (jb.UCBE(-1.0), ARMS, jb.Best(), "exploration"),
        (jb.ODLinBAI(), ARMS, jb.Best(), "only on a LinearBandit"),
        (jb.ODLinBAI(), others, jb.Best(), "answers must be the arms"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            jb.explore(KEY, rule, bandit, goal, budget=100)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.in_ci(2)
def test_no_nan_with_one_or_two_arms_and_extreme_means(name, float32):
    rule, bandit, goal = CASES[name]
    extremes = [jb.Bandit(jb.Bernoulli(), [0, 1]), jb.Bandit(jb.Bernoulli(), [1])]
    if bandit is LINEAR:
        extremes = [jb.LinearBandit([[1, 0], [1, 0]], [0, 0]), jb.LinearBandit([[2, 1]], [1, 0])]
    with jax.numpy_rank_promotion("raise"):
        for bandit in extremes:
            jb.check_rule(rule, bandit, goal, pulls=30)
