"""What the allocation functions share: checks of their arguments, and the handling of stacks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals import Goal
from jaxbandits.goals.conformance import trace_goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.maximin.solve import default_tolerance
from jaxbandits.numerics.tracing.checks import Valid, require, require_positive, require_scalar
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.platforms import for_each_platform, on_cpu
from jaxbandits.numerics.tracing.pytrees import Numeric, float_dtype, namespace, real_array


def checked_tolerance(tolerance: Numeric, dtype: DTypeLike, *, polish: bool) -> tuple[Array, Valid]:
    tolerance = default_tolerance(dtype, polish=polish) if tolerance is None else tolerance
    require_scalar("tolerance", tolerance)
    tolerance = real_array("tolerance", tolerance, dtype)
    in_range = (tolerance > 0) & (tolerance < 1)
    return tolerance, require(in_range, "tolerance must be in (0, 1)", got=tolerance)


def checked_weights(
    weights: Numeric, bandit: BaseBandit, name: str = "weights"
) -> tuple[Array, Valid]:
    weights = real_array(name, weights, float_dtype(bandit))
    weights = for_each_instance(name, weights, bandit, (bandit.problem.num_arms,))
    batch_ndim = len(bandit.batch_shape)
    return weights, require_positive(name, weights, or_zero=True, batch_ndim=batch_ndim)


def checked_start(start: Numeric, bandit: BaseBandit) -> tuple[Array | None, Valid]:
    """As positive shares, since the solvers work inside the simplex."""
    if start is None:
        return None, True
    start, valid = checked_weights(start, bandit, "start")
    valid &= require(start.any(-1), "start must not be all 0", batch_ndim=len(bandit.batch_shape))
    return 0.999 * start / start.sum(-1, keepdims=True) + 0.001 / start.shape[-1], valid


def blank_answer(bandit: BaseBandit | BaseProblem, goal: Goal) -> np.ndarray:
    """Zeros in the shape and the type of an answer."""
    values = np.zeros(bandit.problem.value_shape, float_dtype(bandit))
    form = jax.eval_shape(_natural_answer, goal, values)
    return np.zeros(form.shape, bool if form.dtype == bool else np.int32)


def _natural_answer(goal: Goal, values: Array) -> Array:
    return jnp.asarray(goal.answer(values))


def checked_answer(answer: Any, bandit: BaseBandit, goal: Goal) -> tuple[Array | None, Valid]:
    """A problem serves in place of the bandit."""
    if answer is None:
        return None, True
    answer, form = real_array("answer", answer), blank_answer(bandit, goal)
    count, batch_ndim = bandit.problem.num_values, len(bandit.batch_shape)
    if form.dtype == bool:
        answer = for_each_instance("answer", answer, bandit, form.shape)
        message = "answer must be true or false for this goal"
        return answer != 0, require(answer * answer == answer, message, batch_ndim=batch_ndim)
    if answer.dtype.kind not in "iu":
        raise ValueError(f"answer must be an index, counted from 0; got {answer.dtype} values")
    answer = for_each_instance("answer", answer, bandit, form.shape)
    valid = goal.check_answer(answer, count, batch_ndim)
    return answer.astype(np.int32), valid


def for_each_instance(name: str, value: Array, bandit: Any, shape: tuple[int, ...]) -> Array:
    full = (*bandit.batch_shape, *shape)
    if value.shape not in (shape, full):
        expected = f"{shape}" if full == shape else f"{shape} or {full}"
        raise ValueError(f"{name} must have shape {expected}, got {value.shape}")
    return namespace(value).broadcast_to(value, full)


def unless_invalid(valid: Array, value: Array) -> Array:
    """A product rather than a selection, so that the derivatives are NaN too."""
    return value * jnp.where(valid, 1, jnp.nan).astype(value.dtype)


def answer_unless_invalid(valid: Array, answer: Array) -> Array:
    return answer & valid if answer.dtype == bool else jnp.where(valid, answer, -1)


def each_instance(
    function: Callable[..., Any], bandit: Any, *others: Any, at_once: int | None = None
) -> Any:
    """Over a stack if there is one, with all its instances together or so many `at_once`."""
    if not bandit.batch_shape:
        return function(bandit, *others)
    factors = not bandit.problem.has_independent_arms
    return over_stack(function, (bandit, *others), factors=factors, at_once=at_once)


def over_stack(
    function: Callable[..., Any],
    stack: tuple[Any, ...],
    *,
    factors: bool,
    at_once: int | None = None,
) -> Any:
    """`vmap`, for a function that perhaps `factors` matrices."""

    def mapped(*stack: Any) -> Any:
        # Batches of LAPACK share one pool of threads, and several at once wait for it for ever.
        size = 1 if factors and on_cpu() else at_once
        if size is None or size > len(jax.tree.leaves(stack)[0]):
            return jax.vmap(function)(*stack)
        return jax.lax.map(lambda own: function(*own), stack, batch_size=size if size > 1 else None)

    return (for_each_platform(mapped) if factors else mapped)(*stack)


def trace_users_code(bandit: BaseBandit, goal: Goal, *_: object) -> Any:
    """Calls whatever may be a user's code."""
    family, means = bandit.problem.family, jnp.asarray(bandit.means)
    found: Any = trace_goal(
        goal, jnp.asarray(bandit.values).reshape(-1, *bandit.problem.value_shape)[0]
    )
    found += (bandit.trace_model(),)
    if holds_users_code(family):
        found += (
            family.divergence(means, means + 1),
            family.variance(means),
            family.lowest,
            family.highest,
        )
    return found
