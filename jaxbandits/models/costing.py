"""A model at one parameter, held against a goal: the cost of each piece of each answer."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.alternatives import Alternatives, ModelAt
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.maximin.solve import Method
from jaxbandits.numerics.tracing.pytrees import pytree

if TYPE_CHECKING:
    from jaxbandits.models.linear.running_fit import RunningFit
    from jaxbandits.models.problem import BaseProblem
    from jaxbandits.models.statistics import Statistics


class Slopes(Protocol):
    """The gradient of each piece's cost in the weights, which may have few entries."""

    def dense(self) -> Array:
        """(P, K)."""

    def of_piece(self, piece: Array) -> Array:
        """(K,)."""

    def times(self, amounts: Array) -> Array:
        """From (K,) to (P,)."""


class DenseSlopes(NamedTuple):
    matrix: Array

    def dense(self) -> Array:
        return self.matrix

    def of_piece(self, piece: Array) -> Array:
        return self.matrix[piece]

    def times(self, amounts: Array) -> Array:
        return (self.matrix * amounts[None]).sum(1)


class CandidateAnswers(NamedTuple):
    """The answers that may be correct at one parameter."""

    answers: Array
    greedy: Array  # the index of the natural one
    correct: Array
    priorities: Array  # the order in which to try them, highest first; -inf if not worth it

    def answer(self, index: Array) -> Array:
        return self.answers[0] if len(self.answers) == 1 else self.answers[index]


@pytree
class Costing:
    """It serves any goal on any model, through the model's costs of dense pieces.

    A model with closed forms for some `piece_form` gives a subclass, by its problem's `costing`.
    All is unchecked and for one instance.
    """

    point: ModelAt
    goal: Goal

    @classmethod
    def in_run(cls, statistics: "Statistics", ridge: Array | None) -> tuple["Costing", Array]:
        """At the estimate, with the weights under which costs are evidence."""
        point, weights = statistics.point(ridge)
        return cls(point, statistics.goal), weights

    @classmethod
    def running_fit(cls, statistics: "Statistics") -> "RunningFit | None":
        """What is quicker to keep up through a block of steps than to work out at each."""
        return None

    @classmethod
    def shares_cores(cls, problem: "BaseProblem", method: Method) -> bool:
        """Whether threads may solve side by side. Batches of LAPACK in each could hang them."""
        return False

    # One answer.

    def against(self, answer: Array) -> Alternatives:
        return self.point.alternatives(self.goal, answer)

    def costs(self, answer: Array, weights: Array) -> Array:
        """Of each piece, as quickly as a run needs them."""
        return self.against(answer).project(weights).costs

    def evidence(self, answer: Array, weights: Array) -> Array:
        return self.costs(answer, weights).min()

    def slopes(self, answer: Array, weights: Array) -> tuple[Array, Slopes]:
        """The costs, and their gradients."""
        costs, slopes, _ = self.against(answer).project(weights)
        return costs, DenseSlopes(jnp.where(jnp.isinf(costs)[:, None], 0, slopes))

    def closest(self, answer: Array, weights: Array) -> tuple[Array, Array]:
        """The parameter of the closest alternative, and its divergence, which may be infinite."""
        divergence, move = self.against(answer).closest(weights)
        return self.point.moved(move), divergence

    @property
    def num_functions(self) -> int:
        """In the maximin problem of an answer."""
        table = jax.eval_shape(lambda: self.goal.table(self.point.values, self.natural()))
        return len(table) * self.point.functions_per_piece

    # Choosing among answers.

    @property
    def is_posed(self) -> Array:
        """False where the goal has no meaning at this parameter."""
        return jnp.array(True)

    def natural(self) -> Array:
        return _as_answer(self.goal.answer(jax.lax.stop_gradient(self.point.values)))

    def greedy(self, statistics: "Statistics", key: Array) -> Array:
        """The `natural` answer of a run, which may break ties at random."""
        return self.natural()

    def candidates(self) -> CandidateAnswers:
        """The goal's, after its natural answer."""
        values, natural = jax.lax.stop_gradient(self.point.values), self.natural()
        others = jnp.asarray(self.goal.candidates(values), natural.dtype)
        return self.listed(jnp.concatenate([natural[None], others]))

    def listed(self, answers: Array) -> CandidateAnswers:
        """To be tried in this order."""
        values = jax.lax.stop_gradient(self.point.values)
        order = -jnp.arange(len(answers), dtype=values.dtype)
        if len(answers) == 1:
            return CandidateAnswers(answers, jnp.int32(0), order == 0, order)
        correct = jax.vmap(self.goal.is_correct, (None, 0))(values, answers)
        repeated = (answers == answers[:1]).reshape(len(order), -1).all(1)
        priorities = jnp.where((order == 0) | (correct & ~repeated), order, -jnp.inf)
        return CandidateAnswers(answers, jnp.int32(0), correct, priorities)

    def furthest_under(self, weights: Array, greedy: Array | None = None) -> tuple[Array, Array]:
        """The answer whose closest alternative is furthest, and how far. Greedy wins ties."""
        if (unique := self.goal.has_one_answer) is None:
            return self.try_each(weights, None)
        greedy = self.natural() if greedy is None else greedy
        natural = greedy, self.costs(greedy, weights)
        return jax.lax.cond(
            unique,
            lambda: (greedy, natural[1].min()),
            lambda: self.goal.search_under(self, weights, natural),
        )

    def try_each(self, weights: Array, natural: tuple[Array, Array] | None) -> tuple[Array, Array]:
        """`furthest_under`. Without the natural answer's costs, it compiles them only once."""
        listed = self.candidates()
        if len(listed.answers) == 1:
            return listed.answers[0], self.evidence(listed.answers[0], weights)
        ceilings = jnp.where(listed.priorities > -jnp.inf, jnp.finfo(weights.dtype).max, 0)
        ceilings = ceilings.at[listed.greedy].set(0 if natural else jnp.inf).astype(weights.dtype)
        first = natural[1].min() if natural else -jnp.ones_like(ceilings[0])
        index, evidence = best_first(
            lambda index: self.evidence(listed.answer(index), weights),
            (listed.greedy, first),
            ceilings,
        )
        answer = listed.answer(index)
        return jnp.where(
            index == listed.greedy, natural[0], answer
        ) if natural else answer, evidence

    def furthest_value(
        self, weights: Array, natural: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        """`try_each` for an answer that is one value, where ceilings can rule most out."""
        return self.try_each(weights, natural)


def _as_answer(answer: Array) -> Array:
    answer = jnp.asarray(answer)
    return answer if answer.dtype == bool else answer.astype(jnp.int32)


def best_first(
    divergence: Callable[[Array], Array], first: tuple[Array, Array], ceilings: Array
) -> tuple[Array, Array]:
    """Maximises `divergence` from a `first` answer and value, skipping too low ceilings."""

    def try_highest(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        answer, largest, highest, ceilings = carry
        candidate = ceilings.argmax().astype(answer.dtype)
        value = divergence(candidate)
        better = (highest > jnp.maximum(largest, 0)) & ~(value <= largest)
        ceilings = jnp.minimum(
            ceilings, jnp.where(jnp.arange(len(ceilings)) == candidate, 0, jnp.inf)
        )
        best = jnp.where(better, candidate, answer), jnp.where(better, value, largest)
        return *best, ceilings.max(), ceilings

    start = *first, ceilings.max(), ceilings
    return loop_until_settled(
        lambda carry: carry[2] > jnp.maximum(carry[1], 0), try_highest, start
    )[:2]
