"""Floors, caps, polytopes and costs, checked into the one `Feasible` that every solve takes.

Floors and costs are changes of variable. Caps and polytopes become rows of `Limits` on the shares
of what the floors leave.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.models.costs import pull_shares
from jaxbandits.models.parameter_sets import Polytope
from jaxbandits.numerics.maximin.functions import Concave, Floored, Priced
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.maximin.limits import Inside, Limits, fixed, inside_of
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import Valid, require, require_finite
from jaxbandits.numerics.tracing.labels import Labels, labelled_fields
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    given_dtype,
    is_traced,
    namespace,
    pytree,
    real_array,
    static,
)

# With caps or a polytope, each step factors a table of arms by arms.
_MOST_LIMITED = 2_000
_MOST_NAMED = 8


class Constraints(NamedTuple):
    """On the shares of pulls, as they were given."""

    floor: Numeric = None
    cap: Numeric = None
    within: Polytope | None = None


@pytree
class Feasible:
    """The shares of pulls that are allowed among `size` arms, and what each pull costs."""

    size: int = static()
    floor: Array | None = None  # one number, or (K,)
    spare: Any = None  # the share that the floors leave
    limits: Limits | None = None
    costs: Array | None = None

    @classmethod
    def checked(
        cls,
        size: int,
        dtype: DTypeLike,
        floor: Numeric = None,
        cap: Numeric = None,
        within: Polytope | None = None,
        names: Sequence[Any] | None = None,
    ) -> tuple[Self, Valid]:
        """Concrete constraints that nothing meets raise an error that has the arms' `names`."""
        given = floor, cap, within
        eps = float(max(np.finfo(x).eps for x in (dtype, given_dtype(given))))
        # Concrete numbers say in their own precision what is 0, and what only small.
        wide = dtype if is_traced(given) else np.float64
        own = eps if is_traced(given) else float(np.finfo(given_dtype(given)).eps)
        floor = checked_shares("floor", floor, size, wide)
        cap = checked_shares("cap", cap, size, wide)
        valid = require_box(floor, cap, size, eps, names)
        floors, limits = np.zeros(size, wide) + (0 if floor is None else floor), None
        spare = _unless_rounding(1 - floors.sum(), 4 * own)
        spare = spare - fixed(namespace(spare).minimum(spare, 0))
        if cap is not None or within is not None:
            table, sound = _checked_table(within, size, wide)
            if max(size, len(table[1])) > _MOST_LIMITED:
                raise ValueError(
                    f"cap and within serve up to {_MOST_LIMITED:,} arms and as many rows; got "
                    f"{size:,} arms and {len(table[1]):,} rows"
                )
            build = _compiled_limits if is_traced(given) else _limits
            limits, exists = build(floors, spare, cap, table, own, eps)
            if not is_traced(exists) and not exists:
                raise ValueError(_conflict(floors, cap, table, names or range(size)))
            valid = valid & sound & exists
        if is_traced(floor):
            floor = _with_a_kink(floor, spare == 0)
        narrowed = jax.tree.map(
            lambda x: x if x.dtype == bool else x.astype(dtype),
            (floor, None if floor is None else spare, limits),
        )
        return cls(size, *narrowed), valid

    def at(self, costs: Array | None) -> Self:
        return dataclasses.replace(self, costs=costs)

    @property
    def is_even(self) -> bool:
        """Whether the constraints treat all arms alike."""
        return self.limits is None and np.ndim(self.floor) == 0  # type: ignore[arg-type]

    @property
    def num_rows(self) -> int:
        return 0 if self.limits is None else len(self.limits.rows)

    @property
    def floors(self) -> Any:
        if self.floor is None:
            return np.zeros(self.size, np.float32)
        return namespace(self.floor).broadcast_to(self.floor, (self.size,))

    def lift(self, free: Any) -> Any:
        """The shares of pulls, from those of what the floors leave."""
        return free if self.floor is None else self.floors + self.spare * free

    def centre(self, dtype: DTypeLike) -> Any:
        """Allowed shares of pulls, which are positive for every arm that may be pulled."""
        even = np.full(self.size, 1 / self.size, dtype)
        return self.lift(even if self.limits is None else self.limits.centre)

    @property
    def prices(self) -> Array | None:
        """Raising one weight raises every floor, and pays for those too."""
        if self.costs is None or self.floor is None:
            return self.costs
        return (self.floors * self.costs).sum() + self.spare * self.costs

    def over(self, functions: Concave, unit: Array) -> tuple[Limited, Array]:
        """The problem for a solver, whose weights are shares of spending, and its new unit."""
        limits = self.limits
        if self.floor is not None:
            floors = jnp.asarray(self.floors)
            functions = Floored(functions, floors, self.spare, np.ndim(self.floor) == 0)
        if (prices := self.prices) is not None:
            scale = jax.lax.stop_gradient(prices.mean())
            functions, unit = Priced(functions, prices / scale), unit / jnp.sqrt(scale)
            limits = limits and limits.priced(prices / scale)
        return Limited(functions, limits), unit

    def pull_shares(self, weights: Array) -> Array:
        """From the weights of that problem."""
        return self.lift(pull_shares(weights, self.prices))


@pytree
class PolytopeOfArms(Polytope):
    """One whose columns are labelled as arms, where those of a parameter set are features."""

    _axes: ClassVar = {"A": ("constraint", "arm"), "b": ("instance", "constraint")}


def arm_labels(bandit: Any) -> list[Any] | None:
    return Labels.of(bandit).orders.get("arm", (None, None))[1]


def by_arm(within: Any) -> Any:
    rows = labelled_fields(within).get("A")
    return within if rows is None else PolytopeOfArms(rows, within.b)


def checked_shares(name: str, value: Numeric, size: int, dtype: DTypeLike) -> Any:
    if value is None:
        return None
    shares = real_array(name, value, dtype)
    if shares.shape not in ((), (size,)):
        raise ValueError(
            f"{name} must have one number for each of {size} arms, or one for all; got shape "
            f"{shares.shape}. Use jax.vmap for several"
        )
    return shares


def _unless_rounding(values: Any, rounding: Any) -> Any:
    """0 where they are no more than that, with their derivatives."""
    return values - fixed(values * (abs(values) <= rounding))


@jax.custom_jvp
def _with_a_kink(floor: Array, full: Array) -> Array:
    """Floors that add up to 1 leave the solver no choice, so it cannot find their price."""
    return floor


_with_a_kink.defjvps(lambda move, _, floor, full: move * jnp.where(full, jnp.nan, 1), None)


def require_box(floor: Any, cap: Any, size: int, eps: float, names: Any) -> Valid:
    valid, xp, rounding = True, namespace(floor, cap), 4 * eps * size**0.5
    for name, shares, sign in ("floor", floor, 1), ("cap", cap, -1):
        if shares is None:
            continue
        total = xp.broadcast_to(shares, (size,)).sum()
        inside, fits = (shares >= 0) & (shares <= 1), sign * (total - 1) <= rounding
        if shares.ndim == 0:
            ends = f"0 and 1/{size}" if sign > 0 else f"1/{size} and 1"
            message = f"{name} must be between {ends}, as the shares of the arms sum to 1"
            valid &= require(inside & fits, message, got=shares)
        else:
            valid &= require(inside, f"{name} must be shares from 0 to 1", got=shares)
            message = f"the {name}s must add up to at {'most' if sign > 0 else 'least'} 1"
            valid &= require(fits, message, got=total)
    if floor is None or cap is None:
        return valid
    crossed = xp.broadcast_to(floor > cap * (1 + 2 * eps), (size,))
    arm = "" if is_traced(crossed) else repr((names or range(size))[crossed.argmax()])
    return valid & require(~crossed, f"the floor of arm {arm} is above its cap")


def _checked_table(within: Any, size: int, dtype: DTypeLike) -> tuple[tuple[Any, Any], Valid]:
    if within is None:
        return (np.zeros((0, size), dtype), np.zeros(0, dtype)), True
    if not isinstance(within, Polytope):
        raise TypeError(f"within must be a jb.Polytope(A, b), got {within!r:.60}")
    rows, bounds = real_array("within.A", within.A, dtype), real_array("within.b", within.b, dtype)
    if rows.shape[1:] != (size,) or not len(rows) or bounds.shape not in ((), rows.shape[:1]):
        raise ValueError(
            f"within needs A of shape (m, {size}), with a column for each arm, and b of shape "
            f"(m,); got {rows.shape} and {bounds.shape}"
        )
    valid = require_finite("within.A", rows) & require_finite("within.b", bounds)
    return (rows, bounds + np.zeros(len(rows), dtype)), valid


def _rows(cap: Any, table: tuple[Any, Any], eps: float) -> Any:
    """H, with H w ≤ 0 for the caps and then the polytope, and entries of order 1."""
    xp, (rows, bounds) = namespace(cap, table), table
    if cap is not None:
        size = rows.shape[1]
        rows = xp.concatenate([xp.eye(size, dtype=rows.dtype), rows])
        bounds = xp.concatenate([xp.broadcast_to(cap, (size,)), bounds])
    return _scaled(_unless_rounding(rows - bounds[:, None], 4 * eps * abs(rows)))


def _scaled(rows: Any) -> Any:
    """Each with a largest entry of 1, unless it is all 0."""
    sizes = fixed(abs(rows).max(1))
    return rows / namespace(rows).where(sizes > 0, sizes, 1)[:, None]


def _limits(
    floors: Any, spare: Any, cap: Any, table: tuple[Any, Any], own: float, eps: float
) -> tuple[Limits, Any]:
    """From numbers of their `own` precision."""
    xp, rows = namespace(floors, cap, table), _rows(cap, table, own)
    terms = dot(abs(rows), floors)[:, None] + spare * abs(rows)
    rows = _scaled(_unless_rounding(dot(rows, floors)[:, None] + spare * rows, 8 * own * terms))
    if len(table[1]):
        inside = inside_of(rows, own)
    else:
        # A cap that is at its floor leaves a row with no negative entry.
        room = fixed(xp.where((rows < 0).any(1), xp.clip(cap - floors, 0, spare), 0))
        room = xp.where(room.any(), room, 1)
        inside = Inside(room / room.sum(), np.zeros(len(rows), bool), True)
    return Limits.around(rows, inside, eps), inside.exists


_compiled_limits = jax.jit(_limits, static_argnums=(4, 5))


def _conflict(floors: np.ndarray, cap: Any, table: tuple[Any, Any], names: Sequence[Any]) -> str:
    """Names the constraints that have a multiplier when the worst of them is broken least."""
    size = len(floors)
    rows = np.concatenate([floors[:, None] - np.eye(size), _rows(cap, table, 0)])
    words = [f"the {kind} of arm {x!r}" for kind in ("floor", "cap") for x in names]
    words = words[: len(rows) - len(table[1])] + [
        f"row {x} of within" for x in range(len(table[1]))
    ]
    # A floor of 0 is no constraint of the user's.
    places = np.flatnonzero(np.pad(floors > 0, (0, len(rows) - size), constant_values=True))
    broken = np.column_stack([rows[places], -np.ones(len(places))])
    total = np.append(np.ones(size), 0)
    least = scipy.optimize.linprog(1 - total, broken, np.zeros(len(places)), total[None], [1])
    found = [words[x] for x in places[least.ineqlin.marginals < -1e-9]]
    if not found:
        return "the constraints leave too thin a set of shares to work in; loosen them a little"
    more = f", and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
    listed = ", ".join(found[::-1][:_MOST_NAMED])
    return f"no shares of the pulls meet {'these together: ' * (len(found) > 1)}{listed}{more}"
