"""Tables of scores: runs against a plain version of the paired rule, and against its proof."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from score_tables import benchmark, log_e_values
from tiers import long, slow

import jaxbandits as jb
from jaxbandits.models.table.reading import Order

KEY, DELTA = jax.random.key(0), 0.05
# Every cell differs, so that a reward tells which item was read.
SMALL = (np.random.default_rng(0).permutation(400).reshape(4, 100) / 400) ** np.c_[[1, 0.4, 2, 0.5]]


def plain_run(columns, size, epsilon, total):
    """The arms, and the evidence before each, of `TopTwo` after one pull of each arm."""
    count = len(columns)
    pulls, arms, evidence = np.ones(count, int), [], []

    def log_e(z, x):
        gains = (columns[z] - columns[x])[: min(pulls[z], pulls[x])]
        found, leads = np.array(log_e_values(gains, epsilon, total)), gains.cumsum()
        if total:
            found[leads - (total - np.arange(1, len(gains) + 1)) >= -total * epsilon] = np.inf
        return np.inf if found.max() == np.inf else found[-1], max(found.max(), 0)

    while True:
        most = pulls.argmax()
        ranks = np.argsort([(columns[most] - columns[a])[: pulls[a]].mean() for a in range(count)])
        pairs = {pair: log_e(*pair) for pair in itertools.product(ranks[:size], ranks[size:])}
        evidence.append(min(peak for _, peak in pairs.values()))
        if evidence[-1] > math.log(len(pairs) / DELTA):
            return arms, evidence, sorted(ranks[:size])
        z, x = min(pairs, key=lambda pair: pairs[pair][0])
        arms.append(x if pulls[x] < pulls[z] else z)
        pulls[arms[-1]] += 1


@pytest.mark.parametrize(
    ("goal", "replace", "bounds"),
    [
        (jb.Best(0.02), False, (0, 1)),
        slow(jb.TopM(2, 0.5, lowest=True), True, (-3, 7)),
        long(jb.TopM(2), False, (0, 1)),
        long(jb.Best(0.1, lowest=True), False, (-3, 7)),
    ],
)
def test_a_run_follows_the_plain_rule_on_one_order(goal, replace, bounds):
    span = bounds[1] - bounds[0]
    scores = bounds[0] + span * (1 - SMALL if goal.lowest else SMALL)
    bandit = jb.TableBandit(scores, replace, bounds=bounds)
    for run in range(3):
        trace = jb.replay(KEY, jb.TopTwo(), bandit, goal, delta=DELTA, run=run, tile_width=1)
        read = [
            [np.flatnonzero(row == x).item() for x in trace.rewards[trace.arms == arm]]
            for arm, row in enumerate(scores)
        ]
        order = max(read, key=len)
        assert all(own == order[: len(own)] for own in read)
        assert (len(set(order)) < len(order)) == replace
        arms, evidence, answer = plain_run(
            SMALL[:, order], goal.size, goal.epsilon / span, None if replace else 100
        )
        assert sorted(trace.arms[:4]) == [0, 1, 2, 3] and trace.arms[4:].tolist() == arms
        np.testing.assert_allclose(trace.evidence[4:], evidence, atol=1e-9)
        assert trace.stopped and np.ravel(trace.answers[-1]).tolist() == answer


@pytest.mark.parametrize("replace", [False, True])
def test_every_order_is_as_likely(replace):
    def drawn(seed):
        order, items = Order.start(None if replace else 4)._replace(seed=tuple(seed)), []
        for place in range(4):
            item, order = order.item(jnp.int32(place), True, 4)
            items.append(item)
        return jnp.stack(items)

    orders = jax.jit(jax.vmap(drawn))(jax.random.bits(KEY, (48_000, 2), jnp.uint32))
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == (256 if replace else 24) and stats.chisquare(counts).pvalue > 0.001


def test_a_large_range_of_items_is_not_biased():
    """Taking 32 bits modulo this would put three quarters of the draws in the first two thirds."""
    size, seeds = 3 * 2**29, jax.random.bits(KEY, (20_000, 2), jnp.uint32)
    items = jax.jit(jax.vmap(lambda x: Order(tuple(x), None).item(jnp.int32(0), True, size)[0]))
    assert (items(seeds) < 2**30).mean() == pytest.approx(2 / 3, abs=4 * 0.0033)


def near_ties(count):
    """Tables in which two arms hold the same fractions, but for a little in one cell."""
    rng = np.random.default_rng(0)
    first = rng.uniform(0.1, 0.9, (count, 12))
    second = rng.permuted(first, axis=1)
    second[:, 0] += rng.choice([-1e-4, 0, 1e-4], count)
    return np.stack([first, first / 2, second], 1)


@pytest.mark.parametrize(
    ("rule", "batch"),
    [slow(jb.TopTwo(), 1), long(jb.Uniform(), 5), long(jb.FixedAllocation([1, 0, 0]), 1)],
)
def test_a_run_ends_exactly_right_with_the_table(rule, batch, float32):
    bandit = jb.TableBandit(scores := near_ties(60))
    runs = jb.identify(KEY, rule, bandit, jb.Best(), delta=1e-9, runs=3, batch=batch)
    assert runs.proven and runs.correct.all() and runs.pulls.max() == 12
    totals = scores.sum(-1)
    assert (
        np.take_along_axis(totals, np.array(runs.answer), 1) > totals.max(1)[:, None] - 1e-9
    ).all()


@pytest.mark.parametrize(
    "rule",
    [slow(jb.SequentialHalving()), *map(long, (jb.SuccessiveRejects(), jb.Uniform(), jb.TopTwo()))],
    ids=lambda rule: rule.name,
)
def test_a_budget_past_the_table_reads_each_cell_once(rule):
    bandit = jb.TableBandit(near_ties(60), costs=[1, 2, 3])
    for budget in 36, 50:
        found = jb.explore(KEY, rule, bandit, jb.Best(), budget=budget, times=[20], runs=3)
        assert (found.pulls == 12).all() and found.correct[..., 1].all()
        assert not found.correct[..., 0].all()


@pytest.mark.long
@pytest.mark.as_users
@pytest.mark.parametrize(("replace", "most"), [(False, 8500), (True, 16_500)])
def test_scores_needed_on_the_benchmark(replace, most, float32):
    bandit = jb.TableBandit(benchmark(), replace)
    runs = jb.identify(KEY, jb.TopTwo(), bandit, jb.Best(0.01), delta=DELTA, runs=1000)
    print(runs.stopping_time.mean(), stats.sem(runs.stopping_time), (~runs.correct).sum())
    assert runs.proven and runs.correct.mean() > 1 - DELTA and runs.stopping_time.mean() <= most


@jb.pytree
class Hostile(jb.SamplingRule):
    """The others answer everything first, and the best then goes item by item."""

    def select(self, state, key):
        waiting = state.pulls[1:] < 2000
        return jnp.where(waiting.any(), 1 + waiting.argmax(), 0), state


def boundary(arms, rho):
    """The best has 1,600 of 2,000 right, and the others one too few to be within 0.01."""
    rng = np.random.default_rng(0)
    hardness = rho**0.5 * rng.normal(size=2000) + (1 - rho) ** 0.5 * rng.normal(size=(arms, 2000))
    return hardness.argsort(1).argsort(1) < np.c_[[1600] + [1579] * (arms - 1)]


def skewed(arms):
    """The best is nearly always a little behind, and wins it all back on a few items."""
    best = np.where(np.arange(2000) < 40, 1, 0.5)
    return np.stack([best, *[np.where(best == 1, 0, 0.5097)] * (arms - 1)])


def errors_on(scores, runs, replace):
    bandit, most = jb.TableBandit(scores, replace), scores.size
    options = {"delta": DELTA, "runs": runs, "max_pulls": most}
    found = jb.identify(KEY, Hostile(), bandit, jb.Best(0.01), **options)
    assert found.proven
    return np.asarray(found.stopped & ~found.correct)


def is_too_often(errors):
    return stats.binomtest(errors.sum(), errors.size, DELTA, "greater").pvalue < 0.001


BOUNDARIES = {f"{x} arms, rho {y}": boundary(x, y) for x in (2, 5) for y in (0, 0.7)}
BOUNDARIES["skewed"] = skewed(2)


@pytest.mark.slow
@pytest.mark.in_ci(1)
@pytest.mark.as_users
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("name", BOUNDARIES)
def test_a_hostile_sampler_on_the_boundary(name, replace, float32):
    errors = errors_on(BOUNDARIES[name], 3000, replace)
    print(name, replace, errors.mean())
    assert errors.mean() <= DELTA


def wealth(gains, stakes=None):
    """ln e of runs (..., n) of 2,000 items at ε = 0.01, as NumPy has it."""
    stakes = 0.75 / 2 ** np.arange(8)[:, None, None] if stakes is None else stakes[None]
    even = -(20 + gains.cumsum(-1) - gains) / (2000 - np.arange(gains.shape[-1]))
    logs = np.log1p(stakes * (gains - even) / np.maximum(1, 1 + even)).cumsum(-1)
    return np.logaddexp.reduce(logs) - math.log(len(logs))


def shuffled(rng, runs=400):
    """The scores of the best arm and of the wrong one, (runs, items) each."""
    return BOUNDARIES["2 arms, rho 0"][:, rng.random((runs, 2000)).argsort(1)].astype(float)


def one_order(rng):
    best, wrong = shuffled(rng)
    return wealth(wrong - best)


def best_of_ten_seeds(rng):
    return np.max([one_order(rng) for _ in range(10)], 0)


def reshuffled_at_each_look(rng):
    """Nine looks, each at a longer start of a new order."""
    return np.concatenate(
        [wealth(np.subtract(*shuffled(rng)[::-1])[:, :n]) for n in range(200, 2000, 200)], 1
    )


def stakes_from_later_items(rng):
    """The wrong arm is ahead, so its scores on the items still to be compared are known."""
    best, wrong = shuffled(rng)
    return wealth(wrong - best, np.where(wrong > wrong.mean(1, keepdims=True), 0.75, 0.0))


def skipping_by_the_others_scores(rng):
    best, wrong = shuffled(rng)
    return wealth(np.take_along_axis(wrong - best, (-wrong).argsort(1, kind="stable"), 1))


@pytest.mark.long
@pytest.mark.parametrize(
    "variant",
    [
        one_order,
        best_of_ten_seeds,
        reshuffled_at_each_look,
        stakes_from_later_items,
        skipping_by_the_others_scores,
    ],
)
def test_the_boundary_catches_each_invalid_variant(variant):
    errors = variant(np.random.default_rng(0)).max(1) > -math.log(DELTA)
    print(variant.__name__, errors.mean())
    assert is_too_often(errors) == (variant is not one_order)


def test_the_answer_itself_must_beat_each_arm():
    """The second has beaten the first, and the third the second, but the third is wrong."""
    table, strategy = np.c_[[0.5, 0.42, 0.34]] * np.ones(200), jb.Strategy(jb.Uniform())
    state = strategy.init(jb.TableBandit(table).problem, jb.Best(0.1))
    for item, arm in itertools.product(range(200), range(3)):
        state = strategy.update(state, arm, np.where(np.arange(3) <= arm, table[:, item], np.nan))
    second, third = (jb.thresholds.EValue().evidence(state, jnp.int32(z)) for z in (1, 2))
    assert second[0] == third[1] == np.inf and third[0] == 0
    decision = strategy.decide(state, delta=DELTA)
    assert decision.stop and decision.answer == 0
    with pytest.raises(ValueError, match="no item left"):
        strategy.update(state, 0, table[:, 0])


@jb.pytree
class Summing(jb.SamplingRule):
    def start(self, state):
        return state.totals

    def select(self, state, key):
        return jnp.where(jnp.allclose(state.memory, state.totals), state.pulls.argmin(), -1), state

    def observe(self, state, arm, reward):
        return state.memory.at[arm].add(reward)


@pytest.mark.long
def test_a_users_rule_is_told_one_score_a_pull():
    jb.check_rule(Summing(), jb.TableBandit(SMALL[:, :10]), jb.Best())
    assert jb.identify(KEY, Summing(), jb.TableBandit(SMALL), jb.Best(), delta=DELTA).correct.all()


@pytest.mark.long
def test_sweeps_are_stored_and_drawn(tmp_path):
    frame = pd.DataFrame(SMALL, list("abcd"))
    priced = jb.TableBandit(frame, costs=pd.Series({"d": 4, "c": 3, "b": 2, "a": 1}))
    asked = KEY, {"top two": jb.TopTwo()}, {"0": priced}
    options = {"goal": jb.Best(0.02), "delta": DELTA, "store": tmp_path / "store"}
    first, more = (jb.sweep(*asked, runs=runs, **options) for runs in (8, 16))
    direct = jb.identify(KEY, jb.TopTwo(), priced, jb.Best(0.02), delta=DELTA, runs=16)
    np.testing.assert_array_equal(more.stopping_time.squeeze(), direct.stopping_time)
    np.testing.assert_array_equal(more.cost.squeeze(), direct.pulls @ np.arange(1, 5))
    assert first.proven.all() and first.characteristic_time.isnull().all()
    assert jb.plots.stopping_times(more, ax=Figure().subplots()).has_data()
    ax = jb.plots.pulls(more, arms=priced.names, ax=Figure().subplots())
    assert [x.get_text() for x in ax.get_xticklabels()] == list("abcd")
    edited = dataclasses.replace(priced, scores=np.where(SMALL.max() == SMALL, 1, SMALL))
    with pytest.raises(ValueError, match="scores"):
        jb.sweep(KEY, asked[1], {"0": edited}, runs=8, **options)


def run(rule=None, scores: Any = SMALL, goal=None, bounds=(0, 1), **options):
    bandit = jb.TableBandit(scores, bounds=bounds)
    return jb.identify(KEY, rule or jb.TopTwo(), bandit, goal or jb.Best(), delta=DELTA, **options)


def frame(score, dtype=None):
    return pd.DataFrame({"q1": [1, 0], "q2": [1, score]}, ["big", "small"], dtype=dtype)


TABLE, GAP = jb.TableBandit(SMALL), "arm 'small' has a missing score on item 'q2'"
ASKED = jb.Uniform(), TABLE, jb.Best()
REFUSED = [
    (GAP, lambda: run(scores=frame(np.nan))),
    (GAP, lambda: run(scores=frame(pd.NA, "Int64"))),
    (GAP, lambda: run(scores=frame(None, object))),
    ("arm 0 has a missing score on item 1", lambda: run(scores=np.ma.masked_less([[1, 0]], 1))),
    ("'small' has the score 85, outside the bounds 0 and 1,", lambda: run(scores=frame(85))),
    ("'q2' holds the text 'yes'", lambda: run(scores=frame("yes"))),
    ("a row for each of up to 1,000 arms", lambda: run(scores=benchmark().T)),
    ("bounds must be two finite numbers", lambda: run(bounds=(1, 0))),
    ("replace must be", lambda: jb.TableBandit(SMALL, (0, 5))),
    ("only Best and TopM.*AboveLevel", lambda: run(goal=jb.AboveLevel(0.5))),
    ("only Best and TopM.*BeatsControl", lambda: run(goal=jb.BeatsControl(0))),
    ("multiplicative", lambda: run(goal=jb.Best(0.1, kind="multiplicative"))),
    ("TrackAndStop needs a likelihood", lambda: run(jb.TrackAndStop())),
    ("FrankWolfe needs a likelihood", lambda: run(jb.FrankWolfe())),
    ("TopTwo with a variant", lambda: run(jb.TopTwo(variant="TCI"))),
    ("LUCB runs only on a Bandit; use TopTwo or Uniform", lambda: run(jb.LUCB())),
    ("threshold Mixture needs", lambda: run(threshold=jb.thresholds.Mixture())),
    ("'elimination' needs", lambda: run(stopping="elimination")),
    ("'furthest' needs", lambda: run(recommend="furthest")),
    ("an allocation needs", lambda: jb.optimal_allocation(TABLE, jb.Best())),
    (
        "fit_proven needs",
        lambda: jb.tuning.fit_proven(KEY, jb.thresholds.EValue(), *ASKED, delta=0.1),
    ),
    ("tune needs", lambda: jb.tuning.tune(KEY, jb.Strategy(ASKED[0]), *ASKED[1:], delta=0.1)),
    (
        "tuning a rule needs",
        lambda: jb.tuning.tune_rule(KEY, jb.FixedAllocation([1.0] * 4), *ASKED[1:], delta=0.1),
    ),
    ("regret needs", lambda: jb.minimize_regret(KEY, jb.Uniform(), TABLE, horizon=9)),
    ("advice needs", lambda: jb.plan(TABLE, jb.Best(), delta=0.1, batch=10, deadline=9)),
]


@pytest.mark.parametrize(("message", "call"), REFUSED, ids=[x for x, _ in REFUSED])
def test_refusals(message, call):
    with pytest.raises(ValueError, match=message):
        call()
