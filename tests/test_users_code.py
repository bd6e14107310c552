"""Users' rules and thresholds cannot borrow a proof, hide a fault, or meet an old program."""

import gc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.stopping.proofs import is_proven

KEY, BANDIT = jax.random.key(0), jb.Bandit(jb.Gaussian(), [1.0, 0.0, 0.3, 0.8])
SMALL = {"delta": 0.1, "runs": 8, "tile_width": 8}


@jb.pytree
class Hasty(jb.SamplingRule):
    answer: object = 0

    stopping_rules = ("racing",)

    def select(self, state, key):
        return state.time % state.num_arms, state

    def assess(self, state, key):
        return self.answer, state.time - 9.5


@jb.pytree
class Forger(jb.SamplingRule):
    def select(self, state, key):
        return state.time % state.num_arms, state.replace(totals=state.totals.at[1].add(5))


def subclass(base, **members):
    return jb.pytree(type("Mine", (base,), members))


def proven(algorithm, bandit=BANDIT, goal=None, **options):
    goal = goal or jb.Best()
    strategy = (
        algorithm if isinstance(algorithm, jb.Strategy) else jb.Strategy(algorithm, **options)
    )
    return bool(is_proven(strategy.checked(bandit.problem, goal, float)[0], bandit, goal))


def test_a_name_carries_no_proof():
    runs = jb.identify(KEY, Hasty(np.int32(1)), BANDIT, jb.Best(), **SMALL)
    assert (runs.stopping_time == 10).all() and not runs.proven


def test_a_subclass_keeps_a_proof_only_if_it_keeps_what_is_proven():
    anything, hard = (lambda *_: True), jb.instances.hard()
    assert proven(subclass(jb.KLLUCB, helper=anything)())
    assert proven(subclass(jb.KLLUCB, select=anything)(), stopping="glr")
    assert not proven(subclass(jb.KLLUCB, assess=anything)())
    assert not proven(subclass(jb.KLRacing, intervals=anything)())
    assert not proven(subclass(jb.RAGE, observe=anything)(), hard, stopping="elimination")
    assert not proven(subclass(jb.Uniform, advance=anything)())
    assert not proven(subclass(jb.Strategy, level=anything)(jb.Uniform()))
    lowered = subclass(jb.thresholds.Mixture, __call__=anything, is_proven=anything)
    assert not proven(jb.Uniform(), threshold=lowered())
    family = subclass(jb.Bernoulli, shifted_divergence=anything)()
    assert not proven(jb.Uniform(), jb.Bandit(family, [0.5, 0.4]))
    assert not proven(jb.Uniform(), hard, subclass(jb.Best, margin=anything)())


@pytest.mark.parametrize("rule", [jb.Racing(), jb.KLRacing()], ids=repr)
def test_a_race_is_proven_only_where_epsilon_cannot_be_lost_twice(rule):
    three, two = (jb.Bandit(jb.Gaussian(), [0, -0.45, -0.85][:size]) for size in (3, 2))
    assert proven(rule, three) and proven(rule, two, jb.Best(0.5))
    assert not proven(rule, three, jb.Best(0.5)) and not proven(rule, three, jb.TopM(2, 0.5))


def test_top_two_warns_at_epsilon_zero_and_names_the_variant():
    with pytest.warns(UserWarning, match="leave variant at its default"):
        proven(jb.TopTwo(variant="EB-TC"))
    with warnings.catch_warnings(action="error"):
        assert proven(jb.TopTwo(variant="TCI")) and proven(jb.TopTwo())


@pytest.mark.parametrize(
    ("goal", "good", "bad"),
    [
        (jb.Best(), 0, [99, -1]),
        (jb.TopM(2), [1, 0, 0, 1], [[1, 1, 1, 1], [1, 0, 0, 0], [0, 1, 2, 3]]),
        (jb.TopM(2), [3, 0], [[0, 0], [0, 4]]),
    ],
)
def test_an_answer_that_does_not_exist_is_an_error(goal, good, bad):
    jb.check_rule(Hasty(np.int32(good)), BANDIT, goal, pulls=2)
    assert jb.identify(KEY, Hasty(np.int32(good)), BANDIT, goal, **SMALL).correct.all()
    for answer in bad:
        with pytest.raises(FloatingPointError, match="an answer that does not exist"):
            jb.identify(KEY, Hasty(np.int32(answer)), BANDIT, goal, **SMALL)
    with pytest.raises(AssertionError, match="an answer that exists"):
        jb.check_rule(Hasty(np.int32(bad[0])), BANDIT, goal)
    with pytest.raises(AssertionError, match=r"the rule must give .* got shape \(3,\)"):
        jb.check_rule(Hasty(np.arange(3)), BANDIT, goal)


def test_a_rule_cannot_edit_the_evidence():
    with pytest.raises(FloatingPointError, match="more of the state than its memory"):
        jb.identify(KEY, Forger(), BANDIT, jb.Best(), **SMALL)
    with pytest.raises(AssertionError, match="only the memory"):
        jb.check_rule(Forger(), BANDIT, jb.Best())


@pytest.mark.parametrize("arm", [4, -1, 1.5])
def test_a_compiled_pull_of_no_arm_is_marked(arm):
    strategy = jb.Strategy(jb.Uniform())
    state = jax.jit(strategy.update)(strategy.init(BANDIT.problem, jb.Best()), arm, 1.0)
    assert np.isnan(state.totals).any() and np.isnan(strategy.decide(state, delta=0.1).evidence)


SETTINGS = {}


def from_settings(pulls, log_inverse_delta, problem, goal):
    return log_inverse_delta + SETTINGS["height"]


@jb.pytree
class Favourite(jb.SamplingRule):
    def select(self, state, key):
        return jnp.int32(SETTINGS["arm"]), state


@pytest.mark.slow
def test_a_changed_global_is_seen_and_an_unchanged_one_compiles_nothing(caplog):
    def results(height):
        SETTINGS.update(height=height, arm=int(height))
        strategy = jb.Strategy(jb.Uniform(), threshold=from_settings)
        level = strategy.decide(strategy.init(BANDIT.problem, jb.Best()), delta=0.1).threshold
        advice = jb.advise(
            jb.Gaussian(), [5, 5], [1, 2], jb.Best(), delta=0.1, threshold=from_settings
        )
        np.testing.assert_allclose([level, advice.threshold], np.log(10) + height)
        curve = jb.minimize_regret(KEY, Favourite(), BANDIT, horizon=5, tile_width=8)
        assert curve.pulls[0, int(height)] == 5
        return jb.identify(KEY, strategy, BANDIT, jb.Best(), **SMALL).stopping_time

    low, high = results(1.0), results(3.0)
    assert (low <= high).all() and low.sum() < high.sum()
    with jax.log_compiles():
        np.testing.assert_array_equal(results(1.0), low)
    assert "identification_runs" not in caplog.text


def sweep(threshold, store, runs=8):
    options = SMALL | {"runs": runs, "threshold": threshold, "goal": jb.Best(), "store": store}
    return jb.sweep(KEY, {"even": jb.Uniform()}, BANDIT, **options).stopping_time.values


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda x: pd.Series({"height": x}), lambda given: given["height"]),
        (lambda x: stats.norm(x), lambda given: given.mean()),
    ],
    ids=["series", "law"],
)
def test_a_store_never_mixes_two_thresholds(make, read, tmp_path):
    def threshold(pulls, log_inverse_delta, problem, goal):
        return log_inverse_delta + read(SETTINGS["source"])

    SETTINGS["source"] = make(1.0)
    low = sweep(threshold, tmp_path)
    SETTINGS["source"] = make(3.0)
    with pytest.raises(ValueError, match="or a value that it reads, has changed"):
        sweep(threshold, tmp_path, runs=16)
    assert sweep(threshold, None).sum() > low.sum()
    SETTINGS["source"] = make(1.0)
    np.testing.assert_array_equal(sweep(threshold, tmp_path, runs=16)[..., :8], low)


@pytest.mark.slow
def test_a_store_resumes_under_code_that_is_worded_anew(tmp_path):
    first = sweep(lambda pulls, level, *_: level + 1.0, tmp_path)
    chunks = list(tmp_path.glob("chunks/*/*"))
    np.testing.assert_array_equal(sweep(lambda n, x, *_: x + len("a") / 1, tmp_path), first)
    assert list(tmp_path.glob("chunks/*/*")) == chunks


@pytest.mark.parametrize("name", ["identify", "minimize_regret"])
def test_a_derivative_through_a_simulation_is_refused(name):
    def outcome(means):
        bandit = jb.Bandit(jb.Gaussian(), means)
        if name == "identify":
            return (
                1.0 * jb.identify(KEY, jb.Uniform(), bandit, jb.Best(), **SMALL).stopping_time.sum()
            )
        return jb.minimize_regret(KEY, jb.UCB1(), bandit, horizon=9, tile_width=8).regret.sum()

    with pytest.raises(ValueError, match=f"{name} has no derivatives"):
        jax.eval_shape(jax.grad(jax.jit(outcome)), BANDIT.means)
    slopes = jax.eval_shape(jax.grad(lambda x: outcome(jax.lax.stop_gradient(x))), BANDIT.means)
    assert slopes.shape == BANDIT.means.shape


@pytest.mark.slow
def test_only_the_latest_programs_are_kept():
    program = Program(lambda x: x.max() * len(x))

    def alive_after(sizes):
        assert [program(np.ones(size)) for size in sizes] == list(sizes)
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    assert alive_after(range(2, 34)) == alive_after(range(34, 54))


@jb.pytree
class Scaled(jb.Family):
    def divergence(self, mean, other):
        return ((mean - other) / SETTINGS["std"]) ** 2 / 2

    def sample(self, key, mean):
        return mean + SETTINGS["std"] * jax.random.normal(key)


def test_a_changed_global_reaches_confidence_bounds():
    for std in 1.0, 3.0:
        SETTINGS["std"] = std
        np.testing.assert_allclose(jb.bounds.kl_confidence_bounds(Scaled(), 0.0, 0.5), [-std, std])
