"""LεBAI: ε-best-answer identification in linear bandits, as a game against nature."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.costs import per_cost, pull_shares
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.fit import Fit
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.solvers.linalg import short_dot
from jaxbandits.numerics.tracing.checks import Valid, require_choice, require_number
from jaxbandits.numerics.tracing.pytrees import Numeric, option, pytree, static
from jaxbandits.rules.parts.game import Game
from jaxbandits.rules.rule import SamplingRule, transition
from jaxbandits.rules.state import State


@pytree
class LeBAI(SamplingRule):
    """LεBAI, which learns the optimal allocation online and tracks it.

    After one pull of each arm, round t mixes AdaHedge's weights v into w = 1/(tK) + (1 − 1/t) v,
    finds the closest alternative λ to the target answer under w, gives the learner the gains
    (1 − 1/t) (|<θ̂ − λ, a>| + √c_a)², and pulls the arm furthest behind the summed w.

    Jourdan and Degenne, "Choosing answers in ε-best-answer identification for linear bandits",
    ICML 2022. It serves any goal on a linear bandit. With `costs` it learns shares of spending.

    The furthest answer is followed by two solver steps a round, and not solved exactly.

    Attributes:
        target: "instant_furthest" is the empirically correct answer with the most evidence, a
            heuristic. "furthest" is the furthest answer at the estimate, as in the proof of
            asymptotic optimality; it costs more.
        bonus: With s = |a|² under V⁻¹, "heuristic" is c_a = 2 ln(t) s, and "proof" is
            min(2 β(t², t^(−2/3)) s, 4 M² L²), with β the `Mixture` and L the longest arm.
        bonus_scale: A factor on c_a.
        parameter_bound: M, a bound on the length of θ, for the "proof" bonus. None means no cap.

    Example:
        runs = jb.identify(key, jb.LeBAI(), bandit, jb.Best(0.05), delta=0.01, runs=1000)
    """

    target: str = static(default="instant_furthest", kw_only=True)
    bonus: str = static(default="heuristic", kw_only=True)
    bonus_scale: Numeric = option(1.0)
    parameter_bound: Numeric = option(None)

    problems = (LinearProblem,)
    needs_goal = True

    def follows_furthest(self, problem: BaseProblem, goal: Goal) -> bool:
        return self.target == "furthest"

    def check(self, problem: Any, goal: Goal) -> Valid:
        require_choice("target", self.target, ("instant_furthest", "furthest"))
        require_choice("bonus", self.bonus, ("heuristic", "proof"))
        valid = require_number("bonus_scale", self.bonus_scale, or_zero=True)
        if self.parameter_bound is None:
            return valid
        if self.bonus != "proof":
            raise ValueError("parameter_bound is used only by bonus='proof'")
        return valid & require_number("parameter_bound", self.parameter_bound)

    def start(self, state: State) -> Game:
        return Game.start(state)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        game, fit, t, prices = state.memory, state.fit(), state.round, state.problem.costs
        weights = 1 / (t * state.num_arms) + (1 - 1 / t) * pull_shares(game.learner.weights, prices)
        distances = abs(short_dot(fit.frame.arms, self._closest_move(state, weights)))
        gains = per_cost(
            (1 - 1 / t) * (distances + jnp.sqrt(self._bonuses(state, fit))) ** 2, prices
        )
        game = game.play(state, weights, gains)
        return game.tracker.next_arm(key), state.replace(memory=game)

    def observe(self, state: State, arm: Array, reward: Array) -> Game:
        return state.memory.pulled(arm)

    def _closest_move(self, state: State, weights: Array) -> Array:
        """From the estimate to the target answer's closest alternative."""
        costing: Any
        costing, counts = state.costing()
        if self.target == "furthest":
            return costing.closest_move(state.furthest_answer, weights)
        return costing.closest_move(costing.furthest_under(counts)[0], weights)

    def _bonuses(self, state: State, fit: Fit) -> Array:
        t, variances = state.round, fit.arm_variances()
        if self.bonus == "heuristic":
            return self.bonus_scale * 2 * jnp.log(t) * variances
        size, level = state.num_arms, 2 / 3 * jnp.log(t)
        level = state.problem.family.deviation_level(jnp.log(t**2 / size), level / size, size)
        bonuses = 2 * level * variances
        if self.parameter_bound is not None:
            longest = (state.problem.evened(state.problem.arms) ** 2).sum(
                1
            ).max() / state.problem.noise_unit**2
            bonuses = jnp.minimum(bonuses, 4 * self.parameter_bound**2 * longest)
        return self.bonus_scale * bonuses
