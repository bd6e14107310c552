"""Logistic bandits: pulling arm a gives 1 with the chance σ(<θ, a>), and otherwise 0."""

import dataclasses
import operator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families import Bernoulli
from jaxbandits.goals import Goal
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.general.exact import ExactModel
from jaxbandits.models.linear.alternatives import LinearPoint
from jaxbandits.models.linear.bandit import (
    FEATURE_AXES,
    LinearBandit,
    LinearProblem,
    share_features,
)
from jaxbandits.models.linear.frame import Frame
from jaxbandits.models.logistic.alternatives import LogisticPoint
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.solvers.logistic import Loss
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, option, pytree

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics

# The fit ends within about half of this many nats of the greatest likelihood. If the data are
# separable there is no greatest, and this is what keeps the estimate finite.
_FIT_TOLERANCE = 1e-4


class _Estimate(NamedTuple):
    parameter: Array  # (d,), in the frame
    found: Array  # whether the fit ended


@pytree
class LogisticProblem(ExactModel):
    """All of a `LogisticBandit` but θ. Its features and costs are held as a linear problem."""

    linear: LinearProblem

    family = Bernoulli()
    arms, answers, costs, answers_are_arms, batch_shape, num_arms, num_values = (
        property(operator.attrgetter(f"linear.{name}"))
        for name in "arms answers costs answers_are_arms batch_shape num_arms num_values".split()  # noqa: SIM905
    )

    @property
    def step_size(self) -> int:
        return self.linear.step_size * self.num_values

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        linear, valid = self.linear.checked(dtype)
        return type(self)(linear), valid

    def check_goal(self, goal: Goal) -> Valid:
        if getattr(goal, "multiplicative", False):
            raise ValueError(
                "a multiplicative epsilon has no meaning on a LogisticBandit, whose values are "
                "logits. An additive one bounds the log odds ratio. No epsilon on the "
                "probabilities is served, since its margins are not affine in theta"
            )
        return self.linear.check_goal(goal)

    def frame(self, goal: Goal | None) -> Frame:
        return self.linear.frame(goal)

    def bandit_at(self, theta: Numeric) -> "LogisticBandit":
        return LogisticBandit(self.arms, theta, self.answers, costs=self.costs)

    def described(self) -> str:
        return "logistic, with levels and epsilon on the logit scale"

    def least_share(self, given: DTypeLike) -> Numeric:
        return self.linear.least_share(given)

    def spoiled(self, precise_enough: Array) -> Self:
        return type(self)(self.linear.spoiled(precise_enough))

    def start_tally(self, frame: Frame, goal: Goal | None, dtype: DTypeLike) -> _Estimate:
        return _Estimate(jnp.zeros(len(frame.basis), dtype), jnp.array(True))

    def tally(
        self, before: "Statistics", after: "Statistics", arm: Array, reward: Array
    ) -> _Estimate:
        """The fit goes on from the last, which takes a step or two."""
        frame, hits = after.frame, jnp.nan_to_num(after.totals)
        loss = Loss(frame.arms, frame.spanned, 0 * hits, hits, jnp.maximum(after.counts - hits, 0))
        parameter, gap = loss.descend(before.tally.parameter, None, absolute=_FIT_TOLERANCE)
        return _Estimate(parameter, gap < jnp.inf)

    def estimated_parameter(self, statistics: "Statistics") -> Array:
        return dot(statistics.frame.basis, statistics.tally.parameter)

    def expected_rewards(self, statistics: "Statistics") -> Array:
        return jax.nn.sigmoid(dot(statistics.frame.arms, statistics.tally.parameter))

    def estimated_point(
        self, statistics: "Statistics", ridge: Array | None
    ) -> tuple[LogisticPoint, Array]:
        """From the greatest likelihood, a piece's cost is the log likelihood that it gives up."""
        parameter, found = statistics.tally
        point = LogisticPoint(LinearPoint.in_frame(statistics.frame, parameter))
        return point, jnp.where(found, statistics.counts, 0)

    def squared_norms(self, frame: Frame, vectors: Array, weights: Array) -> Array:
        return self.linear.squared_norms(frame, vectors, weights)


@pytree
class LogisticBandit(BaseBandit):
    """Pulling arm a gives 1 with the chance 1/(1 + exp(−<θ, a>)), and otherwise 0.

    Answer z is worth <θ, z>, so a goal's levels, margins and ε are **on the logit scale**.

    The estimate has the greatest likelihood to 10⁻⁴ nats, which keeps it finite on separable data.

    Attributes:
        arms: The features of what can be pulled, (K, d).
        theta: The true parameter, (d,), or (instances, d) for a stack, which may share features.
        answers: The features of what can be recommended, (Z, d). None means the arms.
        costs, rewards: As in `Bandit`.

    Example:
        clicks = jb.LogisticBandit([[1, 0], [0, 1], [0.8, 0.6]], [2.0, 0.3])
        above_80_percent = jb.AboveLevel(np.log(0.8 / 0.2))
        assert jb.optimal_allocation(clicks, above_80_percent).answer.tolist() == [1, 0, 1]
    """

    arms: Numeric
    theta: Numeric
    answers: Numeric = None
    costs: Numeric = option(None)
    rewards: Any = option(None)

    _axes: ClassVar = FEATURE_AXES | {"theta": ("instance", "feature")}

    def __post_init__(self) -> None:
        super().__post_init__()
        share_features(self)

    @property
    def _linear(self) -> LinearBandit:
        unit = np.ones(self.batch_shape, getattr(self.theta, "dtype", None))
        return LinearBandit(self.arms, self.theta, self.answers, unit, costs=self.costs)

    @property
    def problem(self) -> LogisticProblem:
        """All of the bandit but θ."""
        return LogisticProblem(self._linear.problem)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.arms)[:-2]

    @property
    def means(self) -> Array:
        """The chance of a 1 on each arm, (K,)."""
        logits = self._linear.means
        if (xp := namespace(logits)) is jnp:
            return jax.nn.sigmoid(logits)
        return xp.exp(-xp.logaddexp(0, -logits))

    @property
    def values(self) -> Array:
        """The logit of each answer, (Z,)."""
        return self._linear.values

    @property
    def value_errors(self) -> Array:
        return self._linear.value_errors

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        linear, valid = self._linear.checked(dtype)
        fields = {name: getattr(linear, name) for name in (*self._axes, "costs")}
        return dataclasses.replace(self, **fields), valid

    def point(self, goal: Goal) -> LogisticPoint:
        return LogisticPoint(self._linear.point(goal))

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        """A pull measures a logit to a deviation of 2 at best."""
        sizes, spreads = self._linear.noise_along(sums)
        return sizes, 2 * spreads

    def for_regret(self) -> Self:
        return dataclasses.replace(self, answers=self.arms)
