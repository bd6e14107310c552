"""The threshold of a run: its default and its checks."""

from typing import Any

import jax

from jaxbandits.algorithms.thresholds import KrichevskyTrofimov, Mixture, Threshold, UnionBound
from jaxbandits.numerics.checks import Valid
from jaxbandits.numerics.pytrees import cast_numbers
from jaxbandits.problems.families import Bernoulli


def checked_threshold(threshold: Any, use: Any, problem: Any, dtype: Any) -> tuple[Any, Valid]:
    """The threshold as a pytree of numbers. None gives a proven one for the stopping rule `use`."""
    if threshold is None:
        if use in ("intervals", "racing"):
            threshold = UnionBound()
        else:
            threshold = KrichevskyTrofimov() if isinstance(problem.family, Bernoulli) else Mixture()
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
