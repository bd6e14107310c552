"""A sweep's instances, sorted into stacks of one form so that they are checked together."""

import collections
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxbandits.allocation.precision import which_need_float64
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit
from jaxbandits.numerics.cores import on_cores
from jaxbandits.numerics.tracing.checks import blaming
from jaxbandits.numerics.tracing.ownership import form_of
from jaxbandits.numerics.tracing.pytrees import given_dtype
from jaxbandits.sweeps.identity.description import describe, listed

_REPEATED = "two instances are named {!r}, counting members of stacks"


class Variant(NamedTuple):
    """An instance at one point of the axes that its function takes. Most have no such axes."""

    instance: str
    values: dict[str, Any]
    bandit: Any

    @property
    def name(self) -> str:
        """Stores know it by this."""
        pairs = sorted(self.values.items())
        return self.instance + "".join(f", {x} = {json.dumps(describe(y))}" for x, y in pairs)


class Shelf(NamedTuple):
    names: list[str]  # of variants
    bandit: Any  # before any rounding: a stack, or one instance as it was given


def stacked(trees: Sequence[Any], size: int | None = None) -> Any:
    """Trees of one form along a first axis, which copies of the last fill up to `size`."""
    places = np.arange(size or len(trees)).clip(max=len(trees) - 1)
    return jax.tree.map(lambda *leaves: np.array(leaves)[places], *trees)


def members(stack: Any, rows: Callable[[Any], Any] = iter) -> Iterator[Any]:
    structure: Any
    leaves, structure = jax.tree.flatten(stack)
    return map(structure.unflatten, zip(*map(rows, leaves), strict=True))


def shelved(given: Sequence[Variant], dtype: DTypeLike) -> tuple[dict[str, Variant], list[Shelf]]:
    """Each variant by name, with a bandit fit only to be described; and the shelves.

    A stack's members are numbered.
    """
    variants: dict[str, Variant] = {}
    singles: dict[Any, dict[str, Any]] = collections.defaultdict(dict)
    shelves = []
    for name, values, bandit in given:
        with blaming(f"instance {name or '0'!r}"):
            checked = unrounded = checked_bandit(bandit, dtype)[0]
        if (wide := np.result_type(dtype, given_dtype(bandit))) != dtype:
            unrounded = checked_bandit(bandit, wide)[0]
        if checked.batch_shape:
            each = enumerate(members(checked, listed))
            own = [Variant(f"{name}[{i}]" if name else str(i), values, x) for i, x in each]
            shelves.append(Shelf([x.name for x in own], unrounded))
        else:
            own = [Variant(name or "0", values, bandit)]
            # Once cast, it would hide which of its arrays have only the digits of float32.
            rough = any(getattr(x, "dtype", None) == np.float32 for x in jax.tree.leaves(bandit))
            kind = own[0].name if rough and wide != np.float32 else form_of(unrounded)
            singles[kind][own[0].name] = unrounded
        for variant in own:
            if variants.setdefault(variant.name, variant) is not variant:
                raise ValueError(_REPEATED.format(variant.name))
    axes = {x.instance: list(x.values) for x in variants.values()}
    for variant in variants.values():
        if list(variant.values) != axes[variant.instance]:
            raise ValueError(_REPEATED.format(variant.instance))
    for alike in singles.values():
        names = list(alike)
        bandit = stacked([*alike.values()]) if names[1:] else variants[names[0]].bandit
        shelves.append(Shelf(names, bandit))
    return variants, shelves


def in_stacks(function: Callable[[Any], Any], bandits: list[Any], goal: Any, cores: int) -> Any:
    """`function` of each bandit, in stacks whose size and precision no companion can change."""
    size = min(max(2**11 // bandits[0].problem.step_size, 1), 128)

    def solve(places: np.ndarray) -> Any:
        found = function(stacked([bandits[place] for place in places], size))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(places)], found)

    with own_precision(bandits[0]):
        wide = which_need_float64(stacked(bandits), goal) | np.zeros(len(bandits), bool)
        groups, parts = (np.flatnonzero(~wide), np.flatnonzero(wide)), []
        for places in groups:
            pieces = [places[start : start + size] for start in range(0, len(places), size)]
            parts += on_cores(solve, pieces[:1], 1)  # which compiles
            parts += on_cores(solve, pieces[1:], cores)
    order = np.argsort(np.concatenate(groups))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[order], *parts)


def own_precision(bandit: BaseBandit) -> Any:
    """The context in which to compute on a cell's bandit, which may be wider than its sweep."""
    return jax.enable_x64(jax.tree.leaves(bandit)[0].dtype == np.float64)
