"""From a nearly optimal point of a maximin problem to the optimum, and to who takes part in it.

A member is a weight, a function or a limit. At the optimum its share or its slack is 0. Near a
kink the solver leaves both small, and a derivative taken there would blend those of its two sides.
By then the bounds are lost in rounding, but the linearised conditions can be followed much further.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.linalg import dot

_MOST_ROUNDS, _MOST_STEPS = 4, 20
# The conditions are linearised again if a share moved by this part of itself, or of `_SMALL`.
_FAR, _SMALL = 0.03, 1e-3
# A member is in doubt if its share and its slack are both under so many roundings.
_DOUBT = 30

# From holds and a pull, to the move of the shares for which Δ slacks + holds * move = pull.
Solve = Callable[[Array, Array], Array]


class Crossover(NamedTuple):
    shares: Array
    holds: Array  # slack over share: vast for a member that is out, and tiny for one that is in
    trust: Array  # 1, or NaN if the optimum is within rounding of a kink


def crossover(
    linearised: Callable[[Array], tuple[Array, Solve]], start: Array, bounded: Array
) -> Crossover:
    """`linearised` gives the slacks at some shares. Only the `bounded` must stay positive."""
    eps = float(jnp.finfo(start.dtype).eps)
    # The functions need a trace of every weight.
    least = jnp.minimum(start, eps**0.9)

    def next_round(carry: tuple[Crossover, Array, Array]) -> tuple[Crossover, Array, Array]:
        last, _, rounds = carry
        shares, slacks = _complementary(last.shares, *linearised(last.shares), bounded)
        holds = jnp.where(bounded, slacks / shares, 1)
        clear = ~bounded | (jnp.maximum(shares, slacks) > _DOUBT * eps)
        shares = jnp.where(bounded, jnp.maximum(shares, least), shares)
        far = (abs(shares - last.shares) > _FAR * (abs(last.shares) + _SMALL)).any()
        trust = jnp.where(clear.all() & ~far, 1, jnp.nan).astype(start.dtype)
        return Crossover(shares, holds, trust), far, rounds + 1

    first = Crossover(start, start, jnp.ones((), start.dtype)), jnp.bool(True), jnp.int32(0)
    return jax.lax.while_loop(lambda x: x[1] & (x[2] < _MOST_ROUNDS), next_round, first)[0]


class _Iterate(NamedTuple):
    shares: Array
    slacks: Array
    missing: Array  # what the true slacks have more
    steps: Array


def _complementary(
    shares: Array, slacks: Array, solve: Solve, bounded: Array
) -> tuple[Array, Array]:
    """Interior-point steps on the linear model, in which small slacks keep their digits."""
    eps = float(jnp.finfo(shares.dtype).eps)

    def mean_product(shares: Array, slacks: Array) -> Array:
        return dot(shares * bounded, slacks) / bounded.sum(dtype=shares.dtype)

    def step(iterate: _Iterate) -> _Iterate:
        shares, slacks, missing, steps = iterate
        holds = jnp.where(bounded, slacks / shares, 1)
        pull = jnp.where(bounded, 0.1 * mean_product(shares, slacks) / shares - slacks, 0)
        move = solve(holds, pull - missing)
        change = jnp.where(bounded, pull - holds * move, 0)
        speed = jnp.where(bounded, jnp.maximum(-move / shares, -change / slacks), 0).max()
        length = 0.95 / jnp.maximum(speed, 0.95)
        shares, slacks = shares + length * move, slacks + length * change
        return _Iterate(shares, slacks, (1 - length) * missing, steps + 1)

    def unfinished(iterate: _Iterate) -> Array:
        return (iterate.steps < _MOST_STEPS) & (mean_product(*iterate[:2]) > max(eps**2, 1e-22))

    centred = (mean_product(shares, abs(slacks)) + eps) / shares
    inner = jnp.where(bounded, jnp.maximum(abs(slacks), centred), 0)
    first = _Iterate(shares, inner, slacks - inner, jnp.int32(0))
    return jax.lax.while_loop(unfinished, step, first)[:2]
