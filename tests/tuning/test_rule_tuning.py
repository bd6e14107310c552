"""Tuning sampling rules: each gradient against finite differences, and each fit on fresh runs."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats
from tiers import long

import jaxbandits as jb
from jaxbandits.rules.randomized import drawn_arm
from jaxbandits.tuning import RandomizedRule, tune_rule
from jaxbandits.tuning.sampling import _aim
from jaxbandits.tuning.trials.rule_trials import RuleTrials
from jaxbandits.tuning.trials.scores import scored_gradients

KEY, FRESH, GOAL = jax.random.key(0), jax.random.key(1), jb.Best(0.3)
# One instance takes about five times as long as the other, and the arms' costs differ.
MANY = jb.Bandit(jb.Gaussian(), [[0.4, 0.0, -1.0], [1.5, 0.0, -0.5]], costs=[1.0, 2.0, 1.0])
PAIR = jb.Bandit(jb.Gaussian(), [0.8, 0.0])
STOP = {"delta": 0.1, "threshold": jb.thresholds.LogLog()}

pytestmark = pytest.mark.usefixtures("float32")


@jb.pytree
class Soft(RandomizedRule):
    leans: tuple = (0.0, 0.0, 1.0)
    greed: float = 0.1

    def logits(self, state):
        return jnp.array(self.leans) + self.greed * state.means - 0.5 * jnp.log1p(state.counts)


@jb.pytree
class Coin(RandomizedRule):
    """After one pull of each of two arms, it tosses a coin."""

    lean: float = 1.5

    def logits(self, state):
        opening = jnp.where(state.pulls == 0, 0, -jnp.inf)
        return jnp.where(state.time < 2, opening, jnp.array([self.lean, 0]))


def coin_error(lean):
    """With a budget of 20, on `PAIR`."""
    heads = np.arange(19)
    chances = stats.binom.pmf(heads, 18, special.expit(lean))
    return chances @ special.ndtr(-0.8 / np.sqrt(1 / (heads + 1) + 1 / (19 - heads)))


def gradients(rule, instances=MANY, **options):
    """What the optimiser is handed at each step, (step, entry), while the rule stays as it is."""
    seen = []

    def update(slopes, state, parameters=None):
        jax.debug.callback(seen.append, jnp.hstack(jax.tree.leaves(slopes)))
        return jax.tree.map(jnp.zeros_like, slopes), state

    still = optax.GradientTransformation(lambda _: (), update)
    tune_rule(KEY, rule, instances, GOAL, optimizer=still, **options)
    jax.effects_barrier()
    return np.array(seen)


def spending(rule, runs, max_pulls=10_000):
    found = jb.identify(FRESH, rule, MANY, GOAL, runs=runs, max_pulls=max_pulls, **STOP)
    return np.asarray(found.pulls) @ MANY.costs


def difference(low, high, width, *, relative=False):
    """The slope of the log of the mean, or of each instance's, and its error, from paired runs."""
    slopes = (high - low) / width / ((low + high).mean(1 if relative else None, keepdims=True) / 2)
    return slopes.mean(), np.sqrt(slopes.var(1).mean() / slopes.size)


def assert_agree(estimates, expected, error):
    """Within four standard errors, which must themselves be under 30% of the slope."""
    error = np.hypot(stats.sem(estimates), error)
    print(f"{estimates.mean():.4f} against {expected:.4f}, with a standard error of {error:.4f}")
    assert abs(estimates.mean() - expected) < 4 * error < 0.3 * abs(expected)


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize(
    ("relative", "max_pulls"),
    [(False, 10_000), (False, 40), long(True, 10_000)],
)
@pytest.mark.filterwarnings("ignore:.*were cut off")
@pytest.mark.in_ci(1)
def test_scores_agree_with_finite_differences(relative, max_pulls):
    found = gradients(Soft(), relative=relative, max_pulls=max_pulls, runs=4096, **STOP)
    for column, rule_at in [(0, lambda x: Soft(greed=0.1 + x)), (3, lambda x: Soft((0, 0, 1 + x)))]:
        low, high = (spending(rule_at(x), 40_000, max_pulls) for x in (-0.1, 0.1))
        assert_agree(found[:, column], *difference(low, high, 0.2, relative=relative))


@pytest.mark.slow
@pytest.mark.as_users
def test_scores_at_a_budget_agree_with_the_exact_slope():
    exact = np.log(coin_error(1.501) / coin_error(1.499)) / 0.002
    assert_agree(gradients(Coin(), PAIR, budget=20, runs=16_384)[:, 0], exact, 0)


@pytest.mark.as_users
@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*were cut off")
def test_perturbations_agree_with_finite_differences():
    found = gradients(jb.TopTwo(share=0.1), spread=0.2, steps=400, runs=128, max_pulls=600, **STOP)
    # A central difference this wide has the same third-order term as the normal smoothing.
    step = 0.2 * 3**0.5
    low, high = (spending(jb.TopTwo(share=0.1 * np.exp(x)), 10_000, 600) for x in (-step, step))
    assert_agree(found[:, 0], *difference(low, high, 2 * step))


@pytest.mark.as_users
@pytest.mark.long
def test_perturbations_at_a_budget_agree_with_finite_differences():
    bandit, step = jb.Bandit(jb.Gaussian(), [[0.8, 0.0, 0.0, -0.5]]), 0.2 * 3**0.5
    found = gradients(jb.UCBE(1.0), bandit, budget=40, spread=0.2, steps=400, runs=1024)
    low, high = (
        1.0
        - jb.explore(FRESH, jb.UCBE(c), bandit, GOAL, budget=40, runs=200_000, times=[40]).correct[
            ..., 0
        ]
        for c in np.exp([-step, step])
    )
    assert_agree(found[:, 0], *difference(np.asarray(low), np.asarray(high), 2 * step))


@pytest.mark.slow
@pytest.mark.as_users
def test_the_baseline_removes_most_of_the_variance():
    """Beside each instance's mean loss as the baseline."""
    arena = RuleTrials(
        KEY, Soft(), MANY, _aim(GOAL, 0.1, None, STOP["threshold"], None, False), 4096, None
    )
    arena.score(("leans", "greed"))
    (found,) = arena.measured(KEY, [Soft()])
    centred = found.loss - found.loss.mean((1, 2), keepdims=True)
    plain = (centred[..., None] * found.scores[..., 0, :]).mean(2)
    ratios = scored_gradients(found).var(1).sum(0) / plain.var(1).sum(0)
    print(ratios)
    assert (ratios < 0.5).all()


@pytest.mark.slow
@pytest.mark.as_users
def test_a_fit_reports_what_identify_finds():
    fit = tune_rule(KEY, Soft(), MANY, GOAL, optimizer=optax.adam(0.1), steps=20, runs=4096, **STOP)
    for rule, reported in [(Soft(), fit.initial_loss), (fit.rule, fit.loss)]:
        spent = spending(rule, 20_000)
        # The fit's 32,768 runs have 4,096 independent lucks.
        assert abs(spent.mean() - reported) < 4 * np.sqrt(
            spent.var(1).mean() * (1 / 4096 + 1 / 40_000)
        )
    assert fit.loss < 0.85 * fit.initial_loss
    chex.assert_shape(fit.history, (20,))
    assert fit.cut_off == 0 < fit.error_rate < 0.1
    assert isinstance(fit.rule.greed, float) and len(fit.rule.leans) == 3


@pytest.mark.slow
@pytest.mark.as_users
def test_a_fit_at_a_budget_finds_the_fair_coin():
    fit = tune_rule(KEY, Coin(), PAIR, GOAL, budget=20, optimizer=optax.sgd(0.3), runs=16_384)
    assert coin_error(fit.rule.lean) < 1.01 * coin_error(0)
    saved = coin_error(1.5) - coin_error(fit.rule.lean)
    assert abs(fit.initial_loss - fit.loss - saved) < 4 * fit.standard_error < 0.2 * saved
    assert fit.error_rate == fit.loss


@pytest.mark.slow
@pytest.mark.as_users
def test_a_line_search_works():
    fit = tune_rule(
        KEY, Coin(), PAIR, GOAL, budget=20, optimizer=optax.lbfgs(), steps=2, runs=16_384
    )
    assert coin_error(fit.rule.lean) < 0.9 * coin_error(1.5)


@jb.pytree
class Bounded(jb.SamplingRule):
    """Gives the first arm a share, whose best value, a half, it does not allow."""

    share: float
    most: float = 0.3

    def check(self, problem, goal):
        if not self.share < self.most:
            raise ValueError("share is too high")

    def select(self, state, key):
        return (state.counts[0] >= self.share * state.round).astype(jnp.int32), state


@pytest.mark.slow
def test_constants_stay_where_the_rule_allows():
    options = {"budget": 20, "learn": "share", "optimizer": optax.adam(0.5), "steps": 15}
    rule = tune_rule(KEY, Bounded(0.1), PAIR, GOAL, **options).rule
    assert 0.25 < rule.share < rule.most == 0.3


@pytest.mark.slow
@pytest.mark.as_users
def test_a_function_gives_new_instances_at_each_step_and_for_the_comparison():
    keys = set()

    def draw(key):
        keys.add(jax.random.key_data(key).tobytes())
        return jb.Bandit(jb.Gaussian(), jnp.array([0.8, 0]) + jax.random.normal(key, (64, 1)))

    fit = tune_rule(KEY, Coin(), draw, GOAL, budget=20, steps=3, runs=16_384)
    assert len(keys) == 3 + 8
    saved = coin_error(1.5) - coin_error(fit.rule.lean)
    assert abs(fit.initial_loss - fit.loss - saved) < 4 * fit.standard_error < 0.01


@pytest.mark.as_users
@pytest.mark.long
def test_an_array_of_constants_in_a_strategy_on_a_dict():
    """Neyman's allocation is in proportion to the deviations, here 1 to 3."""
    family = jb.Gaussian([0.5, 1.5])
    named = {"near": jb.Bandit(family, [0.5, 0]), "far": jb.Bandit(family, [1.0, 0])}
    strategy = jb.Strategy(jb.FixedAllocation([3, 1]), threshold=STOP["threshold"])
    with pytest.raises(ValueError, match="no field that holds floats"):
        tune_rule(KEY, strategy, named, GOAL, delta=0.1)
    strategy = dataclasses.replace(strategy, sampling=jb.FixedAllocation([3.0, 1.0]))
    fit = tune_rule(KEY, strategy, named, GOAL, delta=0.1, relative=True, spread=0.25)
    weights = fit.rule.sampling.weights
    assert fit.rule.threshold is strategy.threshold and 0.15 < weights[0] / weights.sum() < 0.35


@pytest.mark.as_users
@pytest.mark.long
def test_lebai_learns_a_smaller_bonus():
    def draw(key, instances=64):
        return jb.instances.random_linear(key, instances=instances, num_arms=8, dimension=3)

    fit = tune_rule(KEY, jb.LeBAI(), draw, GOAL, **STOP)
    assert fit.rule.bonus_scale < 0.2

    # The fit's own 512 instances are too few to tell its saving from 5%.
    fresh = draw(jax.random.key(2), 8192)
    before, after = (
        np.asarray(jb.identify(FRESH, rule, fresh, GOAL, runs=16, **STOP).stopping_time).mean(1)
        for rule in (jb.LeBAI(), fit.rule)
    )
    saving, error = np.mean(before - after), stats.sem(before - after)
    print(fit.rule, f"saves {saving / before.mean():.1%} +- {error / before.mean():.1%}")
    assert after.mean() + 4 * error < 0.95 * before.mean()
    assert abs(fit.initial_loss - fit.loss - saving) < 4 * np.hypot(fit.standard_error, error)


@pytest.mark.slow
@pytest.mark.as_users
def test_runs_that_are_cut_off_are_reported():
    options = {"steps": 1, "runs": 4096, **STOP}
    with pytest.warns(UserWarning, match="runs of the tuned rule were cut off"):
        fit = tune_rule(KEY, Soft(), MANY, GOAL, max_pulls=40, **options)
    assert 0.2 < fit.cut_off < 0.9
    with pytest.raises(ValueError, match="every run of a step was cut off"):
        tune_rule(KEY, Soft(), MANY, GOAL, max_pulls=2, **options)


@pytest.mark.slow
def test_a_randomized_rule_pulls_with_its_chances_and_passes_the_checks():
    jb.check_rule(Soft(), MANY[0], GOAL, pulls=5)
    found = jb.explore(KEY, Coin(), PAIR, GOAL, budget=20, runs=20_000, times=[20])
    heads = np.asarray(found.pulls[:, 0]) - 1
    counts = np.bincount(heads.clip(9), minlength=19)[9:]
    chances = np.diff(stats.binom.cdf(np.arange(9, 19), 18, special.expit(1.5)), prepend=0)
    assert stats.chisquare(counts, 20_000 * chances).pvalue > 0.001


@pytest.mark.slow
def test_a_randomized_rule_can_be_swept(tmp_path):
    rules = {"given": Soft(), "greedy": Soft(leans=(0.0, 0.0, -1.0))}
    data = jb.sweep(KEY, rules, MANY, goal=GOAL, runs=500, store=tmp_path / "store", **STOP)
    given, greedy = (data.stopping_time.sel(algorithm=name).mean() for name in rules)
    assert greedy < 0.8 * given


@pytest.mark.parametrize("logits", [[np.nan, 0], [np.inf, 0], [-np.inf, -np.inf]])
def test_logits_that_give_no_chances_give_no_arm(logits):
    assert drawn_arm(jnp.array(logits), KEY) == -1


@jb.pytree
class Remembers(Coin):
    def start(self, state):
        return jnp.zeros((), state.dtype)

    def observe(self, state, arm, reward):
        return self.lean * reward


@jb.pytree
class Selects(Coin):
    def select(self, state, key):
        return jnp.int32(0), state


@jb.pytree
class Short(Coin):
    def logits(self, state):
        return jnp.array([self.lean])


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (Coin(), {}, "give either delta"),
        (Coin(), {"delta": 0.1, "budget": 9}, "give either delta"),
        (Coin(), {"delta": [0.1, 0.2]}, "delta must be"),
        (Coin(), {"budget": 9, "relative": True}, "go with delta"),
        (Coin(), {"budget": 0}, "budget must be"),
        (Coin(), {"budget": 9, "learn": "tilt"}, r"constants of Coin are \['lean'\]"),
        (Coin(np.nan), {"budget": 9}, "lean must be finite"),
        (jb.Uniform(), {"budget": 9}, "nothing to learn"),
        (jb.TopTwo(), {"delta": 0.1, "learn": "share"}, "share must hold floats to start from"),
        (jb.UCBE(0), {"budget": 9}, "exploration, which is learned on a log scale, must be"),
        (Remembers(), {"budget": 9}, r"reads one of \['lean'\] in start, observe"),
        (Selects(), {"budget": 9}, "must leave select to RandomizedRule"),
        (Short(), {"budget": 9}, "one number for each of the 2 arms"),
    ],
)
def test_bad_input_is_refused(rule, options, message):
    with pytest.raises(ValueError, match=message):
        tune_rule(KEY, rule, PAIR, GOAL, **options)
