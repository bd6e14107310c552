"""Bandits with independent arms: pulling one arm says nothing about the others."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families import Family, require_family
from jaxbandits.goals import Goal
from jaxbandits.goals.pieces import Pairs, Rows, Singles, Sums, Swaps
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.costs import checked_costs
from jaxbandits.models.general.exact import ExactModel
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.models.independent.costings import ArmPairs, ArmRows, ArmSingles, ArmSwaps
from jaxbandits.models.noise import independent_noise
from jaxbandits.numerics.tracing.checks import Valid, whole_number
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    float_dtype,
    lists_to_arrays,
    option,
    pytree,
    real_array,
    static,
)

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics

_COSTINGS = {Rows: ArmRows, Singles: ArmSingles, Pairs: ArmPairs, Swaps: ArmSwaps}
# Up to this many means, comparing all pairs is quicker than a sort.
_MOST_COMPARED = 64
MOST_UNIT = 1e9


@pytree
class Problem(ExactModel):
    """All of a `Bandit` but its means: what an algorithm is allowed to know."""

    family: Family
    num_arms: int = static()
    costs: Numeric = option(None)

    has_independent_arms = answers_are_arms = True

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, "costs")
        if isinstance(self.family, Family):
            object.__setattr__(self, "family", self.family.as_told())

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """Only costs and a family's parameters can differ between instances."""
        return np.broadcast_shapes(*(np.shape(x)[:-1] for x in jax.tree.leaves(self)))

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        require_family(self.family)
        num_arms, batch = whole_number("num_arms", self.num_arms), self.batch_shape
        family, valid = self.family.checked(dtype, (*batch, num_arms), len(batch))
        costs, affordable = checked_costs(self.costs, dtype, (*batch, num_arms))
        changes = {"family": family, "num_arms": num_arms, "costs": costs}
        return dataclasses.replace(self, **changes), valid & affordable

    @property
    def num_values(self) -> int:
        return self.num_arms

    @property
    def step_size(self) -> int:
        return self.num_arms

    def estimated_parameter(self, statistics: "Statistics") -> Array:
        return statistics.means

    def expected_rewards(self, statistics: "Statistics") -> Array:
        pooled = statistics.totals.sum() / jnp.maximum(statistics.counts.sum(), 1)
        unseen = jnp.where(statistics.time > 0, pooled, self.family.fitted(statistics)[1])
        return jnp.where(statistics.pulls > 0, statistics.means, unseen)

    def estimated_point(
        self, statistics: "Statistics", ridge: Array | None
    ) -> tuple[ArmPoint, Array]:
        family, means, weights = self.family.fitted(statistics)
        return ArmPoint(family, means, rough=True), weights

    @property
    def reads_only_sums(self) -> bool:
        return self.family.summed is not None

    def bandit_at(self, theta: Numeric) -> "Bandit":
        self.family.require_fixed_by_mean("a Model")
        return Bandit(self.family, theta, costs=self.costs)

    def estimate(self, means: Array, weights: Array, start: Array) -> Array:
        return jnp.asarray(means, float_dtype(start))

    def costing(self, goal: Goal | None) -> type[ArmRows]:
        """A family's own swap needs a divergence between any two means."""
        form = Rows if goal is None else goal.piece_form
        return _COSTINGS[Pairs if form is Swaps and not self.family.is_fixed_by_mean else form]

    def error_sets(self, goal: Goal | None) -> tuple[int, int]:
        return super().error_sets(goal) if goal is None else goal.error_sets(self.num_arms)

    def measured(self, statistics: "Statistics") -> Array:
        return statistics.pulls > 0

    def start_tally(self, frame: None, goal: Any, dtype: DTypeLike) -> Any:
        return self.costing(goal).start_tally(self, goal, dtype)

    def tally(self, before: "Statistics", after: "Statistics", arm: Array, reward: Array) -> Any:
        return self.costing(before.goal).tally(before, after, arm, reward)

    def squared_norms(self, frame: None, vectors: Array, weights: Array) -> Array:
        return jnp.where(vectors == 0, 0, vectors**2 / weights).sum(-1)

    def near_another(self, means: Array, distances: Array) -> Array:
        if len(means) <= _MOST_COMPARED:
            close = abs(means[:, None] - means[None, :]) < distances[:, None]
            return (close & ~jnp.eye(len(means), dtype=bool)).any(1)
        order = jnp.argsort(means)
        gaps = jnp.diff(means[order], prepend=-jnp.inf, append=jnp.inf)
        return jnp.minimum(gaps[1:], gaps[:-1])[jnp.argsort(order)] < distances


@pytree
class Bandit(BaseBandit):
    """Pulling arm a gives a reward from the family's law with mean `means[a]`.

    Attributes:
        family: `Bernoulli()`, `Gaussian(std)`, `Poisson()`, `Exponential()` or a `Family` of yours.
        means: The true mean of each arm, (K,), or (instances, K) for a stack, which has `len`
            and can be indexed.
        costs: What a pull of each arm costs, (K,). Characteristic times are then costs.
        rewards: A function `(key, arm, mean)` that draws the rewards in place of the model, which
            rules go on assuming. No run is then `proven`.
    """

    family: Family
    means: Numeric
    costs: Numeric = option(None)
    rewards: Any = option(None)

    _axes: ClassVar = {"means": ("instance", "arm")}
    most_unit = MOST_UNIT

    @property
    def problem(self) -> Problem:
        """All of the bandit but its means."""
        return Problem(self.family, self.num_arms, costs=self.costs)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.means)[:-1]

    @property
    def num_arms(self) -> int:
        return np.shape(self.means)[-1]

    @property
    def values(self) -> Array:
        """The worth of each answer, which here is the mean of each arm, (K,)."""
        return self.means

    def require_regret_bound(self) -> None:
        hint = ", but needs a known variance; use jb.characteristic_time"
        self.family.as_told().require_fixed_by_mean("this bound", hint)

    def size_over_spread(self) -> Numeric:
        return (abs(self.means) / self.family.finest_spread()).max(-1)

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        require_family(self.family)
        means = real_array("means", self.means, dtype)
        if means.ndim not in (1, 2) or 0 in means.shape:
            raise ValueError(f"means must have shape (K,), one number an arm; got {means.shape}")
        family, valid = self.family.checked(dtype, means.shape, means.ndim - 1)
        valid &= family.check_means("means", means, batch_ndim=means.ndim - 1)
        costs, affordable = checked_costs(self.costs, dtype, means.shape)
        changes = {"family": family, "means": means, "costs": costs}
        return dataclasses.replace(self, **changes), valid & affordable

    def point(self, goal: Goal) -> ArmPoint:
        return ArmPoint(self.family.around(means := jnp.asarray(self.means)), means)

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        return independent_noise(sums, self.means, self.family.variance(self.means))

    def as_linear(self) -> tuple[Any, Any, Any]:
        """The parameter, and the features that give the means and the values from it."""
        return self.means, np.eye(self.num_arms), np.eye(self.num_arms)

    def with_parameter(self, parameter: Array) -> Self:
        return dataclasses.replace(self, means=parameter.astype(self.means.dtype))
