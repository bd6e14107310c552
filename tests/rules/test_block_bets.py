"""`BlockBets`: its wealth against plain NumPy, its two ways of running, and its guarantee."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.simulation.task import Task
from jaxbandits.stopping.proofs import is_proven
from jaxbandits.stopping.wealth import Wealth, log_gains, pair_variances

KEY, ARMS = jax.random.key(0), np.array([[1, 0], [0, 1], [0.6, 0.8]])
SMALL, GOAL = jb.LinearBandit(ARMS, [1.0, 0.2], noise_std=0.5), jb.Best(0.1)


@jax.jit
def gains(problem, goal, pulls, sums, stakes, near=0):
    state = jb.Uniform().init(problem, goal).replace(pulls=pulls, totals=sums)
    values, variances = state.fit().values, pair_variances(state.fit(), goal, near)
    return log_gains(stakes, goal.margin(values[:, None], values[None]), variances), variances


@jax.jit
def slopes(problem, goal, pulls, sums):
    def margins(sums):
        values = jb.Uniform().init(problem, goal).replace(pulls=pulls, totals=sums).fit().values
        return goal.margin(values[:, None], values[None])

    return jax.jacfwd(margins)(sums)


def test_a_blocks_gains_are_the_check_values():
    found, _ = gains(
        jb.LinearProblem(ARMS), GOAL, np.array([10, 20, 5]), np.array([9.0, 4, 3]), 0.5
    )
    np.testing.assert_allclose(np.asarray(found)[0, 1:], [1.82663, 0.55469], atol=1e-5)


@pytest.mark.parametrize(
    "kind", ["additive", pytest.param("multiplicative", marks=pytest.mark.slow)]
)
def test_variances_are_never_too_small_and_no_bet_is_outside_the_span(kind, precision):
    rng, goal = np.random.default_rng(0), jb.Best(0.1, kind=kind)
    for _ in range(30):
        arms = rng.normal(size=(7, 4))
        arms[1] = arms[0] + 1e-3 * rng.normal(size=4)
        arms, pulls = arms.astype(precision), rng.integers(1, 50, 7) * (rng.random(7) < 0.6)
        given = jb.LinearProblem(arms), goal, pulls, 0 * arms[:, 0]
        found, arms = np.asarray(gains(*given, 0.5, 2)[1]), arms.astype(float)
        rows, used = arms[:, None] - goal.discount(arms)[None], np.asarray(slopes(*given), float)
        # The margins that are bet on are linear in the sums, so these are their laws.
        live, bias = found < np.inf, used * pulls @ arms - rows
        assert (found >= used**2 @ pulls * (1 - 1e-4) - 1e-9).all()
        assert (abs(bias).max(-1) <= 1e-3 * (1 + found**0.5))[live].all()
        gram = arms.T * pulls @ arms
        if precision == "float64":
            duals = rows @ np.linalg.pinv(gram, 1e-13, hermitian=True)
            outside = abs(duals @ gram - rows).max(-1) > 1e-5
            exact = np.where(outside, np.inf, (duals * rows).sum(-1))
            np.testing.assert_allclose(found[2], exact[2], rtol=1e-5, atol=1e-9)


def test_any_deposits_stay_within_the_capital():
    start, deposited = jax.jit(lambda: Wealth.start(4, float))(), jax.jit(Wealth.deposited)
    wealth = start
    for deposits in [0.1, np.nan, -5, np.inf], [1e308, 1e308, 0, 0], [3, 1, 0, 0], [1, 1, 1, 1]:
        wealth = jax.device_get(deposited(wealth, np.array(deposits, float)))
        assert 0.1 - 1e-12 <= np.exp(wealth.logs[:, 0]).sum() <= 1
    spent = deposited(start, np.array([3.0, 1, 0, 0]))
    np.testing.assert_allclose(np.exp(spent.logs)[:, 1], [0.75, 0.25, 0, 0])


@pytest.mark.slow
def test_sums_and_single_pulls_give_one_law_and_a_replay_is_the_run():
    options = {"delta": 0.05, "runs": 20_000}
    by_sums = jb.identify(KEY, jb.BlockBets(), SMALL, GOAL, **options)
    drawn = jb.LinearBandit(
        ARMS, SMALL.theta, None, 0.5, rewards=lambda k, _, m: m + jax.random.normal(k) / 2
    )
    singly = jb.identify(KEY, jb.BlockBets(), drawn, GOAL, **options)
    assert by_sums.proven and not singly.proven and by_sums.test == "BlockBets's bets"
    a, b = np.asarray(by_sums.pulls), np.asarray(singly.pulls)
    assert (abs(a.mean(0) - b.mean(0)) <= 4 * np.sqrt((a.var(0) + b.var(0)) / len(a))).all()

    trace = jb.replay(KEY, jb.BlockBets(), SMALL, GOAL, delta=0.05, run=7)
    assert (np.bincount(trace.arms) == a[7]).all() and trace.answers[-1] == by_sums.answer[7]
    assert trace.evidence[-1] > 0 >= trace.evidence[:-1].max()
    strategy = jb.Strategy(jb.BlockBets())
    state = strategy.init(SMALL.problem, GOAL, delta=0.05)
    for arm, reward in zip(trace.arms, trace.rewards, strict=True):
        assert strategy.select(state, KEY)[0] == arm
        state = strategy.update(state, arm, reward)
    assert strategy.decide(state, delta=0.05).evidence == pytest.approx(trace.evidence[-1])

    cut = jb.identify(KEY, jb.BlockBets(), SMALL, GOAL, max_pulls=40, **options)
    assert (cut.stopping_time == np.minimum(by_sums.stopping_time, 40)).all()
    assert (cut.stopped == (by_sums.stopping_time <= 40)).all()


@pytest.mark.slow
def test_a_runs_blocks_and_wealth_follow_the_manual():
    rng, rule = np.random.default_rng(1), jb.BlockBets()
    arms = rng.normal(size=(8, 4))
    means, rows = arms @ rng.normal(size=4) / 20, arms[:, None] - arms
    state = rule.init(jb.LinearProblem(arms), GOAL, delta=0.001)

    def margins(pulls, sums):
        """Each pair's estimated gap, its variance, and whether it is measured."""
        inverse = np.linalg.pinv(gram := arms.T * pulls @ arms, 1e-12)
        spanned = abs(rows @ inverse @ gram - rows).max(-1) < 1e-8
        return rows @ inverse @ (arms.T @ sums), (rows @ inverse * rows).sum(-1), spanned

    counts, weights, owed = np.ones(8), np.ones(8) / 8, 0
    pulls, totals, wealth, stakes = 0, 0, np.zeros((8, 8)), 0
    for block in range(12):
        sums = np.zeros(8)
        for arm in np.repeat(np.arange(8), counts.astype(int)):
            assert rule.select(state, KEY)[0] == arm
            sums[arm] += (reward := rng.normal(means[arm]))
            state = rule.update(state, arm, reward)
        gaps, variances, spanned = margins(counts, sums)
        live = spanned & (variances > 0)
        wealth *= np.exp(live * stakes * (gaps + 0.1 - stakes / 2) / np.where(live, variances, 1))
        gaps, variances, _ = margins(pulls := pulls + counts, totals := totals + sums)
        stakes, leader = 0.1 + (gaps + np.sqrt(gaps**2 + variances / 2)) / 2, gaps[:, 0].argmax()
        wealth += 0.15 / 8 * (block == 0)
        wealth[leader] += 12.75 / (block + 15) / (block + 16)
        pairs = ~np.eye(8, dtype=bool)
        np.testing.assert_allclose(
            np.exp(state.memory.wealth.logs[pairs]), wealth[pairs], rtol=1e-6
        )

        needs = 2 * np.log(1000 / 0.9 / wealth[leader]).clip(0.5, 12) / stakes[leader] ** 2
        needs *= np.asarray(state.memory.wealth.peaks[leader]) <= np.log(1000)
        weights = 0.98 * weights + 0.02 / 8
        for _ in range(3):
            duals = np.linalg.solve(arms.T * weights @ arms, rows[leader].T)
            needed = needs * (duals * rows[leader].T).sum(0)
            weights = weights * np.sqrt((arms @ duals) ** 2 @ (needs * needed))
            weights = weights / weights.sum() + 1e-5 / 8
        owed = owed + weights * max(12, min(needed.max(), (pulls.sum() + 1) / 10))
        owed -= (counts := np.floor(owed + 0.5).clip(0))


@jb.pytree
class Sure:
    """Puts far more than the capital on one answer, at every block."""

    answer: int
    stake: float

    def __call__(self, state, counts):
        own = jnp.arange(len(counts)) == self.answer
        return jnp.where(own[:, None], self.stake, 0) * jnp.ones(len(counts)), 7.0 * own


@pytest.mark.slow
def test_bets_that_are_sure_of_a_wrong_answer_err_no_more_than_delta():
    tied = jb.LinearBandit(ARMS, [1.0, 0.37], noise_std=0.5)  # the last is 0.104 behind
    for stake in 0.3, 0.1, np.nan, 1e30:
        runs = jb.identify(KEY, jb.BlockBets(Sure(2, stake)), tied, GOAL, delta=0.1, runs=4000)
        errors = 1 - runs.correct.mean()
        assert runs.proven and runs.stopped.all() and errors < 0.1
        assert errors > 0.03 or not stake < 1  # so the test would see a capital of 3


@pytest.mark.slow
def test_a_sampler_that_follows_a_blocks_own_rewards_wins_nothing():
    """It knows θ, and after the planned pulls goes on with whatever most helps a wrong answer."""
    rng = np.random.default_rng(3)
    arms = rng.normal(size=(20, 6))
    means = arms @ rng.normal(size=6)
    arms, means = arms[np.argsort(-means)], np.sort(means)[::-1]
    means, problem = jnp.asarray(means * 0.1001 / (means[0] - means[1])), jb.LinearProblem(arms)
    rule, start = jb.BlockBets(), jb.BlockBets().init(problem, GOAL, delta=0.05)

    def pull(state, inputs):
        (step, noise), inverse = (
            inputs,
            jnp.linalg.inv(arms.T * state.counts @ arms + 1e-6 * np.eye(6)),
        )
        reach, errors = (
            arms @ inverse @ (arms[1] - arms[0]),
            means - arms @ inverse @ (arms.T @ state.totals),
        )
        helps = (
            reach * jnp.where(step % 4 > 0, errors, reach) / (1 + (arms @ inverse * arms).sum(1))
        )
        # The last arm waits, which keeps the block open.
        arm = jnp.where(step < 19, step, helps[:-1].argmax()).astype(jnp.int32)
        return rule.advance(state, arm, means[arm] + noise), None

    def gain(pulls, sums):
        stake = gains(problem, GOAL, pulls, sums, 1.0, 1)[1][1, 0] ** 0.5 / 2
        return gains(problem, GOAL, pulls, sums, stake, 1)[0][1, 0]

    def block(key):
        state, _ = jax.lax.scan(pull, start, (jnp.arange(100), jax.random.normal(key, (100,))))
        return gain(state.memory.pulls, state.memory.surprises), gain(state.pulls, state.totals)

    found = jax.jit(lambda keys: jax.lax.map(block, keys))(jax.random.split(KEY, 4000))
    counted, every_pull = (np.reshape(x, (200, 20)).cumsum(1).max(1) > np.log(20) for x in found)
    assert counted.mean() < 0.05 + 2 * (0.05 / 200) ** 0.5 and every_pull.mean() > 0.3


@pytest.mark.long
@pytest.mark.as_users
def test_it_needs_no_more_pulls_than_its_target(float32):
    many = jb.instances.random_linear(KEY, instances=1000, num_arms=20, dimension=6)
    runs = jb.identify(KEY, jb.BlockBets(), many, GOAL, delta=0.05)
    assert runs.stopping_time.mean() < 2100 and runs.correct.mean() > 0.95


@pytest.mark.long
@pytest.mark.parametrize(
    ("bandit", "goal", "options"),
    [
        (SMALL, jb.Best(0.1, kind="multiplicative"), {"delta": [0.1, 1e-300]}),
        (SMALL, GOAL, {"batch": 16}),
        (SMALL, GOAL, {"stopping": "glr"}),
        (
            jb.LinearBandit(ARMS, [1, 0.2], ARMS[[0, 0, 1]], [0.1, 1, 2], costs=[1, 2, 3]),
            jb.Best(),
            {},
        ),
        (jb.LinearBandit(np.c_[ARMS, ARMS, np.ones(3)], [1, 0, 0, 0, 500]), GOAL, {}),
        (jb.LinearBandit(ARMS, [1, 0.2], ARMS[:1]), GOAL, {}),
    ],
)
def test_it_serves_every_kind_of_linear_problem(bandit, goal, options, float32):
    runs = jb.identify(KEY, jb.BlockBets(), bandit, goal, runs=64, **{"delta": 0.05} | options)
    assert runs.proven and runs.stopped.all() and runs.correct.mean() > 0.9


@jb.pytree
class Hasty(jb.BlockBets):
    def assess(self, state, key):
        return state.memory.leader, state.time - 5.0


def test_what_it_cannot_serve_is_refused_and_a_subclass_is_not_proven():
    for rule, bandit, goal, options, message in [
        (jb.BlockBets(), jb.Bandit(jb.Gaussian(), [1, 0]), GOAL, {}, "only on a LinearBandit"),
        (jb.BlockBets(), SMALL, jb.TopM(2), {}, "serves only Best"),
        (jb.BlockBets(), SMALL, GOAL, {"threshold": jb.thresholds.LogLog()}, "stops by its bets"),
        (jb.BlockBets(lambda state, counts: counts), SMALL, GOAL, {}, r"stakes of shape \(3, 3\)"),
        (jb.BlockBets(3.0), SMALL, GOAL, {}, "bets must be callable"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            jb.identify(KEY, rule, bandit, goal, delta=0.05, **options)
    task = Task.checked(Hasty(), SMALL, GOAL, 0.05, 100)
    assert not is_proven(task.strategy, task.bandit, task.goal)


@pytest.mark.long
def test_a_stored_sweep_has_the_runs_of_identify(tmp_path):
    many, options = jb.stack([SMALL, SMALL]), {"delta": [0.1, 0.01], "runs": 40}
    data = jb.sweep(KEY, {"bets": jb.BlockBets()}, many, goal=GOAL, store=tmp_path, **options)
    runs = jax.jit(lambda key: jb.identify(key, jb.BlockBets(), many, GOAL, **options))(KEY)
    np.testing.assert_array_equal(data.stopping_time[0].transpose(..., "delta"), runs.stopping_time)
    assert data.proven.all() and jb.sweeps.load(tmp_path).equals(data)
