"""Tuning sampling rules: each gradient against finite differences, and each fit on fresh runs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

import jaxbandits as jb
from jaxbandits.tuning import RandomizedRule, tune_rule

KEY, FRESH, GOAL = jax.random.key(0), jax.random.key(1), jb.Best(0.3)
# One instance takes about five times as long as the other, and the arms' costs differ.
MANY = jb.Bandit(jb.Gaussian(), [[0.4, 0.0, -1.0], [1.5, 0.0, -0.5]], costs=[1.0, 2.0, 1.0])
STOP = {"delta": 0.1, "threshold": jb.thresholds.LogLog()}

pytestmark = pytest.mark.usefixtures("float32")


@jb.pytree
class Soft(RandomizedRule):
    leans: tuple = (0.0, 0.0, 1.0)
    greed: float = 0.1

    def logits(self, state):
        return jnp.array(self.leans) + self.greed * state.means - 0.5 * jnp.log1p(state.counts)


def gradients(rule, instances=MANY, **options):
    """What the optimiser is handed at each step, (step, entry), while the rule stays as it is."""
    seen = []

    def update(slopes, state, parameters=None):
        jax.debug.callback(seen.append, jnp.hstack(jax.tree.leaves(slopes)))
        return jax.tree.map(jnp.zeros_like, slopes), state

    still = optax.GradientTransformation(lambda _: (), update)
    fit = tune_rule(KEY, rule, instances, GOAL, optimizer=still, **options)
    jax.effects_barrier()
    assert fit.loss == pytest.approx(fit.initial_loss, rel=1e-3)
    return np.array(seen)


def spending(rule, runs, **options):
    return np.asarray(jb.identify(FRESH, rule, MANY, GOAL, runs=runs, **STOP, **options).pulls) @ [1, 2, 1]


def difference(low, high, width, *, relative=False):
    """The slope of the log of the mean, or of the mean log, and its error, from paired runs."""
    means = (low + high).mean(1 if relative else None, keepdims=True) / 2
    slopes = (high - low) / width / means
    return slopes.mean(), np.sqrt(slopes.var(1).mean() / slopes.size)


def assert_agree(estimates, expected, error, *, within):
    error = np.hypot(stats.sem(estimates), error)
    print(f"{estimates.mean():.4f} against {expected:.4f}, with a standard error of {error:.4f}")
    assert abs(estimates.mean() - expected) < 4 * error < within * abs(expected)


@pytest.mark.parametrize(
    ("relative", "max_pulls"), [(False, 10_000), (True, 10_000), (False, 45)], ids=str
)
@pytest.mark.filterwarnings("ignore:.*were cut off")
def test_scores_agree_with_finite_differences(relative, max_pulls):
    options = {"relative": relative, "max_pulls": max_pulls, "steps": 30, "runs": 4000}
    found = gradients(Soft(), **STOP, **options)
    for column, rule_at in [(0, lambda x: Soft(greed=0.1 + x)), (3, lambda x: Soft((0, 0, 1 + x)))]:
        low, high = (spending(rule_at(x), 20_000, max_pulls=max_pulls) for x in (-0.05, 0.05))
        assert_agree(found[:, column], *difference(low, high, 0.1, relative=relative), within=0.3)
