"""The furthest answer and its allocation: a maximin problem for each correct answer.

Answers are tried in the order of their priorities. One is dropped as soon as its certificate shows
that it cannot beat the best so far, which is usually long before it is solved.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.constraints import Feasible
from jaxbandits.models.alternatives import Alternatives, ModelAt
from jaxbandits.models.costing import CandidateAnswers, Costing
from jaxbandits.models.costs import spending_shares
from jaxbandits.numerics.lanes import one_at_a_time
from jaxbandits.numerics.maximin.derivatives import differentiable, unless_settled
from jaxbandits.numerics.maximin.functions import Bracket, Concave
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.maximin.solve import Method, maximize
from jaxbandits.numerics.tracing.pytrees import choose, pytree, static

C = TypeVar("C", bound=Costing)

# A piece counts as binding up to this many times the least cost.
_BINDING = 1.05


@pytree
class Request:
    """To solve to a relative gap of `aim`."""

    aim: Array
    feasible: Feasible
    answer: Array | None = None  # the only one to try
    start: Array | None = None  # positive shares
    polish: bool = static(default=True)
    method: Method = static(default=None)
    alone: bool = static(default=True)  # whether the weights serve no other instance

    def alike(self, costing: Costing) -> Any:
        """Whether two arms could trade their weights, as they differ only in their means."""
        even = self.alone and self.feasible.is_even and self.feasible.costs is None
        return costing.point.arms_are_alike & even


class Solution(NamedTuple):
    time: Array
    weights: Array
    answer: Array
    gap: Array


class Maximin(NamedTuple):
    """One answer's maximin problem. Its divergences are `unit`² times the functions."""

    problem: Limited
    unit: Array
    hopeless: Array  # a piece is reached already, so the time is infinite
    certain: Array  # no parameter makes the answer wrong, so the time is 0

    def bracketed(
        self, point: ModelAt, start: Array, aim: Array, to_beat: Array, **options: Any
    ) -> tuple[Bracket, Array]:
        """With its two bounds as speeds. It gives up once it cannot exceed the speed `to_beat`."""
        problem, unit, hopeless, certain = self
        cutoff = jnp.where(hopeless | certain, jnp.inf, (to_beat / unit) ** 2)
        bracket = maximize(problem, start, aim, cutoff, **options)
        bracket = point.tightened(cast(Concave, problem), bracket, aim, cutoff)
        speeds = unit * jnp.sqrt(jnp.stack([bracket.lower, bracket.upper]))
        return bracket, jnp.select([hopeless, certain], [0, jnp.inf], speeds)

    def outcome(self, value: Array, weights: Array, feasible: Feasible) -> tuple[Array, Array]:
        """The time, and the shares of pulls. If the time is 0 or infinite, they are the centre."""
        time = jnp.select([self.hopeless, self.certain], [jnp.inf, 0], self.unit**-2 / value)
        settled, centre = self.hopeless | self.certain, feasible.centre(weights.dtype)
        return time, jnp.where(settled, centre, feasible.pull_shares(weights))


class _Progress(NamedTuple):
    """Speeds are 1/√time, which unlike times stay in range at any scale of the problem."""

    waiting: Array  # the priorities of the answers still to try; -inf for the others
    answer: Array
    bracket: Bracket
    speed: Array  # achieved by that answer with those weights
    speed_limit: Array  # no answer tried can exceed it


@pytree
class Entries:
    """The answers to try. Those from `first_bound` on stand for all the masks that are not listed.

    Each of them fixes the most doubtful flags and has the others `ignored`, so that a furthest
    answer that was missed shows in the gap.
    """

    costing: Costing
    listed: CandidateAnswers
    first_bound: int = static()
    ignored: Array | None = None

    @classmethod
    def of(cls, costing: Costing, request: Request) -> Self:
        if (answer := request.answer) is not None:
            return cls(costing, costing.listed(answer[None]), 1)
        fixed, listed = jax.lax.stop_gradient(costing), costing.candidates()
        point, count = fixed.point, len(listed.answers)
        found = fixed.goal.unlisted_answers(point.values, point.is_symmetric, request.alike(fixed))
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
        return maximin_of(found, request.feasible, is_possible(found, request.feasible))


def solve(costing: Costing, request: Request) -> Solution:
    """The time and the weights are differentiable."""
    entries = Entries.of(costing, request)
    _, index, bracket, speed, speed_limit = one_at_a_time(_search)(entries, request)
    maximin = entries.maximin(index, request)
    value, weights = differentiable(maximin.problem, bracket, request.method)
    time, weights = maximin.outcome(value, weights, request.feasible)
    # Bounds that cross show that one is false, as where a local search missed a minimum.
    gap = jnp.where(speed == speed_limit, 0, abs(1 - (speed / speed_limit) ** 2))
    found = Solution(time, weights, entries.listed.answer(index), gap)
    return vouched(found, costing, request, closest_points, by_trades=True)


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
    covered = request.answer is not None or goal.finds_furthest(
        point.values, by_trades=by_trades, alike=request.alike(costing)
    )
    if goal.overstates:
        costs, wrong = closest_points(costing, fixed)
        # Pieces that do not bind could be left out with no change to the time.
        exact = (wrong | ~(costs <= _BINDING * costs.min())).all()
        covered &= exact | goal.has_one_answer | (fixed.time == 0)
    return found._replace(gap=jnp.where(covered, found.gap, 1))


def closest_points(costing: Costing, found: Solution) -> tuple[Array, Array]:
    costs, _, moves = costing.against(found.answer).project(found.weights)
    points = jax.vmap(costing.point.moved)(moves)
    return costs, jax.vmap(costing.is_wrong_past, (None, 0))(found.answer, points)


def is_possible(alternatives: Alternatives, feasible: Feasible) -> Any:
    """Whether allowed weights can confirm the answer. If any can, so can the centre."""
    if feasible.is_even:
        return True
    fixed, centre = jax.lax.stop_gradient(
        (alternatives, feasible.centre(alternatives.pieces.margins.dtype))
    )
    return jax.lax.cond(centre.all(), lambda: True, lambda: fixed.closest(centre)[0] != 0)


def maximin_of(alternatives: Alternatives, feasible: Feasible, possible: Any = True) -> Maximin:
    hopeless, certain = alternatives.pieces.reached.any(), ~alternatives.pieces.counted.any()
    hopeless |= ~jnp.asarray(possible)
    problem, unit = feasible.over(*alternatives.functions())
    return Maximin(unless_settled(hopeless | certain, problem), unit, hopeless, certain)


def _search(entries: Entries, request: Request) -> _Progress:
    aim, start, costing = request.aim, request.start, entries.costing
    count = costing.num_functions + request.feasible.num_rows
    nothing = Bracket.unknown(costing.point.num_arms, count, aim.dtype)
    start = nothing.weights if start is None else spending_shares(start, request.feasible.costs)

    def try_next(progress: _Progress) -> _Progress:
        answer = progress.waiting.argmax().astype(jnp.int32)
        maximin = entries.maximin(answer, request)
        # An answer must win by more than the error of the solve, so that ties go to the first.
        to_beat = jnp.maximum(progress.speed, 0) * (1 + aim / 2)
        bracket, (speed, speed_limit) = maximin.bracketed(
            costing.point, start, aim, to_beat, method=request.method, polish=request.polish
        )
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
