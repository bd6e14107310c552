"""The rewards of an experiment, and the few numbers an arm that a family keeps of them."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxbandits.numerics.tracing.pytrees import Numeric

DEVIATIONS = "deviations go with jb.Gaussian(known=False), which needs them beside pulls and totals"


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


class Observed:
    """What a family does on the host: it sums up, describes and forecasts an experiment."""

    @property
    def in_words(self) -> str:
        return f"{type(self).__name__} rewards"

    def described(self) -> str:
        return self.in_words

    def assumed(self) -> str:
        """What an arm's rewards do."""
        return f"follow one {type(self).__name__} law"

    def impossible_in_words(self, advice: str) -> str:
        return f"is impossible for {self.in_words}{advice}"

    unmeasured_in_words: ClassVar[str] = "no pulls yet"

    def of_totals(self, pulls: np.ndarray, totals: np.ndarray, deviations: Numeric) -> Summary:
        if deviations is not None:
            raise ValueError(DEVIATIONS)
        return Summary(pulls, totals)

    def of_rewards(self, rewards: Rewards) -> Summary:
        return Summary(*rewards.centred()[:2])

    def law_behind(self, summary: Summary) -> tuple[Any, np.ndarray]:
        """The family that best explains it, and its means. They are NaN where it is too little."""
        return self, summary.totals / summary.pulls

    def total_reward(
        self, generator: np.random.Generator, means: Numeric, pulls: Numeric
    ) -> Numeric:
        raise ValueError(f"a plan cannot draw sums of {self.in_words}; use jb.identify")

    def after_batch(
        self, generator: np.random.Generator, means: Numeric, before: Summary, added: np.ndarray
    ) -> Summary:
        """With so many more rewards of each arm, drawn at once."""
        return Summary(
            before.pulls + added, before.totals + self.total_reward(generator, means, added)
        )
