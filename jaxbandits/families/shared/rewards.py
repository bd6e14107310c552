"""The rewards of an experiment, and the few numbers an arm that a family keeps of them."""

from typing import Any, NamedTuple

import numpy as np


class Summary(NamedTuple):
    """Arms are on the first axis, or in a simulation on the one after the runs."""

    pulls: Any
    totals: Any
    # The family's, if it keeps one: a part that grows with the pulls, and a part that does not.
    tally: Any = None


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
