"""A stopping rule that is proven for every value of its parameters, so that they can be learned."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families.ratings import Ratings
from jaxbandits.families.unknown_variance import UnknownVariance
from jaxbandits.goals import Goal
from jaxbandits.models.independent.bandit import Problem
from jaxbandits.models.linear.bandit import LinearProblem
from jaxbandits.models.logistic.bandit import LogisticProblem
from jaxbandits.models.problem import BaseProblem
from jaxbandits.models.table.bandit import TableProblem
from jaxbandits.models.vector.bandit import VectorProblem
from jaxbandits.numerics.tracing.checks import Valid, require, require_finite, require_positive
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    float_dtype,
    lists_to_arrays,
    namespace,
    option,
    pytree,
    real_array,
)
from jaxbandits.stopping.e_values.arms import ArmMartingales
from jaxbandits.stopping.e_values.linear import LinearMartingales
from jaxbandits.stopping.e_values.logistic import LogisticMartingales
from jaxbandits.stopping.e_values.martingales import Martingales, NoMartingales
from jaxbandits.stopping.e_values.stakes import StakeMartingales
from jaxbandits.stopping.e_values.table import PairedMartingales
from jaxbandits.stopping.e_values.unknown_variance import StudentMartingales
from jaxbandits.stopping.e_values.vector import VectorMartingales
from jaxbandits.stopping.rule import StoppingRule
from jaxbandits.stopping.thresholds import Threshold

if TYPE_CHECKING:
    from jaxbandits.rules.state import State


# By the family, or else by the model.
_MARTINGALES = {
    Ratings: StakeMartingales,
    UnknownVariance: StudentMartingales,
    Problem: ArmMartingales,
    LinearProblem: LinearMartingales,
    LogisticProblem: LogisticMartingales,
    VectorProblem: VectorMartingales,
    TableProblem: PairedMartingales,
}
_FIELDS = ("sizes", "weights", "shift", "share")


@pytree
class EValue(Threshold, StoppingRule):
    """Stops when a mixture of supermartingales rules out every piece of the answer.

    The evidence is the least ln e over the pieces, and it must exceed ln(J/δ). J is m(K − m) on
    independent arms, and 1 with features. It is proven under any sampling rule and for any
    parameters chosen before the run. It is the default, and needs half the pulls of `Mixture`.
    `jb.tuning.fit_proven` learns the parameters. [Proofs](proofs.md) has the formulas.

    Called as a threshold, it gives linear rules such as `LinGapE` a level for the GLR.

    For the library's other goals on independent arms, J is K, or K − 1 for `BeatsControl`. For
    your own it is 1, and each piece pays for its own share of δ. It is refused for a family or a
    model of your own, on exponential arms for all but the highest arms with an additive ε, and for
    LUCB and racing. Ratings, logistic and vector bandits read only `sizes` and `weights`.
    On a table it is the paired e-value, which reads none of these.

    Attributes:
        sizes: For each component of the mixture, what its prior is worth in pulls.
        weights: Each component's weight. They sum to at most 1, and None makes them equal.
        shift: On independent arms, how many deviations the prior leans toward the answer. Like
            `share`, it is one number or one for each component.
        share: For `Best`, `TopM` and `BeatsControl` there, the leader's or the control's share of
            the prior, in (0, 1). None is r/(1 + r), with r² = (K − m)/m, for the highest values
            with an additive ε, and else 1/2.
        metric: On a linear bandit, the shape of the prior: a positive definite matrix (d, d). None
            is the mean of a a' over the arms.

    Example:
        strategy = jb.Strategy(jb.LeBAI(), threshold=jb.thresholds.EValue())
        runs = jb.identify(key, strategy, jb.instances.hard(), goal, delta=0.01)
        assert runs.proven
    """

    sizes: Numeric = option((3.0, 30.0, 300.0, 3000.0, 30000.0))
    weights: Numeric = option(None)
    shift: Numeric = option(2.0)
    share: Numeric = option(None)
    metric: Numeric = option(None)

    stays_proven = True
    _axes: ClassVar = dict.fromkeys(_FIELDS, ()) | {"metric": ("feature", "feature")}

    def __post_init__(self) -> None:
        Labels().settle(self)
        lists_to_arrays(self, *_FIELDS, "metric")

    def __call__(
        self, pulls: Array, log_inverse_delta: Numeric, problem: BaseProblem, goal: Any
    ) -> Array:
        if martingales_of(problem).dimension is None:
            raise ValueError(
                "without a LinearBandit, EValue is a stopping rule, and gives no level for "
                "confidence intervals; use it with TopTwo, TrackAndStop or Uniform, or give "
                "Mixture()"
            )
        dtype = float_dtype(log_inverse_delta)
        problem, _ = problem.checked(dtype)
        counts = jnp.asarray(pulls).astype(dtype)
        with jax.numpy_rank_promotion("allow"):
            return martingales_of(problem).level(self.spread(dtype), counts, log_inverse_delta)

    def spread(self, dtype: DTypeLike) -> Self:
        """With one number for each component in every field, and weights that cannot exceed 1."""
        sizes = jnp.atleast_1d(jnp.asarray(self.sizes, dtype))
        given = dataclasses.replace(self, weights=1 / len(sizes)) if self.weights is None else self
        fields = {
            name: jnp.broadcast_to(jnp.asarray(value, dtype), sizes.shape)
            for name in _FIELDS
            if (value := getattr(given, name)) is not None
        }
        fields["weights"] /= jnp.maximum(fields["weights"].sum(), 1)
        if self.metric is not None:
            metric = jnp.asarray(self.metric, dtype)
            fields["metric"] = (metric + metric.T) / 2
        return dataclasses.replace(self, **fields)

    def evidence(self, state: "State", answer: Array) -> Array:
        """The evidence against each piece."""
        # Its formulas broadcast over whatever axes a batch adds, whatever the user has forbidden.
        with jax.numpy_rank_promotion("allow"):
            summary = martingales_of(state.problem).summary(state, answer)
            return summary.log_e(self.spread(state.dtype))

    def least_evidence(self, state: "State", answer: Array, glr: Array) -> Array:
        # An e-value is never above the GLR, which also knows when a goal has no meaning.
        return jnp.clip(self.evidence(state, answer).min(), 0, glr)

    def level(
        self, pulls: Array, log_inverse_delta: Array, problem: BaseProblem, goal: Goal
    ) -> Array:
        return log_inverse_delta + math.log(martingales_of(problem).count(goal))

    @property
    def stopping_rule(self) -> Self:
        return self

    def check(self, problem: Any) -> Valid:
        given = {x: real_array(x, y, float) for x in _FIELDS if (y := getattr(self, x)) is not None}
        sizes = given["sizes"] = real_array("sizes", self.sizes)
        for name, value in given.items():
            if value.shape not in ((), (sizes.size,)) or not value.size:
                raise ValueError(
                    f"{name} must be one number, or one for each component; got shape {value.shape}"
                )
        valid = require_positive("sizes", sizes)
        valid &= require_finite("shift", real_array("shift", self.shift))
        if (weights := given.get("weights")) is not None:
            valid &= require_positive("weights", weights, or_zero=True)
            total = weights.mean() * sizes.size
            message = "weights must have a sum above 0 and at most 1"
            valid &= require((total > 0) & (total <= 1 + 1e-6), message, got=total)
        if (share := given.get("share")) is not None:
            valid &= require((share > 0) & (share < 1), "share must be in (0, 1)", got=share)
        return valid if self.metric is None else valid & self._check_metric(problem)

    def _check_metric(self, problem: BaseProblem) -> Valid:
        metric = real_array("metric", self.metric)
        size = martingales_of(problem).dimension
        if problem is not None and metric.shape != (size, size):
            raise ValueError(f"metric must be (d, d), on a linear bandit; got shape {metric.shape}")
        valid, xp = require_finite("metric", metric), namespace(metric)
        # Scaled first, so that the units of the features do not matter.
        with np.errstate(all="ignore"):
            units = xp.sqrt(xp.maximum(xp.diagonal(metric), 1e-30))
        scaled = metric / units / units[:, None]
        sound = (xp.linalg.eigvalsh(scaled)[0] > 1e-6) & (abs(scaled - scaled.T) < 1e-5).all()
        return valid & require(sound, "metric must be symmetric and positive definite")

    def check_goal(self, problem: BaseProblem, goal: Goal) -> Valid:
        if reason := martingales_of(problem).refusal(goal):
            raise ValueError(f"{reason}; leave the threshold at its default")
        return True


def martingales_of(problem: BaseProblem | None) -> Martingales:
    kinds = (*type(problem and problem.family).__mro__, *type(problem).__mro__)
    known = (_MARTINGALES[kind] for kind in kinds if kind in _MARTINGALES)
    return next(known, NoMartingales)(problem)
