"""Simulates the batched procedure on a guessed truth.

The engine in `simulation` makes one pull at a time, and could not try batches of 10^9.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.advice import split
from jaxbandits.advice.extrapolation import PLAIN_CODE
from jaxbandits.advice.procedure import Procedure, require_intact
from jaxbandits.families import Family
from jaxbandits.families.shared.rewards import Summary
from jaxbandits.goals.built_in import rounding_of
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.rules.strategy import Decision

# Runs are computed in tiles of one shape, so that finished ones cost nothing and none recompiles.
_WIDEST_TILE, _TILE_NUMBERS = 128, 20_000


class Truth(NamedTuple):
    """An arm's rewards in a batch are drawn at once, however many they are."""

    means: np.ndarray
    values: np.ndarray
    law: Family

    def start(self, runs: int) -> Summary:
        nothing = np.zeros((runs, len(self.means)), np.int64)
        return self.add(np.random.default_rng(0), Summary(1.0 * nothing, 1.0 * nothing), nothing)

    def add(self, generator: np.random.Generator, before: Summary, added: np.ndarray) -> Summary:
        return self.law.after_batch(generator, self.means, before, added)


def truth_of(bandit: BaseBandit) -> Truth:
    """For a checked bandit."""
    if bandit.rewards is not None:
        raise ValueError("a plan draws from the model, so it takes no rewards=; use jb.identify")
    return Truth(np.asarray(bandit.means), np.asarray(bandit.values), bandit.law)


class Trials(NamedTuple):
    """One entry a run. A run that was cut off has `batches` inf, and is not `wrong`."""

    batches: np.ndarray
    wrong: np.ndarray
    pulls: np.ndarray  # (runs, K), until the decision or the deadline


def simulate(
    seed: int,
    procedure: Procedure,
    truth: Truth,
    *,
    even: bool,
    batch: int,
    deadline: int,
    max_batches: int,
    runs: int,
) -> Trials:
    """Runs experiments that look at their results after each batch. The input has been checked."""
    generator, count = np.random.default_rng(seed), procedure.problem.num_arms
    width = int(np.clip(_TILE_NUMBERS // procedure.comparisons(), 1, _WIDEST_TILE))
    feasible = procedure.allowed.in_whole_pulls(batch)
    trials = Trials(np.full(runs, np.inf), np.zeros(runs, bool), np.zeros((runs, count)))
    going, summary = np.arange(runs), truth.start(runs)
    for number in range(1, max_batches + 1):
        weights = np.full_like(summary.pulls, 1 / count)
        if not even:
            target = _in_tiles(_target, width, summary, procedure)
            require_intact(target)
            weights = split.batch_weights(summary.pulls, target, batch, feasible)
        summary = truth.add(generator, summary, split.whole_pulls(weights, batch, summary.pulls))
        if number <= deadline:
            trials.pulls[going] = summary.pulls
        decision, correct = _in_tiles(_decide, width, summary, procedure, truth.values)
        require_intact(decision.evidence)
        trials.batches[going[decision.stop]] = number
        trials.wrong[going] = decision.stop & ~correct
        going, summary = _taken((going, summary), ~decision.stop)
        if not len(going):
            break
    return trials


@functools.partial(Program, options=PLAIN_CODE)
@functools.partial(jax.vmap, in_axes=(0, None))
def _target(summary: Summary, procedure: Procedure) -> Array:
    return procedure.target_weights(procedure.state(summary))


@functools.partial(Program, options=PLAIN_CODE)
@functools.partial(jax.vmap, in_axes=(0, None, None))
def _decide(summary: Summary, procedure: Procedure, values: Array) -> tuple[Decision, Array]:
    decision = procedure.decide(procedure.state(summary))
    return decision, procedure.goal.is_correct(values, decision.answer, rounding_of(values))


def _taken(tree: object, runs: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[runs], tree)


def _in_tiles(function: Callable[..., Any], width: int, summary: Summary, *others: Any) -> Any:
    runs = len(summary.pulls)
    tiles = np.resize(np.arange(runs), (-(-runs // width), width))
    parts = [function(_taken(summary, tile), *others) for tile in tiles]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:runs], *parts)
