"""`Best` and `TopM` on independent arms, where each piece is a swap of two arms."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.paths import swap_solver
from jaxbandits.allocation.paths.general import General
from jaxbandits.allocation.paths.leaders import Leaders
from jaxbandits.allocation.paths.swap_pursuit import RunningPairAllocation
from jaxbandits.allocation.solving.running import RunningAllocation
from jaxbandits.allocation.solving.search import Request, Solution
from jaxbandits.families.shared.swaps import Side, Swap, swap
from jaxbandits.goals import Best, TopM
from jaxbandits.goals.top_m import members
from jaxbandits.models.costs import pull_shares
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.statistics import Statistics
from jaxbandits.numerics import random
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import choose, namespace, pytree

# Keeps the choice of an answer among ties apart from the sampling rule's, which shares the key.
_ANSWER_SALT = 7


def swaps_against(state: Statistics, arms: Array) -> Swap:
    """The cheapest way for each arm to come to beat `arms`, () or (m,), by ε: (K,) or (m, K)."""
    own = Side(state.problem.family, state.counts, state.means)
    return _swap(
        jax.tree.map(lambda x: jnp.asarray(x)[arms][..., None], own), own, state.goal.epsilon
    )


def _swap(falling: Side, rising: Side, epsilon: Array) -> Swap:
    # One trace serves the sampling and the stopping rule, but it would outlive a user's change.
    return (_stored_swap if holds_users_code(falling) else _traced_swap)(falling, rising, epsilon)


def _stored_swap(falling: Side, rising: Side, epsilon: Array) -> Swap:
    """XLA would work the costs out again for each of their readers."""
    found = swap(falling, rising, epsilon)
    cost_a, cost_b = jax.lax.optimization_barrier((found.cost_a, found.cost_b))
    return found._replace(cost_a=cost_a, cost_b=cost_b)


_traced_swap = jax.jit(_stored_swap)


def _furthest(state: Statistics, first: tuple[Array, Array], rival: Array) -> tuple[Array, Array]:
    """The arm with the most evidence, and that evidence, from those of the greedy arm.

    Two rounds get ceilings from the greedy arm and its cheapest `rival`, which rule most arms out.
    Later ones try the highest ceiling. One loop does both, since a swap is slow to compile.
    """
    arms, greedy = jnp.arange(state.num_arms, dtype=jnp.int32), first[0]
    own = jax.tree.map(jnp.asarray, Side(state.problem.family, state.counts, state.means))

    def advance(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        rounds, answer, largest, highest, ceilings = carry
        bounding, candidate = rounds < 2, ceilings.argmax().astype(jnp.int32)
        arm = jnp.where(bounding, jnp.where(rounds == 0, greedy, rival), candidate)
        one = jax.tree.map(lambda x: jnp.broadcast_to(x[arm], x.shape), own)
        sides = choose(bounding, (own, one), (one, own))
        costs = jnp.where(arms == arm, jnp.inf, _swap(*sides, state.goal.epsilon).cost)
        value, tried = costs.min(), jnp.where(arms == arm, 0, jnp.inf)
        better = ~bounding & (highest > jnp.maximum(largest, 0)) & ~(value <= largest)
        ceilings = jnp.minimum(ceilings, jnp.where(bounding, costs, tried))
        best = jnp.where(better, arm, answer), jnp.where(better, value, largest)
        return rounds + 1, *best, ceilings.max(), ceilings

    ceilings = jnp.where(arms == greedy, 0, jnp.inf).astype(state.dtype)
    start = jnp.int32(0), *first, ceilings.max(), ceilings
    return loop_until_settled(lambda c: (c[0] < 2) | (c[3] > jnp.maximum(c[2], 0)), advance, start)[
        1:3
    ]


def _is_of_swaps(problem: Any, goal: Any) -> bool:
    plain = not goal.lowest and not goal.multiplicative
    return plain and isinstance(problem, Problem) and problem.family.is_fixed_by_mean


@pytree
class BestArm(General):
    recommendations: ClassVar[tuple[str, ...]] = ("instant_furthest", "greedy")
    swaps_arms = is_classic = True

    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return isinstance(goal, Best) and _is_of_swaps(problem, goal)

    def closest_margins(self, bandit: Any, goal: Any) -> tuple[Any, Any, Any]:
        """Only the narrowest."""
        means, variances, m = bandit.means, bandit.family.variance(bandit.means), goal.size
        xp = namespace(means, variances, goal)
        ranked = xp.sort(means, axis=-1)[..., ::-1]
        last_in, first_out = (ranked[..., [min(x, bandit.num_arms - 1)]] for x in (m - 1, m))
        margin = last_in - first_out + (goal.epsilon if m < bandit.num_arms else np.inf)
        racing = (means == last_in) | (means == first_out)
        variance = xp.where(racing, variances, 0).max(-1, keepdims=True)
        return margin, xp.maximum(abs(last_in), abs(first_out)), xp.sqrt(variance)

    def solve(self, bandit: Any, goal: Any, request: Request) -> Solution:
        solution = swap_solver.solve(bandit, goal, request)
        return solution._replace(answer=self._shaped(solution.answer))

    def closest(self, bandit: Any, goal: Any, answer: Array, weights: Array) -> tuple[Array, Array]:
        return swap_solver.closest(bandit, goal, answer, weights)

    def furthest_answer(self, bandit: Any, goal: Any, weights: Array) -> Array:
        if goal.size == 1:
            return self._shaped(swap_solver.furthest_arm_under(bandit, goal.epsilon, weights))
        return swap_solver.top_arms(bandit.means, goal.size)

    def _shaped(self, arms: Array) -> Array:
        return arms[0]

    def start(self, state: Statistics, *, furthest: bool) -> Self:
        return self

    def leaders(self, state: Statistics, key: Array) -> tuple[Array, Array]:
        """The empirical best arms as indices, () or (m,), and as a mask."""
        best = random.argmax(state.ranked_means, key, salt=_ANSWER_SALT)
        return best, jnp.arange(state.num_arms, dtype=jnp.int32) == best

    def answer_of(self, inside: Array) -> Array:
        """The answer of a run, from the mask of its arms."""
        return inside.argmax()

    def glr(self, state: Statistics, recommend: str, key: Array, ridge: Any) -> tuple[Array, Array]:
        greedy, inside = self.leaders(state, key)
        against_greedy = jnp.where(inside, jnp.inf, swaps_against(state, greedy).cost)
        first = greedy, against_greedy.min()
        if recommend == "greedy":
            return first

        def search() -> tuple[Array, Array]:
            return _furthest(state, first, against_greedy.argmin().astype(jnp.int32))

        return jax.lax.cond(state.goal.epsilon > 0, search, lambda: first)

    def piece_evidence(self, state: Statistics, answer: Array, ridge: Any) -> Array:
        leaders = self.public_answer(state.goal, answer)
        inside = (leaders.reshape(-1, 1) == jnp.arange(state.num_arms, dtype=jnp.int32)).any(0)
        return jnp.where(inside, jnp.inf, swaps_against(state, leaders).cost).reshape(-1)

    def start_following(self, state: Statistics) -> RunningPairAllocation | RunningAllocation:
        if state.problem.costs is not None:
            return RunningAllocation.start(
                state.num_arms, state.goal.size * state.num_arms, state.dtype
            )
        return RunningPairAllocation.start(state.num_arms, state.goal.size, state.dtype)

    def optimal_weights(self, state: Statistics, memory: Any, key: Array) -> tuple[Array, Any]:
        family, costs = state.problem.family, state.problem.costs
        if costs is not None:
            answer = self._shaped(self.leaders(state, key)[0].reshape(-1))
            memory = memory.advance(self.contest(state.point()[0], state.goal, answer), costs)
            return pull_shares(memory.weights, costs), memory
        # Until every arm has a mean, all are held to be tied.
        means = jnp.where((state.pulls > 0).all(), state.means, family.typical(0.5))
        return memory.advance(family, means, state.goal.epsilon, self.leaders(state, key)[1])


@pytree
class TopArms(BestArm):
    """In a run an answer is a mask, and the empirical top m is kept up to date."""

    top: Any = None

    recommendations = ("greedy",)

    @staticmethod
    def serves(problem: Any, goal: Any) -> bool:
        return isinstance(goal, TopM) and _is_of_swaps(problem, goal)

    def _shaped(self, arms: Array) -> Array:
        return arms

    def closest_points(self, bandit: Any, goal: Any, found: Solution) -> tuple[Array, Array]:
        return swap_solver.closest_points(bandit, goal, found.answer, found.weights)

    def start(self, state: Statistics, *, furthest: bool) -> Self:
        return type(self)(top=Leaders.start(state.num_arms, state.goal.size))

    def after_pull(self, state: Statistics, arm: Array) -> Self:
        return type(self)(top=self.top.after_pull(arm, state.ranked_means))

    def leaders(self, state: Statistics, key: Array) -> tuple[Array, Array]:
        if state.goal.size == 1:
            return super().leaders(state, key)
        return members(self.top.inside, state.goal.size), self.top.inside

    def answer_of(self, inside: Array) -> Array:
        return inside

    def glr(self, state: Statistics, recommend: str, key: Array, ridge: Any) -> tuple[Array, Array]:
        inside = self.top.inside
        costs = swaps_against(state, members(inside, state.goal.size)).cost
        return inside, jnp.where(inside[None, :], jnp.inf, costs).min()

    def blank_answer(self, state: Statistics) -> Array:
        return jnp.zeros(state.num_arms, bool)

    def public_answer(self, goal: Any, answer: Array) -> Array:
        return members(answer, goal.size)

    def accepted_answer(self, state: Statistics, answer: Array) -> tuple[Array, Any]:
        count, size = state.num_arms, state.goal.size
        if answer.shape not in ((count,), (size,)):
            raise ValueError(
                f"for TopM({size}), the rule must give a mask of the {count} arms, or {size} "
                f"indices; got shape {answer.shape}"
            )
        if len(answer) == count and (count != size or answer.dtype == bool):
            inside, plain = answer != 0, ((answer == 0) | (answer == 1)).all()
        else:
            inside, plain = jnp.isin(jnp.arange(count), answer), jnp.array(True)
        return inside, plain & (inside.sum() == size)
