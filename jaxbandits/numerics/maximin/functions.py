"""Maximising the least of several concave functions over the simplex: terms and certificates.

Each function h_x is positive and homogeneous, h_x(c w) = c h_x(w). It therefore lies below its
tangent plane through 0, so any mixture p of the functions and any weights w > 0 give

    min_x h_x(w)  ≤  the maximum  ≤  max_a Σ_x p_x ∂h_x/∂w_a.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import choose, pytree, static


class Expansion(NamedTuple):
    """Z functions around some K weights. All is finite, even for those that do not count."""

    values: Array  # (Z,)
    slopes: Array  # (Z, K)
    curvature: Callable[[Array], Array]  # a mixture (Z,) to minus its Hessian (K, K)
    shortcut: Callable[[Array], Array] | None = None  # `prices` without the table of slopes

    def prices(self, mixture: Array) -> Array:
        """The gradient of a mixture (Z,) of the functions, (K,)."""
        return dot(mixture, self.slopes) if self.shortcut is None else self.shortcut(mixture)


class Concave(Protocol):
    """A pytree of functions whose values are of order 1 at equal weights."""

    @property
    def counted(self) -> Array:
        """Which of the functions take part, (Z,). At least one must."""

    @property
    def traits(self) -> tuple[Array | None, Array]:
        """A row for each weight and one for each function, which are alike for near copies.

        Weights have rows only if the functions read them through Σ weights[a] row_a row_a'.
        """

    def expand(self, weights: Array) -> Expansion: ...

    def only(self, kept: Array) -> "Concave":
        """The functions with these indices."""


class OfRows(Concave, Protocol):
    """Functions whose weights have `traits`."""

    def pooled(self, kept: Array, pool: Array) -> Concave:
        """As functions of the `kept` weights, a multiple of `pool` (K,), and one of even shares."""


@pytree
class Pooled:
    """Functions of rows, where each of the last two weights is that of `length` rows."""

    functions: Concave
    length: int = static()

    @classmethod
    def of(cls, rebuild: Callable[[Array], Concave], rows: Array, kept: Array, pool: Array) -> Any:
        """Any weights on the rows do what weights of 1 do on their triangular factor."""

        def factor(shares: Array) -> Array:
            weighted = jnp.sqrt(shares)[:, None] * rows
            # Fixed axes give the first derivative, which that of QR does not where the rank is low.
            return dot(jnp.linalg.qr(jax.lax.stop_gradient(weighted))[0].T, weighted)

        factors = jax.lax.map(factor, jnp.stack([pool, jnp.full_like(pool, 1 / len(pool))]))
        return cls(rebuild(jnp.concatenate([rows[kept], *factors])), factors.shape[1])

    @property
    def counted(self) -> Array:
        return self.functions.counted

    @property
    def traits(self) -> tuple[None, Array]:
        return None, self.functions.traits[1]

    def only(self, kept: Array) -> "Pooled":
        return Pooled(self.functions.only(kept), self.length)

    def expand(self, weights: Array) -> Expansion:
        def pull_back(rows: Array) -> Array:
            own, pools = jnp.split(rows, [len(weights) - 2], 1)
            return jnp.concatenate([own, pools.reshape(len(rows), 2, -1).sum(-1)], 1)

        spread = jnp.concatenate([weights[:-2], jnp.repeat(weights[-2:], self.length)])
        values, slopes, curvature, _ = self.functions.expand(spread)
        return Expansion(values, pull_back(slopes), lambda p: pull_back(pull_back(curvature(p)).T))


@pytree
class Floored:
    """The same functions of `lift(weights)`, which covers the shares of at least `floors` (K,)."""

    functions: Concave
    floors: Array
    free: Array  # the share that the floors leave
    even: bool = static()  # whether all floors are one, which pooling needs

    @property
    def counted(self) -> Array:
        return self.functions.counted

    @property
    def traits(self) -> tuple[Array | None, Array]:
        rows, pieces = self.functions.traits
        return rows if self.even else None, pieces

    def lift(self, weights: Array) -> Array:
        return self.floors * weights.sum() + self.free * weights

    def expand(self, weights: Array) -> Expansion:
        def pull_back(rows: Array) -> Array:
            return dot(rows, self.floors)[..., None] + self.free * rows

        local = self.functions.expand(self.lift(weights))
        return Expansion(
            local.values,
            pull_back(local.slopes),
            lambda p: pull_back(pull_back(local.curvature(p)).T),
            lambda p: pull_back(local.prices(p)),
        )

    def only(self, kept: Array) -> "Floored":
        return Floored(self.functions.only(kept), self.floors, self.free, self.even)

    def pooled(self, kept: Array, pool: Array) -> "Floored":
        """Even floors are all one floor on the even shares."""
        floors = jnp.pad(self.floors.sum(keepdims=True), (len(kept) + 1, 0))
        return Floored(cast(OfRows, self.functions).pooled(kept, pool), floors, self.free, True)


@pytree
class Priced:
    """The same functions of what is spent on each weight, at these `prices` (K,)."""

    functions: Concave
    prices: Array

    @property
    def counted(self) -> Array:
        return self.functions.counted

    @property
    def traits(self) -> tuple[None, Array]:
        return None, self.functions.traits[1]

    def expand(self, weights: Array) -> Expansion:
        local = self.functions.expand(weights / self.prices)
        return Expansion(
            local.values,
            local.slopes / self.prices,
            lambda p: local.curvature(p) / self.prices / self.prices[:, None],
            lambda p: local.prices(p) / self.prices,
        )

    def only(self, kept: Array) -> "Priced":
        return Priced(self.functions.only(kept), self.prices)


class Bracket(NamedTuple):
    """The best bounds found on the maximum, and the points that prove them."""

    lower: Array
    upper: Array
    weights: Array  # (K,), in the simplex; they achieve `lower`
    mixture: Array  # (Z,), in the simplex; it gave `upper`
    witness: Array  # (K,), the weights at which it did

    @classmethod
    def unknown(cls, size: int, count: int, dtype: DTypeLike) -> "Bracket":
        """No bounds yet, on `count` functions of `size` weights."""
        lower, upper = jnp.asarray(0, dtype), jnp.asarray(jnp.inf, dtype)
        even = jnp.full(size, 1 / size, dtype)
        return cls(lower, upper, even, jnp.zeros(count, dtype), even)

    @classmethod
    def at(
        cls,
        functions: Concave,
        weights: Array,
        mixture: Array,
        local: Expansion,
        prices: Array | None = None,  # of the mixture, if they are at hand
    ) -> "Bracket":
        """The bounds from one point. Neither the weights nor the mixture need sum to 1."""
        least = jnp.where(functions.counted, local.values, jnp.inf).min()
        total, mass = weights.sum(), mixture.sum()
        shares, mixture = weights / total, mixture / mass
        upper = dot(mixture, local.slopes).max() if prices is None else prices.max() / mass
        return cls(least / total, upper, shares, mixture, shares)

    def tightened(self, other: "Bracket") -> "Bracket":
        """The better of each bound. A NaN in `other` never wins."""
        sound = jnp.isfinite(other.lower + other.upper)
        raised = sound & (other.lower > self.lower)
        lowered = sound & (other.upper < self.upper)
        below = choose(raised, other, self)
        return choose(lowered, other, self)._replace(lower=below.lower, weights=below.weights)

    @property
    def gap(self) -> Array:
        return 1 - self.lower / self.upper

    def is_open(self, tolerance: Array | float, cutoff: Array | float) -> Array:
        """Whether the bounds are still apart, and the maximum may yet exceed `cutoff`."""
        return (self.lower < (1 - tolerance) * self.upper) & (self.upper > cutoff)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def envelope(lagrangian: Callable[[Any, Any], Array], given: object, optimum: Any) -> Array:
    """0, with the derivatives of an optimal value: the slope of `lagrangian` in `given` alone.

    The higher ones are right if `optimum` carries its own.
    """
    return jnp.zeros((), jax.tree.leaves(optimum)[0].dtype)


@envelope.defjvp
def _envelope_jvp(lagrangian: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    given, optimum = primals
    _, change = jax.jvp(lambda given: lagrangian(given, optimum), (given,), tangents[:1])
    return envelope(lagrangian, *primals), change
