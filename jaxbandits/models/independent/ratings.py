"""Bandits whose rewards are ratings on a finite scale."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.ratings import Histogram, Ratings
from jaxbandits.goals import Goal
from jaxbandits.goals.built_in import rounding_of
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.costs import checked_costs
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.models.independent.bandit import MOST_UNIT, Problem
from jaxbandits.models.noise import independent_noise
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import Valid, require, require_finite, require_positive
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    is_traced,
    option,
    pytree,
    real_array,
    static,
)

_MOST_RATINGS = 101


@pytree
class RatingsBandit(BaseBandit):
    """Pulling arm a gives `ratings[i]` with the chance `probabilities[a, i]`.

    Rules know the scale, and nothing of the laws on it. An arm is worth its mean rating.

    Moving a mean costs the least divergence to any law on the scale with the new mean. That may use
    ratings that the arm never gives. `closest_alternative` gives only the means.

    Attributes:
        ratings: The whole scale, in increasing order, with up to 101 steps. It cannot be traced.
        probabilities: (K, ratings), or (instances, K, ratings) for a stack. Rows sum to 1.
        costs, rewards: As in `Bandit`.

    Example:
        stars = jb.RatingsBandit([1, 2, 3], [[0.1, 0.3, 0.6], [0.3, 0.4, 0.3]])
        assert jb.optimal_allocation(stars, jb.Best()).answer == 0
    """

    ratings: Any = static()
    probabilities: Numeric
    costs: Numeric = option(None)
    rewards: Any = option(None)

    _axes: ClassVar = {"probabilities": ("arm", "rating")}
    most_unit = MOST_UNIT

    def __post_init__(self) -> None:
        if is_traced(self.ratings):
            raise ValueError("ratings fix the scale, so they cannot be traced")
        scale = real_array("ratings", self.ratings, np.float64)
        if scale.ndim != 1 or not 2 <= len(scale) <= _MOST_RATINGS:
            raise ValueError(f"ratings must be 2 to {_MOST_RATINGS} numbers; got {scale.shape}")
        require_finite("ratings", scale)
        apart = np.diff(scale) > 1e-5 * np.maximum(abs(scale[1:]), abs(scale[:-1]))
        require(apart, "ratings must increase, and differ within their first five digits")
        object.__setattr__(self, "ratings", tuple(scale.tolist()))
        super().__post_init__()

    def _known_labels(self) -> Labels:
        return Labels.of_scale(self.ratings)

    @property
    def problem(self) -> Problem:
        """All of the bandit but its probabilities."""
        return Problem(Ratings(self.ratings), self.num_arms, costs=self.costs)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.probabilities)[:-2]

    @property
    def num_arms(self) -> int:
        return np.shape(self.probabilities)[-2]

    @property
    def _shares(self) -> Array:
        return self.probabilities / self.probabilities.sum(-1, keepdims=True)

    @property
    def family(self) -> Histogram:
        shares = self._shares
        return Histogram(self.ratings, tuple(shares[..., i] for i in range(len(self.ratings))))

    @property
    def means(self) -> Array:
        """The mean rating of each arm, (K,)."""
        shares = self._shares
        return dot(shares, np.asarray(self.ratings, shares.dtype))

    @property
    def values(self) -> Array:
        """The worth of each answer, which here is the mean of each arm, (K,)."""
        return self.means

    @property
    def value_errors(self) -> Array:
        return 2 * dot(
            rounding_of(shares := self._shares), np.abs(self.ratings, dtype=shares.dtype)
        )

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        chances = real_array("probabilities", self.probabilities, dtype)
        if (
            chances.ndim not in (2, 3)
            or 0 in chances.shape
            or chances.shape[-1] != len(self.ratings)
        ):
            raise ValueError(
                f"probabilities must have one row an arm, and a column for each of the "
                f"{len(self.ratings)} ratings; got shape {chances.shape}"
            )
        batch_ndim, sums = chances.ndim - 2, chances.sum(-1)
        costs, valid = checked_costs(self.costs, dtype, chances.shape[:-1])
        valid &= require_positive("probabilities", chances, or_zero=True, batch_ndim=batch_ndim)
        message = "the probabilities of each arm must sum to 1"
        valid &= require(abs(sums - 1) <= 1e-3, message, got=sums, batch_ndim=batch_ndim)
        return dataclasses.replace(self, probabilities=chances, costs=costs), valid

    def point(self, goal: Goal) -> ArmPoint:
        return ArmPoint(self.family, jnp.asarray(self.means))

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        shares = self._shares
        scale = np.broadcast_to(np.asarray(self.ratings, shares.dtype), shares.shape)
        variances = (shares * (scale - self.means[..., None]) ** 2).sum(-1)
        return independent_noise(sums, (shares * abs(scale)).sum(-1), variances)
