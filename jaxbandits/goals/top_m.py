"""The m best answers."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.goals.built_in import Tolerant, ranks_of
from jaxbandits.numerics.tracing.checks import Valid, require, require_choice, whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, pytree, static

# Candidates trade one of so many last members for one of so many first outsiders.
_MOST_TRADED = 6


@pytree
class TopM(Tolerant):
    """Find m answers whose values are each at least the m-th largest, less ε.

    An answer is m indices, in increasing order.

    With m > 1 and ε > 0, T is worked out as if one swap made an answer wrong. That is its `time`,
    an upper bound. Unless that is shown to be exact too, `gap` is 1 and `converged` is false.

    Attributes:
        m: How many.
        epsilon: The slack ε, at least 0.
        lowest: Whether to seek the m smallest values instead.
        pairwise: Whether each must be at least every value left out, less ε, which is stricter.
    """

    m: int = static()
    epsilon: Numeric = 0.0
    lowest: bool = static(default=False, kw_only=True)
    pairwise: bool = static(default=False, kw_only=True)

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.m

    @property
    def answer_shape(self) -> tuple[int]:  # type: ignore[override]
        return (self.m,)

    def answer(self, values: Array) -> Array:
        ranks, places = ranks_of(self.oriented(values)), np.arange(self.m, dtype=np.int32)
        best = jnp.where(
            ranks[None, :] == places[:, None], np.arange(len(values), dtype=np.int32), 0
        )
        best = best.sum(1, dtype=jnp.int32)
        in_order = ranks_of(-best)[None, :] == places[:, None]
        return jnp.where(in_order, best[None, :], 0).sum(1, dtype=jnp.int32)

    def wanted_in_words(self, name_of: Callable[[int], str]) -> str:
        return f"the {'lowest' if self.lowest else 'best'} {self.m}"

    def margins(self, values: Array, answer: Array) -> Array:
        """An answer that is wrong has a negative one. Unless `pairwise`, so can a correct one."""
        values = self.oriented(values)
        chosen = jnp.arange(len(values), dtype=jnp.int32)[None, :] == answer[:, None]
        # Among lanes this sum is quicker than indexing by an array.
        leads = jnp.where(chosen, values, 0).sum(1)[:, None] - values[None, :] + self.epsilon
        return jnp.where(chosen.any(0)[None, :], jnp.inf, leads).ravel()

    def candidates(self, values: Array) -> Array:
        ranks, most = ranks_of(self.oriented(values)), None if self.m == 1 else _MOST_TRADED
        leaving = np.arange(max(self.m - _MOST_TRADED, 0), self.m, dtype=np.int32)
        joining = np.arange(self.m, len(values), dtype=np.int32)[:most]
        ranks, joining = ranks[None, None], joining[None, :, None]
        inside = (ranks < self.m) & (ranks != leaving[:, None, None]) | (ranks == joining)
        return members(inside.reshape(-1, len(values)), self.m)

    def correct_answers(self, values: Array) -> Array:
        """Which values may be part of a correct answer: (K,) to (K,) booleans."""
        values = self.oriented(values)
        return values - jnp.sort(values)[-self.m] + self.epsilon >= 0

    def _bar(self, values: Array, answer: Array) -> Array:
        """What no member may be over ε below, among oriented values."""
        if self.pairwise:
            return jnp.asarray(values).at[answer].set(-jnp.inf).max()
        return jnp.sort(values)[-self.m]

    def accepts(self, values: Array, answer: Array, errors: Array) -> Array:
        values = self.oriented(values)
        bar = self._bar(values, answer)
        allowed = errors + jnp.where(values == bar, errors, 0).max()
        inside = jnp.isin(jnp.arange(len(values)), answer)
        return (inside & (values - bar + self.epsilon >= -allowed)).sum() == self.m

    def simple_regret(self, values: Array, answer: Array) -> Array:
        values = self.oriented(values)
        return jnp.maximum(self._bar(values, answer) - values[answer].min(), 0)

    def answer_of(self, inside: Array) -> Array:
        return members(inside, self.m)

    def check_answer(self, answer: Array, count: int, batch_ndim: int) -> Valid:
        valid, xp = super().check_answer(answer, count, batch_ndim), namespace(answer)
        distinct = xp.diff(xp.sort(answer, axis=-1), axis=-1) != 0
        return valid & require(distinct, "answer names an arm twice", batch_ndim=batch_ndim)

    def accepted_answer(self, answer: Array, count: int, blank: Array) -> tuple[Array, Valid]:
        if answer.shape not in ((count,), (self.m,)):
            raise ValueError(
                f"for TopM({self.m}), the rule must give a mask of the {count} arms, or {self.m} "
                f"indices; got shape {answer.shape}"
            )
        if len(answer) == count and (count != self.m or answer.dtype == bool):
            inside, plain = answer != 0, ((answer == 0) | (answer == 1)).all()
        else:
            inside, plain = jnp.isin(jnp.arange(count), answer), jnp.array(True)
        return members(inside, self.m), plain & (inside.sum() == self.m)

    @property
    def overstates(self) -> bool:
        return self.m > 1 and not self.pairwise

    def finds_furthest(self, values: Array, *, by_trades: bool, alike: Any) -> Any:
        if self.m in (1, len(values)):
            return True
        ranked = jnp.sort(self.oriented(values))[::-1]
        inside, outside = ranked[: self.m], ranked[self.m :]
        joining = (outside - inside[-1] + self.epsilon > 0).sum()
        if not self.pairwise:
            return joining == 0
        leaving = (outside[0] - inside + self.epsilon > 0).sum()
        few = (jnp.minimum(joining, leaving) <= 1) & (jnp.maximum(joining, leaving) <= _MOST_TRADED)
        # Among arms that are alike, a better one can take over a worse one's weight.
        return (joining == 0) | alike | (few & by_trades)

    def require_size(self, size: int) -> None:
        if self.m > size:
            raise ValueError(f"m must be at most the number of arms, {size}; got {self.m}")

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        require_choice("pairwise", self.pairwise, (False, True))
        goal, valid = super().checked(dtype)
        return dataclasses.replace(goal, m=whole_number("m", self.m)), valid


def members(inside: Array, size: int) -> Array:
    """The indices (..., size) of the true entries of `inside`, in increasing order."""
    ranks = jnp.cumsum(inside, -1, dtype=jnp.int32)[..., None, :]
    places = jnp.expand_dims(jnp.arange(size, dtype=jnp.int32), (*range(inside.ndim - 1), -1))
    return (ranks <= places).sum(-1, dtype=jnp.int32)
