"""XY-Static and XY-Adaptive, which measure the differences between answers evenly.

Soare, Lazaric and Munos, "Best-arm identification in linear bandits", NeurIPS 2014. Below, ρ is
the largest |z − x|² under V⁻¹ over pairs of answers.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Best, Goal
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.fit import Fit
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.checks import Valid, require_room
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.parts.survivors import Survivors, differences, pair_norms
from jaxbandits.rules.rule import Assessment, SamplingRule, transition
from jaxbandits.rules.state import State


def _most_useful_arm(state: State, fit: Fit, compared: Array, key: Array) -> Array:
    """The arm whose next pull leaves the least ρ over the pairs in `compared`, (Z, Z)."""
    first, second = jnp.triu_indices(len(compared), 1)
    if not len(first):
        return random.argmax(-state.pulls, key)
    directions = state.frame.answers[first] - state.frame.answers[second]
    after = fit.squared_norms(directions)[:, None] - fit.reductions(directions, state.frame.arms)
    largest = jnp.where(compared[first, second][:, None], after, 0).max(0)
    return random.argmax(jnp.where(state.pulls == 0, jnp.inf, -largest), key)


@pytree
class XYStatic(SamplingRule):
    """After one pull of each arm, pulls the arm that most lowers ρ. It ignores the rewards.

    Example:
        runs = jb.identify(key, jb.XYStatic(), bandit, jb.Best(0.05), delta=0.01, runs=1000)
    """

    problems = (LinearProblem,)
    goals = (Best,)
    needs_goal = True

    def check(self, problem: Any, goal: Goal) -> Valid:
        """For one run. Whether a whole tile fits is seen as it is traced."""
        arms, (answers, size) = problem.num_arms, problem.answers.shape[-2:]
        what, count = f"{self.name} on {arms:,} arms and {answers:,} answers", math.comb(answers, 2)
        require_room(what, count * (arms + size), problem.arms.dtype, "Use fewer arms or answers")
        return True

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        return _most_useful_arm(state, state.fit(), state.frame.rivals, key), state


class _Phase(NamedTuple):
    survivors: Survivors
    start: Array  # the time at which it began
    ratio: Array  # ρ/n as the last phase ended


@pytree
class XYAdaptive(XYStatic):
    """`XYStatic` over the answers still active, in phases.

    With n the pulls in a phase, it ends when ρ/n has fallen tenfold, from 1/(d(d + 1) + 1) at
    first. Each answer that another beats by √(2β) |z − x| is then dropped. Unlike the paper's,
    the estimate keeps the data of earlier phases.

    With `stopping="elimination"` it stops at the end of a phase, when the best active answer is
    within ε of all the others with that confidence. Under the GLR rule it then reactivates every
    answer, and goes on.

    Example:
        runs = jb.identify(key, jb.XYAdaptive(), bandit, jb.Best(0.05), delta=0.01, runs=1000)
    """

    uses_threshold = True
    stopping_rules = ("glr", "elimination")

    def start(self, state: State) -> _Phase:
        size = state.frame.arms.shape[1]
        ratio = jnp.asarray(1 / (size * (size + 1) + 1), state.dtype)
        return _Phase(Survivors.start(state), state.time, ratio)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        compared = state.memory.survivors.pairs(state)
        return _most_useful_arm(state, state.fit(state.penalty), compared, key), state

    def observe(self, state: State, arm: Array, reward: Array) -> _Phase:
        phase, fit = state.memory, state.fit(state.penalty)
        norms = pair_norms(fit, differences(state))
        spread = (
            jnp.where(phase.survivors.pairs(state), norms, 0).max() / state.problem.noise_unit**2
        )
        ratio = spread / (state.time - phase.start).astype(state.dtype)

        def next_phase() -> _Phase:
            return _Phase(phase.survivors.sifted(state, fit, state.level()), state.time, ratio)

        ends = (ratio <= phase.ratio / 10) & (state.pulls > 0).all()
        return jax.lax.cond(ends, next_phase, lambda: phase)

    def assess(self, state: State, key: Array) -> Assessment:
        return state.memory.survivors.verdict
