"""The paired e-value, against worked numbers and against every order of a small table."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandits.numerics.special import paired

WINS_FIRST = np.repeat([1.0, -1.0, 0.0], [30, 10, 160])


@pytest.mark.parametrize(
    ("gains", "epsilon", "num_items", "expected"),
    [
        (WINS_FIRST, 0.01, None, 3.93139),
        (WINS_FIRST[::-1], 0.01, None, 3.93139),
        (WINS_FIRST, 0.01, 2000, 5.04501),
        (WINS_FIRST, 0.01, 400, 13.85157),
        (WINS_FIRST[::-1], 0.01, 400, 4.30579),
        (np.array([-1, -0.5, 0.25, 1, 0.75, 0]), 0.0, 10, -0.11276),
    ],
)
def test_worked_numbers(gains, epsilon, num_items, expected):
    assert paired.log_e_values(gains, epsilon, num_items)[-1] == pytest.approx(expected, abs=1e-5)


def test_traced_steps_of_several_pairs_match_the_whole_sequence():
    gains = np.stack([WINS_FIRST, WINS_FIRST[::-1]], 1).astype(np.float32)

    def step(carry, gain):
        logs, lead, count = carry
        logs += paired.log_factors(gain, paired.break_even(lead, count, 0.01, 400))
        return (logs, lead + gain, count + 1), None

    start = jnp.zeros((8, 2), jnp.float32), jnp.zeros(2, jnp.float32), jnp.zeros(2, jnp.int32)
    (logs, _, _), _ = jax.lax.scan(step, start, gains)
    np.testing.assert_allclose(paired.log_mixture(logs), [13.85157, 4.30579], atol=1e-4)


@pytest.mark.parametrize("table", [[1, 1, 1, -1, -1, -1, -0.71], [1, 0.9, 0.4, 0, -1, -1, -1]])
def test_over_all_orders_of_a_table_that_is_just_too_far_behind_the_mean_never_rises(table):
    orders = np.array(list(itertools.permutations(table)))
    epsilon = -orders[0].mean() - 1e-9
    means = np.exp(paired.log_e_values(orders, epsilon, len(table))).mean(0)
    np.testing.assert_allclose(means, 1, atol=1e-6)
    assert (np.diff(means, prepend=1) <= 1e-12).all()


def test_certainty_comes_when_the_rest_cannot_undo_the_lead():
    gains = np.ones(10)
    assert np.isinf(paired.log_e_values(gains, 0.0, 10)).argmax() == 4  # 5 wins, and 5 left
    assert np.isinf(paired.log_e_values(gains, 0.2, 10)).argmax() == 3  # 4 − 6 = −10 ε
    assert np.isfinite(paired.log_e_values(gains, 0.2, None)).all()


def test_a_hopeless_pair_keeps_positive_factors():
    logs = paired.log_factors(-1.0, paired.break_even(-900.0, 999, 0.0, 1000))
    np.testing.assert_allclose(np.exp(logs), 1 - paired.STAKES)


def test_the_level_shares_delta_among_the_pairs():
    assert paired.level(29, math.log(20)) == pytest.approx(math.log(580))
