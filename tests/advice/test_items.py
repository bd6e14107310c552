"""Advice on shared items, against plain loops and against the whole table."""

import math

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from score_tables import benchmark, log_e_values

import jaxbandits as jb
from jaxbandits.advice.paired.items import advise_items
from jaxbandits.numerics.special import paired

pytestmark = pytest.mark.shares("paired")

NAN, DELTA = np.nan, 0.05
FOUR = benchmark(4, 400)
ORDER = [6, 1, 3, 7, 4, 2, 5, 0]


def advise(scores, goal=None, **options):
    options = {"delta": DELTA, "items": np.shape(scores)[1]} | options
    return advise_items(scores, goal or jb.Best(0.01), **options)


def seeded_order(count, seed=0):
    cells = advise(np.full((2, count), NAN), order="seeded", seed=seed, batch=2 * count).next_cells
    return np.array([item for arm, item in cells if arm == 0])


def loop(table, goal=None, start=None, **options):
    scores = np.full(table.shape, NAN) if start is None else start.copy()
    while not (advice := advise(scores, goal, **options)).stop:
        cells = tuple(np.array(advice.next_cells).T)
        assert np.isnan(scores[cells]).all()
        scores[cells] = table[cells]
    return advice


def only(table, columns):
    scores = np.full(table.shape, NAN)
    scores[:, columns] = table[:, columns]
    return scores


def test_worked_numbers_in_a_listed_order_and_for_a_population():
    scores = np.full((2, 2000), NAN)
    scores[:, :200] = np.repeat([[1, 0, 1], [0, 1, 1]], [30, 10, 160], 1)
    assert advise(scores, order="population").evidence == pytest.approx(3.93139, abs=1e-5)
    advice = advise(scores[:, :400][:, np.r_[199:-1:-1, 200:400]], order="listed")
    assert advice.evidence == pytest.approx(4.30579, abs=1e-5) and advice.stop
    assert advice.threshold == pytest.approx(math.log(20)) and not advice.certain
    # A race that was won stays won.
    assert advise(scores, order="listed").evidence == pytest.approx(
        max(log_e_values(scores[0, :200] - scores[1, :200], 0.01, 2000))
    )


def test_the_seeded_order_counts_only_up_to_its_first_gap():
    order, table = seeded_order(400), FOUR[[0, 3]]
    scores = only(table, order[:90])
    scores[1, order[60]] = NAN
    advice = advise(scores, order="seeded", batch=3)
    gains = (table[0] - table[1])[order[:60]]
    assert advice.evidence == pytest.approx(max(log_e_values(gains, 0.01, 400)))
    assert advice.unused == 29


def test_a_sample_comes_first_and_later_scores_are_appended():
    order, table = seeded_order(400), FOUR[:2]
    drawn = np.random.default_rng(0).random(400) < 0.2
    sequence = [*order[drawn[order]], *order[~drawn[order]][:40]]
    sample = [(arm, item) for arm in (0, 1) for item in np.flatnonzero(drawn)]
    advice = advise(only(table, sequence), order="sampled", sample=sample)
    gains = (table[0] - table[1])[sequence]
    assert advice.evidence == pytest.approx(max(log_e_values(gains, 0.01, 400)))
    with pytest.raises(ValueError, match="Keep the sample as it was"):
        advise(only(table, sequence), order="sampled")


def test_the_order_is_fixed_by_the_seed_and_the_names_alone():
    # Were these to change, every evaluation under way would be reshuffled.
    assert seeded_order(8).tolist() == ORDER
    assert seeded_order(8, seed=1).tolist() != ORDER
    assert [item for item in seeded_order(50) if item < 8] == ORDER
    frame = pd.DataFrame(NAN, ["b", "a"], list("73052"))
    advice = advise(frame, items=list("01234567")[::-1], order="seeded", batch=16)
    assert advice.next_cells == [(arm, str(item)) for item in ORDER for arm in "ab"]


def test_the_order_is_uniform_over_seeds():
    orders = pd.Series([tuple(seeded_order(3, seed)) for seed in range(300)]).value_counts()
    assert len(orders) == 6 and stats.chisquare(orders).pvalue > 1e-3


def test_by_default_only_certainty_stops_and_only_on_a_whole_list():
    # Sorted by subject: the first is far ahead on the first 90 items, and behind on all.
    table = np.repeat([[1.0, 0], [0, 1]], [90, 110], 1)
    assert not advise(only(table, slice(90))).stop
    unlisted = advise(table[:, :90], items=None)
    assert unlisted.certain and not unlisted.stop
    assert advise(table).stop and advise(table).answer == 1
    # 99 of 200 ahead, with 101 open, is two behind at worst: just what ε allows.
    table = np.repeat([[1.0], [0]], 200, 1)
    assert [advise(only(table, slice(n))).stop for n in (98, 99)] == [False, True]


@pytest.mark.parametrize(
    "goal",
    [
        jb.Best(),
        jb.Best(0.3, lowest=True),
        jb.Best(0.1, kind="multiplicative"),
        jb.TopM(2, 0.1),
        jb.BeatsControl(1, 0.2, 0.05),
    ],
    ids=["best", "lowest", "relative", "top", "control"],
)
def test_certainty_is_being_right_in_every_corner_and_a_loop_ends_right(goal):
    rng, found = np.random.default_rng(0), []
    with jax.enable_x64(True):
        least = jax.jit(
            jax.vmap(lambda means, answer: goal.margins(means, answer).min(), (0, None))
        )
        for _ in range(60):
            table = rng.uniform(1, 5, (4, 6))
            holes = np.unravel_index(rng.choice(24, 2, replace=False), table.shape)
            corners = np.repeat(table[None], 4, 0)
            corners[:, *holes], table[holes] = [[1, 1], [1, 5], [5, 1], [5, 5]], NAN
            advice = advise(table, goal, bounds=(1, 5))
            answer = np.array(advice.answer)
            answer = np.isin(range(4), answer) if type(goal) is jb.BeatsControl else answer
            assert advice.stop == (least(corners.mean(2), answer).min() >= 0)
            found.append(advice.stop)
            assert loop(corners[0], goal, table, bounds=(1, 5)).certain
    assert 5 < sum(found) < 55


def test_finished_arms_that_tie_but_for_rounding_stop():
    row = np.random.default_rng(0).random(400)
    assert advise(np.stack([row, row[::-1], np.roll(row, 7), np.sort(row)]), jb.Best()).stop


@pytest.mark.parametrize("order", [None, "seeded", "listed", "sampled", "population"])
def test_a_loop_finds_the_best_with_fewer_scores_than_the_table(order):
    table = benchmark(4, 3000)
    start = only(table, np.random.default_rng(0).choice(3000, 50))
    sample = {"sample": np.argwhere(~np.isnan(start))} if order == "sampled" else {}
    advice = loop(table, start=start, order=order, **sample)
    assert advice.answer == 0 and advice.certain == (order is None)
    assert advice.answered.sum() < (11_500 if order is None else 2_000)
    assert advice.answered[3] < advice.answered[0]


def test_the_level_counts_the_pairs_of_the_goal():
    assert advise(FOUR, jb.TopM(2, 0.1)).threshold == pytest.approx(math.log(4 / DELTA))
    assert advise(FOUR, jb.Best()).threshold == pytest.approx(math.log(3 / DELTA))


def test_pending_cells_are_not_asked_for_again():
    empty = np.full((2, 400), NAN)
    both = advise(empty, order="seeded", batch=30).next_cells
    assert advise(empty, order="seeded", batch=20, pending=both[:10]).next_cells == both[10:]
    epochs = np.full((2, 400, 3), NAN)
    epochs[*both[0], 0], epochs[*both[1]] = 1, [1, 0, 1]
    advice = advise(epochs, order="seeded", batch=28)
    assert advice.next_cells == both[2:] and advice.answered.tolist() == [0, 1]
    assert advice.means[1] == pytest.approx(2 / 3)


def test_in_a_population_slow_scores_count_as_losses_and_no_item_is_gone_back_to():
    scores = np.full((2, 400), NAN)
    scores[:, :30] = [[1], [0]]
    slow = [(arm, item) for arm in (0, 1) for item in range(30, 60)]
    advice = advise(scores, order="population", pending=slow)
    assert advice.evidence == pytest.approx(log_e_values([1] * 30 + [-1] * 30, 0.01)[-1])
    assert not advice.stop and not advice.next_cells
    scores[1, 2:] = NAN
    cells = advise(scores, order="population", batch=100).next_cells
    assert len(cells) == 100 and min(item for _, item in cells) >= 30
    assert not advise(FOUR[[0, 0]], jb.Best(), order="population").stop


def test_cheap_races_run_ahead_and_costs_are_matched_by_name():
    frame, costs = pd.DataFrame(NAN, list("abcd"), range(400)), {"d": 15, "c": 3, "b": 1, "a": 1}
    cells = advise(frame, order="seeded", batch=307, costs=pd.Series(costs)).next_cells
    counts = pd.Series([arm for arm, _ in cells]).value_counts()[list("abcd")]
    np.testing.assert_allclose(counts, 100 * np.sqrt(2 / np.array([2, 2, 4, 16])), atol=1)


def test_a_frame_of_any_type_gives_names():
    frame = pd.DataFrame({"x": [True, False], "y": pd.array([1, None], "Int64")}, ["p", "q"])
    advice = advise(frame, items=["y", "x"])
    assert (advice.stop, advice.answer, advice.differences.tolist()) == (True, "p", [0, -1])


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (2 * FOUR, {}, "arm 0 has the score 2 on item 0, outside the bounds 0 and 1"),
        (FOUR + np.inf, {}, "the score inf"),
        (FOUR[:1], {}, "nothing to compare"),
        (FOUR[0], {"items": 400}, "a row for each arm"),
        (FOUR, {"items": 500}, "has 400 columns, but there are 500 items"),
        (FOUR, {"items": range(1, 401)}, "the item '0' is not among the items"),
        (FOUR, {"items": [*range(400), 3]}, "the item '3' is named twice"),
        (FOUR, {"items": None, "order": "seeded"}, "needs items"),
        (FOUR, {"order": "random"}, "order must be one of"),
        (FOUR, {"sample": []}, "sample goes with"),
        (FOUR, {"pending": [(4, 0)]}, "the arm '4' is not among"),
        (FOUR, {"pending": np.isnan(FOUR)}, r"list of \(arm, item\) pairs"),
        (FOUR, {"bounds": (1, 0)}, "low one first"),
        (FOUR, {"costs": [1, 1, 0, 1]}, "costs must be finite and positive"),
        (FOUR, {"delta": 1}, "delta must be"),
        (FOUR, {"goal": jb.AboveLevel(0.5)}, "AboveLevel does not compare"),
        (FOUR, {"goal": jb.Best(0.1, kind="multiplicative"), "bounds": (-1, 1)}, "at least 0"),
    ],
)
def test_bad_input_is_named(scores, options, message):
    with pytest.raises(ValueError, match=message):
        advise_items(scores, **{"goal": jb.Best(), "delta": DELTA, "items": 400} | options)


def errors_on_the_boundary(order, runs, size, arms=2, seeds=1):
    """How often it names an arm that is just over ε behind, if looked at when that is likeliest.

    The worse arms answer everything first. The best stops where its rival's evidence peaks.
    """
    wrong, ones = 0, round(0.8 * size)
    table = np.arange(size) < np.r_[ones, [ones - size // 100 - 1] * (arms - 1)][:, None]
    for run in range(runs):
        shuffled, named = 1.0 * np.random.default_rng(run).permuted(table, axis=1), False
        for seed in range(run * seeds, (run + 1) * seeds):
            turns = seeded_order(size, seed) if order == "seeded" else np.arange(size)
            scores, gains = shuffled.copy(), (shuffled[1] - shuffled[0])[turns]
            scores[0, turns[paired.log_e_values(gains, 0.01, size).argmax() + 1 :]] = NAN
            advice = advise(scores, order=order, seed=seed)
            named |= advice.stop and advice.answer != 0
        wrong += named
    return wrong


@pytest.mark.slow
def test_on_the_boundary_it_errs_at_most_delta():
    assert errors_on_the_boundary("seeded", 600, 500) <= 600 * DELTA


@pytest.mark.long
def test_the_best_of_twenty_seeds_errs_more():
    assert errors_on_the_boundary("seeded", 100, 500, seeds=20) > stats.binom.isf(0.01, 100, DELTA)


@pytest.mark.long
@pytest.mark.parametrize(("order", "arms"), [("seeded", 2), ("seeded", 5), ("listed", 2)])
def test_errors_on_the_boundary(order, arms):
    print(f"{(wrong := errors_on_the_boundary(order, 4000, 2000, arms))} of 4,000")
    assert wrong <= 4000 * DELTA


@pytest.mark.long
@pytest.mark.parametrize("batch", [None, 100, 1000])
def test_scores_needed_on_the_benchmark(batch):
    # A race of single scores needs about 8,700. Each arm then overshoots by half its last step,
    # which for the k-th best is a batch over k; with no batch, it is a tenth, or 10 items.
    most = 8_700 + (batch * sum(1 / np.arange(1, 31)) if batch else 870 + 300) / 2
    table = benchmark()
    runs = [loop(table, order="seeded", seed=seed, batch=batch) for seed in range(200)]
    scores, wrong = [x.answered.sum() for x in runs], sum(x.answer != 0 for x in runs)
    print(f"{np.mean(scores):.0f} +- {stats.sem(scores):.0f} scores, {wrong} wrong of 200")
    assert table.sum() == 42_452 and wrong <= 200 * DELTA
    assert np.mean(scores) < most + 3 * stats.sem(scores)
