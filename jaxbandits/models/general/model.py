"""The protocol of a model of your own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.models.general.search import Found, Objective, least
from jaxbandits.models.general.starts import starts_anywhere, starts_around
from jaxbandits.numerics.tracing.ownership import overridden
from jaxbandits.numerics.tracing.pytrees import lists_to_arrays

# The searches for a piece: in an allocation, and at each pull of a run.
_STARTS, _ROUGH_STARTS = 32, 8
_PROBES = 128


class Model:
    """How the arms' means follow from a parameter θ. Subclass it as a `@jb.pytree`.

    Write `means`, and give a `family` as a class attribute or a field. θ ranges over all of R^d, so
    write a positive number by its logarithm. Fields hold real numbers, so annotate indices as
    `int`. `jb.check_model` tests the result.

    The model is never linearised. But a local minimum overstates a cost, so T can be too low and a
    run can stop too soon: no allocation is `certified`, and no run `proven`.

    Attributes:
        family: The law of the rewards, which their mean must fix.

    Example:
        @jb.pytree
        class Emax(jb.Model):
            doses: jax.Array
            family = jb.Gaussian(0.5)

            def means(self, theta):
                base, gain, log_ed50 = theta
                return base + gain * self.doses / (jnp.exp(log_ed50) + self.doses)

        trial = jb.ModelBandit(Emax([0.0, 1, 2, 4, 8]), [0.0, 1.0, 0.5])
        assert abs(jb.characteristic_time(trial, jb.AboveLevel(0.45)) - 112.25) < 0.2
    """

    family: Any

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.metadata.get("static"):
                continue
            lists_to_arrays(self, field.name)
            # Powers of doses that were typed without a point would overflow.
            value = getattr(self, field.name)
            whole = jnp.issubdtype(getattr(value, "dtype", bool), jnp.integer)
            if whole and field.type not in (int, "int"):
                object.__setattr__(self, field.name, 1.0 * value)

    def means(self, theta: Array) -> Array:
        """The mean reward of each arm: (d,) to (K,)."""
        raise NotImplementedError

    def values(self, theta: Array) -> Array:
        """Optional: what the goal reads, (Z,). By default the means."""
        return self.means(theta)

    def estimate(self, means: Array, weights: Array, start: Array) -> Array:
        """Optional: the θ of least Σ weights · d(means, self.means(θ)).

        By default it takes damped Newton steps from `start`. A run's first start is zeros.
        """
        means, weights, start = (
            jnp.asarray(x, jnp.result_type(start, 1.0)) for x in (means, weights, start)
        )
        nothing = jnp.zeros((0, len(self.values(start))), start.dtype)
        objective = Objective(self, means, weights, nothing, nothing[:, 0])
        return objective.search(start[None], rough=False).theta[0]

    def closest(
        self, means: Array, weights: Array, rows: Array, bounds: Array, start: Array
    ) -> Array:
        """Optional: the same, subject to `rows @ self.values(θ) <= bounds`. NaN if no θ is so.

        By default it is the best of local searches from `start` and from points around it.
        """
        given = means, weights, rows, bounds, start
        *parts, start = (jnp.asarray(x, jnp.result_type(start, 1.0)) for x in given)
        objective = Objective(self, *parts)
        found = objective.search(_starts(objective, start, _STARTS), rough=False)
        inside = jax.vmap(lambda theta: is_feasible(objective, start, theta))(found.theta)
        best = least(found._replace(lower=jnp.where(inside, found.lower, jnp.inf)))
        return jnp.where(best.lower < jnp.inf, best.theta, jnp.nan)


def local_minima(objective: Objective, start: Array, *, rough: bool) -> Found:
    """All that the default `closest` finds, since two can tie at the optimal weights."""
    if "closest" not in overridden(objective.model):
        starts = _starts(objective, start, _ROUGH_STARTS if rough else _STARTS)
        return objective.search(starts, rough=rough)
    objective, start = jax.lax.stop_gradient((objective, start))
    theta = jnp.asarray(objective.model.closest(*objective[1:], start), start.dtype)
    # A point short of the piece is a fault, and must not pass for an empty piece.
    inside, empty = is_feasible(objective, start, theta), jnp.isnan(theta).any()
    lower = jnp.where(empty, jnp.inf, jnp.where(inside, objective.cost(theta), jnp.nan))
    return jax.tree.map(lambda x: x[None], Found(theta, lower, jnp.zeros_like(lower), inside))


def _starts(objective: Objective, start: Array, count: int) -> Array:
    """One is the cheapest of many far points in the piece, since no search leaves a plateau."""
    probes = starts_anywhere(start, _PROBES)
    inside = (jax.vmap(objective.excess)(probes) <= 0).all(1)
    costs = jnp.where(inside, jax.vmap(objective.cost)(probes), jnp.inf)
    return starts_around(objective.model, start, count).at[1].set(probes[costs.argmin()])


def slack_of(objective: Objective, start: Array, theta: Array) -> Array:
    """How far from a row's bound a search from `start` may end, and still be on it."""
    distance = abs(objective.excess(start)).max(initial=0)
    return jnp.finfo(theta.dtype).eps ** 0.4 * distance + 4 * objective.rounding(theta)


def is_feasible(objective: Objective, start: Array, theta: Array) -> Array:
    inside = objective.excess(theta) <= slack_of(objective, start, theta)
    return inside.all() & (objective.cost(theta) < jnp.inf)
