"""What is asked of a bandit: an answer, and what would make it wrong."""

from jaxbandits.goals.best import Best
from jaxbandits.goals.confidence import log_inverse
from jaxbandits.goals.goal import Goal, Pieces, require_goal
from jaxbandits.goals.top_m import TopM

__all__ = ["Best", "Goal", "Pieces", "TopM", "log_inverse", "require_goal"]
