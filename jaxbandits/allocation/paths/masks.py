"""Goals whose answer is a mask. Under given weights, each flag is best chosen on its own."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.paths.general import General
from jaxbandits.allocation.solving import search
from jaxbandits.allocation.solving.answers import CandidateAnswers
from jaxbandits.allocation.solving.search import Request, Solution
from jaxbandits.goals import AboveLevel
from jaxbandits.goals.built_in import Mask
from jaxbandits.models.alternatives import Alternatives
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import pytree, static


@pytree
class MaskCandidates(CandidateAnswers):
    def search_under(self, weights: Array, natural: tuple[Array, Array]) -> tuple[Array, Array]:
        answer, costs = natural
        others = self.costs(~answer, weights)
        own, other = (x.reshape(len(answer), -1).min(1) for x in (costs, others))
        turned = other > own
        return answer ^ turned, jnp.where(
            jnp.repeat(turned, len(costs) // len(answer)), others, costs
        )


@pytree
class _BoundedCandidates(MaskCandidates):
    """It also bounds the masks that are not candidates, so that a miss shows in the gap.

    Each of the last entries fixes the most doubtful flags, and ignores the other doubtful ones.
    """

    ignored: Array  # flags
    first_bound: int = static()

    @classmethod
    def around(cls, plain: Any, complete: Any) -> Self:
        point, goal = jax.lax.stop_gradient((plain.point, plain.goal))
        choices, varied = goal.choices(point.values)
        even = jnp.ones(point.num_arms, point.values.dtype)
        furthest, _ = MaskCandidates.of(point, goal).furthest_under(even)
        answers = jnp.concatenate([plain.answers, furthest[None], choices])
        ignored = goal.doubtful(point.values) & ~varied & ~jnp.asarray(complete)
        return cls(plain.point, plain.goal, answers, plain.first, ignored, len(plain.answers) + 1)

    def only_bounds(self, index: Array) -> Array:
        return index >= self.first_bound

    def entry(self, index: Array) -> Alternatives:
        found: Any = super().entry(index)
        counted = found.pieces.counted
        ignored = jnp.repeat(self.ignored, len(counted) // len(self.ignored))
        counted &= ~(ignored & self.only_bounds(index))
        return dataclasses.replace(found, pieces=found.pieces._replace(counted=counted))

    def priorities(self) -> Array:
        order = jnp.arange(len(self.answers))
        bounds = jnp.where(self.ignored.any() & self.correct(), -order, -jnp.inf)
        return jnp.where(self.only_bounds(order), bounds, super().priorities()).astype(
            self.point.values.dtype
        )


@pytree
class Masks(General):
    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return isinstance(goal, Mask)

    def contest(self, point: Any, goal: Any, answer: Array | None = None) -> CandidateAnswers:
        return MaskCandidates.of(point, goal, answer)

    def solve(self, bandit: Any, goal: Any, request: Request) -> Solution:
        contest = self.contest(point := bandit.point(goal), goal, request.answer)
        # Where the two ways to be wrong cost alike, the natural flag has the wider margin.
        plain = (goal.is_two_sided and point.is_symmetric) or goal.lists_all(len(point.values))
        if request.answer is None and not plain:
            # Against one control, arms that are alike are furthest when flagged by rank.
            contest = _BoundedCandidates.around(contest, goal.is_two_sided & point.arms_are_alike)
        return search.solve(contest, request)


@pytree
class LevelCandidates(MaskCandidates):
    point: ArmPoint
    goal: AboveLevel

    def divergences(self, answer: Array) -> Array:
        """Of each arm, from its mean to where its flag is wrong."""
        (family, means), goal = self.point.family.cast(self.point.values), self.goal
        bars, falls = self.bars(answer), answer ^ goal.lowest
        reachable = jnp.where(falls, bars > family.lowest, bars < family.highest)
        divergences = jnp.where(
            goal.margins(means, answer) > 0, family.kl(means, family.inside(bars)), 0
        )
        return jnp.where(reachable, divergences, jnp.inf)

    def bars(self, answer: Array) -> Array:
        goal = self.goal
        return jnp.where(answer ^ goal.lowest, goal.level - goal.epsilon, goal.level + goal.epsilon)

    def costs(self, answer: Array, weights: Array) -> Array:
        divergences = self.divergences(answer)
        return jnp.where(jnp.isinf(divergences), jnp.inf, weights * divergences)

    def costs_and_slopes(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        return self.costs(answer, weights), jnp.diag(self.divergences(answer))


@pytree
class Levels(Masks):
    """`AboveLevel` on independent arms, where all takes time about linear in K."""

    moves_one_arm = True

    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return isinstance(goal, AboveLevel) and problem.has_independent_arms

    def contest(self, point: Any, goal: Any, answer: Array | None = None) -> LevelCandidates:
        return LevelCandidates.of(point, goal, answer)

    def closest_margins(self, bandit: Any, goal: Any) -> tuple[Any, Any, Any]:
        margins = abs(bandit.values - goal.level) + goal.epsilon
        return margins, *_noise_of_each(bandit)

    def solve(self, bandit: Any, goal: Any, request: Request) -> Solution:
        """Each arm needs 1 / divergence pulls, so the furthest answer is so under all weights."""
        point, answer = bandit.point(goal), request.answer
        if answer is None:
            fixed = self.contest(*jax.lax.stop_gradient((point, goal)))
            answer, _ = fixed.furthest_under(jnp.ones_like(point.values))
        divergences = self.contest(point, goal, answer).divergences(answer)
        hopeless, certain = (divergences == 0).any(), jnp.isinf(divergences).all()
        pulls = 1 / jnp.where(hopeless | certain, 1, divergences)
        if request.floor is not None:
            # The least total at which the neediest k arms are served, and the rest have the floor.
            others = jnp.arange(len(pulls) - 1, -1, -1, dtype=pulls.dtype)
            totals = jnp.cumsum(jnp.sort(pulls)[::-1]) / (1 - request.floor * others)
            pulls = jnp.maximum(pulls, request.floor * totals.max())
        time = pulls.sum() if request.costs is None else (pulls * request.costs).sum()
        time = jnp.select([hopeless, certain], [jnp.inf, 0], time)
        return Solution(time, pulls / pulls.sum(), answer, jnp.zeros_like(time))

    def closest(self, bandit: Any, goal: Any, answer: Array, weights: Array) -> tuple[Array, Array]:
        contest = self.contest(point := bandit.point(goal), goal, answer)
        costs, wrong = contest.costs(answer, weights), contest.divergences(answer) == 0
        arm = jnp.where(wrong, -1, costs).argmin()
        means = jnp.where(
            (jnp.arange(len(costs)) == arm) & ~wrong, contest.bars(answer), point.values
        )
        return jnp.where(jnp.isinf(costs[arm]), jnp.nan, means), costs[arm]


@functools.partial(Program, small=True)
def _noise_of_each(bandit: Any) -> tuple[Array, Array]:
    """The size of what is rounded in each value, and the noise of one pull."""
    means = jnp.asarray(bandit.means)
    return abs(means), jnp.sqrt(bandit.family.variance(means))
