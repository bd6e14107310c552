"""Thresholding and linear top-m as scalar Numba loops, under the threshold ln((1 + ln t)/δ).

Each recomputes only what the last pull changed, and allocates nothing inside a run.
"""

import math

import numpy as np
from lebai_loops import compiled


@compiled
def thresholding_loop(
    means: np.ndarray, level: float, delta: float, runs: int, rng: np.random.Generator
) -> np.ndarray:
    """The stopping times of `TopTwo()` for `AboveLevel`, on Gaussian arms of variance 1."""
    size, times = len(means), np.zeros(runs, np.int64)
    pulls, totals, costs = np.zeros(size), np.zeros(size), np.zeros(size)
    for run in range(runs):
        pulls[:], totals[:], costs[:], time = 0.0, 0.0, 0.0, 0
        while True:
            arm = rarest = 0
            for a in range(1, size):
                arm = a if costs[a] < costs[arm] else arm
                rarest = a if pulls[a] < pulls[rarest] else rarest
            if costs[arm] > math.log((1 + math.log(max(time, 1))) / delta):
                break
            if pulls[rarest] <= max(math.sqrt(time) - size / 2, 0.0):
                arm = rarest
            time += 1
            pulls[arm] += 1
            totals[arm] += means[arm] + rng.standard_normal() - level
            costs[arm] = totals[arm] ** 2 / (2 * pulls[arm])
        times[run] = time
    return times


@compiled
def m_lingape_loop(
    arms: np.ndarray, theta: np.ndarray, m: int, delta: float, runs: int, rng: np.random.Generator
) -> np.ndarray:
    """The stopping times of `LinGapE()` for `TopM(m)` by its gap rule, with unit noise.

    It keeps every a' V⁻¹ b and the estimated values by rank-one updates.
    """
    size, means, times = len(arms), arms @ theta, np.zeros(runs, np.int64)
    first = arms @ np.linalg.inv(arms.T @ arms) @ arms.T
    products, inside = first.copy(), np.zeros(size, np.bool_)
    values, column = np.zeros(size), np.zeros(size)
    for run in range(runs):
        products[:], values[:], time = first, 0.0, size
        for a in range(size):
            reward = means[a] + rng.standard_normal()
            for b in range(size):
                values[b] += reward * first[a, b]
        while True:
            for a in range(size):
                rank = 0
                for b in range(size):
                    rank += values[b] > values[a]
                inside[a] = rank < m
            scale, worst, leader, rival = 2 * math.log((1 + math.log(time)) / delta), -1e300, 0, 0
            for a in range(size):
                if inside[a]:
                    for b in range(size):
                        if not inside[b]:
                            norm = products[a, a] - 2 * products[a, b] + products[b, b]
                            gap = values[b] - values[a] + math.sqrt(scale * norm)
                            if gap > worst:
                                worst, leader, rival = gap, a, b
            if worst < 0:
                break
            most, arm = -1.0, 0
            for a in range(size):
                gain = (products[leader, a] - products[rival, a]) ** 2 / (1 + products[a, a])
                if gain > most:
                    most, arm = gain, a
            time += 1
            shrink = 1 / (1 + products[arm, arm])
            surprise = shrink * (means[arm] + rng.standard_normal() - values[arm])
            for a in range(size):
                column[a] = products[arm, a]
            for a in range(size):
                values[a] += surprise * column[a]
                for b in range(size):
                    products[a, b] -= shrink * column[a] * column[b]
        times[run] = time
    return times
