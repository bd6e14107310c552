"""Goals whose answer is a mask. Under given weights, each flag is best chosen on its own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation import search
from jaxbandits.allocation.contest import Contest
from jaxbandits.allocation.paths.general import General
from jaxbandits.allocation.search import Request, Solution
from jaxbandits.goals import AboveLevel
from jaxbandits.goals.built_in import Mask
from jaxbandits.models.arm_alternatives import ArmPoint
from jaxbandits.numerics.pytrees import pytree


@pytree
class MaskContest(Contest):
    def furthest_under(self, weights: Array, natural: tuple[Array, Array]) -> tuple[Array, Array]:
        answer, costs = natural
        others = self.costs(~answer, weights)
        own, other = (x.reshape(len(answer), -1).min(1) for x in (costs, others))
        turned = other > own
        return answer ^ turned, jnp.where(
            jnp.repeat(turned, len(costs) // len(answer)), others, costs
        )


@pytree
class Masks(General):
    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return isinstance(goal, Mask)

    def contest(self, point: Any, goal: Any, answer: Array | None = None) -> Contest:
        return MaskContest.of(point, goal, answer)


@pytree
class LevelContest(MaskContest):
    point: ArmPoint
    goal: AboveLevel

    def _divergences(self, answer: Array) -> Array:
        """Of each arm, from its mean to where its flag is wrong."""
        (family, means), goal = self.point.family.cast(self.point.values), self.goal
        bars = jnp.where(answer, goal.level - goal.epsilon, goal.level + goal.epsilon)
        reachable = jnp.where(answer, bars > family.lowest, bars < family.highest)
        divergences = jnp.where(
            goal.margins(means, answer) > 0, family.kl(means, family.inside(bars)), 0
        )
        return jnp.where(reachable, divergences, jnp.inf)

    def costs(self, answer: Array, weights: Array) -> Array:
        divergences = self._divergences(answer)
        return jnp.where(jnp.isinf(divergences), jnp.inf, weights * divergences)

    def costs_and_slopes(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        return self.costs(answer, weights), jnp.diag(self._divergences(answer))


@pytree
class Levels(Masks):
    """`AboveLevel` on independent arms, where a pull takes time linear in K."""

    moves_one_arm = True

    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return isinstance(goal, AboveLevel) and problem.has_independent_arms

    def contest(self, point: Any, goal: Any, answer: Array | None = None) -> Contest:
        return LevelContest.of(point, goal, answer)

    def solve(self, bandit: Any, goal: Any, request: Request) -> Solution:
        """The answer that is furthest under some weights is so under all."""
        point, answer = bandit.point(goal), request.answer
        if answer is None:
            fixed = self.contest(*jax.lax.stop_gradient((point, goal)))
            answer, _ = fixed.suited(jnp.ones_like(point.values))
        alone = dataclasses.replace(request, answer=answer)
        return search.solve(self.contest(point, goal, answer), alone)
