"""Simulates the batched procedure on guessed means, beside an even split.

An arm's rewards in a batch are drawn as one sum, so the cost does not depend on the batch's size.
The engine in `simulation` makes one pull at a time, and could not try batches of 10^9.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.advice import split
from jaxbandits.advice.procedure import Procedure, require_intact
from jaxbandits.numerics.programs import Program
from jaxbandits.rules.strategy import Decision

# Runs are computed in tiles of one shape, so that finished ones cost nothing and none recompiles.
_WIDEST_TILE, _TILE_NUMBERS = 128, 20_000


class Trials(NamedTuple):
    """One entry a run. A run that was cut off has `batches` inf, and is not `wrong`."""

    batches: np.ndarray
    wrong: np.ndarray
    given_up: np.ndarray  # the mean reward lost to worse arms, until the decision or the deadline


def simulate(
    seed: int,
    procedure: Procedure,
    bandit: Any,
    *,
    even: bool,
    batch: int,
    deadline: int,
    max_batches: int,
    runs: int,
) -> Trials:
    """Runs experiments that look at their counts after each batch. The input has been checked."""
    generator, count = np.random.default_rng(seed), procedure.problem.num_arms
    means, family = np.asarray(bandit.means), procedure.problem.family
    width = int(np.clip(_TILE_NUMBERS // procedure.comparisons(), 1, _WIDEST_TILE))
    floor = split.floor_in_pulls(procedure.floor, batch, count)
    acceptable = np.asarray(procedure.goal.correct_answers(bandit.values))
    trials = Trials(np.full(runs, np.inf), np.zeros(runs, bool), np.zeros(runs))
    going, pulls, totals = np.arange(runs), np.zeros((runs, count)), np.zeros((runs, count))
    for number in range(1, max_batches + 1):
        weights = np.full_like(pulls, 1 / count)
        if not even:
            target = _in_tiles(_target, width, pulls, totals, procedure)
            require_intact(target)
            weights = split.batch_weights(pulls, target, batch, floor)
        added = split.whole_pulls(weights, batch, pulls)
        pulls, totals = pulls + added, totals + family.total_reward(generator, means, added)
        if number <= deadline:
            trials.given_up[going] = pulls @ (means.max() - means)
        decision = _in_tiles(_decide, width, pulls, totals, procedure)
        require_intact(decision.evidence)
        stop, answer = decision.stop, decision.answer
        trials.batches[going[stop]] = number
        trials.wrong[going] = stop & ~acceptable[answer].reshape(len(going), -1).all(1)
        going, pulls, totals = going[~stop], pulls[~stop], totals[~stop]
        if not len(going):
            break
    return trials


@Program
@functools.partial(jax.vmap, in_axes=(0, 0, None))
def _target(pulls: Array, totals: Array, procedure: Procedure) -> Array:
    return procedure.target_weights(procedure.state(pulls, totals))


@Program
@functools.partial(jax.vmap, in_axes=(0, 0, None))
def _decide(pulls: Array, totals: Array, procedure: Procedure) -> Decision:
    return procedure.decide(procedure.state(pulls, totals))


def _in_tiles(
    function: Callable[..., Any],
    width: int,
    pulls: np.ndarray,
    totals: np.ndarray,
    procedure: Procedure,
) -> Any:
    runs = len(pulls)
    tiles = np.resize(np.arange(runs), (-(-runs // width), width))
    parts = [function(pulls[tile], totals[tile], procedure) for tile in tiles]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:runs], *parts)
