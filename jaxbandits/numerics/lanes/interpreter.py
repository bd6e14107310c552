"""Running a traced program with the batch on the last axis of every intermediate value.

`jax.vmap` moves the batch axis to the front at each broadcast. With small arrays, that leaves
the innermost loops a few elements long and makes the code scalar. `interpret` reads the traced
program and batches each operation itself, so that every innermost loop runs over the lanes. It
also lifts loop-invariant work out of loops, and skips a branch that no lane takes.

This file handles control flow, and `rules` the array operations. An operation with no rule
goes through `jax.vmap`, so any JAX function works.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal, primitives

from jaxbandits.numerics.lanes.attempts import FAILED, share_attempts
from jaxbandits.numerics.lanes.rules import apply
from jaxbandits.numerics.lanes.values import Lanes, is_lanes, spread, unwrap
from jaxbandits.numerics.tracing.platforms import for_each_platform, on_cpu

_CALLED_PROGRAM = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_RARE, _SETTLES = "needed_by_few_lanes", "harmless_once_settled"
_ATTEMPTS = "independent_attempts"


def interpret(program: Any, inputs: list[Any], width: int) -> list[Any]:
    """The outputs of a traced program, from its constants and then its arguments."""
    # Renamed, they would send whole loops through `jax.vmap` unnoticed.
    for name in (*_CONTROL_FLOW, "jit"):
        if getattr(primitives, f"{name}_p").name != name:
            raise NotImplementedError(f"the operation {name} has another name")
    count = len(program.consts)
    return _run(program.replace(consts=inputs[:count]), inputs[count:], width)


def _run(program: Any, arguments: Sequence[Any], width: int) -> list[Any]:
    return _specialise(program, arguments, width)([])


def _specialise(
    program: Any, known: Sequence[Any], width: int
) -> Callable[[Sequence[Any]], list[Any]]:
    """Does now all that needs only the first arguments; returns a function of the others."""
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *known], strict=False))

    def read(scope: dict[Any, Any], atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else scope[atom]

    def execute(scope: dict[Any, Any], equation: JaxprEqn) -> None:
        operands = [read(scope, atom) for atom in equation.invars]
        # Parts that are written separately, such as sampling and stopping, share their work here.
        sources = tuple(
            (atom.aval, np.asarray(atom.val).tobytes())
            if isinstance(atom, Literal)
            else id(operand)
            for atom, operand in zip(equation.invars, operands, strict=True)
        )
        work = (equation.primitive, *equation.params.items(), sources)
        if work not in scope or equation.effects:
            scope[work] = _evaluate(equation, operands, width)
        scope.update(zip(equation.outvars, scope[work], strict=True))

    postponed = []
    for equation in jaxpr.eqns:
        ready = all(isinstance(atom, Literal) or atom in values for atom in equation.invars)
        if ready and not equation.effects:
            execute(values, equation)
        else:
            postponed.append(equation)

    def finish(others: Sequence[Any]) -> list[Any]:
        scope = values | dict(zip(jaxpr.invars[len(known) :], others, strict=True))
        for equation in postponed:
            execute(scope, equation)
        return [read(scope, atom) for atom in jaxpr.outvars]

    return finish


def _evaluate(equation: JaxprEqn, operands: list[Any], width: int) -> Sequence[Any]:
    name = equation.primitive.name
    if name in _CALLED_PROGRAM and any(map(is_lanes, operands)):
        return _run(equation.params[_CALLED_PROGRAM[name]], operands, width)
    if name in _CONTROL_FLOW and any(map(is_lanes, operands)):
        return _CONTROL_FLOW[name](equation, operands, width)
    return apply(equation, operands, width)


def _varying_outputs(program: Any, varying_inputs: Sequence[bool]) -> list[bool]:
    jaxpr = program.jaxpr
    varying = {var for var, varies in zip(jaxpr.invars, varying_inputs, strict=True) if varies}

    def varies(atom: Any) -> bool:
        return not isinstance(atom, Literal) and atom in varying

    for equation in jaxpr.eqns:
        if any(map(varies, equation.invars)):
            varying.update(equation.outvars)
    return [varies(atom) for atom in jaxpr.outvars]


def _varying_carry(body: Any, before: list[Any], carry: list[Any], after: list[Any]) -> list[bool]:
    """Which parts of a loop's carry come to differ between lanes."""
    flags = list(map(is_lanes, carry))
    while True:
        outputs = _varying_outputs(body, [*map(is_lanes, before), *flags, *map(is_lanes, after)])
        widened = [old or new for old, new in zip(flags, outputs, strict=False)]
        if widened == flags:
            return flags
        flags = widened


def _widen(values: Sequence[Any], flags: Sequence[bool], width: int) -> list[Any]:
    pairs = zip(values, flags, strict=True)
    return [Lanes(spread(value, width)) if flag else value for value, flag in pairs]


def select(chosen: Array, new: Any, old: Any) -> Any:
    """The tree `new` in the `chosen` lanes, and `old`, a tree of `Lanes`, in the others."""

    def choose(previous: Lanes, value: object) -> Lanes:
        shape = previous.array.shape
        mask = lax.broadcast_in_dim(chosen, shape, [*range(chosen.ndim - 1), len(shape) - 1])
        return Lanes(lax.select(mask, spread(value, shape[-1]), previous.array))

    return jax.tree.map(choose, old, new, is_leaf=is_lanes)


def _scan(equation: JaxprEqn, operands: list[Any], width: int) -> list[Any]:
    body = equation.params["jaxpr"]

    # The parameters that hold these counts differ between JAX versions; the ranks do not.
    def stacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim > b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carried = len(equation.outvars) - stacked(equation.outvars, body.jaxpr.outvars)
    end = len(operands) - stacked(equation.invars, body.jaxpr.invars)
    fixed, carry, inputs = operands[: end - carried], operands[end - carried : end], operands[end:]
    flags = _varying_carry(body, fixed, carry, inputs)
    finish = _specialise(body, fixed, width)

    def step(carry: list[Any], inputs: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = finish([*carry, *inputs])
        return _widen(outputs[:carried], flags, width), outputs[carried:]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    carry, outputs = lax.scan(step, _widen(carry, flags, width), inputs, **options)
    return [*carry, *outputs]


def _while(equation: JaxprEqn, operands: list[Any], width: int) -> list[Any]:
    test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    middle = equation.params["cond_nconsts"]
    end = middle + equation.params["body_nconsts"]
    test_fixed, body_fixed, carry = operands[:middle], operands[middle:end], operands[end:]
    if _is_marked(test, _ATTEMPTS) and test.jaxpr.outvars[0].aval.ndim == 0:
        step_with = functools.partial(_specialise, body, width=width)
        return share_attempts(_specialise(test, [], width), step_with, body_fixed, carry, width)
    flags = _varying_carry(body, body_fixed, carry, [])
    (diverges,) = _varying_outputs(test, [*map(is_lanes, test_fixed), *flags])
    # A loop that has been through `vmap` tests each member of its batch apart.
    diverges = (diverges and not _is_marked(test, _SETTLES)) or test.jaxpr.outvars[0].aval.ndim > 0
    flags = [flag or diverges for flag in flags]
    holds, advance = _specialise(test, test_fixed, width), _specialise(body, body_fixed, width)

    def step(carry: list[Any]) -> list[Any]:
        advanced = _widen(advance(carry), flags, width)
        return select(spread(holds(carry)[0], width), advanced, carry) if diverges else advanced

    return lax.while_loop(
        lambda carry: jnp.any(unwrap(holds(carry)[0])), step, _widen(carry, flags, width)
    )


def _cond(equation: JaxprEqn, operands: list[Any], width: int) -> Sequence[Any]:
    (index, *arguments), branches = operands, equation.params["branches"]
    # `lax.platform_dependent` is a cond whose other branches cannot be compiled for this device.
    if equation.params.get("branches_platforms"):
        return apply(equation, operands, width)

    def results_of(branch: Any) -> list[Any]:
        return [Lanes(spread(result, width)) for result in _run(branch, arguments, width)]

    if not is_lanes(index):
        return lax.switch(index, [functools.partial(results_of, b) for b in branches])

    def in_all_lanes(branch: Any, chosen: Array, results: list[Any]) -> list[Any]:
        return select(chosen, _run(branch, arguments, width), results)

    def in_one_lane(branch: Any, carry: tuple[Array, list[Any]]) -> tuple[Array, list[Any]]:
        waiting, results = carry
        lane = waiting.argmax()
        own = [x.array[..., lane] if is_lanes(x) else x for x in arguments]
        pairs = zip(results, _run(branch, own, 1), strict=True)
        results = [Lanes(old.array.at[..., lane].set(new)) for old, new in pairs]
        return waiting.at[lane].set(False), results

    results = [Lanes(jnp.zeros((*v.aval.shape, width), v.aval.dtype)) for v in equation.outvars]  # type: ignore[attr-defined]
    for number, branch in enumerate(branches):
        chosen = index.array == number
        if not branch.jaxpr.eqns and number == 0:
            results = results_of(branch)  # the later branches replace their own lanes
        elif not branch.jaxpr.eqns:
            results = in_all_lanes(branch, chosen, results)
        elif _is_marked(branch, _RARE) and on_cpu():
            some = functools.partial(in_one_lane, branch)
            _, results = lax.while_loop(lambda carry: carry[0].any(), some, (chosen, results))
        else:
            taken = functools.partial(in_all_lanes, branch, chosen)
            results = lax.cond(chosen.any(), taken, lambda results: results, results)
    return results


def _marked(function: Callable[..., Any], mark: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        return function(*arguments)

    call.__name__ = mark
    return jax.jit(call)


def _is_marked(program: Any, mark: str) -> bool:
    return any(equation.params.get("name") == mark for equation in program.jaxpr.eqns)


def rarely(needed: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute()` if `needed`, else `otherwise`. On CPU, only the lanes that need it pay."""
    return lax.cond(needed, lambda: _marked(compute, _RARE)(), lambda: otherwise)


def loop_until_settled(
    unsettled: Callable[[Any], Array], step: Callable[[Any], Any], start: Any
) -> Any:
    """A `while_loop` whose steps, once it has settled, leave the wanted results as they are.

    Lanes that are done then need no shielding from the steps that the others take.
    """
    return lax.while_loop(lambda carry: _marked(unsettled, _SETTLES)(carry), step, start)


def first_success(attempt: Callable[[Array], Array], count: int, size: int, wanted: Array) -> Array:
    """The first of `attempt(0)` to `attempt(count − 1)` that is not −1. Else, or if unwanted, −1.

    Results are whole numbers below `size`. Lanes that are done make attempts for the others.
    """

    def step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, result = carry[0], attempt(carry[0])
        ranked = jnp.where((result < 0) | (number >= count), FAILED, number * size + result)
        return number + 1, jnp.minimum(carry[1], ranked)

    if count * size >= FAILED:
        raise ValueError(f"{count} attempts with {size:,} results each are too many to number")
    goes_on = _marked(lambda carry: (carry[1] == FAILED) & (carry[0] < count), _ATTEMPTS)
    start = jnp.int32(0), jnp.where(wanted, FAILED, jnp.int32(0))
    found = lax.while_loop(lambda carry: goes_on(carry), step, start)[1]
    return jnp.where(wanted & (found < FAILED), lax.rem(found, jnp.int32(size)), -1)


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `vmap` a loop on a CPU, where it would have each problem wait for the slowest.

    No derivative passes through it.
    """

    def run(*arguments: Any) -> Any:
        # A new function each time, or newer versions of JAX reuse a trace of users' old code.
        looped = jax.custom_batching.sequential_vmap(lambda *own: function(*own))
        return (looped if on_cpu() else function)(*arguments)

    return lambda *arguments: for_each_platform(run)(*jax.lax.stop_gradient(arguments))


_CONTROL_FLOW = {"scan": _scan, "while": _while, "cond": _cond}
