"""Data frames and series are taken wherever arrays are."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits.numerics.tracing.pytrees import real_array

ARMS = pd.DataFrame({"on": [False, True, False], "dose": [1, 1, 0.5]}, index=list("abc"))
ROWS = [[0, 1], [1, 1], [0, 0.5]]


@pytest.mark.parametrize("arms", [ARMS, ARMS.convert_dtypes()])
def test_features_of_mixed_types_are_matched_by_label(arms):
    theta = pd.Series({"dose": 2.0, "on": 3.0})
    bandit = jb.LinearBandit(arms, theta, arms[["dose", "on"]][1:])
    np.testing.assert_array_equal(bandit.arms, ROWS)
    np.testing.assert_array_equal(bandit.means, [2, 5, 1])
    np.testing.assert_array_equal(bandit.values, [5, 1])
    np.testing.assert_array_equal(jb.LinearBandit(arms, pd.Series([3, 2])).theta, [3, 2])
    np.testing.assert_array_equal(real_array("arms", arms), ROWS)


def test_a_series_becomes_an_array_in_every_field():
    series = pd.Series([0.5, 0.25], index=[1, 0], dtype="Float64")
    trees = (
        jb.Bandit(jb.Gaussian(series), series),
        jb.FixedAllocation(series),
        jb.Box(series, series),
    )
    for leaf in jax.tree.leaves(trees):
        assert type(leaf) is np.ndarray and leaf.tolist() == [0.5, 0.25]


@pytest.mark.parametrize(
    ("arms", "theta", "message"),
    [
        (ARMS, pd.Series({"dose": 2.0, "off": 3.0}), "theta names its features"),
        (ARMS.assign(on=["0", "1", "0"]), [1, 2], "arms must be real numbers"),
        (ARMS.assign(on=pd.array([True, None, False])), [1, 2], "arms must be real numbers"),
    ],
)
def test_text_gaps_and_strange_labels_are_refused(arms, theta, message):
    with pytest.raises(ValueError, match=message):
        jb.LinearBandit(arms, theta)


def test_counts_in_two_orders_are_refused():
    pulls, wins = pd.Series({"a": 90, "b": 50}), pd.Series({"b": 40, "a": 9})
    with pytest.raises(ValueError, match="different orders"):
        jb.advise(jb.Bernoulli(), pulls, wins, jb.Best(), delta=0.05)


MEANS, COSTS = pd.Series({"a": 0.5, "b": 0.0}), pd.Series({"b": 9, "a": 1})


def test_what_is_given_by_arm_or_feature_follows_the_labels():
    bandit = jb.Bandit(jb.Gaussian(pd.Series({"b": 2, "a": 1})), MEANS, costs=COSTS)
    assert bandit.costs.tolist() == [1, 9] and bandit.family.std.tolist() == [1, 2]
    by_arm, by_feature = pd.Series({"c": 3, "a": 1, "b": 2}), pd.Series({"dose": 5, "on": 4})
    box = jb.Box(-by_feature, by_feature[::-1])
    linear = jb.LinearBandit(ARMS, [1, 2], None, by_arm, box, costs=by_arm)
    assert linear.noise_std.tolist() == linear.costs.tolist() == [1, 2, 3]
    assert linear.parameter_set.upper.tolist() == (-linear.parameter_set.lower).tolist() == [4, 5]
    assert jb.LogisticBandit(ARMS, by_feature, costs=by_arm).theta.tolist() == [4, 5]


@pytest.mark.parametrize("heading", [int, str])
def test_probabilities_follow_their_ratings(heading):
    chances = pd.DataFrame({3: [0.7, 0.1], 2: [0.2, 0.2], 1: [0.1, 0.7]}).rename(columns=heading)
    np.testing.assert_allclose(jb.RatingsBandit([1, 2, 3], chances).means, [2.6, 1.4])
    plain = pd.DataFrame(chances.values)
    np.testing.assert_allclose(jb.RatingsBandit([1, 2, 3], plain).means, [1.4, 2.6])


def test_weights_follow_the_labels_of_the_bandit():
    bandit = jb.Bandit(jb.Gaussian([1, 2]), MEANS)
    time = jb.allocation_time(bandit, jb.Best(), pd.Series({"b": 0.8, "a": 0.2}))
    assert time == pytest.approx(2 * (1 / 0.2 + 4 / 0.8) / 0.5**2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: jb.Bandit(jb.Gaussian(), MEANS, costs=COSTS.set_axis(["b", "z"])),
            "names its arms",
        ),
        (lambda: jb.RatingsBandit([1, 2], pd.DataFrame({2: [0.5], 3: [0.5]})), "names its ratings"),
        (lambda: jb.stack(jb.Bandit(jb.Gaussian(), x) for x in (MEANS, COSTS)), "different orders"),
        (
            lambda: jb.advise(jb.LinearProblem(ARMS[:2]), COSTS, COSTS, jb.Best(), delta=0.1),
            "different orders",
        ),
        (
            lambda: jb.sweep(
                jax.random.key(0),
                {"fixed": jb.FixedAllocation(COSTS)},
                {"named": jb.Bandit(jb.Gaussian(), MEANS)},
                horizon=10,
                runs=1,
            ),
            "different orders",
        ),
    ],
)
def test_labels_that_cannot_be_matched_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
