"""Pulls planned a block at a time, and a proven way to stop that has no d in its level."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Best, Goal
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.fit import Fit
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import as_pytree, pytree
from jaxbandits.rules.rule import Assessment, SamplingRule, transition
from jaxbandits.rules.state import State
from jaxbandits.stopping.e_values.e_value import EValue
from jaxbandits.stopping.wealth import (
    BETS_SHARE,
    Wealth,
    log_gains,
    pair_variances,
    playable,
    squared_distances,
)

# The share of the capital that is spread over all answers. The leaders get half of the rest
# within the next number of blocks.
_OPENING, _HALF_LIFE = 0.15, 15.0
_DESIGN_STEPS = 3
# By the bits of a number. In a longer block, rounding could bias a lopsided design's estimate.
_LONGEST_BLOCK = {32: 2**17, 64: 2**27}
# The planner follows a user's bets only within so many standard errors of the estimate.
_PLAUSIBLE = 3


class _Block(NamedTuple):
    """All but `pulls` and `surprises` is fixed before the block's first reward."""

    number: Array  # the first, which pulls each arm once and has no bets, is −1
    planned: Array  # (K,)
    pulls: Array  # (K,), of those planned
    expected: Array  # (K,) rewards, at the estimate before the block
    values: Array  # (Z,), at that estimate
    surprises: Array  # (K,), the summed rewards less those expected, which rounds less
    stakes: Array  # (Z, Z)
    wealth: Wealth
    leader: Array
    weights: Array  # (K,), of the design
    owed: Array  # (K,), the fractions of pulls that rounding has left
    verdict: Assessment


@pytree
class BlockBets(SamplingRule):
    """Plans blocks of pulls, and stops when bets on each block's own estimate beat every rival.

    It is a whole algorithm for `Best` on a linear bandit, and is proven. Its level has no d in it,
    so in many dimensions it needs far fewer pulls than `LeBAI` under `EValue`. A run has about 30
    blocks, and `identify` draws each block's rewards as sums. [Proofs](proofs.md#block-bets)
    has the rule. A block counts only the pulls that it planned, so `batch=` wastes some. A `replay`
    draws single rewards that have those sums.

    Attributes:
        bets: A function or pytree `bets(state, counts) -> (stakes, deposits)`, called before each
            block with its pulls, (K,). `state.memory` numbers the blocks from 0. Stakes (Z, Z)
            guess each answer's margin over each other, ε included. Deposits (Z,) back answers, out
            of a capital of 1 for the whole run. The rule is proven whatever it returns: negative
            and non-finite entries count as 0, and deposits shrink to what is left. The planner
            calls it once more, with the last block's counts, and aims at the answer that its stakes
            favour. `jb.tuning.tune` learns its numbers. Never fit it on the run that it judges.

    Example:
        runs = jb.identify(key, jb.BlockBets(), bandit, jb.Best(0.1), delta=0.05, runs=100)
        assert runs.proven
    """

    bets: Callable[[State, Array], tuple[Array, Array]] | None = None

    problems, goals, stopping_rules = (LinearProblem,), (Best,), ("bets", "glr")
    needs_goal = uses_threshold = has_own_widths = plans_pulls = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "bets", as_pytree(self.bets))

    def check(self, problem: Any, goal: Goal) -> Valid:
        if not (self.bets is None or callable(self.bets)) or isinstance(self.bets, type):
            raise TypeError(f"bets must be callable as bets(state, counts); got {self.bets!r:.60}")
        return True

    def start(self, state: State) -> _Block:
        size, zeros, leader = len(state.frame.answers), 0 * state.totals, jnp.int32(0)
        wealth = Wealth.start(size, state.dtype)
        before = zeros, jnp.zeros(size, state.dtype), zeros, jnp.zeros_like(wealth.logs)
        even, verdict = zeros + 1 / state.num_arms, _verdict(state, wealth, leader)
        plan = jnp.int32(-1), state.pulls + 1, state.pulls
        return _Block(*plan, *before, wealth, leader, even, zeros, verdict)

    @transition
    def select(self, state: State, key: Array) -> tuple[Array, State]:
        return (state.memory.pulls < state.memory.planned).argmax().astype(jnp.int32), state

    def observe(self, state: State, arm: Array, reward: Array) -> _Block:
        block: _Block = state.memory
        # A pull beyond the plan may have been chosen for the block's own rewards.
        counted = (jnp.arange(state.num_arms) == arm) & (block.pulls < block.planned)
        block = block._replace(
            pulls=block.pulls + counted,
            surprises=block.surprises + jnp.where(counted, reward - block.expected, 0),
        )
        ends = (block.pulls == block.planned).all()
        return jax.lax.cond(ends, lambda: self._following(state, block), lambda: block)

    def assess(self, state: State, key: Array) -> Assessment:
        return state.memory.verdict

    def after_block(
        self, state: State, draw: Callable[[Array, Array], Array]
    ) -> tuple[State, Array, Array]:
        """The state after a whole block, its pulls and its sums. `draw` gives the surprises."""
        block: _Block = state.memory
        block = block._replace(surprises=draw(block.planned, block.expected))
        sums = block.surprises + block.planned * block.expected
        state = state.replace(
            time=state.time + block.planned.sum(dtype=jnp.int32),
            pulls=state.pulls + block.planned,
            totals=state.totals + sums,
        )
        return state.replace(memory=self._following(state, block)), block.planned, sums

    def placed(self, state: State, number: Array, counts: Array) -> tuple[Array, Array]:
        """The user's stakes and deposits, before they are made safe."""
        size, seen = len(state.frame.answers), state.for_stopping().replace(memory=number)
        found: Any = self.bets(seen, counts.astype(state.dtype))  # type: ignore[misc]
        shapes = [jnp.shape(x) for x in found] if isinstance(found, tuple | list) else found
        if not isinstance(shapes, list) or shapes != [(size, size), (size,)]:
            raise ValueError(
                f"bets must return stakes of shape {(size, size)} and deposits of shape {(size,)}; "
                f"got {shapes!r:.80}"
            )
        return jnp.asarray(found[0], state.dtype), jnp.asarray(found[1], state.dtype)

    def _following(self, state: State, block: _Block) -> _Block:
        """Settles the block that has ended, and plans the next."""
        goal, fit, number = state.goal, state.fit(), block.number + 1
        own = state.replace(pulls=block.planned, totals=block.surprises).fit()
        values = block.values + own.values
        margins = goal.margin(values[:, None], values[None, :])
        gains = log_gains(block.stakes, margins, pair_variances(own, goal, block.leader))

        stakes, errors = _default_stakes(fit, goal)
        guide, leader = stakes, goal.answer(fit.values)
        if self.bets is None:
            deposits = _default_deposits(number, leader, fit.values)
        else:
            guess, deposits = self.placed(state, number, block.planned)
            guide, leader = _trusted(playable(guess), stakes, errors, fit.values)
        wealth = block.wealth.settled(gains, leader, EValue().evidence(state, leader))
        planned, weights, owed = _plan(
            state, block, wealth, playable(deposits), leader, guide[leader]
        )
        if self.bets is not None:
            stakes, deposits = self.placed(state, number, planned)
        none, expected = jnp.zeros_like(planned), state.problem.expected_rewards(state)
        return _Block(
            number,
            planned,
            none,
            expected,
            fit.values,
            0 * expected,
            playable(stakes),
            wealth.deposited(deposits),
            leader,
            weights,
            owed,
            _verdict(state, wealth, leader),
        )


def _verdict(state: State, wealth: Wealth, leader: Array) -> Assessment:
    surpluses = (
        jnp.where(state.frame.rivals, wealth.peaks, jnp.inf).min(1) - state.log_inverse_delta
    )
    answer = jnp.where(surpluses.max() > 0, surpluses.argmax().astype(jnp.int32), leader)
    return Assessment(answer, jnp.where(jnp.isnan(state.totals).any(), jnp.nan, surpluses[answer]))


def _default_stakes(fit: Fit, goal: Best) -> tuple[Array, Array]:
    """Each margin, guessed as if its first answer were the better; and their standard errors."""
    gaps, units = fit.values[:, None] - fit.values[None, :], jnp.sqrt(fit.design.scales)
    errors = jnp.sqrt(squared_distances(fit, goal, fit.values.argmax(), units))
    slack = jnp.maximum(goal.margin(fit.values, fit.values), 0)
    return slack[None] + (gaps + jnp.sqrt(gaps**2 + errors**2 / 2)) / 2, errors


def _default_deposits(number: Array, leader: Array, values: Array) -> Array:
    age = number.astype(values.dtype) + _HALF_LIFE
    share = (1 - _OPENING) * _HALF_LIFE / (age * (age + 1))
    opening = jnp.where(number == 0, _OPENING / len(values), 0).astype(values.dtype)
    return opening + jnp.where(jnp.arange(len(values)) == leader, share, 0)


def _trusted(guess: Array, stakes: Array, errors: Array, values: Array) -> tuple[Array, Array]:
    """The stakes and the leader to plan for: a user's, as far as the data allow."""
    best, favoured = values.argmax(), (guess - guess.T).min(1).argmax()
    plausible = values[best] - values[favoured] <= _PLAUSIBLE * errors[favoured, best]
    lowest = jnp.maximum(stakes - _PLAUSIBLE * errors, stakes / 8)
    guide = jnp.where(guess > 0, guess.clip(lowest, stakes + _PLAUSIBLE * errors), stakes)
    return guide, jnp.where(plausible, favoured, best).astype(jnp.int32)


def _plan(
    state: State, block: _Block, wealth: Wealth, deposits: Array, leader: Array, margins: Array
) -> tuple[Array, Array, Array]:
    """The next pulls, on the design that would soonest beat the leader's remaining rivals."""
    frame, level, size = state.frame, state.log_inverse_delta, len(state.frame.basis)
    rivals = frame.rivals_of(leader)
    unbeaten = rivals & ~(wealth.peaks[leader] > level)
    logs = jnp.logaddexp(wealth.logs[leader], jnp.log(jnp.minimum(deposits[leader], wealth.left)))
    missing = (level - math.log(BETS_SHARE) - logs).clip(0.5, 12)
    # Each is scaled so that its squared norm under a design is the pulls that it still needs.
    lengths = jnp.sqrt(2 * missing) / margins
    lengths = playable(jnp.where(jnp.where(unbeaten.any(), unbeaten, rivals), lengths, 0))
    directions = lengths[:, None] * (
        frame.answers[leader][None] - state.goal.discount(frame.answers)
    )
    prices = 1 if state.problem.costs is None else state.problem.costs / state.problem.costs.mean()

    def improve(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        design = frame.design(carry[0])
        inverse = dot(design.transform.T * design.scales[None], design.transform)
        duals = dot(directions, inverse)
        needed = (duals * directions).sum(1)
        worst = jnp.maximum(needed.max(), 1e-30)
        duals *= jnp.sqrt(jnp.maximum(needed, 0))[:, None] / worst
        uses = (dot(frame.arms, dot(duals.T, duals)) * frame.arms).sum(1)
        weights = carry[0] * jnp.sqrt(jnp.maximum(uses / prices, 1e-30))
        return weights / weights.sum() + 1e-5 / state.num_arms, worst

    start = 0.98 * block.weights + 0.02 / state.num_arms, jnp.zeros((), state.dtype)
    weights, needed = jax.lax.fori_loop(0, _DESIGN_STEPS, improve, start)
    longest = _LONGEST_BLOCK[jnp.finfo(state.dtype).bits]
    length = jnp.minimum(needed, state.round / 10).clip(3 * size, longest)
    owed = block.owed + weights * length
    planned = jnp.maximum(jnp.floor(owed + 0.5), jnp.arange(state.num_arms) == owed.argmax())
    return jnp.nan_to_num(planned, nan=1).astype(jnp.int32), weights, owed - planned
