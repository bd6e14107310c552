"""Values with a last axis of lanes, and control over which of them XLA stores."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.numerics.tracing.checks import require_room
from jaxbandits.numerics.tracing.platforms import on_cpu, platform_of

# The longest axis that is written out. Longer ones cost more to compile than they save.
UNROLL = 16
# A value that took more operations than this is stored before it is read many times.
_MOST_RECOMPUTED = 12


@jax.tree_util.register_pytree_node_class
class Lanes:
    """A value that differs between lanes, which are the last axis of `array`.

    `work` estimates the operations that XLA would repeat for each read of it.
    """

    def __init__(self, array: Array, work: int = 0) -> None:
        self.array, self.work = array, min(work, _MOST_RECOMPUTED + 1)

    def tree_flatten(self) -> tuple[tuple[Array], None]:
        return (self.array,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Array]) -> Self:
        return cls(*children)


def is_lanes(value: object) -> bool:
    return isinstance(value, Lanes)


def unwrap(value: Any) -> Array:
    return value.array if is_lanes(value) else value


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape in one lane."""
    return value.array.shape[:-1] if is_lanes(value) else np.shape(value)


def spread(value: object, width: int, shape: tuple[int, ...] | None = None) -> Array:
    """`value` with a last axis of lanes, after broadcasting each lane to `shape`."""
    own = shape_of(value)
    shape = own if shape is None else shape
    axes = [*range(len(own)), *([len(shape)] if is_lanes(value) else [])]
    return lax.broadcast_in_dim(unwrap(value), (*shape, width), axes)


def stored(array: Array) -> Array:
    """`array`, in a form that XLA keeps in memory and does not recompute wherever it is read.

    The barrier does that in newer versions, but jaxlib 0.10 drops it before fusion. It never copies
    a division, though. This one is by 1, which the later compiler (LLVM) removes, so it is free.
    On a GPU each stored value would cost a kernel, so there the compiler chooses.
    """
    if not on_cpu():
        return array
    if array.dtype == bool:
        return stored(array.astype(jnp.int32)) != 0
    if not jnp.issubdtype(array.dtype, jnp.floating) and not jnp.issubdtype(
        array.dtype, jnp.integer
    ):
        return array
    return lax.optimization_barrier(_divide_by_one(array))


@functools.partial(jax.jit, inline=True)
def _divide_by_one(array: Array) -> Array:
    bits = lax.bitcast_convert_type(array, np.dtype(f"int{8 * array.dtype.itemsize}"))
    one = lax.full_like(bits, 1)
    return lax.div(array, lax.convert_element_type((bits | one) & one, array.dtype))


def cheap_to_read(value: Any) -> Any:
    return (
        Lanes(stored(value.array)) if is_lanes(value) and value.work > _MOST_RECOMPUTED else value
    )


def fold(
    combine: Callable[[Any, Any], Any], arrays: Any, axis: int, *, in_order: bool = False
) -> Any:
    """Reduces an axis of a tree of arrays by combining slices, in stages if it is long.

    With `in_order`, the first argument of `combine` always stands for the earlier entries.
    """
    first = jax.tree.leaves(arrays)[0]
    size, width = first.shape[axis], first.shape[-1]
    # A CPU holds the whole array in memory to read its slices. Beside a GPU, its code is unused.
    if on_cpu() and platform_of() == "cpu":
        remedy = "Lower tile_width, or use fewer arms or answers"
        require_room(f"a tile of {width:,} runs", first.size, first.dtype, remedy)

    def part(start: int, stop: int, stride: int = 1) -> Any:
        return jax.tree.map(lambda x: lax.slice_in_dim(x, start, stop, stride, axis), arrays)

    if size <= UNROLL:
        result = functools.reduce(combine, [part(i, i + 1) for i in range(size)])
        return jax.tree.map(lambda x: stored(lax.squeeze(x, (axis,))), result)
    # Equal parts leave no remainder to reduce on its own.
    length = size // min(range(UNROLL // 3, UNROLL + 1), key=lambda n: (size % n > 0, abs(n - 9)))
    count, whole = size // length, size - size % length
    bounds = [
        (i, whole, count) if in_order else (i * length, (i + 1) * length) for i in range(count)
    ]
    partial = functools.reduce(combine, [part(*bound) for bound in bounds])
    result = fold(combine, jax.tree.map(stored, partial), axis, in_order=in_order)
    if whole == size:
        return result
    return jax.tree.map(
        stored, combine(result, fold(combine, part(whole, size), axis, in_order=in_order))
    )
