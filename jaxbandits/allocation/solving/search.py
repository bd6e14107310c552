"""The furthest answer and its allocation: a maximin problem for each correct answer.

Answers are tried in their contest's order. One is dropped as soon as its certificate shows
that it cannot beat the best so far, which is usually long before it is solved.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.solving.answers import CandidateAnswers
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


def solve(contest: CandidateAnswers, request: Request) -> Solution:
    """The time and the weights are differentiable. If the time is 0 or infinite, they are even."""
    _, answer, bracket, speed, speed_limit = one_at_a_time(_search)(contest, request)
    maximin = maximin_of(contest, answer, request.floor, request.costs)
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
    return Solution(time, weights, contest.answer(answer), gap)


def maximin_of(contest: CandidateAnswers, answer: Array, floor: Any, costs: Any) -> Maximin:
    """With `costs`, its weights are shares of spending."""
    alternatives = contest.entry(answer)
    hopeless, certain = alternatives.pieces.reached.any(), ~alternatives.pieces.counted.any()
    functions, unit = alternatives.functions()
    if floor is not None:
        functions = Floored.evenly(functions, floor, contest.point.num_arms)
    if costs is not None:
        # Raising one weight raises every floor, and pays for those too.
        prices = costs if floor is None else floor * costs.sum() + (1 - len(costs) * floor) * costs
        scale = jax.lax.stop_gradient(prices.mean())
        functions, unit = Priced(functions, prices / scale), unit / jnp.sqrt(scale)
    return Maximin(unless_settled(hopeless | certain, functions), unit, hopeless, certain)


def _search(contest: CandidateAnswers, request: Request) -> _Progress:
    aim, floor, start = request.aim, request.floor, request.start
    nothing = Bracket.unknown(contest.point.num_arms, contest.num_functions, aim.dtype)
    start = nothing.weights if start is None else spending_shares(start, request.costs)

    def try_next(progress: _Progress) -> _Progress:
        answer = progress.waiting.argmax().astype(jnp.int32)
        functions, unit, hopeless, certain = maximin_of(contest, answer, floor, request.costs)
        # An answer must win by more than the error of the solve, so that ties go to the first.
        to_beat = jnp.maximum(progress.speed, 0) * (1 + aim / 2)
        cutoff = jnp.where(hopeless | certain, jnp.inf, (to_beat / unit) ** 2)
        bracket = maximize(
            functions, start, aim, cutoff, method=request.method, polish=request.polish
        )
        bracket = contest.point.tightened(functions, bracket, aim, cutoff)
        speeds = unit * jnp.sqrt(jnp.stack([bracket.lower, bracket.upper]))
        speed, speed_limit = jnp.select([hopeless, certain], [0, jnp.inf], speeds)
        kept = progress.answer, progress.bracket, progress.speed
        wins = ((speed > to_beat) & ~contest.only_bounds(answer)) | (progress.speed < 0)
        return _Progress(
            progress.waiting.at[answer].set(-jnp.inf),
            *choose(wins, (answer, bracket, speed), kept),
            speed_limit=jnp.maximum(progress.speed_limit, speed_limit),
        )

    zero = jnp.zeros_like(aim)
    first = _Progress(contest.priorities(), jnp.int32(0), nothing, zero - 1, zero)
    return jax.lax.while_loop(lambda p: (p.waiting > -jnp.inf).any(), try_next, first)
