"""Vector rewards: times against published numbers and CVXPY, and runs against their proof."""

import itertools
import json
import math
from pathlib import Path
from typing import Any

import cvxpy as cp
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import optimize, special, stats
from tiers import long, slow

import jaxbandits as jb

KEY = jax.random.key(0)
LISTED = json.loads((Path(__file__).parents[1] / "reference/vectors.json").read_text("utf-8"))
CASES = {case["name"]: case for case in LISTED}
HALF = np.array([[1, 0.5], [0.5, 1]])
THREE = jb.VectorBandit([[0.6, 0.3], [0.2, 0.8], [0.1, 0.1]], HALF)
TWENTY = jb.VectorBandit(np.random.default_rng(2).normal(size=(20, 2)).round(2), HALF)


def problem_of(name):
    model, level = CASES[name]["model"], CASES[name]["goal"].get("level")
    goal = jb.ParetoSet() if level is None else jb.BestFeasible(level)
    return jb.VectorBandit(model["means"], model["covariance"]), goal


def pareto_pieces(inside, objectives, epsilon):
    """From the definition, as rows (own, other, bound): v[own] − v[other] ≤ bound."""
    members, size = np.flatnonzero(inside), len(inside)
    for a, b in itertools.product(members, range(size)):
        if a != b and (inside[b] or epsilon.any()):
            yield [((a, j), (b, j), -epsilon[j]) for j in range(objectives)]
    for b in np.flatnonzero(~inside):
        for choice in itertools.product(range(objectives), repeat=len(members)):
            yield [((a, j), (b, j), -epsilon[j]) for a, j in zip(members, choice, strict=True)]


def feasible_pieces(answer, size, level, epsilon):
    for b in range(size):
        feasible, better = ((b, 1), None, level - epsilon[1]), ((answer, 0), (b, 0), -epsilon[0])
        if b == answer:
            yield [(None, (b, 1), -level - epsilon[1])]
        else:
            yield [feasible] if answer < 0 else [feasible, better]


def as_matrix(piece, means):
    """The rows (R, K, J), and their margins at the means."""
    rows = np.zeros((len(piece), *means.shape))
    for row, (own, other, _) in zip(rows, piece, strict=True):
        for place, sign in (own, 1), (other, -1):
            if place:
                row[place] += sign
    return rows, (rows * means).sum((1, 2)) - [bound for *_, bound in piece]


def cvxpy_time(pieces, means, covariance, costs):
    """Least spending for which each piece's dual reaches 1. It is jointly convex."""
    pulls, factors = cp.Variable(len(means), nonneg=True), np.linalg.cholesky(covariance)
    constraints = []
    for rows, margins in (as_matrix(piece, means) for piece in pieces):
        u = cp.Variable(len(rows), nonneg=True)
        used = np.flatnonzero(rows.any((0, 2)))
        spread = sum(cp.quad_over_lin(u @ (rows[:, a] @ factors[a]), pulls[a]) for a in used)
        constraints.append(u @ margins - spread / 2 >= 1)
    return cp.Problem(cp.Minimize(costs @ pulls), constraints).solve(cp.CLARABEL)


def dual_of(piece, means, covariance, pulls):
    """<u, g>, each arm's y'Σy and the rows, at the u that SciPy finds best."""
    rows, margins = as_matrix(piece, means)
    gram = np.einsum("raj,ajk,sak->rs", rows, covariance / pulls[:, None, None], rows)
    factor = np.linalg.cholesky(gram)
    u = optimize.nnls(factor.T, np.linalg.solve(factor, margins))[0]
    forces = np.einsum("r,raj->aj", u, rows)
    return u @ margins, np.einsum("aj,ajk,ak->a", forces, covariance, forces), rows


def random_covariances(rng, size, objectives):
    factors = rng.normal(size=(size, objectives, objectives + 1))
    return factors @ factors.mT + 0.1 * np.eye(objectives)


def state_at(bandit, goal, pulls):
    state, pulls = jb.Uniform().init(bandit.problem, goal), jnp.asarray(pulls)
    return state.replace(pulls=pulls, totals=pulls[:, None] * bandit.means)


def tiered(names):
    """Those of five arms and two objectives share a program for each goal."""
    return [x if "four" in x else slow(x) if "set, corr" in x else long(x) for x in names]


@pytest.mark.parametrize("name", tiered(CASES))
def test_reference_times(name):
    (bandit, goal), case = problem_of(name), CASES[name]
    best = jb.optimal_allocation(bandit, goal)
    assert best.certified and best.time == pytest.approx(case["time"], rel=1e-6)
    found = np.flatnonzero(best.answer).tolist() if best.answer.ndim else best.answer
    assert found == (-1 if case["answer"] is None else case["answer"])


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_reference_times_of_even_weights(name):
    bandit, goal = problem_of(name)
    time = jb.allocation_time(bandit, goal, np.ones(len(bandit.means)))
    assert time == pytest.approx(CASES[name]["uniform_time"], rel=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_derivatives_under_jit_and_vmap(name):
    bandit, goal = problem_of(name)
    size, objectives = bandit.means.shape

    def time(x):
        means, factor, epsilon, costs, level = x
        own = jb.BestFeasible(level, epsilon) if "feasible" in name else jb.ParetoSet(epsilon)
        return jb.characteristic_time(jb.VectorBandit(means, factor @ factor.T, costs=costs), own)

    factor, level = np.linalg.cholesky(bandit.covariance), getattr(goal, "level", 0.0)
    at = bandit.means, factor, np.full(objectives, 0.01), np.linspace(1, 2, size), np.array(level)
    flat, rebuilt = jax.flatten_util.ravel_pytree(at)
    steps = 1e-4 * np.eye(len(flat))
    many = jax.jit(jax.vmap(lambda x: time(rebuilt(x))))
    expected = (many(flat + steps) - many(flat - steps)) / 2e-4
    found = jax.jit(jax.grad(lambda x: time(rebuilt(x))))(flat)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * abs(expected).max())


def assert_is_the_least_over_answers(bandit, goal, answers):
    times = {}
    for name, pieces in answers.items():
        if all(as_matrix(piece, bandit.means)[1].max() > 0 for piece in pieces):
            times[name] = cvxpy_time(pieces, bandit.means, bandit.covariance, bandit.costs)
    best = jb.optimal_allocation(bandit, goal)
    assert best.certified and best.time == pytest.approx(min(times.values()), rel=2e-5)
    assert times[tuple(np.ravel(best.answer).tolist())] == pytest.approx(best.time, rel=2e-5)


def random_problem(seed, size, objectives, tolerant):
    """On a grid, so that no margin is too thin for CVXPY."""
    rng = np.random.default_rng(seed)
    means = np.stack([rng.permutation(8)[:size] for _ in range(objectives)], 1) / 2
    covariance, costs = random_covariances(rng, size, objectives), rng.uniform(1, 3, size)
    epsilon = tolerant * rng.choice([0.2, 0.8, 1.3], objectives)
    return jb.VectorBandit(means, covariance, costs=costs), epsilon


@pytest.mark.parametrize("objectives", [slow(2), long(3)])
@given(seed=st.integers(0, 10**6), tolerant=st.booleans())
def test_pareto_sets_against_cvxpy(objectives, seed, tolerant):
    bandit, epsilon = random_problem(seed, 4, objectives, tolerant)
    masks = itertools.product([False, True], repeat=4)
    answers = {x: list(pareto_pieces(np.array(x), objectives, epsilon)) for x in masks if any(x)}
    assert_is_the_least_over_answers(bandit, jb.ParetoSet(epsilon), answers)


@pytest.mark.long
@given(seed=st.integers(0, 10**6), tolerant=st.booleans(), level=st.sampled_from([0.1, 1.6, 2.9]))
def test_best_feasible_against_cvxpy(seed, tolerant, level):
    bandit, epsilon = random_problem(seed, 4, 2, tolerant)
    answers = {(z,): list(feasible_pieces(z, 4, level, epsilon)) for z in range(-1, 4)}
    assert_is_the_least_over_answers(bandit, jb.BestFeasible(level, epsilon), answers)


@pytest.mark.long
@pytest.mark.parametrize("members", [1, 2, 10, 15, 19, 20])
def test_twenty_arms_with_a_front_of_any_size(members):
    angles = np.r_[np.linspace(0.1, 1.5, members), np.linspace(0.3, 1.3, 20 - members)]
    radii = np.where(np.arange(20) < members, 3, 0.25)
    bandit = jb.VectorBandit(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)], HALF)
    best = jb.optimal_allocation(bandit, jb.ParetoSet())
    assert best.certified and best.answer.sum() == members


@pytest.mark.long
def test_a_working_set_finds_the_same_time():
    for method in "newton", "projected_gradient":
        best = jb.optimal_allocation(TWENTY, jb.ParetoSet(), method=method)
        assert best.certified and best.time == pytest.approx(239.4, abs=0.05)


def test_worked_evidence():
    pulls, rule = [200, 100, 50], jb.thresholds.EValue()

    @jax.jit
    def both(state, answer):
        return jb.parts.piece_costs(state, answer=answer).costs, rule.evidence(state, answer)

    glr, log_e = both(state_at(THREE, jb.BestFeasible(0.5), pulls), 0)
    np.testing.assert_allclose(glr, [4, 16.6, 5])
    np.testing.assert_allclose(log_e, [1.57121, 9.72425, 0.47934], atol=1e-5)
    glr, log_e = both(state_at(THREE, Feasible(), pulls), 0)
    np.testing.assert_allclose(log_e, [-0.11917, 7.16828, -0.45621], atol=1e-5)
    glr, log_e = both(state_at(THREE, jb.ParetoSet(), pulls), np.array([True, True, False]))
    # The evidence has paid for the three sets of this size, and the level pays for the sizes.
    assert (glr.min(), log_e.min() + math.log(3)) == pytest.approx((0.80769, -0.61060), abs=1e-5)
    glr, log_e = both(state_at(THREE, Uncounted(), pulls), np.array([True, True, False]))
    assert log_e.min() == pytest.approx(-0.75284, abs=1e-5)
    for goal, shares in (jb.ParetoSet(), 3), (jb.BestFeasible(0.5), 3), (Feasible(), 1):
        assert rule.level(pulls, 2.0, THREE.problem, goal) == pytest.approx(2 + math.log(shares))


@jb.pytree
class Feasible(jb.Goal):
    """As a user would write `BestFeasible(0.5)`, where some arm is."""

    def answer(self, values):
        return jnp.where(values[:, 1] <= 0.5, values[:, 0], -jnp.inf).argmax()

    def margins(self, values, answer):
        rivals = jnp.stack([values[answer, 0] - values[:, 0], values[:, 1] - 0.5], 1)
        return rivals.at[answer].set(jnp.array([-jnp.inf, 0.5 - values[answer, 1]]))


@jb.pytree
class Uncounted(jb.ParetoSet):
    """With the e-value that a user's goal gets."""

    def answer_price(self, answer):
        return None

    def union_size(self, size):
        return 1


@jb.pytree
class Redundant(Feasible):
    """With rows that repeat, and a piece whose rows contradict each other."""

    def margins(self, values, answer):
        table, own = Feasible.margins(self, values, answer), values[0, 0]
        table = jnp.concatenate([table, 2 * table - 0.1], 1)
        return jnp.concatenate([table, jnp.array([[own, 1 - own, -jnp.inf, -jnp.inf]])])


@pytest.mark.long
@pytest.mark.parametrize("goal", [Feasible(), Redundant()], ids=lambda x: type(x).__name__)
def test_a_users_goal_reads_vectors(goal):
    bandit, _ = problem_of(name := "best feasible, four kinds of rival")
    jb.check_goal(goal, jb.VectorBandit(bandit.means - [0, 0.1], bandit.covariance))
    best = jb.optimal_allocation(bandit, goal)
    assert best.certified and best.time == pytest.approx(CASES[name]["time"], rel=1e-6)
    runs = jb.identify(KEY, jb.TopTwo(), bandit, goal, delta=0.05, runs=32)
    assert runs.proven and runs.correct.all() and runs.test == "EValue"


@pytest.mark.parametrize("alike", [True, False])
@pytest.mark.parametrize("epsilon", [0.0, 0.4])
def test_cuts_stand_for_all_the_pieces_of_a_large_front(alike, epsilon):
    """No evidence may exceed what any piece's own martingale gives, listed or not."""
    goal, rule, size = jb.ParetoSet(epsilon, max_pieces=1), jb.thresholds.EValue(), 7
    for rng in map(np.random.default_rng, range(6)):
        x = np.sort(rng.uniform(0, 1, 5))
        means = np.r_[np.c_[x, np.sort(rng.uniform(0, 1, 5))[::-1]], rng.uniform(-1, 0, (2, 2))]
        covariance = random_covariances(rng, 1 if alike else size, 2) * np.ones((size, 1, 1))
        if not alike:
            # Each member gives way most easily where it leads, which no cut allows.
            covariance[:2, 1, 1], covariance[2:5, 0, 0] = 400, 400
        pulls, inside = rng.integers(5, 2000, size), np.arange(size) < 5
        state = state_at(jb.VectorBandit(means, covariance), goal, pulls)
        costs, log_e = (np.asarray(x)[size**2 :] for x in _costs_and_evidence(state, inside))
        least, bound = np.inf, np.inf
        for piece in list(pareto_pieces(inside, 2, np.full(2, epsilon)))[-2 * 2**5 :]:
            gain, _, rows = dual_of(piece, means, covariance, pulls)
            least, logs = min(least, gain / 2), []
            for n in rule.sizes:
                volume = rows.any(0).sum(1) @ np.log1p(pulls / n) / 2
                logs.append(
                    dual_of(piece, means, covariance, pulls**2 / (pulls + n))[0] / 2 - volume
                )
            bound = min(bound, special.logsumexp(logs) - math.log(5 * math.comb(size, 5)))
        assert np.isfinite(costs).sum() == 2 * 6 and log_e.min() <= bound + 1e-9
        assert costs.min() == pytest.approx(least) if alike else costs.min() <= least * (1 + 1e-9)


@jax.jit
def _costs_and_evidence(state, answer):
    costs = jb.parts.piece_costs(state, answer=answer).costs
    return costs, jb.thresholds.EValue().evidence(state, answer)


@pytest.mark.long
def test_a_time_that_cuts_cannot_give_exactly_is_not_given():
    rng = np.random.default_rng(0)
    means = np.r_[np.c_[np.arange(5), -np.arange(5)], [[-1, -3], [1, -5]]]
    bandit = jb.VectorBandit(means, random_covariances(rng, 7, 2))
    exact, by_cuts = (jb.ParetoSet(max_pieces=x) for x in (None, 1))
    assert jb.characteristic_time(bandit, by_cuts) == pytest.approx(
        jb.characteristic_time(bandit, exact), rel=1e-6
    )
    assert jb.optimal_allocation(bandit, jb.ParetoSet(0.1)).certified
    unknown = jb.optimal_allocation(bandit, jb.ParetoSet(0.1, max_pieces=1))
    assert np.isnan(unknown.time) and not unknown.converged


@jb.pytree
class Follow(jb.SamplingRule):
    weights: Any

    def select(self, state, key):
        scores = jb.parts.force_exploration(state, -state.counts / self.weights)
        return jb.argmax(scores, key), state


@pytest.mark.long
@pytest.mark.as_users
@pytest.mark.parametrize(
    ("name", "count", "own", "unproven"),
    [
        ("best feasible, four kinds of rival", 1000, 485, 249),
        ("Pareto set, correlation 0.56", 1000, 2565, 880),
        ("twenty arms", 64, 7901, 2667),
    ],
)
def test_pulls_when_following_the_optimal_weights(name, count, own, unproven, float32):
    bandit, goal = problem_of(name) if name in CASES else (TWENTY, jb.ParetoSet())
    rule = Follow(jb.optimal_allocation(bandit, goal).weights)
    for threshold, pulls in (None, own), (jb.thresholds.LogLog(), unproven):
        runs = jb.identify(KEY, rule, bandit, goal, delta=0.05, runs=count, threshold=threshold)
        print(name, runs.test, runs.stopping_time.mean(), stats.sem(runs.stopping_time))
        assert runs.proven == (threshold is None)
        allowed = 0.05 * pulls + 2 * stats.sem(runs.stopping_time)
        assert runs.stopping_time.mean() == pytest.approx(pulls, abs=allowed)


@pytest.mark.long
@pytest.mark.as_users
@pytest.mark.parametrize(
    ("name", "goal", "count", "pulls"),
    [
        ("best feasible, four kinds of rival", Feasible(), 1000, 654),
        ("Pareto set, correlation 0.56", Uncounted(), 500, 2431),
        ("twenty arms", Uncounted(), 32, 18_277),
    ],
)
def test_pulls_under_the_e_value_of_any_goal(name, goal, count, pulls, float32):
    bandit, own = problem_of(name) if name in CASES else (TWENTY, jb.ParetoSet())
    rule = Follow(jb.optimal_allocation(bandit, own).weights)
    times = jb.identify(KEY, rule, bandit, goal, delta=0.05, runs=count).stopping_time
    print(name, times.mean(), stats.sem(times))
    assert times.mean() == pytest.approx(pulls, abs=0.05 * pulls + 2 * stats.sem(times))


@jb.pytree
class Hostile(jb.SamplingRule):
    """Knows the means, and stops pulling an arm while its luck favours the wrong answer."""

    means: Any
    toward: Any

    def select(self, state, key):
        luck = ((state.means - self.means) * self.toward).sum(1) * jnp.sqrt(state.counts)
        luck = jnp.where(self.toward.any(1), luck, jnp.inf)
        return jnp.where(state.pulls.min() < 1, state.pulls.argmin(), luck.argmin()), state


@jb.pytree
class PlainGLR(jb.StoppingRule):
    def evidence(self, state, answer):
        return jb.parts.piece_costs(state, answer=answer).costs


BOUNDARIES = {
    # The first arm is only just infeasible; the second only just escapes, or is only just beaten.
    "feasible": (jb.BestFeasible(0.0), [[1, 1e-3], [-9, -9]], [[0, -1], [0, 0]]),
    "rival": (jb.BestFeasible(0.0), [[0, -9], [1e-3, -1e-3]], [[1, 0], [-1, 1]]),
    "escape": (jb.ParetoSet(), [[0, 9], [1e-3, 0]], [[1, 0], [-1, 0]]),
    "beaten": (jb.ParetoSet(), [[1e-3, 9], [0, 0]], [[-1, 0], [1, 0]]),
}


@pytest.mark.long
@pytest.mark.as_users
@pytest.mark.parametrize("name", BOUNDARIES)
def test_a_hostile_sampler_on_the_boundary(name, float32):
    goal, means, toward = (x if i == 0 else np.array(x) for i, x in enumerate(BOUNDARIES[name]))
    toward = toward.astype(float)
    rule, bandit = Hostile(means, toward), jb.VectorBandit(means, HALF)

    def errors(**options):
        runs = jb.identify(
            KEY, rule, bandit, goal, delta=0.05, runs=2000, max_pulls=2000, **options
        )
        return int((runs.stopped & ~runs.correct).sum())

    proven, plain = errors(), errors(stopping=PlainGLR())
    print(name, proven / 2000, plain / 2000)
    assert proven <= 0.05 * 2000 < plain - 3 * math.sqrt(plain)


@pytest.mark.parametrize(
    "rule",
    [slow(jb.TopTwo()), long(jb.TrackAndStop()), long(jb.FrankWolfe())],
    ids=lambda rule: rule.name,
)
@pytest.mark.parametrize("name", ["best feasible, four kinds of rival", long("Pareto")])
def test_general_rules_approach_the_time(rule, name):
    bandit, goal = problem_of(name) if name in CASES else (THREE, jb.ParetoSet([0.2, 0.1]))
    time = jb.characteristic_time(bandit, goal)
    runs = jb.identify(KEY, rule, bandit, goal, delta=1e-60, runs=8, tile_width=8)
    assert runs.proven and runs.correct.all()
    assert 0.85 < runs.stopping_time.mean() / (time * math.log(1e60)) < 1.6


@pytest.mark.long
def test_rewards_have_the_covariance_of_their_arm():
    covariance = random_covariances(np.random.default_rng(0), 3, 2)
    bandit, goal = jb.VectorBandit(THREE.means, covariance), jb.BestFeasible(0.3)
    trace = jb.replay(KEY, jb.Uniform(), bandit, goal, delta=1e-30, max_pulls=30_000, tile_width=1)
    for arm, own in enumerate(covariance):
        errors = trace.rewards[trace.arms == arm] - bandit.means[arm]
        whitened = np.linalg.solve(np.linalg.cholesky(own), errors.T)
        np.testing.assert_allclose(whitened @ whitened.T / 10_000, np.eye(2), atol=4 * 0.0142)


@pytest.mark.long
def test_sweeps_are_stored_and_resumed(tmp_path):
    stack = jb.stack([THREE, jb.VectorBandit(2 * THREE.means, HALF)])
    asked = KEY, {"even": jb.Uniform()}, stack
    options = {
        "goal": jb.ParetoSet(),
        "delta": 0.1,
        "grid": {"epsilon": [0.0, 0.3]},
        "store": tmp_path / "store",
    }
    first, more = (jb.sweep(*asked, runs=runs, **options) for runs in (8, 16))
    assert first.proven.all() and more.correct.all()
    np.testing.assert_array_equal(first.stopping_time, more.stopping_time.isel(run=slice(8)))
    times = first.characteristic_time.sel(epsilon=0).values
    assert times[0] == pytest.approx(4 * times[1])
    found = jb.explore(KEY, jb.Uniform(), stack, jb.ParetoSet(), budget=6000, runs=200, batch=10)
    assert found.correct[:, :, -1].mean() > 0.99 > 0.7 > found.correct[:, :, 10].mean()
    assert ((found.simple_regret > 0) == ~found.correct).all()


@pytest.mark.long
def test_the_e_value_can_be_fitted():
    asked = jb.thresholds.EValue(), jb.Uniform(), THREE, jb.BestFeasible(0.5)
    fit = jb.tuning.fit_proven(KEY, *asked, delta=0.1, runs=64, steps=30, tile_width=32)
    assert fit.mean_stopping_time < fit.initial_stopping_time


def test_judging_follows_the_definitions():
    rng, epsilon = np.random.default_rng(0), np.array([0.3, 0.6])
    masks = np.array(list(itertools.product([False, True], repeat=4)))
    goal, _ = jb.ParetoSet(epsilon).checked(float)
    judge = jax.jit(jax.vmap(goal.is_correct, (None, 0)))
    by_margins = jax.jit(jax.vmap(lambda *x: jb.Goal.is_correct(goal, *x), (None, 0)))
    candidates = jax.jit(goal.candidates)
    for means in rng.normal(size=(30, 4, 2)):
        expected = [
            mask.any()
            and all(as_matrix(x, means)[1].max() >= 0 for x in pareto_pieces(mask, 2, epsilon))
            for mask in masks
        ]
        assert judge(means, masks).tolist() == by_margins(means, masks).tolist() == expected
        listed = {*map(tuple, candidates(means).tolist()), tuple(goal.answer(means))}
        assert listed >= set(map(tuple, masks[expected]))


def test_a_tie_in_an_objective_with_no_slack_is_settled_by_keeping_both():
    goal, _ = jb.ParetoSet([0.1, 0]).checked(float)
    assert [True, True] in goal.candidates(np.array([[0.05, 1], [0, 1]])).tolist()


def test_labels_are_matched_and_drawn():
    means = pd.DataFrame(THREE.means, ["$a$", "b", "c"], ["speed", "safety"])
    names = ["safety", "speed"]
    bandit = jb.VectorBandit(means, pd.DataFrame([[4, 1], [1, 2]], names, names))
    assert bandit.covariance.tolist() == [[2, 1], [1, 4]]
    weights = pd.Series({"c": 5, "b": 2, "$a$": 3})
    ax = jb.plots.front(bandit, weights=weights, ax=Figure().subplots())
    assert [x.get_text() for x in ax.texts] == [r"\$a\$: 30%", "b: 20%", "c: 50%"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("speed", "safety")
    assert ax.lines[0].get_xydata()[1:-1].tolist() == [[0.2, 0.8], [0.2, 0.3], [0.6, 0.3]]
    assert [x.get_sizes().tolist() for x in ax.collections[::2]] == [[900, 600], [1500]]


def time_of(means=THREE.means, covariance=HALF, goal=None):
    return jb.characteristic_time(jb.VectorBandit(means, covariance), goal or jb.ParetoSet())


def run(rule, **options):
    return jb.identify(KEY, rule, THREE, jb.ParetoSet(), delta=0.1, **options)


WIDE = np.r_[np.eye(3) + np.arange(4)[:, None, None] / 9 * (1 - 3 * np.eye(3))].reshape(-1, 3)
REFUSED = {
    "means must have shape": lambda: time_of([1, 2]),
    "means must be finite": lambda: time_of([[1, np.nan], [0, 0]]),
    "covariance must have shape": lambda: time_of(covariance=[1, 1]),
    "covariance must be finite": lambda: time_of(covariance=[[1, np.nan], [np.nan, 1]]),
    "symmetric": lambda: time_of(covariance=[[1, 0.5], [0, 1]]),
    "positive definite": lambda: time_of(covariance=[[1, 1], [1, 1]]),
    "and positive": lambda: time_of(covariance=[[1, 0], [0, 0]]),
    "instances or the arms": lambda: time_of(np.ones((3, 3, 2)), [HALF] * 3),
    "one for each of the 2 objectives": lambda: time_of(goal=jb.ParetoSet([0, 0, 0])),
    "epsilon must be finite and at least 0": lambda: time_of(goal=jb.ParetoSet([0, -1])),
    "level must be one number": lambda: time_of(goal=jb.BestFeasible([0, 1])),
    r"\(reward, load\)": lambda: time_of(np.eye(3), np.eye(3), jb.BestFeasible(0)),
    "the limit is 100 arms": lambda: time_of(np.ones((101, 2))),
    "too many pieces.*4,096.*got 12": lambda: time_of(np.r_[WIDE, WIDE - 9], np.eye(3)),
    "Best compares single numbers": lambda: time_of(goal=jb.Best()),
    "ParetoSet reads vectors": lambda: jb.characteristic_time(jb.instances.hard(), jb.ParetoSet()),
    "regret needs rewards": lambda: jb.minimize_regret(KEY, jb.Uniform(), THREE, horizon=9),
    "Thompson runs only on a Bandit": lambda: run(jb.Thompson()),
    "LeBAI runs only on a LinearBandit": lambda: run(jb.LeBAI()),
    '"T3C" and "TTTS" are for Best': lambda: run(jb.TopTwo(variant="T3C")),
    "SelfNormalized": lambda: run(jb.Uniform(), threshold=jb.thresholds.SelfNormalized(1)),
    "advi[cs]e": lambda: jb.plan(THREE, jb.ParetoSet(), delta=0.1, batch=10, deadline=9),
    "importance_sample and": lambda: jb.tuning.importance_sample(
        KEY, None, jb.Uniform(), THREE, jb.ParetoSet(), delta=0.1
    ),
    r"reward must have shape \(2,\)": lambda: jb.Uniform().update(
        jb.Uniform().init(THREE.problem, jb.ParetoSet()), 0, 1.0
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message]()
