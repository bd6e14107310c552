"""Allocations for `Swaps` on independent arms, in time linear in the number of pairs.

An answer is wrong once an arm outside it leads an arm inside by ε, so its divergence is the least
swap cost over those pairs. For `TopM` with m > 1 and ε > 0 such a swap is needed but may not be
enough. There the answer is the m best arms, and the time may be only an upper bound.
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.allocation.solving import search
from jaxbandits.allocation.solving.search import Request, Solution, vouched
from jaxbandits.families import Family
from jaxbandits.families.shared.swaps import Side, Swap, swap
from jaxbandits.models.independent.alternatives import ArmPoint
from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.numerics.maximin.pair_system import Iterate
from jaxbandits.numerics.maximin.pairs import PairSolution, differentiable, maximize_pairs
from jaxbandits.numerics.tracing.checks import require_room
from jaxbandits.numerics.tracing.pytrees import choose, pytree


@pytree
class SwapCosts:
    """Each of the m arms of an answer, in rows, against each of the K − m others, in columns."""

    family_inside: Family
    family_outside: Family
    inside: Array  # (m, 1) means
    outside: Array  # (1, K − m) means
    epsilon: Array

    @classmethod
    def of(cls, point: ArmPoint, epsilon: Array, answer: Array) -> Self:
        """From the indices of the arms in the answer, (m,)."""
        rows, columns = answer[:, None], others(answer, point.num_arms)[None, :]
        family, means = point.family, point.values
        return cls(
            family.of_arm(rows), family.of_arm(columns), means[rows], means[columns], epsilon
        )

    @property
    def num_rows(self) -> int:
        return len(self.inside)

    def swaps(self, row_weights: Array, column_weights: Array) -> Swap:
        falling = Side(self.family_inside, row_weights, self.inside)
        return swap(falling, Side(self.family_outside, column_weights, self.outside), self.epsilon)

    def parts(self, row_weights: Array, column_weights: Array) -> tuple[Array, Array]:
        swaps = self.swaps(row_weights, column_weights)
        return swaps.cost_a, swaps.cost_b


def others(answer: Array, num_arms: int) -> Array:
    """The arms outside an answer (m,), in increasing order."""
    places = jnp.arange(num_arms - len(answer), dtype=answer.dtype)
    if len(answer) == 1:
        return places + (places >= answer[0])
    outside = jnp.ones(num_arms, bool).at[answer].set(False)
    return jnp.nonzero(outside, size=len(places))[0].astype(answer.dtype)


def solve(costing: ArmSwaps, request: Request) -> Solution:
    feasible = request.feasible
    if not (feasible.is_even and costing.has_own_solver(feasible.costs, request.method)):
        count, dtype = costing.point.num_arms, request.aim.dtype
        what, size = (
            f"The dense solver on {count:,} independent arms",
            costing.goal.size * count**2,
        )
        if feasible.costs is None:
            remedy = "Leave method at its default, and give no constraint but one floor for all"
            require_room(what, 16 * size, dtype, remedy)
        return search.solve(costing, request)
    found = vouched(_solve(costing, request), costing, request, _closest_points, by_trades=False)
    return found._replace(answer=found.answer.reshape(costing.goal.answer_shape))


def _solve(costing: ArmSwaps, request: Request) -> Solution:
    """The answer is (m,). The weights are even if the time is infinite (a tie) or 0."""
    point, goal = jax.tree.map(jnp.asarray, costing.point), costing.goal
    family, means, count = point.family, point.values, point.num_arms
    even, free = jnp.full_like(means, 1 / count), request.answer is None
    answer = top_arms(means, goal.size) if free else jnp.sort(jnp.ravel(request.answer))  # type: ignore[arg-type]
    if len(answer) == count:
        return Solution(jnp.zeros_like(even[0]), even, answer, jnp.zeros_like(even[0]))
    impossible = goal.epsilon >= family.highest - family.lowest
    tied = means[answer].min() - means[others(answer, count)].max() + goal.epsilon <= 0
    trivial = impossible | tied
    # A stand-in problem keeps the solver, and so the derivatives, free of NaN.
    stand_in = jnp.full_like(means, family.typical(0.25)).at[answer].set(family.typical(0.75))
    point = ArmPoint(family, jnp.where(trivial, stand_in, means))
    epsilon = jnp.where(trivial, 0, goal.epsilon)
    floors = jnp.asarray(request.feasible.floors, means.dtype)

    fixed = jax.lax.stop_gradient((point, epsilon, floors, request.start))
    if free and len(answer) == 1 and jax.tree.leaves(family):
        answer, solution = _furthest_arm(*fixed)
    else:
        # Within one family a better arm is a further answer: let the two trade their weights.
        solution = _maximize(*fixed, answer)
    divergence, ordered = differentiable(SwapCosts.of(point, epsilon, answer), floors, solution)
    weights = even.at[jnp.concatenate([answer, others(answer, count)])].set(ordered)
    return Solution(
        jnp.where(trivial, jnp.where(impossible, 0, jnp.inf), 1 / divergence),
        jnp.where(trivial, even, weights),
        answer,
        jnp.where(trivial, 0, solution.gap),
    )


def _maximize(
    point: ArmPoint, epsilon: Array, floors: Array, start: Array | None, answer: Array
) -> PairSolution:
    if start is not None:
        start = start[jnp.concatenate([answer, others(answer, len(start))])]
    return maximize_pairs(SwapCosts.of(point, epsilon, answer), floors, start)


def _closest_points(costing: ArmSwaps, found: Solution) -> tuple[Array, Array]:
    """The cost of each swap, and whether it leaves m arms ε or more above the one that fell."""
    point, goal, answer, weights = costing.point, costing.goal, found.answer, found.weights
    means = point.values
    if len(answer) == len(means):
        return jnp.ones(1, means.dtype), jnp.ones(1, bool)
    pairs = SwapCosts.of(point, goal.epsilon, answer)
    swaps = pairs.swaps(weights[answer, None], weights[None, others(answer, len(means))])
    bars = swaps.mean_a + goal.epsilon
    above = len(means) - jnp.searchsorted(jnp.sort(means), bars)
    return swaps.cost, above - (pairs.inside >= bars) - (pairs.outside >= bars) + 1 >= goal.size


def top_arms(means: Array, m: int) -> Array:
    """The m best arms in increasing order of index. Ties go to the first."""
    means = jax.lax.stop_gradient(means)
    arms = jnp.argmax(means)[None] if m == 1 else jnp.sort(jax.lax.top_k(means, m)[1])
    return arms.astype(jnp.int32)


def _furthest_arm(
    point: ArmPoint, epsilon: Array, floors: Array, start: Array | None
) -> tuple[Array, PairSolution]:
    """Where families differ by arm, a worse arm can be the further answer if it is less noisy.

    Arms are tried until no ceiling on a divergence is above the best one found.
    """
    means, variances = point.values, point.family.variance(point.values)

    def step(carry: tuple[Array, PairSolution, Array]) -> tuple[Array, PairSolution, Array]:
        answer, best, ceilings = carry
        waiting = ceilings > best.lower
        leading = waiting & (means == jnp.where(waiting, means, -jnp.inf).max())
        arm = top_arms(jnp.where(leading, -variances, -jnp.inf), 1)
        tried = _maximize(point, epsilon, floors, start, arm)
        upper = jnp.maximum(best.upper, tried.upper)
        answer, best = choose(tried.lower <= best.lower, (answer, best), (arm, tried))
        if point.family.is_quadratic:
            # No open arm is better than this one. So a noisier one is no further, and for the rest
            # each rival needs at least the pulls that it would if this arm's mean were known.
            needs = 2 * variances / (means[arm] - means + epsilon) ** 2
            tighter = jnp.where(variances >= variances[arm], -jnp.inf, 1 / (needs.sum() - needs))
            ceilings = jnp.fmin(ceilings, tighter)
        return answer, best._replace(upper=upper), ceilings.at[arm].set(-jnp.inf)

    correct = (means == means.max()) | (means - means.max() + epsilon > 0)
    ceilings, none = (
        jnp.where(correct, jnp.inf, -jnp.inf).astype(means.dtype),
        jnp.full_like(means, -1),
    )
    pairs = none[None, 1:]
    blank = PairSolution(Iterate(none, none, pairs, pairs, none[0], none[0]), none[0], none[0])
    first = jnp.full(1, -1, jnp.int32), blank, ceilings
    return jax.lax.while_loop(lambda c: (c[2] > c[1].lower).any(), step, first)[:2]
