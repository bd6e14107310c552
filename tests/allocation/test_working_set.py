"""Projected gradient with a finish on the arms and rivals that matter, and stacks in pieces."""

import dataclasses
import itertools

import convex_programs as convex
import jax
import jax.numpy as jnp
import numpy as np
import own_problems as own
import pytest

import jaxbandits as jb
from jaxbandits.allocation import stacks
from jaxbandits.models.linear.frame import Frame
from jaxbandits.numerics.maximin import working_set

GOAL = jb.Best(0.1)
GRADIENT = {"method": "projected_gradient"}
# At d = 4 a working set has 25 places, and the default takes one from 64 arms.
SIZE, ARMS = 4, 120


def unit(rng, *shape):
    rows = rng.normal(size=shape)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def confusing(rng):
    """The optimal design is singular."""
    axes = np.eye(SIZE)
    near = np.cos(0.5) * axes[0] + np.sin(0.5) * axes[1]
    return np.vstack([axes, near, 0.2 * unit(rng, ARMS - SIZE - 1, SIZE)])


KINDS = {
    "all arms tie": lambda rng: unit(rng, ARMS, SIZE),
    "unlike lengths": lambda rng: rng.normal(size=(ARMS, SIZE)) / 2,
    "a lattice": lambda rng: rng.choice([-1.0, 0.0, 1.0], (ARMS, SIZE)),
    "copies": lambda rng: np.tile(unit(rng, 12, SIZE), (10, 1)),
    "near copies": lambda rng: np.tile(unit(rng, 12, SIZE), (10, 1)) + unit(rng, ARMS, SIZE) / 1e3,
    "a grid": lambda rng: np.vander(np.linspace(-1, 1, ARMS), SIZE),
    "a subspace": lambda rng: unit(rng, ARMS, 2) @ np.array([[1.0, 0, 1, 0], [0, 1, 1, 0]]),
    "singular": confusing,
}


def instance(kind, seed=0):
    rng = np.random.default_rng(seed)
    return jb.LinearBandit(KINDS[kind](rng), unit(rng, SIZE) / 4 + np.eye(SIZE)[0])


def achieved(bandit, best):
    """The time of the weights against every rival, by NumPy."""
    inverse = np.linalg.pinv(np.sqrt(np.asarray(best.weights, float))[:, None] * bandit.arms)
    directions, margins = convex.rivals(bandit, GOAL, int(best.answer))
    return (2 * ((directions @ inverse) ** 2).sum(1) / margins**2).max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_the_default_agrees_with_newton_on_all_arms(kind):
    for seed in range(3):
        bandit = instance(kind, seed)
        best, dense = (jb.optimal_allocation(bandit, GOAL, method=x) for x in (None, "newton"))
        assert best.converged and best.gap <= 1e-6
        assert best.weights.min() > 0 and best.weights.sum() == pytest.approx(1)
        assert achieved(bandit, best) == pytest.approx(float(best.time), rel=1e-7)
        assert (1 - best.gap) * best.time <= dense.time * (1 + 1e-12)
        assert (1 - dense.gap) * dense.time <= best.time * (1 + 1e-12)


def test_a_singular_design_against_cvxpy():
    best = jb.optimal_allocation(bandit := instance("singular"), GOAL)
    assert best.time == pytest.approx(convex.answer_time(bandit, GOAL, int(best.answer)), rel=1e-5)


@pytest.mark.slow
def test_a_traced_stack_in_float32():
    bandits = [instance(kind) for kind in KINDS]
    expected = [jb.characteristic_time(bandit, GOAL) for bandit in bandits]
    single = jax.tree.map(np.float32, jb.stack(bandits))
    with jax.enable_x64(False):
        times = jax.jit(jax.vmap(lambda bandit: jb.characteristic_time(bandit, GOAL)))(single)
    assert times.dtype == np.float32
    np.testing.assert_allclose(times, expected, rtol=1e-3)


def test_ties_and_a_tolerance_out_of_reach_are_reported_as_they_are():
    tied = dataclasses.replace(instance("a lattice"), theta=np.eye(SIZE)[0])
    best = jb.optimal_allocation(tied, jb.Best())
    assert best.converged and best.time == np.inf
    best = jb.optimal_allocation(instance("all arms tie"), GOAL, tolerance=1e-17)
    assert not best.converged and 0 < best.gap < 1e-6


def test_the_certificate_covers_what_a_working_set_leaves_out(monkeypatch):
    bandit = instance("unlike lengths")
    exact = jb.characteristic_time(bandit, GOAL)
    monkeypatch.setattr(working_set, "_chosen", lambda *given: jnp.arange(given[-1]))
    # Another structure of arguments, so that the program is traced anew and never used again.
    best = jb.optimal_allocation(bandit, GOAL, start=np.ones(ARMS), **GRADIENT)
    assert not best.converged and best.gap > 1e-3
    assert (1 - best.gap) * best.time <= exact <= best.time
    assert achieved(bandit, best) == pytest.approx(float(best.time), rel=1e-7)


@pytest.mark.long
def test_derivatives_under_a_floor_match_finite_differences():
    bandit, rng = instance("unlike lengths"), np.random.default_rng(1)
    point = bandit.arms, bandit.theta, 1e-3
    move = rng.normal(size=(ARMS, SIZE)), rng.normal(size=SIZE), 1e-2
    probe = rng.normal(size=ARMS)

    def solved(step):
        arms, theta, floor = (x + step * change for x, change in zip(point, move, strict=True))
        best = jb.optimal_allocation(jb.LinearBandit(arms, theta), GOAL, floor=floor)
        results = jnp.stack([best.time, best.weights @ probe])
        return results, (results, best)

    both = jax.jit(jax.jacrev(solved, has_aux=True))
    slopes, (_, best) = both(0.0)
    assert best.converged and best.weights.min() >= 1e-3
    assert best.time == pytest.approx(
        convex.answer_time(bandit, GOAL, int(best.answer), 1e-3), rel=1e-5
    )
    np.testing.assert_allclose(slopes, (both(1e-4)[1][0] - both(-1e-4)[1][0]) / 2e-4, rtol=1e-3)


@pytest.mark.slow
def test_second_derivatives_match_finite_differences():
    move = unit(np.random.default_rng(2), SIZE)

    @jax.jit
    def derivatives(arms, theta):
        slope = jax.grad(lambda x: jb.characteristic_time(jb.LinearBandit(arms, x), GOAL))
        return jax.jvp(slope, (theta,), (move,))

    for bandit in map(instance, KINDS):
        (above, _), (below, _), (_, found) = (
            derivatives(bandit.arms, bandit.theta + step * move) for step in (1e-3, -1e-3, 0)
        )
        np.testing.assert_allclose(found, (above - below) / 2e-3, atol=2e-3 * abs(found).max())


def other_problems():
    rng = np.random.default_rng(0)
    arms, slow = jb.Bandit(jb.Gaussian(), np.linspace(0, 1, 12) ** 2), pytest.mark.slow
    return [
        pytest.param(arms, jb.TopM(4), id="independent arms"),
        pytest.param(instance("unlike lengths"), own.Above(0.1, 0.2), id="own goal", marks=slow),
        pytest.param(convex.random_bandit(rng, 3, 70, "box"), GOAL, id="box", marks=slow),
    ]


@pytest.mark.parametrize(("bandit", "goal"), other_problems())
@pytest.mark.slow
@pytest.mark.in_ci(1)
def test_both_methods_agree_on_other_goals_and_models(bandit, goal):
    best, dense = (
        jb.optimal_allocation(bandit, goal, **x) for x in (GRADIENT, {"method": "newton"})
    )
    assert best.converged and np.array_equal(best.answer, dense.answer)
    assert best.time == pytest.approx(float(dense.time), rel=1e-6)


def test_a_large_g_design_attains_the_rank():
    for kind in KINDS:
        design = jb.designs.g_optimal(arms := instance(kind).arms)
        assert design.converged
        assert design.variance == pytest.approx(np.linalg.matrix_rank(arms), rel=1e-6)


@pytest.mark.slow
def test_a_large_xy_design_on_the_corners_of_a_cube():
    # Even weights give V = I, and opposite corners are 2√d apart.
    corners = np.array(list(itertools.product([-1.0, 1.0], repeat=7)))
    design = jb.designs.xy_optimal(corners)
    assert design.converged and design.variance == pytest.approx(28, rel=1e-6)


def test_copies_among_many_answers_are_found():
    rows = np.random.default_rng(0).choice([-1.0, -0.0, 0.0, 1.0], (100, 3))
    found = jax.jit(lambda rows: Frame.of(jb.LinearProblem(rows), GOAL).originals)(rows)
    np.testing.assert_array_equal(found, (rows[:, None] == rows[None]).all(-1).argmax(1))


@pytest.mark.parametrize(
    ("bandit", "options", "message"),
    [
        (jb.instances.hard(), {"method": "dense"}, "method must be one of"),
        (jb.instances.hard(), {"method": "newton", "polish": False}, "cannot be 'newton'"),
        (jb.Bandit(jb.Gaussian(), np.arange(1e5)), GRADIENT, "100,000 independent arms.* large"),
    ],
)
def test_bad_methods(bandit, options, message):
    with pytest.raises(ValueError, match=message):
        jb.characteristic_time(bandit, GOAL, **options)


@pytest.mark.slow
def test_a_stack_in_pieces_is_the_same_on_any_number_of_cores(monkeypatch):
    bandits = [instance(kind, seed) for kind in KINDS for seed in range(5)][:-1]
    # Rounding spoils this one's margins, which the host finds beside the pieces.
    bandits[5] = dataclasses.replace(bandits[5], arms=bandits[5].arms + 1e14)
    calls, found = [], []
    monkeypatch.setattr(stacks, "_PIECE_NUMBERS", 3000)
    monkeypatch.setattr(stacks, "cores_for", lambda *_: calls.append(1) or len(calls))
    for _ in range(2):
        with pytest.warns(UserWarning, match="too coarse") as caught:
            found.append(jb.optimal_allocation(jb.stack(bandits), GOAL))
    assert len(calls) == 2 and caught[0].filename == __file__
    jax.tree.map(np.testing.assert_array_equal, *found)
    np.testing.assert_array_equal(found[0].converged, np.arange(len(bandits)) != 5)
    alone = [jb.characteristic_time(bandit, GOAL) for bandit in bandits[6:]]
    np.testing.assert_allclose(found[0].time[6:], alone, rtol=1e-6)
