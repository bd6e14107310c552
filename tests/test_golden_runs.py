"""Seeded runs against those that the releases made, through the public interface alone.

Arms, answers and stopping times must be equal, and real numbers equal but for rounding. The runs
are short and in float64, so that another processor's last bits change no choice.

`python tests/test_golden_runs.py` records the cases that the file lacks, and never replaces one.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from tiers import of_a_replay

import jaxbandits as jb
from jaxbandits.stopping.defaults import glr_threshold

FILE = Path(__file__).parent / "reference" / "golden_runs.json"
KEY, DELTA = jax.random.key(3), 0.05
# CI runs each case once, and compiles these as users do. With FULL=1 it does so for all.
AS_USERS = "identify LeBAI at two deltas", "identify T3C by coin", "regret KLUCB on a stack"

# The sizes and options are those of test_contract.py, so that both use the same programs.
LINEAR = jb.LinearBandit(
    [[-0.8, -1.3, -0.2], [0.4, 1.1, 0.1], [-0.6, -0.7, 0.8], [1.6, 0.3, -1.2], [-1.0, 1.5, 0.25]],
    [1.0, 0.2, -0.3],
    answers=[[1, 0, 0], [0.9, 0.3, 0], [0.5, 0.8, 0], [0.3, 0, -0.9]],
    noise_std=0.7,
)
BOXED = jb.LinearBandit(
    LINEAR.arms, LINEAR.theta, LINEAR.answers, 0.7, jb.Box([0.5, -1, -1], [1.1, 1, 0])
)
BERNOULLI = jb.Bandit(jb.Bernoulli(), [0.3, 0.8, 0.6, 0.1, 0.45])
GAUSSIAN = jb.Bandit(jb.Gaussian(), [0.3, 1.5, 1.0, -0.5, 0.5])
UNEQUAL = jb.Bandit(jb.Gaussian([0.5, 1.0, 0.7, 1.3, 0.4]), GAUSSIAN.means)
EXPONENTIAL = jb.Bandit(jb.Exponential(), [1.0, 4.0, 3.0, 0.5, 1.6])
POISSON = jb.Bandit(jb.Poisson(), [1.0, 14.0, 12.0, 0.5, 10.5])
ADDITIVE, MULTIPLICATIVE, TOP_2 = jb.Best(0.2), jb.Best(0.2, kind="multiplicative"), jb.TopM(2, 0.3)
LOGLOG = jb.thresholds.LogLog(scale=2.0)
CASES, REPLAYED, RULES = {}, set(), set()


def replayed(name, rule, bandit, goal=None, threshold=LOGLOG, **options):
    """Two runs, pull by pull. A rule for regret has no goal, and is watched by the greedy one."""
    if goal is None:
        goal, options = jb.Best(), {"recommend": "greedy"}
    options |= {"delta": DELTA, "tile_width": 8, "threshold": threshold}
    most = 20_000 if "stopping" in options else 400

    def run(number):
        trace = jb.replay(KEY, rule, bandit, goal, run=number, max_pulls=most, **options)
        looks = np.linspace(0, trace.stopping_time, 7).astype(int)[1:]
        arms = "".join(map(str, trace.arms[:400]))
        found = {
            "arms": arms,
            "pulls": np.bincount(trace.arms),
            "rewards": trace.rewards[looks - 1],
        }
        found |= {"stopped": trace.stopped, "correct": trace.correct}
        found |= {key: getattr(trace, key)[looks] for key in ("answers", "evidence", "threshold")}
        return found if trace.intervals is None else found | {"intervals": trace.intervals[-1]}

    RULES.add(type(rule))
    REPLAYED.add(name)
    CASES[name] = lambda: {f"{key} {n}": value for n in (0, 7) for key, value in run(n).items()}


def identified(name, rule, bandit, goal, delta=DELTA, **options):
    if rule.stopping_rules[0] == "glr":  # the defaults under which they were recorded
        options.setdefault("threshold", glr_threshold(bandit.problem))

    def run():
        runs = jb.identify(KEY, rule, bandit, goal, delta=delta, runs=12, tile_width=8, **options)
        fields = "stopping_time", "answer", "correct", "stopped", "pulls"
        return {field: getattr(runs, field) for field in fields}

    CASES[f"identify {name}"] = run


def minimized(name, rule, bandit, **options):
    def run():
        options.update(horizon=150, times=[10, 77], runs=12, tile_width=8)
        curves = jb.minimize_regret(KEY, rule, bandit, **options)
        return {"times": curves.times, "regret": curves.regret, "pulls": curves.pulls}

    CASES[f"regret {name}"] = run


def explored(rule, bandit, goal, **options):
    def run():
        options.update(budget=150, times=[10, 77], runs=12, tile_width=8)
        return vars(jb.explore(KEY, rule, bandit, goal, **options))

    RULES.add(type(rule))
    CASES[f"explore {rule.name}"] = run


replayed("LeBAI", jb.LeBAI(), LINEAR, MULTIPLICATIVE)
replayed("LeBAI proof", jb.LeBAI(bonus="proof", parameter_bound=1.1), LINEAR, ADDITIVE)
replayed("LeBAI furthest", jb.LeBAI(target="furthest"), LINEAR, ADDITIVE)
replayed("Uniform", jb.Uniform(), BERNOULLI, TOP_2)
replayed("FixedAllocation", jb.FixedAllocation([3, 0, 1, 2, 1]), LINEAR, ADDITIVE)
replayed("LinGame", jb.LinGame(), LINEAR, MULTIPLICATIVE)
replayed("DKM", jb.DKM(), LINEAR, ADDITIVE)
replayed("LinGapE", jb.LinGapE(), LINEAR, ADDITIVE, stopping="gap")
replayed("XYStatic", jb.XYStatic(), LINEAR, ADDITIVE)
replayed("XYAdaptive", jb.XYAdaptive(), LINEAR, MULTIPLICATIVE, stopping="elimination")
replayed("RAGE", jb.RAGE(), LINEAR, ADDITIVE, None, stopping="elimination")
replayed("TrackAndStop linear", jb.TrackAndStop(), LINEAR, ADDITIVE)
replayed("TrackAndStop D", jb.TrackAndStop(), GAUSSIAN, ADDITIVE)
replayed("TrackAndStop C", jb.TrackAndStop("C"), GAUSSIAN, ADDITIVE)
replayed("TrackAndStop top m", jb.TrackAndStop(), EXPONENTIAL, TOP_2)
replayed("FrankWolfe", jb.FrankWolfe(), LINEAR, ADDITIVE)
replayed("EB-TC", jb.TopTwo(variant="EB-TC"), GAUSSIAN, ADDITIVE)
replayed("TCI", jb.TopTwo(variant="TCI", share=0.4), GAUSSIAN, TOP_2)
replayed("T3C", jb.TopTwo(variant="T3C"), GAUSSIAN, TOP_2)
replayed("TTTS", jb.TopTwo(variant="TTTS"), GAUSSIAN, ADDITIVE)
replayed("KLLUCB", jb.KLLUCB(), EXPONENTIAL, TOP_2, stopping="intervals")
replayed("LUCB", jb.LUCB(), GAUSSIAN, ADDITIVE, stopping="intervals")
replayed("KLRacing", jb.KLRacing(), EXPONENTIAL, TOP_2, stopping="racing")
replayed("Racing", jb.Racing(), GAUSSIAN, TOP_2, stopping="racing")
replayed("LinUCB", jb.LinUCB(), LINEAR)
replayed("LinTS", jb.LinTS(), LINEAR)
replayed("KLUCB", jb.KLUCB(c=3.0), BERNOULLI)
for kind in jb.Thompson, jb.UCB1, jb.MOSS, jb.KLUCBPlus, jb.BayesUCB:
    replayed(kind.__name__, kind(), BERNOULLI)
# On 0/1 rewards different counts can give IMED equal indices, and then rounding picks the arm.
replayed("IMED", jb.IMED(), EXPONENTIAL)

# The proven thresholds, the other recommendations and families, and the engine's own bookkeeping.
STACK = jb.Bandit(jb.Bernoulli(), [[0.3, 0.8, 0.6], [0.7, 0.2, 0.4]])
RIDGE = jb.thresholds.SelfNormalized(1.1)
identified("LeBAI at two deltas", jb.LeBAI(), LINEAR, ADDITIVE, [0.1, 0.001], first_run=5)
identified("Uniform in a box", jb.Uniform(), BOXED, ADDITIVE, recommend="greedy")
identified("LinGapE with a ridge", jb.LinGapE(), LINEAR, MULTIPLICATIVE, threshold=RIDGE)
identified("Uniform furthest", jb.Uniform(), LINEAR, ADDITIVE, recommend="furthest")
identified("EB-TC on a stack", jb.TopTwo(variant="EB-TC"), STACK, jb.Best(0.1), max_pulls=300)
identified("T3C by coin", jb.TopTwo(variant="T3C", share=0.5, tracking=False), POISSON, jb.Best())
identified("Uniform with unequal noise", jb.Uniform(), UNEQUAL, TOP_2)
identified("KLLUCB at two deltas", jb.KLLUCB(), BERNOULLI, jb.TopM(2, 0.1), [0.1, 0.001])
identified("Racing", jb.Racing(), BERNOULLI, jb.Best())
minimized("KLUCB on a stack", jb.KLUCB(), STACK, first_run=5)
minimized("Thompson Gaussian", jb.Thompson(), UNEQUAL)
minimized("Thompson Exponential", jb.Thompson(), EXPONENTIAL)
explored(jb.SuccessiveRejects(), BERNOULLI, jb.Best())
explored(jb.SequentialHalving(), BERNOULLI, jb.Best())
explored(jb.ODLinBAI(), jb.LinearBandit(LINEAR.arms, LINEAR.theta), jb.Best())
explored(jb.APT(), GAUSSIAN, jb.AboveLevel(0.4))
explored(jb.UCBE(2.0), GAUSSIAN, jb.Best(), batch=20)

# The goals, models and e-values of 0.2.0. Where pieces tie, rounding would pick a rule's pulls.
E_VALUE, TCI = jb.thresholds.EValue(), jb.TopTwo(variant="TCI")
STARS = jb.RatingsBandit([1, 2, 3], [[0.1, 0.3, 0.6], [0.5, 0.4, 0.1], [0.2, 0.5, 0.3]])
LOGISTIC = jb.LogisticBandit([[2, 0], [0.4, 2], [1.2, -1.2]], [0.85, -0.3])
PRICED = jb.Bandit(jb.Gaussian(), GAUSSIAN.means, costs=[1, 4, 2, 1, 3])
LOWEST, GOOD = jb.Best(0.1, lowest=True), jb.AllGood(0.7, slack=0.9)
identified("EValue linear", jb.LeBAI(), LINEAR, ADDITIVE, threshold=E_VALUE)
identified("EValue on arms", TCI, BERNOULLI, TOP_2, threshold=E_VALUE)
identified("lowest", jb.Uniform(), BERNOULLI, LOWEST, threshold=E_VALUE)
identified("AllGood", jb.Uniform(), GAUSSIAN, GOOD, threshold=E_VALUE)
identified("BeatsControl", jb.Uniform(), GAUSSIAN, jb.BeatsControl(4, 0.2, 0.2), threshold=E_VALUE)
identified("ratings", jb.Uniform(), STARS, ADDITIVE)
identified("logistic", jb.Uniform(), LOGISTIC, jb.Best(0.5))
identified("costs", jb.TrackAndStop(), PRICED, ADDITIVE)


def single_precision_runs():
    answers = [[1, 0], [0.6, 0.5], [0.5, -0.5]]
    bandit = jb.LinearBandit([[1, 0], [0, 1], [0.6, 0.8]], [1, 0], answers, noise_std=0.5)
    with jax.enable_x64(False):
        strategy = jb.Strategy(jb.LeBAI(), threshold=jb.thresholds.Mixture())
        runs = jb.identify(KEY, strategy, bandit, ADDITIVE, delta=DELTA, runs=128, tile_width=32)
    return {"pulls": runs.pulls}


@pytest.fixture(scope="module")
def golden():
    return json.loads(FILE.read_text())


def test_every_public_rule_has_a_golden_run(golden):
    exported = (getattr(jb, name) for name in jb.__all__)
    rules = {x for x in exported if isinstance(x, type) and issubclass(x, jb.SamplingRule)}
    assert rules - {jb.SamplingRule, jb.BlockBets} == RULES  # the file is older than BlockBets
    assert set(golden) == {*CASES, "float32"}


def in_tiers():
    for name in CASES:
        if name not in AS_USERS:
            marks = of_a_replay(name) if name in REPLAYED else pytest.mark.slow
            yield pytest.param(name, marks=marks)
        tier = pytest.mark.slow if name in AS_USERS else pytest.mark.long
        yield pytest.param(name, marks=[tier, pytest.mark.as_users], id=f"{name}, as users")


@pytest.mark.parametrize("name", list(in_tiers()))
def test_runs_are_those_of_the_release(name, golden):
    found = CASES[name]()
    assert list(found) == list(golden[name])
    for field, value in found.items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(value, golden[name][field], 1e-7, 1e-9, err_msg=field)
        else:
            assert np.asarray(value).tolist() == golden[name][field], field


@pytest.mark.slow
@pytest.mark.as_users
def test_float32_runs_are_those_of_the_release(golden):
    same = (single_precision_runs()["pulls"] == np.array(golden["float32"]["pulls"])).all(-1)
    # Rounding elsewhere has changed up to 2.4% of float32 runs: 3 of these, with deviation 1.7.
    assert (~same).sum() <= 10


def record():
    def short(digits):
        return float(f"{float(digits):.11g}")

    def listed(value):
        return json.loads(json.dumps(np.asarray(value).tolist()), parse_float=short)

    jax.config.update("jax_enable_x64", True)
    golden = json.loads(FILE.read_text()) if FILE.exists() else {}
    for name, run in (CASES | {"float32": single_precision_runs}).items():
        if name not in golden:
            golden[name] = {field: listed(value) for field, value in run().items()}
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in golden.items())
            FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
