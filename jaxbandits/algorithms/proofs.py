"""Whether a theorem bounds the chance of an error by δ. This is the one place that says so.

A proof belongs to the package's own code, so no name, flag or subclass can claim one.
"""

from typing import Any

from jaxbandits.algorithms.intervals import KLRacing
from jaxbandits.algorithms.rage import RAGE
from jaxbandits.algorithms.strategy import Strategy
from jaxbandits.algorithms.thresholds import (
    KrichevskyTrofimov,
    Mixture,
    SelfNormalized,
    UnionBound,
)
from jaxbandits.numerics.ownership import overridden
from jaxbandits.numerics.pytrees import namespace
from jaxbandits.problems.families import Bernoulli

# Each of these stops only when the GLR is above the threshold, so a proof for the GLR covers it.
_AS_STRICT_AS_GLR = ("glr", "gap", "intervals")
# What a rule may not replace even under the GLR, which holds for any way of choosing arms.
_COUNTING = {"advance", "first_state"}


def is_proven(strategy: Strategy, bandit: Any, goal: Any) -> Any:
    """For checked arguments. The flag is traced if it depends on numbers that are."""
    rule, threshold, use, problem = (
        strategy.rule,
        strategy.threshold,
        strategy.stopping,
        bandit.problem,
    )
    known = (
        strategy,
        threshold,
        bandit,
        problem.family,
        getattr(problem, "parameter_set", None),
        goal,
    )
    if any(overridden(part) for part in known if part is not None):
        return False
    if overridden(rule) & _COUNTING if use == "glr" else overridden(rule):
        return False
    match threshold:
        case _ if isinstance(rule, RAGE) and use == "elimination":
            return True  # it has widths of its own
        case UnionBound() if isinstance(rule, KLRacing):
            # Each arm that leaves can lose ε, and of two arms only one leaves.
            return (goal.epsilon == 0) | (problem.num_arms <= 2)
        case UnionBound():
            return use == "intervals" and not threshold.simple
        case Mixture():
            return use in (*_AS_STRICT_AS_GLR, "elimination")
        case KrichevskyTrofimov():
            return use in _AS_STRICT_AS_GLR and isinstance(problem.family, Bernoulli)
        case SelfNormalized():
            rounding = 1 + 8 * namespace(bandit).finfo(bandit.theta.dtype).eps
            return ((bandit.theta**2).sum(-1) <= threshold.parameter_bound**2 * rounding).all()
    return False
