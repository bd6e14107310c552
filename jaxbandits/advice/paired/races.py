"""A goal as races between two arms each, on rewards that are scaled to [0, 1]."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxbandits.advice.extrapolation import compiled
from jaxbandits.goals import log_inverse, require_goal
from jaxbandits.goals.pieces import Pairs
from jaxbandits.numerics.special import paired
from jaxbandits.numerics.tracing.checks import require_scalar


class Race(NamedTuple):
    """The answer is wrong if the mean of the `gains` is below −`slack`."""

    arms: tuple[int, int]
    weights: tuple[float, float]
    slack: float

    def gains(self, first: Any, second: Any) -> Any:
        """In [−1, 1]. A reward that is NaN counts as whichever end is worse for the answer."""
        own, other = (
            weight * np.where(np.isnan(rewards), weight < 0, rewards)
            for weight, rewards in zip(self.weights, (first, second), strict=True)
        )
        return own + other


class Question(NamedTuple):
    goal: Any
    low: float
    high: float
    log_inverse_delta: float
    lots: np.ndarray  # they break ties by name, so that the order of the arms cannot

    @classmethod
    def checked(cls, goal: Any, delta: Any, bounds: Sequence[float], names: Sequence[Any]) -> Self:
        require_goal(goal)
        if not issubclass(goal.piece_form, Pairs):
            raise ValueError(
                f"{type(goal).__name__} does not compare the arms two at a time, so pairs cannot "
                "decide it; ask for the best, the top m, or those that beat a control"
            )
        goal, _ = goal.checked(np.float64)
        goal.require_size(len(names))
        goal.require_comparison(len(names), "arm")
        if goal.multiplicative and bounds[0] < 0:
            raise ValueError("with paired rewards, a relative epsilon needs bounds of at least 0")
        require_scalar("delta", delta)
        lots = np.argsort(list(map(str, names))).argsort()
        return cls(goal, bounds[0], bounds[1], float(log_inverse(delta, np.float64)[0]), lots)

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def level(self) -> float:
        return paired.level(self.goal.union_size(len(self.lots)), self.log_inverse_delta)

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        return ((rewards - self.low) / self.span).clip(0, 1)

    def races(self, means: np.ndarray) -> tuple[np.ndarray, list[Race]]:
        """The natural answer at these scaled means, NaN where unknown, and what it must win."""
        worst = self.low if not self.goal.lowest else self.high
        values = np.where(np.isnan(means), worst, self.low + self.span * means.round(12))
        with jax.enable_x64(True):
            answer, *parts = jax.device_get(_pieces(self.goal, values, ~np.isnan(means), self.lots))
        found = []
        for leader, rival, own, other, constant in zip(*parts, strict=True):
            if constant < np.inf:
                size = max(abs(own), abs(other), abs(own + other))
                slack = (constant + (own + other) * self.low) / (self.span * size)
                found.append(Race((leader, rival), (own / size, other / size), slack))
        return answer, found


@compiled
def _pieces(goal: Any, values: Array, measured: Array, lots: Array) -> tuple[Array, ...]:
    """The answer, and each piece's two arms, their coefficients, and its margin at 0."""
    pieces = goal.pieces(0 * values, answer := goal.leading_answer(values, measured, lots))
    leaders, rivals = jax.numpy.reshape(pieces.leaders, (-1, 1)), np.arange(len(values))
    parts = jax.numpy.broadcast_arrays(leaders, rivals, pieces.own, pieces.other)
    return answer, *(part.ravel() for part in parts), pieces.margins


def lot(*words: Any) -> int:
    """A number below 2⁶⁴ that looks random, and is the same on any machine and in any release."""
    text = "\0".join(map(str, words)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
