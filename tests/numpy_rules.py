"""Each sampling rule again, in plain NumPy and straight from its formulas.

A rule here is a generator. It yields a score for every arm, of which the arm pulled must have the
largest, and reads from `data` what has been pulled since. Rules with a stopping rule of their own
put their answer in `data.answer` when they stop. What a rule gets from an iterative solver or a
posterior draw, both tested elsewhere, it takes from `data.given()`.
"""

import itertools

import numpy as np
from scipy import optimize, special, stats


class Data:
    """The pulls and rewards so far, on a linear bandit or on Bernoulli arms."""

    def __init__(self, bandit, goal, level):
        problem = bandit.problem
        self.pulls, self.totals = np.zeros((2, problem.num_arms))
        self.epsilon, self.level, self.answer = goal.epsilon, lambda: level(self.pulls), None
        self.m = getattr(goal, "m", 1)
        if hasattr(problem, "arms"):
            self.std, self.answers = problem.noise_std, np.asarray(problem.answers)
            self.arms = np.asarray(problem.arms) / self.std
            self.keep, self.shift = (
                (1 - self.epsilon, 0) if goal.multiplicative else (1, self.epsilon)
            )

    def add(self, arm, reward):
        self.pulls[arm] += 1
        self.totals[arm] += reward

    @property
    def t(self):
        return self.pulls.sum() + 1

    @property
    def means(self):
        return self.totals / self.pulls

    def inverse(self, weights=None, ridge=0):
        weights = self.pulls if weights is None else weights
        penalty = ridge / self.std**2 * np.eye(self.arms.shape[1])
        return np.linalg.inv(self.arms.T * weights @ self.arms + penalty)

    def estimate(self, ridge=0):
        return self.inverse(ridge=ridge) @ self.arms.T @ self.totals / self.std

    def greedy(self):
        return np.argmax(self.answers @ self.estimate())

    def closest(self, answer, weights=None, exact=False, ridge=0):
        keep, shift = (1, 0) if exact else (self.keep, self.shift)
        theta, inverse = self.estimate(ridge), self.inverse(weights, ridge)
        found = []
        for rival in np.delete(self.answers, answer, 0):
            y = self.answers[answer] - keep * rival
            margin, norm = max(theta @ y + shift, 0), y @ inverse @ y
            found.append((margin**2 / norm / 2, theta - margin / norm * inverse @ y))
        return min(found, key=lambda pair: pair[0])

    def instant_furthest(self, ridge=0):
        values = self.answers @ self.estimate(ridge)
        if self.keep < 1 and values.max() <= 0:
            return values.argmax(), 0.0
        evidence = [self.closest(z, ridge=ridge)[0] for z in range(len(values))]
        return np.argmax(evidence), max(evidence)


def norms(vectors, matrix):
    return np.einsum("...i,ij,...j", vectors, matrix, vectors)


def first_pulls(data):
    while data.pulls.min() == 0:
        yield -data.pulls


class AdaHedge:
    def __init__(self, size):
        self.gains, self.gap = np.zeros(size), 0.01

    def log_weights(self):
        return special.log_softmax(np.log(len(self.gains)) / self.gap * self.gains)

    def update(self, gains):
        rate, logs = np.log(len(gains)) / self.gap, self.log_weights()
        self.gap += special.logsumexp(logs + rate * gains) / rate - np.exp(logs) @ gains
        self.gains = self.gains + gains


def gaussian_calibration(x):
    def objective(rate):
        penalty = 2 * rate - 2 * rate * np.log(4 * rate) + np.log(special.zeta(2 * rate))
        return (penalty - np.log(1 - rate) / 2 + x) / rate

    bounds, options = (0.5, 1), {"xatol": 1e-13}
    return optimize.minimize_scalar(objective, bounds=bounds, options=options).fun


def lebai(data, parameter_bound=None, furthest=False):
    """With a `parameter_bound`, the bonus is that of the proof."""
    size = len(data.pulls)
    learner, summed = AdaHedge(size), np.ones(size)
    yield from first_pulls(data)
    while True:
        t, variances = data.t, norms(data.arms, data.inverse())
        weights = 1 / (t * size) + (1 - 1 / t) * np.exp(learner.log_weights())
        target = data.given() if furthest else data.instant_furthest()[0]
        _, alternative = data.closest(target, weights)
        bonus = 2 * np.log(t) * variances
        if parameter_bound:
            beta = 2 * np.log(4 + np.log(t**2 / size)) + gaussian_calibration(
                np.log(t) * 2 / 3 / size
            )
            cap = 4 * parameter_bound**2 * (data.arms**2).sum(1).max()
            bonus = np.minimum(2 * size * beta * variances, cap)
        distances = abs(data.arms @ (data.estimate() - alternative))
        learner.update((1 - 1 / t) * (distances + np.sqrt(bonus)) ** 2)
        summed = summed + weights
        yield summed - data.pulls


def frank_wolfe(data):
    """A game has many solutions, so the mix given is held to the value of a linear program."""
    size = len(data.pulls)
    summed = np.zeros(size)
    while True:
        t, mix = data.t, np.full(size, 1 / size)
        if int(t // size) ** 0.5 % 1:
            shares, theta = summed / summed.sum(), data.estimate()
            target = np.argmax([data.closest(z, shares)[0] for z in range(len(data.answers))])
            directions = data.answers[target] - np.delete(data.answers, target, 0)
            inverse = data.inverse(shares)
            lengths = (directions @ theta + data.shift) / norms(directions, inverse)
            slopes = (lengths[:, None] * directions @ inverse @ data.arms.T) ** 2 / 2
            costs = slopes @ shares
            payoffs = (slopes - costs[:, None])[costs <= costs.min() + t**-0.9 / size]
            mix = np.eye(size)[payoffs[0].argmax()]
            if len(payoffs) > 1:
                payoffs, mix = (
                    (payoffs - payoffs.min()) / np.ptp(payoffs) + 1,
                    data.given() - summed,
                )
                value = 1 / optimize.linprog(np.ones(size), -payoffs, -np.ones(len(payoffs))).fun
                assert abs(mix.sum() - 1) < 1e-9 and (payoffs @ mix).min() > value - 0.02
        summed = summed + mix
        yield np.where(data.pulls == 0, 1e9, summed / np.maximum(data.pulls, 1))


def uniform(data):
    while True:
        yield -data.pulls


def fixed(data, weights):
    yield from first_pulls(data)
    for rounds in itertools.count(1):
        yield rounds * np.array(weights) / sum(weights) - data.pulls


def lingame(data, structured=True):
    size = len(data.pulls)
    learners, summed = [AdaHedge(size) for _ in data.answers], np.ones(size)
    yield from first_pulls(data)
    while True:
        learner, log_time = learners[data.greedy()], np.log(data.t)
        weights = np.exp(learner.log_weights())
        _, alternative = data.closest(data.greedy(), weights, exact=True)
        variances = norms(data.arms, data.inverse()) if structured else 1 / data.pulls
        distances = abs(data.arms @ (data.estimate() - alternative))
        learner.update(
            np.minimum((distances + np.sqrt(2 * log_time * variances)) ** 2 / 2, log_time)
        )
        summed = summed + weights
        yield summed - data.pulls


def lingape(data):
    yield from first_pulls(data)
    while True:
        inverse, directions = data.inverse(), np.delete(data.answers, data.greedy(), 0)
        directions = directions - data.answers[data.greedy()]
        gaps = directions @ data.estimate() + np.sqrt(2 * data.level() * norms(directions, inverse))
        if gaps.max() <= data.epsilon:
            data.answer = data.greedy()
        yield (data.arms @ inverse @ directions[gaps.argmax()]) ** 2 / (
            1 + norms(data.arms, inverse)
        )


def _spread(data, active, weights):
    answers = data.answers[active]
    return norms(answers[:, None] - answers[None], data.inverse(weights)).max()


def _xy_scores(data, active):
    if data.pulls.min() == 0:
        return -data.pulls
    return -np.array([_spread(data, active, data.pulls + one) for one in np.eye(len(data.pulls))])


def xy_static(data):
    while True:
        yield _xy_scores(data, slice(None))


def _sift(data, active, theta, inverse, level):
    """The answers left. If the best of them is within ε of the rest, that ends the run."""
    values, answers = data.answers @ theta, data.answers

    def width(y):
        return np.sqrt(2 * level * y @ inverse @ y)

    left = [
        z
        for z in active
        if all(values[x] - values[z] <= width(answers[x] - answers[z]) for x in active)
    ]
    best = max(left, key=values.__getitem__)
    directions = [answers[best] - data.keep * answers[x] for x in left if x != best]
    if all(theta @ y + data.shift > width(y) for y in directions):
        data.answer = best
    return left


def xy_adaptive(data):
    size = data.arms.shape[1]
    active, start, ratio = list(range(len(data.answers))), 0, 1 / (size * (size + 1) + 1)
    while True:
        yield _xy_scores(data, active)
        if data.pulls.min() > 0:
            now = _spread(data, active, data.pulls) / data.std**2 / (data.pulls.sum() - start)
            if now <= ratio / 10:
                active = _sift(data, active, data.estimate(), data.inverse(), data.level())
                start, ratio = data.pulls.sum(), now


def rage(data, delta, design):
    """`design(arms, directions)` gives the optimal weights and their variance."""
    active = list(range(len(data.answers)))
    for phase in itertools.count(1):
        level = np.log(2 * len(data.answers) ** 2 * phase**2 / delta)
        pairs = [data.answers[z] - data.answers[x] for z, x in itertools.combinations(active, 2)]
        weights, variance = design(data.arms, np.array(pairs))
        used = weights > 1e-5
        total = max(np.ceil(2.2 * 4**phase * variance * level), 20 * used.sum())
        pulls, totals = data.pulls.copy(), data.totals.copy()
        while data.pulls.sum() < pulls.sum() + total:
            # Any rounding will do that keeps each arm within two pulls of its share.
            yield (used & (data.pulls - pulls < total * weights + 1)) * 1.0
        inverse = np.linalg.pinv(data.arms.T * (data.pulls - pulls) @ data.arms)
        theta = inverse @ data.arms.T @ (data.totals - totals) / data.std
        active = _sift(data, active, theta, inverse, level)


def linucb(data):
    size, longest = data.arms.shape[1], ((data.arms * data.std) ** 2).sum(1).max()
    while True:
        volume = size * np.log(1 + (data.t - 1) * longest / size)
        radius = np.sqrt(2 * np.log(data.t) + volume) + 1 / data.std
        yield data.arms @ data.estimate(1) + radius * np.sqrt(
            norms(data.arms, data.inverse(ridge=1))
        )


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def kl_bound(means, levels, end):
    """Bisection between the means and `end`, which is 0 or 1."""
    inside, outside = means, np.full_like(means, end)
    for _ in range(60):
        middle = (inside + outside) / 2
        holds = kl(means, middle) <= levels
        inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
    return inside


INDICES = {
    "UCB1": lambda m, n, t: m + np.sqrt(4 * np.log(t) / (2 * n)),
    "MOSS": lambda m, n, t: m + np.sqrt(np.maximum(np.log(t / len(n) / n), 0) / n),
    "KLUCB": lambda m, n, t: kl_bound(m, (np.log(t) + 3 * np.log(np.log(t))) / n, 1),
    "KLUCBPlus": lambda m, n, t: kl_bound(m, np.log(t / n) / n, 1),
    "IMED": lambda m, n, t: -(n * kl(m, m.max()) + np.log(n)),
    "BayesUCB": lambda m, n, t: stats.beta.isf(1 / t, 1 + m * n, 1 + n - m * n),
}


def index_policy(data, name):
    yield from first_pulls(data)
    while True:
        yield INDICES[name](data.means, data.pulls, data.t)


# Empirical Bernoulli means tie often, and a tie may be broken either way. The rules below are
# therefore written for Gaussian arms of variance 1, or for any family through `bounds`.


def top(data, values):
    inside = np.zeros(len(data.pulls), bool)
    inside[np.argsort(-values)[: data.m]] = True
    return inside


def play_round(data, arms):
    before = data.pulls.copy()
    for _ in arms:
        yield np.isin(range(len(before)), arms) * (data.pulls == before) * 1.0


def gaussian_bounds(data):
    radius = np.sqrt(2 * data.level() / data.pulls)
    return data.means - radius, data.means + radius


def exponential_bounds(data):
    argument = -np.exp(-1 - data.level() / data.pulls)
    return tuple(-data.means / special.lambertw(argument, branch).real for branch in (-1, 0))


def lucb(data, bounds):
    yield from first_pulls(data)
    while True:
        (lower, upper), inside = bounds(data), top(data, data.means)
        u, low = np.where(inside, -np.inf, upper).argmax(), np.where(inside, lower, np.inf).argmin()
        if upper[u] - lower[low] <= data.epsilon:
            data.answer = np.flatnonzero(inside)
        yield from play_round(data, [u, low])


def racing(data, bounds):
    remaining, accepted = list(range(len(data.pulls))), []
    while True:
        yield from play_round(data, remaining)
        (lower, upper), places = bounds(data), data.m - len(accepted)
        remaining.sort(key=lambda arm: -data.means[arm])
        to_accept = upper[remaining[places:]].max() - lower[remaining[0]]
        to_discard = upper[remaining[-1]] - lower[remaining[:places]].min()
        passing = [side for side in (to_accept, to_discard) if side < data.epsilon]
        if passing and max(passing) == to_accept:
            accepted.append(remaining.pop(0))
        elif passing:
            remaining.pop()
        if len(accepted) == data.m:
            data.answer = sorted(accepted)
        elif len(accepted) + len(remaining) == data.m:
            data.answer = sorted(accepted + remaining)


def top_two(data, penalty=0, share=None, thompson=False, redraws=0):
    size = len(data.pulls)
    chosen, shares, challenged = np.zeros((3, size, size))
    yield from first_pulls(data)
    while True:
        n, means, inside = (
            data.pulls,
            data.means,
            top(data, data.given(0) if thompson else data.means),
        )
        margins = np.maximum(means[:, None] - means[None] + data.epsilon, 0)
        costs = margins**2 / (2 / n[:, None] + 2 / n[None]) + penalty * np.log(n)[None]
        costs = np.where(inside[:, None] & ~inside[None], costs, np.inf).ravel()
        # A drawn leader can trail several rivals, which then tie at a cost of 0.
        cheapest = np.flatnonzero(costs == costs.min())
        pair = data.tie_winner(cheapest) if len(cheapest) > 1 else cheapest[0]
        for attempt in range(1, redraws + 1):
            draws = data.given(attempt)
            leads = draws[None] - draws[:, None]
            leads = np.where(inside[:, None] & ~inside[None], leads, -np.inf)
            if leads.max() > data.epsilon:
                pair = leads.argmax()
                break
        leader, challenger = pair = divmod(pair, size)
        chosen[pair] += 1
        shares[pair] += share or n[challenger] / (n[leader] + n[challenger])
        scores = np.full(size, -np.inf)
        scores[leader], scores[challenger] = challenged[pair], chosen[pair] - shares[pair]
        before = n[challenger]
        yield scores
        challenged[pair] += data.pulls[challenger] - before


def track(data, cumulative=False):
    size, summed = len(data.pulls), 0
    while True:
        time = data.pulls.sum()
        now = data.given() if data.pulls.min() > 0 else np.full(size, 1 / size)
        summed = summed + now
        starved = data.pulls.min() <= max(np.sqrt(time) - size / 2, 0)
        yield -data.pulls if starved else (summed if cumulative else time * now) - data.pulls


def gaussian_allocation(data):
    """Garivier and Kaufmann's one-dimensional root, for the best arm."""
    best = data.means.argmax()
    limits = (np.delete(data.means[best] - data.means, best) + data.epsilon) ** 2 / 2

    def excess(level):
        return ((level / (limits - level)) ** 2).sum() - 1

    level = optimize.brentq(excess, 0, limits.min() * (1 - 1e-9), xtol=1e-15)
    weights = np.insert(level / (limits - level), best, 1)
    return weights / weights.sum()
