"""Sharing out one batch. Arms are on the last axis, and any leading axes are separate runs.

This is a few passes over the arms, which NumPy finishes long before XLA would have compiled them.
"""

import numpy as np

from jaxbandits.numerics.tracing.pytrees import Numeric

# A product of a share and a batch that is this close to a whole number is that number.
_ROUNDING = 1e-14


def batch_weights(
    pulls: np.ndarray, target: np.ndarray, batch: float, floor: Numeric
) -> np.ndarray:
    """Shares of a batch that bring the pulls as near as they can get to the `target` shares.

    After t pulls each arm gets at least 1/(2√(Kt)) of the batch, and so has about √(t/K) pulls.
    """
    count = pulls.shape[-1]
    explored = 0.5 / np.sqrt(count * np.maximum(_total(pulls), count))
    floor = np.broadcast_to(floor, pulls.shape)
    # High floors for some arms can leave less than that for the others.
    extra, spare = np.maximum(explored - floor, 0), np.maximum(1 - _total(floor), 0)
    extra *= np.minimum(spare / np.maximum(_total(extra), 1e-300), 1)
    # Rounding can deny an arm its share of a small batch. In the target it stays owed.
    return catch_up(pulls, np.maximum(target, explored), batch, floor + extra)


def catch_up(pulls: np.ndarray, target: np.ndarray, batch: float, floor: Numeric) -> np.ndarray:
    """Shares of a batch: the floor for all, and the rest to the arms furthest behind the target."""
    floor = np.broadcast_to(floor, pulls.shape)
    held, spare = pulls + floor * batch, np.maximum(1 - _total(floor), 0)
    behind, before = target > 0, np.zeros(target.shape, bool)
    # Filling the arms that seem behind to one level shows that some of them are not.
    while not np.array_equal(behind, before):
        level = (spare * batch + _total(held * behind)) / _total(target * behind)
        owed = np.where(behind, np.maximum(level * target - held, 0), 0)
        owed = np.where(_total(owed) > 0, owed, target * behind)
        behind, before = owed > 0, behind
    return floor + spare * owed / _total(owed)


def floor_in_pulls(floor: Numeric, batch: int) -> np.ndarray:
    """The floors raised to whole pulls where the batch has room, so that rounding keeps them."""
    whole = np.ceil(floor * batch * (1 - _ROUNDING))
    fits = whole.sum() + (not whole.all()) <= batch
    return np.maximum(floor, whole / batch) if fits else floor


def whole_pulls(weights: np.ndarray, batch: int, pulls: np.ndarray) -> np.ndarray:
    """Rounds by largest remainders. Of two equal remainders the arm with fewer pulls goes up."""
    whole = np.floor(weights * batch * (1 + _ROUNDING))
    places = np.lexsort((pulls, np.round(whole - weights * batch, 9))).argsort()
    return whole.astype(np.int64) + (places < batch - _total(whole))


def _total(values: np.ndarray) -> np.ndarray:
    return values.sum(-1, keepdims=True)
