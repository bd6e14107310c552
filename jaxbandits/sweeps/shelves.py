"""A sweep's instances, sorted into stacks of one form so that they are checked together."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.models.checks import checked_bandit
from jaxbandits.numerics.checks import blaming
from jaxbandits.numerics.ownership import parts_of
from jaxbandits.numerics.pytrees import given_dtype
from jaxbandits.sweeps.description import listed


class Shelf(NamedTuple):
    names: list[str]
    bandit: Any  # before any rounding: a stack, or one instance as it was given


def form_of(tree: Any) -> Any:
    """What trees must have in common to be stacked, or to share a program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, parts_of(structure), *((np.shape(x), np.asarray(x).dtype) for x in leaves)


def stacked(trees: Sequence[Any], size: int | None = None) -> Any:
    """Trees of one form along a first axis, which copies of the last fill up to `size`."""
    places = np.arange(size or len(trees)).clip(max=len(trees) - 1)
    return jax.tree.map(lambda *leaves: np.array(leaves)[places], *trees)


def members(stack: Any, rows: Callable[[Any], Any] = iter) -> Iterator[Any]:
    structure: Any
    leaves, structure = jax.tree.flatten(stack)
    return map(structure.unflatten, zip(*map(rows, leaves), strict=True))


def shelved(given: Mapping[str, Any], dtype: Any) -> tuple[dict[str, Any], list[Shelf]]:
    """Each instance by name, fit only to be described; and the shelves.

    A stack's members are numbered.
    """
    bandits: dict[str, Any] = {}
    singles: dict[Any, dict[str, Any]] = collections.defaultdict(dict)
    shelves = []
    for name, bandit in given.items():
        with blaming(f"instance {name or '0'!r}"):
            checked = unrounded = checked_bandit(bandit, dtype)[0]
        if (wide := np.result_type(dtype, given_dtype(bandit))) != dtype:
            unrounded = checked_bandit(bandit, wide)[0]
        if checked.batch_shape:
            each = enumerate(members(checked, listed))
            own = {f"{name}[{index}]" if name else str(index): x for index, x in each}
            shelves.append(Shelf(list(own), unrounded))
        else:
            own = {name or "0": bandit}
            # Once cast, it would hide which of its arrays have only the digits of float32.
            rough = any(getattr(x, "dtype", None) == np.float32 for x in jax.tree.leaves(bandit))
            kind = name if rough and wide != np.float32 else form_of(unrounded)
            singles[kind][name or "0"] = unrounded
        for repeated in own.keys() & bandits.keys():
            raise ValueError(f"two instances are named {repeated!r}, counting members of stacks")
        bandits |= own
    for alike in singles.values():
        names = list(alike)
        shelves.append(Shelf(names, stacked([*alike.values()]) if names[1:] else bandits[names[0]]))
    return bandits, shelves
