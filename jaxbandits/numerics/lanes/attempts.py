"""Trying numbered attempts until one succeeds, without each lane waiting for the unluckiest.

Attempts do not depend on each other, so lanes that have succeeded make the next attempts of those
that have not. A lane's result is still that of its own first success.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.numerics.lanes.values import Lanes, is_lanes, spread, stored

FAILED = 2**31 - 1

Step = Callable[[Sequence[Any]], list[Any]]


def share_attempts(
    holds: Step, step_with: Callable[[list[Any]], Step], fixed: list[Any], carry: Any, width: int
) -> list[Any]:
    """The loop of `first_success`. `step_with(fixed)` is its body, given what that reads."""
    slots = jnp.arange(width, dtype=jnp.int32)

    def waiting(carry: tuple[Array, Array]) -> Array:
        return holds([carry[0], Lanes(carry[1])])[0].array

    def deal(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left = waiting(carry)
        ranks = jnp.cumsum(left, dtype=jnp.int32)
        count, places = ranks[-1], jnp.where(left, ranks - 1, width)
        order = jnp.zeros_like(slots).at[places].set(slots, mode="drop")
        offsets, stride = lax.div(slots, count), lax.div(jnp.int32(width), count)
        owners = _taken(order, slots - offsets * count)
        step = step_with([Lanes(_taken(x.array, owners)) if is_lanes(x) else x for x in fixed])

        def advance(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            return carry[0] + stride, step([Lanes(carry[0] + offsets), Lanes(carry[1])])[1].array

        def busy(carry: tuple[Array, Array]) -> Array:
            """Dealing again costs time too, so it waits until a quarter of the slots are idle."""
            return (~waiting(carry)).sum(dtype=jnp.int32) * 4 < count

        number, found = lax.while_loop(busy, advance, (carry[0], jnp.full_like(slots, FAILED)))
        return number, carry[1].at[owners].min(found)

    start = carry[0], spread(carry[1], width)
    number, found = lax.while_loop(lambda carry: waiting(carry).any(), deal, start)
    return [number, Lanes(found)]


def _taken(array: Array, lanes: Array) -> Array:
    """`array[..., lanes]`, without the transposed copy that XLA would make."""
    rows = jnp.arange(0, array.size, len(lanes), dtype=jnp.int32)
    places = (rows[:, None] + lanes[None, :]).reshape(array.shape)
    entries = array.reshape(-1).at[places]
    return stored(entries.get(mode="promise_in_bounds", wrap_negative_indices=False))
