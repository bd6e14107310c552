"""What is asked of a bandit: an answer, and what would make it wrong."""

from jaxbandits.goals.above_level import AboveLevel
from jaxbandits.goals.all_good import AllGood
from jaxbandits.goals.beats_control import BeatsControl
from jaxbandits.goals.best import Best
from jaxbandits.goals.best_feasible import BestFeasible
from jaxbandits.goals.built_in import require_goal
from jaxbandits.goals.confidence import log_inverse
from jaxbandits.goals.goal import Goal
from jaxbandits.goals.pareto_set import ParetoSet
from jaxbandits.goals.pieces import Pieces
from jaxbandits.goals.top_m import TopM

__all__ = [
    "AboveLevel",
    "AllGood",
    "BeatsControl",
    "Best",
    "BestFeasible",
    "Goal",
    "ParetoSet",
    "Pieces",
    "TopM",
    "log_inverse",
    "require_goal",
]
