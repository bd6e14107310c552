"""The defaults of a run's threshold and recommendation, and the checks of a threshold."""

from typing import Any

from jax.typing import DTypeLike

from jaxbandits.goals import Goal, TopM
from jaxbandits.models.independent.costings import ArmSwaps
from jaxbandits.models.problem import BaseProblem
from jaxbandits.models.table.pairs import TableCosting
from jaxbandits.numerics.tracing.checks import Valid
from jaxbandits.numerics.tracing.pytrees import as_pytree, cast_numbers
from jaxbandits.stopping.e_values.e_value import EValue, martingales_of
from jaxbandits.stopping.thresholds import (
    KrichevskyTrofimov,
    Mixture,
    Threshold,
    UnionBound,
    as_threshold,
)


def default_threshold(use: Any, problem: BaseProblem, goal: Any, *, reads_level: bool) -> Threshold:
    """`EValue` wherever it serves. On independent arms it has no level for a rule to read."""
    if use in ("intervals", "racing"):
        return UnionBound()
    martingales = martingales_of(problem)
    if goal is None or (reads_level and not martingales.dimension) or martingales.refusal(goal):
        return glr_threshold(problem)
    return EValue()


def default_recommendation(threshold: object, problem: BaseProblem, goal: Goal) -> str:
    """On swaps, the search for a further answer costs `TopM` much, and gains an e-value little."""
    plain = isinstance(threshold, EValue) or isinstance(goal, TopM)
    on_swaps = problem.costing(goal) in (ArmSwaps, TableCosting)
    return "greedy" if on_swaps and plain else "instant_furthest"


def glr_threshold(problem: BaseProblem) -> Threshold:
    """The proven threshold for the plain likelihood ratio."""
    return KrichevskyTrofimov() if problem.family.is_binary else Mixture()


def checked_threshold(
    threshold: Any,
    use: Any,
    problem: Any,
    dtype: DTypeLike,
    goal: Goal | None = None,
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
    own = as_threshold(cast_numbers(as_pytree(threshold), dtype))
    return own.for_use(use), own.check(problem)
