"""Matching pandas inputs by their labels, when a bandit is made and again at an entry point.

A class names the last axes of its fields in `_axes`. The first labelled input on an axis sets its
order. An instance remembers its labelled fields beside its leaves, so that others can be matched.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxbandits.numerics.tracing.pytrees import real_array, with_fields

_BY_ARM = ("instance", "arm")


def has_labels(value: object) -> bool:
    return hasattr(value, "axes") and hasattr(value, "take")


def labelled_fields(owner: Any) -> dict[str, Any]:
    """Those given with labels, and those that hold such fields themselves."""
    if not dataclasses.is_dataclass(owner) or isinstance(owner, type):
        return {}
    kept = getattr(owner, "_labelled", {})
    given = {x.name: kept.get(x.name, getattr(owner, x.name)) for x in dataclasses.fields(owner)}
    found = {name: x for name, x in given.items() if _is_labelled(x)}
    return {name: found[name] for name in (*getattr(owner, "_axes", ()), *found) if name in found}


def _is_labelled(value: object) -> bool:
    plain = value is None or type(value) is np.ndarray
    return not plain and (has_labels(value) or bool(labelled_fields(value)))


def _key(label: Any) -> Any:
    """A heading read from a file is text, even if it is a number."""
    try:
        return float(label) if float(label) == float(label) and abs(float(label)) < 2**53 else label
    except (TypeError, ValueError):
        return label


class Labels:
    """The order of each axis so far, and the input that set it."""

    def __init__(self) -> None:
        self.orders: dict[str, tuple[str, list[Any]]] = {}

    @classmethod
    def of(cls, owner: Any) -> Self:
        (known := cls()).matched(owner)
        return known

    @classmethod
    def of_scale(cls, ratings: Any) -> Self:
        known = cls()
        known.orders["rating"] = "the scale", np.asarray(ratings).tolist()
        return known

    def ordered(self, name: str, value: Any, axes: tuple[str, ...]) -> Any:
        """`value` itself, unless its labels call for another order."""
        if not has_labels(value):
            return value
        for place, axis in zip(range(value.ndim)[::-1], axes[::-1], strict=False):
            own = value.axes[place].tolist()
            source, wanted = self.orders.setdefault(axis, (name, own))
            keys, known = (list(map(_key, x)) for x in (own, wanted))
            if keys == known:
                continue
            if set(keys) == set(known) and len(set(keys)) == len(keys) == len(known):
                places = {key: index for index, key in enumerate(keys)}
                value = value.take([places[key] for key in known], axis=place)
            elif known == list(range(len(known))) and axis != "rating":
                self.orders[axis] = name, own  # pandas numbers what has no labels
            elif keys != list(range(len(keys))) and (axis != "rating" or set(keys) & set(known)):
                raise ValueError(
                    f"{name} names its {axis}s {own!s:.200}, but {source} has {wanted!s:.200}; "
                    "give both the same labels, or pass plain arrays"
                )
        return value

    def require_order(self, name: str, value: object, axes: tuple[str, ...]) -> None:
        if self.ordered(name, value, axes) is not value:
            raise ValueError(
                f"{name} and {self.orders[axes[0]][0]} list the {axes[0]}s in different orders; "
                "reindex one of them"
            )

    def matched(self, owner: Any) -> Any:
        """`owner` itself, unless the labels of some field call for another order."""
        given, found = labelled_fields(owner), self._fields(owner)
        if all(found[name] is given[name] for name in found):
            return owner
        return with_fields(owner, **_as_leaves(found), _labelled=found)

    def require_agreement(self, owner: Any) -> None:
        """For an instance that cannot be put in another order."""
        if self.matched(owner) is not owner:
            raise ValueError("labelled inputs are in different orders; reindex one of them")

    def settle(self, owner: Any) -> None:
        """Matches the fields of an instance that is being made, and turns them into arrays."""
        if found := self._fields(owner):
            vars(owner).update(_as_leaves(found), _labelled=found)

    def _fields(self, owner: Any) -> dict[str, Any]:
        axes = getattr(owner, "_axes", {})
        return {
            name: self.ordered(name, x, axes.get(name, _BY_ARM))
            if has_labels(x)
            else self.matched(x)
            for name, x in labelled_fields(owner).items()
        }


def _as_leaves(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: real_array(name, x) if has_labels(x) else x for name, x in fields.items()}
