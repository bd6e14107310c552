"""The costs of pieces on independent arms, in time linear in their number where the form allows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families.shared.swaps import Side, Swap, pair_move, swap
from jaxbandits.goals import AboveLevel
from jaxbandits.goals.built_in import Tolerant
from jaxbandits.models.alternatives import costs_of_rows
from jaxbandits.models.costing import Costing, DenseSlopes, Slopes
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.maximin.solve import Method
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import Numeric, choose, pytree

if TYPE_CHECKING:
    from jaxbandits.models.problem import BaseProblem
    from jaxbandits.models.statistics import Statistics

# Keeps the choice of an answer among ties apart from the sampling rule's, which shares the key.
_ANSWER_SALT = 7


@pytree
class ArmRows(Costing):
    point: ArmPoint

    def arms(self, weights: Array) -> Side:
        family, means = self.point.family.cast(self.point.values)
        return Side(family, jnp.asarray(weights), means)

    def costs(self, answer: Array, weights: Array) -> Array:
        """Rows of at most two arms, and any of Gaussian ones, need no search."""
        (family, _, means) = arms = self.arms(weights)
        pieces = self.goal.pieces(means, answer)
        if pieces.table.shape[1] > 1:
            return Costing.costs(self, answer, weights)
        margins, places = pieces.margins, jnp.arange(len(means), dtype=jnp.int32)[:, None]
        rows = pieces.along(jnp.eye(len(means), dtype=means.dtype))
        if family.is_quadratic:
            terms = rows**2 * (family.variance(means) / weights)[:, None]
            variances = jnp.where(rows == 0, 0, terms + jnp.finfo(means.dtype).tiny).sum(0)
            return costs_of_rows(margins, margins**2 / (2 * variances), variances == 0)
        used = rows != 0
        first, last = jnp.where(used, places, len(means)).min(0), jnp.where(used, places, -1).max(0)

        def of_two_arms() -> Array:
            a, b = (jax.tree.map(lambda x, end=end: x[end], arms) for end in (first, last))
            rate_a, rate_b = (jnp.where(places == end, rows, 0).sum(0) for end in (first, last))
            moved = pair_move(a, b, jnp.where(first == last, 0, rate_a), rate_b, margins)
            return costs_of_rows(margins, moved.cost, last < 0)

        between = (used & (places > first) & (places < last)).any(0) & (margins < jnp.inf)
        return jax.lax.cond(
            between.any(), lambda: Costing.costs(self, answer, weights), of_two_arms
        )


@pytree
class ArmSingles(ArmRows):
    goal: AboveLevel

    def divergences(self, answer: Array) -> Array:
        """Of each arm, from its mean to its bar."""
        family, means = self.point.family.cast(self.point.values)
        pieces = self.goal.pieces(means, answer)
        bars = pieces.bars
        reachable = jnp.where(pieces.signs > 0, bars > family.lowest, bars < family.highest)
        divergences = jnp.where(pieces.margins > 0, family.kl(means, family.inside(bars)), 0)
        return jnp.where(reachable, divergences, jnp.inf)

    def costs(self, answer: Array, weights: Array) -> Array:
        divergences = self.divergences(answer)
        return jnp.where(jnp.isinf(divergences), jnp.inf, weights * divergences)

    def slopes(self, answer: Array, weights: Array) -> tuple[Array, Slopes]:
        slopes = jnp.nan_to_num(self.divergences(answer), nan=jnp.nan, posinf=0)
        return self.costs(answer, weights), DenseSlopes(jnp.diag(slopes))

    def closest(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        costs, wrong = self.costs(answer, weights), self.divergences(answer) == 0
        arm, means = jnp.where(wrong, -1, costs).argmin(), self.point.values
        moves = (jnp.arange(len(costs)) == arm) & ~wrong
        return jnp.where(moves, self.goal.pieces(means, answer).bars, means), costs[arm]


class PairSlopes(NamedTuple):
    leaders: Array  # (m, K), a mask of each leader
    own: Array  # (m, K), the slope in the leader's weight
    other: Array  # (m, K), that in the rival's

    def dense(self) -> Array:
        size = self.leaders.shape[1]
        own = jnp.where(self.leaders[:, None], self.own[..., None], 0)
        return (own + jnp.where(jnp.eye(size, dtype=bool), self.other[..., None], 0)).reshape(
            -1, size
        )

    def of_piece(self, piece: Array) -> Array:
        here = jnp.arange(self.own.size, dtype=jnp.int32).reshape(self.own.shape) == piece
        own = jnp.where(here, self.own, 0).sum(1, keepdims=True)
        return (jnp.where(self.leaders, own, 0) + jnp.where(here, self.other, 0)).sum(0)

    def times(self, amounts: Array) -> Array:
        own = jnp.where(self.leaders, amounts[None], 0).sum(1, keepdims=True)
        return (self.own * own + self.other * amounts[None]).ravel()


@pytree
class ArmPairs(ArmRows):
    goal: Tolerant

    def moves(self, answer: Array, weights: Array) -> Swap:
        """Where each piece takes its leader and its rival, and at what cost: (K,) or (m, K)."""
        arms, pieces = self.arms(weights), self.goal.pieces(self.point.values, answer)
        margins = pieces.margins.reshape(*jnp.shape(pieces.leaders), -1)
        leaders = jax.tree.map(pieces.of_leaders, arms)
        return _once(pair_move, leaders, arms, pieces.own, pieces.other, margins)

    def between(self, leaders: Side, rivals: Side) -> Swap:
        """The same for any arms as the answer, elementwise."""
        margins = self.goal.margin(leaders.mean, rivals.mean)
        return _once(pair_move, leaders, rivals, *self.goal.coefficients, margins)

    def costs(self, answer: Array, weights: Array) -> Array:
        return self.moves(answer, weights).cost.ravel()

    def slopes(self, answer: Array, weights: Array) -> tuple[Array, Slopes]:
        arms, pieces = self.arms(weights), self.goal.pieces(self.point.values, answer)
        moved, size = self.moves(answer, weights), len(weights)

        def slopes(side: Side, mean: Array, cost: Array) -> Array:
            family, weight, start, mean = side.family.cast(side.weight, side.mean, mean)
            free = family.kl(start, jnp.where(mean == start, start, family.inside(mean)))
            slopes = jnp.where(weight > 0, cost / jnp.where(weight > 0, weight, 1), free)
            return jnp.where(jnp.isinf(moved.cost), 0, slopes).reshape(-1, size)

        return moved.cost.ravel(), PairSlopes(
            jnp.reshape(pieces.leaders, (-1, 1)) == jnp.arange(size, dtype=jnp.int32)[None],
            slopes(jax.tree.map(pieces.of_leaders, arms), moved.mean_a, moved.cost_a),
            slopes(arms, moved.mean_b, moved.cost_b),
        )

    def furthest_value(
        self, weights: Array, natural: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        """Two rounds get ceilings from the greedy arm and its cheapest rival, and later ones try
        the highest. One loop does both, since a move is slow to compile."""
        assert natural is not None
        (answer, costs), own = natural, self.arms(weights)
        arms, greedy = jnp.arange(len(weights), dtype=jnp.int32), answer.reshape(())
        rival = costs.argmin().astype(jnp.int32)

        def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            rounds, answer, largest, highest, ceilings = carry
            bounding, candidate = rounds < 2, ceilings.argmax().astype(jnp.int32)
            arm = jnp.where(bounding, jnp.where(rounds == 0, greedy, rival), candidate)
            one = jax.tree.map(lambda x: jnp.broadcast_to(x[arm], x.shape), own)
            sides = choose(bounding, (own, one), (one, own))
            costs = jnp.where(arms == arm, jnp.inf, self.between(*sides).cost)
            value, tried = costs.min(), jnp.where(arms == arm, 0, jnp.inf)
            better = ~bounding & (highest > jnp.maximum(largest, 0)) & ~(value <= largest)
            ceilings = jnp.minimum(ceilings, jnp.where(bounding, costs, tried))
            best = jnp.where(better, arm, answer), jnp.where(better, value, largest)
            return rounds + 1, *best, ceilings.max(), ceilings

        def unsettled(carry: tuple[Array, ...]) -> Array:
            return (carry[0] < 2) | (carry[3] > jnp.maximum(carry[2], 0))

        ceilings = jnp.where(arms == greedy, 0, jnp.inf).astype(costs.dtype)
        start = jnp.int32(0), greedy, costs.min(), ceilings.max(), ceilings
        _, arm, evidence, _, _ = loop_until_settled(unsettled, advance, start)
        return arm.reshape(answer.shape), evidence


@pytree
class ArmSwaps(ArmPairs):
    """By each family's closed form. A run's tally is its `Leaders`, if there are several."""

    @classmethod
    def shares_cores(cls, problem: "BaseProblem", method: Method) -> bool:
        return cls.has_own_solver(problem.costs, method)

    @staticmethod
    def has_own_solver(costs: Array | None, method: Method) -> bool:
        """That for pairs has only Newton's method, and knows no costs."""
        return costs is None and method != "projected_gradient"

    def greedy(self, statistics: "Statistics", key: Array) -> Array:
        if self.goal.size > 1:
            return self.goal.answer_of(statistics.tally.inside)
        best = random.argmax(statistics.ranked_means, key, salt=_ANSWER_SALT)
        return best.reshape(self.goal.answer_shape)

    def inside(self, answer: Array) -> Array:
        arms = jnp.arange(self.point.num_arms, dtype=jnp.int32)
        return (arms[None] == answer.reshape(-1, 1)).any(0)

    def moves(self, answer: Array, weights: Array) -> Swap:
        arms = self.arms(weights)
        moved = self.between(jax.tree.map(lambda x: x[answer][..., None], arms), arms)
        inside = jnp.broadcast_to(self.inside(answer), moved.cost_b.shape)
        return moved._replace(cost_b=jnp.where(inside, jnp.inf, moved.cost_b))

    def between(self, leaders: Side, rivals: Side) -> Swap:
        return _once(swap, leaders, rivals, self.goal.epsilon)

    def closest(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        means, answer = self.point.values, answer.ravel()
        moved, margins = (
            self.moves(answer, weights),
            self.goal.margin(means[answer, None], means[None]),
        )
        # Zero weights make costs tie at 0. An answer that is wrong already needs no move.
        wrong = (margins <= 0) & ~self.inside(answer)[None]
        pair = jnp.unravel_index(jnp.where(wrong, -1, moved.cost).argmin(), wrong.shape)
        means = means.at[answer[pair[0]]].set(moved.mean_a[pair])
        return means.at[pair[1]].set(moved.mean_b[pair]), moved.cost[pair]


def _once(move: Callable[..., Swap], leaders: Side, *others: Numeric) -> Swap:
    # One trace serves the sampling and the stopping rule, but it would outlive a user's change.
    return (_stored if holds_users_code(leaders) else _traced)(move, leaders, *others)


def _stored(move: Callable[..., Swap], *arguments: Numeric) -> Swap:
    """XLA would work the costs out again for each of their readers."""
    found = move(*arguments)
    cost_a, cost_b = jax.lax.optimization_barrier((found.cost_a, found.cost_b))
    return found._replace(cost_a=cost_a, cost_b=cost_b)


_traced = jax.jit(_stored, static_argnums=0)
