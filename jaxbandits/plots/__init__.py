"""Pictures of results. Each function draws on the axes given, or on new ones, and returns them.

Results come as a mapping from a name to the runs on one instance, or as the dataset of a sweep,
whole or selected from, which brings its lower bounds. `over="instance"` pools a sweep's instances,
and `measure` is as in `jb.sweeps.compare`. Names are shown as typed.
"""

from jaxbandits.plots.arms import confidence_intervals, pulls
from jaxbandits.plots.boxes import stopping_times
from jaxbandits.plots.curves import errors, regret
from jaxbandits.plots.error_rates import audits
from jaxbandits.plots.fronts import front
from jaxbandits.plots.trends import means

__all__ = [
    "audits",
    "confidence_intervals",
    "errors",
    "front",
    "means",
    "pulls",
    "regret",
    "stopping_times",
]
