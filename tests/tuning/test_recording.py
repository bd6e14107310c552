"""Recordings against `identify`, and smooth estimates against exact and hard ones."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from random_walks import against_a_known_arm, as_function, exact, network

import jaxbandits as jb
from jaxbandits.simulation.task import Task
from jaxbandits.thresholds import EValue, LogLog, Mixture, SelfNormalized
from jaxbandits.tuning import record, smooth_estimates

KEY, GOAL, GAPS, RUNS = jax.random.key(0), jb.Best(0.3), [0.31, 0.6], 8000
MANY = against_a_known_arm(GAPS)


@functools.cache
def recording(delta=1e-3, **options):
    options = {"threshold": LogLog(), "steps": 96} | options
    return record(KEY, jb.Uniform(), MANY, GOAL, delta=delta, runs=RUNS, **options)


def assert_same_as_identify(found, *arguments, **options):
    runs = jb.identify(KEY, *arguments, runs=found.stopped.shape[1], **options)
    for name in ("stopping_time", "correct", "stopped"):
        np.testing.assert_array_equal(getattr(found, name), getattr(runs, name))


def replayed(recording, threshold, delta=(0.3, 0.02), **options):
    found = recording.evaluate(threshold, delta=delta)
    assert_same_as_identify(
        found, jb.Uniform(), MANY, GOAL, delta=delta, threshold=threshold, **options
    )
    return found.replayed


@jb.pytree
class Bent:
    """A level that falls by `fall` after 20 pulls, and rises by `uneven` with the first arm's."""

    fall: float = 0.0
    uneven: float = 0.0

    def __call__(self, pulls, log_inverse_delta, problem, goal):
        return log_inverse_delta - self.fall * (pulls.sum() > 20) + self.uneven * pulls[0]


def test_a_replay_is_the_same_as_identify():
    assert replayed(recording(), Bent())
    assert replayed(recording(max_pulls=40), Bent(), max_pulls=40)
    assert not recording(max_pulls=40).evaluate(Bent(), delta=(0.3, 0.02)).stopped.all()


@pytest.mark.slow
def test_what_cannot_be_replayed_is_simulated():
    assert not replayed(recording(), Bent(fall=1.0))
    assert not replayed(recording(), Bent(uneven=0.01))
    assert not replayed(recording(), Bent(), delta=(0.3, 1e-6))


@pytest.mark.slow
def test_a_recording_can_allow_for_a_fall():
    assert replayed(recording(0.05, fall=0.5), Bent(fall=0.4), delta=(0.5, 0.4))
    assert not replayed(recording(0.05, fall=0.5), Bent(fall=0.6), delta=(0.5, 0.4))
    # Too many steps to keep, and a run that lost some may not pass for one that was cut off.
    assert not replayed(recording(fall=math.inf, max_pulls=150), Bent(), max_pulls=150)


def test_smooth_estimates_converge_to_the_hard_ones():
    hard = recording().evaluate(Bent(), delta=(0.3, 0.02))
    expected = hard.stopping_time.mean(1), (~hard.correct).mean(1)
    distances = []
    for temperature in (0.5, 0.1, 1e-9):
        soft = smooth_estimates(Bent(), recording(), delta=(0.3, 0.02), temperature=temperature)
        distances.append(abs(np.array(soft[:2]) / expected - 1).max())
    assert distances[0] > 4 * distances[1] and distances[2] < 1e-9


def test_runs_that_outlast_the_recording_are_accounted_for():
    options = {"delta": (0.3, 0.02), "temperature": 1e-9}
    whole = smooth_estimates(Bent(), recording(), **options)
    short = smooth_estimates(Bent(), recording(0.9), **options)
    assert (whole.outlasted == 0).all() and (short.outlasted[:, 1] > 0.7).all()
    ends = recording(0.9)._steps.times.max(2).mean(1)
    assert (short.mean_stopping_time[:, 1] > 1.3 * ends).all()

    hard = recording(max_pulls=40).evaluate(Bent(), delta=options["delta"])
    soft = smooth_estimates(Bent(), recording(max_pulls=40), **options)
    np.testing.assert_allclose(soft.cut_off, (~hard.stopped).mean(1))
    np.testing.assert_allclose(soft.mean_stopping_time, hard.stopping_time.mean(1))
    np.testing.assert_allclose(soft.error_rate, (hard.stopped & ~hard.correct).mean(1))


def test_estimates_say_when_they_are_not_faithful():
    with pytest.warns(UserWarning, match="cannot replay"):
        assert not smooth_estimates(Bent(fall=1.0), recording(), delta=(0.3, 0.02)).faithful


def test_estimates_are_refused_for_evidence_that_was_not_recorded():
    with pytest.raises(ValueError, match="other evidence than was recorded"):
        smooth_estimates(EValue(), recording(), delta=0.1)
    with pytest.raises(ValueError, match="other evidence than was recorded"):
        jax.jit(lambda own: smooth_estimates(EValue(), own, delta=0.1))(recording())


def test_a_threshold_brings_its_own_default_recommendation():
    """As in `identify`, where it is "greedy" under an e-value and else "instant_furthest"."""
    for threshold in EValue(), LogLog():
        usual = Task.checked(jb.Uniform(), MANY, GOAL, 0.1, 100, threshold=threshold)
        assert recording()._task_for(threshold, 0.1).strategy.recommend == usual.strategy.recommend


def parts(recording, count):
    """The recording cut into independent parts, on a new first axis, for standard errors."""
    steps = jax.tree.map(
        lambda x: jnp.stack(jnp.split(x, count, axis=1)), jax.device_put(recording._steps)
    )
    return lambda function: jax.jit(jax.vmap(lambda own: function(replace(recording, own))))(steps)


def replace(recording, steps):
    return type(recording)(**vars(recording) | {"_steps": steps})


@pytest.mark.slow
def test_a_networks_gradients_match_finite_differences_of_exact_values():
    point, unravel = ravel_pytree(network())

    def smooth(point, recording):
        estimates = smooth_estimates(unravel(point), recording, delta=0.2, temperature=0.05)
        return jnp.stack(estimates[:2])[:, 0]

    def hard(point):
        return np.array(exact(GAPS[0], 0.3, lambda t: float(levels(point)[t]))[::-1])

    table = jax.jit(
        lambda point: jax.vmap(lambda t: unravel(point)(t[None], -np.log(0.2), None, None))(
            jnp.arange(1024)
        )
    )
    levels = functools.cache(lambda point: np.asarray(table(np.array(point))))
    moves = 0.01 * np.eye(len(point))
    ends = [[hard(tuple(np.asarray(point) + s * move)) for move in moves] for s in (1, -1)]
    expected = np.subtract(*ends).T / 0.02
    found = parts(recording(), 20)(lambda own: jax.jacrev(smooth)(point, own))
    errors = found.std(0, ddof=1) / 20**0.5
    assert (abs(found.mean(0) - expected) < 4 * errors).all()
    assert (errors < 0.1 * abs(expected).max(1, keepdims=True)).all()


@pytest.mark.as_users
@pytest.mark.slow
def test_gradients_match_finite_differences_of_identify():
    bandit, goal = jb.Bandit(jb.Gaussian(), [0.0, -0.51, -0.51]), jb.Best(0.5)
    arguments, options = (jb.TopTwo(), bandit, goal), {"delta": 0.3, "runs": 60_000}
    kept = record(KEY, *arguments, threshold=LogLog(2.0), steps=64, **options)

    def smooth(scale, recording):
        return jnp.stack(
            smooth_estimates(LogLog(scale), recording, delta=0.3, temperature=0.05)[:2]
        )

    def hard(scale):
        runs = jb.identify(jax.random.key(1), *arguments, threshold=LogLog(scale), **options)
        return np.array([runs.stopping_time, ~runs.correct], float)

    differences = (hard(1.05) - hard(0.95)) / 0.1
    found = parts(kept, 20)(lambda own: jax.jacfwd(smooth)(1.0, own))
    errors = np.sqrt(differences.var(1) / options["runs"] + found.var(0, ddof=1) / 20)
    assert (abs(found.mean(0) - differences.mean(1)) < 4 * errors).all()
    assert (errors < 0.05 * abs(differences.mean(1))).all()


@pytest.mark.long
def test_a_linear_replay_makes_room_and_knows_a_ridge(float32):
    many = jb.stack([jb.instances.hard(0.05)] * 2)
    arguments = jb.LeBAI(), many, jb.Best(0.02, kind="multiplicative")
    kept = record(KEY, *arguments, delta=0.01, runs=100)
    assert kept._steps.times.shape[-1] > 256
    found = kept.evaluate(Mixture(), delta=[0.1, 0.01])
    assert found.replayed
    assert_same_as_identify(found, *arguments, delta=[0.1, 0.01], threshold=Mixture())
    with pytest.raises(ValueError, match="other evidence than was recorded"):
        smooth_estimates(SelfNormalized(1.0), kept, delta=0.5)


@pytest.mark.slow
def test_a_replay_of_the_top_m(float32):
    many = jb.Bandit(jb.Bernoulli(), [[0.7, 0.6, 0.45, 0.2], [0.9, 0.5, 0.5, 0.35]])
    arguments = jb.Uniform(), many, jb.TopM(2, epsilon=0.1)
    kept = record(KEY, *arguments, delta=0.1, runs=500, threshold=LogLog())
    found = kept.evaluate(LogLog(0.5), delta=0.3)
    assert found.replayed and not found.correct.all()
    assert_same_as_identify(found, *arguments, delta=0.3, threshold=LogLog(0.5))


def test_the_quadrature_matches_simulation():
    runs = recording().evaluate(Bent(), delta=(0.3, 0.02))
    error, pulls = exact(GAPS[0], 0.3, as_function(Bent(), 0.02))
    times = runs.stopping_time[0, :, 1]
    assert abs(times.mean() - pulls) < 4 * times.std() / RUNS**0.5
    assert abs((~runs.correct[0, :, 1]).mean() - error) < 4 * (error / RUNS) ** 0.5


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="LUCB depend on the threshold"):
        record(KEY, jb.LUCB(), MANY, GOAL, delta=0.1, runs=10)
    with pytest.raises(ValueError, match="fall must be at least 0"):
        record(KEY, jb.Uniform(), MANY, GOAL, delta=0.1, runs=10, fall=-1)
    with pytest.raises(ValueError, match="temperature must be finite and positive"):
        smooth_estimates(LogLog(), recording(), delta=0.1, temperature=0)
    with pytest.raises(ValueError, match="delta must be strictly between"):
        recording().evaluate(LogLog(), delta=1.5)
    with pytest.raises(TypeError, match="recording must come from"):
        smooth_estimates(LogLog(), MANY, delta=0.1)
