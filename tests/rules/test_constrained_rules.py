"""`TrackAndStop` and `FrankWolfe` under constraints: always within them, and in the end optimal."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from constrained_problems import REFERENCE, SHAPES, excess, keywords, random_constraints
from tiers import long, slow

import jaxbandits as jb
from jaxbandits.allocation.constraints import Feasible

RULES = [jb.TrackAndStop, jb.FrankWolfe]


@jax.jit
def pulls_over_time(rule, bandit, goal, noise):
    """The counts after each pull, where a reward is the arm's mean plus that `noise`."""

    def pull(state, given):
        arm, state = rule.select(state, given[0])
        state = rule.advance(state, arm, jnp.asarray(bandit.means)[arm] + given[1])
        return state, state.pulls

    keys = jax.random.split(jax.random.key(0), len(noise))
    return jax.lax.scan(pull, rule.init(bandit.problem, goal), (keys, noise))[1]


def worst_excess(counts, numbers):
    """In pulls, for rows whose largest entry is 1."""
    if "A" in numbers:
        sizes = abs(numbers["A"]).max(1)
        numbers = numbers | {"A": numbers["A"] / sizes[:, None], "b": numbers["b"] / sizes}
    return excess(np.array(counts), numbers, np.arange(1, len(counts) + 1)[:, None])


@pytest.mark.parametrize("kind", [slow(jb.TrackAndStop), slow(jb.FrankWolfe)])
def test_the_pulls_keep_to_any_constraints_and_approach_their_optimum(kind):
    for seed, shape in enumerate(SHAPES):
        rng, goal = np.random.default_rng(seed), jb.Best(0.1)
        bandit = jb.LinearBandit(
            rng.normal(size=(7, 3)), rng.normal(size=3), costs=np.exp(rng.normal(size=7))
        )
        numbers = random_constraints(rng, 7, shape)
        rule = kind(**keywords(numbers))
        noisy, exact = (
            pulls_over_time(rule, bandit, goal, x * rng.normal(size=4000)) for x in (9, 0)
        )
        assert worst_excess(noisy, numbers) < 3 and worst_excess(exact, numbers) < 3
        assert "banned" not in shape or noisy[-1, -1] == 0
        # Both explore in under 3% of these pulls.
        best = jb.optimal_allocation(bandit, goal, **keywords(numbers)).weights
        centre = Feasible.checked(7, float, **keywords(numbers))[0].centre(float)
        aim = jb.allocation_time(bandit, goal, 0.97 * best + 0.03 * centre)
        assert jb.allocation_time(bandit, goal, exact[-1] - exact[999]) < 1.02 * aim, shape


@pytest.mark.long
@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("name", [x for x, (*_, case) in REFERENCE.items() if "model" in case])
def test_the_reference_cases_are_approached(kind, name, precision):
    bandit, goal, numbers, case = REFERENCE[name]
    counts = pulls_over_time(kind(**keywords(numbers)), bandit, goal, np.zeros(6000))
    assert worst_excess(counts, numbers) < 3
    assert jb.allocation_time(bandit, goal, counts[-1]) < 1.04 * case["time"]


@pytest.mark.parametrize("kind", [jb.TrackAndStop, long(jb.FrankWolfe)])
def test_whole_runs_stop_rightly_within_labelled_constraints(kind, float32):
    bandit = jb.Bandit(jb.Gaussian(), pd.Series([1.0, 0.5, 0.3, 0.0], list("abcd")))
    cap = pd.Series({"d": 1, "c": 1, "b": 1, "a": 0.2})
    within = jb.Polytope(pd.DataFrame({"d": [-1], "c": [0], "b": [0], "a": [0]}), [-0.3])
    rule = kind(cap=cap, within=within)
    runs = jb.identify(jax.random.key(0), rule, bandit, jb.Best(), delta=0.05, runs=200)
    assert runs.proven and runs.stopped.all() and runs.correct.mean() >= 0.95
    numbers = {"cap": np.array([0.2, 1, 1, 1]), "floor": np.array([0, 0, 0, 0.3])}
    assert excess(np.array(runs.pulls), numbers, np.array(runs.stopping_time)[:, None]) < 2


@pytest.mark.parametrize("kind", RULES)
def test_constraints_that_nothing_meets_are_refused(kind):
    with pytest.raises(ValueError, match="floor of arm 0 is above its cap"):
        kind(floor=0.3, cap=[0.2, 1, 1]).init(jb.Problem(jb.Gaussian(), 3), jb.Best())
