"""The m arms with the highest scores, kept up to date in time linear in K."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics import random


class Leaders(NamedTuple):
    """A pull changes one score, so at most one leader has to make way."""

    inside: Array  # (K,) booleans
    seed: Array  # a hash of the arms pulled so far, which breaks ties where there is no key

    @classmethod
    def start(cls, num_arms: int, size: int) -> Self:
        return cls(jnp.arange(num_arms) < size, jnp.uint32(0))

    def after_pull(self, arm: Array, scores: Array) -> Self:
        moved = self._replace(seed=random.scramble(self.seed + arm.astype(jnp.uint32) + 1))
        weakest = moved.best(-scores, self.inside)
        strongest = moved.best(scores, ~self.inside)
        swaps = (scores[strongest] > scores[weakest]) & ~self.inside.all()
        arms = jnp.arange(len(scores), dtype=jnp.int32)
        return moved._replace(
            inside=self.inside ^ (swaps & ((arms == weakest) | (arms == strongest)))
        )

    def best(self, scores: Array, among: Array) -> Array:
        """The arm with the highest score among those marked, at random if several tie."""
        scores = jnp.where(among, jnp.maximum(scores, jnp.finfo(scores.dtype).min), -jnp.inf)
        return random.seeded_argmax(scores, self.seed)
