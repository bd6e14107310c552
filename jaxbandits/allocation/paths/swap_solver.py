"""Allocations and closest alternatives for one checked `Bandit` with independent arms.

An answer is wrong once an arm outside it leads an arm inside by ε, so its divergence is the least
swap cost over those pairs. For `TopM` with m > 1 and ε > 0 such a swap is needed but may not be
enough. There the answer is the m best arms, and the time may be only an upper bound.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.paths.pairs import Pairs, others
from jaxbandits.allocation.solving.search import Request, Solution
from jaxbandits.families.shared.swaps import Side, swap
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.numerics.maximin.pairs import PairSolution, differentiable, maximize_pairs
from jaxbandits.numerics.tracing.pytrees import choose


def solve(bandit: Bandit, goal: Any, request: Request) -> Solution:
    """The answer is (m,). The weights are even if the time is infinite (a tie) or 0."""
    bandit, floor = jax.tree.map(jnp.asarray, bandit), request.floor
    family, means, count = bandit.family, bandit.means, bandit.num_arms
    even, free = jnp.full_like(means, 1 / count), request.answer is None
    answer = top_arms(means, goal.size) if free else jnp.sort(jnp.ravel(request.answer))  # type: ignore[arg-type]
    if len(answer) == count:
        return Solution(jnp.zeros_like(even[0]), even, answer, jnp.zeros_like(even[0]))
    impossible = goal.epsilon >= family.highest - family.lowest
    tied = means[answer].min() - means[others(answer, count)].max() + goal.epsilon <= 0
    trivial = impossible | tied
    # A stand-in problem keeps the solver, and so the derivatives, free of NaN.
    stand_in = jnp.full_like(means, family.typical(0.25)).at[answer].set(family.typical(0.75))
    bandit = Bandit(bandit.family, jnp.where(trivial, stand_in, means))
    epsilon = jnp.where(trivial, 0, goal.epsilon)
    floors = jnp.full_like(means, 0 if floor is None else floor)

    fixed = jax.lax.stop_gradient((bandit, epsilon, floors, request.start))
    if free and len(answer) == 1 and jax.tree.leaves(family):
        answer, solution = _furthest_arm(*fixed)
    else:
        # Within one family a better arm is a further answer: let the two trade their weights.
        solution = _maximize(*fixed, answer)
    divergence, ordered = differentiable(Pairs.of(bandit, epsilon, answer), floors, solution)
    weights = even.at[jnp.concatenate([answer, others(answer, count)])].set(ordered)
    return Solution(
        jnp.where(trivial, jnp.where(impossible, 0, jnp.inf), 1 / divergence),
        jnp.where(trivial, even, weights),
        answer,
        jnp.where(trivial, 0, solution.gap),
    )


def _maximize(
    bandit: Bandit, epsilon: Array, floors: Array, start: Any, answer: Array
) -> PairSolution:
    if start is not None:
        start = start[jnp.concatenate([answer, others(answer, len(start))])]
    return maximize_pairs(Pairs.of(bandit, epsilon, answer), floors, start)


def closest(bandit: Bandit, goal: Any, answer: Array, weights: Array) -> tuple[Array, Array]:
    """The means (K,) of the closest alternative, and its divergence. NaN and inf if none exists."""
    means, weights, inside = jnp.asarray(bandit.means), jnp.asarray(weights), jnp.ravel(answer)
    if len(inside) == len(means):
        return jnp.full_like(means, jnp.nan), jnp.full_like(means[0], jnp.inf)
    outside = others(inside, len(means))
    pairs = Pairs.of(bandit, goal.epsilon, inside)
    swaps = pairs.swaps(weights[inside, None], weights[None, outside])
    # Zero weights make costs tie at 0. An answer that is wrong already needs no move.
    wrong = pairs.inside - pairs.outside + goal.epsilon <= 0
    pair = jnp.unravel_index(jnp.argmin(jnp.where(wrong, -1, swaps.cost)), wrong.shape)
    moved = means.at[inside[pair[0]]].set(swaps.mean_a[pair])
    moved = moved.at[outside[pair[1]]].set(swaps.mean_b[pair])
    return jnp.where(jnp.isinf(swaps.cost[pair]), jnp.nan, moved), swaps.cost[pair]


def closest_points(bandit: Bandit, goal: Any, answer: Array, weights: Array) -> tuple[Array, Array]:
    """The cost of each swap, and whether it leaves m arms ε or more above the one that fell."""
    means = jnp.asarray(bandit.means)
    if len(answer) == len(means):
        return jnp.ones(1, means.dtype), jnp.ones(1, bool)
    pairs = Pairs.of(bandit, goal.epsilon, answer)
    swaps = pairs.swaps(weights[answer, None], weights[None, others(answer, len(means))])
    bars = swaps.mean_a + goal.epsilon
    above = len(means) - jnp.searchsorted(jnp.sort(means), bars)
    return swaps.cost, above - (pairs.inside >= bars) - (pairs.outside >= bars) + 1 >= goal.size


def top_arms(means: Array, m: int) -> Array:
    """The m best arms in increasing order of index. Ties go to the first."""
    means = jax.lax.stop_gradient(means)
    arms = jnp.argmax(means)[None] if m == 1 else jnp.sort(jax.lax.top_k(means, m)[1])
    return arms.astype(jnp.int32)


class _Attempt(NamedTuple):
    """What trying one arm as the answer showed."""

    arm: Array  # (1,)
    lower: Array  # bounds on its divergence
    upper: Array
    details: Any


def _furthest_arm(
    bandit: Bandit, epsilon: Array, floors: Array, start: Any
) -> tuple[Array, PairSolution]:
    """Where families differ by arm, a worse arm can be the further answer if it is less noisy."""
    means, variances = bandit.means, bandit.family.variance(bandit.means)

    def attempt(_: Array, open_: Array) -> tuple[_Attempt, Array]:
        leading = open_ & (means == jnp.where(open_, means, -jnp.inf).max())
        arm = top_arms(jnp.where(leading, -variances, -jnp.inf), 1)
        solution = _maximize(bandit, epsilon, floors, start, arm)
        tried = _Attempt(arm, solution.lower, solution.upper, solution.point)
        if not bandit.family.is_quadratic:
            return tried, jnp.full_like(means, jnp.inf)
        # No open arm is better than this one. So a noisier one is no further, and for the others
        # each rival needs at least the pulls that it would need if this arm's mean were known.
        needs = 2 * variances / (means[arm] - means + epsilon) ** 2
        ceilings = jnp.where(variances >= variances[arm], -jnp.inf, 1 / (needs.sum() - needs))
        return tried, ceilings

    correct = (means == means.max()) | (means - means.max() + epsilon > 0)
    best = _branch_and_bound(attempt, jnp.where(correct, jnp.inf, -jnp.inf).astype(means.dtype))
    return best.arm, PairSolution(best.details, best.lower, best.upper)


def furthest_arm_under(bandit: Bandit, epsilon: Array, weights: Array) -> Array:
    """The answer with the largest divergence under these weights, without a K × K table."""
    family, means, arms = bandit.family, bandit.means, jnp.arange(bandit.num_arms)

    def costs(a: Array, b: Array) -> Array:
        falling, rising = (Side(family.of_arm(x), weights[x], means[x]) for x in (a, b))
        cost = swap(falling, rising, epsilon).cost
        return jnp.where(a == b, jnp.inf, cost)

    def attempt(ceilings: Array, _: Array) -> tuple[_Attempt, Array]:
        arm = top_arms(ceilings, 1)
        against = costs(arm, arms)
        return _Attempt(arm, against.min(), against.min(), None), costs(arms, top_arms(-against, 1))

    return _branch_and_bound(attempt, jnp.full_like(means, jnp.inf)).arm


def _branch_and_bound(
    attempt: Callable[[Array, Array], tuple[_Attempt, Array]], ceilings: Array
) -> _Attempt:
    """Tries arms until no ceiling on a divergence is above the best one found.

    `attempt(ceilings, open)` tries one of the open arms, and gives ceilings for the rest.
    """

    def step(carry: tuple[_Attempt, Array]) -> tuple[_Attempt, Array]:
        best, ceilings = carry
        tried, tighter = attempt(ceilings, ceilings > best.lower)
        upper = jnp.maximum(best.upper, tried.upper)
        best = choose(tried.lower <= best.lower, best, tried)._replace(upper=upper)
        return best, jnp.fmin(ceilings, tighter).at[tried.arm].set(-jnp.inf)

    shapes, _ = jax.eval_shape(attempt, ceilings, ceilings > 0)
    nothing = jax.tree.map(lambda leaf: jnp.full(leaf.shape, -1, leaf.dtype), shapes)
    return jax.lax.while_loop(lambda c: (c[1] > c[0].lower).any(), step, (nothing, ceilings))[0]
