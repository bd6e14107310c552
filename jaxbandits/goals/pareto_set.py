"""The arms that no other beats in every objective."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import optimization_barrier as barrier
from jax.scipy.special import gammaln
from jax.typing import DTypeLike

from jaxbandits.goals.built_in import ranks_of
from jaxbandits.goals.objectives import OfVectors
from jaxbandits.goals.pieces import Rows, Sums
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.checks import Valid, require, whole_number
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace, pytree, static, with_fields

_MOST_ARMS, _MOST_FLIPPED = 100, 6
_ROOM_OF_TWO, _ROOM = 256, 4096


@dataclasses.dataclass(frozen=True)
class Dominance(Rows):
    """K² pieces in which an arm *beats* a member, and then those in which an outsider *escapes*."""

    beats: Array  # (K², J) margins
    # From the scale of each objective (J,): the margins (P, K) of each escape, its outsider (P, K),
    # and the objective (P, K) in which that passes each member.
    escapes: Callable[[Array], tuple[Array, Array, Array]]
    complete: Array  # whether every escape is listed


@pytree
class ParetoSet(OfVectors):
    """Flag the arms of a `VectorBandit` that no other beats in every objective. It gives a mask.

    The answer is wrong if a member is beaten, or if an outsider passes each member in some
    objective. With s members that makes (K − s) Jˢ pieces. More than `max_pieces` are refused, and
    a run has no evidence while its estimate has more. With two objectives only s + 1 for each
    outsider can be closest, and a set of any size is served; but past `max_pieces` its time is NaN
    if ε > 0 and the arms differ in the ratio of their two deviations.

    Attributes:
        epsilon: One slack, or one for each objective. A member may be beaten by up to ε, and an
            outsider may be up to ε above some member.
        max_pieces: The room for those pieces, whose price every pull pays. None is 4,096, or 256
            for two objectives.

    Example:
        arms = jb.VectorBandit([[1.0, 0.0], [0.0, 1.0], [-0.5, 0.5]], np.eye(2))
        assert jb.optimal_allocation(arms, jb.ParetoSet()).answer.tolist() == [True, True, False]
    """

    epsilon: Numeric = 0.0
    max_pieces: int | None = static(default=None, kw_only=True)

    piece_form = Dominance

    def answer(self, values: Array) -> Array:
        leads = values[..., None, :] - values[..., None, :, :]
        return ~((leads >= 0).all(-1) & (leads > 0).any(-1)).any(-2)

    def guess(self, values: Array, measured: Valid, seed: Array) -> Array:
        lowest = jnp.finfo(values.dtype).min / 4
        return self.answer(jnp.where(jnp.reshape(measured, (-1, 1)), values, lowest))

    def _leads(self, values: Numeric) -> Array:
        """How far each arm is from being passed by each other in each objective, (..., K, K, J)."""
        leads = values[..., None, :] - values[..., None, :, :]
        return leads + namespace(self, values).broadcast_to(self.epsilon, leads.shape)

    def _room(self, size: int, objectives: int) -> int:
        room = self.max_pieces or (_ROOM_OF_TWO if objectives == 2 else _ROOM)
        needed = max((size - s) * objectives**s for s in range(size))
        return min(needed, max(room, size, (size + 1) ** 2 // 4 * (objectives == 2)))

    def _fits(self, members: Numeric, size: int, objectives: int) -> Any:
        """Whether there is room for every escape from a set of so many."""
        room = self._room(size, objectives)
        fits = np.array([(size - s) * objectives**s <= room for s in range(size + 1)])
        return namespace(members).asarray(fits)[members]

    def _beats(self, values: Array, answer: Array) -> Array:
        # At ε = 0, an outsider that beats a member has escaped too, or is beaten by another.
        rivals = (answer | ~self.has_one_answer)[None] & ~np.eye(len(values), dtype=bool)
        margins = jnp.where((answer[:, None] & rivals)[..., None], self._leads(values), jnp.inf)
        return margins.reshape(-1, values.shape[1])

    def _escapes(self, values: Array, answer: Array, scales: Array) -> tuple[Array, Array, Array]:
        """Every choice of an objective for each member, or else every cut of their order."""
        (size, objectives), members = values.shape, answer.sum(dtype=jnp.int32)
        complete = self._fits(members, size, objectives)
        each = jnp.where(complete, objectives**members, members + 1)
        places = np.arange(self._room(size, objectives), dtype=np.int32)[:, None]
        number, choice = barrier(jnp.divmod(places, jnp.maximum(each, 1)))
        outsiders = (~answer[None] & (number == jnp.cumsum(~answer)[None] - 1)).astype(values.dtype)
        # The n-th member takes the n-th digit of the place, in base J.
        powers = np.array([[objectives**n for n in range(size) if objectives**n <= len(places)]])
        nth = jax.nn.one_hot(jnp.cumsum(answer) - 1, powers.size, dtype=values.dtype, axis=0)
        digits = dot((places // powers % objectives).astype(values.dtype), nth)
        keys = jnp.where(answer, values[:, 0] / scales[0] - values[:, -1] / scales[-1], -jnp.inf)
        chosen = jnp.where(complete, digits, ranks_of(keys)[None] < choice)
        chosen, outsiders = barrier((jnp.where(answer[None], chosen, -1), outsiders))
        bars = (outsiders[..., None] * values[None]).sum(1, keepdims=True)
        leads = values[None] - bars + jnp.broadcast_to(self.epsilon, bars.shape)
        margins = sum(jnp.where(chosen == j, leads[..., j], 0) for j in range(objectives))
        margins = jnp.where(answer[None], margins, -jnp.inf)
        return jnp.where(number < size - members, margins, jnp.inf), outsiders, chosen

    def margins(self, values: Array, answer: Array) -> Array:
        parts = self._beats(values, answer), self._escapes(values, answer, 1 + 0 * values[0])[0]
        widths = [((0, 0), (0, max(values.shape) - part.shape[1])) for part in parts]
        padded = zip(parts, widths, strict=True)
        return jnp.concatenate([jnp.pad(*x, constant_values=-jnp.inf) for x in padded])

    def pieces(self, values: Array, answer: Array) -> Dominance:
        return Dominance(
            *self._rows(values, answer),
            self._beats(values, answer),
            lambda scales: self._escapes(values, answer, scales),
            self._fits(answer.sum(), *values.shape),
        )

    def keeps_pieces(self, answer: Array) -> Valid:
        """Cuts follow the order of the values. Only two objectives have them."""
        return self._fits(answer.sum(), len(answer), 2)

    def _depths(self, leads: Array, answer: Array) -> Array:
        """For each arm, the margin of its flag."""
        others = ~np.eye(len(answer), dtype=bool)
        unbeaten = jnp.where(others, leads.max(2), jnp.inf).min(1)
        covered = jnp.where(answer[:, None], leads.min(2), -jnp.inf).max(0)
        return jnp.where(answer, unbeaten, covered)

    def is_correct(self, values: Array, answer: Array, errors: Array | None = None) -> Array:
        rounding = 0 if errors is None else errors[:, None] + errors[None]
        return (self._depths(self._leads(values) + rounding, answer) >= 0).all()

    def simple_regret(self, values: Array, answer: Array) -> Array:
        return jnp.maximum(-self._depths(values[:, None] - values[None], answer).min(), 0)

    def _doubtful(self, values: Array) -> Array:
        """The arms that some correct answer may hold, and another leave out."""
        leads, others = self._leads(values), ~jnp.eye(len(values), dtype=bool)
        allowed = (~others | (leads > 0).any(2)).all(1)
        covered = (allowed[:, None] & others & (leads > 0).all(2)).any(0)
        return allowed & (covered | ~self.answer(values))

    def candidates(self, values: Array) -> Array:
        """Every choice for the first few doubtful flags."""
        doubtful, count = self._doubtful(values), min(len(values), _MOST_FLIPPED)
        bits = jnp.where(doubtful, jnp.minimum(jnp.cumsum(doubtful) - 1, count), count)
        numbers = np.arange(1, 2**count)[:, None]
        exists = numbers >> jnp.minimum(doubtful.sum(), count) == 0
        return self.answer(values)[None] ^ (exists & (numbers >> bits[None] & 1 == 1))

    def finds_furthest(self, values: Array, *, by_trades: bool, alike: Any) -> Any:
        return self._doubtful(values).sum() <= _MOST_FLIPPED

    def answer_price(self, answer: Array) -> Array:
        """Each size of set has one share, for all the sets of that size."""
        size, members = len(answer), answer.sum().astype(self.epsilon.dtype)
        return gammaln(size + 1 + 0 * members) - gammaln(members + 1) - gammaln(size - members + 1)

    def closest_margins(self, values: Numeric) -> tuple[Numeric, Sums]:
        xp, leads, inside = namespace(self, values), self._leads(values), self.answer(values)
        places = np.arange(np.prod(values.shape[-2:])).reshape(values.shape[-2:])
        own, other = (np.broadcast_to(x, leads.shape) for x in (places[:, None], places[None]))
        members = inside[..., None, None] & (own != other)
        deepest = xp.where(members, leads.min(-1, keepdims=True), -np.inf).max(-3, keepdims=True)
        decides = xp.where(inside[..., None, :, None], leads.max(-1, keepdims=True), deepest)
        found = xp.where(members & (leads == decides), leads, np.inf), own, other
        margins, own, other = (x.reshape(*values.shape[:-2], -1) for x in found)
        return margins, Sums.of((1, own), (-1, other))

    def outlines(self, values: Any, shown: tuple[int, int], box: np.ndarray) -> dict[str, Any]:
        x, y = np.unique((points := values[:, list(shown)])[self.answer(points)], axis=0).T
        return {"front": np.c_[np.r_[box[0, 0], x.repeat(2)], np.r_[y.repeat(2), box[0, 1]]]}

    def require_shape(self, shape: tuple[int, ...]) -> None:
        super().require_shape(shape)
        if shape[0] > _MOST_ARMS:
            raise ValueError(f"ParetoSet has too many pieces: the limit is {_MOST_ARMS} arms")

    def check_margins(self, shape: tuple[int, ...], dtype: DTypeLike, values: Numeric) -> Valid:
        if values is None or shape[1] == 2:
            return True
        members = self.answer(values).sum(-1)
        message = (
            f"ParetoSet has too many pieces: s members make ({shape[0]} − s) × {shape[1]}^s, and "
            f"max_pieces allows {self._room(*shape):,}. Raise it for so many members"
        )
        return require(self._fits(members, *shape), message, got=members, batch_ndim=members.ndim)

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        (goal, valid), most = super().checked(dtype), self.max_pieces
        most = None if most is None else whole_number("max_pieces", most, most=10**5)
        return with_fields(goal, max_pieces=most), valid
