"""The rules for a fixed budget as scalar Numba loops that draw every pull.

Each returns its errors in per cent. The rewards are Bernoulli, or for OD-LinBAI standard normal.
"""

import math

import numpy as np
from lebai_loops import compiled, inlined


@inlined
def _least(scores: np.ndarray) -> int:
    arm, least = 0, scores[0]
    for a in range(1, len(scores)):
        if scores[a] < least:
            arm, least = a, scores[a]
    return arm


@inlined
def _successes(mean: float, count: int, rng: np.random.Generator) -> int:
    total = 0
    for _ in range(count):
        total += rng.random() < mean
    return total


@compiled
def apt_loop(
    means: np.ndarray,
    level: float,
    epsilon: float,
    budget: int,
    runs: int,
    rng: np.random.Generator,
) -> float:
    """It recomputes only the index of the arm just pulled, and takes no root."""
    size, errors = len(means), 0
    pulls, totals, squares = np.zeros(size), np.zeros(size), np.zeros(size)
    for _ in range(runs):
        pulls[:], totals[:], squares[:] = 0.0, 0.0, -1.0
        for _ in range(budget):
            arm = _least(squares)
            pulls[arm] += 1
            totals[arm] += rng.random() < means[arm]
            lead = abs(totals[arm] - pulls[arm] * level) + pulls[arm] * epsilon
            squares[arm] = lead**2 / pulls[arm]
        wrong = False
        for a in range(size):
            flagged = totals[a] >= pulls[a] * level
            wrong |= (level - means[a] if flagged else means[a] - level) > epsilon
        errors += wrong
    return 100 * errors / runs


@compiled
def ucb_e_loop(
    means: np.ndarray, exploration: float, budget: int, runs: int, rng: np.random.Generator
) -> float:
    size, errors = len(means), 0
    pulls, totals, scores = np.zeros(size), np.zeros(size), np.zeros(size)
    for _ in range(runs):
        pulls[:], totals[:], scores[:] = 0.0, 0.0, -1e300
        for _ in range(budget):
            arm = _least(scores)
            pulls[arm] += 1
            totals[arm] += rng.random() < means[arm]
            scores[arm] = -(totals[arm] + math.sqrt(exploration * pulls[arm])) / pulls[arm]
        errors += (totals / pulls).argmax() != means.argmax()
    return 100 * errors / runs


@compiled
def successive_rejects_loop(
    means: np.ndarray, budget: int, runs: int, rng: np.random.Generator
) -> float:
    size, errors = len(means), 0
    harmonic, totals = 0.5 + (1 / np.arange(2, size + 1)).sum(), np.zeros(size)
    for _ in range(runs):
        totals[:], made = rng.random(size), 0  # the fractions break ties
        for active in range(size, 1, -1):
            each = math.ceil((budget - size) / (harmonic * active))
            for a in range(size):
                if totals[a] < 1e300:
                    totals[a] += _successes(means[a], each - made, rng)
            totals[_least(totals)], made = 1e300, each
        errors += _least(totals) != means.argmax()
    return 100 * errors / runs


@compiled
def sequential_halving_loop(
    means: np.ndarray, budget: int, runs: int, rng: np.random.Generator
) -> float:
    rounds, errors = math.ceil(math.log2(len(means))), 0
    for _ in range(runs):
        active = np.arange(len(means))
        for _ in range(rounds):
            each, totals = budget // (len(active) * rounds), rng.random(len(active))
            for place, arm in enumerate(active):
                totals[place] += _successes(means[arm], each, rng)
            active = active[np.argsort(-totals)[: (len(active) + 1) // 2]]
        errors += active[0] != means.argmax()
    return 100 * errors / runs


@compiled
def od_linbai_loop(
    arms: np.ndarray,
    theta: np.ndarray,
    first_pulls: np.ndarray,
    budget: int,
    runs: int,
    rng: np.random.Generator,
) -> float:
    """For d = 4, given the pulls of the first round. The second has two arms."""
    means, errors, totals = arms @ theta, 0, np.zeros(len(arms))
    estimates = arms @ np.linalg.inv((arms.T * first_pulls) @ arms) @ arms.T
    for _ in range(runs):
        for a in range(len(arms)):
            totals[a] = 0.0
            for _ in range(first_pulls[a]):
                totals[a] += means[a] + rng.standard_normal()
        first, second = np.argsort(-(estimates @ totals))[:2]
        lead = 0.0
        for _ in range((budget - first_pulls.sum()) // 2):
            lead += means[first] + rng.standard_normal() - means[second] - rng.standard_normal()
        errors += (first if lead > 0 else second) != means.argmax()
    return 100 * errors / runs
