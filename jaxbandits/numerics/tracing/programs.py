"""`jax.jit` that keeps a bounded number of programs, and knows users' code by what it computes.

JAX knows a function by its identity, so it misses a change in a global that the function reads.
And it keeps every program, though each holds hundreds of the 65,530 memory maps that Linux allows.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandits.numerics.tracing.fingerprints import fingerprint
from jaxbandits.numerics.tracing.ownership import has_users_code, parts_of
from jaxbandits.numerics.tracing.platforms import compiling_for, platform_of
from jaxbandits.numerics.tracing.pytrees import under_trace


def _compile(program: "Program", key: Any, static: Any, platform: str | None) -> Callable[..., Any]:
    """Without a `platform`, the program may be part of another, which chooses the device."""

    # JAX's caches hold a function weakly, so all that it compiles goes when this one does.
    @functools.wraps(program.function)
    def fresh(*arguments: Any) -> Any:
        device = compiling_for(platform) if platform else contextlib.nullcontext()
        # A GPU would round the factors of a user's `@` to ten bits.
        with device, jax.default_matmul_precision("highest"):
            return program.function(*arguments, **dict(static))

    # Only the outermost program may have options.
    return jax.jit(fresh, compiler_options=program.options if platform else None)


# The most recently used. Single steps are small, and a loop by hand uses several for each rule.
_large, _small = (functools.lru_cache(size)(_compile) for size in (32, 96))


class Program:
    """Compiles a function of pytrees. Its keyword arguments are static.

    Users' code among the arguments is traced again at each call, and a change compiles anew.
    What gets traced is `trace_users_code(*arguments)`, or else the method of that name of the
    arguments that have one, or else the whole function.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        trace_users_code: Callable[..., Any] | None = None,
        small: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.function, self.trace_users_code, self.small, self.options = (
            function,
            trace_users_code,
            small,
            options,
        )

    def __call__(self, *arguments: Any, code: object | None = None, **static: Any) -> Any:
        """A caller who knows the users' `code` already, as anything hashable, saves the tracing."""
        return self.compiled(*arguments, code=code, **static)(*arguments)

    def compiled(
        self, *arguments: Any, code: object | None = None, **static: Any
    ) -> Callable[..., Any]:
        """The jitted function, for these arguments and any others of their form."""
        leaves, structure = jax.tree.flatten(arguments)
        # JAX can take one class for another of the same form, so the key names them.
        parts = parts_of(structure)
        if code is None and has_users_code(parts):
            code = self._code(arguments, static)
        forms = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
        key: Any = structure, parts, forms, code
        # A single step is too brief to spend time on asking.
        unknown = (self.small and self.options is None) or under_trace(leaves)
        kept = _small if self.small else _large
        return kept(self, key, tuple(static.items()), None if unknown else platform_of(leaves))

    def _code(self, arguments: tuple[Any, ...], static: dict[str, Any]) -> str:
        if self.trace_users_code is not None:
            return fingerprint(self.trace_users_code, *arguments).digest
        cast = list(filter(_rehearses, jax.tree.leaves(arguments, _rehearses)))
        if cast:
            return fingerprint(lambda cast: [part.trace_users_code() for part in cast], cast).digest
        return fingerprint(functools.partial(self.function, **static), *arguments).digest


def _rehearses(part: Any) -> bool:
    return hasattr(part, "trace_users_code")
