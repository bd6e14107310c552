"""For sums of values: the size of what is rounded in each, and the noise of one pull."""

from jaxbandits.goals.pieces import Sums
from jaxbandits.numerics.solvers.linalg import dot, row_span
from jaxbandits.numerics.tracing.pytrees import Numeric, namespace


def independent_noise(sums: Sums, sizes: Numeric, variances: Numeric) -> tuple[Numeric, Numeric]:
    """From the size and the variance of each arm's rewards."""
    squares = sums._replace(coefficients=sums.coefficients**2).terms(variances[..., None])
    return abs(sums.terms(sizes[..., None])).max((-2, -1)), squares.sum((-2, -1)) ** 0.5


def linear_noise(
    sums: Sums, arms: Numeric, answers: Numeric, theta: Numeric
) -> tuple[Numeric, Numeric]:
    """For arms whose noise has variance 1."""
    xp, theta = namespace(sums, arms, answers, theta), abs(theta[..., None])
    terms, span = sums.terms(answers), row_span(arms)
    whitened = xp.where(span.spanned[..., None, :], dot(terms.sum(-2), span.basis), 0)
    lengths = xp.sqrt((whitened**2).sum(-1))
    own, rewards = dot(abs(terms).sum(-2), theta)[..., 0] / 2, dot(abs(arms), theta).max(-2)
    sizes = xp.where(lengths > 0, xp.maximum(own, rewards * lengths), 0)
    return sizes, lengths * arms.shape[-2] ** 0.5
