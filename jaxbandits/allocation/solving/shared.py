"""One set of weights for a stack: a maximin problem for each way to fix the instances' answers.

It starts from each instance's own furthest answer, and alternates between solving and giving each
instance the answer that suits the weights. If the ways are few it then tries them all, and drops
each once its certificate shows that it cannot win.
"""

import dataclasses
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.arguments import each_instance, over_stack
from jaxbandits.allocation.constraints import Feasible
from jaxbandits.allocation.solving.search import Entries, Maximin, Request, is_possible, maximin_of
from jaxbandits.goals import Goal
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.lanes import one_at_a_time
from jaxbandits.numerics.maximin.derivatives import differentiable, unless_settled
from jaxbandits.numerics.maximin.functions import Bracket, Concave, Expansion
from jaxbandits.numerics.tracing.pytrees import choose, pytree, static, unstack

MOST_WAYS = 64
_MOST_ROUNDS = 4 * MOST_WAYS


@pytree
class _Stacked:
    """The functions of all instances, one instance after another."""

    functions: Any
    scales: Array
    counted: Array

    def only(self, kept: Array) -> "_Stacked":
        """The instances with these indices."""
        functions, scales = unstack((self.functions, self.scales), kept)
        counted = self.counted.reshape(len(self.scales), -1)[kept].ravel()
        return _Stacked(functions, scales, counted)

    def expand(self, weights: Array) -> Expansion:
        def own(functions: Concave, scale: Array) -> tuple[Array, Array]:
            local = functions.expand(weights)
            return scale * local.values, scale * local.slopes

        def curvature(mixture: Array) -> Array:
            stack = self.functions, mixture.reshape(len(self.scales), -1) * self.scales[:, None]
            return over_stack(
                lambda functions, part: functions.expand(weights).curvature(part),
                stack,
                factors=True,
            ).sum(0)

        values, slopes = over_stack(own, (self.functions, self.scales), factors=True)
        return Expansion(values.ravel(), slopes.reshape(-1, len(weights)), curvature)


class Shared(NamedTuple):
    time: Array
    weights: Array
    answers: Array
    gap: Array  # for these answers
    tried_all: Array
    gap_of_all: Array  # for all the ways that were tried


class _Progress(NamedTuple):
    answers: Array
    bracket: Bracket
    speeds: Array  # (2,): those answers' bounds on 1/√time
    speed_limit: Array  # no way tried can exceed it
    waiting: Array  # the answers to try next
    way: Array  # how many of the numbered ways have been proposed
    suits: Array  # whether the waiting answers are those that suit the weights
    idle: Array  # rounds since the last gain
    rounds: Array


@pytree
class Sharing:
    stack: BaseBandit
    goal: Goal
    request: Request
    mean: bool = static()

    def maximin(self, answers: Array) -> Maximin:
        feasible = self.request.feasible

        def own(bandit: BaseBandit, answer: Array) -> Any:
            found = bandit.costing(self.goal).against(answer)
            alone = maximin_of(found, Feasible(feasible.size), is_possible(found, feasible))
            return alone.problem.functions, alone.problem.counted, *alone[1:]

        functions, counted, units, hopeless, certain = each_instance(own, self.stack, answers)
        settled = hopeless | certain
        unit = jax.lax.stop_gradient(jnp.where(settled & ~settled.all(), jnp.inf, units).min())
        scales = (jnp.where(settled, unit, units) / unit) ** 2
        counted = (counted & ~certain[:, None]).ravel()
        stacked = _Stacked(functions, scales, counted)
        problem, unit = feasible.over(cast(Concave, stacked), unit)
        shares = (~certain).astype(unit.dtype) / len(certain) if self.mean else None
        problem = dataclasses.replace(problem, shares=shares, instances=len(certain))
        hopeless, certain = hopeless.any(), certain.all()
        return Maximin(unless_settled(hopeless | certain, problem), unit, hopeless, certain)

    def choices(self) -> tuple[Array, Array, Array]:
        """Each instance's candidates, which of them are correct, and whether there are no more."""

        def own(bandit: BaseBandit) -> tuple[Array, Array, Array]:
            entries = Entries.of(costing := bandit.costing(self.goal), self.request)
            worth, end = entries.listed.priorities > -jnp.inf, entries.first_bound
            listed = self.goal.finds_furthest(costing.point.values, by_trades=True, alike=False)
            return entries.listed.answers[:end], worth[:end], listed & ~worth[end:].any()

        return each_instance(own, self.stack)

    def suited(self, weights: Array) -> Array:
        pulls = self.request.feasible.pull_shares(weights)
        return each_instance(lambda x: x.costing(self.goal).furthest_under(pulls)[0], self.stack)


def solve(sharing: Sharing, furthest: Array) -> Shared:
    """The time and the weights are differentiable."""
    progress, tried_all = one_at_a_time(_search)(sharing, furthest)
    maximin, feasible = sharing.maximin(progress.answers), sharing.request.feasible
    time, weights = maximin.outcome(*differentiable(maximin.problem, progress.bracket), feasible)
    speed, limits = progress.speeds[0], jnp.stack([progress.speeds[1], progress.speed_limit])
    gap, gap_of_all = jnp.where(speed == limits, 0, abs(1 - (speed / limits) ** 2))
    return Shared(time, weights, progress.answers, gap, tried_all, gap_of_all)


def _search(sharing: Sharing, furthest: Array) -> tuple[_Progress, Array]:
    aim, size = sharing.request.aim, sharing.request.feasible.size
    point = unstack(sharing.stack, 0).costing(sharing.goal).point
    candidates, worth, complete = sharing.choices()
    counts = worth.sum(1, dtype=jnp.int32).clip(1)
    products = jnp.cumprod(counts.astype(aim.dtype)).clip(max=MOST_WAYS + 1).astype(jnp.int32)
    few = products[-1] <= MOST_WAYS
    ways = jnp.where(few & (products[-1] > 1), products[-1], 0)

    def numbered(way: Array) -> Array:
        digits = way // (products // counts).clip(1) % counts
        places = (worth.cumsum(1) > digits[:, None]).argmax(1)
        return candidates[jnp.arange(len(places)), places].astype(furthest.dtype)

    def try_next(at: _Progress) -> _Progress:
        maximin = sharing.maximin(at.waiting)
        # Answers that suit the weights cannot be worse. Others must win by more than the error.
        to_beat = jnp.maximum(at.speeds[0], 0) * (1 + aim / 2)
        bracket, speeds = maximin.bracketed(point, nothing.weights, aim, to_beat * ~at.suits)
        gains = speeds[0] > to_beat
        wins = gains | (at.suits & (speeds[0] >= at.speeds[0] * (1 - aim)))
        best: Any = choose(wins, (at.waiting, bracket, speeds), at[:3])
        idle = jnp.where(gains, 0, at.idle + 1)
        suited = jax.lax.cond(
            wins & (idle < 3) & (speeds[0] > 0),
            lambda: sharing.suited(bracket.weights).astype(furthest.dtype),
            lambda: best[0],
        )
        suits, limit = (suited != best[0]).any(), jnp.maximum(at.speed_limit, speeds[1])
        waiting = jnp.where(suits, suited, numbered(at.way))
        return _Progress._make((*best, limit, waiting, at.way + ~suits, suits, idle, at.rounds + 1))

    count = jax.eval_shape(lambda: sharing.maximin(furthest).problem.counted).size
    nothing, zero = Bracket.unknown(size, count, aim.dtype), jnp.int32(0)
    none = jnp.full(2, -1, aim.dtype)
    first = _Progress(furthest, nothing, none, 0 * aim, furthest, zero, jnp.array(True), zero, zero)
    last = jax.lax.while_loop(
        lambda at: (at.way <= ways) & (at.rounds < _MOST_ROUNDS), try_next, first
    )
    return last, few & complete.all() & (last.way > ways)
