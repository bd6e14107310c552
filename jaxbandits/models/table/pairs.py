"""What a run knows of each ordered pair of arms, from the items that both have answered."""

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals.built_in import Tolerant
from jaxbandits.models.alternatives import Alternatives, ModelAt
from jaxbandits.models.costing import Costing
from jaxbandits.numerics import random
from jaxbandits.numerics.special import paired
from jaxbandits.numerics.tracing.pytrees import pytree

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics

# The numbers of a pair. The logs of its stakes follow them.
_LEAD, _LOG_E, _PEAK, _LOGS = range(4)
PAIR_NUMBERS = _LOGS + len(paired.STAKES)


class PairTally(NamedTuple):
    """The last pull's pairs are written only as the next step begins. So every read comes after
    the write, and XLA need not copy all the pairs at each pull."""

    earlier: Array
    arm: Array
    latest: Array  # (numbers, 2, K), of that arm against each, and of each against it

    @classmethod
    def start(cls, num_arms: int, dtype: DTypeLike) -> Self:
        shapes = (num_arms, PAIR_NUMBERS, num_arms), (PAIR_NUMBERS, 2, num_arms)
        return cls(jnp.zeros(shapes[0], dtype), jnp.int32(0), jnp.zeros(shapes[1], dtype))

    @property
    def numbers(self) -> Array:
        """Of arm z against arm x, at [z, :, x], for scores in [0, 1] with the wanted ones high."""
        return _written(*self)

    @jax.numpy_rank_promotion("allow")
    def after(
        self, arm: Array, pulls: Array, gains: Array, epsilon: Array, num_items: int | None
    ) -> Self:
        """With the `gains` (K,) of an arm on its next item, over the arms that are ahead of it."""
        before = jnp.stack([self.numbers[arm], self.numbers[:, :, arm].T], 1)
        gains, count = jnp.stack([gains, -gains]), pulls[arm].astype(gains.dtype)
        even = paired.break_even(before[_LEAD], count, epsilon, num_items)
        logs, lead = before[_LOGS:] + paired.log_factors(gains, even), before[_LEAD] + gains
        logs = jax.lax.optimization_barrier(logs)
        certain = paired.is_certain(lead, count + 1, epsilon, num_items)
        log_e = jnp.where(certain | (before[_PEAK] == jnp.inf), jnp.inf, paired.log_mixture(logs))
        log_e = jax.lax.optimization_barrier(log_e)
        after = jnp.concatenate([jnp.stack([lead, log_e, jnp.maximum(before[_PEAK], log_e)]), logs])
        return type(self)(self.numbers, arm, jnp.where(pulls > pulls[arm], after, before))

    def deficits(self, arm: Array) -> Array:
        """By how much each arm trails this one, in total."""
        return self.numbers[arm][_LEAD]


@jax.jit
def _written(numbers: Array, arm: Array, latest: Array) -> Array:
    numbers = jax.lax.dynamic_update_index_in_dim(numbers, latest[:, 0], arm, 0)
    return jax.lax.dynamic_update_index_in_dim(numbers, latest[:, 1].T, arm, 2)


@pytree
class TablePoint(ModelAt):
    values: Array  # the estimates, which are exact for the arms that have `finished`
    finished: Array
    tally: PairTally

    @property
    def num_arms(self) -> int:
        return len(self.values)

    def alternatives(self, goal: Any, answer: Array) -> Alternatives:
        raise lacks_likelihood("the cost of a piece")


@pytree
class TableCosting(Costing):
    """Scores follow no law, so a pair costs its e-value at its highest. No weights are read."""

    point: TablePoint
    goal: Tolerant

    def greedy(self, statistics: "Statistics", key: Array) -> Array:
        return self.goal.guess(self.point.values, statistics.pulls > 0, random.seed_of(key, 2))

    def costs(self, answer: Array, weights: Array) -> Array:
        return self._of_pairs(answer, _PEAK).ravel()

    def log_e_now(self, answer: Array) -> Array:
        return self._of_pairs(answer, _LOG_E)

    def _of_pairs(self, answer: Array, kind: int) -> Array:
        """Each leader against each arm, (m, K). Two that have finished compare by their totals."""
        point, leaders = self.point, answer.reshape(-1)
        numbers = point.tally.numbers
        found = numbers[leaders, kind] if answer.ndim else numbers[answer][kind][None]
        margins = self.goal.table(point.values, answer).reshape(found.shape)
        settled = point.finished[leaders][:, None] & point.finished[None] & (margins >= 0)
        return jnp.where(settled | (margins == jnp.inf), jnp.inf, found)


def lacks_likelihood(user: str) -> ValueError:
    return ValueError(
        f"{user} needs a likelihood, and a TableBandit has none. Use identify with TopTwo() or "
        "Uniform() and the default threshold, or explore"
    )
