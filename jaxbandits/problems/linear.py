"""Linear bandits: pulling arm a gives <θ, a> plus Gaussian noise."""

import dataclasses
from typing import Any, Self

import numpy as np
from jax import Array

from jaxbandits.numerics.checks import Valid, require, require_finite, require_positive
from jaxbandits.numerics.linalg import dot, row_span
from jaxbandits.numerics.pytrees import (
    Numeric,
    is_traced,
    lists_to_arrays,
    namespace,
    pytree,
    real_array,
)
from jaxbandits.problems.families import Gaussian
from jaxbandits.problems.goals import Best, Goal
from jaxbandits.problems.parameter_sets import ParameterSet


@pytree
class LinearProblem:
    """All of a `LinearBandit` but θ: what an algorithm is allowed to know."""

    arms: Numeric
    answers: Numeric = None
    noise_std: Numeric = 1.0
    parameter_set: ParameterSet | None = None

    def __post_init__(self) -> None:
        lists_to_arrays(self, "arms", "answers", "noise_std")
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

    def checked(self, dtype: Any) -> tuple[Self, Valid]:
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
        if noise_std.shape not in ((), batch):
            raise ValueError(f"noise_std must be one number an instance, got {noise_std.shape}")
        noise_std = namespace(noise_std).broadcast_to(noise_std, batch)
        valid = (
            require_finite("arms", arms, batch_ndim=len(batch))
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
        return type(self)(arms, answers, noise_std, parameter_set), valid

    def check_goal(self, goal: Goal) -> Valid:
        """Requires that enough pulls could settle the goal."""
        if not isinstance(goal, Best):
            raise ValueError(f"goal {type(goal).__name__} is not supported on a linear bandit")
        if not is_traced(self) and np.array_equal(self.answers, self.arms):
            return True
        compared, magnitudes = self.answers, abs(self.answers)
        message = "answers must lie in the span of the arms for a multiplicative epsilon"
        if not goal.multiplicative:
            compared = compared - compared[..., :1, :]
            magnitudes = magnitudes + magnitudes[..., :1, :]
            message = "answers differ in a direction that no arm measures"
        return require(
            row_span(self.arms).contains(compared, magnitudes),
            message + ", so the arms cannot tell them apart",
            batch_ndim=len(self.batch_shape),
        )


@pytree
class LinearBandit:
    """Pulling arm a gives <θ, a> plus Gaussian noise, and answer z is worth <θ, z>.

    Attributes:
        arms: The features of what can be pulled, (K, d).
        theta: The true parameter, (d,).
        answers: The features of what can be recommended, (Z, d). None means the arms.
        noise_std: The standard deviation of the noise, known to the algorithms.
        parameter_set: A `Box`, `Polytope` or `Ball` known to hold θ. None means all of R^d.
    """

    arms: Numeric
    theta: Numeric
    answers: Numeric = None
    noise_std: Numeric = 1.0
    parameter_set: ParameterSet | None = None

    def __post_init__(self) -> None:
        lists_to_arrays(self, "arms", "theta", "answers", "noise_std")

    @property
    def problem(self) -> LinearProblem:
        """All of the bandit but θ."""
        return LinearProblem(self.arms, self.answers, self.noise_std, self.parameter_set)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.problem.batch_shape

    @property
    def means(self) -> Array:
        """The mean reward of each arm, (K,)."""
        return dot(self.arms, self.theta[..., None])[..., 0]

    @property
    def values(self) -> Array:
        """The worth of each answer, (Z,)."""
        return dot(self.problem.answers, self.theta[..., None])[..., 0]

    def checked(self, dtype: Any) -> tuple[Self, Valid]:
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
        return type(self)(theta=theta, **fields), valid

    def check_goal(self, goal: Goal) -> Valid:
        valid = self.problem.check_goal(goal)
        if isinstance(goal, Best) and goal.multiplicative:
            best = self.values.max(-1)
            message = "a multiplicative epsilon needs a positive best value <theta, answer>"
            valid &= require(best > 0, message, got=best, batch_ndim=len(self.batch_shape))
        return valid
