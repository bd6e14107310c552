"""The least of Σ weights · d(targets, means(θ)) near a start, where rows @ values(θ) ≤ bounds.

Damped Newton steps lower an augmented Lagrangian. Its least is below the constrained one, so a
search that is cut short errs toward too little evidence. It asks for no convexity, no full rank
and no finite minimiser.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.solvers.linalg import inner, inverse_form
from jaxbandits.numerics.tracing.pytrees import choose

# The first penalty, over the one that would close half of the distance to a linear constraint.
_PENALTY = 30.0
# A step changes no slope by more than about the exponential of this.
_MOST_TURN = 4.0
_MOST_STEPS, _MOST_ROUGH_STEPS = 150, 20


class Found(NamedTuple):
    theta: Array
    lower: Array  # about the least that this search could still reach; inf if it never started
    pending: Array  # what its next step would gain
    finished: Array


class Objective(NamedTuple):
    model: Any
    targets: Array  # (K,)
    weights: Array  # (K,)
    rows: Array  # (R, Z)
    bounds: Array  # (R,)

    def divergences(self, theta: Array) -> Array:
        family, means = self.model.family, self.model.means(theta)
        return family.kl(self.targets, family.inside(means))

    def cost(self, theta: Array) -> Array:
        return misfit(self.model, self.targets, self.weights, theta)

    def excess(self, theta: Array) -> Array:
        return inner(self.rows, self.model.values(theta)[None]) - self.bounds

    def rounding(self, theta: Array) -> Array:
        """Of each `excess`."""
        sizes = inner(abs(self.rows), abs(self.model.values(theta))[None])
        return 8 * jnp.finfo(theta.dtype).eps * sizes

    def strains(self, means: Array) -> Array:
        """The slope of each arm's divergence in its mean."""
        means = self.model.family.inside(means)
        return (means - self.targets) / self.model.family.variance(means)

    def gradient(self, theta: Array, forces: Any) -> Array:
        """Of the cost plus Σ forces · excess. `forces` is a function of the excess."""
        (means, excess), pull = jax.vjp(lambda x: (self.model.means(x), self.excess(x)), theta)
        return pull((self.weights * self.strains(means), forces(excess)))[0]

    def information(self, theta: Array) -> Array:
        """Fisher's, with a trace more on the diagonal."""
        family, slopes = self.model.family, jax.jacfwd(self.model.means)(theta).T
        precisions = self.weights / family.variance(family.inside(self.model.means(theta)))
        matrix = inner(slopes[:, None] * precisions[None, None], slopes[None])
        return matrix * (
            1 + 64 * jnp.finfo(theta.dtype).eps * jnp.eye(len(theta), dtype=theta.dtype)
        )

    def bends(self, theta: Array) -> Array:
        """How fast the slope of the means changes along each coordinate, as a share of itself."""

        def along(axis: Array) -> Array:
            def slope(x: Array) -> Array:
                return jax.jvp(self.model.means, (x,), (axis,))[1]

            first, second = (abs(x).max() for x in jax.jvp(slope, (theta,), (axis,)))
            return jnp.where(first > 0, second / first, 0)

        return jax.vmap(along)(jnp.eye(len(theta), dtype=theta.dtype))

    def penalties(self, theta: Array) -> Array:
        normals, form = jax.jacfwd(self.excess)(theta), inverse_form(self.information(theta))
        give = inner(inner(normals[:, None], form.transform[None]) ** 2, form.scales[None])
        # Where a row has no slope, its distance is all that there is to go by.
        give += self.excess(theta) ** 2 / (1e4 * self.weights.sum())
        return _PENALTY / jnp.where((give > 0) & (give < jnp.inf), give, 1)

    def search(self, starts: Array, *, rough: bool) -> Found:
        """From each start. The first gives the scales for all. There is no derivative."""
        own, starts = jax.lax.stop_gradient((self, starts))
        scales = own.penalties(starts[0]), jnp.nan_to_num(jnp.diagonal(own.information(starts[0])))
        return jax.vmap(lambda start: _descend(own, start, *scales, rough))(starts)


def misfit(model: Any, means: Array, weights: Array, theta: Array) -> Array:
    """Σ weights · d(means, model.means(θ)), which is infinite where the model has no meaning."""
    family, fitted = model.family, model.means(theta)
    divergences = family.kl(means, family.inside(fitted))
    cost = inner(weights, jnp.where(weights > 0, divergences, 0))
    return jnp.where(family.in_range(fitted).all() & ~jnp.isnan(cost), cost, jnp.inf)


class _Attempt(NamedTuple):
    theta: Array
    merit: Array
    gain: Array  # that was expected; inf if the curvature was not positive
    units: Array


class _Iterate(NamedTuple):
    theta: Array
    multipliers: Array
    penalties: Array
    last_change: Array  # in nats, of the multipliers
    units: Array  # of curvature, for each coordinate
    damping: Array
    merit: Array
    pending: Array
    finished: Array
    steps: Array


def _descend(
    objective: Objective, start: Array, penalties: Array, units: Array, rough: bool
) -> Found:
    info = jnp.finfo(start.dtype)
    eps, tiny = float(info.eps), float(info.tiny) ** 0.5
    tolerance, eye = 1e-4 if rough else eps**0.85, jnp.eye(len(start), dtype=start.dtype)

    def forces(at: _Iterate, excess: Array) -> Array:
        return jnp.maximum(at.multipliers + at.penalties * excess, 0)

    def merit(at: _Iterate, theta: Array) -> Array:
        excess = jnp.maximum(objective.excess(theta), -at.multipliers / at.penalties)
        value = objective.cost(theta) + inner(excess, at.multipliers + at.penalties * excess / 2)
        return jnp.where(jnp.isnan(value), jnp.inf, value)

    def attempt(at: _Iterate) -> _Attempt:
        """A Newton step, and then more in all but the coordinate that it bent most.

        They bring a long step back to the floor of a curved valley, along which it would creep.
        """

        def twice(theta: Array) -> tuple[Array, Array]:
            return (objective.gradient(theta, lambda excess: forces(at, excess)),) * 2

        def advance(index: Array, carry: tuple[Array, Array, _Attempt]) -> Any:
            (theta, free, best), first = carry, index == 0
            hessian, gradient = jax.jacfwd(twice, has_aux=True)(theta)
            units = jnp.fmax(abs(jnp.diagonal(hessian)), jnp.where(first, at.units / 10, 0)) + tiny
            damping = jnp.where(first, at.damping, jnp.minimum(at.damping, 1e3 * eps))
            form = inverse_form(
                (hessian + eye * (damping * units)[None]) * free[:, None] * free[None]
            )
            whitened = inner(form.transform, gradient[None])
            move = inner(form.transform.T, (form.scales * whitened)[None])
            gain = inner(form.scales * whitened, whitened) / 2 * (1 + damping)
            gain = jnp.where((form.scales > 0).all(), gain, jnp.inf)
            # Out on a plateau there is nothing to gain, and further out derivatives overflow.
            turns = bends * abs(move)
            idle = (turns > 0.1) & (abs(jnp.diagonal(hessian)) * move**2 < eps / 10 * abs(at.merit))
            move = jnp.where(idle, 0, move * _MOST_TURN / jnp.maximum(turns, _MOST_TURN))
            here = _Attempt(theta - move, merit(at, theta - move), gain, units)
            kept = choose(
                here.merit < best.merit, here._replace(gain=best.gain, units=best.units), best
            )
            bent = (bends * abs(move)).argmax() == jnp.arange(len(theta))
            return here.theta, jnp.where(first & bent, 0, free), choose(first, here, kept)

        bends, blank = objective.bends(at.theta), _Attempt(at.theta, at.merit, at.merit, at.units)
        carry = at.theta, jnp.ones_like(at.theta), blank
        return jax.lax.fori_loop(0, 2 if rough else 3, advance, carry)[2]

    def step(at: _Iterate) -> _Iterate:
        trial, after, pending, units = attempt(at)
        means, before = objective.model.means(at.theta), merit(at, at.theta)
        rounding = objective.rounding(at.theta)
        strain = inner(objective.weights, abs(objective.strains(means) * means))
        noise = 8 * eps * (abs(before) + strain)
        noise += inner(forces(at, objective.excess(at.theta)), rounding)
        better = (pending < jnp.inf) & (after <= before + noise) & (after < jnp.inf)
        theta = jnp.where(better, trial, at.theta)

        multipliers = forces(at, objective.excess(theta))
        change = ((multipliers - at.multipliers) ** 2 / at.penalties).sum() / 2
        floor = tolerance * abs(before) + noise**2 / (abs(before) + noise + tiny)
        floor += inner(at.penalties, rounding**2) + tolerance**2 * 1e-4
        settled = better & (pending <= 0.05 * change + floor)
        slow = settled & (change > jnp.maximum(at.last_change / 10, 100 * floor))
        return _Iterate(
            theta,
            jnp.where(settled, multipliers, at.multipliers),
            at.penalties * jnp.where(slow & (at.penalties < 1e9 * penalties), 10, 1),
            jnp.where(settled, change, at.last_change),
            units,
            jnp.where(
                better, jnp.maximum(at.damping / 5, 64 * eps), jnp.maximum(at.damping * 6, 1e-6)
            ),
            jnp.where(better, after, before),
            jnp.where(pending < jnp.inf, pending, at.pending),
            settled & (change <= floor),
            at.steps + 1,
        )

    def unfinished(at: _Iterate) -> Array:
        most = _MOST_ROUGH_STEPS if rough else _MOST_STEPS
        return ~at.finished & (at.steps < most) & (at.damping < 1e12) & (at.merit < jnp.inf)

    zero, no, none = jnp.zeros_like(start[0]), jnp.array(False), jnp.zeros_like(penalties)
    far = zero + jnp.inf
    first = _Iterate(start, none, penalties, far, units, zero + 1e-4, zero, far, no, jnp.int32(0))
    last = jax.lax.while_loop(unfinished, step, first)
    # Multipliers that overshot leave θ deep inside, with a merit that says nothing of its cost.
    cost = objective.cost(last.theta)
    lower = jnp.where(last.merit < 0.9 * cost, cost, last.merit)
    return Found(last.theta, lower, jnp.where(last.finished, 0, last.pending), last.finished)


def least(found: Found) -> Found:
    """The best of several, by a selection that lanes can vectorise."""
    best = jax.tree.map(lambda x: x[0], found)
    for index in range(1, len(found.lower)):
        other = jax.tree.map(lambda x, index=index: x[index], found)
        best = choose(other.lower < best.lower, other, best)
    return best
