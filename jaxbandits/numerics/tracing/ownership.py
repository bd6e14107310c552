"""Which code in a pytree is this package's, and which a user's."""

import dataclasses
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

_PACKAGE = __name__.partition(".")[0]


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == _PACKAGE


def parts_of(structure: Any) -> tuple[type, ...]:
    """The class of each node of a tree's structure."""
    found, waiting = [], [structure]
    while waiting:
        node = waiting.pop()
        if data := node.node_data():
            found.append(data[0])
            waiting += node.children()
    return tuple(found)


def has_users_code(parts: Collection[type]) -> bool:
    return not all(_is_ours(kind) or kind.__module__ == "builtins" for kind in set(parts))


def holds_users_code(*trees: Any) -> bool:
    return has_users_code(parts_of(jax.tree.structure(trees)))


def overridden(value: object) -> set[str]:
    """The package's methods and constants that a user's subclass has replaced.

    A class that owes nothing to the package has replaced everything, which is written "*".
    """
    kinds = type(value).__mro__
    ours = {name for kind in kinds if _is_ours(kind) for name in vars(kind)}
    theirs = {name for kind in kinds if not _is_ours(kind) for name in vars(kind)}
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    names = (ours & theirs) - {field.name for field in fields} - {"_abc_impl"}
    return {x for x in names if x == "__call__" or not x.startswith("__")} if ours else {"*"}


def form_of(tree: object) -> Any:
    """What trees must have in common to be stacked, or to share a program."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, parts_of(structure), *((np.shape(x), np.asarray(x).dtype) for x in leaves)
