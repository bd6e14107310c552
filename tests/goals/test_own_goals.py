"""A goal that a user writes: its checks, and its runs, sweeps and audits."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import own_problems as own
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from piece_costs import arm_costs
from scipy import stats
from scipy.special import zeta
from tiers import all_but, long

import jaxbandits as jb
from jaxbandits.stopping.defaults import glr_threshold
from jaxbandits.thresholds import LogLog

slow = pytest.mark.slow

KEY = jax.random.key(0)
THREE = jb.Bandit(jb.Gaussian(), [1.0, -1, 0.5])
ARMS = [[1.0, 0.0], [0.0, 1.0], [0.8, 0.6]]


@jb.pytree
class Written(jb.Goal):
    margin: object = jb.static()
    choice: object = jb.static(default=jnp.argmax)
    level: float = 0.0

    def answer(self, values):
        return self.choice(values)

    def margins(self, values, answer):
        return self.margin(values, answer) + self.level


NOT_AFFINE = {
    "abs": lambda v, a: abs(v - 0.5),
    "max": lambda v, a: v[a] - v.at[a].set(-jnp.inf).max(),
    "ratio": lambda v, a: v[a] / v - 0.9,
    "clip": lambda v, a: jnp.clip(v[a] - v, -50, 50),
    "floor near 0": lambda v, a: jnp.maximum(v, 1e-4),
    "chosen by the values": lambda v, a: jnp.where(v > 0, v, jnp.inf),
    "log": lambda v, a: jnp.log(v),
    "no slope": lambda v, a: v[a] - jax.lax.stop_gradient(v),
}


@pytest.mark.parametrize("name", NOT_AFFINE)
def test_margins_that_are_not_affine_are_refused(name, float32):
    goal, message = Written(NOT_AFFINE[name]), "Written.margins must be affine"
    with pytest.raises(AssertionError, match=message):
        jb.check_goal(goal, THREE)
    for call in (
        lambda: jb.optimal_allocation(THREE, goal),
        lambda: jb.closest_alternative(THREE, goal, 0, [1, 1, 1]),
        lambda: jb.identify(KEY, jb.Uniform(), THREE, goal, delta=0.1),
        lambda: jb.Strategy(jb.Uniform()).init(THREE.problem, goal),
        lambda: jb.sweep(KEY, {"even": jb.Uniform()}, {"a": THREE}, goal=goal, delta=0.1, runs=1),
        lambda: jax.jit(lambda bandit: jb.characteristic_time(bandit, goal))(THREE),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_traced_goal_that_is_not_affine_gives_nan():
    goal = Written(NOT_AFFINE["abs"])
    assert np.isnan(jax.jit(lambda goal: jb.allocation_time(THREE, goal, [1, 1, 1]))(goal))


def test_margins_are_checked_for_an_answer_that_only_the_instance_has():
    def margin(values, inside):
        return jnp.where(inside, 0.02 - abs(values - 0.5), values - 0.52)

    def time(means):
        return jb.allocation_time(jb.Bandit(jb.Gaussian(), means), goal, [1, 1, 1])

    goal, means = Written(margin, lambda v: (abs(v - 0.5) < 0.02).all()), np.full(3, 0.51)
    with pytest.raises(ValueError, match="affine"):
        time(means)
    assert np.isnan(jax.jit(time)(means))


@pytest.mark.parametrize(
    "goal, message",
    [
        (Written(lambda v, a: v - v[a]), "wrong by its own margins"),
        (Written(lambda v, a: v[a] - v, jnp.max), "integers or booleans"),
        (Written(lambda v, a: v[v > 0]), "jnp.where"),
        (Written(lambda v, a: v if a else -v), "jnp.where"),
        (Written(lambda v, a: v[None, None]), r"\(pieces, rows\)"),
    ],
)
def test_other_mistakes_are_named(goal, message):
    with pytest.raises(AssertionError, match=message):
        jb.check_goal(goal, THREE)


@pytest.mark.slow
def test_right_goals_pass(float32):
    wide = jb.Bandit(jb.Gaussian(), np.linspace(1, 2, 300))
    for goal in own.Above(1e6), own.Above(1e-6), own.FirstBeatsAverage():
        jb.check_goal(goal, wide)
    jb.check_goal(own.AllGood(0.0, 0.7), jb.LinearBandit(ARMS, [1, 0.25]))
    jb.check_goal(own.AnyAbove(0.3), jb.stack([THREE, THREE]))


def test_what_does_not_apply_is_refused_by_name():
    linear = jb.LinearBandit(ARMS, [1, 0.25])
    for rule, bandit in (
        (jb.KLLUCB(), THREE),
        (jb.Racing(), THREE),
        (jb.RAGE(), linear),
        (jb.LinGame(), linear),
    ):
        with pytest.raises(ValueError, match=f"{rule.name} serves only"):
            jb.identify(KEY, rule, bandit, own.Above(), delta=0.1)
    with pytest.raises(ValueError, match="T3C"):
        jb.identify(KEY, jb.TopTwo(variant="T3C"), THREE, own.Above(), delta=0.1)
    with pytest.raises(ValueError, match="span of the arms"):
        jb.optimal_allocation(jb.LinearBandit(ARMS[:1], [1, 0.25], ARMS), own.Above())


LEVEL = 0.0


@slow
def test_a_changed_global_is_seen(monkeypatch):
    goal = Written(lambda v, a: jnp.where(a, v - LEVEL, LEVEL - v), lambda v: v > LEVEL)
    for level, time, answer in (0.0, 24, [1, 0, 1]), (2.0, 6, [0, 0, 0]):
        monkeypatch.setitem(globals(), "LEVEL", level)
        assert_allclose(jb.allocation_time(THREE, goal, [1, 1, 1]), time)
        runs = jb.identify(KEY, jb.Uniform(), THREE, goal, delta=0.01)
        assert runs.correct.all()
        assert_array_equal(runs.answer[0], answer)


def by_hand(bandit, goal, draw, pulls):
    """Each decision of a run, with the bandit of its empirical means and its pulls."""
    strategy = jb.Strategy(jb.Uniform(), threshold=glr_threshold(bandit.problem))
    rng = np.random.default_rng(0)
    state = strategy.init(bandit.problem, goal)
    for key in jax.random.split(KEY, pulls):
        arm, state = strategy.select(state, key)
        state = strategy.update(state, arm, draw(rng, bandit.means[arm]))
        means = np.array(state.means)
        estimate = dataclasses.replace(bandit, means=means)
        yield strategy.decide(state, delta=0.01), estimate, np.array(state.pulls)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family, means, goal, draw, slack",
    [
        (jb.Bernoulli(), [0.9, 0.5, 0.1], own.AllGood(0.3), lambda r, m: r.binomial(1, m), 1e-7),
        # In a run, the search of a cost that is not convex stops within 1%.
        long(
            jb.Exponential(),
            [9, 1, 1.5],
            own.FirstBeatsAverage(),
            lambda r, m: r.exponential(m),
            0.011,
        ),
    ],
)
def test_evidence_by_hand_is_never_overstated(family, means, goal, draw, slack):
    for decision, estimate, pulls in by_hand(jb.Bandit(family, means), goal, draw, 15):
        if pulls.all():
            cost = arm_costs(estimate, goal, decision.answer, pulls)[0].min()
            assert cost * (1 - slack) - 1e-9 <= decision.evidence <= cost * (1 + 1e-8) + 1e-9
            assert_array_equal(decision.answer, goal.answer(jnp.array(estimate.means)))
        else:
            assert decision.evidence < 1e-9
        if isinstance(family, jb.Bernoulli):
            assert (
                decision.threshold >= np.log(2 * np.sqrt(pulls.clip(1))).sum() + np.log(100) - 1e-9
            )
    assert decision.evidence > 0.01


def test_an_arm_not_yet_pulled_gives_no_evidence(float32):
    strategy = jb.Strategy(jb.Uniform())
    state = strategy.init(jb.Problem(jb.Gaussian([1, 1e-3]), 2), own.Ranking())
    assert strategy.decide(strategy.update(state, 0, 50.0), delta=0.1).evidence == 0


@pytest.mark.slow
def test_a_replay_has_the_glr_and_the_threshold_of_the_papers():
    arguments = KEY, jb.Uniform(), THREE, own.Above()
    options = {"delta": 0.1, "threshold": jb.thresholds.Mixture()}
    runs, trace = (
        jb.identify(*arguments, runs=3, **options),
        jb.replay(*arguments, run=2, **options),
    )
    assert trace.stopping_time == runs.stopping_time[2] and trace.correct and runs.proven
    assert trace.test == runs.test == "Mixture"
    pulled = np.eye(3)[trace.arms]
    pulls, totals = pulled.cumsum(0)[2:], (pulled * trace.rewards[:, None]).cumsum(0)[2:]
    assert_allclose(trace.evidence[3:], (totals**2 / pulls / 2).min(1), atol=1e-12)
    assert_array_equal(trace.answers[3:], totals > 0)
    assert_array_equal(np.flatnonzero(trace.evidence > trace.threshold), [trace.stopping_time])

    # Theorem 9 of Kaufmann and Koolen (JMLR 2021), for all three arms.
    x = np.linspace(0.501, 0.999, 5000)
    g = 2 * x - 2 * x * np.log(4 * x) + np.log(zeta(2 * x)) - np.log(1 - x) / 2
    expected = 6 * np.log(4 + np.log(pulls.mean(1))) + 3 * ((g + np.log(10) / 3) / x).min()
    assert_allclose(trace.threshold[3:], expected, rtol=1e-6)


TRACK, TOP = jb.TrackAndStop(), jb.TopTwo()
PROBLEMS = {
    "mask": (TRACK, jb.Bandit(jb.Bernoulli(), [0.0, 0.2, 0.95]), own.Above(0.5)),
    "ordering": (TOP, jb.Bandit(jb.Poisson(), [0.0, 12, 6]), own.Ranking()),
    "flag": (TRACK, jb.Bandit(jb.Gaussian([1, 0.2, 3]), [3.0, 0.5, 0]), own.FirstBeatsAverage()),
    "index": (TOP, jb.LinearBandit(ARMS, [1, 0.25], noise_std=0.25), own.FurthestBest(0.2)),
    "rows": (TOP, jb.Bandit(jb.Gaussian(), [4.0, 3.5, -4]), own.AllGood(6.0)),
}


@pytest.mark.as_users
@slow
@pytest.mark.parametrize("name", all_but(["flag"], PROBLEMS, long))
def test_rules_are_right_and_come_near_the_optimal_time(name, float32):
    (rule, bandit, goal), deltas = PROBLEMS[name], [0.1, 1e-100, 1e-200]
    runs = jb.identify(KEY, rule, bandit, goal, delta=deltas, runs=32, max_pulls=100_000)
    assert runs.proven and runs.stopped.all() and runs.correct[:, 1:].all()
    assert (~runs.correct[:, 0]).sum() <= stats.binom.ppf(0.999, 32, 0.1)
    # Between two small values of δ, all that the threshold adds to ln(1/δ) nearly cancels.
    ratios = (
        np.diff(runs.stopping_time)[:, 1] / np.log(1e100) / jb.characteristic_time(bandit, goal)
    )
    error = 4 * ratios.std() / np.sqrt(32)
    assert 1 - error < ratios.mean() < 1.05 + error


@slow
def test_errors_stay_under_delta_on_the_boundary():
    def error(threshold):
        return jb.tuning.audit(KEY, threshold, jb.Uniform(), bandit, goal, delta=0.1, runs=2000)

    bandit, goal = jb.Bandit(jb.Bernoulli(), [0.299, 0.701, 0.299]), own.Above(0.5, 0.2)
    assert error(None).passed
    assert error(LogLog(0.1)).error_rate > 0.1


@slow
def test_a_recording_gives_what_identify_does():
    arguments, threshold = (KEY, jb.Uniform(), THREE, own.Ranking()), LogLog(0.5)
    recording = jb.tuning.record(*arguments, delta=0.01, runs=200, threshold=LogLog())
    found = recording.evaluate(threshold, delta=0.3)
    runs = jb.identify(*arguments, delta=0.3, runs=200, threshold=threshold)
    assert found.replayed and not runs.correct.all()
    assert_array_equal(found.stopping_time, runs.stopping_time)
    assert_array_equal(found.correct, runs.correct)
    assert_array_equal(runs.correct, (runs.answer == np.array([0, 2, 1])).all(1))


@pytest.mark.long
def test_a_sweep_keeps_masks_of_different_sizes_over_a_grid(tmp_path, monkeypatch):
    instances = {"three": THREE, "two": jb.Bandit(own.Geometric(), [1.0, 6.0])}
    goal = Written(lambda v, a: jnp.where(a, v - 2 - LEVEL, 2 + LEVEL - v), lambda v: v > 2 + LEVEL)

    def sweep(runs, goal=goal, store=tmp_path / "store"):
        options = {"delta": 0.1, "grid": {"level": [0.0, 1.0]}, "tile_width": 8, "store": store}
        return jb.sweep(KEY, {"even": jb.Uniform()}, instances, goal=goal, runs=runs, **options)

    first, data = sweep(8), sweep(16)
    assert data.isel(run=slice(8)).equals(first) and data.equals(sweep(16, store=None))
    assert data.correct.all() and data.proven.all()
    assert_array_equal(data.answer.sel(instance="two").values.reshape(-1, 3)[0, :2], [0, 1])
    summary = jb.sweeps.summarize(data).reset_index().set_index(["instance", "level"])
    for level in 0, 1:
        time = (2 / (2 + level - THREE.means) ** 2).sum()
        assert_allclose(summary.lower_bound["three", level], time * np.log(10), rtol=1e-6)
    assert summary["mean"]["three", 1] < summary["mean"]["three", 0]
    monkeypatch.setitem(globals(), "LEVEL", 0.5)
    with pytest.raises(ValueError):
        sweep(16)
