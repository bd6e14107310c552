"""Tuning a regret policy, on one whose regret has a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

import jaxbandits as jb
from jaxbandits.tuning import tune_policy

KEY, HORIZON, GAPS = jax.random.key(0), 200, np.array([0.5, 1.0])
MANY = jb.Bandit(jb.Gaussian(), np.multiply.outer(GAPS, [1.0, 0.0]))


@jb.pytree
class ExploreThenCommit(jb.SamplingRule):
    rounds: float = 1.0

    def select(self, state, key):
        exploring = state.pulls.min() < self.rounds
        committed = jnp.where(state.pulls[0] == state.pulls[1], state.means, state.counts).argmax()
        return jnp.where(exploring, state.pulls.argmin(), committed), state


def exact_regret(rounds):
    n = np.ceil(np.asarray(rounds))[..., None]
    return (GAPS * (n + (HORIZON - 2 * n) * special.ndtr(-GAPS * np.sqrt(n / 2)))).mean(-1)


@pytest.mark.slow
@pytest.mark.as_users
def test_a_grid_finds_the_best_point():
    grid = {"rounds": [1, 4, 14, 60]}
    fit = tune_policy(KEY, ExploreThenCommit(), MANY, horizon=HORIZON, grid=grid, runs=2000)
    expected = exact_regret(grid["rounds"])
    assert fit.policy.rounds == grid["rounds"][expected.argmin()] == 14
    assert abs(fit.regret - expected.min()) < 4 * fit.standard_error < 0.15 * fit.regret
    assert fit.regret != fit.tried_regret.min()
    # A run's regret lies between 0 and the horizon, which bounds its deviation.
    assert (abs(fit.tried_regret - expected) < 4 * HORIZON / 2 / 4000**0.5).all()


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize("start", [1.5, 70.0])
def test_the_gradient_finds_the_best_constant(start):
    options = {"horizon": HORIZON, "learn": "rounds", "steps": 20, "runs": 2000}
    fit = tune_policy(KEY, ExploreThenCommit(start), MANY, **options)
    assert exact_regret(fit.policy.rounds) < 1.05 * exact_regret(np.arange(1, 100)).min()
    assert fit.tried["rounds"][0] == pytest.approx(start)


@pytest.mark.as_users
@pytest.mark.long
def test_the_gradient_agrees_with_the_grid_for_ucb(float32):
    many = {"few": jb.instances.random_bernoulli(KEY, instances=8, num_arms=3)}
    tune = lambda **how: tune_policy(KEY, jb.UCB1(), many, horizon=500, **how)  # noqa: E731
    grid = tune(grid={"alpha": np.geomspace(0.05, 4, 12)})
    learned = tune(learn=["alpha"], optimizer=optax.sgd(1.0), steps=25)
    assert abs(learned.regret - grid.regret) < 4 * grid.standard_error * 2**0.5
    assert learned.regret < grid.tried_regret[-1] / 2


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (jb.UCB1(), {}, "give either grid"),
        (jb.UCB1(), {"grid": {"beta": [1]}}, r"constants of UCB1 are \['alpha'\]"),
        (jb.UCB1(), {"grid": {"alpha": [1, -1]}}, "alpha must be finite and at least 0"),
        (jb.UCB1(), {"grid": {"alpha": []}}, "must be a list of numbers"),
        (jb.KLUCB(), {"learn": "c"}, "c, which is learned on a log scale, must be"),
    ],
)
def test_bad_input_is_refused(policy, options, message):
    with pytest.raises(ValueError, match=message):
        tune_policy(KEY, policy, MANY, horizon=10, **options)
