"""From the rewards of an experiment to the few numbers an arm that its model needs."""

from typing import Any, NamedTuple

import numpy as np

from jaxbandits.families import Family
from jaxbandits.families.bounded import InRange
from jaxbandits.families.unknown_variance import UnknownVariance

# How many points stand for an arm's bounded rewards. The few serve if they hold every value, and
# with only two sizes an experiment compiles at most twice as it grows.
_FEW_POINTS, _MOST_POINTS = 6, 24


class Summary(NamedTuple):
    """Arms are on the first axis, or in a simulation on the one after the runs."""

    pulls: Any
    totals: Any
    # The family's, if it keeps one: a part that grows with the pulls, and a part that does not.
    tally: Any = None

    @classmethod
    def of_squares(cls, pulls: Any, totals: Any, squares: Any) -> "Summary":
        """`squares` sums each arm's squared deviations from its mean."""
        return cls(pulls, totals, (squares, np.zeros_like(squares)))

    @classmethod
    def of_totals(cls, family: Family, pulls: np.ndarray, totals: np.ndarray) -> "Summary":
        """With the least evidence that totals allow: no variance, or all at the range's ends."""
        if isinstance(family, UnknownVariance):
            return cls.of_squares(pulls, totals, np.zeros_like(totals))
        if not isinstance(family, InRange):
            return cls(pulls, totals)
        low, high = family.ratings
        above = np.clip((totals - pulls * low) / (high - low), 0, pulls)
        points = np.tile([low, high], (len(pulls), 1))
        return cls(pulls, totals, (np.c_[pulls - above, above], points))


class Rewards(NamedTuple):
    """Entry i says that arm `arms[i]` gave `values[i]`, `counts[i]` times."""

    arms: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    num_arms: int

    @classmethod
    def of_histogram(cls, values: np.ndarray, counts: np.ndarray) -> "Rewards":
        arms, places = np.nonzero(counts)
        return cls(arms, values[places], counts[arms, places], len(counts))

    def sums(self, terms: Any) -> np.ndarray:
        return np.bincount(self.arms, self.counts * terms, self.num_arms).astype(float)

    def centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each arm's pulls and total, and each value less its arm's mean."""
        # From a value of the arm's own, so that rounding cannot give equal rewards a spread.
        pulls, origins = self.sums(1.0), np.zeros(self.num_arms)
        origins[self.arms] = self.values
        offsets = self.values - origins[self.arms]
        excess = self.sums(offsets)
        return pulls, pulls * origins + excess, offsets - (excess / pulls.clip(1))[self.arms]

    def summary(self, family: Family) -> Summary:
        pulls, totals, deviations = self.centred()
        if isinstance(family, UnknownVariance):
            with np.errstate(over="ignore"):  # the advice refuses what is not finite
                return Summary.of_squares(pulls, totals, self.sums(deviations**2))
        if not isinstance(family, InRange):
            return Summary(pulls, totals)
        totals = totals.clip(pulls * family.lowest, pulls * family.highest)
        return Summary(pulls, totals, self._on_points(family))

    def _on_points(self, family: InRange) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.arms, kind="stable")
        ends = np.cumsum(np.bincount(self.arms, minlength=self.num_arms))
        laws = [coarsened(self.values[x], self.counts[x]) for x in np.split(order, ends[:-1])]
        size = _FEW_POINTS if max(len(x) for _, x in laws) <= _FEW_POINTS else _MOST_POINTS
        counts = np.zeros((self.num_arms, size))
        points = np.tile(np.linspace(family.lowest, family.highest, size), (self.num_arms, 1))
        for arm, (own_counts, own_points) in enumerate(laws):
            counts[arm, : len(own_points)], points[arm, : len(own_points)] = own_counts, own_points
        return counts, points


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
