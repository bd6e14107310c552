"""What the goals share that read several objectives of each arm."""

from typing import ClassVar, Self

from jax.typing import DTypeLike

from jaxbandits.goals.built_in import BuiltIn
from jaxbandits.goals.goal import Goal
from jaxbandits.numerics.tracing.checks import Valid, require_positive
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import lists_to_arrays, real_array, with_fields


class OfVectors(BuiltIn):
    _allowances = ()
    _axes: ClassVar = {"epsilon": ("objective",)}
    is_correct = Goal.is_correct

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, "epsilon")

    @property
    def has_one_answer(self) -> Valid:
        return (self.epsilon == 0).all()

    def union_size(self, size: int) -> int:
        return size

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if not shape[1:]:
            raise ValueError(f"{type(self).__name__} reads vectors, so it needs a VectorBandit")
        if self.epsilon.shape not in ((), shape[1:]):
            raise ValueError(
                f"epsilon must be one number, or one for each of the {shape[1]} objectives; got "
                f"shape {self.epsilon.shape}"
            )

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        (goal, valid), epsilon = super().checked(dtype), real_array("epsilon", self.epsilon, dtype)
        valid &= require_positive("epsilon", epsilon, or_zero=True)
        return with_fields(goal, epsilon=epsilon), valid
