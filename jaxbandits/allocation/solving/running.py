"""The furthest answer and its allocation at an estimate, for rules that need them as they run.

It is for one run, and stays finite for any finite estimate. When no answer has a positive margin,
or the goal has no meaning at the estimate, it gives the greedy answer and even weights.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.constraints import Feasible
from jaxbandits.allocation.solving.search import maximin_of
from jaxbandits.models.costing import CandidateAnswers, Costing
from jaxbandits.models.costs import pull_shares
from jaxbandits.numerics.maximin.functions import Bracket
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import Numeric, choose, pytree

# Rounds that a challenger gets before the next correct answer has its turn.
_PATIENCE = 6
# The shares kept even, so that an arm or a rival can come back when the estimate moves.
_EVEN_WEIGHT, _EVEN_PRIOR = 1e-3, 3e-3


class _Runner(NamedTuple):
    """An answer and the current guess at its saddle point."""

    answer: Array
    weights: Array  # (K,)
    prior: Array  # over its pieces
    tolls: Any = None  # the multipliers of any limits


@pytree
class RunningAllocation:
    """An approximation of the furthest answer that follows a slowly moving estimate.

    Each round refines two answers by a few multiplicative updates: the leader, and a challenger
    that the other correct answers take turns to be. Its cost and memory do not depend on how many
    answers are correct. `answer` is the index of a correct one among the candidates, and `weights`
    are positive.
    """

    leader: _Runner
    challenger: _Runner
    rounds: Array  # that the challenger has had

    @property
    def answer(self) -> Array:
        return self.leader.answer

    @property
    def weights(self) -> Array:
        return self.leader.weights

    @classmethod
    def start(cls, costing: Costing, answer: Numeric = 0, feasible: Feasible | None = None) -> Self:
        sizes, dtype = (costing.point.num_arms, costing.num_functions), costing.point.values.dtype
        runner = _Runner(jnp.int32(answer), *(jnp.full(size, 1 / size, dtype) for size in sizes))
        if feasible is not None and feasible.num_rows:
            runner = runner._replace(tolls=jnp.zeros(feasible.num_rows, dtype))
        return cls(runner, runner._replace(answer=jnp.int32(0)), jnp.int32(_PATIENCE))

    def pull_shares(self, feasible: Feasible) -> Array:
        """Allowed ones. The weights themselves only come near to any limits."""
        free = pull_shares(self.weights, feasible.prices)
        if feasible.limits is not None:
            free = feasible.limits.repaired(free)
            free /= free.sum()
        return feasible.lift(free)

    def advance(
        self,
        costing: Costing,
        listed: CandidateAnswers,
        costs: Array | None = None,
        *,
        steps: int = 2,
        feasible: Feasible | None = None,
    ) -> Self:
        """Moves toward the solution, with `steps` updates of each of two answers.

        With `costs`, the weights are shares of spending. Under constraints, see `pull_shares`.
        """
        feasible = (feasible or Feasible(costing.point.num_arms)).at(costs)
        refine = functools.partial(_refine, costing, listed, feasible, steps)
        if len(listed.answers) == 1:
            return dataclasses.replace(self, leader=refine(self.leader)[0])
        even, prior = (jnp.full_like(x, 1 / len(x)) for x in self.leader[1:3])
        index, correct = jnp.arange(len(listed.answers), dtype=jnp.int32), listed.correct

        def is_correct(runner: _Runner) -> Array:
            return (correct & (index == runner.answer)).any()

        fresh = _Runner(listed.greedy, (self.weights + even) / 2, prior, self.leader.tolls)
        leader = choose(is_correct(self.leader), self.leader, fresh)
        turns = (index - self.challenger.answer - 1) % len(index)
        following = jnp.where(correct & (index != leader.answer), turns, len(index)).argmin()
        stays = is_correct(self.challenger) & (self.challenger.answer != leader.answer)
        stays &= (self.rounds < _PATIENCE) | (following == self.challenger.answer)
        challenger = choose(
            stays, self.challenger, fresh._replace(answer=following.astype(index.dtype))
        )

        leader, speed, _ = refine(leader)
        challenger, rival_speed, rival_limit = refine(challenger)
        overtakes = is_correct(challenger) & (rival_speed > speed)
        leader, challenger = choose(overtakes, (challenger, leader), (leader, challenger))
        leader = choose(costing.is_posed, leader, fresh._replace(weights=even))
        rounds = jnp.where(rival_limit < speed, _PATIENCE, jnp.where(stays, self.rounds + 1, 1))
        return type(self)(leader, challenger, jnp.minimum(rounds, _PATIENCE))


def _refine(
    costing: Costing, listed: CandidateAnswers, feasible: Feasible, steps: int, runner: _Runner
) -> tuple[_Runner, Array, Array]:
    """The runner after some updates, and bounds on its speed 1/√time from the last of them."""
    alternatives = costing.against(listed.answer(runner.answer))
    problem, unit, hopeless, certain = maximin_of(alternatives, feasible)
    functions, limits, counted = problem.functions, problem.limits, problem.functions.counted

    def update(_: int, carry: tuple[_Runner, Array]) -> tuple[_Runner, Array]:
        (answer, weights, prior, tolls), _bounds = carry
        local = functions.expand(weights)
        values = jnp.where(counted, local.values, jnp.inf)
        tightness = values.min() / values
        prior = prior * tightness + _EVEN_PRIOR / len(counted) * counted.astype(prior.dtype)
        prior /= prior.sum()
        # The weights answer a mixture some steps ahead of the prior, which damps oscillation.
        bracket = Bracket.at(functions, weights, prior * tightness**3, local)
        prices = dot(bracket.mixture, local.slopes)
        grown = weights * jnp.sqrt(prices)
        if limits is not None:
            # Linear in the prices, as the tolls are. Longer steps oscillate where a limit binds.
            prices /= dot(prices, weights)
            rates = weights / (2 + 2 * prices)
            grown, tolls = limits.stepped(weights, prices - 1, rates, tolls)
        kept: Any = _EVEN_WEIGHT / len(weights)
        if limits is not None:
            kept = jnp.where(
                limits.usable, _EVEN_WEIGHT * limits.centre, 4 * problem.traced(weights)
            )
        grown = (1 - _EVEN_WEIGHT) * grown / grown.sum() + kept
        return _Runner(answer, grown, prior, tolls), jnp.stack([bracket.lower, bracket.upper])

    refined, bounds = jax.lax.fori_loop(0, steps, update, (runner, jnp.zeros(2, unit.dtype)))
    usable = ~(hopeless | certain) & jnp.isfinite(refined.weights.sum())
    even = jnp.full_like(runner.weights, 1 / len(runner.weights))
    speed, limit = jnp.select([hopeless, certain], [0, jnp.inf], unit * jnp.sqrt(bounds))
    return choose(usable, refined, runner._replace(weights=even)), speed, limit
