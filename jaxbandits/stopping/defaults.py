"""The threshold of a run: its default and its checks."""

from typing import Any

import jax

from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import cast_numbers
from jaxbandits.stopping.e_value import EValue, why_refused
from jaxbandits.stopping.thresholds import KrichevskyTrofimov, Mixture, Threshold, UnionBound


def default_threshold(use: Any, problem: Any, goal: Any, *, reads_level: bool) -> Threshold:
    """`EValue` wherever it serves. On independent arms it has no level for a rule to read."""
    if use in ("intervals", "racing"):
        return UnionBound()
    if (reads_level and problem.has_independent_arms) or why_refused(problem, goal):
        return glr_threshold(problem)
    return EValue()


def glr_threshold(problem: Any) -> Threshold:
    """The proven threshold for the plain likelihood ratio."""
    return KrichevskyTrofimov() if problem.family.is_binary else Mixture()


def checked_threshold(
    threshold: Any,
    use: Any,
    problem: Any,
    dtype: Any,
    goal: Any = None,
    *,
    reads_level: bool = False,
) -> tuple[Any, Valid]:
    """The threshold as a pytree of numbers. None gives the default of the stopping rule `use`."""
    if threshold is None:
        threshold = default_threshold(use, problem, goal, reads_level=reads_level)
    if isinstance(threshold, type):
        raise TypeError(f"threshold is a class; write {threshold.__name__}() with the parentheses")
    if not callable(threshold):
        raise TypeError(
            "threshold must be callable as threshold(pulls, log_inverse_delta, problem, goal); "
            f"got {threshold!r:.60}"
        )
    if jax.tree_util.all_leaves([threshold]):
        threshold = jax.tree_util.Partial(threshold)
    threshold = cast_numbers(threshold, dtype)
    if isinstance(threshold, Threshold):
        return threshold.for_use(use), threshold.check(problem)
    return threshold, True
