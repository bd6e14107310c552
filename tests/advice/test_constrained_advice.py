"""The split of a batch under floors, caps and polytopes."""

import cvxpy as cp
import numpy as np
import pytest
from constrained_problems import SHAPES, excess, keywords, random_constraints
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbandits as jb
from jaxbandits.advice import split
from jaxbandits.allocation.constraints import Constraints


def allowed_by(numbers, size):
    return split.Allowed.checked(Constraints(**keywords(numbers)), size)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(SHAPES), st.sampled_from([1, 300, 10**5]))
def test_the_split_is_the_projection_that_cvxpy_finds(seed, shape, batch):
    rng = np.random.default_rng(seed)
    numbers, target = random_constraints(rng, 6, shape), rng.dirichlet(np.ones(6))
    pulls, feasible = rng.uniform(0, 3, 6) * min(batch, 300), allowed_by(numbers, 6).feasible
    shares = split.catch_up(pulls, target, batch, feasible.floors, feasible)
    ideal = cp.Variable(6)
    rows = [
        ideal >= numbers["floor"],
        ideal <= numbers["cap"],
        numbers["A"] @ ideal <= numbers["b"],
    ]
    distance = cp.sum(cp.square(pulls / batch + ideal) / target)
    least = cp.Problem(cp.Minimize(distance), [cp.sum(ideal) == 1, *rows]).solve("CLARABEL")
    assert excess(shares, numbers) < 1e-12 and shares.sum() == pytest.approx(1, abs=1e-12)
    assert ((pulls / batch + shares) ** 2 / target).sum() == pytest.approx(least, rel=1e-6)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from(SHAPES), st.sampled_from([1, 1000, 10**12]))
def test_any_past_gives_an_allowed_batch(seed, shape, batch):
    rng = np.random.default_rng(seed)
    numbers = random_constraints(rng, 6, shape)
    pulls, target = np.floor(10 ** rng.uniform(-1, 12, (4, 6))), rng.dirichlet([0.1] * 6, 4)
    if ((numbers["cap"] > 0) & (numbers["cap"] * batch < 1)).any():
        with pytest.raises(ValueError, match="leaves its arm no whole pull"):
            allowed_by(numbers, 6).in_whole_pulls(batch)
        return
    feasible = allowed_by(numbers, 6).in_whole_pulls(batch)
    shares = split.batch_weights(pulls, target, batch, feasible)
    whole = split.whole_pulls(shares, batch, pulls)
    assert excess(shares, numbers) < 1e-12 and (whole.sum(1) == batch).all()
    if batch == 1000 and shape == "roomy":
        assert excess(whole, {x: numbers[x] for x in ("floor", "cap")}, batch) <= 0


@pytest.mark.slow
def test_a_long_batch_follows_the_constrained_optimum():
    means, pulls = np.array([1.0, 0.7, 0.6, 0.0]), np.full(4, 10**6)
    numbers = {"floor": np.array([0, 0, 0, 0.1]), "cap": np.array([0.15, 1, 1, 1])}
    numbers |= {"A": np.array([[0, 1.0, -1, 0]]), "b": np.array([0.3])}
    options = {"delta": 0.05, "batch": 10**11, "threshold": jb.thresholds.Mixture()}
    advice = jb.advise(
        jb.Gaussian(), pulls, pulls * means, jb.Best(), **options, **keywords(numbers)
    )
    bandit = jb.Bandit(jb.Gaussian(), means)
    best = jb.characteristic_time(bandit, jb.Best(), **keywords(numbers))
    assert excess(advice.next_pulls, numbers, 10**11) <= 1
    assert jb.allocation_time(bandit, jb.Best(), advice.weights) < 1.005 * best

    # Only the first arm's pulls count here, and a batch of 10 gives it 1, where 20 give it 3.
    pulls[0], means[0] = 100, 0.71
    pulls[1:] *= 1000
    given = jb.Gaussian(), pulls, pulls * means, jb.Best()
    ten, twenty = (
        jb.advise(*given, **options | {"batch": x}, **keywords(numbers)).remaining_pulls
        for x in (10, 20)
    )
    assert ten / twenty == pytest.approx(1.5, rel=0.01)


@pytest.mark.long
def test_a_cap_on_the_best_arm_delays_a_plan():
    given, sizes = (
        (jb.Bandit(jb.Bernoulli(), [0.2, 0.1]), jb.Best()),
        {"batch": 100, "deadline": 20},
    )
    free, capped = (jb.plan(*given, delta=0.05, runs=200, cap=x, **sizes) for x in (1, [0.05, 1]))
    assert capped.advised.median_batches > 3 * free.advised.median_batches
    assert capped.even == free.even
