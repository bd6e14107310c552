"""Runs that share a *reward seed*: the n-th pull of an arm gives them all the same reward.

The engine ties noise to the time, so two runs that differ in one pull share little afterwards. Tied
to the arm, they end alike, and their difference shows what the pulls did. Each run alone has the
same law either way.
"""

from typing import Any, NamedTuple

from jax import Array

from jaxbandits.numerics import random
from jaxbandits.rules.state import State
from jaxbandits.simulation.play import RunSetup, reward_from


class OnCommonRewards(NamedTuple):
    """Stands in for a rule in the engine, and swaps each reward before the rule sees it."""

    rule: Any
    key: random.Words
    law: Any
    means: Array

    @classmethod
    def of(cls, instance: RunSetup) -> "OnCommonRewards":
        first, second = instance.key
        return cls(instance.player.rule, (first[0], second[0]), instance.law, instance.means)

    @property
    def name(self) -> str:
        return self.rule.name

    def select(self, state: State, key: Array) -> tuple[Array, State]:
        return self.rule.select(state, key)

    def advance(self, state: State, arm: Array, _: Array) -> State:
        noise = self.law.noise(random.threefry(self.key, arm, state.pulls[arm]), self.means.dtype)
        return self.rule.advance(state, arm, reward_from(self.law, self.means, arm, noise))
