"""Designs that minimise the largest variance over some directions: unchecked, for one instance.

design = xy_design(frame, active)  # jittable, with `active` (Z,) traced
pulls = numerics.apportionment.apportion(design.weights, total)
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.backend import get_default_device

from jaxbandits.complexity.frame import Frame
from jaxbandits.complexity.variances import Precisions
from jaxbandits.numerics.checks import require_room
from jaxbandits.numerics.lanes import one_at_a_time
from jaxbandits.numerics.maximin import Bracket, Concave
from jaxbandits.numerics.maximin_solver import (
    aim_within,
    default_tolerance,
    differentiable,
    maximize,
    unless_settled,
)
from jaxbandits.numerics.pytrees import pytree
from jaxbandits.problems.linear import LinearProblem


@pytree
class Design:
    """Shares of the pulls that keep the largest of several variances small.

    Attributes:
        weights: Each arm's share, (K,). Even if there is nothing to measure.
        variance: The largest |y|² under V⁻¹ that the weights achieve. After n pulls, that over n
            is the largest variance of an estimate of <θ, y>.
        gap: The least possible variance is at least (1 − gap) times that.
        converged: Whether the input was valid and the gap is within 1e-6 (1e-3 in float32).
    """

    weights: Array
    variance: Array
    gap: Array
    converged: Array


def require_design_fits(
    name: str, problem: LinearProblem, *, pairs: bool, stack: bool = True
) -> None:
    """For the directions between `pairs` of answers or else the arms, and a `stack` or one."""
    arms, (answers, size) = problem.num_arms, problem.answers.shape[-2:]
    directions = math.comb(answers, 2) if pairs else arms
    instances = math.prod(problem.batch_shape) if stack else 1
    at_once = 1 if get_default_device().platform == "cpu" else instances
    # As XLA lays it out: six tables of directions by arms, and two of arms by arms.
    count = at_once * (6 * directions + 2 * arms) * arms + instances * directions * size
    what = f"{name} on {arms:,} arms and {directions:,} directions"
    require_room(what, count, problem.arms.dtype, "Use fewer arms or answers, or a smaller stack")


def g_design(frame: Frame) -> Design:
    """For the arms themselves."""
    return _design(frame, frame.arms, jnp.ones(len(frame.arms), bool))


def xy_design(frame: Frame, active: Array) -> Design:
    """For the differences between active answers. The variance includes the noise's."""
    count = len(frame.answers)
    first, second = np.triu_indices(count, 1 if count > 1 else 0)
    counted = active[first] & active[second] & frame.rivals[first, second]
    return _design(frame, frame.answers[first] - frame.answers[second], counted)


def _design(frame: Frame, directions: Array, counted: Array) -> Design:
    size, dtype = len(frame.arms), frame.arms.dtype
    functions, unit = Precisions.scaled(frame.arms, directions, counted, frame.spanned)
    trivial, tolerance = ~functions.counted.any(), default_tolerance(dtype)

    def search(functions: Concave, cutoff: Array) -> Bracket:
        return maximize(functions, size, aim_within(tolerance, dtype), cutoff)

    found = one_at_a_time(search)(functions, jnp.where(trivial, jnp.inf, 0 * unit))
    value, weights = differentiable(unless_settled(trivial, functions), found)
    gap = jnp.where(trivial, 0, jnp.maximum(1 - found.lower / found.upper, 0))
    variance = jnp.where(trivial, 0, unit**-2 / value)
    return Design(jnp.where(trivial, 1 / size, weights), variance, gap, gap <= tolerance)
