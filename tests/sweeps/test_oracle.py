import dataclasses
import math

import jax
import numpy as np
import pytest
import xarray
from scipy import optimize
from small_sweeps import THREE, chunks, identification, regret

import jaxbandits as jb
from jaxbandits.sweeps.planning import oracle

pytestmark = pytest.mark.shares("small sweeps")

MEANS = np.array([[1.0, 0.0, 0.6], [0.0, 0.5, 0.0], [0.7, -1.0, 1.0]])
STACK = jb.Bandit(jb.Gaussian(), MEANS)
# No run reaches this threshold, so each makes 500 pulls.
ENDLESS = {"threshold": jb.thresholds.LogLog(1e6), "max_pulls": 500, "runs": 3}


def shares(rule, **changes):
    data = identification(algorithms={"it": rule}, **{"instances": STACK} | ENDLESS | changes)
    return data.pulls.isel(algorithm=0, delta=0) / 500


def optimal_weights(means, epsilon):
    """With the best arm's weight at 1, equal costs fix the others, whose squares sum to 1."""
    costs = (np.delete(means.max() - means, means.argmax()) + epsilon) ** 2

    def others(cost):
        return cost / (costs - cost)

    cost = optimize.brentq(lambda x: (others(x) ** 2).sum() - 1, 0, costs.min() * 0.999)
    weights = np.insert(others(cost), means.argmax(), 1)
    return weights / weights.sum()


def test_the_oracle_plays_the_weights_of_each_instance_and_goal():
    found = shares(jb.sweeps.Oracle(), grid={"epsilon": [0.0, 2.0]})
    expected = np.array([[optimal_weights(means, x) for x in (0, 2)] for means in MEANS])
    assert np.ptp(expected, axis=1).max() > 0.1
    assert abs(found - expected[:, :, None]).max() < 3 / 500


def test_a_rule_with_rows_plays_its_row_of_one_stack():
    rows = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1], [0.1, 0.8, 0.1]])
    found = shares(jb.FixedAllocation(rows), grid={"epsilon": [0.0]})
    assert abs(found - rows[:, None, None]).max() < 3 / 500
    with pytest.raises(ValueError, match="must be one stack"):
        shares(jb.FixedAllocation(rows), instances={"a": STACK, "b": STACK})
    with pytest.raises(ValueError, match="rows for 3 instances; the bandit is a stack of 2"):
        shares(jb.FixedAllocation(rows), instances=STACK[:2])


@pytest.mark.slow
def test_stored_runs_of_the_oracle_are_those_of_its_weights_and_resume(tmp_path):
    # No two weights are equal, or the last bit of a solve would choose between their arms.
    stack = jb.Bandit(jb.Gaussian(), MEANS - [0, 0, 0.1])
    given = {"algorithms": {"oracle": jb.sweeps.Oracle()}, "store": tmp_path}
    first, before = identification(instances=stack[:2], **given), chunks(tmp_path)
    data = identification(instances=stack, **given)
    assert set(before) < set(chunks(tmp_path)) and data.proven.all()
    xarray.testing.assert_equal(data.isel(instance=[0, 1]), first)
    xarray.testing.assert_equal(data, identification(instances=stack, **given | {"store": None}))
    rule = jb.FixedAllocation(jb.optimal_allocation(stack, jb.Best()).weights)
    options = {"delta": [0.3, 0.01], "runs": 40, "tile_width": 8}
    runs = jb.identify(jax.random.key(0), rule, stack, jb.Best(), **options)
    np.testing.assert_array_equal(data.stopping_time[0].transpose(..., "delta"), runs.stopping_time)


def test_weights_that_are_not_certified_give_a_warning(monkeypatch):
    def unsure(stack, goal):
        best = jb.optimal_allocation(stack, goal)
        return dataclasses.replace(best, converged=stack.means[:, 1] != 0.5)

    monkeypatch.setattr(oracle, "optimal_allocation", unsure)
    with pytest.warns(UserWarning, match=r"not be optimal on 1 instance.* on '1'"):
        found = shares(jb.sweeps.Oracle(), grid={"epsilon": [0.0]})
    assert found.values[1, 0, 0, 1] == pytest.approx(math.sqrt(2) - 1, abs=3 / 500)


def test_the_oracle_needs_a_sweep_with_a_goal():
    with pytest.raises(ValueError, match=r"only jb\.sweep"):
        jb.identify(jax.random.key(0), jb.sweeps.Oracle(), THREE, jb.Best(), delta=0.1)
    with pytest.raises(ValueError, match="needs a goal"):
        regret(algorithms={"oracle": jb.sweeps.Oracle()})
