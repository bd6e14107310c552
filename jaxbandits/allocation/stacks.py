"""Solving a large concrete stack in pieces, on several cores."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.cores import cores_for, on_cores
from jaxbandits.numerics.tracing.platforms import platform_of
from jaxbandits.numerics.tracing.pytrees import under_trace, unstack

# A piece holds up to so many features or means. That is some tens of times the cost of a call.
_PIECE_NUMBERS = 16_000


def piece_size(bandit: BaseBandit, *others: Any) -> int | None:
    """The instances in a piece, or None for a call that stays whole.

    It does not depend on the number of cores, so neither do the results.
    """
    if not bandit.batch_shape or under_trace(bandit, others):
        return None
    count = bandit.batch_shape[0]
    needed = count * bandit.problem.step_size / _PIECE_NUMBERS
    if count == 1 or needed < 2 or platform_of(bandit, others) != "cpu":
        return None
    # A multiple of four pieces shares out evenly on small machines.
    return math.ceil(count / (4 * math.ceil(needed / 4)))


def in_pieces(
    compile_for: Callable[..., Any], stack: Any, shared: Any, size: int, beside: Callable[[], Any]
) -> tuple[Any, Any]:
    """What `compile_for(*piece, *shared)` gives on the whole `stack`, and the result of `beside`.

    That is host work, which would otherwise keep the other cores waiting.
    """
    cores, stack = cores_for(stack, shared), jax.device_get(stack)
    count = len(jax.tree.leaves(stack)[0])
    # The last piece is filled with repeats, so that one program serves all.
    pieces = np.minimum(np.arange(0, count, size)[:, None] + np.arange(size), count - 1)
    program = compile_for(*unstack(stack, pieces[0]), *shared)

    def solve(piece: np.ndarray) -> Any:
        return jax.device_get(program(*unstack(stack, piece), *shared))

    jobs: list[Callable[[], Any]] = [beside, *(functools.partial(solve, x) for x in pieces)]
    other, *parts = on_cores(lambda job: job(), jobs, cores)
    return jax.tree.map(lambda *own: np.concatenate(own)[:count], *parts), other
