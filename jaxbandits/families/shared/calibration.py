"""The calibration functions of Kaufmann and Koolen (JMLR 2021), which make thresholds exact."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.roots import implicit
from jaxbandits.numerics.special.entropy_inverse import growth

_ZETA_TERMS = 8
_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)


def _zeta(excess: Array) -> Array:
    """Riemann's ζ(1 + excess) for excess in (0, 1], by the Euler-Maclaurin formula."""
    s, n = 1 + excess, _ZETA_TERMS
    total = sum(jnp.exp(-s * math.log(k)) for k in range(1, n))
    tail, rising = n / excess + 0.5, s
    for j, number in enumerate(_BERNOULLI_NUMBERS, 1):
        tail += number / math.factorial(2 * j) * rising / n ** (2 * j - 1)
        rising = rising * (s + 2 * j - 1) * (s + 2 * j)
    return total + tail * jnp.exp(-s * math.log(n))


def _smooth_penalty(slack: Array) -> Array:
    """All of g(λ) but its term −ln(1 − λ)/2, at λ = 1 − slack."""
    return 2 * (1 - slack) * (1 - jnp.log(4 * (1 - slack))) + jnp.log(_zeta(1 - 2 * slack))


@jax.jit
def gaussian_calibration(x: Array) -> Array:
    """C_G(x), the minimum of (g(λ) + x) / λ over λ in (1/2, 1), for x ≥ 0.

    Every λ gives a valid threshold, so what error is left lies on the safe side.
    """

    def objective(slack: Array, penalty: Array) -> Array:
        return (penalty - jnp.log(slack) / 2 + x) / (1 - slack)

    def improve(_: int, slack: Array) -> Array:
        # The derivative of the objective is zero where this map has its fixed point.
        penalty, slope = jax.jvp(_smooth_penalty, (slack,), (jnp.ones_like(slack),))
        return 0.5 / (objective(slack, penalty) + slope)

    slack = jax.lax.stop_gradient(jax.lax.fori_loop(0, 4, improve, 0.5 / (x + 5.7)))
    return objective(slack, _smooth_penalty(slack))


def _inverse_of_h(y: Array) -> Array:
    """The u ≥ 1 with u − ln u = y."""
    excess = growth(jnp.ones_like(y), jax.lax.stop_gradient(y) - 1)
    return 1 + implicit(lambda y, v: v - jnp.log1p(v) - (y - 1), y, excess)


@jax.jit
def exponential_calibration(x: Array) -> Array:
    """C_exp(x) for x ≥ 0, which serves every one-parameter exponential family."""
    y = (_inverse_of_h(1 + x) + math.log(math.pi**2 / 3)) / 2
    u, knee = _inverse_of_h(y), 1 / math.log(1.5)
    return 2 * jnp.where(u >= knee, jnp.exp(1 / u) * u, 1.5 * (y + math.log(knee)))
