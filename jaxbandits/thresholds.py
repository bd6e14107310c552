"""Stopping thresholds.

A threshold is any pytree that can be called as
`threshold(pulls, log_inverse_delta, problem, goal)`, with the pulls of each arm, and returns one
number. A plain function will do.
"""

from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.thresholds import (
    KrichevskyTrofimov,
    LogLog,
    Mixture,
    SelfNormalized,
    UnionBound,
)

__all__ = ["EValue", "KrichevskyTrofimov", "LogLog", "Mixture", "SelfNormalized", "UnionBound"]
