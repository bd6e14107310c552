"""Experimental designs that do not depend on θ, and the rounding of weights to whole pulls."""

from typing import Any

import numpy as np
from jax import Array

from jaxbandits.allocation.arguments import each_instance, for_each_instance, unless_invalid
from jaxbandits.allocation.constraints import Feasible
from jaxbandits.allocation.minimax_designs import (
    Design,
    designs_at_once,
    g_design,
    require_design_fits,
    xy_design,
)
from jaxbandits.allocation.precision import warn_unless_precise, widening
from jaxbandits.allocation.rounding import round_to_pulls
from jaxbandits.goals import Best
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.frame import Frame
from jaxbandits.models.parameter_sets import Polytope
from jaxbandits.numerics.maximin.solve import Method
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, real_array

__all__ = ["g_optimal", "round_to_pulls", "xy_optimal"]


def g_optimal(
    arms: Numeric, *, floor: Numeric = None, cap: Numeric = None, within: Polytope | None = None
) -> Design:
    """The weights that minimise the largest |a|² under V⁻¹ over the arms (K, d).

    By Kiefer and Wolfowitz's theorem that variance is the rank of the arms, unless a constraint
    binds. The constraints are those of `optimal_allocation`. The result has `.weights`,
    `.variance`, `.gap` and `.converged`. A leading axis of instances is allowed.
    """
    return _solve(LinearProblem(arms), "g_optimal", floor, cap, within, pairs=False)


def xy_optimal(
    arms: Numeric,
    answers: Numeric = None,
    *,
    active: Numeric = None,
    floor: Numeric = None,
    cap: Numeric = None,
    within: Polytope | None = None,
) -> Design:
    """The weights that minimise the largest |x − y|² under V⁻¹ over pairs of answers.

    Args:
        arms: (K, d), or (instances, K, d).
        answers: (Z, d). None means the arms. Time and memory grow as Z².
        active: (Z,) booleans, which may be traced: the answers to compare. None means all.
        floor, cap, within: As for `optimal_allocation`.
    """
    return _solve(
        LinearProblem(arms, answers), "xy_optimal", floor, cap, within, pairs=True, active=active
    )


@widening
def _solve(
    problem: LinearProblem,
    name: str,
    floor: Numeric,
    cap: Numeric,
    within: Polytope | None,
    *,
    pairs: bool,
    active: Any = None,
) -> Design:
    checked, _, valid = checked_with_goal(problem, Best())
    feasible, allowed = Feasible.checked(checked.num_arms, checked.arms.dtype, floor, cap, within)
    require_design_fits(name, checked, pairs=pairs, method=_method(feasible))
    valid = valid & allowed
    if pairs:
        count = checked.answers.shape[-2]
        active = real_array("active", np.ones(count, bool) if active is None else active)
        if active.dtype != bool:
            raise ValueError(f"active must be booleans, one an answer; got {active.dtype} values")
        active = for_each_instance("active", active, checked, (count,))
    return _design(checked, feasible, active, valid & warn_unless_precise(problem, None))


def _method(feasible: Feasible) -> Method:
    """The one whose memory to allow for. Under uneven constraints no arm is left out."""
    return None if feasible.is_even else "newton"


@Program
def _design(
    problem: LinearProblem, feasible: Feasible, active: Array | None, valid: Array
) -> Design:
    def design(problem: LinearProblem, active: Any, valid: Array) -> Design:
        frame = Frame.of(problem, Best())
        found = (
            g_design(frame, feasible)
            if active is None
            else xy_design(frame, active, None, feasible)
        )
        numbers = found.weights, found.variance, found.gap
        weights, variance, gap = (unless_invalid(valid, number) for number in numbers)
        return Design(weights, variance, gap, found.converged & valid)

    at_once = designs_at_once(problem, pairs=active is not None, method=_method(feasible))
    return each_instance(design, problem, active, valid, at_once=at_once)
