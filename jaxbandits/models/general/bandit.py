"""A general model with a true θ, and all of it that a rule may know."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.families import Family, require_family
from jaxbandits.goals import Goal
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.costs import checked_costs
from jaxbandits.models.general.alternatives import ModelPoint, Observed
from jaxbandits.models.general.model import Model
from jaxbandits.models.general.search import misfit
from jaxbandits.models.general.starts import starts_anywhere, starts_around
from jaxbandits.models.noise import linear_noise
from jaxbandits.models.problem import BaseProblem
from jaxbandits.numerics.solvers.linalg import row_span
from jaxbandits.numerics.tracing.checks import Valid, require, require_finite
from jaxbandits.numerics.tracing.ownership import overridden
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    cast_numbers,
    choose,
    float_dtype,
    given_dtype,
    namespace,
    option,
    pytree,
    real_array,
    static,
    with_fields,
)

if TYPE_CHECKING:
    from jaxbandits.models.statistics import Statistics

# The points from which a run tries to fit again, one at each pull: near its estimate, and anywhere.
_NEAR_RESTARTS, _FAR_RESTARTS = 16, 256
# With fewer that find the truth, a run would start out on a plateau, where all pieces look empty.
_LEAST_RECOVERIES = 16


@pytree
class ModelProblem(BaseProblem):
    """All of a `ModelBandit` but θ."""

    model: Model
    origin: Numeric  # zeros like θ
    num_arms: int = static()
    num_values: int = static()
    costs: Numeric = option(None)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.origin)[:-1]

    @property
    def family(self) -> Family:
        """With each of its numbers for every instance and arm."""

        def spread(model: Model) -> Family:
            family = cast_numbers(model.family, float_dtype(self.origin))
            return jax.tree.map(lambda x: namespace(x).broadcast_to(x, (self.num_arms,)), family)

        if not self.batch_shape:
            return spread(self.model)
        return jax.vmap(spread, axis_size=self.batch_shape[0])(self.model)

    @property
    def step_size(self) -> int:
        return 8 * self.num_arms * self.num_values * np.shape(self.origin)[-1]

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        costs, valid = checked_costs(self.costs, dtype, (*self.batch_shape, self.num_arms))
        return cast_numbers(dataclasses.replace(self, costs=costs), dtype), valid

    def start_tally(self, frame: None, goal: Goal | None, dtype: DTypeLike) -> Array:
        return jnp.zeros(np.shape(self.origin), dtype)

    def tally(self, before: "Statistics", after: "Statistics", arm: Array, reward: Array) -> Array:
        """The fit goes on from the last. Fresh starts free one that early rewards led astray."""
        last, (means, pulls) = before.tally, self._observed(after)
        turn, is_near = after.time // 2, after.time % 2 == 0
        near = starts_around(self.model, last, _NEAR_RESTARTS)[turn % _NEAR_RESTARTS]
        far = starts_anywhere(last, _FAR_RESTARTS)[turn % _FAR_RESTARTS]
        starts = jnp.stack([last, jnp.where(is_near, near, far)])
        fits = jax.vmap(lambda start: self.model.estimate(means, pulls, start))(starts)
        costs = jax.vmap(functools.partial(misfit, self.model, means, pulls))(fits)
        fresh = costs[1] < costs[0] - 1e-3
        return choose(fresh, fits[1], choose(costs[0] < jnp.inf, fits[0], last)).astype(last.dtype)

    def _observed(self, statistics: "Statistics") -> Observed:
        return Observed(self.model.family.fitted(statistics)[1], statistics.counts)

    def estimated_parameter(self, statistics: "Statistics") -> Array:
        return statistics.tally

    def expected_rewards(self, statistics: "Statistics") -> Array:
        return self.model.means(statistics.tally)

    def estimated_point(
        self, statistics: "Statistics", ridge: Array | None
    ) -> tuple[ModelPoint, Array]:
        point = ModelPoint(self.model, statistics.tally, self._observed(statistics))
        return point, statistics.counts


@pytree
class ModelBandit(BaseBandit):
    """Pulling arm a gives a reward from the model's family, with the mean `model.means(theta)[a]`.

    `TrackAndStop`, `TopTwo`, `FrankWolfe`, `Uniform` and `FixedAllocation` serve it.

    Attributes:
        model: A `Model`. The `problem` of one of the library's bandits is one too. T has
            derivatives in its fields.
        theta: The true parameter, (d,), or (instances, d) for a stack.
        costs, rewards: As in `Bandit`.
    """

    model: Model
    theta: Numeric
    costs: Numeric = option(None)
    rewards: Any = option(None)
    # Once checked, zeros like θ. Its axis of instances tells that the model's fields have one too.
    _origin: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    _axes: ClassVar = {"theta": ("instance", "feature")}
    is_certified = False

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.theta)[:-1]

    def _each(self, function: Any) -> Any:
        """Of the model and θ, for each instance."""
        theta = jnp.asarray(self.theta, float_dtype(self))
        model = jax.tree.map(jnp.asarray, self.model)
        if self.batch_shape:
            function = jax.vmap(function, (0 if np.ndim(self._origin) > 1 else None, 0))
        with jax.default_matmul_precision("highest"):
            return function(model, theta)

    @property
    def means(self) -> Array:
        """The mean reward of each arm, (K,)."""
        return self._each(lambda model, theta: model.means(theta))

    @property
    def values(self) -> Array:
        """What the goal reads, (Z,)."""
        return self._each(lambda model, theta: model.values(theta))

    @property
    def problem(self) -> Any:
        """All of the bandit but θ."""
        if (own := self._of_library()) is not None:
            return own.problem
        _require_model(self.model)
        forms = jax.eval_shape(lambda bandit: (bandit.means, bandit.values), self)
        for name, form in zip(("means", "values"), forms, strict=True):
            if (
                len(form.shape) != len(self.batch_shape) + 1
                or not form.size
                or form.dtype.kind != "f"
            ):
                raise ValueError(
                    f"{type(self.model).__name__}.{name} must give one row of floating-point "
                    f"numbers; got {form.dtype} of shape {form.shape[len(self.batch_shape) :]}"
                )
        origin, model = np.zeros(np.shape(self.theta), float_dtype(self)), self.model
        if np.ndim(self._origin) < 2:
            batch = self.batch_shape
            model = jax.tree.map(lambda x: namespace(x).broadcast_to(x, batch + np.shape(x)), model)
        arms, values = (form.shape[-1] for form in forms)
        return ModelProblem(model, origin, arms, values, costs=self.costs)

    def checked(self, dtype: DTypeLike) -> tuple[Self, Valid]:
        theta = real_array("theta", self.theta, dtype)
        if theta.ndim not in (1, 2) or 0 in theta.shape:
            raise ValueError(f"theta must have shape (d,) or (instances, d); got {theta.shape}")
        if (own := self._of_library()) is not None:
            return own.checked(dtype)
        problem, valid = with_fields(self, theta=theta).problem.checked(dtype)
        _require_length(self.model, theta.shape[-1], np.ndim(self._origin) > 1)
        changes = {"model": problem.model, "costs": problem.costs, "_origin": problem.origin}
        bandit = with_fields(self, theta=theta, **changes)
        name, rank = type(self.model).__name__, theta.ndim - 1
        means, values, smooth, measured, spanned = _survey(bandit)
        family, sound = problem.family.checked(dtype, means.shape, rank)
        valid &= sound & require_finite("theta", theta, batch_ndim=rank)
        valid &= family.check_means(f"{name}.means(theta)", means, batch_ndim=rank)
        valid &= require_finite(f"{name}.values(theta)", values, batch_ndim=rank)
        message = f"{name} must have finite first and second derivatives; is a log taken of 0?"
        valid &= require(smooth, message, batch_ndim=rank)
        message = f"no arm measures an entry of theta: it is too long, or {name}.means ignores it"
        valid &= require(measured, message, got=theta, batch_ndim=rank)
        message = f"{name}.values change with theta in a direction that no arm measures"
        return bandit, valid & require(spanned, message, batch_ndim=rank)

    def _of_library(self) -> Any:
        """The library's own bandit, if the model is one of its problems."""
        model: Any = self.model
        if not hasattr(model, "bandit_at"):
            return None
        batch = self.batch_shape
        if batch and not model.batch_shape:
            model, _ = model.checked(given_dtype(self))
            model = jax.tree.map(lambda x: namespace(x).broadcast_to(x, batch + x.shape), model)
        bandit = model.bandit_at(self.theta)
        costs = bandit.costs if self.costs is None else self.costs
        return with_fields(bandit, costs=costs, rewards=self.rewards)

    def check_for_runs(self) -> Valid:
        message = (
            f"{type(self.model).__name__}.estimate must recover the means from where a run starts; "
            "write θ in units that make it about 1, or give an estimate of your own"
        )
        enough = _recoveries(self) >= _LEAST_RECOVERIES
        return require(enough, message, batch_ndim=len(self.batch_shape))

    def point(self, goal: Goal) -> ModelPoint:
        return ModelPoint(self.model, jnp.asarray(self.theta))

    def noise_along(self, sums: Sums) -> tuple[Numeric, Numeric]:
        """Rounding is judged near θ, where the model is as good as linear."""
        arms, answers, values = _tangents(self)
        _, spreads = linear_noise(
            sums, *(namespace(arms).asarray(x) for x in (arms, answers, self.theta))
        )
        return abs(sums.terms(values[..., None])).max((-2, -1)), spreads

    def trace_model(self) -> Any:
        def steps(model: Model, theta: Array) -> Any:
            means, values, own = model.means(theta), model.values(theta), overridden(model)
            fit = "estimate" in own and model.estimate(means, means, theta)
            piece = values[None], values[:1]
            return fit, "closest" in own and model.closest(means, means, *piece, theta)

        return self.means, self.values, self._each(steps), self._each(lambda model, _: model.family)


def _require_model(model: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, Model) or "means" not in overridden(model):
        raise TypeError(f"model must be a jb.Model that defines means(theta); got {model!r:.60}")
    if jax.tree_util.all_leaves([model]):
        raise TypeError(f"{name} must be a pytree; decorate it with @jb.pytree")
    for path, leaf in jax.tree.leaves_with_path(model):
        real_array(f"{name}{jax.tree_util.keystr(path)}, unless it is jb.static(),", leaf)
    family: Any = getattr(model, "family", None)
    require_family(family)
    family.as_told().require_fixed_by_mean("a Model")


def _require_length(model: Model, length: int, stacked: bool) -> None:
    """JAX reads the last entry of θ in place of any that are missing, where NumPy objects."""

    def read(model: Any) -> None:
        try:
            model.means(np.ones(length)), model.values(np.ones(length))
        except IndexError as error:
            raise ValueError(f"theta is too short for {type(model).__name__}: {error}") from None
        except Exception:  # it needs a JAX array, as for `.at`
            return

    with np.errstate(all="ignore"):
        jax.eval_shape(jax.vmap(read) if stacked and jax.tree.leaves(model) else read, model)


@functools.partial(Program, trace_users_code=ModelBandit.trace_model, small=True)
def _survey(bandit: ModelBandit) -> tuple[Array, ...]:
    def survey(model: Model, theta: Array) -> tuple[Array, ...]:
        def both(theta: Array) -> Array:
            return jnp.concatenate([model.means(theta), model.values(theta)])

        count = len(model.means(theta))
        # A slope can vanish at θ by chance, as that in a curve's shape does where it is flat.
        slopes = jax.vmap(jax.jacfwd(both))(starts_around(model, theta, 12))
        smooth = jnp.isfinite(slopes[0]).all() & jnp.isfinite(jax.hessian(both)(theta)).all()
        usable = jnp.isfinite(slopes).all((1, 2))
        arms, answers = jnp.split(jnp.where(usable[:, None, None], slopes, 0), [count], 1)
        spanned = row_span(arms).contains(answers, abs(answers)).all(1) & answers.any((1, 2))
        return (
            *jnp.split(both(theta), [count]),
            smooth,
            arms.any((0, 1)),
            spanned.any() | ~answers.any(),
        )

    return jax.lax.stop_gradient(bandit)._each(survey)


@functools.partial(Program, trace_users_code=ModelBandit.trace_model)
def _recoveries(bandit: ModelBandit) -> Array:
    def count(model: Model, theta: Array) -> Array:
        means = model.means(theta)
        weights = jnp.ones_like(means)
        fit = functools.partial(model.estimate, means, weights)
        fits = jax.vmap(fit)(starts_anywhere(theta, _FAR_RESTARTS))
        return (jax.vmap(functools.partial(misfit, model, means, weights))(fits) < 1e-3).sum()

    return jax.lax.stop_gradient(bandit)._each(count)


@functools.partial(Program, trace_users_code=ModelBandit.trace_model, small=True)
def _tangents(bandit: ModelBandit) -> tuple[Array, Array, Array]:
    """The slopes of the means, in deviations, and of the values; and the values."""

    def tangents(model: Model, theta: Array) -> tuple[Array, Array, Array]:
        deviations = jnp.sqrt(model.family.variance(model.family.inside(model.means(theta))))
        arms, answers = (jax.jacfwd(function)(theta) for function in (model.means, model.values))
        return arms / deviations[:, None], answers, model.values(theta)

    return bandit._each(tangents)
