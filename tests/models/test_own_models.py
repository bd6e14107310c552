"""A user's model: its times against a global scan, its runs, and its refusals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from own_models import (
    Decay,
    Emax,
    Linear,
    Logistic,
    Peak,
    Saturation,
    Umbrella,
    closest_divergences,
    scanned_time,
    umbrella_cost,
)
from scipy import optimize
from tiers import all_but, long

import jaxbandits as jb
from jaxbandits.models.general.search import Objective
from jaxbandits.models.general.starts import starts_around

KEY, LEVEL = jax.random.key(0), jb.AboveLevel(0.45)
EMAX, THETA = Emax([0.0, 1, 2, 4, 8]), np.array([0.0, 1.0, 0.5])
TRIAL = jb.ModelBandit(EMAX, THETA)
ARMS = np.array([[1, 0], [0.2, 1], [0.6, -0.6]])
# The model, its goal, and the centre and spread of θ.
CURVES = {
    "Emax": (EMAX, LEVEL, THETA, 0.15),
    "peak": (Peak([0.0, 1, 2, 3, 4]), jb.Best(), [1.5, 1.8], 0.5),
    "saturation": (Saturation([0.5, 1, 2, 4, 8]), jb.AboveLevel(0.4), [1.0, -1.0], 0.4),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", all_but({"Emax"}, CURVES, long))
def test_times_are_those_of_a_global_scan(name):
    """For Emax, half of these have a closest point at infinity."""
    model, goal, centre, spread = CURVES[name]
    moves = np.random.default_rng(0).normal(size=(7, len(centre)))
    for theta in centre, *(centre + spread * moves):
        best = jb.optimal_allocation(jb.ModelBandit(model, theta), goal)
        assert best.converged and not best.certified, theta
        assert best.time == pytest.approx(scanned_time(model, theta, goal), rel=1e-4), theta
        means = np.asarray(model.means(np.asarray(theta)))
        costs = closest_divergences(model, means, np.asarray(best.weights), goal) @ best.weights
        assert 1 / costs.min() == pytest.approx(float(best.time), rel=1e-4), theta


def umbrella(start, step, peak, log_width):
    theta = np.array([1, start + step * peak, log_width + np.log(step)])
    return jb.ModelBandit(Umbrella(start + step * np.arange(6)), theta)


@pytest.mark.slow
def test_stray_searches_and_units_hide_no_alternative():
    """A grid misses a little, so it gives a time that is too low. The last is at a kink."""
    for *where, epsilon in [
        (0, 1, 2, -0.7, 0.1),
        (300, 1, 3.6067, 0.1582, 0.1),
        (300, 1, 1.41, 0.37, 0.1),
    ]:
        bandit = umbrella(*where)
        best = jax.device_get(jb.optimal_allocation(bandit, jb.Best(epsilon)))
        cost = umbrella_cost(bandit.model, bandit.theta, best.weights, best.answer, epsilon)
        assert best.converged and 1 - 1e-5 < best.time * cost < 1.01, where


@pytest.mark.slow
def test_no_search_claims_far_less_than_its_point_costs():
    model, theta = Umbrella(jnp.arange(6.0)), jnp.array([1, 3.5, 0.05])

    def claims(weights):
        row = jnp.array([[0, 0, 0, -1.0, 1, 0]])
        objective = Objective(model, model.means(theta), weights, row, jnp.array([-0.1]))
        found = objective.search(starts_around(model, theta, 32), rough=False)
        return found.lower, jax.vmap(objective.cost)(found.theta)

    weights = np.random.default_rng(0).dirichlet(np.full(6, 0.3), 100)
    claimed, costs = jax.lax.map(claims, jnp.asarray(weights))
    assert (claimed >= 0.9 * costs).all()


@pytest.mark.long
def test_runs_do_not_depend_on_units_or_else_are_refused():
    def stopping_times(start, step):
        options = {"delta": 0.05, "runs": 2, "tile_width": 2, "max_pulls": 1000}
        bandit = umbrella(start, step, 2, -0.3)
        runs = jb.identify(KEY, jb.Uniform(), bandit, jb.Best(0.1), **options)
        assert runs.correct.all() and runs.stopped.all()
        return runs.stopping_time

    np.testing.assert_allclose(stopping_times(0, 30), stopping_times(0, 1), rtol=0.1)
    np.testing.assert_allclose(stopping_times(0, 0.001), stopping_times(0, 1), rtol=0.1)
    with pytest.raises(ValueError, match="write θ in units that make it about 1"):
        stopping_times(10_000, 1)


def test_whole_numbers_are_real_unless_they_are_indices():
    @jb.pytree
    class Hill(jb.Model):
        doses: jax.Array
        order: int
        family = jb.Gaussian()

        def means(self, theta):
            return (self.doses**4 / (theta[0] ** 4 + self.doses**4))[self.order]

    with jax.enable_x64(False):
        means = jb.ModelBandit(Hill([100, 400], [1, 0]), [200]).means
    np.testing.assert_allclose(means, [16 / 17, 1 / 17], 1e-6)


@pytest.mark.long
def test_float32_gives_the_time_to_its_own_tolerance(float32):
    thetas = THETA + 0.15 * np.random.default_rng(0).normal(size=(8, 3))
    best = jb.optimal_allocation(jb.ModelBandit(EMAX, thetas), LEVEL)
    assert best.converged.all() and best.time.dtype == np.float32
    np.testing.assert_allclose(best.time, [scanned_time(EMAX, x, LEVEL) for x in thetas], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "built_in"), [(Linear, jb.LinearBandit), long(Logistic, jb.LogisticBandit)]
)
def test_a_model_that_the_library_has_gives_its_time(own, built_in):
    rng, goal = np.random.default_rng(1), jb.Best(0.1)
    for arms, theta in zip(rng.normal(size=(6, 5, 3)), rng.normal(size=(6, 3)), strict=True):
        found = jb.optimal_allocation(jb.ModelBandit(own(arms), theta), goal)
        exact = jb.optimal_allocation(built_in(arms, theta), goal)
        assert found.converged and exact.certified and found.answer == exact.answer
        assert found.time == pytest.approx(float(exact.time), rel=1e-6)


@pytest.mark.slow
def test_derivatives_in_theta_and_in_fields_match_differences_of_the_scan():
    def time(doses, theta):
        return jb.characteristic_time(jb.ModelBandit(Emax(doses), theta), LEVEL)

    slopes, step = jax.jit(jax.grad(time, (0, 1))), 2e-4
    along = np.array([0, 1, -0.5, 0.3, 2]), np.array([0.2, 0.5, -1])
    for theta in THETA, np.array([-0.3488, 0.9672, 0.3131]):  # the second is at a kink
        low, high = (
            scanned_time(Emax(EMAX.doses + x * along[0]), theta + x * along[1], LEVEL)
            for x in (-step, step)
        )
        found = sum(map(np.dot, slopes(EMAX.doses, theta), along))
        assert found == pytest.approx((high - low) / (2 * step), rel=5e-3)


@pytest.mark.slow
def test_a_run_stops_on_the_likelihood_that_a_scan_gives_up():
    bandit, goal = jb.ModelBandit(EMAX, [0.0, 2.0, 0.5]), jb.AboveLevel(0.4)
    trace = jb.replay(KEY, jb.Uniform(), bandit, goal, delta=0.05, max_pulls=2000, tile_width=2)
    assert trace.stopped and trace.correct
    shares = []
    for time in np.linspace(60, trace.stopping_time, 8).astype(int):
        pulls = np.bincount(trace.arms[:time]).astype(float)
        means = np.bincount(trace.arms[:time], trace.rewards[:time]) / pulls

        def residuals(theta, pulls=pulls, means=means):
            return np.sqrt(pulls) * (np.asarray(EMAX.means(theta)) - means) / 0.5

        fit = optimize.least_squares(residuals, bandit.theta)
        exact = (closest_divergences(EMAX, means, pulls, goal) @ pulls).min() - fit.cost
        shares.append(trace.evidence[time] / exact)
    # A search that is cut short must leave the evidence low, never high.
    assert np.median(shares) > 0.99 and max(shares) < 1 + 1e-4


DECAY, COUNTS = jb.ModelBandit(Decay([0.0, 1, 2]), [2.0, 0.7]), jb.AboveLevel(2.7)


@pytest.mark.long
@pytest.mark.parametrize("rule", [jb.TopTwo(), jb.TrackAndStop(), jb.FrankWolfe()])
def test_general_rules_approach_the_lower_bound_and_are_never_proven(rule):
    runs = jb.identify(KEY, rule, DECAY, COUNTS, delta=1e-30, runs=4, tile_width=4)
    level = jb.thresholds.Mixture()(runs.pulls[0], np.log(1e30), DECAY.problem, COUNTS)
    ratio = runs.stopping_time.mean() / (scanned_time(DECAY.model, DECAY.theta, COUNTS) * level)
    # Even pulls would take over twice the least.
    assert runs.correct.all() and not runs.proven and 0.8 < ratio < 1.3


@pytest.mark.long
def test_a_sweep_resumes_only_with_the_same_model(tmp_path):
    def sweep(bandit):
        options = {"delta": 0.05, "runs": 4, "tile_width": 4, "progress": False}
        rules, instances = {"even": jb.Uniform()}, {"decay": bandit}
        return jb.sweep(KEY, rules, instances, goal=COUNTS, store=tmp_path / "store", **options)

    data = sweep(DECAY)
    assert data.correct.all() and not data.proven.any()
    assert sweep(DECAY).equals(data) and jb.sweeps.load(tmp_path / "store").equals(data)
    with pytest.raises(ValueError, match=r"model.times\[2\] is 2 in the store but 3 here"):
        sweep(jb.ModelBandit(Decay([0.0, 1, 3]), DECAY.theta))


def model_of(means, family=None, **methods):
    members = {"means": lambda _, theta: means(theta), "family": family or jb.Gaussian(), **methods}
    return jb.pytree(type("Mine", (jb.Model,), members))()


def plane(theta):
    return ARMS @ theta


BROKEN = {
    "must be finite": model_of(lambda x: jnp.log(plane(x) - 1)),
    r"Mine.means\(theta\) must": model_of(lambda x: 2 * plane(x), jb.Bernoulli()),
    "finite first and second derivatives": model_of(lambda x: plane(x) + jnp.sqrt(x[0] - 1)),
    "no arm measures an entry of theta": model_of(lambda x: x[0] * jnp.arange(3)),
    "direction that no arm measures": model_of(
        lambda x: x.sum() * jnp.arange(3), values=lambda _, x: plane(x)
    ),
    "one row of floating-point numbers": model_of(lambda x: jnp.outer(x, x)),
    "theta is too short": model_of(lambda x: plane(x) + x[2]),
    "does not serve": model_of(plane, jb.Gaussian(known=False)),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_model_is_refused_with_the_cause(cause):
    with pytest.raises(ValueError, match=cause):
        jb.optimal_allocation(jb.ModelBandit(BROKEN[cause], [1.0, 0.5]), jb.Best())
    with pytest.raises(AssertionError, match=cause):
        jb.check_model(BROKEN[cause], [1.0, 0.5])


@pytest.mark.long
def test_a_traced_theta_that_breaks_the_model_gives_nan():
    def time(theta):
        return jb.characteristic_time(jb.ModelBandit(Linear(ARMS, jb.Poisson()), theta), jb.Best())

    sound, negative, unknown = jax.lax.map(time, jnp.array([[2, 0.5], [1, 2], [np.nan, 1]]))
    assert 0 < sound < np.inf and np.isnan([negative, unknown]).all()


def exact_estimate(self, means, weights, start):
    return jnp.linalg.solve(ARMS.T * weights @ ARMS, ARMS.T * weights @ means)


def exact_closest(self, means, weights, rows, bounds, start, past=1.0):
    theta, normal = exact_estimate(self, means, weights, start), rows[0] @ ARMS
    way = jnp.linalg.solve(ARMS.T * weights @ ARMS, normal)
    return theta - past * way * jnp.maximum(normal @ theta - bounds[0], 0) / (normal @ way + 1e-300)


def exact_model(**changes):
    return model_of(plane, **{"estimate": exact_estimate, "closest": exact_closest} | changes)


@pytest.mark.slow
def test_check_model_tests_what_is_overridden():
    jb.check_model(exact_model(), [1.0, 0.5])
    for cause, change in {
        "estimate must recover": {"estimate": lambda *given: exact_estimate(*given) + 0.1},
        "meets its rows$": {"closest": lambda *given: exact_closest(*given, past=0.9)},
        "the least cost": {"closest": lambda *given: exact_closest(*given, past=9.0)},
    }.items():
        with pytest.raises(AssertionError, match=cause):
            jb.check_model(exact_model(**change), [1.0, 0.5])


@pytest.mark.long
def test_exact_steps_are_used_but_certify_nothing():
    exact = jb.characteristic_time(jb.LinearBandit(ARMS, [1.0, 0.5]), jb.Best())
    found = jb.optimal_allocation(jb.ModelBandit(exact_model(), [1.0, 0.5]), jb.Best())
    assert (
        found.converged and not found.certified and found.time == pytest.approx(float(exact), 1e-6)
    )
    short = exact_model(closest=lambda *given: exact_closest(*given, past=0.9))
    assert np.isnan(jb.characteristic_time(jb.ModelBandit(short, [1.0, 0.5]), jb.Best()))


@pytest.mark.parametrize("rule", [jb.TopTwo(), jb.TrackAndStop(), jb.FrankWolfe()])
@pytest.mark.slow
def test_general_rules_trace(rule):
    def one_pull():
        arm, state = rule.select(rule.init(DECAY.problem, COUNTS), KEY)
        return rule.update(state, arm, 1.0).estimate

    assert jax.eval_shape(one_pull).shape == (2,)


@pytest.mark.parametrize(
    "rule", [jb.LeBAI(), jb.KLLUCB(), jb.LinGapE(), jb.SuccessiveRejects()], ids=lambda x: x.name
)
def test_rules_that_cannot_serve_refuse_by_name(rule):
    with pytest.raises(ValueError, match=f"{rule.name} runs only on a"):
        rule.require_support(TRIAL.problem, jb.Best(0.1))


def test_advice_and_e_values_refuse():
    with pytest.raises(ValueError, match="advice does not serve"):
        jb.plan(TRIAL, LEVEL, delta=0.05, batch=10, deadline=100)
    with pytest.raises(ValueError, match="EValue has no closed form"):
        jb.identify(KEY, jb.TopTwo(), TRIAL, LEVEL, delta=0.05, threshold=jb.thresholds.EValue())
