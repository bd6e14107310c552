"""Batching a function by the interpreter, with `jax.vmap` as its stand-in and for derivatives."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from jaxbandits.numerics.lanes.interpreter import interpret
from jaxbandits.numerics.lanes.values import Lanes, is_lanes, spread, unwrap
from jaxbandits.numerics.tracing.checks import TooLarge

# Each thread has its own value, which is part of jit's cache key.
ON_VMAP = jax.make_user_context(False)


def plain_vmap() -> AbstractContextManager[None]:
    """A context in which simulations and sweeps batch their runs with `jax.vmap`.

    It checks the library's own batching: random numbers are the same, rounding may differ, and it
    is several times slower.
    """
    return ON_VMAP(True)


def over_lanes(
    function: Callable[..., Any], width: int, *, keep_shared: bool = False
) -> Callable[..., Any]:
    """Batches `function`, whose arguments are trees of shared arrays and of `Lanes`.

    Every leaf of the result is a `Lanes`. With `keep_shared`, those that cannot differ may not be.
    """

    def batched(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments, is_leaf=is_lanes)
        one_lane = [
            jax.ShapeDtypeStruct(leaf.array.shape[:-1], leaf.array.dtype)
            if is_lanes(leaf)
            else leaf
            for leaf in leaves
        ]
        program, result = jax.make_jaxpr(function, return_shape=True)(
            *jax.tree.unflatten(structure, one_lane)
        )
        inputs = [*program.consts, *leaves]
        try:
            batch = _vmapped if ON_VMAP.value else _interpreted
            outputs = batch(program, inputs, width)
        except TooLarge:
            raise
        except Exception as error:
            # A fault of the function itself is raised again here, before the warning.
            outputs = _vmapped(program, inputs, width)
            warnings.warn(
                f"jaxbandits' own batching failed under JAX {jax.__version__} ({error!r:.200}), "
                "so the slower jax.vmap takes over. Upgrade jaxbandits, or use an older JAX",
                stacklevel=2,
            )
        if not keep_shared:
            outputs = [Lanes(spread(output, width)) for output in outputs]
        return jax.tree.unflatten(jax.tree.structure(result), outputs)

    return batched


def _vmapped(program: Any, inputs: list[Any], width: int) -> list[Lanes]:
    def one(*inputs: Any) -> list[Any]:
        count = len(program.consts)
        return jax.core.eval_jaxpr(program.jaxpr, inputs[:count], *inputs[count:])

    axes = [-1 if is_lanes(x) else None for x in inputs]
    return list(map(Lanes, jax.vmap(one, axes, -1, axis_size=width)(*map(unwrap, inputs))))


def _interpreted(program: Any, inputs: list[Any], width: int) -> list[Any]:
    """The interpreter's values with `vmap`'s derivatives, which follow any custom rules."""

    @jax.custom_jvp
    def attached(inputs: list[Any], outputs: dict[int, Any]) -> dict[int, Any]:
        return outputs

    def tangents_of(primals: Any, tangents: Any) -> Any:
        given = enumerate(tangents[0])
        moves = {i: move for i, move in given if not isinstance(unwrap(move), SymbolicZero)}

        def moved(new: dict[int, Any]) -> dict[int, Any]:
            found = _vmapped(program, [new.get(i, x) for i, x in enumerate(primals[0])], width)
            pairs = zip(places, found, strict=True)
            return {i: x if is_lanes(primals[1][i]) else x.array[..., 0] for i, x in pairs}

        return attached(*primals), jax.jvp(moved, ({i: primals[0][i] for i in moves},), (moves,))[1]

    attached.defjvp(tangents_of, symbolic_zeros=True)
    # The interpreter knows repeated work by the identity of its operands, so one value stays one.
    fixed = {id(x): jax.lax.stop_gradient(x) for x in inputs}
    outputs = interpret(program, [fixed[id(x)] for x in inputs], width)
    last = {id(x): i for i, x in enumerate(outputs)}
    places = [last[id(x)] for x in outputs]
    distinct = attached(inputs, {i: outputs[i] for i in places})
    return [distinct[i] for i in places]
