"""What it costs to move the θ of a general model into each piece."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal, Pieces
from jaxbandits.models.alternatives import Alternatives, ModelAt, Projection
from jaxbandits.models.general.model import Model, is_feasible, local_minima, slack_of
from jaxbandits.models.general.search import Found, Objective, least, misfit
from jaxbandits.models.general.starts import starts_anywhere, starts_around
from jaxbandits.numerics.maximin.cutting_planes import cut_down
from jaxbandits.numerics.maximin.functions import Bracket, Concave, Expansion
from jaxbandits.numerics.solvers.linalg import dot, inner, inverse_form, mixed_gram
from jaxbandits.numerics.tracing.pytrees import pytree

# At so many points, a row with no slope is taken to be constant.
_NEAR_PROBES, _FAR_PROBES = 4, 28
# A piece has so many functions, for the local minima within this factor of its least.
_MOST_TIES, _NEAR_TIE = 3, 1.1


class Observed(NamedTuple):
    means: Array
    pulls: Array


@pytree
class ModelPoint(ModelAt):
    """A model at θ. In a run that is the estimate, from what was `observed`."""

    model: Model
    theta: Array
    observed: Observed | None = None

    def tightened(self, functions: Concave, found: Bracket, aim: Array, cutoff: Array) -> Bracket:
        return cut_down(functions, found, aim, cutoff)

    @property
    def values(self) -> Array:
        return self.model.values(self.theta)

    @property
    def num_arms(self) -> int:
        return len(jax.eval_shape(self.model.means, self.theta))

    @property
    def functions_per_piece(self) -> int:
        return 1 if self.observed else _MOST_TIES

    def values_at(self, parameter: Array) -> Array:
        return self.model.values(parameter)

    def moved(self, move: Array) -> Array:
        return self.theta - move

    def alternatives(self, goal: Goal, answer: Array) -> Alternatives:
        pieces = goal.pieces(self.values, answer).dense()
        model, theta, rows = jax.lax.stop_gradient((self.model, self.theta, pieces.rows))
        probes = starts_around(model, theta, _NEAR_PROBES), starts_anywhere(theta, _FAR_PROBES)
        slopes = jnp.nan_to_num(jax.vmap(jax.jacfwd(model.values))(jnp.concatenate(probes)))
        slopes = jnp.concatenate(slopes, 1).T[None, None]
        rounding = 8 * jnp.finfo(theta.dtype).eps * inner(abs(rows[:, :, None]), abs(slopes))
        varies = (abs(inner(rows[:, :, None], slopes)) > rounding).any(-1)
        pieces = pieces._replace(rows=jnp.where(varies[..., None], pieces.rows, 0))
        pieces = pieces.without_constants(goal.closed_pieces(answer))
        return (
            RunAlternatives(self, pieces) if self.observed else ModelAlternatives.of(self, pieces)
        )

    def objectives(self, pieces: Pieces, targets: Array, weights: Array) -> Any:
        """A function of a function of one piece's objective, which it maps over all."""
        # A piece that needs no search gets a constraint that always holds.
        idle = (pieces.reached | ~pieces.counted)[:, None]
        rows = jnp.where(idle[..., None], 0, pieces.rows)
        bounds = jnp.where(idle, 0, inner(rows, self.values[None, None]) - pieces.margins)

        def over_pieces(function: Any) -> Any:
            whole = self.model, targets, weights
            return jax.vmap(lambda *own: function(Objective(*whole, *own)))(rows, bounds)

        return over_pieces


@pytree
class _OfPoint(Alternatives):
    point: ModelPoint
    pieces: Pieces

    def _projection(self, costs: Array, slopes: Array, thetas: Array) -> Projection:
        moving = (self.pieces.counted & ~self.pieces.reached)[:, None]
        costs = jnp.where(self.pieces.counted, jnp.where(moving[:, 0], costs, 0), jnp.inf)
        moves = self.point.theta[None] - thetas
        return Projection(costs, jnp.where(moving, slopes, 0), jnp.where(moving, moves, 0))


@pytree
class RunAlternatives(_OfPoint):
    """As a run needs them: low by a little, with no derivative."""

    def project(self, weights: Array) -> Projection:
        model, theta, total = self.point.model, self.point.theta, weights.sum()
        observed: Any = self.point.observed
        fitted = model.means(theta)
        # Under the pulls a cost is the log likelihood given up, which the residuals take part in.
        is_evidence = (weights == observed.pulls).all()
        targets = jnp.where(is_evidence, observed.means, fitted)

        def solve(objective: Objective) -> tuple[Array, Array, Array]:
            found = local_minima(objective, theta, rough=True)
            best = least(found)
            cost = best.lower - best.pending - objective.cost(theta)
            cost = jnp.where(jnp.isnan(best.lower), jnp.nan, jnp.fmax(cost, 0))
            slopes = objective._replace(targets=fitted).divergences(best.theta)
            return cost, jnp.where(jnp.isfinite(slopes), slopes, 0), best.theta

        # Searches stop by their gain in nats, so shares of pulls must not look like small counts.
        scale = jnp.where(total > 0, total, 1)
        costs, slopes, thetas = self.point.objectives(self.pieces, targets, weights / scale)(solve)
        found = self._projection(jnp.where(total > 0, costs * total, 0), slopes, thetas)
        limited = self.pieces.counted | ~self.pieces.counted.any()
        most = jnp.where(is_evidence & limited, self._most_evidence(observed), jnp.inf)
        return found._replace(costs=jnp.minimum(found.costs, most))

    def _most_evidence(self, observed: Observed) -> Array:
        """From a fit that is lost on a plateau, every piece looks far away or empty.

        So evidence waits for the first restarts, and for a misfit that chance can excuse.
        """
        means, pulls = observed
        excused = len(pulls) / 2 + 2 * len(pulls) ** 0.5 + 3
        is_lost = misfit(self.point.model, means, pulls, self.point.theta) > excused
        return jnp.where(is_lost, 0, pulls.sum() ** 2 / 128)

    def expand(self, weights: Array) -> Expansion:
        costs, slopes, _ = self.project(weights)
        most = jnp.finfo(costs.dtype).max ** 0.25
        return Expansion(jnp.where(self.counted, costs.clip(1 / most, most), 1), slopes, None)  # type: ignore[arg-type]


@pytree
class ModelAlternatives(_OfPoint):
    """At the truth. Close local minima are functions of their own, so that a tie is no kink."""

    kept: Array | None = None  # the functions that take part

    @classmethod
    def of(cls, point: ModelPoint, pieces: Pieces) -> Self:
        """A piece does not count if no search can reach it."""
        fixed, own = jax.lax.stop_gradient((point, pieces))

        def is_reached(objective: Objective) -> Array:
            found = local_minima(objective, fixed.theta, rough=False)
            inside = jax.vmap(lambda x: is_feasible(objective, fixed.theta, x))(found.theta)
            return (inside | jnp.isnan(found.lower)).any()

        means = fixed.model.means(fixed.theta)
        reachable = fixed.objectives(own, means, jnp.ones_like(means) / len(means))(is_reached)
        return cls(point, pieces._replace(counted=pieces.counted & reachable))

    def _functions(self, array: Array) -> Array:
        """From (pieces, ties, ...)."""
        array = array.reshape(-1, *array.shape[2:])
        return array if self.kept is None else array[self.kept]

    def _repeated(self, array: Array) -> Array:
        return self._functions(jnp.repeat(array[:, None], self.point.functions_per_piece, 1))

    @property
    def counted(self) -> Array:
        return self._repeated(self.pieces.counted)

    @property
    def traits(self) -> tuple[None, Array]:
        return None, self._repeated(self.pieces.flattened)

    def only(self, kept: Array) -> Self:
        return dataclasses.replace(self, kept=kept if self.kept is None else self.kept[kept])

    def project(self, weights: Array) -> Projection:
        costs, slopes, thetas, _, doubts = self._solved(weights)
        pieces, best = jnp.arange(len(costs)), costs.argmin(1)
        # With no gap to show it in, a cost that is in doubt is no number.
        trust = jnp.where(doubts[pieces, best] > 1e-3 * costs[pieces, best], jnp.nan, 1)
        return self._projection(
            costs[pieces, best] * trust, slopes[pieces, best], thetas[pieces, best]
        )

    def expand(self, weights: Array) -> Expansion:
        costs, slopes, _, responses, doubts = map(self._functions, self._solved(weights))
        costs -= jnp.minimum(doubts, 0.999 * jax.lax.stop_gradient(costs))
        return Expansion(costs, slopes, lambda mixture: mixed_gram(responses, mixture))

    def _solved(self, weights: Array) -> tuple[Array, ...]:
        model, start, total = self.point.model, self.point.theta, weights.sum()
        total = jnp.where(total > 0, total, 1)

        def solve(objective: Objective) -> tuple[Array, ...]:
            fixed, origin = jax.lax.stop_gradient((objective, start))
            found = local_minima(fixed, origin, rough=False)
            inside = jax.vmap(lambda theta: is_feasible(fixed, origin, theta))(found.theta)
            best = jnp.where(inside, found.lower, jnp.inf).argmin()
            near = inside & found.finished & (found.lower <= _NEAR_TIE * found.lower[best])
            thetas = _distinct(fixed, found, near.at[best].set(True))
            thetas = jnp.where(inside.any(), thetas, origin)
            thetas, responses = jax.vmap(lambda x: _following(objective, origin, x))(thetas)
            slopes = jax.vmap(objective.divergences)(thetas)
            # What an unfinished search might still gain is left out of the cost, and so is a gap.
            pending = found.pending[best] + found.lower[best] - found.lower.min()
            doubt = pending - jnp.finfo(start.dtype).eps ** 0.6 * found.lower[best]
            doubt = jnp.where(inside.any(), jnp.maximum(doubt, 0), jnp.nan)
            return slopes, thetas, responses, jnp.full(len(thetas), doubt)

        over_pieces = self.point.objectives(self.pieces, model.means(start), weights / total)
        slopes, thetas, responses, doubts = over_pieces(solve)
        idle = (self.pieces.reached | ~self.pieces.counted)[:, None]
        slopes, doubts = jnp.where(idle[..., None], 1, slopes), jnp.where(idle, 0, doubts)
        costs = dot(slopes, weights) * jnp.where(jnp.isnan(doubts), jnp.nan, 1)
        doubts *= jax.lax.stop_gradient(total)
        return costs, slopes, thetas, responses / jnp.sqrt(total), doubts


def _distinct(objective: Objective, found: Found, waiting: Array) -> Array:
    """The least minima, each once. They keep their order as the weights change and starts stray."""
    slopes = jax.vmap(objective.divergences)(found.theta)
    marks = dot(slopes, jnp.linspace(1, 2, slopes.shape[1], dtype=slopes.dtype) ** 2)
    places = jnp.zeros(0, int)
    for _ in range(_MOST_TIES):
        index = jnp.where(waiting, found.lower, jnp.inf).argmin()
        spare = places[marks[places].argmax()] if len(places) else index
        places = jnp.append(places, jnp.where(waiting.any(), index, spare))
        apart = inner(abs(slopes - slopes[index][None]), objective.weights[None])
        waiting &= apart > 0.01 * found.lower[index]
    return found.theta[places[marks[places].argsort()]]


def _following(objective: Objective, origin: Array, theta: Array) -> tuple[Array, Array]:
    """A local minimum with its derivatives, and the E (K, d) with −E E' its cost's Hessian in w."""
    fixed, eps = jax.lax.stop_gradient(objective), jnp.finfo(theta.dtype).eps
    binding = fixed.excess(theta) >= -slack_of(fixed, origin, theta)
    normals = jnp.where(binding[:, None], jax.jacfwd(fixed.excess)(theta), 0)
    units = jnp.diagonal(fixed.information(origin)) + jnp.diagonal(fixed.information(theta))
    ridge = jnp.diag(64 * eps * units + jnp.finfo(theta.dtype).tiny ** 0.5)

    def whitened(matrix: Array) -> tuple[Array, Array, Array]:
        """W with W' W its inverse; the normals under W; and the inverse of their Gram matrix."""
        form = inverse_form(matrix + ridge)
        whitening = jnp.sqrt(form.scales)[:, None] * form.transform
        gram = inverse_form(dot(planes := dot(normals, whitening.T), planes.T))
        return whitening, planes, dot(gram.transform.T * gram.scales[None], gram.transform)

    whitening, planes, inverse = whitened(jnp.diag(units))
    multipliers = -dot(inverse, dot(planes, dot(whitening, fixed.gradient(theta, jnp.zeros_like))))
    hessian = jax.jacfwd(lambda x: fixed.gradient(x, lambda _: multipliers))(theta)
    # Stiffness across the binding rows changes no solution, and makes the matrix definite.
    stiffness = 10 * fixed.penalties(theta)
    whitening, planes, inverse = whitened(hessian + dot(normals.T * stiffness[None], normals))

    # The search ends close to the rows, and this puts it on them.
    theta -= dot(dot(dot(inverse, jnp.where(binding, fixed.excess(theta), 0)), planes), whitening)
    # These Newton steps go nowhere. Each makes one more order of the derivatives right.
    for _ in range(2):
        excess = jnp.where(binding, objective.excess(theta), 0)
        forces = multipliers + stiffness * excess
        free = -dot(whitening, objective.gradient(theta, lambda _, forces=forces: forces))
        change = dot(inverse, dot(planes, free) + excess)
        move = dot(free - dot(change, planes), whitening)
        theta += move - jax.lax.stop_gradient(move)
        multipliers += change - jax.lax.stop_gradient(change)

    means, slopes = objective.model.means(theta), jax.jacfwd(objective.model.means)(theta)
    responses = dot(objective.strains(means)[:, None] * slopes, whitening.T)
    return theta, responses - dot(dot(dot(responses, planes.T), inverse), planes)
