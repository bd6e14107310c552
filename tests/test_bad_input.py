"""Bad input to the simulations is refused by name, before anything compiles."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from compilation import counted

import jaxbandits as jb
from jaxbandits.thresholds import LogLog, SelfNormalized, UnionBound

KEY, EYE, HARD = jax.random.key(0), np.eye(2), jb.instances.hard()
COINS, COUNTS = jb.Bandit(jb.Bernoulli(), [0.2, 0.5]), jb.Bandit(jb.Poisson(), [1, 2])
MULTIPLICATIVE = jb.Best(0.1, kind="multiplicative")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bandit": jb.LinearBandit([1, 0], [1, 0])}, r"arms must have shape \(K, d\)"),
        ({"bandit": jb.LinearBandit(EYE, [1, 0, 0])}, r"theta must have shape \(2,\)"),
        ({"bandit": jb.LinearBandit(EYE, [1, 0], np.eye(3))}, "answers must have .* 2 columns"),
        (
            {"bandit": jb.LinearBandit(EYE, [1, np.nan])},
            r"theta must be finite, got nan at index \[1\]",
        ),
        ({"bandit": jb.LinearBandit([[1, np.inf]], [1, 0])}, "arms must be finite"),
        ({"bandit": jb.LinearBandit(EYE, [1, 0], noise_std=0)}, "noise_std must be .* positive"),
        ({"bandit": jb.LinearBandit([[1, 0], [2, 0]], [1, 0], EYE)}, "arms cannot tell them apart"),
        ({"bandit": jb.LinearBandit(EYE, [-1, 0]), "goal": MULTIPLICATIVE}, "positive best value"),
        ({"bandit": [HARD, HARD]}, "jb.stack"),
        ({"goal": jb.Best(-0.1)}, "epsilon must be finite and at least 0"),
        ({"goal": jb.Best(1, kind="multiplicative")}, "epsilon must be below 1"),
        ({"goal": jb.Best(kind="relative")}, "kind must be one of"),
        ({"goal": jb.TopM(2), "algorithm": jb.LinGame()}, "LinGame serves only Best"),
        ({"goal": 0.1}, "goal must be"),
        *(
            ({"delta": delta}, "delta must be strictly between")
            for delta in (0, 1, np.nan, [0.1, 2])
        ),
        ({"delta": "0.1"}, "delta must be real numbers"),
        ({"runs": 0}, "runs must be between 1"),
        ({"runs": 2.5}, "runs must be a whole number"),
        ({"max_pulls": 10**10}, "max_pulls must be between"),
        ({"key": 0}, "key must be one JAX random key"),
        ({"algorithm": jb.LeBAI}, r"write LeBAI\(\)"),
        ({"algorithm": "LeBAI"}, "algorithm must have init, select and update"),
        ({"algorithm": jb.LeBAI(target="greedy")}, "target must be one of"),
        ({"algorithm": jb.LeBAI(parameter_bound=1)}, "only by bonus='proof'"),
        (
            {"algorithm": jb.FixedAllocation([1, 1])},
            "weights must have one entry for each of the 4",
        ),
        ({"algorithm": jb.FixedAllocation([1, -1, 1, 1])}, "weights must be finite and at least 0"),
        ({"algorithm": jb.FixedAllocation(np.ones((3, 4)))}, "rows for 3 instances"),
        ({"algorithm": jb.KLLUCB()}, "KLLUCB runs only on a Bandit"),
        ({"bandit": COINS}, "LeBAI runs only on a LinearBandit"),
        ({"recommend": "best"}, "recommend must be one of"),
        ({"stopping": "gap"}, "stopping for LeBAI must be one of 'glr'"),
        (
            {"algorithm": jb.LinGapE(), "stopping": "gap", "goal": MULTIPLICATIVE},
            "additive epsilon",
        ),
        (
            {"algorithm": jb.RAGE(), "stopping": "elimination", "threshold": LogLog()},
            "no threshold",
        ),
        ({"algorithm": jb.Strategy(jb.LeBAI(), recommend="greedy"), "recommend": "greedy"}, "both"),
        ({"algorithm": jb.KLLUCB(), "bandit": COINS, "recommend": "greedy"}, "its own answer"),
        ({"algorithm": jb.KLRacing(), "bandit": COINS, "stopping": "glr"}, "stopping for KLRacing"),
        ({"algorithm": jb.LUCB(), "bandit": COUNTS}, "Hoeffding.*use KLLUCB"),
        ({"algorithm": jb.TopTwo(share=1), "bandit": COINS}, "share must be below 1"),
        (
            {"algorithm": jb.Uniform(), "bandit": COINS, "threshold": SelfNormalized(1)},
            "LinearBandit",
        ),
        ({"threshold": 5.0}, "threshold must be callable"),
        ({"threshold": LogLog}, r"write LogLog\(\)"),
        ({"threshold": LogLog(scale=-1)}, "scale must be finite and positive"),
        ({"threshold": UnionBound(1.0)}, "alpha must be above 1"),
    ],
)
def test_identify(changes, message):
    arguments = {
        "key": KEY,
        "algorithm": jb.LeBAI(),
        "bandit": HARD,
        "goal": jb.Best(),
        "delta": 0.1,
    }
    with counted() as compilations, pytest.raises((TypeError, ValueError), match=message):
        jb.identify(**arguments | changes)
    assert not compilations


@pytest.mark.parametrize(
    ("rule", "bandit", "options", "message"),
    [
        (jb.UCB1(), COUNTS, {}, "Hoeffding.*use KLUCB"),
        (jb.UCB1(-1), COINS, {}, "alpha must be finite and at least 0"),
        (jb.LinUCB(ridge=0), HARD, {}, "ridge must be finite and positive"),
        (jb.LeBAI(), HARD, {}, "needs a goal"),
        (jb.Strategy(jb.Uniform()), COINS, {}, "not a Strategy"),
        (jb.KLUCB(), jb.Bandit(jb.Bernoulli(), [0.5, 1.2]), {}, "means must be between 0 and 1"),
        (jb.KLUCB(), COINS, {"times": [5, 3]}, "times must increase"),
        (
            jb.KLUCB(),
            COINS,
            {"times": [5, 300]},
            "times must be whole numbers from 1 to the horizon",
        ),
    ],
)
def test_minimize_regret(rule, bandit, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.minimize_regret(KEY, rule, bandit, horizon=100, **options)


def test_by_hand():
    rule = jb.KLUCB()
    state = rule.init(COINS.problem)
    for arm, reward, message in [
        (0, 2, "reward must be 0 or 1"),
        (0, np.nan, "reward"),
        (2, 1, "arm must"),
    ]:
        with pytest.raises(ValueError, match=message):
            rule.update(state, arm, reward)
    # Compiled code cannot raise, but it does not go on as if nothing had happened.
    state = jax.jit(rule.update)(rule.update(state, 1, True), 0, 2.0)
    assert rule.select(state, KEY)[0] == -1
    with pytest.raises(TypeError, match=r"bandit\.problem"):
        rule.init(COINS)
    with pytest.raises(ValueError, match="needs delta="):
        jb.KLLUCB().init(COINS.problem, jb.Best())


def test_building_and_stacking():
    with pytest.raises(ValueError, match="arms must be numbers, in rows of equal length"):
        jb.LinearBandit([[1, 0], [1]], [1, 0])
    with pytest.raises(ValueError, match=r"one kind and size.*bandits\[1\]"):
        jb.stack([HARD, jb.LinearBandit(EYE, [1, 0])])
    with pytest.raises(ValueError, match=r"bandits\[1\]: theta must be finite"):
        jb.stack([HARD, jb.LinearBandit(HARD.arms, [np.nan, 0])])


def test_importing_loads_no_heavy_library_and_changes_no_setting():
    script = (
        "import os, sys, jax;"
        "before = dict(jax.config.values), dict(os.environ); import jaxbandits.cli.main;"
        "assert before == (jax.config.values, dict(os.environ));"
        "assert not {'matplotlib', 'xarray', 'tqdm', 'pandas', 'dask', 'zarr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize(("dtype", "most"), [(np.float32, 1386), (np.float64, 1100)])
def test_rage_takes_as_many_arms_as_the_manual_says(dtype, most):
    assert jb.RAGE().check(jb.LinearProblem(np.ones((most, 4), dtype)), jb.Best())
    with pytest.raises(ValueError, match="too large"):
        jb.RAGE().check(jb.LinearProblem(np.ones((most + 1, 4), dtype)), jb.Best())
