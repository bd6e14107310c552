"""The supermartingales behind `EValue`, for the families that have them in closed form.

With d the error of an arm's estimate, each is exp(F(τ)) for a real τ. Averaged over a normal law of
τ with the variance C, F is at least N u d − A − W C/2, where u is chosen and the law's centre
follows from it. docs/proofs.md has the proofs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class GaussianTilts(NamedTuple):
    """One entry an arm. The other families change the methods."""

    pulls: Any  # N
    spread: Any  # W
    scale: Any  # the square of a fixed scale of the rewards
    means: Any

    def most(self, variance: Array, coefficient: Array) -> Any:
        """The largest |u| allowed, for u of the sign of the coefficient. None for no limit."""
        return None

    def centre_and_cost(self, u: Array, variance: Array) -> tuple[Array, Array]:
        """The centre of the law of τ, and A."""
        return u, self.spread * u**2 / 2

    def swap_row(self, rival: Any, epsilon: Array) -> tuple[Any, Any, Array]:
        """For this arm against a rival: the coefficients of their errors, and the margin."""
        return 1, -1, self.means - rival.means + epsilon

    def direction(self) -> int:
        """The sign of an estimate's error when its mean is too high."""
        return 1

    def jeffreys(self, glr: Callable[[], Array], log_sizes: Array) -> Array | None:
        """ln e under Jeffreys's prior, if that is blended in. `log_sizes` sums ln 4N."""
        return None


class BernoulliTilts(GaussianTilts):
    def jeffreys(self, glr: Callable[[], Array], log_sizes: Array) -> Array:
        return jnp.nan_to_num(glr() - log_sizes / 2, nan=jnp.nan, posinf=0)[None]

    def most(self, variance: Array, coefficient: Array) -> Array:
        skew = (2 * self.means - 1) / 3
        room = jnp.maximum(1 - 4 * skew**2 * variance, 0) / jnp.maximum(4 * abs(skew), 1e-9)
        return jnp.where(skew * coefficient > 0, 0.9 * room, jnp.inf)

    def centre_and_cost(self, u: Array, variance: Array) -> tuple[Array, Array]:
        skew = (2 * self.means - 1) / 3
        height = u + skew * variance
        square = 1 - 4 * skew * height
        centre = 2 * height / (1 + jnp.sqrt(jnp.where(square > 0, square, 1)))
        return centre, jnp.where(square > 0, self.spread * centre**2 / 2, jnp.inf)


class PoissonTilts(GaussianTilts):
    def most(self, variance: Array, coefficient: Array) -> Array:
        return jnp.where(coefficient < 0, 0.9, jnp.inf).astype(variance.dtype)

    def centre_and_cost(self, u: Array, variance: Array) -> tuple[Array, Array]:
        return jnp.log1p(u) - variance / 2, self.spread * (u - jnp.log1p(u))


class RateTilts(PoissonTilts):
    """Waiting times estimate a rate as counts do, with the total time in place of the pulls."""

    def swap_row(self, rival: Any, epsilon: Array) -> tuple[Any, Any, Array]:
        """The wrong rates form a convex set, and this is a tangent to it."""
        beaten_at = self.means + epsilon
        return -((self.means / beaten_at) ** 2), 1, 1 / rival.means - 1 / beaten_at

    def direction(self) -> int:
        return -1
