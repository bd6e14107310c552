"""Handing the pieces of a large concrete call to several cores. Traced code never does this."""

import collections
import contextlib
import math
import os
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax

from jaxbandits.numerics.lanes import ON_VMAP
from jaxbandits.numerics.tracing.platforms import platform_of

P = TypeVar("P")
T = TypeVar("T")

# Each thread has its own value of these, and a new thread starts from the global one.
_SETTINGS: tuple[Any, ...] = (
    ON_VMAP,
    jax.enable_x64,
    jax.default_device,
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.threefry_partitionable,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
    jax.debug_nans,
    jax.debug_infs,
    jax.log_compiles,
    jax.no_tracing,
)
_thread = threading.local()


def usable_cores() -> int:
    """Those that this process may use, which in a container, under Slurm or `taskset` are fewer."""
    import proclimits

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, proclimits.get_cpu_limit() or math.inf))


def cores_for(*trees: Any) -> int:
    """The threads that a call on these concrete arguments may use."""
    busy = getattr(_thread, "is_worker", False) or jax.config.jax_disable_jit  # type: ignore[attr-defined]
    return 1 if busy or platform_of(*trees) != "cpu" else usable_cores()


def as_worker(function: Callable[[P], T]) -> Callable[[P], T]:
    """For a pool's thread: `function` under this thread's JAX settings, and kept to one core."""
    values = [setting.value for setting in _SETTINGS]

    def work(piece: P) -> T:
        _thread.is_worker = True
        with contextlib.ExitStack() as stack:
            for setting, value in zip(_SETTINGS, values, strict=True):
                stack.enter_context(setting(value))
            return function(piece)

    return work


def on_cores(function: Callable[[P], T], pieces: Sequence[P], cores: int) -> list[T]:
    """`function` of each piece, on that many cores. It must wait for what it computes.

    Threads that call one jitted function, such as `Program.compiled` gives, compile it once.
    """
    if min(cores, len(pieces)) <= 1:
        return list(map(function, pieces))
    work, waiting = as_worker(function), collections.deque(enumerate(pieces))
    finished: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()

    def serve() -> None:
        with contextlib.suppress(IndexError):  # no piece is left
            while True:
                index, piece = waiting.popleft()
                try:
                    finished.put((index, work(piece), None))
                except BaseException as error:
                    finished.put((index, None, error))
                    return

    results: dict[int, T] = {}
    try:
        # A running program cannot be stopped, and a pool's threads would keep the process alive.
        for _ in range(cores):
            threading.Thread(target=serve, name="jaxbandits", daemon=True).start()
        while len(results) < len(pieces):
            with contextlib.suppress(queue.Empty):  # the timeout lets in Ctrl-C on Windows
                index, results[index], error = finished.get(timeout=1)
                if error is not None:
                    raise error
        return [results[index] for index in range(len(pieces))]
    finally:
        waiting.clear()
