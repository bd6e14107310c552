"""`EValue` on a linear model: one normal mixture over θ serves every piece."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array

from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.linear.frame import Frame
from jaxbandits.numerics.solvers.linalg import dot, inverse_form, weighted_gram
from jaxbandits.numerics.tracing.pytrees import pytree
from jaxbandits.stopping.e_values.martingales import EvidenceSummary, Martingales, ahead, log_sum

if TYPE_CHECKING:
    from jaxbandits.rules.state import State
    from jaxbandits.stopping.e_values.e_value import EValue


_SQUARINGS = 8


class LinearMartingales(Martingales):
    @property
    def dimension(self) -> int:
        return self.problem.arms.shape[-1]

    def summary(self, state: "State", answer: Array) -> "LinearSummary":
        costing: Any
        costing, weights = state.costing()
        costs, moves = costing.moves(answer, weights)
        gram, to_frame, unit = scaled_design(state.frame, self.problem, state.counts)
        moves = jnp.where(state.frame.spanned, moves, 0).T / unit
        return LinearSummary(gram, to_frame, moves, costs)

    def level(self, rule: "EValue", counts: Array, log_inverse_delta: Array) -> Array:
        """What |estimate − θ|²_V / 2 ever exceeds with chance δ at most; inf if V is singular."""
        frame = self.problem.frame(None)
        gram, to_frame, _ = scaled_design(frame, self.problem, counts)
        metric, form = _metric(rule, to_frame, gram), inverse_form(gram)
        power = dot(dot(form.transform.T * form.scales, form.transform), metric)
        # The trace of a high power of V⁻¹R bounds its largest eigenvalue, within d^(1/256).
        log_largest: Any = 0
        for step in range(_SQUARINGS + 1):
            trace = jnp.trace(power)
            log_largest += jnp.log(trace) / 2**step
            power = dot(power / trace, power / trace)
        levels = log_inverse_delta - jnp.log(rule.weights) + log_volumes(rule.sizes, gram, metric)
        level = ((1 + rule.sizes * jnp.exp(log_largest)) * levels).min()
        return jnp.where((frame.spanned & (form.scales == 0)).any(), jnp.inf, level)


@pytree
class LinearSummary(EvidenceSummary):
    """In the frame, scaled so that the default R is the identity."""

    gram: Array  # V, (d, d)
    to_frame: Any  # (d, d), for a metric in the user's coordinates
    moves: Array  # (d, pieces), to the closest point of each
    costs: Array  # (pieces,)

    def log_e(self, rule: "EValue") -> Array:
        metric = _metric(rule, self.to_frame, self.gram)
        lengths = self.moves**2
        if rule.metric is not None:
            lengths = self.moves * (metric[:, :, None] * self.moves[None]).sum(1)
        live = (self.costs > 0) & (self.costs < jnp.inf)
        costs = jnp.where(live, self.costs, 1)
        shrunk = costs / (1 + ahead(rule.sizes, costs) * (lengths.sum(0) / (2 * costs)))
        logs = shrunk - log_volumes(rule.sizes, self.gram, metric)[:, None]
        return jnp.where(live, log_sum(logs, ahead(rule.weights, costs)), self.costs)


def _metric(rule: "EValue", to_frame: Array, gram: Array) -> Array:
    eye = jnp.eye(len(gram), dtype=gram.dtype).reshape(*gram.shape[:2], *[1] * (gram.ndim - 2))
    if rule.metric is None:
        return eye
    own = jnp.einsum("ai...,ab,bj...->ij...", to_frame, rule.metric, to_frame, precision="highest")
    return own + eye * ~to_frame.any(0)


def log_volumes(sizes: Array, gram: Array, metric: Array) -> Array:
    """ln det(I + V/(n R))/2 for each size n."""

    def log_det(matrix: Array) -> Array:
        """By elimination, on the two axes after the first."""
        total: Any = 0
        while matrix.shape[1]:
            pivot = matrix[:, :1, :1]
            total += jnp.log(pivot[:, 0, 0])
            matrix = matrix[:, 1:, 1:] - matrix[:, 1:, :1] / pivot * matrix[:, :1, 1:]
        return total

    return (log_det(metric + gram / ahead(sizes, gram)) - log_det(metric[None])) / 2


def scaled_design(
    frame: Frame, problem: LinearProblem, weights: Array
) -> tuple[Array, Array, Array]:
    """V, the way into the frame, and the factor on arms that makes their mean square I."""
    unit = problem.noise_unit * problem.num_arms**0.5
    to_frame = jnp.where(frame.spanned, frame.basis, 0) * problem.num_arms**0.5
    return weighted_gram(frame.arms * unit, weights), to_frame, unit
