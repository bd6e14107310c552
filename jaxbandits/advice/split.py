"""Sharing out one batch. Arms are on the last axis, and any leading axes are separate runs.

This is a few passes over the arms, which NumPy finishes long before XLA would have compiled them.
"""

import contextlib
from typing import NamedTuple, Self

import numpy as np
import scipy

from jaxbandits.allocation.constraints import Constraints, Feasible, checked_shares
from jaxbandits.allocation.rounding import whole_bounds
from jaxbandits.numerics.maximin.limits import Limits
from jaxbandits.numerics.tracing.checks import require
from jaxbandits.numerics.tracing.pytrees import Numeric

# A product of a share and a batch that is this close to a whole number is that number.
_ROUNDING = 1e-14
# An aim further than so many batches away gives the same split, with fewer digits.
_FURTHEST = 100


class Allowed(NamedTuple):
    """The shares that a batch may have."""

    given: Constraints
    feasible: Feasible

    @classmethod
    def checked(cls, given: Constraints, size: int, names: list[str] | None = None) -> Self:
        floor, cap = (checked_shares(x, getattr(given, x), size, float) for x in ("floor", "cap"))
        feasible, _ = Feasible.checked(size, np.float64, floor, cap, given.within, names)
        wanted = (feasible.floors == 0) & (cap is None or cap > 0)
        message = "the floors must leave something for an arm that has none"
        require(not wanted.any() or feasible.floors.sum() < 1 - 1e-12, message)
        return cls(Constraints(floor, cap, given.within), feasible)

    def in_whole_pulls(self, batch: int | None) -> Feasible:
        """With floors and caps at whole pulls, where there is room, so that rounding keeps them."""
        if batch is None:
            return self.feasible
        floor, cap, within = self.given
        if cap is not None and (starved := (cap > 0) & (cap * batch * (1 + _ROUNDING) < 1)).any():
            raise ValueError(
                f"a cap of {np.min(cap, where=starved, initial=1):g} leaves its arm no whole pull "
                f"in a batch of {batch:,}; raise either, or make the cap 0"
            )
        size, floors = self.feasible.size, self.feasible.floors.astype(float)
        with contextlib.suppress(ValueError):
            (least, most), _ = whole_bounds(size, batch, floors, cap)
            if cap is not None or least.all() or least.sum() < batch:
                floor = floor if floor is None else np.maximum(floor, least / batch)
                cap = cap if cap is None else most / batch
                return Feasible.checked(size, np.float64, floor, cap, within)[0]
        return self.feasible


def share_out(
    pulls: np.ndarray, target: np.ndarray, feasible: Feasible, batch: int | None, remaining: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """One experiment's next shares, and given a `batch`, its whole pulls."""
    so_far = max(pulls.sum(), len(pulls))
    usual = np.clip(remaining, so_far / 10, so_far) if remaining > 0 else so_far
    weights = batch_weights(pulls, target, batch or usual, feasible)
    return weights, None if batch is None else whole_pulls(weights, batch, pulls)


def batch_weights(
    pulls: np.ndarray, target: np.ndarray, batch: float, feasible: Feasible
) -> np.ndarray:
    """Shares of a batch that bring the pulls as near as they can get to the `target` shares.

    After t pulls each arm gets at least 1/(2√(Kt)) of the batch, and so has about √(t/K) pulls,
    unless caps or a polytope leave it less.
    """
    count = pulls.shape[-1]
    explored = 0.5 / np.sqrt(count * np.maximum(_total(pulls), count))
    floor = np.broadcast_to(feasible.floors.astype(float), pulls.shape)
    # High floors for some arms can leave less than that for the others.
    extra, spare = np.maximum(explored - floor, 0), np.maximum(1 - _total(floor), 0)
    extra *= np.minimum(spare / np.maximum(_total(extra), 1e-300), 1)
    least = floor + extra
    if feasible.limits is not None:
        least = np.minimum(least, feasible.centre(np.float64))
    # Rounding can deny an arm its share of a small batch. In the target it stays owed.
    return catch_up(pulls, np.maximum(target, explored), batch, least, feasible)


def catch_up(
    pulls: np.ndarray, target: np.ndarray, batch: float, floor: Numeric, feasible: Feasible
) -> np.ndarray:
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
    shares = floor + spare * owed / _total(owed)
    if (limits := feasible.limits) is None:
        return shares
    # That was the nearest point to this aim, in the metric of the target, but for the limits.
    base, aims = feasible.floors, (level * target - pulls) / batch
    for run in map(tuple, np.argwhere(((shares - base) @ limits.rows.T).max(-1) > _ROUNDING)):
        free = _nearest(aims[run] - base, target[run], floor[run] - base, 1 - base.sum(), limits)
        shares[run] = feasible.lift(free / free.sum())
    return shares


def _nearest(
    aim: np.ndarray, target: np.ndarray, least: np.ndarray, total: float, limits: Limits
) -> np.ndarray:
    """Allowed amounts of that `total`, by Lawson and Hanson's least distance programming."""
    centre, scales, ones = total * limits.centre, np.sqrt(target.clip(1e-6)), np.ones(len(aim))
    aim = centre + (aim - centre) / max(abs((aim - centre) / scales).max() / _FURTHEST, 1)
    rows = np.vstack([-limits.rows, np.eye(len(aim)), ones, -ones])
    bounds = np.concatenate([0 * limits.rows[:, 0], least, [total, -total]]) - 1e-11
    system = np.vstack([(rows * scales).T, (bounds - rows @ aim) / _FURTHEST])
    last = np.arange(len(system)) == len(aim)
    residual = system @ scipy.optimize.nnls(system, last, maxiter=50 * len(rows))[0] - last
    found = aim - _FURTHEST * scales * residual[:-1] / residual[-1]
    return limits.repaired(np.maximum(found, least))


def whole_pulls(weights: np.ndarray, batch: int, pulls: np.ndarray) -> np.ndarray:
    """Rounds by largest remainders. Of two equal remainders the arm with fewer pulls goes up."""
    whole = np.floor(weights * batch * (1 + _ROUNDING))
    places = np.lexsort((pulls, np.round(whole - weights * batch, 9))).argsort()
    return whole.astype(np.int64) + (places < batch - _total(whole))


def _total(values: np.ndarray) -> np.ndarray:
    return values.sum(-1, keepdims=True)
