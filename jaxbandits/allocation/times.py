"""How many pulls a goal needs, how to share them, and what would make an answer wrong."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.arguments import (
    answer_unless_invalid,
    checked_answer,
    checked_start,
    checked_tolerance,
    checked_weights,
    each_instance,
    trace_users_code,
    unless_invalid,
)
from jaxbandits.allocation.constraints import Feasible, arm_labels
from jaxbandits.allocation.precision import (
    narrowed,
    relative_rounding,
    warn_of_rounding,
    warn_unless_precise,
    widening,
)
from jaxbandits.allocation.solving import pairs, search, singles
from jaxbandits.allocation.solving.search import Request, Solution
from jaxbandits.allocation.stacks import in_pieces, piece_size
from jaxbandits.families.conformance import require_sound
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_with_goal
from jaxbandits.models.costing import Costing
from jaxbandits.models.independent.costings import ArmSingles, ArmSwaps
from jaxbandits.models.parameter_sets import Polytope
from jaxbandits.numerics.maximin.solve import METHODS, Method, aim_within
from jaxbandits.numerics.tracing.checks import Valid, require_choice
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, pytree, real_array

# The costings that have a solver of their own.
_SOLVERS: dict[type, Any] = {ArmSwaps: pairs.solve, ArmSingles: singles.solve}


@pytree
class Allocation:
    """The cheapest way to settle a goal. A stack adds a leading axis to every field.

    Attributes:
        time: The characteristic time T. As δ falls, about T ln(1/δ) pulls are needed, or with
            `costs` that much spending. It is the time that `weights` achieve, so the optimum lies
            between (1 − gap) time and time.
        weights: Each arm's share of the pulls, (K,). If the time is 0 or infinite they are even,
            or central among those allowed.
        answer: The furthest answer: the correct one that is cheapest to confirm.
        gap: A relative duality gap, over all correct answers. It is 1 if T has no lower bound.
        converged: Whether the input was valid, its precision enough, and the gap within the
            tolerance.
        certified: Whether it converged, and each cost is known to be the global least. That is
            never so for a `Model` of your own, whose T may be too low.
    """

    time: Array
    weights: Array
    answer: Array
    gap: Array
    converged: Array
    certified: Array


@pytree
class Alternative:
    """The nearest parameter at which an answer is wrong.

    Attributes:
        parameter: θ (d,) for a linear bandit, or the means (K,). NaN if there is none.
        divergence: Σ weights[a] KL(true law of a, its law there). Infinite if there is none.
    """

    parameter: Array
    divergence: Array

    def narrowed(self) -> "Alternative":
        """A parameter that took float64 to find would be another once rounded."""
        return Alternative(self.parameter, narrowed(self.divergence))


@widening
def optimal_allocation(
    bandit: BaseBandit,
    goal: Goal,
    *,
    method: Method = None,
    polish: bool = True,
    floor: Numeric = None,
    cap: Numeric = None,
    within: Polytope | None = None,
    tolerance: Numeric = None,
    answer: Numeric = None,
    start: Numeric = None,
) -> Allocation:
    """Solves 1/T = max over correct answers and weights of the closest alternative's divergence.

    It works under `jit` and `vmap`, and the time and weights have derivatives in every number of
    the bandit, the goal and the constraints. Invalid input raises, or if traced gives NaN and
    `converged=False`.

    Answers are tried from the most valuable down, and one is dropped once its certificate shows
    that it cannot win. `Best` and `TopM` on independent arms have an interior-point method of their
    own, whose gap is usually below 1e-11, or 1e-5 in float32. These are the edge cases:

    - An arm that the optimum does not use has a weight of the order of the gap.
    - A tie at ε = 0, or a margin within rounding of 0, gives an infinite time and even weights. An
      answer exactly ε from the best has an infinite time too, and so is never the furthest.
    - Of answers with equal times, the most valuable is returned, and then the first. Copies of an
      answer are not its rivals.
    - If no parameter makes some answer wrong, as with one arm, the time is 0.
    - On independent arms with ε > 0, the answer can be a less noisy arm than the best.
    - A mean at an end of its range gives exact values, and a weight can be 0. A finite number
      stands in for an infinite slope there.

    Args:
        bandit: Any bandit, or a stack of them.
        goal: What to identify.
        method: "projected_gradient" finds the few arms and rivals that matter, finishes on those,
            and certifies on all. "newton" works on all at once. None chooses by size.
        polish: Whether Newton steps finish the projected gradient. `Best` and `TopM` on
            independent arms ignore it unless that method is named.
        floor: The least share of the pulls: one number for all arms, or one for each.
        cap: The largest share, likewise. A cap of 0 rules an arm out.
        within: A `Polytope(A, b)` with a column for each arm, which asks for A @ weights ≤ b.
        tolerance: The largest gap that counts as converged. The default is 1e-6, or 1e-3 in
            float32 or without `polish`.
        answer: The answer to confirm, in place of the furthest. If it is wrong, T is infinite.
        start: Weights (K,) for the solver to start from, such as those of a nearby instance.
            It has no effect under `cap` or `within`.

    Jourdan and Degenne, "Choosing Answers in ε-Best-Answer Identification for Linear Bandits",
    ICML 2022.

    Example:
        best = jb.optimal_allocation(jb.instances.hard(), jb.Best(0.05, kind="multiplicative"))
        assert abs(best.time - 28.06) < 0.05 and best.answer == 2  # not the best arm
    """
    require_choice("polish", polish, (True, False))
    require_choice("method", method, (None, *METHODS))
    if method == "newton" and not polish:
        raise ValueError("polish=False leaves out the Newton steps, so method cannot be 'newton'")
    if (cap is not None or within is not None) and (method == "projected_gradient" or not polish):
        raise ValueError(
            "caps and polytopes need Newton steps on all arms, and not projected gradient"
        )
    rounding = functools.partial(relative_rounding, bandit, goal)
    names = None if cap is None and within is None else arm_labels(bandit)
    bandit, goal, valid = checked_pair(bandit, goal)
    dtype = float_dtype(bandit)
    feasible, allowed = Feasible.checked(bandit.problem.num_arms, dtype, floor, cap, within, names)
    tolerance, in_range = checked_tolerance(tolerance, dtype, polish=polish)
    valid = valid & allowed & in_range
    answer, answer_valid = checked_answer(answer, bandit, goal)
    start, start_valid = checked_start(start, bandit)
    valid = valid & answer_valid & start_valid
    stack, shared = (bandit, (answer, start, valid)), (goal, feasible, tolerance)
    # Uneven constraints, like that method, leave a costing's own solver out.
    solver: Method = method if feasible.is_even else "projected_gradient"
    side_by_side = (problem := bandit.problem).costing(goal).shares_cores(problem, solver)
    size = piece_size(bandit, stack, shared) if side_by_side else None
    if size is None:
        precise_enough = warn_of_rounding(rounding(), dtype, stacklevel=4)
        return _allocate(*stack, *shared, precise_enough, method=method, polish=polish)
    compile_for = functools.partial(_allocate.compiled, method=method, polish=polish)
    best, shares = in_pieces(compile_for, stack, (*shared, np.True_), size, rounding)
    return jax.device_put(_only_if(warn_of_rounding(shares, dtype, stacklevel=4), best))


def characteristic_time(
    bandit: BaseBandit,
    goal: Goal,
    *,
    method: Method = None,
    polish: bool = True,
    floor: Numeric = None,
    cap: Numeric = None,
    within: Polytope | None = None,
    tolerance: Numeric = None,
) -> Array:
    """The time of `optimal_allocation`, or NaN where that did not converge."""
    constraints = {"floor": floor, "cap": cap, "within": within}
    best = optimal_allocation(
        bandit, goal, method=method, polish=polish, tolerance=tolerance, **constraints
    )
    return unless_invalid(best.converged, best.time)


@widening
def closest_alternative(
    bandit: BaseBandit, goal: Goal, answer: Numeric, weights: Numeric
) -> Alternative:
    """The parameter that `weights` find hardest to tell from the truth, with `answer` wrong.

    The weights (K,) may be shares or counts of pulls, and the divergence is proportional to
    them. It is 0 if the answer is wrong already, or if the weighted arms cannot tell it from a
    rival. A stack takes one answer and one set of weights for all instances, or one for each.
    For `TopM` with m > 1 and ε > 0 it is NaN if the cheapest swap leaves the answer correct.

    Each piece is costed in one of these ways:

    - One row, on Gaussian arms or a linear bandit: a closed form.
    - A linear bandit with several rows or a parameter set: a QP, by a dual active-set method. A
      `Ball` takes only one row, by bisection on its multiplier.
    - One row of one or two other arms: Newton's method in one number.
    - Any other piece on independent arms: its costliest row if that meets the others, and else an
      interior-point method.
    - A logistic bandit: damped Newton steps within the piece.

    The divergence of exponential rewards is not convex in the second mean, and yours is not assumed
    to be, so a piece can have several local minima. For two arms the first and last minima are
    compared. That is exact if the variance is at most quadratic in the mean, and otherwise rests on
    a grid. More arms take a branch and bound, which assumes a divergence that is convex near the
    mean and concave beyond. What it leaves open is taken off the evidence, at most about 1% in a
    run, and is added to the gap of an allocation.
    """
    return _closest(*_checked(bandit, goal, real_array("answer", answer), weights))


@widening
def allocation_time(
    bandit: BaseBandit, goal: Goal, weights: Numeric, *, answer: Numeric = None
) -> Array:
    """The time that sampling in proportion to `weights` (K,) achieves: at least the optimal T.

    It is that of confirming `answer`, or by default the correct answer that suits the weights
    best. It is infinite if they can never confirm it, and NaN for traced input that is invalid.
    A `TopM` is confirmed as the stopping rules do it, against every swap.
    """
    return _achieved(*_checked(bandit, goal, answer, weights))


def checked_pair(bandit: BaseBandit, goal: Goal) -> tuple[Any, Any, Valid]:
    bandit, goal, valid = checked_with_goal(bandit, goal)
    if holds_users_code(family := bandit.problem.family):
        valid = valid & require_sound(family, bandit.means, draws=False)
    return bandit, goal, valid


def _checked(bandit: BaseBandit, goal: Goal, answer: Numeric, weights: Numeric) -> tuple[Any, ...]:
    """The same four, and whether they are valid and precise enough."""
    (bandit, goal, valid), precise = checked_pair(bandit, goal), warn_unless_precise(bandit, goal)
    answer, answer_valid = checked_answer(answer, bandit, goal)
    weights, weights_valid = checked_weights(weights, bandit)
    return bandit, goal, answer, weights, valid & precise & answer_valid & weights_valid


_compiled = functools.partial(Program, trace_users_code=trace_users_code)


@functools.partial(
    Program, trace_users_code=lambda bandit, own, goal, *_: trace_users_code(bandit, goal)
)
def _allocate(
    bandit: BaseBandit,
    own: Any,
    goal: Goal,
    feasible: Feasible,
    tolerance: Array,
    precise_enough: Array,
    *,
    method: Method,
    polish: bool,
) -> Allocation:
    def allocate(bandit: BaseBandit, answer: Any, start: Numeric, valid: Array) -> Allocation:
        aim = aim_within(tolerance, tolerance.dtype, polish=polish)
        request = Request(aim, feasible.at(bandit.costs), answer, start, polish, method)
        time, weights, answer, gap = solved(bandit.costing(goal), request)
        time, weights, gap = (unless_invalid(valid, value) for value in (time, weights, gap))
        converged = (gap <= tolerance) & ~jnp.isnan(time)
        answer, certified = answer_unless_invalid(valid, answer), converged & bandit.is_certified
        return Allocation(time, weights, answer, gap, converged, certified)

    best = each_instance(allocate, bandit, *own)
    return _only_if(precise_enough, best)


def solved(costing: Costing, request: Request) -> Solution:
    return _SOLVERS.get(type(costing), search.solve)(costing, request)


def _only_if(precise_enough: Any, best: Allocation) -> Allocation:
    flags = {name: getattr(best, name) & precise_enough for name in ("converged", "certified")}
    return dataclasses.replace(best, **flags)


@_compiled
def _closest(
    bandit: BaseBandit, goal: Goal, answer: Array, weights: Array, valid: Array
) -> Alternative:
    def closest(bandit: BaseBandit, answer: Array, weights: Array, valid: Array) -> Alternative:
        parameter, divergence = (costing := bandit.costing(goal)).closest(answer, weights)
        if goal.overstates:
            exact = goal.has_one_answer | jnp.isinf(divergence)
            valid &= exact | costing.is_wrong_past(answer, parameter)
        found = jnp.where(jnp.isinf(divergence), jnp.nan, parameter), divergence
        return Alternative(*(unless_invalid(valid, value) for value in found))

    return each_instance(closest, bandit, answer, weights, valid)


@_compiled
def _achieved(
    bandit: BaseBandit, goal: Goal, answer: Array | None, weights: Array, valid: Array
) -> Array:
    def achieved(bandit: BaseBandit, answer: Array | None, weights: Array, valid: Array) -> Array:
        return unless_invalid(valid, achieved_time(bandit, goal, answer, weights))

    return each_instance(achieved, bandit, answer, weights, valid)


def achieved_time(bandit: BaseBandit, goal: Goal, answer: Array | None, weights: Array) -> Array:
    costing, shares = bandit.costing(goal), weights / jnp.where(weights.any(), weights.sum(), 1)
    if answer is None:
        answer, _ = jax.lax.stop_gradient(costing).furthest_under(jax.lax.stop_gradient(shares))
    _, divergence = costing.closest(answer, shares)
    if bandit.costs is not None:
        divergence /= jnp.where(weights.any(), (shares * bandit.costs).sum(), 1)
    finite = (divergence != 0) & ~jnp.isinf(divergence)
    limit = jnp.where(divergence == 0, jnp.inf, 0)
    return jnp.where(finite, 1 / jnp.where(finite, divergence, 1), limit)
