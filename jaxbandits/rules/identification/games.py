"""LinGame and DKM: exact best-answer identification as a game, with one learner for each answer."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Best
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.fit import Fit
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.parts.game import Game
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


@pytree
class LinGame(SamplingRule):
    """After one pull of each arm, C-tracks the weights of the greedy answer's AdaHedge.

    With λ that answer's closest alternative for exact identification, the learner's gains are
    min((|<θ̂ − λ, a>| + √(2 ln t) |a|)² / 2, ln t), where |a| is under V⁻¹. Only stopping knows ε.

    Degenne, Ménard, Shang and Valko, "Gamification of pure exploration for linear bandits", 2020.

    Example:
        runs = jb.identify(key, jb.LinGame(), bandit, jb.Best(0.05), delta=0.01, runs=1000)
    """

    problems = (LinearProblem,)
    goals = (Best,)
    needs_goal = True

    def start(self, state: State) -> Game:
        game = Game.start(state)
        return game._replace(learner=jax.vmap(lambda _: game.learner)(state.frame.answers))

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        (learners, tracker), fit = state.memory, state.fit()
        greedy, log_time = fit.values.argmax(), jnp.log(state.round)
        game = Game(jax.tree.map(lambda leaf: leaf[greedy], learners), tracker)
        exact: Any = state.replace(goal=Best()).costing()[0]
        distances = abs(dot(fit.frame.arms, exact.closest_move(greedy, game.learner.weights)))
        optimism = jnp.sqrt(2 * log_time * self._variances(state, fit))
        gains = jnp.minimum((distances + optimism) ** 2 / 2, log_time)
        learner, tracker = game.play(state, game.learner.weights, gains)
        learners = jax.tree.map(lambda leaf, row: leaf.at[greedy].set(row), learners, learner)
        return tracker.next_arm(key), state.replace(memory=Game(learners, tracker))

    def observe(self, state: State, arm: Array, reward: Array) -> Game:
        return state.memory.pulled(arm)

    def _variances(self, state: State, fit: Fit) -> Array:
        return fit.arm_variances()


@pytree
class DKM(LinGame):
    """`LinGame` with 1/√N_a in place of |a|, so that its optimism ignores the linear structure.

    Degenne, Koolen and Ménard, "Non-asymptotic pure exploration by solving games", NeurIPS 2019.
    """

    def _variances(self, state: State, fit: Fit) -> Array:
        return 1 / jnp.maximum(state.counts, 1)
