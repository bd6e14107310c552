"""Which kind of device the code being traced will run on."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax import lax
from jax.extend.backend import get_default_device

# It is part of jit's cache key, so a trace for one kind of device never serves the other.
_ON_CPU = jax.make_user_context(None)


def platform_of(*arguments: Any) -> str:
    """Where a call on these concrete arguments runs: with one that is committed to a device."""
    for leaf in jax.tree.leaves(arguments):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed:
            return next(iter(leaf.devices())).platform
    return get_default_device().platform


def compiling_for(platform: str) -> AbstractContextManager[None]:
    return _ON_CPU(platform == "cpu")


def on_cpu() -> bool:
    """Within `compiling_for` or `for_each_platform`, their answer; else the default device's."""
    return platform_of() == "cpu" if _ON_CPU.value is None else _ON_CPU.value


def for_each_platform(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with `on_cpu` true to the device that it is compiled for.

    Under a user's `jit` that is not known yet, so both kinds are traced, and one is compiled.
    """

    def traced_for(platform: str, *arguments: Any) -> Any:
        with compiling_for(platform):
            return function(*arguments)

    def run(*arguments: Any) -> Any:
        if _ON_CPU.value is not None:
            return function(*arguments)
        cpu, other = (functools.partial(traced_for, name) for name in ("cpu", "gpu"))
        return lax.platform_dependent(*arguments, cpu=cpu, default=other)

    return run
