"""Rewards of which only a range is known. They are ratings on a scale that the data may choose."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.families.ratings import Histogram, Ratings
from jaxbandits.families.shared.rewards import Rewards, Summary
from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.pytrees import Numeric, pytree, static

# How many points stand for an arm's bounded rewards. The few serve if they hold every value, and
# with only two sizes an experiment compiles at most twice as it grows.
_FEW_POINTS, _MOST_POINTS = 6, 24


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

    def _points(self) -> np.ndarray:
        return np.stack(self.points, -1)


@pytree
class InRange(Ratings):
    """The tally is each arm's counts and their points, both (K, points). No run keeps it up."""

    ratings: tuple[float, ...] = static()  # the two ends

    in_words = "bounded rewards"
    _rewards = ""

    def in_support(self, reward: Numeric) -> Any:
        return self.in_range(reward)

    def fitted(self, statistics: Any) -> tuple[OnPoints, Array, Array]:
        counts, points = statistics.tally
        counts = jnp.where(statistics.pulls[:, None] > 0, counts, 1)
        shares = counts / counts.sum(1, keepdims=True)
        means = (shares * points).sum(1).clip(*self.ratings)
        return OnPoints(self.ratings, tuple(shares.T), tuple(points.T)), means, statistics.counts

    def check_means(self, name: str, means: Numeric, *, batch_ndim: int = 0) -> Valid:
        return self._require_within(name, means, 1e-12 * abs(means))

    def check_reward(self, reward: Numeric) -> Valid:
        return self._require_within("rewards", reward, 0)

    def _require_within(self, name: str, values: Numeric, slack: Numeric) -> Valid:
        inside = (values >= self.lowest - slack) & (values <= self.highest + slack)
        return require(inside, f"{name} must be within {self._bounds}", got=values)

    @property
    def _bounds(self) -> str:
        return f"the bounds {self.lowest:g} and {self.highest:g}"

    def impossible_in_words(self, advice: str) -> str:
        return f"is outside {self._bounds}"

    def of_totals(self, pulls: np.ndarray, totals: np.ndarray, deviations: Numeric) -> Summary:
        """With the least evidence that totals allow: all rewards at the range's ends."""
        low, high = self.ratings
        above = np.clip((totals - pulls * low) / (high - low), 0, pulls)
        tally = np.c_[pulls - above, above], np.tile([low, high], (len(pulls), 1))
        return super().of_totals(pulls, totals, deviations)._replace(tally=tally)

    def of_rewards(self, rewards: Rewards) -> Summary:
        pulls, totals, _ = rewards.centred()
        order = np.argsort(rewards.arms, kind="stable")
        ends = np.cumsum(np.bincount(rewards.arms, minlength=rewards.num_arms))
        laws = [coarsened(rewards.values[x], rewards.counts[x]) for x in np.split(order, ends[:-1])]
        size = _FEW_POINTS if max(len(x) for _, x in laws) <= _FEW_POINTS else _MOST_POINTS
        counts = np.zeros((rewards.num_arms, size))
        points = np.tile(np.linspace(self.lowest, self.highest, size), (rewards.num_arms, 1))
        for arm, (own_counts, own_points) in enumerate(laws):
            counts[arm, : len(own_points)], points[arm, : len(own_points)] = own_counts, own_points
        totals = totals.clip(pulls * self.lowest, pulls * self.highest)
        return Summary(pulls, totals, (counts, points))

    def law_behind(self, summary: Summary) -> tuple[OnPoints, np.ndarray]:
        counts, points = summary.tally
        shares = counts / counts.sum(1, keepdims=True)
        return OnPoints(self.ratings, tuple(shares.T), tuple(points.T)), (shares * points).sum(1)


def coarsened(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counts on a few points. Each value is split between the two around it, keeping its mean.

    That can only lower the evidence, wherever the points are: docs/proofs.md has the proof.
    """
    values, places = np.unique(values, return_inverse=True)
    counts = np.bincount(places, counts, len(values))
    if len(values) <= _MOST_POINTS:
        return counts, values
    points = values[_knots(values, counts)]
    below = np.searchsorted(points[1:-1], values, "right")
    upper = counts * ((values - points[below]) / np.diff(points)[below])
    size = len(points)
    return np.bincount(below, counts - upper, size) + np.bincount(below + 1, upper, size), points


def _knots(values: np.ndarray, counts: np.ndarray) -> list[int]:
    """Places in sorted values. Each in turn is the one that most lowers the variance added."""

    def best_between(first: int, last: int) -> tuple[float, int]:
        inner = slice(first + 1, last)
        rise, fall = values[inner] - values[first], values[last] - values[inner]
        if not len(rise):
            return -1, first
        before, after = np.cumsum(counts[inner] * rise), np.cumsum(counts[inner] * fall)
        gains = before * fall + (after[-1] - after) * rise
        return gains.max(), first + 1 + int(gains.argmax())

    gaps = {(0, len(values) - 1): best_between(0, len(values) - 1)}
    while len(gaps) < _MOST_POINTS - 1:
        first, last = max(gaps, key=gaps.__getitem__)
        _, middle = gaps.pop((first, last))
        gaps |= {gap: best_between(*gap) for gap in ((first, middle), (middle, last))}
    return [0, *sorted(last for _, last in gaps)]
