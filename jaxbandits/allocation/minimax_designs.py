"""Designs that minimise the largest variance over some directions: unchecked, for one instance.

design = xy_design(frame, active)  # jittable, with `active` (Z,) traced
pulls = numerics.apportionment.apportion(design.weights, total)
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.constraints import Feasible
from jaxbandits.allocation.solving.search import is_possible
from jaxbandits.goals import Pieces
from jaxbandits.models.linear.alternatives import LinearAlternatives
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.frame import Frame
from jaxbandits.models.linear.halfspace_costs import HalfspaceCosts
from jaxbandits.numerics.lanes import one_at_a_time
from jaxbandits.numerics.maximin.derivatives import differentiable, unless_settled
from jaxbandits.numerics.maximin.functions import Bracket
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.maximin.solve import (
    Method,
    aim_within,
    default_tolerance,
    is_large,
    maximize,
)
from jaxbandits.numerics.maximin.working_set import room
from jaxbandits.numerics.tracing.checks import require_room
from jaxbandits.numerics.tracing.pytrees import pytree

_BYTES_AT_ONCE = 16 * 10**9


@pytree
class Design:
    """Shares of the pulls that keep the largest of several variances small.

    Attributes:
        weights: Each arm's share, (K,). Even if there is nothing to measure.
        variance: The largest |y|² under V⁻¹ that the weights achieve. After n pulls, that over n
            is the largest variance of an estimate of <θ, y>. It is infinite if the constraints
            leave some y unmeasured.
        gap: The least possible variance is at least (1 − gap) times that.
        converged: Whether the input was valid and the gap is within 1e-6 (1e-3 in float32).
    """

    weights: Array
    variance: Array
    gap: Array
    converged: Array


def require_design_fits(
    name: str, problem: LinearProblem, *, pairs: bool, stack: bool = True, method: Method = None
) -> None:
    """For the directions between `pairs` of answers or else the arms, and a `stack` or one."""
    directions, count = _footprint(problem, pairs, method)
    count += (math.prod(problem.batch_shape) if stack else 1) * directions * problem.arms.shape[-1]
    what = f"{name} on {problem.num_arms:,} arms and {directions:,} directions"
    require_room(what, count, problem.arms.dtype, "Use fewer arms or answers, or a smaller stack")


def designs_at_once(problem: LinearProblem, *, pairs: bool, method: Method = None) -> int:
    """How many of a stack fit in memory together, on whichever device solves them."""
    size = _footprint(problem, pairs, method)[1] * problem.arms.dtype.itemsize
    return max(_BYTES_AT_ONCE // size, 1)


def _footprint(problem: LinearProblem, pairs: bool, method: Method) -> tuple[int, int]:
    """The directions of one design, and the numbers that its solver holds, as XLA lays them out."""
    arms, (answers, size) = problem.num_arms, problem.answers.shape[-2:]
    directions = math.comb(answers, 2) if pairs else arms
    if method is None and is_large(arms, directions, size):
        # Copies of the features, and the tables of a working set.
        return directions, 12 * (directions + arms) * (size + 2) + 8 * room(arms, size)[1] ** 2
    # Six tables of directions by arms, and two of arms by arms.
    return directions, (6 * directions + 2 * arms) * arms


def g_design(frame: Frame, feasible: Feasible | None = None) -> Design:
    """For the arms themselves."""
    return _design(frame, frame.arms, jnp.ones(len(frame.arms), bool), None, feasible)


def xy_design(
    frame: Frame, active: Array, method: Method = None, feasible: Feasible | None = None
) -> Design:
    """For the differences between active answers. The variance includes the noise's."""
    count = len(frame.answers)
    first, second = np.triu_indices(count, 1 if count > 1 else 0)
    counted = active[first] & active[second] & frame.rivals[first, second]
    return _design(frame, frame.answers[first] - frame.answers[second], counted, method, feasible)


def _design(
    frame: Frame, directions: Array, counted: Array, method: Method, feasible: Feasible | None
) -> Design:
    size, dtype = len(frame.arms), frame.arms.dtype
    feasible, tolerance = feasible or Feasible(size), default_tolerance(dtype)
    functions, unit = HalfspaceCosts.scaled(frame.arms, directions, counted, frame.spanned)
    pieces = Pieces(
        functions.directions[:, None], jnp.ones((len(counted), 1), dtype), functions.counted
    )
    possible = is_possible(LinearAlternatives(frame, None, pieces, False), feasible)
    settled = ~(functions.counted.any() & possible)
    problem, unit = feasible.over(functions, unit)

    def search(problem: Limited, cutoff: Array) -> Bracket:
        even = jnp.full(size, 1 / size, dtype)
        return maximize(problem, even, aim_within(tolerance, dtype), cutoff, method=method)

    found = one_at_a_time(search)(problem, jnp.where(settled, jnp.inf, 0 * unit))
    value, weights = differentiable(unless_settled(settled, problem), found, method)
    gap = jnp.where(settled, 0, jnp.maximum(found.gap, 0))
    variance = jnp.where(settled, jnp.where(possible, 0, jnp.inf), unit**-2 / value)
    weights = jnp.where(settled, feasible.centre(dtype), feasible.lift(weights))
    return Design(weights, variance, gap, gap <= tolerance)
