"""`EValue` on independent arms: a product of one mixture for each arm of a piece."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.families.shared.tilts import GaussianTilts
from jaxbandits.goals import Goal
from jaxbandits.goals.pieces import Pairs, Rows, Singles, Swaps
from jaxbandits.models.costing import Costing
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.e_values.martingales import (
    JEFFREYS,
    EvidenceSummary,
    Martingales,
    ahead,
    log_sum,
)

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue


_SWEEPS = 8


class Arms(NamedTuple):
    """Some arms of each piece. Every array broadcasts to (arms, pieces)."""

    tilts: Any
    coefficients: Any  # they may depend on the data
    pattern: Any  # these must not: the direction in which the prior leans,
    shares: Any  # and each arm's share of its size; 0 for an arm outside the piece


@pytree
class ArmSummary(EvidenceSummary):
    """Each piece as one row, whose errors Σ coefficients · d exceed its margin if it holds."""

    groups: tuple[Arms, ...]  # the leaders and the rivals of pairs, or else all arms
    margins: Array  # (1, pieces)
    settled: Array  # the evidence where it needs no formula, else NaN
    jeffreys: Any
    prices: Any = None  # of each piece's share of δ, where shares differ

    def leader_share(self) -> Any:
        return self.groups[0].shares.ravel()[0] if len(self.groups) == 2 else None

    def over_arms(self, terms: Any, reduce: Any = jnp.sum, combine: Any = jnp.add) -> Array:
        """Of one term for each group."""
        axis = -self.margins.ndim
        return functools.reduce(
            combine, (x if x.shape[axis] == 1 else reduce(x, axis, keepdims=True) for x in terms)
        )

    def priced(self, log_e: Array) -> Array:
        """Of each piece, from the formula's value."""
        if self.prices is not None:
            log_e -= self.prices
        return jnp.where(jnp.isnan(self.settled), log_e, self.settled)[0]

    def log_e(self, rule: "EValue") -> Array:
        over_arms = self.over_arms
        sizes, shift, weights = (
            ahead(x, self.margins) for x in (rule.sizes, rule.shift, rule.weights)
        )
        shares = [jnp.where(x.shares > 0, x.shares, 1) for x in self.groups]
        if rule.share is not None and len(shares) == 2:
            shares = [(share := ahead(rule.share, self.margins)), 1 - share]
        bases = [x.tilts.scale * share for x, share in zip(self.groups, shares, strict=True)]
        norm = over_arms(x.pattern**2 / base for x, base in zip(self.groups, bases, strict=True))
        reach = shift * jnp.sqrt(sizes) * jax.lax.rsqrt(jnp.maximum(norm, 1e-30))
        priors = [
            _Prior(x, sizes * base, reach * x.pattern)
            for x, base in zip(self.groups, bases, strict=True)
        ]

        gain = jnp.maximum(self.margins + over_arms(x.rates * x.lean for x in priors), 0)
        stake = gain / over_arms(x.rates**2 * x.total for x in priors)
        if limits := [limit for x in priors if (limit := x.largest_stake()) is not None]:
            stake = jnp.minimum(stake, over_arms(limits, jnp.min, jnp.minimum))
        logs = stake * self.margins - over_arms(x.cost(stake) for x in priors) - shift**2 / 2
        if len(priors) == 2:
            weights *= jnp.sqrt(priors[0].kept * priors[1].kept)
        else:
            logs += over_arms([jnp.log(priors[0].kept)]) / 2
        log_e = log_sum(logs, weights)
        if self.jeffreys is not None:
            log_e = jnp.logaddexp(
                log_e + math.log(1 - JEFFREYS), self.jeffreys + math.log(JEFFREYS)
            )
        return self.priced(log_e)


class _Prior(NamedTuple):
    """Each component's normal law of each arm's τ. Σ lean² / precision is at most shift²."""

    arms: Arms
    precision: Array
    lean: Array  # the precision times the centre

    @property
    def rates(self) -> Array:
        return self.arms.coefficients / self.arms.tilts.pulls

    @property
    def total(self) -> Array:
        return self.precision + self.arms.tilts.spread

    @property
    def kept(self) -> Array:
        return jnp.where(self.arms.shares > 0, self.precision / self.total, 1)

    def largest_stake(self) -> Array | None:
        if (most := self.arms.tilts.most(1 / self.total, self.rates)) is None:
            return None
        limits = jnp.where(jnp.isinf(most), 1, most) / jnp.where(
            self.rates == 0, 1, abs(self.rates)
        )
        return jnp.where(jnp.isinf(most), jnp.inf, limits)

    def cost(self, stake: Array) -> Array:
        centre, cost = self.arms.tilts.centre_and_cost(stake * self.rates, 1 / self.total)
        return jnp.where(
            self.arms.shares > 0, cost + centre * (self.precision * centre / 2 - self.lean), 0
        )


class ArmMartingales(Martingales):
    def refusal(self, goal: Goal) -> str | None:
        return self.problem.family.lacks_tilts(of_swaps=goal.piece_form is Swaps)

    def count(self, goal: Goal) -> int:
        return goal.union_size(self.problem.num_arms)

    def tilts(self, state: "State", counts: Array) -> GaussianTilts:
        """An arm with no pulls gets stand-ins, and leaves its pieces no evidence."""
        family = self.problem.family
        return family.tilts(counts, jnp.where(state.pulls > 0, state.means, family.typical(0.5)))

    def measured(self, state: "State") -> Array:
        return state.pulls > 0

    def own(self, state: "State") -> Any:
        """Each arm's tilts and pulls, and whether it counts."""
        counts = jnp.maximum(state.counts, 1)
        parts = self.tilts(state, counts), counts, self.measured(state)
        return jax.tree.map(lambda x: jnp.broadcast_to(x, counts.shape), parts)

    def summary(self, state: "State", answer: Array) -> Any:
        costing, weights = state.costing()
        pieces = state.goal.pieces(costing.point.values, answer)
        glr = functools.partial(costing.costs, answer, weights)
        form = _FORMS[type(pieces)](state, self.own(state), costing, pieces, answer)
        return _joined(state, glr, *form)


def pair_summary(
    state: "State", first: Array, second: Array, margins: Array, glr: Array
) -> ArmSummary:
    """Against the `first` arms leading the `second` by `margins` less than they seem to.

    The prior of an ordered pair is the same for every margin. It is not for exponential arms.
    """
    own, one = ArmMartingales(state.problem).own(state), jnp.ones((1, 1), state.dtype)
    groups = [
        Arms(jax.tree.map(lambda x, arms=arms: x[arms][None], own), sign, sign, one / 2)
        for arms, sign in ((first, one), (second, -one))
    ]
    return _joined(state, lambda: glr, groups, margins[None], jnp.isinf(glr))


def _joined(
    state: "State",
    glr: Callable[[], Array],
    groups: list[Arms],
    margins: Array,
    never: Array,
    prices: Array | None = None,
) -> ArmSummary:
    missing, sizes = jnp.array(False), jnp.zeros((), state.dtype)
    for group in groups:
        _, counts, pulled = group.tilts
        missing |= (~pulled & (group.shares > 0)).any(0)
        sizes += jnp.where(group.shares > 0, jnp.log(4 * counts), 0).sum(0)
    settled = jnp.where(never, jnp.inf, jnp.where(missing, 0, jnp.nan)).astype(state.dtype)[None]
    jeffreys = groups[0].tilts[0].jeffreys(glr, sizes)
    return ArmSummary(
        tuple(x._replace(tilts=x.tilts[0]) for x in groups), margins, settled, jeffreys, prices
    )


def _never(state: "State", costing: Costing, answer: Array) -> Array:
    return jnp.isinf(costing.costs(answer, state.costing()[1]))


def _sides(state: "State", own: Any, pieces: Pairs) -> tuple[Any, Any]:
    """The `own` of each piece's leader, and of its rival."""
    size = jnp.size(pieces.leaders)
    repeats = state.num_arms if size > 1 else 1
    first = jax.tree.map(lambda x: jnp.repeat(x[pieces.leaders].reshape(1, -1), repeats, 1), own)
    return first, jax.tree.map(lambda x: jnp.tile(x, (1, size)), own)


def _swaps(
    state: "State", own: Any, costing: Costing, pieces: Swaps, answer: Array
) -> tuple[Any, ...]:
    """The leaders' share of the prior grows with the rivals that each has."""
    (first, second), size = _sides(state, own, pieces), state.goal.size
    *coefficients, margins = first[0].swap_row(second[0], state.goal.epsilon)
    ratio, one = math.sqrt(max(state.num_arms - size, 1) / size), jnp.ones((1, 1), state.dtype)
    sides = zip((first, second), coefficients, (1, -1), (ratio, 1), strict=True)
    groups = [
        Arms(x, y * one, sign * x[0].direction() * one, part / (1 + ratio) * one)
        for x, y, sign, part in sides
    ]
    return groups, margins, _never(state, costing, answer)


def _pairs(
    state: "State", own: Any, costing: Costing, pieces: Pairs, answer: Array
) -> tuple[Any, ...]:
    one, margins = jnp.ones((1, 1), state.dtype), pieces.margins
    # A piece with no row has no evidence, or all there is, and any row will do.
    rowless = (pieces.other == 0) | jnp.isinf(margins)
    rates = (jnp.where(rowless, 1, x) * one for x in (pieces.own, pieces.other))
    groups = [
        Arms(x, y, y, one / 2) for x, y in zip(_sides(state, own, pieces), rates, strict=True)
    ]
    return groups, jnp.where(rowless, -1e6, margins)[None], _never(state, costing, answer)


def _singles(
    state: "State", own: Any, costing: Costing, pieces: Singles, answer: Array
) -> tuple[Any, ...]:
    signs = pieces.signs[None]
    arms = Arms(jax.tree.map(lambda x: x[None], own), signs, signs, jnp.ones_like(signs))
    return [arms], pieces.margins[None], _never(state, costing, answer)


def _rows(
    state: "State", own: Any, costing: Costing, pieces: Rows, answer: Array
) -> tuple[Any, ...]:
    alternatives = costing.against(answer)
    (rows, margins, counted), tilts = alternatives.pieces, own[0]
    used, variances = rows.any(1), (tilts.spread + tilts.scale) / tilts.pulls**2
    mix = jax.vmap(_strongest_mix, (0, 0, None))(rows, margins, variances)
    coefficients, margins = (mix[..., None] * rows).sum(1), (mix * margins).sum(1)
    shares = used / jnp.maximum(used.sum(1, keepdims=True), 1).astype(state.dtype)
    # With no row that is clear of the estimate there is no evidence, and any row will do.
    clear = coefficients.any(1)
    coefficients = jnp.where(clear[:, None], coefficients, 1)
    margins = jnp.where(clear, margins, -1e6)
    arms = Arms(jax.tree.map(lambda x: x[:, None], own), coefficients.T, rows.sum(1).T, shares.T)
    prices = state.goal.union_prices(alternatives.pieces, answer)
    return [arms], margins[None], ~counted, None if prices is None else prices[None]


def _strongest_mix(rows: Array, margins: Array, variances: Array) -> Array:
    """Weights on a piece's rows. Any are valid, and these nearly maximise its margin in errors."""
    if len(rows) == 1:
        return jnp.ones_like(margins)
    gram = dot(rows * variances, rows.T)

    def improve(step: Array, mix: Array) -> Array:
        row = step % len(rows)
        change = (margins[row] - dot(gram[row], mix)) / jnp.where(
            gram[row, row] > 0, gram[row, row], 1
        )
        return jnp.maximum(mix.at[row].add(change), 0)

    mix = jax.lax.fori_loop(0, _SWEEPS * len(rows), improve, jnp.zeros_like(margins))
    return mix / jnp.where(mix.any(), mix.max(), 1)


_FORMS: dict[type, Any] = {Rows: _rows, Singles: _singles, Pairs: _pairs, Swaps: _swaps}
