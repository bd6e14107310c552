"""Root finding, and derivatives of roots that do not depend on how they were found."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

T = TypeVar("T")


def householder_step(newton_step: Array, second: Array, third: Array) -> Array:
    """What to subtract from a guess so that its error falls to the fourth power.

    The arguments are f/f', f''/f' and f'''/f' at the guess. Give the last two in the units of the
    first, as multiples of 1/`newton_step` and its square, so that neither overflows.
    """
    return newton_step * (1 - second / 2) / (1 - second + third / 6)


def slope_of(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The derivative of an elementwise function."""
    return lambda x: jax.jvp(function, (x,), (jnp.ones_like(x),))[1]


def _divide_by_slope(residual: Callable[[Any, Any], Any], given: Any, root: Any, value: Any) -> Any:
    return value / slope_of(lambda x: residual(given, x))(root)


def implicit(
    residual: Callable[[Any, T], Any],
    given: object,
    root: T,
    solve: Callable[[Any, T, Any], T] | None = None,
) -> T:
    """`root`, with the derivatives of every order that `residual(given, root) = 0` implies.

    Find the root from `stop_gradient(given)`, and pass in `given` all that the residual depends
    on. `solve(given, root, value)` applies the inverse of the Jacobian in the root to a value. It
    may be left out when the residual is elementwise.
    """
    solve = solve or functools.partial(_divide_by_slope, residual)

    @jax.custom_jvp
    def attached(given: object, root: T) -> T:
        return root

    @attached.defjvp
    def attached_jvp(primals: tuple[Any, T], tangents: tuple[Any, T]) -> tuple[T, T]:
        given, root = primals[0], attached(*primals)
        _, change = jax.jvp(lambda given: residual(given, root), (given,), tangents[:1])
        return root, jax.tree.map(jnp.negative, solve(given, root, change))

    return attached(given, jax.lax.stop_gradient(root))


def bisect(
    is_below: Callable[[Array], Array],
    lower: Array,
    upper: Array,
    steps: int,
    *,
    geometric: bool = False,
) -> tuple[Array, Array]:
    """The bracket, elementwise, of the point where `is_below` turns false. It has no derivative.

    Each step halves its width, or with `geometric` the logarithm of its ratio.
    """

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        lower, upper = bracket
        middle = jnp.sqrt(lower) * jnp.sqrt(upper) if geometric else (lower + upper) / 2
        below = is_below(middle)
        return jnp.where(below, middle, lower), jnp.where(below, upper, middle)

    return jax.lax.fori_loop(0, steps, halve, (lower, upper))


def find_root(
    residual: Callable[[Any, Array], Array], given: object, lower: Array, upper: Array
) -> Array:
    """Where an elementwise `residual(given, x)` turns from negative to positive, by bisection.

    The ends are never evaluated. The root is found to a rounding error of `upper - lower`, and is
    differentiable in `given`.
    """
    fixed, lower, upper = jax.lax.stop_gradient((given, lower, upper))
    steps = jnp.finfo(lower.dtype).nmant
    lower, upper = bisect(lambda x: residual(fixed, x) < 0, lower, upper, steps)
    return implicit(residual, given, (lower + upper) / 2)


def bracketed_newton(
    residual: Callable[[Any, Array], Array], given: object, lower: Array, upper: Array
) -> Array:
    """Where an elementwise residual turns positive within [0, 1]. It has no derivative."""
    eps = jnp.finfo(lower.dtype).eps

    def step(carry: Any) -> Any:
        x, lower, upper, done, steps = carry
        value, slope = jax.jvp(lambda x: residual(given, x), (x,), (jnp.ones_like(x),))
        lower, upper = jnp.where(value < 0, x, lower), jnp.where(value < 0, upper, x)
        aim, inset = x - value / slope, (upper - lower) / 16
        within = (slope > 0) & (aim >= lower) & (aim <= upper)
        moved = jnp.where(slope > 0, jnp.clip(aim, lower + inset, upper - inset), lower + 8 * inset)
        moved = jnp.where(within, aim, moved)
        # The error after a Newton step is about the square of that step.
        allowed = jnp.where(within, eps**0.5 * jnp.minimum(x, 1 - x), 0) + eps
        return (
            jnp.where(done, x, moved),
            lower,
            upper,
            done | ~(abs(moved - x) > allowed),
            steps + 1,
        )

    start = (lower + upper) / 2, lower, upper, lower >= upper, jnp.int32(0)
    return jax.lax.while_loop(lambda c: ~c[3].all() & (c[4] < 60), step, start)[0]


def least_sufficient(suffices: Callable[[float], Any], low: float, high: float) -> float:
    """A value within 0.1% of the least that suffices, or inf if none below `high` does.

    This is bisection in Python, for a test that cannot be traced.
    """
    found = math.inf
    while high > 1.001 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        if suffices(middle):
            found = high = middle
        else:
            low = middle
    return found
