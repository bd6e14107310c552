"""One contract for every sampling rule, and each rule's steps against its NumPy version."""

import functools
from typing import Any, NamedTuple

import chex
import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import numpy_rules as ref
import pytest
from tiers import long, of_a_replay

import jaxbandits as jb
from jaxbandits.rules.identification import top_two

KEY, DELTA = jax.random.key(3), 0.05
_rng = np.random.default_rng(5)
# Answers that are not arms, and noise that is not 1, so that no rule can confuse them.
LINEAR = jb.LinearBandit(
    _rng.normal(size=(5, 3)),
    np.array([1.0, 0.2, -0.3]),
    answers=np.array([[1, 0, 0], [0.9, 0.3, 0], [0.5, 0.8, 0], [0.3, 0, -0.9]]),
    noise_std=0.7,
)
BERNOULLI = jb.Bandit(jb.Bernoulli(), [0.3, 0.55, 0.5, 0.1, 0.45])
GAUSSIAN = jb.Bandit(jb.Gaussian(), [0.3, 1.2, 1.0, -0.5, 0.5])
EXPONENTIAL = jb.Bandit(jb.Exponential(), [1.0, 4.0, 3.0, 0.5, 1.6])
ADDITIVE, MULTIPLICATIVE, TOP_2 = jb.Best(0.2), jb.Best(0.2, kind="multiplicative"), jb.TopM(2, 0.3)
THRESHOLD = jb.thresholds.LogLog(scale=2.0)


def level(pulls):
    return 2 * np.log((1 + np.log(max(pulls.sum(), 1))) / DELTA)


def xy_design(arms, directions):
    weights = cp.Variable(len(arms), nonneg=True)
    matrix = arms.T @ cp.diag(weights) @ arms
    largest = cp.max(cp.hstack([cp.matrix_frac(y, matrix) for y in directions]))
    variance = cp.Problem(cp.Minimize(largest), [cp.sum(weights) == 1]).solve(cp.CLARABEL)
    return weights.value, variance


class Case(NamedTuple):
    rule: Any
    bandit: Any
    goal: Any
    numpy: Any = None  # None where it is the distribution of the arm that is tested, elsewhere
    stopping: str | None = None
    given: Any = None  # what the NumPy version takes from the state after `select`, and the key


def furthest_answer(state, key):
    return int(state.furthest.answer)


def allocation(state, key):
    if state.furthest is not None:
        return np.asarray(state.furthest.weights)
    weights = np.asarray(state.memory.running.weights)
    # For several arms they are kept in order of rank.
    return (
        weights[np.argsort(np.argsort(-state.means))]
        if isinstance(state.goal, jb.TopM)
        else weights
    )


posterior_draw = jax.jit(lambda state, key, attempt: top_two._draws(state, key, attempt))


def bind(function, **options):
    return functools.partial(function, **options)


WEIGHTS = [3, 0, 1, 2, 1]
CASES = {
    "LeBAI": Case(jb.LeBAI(), LINEAR, MULTIPLICATIVE, ref.lebai),
    "LeBAI proof": Case(
        jb.LeBAI(bonus="proof", parameter_bound=1.1),
        LINEAR,
        ADDITIVE,
        bind(ref.lebai, parameter_bound=1.1),
    ),
    "LeBAI furthest": Case(
        jb.LeBAI(target="furthest"),
        LINEAR,
        ADDITIVE,
        bind(ref.lebai, furthest=True),
        given=furthest_answer,
    ),
    "Uniform": Case(jb.Uniform(), BERNOULLI, TOP_2, ref.uniform),
    "FixedAllocation": Case(
        jb.FixedAllocation(WEIGHTS), LINEAR, ADDITIVE, bind(ref.fixed, weights=WEIGHTS)
    ),
    "LinGame": Case(jb.LinGame(), LINEAR, MULTIPLICATIVE, ref.lingame),
    "DKM": Case(jb.DKM(), LINEAR, ADDITIVE, bind(ref.lingame, structured=False)),
    "LinGapE": Case(jb.LinGapE(), LINEAR, ADDITIVE, ref.lingape, "gap"),
    "XYStatic": Case(jb.XYStatic(), LINEAR, ADDITIVE, ref.xy_static),
    "XYAdaptive": Case(jb.XYAdaptive(), LINEAR, MULTIPLICATIVE, ref.xy_adaptive, "elimination"),
    "RAGE": Case(
        jb.RAGE(), LINEAR, ADDITIVE, bind(ref.rage, delta=DELTA, design=xy_design), "elimination"
    ),
    "BlockBets": Case(jb.BlockBets(), LINEAR, ADDITIVE, None, "bets"),
    "TrackAndStop linear": Case(jb.TrackAndStop(), LINEAR, ADDITIVE, ref.track, given=allocation),
    "TrackAndStop D": Case(jb.TrackAndStop(), GAUSSIAN, ADDITIVE, ref.track, given=allocation),
    "TrackAndStop C": Case(
        jb.TrackAndStop("C"), GAUSSIAN, ADDITIVE, bind(ref.track, cumulative=True), given=allocation
    ),
    "TrackAndStop top m": Case(jb.TrackAndStop(), EXPONENTIAL, TOP_2, ref.track, given=allocation),
    "FrankWolfe": Case(
        jb.FrankWolfe(), LINEAR, ADDITIVE, ref.frank_wolfe, given=lambda state, key: state.memory
    ),
    "EB-TC": Case(jb.TopTwo(variant="EB-TC"), GAUSSIAN, ADDITIVE, ref.top_two),
    "TCI": Case(
        jb.TopTwo(variant="TCI", share=0.4),
        GAUSSIAN,
        TOP_2,
        bind(ref.top_two, penalty=1, share=0.4),
    ),
    "T3C": Case(
        jb.TopTwo(variant="T3C"),
        GAUSSIAN,
        TOP_2,
        bind(ref.top_two, thompson=True),
        given=posterior_draw,
    ),
    "TTTS": Case(
        jb.TopTwo(variant="TTTS"),
        GAUSSIAN,
        ADDITIVE,
        bind(ref.top_two, thompson=True, redraws=100),
        given=posterior_draw,
    ),
    "KLLUCB": Case(
        jb.KLLUCB(), EXPONENTIAL, TOP_2, bind(ref.lucb, bounds=ref.exponential_bounds), "intervals"
    ),
    "LUCB": Case(
        jb.LUCB(), GAUSSIAN, ADDITIVE, bind(ref.lucb, bounds=ref.gaussian_bounds), "intervals"
    ),
    "KLRacing": Case(
        jb.KLRacing(), EXPONENTIAL, TOP_2, bind(ref.racing, bounds=ref.exponential_bounds), "racing"
    ),
    "Racing": Case(
        jb.Racing(), GAUSSIAN, TOP_2, bind(ref.racing, bounds=ref.gaussian_bounds), "racing"
    ),
    "Thompson": Case(jb.Thompson(), BERNOULLI, None),
    "LinUCB": Case(jb.LinUCB(), LINEAR, None, ref.linucb),
    "LinTS": Case(jb.LinTS(), LINEAR, None),
    "KLUCB": Case(jb.KLUCB(c=3.0), BERNOULLI, None, bind(ref.index_policy, name="KLUCB")),
} | {
    name: Case(getattr(jb, name)(), BERNOULLI, None, bind(ref.index_policy, name=name))
    for name in ("UCB1", "MOSS", "KLUCBPlus", "IMED", "BayesUCB")
}


def strategy_of(case):
    threshold = None if case.rule.has_own_widths else THRESHOLD
    recommend = "greedy" if case.goal is None else None
    return jb.Strategy(case.rule, threshold=threshold, stopping=case.stopping, recommend=recommend)


@functools.cache
def trace_of(name):
    case = CASES[name]
    most = 20_000 if case.stopping else 400
    goal = case.goal or jb.Best()
    return jb.replay(
        KEY, strategy_of(case), case.bandit, goal, delta=DELTA, max_pulls=most, tile_width=8
    )


class Loop(NamedTuple):
    arms: list
    states: list  # after each `select`
    compilations: int


@functools.cache
def plain_loop(name):
    """The rule called by hand, on the keys and rewards of the engine's run."""
    case, trace = CASES[name], trace_of(name)
    strategy, arms, states, tracings = strategy_of(case), [], [], []
    state = strategy.init(case.bandit.problem, case.goal or jb.Best(), delta=DELTA)

    @jax.jit
    def step(strategy, state, key, arm, reward):
        tracings.append(1)
        chosen, state = strategy.select(state, key)
        return chosen, state, strategy.update(state, arm, reward)

    for inputs in zip(list(trace.keys[:400]), trace.arms, trace.rewards, strict=False):
        arm, chosen, state = step(strategy, state, *inputs)
        arms.append(int(arm))
        states.append(chosen)
    step(jax.tree.map(lambda x: x if np.ndim(x) else x * 1.1, strategy), state, *inputs)
    return Loop(arms, states, len(tracings))


def sharing(names):
    """A rule's replay serves both tests below, and its golden run."""
    return [pytest.param(name, marks=of_a_replay(name)) for name in names]


def test_every_public_rule_is_under_contract():
    public = {value for value in vars(jb).values() if isinstance(value, type)}
    rules = {kind for kind in public if issubclass(kind, jb.SamplingRule)} - {jb.SamplingRule}
    # test_budget.py holds these to the same contract, under `explore`.
    rules -= {jb.SuccessiveRejects, jb.SequentialHalving, jb.ODLinBAI, jb.APT, jb.UCBE}
    assert rules == {type(case.rule) for case in CASES.values()}


@pytest.mark.parametrize("name", sharing(name for name in CASES if CASES[name].numpy))
def test_steps_equal_the_numpy_version(name):
    case, trace = CASES[name], trace_of(name)
    data = ref.Data(case.bandit, case.goal or jb.Best(), level)
    scores = case.numpy(data)

    def given(*extra):
        time = int(data.pulls.sum())
        return np.asarray(case.given(plain_loop(name).states[time], keys[time], *extra))

    def tie_winner(pairs):
        states, time = plain_loop(name).states, int(data.pulls.sum())
        return pairs[np.argmax((states[time].memory != states[time - 1].memory)[pairs])]

    data.given, data.tie_winner, keys = given, tie_winner, list(trace.keys[:400])
    assert trace.stopping_time > 40
    for time, (arm, reward) in enumerate(zip(trace.arms, trace.rewards, strict=True)):
        now = next(scores)
        assert now[arm] >= now.max() - 1e-7, f"pull {time}"
        assert not case.stopping or data.answer is None, f"should have stopped by {time}"
        data.add(arm, reward)
    if case.stopping:
        next(scores)
        assert trace.stopped
        np.testing.assert_array_equal(np.ravel(trace.answers[-1]), np.ravel(data.answer))


@pytest.mark.parametrize("name", sharing(CASES))
def test_plain_loop_equals_the_engine(name):
    loop = plain_loop(name)
    np.testing.assert_array_equal(loop.arms, trace_of(name).arms[:400])
    chex.assert_trees_all_equal_shapes_and_dtypes(loop.states[0], loop.states[-1])
    assert loop.compilations == 1, "one compilation must serve every step and hyperparameter"


@pytest.mark.shares("TrackAndStop D")
def test_one_solver_step_a_round_keeps_up_with_the_exact_allocation():
    trace, data = trace_of("TrackAndStop D"), ref.Data(GAUSSIAN, ADDITIVE, level)
    states, errors = plain_loop("TrackAndStop D").states, []
    for state, arm, reward in zip(states, trace.arms, trace.rewards, strict=True):
        if data.pulls.min() > 0:
            errors.append(abs(allocation(state, None) - ref.gaussian_allocation(data)).max())
        data.add(arm, reward)
    # That is under one pull in a hundred rounds, and so below the error of tracking itself.
    assert np.mean(errors) < 0.01


def extreme_bandit(case, arms):
    if not isinstance(case.bandit, jb.LinearBandit):
        return jb.Bandit(jb.Bernoulli(), [0, 1][-arms:])
    if arms == 1:
        return jb.LinearBandit([[2, 1]], [1, 0])
    return jb.LinearBandit([[1, 0], [1, 1]], [0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    ("arms", "x64"),
    [
        # Optimised code fuses multiplies and adds, and that can push a 0 below 0.
        pytest.param(2, False, marks=pytest.mark.as_users),
        (1, True),
        pytest.param(2, True, marks=[pytest.mark.long, pytest.mark.as_users]),
        long(1, False),
    ],
)
@pytest.mark.in_ci(16)
def test_no_nan_with_one_or_two_arms_and_extreme_means(name, arms, x64):
    case = CASES[name]
    goal = case.goal and (jb.TopM(1) if isinstance(case.goal, jb.TopM) else case.goal)
    rule = jb.FixedAllocation(WEIGHTS[:arms]) if name == "FixedAllocation" else case.rule
    with jax.enable_x64(x64), jax.numpy_rank_promotion("raise"):
        jb.check_rule(rule, extreme_bandit(case, arms), goal, pulls=60)


@jb.pytree
class Impure(jb.SamplingRule):
    def select(self, state, key):
        return jnp.asarray(_rng.integers(10**9) % 10**8) % 2, state


@jb.pytree
class Growing(jb.SamplingRule):
    def start(self, state):
        return jnp.zeros(1)

    def select(self, state, key):
        return jnp.int32(0), state.replace(memory=jnp.append(state.memory, 1.0))


@jb.pytree
class Branching(jb.SamplingRule):
    def select(self, state, key):
        return (0 if state.time < 3 else 1), state


@jb.pytree
class DividesByZero(jb.SamplingRule):
    def select(self, state, key):
        return jb.argmax(state.totals / state.pulls, key), state


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (Impure, "pure"),
        (Growing, "form of its state"),
        (Branching, "traced"),
        (DividesByZero, "NaN"),
    ],
)
def test_check_rule_names_the_broken_promise(rule, complaint):
    with pytest.raises(AssertionError, match=complaint):
        jb.check_rule(rule(), GAUSSIAN)


def test_the_engine_refuses_to_report_runs_that_gave_nan():
    with pytest.raises(FloatingPointError, match="DividesByZero"):
        jb.minimize_regret(KEY, DividesByZero(), GAUSSIAN, horizon=10, tile_width=8)
