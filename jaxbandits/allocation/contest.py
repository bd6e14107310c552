"""The answers that may be correct at one parameter, each held against its pieces."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.alternatives import Alternatives, Point
from jaxbandits.numerics.pytrees import pytree


@pytree
class Contest:
    """Answers go by their index in `answers`."""

    point: Point
    goal: Goal
    answers: Array

    @classmethod
    def of(cls, point: Point, goal: Goal, answer: Array | None = None) -> Self:
        """Among the goal's candidates, with its natural answer first; or for one `answer` alone."""
        values = jax.lax.stop_gradient(point.values)
        natural = jnp.asarray(goal.answer(values))[None]
        if answer is not None:
            return cls(point, goal, answer.astype(natural.dtype)[None])
        others = jnp.asarray(goal.candidates(values), natural.dtype)
        return cls(point, goal, jnp.concatenate([natural, others]))

    def answer(self, index: Array) -> Array:
        answer = self.answers[0] if len(self.answers) == 1 else self.answers[index]
        return answer if answer.dtype == bool else answer.astype(jnp.int32)

    def alternatives(self, index: Array) -> Alternatives:
        return self.point.alternatives(self.goal, self.answer(index))

    def least_cost(self, index: Array, weights: Array) -> Array:
        return self.point.least_cost(self.goal, self.answer(index), weights)

    @property
    def num_pieces(self) -> int:
        return len(jax.eval_shape(lambda: self.goal.table(self.point.values, self.answers[0])))

    @property
    def greedy(self) -> Array:
        return jnp.int32(0)

    @property
    def is_posed(self) -> Array:
        """False where the goal has no meaning at this parameter."""
        return jnp.array(True)

    def correct(self) -> Array:
        return jax.vmap(self.goal.is_correct, (None, 0))(self.point.values, self.answers)

    def priorities(self) -> Array:
        """The order in which to try the answers, highest first; -inf for those not worth it."""
        order = -jnp.arange(len(self.answers), dtype=self.point.values.dtype)
        repeated = (self.answers == self.answers[0]).reshape(len(order), -1).all(1)
        return jnp.where((order == 0) | (self.correct() & ~repeated), order, -jnp.inf)

    def best_suited(self, weights: Array) -> tuple[Array, Array]:
        """The index of the answer whose closest alternative is furthest, and its divergence."""
        if len(self.answers) == 1:
            return self.greedy, self.least_cost(self.greedy, weights)

        def try_next(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            waiting, divergences = carry
            index = waiting.argmax()
            divergence = self.least_cost(index, weights)
            return waiting.at[index].set(-jnp.inf), divergences.at[index].set(divergence)

        first = (waiting := self.priorities()), jnp.full_like(waiting, -1)
        _, divergences = jax.lax.while_loop(lambda c: c[0].max() > -jnp.inf, try_next, first)
        return divergences.argmax(), divergences.max()
