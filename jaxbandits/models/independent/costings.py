"""The costs of pieces on independent arms, in time linear in their number where the form allows."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.shared.swaps import Side, Swap, pair_move, swap
from jaxbandits.goals import AboveLevel
from jaxbandits.goals.built_in import Tolerant
from jaxbandits.models.alternatives import costs_of_rows
from jaxbandits.models.costing import Costing, DenseSlopes, Slopes, traced_once
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.models.independent.leaders import Leaders
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.maximin.solve import Method
from jaxbandits.numerics.tracing.pytrees import Numeric, choose, pytree

if TYPE_CHECKING:
    from jaxbandits.models.problem import BaseProblem
    from jaxbandits.models.statistics import Statistics

# Keeps the choice of an answer among ties apart from the sampling rule's, which shares the key.
_ANSWER_SALT = 7


@pytree
class ArmRows(Costing):
    point: ArmPoint

    @staticmethod
    def start_tally(problem: "BaseProblem", goal: Any, dtype: DTypeLike) -> Any:
        return problem.family.start_tally(problem.num_arms, dtype)

    @staticmethod
    def tally(before: "Statistics", after: "Statistics", arm: Array, reward: Array) -> Any:
        return before.problem.family.tally(before, arm, reward)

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
        return _pair_move(leaders, arms, pieces.own, pieces.other, margins)

    def between(self, leaders: Side, rivals: Side) -> Swap:
        """The same for any arms as the answer, elementwise."""
        margins = self.goal.margin(leaders.mean, rivals.mean)
        return _pair_move(leaders, rivals, *self.goal.coefficients, margins)

    def costs(self, answer: Array, weights: Array) -> Array:
        return self.moves(answer, weights).cost.ravel()

    def slopes(self, answer: Array, weights: Array) -> tuple[Array, Slopes]:
        return self._slopes(answer, weights, self.moves(answer, weights))

    def _slopes(self, answer: Array, weights: Array, moved: Swap) -> tuple[Array, Slopes]:
        arms, pieces = self.arms(weights), self.goal.pieces(self.point.values, answer)
        size = len(weights)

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

    @property
    def _is_of_one_value(self) -> bool:
        return not self.goal.is_chosen_by_flag and self.goal.size == 1

    def furthest_under(self, weights: Array, greedy: Array | None = None) -> tuple[Array, Array]:
        if not self._is_of_one_value:
            return super().furthest_under(weights, greedy)
        return _furthest(self, weights, self.natural(), None)[:2]

    def furthest_value(
        self, weights: Array, natural: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        assert natural is not None
        return _furthest(self, weights, *natural)[:2]

    def furthest_slopes(self, weights: Array) -> tuple[Array, Array, Slopes]:
        if not self._is_of_one_value:
            return super().furthest_slopes(weights)
        answer, _, moved = _furthest(self, weights, self.natural(), None)
        return answer, *self._slopes(answer, weights, moved)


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

    @staticmethod
    def start_tally(problem: "BaseProblem", goal: Any, dtype: DTypeLike) -> Leaders | None:
        return Leaders.start(problem.num_arms, goal.size) if goal.size > 1 else None

    @staticmethod
    def tally(before: "Statistics", after: "Statistics", arm: Array, reward: Array) -> Leaders:
        return before.tally.after_pull(arm, after.ranked_means)

    def greedy(self, statistics: "Statistics", key: Array) -> Array:
        if self.goal.size > 1:
            return self.goal.answer_of(statistics.tally.inside)
        best = random.argmax(statistics.ranked_means, key, salt=_ANSWER_SALT)
        return best.reshape(self.goal.answer_shape)

    def furthest_under(self, weights: Array, greedy: Array | None = None) -> tuple[Array, Array]:
        """The greedy answer's costs come first, since `TopTwo` shares them."""
        return Costing.furthest_under(self, weights, greedy)

    def inside(self, answer: Array) -> Array:
        arms = jnp.arange(self.point.num_arms, dtype=jnp.int32)
        return (arms[None] == answer.reshape(-1, 1)).any(0)

    def moves(self, answer: Array, weights: Array) -> Swap:
        arms = self.arms(weights)
        moved = self.between(jax.tree.map(lambda x: x[answer][..., None], arms), arms)
        inside = jnp.broadcast_to(self.inside(answer), moved.cost_b.shape)
        return moved._replace(cost_b=jnp.where(inside, jnp.inf, moved.cost_b))

    def between(self, leaders: Side, rivals: Side) -> Swap:
        return _swap(leaders, rivals, self.goal.epsilon)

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


def _stored(move: Callable[..., Swap]) -> Callable[..., Swap]:
    """XLA would work the costs out again for each of their readers."""

    def stored(*arguments: Numeric) -> Swap:
        found = move(*arguments)
        cost_a, cost_b = jax.lax.optimization_barrier((found.cost_a, found.cost_b))
        return found._replace(cost_a=cost_a, cost_b=cost_b)

    return traced_once(stored)


_pair_move, _swap = _stored(pair_move), _stored(swap)


class _Search(NamedTuple):
    rounds: Array
    arm: Array  # the best so far
    evidence: Array
    moved: Swap | None  # its pieces
    rival: Array  # the greedy arm's cheapest
    highest: Array
    ceilings: Array


@traced_once
def _furthest(
    costing: ArmPairs, weights: Array, answer: Array, costs: Array | None
) -> tuple[Array, Array, Any]:
    """The arm with the most evidence, from the greedy `answer`. One loop compiles one move.

    Round 0 tries that answer, unless its `costs` are given. Rounds 1 and 2 get ceilings from it and
    its cheapest rival, which rule most arms out. Later ones try the highest ceiling.
    """
    own, greedy = costing.arms(weights), answer.reshape(())
    arms = jnp.arange(len(weights), dtype=jnp.int32)

    def advance(at: _Search) -> _Search:
        opening, bounding = at.rounds == 0, (at.rounds == 1) | (at.rounds == 2)
        arm = jnp.where(at.rounds == 2, at.rival, at.ceilings.argmax().astype(jnp.int32))
        arm = jnp.where(at.rounds < 2, greedy, arm)
        one = jax.tree.map(lambda x: jnp.broadcast_to(x[arm], x.shape), own)
        moved = costing.between(*choose(bounding, (own, one), (one, own)))
        moved = moved._replace(cost_b=jnp.where(arms == arm, jnp.inf, moved.cost_b))
        evidence, tried = moved.cost.min(), jnp.where(arms == arm, 0, jnp.inf)
        promising = ~bounding & (at.highest > jnp.maximum(at.evidence, 0))
        better = opening | (promising & ~(evidence <= at.evidence))
        ceilings = jnp.minimum(at.ceilings, jnp.where(bounding, moved.cost, tried))
        best: Any = choose(better, (arm, evidence, at.moved and moved), at[1:4])
        rival = jnp.where(opening, moved.cost.argmin().astype(jnp.int32), at.rival)
        return _Search._make((at.rounds + 1, *best, rival, ceilings.max(), ceilings))

    def unsettled(at: _Search) -> Array:
        searching = (at.rounds < 3) | (at.highest > jnp.maximum(at.evidence, 0))
        return (at.rounds == 0) | (searching & ~jnp.asarray(costing.goal.has_one_answer))

    ceilings = jnp.where(arms == greedy, 0, jnp.inf).astype(own.mean.dtype)
    known: Any = jnp.int32(0), greedy, own.mean[0], Swap(*[own.mean] * 4), greedy
    if costs is not None:
        known = jnp.int32(1), greedy, costs.min(), None, costs.argmin().astype(jnp.int32)
    found = loop_until_settled(
        unsettled, advance, _Search._make((*known, ceilings.max(), ceilings))
    )
    return found.arm.reshape(answer.shape), found.evidence, found.moved
