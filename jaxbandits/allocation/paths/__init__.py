"""How a goal is worked out on a model: by the general path, or by one that overrides its steps."""

from typing import Any

from jaxbandits.allocation.paths.general import General
from jaxbandits.allocation.paths.rivals import Rivals
from jaxbandits.allocation.paths.swaps import BestArm, TopArms
from jaxbandits.goals import Best, TopM
from jaxbandits.models.independent import Problem
from jaxbandits.models.linear import LinearProblem

_OVERRIDES = (Problem, Best, BestArm), (Problem, TopM, TopArms), (LinearProblem, Best, Rivals)


def path_for(problem: Any, goal: Any) -> General:
    """The one place that pairs them. It chooses while tracing, which costs a run nothing."""
    for model, kind, path in _OVERRIDES:
        if isinstance(problem, model) and isinstance(goal, kind):
            return path()
    return General()
