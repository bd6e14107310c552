"""A linear problem in well-conditioned coordinates."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.goals import Goal
from jaxbandits.models.parameter_sets import ParameterSet
from jaxbandits.numerics.solvers.linalg import (
    InverseForm,
    Span,
    dot,
    inverse_form,
    row_span,
    weighted_gram,
)
from jaxbandits.numerics.tracing.pytrees import pytree


@pytree
class Frame:
    """Coordinates in which the noise has variance 1 and one pull of each arm gives V ∝ I.

    Divergences do not depend on coordinates, but their rounding does. Here the units of the
    features no longer matter, and directions that no arm measures are columns of exact zeros.

    Attributes:
        arms: (K, d), divided by the standard deviation of the noise.
        answers: (Z, d). Shifted so that the first is 0, if the goal allows that.
        originals: (Z,), the first answer that is equal to each. A copy is not a rival.
        basis: (d, d). A parameter φ of the frame is θ = basis @ φ.
        inverse_basis: (d, d).
        spanned: (d,), true for the coordinates that some arm measures.
        parameter_set: The problem's own, which holds θ rather than φ.
    """

    arms: Array
    answers: Array
    originals: Array
    basis: Array
    inverse_basis: Array
    spanned: Array
    parameter_set: ParameterSet | None = None

    @classmethod
    def of(cls, problem: Any, goal: Goal) -> Self:
        arms, answers = problem.evened(jnp.asarray(problem.arms)), jnp.asarray(problem.answers)
        # Any fixed basis gives the same results, so it needs no derivative.
        span = row_span(jax.lax.stop_gradient(arms))
        measured = jnp.where(span.spanned[None, :], span.basis, 0)
        features = dot(arms, measured)
        if problem.parameter_set is not None:
            # A set ties the unmeasured coordinates to the rest, so tilting an arm their way counts.
            span = _with_long_free_axes(span)
            features += dot(arms - jax.lax.stop_gradient(arms), span.basis - measured)
        return cls(
            arms=features / problem.noise_unit,
            answers=dot(goal.centred(answers), measured),
            originals=_originals(jax.lax.stop_gradient(answers)),
            basis=span.basis,
            inverse_basis=span.inverse,
            spanned=span.spanned,
            parameter_set=problem.parameter_set,
        )

    @property
    def rivals(self) -> Array:
        """(Z, Z), true where two answers differ."""
        return self.originals[:, None] != self.originals[None, :]

    def rivals_of(self, answer: Array) -> Array:
        return self.originals != self.originals[answer]

    def coordinates(self, vectors: Array) -> Array:
        """Directions (n, d) in the frame. One in the arms' span is exactly 0 off it."""
        within = Span(self.basis, self.inverse_basis, self.spanned).contains(vectors, abs(vectors))
        return jnp.where(within[:, None] & ~self.spanned[None, :], 0, dot(vectors, self.basis))

    def design(self, weights: Array, *, often: bool = False) -> InverseForm:
        """The inverse of V = Σ weights[a] a a'."""
        return inverse_form(weighted_gram(self.arms, weights), often=often)


def _originals(rows: Array) -> Array:
    """The index of the first row that is equal to each."""
    count, size = rows.shape
    if count <= max(64, 4 * size):
        return (rows[:, None] == rows[None, :]).all(-1).argmax(1).astype(jnp.int32)
    # Among many rows, a stable sort puts copies right after their original.
    index = jnp.arange(count, dtype=jnp.int32)
    order = jnp.lexsort(rows.T).astype(jnp.int32)
    differs = (rows[order] != rows[jnp.roll(order, 1)]).any(1)
    return index.at[order].set(order[jax.lax.cummax(jnp.where(differs, index, 0))])


def _with_long_free_axes(span: Span) -> Span:
    """The span with no unmeasured axis shorter than all the others.

    The QP charges a tiny ridge for moving along one, and in small units that would add up.
    """
    lengths = abs(span.basis).max(0)
    shortest = jnp.where(span.spanned, lengths, lengths.max()).min()
    stretch = jnp.maximum(shortest / lengths, 1)
    return Span(span.basis * stretch[None, :], span.inverse / stretch[:, None], span.spanned)
