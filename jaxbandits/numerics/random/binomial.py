"""Clopper and Pearson's exact bound on a chance of failure, in NumPy."""

import math
from typing import Any

import numpy as np


def failure_bound(failures: Any, trials: int, risk: float) -> Any:
    """The chance of failure at which so few failures, or fewer, have probability `risk`."""
    from scipy import special  # slow to import, and most programs never get here

    bound = special.betainccinv(failures + 1, np.maximum(trials - failures, 1), risk)
    return np.where(failures < trials, bound, 1.0)


def trials_needed(chance: float, risk: float) -> int:
    """The fewest trials whose `failure_bound` can be as small as `chance`."""
    return math.ceil(math.log(risk) / math.log1p(-chance))
