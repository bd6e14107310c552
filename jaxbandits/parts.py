"""What the library's sampling rules are made of, for rules of your own. Each serves one run."""

from jaxbandits.rules.parts.adahedge import AdaHedge
from jaxbandits.rules.parts.costs import piece_costs, squared_norms
from jaxbandits.rules.parts.tracking import Tracker, behind, force_exploration

__all__ = ["AdaHedge", "Tracker", "behind", "force_exploration", "piece_costs", "squared_norms"]
