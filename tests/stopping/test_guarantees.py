"""Error rates and stopping times, from seeded simulations in the default precision.

The check with a hostile sampler rejects the default threshold divided by 1.5 on Bernoulli arms, by
2 on Gaussian arms, by 2.5 on a linear bandit, and by 5 on Poisson and exponential arms. It also
rejects `LogLog()`. Each rejection is itself a test.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom

import jaxbandits as jb

pytestmark = pytest.mark.usefixtures("float32")

KEY, DELTA, EPSILON = jax.random.key(1), 0.3, 0.3
GOAL = jb.Best(EPSILON)
# Every answer but the first is wrong, by 1% of ε.
WRONG = 1 - 1.01 * EPSILON
LINEAR = jb.LinearBandit(
    [[1, 0], [0, 1], [0.6, 0.8]], [1, 0], [[1, 0], [WRONG, 0.5], [WRONG, -0.5]], noise_std=0.5
)
BERNOULLI = jb.Bandit(jb.Bernoulli(), np.array([1, WRONG, WRONG]) - 0.4)
GAUSSIAN = jb.Bandit(jb.Gaussian([0.3, 0.6, 0.2]), [1, WRONG, WRONG])
POISSON, EXPONENTIAL = (
    jb.Bandit(family, BERNOULLI.means) for family in (jb.Poisson(), jb.Exponential())
)
TOP_2 = jb.TopM(2, EPSILON)
PAIR = jb.Bandit(jb.Bernoulli(), np.array([1, WRONG, 1, WRONG]) - 0.4)
BOXED = jb.LinearBandit(LINEAR.arms, LINEAR.theta, LINEAR.answers, 0.5, jb.Box([0.5, -1], [1.1, 1]))
RIDGE = jb.thresholds.SelfNormalized(1.0)

# With so small an ε the right answer cannot end a run early, and a wrong one has the whole run in
# which to get lucky. Only there does a threshold that is too low give more errors than δ.
NARROW = 0.001
GAP = 1.01 * NARROW


def is_within(delta, errors):
    """If each run errs with chance δ or less, this is false once in a thousand seeds at most."""
    return np.sum(errors) <= binom.isf(0.001, np.size(errors), delta)


def on_the_boundary(bandit, goal):
    """An instance of the same form, in which a wrong answer need beat only one rival."""
    if isinstance(bandit, jb.LinearBandit):
        answers = [[1, 0], [1 - GAP, 0.5], [1 - GAP, -0.5]]
        return dataclasses.replace(bandit, answers=answers)
    means = [0.5, 0.5 - GAP, 0.98, 0.02] if isinstance(goal, jb.TopM) else [0.5, 0.5 - GAP, 0.02]
    return jb.Bandit(bandit.problem.family, np.array(means))


def slow(rule, bandit, goal=GOAL, tier=pytest.mark.slow, **options):
    name = f"{rule!r:.50}-{type(bandit.problem.family).__name__}-{type(goal).__name__}-{options}"
    return pytest.param(jb.Strategy(rule, **options), bandit, goal, marks=tier, id=name)


# For one more sampling rule under a stopping rule that is tried already.
long = functools.partial(slow, tier=pytest.mark.long)


@pytest.mark.parametrize(
    ("strategy", "bandit", "goal"),
    [
        (jb.LeBAI(), LINEAR, GOAL),
        slow(jb.LeBAI(), LINEAR, jb.Best(EPSILON, kind="multiplicative"), threshold=RIDGE),
        slow(jb.LeBAI(target="furthest", bonus="proof"), LINEAR, recommend="furthest"),
        long(jb.LeBAI(), BOXED),
        slow(jb.FixedAllocation([1, 1, 0]), LINEAR, recommend="greedy"),
        *(
            long(rule(), LINEAR)
            for rule in (
                jb.LinGame,
                jb.DKM,
                jb.LinGapE,
                jb.XYStatic,
                jb.XYAdaptive,
                jb.RAGE,
                jb.TrackAndStop,
            )
        ),
        slow(jb.LinGapE(), LINEAR, stopping="gap"),
        slow(jb.XYAdaptive(), LINEAR, stopping="elimination"),
        slow(jb.RAGE(), LINEAR, stopping="elimination"),
        slow(jb.Uniform(), GAUSSIAN),
        slow(jb.TrackAndStop(), POISSON),
        long(jb.TrackAndStop("C"), PAIR, TOP_2),
        slow(jb.TopTwo(), BERNOULLI),
        slow(jb.TopTwo(variant="TCI"), EXPONENTIAL),
        slow(jb.TopTwo(variant="T3C", share=0.5, tracking=False), PAIR, TOP_2),
        long(jb.TopTwo(variant="TTTS"), GAUSSIAN),
        *(slow(rule(), PAIR, TOP_2) for rule in (jb.KLLUCB, jb.LUCB, jb.KLRacing, jb.Racing)),
    ],
)
@pytest.mark.in_ci(8)
def test_error_rate_is_under_delta_when_wrong_answers_lie_just_outside_epsilon(
    strategy, bandit, goal
):
    runs = jb.identify(
        KEY, strategy, bandit, goal, delta=DELTA, runs=128, max_pulls=20_000, tile_width=32
    )
    # A race can lose ε at each departure, so among several arms only ε = 0 is promised.
    races = isinstance(getattr(strategy, "sampling", strategy), jb.KLRacing | jb.Racing)
    assert runs.proven or races
    assert runs.stopped.all() and runs.stopping_time.min() > 0
    assert (~runs.correct).mean() < DELTA

    # The boundary is tried in pieces of 128 runs, so that the same program serves.
    bandit = on_the_boundary(bandit, goal)
    goal = dataclasses.replace(goal, epsilon=0.0 if races else NARROW)
    options = {"delta": 0.01, "runs": 128, "max_pulls": 400, "tile_width": 32}
    pieces = [
        jb.identify(KEY, strategy, bandit, goal, first_run=first, **options)
        for first in range(0, 1024, 128)
    ]
    assert all(runs.proven for runs in pieces)
    assert is_within(0.01, [runs.stopped & ~runs.correct for runs in pieces])


@jb.pytree
class Hostile(jb.SamplingRule):
    """Knows both means, and pulls so as to favour arm 1, the wrong one.

    While the rewards so far are above their means in total, it pulls arm 0, whose estimate then
    falls back; otherwise it pulls arm 1, whose estimate rises. So their difference drifts.
    """

    means: Any

    def select(self, state, key):
        luck = (state.pulls * (state.means - self.means)).sum()
        arm = jnp.where(state.pulls.min() == 0, state.pulls.argmin(), luck <= 0)
        return arm.astype(jnp.int32), state


@jb.pytree
class Divided:
    threshold: Any
    divisor: float

    def __call__(self, *arguments):
        return self.threshold(*arguments) / self.divisor


TWO = np.array([0.5, 0.5 - GAP])


class Duel(NamedTuple):
    """Two arms on the boundary. The smaller δ is, the more a low threshold multiplies it."""

    bandit: Any
    delta: float
    too_low: Any
    proven: Any = None

    def errors(self, threshold, rule=None, delta=None):
        # Errors at a rate of the duel's own δ would number 20.
        options = {"runs": round(20 / self.delta), "max_pulls": 400, "threshold": threshold}
        rule, delta = rule or Hostile(TWO), delta or self.delta
        runs = jb.identify(KEY, rule, self.bandit, jb.Best(NARROW), delta=delta, **options)
        return np.asarray(runs.stopped & ~runs.correct), runs.proven


MIXTURE, COINS = jb.thresholds.Mixture(), jb.thresholds.KrichevskyTrofimov()
DUELS = {
    "Gaussian": Duel(jb.Bandit(jb.Gaussian(), TWO), 1e-4, Divided(MIXTURE, 2.0)),
    "Bernoulli": Duel(jb.Bandit(jb.Bernoulli(), TWO), 1e-3, Divided(COINS, 1.5)),
    "linear": Duel(jb.LinearBandit(np.eye(2), TWO), 1e-3, Divided(MIXTURE, 2.5)),
    "ridge": Duel(jb.LinearBandit(np.eye(2), TWO), 1e-3, Divided(RIDGE, 2.0), RIDGE),
    "Poisson": Duel(jb.Bandit(jb.Poisson(), TWO), 1e-3, Divided(MIXTURE, 5.0)),
    "Exponential": Duel(jb.Bandit(jb.Exponential(), TWO), 1e-3, Divided(MIXTURE, 5.0)),
}


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize("name", DUELS)
@pytest.mark.in_ci(3)
def test_proven_thresholds_withstand_a_hostile_sampler(name):
    duel = DUELS[name]
    errors, proven = duel.errors(duel.proven)
    assert proven and is_within(duel.delta, errors)


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize("name", DUELS)
@pytest.mark.in_ci(4)
def test_that_check_rejects_a_fraction_of_each_threshold(name):
    duel = DUELS[name]
    errors, proven = duel.errors(duel.too_low)
    assert not proven and not is_within(duel.delta, errors)


@pytest.mark.as_users
@pytest.mark.slow
def test_the_hostile_sampler_breaks_a_heuristic_that_even_sampling_lets_pass():
    duel, heuristic = DUELS["Gaussian"], jb.thresholds.LogLog()
    assert not is_within(0.001, duel.errors(heuristic, delta=0.001)[0])
    assert is_within(0.001, duel.errors(heuristic, jb.Uniform(), delta=0.001)[0])


def test_that_instance_does_make_a_reckless_threshold_err():
    reckless = jb.thresholds.LogLog(scale=0.05)
    runs = jb.identify(
        KEY, jb.LeBAI(), LINEAR, GOAL, delta=DELTA, runs=2000, threshold=reckless, tile_width=32
    )
    errors = runs.stopped & ~runs.correct
    np.testing.assert_array_equal(errors, runs.answer != 0)
    assert errors.mean() > DELTA


@pytest.mark.slow
def test_pulls_for_each_unit_of_confidence_fall_toward_the_characteristic_time():
    bandit, goal = jb.instances.hard(), jb.Best(0.05, kind="multiplicative")
    deltas, time = np.array([1e-2, 1e-10, 1e-50, 1e-300]), 28.055089796248847
    runs = jb.identify(KEY, jb.LeBAI(), bandit, goal, delta=deltas, runs=128, tile_width=128)
    ratios = np.asarray(runs.stopping_time) / -np.log(deltas) / time
    means, errors = ratios.mean(0), ratios.std(0) / 128**0.5
    assert (np.diff(means) < -3 * errors[:-1]).all()
    # At the last δ the threshold is still 5% above ln(1/δ).
    assert 1 < means[-1] < 1.15


def test_tied_best_answers_are_cut_off_and_a_single_answer_needs_no_pulls():
    arms = LINEAR.arms
    tied = jb.LinearBandit(arms, [1, 0], [[1, 0], [1, 0.5], [0, 0]], noise_std=0.5)
    copies = jb.LinearBandit(arms, [1, 0], [[1, 0]] * 3, noise_std=0.5)
    options = {"delta": 0.01, "runs": 128, "max_pulls": 2000, "tile_width": 32}
    runs = jb.identify(KEY, jb.LeBAI(), tied, jb.Best(), **options)
    assert (runs.stopping_time == 2000).all() and not (runs.stopped | runs.correct).any()
    runs = jb.identify(KEY, jb.LeBAI(), copies, jb.Best(), **options)
    assert (runs.stopping_time == 0).all() and runs.correct.all()


@pytest.mark.slow
@pytest.mark.parametrize("rule", [jb.KLLUCB(), jb.Uniform()], ids=repr)
def test_tied_arms_are_recommended_equally_often(rule):
    bandit, goal = jb.Bandit(jb.Bernoulli(), [1, 1, 1, 1]), jb.TopM(2, 0.5)
    runs = jb.identify(KEY, rule, bandit, goal, delta=0.1, runs=2000, tile_width=64)
    shares = np.bincount(np.ravel(runs.answer), minlength=4) / 2000
    assert runs.correct.all()
    assert abs(shares - 0.5).max() < 4 * 0.5 / 2000**0.5


@pytest.mark.as_users
@pytest.mark.long
def test_racing_matches_the_2016_table():
    bandit, threshold = jb.Bandit(jb.Bernoulli(), [0.5, 0.45, 0.43, 0.4]), jb.thresholds.LogLog()
    runs = jb.identify(
        KEY, jb.KLRacing(), bandit, jb.Best(), delta=0.1, runs=1000, threshold=threshold
    )
    times = np.asarray(runs.stopping_time)
    assert abs(times.mean() - 9590) < 0.07 * 9590 + 3 * times.std() / 1000**0.5
