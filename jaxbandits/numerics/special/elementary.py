"""Logarithms and exponentials from multiplications and additions, for the innermost loops.

In float32 they are within a few roundings, at a third of the cost of XLA's, which divide and
provide for every special case. Other types get XLA's. `log` has no derivative.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def fitted(function: Callable[[Any], Any], degree: int, *interval: float) -> list[float]:
    """The coefficients of a polynomial that is close to `function` over an interval."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, interval)
    return np.real(series.convert(kind=np.polynomial.Polynomial).coef).tolist()


def polynomial(coefficients: Sequence[Any], x: Array) -> Array:
    """By Estrin's scheme, whose steps need not wait for each other as Horner's do."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = itertools.zip_longest(coefficients[::2], coefficients[1::2])
    return polynomial([low if high is None else low + high * x for low, high in pairs], x * x)


# Each is within 1e-7 of its function.
_LOG = fitted(lambda x: np.log1p(x) / x, 8, -0.25, 0.5)
_EXP = fitted(lambda x: np.expm1(x) / x, 5, -0.35, 0.35)
_LEAST = np.float32(0.75).view(np.int32)


def log(x: Array) -> Array:
    """ln x for a positive, finite and normal x."""
    if x.dtype != jnp.float32:
        return jnp.log(x)
    bits = lax.bitcast_convert_type(x, jnp.int32) - _LEAST
    excess = lax.bitcast_convert_type((bits & (2**23 - 1)) + _LEAST, x.dtype) - 1
    return (bits >> 23).astype(x.dtype) * math.log(2) + excess * polynomial(_LOG, excess)


def log1p(x: Array) -> Array:
    """ln(1 + x) for x above −1 and below 2^126."""
    if x.dtype != jnp.float32:
        return jnp.log1p(x)
    exponent = (lax.bitcast_convert_type(1 + x, jnp.int32) - _LEAST) >> 23
    scale = _power_of_two(-exponent)
    excess = x * scale + (scale - 1)
    return exponent.astype(x.dtype) * math.log(2) + excess * polynomial(_LOG, excess)


def expm1(x: Array) -> Array:
    """exp(x) − 1 for x up to 87, where it stops. Above 1 the error is that of rounding x."""
    if x.dtype != jnp.float32:
        return jnp.expm1(x)
    x = jnp.where(x < -87, -87, jnp.where(x > 87, 87, x))
    exponent = jnp.floor(x * (1 / math.log(2)) + 0.5)
    rest, scale = x - exponent * math.log(2), _power_of_two(exponent.astype(jnp.int32))
    return scale * (rest * polynomial(_EXP, rest)) + (scale - 1)


def _power_of_two(exponent: Array) -> Array:
    return lax.bitcast_convert_type((exponent + 127) << 23, jnp.float32)
