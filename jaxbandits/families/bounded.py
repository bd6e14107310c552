"""Rewards of which only a range is known. They are ratings on a scale that the data may choose."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families.ratings import Histogram, Ratings
from jaxbandits.numerics.tracing.pytrees import pytree, static


@pytree
class OnPoints(Histogram):
    """A law on some points of the range `ratings`. They may differ by arm, and be traced."""

    points: tuple[Array, ...]

    # With so many leaves, tracing it anew at each use would take seconds.
    _bet = jax.jit(Histogram._bet)

    def scale(self, like: Any) -> Array:
        low, high = (jnp.full_like(like, end) for end in self.ratings)
        return jnp.stack([low, *self.points, high])

    def stacked_shares(self) -> Array:
        nothing = jnp.zeros_like(self.shares[0])
        return jnp.stack([nothing, *self.shares, nothing])


@pytree
class InRange(Ratings):
    """The tally is each arm's counts and their points, both (K, points). No run keeps it up."""

    ratings: tuple[float, ...] = static()  # the two ends

    in_words = "bounded rewards"
    _rewards = ""

    def in_support(self, reward: Any) -> Any:
        return self.in_range(reward)

    def fitted(self, statistics: Any) -> tuple[OnPoints, Array, Array]:
        counts, points = statistics.tally
        counts = jnp.where(statistics.pulls[:, None] > 0, counts, 1)
        shares = counts / counts.sum(1, keepdims=True)
        means = (shares * points).sum(1).clip(*self.ratings)
        return OnPoints(self.ratings, tuple(shares.T), tuple(points.T)), means, statistics.counts
