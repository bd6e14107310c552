"""The answers that may be correct at one parameter, each held against its pieces."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.alternatives import Alternatives, ModelAt
from jaxbandits.numerics.tracing.pytrees import choose, pytree


@pytree
class CandidateAnswers:
    """Answers go by their index in `answers`."""

    point: ModelAt
    goal: Goal
    answers: Array
    first: Array  # `answers[0]`, apart, so that a run that needs no other computes none

    @classmethod
    def of(cls, point: ModelAt, goal: Goal, answer: Array | None = None) -> Self:
        """Among the goal's candidates, with its natural answer first; or for one `answer` alone."""
        values = jax.lax.stop_gradient(point.values)
        natural = jnp.asarray(goal.answer(values))[None]
        if answer is not None:
            answer = answer.astype(natural.dtype)
            return cls(point, goal, answer[None], answer)
        others = jnp.asarray(goal.candidates(values), natural.dtype)
        return cls(point, goal, jnp.concatenate([natural, others]), natural[0])

    def answer(self, index: Array | None = None) -> Array:
        """By default the natural one."""
        answer = self.first if index is None or len(self.answers) == 1 else self.answers[index]
        return answer if answer.dtype == bool else answer.astype(jnp.int32)

    def against(self, answer: Array) -> Alternatives:
        return self.point.alternatives(self.goal, answer)

    def entry(self, index: Array) -> Alternatives:
        """What the solver holds an answer against."""
        return self.against(self.answer(index))

    def only_bounds(self, index: Array) -> Array:
        """Whether an entry stands for answers that are not tried, and so cannot win."""
        return jnp.array(False)

    def costs(self, answer: Array, weights: Array) -> Array:
        """Of each piece, as quickly as a run needs them."""
        return self.point.costs(self.goal, answer, weights)

    def costs_and_slopes(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        return self.against(answer).project(weights)[:2]

    @property
    def num_functions(self) -> int:
        """In the maximin problem of an answer."""
        table = jax.eval_shape(lambda: self.goal.table(self.point.values, self.answers[0]))
        return len(table) * self.point.functions_per_piece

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

    def furthest_under(self, weights: Array) -> tuple[Array, Array]:
        """The answer whose closest alternative is furthest, and the costs of its pieces."""
        unique = self.goal.has_one_answer
        if len(self.answers) > 1 and unique is None:
            return self.search_under(weights, None)
        natural = (answer := self.answer()), self.costs(answer, weights)
        if len(self.answers) == 1:
            return natural
        return jax.lax.cond(unique, lambda: natural, lambda: self.search_under(weights, natural))

    def search_under(self, weights: Array, natural: Any) -> tuple[Array, Array]:
        """`furthest_under`, by trying each. It may be given the result for the natural answer."""
        waiting, index = self.priorities(), self.greedy
        if natural is None:
            count = self.num_functions // self.point.functions_per_piece
            costs = jnp.full(count, -1, waiting.dtype)
        else:
            waiting, costs = waiting.at[index].set(-jnp.inf), natural[1]

        def try_next(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            waiting, *best = carry
            index = waiting.argmax().astype(jnp.int32)
            costs = self.costs(self.answer(index), weights)
            best = choose(costs.min() <= best[1].min(), best, [index, costs])
            return waiting.at[index].set(-jnp.inf), best[0], best[1]

        first = waiting, index, costs
        _, index, costs = jax.lax.while_loop(lambda c: c[0].max() > -jnp.inf, try_next, first)
        return self.answer(index), costs
