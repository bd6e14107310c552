"""A model at one parameter, held against a goal: the cost of each piece of each answer."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.alternatives import Alternatives, ModelAt
from jaxbandits.numerics.lanes import loop_until_settled
from jaxbandits.numerics.maximin.solve import Method
from jaxbandits.numerics.tracing.ownership import holds_users_code
from jaxbandits.numerics.tracing.pytrees import choose, pytree

if TYPE_CHECKING:
    from jaxbandits.models.linear.running_fit import RunningFit
    from jaxbandits.models.problem import BaseProblem
    from jaxbandits.models.statistics import Statistics

T = TypeVar("T")
_JUST_PAST = 1.001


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

    @property
    def ceilings(self) -> Array:
        """With which `best_first` tries each that is worth it, from the natural one."""
        most = jnp.full_like(self.priorities, jnp.finfo(self.priorities.dtype).max)
        return jnp.where(self.priorities > -jnp.inf, most, 0).at[self.greedy].set(jnp.inf)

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

    def is_wrong_past(self, answer: Array, parameter: Array) -> Array:
        """Whether the answer is wrong just past a closest point, as pieces may overstate it."""
        here, there = self.point.values, self.point.values_at(parameter)
        return ~self.goal.is_correct(here + _JUST_PAST * (there - here), answer)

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
        if self.goal.natural_is_furthest(self.point.is_symmetric):
            return greedy, natural[1].min()
        return jax.lax.cond(
            unique,
            lambda: (greedy, natural[1].min()),
            lambda: self.goal.search_under(self, weights, natural),
        )

    def furthest_slopes(self, weights: Array) -> tuple[Array, Array, Slopes]:
        """That answer, with its `slopes`."""
        answer, _ = self.furthest_under(weights)
        return answer, *self.slopes(answer, weights)

    def try_each(self, weights: Array, natural: tuple[Array, Array] | None) -> tuple[Array, Array]:
        """`furthest_under`. Without the natural answer's costs, it compiles them only once."""
        listed = self.candidates()
        if len(listed.answers) == 1:
            return listed.answers[0], self.evidence(listed.answers[0], weights)
        ceilings = listed.ceilings.at[listed.greedy].set(0) if natural else listed.ceilings
        first = listed.greedy, natural[1].min() if natural else -jnp.ones_like(ceilings[0]), None
        index, evidence, _ = best_first(
            lambda index: (self.evidence(listed.answer(index), weights), None), first, ceilings
        )
        answer = listed.answer(index)
        if natural:
            answer = jnp.where(index == listed.greedy, natural[0], answer)
        return answer, evidence

    def furthest_value(
        self, weights: Array, natural: tuple[Array, Array] | None
    ) -> tuple[Array, Array]:
        """`try_each` for an answer that is one value, where ceilings can rule most out."""
        return self.try_each(weights, natural)


@pytree
class SearchedCosting(Costing):
    """For a model that searches for each cost. That is slow to compile, so one loop does all."""

    def furthest_under(self, weights: Array, greedy: Array | None = None) -> tuple[Array, Array]:
        if self.goal.is_chosen_by_flag:
            return super().furthest_under(weights, greedy)
        answer, costs, _ = self.furthest_slopes(weights)
        return answer, costs.min()

    def furthest_slopes(self, weights: Array) -> tuple[Array, Array, Slopes]:
        if self.goal.is_chosen_by_flag:
            return super().furthest_slopes(weights)
        return _of_each_candidate(self, weights)


def _as_answer(answer: Array) -> Array:
    answer = jnp.asarray(answer)
    return answer if answer.dtype == bool else answer.astype(jnp.int32)


def best_first(
    evidence_of: Callable[[Array], tuple[Array, T]], first: tuple[Array, Array, T], ceilings: Array
) -> tuple[Array, Array, T]:
    """From a `first` index, evidence and details, those of the most evidence. It skips each index
    whose ceiling is too low."""

    def try_highest(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        best, highest, ceilings = carry
        index = ceilings.argmax().astype(best[0].dtype)
        evidence, details = evidence_of(index)
        better = (highest > jnp.maximum(best[1], 0)) & ~(evidence <= best[1])
        ceilings = jnp.minimum(ceilings, jnp.where(jnp.arange(len(ceilings)) == index, 0, jnp.inf))
        return choose(better, (index, evidence, details), best), ceilings.max(), ceilings

    start = first, ceilings.max(), ceilings
    return loop_until_settled(lambda c: c[1] > jnp.maximum(c[0][1], 0), try_highest, start)[0]


def traced_once(function: Callable[..., T]) -> Callable[..., T]:
    """One trace then serves the sampling and the stopping rule, which so share the work."""
    compiled = jax.jit(function)
    # A trace would outlive a change in a user's code.
    return lambda *given: (function if holds_users_code(given) else compiled)(*given)


@traced_once
def _of_each_candidate(costing: Costing, weights: Array) -> tuple[Array, Array, Slopes]:
    listed = costing.candidates()

    def evidence_of(index: Array) -> tuple[Array, tuple[Array, Slopes]]:
        found = costing.slopes(listed.answer(index), weights)
        return found[0].min(), found

    count = costing.num_functions // costing.point.functions_per_piece
    nothing = jnp.zeros((count, len(weights)), weights.dtype)
    first: Any = listed.greedy, nothing[0, 0] - 1, (nothing[:, 0], DenseSlopes(nothing))
    index, _, found = best_first(evidence_of, first, listed.ceilings)
    return listed.answer(index), found[0], found[1]
