"""The furthest answer and its allocation: a maximin problem for each correct answer.

Answers are tried in the order of their priorities. One is dropped as soon as its certificate shows
that it cannot beat the best so far, which is usually long before it is solved.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.models.alternatives import Alternatives
from jaxbandits.models.costing import CandidateAnswers, Costing
from jaxbandits.models.costs import pull_shares, spending_shares
from jaxbandits.numerics.lanes import one_at_a_time
from jaxbandits.numerics.maximin.functions import Bracket, Concave, Floored, Priced
from jaxbandits.numerics.maximin.solve import (
    Method,
    differentiable,
    maximize,
    unless_settled,
)
from jaxbandits.numerics.tracing.pytrees import choose, pytree, static

C = TypeVar("C", bound=Costing)

# A piece counts as binding up to this many times the least cost.
_BINDING = 1.05
_JUST_PAST = 1.001


@pytree
class Request:
    """To solve to a relative gap of `aim`, with each arm's share at least `floor`."""

    aim: Array
    floor: Array | None = None
    answer: Array | None = None  # the only one to try
    start: Array | None = None  # positive shares
    polish: bool = static(default=True)
    method: Method = static(default=None)
    costs: Array | None = None  # of a pull of each arm


class Solution(NamedTuple):
    time: Array
    weights: Array
    answer: Array
    gap: Array


class Maximin(NamedTuple):
    """One answer's maximin problem. Its divergences are `unit`² times the functions."""

    functions: Concave
    unit: Array
    hopeless: Array  # a piece is reached already, so the time is infinite
    certain: Array  # no parameter makes the answer wrong, so the time is 0


class _Progress(NamedTuple):
    """Speeds are 1/√time, which unlike times stay in range at any scale of the problem."""

    waiting: Array  # the priorities of the answers still to try; -inf for the others
    answer: Array
    bracket: Bracket
    speed: Array  # achieved by that answer with those weights
    speed_limit: Array  # no answer tried can exceed it


@pytree
class _Entries:
    """The answers to try. Those from `first_bound` on stand for all the masks that are not listed.

    Each of them fixes the most doubtful flags and has the others `ignored`, so that a furthest
    answer that was missed shows in the gap.
    """

    costing: Costing
    listed: CandidateAnswers
    first_bound: int = static()
    ignored: Array | None = None

    @classmethod
    def of(cls, costing: Costing, answer: Array | None) -> Self:
        if answer is not None:
            return cls(costing, costing.listed(answer[None]), 1)
        fixed, listed = jax.lax.stop_gradient(costing), costing.candidates()
        point, count = fixed.point, len(listed.answers)
        found = fixed.goal.unlisted_answers(point.values, point.is_symmetric, point.arms_are_alike)
        if found is None:
            return cls(costing, listed, count)
        furthest, _ = fixed.furthest_under(jnp.ones(point.num_arms, point.values.dtype))
        listed = costing.listed(jnp.concatenate([listed.answers, furthest[None], found[0]]))
        order = jnp.arange(len(listed.answers), dtype=point.values.dtype)
        bounds = jnp.where(found[1].any() & listed.correct, -order, -jnp.inf)
        priorities = jnp.where(order > count, bounds, listed.priorities)
        return cls(costing, listed._replace(priorities=priorities), count + 1, found[1])

    def maximin(self, index: Array, request: Request) -> Maximin:
        found: Any = self.costing.against(self.listed.answer(index))
        if self.ignored is not None:
            ignored = jnp.repeat(self.ignored, len(found.counted) // len(self.ignored))
            counted = found.counted & ~(ignored & (index >= self.first_bound))
            found = dataclasses.replace(found, pieces=found.pieces._replace(counted=counted))
        return maximin_of(found, self.costing.point.num_arms, request.floor, request.costs)


def solve(costing: Costing, request: Request) -> Solution:
    """The time and the weights are differentiable. If the time is 0 or infinite, they are even."""
    entries = _Entries.of(costing, request.answer)
    _, index, bracket, speed, speed_limit = one_at_a_time(_search)(entries, request)
    maximin = entries.maximin(index, request)
    value, weights = differentiable(maximin.functions, bracket, request.method)
    settled = maximin.hopeless | maximin.certain
    weights = jnp.where(settled, 1 / len(weights), weights)
    if isinstance(functions := maximin.functions, Priced):
        weights = jnp.where(settled, weights, pull_shares(weights, functions.prices))
        functions = functions.functions
    if isinstance(functions, Floored):
        weights = functions.lift(weights)
    time = jnp.select([maximin.hopeless, maximin.certain], [jnp.inf, 0], maximin.unit**-2 / value)
    # Bounds that cross show that one is false, as where a local search missed a minimum.
    gap = jnp.where(speed == speed_limit, 0, abs(1 - (speed / speed_limit) ** 2))
    found = Solution(time, weights, entries.listed.answer(index), gap)
    return vouched(found, costing, request, _closest_points, by_trades=True)


def vouched(
    found: Solution,
    costing: C,
    request: Request,
    closest_points: Callable[[C, Solution], tuple[Array, Array]],
    *,
    by_trades: bool,
) -> Solution:
    """With a gap of 1 unless the certificate covers all correct answers, and no more than errors.

    `closest_points` gives each piece's cost, and whether the answer is wrong just past there.
    """
    fixed, costing = jax.lax.stop_gradient((found, costing))
    point, goal = costing.point, costing.goal
    alike = point.arms_are_alike & (request.costs is None)
    covered = request.answer is not None or goal.finds_furthest(
        point.values, by_trades=by_trades, alike=alike
    )
    if goal.overstates:
        costs, wrong = closest_points(costing, fixed)
        # Pieces that do not bind could be left out with no change to the time.
        exact = (wrong | ~(costs <= _BINDING * costs.min())).all()
        covered &= exact | goal.has_one_answer | (fixed.time == 0)
    return found._replace(gap=jnp.where(covered, found.gap, 1))


def _closest_points(costing: Costing, found: Solution) -> tuple[Array, Array]:
    costs, _, moves = costing.against(found.answer).project(found.weights)
    values = jax.vmap(costing.point.values_after)(_JUST_PAST * moves)
    return costs, ~jax.vmap(costing.goal.is_correct, (0, None))(values, found.answer)


def maximin_of(
    alternatives: Alternatives, num_arms: int, floor: Array | None, costs: Array | None
) -> Maximin:
    """With `costs`, its weights are shares of spending."""
    hopeless, certain = alternatives.pieces.reached.any(), ~alternatives.pieces.counted.any()
    functions, unit = alternatives.functions()
    if floor is not None:
        functions = Floored.evenly(functions, floor, num_arms)
    if costs is not None:
        # Raising one weight raises every floor, and pays for those too.
        prices = costs if floor is None else floor * costs.sum() + (1 - len(costs) * floor) * costs
        scale = jax.lax.stop_gradient(prices.mean())
        functions, unit = Priced(functions, prices / scale), unit / jnp.sqrt(scale)
    return Maximin(unless_settled(hopeless | certain, functions), unit, hopeless, certain)


def _search(entries: _Entries, request: Request) -> _Progress:
    aim, start, costing = request.aim, request.start, entries.costing
    nothing = Bracket.unknown(costing.point.num_arms, costing.num_functions, aim.dtype)
    start = nothing.weights if start is None else spending_shares(start, request.costs)

    def try_next(progress: _Progress) -> _Progress:
        answer = progress.waiting.argmax().astype(jnp.int32)
        functions, unit, hopeless, certain = entries.maximin(answer, request)
        # An answer must win by more than the error of the solve, so that ties go to the first.
        to_beat = jnp.maximum(progress.speed, 0) * (1 + aim / 2)
        cutoff = jnp.where(hopeless | certain, jnp.inf, (to_beat / unit) ** 2)
        bracket = maximize(
            functions, start, aim, cutoff, method=request.method, polish=request.polish
        )
        bracket = costing.point.tightened(functions, bracket, aim, cutoff)
        speeds = unit * jnp.sqrt(jnp.stack([bracket.lower, bracket.upper]))
        speed, speed_limit = jnp.select([hopeless, certain], [0, jnp.inf], speeds)
        kept = progress.answer, progress.bracket, progress.speed
        wins = ((speed > to_beat) & (answer < entries.first_bound)) | (progress.speed < 0)
        return _Progress(
            progress.waiting.at[answer].set(-jnp.inf),
            *choose(wins, (answer, bracket, speed), kept),
            speed_limit=jnp.maximum(progress.speed_limit, speed_limit),
        )

    zero = jnp.zeros_like(aim)
    first = _Progress(entries.listed.priorities, jnp.int32(0), nothing, zero - 1, zero)
    return jax.lax.while_loop(lambda p: (p.waiting > -jnp.inf).any(), try_next, first)
