"""The side of a run that sees the table: one random order of the items, and the score of a pull."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.tracing.pytrees import choose, pytree


class Order(NamedTuple):
    """The n-th item is drawn from the bits at counter n, so every rule meets the same order."""

    seed: random.Words  # the run's first bits
    items: Array | None  # those drawn so far, and then the rest; None with replacement

    @classmethod
    def start(cls, num_items: int | None) -> Self:
        items = None if num_items is None else jnp.arange(num_items, dtype=jnp.int32)
        return cls((jnp.uint32(0), jnp.uint32(0)), items)

    def item(self, place: Array, is_new: Array, num_items: int) -> tuple[Array, Self]:
        """Without replacement, a place that `is_new` takes one step of Fisher and Yates."""
        if self.items is None:
            return _below(jnp.int32(num_items), self.seed, place), self
        place = jnp.minimum(place, num_items - 1)
        other = place + jnp.where(is_new, _below(num_items - place, self.seed, place), 0)
        # Both are stored before either is written, or XLA would copy all the items at each pull.
        both = jnp.stack([self.items[place], self.items[other]])
        displaced, item = jax.lax.optimization_barrier(both + 0)
        return item, self._replace(items=self.items.at[other].set(displaced).at[place].set(item))


def _below(count: Array, seed: random.Words, place: Array) -> Array:
    """Exactly uniform from 0 to `count` − 1, by rejecting the words that would favour some."""
    count = count.astype(jnp.uint32)
    surplus = -count % count

    def redraw(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        word, attempt = carry
        return jnp.where(
            word < surplus, random.threefry(seed, place, attempt)[0], word
        ), attempt + 1

    first = random.threefry(seed, place, 0)[0], jnp.int32(1)
    word, _ = loop_until_settled(lambda carry: carry[0] < surplus, redraw, first)
    return (word % count).astype(jnp.int32)


@pytree
class Reader:
    """It stands in for a family where rewards are drawn."""

    scores: Array  # (N, K)

    def noise(self, words: random.Words, dtype: DTypeLike) -> random.Words:
        return words

    def read(self, state: Any, arm: Array, noise: random.Words) -> tuple[Any, Array, Array]:
        """The state, the arm that answers, and the scores on its item of all that have answered it.

        The least pulled arm answers for one that has finished, or −1 if all have.
        """
        pulls, finished = state.pulls, state.problem.finished(state)
        arms = jnp.arange(len(pulls), dtype=jnp.int32)
        spare = jnp.where(jnp.all(finished), -1, pulls.argmin().astype(jnp.int32))
        arm = jnp.where((finished & (arms == arm)).any(), spare, arm)
        order = state.draws._replace(seed=choose(state.time == 0, noise, state.draws.seed))
        place = pulls[arm]
        item, order = order.item(place, place == pulls.max(), len(self.scores))
        seen = jnp.where((arms == arm) | (pulls > place), self.scores[item], 0)
        return state.replace(draws=order), arm, seen
