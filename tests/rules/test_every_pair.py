"""The table of goals by models by rules.

The rules take turns, so that each meets every goal and every model. CI traces every pair, and
solves and simulates one for each goal and model. With FULL=1 it does the rest.
"""

import itertools
import math

import chex
import jax
import numpy as np
import pytest
from library_problems import REFERENCE, least_cost
from tiers import all_but, long

import jaxbandits as jb

KEY = jax.random.key(0)
FEATURES, THETA = np.array([[1, 0], [0.2, 1], [0.6, -0.6]]), np.array([0.85, -0.05])
VALUES = FEATURES @ THETA  # 0.85, 0.12 and 0.54
MODELS = {
    "Gaussian": jb.Bandit(jb.Gaussian([0.2, 0.4, 0.3]), VALUES),
    "Bernoulli with costs": jb.Bandit(jb.Bernoulli(), VALUES, costs=[1, 4, 2]),
    "unknown variance": jb.Bandit(jb.Gaussian([0.2, 0.4, 0.3], known=False), VALUES),
    "ratings": jb.RatingsBandit([0, 0.5, 1], [[0, 0.3, 0.7], [0.8, 0.16, 0.04], [0.1, 0.72, 0.18]]),
    "linear": jb.LinearBandit(FEATURES, THETA, noise_std=[0.2, 0.4, 0.3], costs=[3, 1, 1]),
    "logistic": jb.LogisticBandit(2 * FEATURES, THETA, FEATURES),
}
GOALS = {
    "lowest": jb.Best(0.1, lowest=True),
    "multiplicative": jb.Best(0.4, kind="multiplicative"),
    "top 2": jb.TopM(2, 0.05),
    "above": jb.AboveLevel(0.4, 0.2),
    "all good": jb.AllGood(0.2, slack=0.4),
    "control": jb.BeatsControl(2, 0.2, 0.2),
}
RULES = jb.FrankWolfe(), jb.TrackAndStop(), jb.TopTwo(variant="TCI")
IN_TURN = {
    f"{model}-{goal}": (MODELS[model], GOALS[goal], RULES[(row + column) % 3])
    for (row, model), (column, goal) in itertools.product(enumerate(MODELS), enumerate(GOALS))
    if (model, goal) != ("logistic", "multiplicative")
}
SIMULATED = [
    "Gaussian-all good",
    "Bernoulli with costs-top 2",
    "unknown variance-control",
    "ratings-above",
    "linear-multiplicative",
    "logistic-lowest",
]


def assert_efficient(rule, bandit, goal, time, *, proven, most, **options):
    """At so small a δ, a run should be within a small factor of the lower bound."""
    runs = jb.identify(KEY, rule, bandit, goal, delta=1e-30, runs=8, tile_width=8, **options)
    assert runs.correct.all() and bool(runs.proven) == proven
    spent = runs.stopping_time if bandit.costs is None else runs.pulls @ bandit.costs
    ratio = spent.mean() / (time * math.log(1e30))
    assert 0.8 < ratio < most


def assert_traces(rule, bandit, goal):
    def one_pull():
        arm, state = rule.select(rule.init(bandit.problem, goal), KEY)
        return rule.update(state, arm, 1.0).pulls

    chex.assert_shape(jax.eval_shape(one_pull), (3,))


@pytest.mark.slow
@pytest.mark.parametrize("pair", [pair for pair in IN_TURN if pair not in SIMULATED])
def test_each_pair_is_traced(pair, float32):
    bandit, goal, rule = IN_TURN[pair]
    assert_traces(rule, bandit, goal)


@pytest.mark.slow
@pytest.mark.parametrize("pair", all_but(SIMULATED, IN_TURN, long))
@pytest.mark.in_ci(3)
def test_each_pair_is_solved_and_identified(pair, float32):
    bandit, goal, rule = IN_TURN[pair]
    best = jax.device_get(jb.optimal_allocation(bandit, goal))
    with jax.enable_x64(True):
        cost = least_cost(bandit, goal, best.answer, best.weights.astype(float))
    spent = 1 if bandit.costs is None else best.weights @ bandit.costs
    assert best.converged and best.time == pytest.approx(spent / cost, rel=1e-3)
    # At so small a δ an e-value of unknown variances is behind the GLR, and here takes 2.01.
    options = {"threshold": jb.thresholds.Mixture()} if pair == "unknown variance-top 2" else {}
    assert_efficient(rule, bandit, goal, best.time, proven=True, most=2, **options)
    for other in RULES:
        if other is not rule:
            assert_traces(other, bandit, goal)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "goal"),
    [(jb.LeBAI(), x) for x in ("lowest", "multiplicative", "control")]
    + [long(jb.LeBAI(), "all good")]
    + [(jb.LeBAI(target="furthest"), "above")]
    + [(jb.Strategy(jb.LinGapE(), stopping="gap"), "top 2"), (jb.LinGapE(), "above")],
    ids=lambda x: f"{x!r:.20}",
)
@pytest.mark.in_ci(2)
def test_linear_rules_take_other_goals(rule, goal, float32):
    bandit, goal = MODELS["linear"], GOALS[goal]
    time = jb.characteristic_time(bandit, goal)
    assert_efficient(rule, bandit, goal, time, proven=True, most=2.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "better than control, equal gaps",  # where a step on one piece alone would stall
        "top 2 with epsilon, linear, pairwise",
        "costs, linear",
        long("unknown variances, four arms"),
        long("ratings, unseen ends"),
        long("logistic, best"),
    ],
)
@pytest.mark.in_ci(1)
def test_frank_wolfe_is_near_the_lower_bound(name, float32):
    bandit, goal, case = REFERENCE[name]
    options = {"threshold": jb.thresholds.LogLog(), "max_pulls": 3 * 10**6}
    assert_efficient(jb.FrankWolfe(), bandit, goal, case["time"], proven=False, most=1.5, **options)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [jb.TrackAndStop(), jb.TopTwo(), jb.FrankWolfe()], ids=repr)
@pytest.mark.in_ci(1)
def test_with_costs_the_pulls_go_as_the_inverse_root_of_the_cost(rule):
    bandit = jb.Bandit(jb.Gaussian(), [0.1, 0.0], costs=[1, 9])
    options = {"delta": 1e-300, "max_pulls": 20_000, "runs": 4, "tile_width": 4}
    pulls = jb.identify(KEY, rule, bandit, jb.Best(0.01), **options).pulls
    # Frank-Wolfe spends 2% of so many rounds on even mixes.
    np.testing.assert_allclose(pulls[:, 0] / 20_000, 0.75, atol=0.02)
