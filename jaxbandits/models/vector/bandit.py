"""Bandits whose pulls give several numbers at once, with a known covariance."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families import Gaussian
from jaxbandits.families.family import Undetermined
from jaxbandits.goals import Goal, ParetoSet
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.costs import checked_costs
from jaxbandits.models.independent.bandit import MOST_UNIT
from jaxbandits.models.noise import independent_noise
from jaxbandits.models.problem import BaseProblem
from jaxbandits.models.vector.alternatives import VectorCosting, VectorPoint
from jaxbandits.numerics import random
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import Valid, require, require_finite
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    namespace,
    option,
    pytree,
    real_array,
    with_fields,
)

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics


@pytree
class NormalVectors(Undetermined):
    factor: Array  # (K, J, J), Cholesky's of the covariance

    in_words = "normal vectors of a known covariance"

    def variance(self, mean: Numeric) -> Array:
        return (self.factor**2).sum(-1)

    def fitted(self, statistics: "Statistics") -> tuple[Self, Array, Array]:
        return self, statistics.means, statistics.counts

    def noise(self, words: random.Words, dtype: DTypeLike) -> Array:
        each = [random.threefry(words, j, 0) for j in range(self.factor.shape[-1])]
        return jnp.stack([random.normal(own, dtype) for own in each], -1)

    def reward(self, mean: Array, noise: Array) -> Array:
        return mean + dot(self.factor, noise)

    def deviation_level(self, log_pulls: Array, level: Array, arms: int) -> Array:
        """Whitened, an arm is J independent ones."""
        objectives = self.factor.shape[-1]
        return Gaussian().deviation_level(log_pulls, level / objectives, arms * objectives)


@pytree
class VectorProblem(BaseProblem):
    """All of a `VectorBandit` but its means."""

    covariance: Numeric  # (..., K, J, J)
    costs: Numeric = option(None)

    batch_shape = property(lambda self: self.covariance.shape[:-3])
    num_arms = num_values = property(lambda self: self.covariance.shape[-3])
    mean_shape = property(lambda self: self.covariance.shape[-1:])
    step_size = property(lambda self: self.num_arms**3 * self.mean_shape[0])
    most_lanes = property(lambda self: max(2**23 // self.step_size, 1))

    @property
    def family(self) -> NormalVectors:
        return NormalVectors(namespace(self).linalg.cholesky(self.covariance))

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        given, batch_ndim = self.covariance.astype(dtype), len(self.batch_shape)
        costs, valid = checked_costs(self.costs, dtype, given.shape[:-2])
        valid &= require_finite("covariance", given, batch_ndim=batch_ndim)
        scaled, message = _correlations(given), "covariance must be symmetric and positive definite"
        valid &= require(abs(scaled - scaled.mT) < 1e-5, message, batch_ndim=batch_ndim)
        problem = type(self)((given + given.mT) / 2, costs=costs)
        sound = problem.least_share(dtype) > 8 * np.finfo(dtype).eps
        return problem, valid & require(sound, message, batch_ndim=batch_ndim)

    def costing(self, goal: Goal) -> type[VectorCosting]:
        return VectorCosting

    def least_share(self, given: DTypeLike) -> Numeric:
        return namespace(self).linalg.eigvalsh(_correlations(self.covariance)).min((-2, -1))

    def spoiled(self, precise_enough: Array) -> Self:
        return with_fields(self, covariance=jnp.where(precise_enough, self.covariance, jnp.nan))

    def require_number_rewards(self, user: str) -> None:
        raise ValueError(f"{user} needs rewards that are single numbers, not a VectorBandit's")

    def check_reward(self, statistics: "Statistics", arm: Array, reward: Numeric) -> Valid:
        if (reward := real_array("reward", reward)).shape != self.mean_shape:
            raise ValueError(f"reward must have shape {self.mean_shape}, got {reward.shape}")
        return require_finite("reward", reward)

    def estimated_parameter(self, statistics: "Statistics") -> Array:
        return statistics.means

    expected_rewards = estimated_parameter

    def estimated_point(
        self, statistics: "Statistics", ridge: Array | None
    ) -> tuple[VectorPoint, Array]:
        return VectorPoint(statistics.means, self.covariance, run=True), statistics.counts

    def measured(self, statistics: "Statistics") -> Array:
        return statistics.pulls > 0

    def squared_norms(self, frame: Any, vectors: Array, weights: Array) -> Array:
        raise ValueError("squared_norms does not serve a VectorBandit; use jb.parts.piece_costs")


@pytree
class VectorBandit(BaseBandit):
    """Pulling arm a gives a normal vector of J objectives, with mean `means[a]`.

    Its goals are `ParetoSet`, `BestFeasible` and your own, which read values (K, J).
    `TopTwo`, `TrackAndStop`, `FrankWolfe`, `Uniform` and `FixedAllocation` serve it.

    Attributes:
        means: (K, J), or (instances, K, J) for a stack.
        covariance: That of one pull, known to the algorithms: (J, J), or (K, J, J) by arm. A stack
            also takes (instances, J, J) and (instances, K, J, J).
        costs, rewards: As in `Bandit`.

    Example:
        arms = jb.VectorBandit([[1.0, 0.0], [0.0, 1.0], [-0.5, 0.5]], [[1.0, 0.5], [0.5, 1.0]])
        assert jb.identify(key, jb.TopTwo(), arms, jb.ParetoSet(), delta=0.05, runs=10).proven
    """

    means: Numeric
    covariance: Numeric
    costs: Numeric = option(None)
    rewards: Any = option(None)

    _axes: ClassVar = {"means": ("arm", "objective"), "covariance": ("objective", "objective")}
    most_unit, usual_goal = MOST_UNIT, ParetoSet()
    batch_shape = property(lambda self: np.shape(self.means)[:-2])
    values = property(lambda self: self.means)

    @property
    def problem(self) -> VectorProblem:
        """All of the bandit but its means."""
        shape, given = np.shape(self.means), real_array("covariance", self.covariance)
        if len(shape) not in (2, 3) or 0 in shape:
            raise ValueError(f"means must have shape (K, J), one row an arm; got {shape}")
        if given.ndim == len(shape) == 3 and len(given) == shape[0] > 1:
            if shape[0] == shape[1]:
                raise ValueError(
                    f"covariance has {len(given)} matrices, which could be for the instances or "
                    "the arms. Give the shape (instances, 1, J, J) or (1, K, J, J)"
                )
            given = given[:, None]
        sizes = zip(given.shape[-3::-1], shape[-2::-1], strict=False)
        fits = given.shape[-2:] == shape[-1:] * 2 and given.ndim <= len(shape) + 1
        if not fits or any(own not in (1, size) for own, size in sizes):
            raise ValueError(
                "covariance must have shape (J, J), with a first axis if it differs by arm or "
                f"instance, to match means of shape {shape}; got {given.shape}"
            )
        spread = namespace(given).broadcast_to(given, (*shape, shape[-1]))
        return VectorProblem(spread, costs=self.costs)

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        problem, valid = self.problem.checked(dtype)
        means = real_array("means", self.means, dtype)
        valid &= require_finite("means", means, batch_ndim=means.ndim - 2)
        return with_fields(self, means=means, **vars(problem)), valid

    def point(self, goal: Goal) -> VectorPoint:
        return VectorPoint(jnp.asarray(self.means), jnp.asarray(self.problem.covariance))

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        both = self.means, self.problem.covariance.diagonal(0, -2, -1)
        return independent_noise(sums, *(x.reshape(*self.batch_shape, -1) for x in both))

    def for_regret(self) -> Self:
        self.problem.require_number_rewards("regret")
        return self


def _correlations(covariance: Array) -> Array:
    """Not positive definite if a variance is not positive."""
    variances = covariance.diagonal(0, -2, -1)
    units = namespace(covariance).where(variances > 0, variances, 1) ** 0.5
    return covariance / units[..., None] / units[..., None, :]
