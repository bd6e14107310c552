"""Quantiles of Beta and Gamma laws, for any shapes from 1 up and far into the tail.

As a function of its log odds (Beta) or its logarithm (Gamma), measured from the mode, either law
has a density exp(−D(u)) with D convex. The log of the tail is then concave, so Newton's method
converges from anywhere. The tail comes from quadrature, whose cost and accuracy do not depend on
the shapes; the continued fractions in `jax.scipy.special` lose both as the shapes grow.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.random.variates import stirling_error
from jaxbandits.numerics.special import elementary
from jaxbandits.numerics.special.elementary import log

_MOST_STEPS = 50
# Of `beta_log_odds_range`: its Newton steps, and the levels of its fraction, an odd number.
_ROUGH_STEPS, _LEVELS = 3, 7


def beta_upper_quantile(a: Array, b: Array, tail: Array) -> Array:
    """The x that a Beta(a, b) draw exceeds with probability `tail`. All have one shape."""
    flip, tail = _nearer_tail(tail)
    total, sign = a + b, jnp.where(a <= b, flip, -flip)
    deviance = functools.partial(_beta_deviance, jnp, jnp.minimum(a, b), total, sign)
    correction = stirling_error(a) + stirling_error(b) - stirling_error(total)
    u = _solve(deviance, a * (b / total), correction, sign, tail)
    return a / (a + b * jnp.exp(-flip * u))


def _beta_deviance(using: Any, small: Array, total: Array, sign: Array, u: Array) -> Array:
    """Written for the smaller shape, D does not cancel. `using` has `log1p` and `expm1`."""
    small, total, sign = (jnp.broadcast_to(x, u.shape) for x in (small, total, sign))
    return total * using.log1p(small / total * using.expm1(sign * u)) - small * sign * u


def beta_log_odds_range(a: Array, b: Array, tail: Array) -> tuple[Array, Array]:
    """Bounds on the log odds of `beta_upper_quantile`, for a whole a and a tail of at most 1/2.

    They cost a tenth as much, and for a small tail are within a thousandth of a deviation. The log
    of the tail is concave, so its tangent gives an upper bound. Beyond the mode the tail itself is
    convex, so its tangent gives a lower one.
    """
    small, total, sign = jnp.minimum(a, b), a + b, jnp.where(a <= b, 1, -1).astype(a.dtype)
    width, eps = jax.lax.rsqrt(a * (b / total)), jnp.finfo(a.dtype).eps
    # Stieltjes's fraction for `stirling_error` is too high, by less than 1.2e-4 / x^4.
    first, second, both = (1 / (12 * x + 2 / (5 * x + 53 / (42 * x))) for x in (a, b, total))
    target = log(tail * math.sqrt(2 * math.pi) * width) + first + second - both
    slack = 2.4e-4 / small**4 + 1e-5

    def narrow(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        u = jnp.maximum(bounds[1], 0)
        least, most = _tail_over_density(a, b, b / a * jnp.exp(-u))
        # The log of the density over the tail that is wanted.
        height = -_beta_deviance(elementary, small, total, sign, u) - target
        excess = log(most) + height + slack
        low = u + least - jnp.exp(slack - height)
        return low, u + jnp.where(excess > 0, most, least) * excess

    start = _reach(_level_of(tail), width, sign)
    low, high = jax.lax.fori_loop(0, _ROUGH_STEPS, narrow, (start, start))
    mode = log(a / b)
    rounding = 4 * eps * (1 + abs(mode) + abs(high))
    return jnp.where(low > 0, mode + low - rounding, -jnp.inf), mode + high + rounding


def _tail_over_density(a: Array, b: Array, odds: Array) -> tuple[Array, Array]:
    """Bounds on it, at a point beyond the mode with these odds against.

    It is (1 + odds) / (b t₁) in Gauss's fraction t = 1 − c / (1 + d / t'), which ends at level a.
    Each t lies between 0 and 1, and falls as the next rises.
    """
    a, b, odds = (jnp.broadcast_to(x, (2, *x.shape)) for x in (a, b, odds))

    def level(number: Array, t: Array) -> Array:
        k = (_LEVELS - number).astype(a.dtype)
        g, e, h = b + (2 * k - 2), b + (2 * k - 1), b + 2 * k
        c, d = jnp.where(a > k, a - k, 0) * (b + (k - 1)) * odds, k * (a + b + (k - 1)) * odds
        return 1 - c * (h * t) / (g * (e * h * t + d))

    ends = jax.lax.broadcasted_iota(a.dtype, a.shape, 0)
    least, most = (1 + odds) / (b * jax.lax.fori_loop(0, _LEVELS, level, ends))
    return least, most


def gamma_quantile(shape: Array, tail: Array, *, upper: bool) -> Array:
    """The x that a Gamma(shape) draw is above (if `upper`) or below with probability `tail`."""
    flip, tail = _nearer_tail(tail)
    sign = flip if upper else -flip

    def deviance(u: Array) -> Array:
        shape_, sign_ = (jnp.broadcast_to(x, u.shape) for x in (shape, sign))
        return shape_ * (jnp.expm1(sign_ * u) - sign_ * u)

    return shape * jnp.exp(sign * _solve(deviance, shape, stirling_error(shape), sign, tail))


def _nearer_tail(tail: Array) -> tuple[Array, Array]:
    return jnp.where(tail > 0.5, -1, 1).astype(tail.dtype), jnp.minimum(tail, 1 - tail)


def _level_of(tail: Array) -> Array:
    """Roughly the z² / 2 beyond which a normal law has this tail."""
    level = -jnp.log(jnp.maximum(2 * tail, jnp.finfo(tail.dtype).tiny))
    return level - jnp.log1p(2 * level) / 2


def _reach(level: Array, width: Array, sign: Array) -> Array:
    """Roughly where D has this level."""
    normal = jnp.sqrt(2 * jnp.maximum(level, 0)) * width
    return jnp.where(sign > 0, elementary.log1p(normal + normal**2 / 3), normal + normal**2 / 3)


def _solve(
    deviance: Callable[[Array], Array],
    curvature: Array,
    correction: Array,
    sign: Array,
    tail: Array,
) -> Array:
    """The u beyond which the density has mass `tail` ≤ 1/2. D is steep where `sign` is positive."""
    precision = jnp.finfo(tail.dtype)
    points, masses = np.polynomial.legendre.leggauss(precision.bits * 3 // 4 - 8)
    nodes, weights = (
        jnp.asarray(x / 2, tail.dtype).reshape(-1, *[1] * tail.ndim) for x in (points + 1, masses)
    )
    drop = -math.log(precision.eps)
    width = jax.lax.rsqrt(curvature)
    log_tail = jnp.log(jnp.maximum(tail, precision.tiny))
    target = log_tail + correction + jnp.log(math.sqrt(2 * math.pi) * width)

    def slope(u: Array) -> tuple[Array, Array]:
        return jax.jvp(deviance, (u,), (jnp.ones_like(u),))

    def improve(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        count, u, end, _ = carry
        here, lean = slope(u)
        # The end of the integral follows along, by a Newton step of its own.
        there, steepness = slope(end)
        end += (here + drop - there) / steepness
        points = u[None] + nodes * (end - u)[None]
        ratio = (end - u) * (weights * jnp.exp(here[None] - deviance(points))).sum(0)
        step = (jnp.log(ratio) - here - target) * ratio
        # Halley's correction, which cubes the error where Newton's step would square it.
        step /= jnp.clip(1 + step * (1 / ratio - lean) / 2, 0.75, 2)
        unsettled = jnp.maximum(abs(step) / width, abs(here + drop - there) * tolerance)
        return count + 1, u + step, jnp.maximum(end, u + step + width / 8), unsettled

    tolerance = float(precision.eps) ** (1 / 3)
    level = _level_of(tail)
    u, end = _reach(level, width, sign), _reach(level + drop, width, sign)
    start = jnp.int32(0), u, end, jnp.ones_like(tail)
    _, u, _, _ = jax.lax.while_loop(
        lambda carry: (carry[0] < _MOST_STEPS) & (carry[3] > tolerance).any(), improve, start
    )
    return jnp.where(tail > 0, u, jnp.inf)
