"""Whether a theorem bounds the chance of an error by δ. This is the one place that says so.

A proof belongs to the package's own code, so no name, flag or subclass can claim one.
"""

from typing import Any

from jaxbandits.families.conformance import can_vouch
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.ownership import overridden
from jaxbandits.numerics.tracing.pytrees import namespace
from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.thresholds import (
    KrichevskyTrofimov,
    Mixture,
    SelfNormalized,
    UnionBound,
)

# Each of these stops only when the GLR is above the threshold, so a proof for the GLR covers it.
_AS_STRICT_AS_GLR = ("glr", "gap", "intervals")
# What a rule may not replace even under the GLR, which holds for any way of choosing arms.
_COUNTING = {"advance", "first_state"}
# What defines a problem. The theorems hold for any that passes the checks at the entry points.
_OF_A_GOAL = {"answer", "margins", "candidates"}
_OF_A_FAMILY = {"divergence", "sample", "lowest", "highest", "in_range", "in_support"}
_OF_A_FAMILY |= {"variance", "posterior_sample", "posterior_quantile"}


def is_proven(strategy: Any, bandit: BaseBandit, goal: Goal) -> Any:
    """For a checked simulation. The flag is traced if it depends on numbers that are."""
    covered = is_covered(strategy, bandit, goal)
    return covered if covered is False else covered & can_vouch(bandit.law, bandit.means)


def is_covered(strategy: Any, bandit: Any, goal: Any) -> Any:
    """Whether a theorem applies, if the rewards follow their family."""
    rule, threshold, use, problem = strategy.rule, strategy.threshold, strategy.use, bandit.problem
    ours = strategy, threshold, bandit, getattr(problem, "parameter_set", None)
    if bandit.rewards is not None or any(overridden(part) for part in ours if part is not None):
        return False
    if not bandit.is_certified or strategy.statistic is not None:
        return False
    if overridden(goal) - _OF_A_GOAL or overridden(bandit.law) - _OF_A_FAMILY:
        return False
    if overridden(rule) & _COUNTING if use == "glr" else overridden(rule):
        return False
    match threshold:
        case _ if rule.has_own_widths and use in ("elimination", "bets"):
            return True
        case UnionBound() if use == "racing":
            # Each arm that leaves can lose ε, and of two arms only one leaves.
            return (goal.epsilon == 0) | (problem.num_arms <= 2)
        case UnionBound():
            return use == "intervals" and not threshold.simple
        case Mixture() | EValue():
            return use in (*_AS_STRICT_AS_GLR, "elimination")
        case KrichevskyTrofimov():
            return use in _AS_STRICT_AS_GLR and problem.family.is_binary
        case SelfNormalized():
            rounding = 1 + 8 * namespace(bandit).finfo(bandit.theta.dtype).eps
            return ((bandit.theta**2).sum(-1) <= threshold.parameter_bound**2 * rounding).all()
    return False
