"""Linear bandits: pulling arm a gives <θ, a> plus Gaussian noise."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families import Gaussian
from jaxbandits.goals import Best, Goal
from jaxbandits.goals.built_in import rounding_of
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.costing import Costing
from jaxbandits.models.costs import checked_costs
from jaxbandits.models.general.exact import ExactModel
from jaxbandits.models.linear.alternatives import LinearPoint
from jaxbandits.models.linear.costings import LinearRows, Rivals
from jaxbandits.models.linear.fit import Fit
from jaxbandits.models.linear.frame import Frame
from jaxbandits.models.noise import linear_noise
from jaxbandits.models.parameter_sets import ParameterSet
from jaxbandits.numerics.solvers.linalg import dot, least_singular_share, row_span
from jaxbandits.numerics.tracing.checks import (
    Valid,
    require,
    require_finite,
    require_one_reading,
    require_positive,
)
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    float_dtype,
    is_traced,
    lists_to_arrays,
    namespace,
    option,
    pytree,
    real_array,
    with_fields,
)

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics

FEATURE_AXES = {"arms": ("arm", "feature"), "answers": ("answer", "feature")}


@pytree
class LinearProblem(ExactModel):
    """All of a `LinearBandit` but θ: what an algorithm is allowed to know."""

    arms: Numeric
    answers: Numeric = None
    noise_std: Numeric = 1.0
    parameter_set: ParameterSet | None = None
    costs: Numeric = option(None)

    reads_only_sums = True
    _axes: ClassVar = FEATURE_AXES

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, "arms", "answers", "noise_std", "costs")
        if self.answers is None:
            object.__setattr__(self, "answers", self.arms)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.arms)[:-2]

    @property
    def num_arms(self) -> int:
        return np.shape(self.arms)[-2]

    @property
    def family(self) -> Gaussian:
        return Gaussian(self.noise_std)

    @property
    def noise_differs(self) -> bool:
        return np.ndim(self.noise_std) > len(self.batch_shape)

    @property
    def answers_are_arms(self) -> Valid:
        return self.answers.shape == self.arms.shape and (self.answers == self.arms).all((-2, -1))

    @property
    def noise_unit(self) -> Any:
        """The deviation of every arm's noise, once `evened`."""
        return 1.0 if self.noise_differs else self.noise_std

    def evened(self, amounts: Array) -> Array:
        """Features (..., K, d) or rewards (..., K), over each arm's own noise if that differs."""
        if not self.noise_differs:
            return amounts
        return amounts / (
            self.noise_std[..., None] if amounts.ndim == self.arms.ndim else self.noise_std
        )

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        arms = real_array("arms", self.arms, dtype)
        if arms.ndim not in (2, 3) or 0 in arms.shape:
            raise ValueError(f"arms must have shape (K, d), one row an arm; got {arms.shape}")
        batch, size = arms.shape[:-2], arms.shape[-1]
        answers = real_array("answers", self.answers, dtype)
        rows = answers.shape[-2] if answers.ndim == arms.ndim else 0
        if rows == 0 or answers.shape != (*batch, rows, size):
            raise ValueError(
                f"answers must have one row an answer and {size} columns, like arms of shape "
                f"{arms.shape}; got {answers.shape}"
            )
        noise_std = real_array("noise_std", self.noise_std, dtype)
        by_arm = arms.shape[:-1]
        if noise_std.shape not in ((), batch, by_arm):
            raise ValueError(
                f"noise_std must be one number an instance, or one an arm with shape {by_arm}; "
                f"got {noise_std.shape}"
            )
        noise_std = namespace(noise_std).broadcast_to(noise_std, noise_std.shape or batch)
        costs, affordable = checked_costs(self.costs, dtype, by_arm)
        valid = (
            affordable
            & require_finite("arms", arms, batch_ndim=len(batch))
            & require_finite("answers", answers, batch_ndim=len(batch))
            & require_positive("noise_std", noise_std, batch_ndim=len(batch))
        )
        parameter_set = self.parameter_set
        if parameter_set is not None:
            if not isinstance(parameter_set, ParameterSet):
                raise TypeError(
                    f"parameter_set must be None, a Box, Polytope or Ball; got {parameter_set!r}"
                )
            parameter_set, set_valid = parameter_set.checked(dtype, batch, size)
            valid &= set_valid
        return type(self)(arms, answers, noise_std, parameter_set, costs=costs), valid

    def check_goal(self, goal: Goal) -> Valid:
        if not is_traced(self) and np.array_equal(self.answers, self.arms):
            return True
        compared = goal.centred(self.answers)
        message = "answers must lie in the span of the arms for this goal"
        if compared is not self.answers:
            message = "answers differ in a direction that no arm measures"
        return require(
            row_span(self.arms).contains(
                compared, abs(self.answers) + abs(self.answers - compared)
            ),
            message + ", so the arms cannot tell them apart",
            batch_ndim=len(self.batch_shape),
        )

    @property
    def num_values(self) -> int:
        return np.shape(self.answers)[-2]

    @property
    def step_size(self) -> int:
        return max(self.num_arms, self.num_values) * self.arms.shape[-1]

    def frame(self, goal: Goal | None) -> Frame:
        return Frame.of(self, goal or Best())

    def estimated_parameter(self, statistics: "Statistics") -> Array:
        return dot(statistics.frame.basis, statistics.fit().parameter)

    def expected_rewards(self, statistics: "Statistics") -> Array:
        return dot(statistics.frame.arms, statistics.fit().parameter) * self.noise_std

    def estimated_point(
        self, statistics: "Statistics", ridge: Array | None
    ) -> tuple[LinearPoint, Array]:
        fit = statistics.fit(ridge)
        return LinearPoint.in_frame(fit.frame, fit.parameter), fit.weights

    def bandit_at(self, theta: Numeric) -> "LinearBandit":
        known = self.answers, self.noise_std, self.parameter_set
        return LinearBandit(self.arms, theta, *known, costs=self.costs)

    def estimate(self, means: Array, weights: Array, start: Array) -> Array:
        problem, _ = self.checked(dtype := float_dtype(start))
        means, weights = (jnp.asarray(x, dtype) for x in (means, weights))
        totals = problem.evened(weights * means)
        fit = Fit.of(problem.frame(None), weights, totals, problem.noise_unit, None)
        return dot(fit.frame.basis, fit.parameter)

    def described(self) -> str:
        return f"linear, {super().described()}"

    def assumed(self) -> str:
        return f"{super().assumed()}, and the means are linear in the features"

    def costing(self, goal: Goal) -> type[Costing]:
        return Rivals if isinstance(goal, Best) else LinearRows

    def least_share(self, given: DTypeLike) -> Numeric:
        return least_singular_share(self.arms, given)

    def spoiled(self, precise_enough: Array) -> Self:
        noise_std = jnp.where(precise_enough, self.noise_std, jnp.nan)
        return dataclasses.replace(self, noise_std=noise_std)

    def squared_norms(self, frame: Frame, vectors: Array, weights: Array) -> Array:
        coordinates = frame.coordinates(vectors)
        return (
            frame.design(weights).squared_norms(coordinates, abs(coordinates).max(0))
            / self.noise_unit**2
        )


def share_features(bandit: Any) -> bool:
    """For a bandit being made: gives each θ of a stack the features, if those are not stacked."""
    if shared := np.ndim(bandit.theta) == np.ndim(bandit.arms) == 2:
        for name in FEATURE_AXES:
            if np.ndim(own := getattr(bandit, name)) == 2:
                spread = namespace(own).broadcast_to(own, (len(bandit.theta), *own.shape))
                object.__setattr__(bandit, name, spread)
    return shared


@pytree
class LinearBandit(BaseBandit):
    """Pulling arm a gives <θ, a> plus Gaussian noise, and answer z is worth <θ, z>.

    Attributes:
        arms: The features of what can be pulled, (K, d).
        theta: The true parameter, (d,), or (instances, d) for a stack, which may share features.
        answers: The features of what can be recommended, (Z, d). None means the arms.
        noise_std: The standard deviation of the noise, known to the algorithms: one number, or one
            for each arm. For a stack, (instances, 1), (1, K) or (instances, K); or
            (instances,), unless there are as many as arms.
        parameter_set: A `Box`, `Polytope` or `Ball` known to hold θ. None means all of R^d.
        costs, rewards: As in `Bandit`.
    """

    arms: Numeric
    theta: Numeric
    answers: Numeric = None
    noise_std: Numeric = 1.0
    parameter_set: ParameterSet | None = None
    costs: Numeric = option(None)
    rewards: Any = option(None)

    _axes: ClassVar = FEATURE_AXES | {
        "theta": ("instance", "feature"),
        "noise_std": ("instance", "arm"),
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if share_features(self) and np.shape(self.noise_std) == np.shape(self.arms)[1:2]:
            object.__setattr__(self, "noise_std", self.noise_std[None])
        shape, noise = np.shape(self.arms)[:-1], self.noise_std
        require_one_reading("noise_std", noise, shape)
        if len(shape) == 2 and np.shape(noise) == (shape[0], 1) != shape:
            object.__setattr__(self, "noise_std", noise[:, 0])
        elif len(shape) == 2 and np.shape(noise) == (1, shape[1]):
            object.__setattr__(self, "noise_std", namespace(noise).broadcast_to(noise, shape))

    @property
    def problem(self) -> LinearProblem:
        """All of the bandit but θ."""
        known = self.arms, self.answers, self.noise_std, self.parameter_set
        return LinearProblem(*known, costs=self.costs)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.arms)[:-2]

    @property
    def means(self) -> Array:
        """The mean reward of each arm, (K,)."""
        return dot(self.arms, self.theta[..., None])[..., 0]

    @property
    def values(self) -> Array:
        """The worth of each answer, (Z,)."""
        return dot(self.problem.answers, self.theta[..., None])[..., 0]

    @property
    def value_errors(self) -> Array:
        return dot(abs(self.problem.answers), rounding_of(self.theta)[..., None])[..., 0]

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        problem, valid = self.problem.checked(dtype)
        batch_ndim = len(problem.batch_shape)
        theta = real_array("theta", self.theta, dtype)
        expected = (*problem.batch_shape, problem.arms.shape[-1])
        if theta.shape != expected:
            raise ValueError(
                f"theta must have shape {expected} to match arms of shape {problem.arms.shape}, "
                f"got {theta.shape}"
            )
        valid &= require_finite("theta", theta, batch_ndim=batch_ndim)
        if problem.parameter_set is not None:
            inside = problem.parameter_set.contains(theta)
            valid &= require(inside, "theta lies outside parameter_set", batch_ndim=batch_ndim)
        fields = {field.name: getattr(problem, field.name) for field in dataclasses.fields(problem)}
        return with_fields(self, theta=theta, **fields), valid

    def point(self, goal: Goal) -> LinearPoint:
        frame, theta = self.problem.frame(goal), jnp.asarray(self.theta)
        answers = jnp.asarray(self.problem.answers)
        return LinearPoint(frame, dot(frame.inverse_basis, theta), answers, theta, frame.basis)

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        problem = self.problem
        sizes, lengths = linear_noise(sums, problem.evened(self.arms), problem.answers, self.theta)
        return sizes, namespace(self).expand_dims(problem.noise_unit, -1) * lengths

    def as_linear(self) -> tuple[Any, Any, Any]:
        """The parameter, and the features that give the means and the values from it."""
        return self.theta, self.arms, self.answers

    def with_parameter(self, parameter: Array) -> Self:
        return with_fields(self, theta=parameter.astype(self.theta.dtype))

    def for_regret(self) -> Self:
        return with_fields(self, answers=self.arms)
