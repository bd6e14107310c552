"""RAGE: elimination in phases, each on a fresh optimal design."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.minimax_designs import require_design_fits, xy_design
from jaxbandits.goals import Best, Goal
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import rarely
from jaxbandits.numerics.solvers.apportionment import apportion, support
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.rules.parts.survivors import Survivors
from jaxbandits.rules.rule import Assessment, SamplingRule, transition
from jaxbandits.rules.state import State

_LONGEST_PHASE = 2**30


class _Phase(NamedTuple):
    survivors: Survivors
    number: Array
    planned: Array  # (K,) pulls; all 0 until the phase has been planned
    pulls: Array  # (K,), in this phase
    earlier_totals: Array  # (K,), the rewards before it


@pytree
class RAGE(SamplingRule):
    """Phase j pulls the XY-optimal design of the active answers, then drops those that are beaten.

    With ρ the design's variance and l = ln(2 Z² j² / δ), the phase has max(⌈2.2 · 4^j ρ l⌉, 20 s)
    pulls on its s arms, interleaved. An answer goes if, on that phase's data, another beats it by
    √(2l) |z − x|. It stops and reactivates answers as `XYAdaptive` does. Its elimination is proven
    as it stands, and takes no threshold.

    Fiez, Jain, Jamieson and Ratliff, "Sequential experimental design for transductive linear
    bandits", NeurIPS 2019.

    Example:
        runs = jb.identify(key, jb.RAGE(), bandit, jb.Best(), delta=0.05, stopping="elimination")
    """

    problems = (LinearProblem,)
    goals = (Best,)
    needs_goal = True
    uses_threshold = True
    stopping_rules = ("glr", "elimination")
    has_own_widths = True

    def check(self, problem: Any, goal: Goal) -> Valid:
        require_design_fits(self.name, problem, pairs=True, stack=False, method="newton")
        return True

    def start(self, state: State) -> _Phase:
        return _unplanned(state, Survivors.start(state), jnp.ones((), state.dtype))

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        phase: _Phase = state.memory
        planned = rarely(phase.planned.sum() == 0, lambda: _plan(state), phase.planned)
        progress = (phase.pulls.astype(state.dtype) + 0.5) / planned.astype(state.dtype)
        return random.argmax(-progress, key), state.replace(memory=phase._replace(planned=planned))

    def observe(self, state: State, arm: Array, reward: Array) -> _Phase:
        phase: _Phase = state.memory
        pulls = phase.pulls.at[arm].add(1)

        def next_phase() -> _Phase:
            fit = state.replace(pulls=pulls, totals=state.totals - phase.earlier_totals).fit()
            return _unplanned(
                state, phase.survivors.sifted(state, fit, _level(state)), phase.number + 1
            )

        ends = (pulls >= phase.planned).all() & (phase.planned.sum() > 0)
        return jax.lax.cond(ends, next_phase, lambda: phase._replace(pulls=pulls))

    def assess(self, state: State, key: Array) -> Assessment:
        return state.memory.survivors.verdict


def _unplanned(state: State, survivors: Survivors, number: Array) -> _Phase:
    none = jnp.zeros_like(state.pulls)
    return _Phase(survivors, number, none, none, state.totals)


def _level(state: State) -> Array:
    pairs = 2 * len(state.frame.answers) ** 2
    return math.log(pairs) + 2 * jnp.log(state.memory.number) + state.log_inverse_delta


def _plan(state: State) -> Array:
    # Optimal designs are often not unique, so another method would change seeded runs.
    design = xy_design(state.frame, state.memory.survivors.active, "newton")
    needed = jnp.ceil(2.2 * 4**state.memory.number * design.variance * _level(state))
    least = 20 * support(design.weights).sum(dtype=state.dtype)
    return apportion(design.weights, jnp.clip(needed, least, _LONGEST_PHASE).astype(jnp.int32))
