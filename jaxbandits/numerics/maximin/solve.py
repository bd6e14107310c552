"""Solving a maximin problem, by the method that suits its size."""

from typing import Literal

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics.maximin.dense import newton_ascent
from jaxbandits.numerics.maximin.functions import Bracket, Concave
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.maximin.projected_gradient import gradient_ascent
from jaxbandits.numerics.maximin.working_set import among_instances, dimension_of, finish, room

# None chooses by size.
Method = Literal["projected_gradient", "newton"] | None
METHODS = "projected_gradient", "newton"

_MOST_GRADIENT_STEPS = 20_000
# With fewer weights a Newton step is so cheap that gradient steps only add to the compilation.
_LEAST_SIZE_FOR_GRADIENT_START = 64
# Gradient steps have found what matters by this gap, or after so many.
_ROUGH_GAP, _ROUGH_STEPS = 0.03, 40


def default_tolerance(dtype: DTypeLike, *, polish: bool = True) -> float:
    return 1e-6 if polish and jnp.finfo(dtype).bits == 64 else 1e-3


def aim_within(tolerance: Array | float, dtype: DTypeLike, *, polish: bool = True) -> Array:
    """The gap to solve to. Newton's last digits are cheap, and the derivatives need them."""
    margin = 2 if not polish else 100 if jnp.finfo(dtype).bits == 64 else 10
    return jnp.asarray(tolerance / margin, dtype)


def is_large(size: int, count: int, dimension: int | None) -> bool:
    """Whether a working set beats Newton steps on all `size` weights and `count` functions."""
    _, places = room(size, dimension)
    part = min(size, places) ** 2 * (min(size, places) + min(count, places))
    return size >= _LEAST_SIZE_FOR_GRADIENT_START and size**2 * (size + count) > 12 * part


def is_in_parts(functions: Concave, size: int, method: Method) -> bool:
    if method is None:
        return is_large(size, len(functions.counted), dimension_of(functions))
    return method == "projected_gradient"


def maximize(
    problem: Limited,
    start: Array,
    aim: Array,
    cutoff: Array,
    *,
    method: Method = None,
    polish: bool = True,
) -> Bracket:
    """Brackets the maximum to a relative `aim`, or shows it below `cutoff`, from some weights."""
    size, functions = len(start), problem.functions
    bracket = Bracket.unknown(size, len(problem.counted), aim.dtype)._replace(weights=start)
    if not problem.is_plain:
        many = problem.shares is None and problem.instances > 8 * room(size, None)[1]
        bracket = (among_instances if many else newton_ascent)(problem, bracket, aim, cutoff)
        # Equalities that nearly repeat each other can defeat the repair of the weights.
        allowed = problem.limits is None or problem.limits.allow(bracket.weights)
        return bracket._replace(upper=jnp.where(allowed, bracket.upper, jnp.inf))
    if not polish:
        return gradient_ascent(functions, bracket, aim, cutoff, _MOST_GRADIENT_STEPS)
    if is_in_parts(functions, size, method):
        rough = jnp.maximum(aim, _ROUGH_GAP)
        bracket = gradient_ascent(functions, bracket, rough, cutoff, _ROUGH_STEPS)
        return finish(functions, bracket, aim, cutoff)
    if size >= _LEAST_SIZE_FOR_GRADIENT_START:
        bracket = gradient_ascent(functions, bracket, aim, cutoff, size // 8)
    return newton_ascent(functions, bracket, aim, cutoff)
