"""The truth behind a plan. An arm's rewards in a batch are drawn at once, however many they are."""

import dataclasses
from typing import Any

import numpy as np

from jaxbandits.advice.summary import Summary
from jaxbandits.models.independent.ratings import RatingsBandit


@dataclasses.dataclass(frozen=True)
class Truth:
    """Rewards of which a model needs only the sum."""

    means: np.ndarray
    values: np.ndarray
    law: Any

    def start(self, runs: int) -> Summary:
        return Summary(*np.zeros((2, runs, len(self.means))))

    def add(self, generator: Any, before: Summary, added: np.ndarray) -> Summary:
        sums = self.law.total_reward(generator, self.means, added)
        return Summary(before.pulls + added, before.totals + sums)


class Normal(Truth):
    """With the squares that estimate their variance."""

    def start(self, runs: int) -> Summary:
        return Summary.of_squares(*np.zeros((3, runs, len(self.means))))

    def add(self, generator: Any, before: Summary, added: np.ndarray) -> Summary:
        sums, pulls = self.law.total_reward(generator, self.means, added), before.pulls + added
        within = 2 * self.law.std**2 * generator.gamma(np.maximum(added - 1, 0) / 2)
        shift = sums / np.maximum(added, 1) - before.totals / np.maximum(before.pulls, 1)
        between = shift**2 * before.pulls * added / np.maximum(pulls, 1)
        return Summary.of_squares(pulls, before.totals + sums, before.tally[0] + within + between)


class Resampled(Truth):
    """The law is each arm's shares and their points."""

    @classmethod
    def of(cls, counts: np.ndarray, points: np.ndarray) -> "Resampled":
        shares = counts / counts.sum(1, keepdims=True)
        means = (shares * points).sum(1)
        return cls(means, means, (shares, np.broadcast_to(points, shares.shape)))

    def start(self, runs: int) -> Summary:
        points = np.tile(self.law[1], (runs, 1, 1))
        return super().start(runs)._replace(tally=(np.zeros_like(points), points))

    def add(self, generator: Any, before: Summary, added: np.ndarray) -> Summary:
        counts, points = before.tally
        counts = counts + generator.multinomial(added, self.law[0])
        return Summary(before.pulls + added, (counts * points).sum(-1), (counts, points))


def truth_of(bandit: Any) -> Truth:
    """For a checked bandit."""
    if bandit.rewards is not None:
        raise ValueError("a plan draws from the model, so it takes no rewards=; use jb.identify")
    if isinstance(bandit, RatingsBandit):
        return Resampled.of(np.asarray(bandit.probabilities), np.array(bandit.ratings))
    if not hasattr(law := bandit.law, "total_reward"):
        raise ValueError(
            f"a plan cannot draw sums of {type(law).__name__} rewards; use jb.identify"
        )
    kind = Truth if bandit.problem.family.is_fixed_by_mean else Normal
    return kind(np.asarray(bandit.means), np.asarray(bandit.values), law)
