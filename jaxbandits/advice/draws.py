"""The truth behind a plan. An arm's rewards in a batch are drawn at once, however many they are."""

from typing import NamedTuple

import numpy as np

from jaxbandits.families import Family
from jaxbandits.families.shared.rewards import Summary
from jaxbandits.models.bandit import BaseBandit


class Truth(NamedTuple):
    means: np.ndarray
    values: np.ndarray
    law: Family

    def start(self, runs: int) -> Summary:
        nothing = np.zeros((runs, len(self.means)), np.int64)
        return self.add(np.random.default_rng(0), Summary(1.0 * nothing, 1.0 * nothing), nothing)

    def add(self, generator: np.random.Generator, before: Summary, added: np.ndarray) -> Summary:
        return self.law.after_batch(generator, self.means, before, added)


def truth_of(bandit: BaseBandit) -> Truth:
    """For a checked bandit."""
    if bandit.rewards is not None:
        raise ValueError("a plan draws from the model, so it takes no rewards=; use jb.identify")
    return Truth(np.asarray(bandit.means), np.asarray(bandit.values), bandit.law)
