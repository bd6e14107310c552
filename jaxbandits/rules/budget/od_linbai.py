"""OD-LinBAI: halving by dimension, with a G-optimal design in each round."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.minimax_designs import g_design, require_design_fits
from jaxbandits.goals import Goal
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.frame import Frame
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.solvers.apportionment import support, thinned
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.budget.phases import Phase, Phased, since
from jaxbandits.rules.budget.sequential_halving import halves
from jaxbandits.rules.state import State

# Of the later designs: how far the largest variance may be above the least possible.
_TOLERANCE, _MOST_STEPS = 1e-3, 2000


class _Round(NamedTuple):
    weights: Array
    earlier_pulls: Array
    earlier_totals: Array


@pytree
class ODLinBAI(Phased):
    """Round r of R = ⌈log₂ d⌉ pulls a G-optimal design w, and keeps the best ⌈d/2^r⌉ arms.

    The design is over the active arms, and they are judged by least squares on that round's
    rewards. Each gets at least ⌈M w⌉ pulls, where R M is the budget less min(K, d(d + 1)/2) and
    the arms active in each later round. M must be positive. What rounding leaves of a round is
    spent on the same design. d is the number of features, or K if that is less. It serves `Best`.

    Yang and Tan, "Minimax optimal fixed-budget best arm identification in linear bandits",
    NeurIPS 2022.
    """

    problems = (LinearProblem,)

    def check(self, problem: Any, goal: Goal) -> Valid:
        require_design_fits(self.name, problem, pairs=False)
        return Phased.check(self, problem, goal)

    def least_budget(self, problem: BaseProblem) -> int:
        return sum(self._most_pulled(problem)) + 1

    def survivors(self, problem: Any) -> list[int]:
        return halves(min(problem.arms.shape[-2:])) or [1]

    def phase_ends(self, problem: BaseProblem, budget: int) -> list[int]:
        rounding = list(itertools.accumulate(self._most_pulled(problem)))
        shared = budget - rounding[-1]
        return [shared * r // len(rounding) + x for r, x in enumerate(rounding, 1)]

    def _most_pulled(self, problem: Any) -> list[int]:
        """The arms that each round's design may have."""
        arms, size = problem.arms.shape[-2:]
        return [min(arms, math.comb(size + 1, 2)), *self.survivors(problem)[:-1]]

    def plan(self, state: State, active: Array, *, first: bool) -> _Round:
        weights = _first_design(state.frame) if first else _later_design(state.frame, active)
        return _Round(weights, state.pulls, state.totals)

    def counted(self, state: State, phase: Phase) -> Array:
        return state.pulls - phase.plan.earlier_pulls

    def shares(self, state: State, phase: Phase) -> Array:
        return phase.plan.weights

    def lags(self, state: State, phase: Phase) -> Array:
        # Adams's method, which reaches ⌈M w⌉ for every arm before it goes beyond for any.
        weights, made = phase.plan.weights, self.counted(state, phase)
        return jnp.where(weights > 0, -made.astype(state.dtype) / weights, -jnp.inf)

    def evidence(self, state: State, phase: Phase) -> State:
        weights, pulls, totals = phase.plan
        return since(state, pulls, totals, weights > 0)

    def scores(self, state: State) -> Array:
        return state.goal.oriented(state.fit().values)


def _first_design(frame: Frame) -> Array:
    """Where designs tie, the solver mixes them all, on more arms than the budget allows for."""
    weights, (rows, columns) = g_design(frame).weights, np.triu_indices(frame.arms.shape[1])
    weights = jnp.where(support(weights), weights, 0)
    return thinned(weights, frame.arms[:, rows] * frame.arms[:, columns])


def _later_design(frame: Frame, active: Array) -> Array:
    """By Titterington's updates from even weights, which independent arms need none of."""

    def with_variances(weights: Array, steps: Any) -> tuple[Array, Array, Array]:
        variances = jnp.where(active, frame.design(weights).squared_norms(frame.arms), 0)
        return weights, variances, steps

    def uneven(carry: tuple[Array, Array, Array]) -> Array:
        weights, variances, steps = carry
        rank = (weights * variances).sum()
        return (variances.max() > (1 + _TOLERANCE) * rank) & (steps < _MOST_STEPS)

    def update(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        weights, variances, steps = carry
        return with_variances(weights * variances / (weights * variances).sum(), steps + 1)

    even = active.astype(frame.arms.dtype)
    return jax.lax.while_loop(uneven, update, with_variances(even / even.sum(), jnp.int32(0)))[0]
