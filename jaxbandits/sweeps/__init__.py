"""For `jb.sweep`: its stores, summaries and paired comparisons, and an oracle to compare with."""

from jaxbandits.sweeps.driver import load
from jaxbandits.sweeps.planning.oracle import Oracle
from jaxbandits.sweeps.reports.summary import compare, summarize
from jaxbandits.sweeps.reports.typesetting import latex

__all__ = ["Oracle", "compare", "latex", "load", "summarize"]
