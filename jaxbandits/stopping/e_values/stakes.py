"""`EValue` on ratings and bounded rewards: each arm of a piece bets against its own mean.

Rewards are scaled to [0, 1], and turned over for an arm that bets on being low. Against the mean q,
the stake a multiplies the wealth by 1 + a (X/q − 1). A piece's evidence is the least log wealth of
its arms over the means that it allows. That is convex, so tangents bound it from below.
"""

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families.shared.tilts import GaussianTilts
from jaxbandits.goals import Goal
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.solvers.roots import bisect
from jaxbandits.numerics.tracing.pytrees import Numeric, choose, pytree
from jaxbandits.stopping.e_values.arms import ArmMartingales, ArmSummary
from jaxbandits.stopping.e_values.martingales import EvidenceSummary, ahead

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue

# Stake j is the largest over 2^j. Only a window of them is worked out, which can only lower e.
_LARGEST_STAKE, _WINDOW = 0.9, 5
_UNSTAKED = 0.02  # the weight that is never bet, for an arm that has nothing to show
# A component of size n spreads its weight over j, around the largest stake over √n.
_WIDTH = 0.7
_HALVINGS, _MOST_STEPS, _TOLERANCE = 16, 12, 0.05
_LOST = 1e6  # stands for no evidence


@pytree
class _Laws:
    """What an `ArmSummary` holds as tilts. The points are in [0, 1], and the rest is unscaled."""

    pulls: Array
    spread: Array
    scale: Array  # the square of the range
    means: Array
    shares: tuple[Array, ...]
    points: tuple[Array, ...]

    swap_row: ClassVar[Any] = GaussianTilts.swap_row
    direction: ClassVar[Any] = GaussianTilts.direction
    jeffreys: ClassVar[Any] = GaussianTilts.jeffreys


class StakeMartingales(ArmMartingales):
    def refusal(self, goal: Goal) -> None:
        return None

    def tilts(self, state: "State", counts: Array) -> Any:
        law, means, _ = self.problem.family.fitted(state)
        shares, points, span = law.stacked_shares(), law.scale(means), law.highest - law.lowest
        spread = counts * (shares * (points - means) ** 2).sum(0)
        scale, points = jnp.full_like(means, span**2), ((points - law.lowest) / span).clip(0, 1)
        return _Laws(counts, spread, scale, means, tuple(shares), tuple(points))

    def summary(self, state: "State", answer: Array) -> "StakeSummary":
        return StakeSummary(super().summary(state, answer))


class _Expansion(NamedTuple):
    """Each arm's log wealth, and its derivatives in the mean."""

    value: Array
    slope: Array
    bend: Array
    of_stakes: Array  # the logarithm of each stake's part, on a first axis
    slopes_of_stakes: Array


class _Search(NamedTuple):
    at: Array
    best: Array  # the means in the piece with the least log wealth so far
    least: Array
    floor: Array
    steps: Array


class Bettors(NamedTuple):
    """The arms of each piece. The last axes are (arms, pieces, any of a batch)."""

    counts: Array  # of each point, on a first axis
    points: Array
    rows: Array  # the piece holds the means q with Σ rows · q ≤ bound
    bound: Array

    def log_wealth(self, stakes: Array, weights: Array, at: Array) -> _Expansion:
        ratios = self.points / at
        gains = stakes[:, None] * (ratios - 1)
        logs = (self.counts * jnp.log1p(gains)).sum(1) + jnp.log(weights)
        top = jax.lax.stop_gradient(jnp.maximum(logs.max(0), 0))
        parts = jnp.exp(logs - top)
        total = parts.sum(0) + _UNSTAKED * jnp.exp(-top)
        won = stakes[:, None] * ratios / (1 + gains)
        slopes, bends = ((self.counts * x).sum(1) for x in (won, won * (2 - won)))
        slope = (parts * slopes).sum(0) / total
        bend = (parts * (bends + (slopes - slope) ** 2)).sum(0) / total
        return _Expansion(top + jnp.log(total), -slope / at, bend / at**2, logs, -slopes / at)

    def guess(self, means: Array, variances: Array) -> tuple[Array, Array]:
        """The means and the stakes at the least, roughly, where all arms move at one price."""
        pulls, excess = jnp.maximum(self.counts.sum(0), 1), (self.rows * means).sum(0) - self.bound

        def moves_at(price: Array) -> Array:
            force = jnp.maximum(price * self.rows / pulls, 1e-20)
            # As a normal arm would, until it nears 0. The cap on stakes may let it go further.
            normal = means * force * variances / (means + force * variances + 1e-30)
            return jnp.maximum(normal, means - _LARGEST_STAKE / force)

        ends = jnp.full_like(excess, 1e-3), jnp.full_like(excess, 1e15)
        _, price = bisect(
            lambda x: (self.rows * moves_at(x)).sum(0) < excess, *ends, _HALVINGS, geometric=True
        )
        at = (means - (moves := moves_at(price))).clip(1e-12, 1 - 1e-6)
        return at, at * moves / (variances + moves**2 + 1e-30)

    def floor(self, wealth: _Expansion, at: Array) -> Array:
        """Below the tangents throughout the piece. Each arm in turn proposes the multiplier."""
        usable = self.rows > 0
        prices = jnp.where(usable, -wealth.slope / jnp.where(usable, self.rows, 1), 0)
        forces = prices[:, None] * self.rows

        def least(value: Array, slope: Array) -> Array:
            tilted = slope + forces
            return value + jnp.where(tilted > 0, -tilted * at, tilted * (1 - at))

        # Many pulls give the wealth kinks, where only a blend of two stakes has the right slope.
        logs, slopes = wealth.of_stakes[:, None], wealth.slopes_of_stakes[:, None]
        apart = jnp.maximum(slopes[1:] - slopes[:-1], 1e-30)
        share = ((slopes[1:] + forces) / apart).clip(0, 1)
        blends = least(
            logs[1:] + share * (logs[:-1] - logs[1:]),
            slopes[1:] + share * (slopes[:-1] - slopes[1:]),
        )
        arms = jnp.maximum(least(wealth.value, wealth.slope), blends.max(0))
        return (arms.sum(1) + prices * ((self.rows * at).sum(0) - self.bound)).max(0)

    def toward_bound(self, at: Array, slopes: Array, bends: Array) -> Array:
        """Newton's step to the least on the piece's face, with a slight barrier at 0 and 1."""
        barrier = _TOLERANCE / 20
        slopes += barrier * (1 / (1 - at) - 1 / at)
        bends += barrier * (1 / (1 - at) ** 2 + 1 / at**2)
        excess = (self.rows * (at - slopes / bends)).sum(0) - self.bound
        price = excess / jnp.maximum((self.rows**2 / bends).sum(0), 1e-30)
        return _inside(at, at - (slopes + jnp.maximum(price, 0) * self.rows) / bends)

    def least_log_wealth(self, stakes: Array, weights: Array, start: Array) -> Array:
        """From below. Only the `weights` have a slope."""
        fixed, idle = jax.lax.stop_gradient(weights), ~self.counts.any((0, 1))

        def is_open(search: _Search) -> Array:
            wide = search.least - search.floor > _TOLERANCE * (1 + search.floor.clip(0) / 10)
            return wide & (search.least > 0) & ~idle & (search.steps < _MOST_STEPS)

        def step(search: _Search) -> _Search:
            at = search.at
            wealth = self.log_wealth(stakes, fixed, at)
            total, floor = wealth.value.sum(0), self.floor(wealth, at)
            inside = (self.rows * at).sum(0) <= self.bound + 4 * jnp.finfo(at.dtype).eps * len(at)
            # Where the best stake changes there is nearly a kink, which a full step can overshoot.
            better = total < search.least
            following = jnp.where(
                better, self.toward_bound(at, wealth.slope, wealth.bend), (3 * search.best + at) / 4
            )
            best, least = choose(better & inside, (at, total), (search.best, search.least))
            moved = _Search(following, best, least, jnp.fmax(floor, search.floor), search.steps + 1)
            return choose(is_open(search), moved, search)

        zero = jnp.zeros_like(self.bound)
        first = _Search(start, start, zero + jnp.inf, zero - _LOST, zero)
        found = loop_until_settled(lambda search: is_open(search).any(), step, first)
        wealth = self.log_wealth(stakes, weights, found.best).value.sum(0)
        return _with_slope_of(found.floor, wealth)


@jax.custom_jvp
def _with_slope_of(value: Array, other: Array) -> Array:
    """Where no derivative is asked for, XLA drops `other`."""
    return value


_with_slope_of.defjvp(lambda given, moves: (given[0], moves[1]))


def _inside(at: Array, wanted: Array) -> Array:
    """At most nine tenths of the way to 0 or 1."""
    eps = jnp.finfo(at.dtype).eps
    return jnp.clip(wanted, jnp.maximum(at / 10, eps**2), jnp.minimum(1 - (1 - at) / 10, 1 - eps))


@pytree
class StakeSummary(EvidenceSummary):
    arms: ArmSummary

    def bettors(self) -> tuple[Bettors, Array, Array]:
        """With each arm's mean and variance, as it bets."""
        shape = self.arms.margins.shape[1:]

        def joined(*parts: Array) -> Array:
            sizes = (len(x.shares) for x in self.arms.groups)
            return jnp.concatenate(
                [jnp.broadcast_to(x, (n, *shape)) for x, n in zip(parts, sizes, strict=True)]
            )

        laws, rows, pattern, shares = jax.tree.map(joined, *self.arms.groups)
        # An arm outside the piece, or of a piece that needs no formula, has no bets to settle.
        used = (shares > 0) & jnp.isnan(self.arms.settled) & (self.arms.margins > 0)
        chances, points = jnp.stack(laws.shares), jnp.stack(laws.points)
        points = jnp.where(pattern < 0, 1 - points, points)
        rows = jnp.where(pattern < 0, -rows, rows)
        means, margins = (chances * points).sum(0), self.arms.margins[0] / jnp.sqrt(laws.scale[0])
        bound = (rows * means).sum(0) - jnp.where(used.any(0), margins, 0)
        counts = jnp.where(used, laws.pulls, 0) * chances
        return Bettors(counts, points, rows, bound), means, laws.spread / laws.scale / laws.pulls

    def log_e(self, rule: "EValue") -> Array:
        bettors, means, variances = self.bettors()
        start, best = bettors.guess(means, variances)
        first = jnp.log2(_LARGEST_STAKE / jnp.maximum(best, 1e-12)) - (_WINDOW - 1) / 2
        steps = ahead(jnp.arange(_WINDOW, dtype=first.dtype), first)
        places = jnp.maximum(jnp.round(first), 0) + steps
        stakes, weights = _LARGEST_STAKE * jnp.exp2(-places), stake_weights(rule, places)
        return self.arms.priced(bettors.least_log_wealth(stakes, weights, start)[None])


def stake_weights(rule: "EValue", places: Array) -> Array:
    """Those of the stakes numbered `places`. With `_UNSTAKED`, all of them add up to at most 1."""
    centres = ahead(jnp.log2(rule.sizes) / 2, places)

    def above(place: Numeric) -> Array:
        """Twice the tail of a law that is heavy enough for any stake to have some weight."""
        distance = (place - centres) / _WIDTH
        tail = 1 / (1 + abs(distance) * (1 + abs(distance) / 2))
        return jnp.where(distance > 0, tail, 2 - tail)

    shares = (above(places - 0.5) - above(places + 0.5)) / above(-0.5)
    return (1 - _UNSTAKED) * (ahead(rule.weights, places) * shares).sum(0)
