"""Whether a floating type can hold a problem, and a way up to float64 for one that it cannot.

A problem's *relative rounding* is its rounding error as a share of the least thing that has to be
told apart: a margin between two answers, or the thinnest direction that the arms span.
"""

import functools
import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.allocation.arguments import trace_users_code
from jaxbandits.allocation.constraints import by_arm
from jaxbandits.goals import Best, Goal, TopM
from jaxbandits.goals.pieces import Sums
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.checks import Valid, require
from jaxbandits.numerics.tracing.labels import Labels
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import (
    Numeric,
    cast_numbers,
    float_dtype,
    is_traced,
    namespace,
    under_trace,
)

F = TypeVar("F", bound=Callable[..., Any])

# Above the first, float64 takes over where it can. Above the second no result is trusted.
_WIDEN, _TRUST = 1e-3, 1e-2
# No run settles a margin of fewer standard errors than this, so rounding cannot spoil it.
_LEAST_SETTLED = 10
# A variance is spoiled by the square of the rounding, so it bears this many times more.
_SPREAD_SLACK = 10
# The length of a run, where none is given.
USUAL_PULLS = 10**6
# The subject, goal and pulls that `widening` has found precise enough, for the call that it makes.
_PRECISE: ContextVar[tuple[object, ...]] = ContextVar("precise", default=(None,) * 3)


def relative_rounding(subject: Any, goal: Goal, pulls: Numeric = None) -> Any:
    """Each instance's relative rounding, in the type that JAX would give it. It checks the input.

    With `pulls`, a margin counts only as far as that many could measure it. No goal means regret.
    """
    dtype = float_dtype(subject)
    subject, goal = jax.tree.map(_without_derivative, (subject, goal))
    wide = dtype if namespace(subject) is jnp else np.float64
    # Digits that the caller's own arrays lack are rounding, and not a thin direction.
    given = np.float32 if _is_single(getattr(subject, "arms", None)) else wide
    subject, _ = subject.checked(wide)
    eps, problem = np.finfo(dtype).eps, subject.problem
    found = eps / problem.least_share(given)
    if subject is problem:
        return found
    if pulls is not None:
        found = found + eps * subject.size_over_spread() / _SPREAD_SLACK
    if goal is None:
        subject, goal = subject.for_regret(), Best()
    goal, _ = goal.checked(dtype if is_traced(goal) else wide)
    goal.require_shape(problem.value_shape)
    if (sparse := goal.closest_margins(subject.values)) is None:
        margins, sizes, spreads = _dense_margins(subject, goal)
    else:
        margins, (sizes, spreads) = sparse[0], subject.noise_along(sparse[1])
    xp = namespace(subject, margins, pulls)
    margins, sizes, spreads = map(xp.asarray, (margins, sizes, spreads))
    with np.errstate(all="ignore"):
        tied = margins <= 2 * np.finfo(margins.dtype).eps * sizes
        unsettled = _LEAST_SETTLED * spreads / xp.sqrt(USUAL_PULLS if pulls is None else pulls)
        least = xp.where(tied | (pulls is not None), xp.maximum(margins, unsettled), margins)
        # Nothing separates copies of an answer, or equal arms without noise.
        shares = xp.where(tied & (spreads == 0), 0, eps * sizes / least)
        if dtype == np.float32:
            units = xp.maximum(xp.maximum(sizes, spreads), xp.where(xp.isinf(margins), 0, margins))
            extreme = ((units > 0) & (units < 1 / subject.most_unit)) | (units > subject.most_unit)
            shares = xp.maximum(shares, xp.where(extreme, 2 * _WIDEN, 0))
    return xp.maximum(found, shares.max(-1))


@functools.partial(Program, trace_users_code=trace_users_code)
def _dense_margins(bandit: BaseBandit, goal: Goal) -> tuple[Array, Array, Array]:
    """The natural answer's margins, the sizes rounded in each, and their noise in one pull."""

    def closest_margins(bandit: BaseBandit) -> tuple[Array, Array, Array]:
        values = bandit.values
        rows, margins, _ = goal.pieces(values, jnp.asarray(goal.answer(values))).dense()
        # A piece is as far away as its widest margin.
        rows = jnp.take_along_axis(rows, margins.argmax(1, keepdims=True)[..., None], 1)[:, 0]
        return margins.max(1), *bandit.noise_along(Sums(rows, jnp.arange(values.size)[None]))

    return (jax.vmap(closest_margins) if bandit.batch_shape else closest_margins)(bandit)


def _without_derivative(leaf: Any) -> Any:
    return jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf


def _is_single(array: Any) -> bool:
    return getattr(array, "dtype", None) == np.float32


def require_precision(subject: Any, goal: Any, pulls: Numeric = None) -> Valid:
    known = _PRECISE.get()
    if subject is known[0] and goal is known[1] and pulls == known[2]:
        return True
    precise_enough = ~(relative_rounding(subject, goal, pulls) > _TRUST)
    return require(
        precise_enough, too_coarse(float_dtype(subject)), batch_ndim=np.ndim(precise_enough)
    )


def warn_unless_precise(subject: Any, goal: Any) -> Any:
    """A flag for each instance, for results that have one of their own to clear."""
    return warn_of_rounding(relative_rounding(subject, goal), float_dtype(subject), stacklevel=6)


def warn_of_rounding(shares: Any, dtype: DTypeLike, *, stacklevel: int) -> Any:
    """The same flags, from a `relative_rounding` that is at hand."""
    precise_enough = ~(shares > _TRUST)
    if not is_traced(precise_enough) and not precise_enough.all():
        warnings.warn(too_coarse(dtype), stacklevel=stacklevel)
    return precise_enough


def too_coarse(dtype: DTypeLike) -> str:
    remedy = "centre and rescale the features or the rewards"
    if dtype != np.float64:
        remedy += ', or call jax.config.update("jax_enable_x64", True) and pass float64 arrays'
    return (
        f"{dtype} is too coarse here: the values are huge beside their differences or their noise, "
        f"or the features are nearly dependent; {remedy}"
    )


def needs_float64(subject: Any, goal: Any, pulls: Numeric = None) -> bool:
    """For concrete input, outside any trace. What is invalid is left to the caller's checks."""
    return bool(np.any(which_need_float64(subject, goal, pulls)))


def which_need_float64(subject: Any, goal: Goal, pulls: Numeric = None) -> Any:
    """A flag for each instance, or `False` where the question does not arise."""
    if float_dtype(subject) == np.float64:
        return False
    try:
        return np.asarray(relative_rounding(subject, goal, pulls)) > _WIDEN
    except (ValueError, TypeError, AttributeError):
        return False


def widening(function: F) -> F:
    """Makes a whole call in float64 if its `bandit` or `problem` needs that and none is traced.

    Results come back in the type asked for. Only host code may change JAX's precision.
    """
    signature = inspect.signature(function)
    name = next(x for x in ("bandit", "stack", "problem") if x in signature.parameters)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        bound = signature.bind(*arguments, **named)
        bound.apply_defaults()
        given = bound.arguments
        _match_labels(given, name)
        pulls = given.get("max_pulls", given.get("horizon", given.get("budget")))
        if under_trace(arguments, list(named.values())):
            return function(*bound.args, **bound.kwargs)
        goal: Any = TopM(given["m"]) if "m" in given else given.get("goal")
        if not np.any(wide := which_need_float64(given[name], goal, pulls)):
            token = _PRECISE.set((None,) * 3 if wide is False else (given[name], goal, pulls))
            try:
                return function(*bound.args, **bound.kwargs)
            finally:
                _PRECISE.reset(token)
        with jax.enable_x64(True):
            given[name] = cast_numbers(given[name], np.float64)
            result = jax.device_get(function(*bound.args, **bound.kwargs))
        return result.narrowed() if hasattr(result, "narrowed") else narrowed(result)

    return call  # type: ignore[return-value]


def _match_labels(given: dict[str, Any], subject: str) -> None:
    """Puts what else is given by arm in the order of the bandit, whose labels casting drops."""
    known = Labels.of(given[subject])
    for name, value in given.items():
        if name in ("weights", "start", "floor", "cap"):
            given[name] = known.ordered(name, value, ("instance", "arm"))
        elif name == "within":
            given[name] = known.matched(by_arm(value))
        elif name in ("answer", "active") and getattr(value, "dtype", None) == np.bool_:
            given[name] = known.ordered(
                name, value, ("answer" if "answer" in known.orders else "arm",)
            )
        elif name in ("algorithm", "rule", "threshold", "goal"):
            given[name] = known.matched(value)


def narrowed(tree: object) -> Any:
    def narrow(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return jnp.asarray(leaf, np.float32 if leaf.dtype.kind == "f" else None)

    return jax.tree.map(narrow, tree)
