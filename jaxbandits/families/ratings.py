"""Rewards on a finite scale, with any law on it.

Jourdan, Degenne, Baudry, de Heide and Kaufmann, "Top two algorithms revisited", NeurIPS 2022.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.family import ClosedForm, Undetermined
from jaxbandits.families.shared.rewards import Summary
from jaxbandits.numerics import random
from jaxbandits.numerics.solvers.roots import implicit
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree, static

_MOST_STEPS = 40


class _OnScale(ClosedForm):
    ratings: tuple[float, ...]

    @property
    def lowest(self) -> float:  # type: ignore[override]
        return self.ratings[0]

    @property
    def highest(self) -> float:  # type: ignore[override]
        return self.ratings[-1]

    def scale(self, like: Any) -> Any:
        """The ratings, on an axis before those of `like`."""
        return np.asarray(self.ratings, like.dtype).reshape(-1, *[1] * like.ndim)


class _Bet(NamedTuple):
    """A bet that the mean falls short of a target. Arrays have the ratings on their first axis."""

    shares: Array
    losses: Array  # of each rating, for a stake of 1. The loss is 1 at the end past the target

    def balance(self, stake: Array) -> Array:
        """Concave in the stake, and 0 at the best one in [0, 1]."""
        ends = self.losses == 1
        others = self.losses * (1 - stake) / jnp.where(ends, 1, 1 - stake * self.losses)
        # The last term keeps a slope where every rating is the target.
        least = jnp.finfo(stake.dtype).tiny ** 0.25 * stake
        return (self.shares * jnp.where(ends, 1, others)).sum(0) + least

    def best_stake(self, start: Array) -> Array:
        """Newton's method, which from below cannot overshoot."""
        (fixed, start), eps = jax.lax.stop_gradient((self, start)), jnp.finfo(start.dtype).eps

        def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            stake, moving, steps = carry
            value, slope = jax.jvp(fixed.balance, (stake,), (jnp.ones_like(stake),))
            change = jnp.where(moving & (slope > 0), -value / slope, 0)
            moving = change > eps**0.6 * stake + eps
            return jnp.clip(stake + change, 0, 1), moving, steps + 1

        first = start, jnp.ones(start.shape, bool), jnp.int32(0)
        stake, _, _ = jax.lax.while_loop(lambda c: c[1].any() & (c[2] < _MOST_STEPS), step, first)
        return implicit(_Bet.balance, self, stake)


@pytree
class Histogram(_OnScale):
    """One law of ratings. Its divergence is the least to any law on the scale with another mean.

    That is K_inf, the log growth of the best bet against that mean. It applies only from the law's
    own mean, and `variance` is what gives its slope as in an exponential family.
    """

    ratings: tuple[float, ...] = static()
    shares: tuple[Array, ...]  # of each rating

    is_convex = True

    def stacked_shares(self) -> Array:
        """Those of the `scale`."""
        return jnp.stack(self.shares)

    def _bet(self, target: Numeric) -> tuple[_Bet, Array, Array, Array]:
        """With the best stake, the way from the mean to the target, and from that to the end."""
        family, target = self.cast(target)
        shares, target = family.stacked_shares(), self.inside(target)
        offsets = family.scale(target) - target
        shift = -(shares * offsets).sum(0)
        upward = shift >= 0
        room = jnp.where(upward, offsets[-1], offsets[0])
        bet = _Bet(shares, jnp.where(offsets == room, 1, offsets / room))
        # A law on the two ends has this stake, and every other one a higher.
        start = -shift / jnp.where(upward, offsets[0], offsets[-1])
        return bet, bet.best_stake(start.clip(0, 1)), shift, room

    def shifted_divergence(self, p: Array, q: Array, shift: Array, complement: Array) -> Array:
        bet, stake, _, _ = self._bet(q)
        lost = jnp.minimum(stake * bet.losses, 1 - jnp.finfo(q.dtype).eps)
        return jnp.maximum((bet.shares * jnp.log1p(-lost)).sum(0), 0)

    def variance(self, mean: Numeric) -> Array:
        bet, stake, shift, room = self._bet(mean)
        small = stake < 0.5
        tilted = bet.shares * (bet.losses * room) ** 2 / (1 - jnp.minimum(stake, 0.5) * bet.losses)
        variance = jnp.where(small, tilted.sum(0), shift * room / jnp.maximum(stake, 0.5))
        # A law on one rating has a kink at its mean, which this rounds off.
        least = jnp.finfo(stake.dtype).eps * abs(room) * (self.highest - self.lowest)
        return jnp.maximum(variance, least)

    def noise(self, words: random.Words, dtype: DTypeLike) -> Array:
        return random.uniform(words, dtype)

    def reward(self, mean: Array, noise: Array) -> Array:
        # Summed from the top, so that rounding can never draw a rating that has no share.
        reward, above, found = jnp.zeros_like(mean), jnp.zeros_like(mean), jnp.array(False)
        for rating, share in zip(self.ratings[::-1], self.shares[::-1], strict=True):
            reward, above = jnp.where(found | (share == 0), reward, rating), above + share
            found = noise < above
        return reward

    def _points(self) -> np.ndarray:
        return np.array(self.ratings)

    def after_batch(
        self, generator: np.random.Generator, means: Numeric, before: Summary, added: np.ndarray
    ) -> Summary:
        counts = generator.multinomial(added, np.stack(self.shares, -1))
        counts = counts + (before.tally[0] if before.tally else 0.0)
        points = np.broadcast_to(self._points(), counts.shape)
        return Summary(before.pulls + added, (counts * points).sum(-1), (counts, points))


@pytree
class Ratings(_OnScale, Undetermined):
    """The tally is the count of each rating on each arm, (ratings, K)."""

    ratings: tuple[float, ...] = static()

    in_words = "ratings"
    _rewards = "one of the ratings"

    def in_support(self, reward: Numeric) -> Any:
        # A rating that float32 has rounded is still that rating.
        return (abs(self.scale(reward * 1.0) - reward) <= 1e-6 * abs(reward)).any(0)

    def described(self) -> str:
        return f"{self.in_words} from {self.lowest:g} to {self.highest:g}"

    def assumed(self) -> str:
        return f"follow one law, of any shape, within {self.lowest:g} to {self.highest:g}"

    def start_tally(self, size: int, dtype: DTypeLike) -> Array:
        return jnp.zeros((len(self.ratings), size), jnp.int32)

    def tally(self, before: Any, arm: Array, reward: Array) -> Array:
        given = abs(self.scale(reward) - reward) <= 1e-6 * abs(reward)
        pulled = jnp.arange(before.num_arms, dtype=jnp.int32) == arm
        return before.tally + (given[:, None] & pulled[None, :]).astype(jnp.int32)

    def fitted(self, statistics: Any) -> tuple[Histogram, Array, Array]:
        counts = jnp.where(statistics.tally.any(0), statistics.tally, 1).astype(statistics.dtype)
        shares = counts / counts.sum(0)
        means = (shares * self.scale(shares[0])).sum(0)
        return Histogram(self.ratings, tuple(shares)), means, statistics.counts

    def deviation_level(self, log_pulls: Array, level: Array, arms: int) -> Array:
        """Jeffreys's mixture of an arm's bets is within 2√N of the best; see docs/proofs.md."""
        return arms * (math.log(2) + log_pulls / 2 + level)
