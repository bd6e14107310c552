"""A maximin problem under `Limits`, or for the harmonic mean of several least values.

Each row of the limits joins the functions as one more, −row · w, that has to reach 0. Its
multiplier is part of the mixture, so the certificate of `functions` stands as it is.

With `shares` π the functions fall into equal groups, and the aim is 1 / Σ π_i / min_x h_ix. By
Cauchy and Schwarz the certificate then divides by (Σ √(π_i P_i))², where P_i is group i's part of
the mixture. At the optimum a group's functions have to reach √(π_i / P_i) times the aim.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.numerics.maximin.functions import Bracket, Concave, Expansion
from jaxbandits.numerics.maximin.limits import Limits
from jaxbandits.numerics.solvers.linalg import dot
from jaxbandits.numerics.tracing.pytrees import pytree, static


@pytree
class Limited:
    """With neither `limits` nor `shares` it is the plain problem, at no cost."""

    functions: Concave
    limits: Limits | None = None
    shares: Array | None = None  # (G,); 0 for a group in which no function counts
    instances: int = static(default=0)  # if the functions are a stack's, of which `only` picks some

    @classmethod
    def of(cls, functions: Any) -> "Limited":
        return functions if isinstance(functions, Limited) else cls(functions)

    @property
    def is_plain(self) -> bool:
        return self.limits is None and not self.instances

    @property
    def count(self) -> int:
        """Of the functions, without the rows."""
        return len(self.functions.counted)

    @property
    def counted(self) -> Array:
        return self.padded(self.functions.counted, True)

    @property
    def equal(self) -> Array:
        """The rows that have no slack, and whose multipliers may have either sign."""
        none = jnp.zeros(self.count, bool)
        return none if self.limits is None else jnp.concatenate([none, self.limits.equal])

    def padded(self, own: Array, for_rows: Any = 0) -> Array:
        if self.limits is None:
            return own
        rest = jnp.full((len(self.limits.rows), *own.shape[1:]), for_rows, own.dtype)
        return jnp.concatenate([own, rest])

    def traced(self, weights: Array) -> Array:
        """With a trace for each weight that is ruled out, since the functions need one."""
        assert self.limits is not None
        trace = jnp.finfo(weights.dtype).eps ** (2 / 3) * jax.lax.stop_gradient(weights.mean())
        return jnp.where(self.limits.usable, weights, trace)

    def expand(self, weights: Array) -> Expansion:
        if self.limits is None:
            return self.functions.expand(weights)
        usable, rows, given = self.limits.usable, self.limits.rows, self.traced(weights)
        values, slopes, curvature, _ = self.functions.expand(given)
        # What the traces add is taken off, with a term of second order to spare.
        added = jax.lax.stop_gradient(dot(slopes, jnp.where(usable, 0, given)) / values)
        values *= 1 - jnp.minimum(jnp.nan_to_num(added * (1 + added)), 0.999)
        slopes = jnp.where(usable[None], jnp.concatenate([slopes, -rows]), 0)
        return Expansion(
            jnp.concatenate([values, dot(slopes[self.count :], weights)]),
            slopes,
            lambda p: jnp.where(usable[:, None] & usable[None], curvature(p[: self.count]), 0),
        )

    def by_group(self, members: Array) -> Array:
        """From (Z + R, ...) to (G, Z / G, ...). Without shares there is one group."""
        groups = 1 if self.shares is None else len(self.shares)
        return members[: self.count].reshape(groups, -1, *members.shape[1:])

    def to_members(self, groups: Array) -> Array:
        """From (G, ...) to (Z + R, ...), with 0 for the rows."""
        return self.padded(jnp.repeat(groups, self.count // len(groups), 0))

    def least(self, values: Array) -> Array:
        """Of each group."""
        return self.by_group(jnp.where(self.counted, values, jnp.inf)).min(1)

    def value(self, values: Array) -> Array:
        least = self.least(values)
        return least[0] if self.shares is None else 1 / (self.shares / least).sum()

    def totals(self, mixture: Array) -> Array:
        """Of each group, or 1 for one that is empty."""
        totals = self.by_group(mixture).sum(1)
        return jnp.where(totals > 0, totals, 1)

    def demands(self, mixture: Array) -> Any:
        """What each function has to reach, in units of the aim."""
        if self.shares is None:
            return 1 if self.limits is None else self.to_members(jnp.ones(1, mixture.dtype))
        return self.to_members(jnp.sqrt(self.shares / self.totals(mixture)))

    def mass(self, mixture: Array) -> Array:
        if self.shares is None:
            return mixture[: self.count].sum()
        return (jnp.sqrt(self.shares) * jnp.sqrt(self.totals(mixture))).sum() ** 2

    def bracket(self, weights: Array, mixture: Array, local: Expansion) -> Bracket:
        """The bounds from one point. The functions only rise on the way to allowed weights."""
        allowed = weights if self.limits is None else self.limits.repaired(weights)
        total, mixture = allowed.sum(), mixture / self.mass(mixture)
        lower, upper = self.value(local.values) / total, dot(mixture, local.slopes).max()
        return Bracket(lower, upper, allowed / total, mixture, allowed / total)

    def with_least_tolls(self, found: Bracket) -> Array:
        """The mixture, in which each equality's row is worth what loosening it alone would gain."""
        if self.limits is None:
            return found.mixture
        (rows, equal, _, back), usable = self.limits, self.limits.usable
        own, tolls = jnp.split(found.mixture, [self.count])
        # Rows that cancel leave their multipliers free up to a shift. Take the least one to 0.
        free = (jnp.diag(equal) - dot(rows, back)) * equal[:, None]
        way, linked = free.sum(1), abs(free) > 1e-5
        needs = jnp.where(way > 1e-5, -tolls / way, -jnp.inf)
        shifts = way * jnp.where(linked, needs[None], -jnp.inf).max(1)
        tolls += dot(free, jnp.where(jnp.isfinite(shifts), shifts, 0))
        # A row that only rules weights out is worth what they would gain.
        gains = self.functions.expand(self.traced(found.weights)).prices(own) - dot(tolls, rows)
        holds = ~(rows * usable[None]).any(1, keepdims=True) & (rows > 0)
        needs = jnp.where(holds, (gains - found.lower)[None] / jnp.where(holds, rows, 1), 0)
        return jnp.concatenate([own, tolls + jnp.maximum(needs.max(1), 0)])
