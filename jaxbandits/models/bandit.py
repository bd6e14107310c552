"""What all bandits share. One with a leading axis of instances is a sequence of them."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxbandits.goals import Best, Goal
from jaxbandits.goals.built_in import rounding_of
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.alternatives import ModelAt
from jaxbandits.models.costing import Costing
from jaxbandits.models.own_rewards import OwnRewards, checked_rewards
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import Numeric, given_dtype, lists_to_arrays, unstack


class BaseBandit:
    """A model and its true parameter. The members take stacks, except `point` and `costing`."""

    batch_shape: Any
    costs: Any
    rewards: Any
    means: Any
    values: Any
    # The fields that hold numbers, beside the costs, and what their last axes run over.
    _axes: ClassVar[dict[str, tuple[str, ...]]]
    is_certified: ClassVar[bool] = True  # whether each cost is the global least
    # Solvers may take a unit of reward to its fourth power, which past this leaves float32's range.
    most_unit: ClassVar[float] = np.inf
    usual_goal: ClassVar[Goal] = Best()  # by which to judge the precision where none is given

    @property
    def problem(self) -> BaseProblem:
        """All of the bandit but its true parameter."""
        raise NotImplementedError

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        """With arrays of one floating type, every one of them with the instance axis."""
        raise NotImplementedError

    def point(self, goal: Goal) -> ModelAt:
        raise NotImplementedError

    def costing(self, goal: Goal) -> Costing:
        return self.problem.costing(goal)(self.point(goal), goal)

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        """For sums of values: the size of what is rounded in each, and the noise of one pull."""
        raise NotImplementedError

    def size_over_spread(self) -> Numeric:
        """How large the means are beside a deviation that a run has to measure."""
        return 0

    def require_regret_bound(self) -> None:
        """Raises an error unless the bounds for independent arms of one parameter apply."""
        raise TypeError(f"bandit must be a Bandit with independent arms, got {type(self).__name__}")

    def __post_init__(self) -> None:
        self._known_labels().settle(self)
        lists_to_arrays(self, *self._axes, "costs")
        object.__setattr__(self, "rewards", checked_rewards(self.rewards))

    def _known_labels(self) -> Labels:
        return Labels()

    @property
    def law(self) -> Any:
        """What draws the rewards. Unlike the problem's family, it knows all of the truth."""
        if self.rewards is not None:
            return OwnRewards(self.rewards, self.problem.family)
        return getattr(self, "family", None) or self.problem.family

    @property
    def value_errors(self) -> Any:
        """How far rounding may have moved each of the `values`."""
        return rounding_of(self.values)

    def trace_model(self) -> Any:
        """Calls whatever in the model, besides its family, may be a user's code."""
        return ()

    def check_for_runs(self) -> Valid:
        """Requires that a run, which never sees the truth, could find it."""
        return True

    def for_regret(self) -> Self:
        """With the arms as the answers."""
        return self

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError(
                f"this {type(self).__name__} is one instance, not a stack; see jb.stack"
            )
        return self.batch_shape[0]

    def __getitem__(self, index: Any) -> Self:
        """One instance, or for a slice or an array of indices a smaller stack."""
        count = len(self)
        if isinstance(index, tuple | bool) or index is None or np.ndim(index) > 1:
            raise TypeError(f"a stack has one axis, but the index is {index!r}")
        if isinstance(index, int) and not -count <= index < count:
            raise IndexError(f"index {index} is outside a stack of {count}")
        spread, _ = self.checked(given_dtype(self))
        if isinstance(index, jax.core.Tracer):
            spread = jax.tree.map(jax.numpy.asarray, spread)
        return unstack(spread, index)

    def __iter__(self) -> Iterator[Self]:
        count, (spread, _) = len(self), self.checked(given_dtype(self))
        return (unstack(spread, index) for index in range(count))

    def __bool__(self) -> bool:
        return True
