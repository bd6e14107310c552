"""Tables of scores, and the paired e-value in plain loops."""

import math

import numpy as np
from scipy.stats import norm


def benchmark(arms=30, items=2000, rho=0.7, rates=None):
    """Some items are hard for every arm. By default it totals 42,452, and arm 0 is the best."""
    rng = np.random.default_rng(0)
    shared, noise = rng.normal(size=items), rng.normal(size=(arms, items))
    rates = np.linspace(0.85, 0.55, arms) if rates is None else rates
    return 1.0 * (math.sqrt(rho) * shared + math.sqrt(1 - rho) * noise < norm.ppf(rates)[:, None])


def log_e_values(gains, epsilon, total=None):
    stakes, wealth, lead, found = [0.75 / 2**j for j in range(8)], [1.0] * 8, 0.0, []
    for seen, gain in enumerate(gains):
        even = -epsilon if total is None else -(total * epsilon + lead) / (total - seen)
        wealth = [
            own * (1 + stake * (gain - even) / max(1, 1 + even))
            for own, stake in zip(wealth, stakes, strict=True)
        ]
        lead += gain
        found.append(math.log(sum(wealth) / 8))
    return found
