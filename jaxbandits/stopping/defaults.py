"""The threshold of a run: its default and its checks."""

from typing import Any

import jax

from jaxbandits.allocation.paths import path_for
from jaxbandits.goals.built_in import BuiltIn
from jaxbandits.numerics.checks import Valid
from jaxbandits.numerics.pytrees import cast_numbers
from jaxbandits.stopping.e_value import EValue, why_refused
from jaxbandits.stopping.thresholds import KrichevskyTrofimov, Mixture, Threshold, UnionBound


def default_threshold(use: Any, problem: Any, goal: Any) -> Threshold:
    """A proven one. Problems that version 0.1.0 could state keep theirs, and so their numbers."""
    if use in ("intervals", "racing"):
        return UnionBound()
    if isinstance(goal, BuiltIn):
        is_new = not path_for(problem, goal).is_classic or getattr(problem, "noise_differs", False)
        if is_new and why_refused(problem, goal) is None:
            return EValue()
    return KrichevskyTrofimov() if problem.family.is_binary else Mixture()


def checked_threshold(
    threshold: Any, use: Any, problem: Any, dtype: Any, goal: Any = None
) -> tuple[Any, Valid]:
    """The threshold as a pytree of numbers. None gives the default of the stopping rule `use`."""
    if threshold is None:
        threshold = default_threshold(use, problem, goal)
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
