"""Maximising the least of several concave functions over the simplex: terms and certificates.

Each function h_x is positive and homogeneous, h_x(c w) = c h_x(w). It therefore lies below its
tangent plane through 0, so any mixture p of the functions and any weights w > 0 give

    min_x h_x(w)  ≤  the maximum  ≤  max_a Σ_x p_x ∂h_x/∂w_a.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.linalg import dot
from jaxbandits.numerics.pytrees import choose, pytree


class Expansion(NamedTuple):
    """Z functions around some K weights. All is finite, even for those that do not count."""

    values: Array  # (Z,)
    slopes: Array  # (Z, K)
    curvature: Callable[[Array], Array]  # a mixture (Z,) to minus its Hessian (K, K)


class Concave(Protocol):
    """A pytree of functions whose values are of order 1 at equal weights."""

    @property
    def counted(self) -> Array:
        """Which of the functions take part, (Z,). At least one must."""

    def expand(self, weights: Array) -> Expansion: ...


@pytree
class Floored:
    """The same functions of `lift(weights)`, which covers the shares that are at least `floor`."""

    functions: Concave
    floor: Array

    @property
    def counted(self) -> Array:
        return self.functions.counted

    def _free(self, weights: Array) -> Array:
        return 1 - len(weights) * self.floor

    def lift(self, weights: Array) -> Array:
        return self.floor * weights.sum() + self._free(weights) * weights

    def expand(self, weights: Array) -> Expansion:
        def pull_back(rows: Array) -> Array:
            return self.floor * rows.sum(-1, keepdims=True) + self._free(weights) * rows

        values, slopes, curvature = self.functions.expand(self.lift(weights))
        return Expansion(values, pull_back(slopes), lambda p: pull_back(pull_back(curvature(p)).T))


class Bracket(NamedTuple):
    """The best bounds found on the maximum, and the points that prove them."""

    lower: Array
    upper: Array
    weights: Array  # (K,), in the simplex; they achieve `lower`
    mixture: Array  # (Z,), in the simplex; it gave `upper`

    @classmethod
    def unknown(cls, size: int, count: int, dtype: Any) -> "Bracket":
        """No bounds yet, on `count` functions of `size` weights."""
        lower, upper = jnp.asarray(0, dtype), jnp.asarray(jnp.inf, dtype)
        return cls(lower, upper, jnp.full(size, 1 / size, dtype), jnp.zeros(count, dtype))

    @classmethod
    def at(cls, functions: Concave, weights: Array, mixture: Array, local: Expansion) -> "Bracket":
        """The bounds from one point. Neither the weights nor the mixture need sum to 1."""
        least = jnp.where(functions.counted, local.values, jnp.inf).min()
        mixture = mixture / mixture.sum()
        total = weights.sum()
        return cls(least / total, dot(mixture, local.slopes).max(), weights / total, mixture)

    def tightened(self, other: "Bracket") -> "Bracket":
        """The better of each bound. A NaN in `other` never wins."""
        sound = jnp.isfinite(other.lower + other.upper)
        raised = sound & (other.lower > self.lower)
        lowered = sound & (other.upper < self.upper)
        lower, weights = choose(raised, (other.lower, other.weights), (self.lower, self.weights))
        upper, mixture = choose(lowered, (other.upper, other.mixture), (self.upper, self.mixture))
        return Bracket(lower, upper, weights, mixture)

    def is_open(self, tolerance: Array | float, cutoff: Array | float) -> Array:
        """Whether the bounds are still apart, and the maximum may yet exceed `cutoff`."""
        return (self.lower < (1 - tolerance) * self.upper) & (self.upper > cutoff)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def envelope(lagrangian: Callable[[Any, Any], Array], given: Any, optimum: Any) -> Array:
    """0, with the derivatives of an optimal value: the slope of `lagrangian` in `given` alone.

    The higher ones are right if `optimum` carries its own.
    """
    return jnp.zeros((), jax.tree.leaves(optimum)[0].dtype)


@envelope.defjvp
def _envelope_jvp(lagrangian: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    given, optimum = primals
    _, change = jax.jvp(lambda given: lagrangian(given, optimum), (given,), tangents[:1])
    return envelope(lagrangian, *primals), change
