"""The unknown parameter of one bandit, θ or the means, in which every margin is affine."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.models.linear.costings import Rivals


class Geometry(NamedTuple):
    """A checked bandit and its goal in float64. Independent arms have the unit vectors as arms."""

    parameter: np.ndarray
    arms: np.ndarray
    answers: np.ndarray
    size: int  # the number of places in an answer
    discount: float  # on a rival's value
    slack: float

    @classmethod
    def of(cls, bandit: Any, goal: Any) -> Self:
        served = bandit.problem.costing(goal) in (ArmSwaps, Rivals) and not goal.lowest
        if not served or bandit.rewards is not None:
            raise ValueError(
                "importance_sample and worst_instance serve only Best and TopM, of the highest, on "
                "a Bandit with a known variance, and Best on a LinearBandit, with the model's own "
                "rewards; use audit"
            )
        parameter, arms, answers = (np.asarray(x, np.float64) for x in bandit.as_linear())
        epsilon = float(goal.epsilon)
        terms = (1 - epsilon, 0) if goal.multiplicative else (1, epsilon)
        return cls(parameter, arms, answers, goal.size, *terms)

    def ranking(self, parameter: np.ndarray) -> np.ndarray:
        return np.argsort(-self.answers @ parameter, kind="stable")

    def directions(self, answers: Any, rivals: Any) -> np.ndarray:
        """The y for which each answer's margin over its rival is <y, parameter> + slack."""
        return self.answers[answers] - self.discount * self.answers[rivals]
