"""`EValue` against its formulas, the supermartingales that it lies below, and hostile samplers."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import own_problems as own
import pytest
from scipy import special, stats
from tiers import long

import jaxbandits as jb
from jaxbandits.cli.main import main
from jaxbandits.thresholds import EValue

KEY, HARD = jax.random.key(0), jb.instances.hard()
SIZES = np.array([3, 30, 300, 3000, 30000.0])


def decide(problem, goal, pulls, means, threshold=None):
    """The decision after these pulls, or a stack of them."""
    strategy = jb.Strategy(jb.Uniform(), threshold=threshold or EValue(), recommend="greedy")
    first = strategy.init(problem, goal)

    def one(pulls, means):
        state = first.replace(pulls=pulls, totals=pulls * means, time=pulls.sum())
        return strategy.decide(state, delta=0.05)

    pulls, means = np.int32(pulls), np.float64(means)
    return jax.jit(jax.vmap(one))(pulls, means) if pulls.ndim == 2 else one(pulls, means)


def blended(log_e, pulls, means, closest):
    """With the Krichevsky-Trofimov term."""
    pulls, means = np.array(pulls), np.array(means)
    glr = pulls @ (special.rel_entr(means, closest) + special.rel_entr(1 - means, 1 - closest))
    return np.log(0.85 * np.exp(log_e) + 0.15 * np.exp(glr) / np.prod(2 * np.sqrt(pulls)))


@pytest.mark.parametrize(
    ("family", "pulls", "means", "epsilon", "expected"),
    [
        (jb.Gaussian(), [200, 100], [1, 0.75], 0.2, 4.04059),
        (jb.Poisson(), [400, 200], [2, 1.6], 0, 3.18649),
        (jb.Poisson(), [10, 5], [30, 0], 0, 106.46758),
        (jb.Exponential(), [400, 200], [2, 1.5], 0, 2.80059),
        (jb.Bernoulli(), [30, 20], [0.9, 0.1], 0, 11.31843),
        (
            jb.Bernoulli(),
            [20000, 10000],
            [0.05, 0.04],
            0,
            blended(4.87478, [20000, 10000], [0.05, 0.04], 0.14 / 3),
        ),
    ],
)
def test_check_values_of_a_swap(family, pulls, means, epsilon, expected):
    found = decide(jb.Problem(family, 2), jb.Best(epsilon), pulls, means, EValue(share=2 / 3))
    assert found.evidence == pytest.approx(expected, abs=1e-5)
    assert found.threshold == pytest.approx(np.log(20))


def test_check_values_of_a_row():
    found = decide(jb.Problem(jb.Bernoulli(), 1), own.Above(0.22), [500], [0.3])
    # Each of these goals has two answers, which share a third of δ.
    expected = blended(6.10066, [500], [0.3], 0.22)
    assert found.evidence == pytest.approx(expected - np.log(6), abs=1e-5)
    found = decide(
        jb.Problem(jb.Gaussian(), 3), own.FirstBeatsAverage(), [200, 100, 100], [0.4, 0, 0]
    )
    assert found.evidence == pytest.approx(4.36124 - np.log(6), abs=1e-5)
    assert found.threshold == pytest.approx(np.log(20))


@pytest.mark.parametrize("mean", [0.9, 0.1])
def test_against_a_level_it_is_the_normal_mixture_that_leans_toward_the_answer(mean):
    pulls, level, epsilon = np.array([200, 900]), 0.5, 0.05
    found = decide(jb.Problem(jb.Gaussian(), 2), jb.AboveLevel(level, epsilon), pulls, [mean, 9])
    # Each component's τ is normal, with precision n and a centre two deviations toward the answer.
    score = pulls[0] * (abs(mean - level) + epsilon) + 2 * SIZES**0.5
    logs = score**2 / (2 * (pulls[0] + SIZES)) - 2 - np.log1p(pulls[0] / SIZES) / 2
    assert found.answer.tolist() == [mean > level, True]
    assert found.evidence == pytest.approx(special.logsumexp(logs, b=0.2))
    assert found.threshold == pytest.approx(np.log(2 * 20))


def test_check_values_on_a_linear_bandit():
    # These pulls give V = [[60, 10], [10, 200]], and the answers y = (0.05, −0.3) and g = 0.1.
    arms, pulls = np.array([[1, 0], [0, 1], [1, 1.0]]), np.array([50, 190, 10])
    problem, rule = jb.LinearProblem(arms, [[0.05, -0.3], [0, 0]]), EValue(metric=np.eye(2))
    found = decide(problem, jb.Best(), pulls, arms @ [2, 0], rule)
    assert found.evidence == pytest.approx(5.22648, abs=1e-5)
    assert rule(pulls, np.log(100), problem, jb.Best()) == pytest.approx(10.33815, abs=1e-5)
    assert rule(np.array([5, 0, 0]), np.log(100), problem, jb.Best()) == np.inf


@pytest.mark.parametrize("goal", [jb.Best(0.1), own.PlainBest(0.1)], ids=["closed form", "general"])
def test_the_linear_rule_is_its_formula_and_lies_below_its_martingale(goal):
    rng = np.random.default_rng(0)
    arms = rng.normal(size=(6, 3)) @ rng.normal(size=(3, 4)) * [1, 100, 0.01, 1]
    pulls, means = rng.integers(1, 300, (20, 6)), 3 * rng.normal(size=(20, 6))
    found = decide(jb.LinearProblem(arms, noise_std=2.0), goal, pulls, means)
    rows = np.linalg.svd(arms, full_matrices=False)[0][:, :3] / 2
    metric = rows.T @ rows / 6
    for counts, rewards, answer, evidence in zip(
        pulls, means, found.answer, found.evidence, strict=True
    ):
        gram = rows.T * counts @ rows
        estimate = np.linalg.solve(gram, rows.T @ (counts * rewards) / 2)
        volumes = [
            np.linalg.slogdet(np.eye(3) + gram @ np.linalg.inv(n * metric))[1] / 2 for n in SIZES
        ]
        logs = []
        for y in 2 * np.delete(rows[answer] - rows, answer, 0):
            h, margin = np.linalg.solve(gram, y), y @ estimate + 0.1
            exponents = margin**2 / (2 * (y @ h + SIZES * (h @ metric @ h))) - volumes
            logs.append(special.logsumexp(exponents, b=0.2))
            # At any θ where the rival wins, the martingale is at least that.
            error = estimate - (theta := rng.normal(size=3))
            score = gram @ (error + h / (y @ h) * max(y @ theta + 0.1, 0))
            martingale = [score @ np.linalg.solve(gram + n * metric, score) / 2 for n in SIZES]
            assert logs[-1] <= special.logsumexp(np.subtract(martingale, volumes), b=0.2) + 1e-9
        assert evidence == pytest.approx(max(min(logs), 0), rel=1e-6, abs=1e-9)
    assert np.mean(found.evidence > 0) > 0.5


def exponent(family, tau, pulls, mean, truth):
    """F(τ), which adds up over the rewards."""
    if isinstance(family, jb.Gaussian):
        return pulls * ((mean - truth) * tau - (family.std * tau) ** 2 / 2)
    if isinstance(family, jb.Poisson):
        return pulls * (mean * tau - truth * np.expm1(tau))
    if isinstance(family, jb.Exponential):
        return pulls * (tau - np.expm1(tau) * mean / truth)
    squares = mean * (1 - 2 * truth) + truth**2 + 2 * truth * (1 - truth)
    return pulls * ((mean - truth) * tau - tau**2 / 6 * squares)


LAWS = {
    jb.Gaussian(0.5): lambda mean: stats.norm(mean, 0.5),
    jb.Bernoulli(): stats.bernoulli,
    jb.Poisson(): stats.poisson,
    jb.Exponential(): lambda mean: stats.expon(scale=mean),
}


@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_each_factor_has_a_mean_of_at_most_one(family):
    for truth, tau in [(0.05, -2), (0.05, 2), (0.5, 0.3), (0.9, -1), (0.9, 1.5)]:
        law = LAWS[family](truth)
        rewards = (
            np.arange(-20, 150, 1.0 if hasattr(law, "pmf") else 1e-4)
            + (not hasattr(law, "pmf")) * 5e-5
        )
        masses = law.logpmf(rewards) if hasattr(law, "pmf") else law.logpdf(rewards) + np.log(1e-4)
        assert -3 < special.logsumexp(masses + exponent(family, tau, 1, rewards, truth)) <= 1e-6


def log_mixture(family, pulls, means, truths, pattern, shares):
    """The least ln M at any of the `truths`, by quadrature, for the default components."""
    scale = {jb.Gaussian: 0.25, jb.Bernoulli: 0.25}.get(type(family), 1)
    precisions = scale * np.outer(SIZES, shares)
    centres = 2 * pattern / precisions / np.sqrt((pattern**2 / precisions).sum(1, keepdims=True))
    tau = np.sinh(np.linspace(-3, 3, 6001)) ** 3 / 100
    priors = stats.norm.logpdf(tau, centres[..., None], precisions[..., None] ** -0.5)
    priors += np.log(np.gradient(tau))
    factors = exponent(family, tau, pulls[:, None], means[:, None], truths[..., None])
    logs = priors + factors[:, None]  # (truth, component, arm, τ)
    tops = logs.max(-1)
    integrals = tops + np.log(np.exp((logs - tops[..., None]).clip(-200)).sum(-1))
    log_m = special.logsumexp(integrals.sum(-1), -1, b=0.2)
    if not isinstance(family, jb.Bernoulli):
        return log_m.min()
    wins = pulls * means
    jeffreys = special.betaln(wins + 0.5, pulls - wins + 0.5) - np.log(np.pi)
    jeffreys = jeffreys - wins * np.log(truths) - (pulls - wins) * np.log1p(-truths)
    return np.logaddexp(np.log(0.85) + log_m, np.log(0.15) + jeffreys.sum(-1)).min()


@pytest.mark.parametrize("family", LAWS, ids=repr)
def test_evidence_for_a_wrong_arm_is_below_the_supermartingale_and_near_it(family):
    rng, pattern = np.random.default_rng(0), np.array([1, -1])
    pattern *= -1 if isinstance(family, jb.Exponential) else 1
    pulls = np.exp(rng.uniform(1, 7, (40, 2))).astype(int)
    means = np.sort(np.ceil(rng.uniform(0, 0.9, (40, 2)) * pulls) / pulls)[:, ::-1] + [1e-9, 0]
    means = means.clip(0, 1)
    found = decide(jb.Problem(family, 2), jb.Best(0.05), pulls, means).evidence
    slack = []
    for counts, estimate, evidence in zip(pulls, means, found, strict=True):
        truths = np.linspace(0.01, 0.94, 32)[:, None] + [0, 0.05]
        if evidence > 0:
            least = log_mixture(family, counts, estimate, truths[::2], pattern, [0.5, 0.5])
            slack.append(least - evidence)
    assert len(slack) > 15 and min(slack) >= -1e-4 and min(slack) < 1.2


@jb.pytree
class SomeAbove(jb.Goal):
    """True is wrong on one piece, with a row for each arm."""

    def answer(self, values):
        return values.max() > 0.3

    def margins(self, values, answer):
        alone = jnp.where(np.eye(len(values), dtype=bool), 0.3 - values, -jnp.inf)
        together = jnp.full_like(alone, jnp.inf).at[0].set(values - 0.3)
        return jnp.where(answer, together, alone)


@pytest.mark.slow
def test_a_piece_of_several_rows_is_below_its_supermartingale_and_uses_them_all():
    family, rng = jb.Poisson(), np.random.default_rng(0)
    pulls, means = rng.integers(2000, 4000, (20, 2)), rng.uniform(0.35, 0.38, (20, 2))
    found = decide(jb.Problem(family, 2), SomeAbove(), pulls, means).evidence
    corner, one_row = np.array([[0.3, 0.3]]), (pulls * special.kl_div(means, 0.3)).max(1)
    bounds = [
        log_mixture(family, *x, corner, np.ones(2), [0.5, 0.5])
        for x in zip(pulls, means, strict=True)
    ]
    assert (found <= np.array(bounds) + 1e-4).all() and np.mean(found > one_row) > 0.7


@jb.pytree
class Hostile(jb.SamplingRule):
    """It knows the means, and steers their common error so that arm 0 seems to lead."""

    truth: jax.Array

    def select(self, state, key):
        surplus = (state.totals - state.counts * self.truth).sum()
        return jnp.where(state.time < 2, state.time, jnp.int32(surplus > 0)), state


@jb.pytree
class HostileUnderFlatPrior(Hostile):
    """It takes the difference of the means for one Brownian motion, which is not valid."""

    stopping_rules = ("flat",)

    def assess(self, state, key):
        time, precision = 1 / (1 / state.counts).sum(), 100
        score = time * (state.means[0] - state.means[1] + 0.001) + 4 * precision**0.5
        log_e = score**2 / (2 * (precision + time)) - 8 - jnp.log1p(time / precision) / 2
        return 0, jnp.where(score > 0, log_e, 0) - np.log(20)


def errors_under(rule, bandit, threshold):
    options = {"delta": 0.05, "runs": 4000, "max_pulls": 3000, "threshold": threshold}
    runs = jb.identify(KEY, rule(np.asarray(bandit.means)), bandit, jb.Best(0.001), **options)
    return np.mean(runs.stopped & ~runs.correct), runs.proven


STANDARD_ERROR = (0.05 * 0.95 / 4000) ** 0.5
BOUNDARY = np.array([0.3, 0.30101])


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.parametrize(
    "bandit",
    [
        jb.Bandit(jb.Gaussian(), BOUNDARY),
        jb.Bandit(jb.Bernoulli(), BOUNDARY),
        jb.Bandit(jb.Poisson(), BOUNDARY),
        jb.Bandit(jb.Exponential(), BOUNDARY),
        jb.LinearBandit(np.eye(2), BOUNDARY),
    ],
    ids=["gaussian", "bernoulli", "poisson", "exponential", "linear"],
)
@pytest.mark.usefixtures("float32")
@pytest.mark.in_ci(3)
def test_a_hostile_sampler_stays_under_delta(bandit):
    # The second has the first's shapes, and all its weight where errors are likeliest.
    for threshold in EValue(share=0.5), EValue(sizes=[400.0] * 5, shift=4, share=0.5):
        errors, proven = errors_under(Hostile, bandit, threshold)
        print(f"errors: {errors:.4f}")
        assert proven and 0 < errors < 0.05


@pytest.mark.slow
@pytest.mark.as_users
@pytest.mark.usefixtures("float32")
def test_that_sampler_catches_the_flat_prior():
    errors, proven = errors_under(HostileUnderFlatPrior, jb.Bandit(jb.Gaussian(), BOUNDARY), None)
    print(f"errors: {errors:.4f}")
    assert not proven and errors > 0.05 + 3 * STANDARD_ERROR


@pytest.mark.as_users
@pytest.mark.long
@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize(
    ("rule", "bandit", "goal", "delta", "most"),
    [
        (jb.LeBAI(), HARD, jb.Best(0.05, kind="multiplicative"), 0.01, 280),
        (jb.TopTwo(), jb.Bandit(jb.Gaussian(), [1] + [0.799] * 4), jb.Best(0.2), 0.05, 880),
        (
            jb.TopTwo(variant="TCI"),
            jb.Bandit(jb.Bernoulli(), [0.05, 0.044, 0.04]),
            jb.Best(),
            0.05,
            78_000,
        ),
    ],
    ids=["LeBAI", "TopTwo", "TCI"],
)
def test_the_pulls_that_the_manual_states(rule, bandit, goal, delta, most):
    count = 4000 if most < 1000 else 128
    runs = jb.identify(
        KEY,
        rule,
        bandit,
        goal,
        delta=delta,
        runs=count,
        threshold=EValue(),
        tile_width=None if most < 1000 else 64,
    )
    assert runs.proven and runs.stopping_time.mean() < most and (~runs.correct).mean() < delta


SIX = jb.Bandit(jb.Gaussian(), [1, 0.8, 0.5, 0.3, 0, -0.2])


@pytest.mark.slow
@pytest.mark.usefixtures("float32")
@pytest.mark.parametrize(
    ("rule", "bandit", "goal"),
    [
        (jb.TopTwo(variant="TCI"), SIX, jb.TopM(2)),
        long(jb.TopTwo(variant="T3C", skip_beaten=True), SIX, jb.TopM(2)),
        long(jb.TopTwo(skip_beaten=True), SIX, own.Above(0.15)),
        (jb.LinGapE(), HARD, jb.Best(0.05)),
        (jb.Strategy(jb.LinGapE(), stopping="gap"), HARD, jb.Best(0.05)),
        (jb.Strategy(jb.XYAdaptive(), stopping="elimination"), HARD, jb.Best(0.05)),
    ],
    ids=["top m", "skipping", "own goal", "LinGapE", "gap", "elimination"],
)
@pytest.mark.in_ci(2)
def test_it_needs_fewer_pulls_than_the_glr(rule, bandit, goal):
    options = {"delta": 0.05, "runs": 200, "tile_width": 64}
    old, new = (
        jb.identify(KEY, rule, bandit, goal, threshold=x, **options)
        for x in (jb.thresholds.Mixture(), None)
    )
    assert new.proven and new.correct.mean() > 0.95
    assert new.stopping_time.mean() < 0.7 * old.stopping_time.mean()


def test_top_two_passes_over_a_challenger_that_is_beaten():
    # Arm 2 has less GLR than arm 1, but a prior of this size suits its pulls better.
    threshold, pulls = EValue(sizes=10), np.int32([100_000, 100_000, 10])
    chosen = []
    for skip in False, True:
        strategy = jb.Strategy(jb.TopTwo(share=1e-6, skip_beaten=skip), threshold=threshold)
        state = strategy.init(jb.Problem(jb.Gaussian(), 3), jb.Best(0.001), delta=0.05)
        state = state.replace(pulls=pulls, totals=pulls * np.array([0, -0.0215, -1.55]))
        assert not strategy.decide(state, delta=0.05).stop
        chosen.append(int(strategy.select(state, KEY)[0]))
    assert chosen == [2, 1]


THREE = jb.Bandit(jb.Gaussian(), [1.0, 0.0, 0.3])


@pytest.mark.parametrize(
    ("threshold", "changes", "message"),
    [
        (EValue(weights=[0.5, 0.3, 0.3, 0, 0]), {}, "sum above 0 and at most 1"),
        (EValue(weights=0.5), {}, "sum above 0 and at most 1"),
        (EValue(weights=[1.5, -0.5, 0, 0, 0]), {}, "weights must be finite and at least 0"),
        (EValue(sizes=[3, 0]), {}, "sizes must be finite and positive"),
        (EValue(shift=np.nan), {}, "shift must be finite"),
        (EValue(share=1), {}, r"share must be in \(0, 1\)"),
        (EValue(shift=[1, 2]), {}, "one for each component"),
        (EValue(metric=np.eye(3)), {}, "on a linear bandit"),
        (EValue(metric=[[1, 2], [2, 1]]), {"bandit": HARD}, "positive definite"),
        (EValue(), {"algorithm": jb.KLLUCB()}, "no level for confidence intervals"),
        (EValue(), {"bandit": jb.Bandit(own.Geometric(), [2, 3])}, "no closed form for Geometric"),
        (
            EValue(),
            {"goal": own.Above(), "bandit": jb.Bandit(jb.Exponential(), [1, 2])},
            "only Best and TopM",
        ),
    ],
)
def test_what_would_void_the_proof_is_refused(threshold, changes, message):
    arguments = {"algorithm": jb.Uniform(), "bandit": THREE, "goal": jb.Best()} | changes
    with pytest.raises(ValueError, match=message):
        jb.identify(KEY, **arguments, delta=0.1, threshold=threshold)


def test_a_users_pairs_pay_for_their_share_of_delta_and_traced_weights_cannot_cheat():
    pulls, means = [90, 50, 70], THREE.means
    ours, theirs = (decide(THREE.problem, x, pulls, means) for x in (jb.Best(), own.PlainBest()))
    assert (ours.threshold, theirs.threshold) == pytest.approx(np.log([2 * 20, 20]))
    even = decide(THREE.problem, jb.Best(), pulls, means, EValue(share=0.5))
    assert theirs.evidence == pytest.approx(even.evidence - np.log(3 * 5))
    evidence = jax.jit(
        lambda w: decide(THREE.problem, jb.Best(), pulls, means, EValue(weights=w)).evidence
    )
    assert np.allclose([evidence(50.0), evidence(0.1) + np.log(2)], evidence(0.2))


@pytest.mark.slow
@pytest.mark.usefixtures("float32")
def test_sweeps_replays_and_recordings_agree_with_identify(tmp_path):
    options = {"delta": 0.05, "threshold": EValue(), "tile_width": 8}
    arguments = KEY, jb.Uniform(), THREE, jb.Best()
    times = jb.identify(*arguments, runs=16, **options).stopping_time
    trace = jb.replay(*arguments, run=3, **options)
    assert np.flatnonzero(trace.evidence > trace.threshold).tolist() == [times[3]]
    data = jb.sweep(
        KEY,
        {"even": jb.Uniform()},
        THREE,
        goal=jb.Best(),
        runs=16,
        store=tmp_path,
        grid={"shift": [2, 0]},
        **options,
    )
    np.testing.assert_array_equal(data.stopping_time.sel(shift=2).squeeze(), times)
    assert data.proven.all() and (data.stopping_time.sel(shift=0).squeeze() != times).any()
    recording = jb.tuning.record(*arguments, runs=16, **options | {"delta": 0.001})
    same, other = (recording.evaluate(x, delta=0.05) for x in (EValue(), EValue(shift=0)))
    assert same.replayed and not other.replayed
    np.testing.assert_array_equal(same.stopping_time, times)
    np.testing.assert_array_equal(other.stopping_time, data.stopping_time.sel(shift=0).squeeze())


STUDY = """
runs = 8
tile_width = 8
delta = 0.1
threshold = { type = "EValue", sizes = [10, 100], shift = 1 }
goal = { type = "Best" }
algorithms.even = { type = "Uniform" }
instances.two = { type = "Bandit", family = "Gaussian", means = [1, 0] }
"""


@pytest.mark.long
def test_the_commands_take_it(tmp_path, capsys):
    def run(*words):
        assert main([*map(str, words), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    (study := tmp_path / "study.toml").write_text(STUDY)
    assert all(row["proven"] for row in run("sweep", study, "--out", tmp_path)["summary"])
    (counts := tmp_path / "counts.csv").write_text("arm,trials,successes\na,30,27\nb,20,2\n")
    advice = run("advise", counts, "--threshold", "e-value")
    expected = decide(jb.Problem(jb.Bernoulli(), 2), jb.Best(), [30, 20], [0.9, 0.1]).evidence
    assert advice["proven"] and advice["evidence"] == pytest.approx(float(expected))
    plan = [
        "plan",
        "--means",
        0.05,
        0.04,
        "--batch",
        2000,
        "--deadline",
        30,
        "--runs",
        200,
        "--threshold",
    ]
    old, new = (run(*plan, x) for x in ("glr", "e-value"))
    assert (
        new["proven"] and new["advised"]["median_batches"] < 0.6 * old["advised"]["median_batches"]
    )
