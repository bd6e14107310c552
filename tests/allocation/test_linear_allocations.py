"""Times, weights and alternatives on all of R^d. Most cases share K = 4 and d = 3."""

import dataclasses
import json
from pathlib import Path

import convex_programs as convex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convex_programs import random_bandit
from tiers import long

import jaxbandits as jb

CASES = json.loads((Path(__file__).parents[1] / "reference/allocations.json").read_text())["linear"]
GOAL = jb.Best(0.25)
AXES = np.vstack([np.eye(3), np.zeros(3)])


def case_name(case):
    return case["name"]


def problem(case):
    bandit = jb.LinearBandit(case["arms"], case["theta"], case["answers"])
    return bandit, jb.Best(case["epsilon"], kind=case["kind"])


def padded(case):
    """The same problem with K = Z = 12 and d = 5, by copies of rows and features that are 0."""
    bandit, goal = problem(case)
    extra = 5 - len(bandit.theta)
    arms, answers = (
        np.pad(rows[np.arange(12) % len(rows)], [(0, 0), (0, extra)])
        for rows in (bandit.arms, bandit.answers)
    )
    return jb.LinearBandit(arms, np.pad(bandit.theta, (0, extra)), answers), goal


def check_reference(case, bandit, goal, tolerance, **options):
    best = jb.optimal_allocation(bandit, goal, **options)
    assert best.converged and best.gap <= tolerance
    assert best.time == pytest.approx(case["time"], rel=tolerance)
    assert best.answer == case["answer"]
    assert best.weights.min() > 0 and best.weights.sum() == pytest.approx(1, abs=1e-6)
    weights = np.asarray(best.weights, float)
    inverse = np.linalg.pinv(np.sqrt(weights)[:, None] * bandit.arms)
    directions, margins = convex.rivals(bandit, goal, case["answer"])
    achieved = (2 * ((directions @ inverse) ** 2).sum(1) / margins**2).max()
    assert achieved == pytest.approx(case["time"], rel=tolerance)


@pytest.mark.parametrize("case", [c for c in CASES if len(c["arms"]) <= 12], ids=case_name)
def test_small_reference_cases_with_copies_and_unused_features(case):
    check_reference(case, *padded(case), 1e-6)


def as_stated(cases):
    """Each size is a program of its own, so CI pads the small ones, and FULL=1 has them as well."""
    for case in cases:
        small = len(case["arms"]) <= 12
        yield pytest.param(case, padded if small else problem, id=case["name"])
        if small:
            yield long(case, problem, id=f"{case['name']}, not padded")


@pytest.mark.slow
@pytest.mark.parametrize("polish", [True, False])
@pytest.mark.parametrize(("case", "stated"), list(as_stated(CASES)))
def test_every_reference_case(case, stated, polish, precision):
    tolerance = 1e-6 if polish and precision == "float64" else 1e-3
    check_reference(case, *stated(case), tolerance, polish=polish)


def test_projected_gradient_alone_and_float32_on_the_hard_instance(float32):
    for case in CASES[0], CASES[2]:
        check_reference(case, *problem(case), 1e-3, polish=False)
        check_reference(case, *problem(case), 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_the_certificate_brackets_cvxpy_however_early_the_solver_stops(seed):
    bandit, goal = random_bandit(np.random.default_rng(seed), 3, 4), jb.Best(0.9)
    expected = convex.characteristic_time(bandit, goal)
    for tolerance in 0.9, 0.1, 1e-6:
        best = jb.optimal_allocation(bandit, goal, tolerance=tolerance)
        assert best.time * (1 - best.gap) <= expected * (1 + 1e-8)
        assert expected <= best.time * (1 + 1e-8)
        assert best.converged and best.gap <= tolerance


@pytest.mark.parametrize("seed", range(10))
def test_invariance_to_rotation_rescaling_and_order(seed):
    rng = np.random.default_rng(seed)
    bandit = random_bandit(rng, 3, 4)
    arms, theta = bandit.arms, bandit.theta
    best = jb.optimal_allocation(bandit, GOAL)
    rotation, _ = np.linalg.qr(rng.normal(size=(3, 3)))
    units, order = 10.0 ** rng.uniform(-8, 8, 3), rng.permutation(4)
    for other, rows in (
        (jb.LinearBandit(arms @ rotation, theta @ rotation), np.arange(4)),
        (jb.LinearBandit(arms * units, theta / units), np.arange(4)),
        (jb.LinearBandit(arms[order], theta), order),
    ):
        same = jb.optimal_allocation(other, GOAL)
        assert same.time == pytest.approx(float(best.time), rel=1e-7)
        assert rows[same.answer] == best.answer
        np.testing.assert_allclose(same.weights, best.weights[rows], atol=1e-4)


@pytest.mark.parametrize(("scale", "noise"), [(1e-100, 1), (1e100, 1), (1, 1e-100), (1e200, 1e210)])
def test_extreme_scales(scale, noise):
    bandit = random_bandit(np.random.default_rng(0), 3, 4)
    scaled = jb.LinearBandit(bandit.arms, scale * bandit.theta, noise_std=noise)
    goal, factor = jb.Best(0.25 * scale), (noise / scale) ** 2
    best = jb.optimal_allocation(scaled, goal)
    assert best.time / factor == pytest.approx(convex.characteristic_time(bandit, GOAL), rel=1e-7)
    near = jb.closest_alternative(scaled, goal, best.answer, best.weights)
    assert near.divergence * best.time == pytest.approx(1)


def test_a_tie_takes_for_ever_in_any_coordinates():
    arms = np.array([[0.1, 0.2, 0.7], [0.3, 0.0, 0.7], [0.0, 0.1, 0.0], [0.1, 0.0, -1.0]])
    best = jb.optimal_allocation(jb.LinearBandit(arms, [1.0, 1.0, 0.3]), jb.Best())
    assert best.time == np.inf and best.converged and best.gap == 0 and best.answer in (0, 1)
    np.testing.assert_array_equal(best.weights, 0.25)


def test_an_answer_with_no_margin_is_correct_but_never_chosen():
    bandit = jb.LinearBandit(AXES, [1.0, 0.75, 0.0])
    best = jb.optimal_allocation(bandit, GOAL)
    assert best.answer == 0 and best.converged
    assert best.time == pytest.approx(convex.answer_time(bandit, GOAL, 0), rel=1e-6)
    assert jb.allocation_time(bandit, GOAL, np.ones(4), answer=1) == np.inf


def test_copies_of_an_answer_are_not_rivals():
    bandit = jb.LinearBandit(AXES, [1.0, 0.0, 0.0], answers=AXES[[0, 0, 1, 1]])
    assert jb.characteristic_time(bandit, jb.Best()) == pytest.approx(8, rel=1e-6)
    alone = dataclasses.replace(bandit, answers=AXES[[1, 1, 1, 1]])
    assert jb.characteristic_time(alone, jb.Best()) == 0
    near = jb.closest_alternative(alone, jb.Best(), 0, np.ones(4))
    assert near.divergence == np.inf and np.isnan(near.parameter).all()


@pytest.mark.slow
def test_one_answer_one_dimension_and_fewer_arms_than_dimensions():
    assert jb.characteristic_time(jb.LinearBandit([[2]], [1]), GOAL) == 0
    # The longest arm alone is best: 2 (3 − 1)² / 3² / (2 + 1/4)².
    line = jb.optimal_allocation(jb.LinearBandit([[1], [3]], [1]), GOAL)
    assert line.time == pytest.approx(8 / 9 / 2.25**2, rel=1e-6)
    few = jb.LinearBandit([[1, 2, 3], [0, 1, -1]], [1, 0, 0])
    assert jb.characteristic_time(few, GOAL) == pytest.approx(8 / 1.25**2, rel=1e-6)


@pytest.mark.slow
def test_an_answer_that_is_a_rival_times_one_minus_epsilon_is_always_correct():
    bandit = jb.LinearBandit([[1.0, 0.3], [0.9, 0.27]], [1.0, 0.0])
    best = jb.optimal_allocation(bandit, jb.Best(0.1, kind="multiplicative"))
    assert best.time == 0 and best.answer == 1


def test_a_missed_tolerance_is_reported():
    bandit = random_bandit(np.random.default_rng(1), 3, 4)
    best = jb.optimal_allocation(bandit, GOAL, tolerance=1e-30)
    assert best.converged == (best.gap == 0)
    rng = np.random.default_rng(2)
    times = [
        jb.characteristic_time(random_bandit(rng, 3, 4), GOAL, tolerance=1e-30) for _ in "12345678"
    ]
    assert np.isnan(times).any()


@pytest.mark.parametrize("floor", [0.0, 0.1, 0.2, 0.25])
def test_a_floor_on_the_shares(floor):
    bandit = random_bandit(np.random.default_rng(3), 3, 4)
    best = jb.optimal_allocation(bandit, GOAL, floor=floor)
    assert best.converged and best.weights.min() >= floor * (1 - 1e-12)
    assert best.time == pytest.approx(convex.characteristic_time(bandit, GOAL, floor), rel=1e-6)


def test_stacks_equal_single_instances_and_flag_what_is_invalid_under_jit():
    rng = np.random.default_rng(4)
    bandits = [random_bandit(rng, 3, 4) for _ in range(5)]
    stack = jb.stack(bandits)
    broken = dataclasses.replace(stack, theta=stack.theta.at[2, 0].set(np.nan))
    best = jax.jit(jb.optimal_allocation)(broken, GOAL)
    np.testing.assert_array_equal(best.converged, [True, True, False, True, True])
    assert np.isnan(best.time[2]) and np.isnan(best.weights[2]).all() and best.answer[2] == -1
    for index in 0, 1, 3, 4:
        assert best.time[index] == pytest.approx(jb.characteristic_time(bandits[index], GOAL))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("weights", [[3, 1, 2, 5], [1, 0, 2, 1], [1, 2, 0, 0], [0, 0, 0, 0]])
def test_the_closest_alternative_is_wrong_and_as_close_as_cvxpy_finds(seed, weights):
    bandit = dataclasses.replace(random_bandit(np.random.default_rng(seed), 3, 4), noise_std=0.5)
    answer = int(bandit.values.argmax())
    near = jb.closest_alternative(bandit, GOAL, answer, weights)
    expected = convex.divergence(bandit, GOAL, answer, np.array(weights))
    assert near.divergence == pytest.approx(expected, abs=1e-8)
    values = bandit.arms @ np.asarray(near.parameter)
    assert values.max() - values[answer] >= 0.25 - 1e-9
    assert np.dot(weights, (values - bandit.means) ** 2) * 2 == pytest.approx(expected, abs=1e-8)


def test_a_wrong_answer_needs_no_move_and_a_singular_design_can_suffice():
    bandit = jb.LinearBandit(AXES, [1.0, 0.0, 0.5], answers=AXES[[0, 1, 1, 1]])
    near = jb.closest_alternative(bandit, jb.Best(), 1, [0, 1, 1, 1])
    assert near.divergence == 0 and (near.parameter == bandit.theta).all()
    assert jb.allocation_time(bandit, jb.Best(), [5, 5, 0, 0]) == pytest.approx(8)
    assert jb.allocation_time(bandit, jb.Best(), [5, 0, 5, 0]) == np.inf


@pytest.mark.parametrize("seed", range(3))
def test_the_time_of_an_allocation_takes_the_answer_that_suits_it(seed):
    rng, goal = np.random.default_rng(seed), jb.Best(0.9)
    bandit, weights = random_bandit(rng, 3, 4), rng.dirichlet(np.ones(4))
    largest = max(convex.divergence(bandit, goal, answer, weights) for answer in range(4))
    assert jb.allocation_time(bandit, goal, 7 * weights) == pytest.approx(1 / largest, rel=1e-6)


PLAIN = jb.LinearBandit(np.eye(2), [1, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.optimal_allocation(jb.LinearBandit(np.eye(2), [1]), GOAL), "theta.*shape"),
        (lambda: jb.optimal_allocation(jb.LinearBandit([[np.nan]], [1]), GOAL), "arms.*finite"),
        (lambda: jb.optimal_allocation(PLAIN, jb.Best(-1)), "epsilon"),
        (lambda: jb.optimal_allocation(PLAIN, jb.TopM(99)), "m must be at most"),
        (
            lambda: jb.optimal_allocation(jb.LinearBandit([[1, 0]], [1, 0], np.eye(2)), GOAL),
            "apart",
        ),
        (lambda: jb.optimal_allocation(PLAIN, GOAL, floor=0.6), "floor.*1/2"),
        (lambda: jb.optimal_allocation(PLAIN, GOAL, tolerance=0), "tolerance"),
        (lambda: jb.optimal_allocation(PLAIN, GOAL, polish="yes"), "polish"),
        (lambda: jb.closest_alternative(PLAIN, GOAL, 2, [1, 1]), "answer.*between 0 and 1"),
        (lambda: jb.closest_alternative(PLAIN, GOAL, 0.5, [1, 1]), "answer.*index"),
        (lambda: jb.closest_alternative(PLAIN, GOAL, 0, [1, 1, 1]), "weights.*shape"),
        (lambda: jb.allocation_time(PLAIN, GOAL, [1, -1]), "weights.*at least 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_traced_answer_out_of_range_gives_nan():
    near = jax.jit(jb.closest_alternative)(PLAIN, GOAL, jnp.int32(2), jnp.ones(2))
    assert np.isnan(near.divergence) and np.isnan(near.parameter).all()
