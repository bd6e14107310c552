"""Finishing a large maximin problem on the few weights and functions that matter.

Each round takes Newton steps on a working set, certifies the result on everything, and exchanges
the least used members for those that broke the certificate. The weights that are left out move
together, as one pool, so that no round loses what the last one had (restricted simplicial
decomposition: Hearn, Lawphongpanich and Ventura, 1987).
"""

import dataclasses
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.maximin.dense import newton_ascent
from jaxbandits.numerics.maximin.functions import Bracket, Concave, OfRows
from jaxbandits.numerics.maximin.limited import Limited
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import choose

# Rounds in a row that may fail to take a tenth off the gap.
_PATIENCE = 12
# The share of a past violation that is remembered a round later.
_MEMORY = 0.8
# A round aims at this share of the gap that it starts from, since its set may yet be wrong.
_SHARPEN = 1e-4
# The pools are mixtures of other weights, so Newton's matrix needs more help to be factored.
_RIDGE = 4

# An array for the weights, (K,), and one for the functions, (Z,).
Pair = tuple[Array, Array]


def room(size: int, dimension: int | None) -> tuple[int, int]:
    """How many members stay from round to round, and how many there are in all.

    By Carathéodory's theorem, an optimum needs no more weights than the numbers through which
    the functions read them, and no more functions than weights.
    """
    needed = size if dimension is None else min(size, dimension * (dimension + 1) // 2)
    return needed + 3, needed + 3 + max(12, needed // 3)


def dimension_of(functions: Concave) -> int | None:
    rows, _ = functions.traits
    return None if rows is None else rows.shape[1]


def violations(point: Pair, prices: Array, values: Array) -> Pair:
    """How far each price is above the point's mean, and each value below it, as shares."""
    weights, mixture = point
    return prices / dot(weights, prices) - 1, 1 - values / dot(mixture, values)


class WorkingSet(NamedTuple):
    """Indices of weights and of functions. None stands for all of them."""

    weights: Array | None
    functions: Array | None
    rest: Array  # (K,), the weights that are left out, with 0 for the others
    num_functions: int

    @classmethod
    def around(cls, functions: Concave, point: Pair, excess: Pair) -> Self:
        """Those that the point uses most, and then those with most `excess`."""
        (weights, mixture), (rows, pieces) = point, functions.traits
        staying, places = room(len(weights), dimension_of(functions))
        kept = binding = None
        if rows is not None and len(weights) > places:
            # The excess tells apart the weights that gradient steps left at their least.
            kept = _chosen(rows, weights * (1 + excess[0]), excess[0], staying, places)
        if len(mixture) > places:
            use, over = (jnp.where(functions.counted, x, -jnp.inf) for x in (mixture, excess[1]))
            binding = _chosen(pieces, use, over, staying, places)
        rest = weights if kept is None else weights.at[kept].set(0)
        return cls(kept, binding, rest, len(mixture))

    @property
    def pool(self) -> Array:
        rest = jnp.maximum(self.rest, jnp.finfo(self.rest.dtype).tiny ** 0.25)
        return rest / rest.sum()

    def restrict(self, functions: Concave) -> Concave:
        if self.functions is not None:
            functions = functions.only(self.functions)
        if self.weights is None:
            return functions
        return cast(OfRows, functions).pooled(self.weights, self.pool)

    def among_functions(self, rows: Array) -> Array:
        return rows if self.functions is None else rows[self.functions]

    def gather(self, weights: Array, mixture: Array) -> tuple[Array, Array]:
        """The point around which the set was chosen, as one of the restricted problem."""
        if self.weights is not None:
            weights = jnp.pad(jnp.append(weights[self.weights], self.rest.sum()), (0, 1))
        return weights, self.among_functions(mixture)

    def scatter(self, weights: Array, mixture: Array) -> tuple[Array, Array]:
        """A point or a move of the restricted problem, as one of the whole."""
        if self.weights is not None:
            pooled = weights[-2] * self.pool + weights[-1] / len(self.rest)
            weights = pooled.at[self.weights].add(weights[:-2])
        if self.functions is not None:
            mixture = jnp.zeros(self.num_functions, mixture.dtype).at[self.functions].add(mixture)
        return weights, mixture

    def pull_back(self, prices: Array, values: Array) -> tuple[Array, Array]:
        """The transpose of `scatter`."""
        if self.weights is not None:
            pools = jnp.stack([dot(self.pool, prices), prices.mean()])
            prices = jnp.concatenate([prices[self.weights], pools])
        return prices, self.among_functions(values)


class _Search(NamedTuple):
    weights: Array  # (2, K): those behind the last round's lower bound, and its upper one
    mixture: Array
    bracket: Bracket
    # Where many nearly bind, the set would cycle if members left as soon as they were satisfied.
    offences: Pair
    record: Array  # the gap at the last round that made progress
    idle: Array  # the rounds since


def finish(functions: Concave, start: Bracket, tolerance: Array, cutoff: Array) -> Bracket:
    """Tightens `start` to a relative `tolerance`, unless the maximum proves at most `cutoff`."""

    def unfinished(search: _Search) -> Array:
        return (search.idle < _PATIENCE) & search.bracket.is_open(tolerance, cutoff)

    def step(search: _Search) -> _Search:
        search, excess = _certified(functions, search)
        return jax.lax.cond(
            unfinished(search),
            lambda: _resolved(functions, search, excess, tolerance),
            lambda: search,
        )

    both, none = jnp.stack([start.weights, start.witness]), (0 * start.weights, 0 * start.mixture)
    first = _Search(both, start.mixture, start, none, jnp.full_like(tolerance, 2), jnp.int32(0))
    return jax.lax.while_loop(unfinished, step, first).bracket


def _certified(functions: Concave, search: _Search) -> tuple[_Search, Pair]:
    """With the bounds that its points give on the whole problem, and who should join the set."""
    weights, mixture = search.weights, search.mixture

    def survey(bracket: Bracket, weights: Array) -> tuple[Bracket, Any]:
        local = functions.expand(weights)
        prices = local.prices(mixture)
        here = Bracket.at(functions, weights, mixture, local, prices)
        return bracket.tightened(here), (prices, local.values)

    bracket, (prices, values) = jax.lax.scan(survey, search.bracket, weights)
    over, under = violations((weights[1], mixture), prices[1], values[0])
    excess = over, jnp.where(functions.counted, under, -1)
    worst = jnp.maximum(excess[0].max(), excess[1].max())
    offences = jax.tree.map(
        lambda old, new: _MEMORY * old + jnp.where(new > 0, new / worst, 0), search.offences, excess
    )
    gains = bracket.gap < 0.9 * search.record
    record, idle = choose(gains, (bracket.gap, jnp.int32(0)), (search.record, search.idle + 1))
    excess = jax.tree.map(lambda past, now: jnp.where(past > 0, past, now), offences, excess)
    return _Search(weights, mixture, bracket, offences, record, idle), excess


def _resolved(functions: Concave, search: _Search, excess: Pair, tolerance: Array) -> _Search:
    """With the solution on a new working set."""
    point = search.weights[0], search.mixture
    members = WorkingSet.around(functions, point, excess)
    shares, mixture = members.gather(*point)
    start = Bracket.unknown(len(shares), len(mixture), shares.dtype)._replace(weights=shares)
    # Where many weights tie, those left out miss the certificate by several times the aim.
    aim = jnp.maximum(tolerance / 16, _SHARPEN * search.bracket.gap)
    found = newton_ascent(members.restrict(functions), start, aim, jnp.zeros_like(aim), _RIDGE)
    weights, mixture = jax.vmap(members.scatter, (0, None), (0, None))(
        jnp.stack([found.weights, found.witness]), found.mixture
    )
    return search._replace(weights=weights, mixture=mixture)


def among_instances(problem: Limited, start: Bracket, tolerance: Array, cutoff: Array) -> Bracket:
    """`finish` for the least over a stack, on a set of whole instances."""
    size, shape = len(start.weights), (problem.instances, -1)
    staying, places = size + 1, 2 * room(size, None)[1]

    def surveyed(weights: Array, mixture: Array) -> tuple[Bracket, Array]:
        local = problem.expand(weights)
        values = jnp.where(problem.counted, local.values, jnp.inf)[: problem.count]
        use = mixture[: problem.count].reshape(shape).sum(1)
        stays = (use > 0) & (use >= jax.lax.top_k(use, staying)[0][-1])
        kept = jax.lax.top_k(jnp.where(stays, 1, -values.reshape(shape).min(1)), places)[1]
        return problem.bracket(weights, mixture, local), kept

    def step(carry: Any) -> Any:
        bracket, weights, mixture, idle = carry
        here, kept = surveyed(weights, mixture)
        tighter = bracket.tightened(here)
        idle = jnp.where(tighter.upper < (1 - tolerance / 16) * bracket.upper, 0, idle + 1)

        def resolved() -> tuple[Array, Array]:
            part = dataclasses.replace(problem, functions=problem.functions.only(kept))
            unknown = Bracket.unknown(size, len(part.counted), weights.dtype)
            found = newton_ascent(part, unknown, tolerance / 4, jnp.zeros_like(tolerance))
            own, tolls = jnp.split(found.mixture, [part.count])
            spread = jnp.zeros(problem.count, own.dtype).reshape(shape)
            spread = spread.at[kept].set(own.reshape(places, -1))
            return found.weights, jnp.concatenate([spread.ravel(), tolls])

        point = jax.lax.cond(tighter.is_open(tolerance, cutoff), resolved, lambda: carry[1:3])
        return tighter, *point, idle

    def unfinished(carry: Any) -> Array:
        return (carry[3] < _PATIENCE) & carry[0].is_open(tolerance, cutoff)

    centre = start.weights if problem.limits is None else problem.limits.centre
    first = start, centre, start.mixture, jnp.int32(0)
    return jax.lax.while_loop(unfinished, step, first)[0]


def _chosen(traits: Array, use: Array, excess: Array, staying: int, places: int) -> Array:
    """Distinct indices: `staying` of those in most `use`, and then those with most `excess`.

    Each counts for less the nearer it is to one chosen before, or copies would take every place.
    """
    traits, use, excess = jax.lax.stop_gradient((traits, use, excess))
    columns, lengths = traits.T, (traits**2).sum(1)
    index, lowest = jnp.arange(len(use), dtype=jnp.int32), jnp.finfo(use.dtype).min

    def pick(carry: tuple[Array, Array], turn: Array) -> tuple[tuple[Array, Array], Array]:
        apart, taken = carry
        merit, apart = jnp.where(turn < staying, use, excess), jnp.where(turn == staying, 1, apart)
        merit = jnp.where(merit > 0, merit * apart, jnp.fmax(merit, lowest))
        best = jax.lax.argmax(jnp.where(taken, -jnp.inf, merit), 0, jnp.int32)
        likeness = 2 * abs(dot(traits[best], columns)) / (lengths + lengths[best])
        return (jnp.fmin(apart, jnp.maximum(1 - likeness, 0)), taken | (index == best)), best

    first = jnp.ones_like(use), jnp.zeros(len(use), bool)
    return jax.lax.scan(pick, first, jnp.arange(places))[1]
