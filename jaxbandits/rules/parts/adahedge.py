"""AdaHedge (de Rooij et al. 2014): exponential weights that tune their own learning rate."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


class AdaHedge(NamedTuple):
    """Plays softmax(η G), with G the summed gains and η = ln(K) / D.

    D sums the mixability gaps: what the soft maximum of each round's gains made over their mean.

    De Rooij, van Erven, Grünwald and Koolen, "Follow the leader if you can, hedge if you must",
    JMLR 2014.

    Example:
        learner = jb.parts.AdaHedge.start(2, float).update(jnp.array([1.0, 0.0]))
        assert learner.weights[0] > 0.5
    """

    scores: Array  # G less its largest entry, so that it stays small where it matters
    gap: Array  # D

    @classmethod
    def start(cls, size: int, dtype: DTypeLike) -> Self:
        """With even weights on `size` actions."""
        return cls(jnp.zeros(size, dtype), jnp.asarray(0.01, dtype))

    @property
    def rate(self) -> Array:
        return math.log(max(len(self.scores), 2)) / self.gap

    @property
    def weights(self) -> Array:
        """What to play now, (size,)."""
        odds = jnp.exp(self.rate * self.scores)
        return odds * (1 / odds.sum())

    def update(self, gains: Array) -> Self:
        """After a round with these gains, (size,)."""
        scores = self.scores + gains
        lead = scores.max()
        scores -= lead
        # Both sums lie between 1 and K, so nothing overflows however large the gains are.
        growth = jnp.exp(self.rate * scores).sum() / jnp.exp(self.rate * self.scores).sum()
        soft_maximum = lead + jnp.log(growth) / self.rate
        gap = soft_maximum - (self.weights * gains).sum()
        return type(self)(scores, self.gap + jnp.maximum(gap, 0))
