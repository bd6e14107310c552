"""`EValue` on ratings, unknown variances and logistic bandits, against SciPy and plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxbandits as jb
from jaxbandits.rules.state import State
from jaxbandits.stopping.e_values import stakes
from jaxbandits.stopping.e_values.e_value import martingales_of
from jaxbandits.thresholds import EValue

KEY, RULE, SCALE = jax.random.key(0), EValue().spread(np.float64), np.linspace(0, 1, 5)
STARS = jb.RatingsBandit([1, 2, 3, 4, 5], np.full((2, 5), 0.2)).problem
UNKNOWN = jb.Gaussian(known=False)


def blank(problem, goal, dtype):
    return State.empty(problem.checked(dtype)[0], goal.checked(dtype)[0], dtype, None, False)


@jax.jit
def of_tallies(tallies, goal, answer=0):
    """For an array (arms, ratings) of floats."""
    problem = jb.Problem(STARS.family, len(tallies))
    state = blank(problem, goal, tallies.dtype).replace(
        pulls=tallies.sum(1),
        totals=tallies @ jnp.arange(1, 6, dtype=tallies.dtype),
        tally=tallies.T,
    )
    return EValue().evidence(state, jnp.asarray(answer))


weights_of = jax.jit(stakes.stake_weights)


def log_wealth(tally, mean, places=np.arange(60.0)):  # noqa: B008
    """Under the whole mixture, of an arm that bets on being above `mean`."""
    logs = np.log1p(0.9 / 2 ** places[:, None] * (SCALE / mean - 1)) @ tally
    weights = np.asarray(weights_of(RULE, places))
    return special.logsumexp(np.r_[logs, 0], b=np.r_[weights, 0.02])


def least_on_a_pair(leader, rival, epsilon):
    def total(q):
        return log_wealth(leader, q) + log_wealth(rival[::-1], 1 - q - epsilon)

    ends = 1e-12, 1 - epsilon - 1e-12
    return optimize.minimize_scalar(total, bounds=ends, options={"xatol": 1e-11}).fun


def test_the_weights_of_the_stakes_add_up_to_at_most_one():
    for rule in RULE, EValue(sizes=[1e-3, 1e9], weights=[0.3, 0.7]).spread(np.float64):
        total = np.sum(np.asarray(weights_of(rule, np.arange(5000.0))))
        assert 0.979 < total <= 0.98


def test_flat_stakes_give_the_check_value():
    counts = np.array([[2, 10, 50, 90, 48], [10, 36, 38, 12, 4.0]]).T[..., None]
    points = np.broadcast_to(SCALE[:, None, None], counts.shape)
    bettors = stakes.Bettors(counts, points, np.ones((2, 1)), np.ones(1))
    flat = np.broadcast_to(0.9 / 2.0 ** np.arange(10)[:, None, None], (10, 2, 1))
    found = np.asarray(
        jax.jit(stakes.Bettors.least_log_wealth)(
            bettors, flat, 0 * flat + 0.1, np.full((2, 1), 0.5)
        )
    )
    assert 5.63746 - 0.08 < found[0] < 5.63746 + 0.01  # the weight that is not bet adds a little


EXTREMES = [
    ([0, 0, 0, 0, 300], [0, 0, 0, 0, 300], 0.1),
    ([0, 0, 0, 0, 30], [30, 0, 0, 0, 0], 0),
    ([0, 0, 0, 0, 100], [10, 10, 10, 10, 10], 0),
    ([0, 0, 0, 500, 0], [0, 0, 500, 0, 0], 0),
    ([99_000, 0, 0, 0, 1000], [99_300, 0, 0, 0, 700], 0),
    ([4000, 0, 0, 0, 0], [4000, 0, 0, 0, 0], 0.01),
    ([5, 0, 19, 0, 12904], [2, 0, 2, 0, 30], 0.1),
    ([5e6, 0, 0, 0, 5.02e6], [5e6, 0, 0, 0, 5e6], 0),
]


def test_ratings_are_just_below_the_least_wealth_on_the_piece(precision):
    rng = np.random.default_rng(0)
    drawn = [
        (*(rng.multinomial(n, rng.dirichlet(np.ones(5) / 2)) for n in sizes), rng.choice([0, 0.1]))
        for sizes in rng.integers(5, 3000, (40, 2))
    ]
    for leader, rival, epsilon in EXTREMES + drawn:
        tallies = np.array([leader, rival], precision)
        found = np.asarray(of_tallies(tallies, jb.Best(4.0 * epsilon)))[1]
        with jax.enable_x64(True):
            least = least_on_a_pair(*tallies.astype(float), epsilon)
        assert found <= max(least, 0) + 1e-4 * abs(least) + 0.01, (leader, rival)
        # An arm with nothing to show keeps only the weight that is never bet.
        slack = 2 if tallies[0, -1] == tallies[1, -1] == tallies[1].sum() else 0.5
        assert least < 1 or found > 0.97 * least - slack, (leader, rival, found, least)


def test_ratings_keep_their_evidence_however_many_there_are():
    """With many, the wealth is all but that of the best stake, and has kinks."""
    rng = np.random.default_rng(0)
    for size in 10.0 ** np.linspace(5, 16, 45):
        shares = rng.dirichlet(np.ones(5) * 20, 2)
        tallies = size * shares[np.argsort(-shares @ SCALE)] * [[1], [rng.uniform(0.2, 5)]]
        found, least = (
            np.asarray(of_tallies(tallies, jb.Best(0.0)))[1],
            least_on_a_pair(*tallies, 0),
        )
        assert least < 1 or 0.9 * least - 0.5 < found < least * (1 + 1e-6)


@pytest.mark.slow
def test_ratings_serve_pieces_of_one_arm_and_of_several_rows():
    tallies = np.array([[5, 10, 40, 150, 200], [30, 60, 90, 40, 20], [50, 100, 30, 10, 10.0]])
    found = of_tallies(tallies, jb.AboveLevel(3.4), np.array([True, False, False]))
    exact = [log_wealth(tallies[0], 0.6), *(log_wealth(x[::-1], 0.4) for x in tallies[1:])]
    assert (found <= np.array(exact) + 1e-9).all() and np.allclose(
        found, exact, rtol=0.02, atol=0.3
    )

    goal, answer = jb.AllGood(0.4), np.array([True, False, False])
    state = blank(jb.Problem(STARS.family, 3), goal, np.dtype(float))
    state = state.replace(pulls=tallies.sum(1), totals=tallies @ np.arange(1, 6), tally=tallies.T)
    found = of_tallies(tallies, goal, answer).min()
    glr = jax.jit(lambda x: jb.parts.piece_costs(x, answer=answer).costs.min())(state)
    assert 0.85 * glr - 10 < found < glr


def normal_summary(pulls, means, squares, goal):
    state = blank(jb.Problem(UNKNOWN, len(pulls)), goal, means.dtype)
    state = state.replace(pulls=pulls, totals=pulls * means, tally=(squares, 0 * squares))
    return martingales_of(state.problem).summary(state, jnp.int32(0))


def normal_evidence(*given):
    """Against the second arm: the evidence, and ln e with the spreads bounded at a level."""
    return jax.device_get(_normal_evidence(*given))


@jax.jit
def _normal_evidence(pulls, means, squares, level):
    summary = normal_summary(pulls, means, squares, jb.Best())
    return summary.log_e(RULE)[1], summary.at_level(RULE, level[None, None])[0][1]


def test_unknown_variances_give_the_check_value():
    given = (
        np.array([200.0, 100, 9, 9, 9]),
        np.array([0.45, 0, 0, 0, 0]),
        np.array([190.0, 120, 9, 9, 9]),
    )
    # It has a tenth of δ = 0.05 for the spreads, which is a quarter of 0.02.
    assert normal_evidence(*given, np.log(50))[1] == pytest.approx(2.79320, abs=1e-5)


@pytest.mark.parametrize("size", [12, 40, 300, 10_000])
@pytest.mark.parametrize("errors", [5, 8, 30])
def test_evidence_is_just_below_the_level_at_which_bounded_spreads_stop(size, errors):
    pulls = np.array([2.0, 1, 1, 1, 1]) * size
    given = pulls, np.array([errors * (1.5 / size) ** 0.5, 0, 0, 0, 0]), pulls

    def surplus(level):
        return normal_evidence(*given, np.float64(level))[1] + np.log(0.8 * 0.7 / 4) - level

    root, found = optimize.brentq(surplus, -50, 1000), normal_evidence(*given, np.ones(()))[0]
    means = optimize.minimize_scalar(
        lambda x: (pulls[:2] - 2) @ np.log1p((given[1][:2] - x) ** 2) / 2, bounds=(0, given[1][0])
    )
    excess = means.fun - np.log(np.pi * (pulls[:2] + 2) / 2).sum() / 2
    root = max(root, np.log(0.05 / 4) - np.log1p(max(excess, 0)) + excess)  # a Gamma(2)'s tail
    assert found - np.log(4) <= max(root, 0) + 1e-6
    if 1 < root < 15:  # where runs stop
        assert found - np.log(4) > 0.85 * root - 0.3


def test_units_cost_only_the_weight_of_their_scale():
    pulls = np.full(5, 400.0)
    means = np.array([0.4, 0, 0, 0, 0])
    usual = normal_evidence(pulls, means, pulls, np.ones(()))[0]
    for power, weight in (-1, 0.1 / 2), (1, 0.1 / 2):
        unit = 30.0**power
        found = normal_evidence(pulls, unit * means, unit**2 * pulls, np.ones(()))[0]
        assert usual - found == pytest.approx(np.log(0.8 / weight), rel=0.1)


@pytest.mark.slow
def test_the_logistic_e_value_is_below_the_mixture_by_quadrature():
    arms, pulls = np.array([[1, 0], [0, 1], [0.6, 0.8]]), np.array([100.0, 200, 50])
    theta, metric = np.array([1, -0.5]), arms.T @ arms / 3
    hits = pulls * special.expit(arms @ theta)
    state = blank(jb.LogisticBandit(arms, theta).problem, jb.Best(), np.dtype(float))
    fit = state.tally._replace(parameter=state.frame.inverse_basis @ theta)
    state = state.replace(pulls=pulls, totals=hits, tally=fit)
    summary = jax.jit(lambda x: martingales_of(x.problem).summary(x, jnp.int32(0)))(state)
    regret = (summary.costs - summary.log_e(RULE))[1]

    def log_likelihood(points):
        return points @ arms.T @ hits - np.logaddexp(0, points @ arms.T) @ pulls

    grid = theta + np.stack(np.meshgrid(*[np.linspace(-1.5, 1.5, 301)] * 2), -1).reshape(-1, 2)
    priors = [stats.multivariate_normal(cov=np.linalg.inv(n * metric / 10)) for n in RULE.sizes]
    density = np.mean([prior.pdf(grid) for prior in priors], 0)
    mixture = (density * np.exp(log_likelihood(grid) - log_likelihood(theta))).sum() * 1e-4
    exact = -np.log(0.85 * mixture + 0.15 / np.sqrt(4 * pulls).prod())
    assert exact < regret < exact + 0.3

    # The check value has R = I, no blend, and δ = 0.05.
    own = type(summary)(arms.T * pulls @ arms, np.array(theta @ theta), np.inf, np.zeros(()))
    assert np.log(20 * 0.85) - own.log_e(RULE) == pytest.approx(8.71215, abs=1e-5)


@pytest.mark.slow
def test_a_scale_that_float32_rounds_loses_no_evidence(float32):
    def evidence(scale):
        problem = jb.RatingsBandit(scale, np.full((2, 3), 1 / 3)).problem
        tally = np.array([[0, 0], [0, 0], [15_000] * 2], np.int32)
        state = blank(problem, jb.Best(0.1 * (scale[-1] - scale[0])), np.dtype(np.float32))
        state = state.replace(pulls=tally.sum(0), totals=np.float32(scale @ tally), tally=tally)
        return jax.jit(EValue().evidence)(state, 0)[1]

    assert evidence([10.2, 10.3, 10.6]) == pytest.approx(evidence([0, 0.25, 1]), rel=1e-3)


@pytest.mark.slow
def test_on_nearly_separable_clicks_a_cost_is_never_above_the_true_one():
    arms = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.8, 0.5, 0.1], [0.2, -0.7, 0.6]])
    pulls, hits = np.array([1, 4, 33, 5, 4]), np.array([0, 0, 33, 2, 4.0])
    state = blank(jb.LogisticBandit(arms, np.zeros(3)).problem, jb.Best(0.2), np.dtype(float))

    def loss(theta):
        return np.logaddexp(0, arms @ theta) @ pulls - arms @ theta @ hits

    costs = jax.jit(lambda state: jb.parts.piece_costs(state, answer=2).costs)
    tied = optimize.minimize(lambda x: loss(np.r_[x, x[1] - 0.2]), np.zeros(2)).fun
    # Far out, where fits on such data lie, a Newton decrement says little of what is left to gain.
    for far in np.array([[-27.8, -28.7, 362.2], [-4, -5, 53.5]]):
        fit = state.tally._replace(parameter=state.frame.inverse_basis @ far)
        found = costs(state.replace(pulls=pulls, totals=hits, tally=fit))[1]
        assert 0.8 * (tied - loss(far)) < found <= tied - loss(far)


@jb.pytree
class Hostile(jb.SamplingRule):
    """It knows the means, and steers their common error so that arm 0 seems to lead."""

    truth: jax.Array

    def select(self, state, key):
        surplus = (state.totals - state.counts * self.truth).sum()
        return jnp.where(state.time < 6, state.time % 2, jnp.int32(surplus > 0)), state


@jb.pytree
class Hindsight(jb.StoppingRule):
    """The best bet, chosen after the rewards, is the GLR itself. That is not valid."""

    def evidence(self, state, answer):
        return jb.parts.piece_costs(state, answer=answer).costs


@pytest.mark.slow
@pytest.mark.in_ci(1)
@pytest.mark.as_users
@pytest.mark.parametrize(
    "bandit",
    [
        jb.Bandit(UNKNOWN, [0.3, 0.30101]),
        jb.RatingsBandit([0, 0.5, 1], [[0.1, 0.2, 0.7], [0.09899, 0.2, 0.70101]]),
        jb.LogisticBandit(np.eye(2), [0.3, 0.30101]),
    ],
    ids=["unknown", "ratings", "logistic"],
)
def test_a_hostile_sampler_stays_under_delta_but_catches_bets_made_in_hindsight(bandit, float32):
    def errors(**options):
        given = KEY, Hostile(np.asarray(bandit.means)), bandit, jb.Best(0.001)
        runs = jb.identify(*given, delta=0.05, runs=2000, max_pulls=1000, **options)
        print(f"errors: {np.mean(runs.stopped & ~runs.correct):.4f}")
        return np.mean(runs.stopped & ~runs.correct), runs.proven and runs.test == "EValue"

    (valid, proven), (invalid, _) = errors(), errors(stopping=Hindsight())
    assert proven and valid < 0.05 < invalid - 3 * (0.05 / 2000) ** 0.5
