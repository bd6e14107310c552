"""The cheapest way to move two independent arms so that the second leads the first by ε.

Arm a falls to x and arm b rises to y = x + ε, at the cost w_a d(μ_a, x) + w_b d(μ_b, y). At the
best x, w_a (μ_a − x) / variance(x) = w_b (y − μ_b) / variance(y).
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.numerics.solvers.cubics import Ramp, turning_points
from jaxbandits.numerics.solvers.roots import bracketed_newton, implicit
from jaxbandits.numerics.tracing.pytrees import Numeric

# Where a cost that is not convex is searched for its minima, as shares of the way.
_GRID = 1 / (1 + np.exp(np.linspace(12, -12, 25)))


class Side(NamedTuple):
    """One of the two arms, elementwise. Weights are shares or pulls, and may be 0."""

    family: Any
    weight: Numeric
    mean: Numeric


class Swap(NamedTuple):
    """Where the two arms end up, and each arm's weight times its divergence."""

    mean_a: Array
    mean_b: Array
    cost_a: Array
    cost_b: Array

    @property
    def cost(self) -> Array:
        return self.cost_a + self.cost_b


def swap(falling: Side, rising: Side, epsilon: Numeric) -> Swap:
    """Its cost is the evidence that b does not beat a by ε. Elementwise and differentiable.

    The families differ at most in their parameters. Means may be at the ends of the range. The
    arms stay put if b leads already, or at an infinite cost if ε is as wide as the range.
    """
    (family_a, weight_a, mean_a), (family_b, weight_b, mean_b), epsilon = _aligned(
        falling, rising, epsilon
    )
    impossible = epsilon >= family_a.highest - family_a.lowest
    stays = impossible | (mean_a - mean_b + epsilon <= 0)
    # Stand-in numbers keep the unused branch, and so the derivatives, free of NaN.
    a = Side(family_a, weight_a, jnp.where(stays, family_a.typical(0.75), mean_a))
    b = Side(family_b, weight_b, jnp.where(stays, family_a.typical(0.25), mean_b))
    moved = family_a._swap(a, b, jnp.where(stays, 0, epsilon))
    return Swap(
        jnp.where(stays, mean_a, moved.mean_a),
        jnp.where(stays, mean_b, moved.mean_b),
        jnp.where(stays, jnp.where(impossible, jnp.inf, 0), moved.cost_a),
        jnp.where(stays, 0, moved.cost_b),
    )


def _aligned(a: Side, b: Side, *others: Numeric) -> tuple[Any, ...]:
    """All as arrays of one type and shape."""
    family_a, *numbers = a.family.cast(*a[1:], *b[1:], *others)
    family_b, *numbers = b.family.cast(*numbers)
    family_a, *numbers = family_a.cast(*numbers)
    return Side(family_a, *numbers[:2]), Side(family_b, *numbers[2:4]), *numbers[4:]


def searched_swap(falling: Side, rising: Side, epsilon: Array) -> Swap:
    """For any family."""
    a, b = (side._replace(mean=side.family.inside(side.mean)) for side in (falling, rising))
    margin = a.mean - b.mean + epsilon
    # Moving the means inside their range can close a margin that was open.
    margin = jnp.where(margin > 0, margin, jnp.finfo(epsilon.dtype).tiny ** 0.25)
    share = first_share(a, b, margin, -margin)
    (x, cost_a), (y, cost_b) = _moved(a, share * margin), _moved(b, (share - 1) * margin)
    return Swap(x, y, cost_a, cost_b)


def _moved(side: Side, fall: Array) -> tuple[Array, Array]:
    mean = side.family.inside(side.mean - fall)
    shift = jnp.where(mean == side.mean - fall, -fall, mean - side.mean)
    family, start, end, shift = side.family.cast(side.mean, mean, shift)
    return mean, side.weight * family.shifted_divergence(start, end, shift, 1 - end)


def _room(side: Side, fall: Array) -> Array:
    """The share of a fall that the family's range allows."""
    return (side.mean - jnp.where(fall > 0, side.family.lowest, side.family.highest)) / fall


def pair_move(a: Side, b: Side, rate_a: Numeric, rate_b: Numeric, margin: Array) -> Swap:
    """The cheapest way to use up a margin that has these slopes in the two means. Elementwise.

    `rate_a` may be 0. The cost is infinite if the margin is, or if the range is too short.
    """
    a, b, rate_a, rate_b, margin = _aligned(a, b, rate_a, rate_b, margin)
    moves, alone = (margin > 0) & (margin < jnp.inf), rate_a == 0
    # Stand-in numbers keep the unused branch, and so the derivatives, free of NaN.
    fall_a, fall_b = (
        jnp.where(moves, margin, 1e-3) / jnp.where(x == 0, 1, x) for x in (rate_a, rate_b)
    )
    share = jnp.where(alone, 0, a.family._first_share(a, b, fall_a, fall_b))
    (x, cost_a), (y, cost_b) = _moved(a, share * fall_a), _moved(b, (1 - share) * fall_b)
    short = jnp.where(alone, 0, _room(a, fall_a)) + _room(b, fall_b) <= 1
    return Swap(
        jnp.where(moves, x, a.mean),
        jnp.where(moves, y, b.mean),
        jnp.where((margin == jnp.inf) | (moves & short), jnp.inf, jnp.where(moves, cost_a, 0)),
        jnp.where(moves, cost_b, 0),
    )


def first_share(a: Side, b: Side, fall_a: Array, fall_b: Array, last: Any = None) -> Array:
    """The t for which it is cheapest that a falls by t `fall_a`, and b by (1 − t) `fall_b`.

    A fall may be negative. If the cost is not convex, its first and last minima are compared,
    which are all that it has when the variance is at most quadratic in the mean. A flag `last`
    picks one of the two instead.
    """

    def imbalance(given: Any, t: Array) -> Array:
        a, b, fall_a, fall_b = given
        # Free of the rewards' unit, whose fourth power would otherwise leave float32's range.
        unit = jax.lax.stop_gradient(jnp.maximum(abs(fall_a), abs(fall_b)))
        unit = jnp.where(unit > 0, unit, 1)
        pull_a, pull_b = a.weight * (fall_a / unit) ** 2, b.weight * (fall_b / unit) ** 2
        pull_a, pull_b = (jnp.where(pull_a + pull_b > 0, x, 1) for x in (pull_a, pull_b))
        variance_a = a.family.variance(a.family.inside(a.mean - t * fall_a))
        variance_b = b.family.variance(b.family.inside(b.mean - (1 - t) * fall_b))
        return (pull_a * t * variance_b - pull_b * (1 - t) * variance_a) / (pull_a + pull_b)

    given = a, b, fall_a, fall_b
    a, b, fall_a, fall_b = fixed = jax.lax.stop_gradient(given)
    low, high = 1 - _room(b, fall_b).clip(max=1), _room(a, fall_a).clip(max=1)
    if a.family.is_convex:
        return implicit(imbalance, given, bracketed_newton(imbalance, fixed, low, high))
    # With such a variance the imbalance is a cubic, whose turns part its roots however close.
    turns = turning_points(lambda place: imbalance(fixed, low + place * (high - low)))
    grid = jax.vmap(lambda place: low + place * (high - low))(_GRID.astype(low.dtype))
    grid = jnp.concatenate([grid, jnp.clip(low + turns * (high - low), grid[0], grid[-1])])
    rising = jax.vmap(imbalance, (None, 0))(fixed, grid) > 0
    start, end = jnp.where(rising, grid, high).min(0), jnp.where(rising, low, grid).max(0)
    lows = jnp.stack([jnp.where(grid < start, grid, low).max(0), end])
    highs = jnp.stack([start, jnp.where(grid > end, grid, high).min(0)])
    both = bracketed_newton(imbalance, fixed, lows, highs)
    costs = _moved(a, both * fall_a)[1] + _moved(b, (1 - both) * fall_b)[1]
    first = costs[0] <= costs[1] if last is None else ~last
    return implicit(imbalance, given, jnp.where(first, both[0], both[1]))


class Interval(NamedTuple):
    """Where x lies, for means that start at 0 and end at 1 or never: for closed forms.

    There both arms move toward each other and stay in range. A place t in it is given by its odds
    t / (1 − t). Every distance is then a sum of positive terms, and stays accurate when x is within
    rounding of a mean or of an end of the range.
    """

    falling: Side
    rising: Side
    epsilon: Array
    width: Array
    least_x: Array
    least_y: Array
    least_rise: Array
    least_fall: Array
    least_room: Array  # below 1

    @classmethod
    def of(cls, falling: Side, rising: Side, epsilon: Array) -> Self:
        # Where x may reach 0, b must rise to ε at least. Where y may reach 1, a must fall to 1 − ε.
        a, b = falling.mean, rising.mean
        floored, overshoot = b < epsilon, epsilon - (1 - a)
        capped = (overshoot > 0) & (falling.family.highest == 1)
        width = jnp.where(
            capped, jnp.where(floored, 1 - epsilon, 1 - b), jnp.where(floored, a, a - b + epsilon)
        )
        least = jnp.where(floored, 0, b - epsilon), jnp.where(floored, epsilon, b)
        moves = jnp.where(floored, epsilon - b, 0), jnp.where(capped, overshoot, 0)
        return cls(
            falling, rising, epsilon, width, *least, *moves, jnp.where(capped, 0, -overshoot)
        )

    @property
    def measured(self) -> Array:
        return (self.falling.weight > 0) & (self.rising.weight > 0)

    @property
    def ratio(self) -> Array:
        w_a, w_b = (jnp.where(self.measured, x.weight, 1) for x in (self.falling, self.rising))
        return w_a / w_b

    def ramp(self, smaller: Array, larger: Array) -> tuple[Ramp, Array]:
        """(smaller + width t) / (larger + width t), as a ramp in the odds and a constant."""
        top, bottom = smaller + self.width, larger + self.width
        return Ramp(smaller / top, larger / bottom), top / bottom

    def swap_at(self, odds: Array) -> Swap:
        # An arm with no weight moves all the way, for free.
        behind = self.width * jnp.where(self.measured, odds / (1 + odds), self.falling.weight > 0)
        ahead = self.width * jnp.where(self.measured, 1 / (1 + odds), self.falling.weight == 0)
        x, y, room = self.least_x + behind, self.least_y + behind, self.least_room + ahead
        cost_a = _weighted(self.falling, x, -(self.least_fall + ahead), room + self.epsilon)
        return Swap(x, y, cost_a, _weighted(self.rising, y, self.least_rise + behind, room))


def _weighted(side: Side, q: Array, shift: Array, complement: Array) -> Array:
    """weight · d(p, q). An arm with no weight may reach an end of the range, where d is inf."""
    (family, weight, p), margin = side, jnp.finfo(q.dtype).eps
    q = jnp.where((weight == 0) & (q == 0), p * margin, q)
    complement = jnp.where((weight == 0) & (complement == 0), margin, complement)
    return weight * family.shifted_divergence(p, q, shift, complement)
