"""A digest of what a function computes: its traced program, and the constants in it."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal


class Fingerprint(NamedTuple):
    digest: str
    complete: bool  # false if the program calls back into Python, where no trace can follow


def fingerprint(function: Callable[..., Any], *arguments: Any) -> Fingerprint:
    """It depends on the shapes of the arguments and on JAX's version, but on no name or line."""
    # A new function each time, or JAX would give back the last trace.
    program = jax.make_jaxpr(lambda *given: jax.tree.leaves(function(*given)))(*arguments)
    words = list(_words(program))
    digest = hashlib.sha256("\n".join(words).encode()).hexdigest()[:24]
    return Fingerprint(digest, not any("callback" in word for word in words))


def _words(value: object) -> Iterator[str]:
    if hasattr(value, "consts") and hasattr(value, "jaxpr"):
        yield from map(_constant, value.consts)
        value = value.jaxpr
    if hasattr(value, "eqns"):
        yield from _steps(value)
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _words(part)
    elif isinstance(value, np.ndarray):
        yield _constant(value)
    elif not callable(value) or isinstance(value, type):  # the rest are rules for derivatives
        yield re.sub(r"0x[0-9a-f]+", "", repr(value))


def _steps(jaxpr: Any) -> Iterator[str]:
    numbers: dict[Any, int] = {}

    def name(atom: Any) -> str:
        if isinstance(atom, Literal):
            return _constant(atom.val)
        return f"{numbers.setdefault(atom, len(numbers))} {atom.aval.shape} {atom.aval.dtype}"

    yield from map(name, (*jaxpr.constvars, *jaxpr.invars))
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        yield from map(name, (*equation.invars, *equation.outvars))
        for option, value in sorted(equation.params.items()):
            if option != "name" and not option.endswith(("_fun", "_thunk", "bwd")):
                yield from _words(value)
    yield from map(name, jaxpr.outvars)


def _constant(value: Any) -> str:
    if isinstance(value, jax.core.Tracer):
        # Closed over inside a transformation, and so never to be met again.
        return f"callback {id(value)}"
    if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
