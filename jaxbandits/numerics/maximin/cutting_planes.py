"""Kelley's cutting planes, for a maximum at a kink, where no one tangent plane can certify it.

Every tangent plane that was ever seen bounds the maximum from above. So this asks neither that the
functions be smooth, nor that each keep its place from one call to the next.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.maximin.dense import newton_ascent
from jaxbandits.numerics.maximin.functions import Bracket, Concave, Expansion
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import choose

_MOST_STEPS = 200
_NEW_PLANES, _PLANES_PER_WEIGHT, _MOST_PLANES = 4, 16, 256


class _Planes(NamedTuple):
    slopes: Array
    counted: Array

    def expand(self, weights: Array) -> Expansion:
        flat = jnp.zeros((len(weights),) * 2, weights.dtype)
        return Expansion(dot(self.slopes, weights), self.slopes, lambda _: flat)


class _Search(NamedTuple):
    bracket: Bracket
    planes: _Planes
    model: Bracket  # of the maximin of the planes
    at_best: _Planes  # all the functions at the bracket's weights
    steps: Array


def cut_down(functions: Concave, start: Bracket, aim: Array, cutoff: Array) -> Bracket:
    """Tightens `start` to a relative `aim`, unless the maximum proves at most `cutoff`."""
    problem = Limited.of(functions)
    if problem.shares is not None:
        return start  # each group would need planes of its own
    size, counted, dtype = len(start.weights), problem.functions.counted, aim.dtype
    room, fresh = min(_PLANES_PER_WEIGHT * size, _MOST_PLANES), min(_NEW_PLANES, len(counted))
    unknown = Bracket.unknown(size, room + len(start.mixture) - len(counted), dtype)
    # Bounds that cross show that the lower one is false.
    crossed = start.lower > (1 + aim) * start.upper
    start = choose(crossed, start._replace(lower=0 * start.lower, weights=start.witness), start)

    def step(search: _Search) -> _Search:
        bracket, planes, model = search[:3]
        # Halfway to the best so far, since the planes' own maximum jumps from corner to corner.
        weights = jnp.where(search.steps > 0, (model.weights + bracket.weights) / 2, start.weights)
        local = problem.expand(weights)
        local = local._replace(
            values=local.values[: len(counted)], slopes=local.slopes[: len(counted)]
        )
        values = jnp.where(counted, local.values, jnp.inf)
        # A function that a local search gives can be too high, which another plane then shows.
        seen = jnp.where(counted, dot(local.slopes, bracket.weights), jnp.inf).min()
        bracket = bracket._replace(lower=jnp.fmin(bracket.lower, seen))
        known = jnp.where(planes.counted, dot(planes.slopes, weights), jnp.inf).min()
        value = jnp.minimum(values.min(), known)
        better = (value > bracket.lower) | (search.steps == 0)
        slack = jnp.where(planes.counted, dot(planes.slopes, model.weights), jnp.inf)
        old, new = jax.lax.top_k(slack, fresh)[1], jax.lax.top_k(-values, fresh)[1]
        planes = _Planes(
            planes.slopes.at[old].set(local.slopes[new]), planes.counted.at[old].set(counted[new])
        )
        flat: Any = planes
        model = newton_ascent(
            dataclasses.replace(problem, functions=flat), unknown, aim / 4, 0 * cutoff
        )
        bracket = bracket._replace(
            lower=jnp.where(better, value, bracket.lower),
            upper=jnp.fmin(bracket.upper, model.upper),
            weights=jnp.where(better, weights, bracket.weights),
        )
        at_best = _Planes(jnp.where(better, local.slopes, search.at_best.slopes), counted)
        return _Search(bracket, planes, model, at_best, search.steps + 1)

    def unfinished(search: _Search) -> Array:
        return (search.steps < _MOST_STEPS) & search.bracket.is_open(aim, cutoff)

    blank = _Planes(jnp.ones((room, size), dtype), jnp.zeros(room, bool))
    at_start = _Planes(jnp.ones((len(counted), size), dtype), counted)
    first = _Search(start, blank, unknown, at_start, jnp.int32(0))
    bracket, planes, model, at_best, steps = jax.lax.while_loop(unfinished, step, first)

    # For the derivatives, each plane's share goes to the function that it is now most like.
    weighted = at_best.slopes * bracket.weights[None]
    apart = (weighted * at_best.slopes).sum(1)[None] - 2 * dot(planes.slopes, weighted.T)
    owners = jnp.where(counted[None], apart, jnp.inf).argmin(1)
    mixture = jnp.zeros(len(counted), dtype).at[owners].add(model.mixture[:room])
    mixture = jnp.concatenate([mixture, model.mixture[room:]])
    return bracket._replace(mixture=jnp.where(steps > 0, mixture, start.mixture))
