"""A learner of weights, and a tracker that turns them into pulls."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.rules.parts.adahedge import AdaHedge
from jaxbandits.rules.parts.tracking import Tracker
from jaxbandits.rules.state import State


class Game(NamedTuple):
    """The tracker starts out owing each arm one pull, and the game waits for those."""

    learner: Any
    tracker: Tracker

    @classmethod
    def start(cls, state: State) -> Self:
        size, dtype = state.num_arms, state.dtype
        return cls(AdaHedge.start(size, dtype), Tracker.start(size, dtype, first_pulls=1))

    def play(self, state: State, weights: Array, gains: Array) -> Self:
        playing = (state.pulls > 0).all()
        learner = self.learner.update(jnp.where(playing, gains, 0))
        return type(self)(learner, self.tracker.add(jnp.where(playing, weights, 0)))

    def pulled(self, arm: Array) -> Self:
        return self._replace(tracker=self.tracker.pulled(arm))
