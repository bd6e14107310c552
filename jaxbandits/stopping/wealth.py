"""Bets on the pairs of answers of a linear bandit, settled by one block of pulls at a time.

All that the proof of `BlockBets` rests on is here. Stakes and deposits may be any numbers that
were chosen before the block's rewards.
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals import Best
from jaxbandits.models.linear.fit import Fit
from jaxbandits.numerics.solvers.linalg import dot

BETS_SHARE = 0.9  # of the capital. The rest is on `EValue`, which wins in few dimensions
_NOTHING = -1e30  # the logarithm of no wealth


class Wealth(NamedTuple):
    """Entry (z, x) bets that z is within ε of x, or better."""

    logs: Array  # (Z, Z)
    peaks: Array  # (Z, Z), the most that each has been, with the share of the e-value
    left: Array  # of the capital 1, not yet deposited

    @classmethod
    def start(cls, size: int, dtype: DTypeLike) -> Self:
        nothing = jnp.full((size, size), _NOTHING, dtype)
        return cls(nothing, nothing, jnp.ones((), dtype))

    def deposited(self, deposits: Array) -> Self:
        amounts, left = affordable(deposits, self.left)
        added = jnp.maximum(jnp.log(amounts), _NOTHING)[:, None]
        # `logaddexp` takes twice as long.
        logs = jnp.maximum(self.logs, added) + jnp.log(1 + jnp.exp(-abs(self.logs - added)))
        return self._replace(logs=logs, left=left)

    def settled(self, gains: Array, answer: Array, log_e: Array) -> Self:
        """After a block. `log_e` is that of all the data, for one answer against each rival."""
        logs, share = self.logs + gains, math.log(BETS_SHARE)
        # An e-value of 1 stands for no evidence, and may be above its martingale.
        log_e = jnp.where(log_e > 0, log_e, _NOTHING)
        mixed = jnp.logaddexp(logs[answer] + share, log_e + math.log(1 - BETS_SHARE))
        own = (jnp.arange(len(logs)) == answer)[:, None]
        peaks = jnp.maximum(self.peaks, jnp.where(own, mixed[None], logs + share))
        return self._replace(logs=logs, peaks=peaks)


def playable(amounts: Array) -> Array:
    return jnp.where((amounts > 0) & (amounts < jnp.inf), amounts, 0)


def affordable(deposits: Array, left: Array) -> tuple[Array, Array]:
    """The deposits, scaled down to what is left, and what is left after them."""
    total = (deposits := playable(deposits)).sum()
    scale = jnp.where(total > left, left / jnp.where(total > left, total, 1), 1)
    return deposits * scale, jnp.maximum(left - total, 0)


def log_gains(stakes: Array, margins: Array, variances: Array) -> Array:
    """A pair that the block does not measure has an infinite variance, and keeps its wealth."""
    live, stakes = (variances > 0) & (variances < jnp.inf), playable(stakes)
    gains = stakes * (margins - stakes / 2) / jnp.where(live, variances, 1)
    return jnp.where(live, gains.clip(-1e20, 1e20), 0)


def pair_variances(fit: Fit, goal: Best, near: Array) -> Array:
    """At least the variance of each answer's margin over each other, under the fit's design.

    An excess is safe, and is slight for the pairs around the answer `near`.
    """
    answers, design = fit.frame.answers, fit.design
    rounding = design.rounding(abs(answers).max(0))
    unmeasured = jnp.where((design.scales == 0) & (rounding > 0), 1 / rounding, 0)
    outside = squared_distances(fit, goal, near, unmeasured) > 1
    # A direction that is barely measured has a pivot that is mostly rounding.
    summed = dot(design.transform**2, dot(fit.weights, fit.frame.arms**2))
    scales = design.scales * (1 + 8 * jnp.finfo(summed.dtype).eps * summed * design.scales)
    return jnp.where(outside, jnp.inf, squared_distances(fit, goal, near, jnp.sqrt(scales)))


def squared_distances(fit: Fit, goal: Best, near: Array, units: Array) -> Array:
    """Rounded up, in the coordinates where the design is diagonal, each times its unit."""
    answers = fit.frame.answers
    own, rivals = (
        fit.design.coordinates(x - answers[near][None]) * units[None]
        for x in (answers, goal.discount(answers))
    )
    squares = (own**2).sum(1)[:, None] + (rivals**2).sum(1)[None, :]
    return squares * (1 + 4 * len(units) * jnp.finfo(units.dtype).eps) - 2 * dot(own, rivals.T)
