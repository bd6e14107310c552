"""What `EValue` needs from a run, for each piece of an answer, and the formulas that use it.

A summary does not depend on the rule's parameters, so a fit makes it once. Its arrays have the arms
or dimensions first, then the pieces, then any axes of a batch. Components go before them all.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.numerics.solvers.linalg import dot, inverse_form, weighted_gram
from jaxbandits.numerics.tracing.pytrees import pytree

# On 0/1 rewards, the weight of the Krichevsky-Trofimov term, which saves runs with huge gaps.
_JEFFREYS = 0.15
_SWEEPS, _SQUARINGS = 8, 8


def _ahead(values: Array, like: Array) -> Array:
    """One value a component, shaped to go before the axes of `like`."""
    return values.reshape(-1, *[1] * like.ndim)


def _log_sum(logs: Array, factors: Any) -> Array:
    """ln Σ factors · exp(logs) over the first axis."""
    top = jax.lax.stop_gradient(jnp.maximum(logs.max(0), -1e30))
    return top + jnp.log((factors * jnp.exp(logs - top)).sum(0) + jnp.finfo(top.dtype).tiny)


class _Arms(NamedTuple):
    """Some arms of each piece. Every array broadcasts to (arms, pieces)."""

    tilts: Any
    coefficients: Any  # they may depend on the data
    pattern: Any  # these must not: the direction in which the prior leans,
    shares: Any  # and each arm's share of its size; 0 for an arm outside the piece


@pytree
class ArmSummary:
    """Each piece as one row, whose errors Σ coefficients · d exceed its margin if it holds."""

    groups: tuple[_Arms, ...]  # the leaders and the rivals of swaps, or else all arms
    margins: Array  # (1, pieces)
    settled: Array  # the evidence where it needs no formula, else NaN
    jeffreys: Any
    prices: Any = None  # of each piece's share of δ, where shares differ

    def leader_share(self) -> Any:
        return self.groups[0].shares.ravel()[0] if len(self.groups) == 2 else None

    def log_e(self, rule: Any) -> Array:
        def over_arms(terms: Any, reduce: Any = jnp.sum, combine: Any = jnp.add) -> Array:
            axis = -self.margins.ndim
            return functools.reduce(
                combine,
                (x if x.shape[axis] == 1 else reduce(x, axis, keepdims=True) for x in terms),
            )

        sizes, shift, weights = (
            _ahead(x, self.margins) for x in (rule.sizes, rule.shift, rule.weights)
        )
        shares = [jnp.where(x.shares > 0, x.shares, 1) for x in self.groups]
        if rule.share is not None and len(shares) == 2:
            shares = [(share := _ahead(rule.share, self.margins)), 1 - share]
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
        log_e = _log_sum(logs, weights)
        if self.jeffreys is not None:
            log_e = jnp.logaddexp(
                log_e + math.log(1 - _JEFFREYS), self.jeffreys + math.log(_JEFFREYS)
            )
        if self.prices is not None:
            log_e -= self.prices
        return jnp.where(jnp.isnan(self.settled), log_e, self.settled)[0]


class _Prior(NamedTuple):
    """Each component's normal law of each arm's τ. Σ lean² / precision is at most shift²."""

    arms: _Arms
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


@pytree
class LinearSummary:
    """In the frame, scaled so that the default R is the identity."""

    gram: Array  # V, (d, d)
    to_frame: Any  # (d, d), for a metric in the user's coordinates
    moves: Array  # (d, pieces), to the closest point of each
    costs: Array  # (pieces,)

    def leader_share(self) -> None:
        return None

    def log_e(self, rule: Any) -> Array:
        metric = _metric(rule, self.to_frame, self.gram)
        lengths = self.moves**2
        if rule.metric is not None:
            lengths = self.moves * (metric[:, :, None] * self.moves[None]).sum(1)
        live = (self.costs > 0) & (self.costs < jnp.inf)
        costs = jnp.where(live, self.costs, 1)
        shrunk = costs / (1 + _ahead(rule.sizes, costs) * (lengths.sum(0) / (2 * costs)))
        logs = shrunk - _volumes(rule.sizes, self.gram, metric)[:, None]
        return jnp.where(live, _log_sum(logs, _ahead(rule.weights, costs)), self.costs)


def _metric(rule: Any, to_frame: Array, gram: Array) -> Array:
    eye = jnp.eye(len(gram), dtype=gram.dtype).reshape(*gram.shape[:2], *[1] * (gram.ndim - 2))
    if rule.metric is None:
        return eye
    own = jnp.einsum("ai...,ab,bj...->ij...", to_frame, rule.metric, to_frame, precision="highest")
    return own + eye * ~to_frame.any(0)


def _volumes(sizes: Array, gram: Array, metric: Array) -> Array:
    """ln det(I + V/(n R))/2 for each size n."""

    def log_det(matrix: Array) -> Array:
        """By elimination, on the two axes after the first."""
        total: Any = 0
        while matrix.shape[1]:
            pivot = matrix[:, :1, :1]
            total += jnp.log(pivot[:, 0, 0])
            matrix = matrix[:, 1:, 1:] - matrix[:, 1:, :1] / pivot * matrix[:, :1, 1:]
        return total

    return (log_det(metric + gram / _ahead(sizes, gram)) - log_det(metric[None])) / 2


def _scaled(frame: Any, problem: Any, weights: Array) -> tuple[Array, Array, Array]:
    """V, the way into the frame, and the factor on arms that makes their mean square I."""
    unit = problem.noise_unit * problem.num_arms**0.5
    to_frame = jnp.where(frame.spanned, frame.basis, 0) * problem.num_arms**0.5
    return weighted_gram(frame.arms * unit, weights), to_frame, unit


def linear_level(rule: Any, problem: Any, counts: Array, log_inverse_delta: Array) -> Array:
    """What |estimate − θ|²_V / 2 ever exceeds with chance δ at most; inf while V is singular."""
    frame = problem.frame(None)
    gram, to_frame, _ = _scaled(frame, problem, counts)
    metric, form = _metric(rule, to_frame, gram), inverse_form(gram)
    power = dot(dot(form.transform.T * form.scales, form.transform), metric)
    # The trace of a high power of V⁻¹R bounds its largest eigenvalue, within d^(1/256).
    log_largest: Any = 0
    for step in range(_SQUARINGS + 1):
        trace = jnp.trace(power)
        log_largest += jnp.log(trace) / 2**step
        power = dot(power / trace, power / trace)
    levels = log_inverse_delta - jnp.log(rule.weights) + _volumes(rule.sizes, gram, metric)
    level = ((1 + rule.sizes * jnp.exp(log_largest)) * levels).min()
    return jnp.where((frame.spanned & (form.scales == 0)).any(), jnp.inf, level)


@functools.singledispatch
def summary(problem: Any, state: Any, answer: Array) -> Any:
    """For an answer in the form of a run."""


@summary.register
def _linear(problem: LinearProblem, state: Any, answer: Array) -> LinearSummary:
    costs, moves = state.path.closest_moves(state, answer)
    gram, to_frame, unit = _scaled(state.frame, problem, state.counts)
    return LinearSummary(gram, to_frame, jnp.where(state.frame.spanned, moves, 0).T / unit, costs)


@summary.register
def _arms(problem: Problem, state: Any, answer: Array) -> ArmSummary:
    form = _swaps if state.path.swaps_arms else _levels if state.path.moves_one_arm else _rows
    return _joined(state, *form(state, answer, _own(state)))


def pair_summary(state: Any, first: Array, second: Array, margins: Array, glr: Array) -> ArmSummary:
    """Against the `first` arms leading the `second` by `margins` less than they seem to.

    The prior of an ordered pair is the same for every margin. It is not for exponential arms.
    """
    own, one = _own(state), jnp.ones((1, 1), state.dtype)
    groups = [
        _Arms(jax.tree.map(lambda x, arms=arms: x[arms][None], own), sign, sign, one / 2)
        for arms, sign in ((first, one), (second, -one))
    ]
    return _joined(state, groups, margins[None], glr)


def _own(state: Any) -> Any:
    # An arm with no pulls gets stand-ins, and leaves its pieces no evidence.
    family, counts, pulled = state.problem.family, jnp.maximum(state.counts, 1), state.pulls > 0
    tilts = family.tilts(counts, jnp.where(pulled, state.means, family.typical(0.5)))
    return jax.tree.map(lambda x: jnp.broadcast_to(x, counts.shape), (tilts, counts, pulled))


def _joined(
    state: Any, groups: list[_Arms], margins: Array, costs: Array, prices: Any = None
) -> ArmSummary:
    family, missing, sizes = state.problem.family, jnp.array(False), jnp.zeros((), state.dtype)
    for group in groups:
        _, counts, pulled = group.tilts
        missing |= (~pulled & (group.shares > 0)).any(0)
        sizes += jnp.where(group.shares > 0, jnp.log(4 * counts), 0).sum(0)
    settled = jnp.where(jnp.isinf(costs), costs, jnp.where(missing, 0, jnp.nan))[None]
    jeffreys = jnp.where(jnp.isinf(costs), 0, costs - sizes / 2)[None] if family.is_binary else None
    return ArmSummary(
        tuple(x._replace(tilts=x.tilts[0]) for x in groups), margins, settled, jeffreys, prices
    )


def _swaps(state: Any, answer: Array, own: Any) -> tuple[list[_Arms], Array, Array]:
    """Each arm of the answer against each arm, in that order."""
    size, count = state.goal.size, state.num_arms
    leaders = state.path.public_answer(state.goal, answer)
    costs = state.path.piece_evidence(state, answer, None)
    first = jax.tree.map(
        lambda x: jnp.repeat(x[leaders].reshape(1, -1), count if size > 1 else 1, 1), own
    )
    second = jax.tree.map(lambda x: jnp.tile(x, (1, size)), own)
    *coefficients, margins = first[0].swap_row(second[0], state.goal.epsilon)
    ratio, one = math.sqrt(max(count - size, 1) / size), jnp.ones((1, 1), state.dtype)
    sides = zip((first, second), coefficients, (1, -1), (ratio, 1), strict=True)
    groups = [
        _Arms(x, y * one, sign * x[0].direction() * one, part / (1 + ratio) * one)
        for x, y, sign, part in sides
    ]
    return groups, margins, costs


def _levels(state: Any, answer: Array, own: Any) -> tuple[list[_Arms], Array, Array]:
    """Each arm against its own bar."""
    signs = jnp.where(answer ^ state.goal.lowest, 1, -1).astype(state.dtype)[None]
    arms = _Arms(jax.tree.map(lambda x: x[None], own), signs, signs, jnp.ones_like(signs))
    margins = state.goal.margins(state.point()[0].values, answer)
    return [arms], margins[None], state.path.piece_evidence(state, answer, None)


def _rows(state: Any, answer: Array, own: Any) -> tuple[list[_Arms], Array, Array, Any]:
    alternatives = state.path.contest(state.point()[0], state.goal, answer).against(answer)
    (rows, margins, counted), tilts = alternatives.pieces, own[0]
    # Only 0/1 rewards need the costs themselves.
    costs = alternatives.project(state.counts).costs if state.problem.family.is_binary else 0
    used, variances = rows.any(1), (tilts.spread + tilts.scale) / tilts.pulls**2
    mix = jax.vmap(_strongest_mix, (0, 0, None))(rows, margins, variances)
    coefficients, margins = (mix[..., None] * rows).sum(1), (mix * margins).sum(1)
    shares = used / jnp.maximum(used.sum(1, keepdims=True), 1).astype(state.dtype)
    # With no row that is clear of the estimate there is no evidence, and any row will do.
    clear = coefficients.any(1)
    coefficients, margins = (
        jnp.where(clear[:, None], coefficients, 1),
        jnp.where(clear, margins, -1e6),
    )
    arms = _Arms(jax.tree.map(lambda x: x[:, None], own), coefficients.T, rows.sum(1).T, shares.T)
    costs = jnp.where(counted, costs, jnp.inf).astype(state.dtype)
    prices = state.goal.union_prices(alternatives.pieces, answer)
    return [arms], margins[None], costs, None if prices is None else prices[None]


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
