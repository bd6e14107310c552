"""Track-and-Stop: follow the allocation that would be optimal if the estimate were the truth."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.constraints import Feasible
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.allocation.solving.running_pairs import RunningPairAllocation
from jaxbandits.goals import Goal
from jaxbandits.models.costs import pull_shares
from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid, require_choice
from jaxbandits.numerics.tracing.pytrees import pytree, static
from jaxbandits.rules.parts.tracking import (
    Constrained,
    Tracker,
    behind,
    force_exploration,
    has_tried_all,
    next_allowed,
)
from jaxbandits.rules.rule import transition
from jaxbandits.rules.state import State


class _Memory(NamedTuple):
    running: Any  # of the empirical best's allocation, unless the state follows the furthest's
    tracker: Tracker | None
    feasible: Feasible | None


@pytree
class TrackAndStop(Constrained):
    """Tracks the optimal allocation w of the estimate, with forced exploration.

    It pulls the least-pulled arm while some N_a ≤ max(0, √t − K/2). The allocation is that of the
    furthest answer, or of the empirical best for `Best` and `TopM` on independent arms. Every
    round takes a solver step from the last round's allocation, and none solves from scratch.

    Garivier and Kaufmann, "Optimal best arm identification with fixed confidence", COLT 2016.

    For m > 1 those steps come within 1% of the optimal time. With ε > 0 and unequal variances or m
    > 1, the empirical best may not be the furthest answer.

    Under constraints w is the constrained optimum, and it C-tracks (1 − q) w + q w₀, with
    q = 1/(2√t) and w₀ well inside them. So the pulls keep to them at all times, but for a few.

    Attributes:
        tracking: "D" pulls the arm furthest behind t w, and "C" behind the sum of all past w.
        floor, cap, within: Constraints on the shares of pulls, as for `optimal_allocation`.

    Example:
        runs = jb.identify(key, jb.TrackAndStop(), bandit, jb.Best(), delta=0.1, runs=1000)
    """

    tracking: str = static(default="D")

    needs_goal = needs_costs = True

    def follows_furthest(self, problem: BaseProblem, goal: Goal) -> bool:
        return not (self.is_constrained or _follows_leaders(problem, goal))

    def check(self, problem: Any, goal: Goal) -> Valid:
        require_choice("tracking", self.tracking, ("C", "D"))
        return super().check(problem, goal)

    def start(self, state: State) -> _Memory:
        feasible = self.feasible(state.problem)[0] if self.is_constrained else None
        sums_weights = self.tracking == "C" or self.is_constrained
        tracker = Tracker.start(state.num_arms, state.dtype) if sums_weights else None
        running: Any
        if self.follows_furthest(state.problem, state.goal):
            running = None
        elif self.is_constrained or state.problem.costs is not None:
            running = RunningAllocation.start(state.costing()[0], feasible=feasible)
        else:
            running = RunningPairAllocation.start(state.num_arms, state.goal.size, state.dtype)
        return _Memory(running, tracker, feasible)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        (_, tracker, feasible), (weights, running) = state.memory, _optimal_weights(state, key)
        if feasible is None:
            weights = jnp.where((state.pulls > 0).all(), weights, 1 / state.num_arms)
            tracker = tracker and tracker.add(weights)
            owed = tracker.owed if tracker else behind(state, weights)
            arm = random.argmax(force_exploration(state, owed), key)
        else:
            centre = feasible.centre(state.dtype)
            explored = jnp.where(has_tried_all(state, centre), 0.5 / jnp.sqrt(state.round), 1)
            tracker = tracker.add((1 - explored) * weights + explored * centre)
            arm = next_allowed(tracker, centre, key)
        return arm, state.replace(memory=_Memory(running, tracker, feasible))

    def observe(self, state: State, arm: Array, reward: Array) -> _Memory:
        tracker = state.memory.tracker
        return state.memory._replace(tracker=tracker and tracker.pulled(arm))


def _optimal_weights(state: State, key: Array) -> tuple[Array, Any]:
    """As shares of pulls, and the running allocation after this round's step."""
    (running, _, feasible), family, costs = state.memory, state.problem.family, state.problem.costs
    if running is None:
        return pull_shares(state.furthest.weights, costs), None
    costing: Any = state.costing()[0]
    leaders = costing.greedy(state, key) if _follows_leaders(state.problem, state.goal) else None
    if feasible is None and costs is None:
        # Until every arm has a mean, all are held to be tied.
        means = jnp.where((state.pulls > 0).all(), state.means, family.typical(0.5))
        return running.advance(family, means, state.goal.epsilon, costing.inside(leaders))
    listed = costing.candidates() if leaders is None else costing.listed(leaders[None])
    running = running.advance(costing, listed, costs, feasible=feasible)
    if feasible is None:
        return pull_shares(running.weights, costs), running
    return running.pull_shares(feasible.at(costs)), running


def _follows_leaders(problem: BaseProblem, goal: Goal) -> bool:
    return problem.costing(goal) is ArmSwaps
