"""Each goal's margins and candidates against its definition in plain NumPy, and its refusals."""

import itertools

import jax
import numpy as np
import pytest

import jaxbandits as jb

SIZE = 5
MASKS = np.array(list(itertools.product([False, True], repeat=SIZE)))
INDICES = np.arange(SIZE, dtype=np.int32)
PAIRS = np.array(list(itertools.combinations(INDICES, 2)))


def between(mask, needed, allowed):
    return (mask >= needed).all() and (mask <= allowed).all()


DEFINITIONS = [
    (jb.AboveLevel(0.5, 0.2), MASKS, lambda v, s: between(s, v > 0.7, v >= 0.3)),
    (
        jb.AllGood(0.2, slack=0.3),
        MASKS,
        lambda v, s: between(s, v > v.max() - 0.2, v >= v.max() - 0.5),
    ),
    (
        jb.AllGood(0.2, "multiplicative", 0.3),
        MASKS,
        lambda v, s: between(s, v > 0.8 * v.max(), v >= 0.5 * v.max()),
    ),
    (
        jb.BeatsControl(2, -0.1, 0.2),
        MASKS,
        lambda v, s: between(s, v > v[2] + 0.1, (v >= v[2] - 0.3) & (INDICES != 2)),
    ),
    (
        jb.BeatsControl(2, -0.1, 0.3, kind="multiplicative"),
        MASKS,
        lambda v, s: between(s, v > 1.2 * v[2], (v >= 0.6 * v[2]) & (INDICES != 2)),
    ),
    (jb.Best(0.2, lowest=True), INDICES, lambda v, z: v[z] <= v.min() + 0.2),
    (jb.Best(1.5, kind="multiplicative", lowest=True), INDICES, lambda v, z: v[z] <= 2.5 * v.min()),
    (jb.TopM(2, lowest=True), PAIRS, lambda v, s: v[s].max() <= np.sort(v)[1]),
]


@pytest.mark.parametrize(("goal", "answers", "is_right"), DEFINITIONS)
def test_every_answer_is_judged_by_the_definition_and_every_right_one_is_a_candidate(
    goal, answers, is_right
):
    @jax.jit
    def judge(values):
        by_margins = jax.vmap(lambda x: jb.Goal.is_correct(goal, values, x))(answers)
        direct = jax.vmap(lambda x: goal.is_correct(values, x))(answers)
        return by_margins, direct, goal.answer(values), goal.candidates(values)

    for values in np.random.default_rng(0).uniform(0.05, 1, (30, SIZE)):
        right = [bool(is_right(values, answer)) for answer in answers]
        by_margins, direct, natural, candidates = jax.device_get(judge(values))
        assert by_margins.tolist() == direct.tolist() == right
        assert is_right(values, natural)
        offered = [natural.tolist(), *candidates.tolist()]
        assert all(answer.tolist() in offered for answer in answers[right])


ARMS = jb.Bandit(jb.Gaussian(), [1.0, -1.0, 0.0])
CLICKS = jb.LogisticBandit(np.eye(2), [1.0, 0.5])


@pytest.mark.parametrize(
    ("bandit", "goal", "message"),
    [
        (ARMS, jb.AboveLevel(np.nan), "level must be finite"),
        (ARMS, jb.AboveLevel([0, 1, 2]), "level must be one number"),
        (ARMS, jb.AboveLevel(0, -1), "epsilon must be finite and at least 0"),
        (ARMS, jb.AllGood(0.6, "multiplicative", 0.5), "slack must be below 1"),
        (ARMS, jb.AllGood(0.1, "relative"), "kind must be one of"),
        (ARMS, jb.BeatsControl(3), "control must be between 0 and 2"),
        (ARMS, jb.BeatsControl(0.5), "control must be a whole number"),
        (ARMS, jb.BeatsControl(1, kind="multiplicative"), "needs a positive control"),
        (ARMS, jb.BeatsControl(0, -5, kind="multiplicative"), "0.05 for 5%, and must be above -1"),
        (ARMS, jb.Best(lowest="yes"), "lowest must be one of"),
        (ARMS, jb.Best(0.1, kind="multiplicative", lowest=True), "positive best value"),
        (jb.Bandit(jb.Gaussian(), np.arange(41.0)), jb.AllGood(0.5), "1,681 pieces.*too many"),
        (jb.Bandit(jb.Gaussian(), np.arange(3e3)), jb.TopM(1000, lowest=True), "TopM.*too large"),
        (CLICKS, jb.Best(0.1, kind="multiplicative"), "no meaning on a LogisticBandit"),
        (CLICKS, jb.AllGood(0.1, "multiplicative"), "No epsilon on the probabilities"),
        (jb.LinearBandit(np.eye(2), [1, 0]), jb.TopM(3), "m must be at most"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(bandit, goal, message):
    with pytest.raises(ValueError, match=message):
        jb.optimal_allocation(bandit, goal)


def test_a_relative_margin_takes_the_furthest_flag_and_not_the_widest():
    """Against the bar c·μ₀, T is 2 (1 + c)² / gap², so the higher bar is the cheaper to cross."""
    goal = jb.BeatsControl(0, 0.1, 0.4, kind="multiplicative")
    for mean, flag, bar in (1.05, True, 0.7), (0.9, False, 1.5):
        best = jb.optimal_allocation(jb.Bandit(jb.Gaussian(), [1.0, mean]), goal)
        assert best.answer.tolist() == [False, flag] and best.converged
        assert best.time == pytest.approx(2 * (1 + bar) ** 2 / (mean - bar) ** 2, rel=1e-6)
