"""How far the estimate is from making an answer wrong, and how well it measures a direction."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.arguments import checked_answer
from jaxbandits.numerics.tracing.checks import require_positive
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.state import State


class PieceCosts(NamedTuple):
    """One entry for each piece, in the order of the goal's `margins`.

    `Best`, `AboveLevel` and `BeatsControl` have one for each value. `TopM` has that for each member
    of the answer in turn.

    Attributes:
        costs: The least Σ weights[a] KL(estimate, parameter) over the piece, (pieces,). It is
            infinite for a piece that does not apply. Under the pulls, the least is the GLR.
        gradients: Each cost's slope in the weights, (pieces, K): the KL of each arm there. It is
            0 where the cost is infinite, and not unique where a piece's arms have no weight.
        answer: The answer that the pieces make wrong.
    """

    costs: Array
    gradients: Array
    answer: Array


def piece_costs(state: State, *, answer: Numeric = None, weights: Numeric = None) -> PieceCosts:
    """What it costs to move the estimate into each piece, on any goal and model.

    `weights` (K,) are by default those of the GLR, which are the pulls unless a variance is
    unknown. `answer` is by default the correct one that suits them best.

    Example:
        state = jb.Uniform().init(jb.Problem(jb.Gaussian(), num_arms=3), jb.Best(0.1))
        costs, gradients, answer = jb.parts.piece_costs(state, weights=[1, 1, 1])
        assert costs[answer] == jnp.inf and abs(costs.min() - 0.1**2 / 4) < 1e-6
    """
    if state.goal is None:
        raise ValueError("piece_costs needs a goal; set needs_goal = True on the rule")
    answer, valid = checked_answer(answer, state.problem, state.goal)
    costing, evident = state.costing()
    weights = evident if weights is None else _weights(state, weights)
    if answer is None:
        answer, costs, slopes = costing.furthest_slopes(weights)
    else:
        # Apart, so that a stopping rule, which reads no gradients, pays for none.
        costs = costing.costs(answer := jnp.asarray(answer), weights)
        costs = jnp.where(costing.is_posed | jnp.isinf(costs), costs, 0)
        slopes = costing.slopes(answer, weights)[1]
    return PieceCosts(jnp.where(valid, costs, jnp.nan), slopes.dense(), answer)


def squared_norms(state: State, vectors: Numeric, *, weights: Numeric = None) -> Array:
    """|y|² under V⁻¹ for each y in `vectors` (..., d), with V = Σ weights[a] a a'.

    `weights` (K,) are by default the pulls. The norm is infinite for a y that they do not measure.
    Independent arms are the unit vectors.

    Example:
        state = jb.Uniform().init(jb.LinearProblem([[2, 0], [0, 1]]))
        assert abs(jb.parts.squared_norms(state, [1, 1], weights=[1, 4]) - 0.5) < 1e-6
    """
    vectors, size = jnp.asarray(vectors, state.dtype), len(state.estimate)
    if vectors.shape[-1:] != (size,):
        raise ValueError(f"vectors must have {size} entries each, got shape {vectors.shape}")
    norms = state.problem.squared_norms(
        state.frame, vectors.reshape(-1, size), _weights(state, weights)
    )
    return norms.reshape(vectors.shape[:-1])


def _weights(state: State, weights: Numeric) -> Array:
    weights = state.counts if weights is None else jnp.asarray(weights, state.dtype)
    if weights.shape != (state.num_arms,):
        raise ValueError(f"weights must have shape ({state.num_arms},), got {weights.shape}")
    require_positive("weights", weights, or_zero=True)
    return weights
