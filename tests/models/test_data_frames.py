"""Data frames and series are taken wherever arrays are."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits.numerics.pytrees import real_array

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
