"""Minimising a logistic loss by Newton's method, freely or beyond some planes.

A step that changes no logit by more than c is shortened by ln(1 + c)/c. That always lowers the
loss, since its third derivative is at most its second (Bach, 2010), so no line search is needed.

The chances that a step predicts are a dual solution, whose gap is at most the step's decrement.
Where they leave [0, 1] the decrement bounds nothing, and the loss may still fall far.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid, softplus

from jaxbandits.numerics.solvers.linalg import dot, inner, inverse_form, weighted_gram
from jaxbandits.numerics.solvers.quadratic import binding_rows

_MOST_STEPS = 50
# Below this share of the tolerance a fit stays, or on separable data it would drift without end.
_STILL = 1e-4


class Planes(NamedTuple):
    """The x with rows @ x ≥ margins."""

    rows: Array  # (R, d)
    margins: Array  # (R,)


class Step(NamedTuple):
    move: Array
    decrement: Array  # what the loss would fall by along the move, if it did not bend
    scale: Array  # the gradient times the point: about twice the loss, if that is 0 at 0
    freedom: Array  # (K, d), as E with E E' the response of the logits to a force on them


class Loss(NamedTuple):
    """Σ hits · softplus(−l) + misses · softplus(l), with the logits l = offsets + features @ x.

    The features' columns are orthonormal where `spanned`, and 0 elsewhere.
    """

    features: Array  # (K, d)
    spanned: Array  # (d,)
    offsets: Array  # (K,)
    hits: Array
    misses: Array

    def step(self, point: Array, planes: Planes | None, stiffening: float = 0) -> Step:
        """To the least of the quadratic model, whose curvature can be given a floor."""
        logits, weights = self.offsets + dot(self.features, point), self.hits + self.misses
        up, down, info = sigmoid(logits), sigmoid(-logits), jnp.finfo(point.dtype)
        gradient = dot(self.misses * up - self.hits * down, self.features)
        bends = weights * (up * down + stiffening)
        # A trace of curvature leaves the optimum as it is, and lets no pivot be lost in rounding.
        trace = jax.lax.stop_gradient(64 * info.eps * bends.sum() + info.tiny**0.25)
        ridge = jnp.diag(jnp.where(self.spanned, trace, 1))
        form = inverse_form(weighted_gram(self.features, bends) + ridge)
        whitening = jnp.sqrt(form.scales)[:, None] * form.transform
        move, freedom = -inner(whitening, gradient), dot(self.features, whitening.T)
        if planes is not None:
            rows = inner(planes.rows[:, None], whitening)
            short = planes.margins - inner(planes.rows, point) - inner(rows, move)
            binding = binding_rows(rows, short)
            rows, short = jnp.where(binding[:, None], rows, 0), jnp.where(binding, short, 0)
            gram = inverse_form(inner(rows[:, None], rows))
            normals = inner(rows.T[:, None], gram.transform)
            move += inner(normals, gram.scales * inner(gram.transform, short))
            freedom -= dot(dot(freedom, normals) * gram.scales, normals.T)
        scale = abs(inner(gradient, point))
        # From a point well beyond the planes, most of the fall is on the way back to them.
        decrement = jnp.maximum(inner(move, move), -inner(inner(whitening, gradient), move))
        return Step(inner(whitening.T, move), decrement, scale, freedom)

    def advance(self, point: Array, planes: Planes | None) -> tuple[Array, Step]:
        step = self.step(point, planes)
        shifts = jnp.where(self.hits + self.misses > 0, abs(dot(self.features, step.move)), 0)
        longest = jnp.maximum(jax.lax.stop_gradient(shifts.max()), 1e-10)
        return point + jnp.log1p(longest) / longest * step.move, step

    def gap(self, point: Array, step: Step) -> Array:
        """At least what the loss can fall by, if no logit has further to go than it is long."""
        logits, shifts = self.offsets + dot(self.features, point), dot(self.features, step.move)
        up, down = sigmoid(logits), sigmoid(-logits)
        outside = jnp.maximum(jnp.maximum(-up * (1 + down * shifts), down * (up * shifts - 1)), 0)
        reach = 1 + abs(logits).max() + abs(self.offsets).max()
        return step.decrement + reach * inner(self.hits + self.misses, outside)

    def descend(
        self, start: Array, planes: Planes | None, *, absolute: Array | float, relative: float = 0
    ) -> tuple[Array, Array]:
        """From a point beyond the planes: the least, and its `gap`, or inf if not found."""
        loss, start, planes, absolute = jax.lax.stop_gradient((self, start, planes, absolute))

        def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            point, step = loss.advance(carry[0], planes)
            gap = loss.gap(carry[0], step)
            point = jnp.where((planes is None) & (gap < _STILL * absolute), carry[0], point)
            found = gap <= absolute + relative * step.scale
            return point, jnp.where(found, gap, jnp.inf), carry[2] + 1

        first = start, jnp.full_like(start[0], jnp.inf), jnp.int32(0)
        last = jax.lax.while_loop(lambda c: jnp.isinf(c[1]) & (c[2] < _MOST_STEPS), improve, first)
        return last[:2]


def divergence(logits: Array, shifts: Array) -> Array:
    """The KL divergence from the coins with these logits to those with the shifted ones."""
    # From the rarer side, no term is much larger than the result.
    logits, shifts = jnp.where(logits > 0, -logits, logits), jnp.where(logits > 0, -shifts, shifts)
    chance, near = sigmoid(logits), shifts < 20
    gain = jnp.log1p(chance * jnp.expm1(jnp.where(near, shifts, 0)))
    gain = jnp.where(near, gain, softplus(logits + shifts) - softplus(logits))
    return jnp.maximum(gain - chance * shifts, 0)
