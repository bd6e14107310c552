"""How `over_lanes` batches each array operation.

Short reductions, products and lookups are written out as elementwise operations, which XLA fuses
and vectorises. Its own versions of them end a fusion, or run one lane at a time.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from jaxbandits.numerics.lanes.values import (
    UNROLL,
    Lanes,
    cheap_to_read,
    fold,
    is_lanes,
    shape_of,
    spread,
    stored,
    unwrap,
)
from jaxbandits.numerics.tracing.platforms import on_cpu

# A product with a shared matrix goes to the matrix routines from this many terms in each sum.
_MATRIX_PRODUCT_TERMS = 5
# A table up to this long is rewritten whole to change one entry, which is cheaper than a scatter.
_LONGEST_REWRITE = 128

# A matrix routine's rounding depends on how many lanes it is given, so a narrow tile pads to this.
PRODUCT_LANES = jax.make_user_context(0)

_ELEMENTWISE = frozenset(
    """abs add add_any and atan2 ceil clamp convert_element_type cos div eq erf erf_inv erfc exp
    exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg
    not or pow rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign
    sin sqrt square stop_gradient sub tanh xor""".split()  # noqa: SIM905
)
# jaxlib 0.10 shares a batch of these among XLA's threads and waits on one of those same threads.
# When every core runs such a program, as in a sweep, they would all wait for ever.
_LAPACK = frozenset(["cholesky", "eigh", "lu", "qr", "svd", "triangular_solve"])


def apply(equation: JaxprEqn, operands: list[Any], width: int) -> Sequence[Any]:
    """The results of one operation on operands that are shared or `Lanes`."""
    primitive = equation.primitive

    def bind(*arrays: Any) -> Sequence[Array]:
        results = primitive.bind(*arrays, **primitive.get_bind_params(equation.params))
        return results if primitive.multiple_results else [results]

    if not any(map(is_lanes, operands)):
        return bind(*operands)
    name, outputs = primitive.name, [variable.aval for variable in equation.outvars]
    if name == "optimization_barrier":
        return [Lanes(stored(x.array)) if is_lanes(x) and x.work else x for x in operands]
    if width == 1 and name in ("dynamic_slice", "dynamic_update_slice"):
        # One lane has one index, so XLA can read and write a large table in place.
        first = 1 if name == "dynamic_slice" else 2
        operands[first:] = [x.array[0] if is_lanes(x) else x for x in operands[first:]]
        operands[0] = Lanes(spread(operands[0], width))
    shape = getattr(outputs[0], "shape", ()) if outputs else ()
    # Reductions read many slices of an operand, and broadcasts read each element many times.
    operands = [
        cheap_to_read(x) if name in _FOLDS or math.prod(shape_of(x)) < math.prod(shape) else x
        for x in operands
    ]
    work = 0 if name in _FOLDS else sum(x.work for x in operands if is_lanes(x))
    if name in _ELEMENTWISE:
        return [Lanes(bind(*(spread(operand, width, shape) for operand in operands))[0], work + 1)]
    rule = _FOLDS.get(name) or _REARRANGEMENTS.get(name)
    results: Any = rule(equation, operands, width) if rule else None
    if name in _LAPACK and on_cpu():
        results = _lane_by_lane(bind, operands)
    if results is None:
        axes = [-1 if is_lanes(operand) else None for operand in operands]
        results = jax.vmap(bind, axes, -1)(*map(unwrap, operands))
    return [Lanes(x, work) for x in (results if isinstance(results, list | tuple) else [results])]


def _lane_by_lane(bind: Callable[..., Sequence[Array]], operands: list[Any]) -> list[Array]:
    def one(varying: list[Any]) -> Sequence[Array]:
        return bind(*(x if own is None else own for x, own in zip(operands, varying, strict=True)))

    rows = [jnp.moveaxis(x.array, -1, 0) if is_lanes(x) else None for x in operands]
    return [jnp.moveaxis(result, 0, -1) for result in lax.map(one, rows)]


def _broadcast(equation: JaxprEqn, operands: list[Any], width: int) -> Array:
    shape, axes = equation.params["shape"], equation.params["broadcast_dimensions"]
    return lax.broadcast_in_dim(operands[0].array, (*shape, width), (*axes, len(shape)))


def _reshape(equation: JaxprEqn, operands: list[Any], width: int) -> Array | None:
    if equation.params["dimensions"] is not None:
        return None
    return operands[0].array.reshape(*equation.params["new_sizes"], width)


def _transpose(equation: JaxprEqn, operands: list[Any], width: int) -> Array:
    permutation = equation.params["permutation"]
    return lax.transpose(operands[0].array, (*permutation, len(permutation)))


def _slice(equation: JaxprEqn, operands: list[Any], width: int) -> Array:
    starts, limits, strides = (
        equation.params[name] for name in ("start_indices", "limit_indices", "strides")
    )
    return lax.slice(operands[0].array, (*starts, 0), (*limits, width), strides and (*strides, 1))


def _squeeze(equation: JaxprEqn, operands: list[Any], width: int) -> Array:
    return lax.squeeze(operands[0].array, equation.params["dimensions"])


def _concatenate(equation: JaxprEqn, operands: list[Any], width: int) -> Array:
    return lax.concatenate([spread(x, width) for x in operands], equation.params["dimension"])


def _stack(equation: JaxprEqn, operands: list[Any], width: int) -> Array:
    return jnp.stack([spread(x, width) for x in operands], equation.params["axis"])


def _larger(a: Array, b: Array) -> Array:
    return lax.select(lax.gt(a, b) | lax.ne(a, a), a, b)  # half the cost of `lax.max`


def _smaller(a: Array, b: Array) -> Array:
    return lax.select(lax.lt(a, b) | lax.ne(a, a), a, b)


def _reduction(combine: Callable[[Array, Array], Array]) -> Callable[..., Array | None]:
    def rule(equation: JaxprEqn, operands: list[Any], width: int) -> Array | None:
        array = operands[0].array
        if array.size == 0:
            return None
        for axis in sorted(equation.params["axes"], reverse=True):
            array = fold(combine, array, axis)
        return array

    return rule


def _joint_reduction(equation: JaxprEqn, operands: list[Any], width: int) -> Any:
    """`lax.reduce`, of one array or several at once."""
    arrays = [spread(x, width) for x in operands[: len(operands) // 2]]
    if arrays[0].size == 0:
        return None

    def combine(a: list[Array], b: list[Array]) -> list[Array]:
        function = jaxpr_as_fun(equation.params["jaxpr"])
        for _ in range(a[0].ndim):
            function = jax.vmap(function)
        return function(*a, *b)

    for axis in sorted(equation.params["dimensions"], reverse=True):
        arrays = fold(combine, arrays, axis)
    return arrays


def _first_extreme(beats: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def rule(equation: JaxprEqn, operands: list[Any], width: int) -> Array:
        array, (axis,) = operands[0].array, equation.params["axes"]

        def combine(a: Any, b: Any) -> Any:
            second = beats(b[0], a[0]) | ((b[0] != b[0]) & (a[0] == a[0]))
            return lax.select(second, b[0], a[0]), lax.select(second, b[1], a[1])

        index = lax.broadcasted_iota(equation.params["index_dtype"], array.shape, axis)
        return fold(combine, (array, index), axis, in_order=True)[1]

    return rule


def _dot(equation: JaxprEqn, operands: list[Any], width: int) -> Array | None:
    contracted, batch = equation.params["dimension_numbers"]
    shapes = [shape_of(operand) for operand in operands]
    dtype = equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
    if batch[0] or len(contracted[0]) != 1 or 0 in shapes[0] or dtype == jnp.bool_:
        return None
    (left_axis,), (right_axis,) = contracted
    left_free, right_free = len(shapes[0]) - 1, len(shapes[1]) - 1
    terms = shapes[0][left_axis]
    left, right = (unwrap(operand).astype(dtype) for operand in operands)
    shared_ranks = [
        len(shape) for x, shape in zip(operands, shapes, strict=True) if not is_lanes(x)
    ]
    if shared_ranks and terms >= (_MATRIX_PRODUCT_TERMS if shared_ranks[0] > 1 else UNROLL):

        def product(shared: Array, lanes: Array, axes: tuple[int, int]) -> Array:
            if PRODUCT_LANES.value > width:
                padding = [(0, 0)] * (lanes.ndim - 1) + [(0, PRODUCT_LANES.value - width)]
                lanes = jnp.pad(lanes, padding)
            found = jnp.tensordot(shared, lanes, axes, precision=equation.params["precision"])
            return found[..., :width]

        if is_lanes(operands[1]):
            return product(left, right, (left_axis, right_axis))
        swapped = product(right, left, (right_axis, left_axis))
        return jnp.moveaxis(swapped, range(right_free), range(left_free, left_free + right_free))

    left, right = jnp.moveaxis(left, left_axis, 0), jnp.moveaxis(right, right_axis, 0)
    shape = (*left.shape[: left_free + 1], *right.shape[1 : right_free + 1], width)
    lane = [[len(shape) - 1] if is_lanes(operand) else [] for operand in operands]
    left = lax.broadcast_in_dim(left, shape, [*range(left_free + 1), *lane[0]])
    right = lax.broadcast_in_dim(right, shape, [0, *range(left_free + 1, len(shape) - 1), *lane[1]])
    return fold(lax.add, left * right, 0)


def _lookup(equation: JaxprEqn, operands: list[Any], width: int) -> Array | None:
    """`table[index]` for a scalar index on one axis."""
    table, *starts = operands
    shape, sizes = shape_of(table), equation.params["slice_sizes"]
    cut = [axis for axis, size in enumerate(sizes) if size != shape[axis]]
    if not cut:
        return spread(table, width)
    (axis, *others) = cut
    if others or sizes[axis] != 1:
        return None
    if not is_lanes(starts[axis]):
        return lax.dynamic_slice_in_dim(spread(table, width), starts[axis], 1, axis)
    if shape[axis] <= UNROLL:
        index = spread(starts[axis], width, sizes)
        rows = lax.split(spread(table, width), [1] * shape[axis], axis)
        result = rows[0]
        for number, row in enumerate(rows[1:], 1):
            result = lax.select(index >= number, row, result)
        return stored(result)
    # Indexing the flattened table spares the transposed copy that XLA makes for other gathers.
    array = jnp.asarray(unwrap(table))
    row = jnp.clip(starts[axis].array, 0, shape[axis] - 1).astype(jnp.int32)
    position = spread(Lanes(stored(row * math.prod(array.shape[axis + 1 :]))), width, sizes)
    for other in set(range(array.ndim)) - {axis}:
        stride = math.prod(array.shape[other + 1 :])
        position += lax.broadcasted_iota(jnp.int32, position.shape, other) * stride
    return array.reshape(-1).at[position].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _shared_gather(equation: JaxprEqn, operands: list[Any], width: int) -> Array | None:
    """`table[indices]` with the same indices in all lanes, which copies whole rows of lanes."""
    (table, indices), options = operands, dict(equation.params)
    if is_lanes(indices):
        return None
    numbers, rank = options["dimension_numbers"], equation.outvars[0].aval.ndim  # type: ignore[attr-defined]
    options["dimension_numbers"] = numbers._replace(offset_dims=(*numbers.offset_dims, rank))
    options["slice_sizes"] = (*options["slice_sizes"], width)
    return lax.gather(table.array, indices, **options)


def _shared_update(equation: JaxprEqn, operands: list[Any], width: int) -> Array | None:
    table, part, *starts = operands
    if any(map(is_lanes, starts)) or not starts:
        return None
    starts.append(jnp.zeros_like(starts[0]))
    return lax.dynamic_update_slice(spread(table, width), spread(part, width), starts)


def _row_update(combine: Callable[[Array, Array], Array]) -> Callable[..., Array | None]:
    """`table.at[index].set(row)` and the like, for a scalar index on the first axis."""

    def rule(equation: JaxprEqn, operands: list[Any], width: int) -> Array | None:
        table, index, row = operands
        shape, numbers = shape_of(table), equation.params["dimension_numbers"]
        if (
            shape_of(index) != (1,)
            or shape_of(row) != shape[1:]
            or numbers.scatter_dims_to_operand_dims != (0,)
            or equation.params["mode"] == lax.GatherScatterMode.CLIP
        ):
            return None
        if len(shape) == 1 and shape[0] > _LONGEST_REWRITE:
            entry = spread(table, width).at[spread(index, width)[0], jnp.arange(width)]
            write = entry.add if combine is lax.add else entry.set
            return write(spread(row, width), mode="drop", wrap_negative_indices=False)
        index = lax.broadcast(spread(index, width)[0], shape)
        hit = lax.broadcasted_iota(index.dtype, index.shape, 0) == index
        old = spread(table, width)
        return lax.select(hit, combine(old, lax.broadcast(spread(row, width), shape[:1])), old)

    return rule


_REARRANGEMENTS: dict[str, Callable[..., Array | None]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "concatenate": _concatenate,
    "stack": _stack,
    "slice": _slice,
    "squeeze": _squeeze,
    "dynamic_update_slice": _shared_update,
    "scatter": _row_update(lambda _, new: new),
    "scatter-add": _row_update(lax.add),
}
_FOLDS: dict[str, Callable[..., Any]] = {
    "reduce_sum": _reduction(lax.add),
    "reduce_max": _reduction(_larger),
    "reduce_min": _reduction(_smaller),
    "reduce_or": _reduction(lax.bitwise_or),
    "reduce_and": _reduction(lax.bitwise_and),
    "reduce": _joint_reduction,
    "argmax": _first_extreme(lax.gt),
    "argmin": _first_extreme(lax.lt),
    "dot_general": _dot,
    "dynamic_slice": _lookup,
    "gather": _shared_gather,
}
