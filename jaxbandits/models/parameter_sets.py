"""Convex sets known to hold the parameter of a linear bandit."""

import abc
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.solvers.regions import Ellipsoid, Polyhedron, Region
from jaxbandits.numerics.tracing.checks import Valid, require, require_finite, require_positive
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    lists_to_arrays,
    namespace,
    pytree,
    real_array,
)


class ParameterSet(abc.ABC):
    """A closed convex set in R^d."""

    @abc.abstractmethod
    def checked(
        self, dtype: DTypeLike, batch_shape: tuple[int, ...], size: int
    ) -> tuple[Self, Valid]:
        """The set with arrays of this type, each with the instance axes and its full shape."""

    @abc.abstractmethod
    def contains(self, parameter: Array) -> Array:
        """Whether each parameter (..., d) is in the set, up to rounding."""

    @abc.abstractmethod
    def moves_from(self, parameter: Array) -> Region:
        """The δ for which `parameter - δ` is in the set, for one checked instance."""


@pytree
class Box(ParameterSet):
    """The θ with lower ≤ θ ≤ upper. A bound is one number or (d,), and may be infinite."""

    lower: Numeric
    upper: Numeric

    _axes: ClassVar = dict.fromkeys(("lower", "upper"), ("instance", "feature"))

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, "lower", "upper")

    def checked(
        self, dtype: DTypeLike, batch_shape: tuple[int, ...], size: int
    ) -> tuple[Self, Valid]:
        lower = _spread("Box lower", self.lower, dtype, batch_shape, (size,))
        upper = _spread("Box upper", self.upper, dtype, batch_shape, (size,))
        axes = len(batch_shape)
        valid = require(lower < np.inf, "Box lower must be below inf", got=lower, batch_ndim=axes)
        valid &= require(
            upper > -np.inf, "Box upper must be above -inf", got=upper, batch_ndim=axes
        )
        ordered = lower <= upper
        valid &= require(ordered, "Box lower must be at most upper", got=lower, batch_ndim=axes)
        return type(self)(lower, upper), valid

    def contains(self, parameter: Array) -> Array:
        rounding = _rounding(abs(parameter))
        return ((self.lower <= parameter + rounding) & (parameter - rounding <= self.upper)).all(-1)

    def moves_from(self, parameter: Array) -> Region:
        room = jnp.concatenate([parameter - self.lower, self.upper - parameter])
        axes = jnp.eye(len(parameter), dtype=room.dtype)
        bounded = jnp.isfinite(room)
        normals = jnp.where(bounded[:, None], jnp.concatenate([axes, -axes]), 0)
        return Polyhedron(normals, jnp.where(bounded, room, 1))


@pytree
class Polytope(ParameterSet):
    """The θ with A θ ≤ b, for A of shape (m, d) and b of shape (m,). It need not be bounded."""

    A: Numeric
    b: Numeric

    _axes: ClassVar = {"A": ("constraint", "feature"), "b": ("instance", "constraint")}

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, "A", "b")

    def checked(
        self, dtype: DTypeLike, batch_shape: tuple[int, ...], size: int
    ) -> tuple[Self, Valid]:
        normals = real_array("Polytope A", self.A, dtype)
        if normals.ndim < 2 or 0 in normals.shape:
            raise ValueError(
                f"Polytope A must have shape (m, {size}), one row a constraint; got {normals.shape}"
            )
        count, axes = normals.shape[-2], len(batch_shape)
        normals = _spread("Polytope A", normals, dtype, batch_shape, (count, size))
        offsets = _spread("Polytope b", self.b, dtype, batch_shape, (count,))
        valid = require_finite("Polytope A", normals, batch_ndim=axes)
        valid &= require_finite("Polytope b", offsets, batch_ndim=axes)
        return type(self)(normals, offsets), valid

    def contains(self, parameter: Array) -> Array:
        column = parameter[..., None]
        rounding = _rounding(dot(abs(self.A), abs(column)))
        return ((dot(self.A, column) - rounding)[..., 0] <= self.b).all(-1)

    def moves_from(self, parameter: Array) -> Region:
        return Polyhedron(-self.A, self.b - dot(self.A, parameter))


@pytree
class Ball(ParameterSet):
    """The θ whose Euclidean length is at most `radius`."""

    radius: Numeric

    def __post_init__(self) -> None:
        lists_to_arrays(self, "radius")

    def checked(
        self, dtype: DTypeLike, batch_shape: tuple[int, ...], size: int
    ) -> tuple[Self, Valid]:
        radius = _spread("Ball radius", self.radius, dtype, batch_shape, ())
        valid = require_positive("Ball radius", radius, batch_ndim=len(batch_shape))
        return type(self)(radius), valid

    def contains(self, parameter: Array) -> Array:
        squared = ((parameter / self.radius[..., None]) ** 2).sum(-1)
        return squared - _rounding(squared) <= 1

    def moves_from(self, parameter: Array) -> Region:
        axes = jnp.eye(len(parameter), dtype=parameter.dtype)
        return Ellipsoid(axes / self.radius, parameter / self.radius)


def _rounding(magnitudes: Array) -> Array:
    return 8 * np.finfo(magnitudes.dtype).eps * magnitudes


def _spread(
    name: str, value: object, dtype: DTypeLike, batch_shape: tuple[int, ...], shape: tuple[int, ...]
) -> Array:
    """`value` for every instance, given one number, one array for all, or one for each."""
    array, full = real_array(name, value, dtype), (*batch_shape, *shape)
    if array.shape not in ((), shape, full):
        expected = f"{shape}" if full == shape else f"{shape} or {full}"
        raise ValueError(f"{name} must have shape {expected} to match the arms, got {array.shape}")
    return namespace(array).broadcast_to(array, full)
