"""One allocation for many instances."""

import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.arguments import (
    answer_unless_invalid,
    checked_tolerance,
    each_instance,
    trace_users_code,
    unless_invalid,
)
from jaxbandits.allocation.constraints import Feasible, arm_labels
from jaxbandits.allocation.precision import warn_unless_precise, widening
from jaxbandits.allocation.solving import shared
from jaxbandits.allocation.solving.search import Request, Solution, closest_points, vouched
from jaxbandits.allocation.times import achieved_time, checked_pair, solved
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.parameter_sets import Polytope
from jaxbandits.numerics.maximin.solve import aim_within
from jaxbandits.numerics.tracing.checks import require, require_choice, require_room
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, namespace, pytree, unstack


@pytree
class SharedAllocation:
    """One set of weights for all the instances of a stack.

    Attributes:
        time: The worst or the mean of `times`.
        weights: Each arm's share of the pulls, (K,).
        times: The time that those weights achieve on each instance, (instances,).
        answers: The correct answer that each instance confirms in that time.
        gap: A relative duality gap. With these `answers`, no allowed weights have a time below
            (1 − gap) time.
        covers_all_answers: Whether that holds with any correct answers too.
        lower_bound: A time that no allowed weights can beat, with any correct answers.
        converged: Whether the input was valid, its precision enough, and the gap within the
            tolerance.
        certified: Whether it converged, and the model is not a `Model` of your own.
    """

    time: Array
    weights: Array
    times: Array
    answers: Array
    gap: Array
    covers_all_answers: Array
    lower_bound: Array
    converged: Array
    certified: Array


@widening
def shared_allocation(
    stack: BaseBandit,
    goal: Goal,
    *,
    objective: Literal["worst", "mean"] = "worst",
    floor: Numeric = None,
    cap: Numeric = None,
    within: Polytope | None = None,
    tolerance: Numeric = None,
) -> SharedAllocation:
    """The weights whose worst or mean `allocation_time` over a stack of instances is least.

    It works under `jit` and `vmap`, and `time`, `weights` and `times` have derivatives. One
    instance with an infinite time makes both objectives infinite. Near ties rule both, so draws
    from a posterior need ε > 0.

    Where instances have several correct answers the problem is not convex. Up to 64 ways to choose
    them are all tried. Beyond that it starts from each instance's own furthest answer, and
    alternates between solving and giving each the answer that suits the weights, which never
    raises the time. `covers_all_answers` tells the two apart.

    Args:
        stack: Instances with the same number of arms and the same costs.
        goal: What to identify on each.
        objective: "worst" or "mean".
        floor, cap, within, tolerance: As for `optimal_allocation`.

    Example:
        guesses = jb.Bandit(jb.Gaussian(), [[1.0, 0.5, 0.0], [0.0, 0.5, 1.0]])
        plan = jb.shared_allocation(guesses, jb.Best(), objective="mean", cap=0.4)
        assert abs(plan.time - 46.67) < 0.05 and plan.covers_all_answers
    """
    require_choice("objective", objective, ("worst", "mean"))
    given = stack, goal
    stack, goal, valid = checked_pair(stack, goal)
    if not stack.batch_shape:
        raise ValueError("stack is one instance; see jb.stack, or use optimal_allocation")
    dtype, size = float_dtype(stack), stack.problem.num_arms
    feasible, allowed = Feasible.checked(size, dtype, floor, cap, within, arm_labels(given[0]))
    tolerance, in_range = checked_tolerance(tolerance, dtype, polish=True)
    if stack.costs is not None:
        message = "the instances must have the same costs, since they share one allocation"
        valid = valid & require(stack.costs == stack.costs[:1], message)
    valid, precise_enough = valid & allowed & in_range, warn_unless_precise(*given)
    flags = (namespace(flag).all(flag) for flag in (valid, precise_enough))
    return _share(stack, goal, feasible, tolerance, *flags, mean=objective == "mean")


@functools.partial(Program, trace_users_code=trace_users_code)
def _share(
    stack: BaseBandit,
    goal: Goal,
    feasible: Feasible,
    tolerance: Array,
    valid: Array,
    precise_enough: Array,
    *,
    mean: bool,
) -> SharedAllocation:
    count, size = stack.batch_shape[0], feasible.size
    rows = count * (unstack(stack, 0).costing(goal).num_functions + size)
    what = f"One allocation for {count:,} instances of {size:,} arms"
    require_room(what, 4 * rows * size, tolerance.dtype, "Use fewer instances")
    feasible = feasible.at(None if stack.costs is None else stack.costs.mean(0))
    request = Request(aim_within(tolerance, tolerance.dtype), feasible)
    fixed, asked, alone = jax.lax.stop_gradient((stack, goal, request))
    own = each_instance(lambda bandit: solved(bandit.costing(asked), alone), fixed)
    sharing = shared.Sharing(stack, goal, dataclasses.replace(request, alone=False), mean)
    found = shared.solve(sharing, own.answer)

    def outcome(bandit: BaseBandit, answer: Array) -> tuple[Array, Array]:
        time = achieved_time(bandit, goal, answer, found.weights)
        solution = Solution(time, found.weights, answer, jnp.zeros_like(time))
        chosen = dataclasses.replace(request, answer=answer)
        exact = vouched(solution, bandit.costing(goal), chosen, closest_points, by_trades=True)
        return time, exact.gap

    times, doubts = each_instance(outcome, stack, found.answers)
    time = jax.lax.stop_gradient(found.time)
    doubt = jnp.where(mean | (times > 0.95 * time), doubts, 0).max()
    # No weights serve an instance better than its own do.
    bounds = jnp.where(own.gap < 1, own.time * (1 - own.gap), 0)
    bound = bounds.mean() if mean else bounds.max()
    bound_gap = jnp.where(bound >= time, 0, 1 - bound / time)
    gap_of_all = jnp.where(found.tried_all, jnp.maximum(found.gap_of_all, doubt), 1)
    gap_of_all = jnp.minimum(gap_of_all, bound_gap)
    covers = (gap_of_all <= tolerance) | (found.tried_all & (doubt == 0))
    gap = jnp.where(covers, gap_of_all, jnp.maximum(found.gap, doubt))
    converged = valid & precise_enough & (gap <= tolerance) & ~jnp.isnan(time)
    bound = jnp.where(gap_of_all < 1, time * (1 - gap_of_all), 0)
    return SharedAllocation(
        unless_invalid(valid, found.time),
        unless_invalid(valid, found.weights),
        unless_invalid(valid, times),
        answer_unless_invalid(valid, found.answers),
        unless_invalid(valid, gap),
        covers & valid,
        unless_invalid(valid, bound),
        converged,
        converged & stack.is_certified,
    )
