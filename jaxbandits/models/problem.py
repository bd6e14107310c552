"""All of a bandit that an algorithm may know: the protocol that each model's folder fills in."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals import Goal
from jaxbandits.models.alternatives import ModelAt
from jaxbandits.models.costing import Costing, SearchedCosting
from jaxbandits.numerics.tracing.checks import Valid, require_scalar
from jaxbandits.numerics.tracing.pytrees import Numeric

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics


class BaseProblem:
    """The first group of members takes stacks. The second is for one run, and is unchecked."""

    family: Any
    costs: Any
    batch_shape: Any
    num_arms: Any
    num_values: Any
    step_size: Any  # about how many numbers one pull works on
    mean_shape: Any = ()  # of one arm's mean, and of one value
    general_rules = "TrackAndStop, TopTwo, FrankWolfe or Uniform"  # that serve all its goals
    most_lanes: Any = np.inf  # in a tile on a CPU
    most_pulls: Any = None  # in a run, if they can run out
    has_independent_arms = False
    reads_only_sums: Any = False  # of rewards, whose family has them `summed`

    @property
    def problem(self) -> Self:
        """So that it serves wherever only a bandit's problem is read."""
        return self

    @property
    def value_shape(self) -> tuple[int, ...]:
        """Of all that a goal reads. Pieces index the values flattened."""
        return self.num_values, *self.mean_shape

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        """With arrays of one floating type, every one of them with the instance axis."""
        raise NotImplementedError

    def check_goal(self, goal: Goal) -> Valid:
        """Requires that enough pulls could settle the goal."""
        return True

    def require_number_rewards(self, user: str) -> None:
        """Raises an error unless each pull gives one number, drawn afresh from the arm's law."""

    def require_likelihood(self, user: str) -> None:
        """Raises an error unless pieces have costs under any weights."""

    def described(self) -> str:
        """A default that the user overlooked would change every number, so results state it."""
        return self.family.described()

    def assumed(self) -> str:
        """What the guarantee rests on."""
        return f"an arm's rewards are independent and {self.family.assumed()} at all times"

    def costing(self, goal: Goal) -> type[Costing]:
        return SearchedCosting

    def error_sets(self, goal: Goal | None) -> tuple[int, int]:
        """Every error is a large deviation in one of so many sets, of so many arms each."""
        return 1, self.num_arms

    def least_share(self, given: DTypeLike) -> Numeric:
        """The thinnest direction that the arms span, over the widest, for numbers so `given`."""
        return np.inf

    def spoiled(self, precise_enough: Array) -> Self:
        """With NaN in every estimate and all evidence, unless `precise_enough`."""
        return self

    def frame(self, goal: Goal | None) -> Any:
        """Whatever is worked out before the first pull."""
        return None

    def start_draws(self) -> Any:
        """What the bandit keeps from one pull of a run to the next. Its `law` then has `read`."""
        return None

    def finished(self, statistics: "Statistics") -> Valid:
        """Which arms have nothing left to give."""
        return np.False_

    def reward_in(self, observed: Array, arm: Array) -> Array:
        """The arm's own reward, in all that its pull shows. Only `tally` gets the rest."""
        return observed

    def check_reward(self, statistics: "Statistics", arm: Array, reward: Numeric) -> Valid:
        """Requires that the pull could show it."""
        require_scalar("reward", reward)
        return self.family.check_reward(reward)

    def start_tally(self, frame: Any, goal: Goal | None, dtype: DTypeLike) -> Any:
        """What a run keeps up beside each arm's pulls and total, if anything."""
        return None

    def tally(self, before: "Statistics", after: "Statistics", arm: Array, reward: Array) -> Any:
        raise NotImplementedError

    def estimated_parameter(self, statistics: "Statistics") -> Array:
        raise NotImplementedError

    def estimated_point(
        self, statistics: "Statistics", ridge: Array | None
    ) -> tuple[ModelAt, Array]:
        """The model at its estimate, and the weights under which costs are evidence."""
        raise NotImplementedError

    def expected_rewards(self, statistics: "Statistics") -> Array:
        """For each arm, the reward that would leave the estimate where it is."""
        raise NotImplementedError

    def measured(self, statistics: "Statistics") -> Valid:
        """Which values have an estimate that is more than a stand-in."""
        return True

    def squared_norms(self, frame: Any, vectors: Array, weights: Array) -> Array:
        raise ValueError("squared_norms would linearise a Model; use jb.parts.piece_costs")

    def near_another(self, means: Array, distances: Array) -> Valid:
        """Whether an error of these sizes in each arm's mean can reach a close race."""
        return True
