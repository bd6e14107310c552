"""Every step for any goal on any model, from the goal's pieces and the model's costs."""

import dataclasses
import functools
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.solving import search
from jaxbandits.allocation.solving.answers import CandidateAnswers
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.allocation.solving.search import Request, Solution
from jaxbandits.goals.conformance import trace_goal
from jaxbandits.models.alternatives import ModelAt
from jaxbandits.models.costs import pull_shares
from jaxbandits.models.statistics import Statistics
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import pytree

# A piece counts as binding up to this many times the least cost.
_BINDING = 1.05
_JUST_PAST = 1.001


@pytree
class General:
    """All is unchecked and for one instance. In a run, it also keeps what its steps remember."""

    furthest: RunningAllocation | None = None

    # The answers that the GLR rule can test, the default first.
    recommendations: ClassVar[tuple[str, ...]] = ("instant_furthest", "greedy", "furthest")
    # Whether each piece is a swap of two independent arms.
    swaps_arms: ClassVar[bool] = False
    # Whether each piece moves the one arm of its own index.
    moves_one_arm: ClassVar[bool] = False
    # Whether it seeks the highest values on a model of one parameter, as the special rules need.
    is_classic: ClassVar[bool] = False

    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return True

    def contest(self, point: ModelAt, goal: Any, answer: Array | None = None) -> CandidateAnswers:
        return CandidateAnswers.of(point, goal, answer)

    def union(self, problem: Any, goal: Any) -> tuple[int, int]:
        """Every error is a large deviation in one of so many sets, of so many arms each."""
        if goal is None or not problem.has_independent_arms:
            return 1, problem.num_arms
        return goal.error_sets(problem.num_arms)

    def closest_margins(self, bandit: Any, goal: Any) -> tuple[Any, Any, Any]:
        """The natural answer's margins, the sizes rounded in each, and their noise in one pull.

        Unlike the other steps it takes stacks, and an override keeps concrete input on the host.
        """
        return _closest_margins(bandit, goal)

    # Allocations.

    def shares_cores(self, problem: Any) -> bool:
        """Whether threads may `solve` side by side. Batches of LAPACK in each could hang them."""
        return self.swaps_arms

    def solve(self, bandit: Any, goal: Any, request: Request) -> Solution:
        return search.solve(self.contest(bandit.point(goal), goal, request.answer), request)

    def vouches(self, bandit: Any, goal: Any, request: Request, found: Solution) -> Any:
        """Whether the solver's certificate covers all correct answers, and no more than errors."""
        point = bandit.point(goal)
        alike = point.arms_are_alike & (request.costs is None)
        covered = request.answer is not None or goal.finds_furthest(
            point.values, by_trades=not self.swaps_arms, alike=alike
        )
        if not goal.overstates:
            return covered
        costs, wrong = self.closest_points(bandit, goal, found)
        # Pieces that do not bind could be left out with no change to the time.
        exact = (wrong | ~(costs <= _BINDING * costs.min())).all()
        return covered & (exact | (goal.epsilon == 0) | (found.time == 0))

    def closest_points(self, bandit: Any, goal: Any, found: Solution) -> tuple[Array, Array]:
        """Each piece's cost, and whether the answer is wrong just past its closest point."""
        point = bandit.point(goal)
        costs, _, moves = point.alternatives(goal, found.answer).project(found.weights)
        values = jax.vmap(point.values_after)(_JUST_PAST * moves)
        return costs, ~jax.vmap(goal.is_correct, (0, None))(values, found.answer)

    def closest(self, bandit: Any, goal: Any, answer: Array, weights: Array) -> tuple[Array, Array]:
        """The parameter of the closest alternative, and its divergence; NaN and inf for none."""
        contest = self.contest(point := bandit.point(goal), goal, answer)
        divergence, move = contest.against(contest.answer()).closest(weights)
        return jnp.where(jnp.isinf(divergence), jnp.nan, point.moved(move)), divergence

    def furthest_answer(self, bandit: Any, goal: Any, weights: Array) -> Array:
        """The correct answer whose closest alternative is furthest under these weights."""
        return self.contest(bandit.point(goal), goal).furthest_under(weights)[0]

    # Runs. An answer may have a form of its own in them.

    def start(self, state: Statistics, *, furthest: bool) -> Self:
        if not furthest:
            return self
        count = self.contest(state.point()[0], state.goal).num_functions
        return type(self)(RunningAllocation.start(state.num_arms, count, state.dtype))

    def after_pull(self, state: Statistics, arm: Array) -> Self:
        if self.furthest is None:
            return self
        contest = self.contest(state.point()[0], state.goal)
        return dataclasses.replace(
            self, furthest=self.furthest.advance(contest, state.problem.costs)
        )

    def gains_by_running_fit(self, state: Statistics) -> bool:
        """Whether `glr` is quicker with rank-one updates than with a factorisation at each step."""
        return False

    def glr(self, state: Statistics, recommend: str, key: Array, ridge: Any) -> tuple[Array, Array]:
        """The recommended answer and its evidence: the cost of its cheapest piece so far."""
        point, weights = state.point(ridge)
        contest = self.contest(point, state.goal)
        if recommend == "instant_furthest":
            answer, costs = contest.furthest_under(weights)
        else:
            index = self.furthest.answer if recommend == "furthest" else None  # type: ignore[union-attr]
            costs = contest.costs(answer := contest.answer(index), weights)
        return answer, jnp.where(jnp.isnan(state.totals).any(), jnp.nan, costs.min())

    def piece_evidence(self, state: Statistics, answer: Array, ridge: Any) -> Array:
        """Each piece's cost so far."""
        point, weights = state.point(ridge)
        return self.contest(point, state.goal, answer).costs(answer, weights)

    def closest_moves(self, state: Statistics, answer: Array) -> tuple[Array, Array]:
        """Each piece's cost so far, and the move to its closest point."""
        contest = self.contest(state.point()[0], state.goal, answer)
        return contest.against(answer).project(state.counts)[::2]

    def start_following(self, state: Statistics) -> Any:
        """What `optimal_weights` hands from one round to the next."""
        return None

    def optimal_weights(self, state: Statistics, memory: Any, key: Array) -> tuple[Array, Any]:
        """Nearly the optimal allocation of the estimate, if the run began with `furthest`."""
        return pull_shares(self.furthest.weights, state.problem.costs), memory  # type: ignore[union-attr]

    def blank_answer(self, state: Statistics) -> Array:
        form = jax.eval_shape(state.goal.answer, jnp.zeros(state.problem.num_values, state.dtype))
        return jnp.zeros(form.shape, bool if form.dtype == bool else jnp.int32)

    def public_answer(self, goal: Any, answer: Array) -> Array:
        return answer

    def accepted_answer(self, state: Statistics, answer: Array) -> tuple[Array, Any]:
        """The answer of a user's rule in the form of a run, and whether it exists."""
        blank = self.blank_answer(state)
        if answer.shape != blank.shape:
            raise ValueError(
                f"the rule must give an answer of shape {blank.shape}, got shape {answer.shape}"
            )
        kept = answer.astype(blank.dtype)
        return kept, (kept == answer).all() & state.goal.exists(kept, state.problem.num_values)


def trace_users_code(bandit: Any, goal: Any, *_: Any) -> Any:
    """Calls whatever may be a user's code."""
    family, means = bandit.problem.family, jnp.asarray(bandit.means)
    found: Any = trace_goal(
        goal, jnp.asarray(bandit.values).reshape(-1, bandit.problem.num_values)[0]
    )
    found += (bandit.trace_model(),)
    if holds_users_code(family):
        found += (
            family.divergence(means, means + 1),
            family.variance(means),
            family.lowest,
            family.highest,
        )
    return found


@functools.partial(Program, trace_users_code=trace_users_code)
def _closest_margins(bandit: Any, goal: Any) -> tuple[Array, Array, Array]:
    def closest_margins(bandit: Any) -> tuple[Array, Array, Array]:
        rows, margins, _ = goal.pieces(bandit.values, jnp.asarray(goal.answer(bandit.values)))
        # A piece is as far away as its widest margin.
        widest = margins.argmax(1, keepdims=True)
        rows = jnp.take_along_axis(rows, widest[..., None], 1)[:, 0]
        return margins.max(1), *bandit.noise_along(rows)

    return (jax.vmap(closest_margins) if bandit.batch_shape else closest_margins)(bandit)
