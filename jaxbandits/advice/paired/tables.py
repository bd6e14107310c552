"""The checks of a table of scores that is being filled in."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxbandits.numerics.tracing.checks import require_room, whole_number
from jaxbandits.numerics.tracing.labels import has_labels
from jaxbandits.numerics.tracing.pytrees import real_array


class Table(NamedTuple):
    arms: list[Any]
    items: list[Any]
    scores: np.ndarray  # (K, N), NaN where there is none yet
    pending: np.ndarray  # (K, N)
    is_whole: bool  # whether the items are known to be all that there are

    @classmethod
    def checked(cls, given: Any, items: Any, pending: Any, low: float, high: float) -> Self:
        plain = np.where(given.isna(), np.nan, given) if has_labels(given) else given
        epochs = real_array("scores", plain, np.float64)
        if epochs.ndim not in (2, 3) or not len(epochs) or 0 in epochs.shape[2:]:
            raise ValueError(
                f"scores must have a row for each arm and a column for each item, with NaN where "
                f"there is none yet, and may have a last axis of epochs; got shape {epochs.shape}"
            )
        epochs = np.atleast_3d(epochs)
        axes = given.axes if has_labels(given) else map(range, epochs.shape[:2])
        arms, scored = (list(axis) for axis in axes)
        for arm, item, epoch in np.argwhere((epochs < low) | (epochs > high))[:1]:
            raise ValueError(
                f"arm {arms[arm]!r} has the score {epochs[arm, item, epoch]:g} on item "
                f"{scored[item]!r}, outside the bounds {low:g} and {high:g}"
            )
        names = _all_items(items, scored)
        _places("arm", arms), _places("item", scored)
        columns = _found("item", scored, _places("item", names))
        require_room("the table of scores", 8 * len(arms) * len(names), np.float64, "Use fewer")
        scores, begun = np.full((len(arms), len(names)), np.nan), ~np.isnan(epochs).all(2)
        scores[:, columns] = epochs.mean(2)
        table = cls(arms, names, scores, np.zeros(scores.shape, bool), items is not None)
        table.pending[:, columns] = begun
        waiting = table.pending | table.cells("pending", pending)
        return table._replace(pending=waiting & np.isnan(scores))

    def cells(self, name: str, pairs: Any) -> np.ndarray:
        """The mask of some (arm, item) pairs."""
        pairs, mask = [] if pairs is None else list(pairs), np.zeros(self.scores.shape, bool)
        if any(isinstance(x, str) or not hasattr(x, "__len__") or len(x) != 2 for x in pairs):
            raise ValueError(f"{name} must be a list of (arm, item) pairs")
        if pairs:
            arms, items = zip(*pairs, strict=True)
            rows = _found("arm", arms, _places("arm", self.arms))
            mask[rows, _found("item", items, _places("item", self.items))] = True
        return mask


def _all_items(items: Any, scored: list[Any]) -> list[Any]:
    if items is None:
        return scored
    if np.iterable(items) and not isinstance(items, str):
        return items.tolist() if hasattr(items, "tolist") else list(items)
    if whole_number("items", items) != len(scored):
        raise ValueError(
            f"scores has {len(scored):,} columns, but there are {items:,} items; give each a "
            "column, or give items as the list of their names"
        )
    return scored


def _places(kind: str, names: list[Any]) -> dict[str, int]:
    """By text, since a heading that was read from a file is text even if it is a number."""
    places: dict[str, int] = {}
    for place, name in enumerate(map(str, names)):
        if places.setdefault(name, place) != place:
            raise ValueError(f"the {kind} {name[:60]!r} is named twice")
    return places


def _found(kind: str, names: Any, places: dict[str, int]) -> list[int]:
    try:
        return [places[str(name)] for name in names]
    except KeyError as error:
        raise ValueError(f"the {kind} {error!s:.60} is not among the {kind}s") from None
