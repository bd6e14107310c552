"""Optimisers that need more than slopes, on a loss whose least point is known."""

import numpy as np
import optax
import pytest

from jaxbandits.tuning.descent.loop import checked_optimizer
from jaxbandits.tuning.descent.perturbation import follow_slopes


def path_under(optimizer, steps=60):
    def estimate(step, point):
        loss = 0.01 + (point[0] - 2) ** 2
        return loss, 2 * (point - 2) / (loss + 1)

    return follow_slopes(estimate, {"x": 0.0}, checked_optimizer(optimizer, 0, steps), steps)[0][
        :, 0
    ]


@pytest.mark.parametrize("optimizer", [optax.polyak_sgd(0.3), optax.contrib.momo(0.3)])
def test_steps_that_read_the_loss_reach_its_least(optimizer):
    assert path_under(optimizer)[-1] == pytest.approx(2, abs=0.1)


def test_a_schedule_free_descent_ends_at_its_average():
    optimizer = optax.contrib.schedule_free_sgd(0.5)
    point = {"x": np.float64(0)}
    state = optimizer.init(point)
    for _ in range(5):
        miss = point["x"] - 2
        change, state = optimizer.update({"x": 2 * miss / (1.01 + miss**2)}, state, point)
        point = optax.apply_updates(point, change)
    average = optax.contrib.schedule_free_eval_params(state, point)["x"]
    chained = optax.chain(optax.identity(), optimizer)
    assert path_under(chained, 5)[-1] == pytest.approx(average) != point["x"]


def test_lookahead_is_refused_by_name():
    with pytest.raises(TypeError, match=r"cannot be optax\.lookahead"):
        path_under(optax.lookahead(optax.sgd(0.1), 5, 0.5))
