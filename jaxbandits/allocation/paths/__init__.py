"""How a goal is worked out on a model: by the general path, or by one that overrides its steps."""

from typing import Any

from jaxbandits.allocation.paths.general import General
from jaxbandits.allocation.paths.masks import Levels, Masks
from jaxbandits.allocation.paths.rivals import Rivals
from jaxbandits.allocation.paths.swaps import BestArm, TopArms

_PATHS = BestArm, TopArms, Rivals, Levels, Masks, General


def path_for(problem: Any, goal: Any) -> General:
    """The one place that pairs them. It chooses while tracing, which costs a run nothing."""
    return next(path for path in _PATHS if path.serves(problem, goal))()
