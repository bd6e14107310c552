"""The decision now, and what it would take to stop: more pulls, or a larger ε.

The searches run on the host, so that one compiled decision serves them all.
"""

import decimal
import functools
import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.advice.procedure import ClosestMargin, Procedure
from jaxbandits.advice.split import catch_up
from jaxbandits.allocation.constraints import Feasible
from jaxbandits.numerics.solvers.roots import least_sufficient
from jaxbandits.numerics.tracing.programs import Program
from jaxbandits.numerics.tracing.pytrees import Numeric
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Decision

# These emitters triple the time to compile. Later versions of XLA have no such option.
PLAIN_CODE = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ <= (0, 10, 2) else {}
# Advice runs for milliseconds, so optimising it would double the wait for nothing.
compiled = functools.partial(Program, options={"xla_backend_optimization_level": 0, **PLAIN_CODE})

_MOST_PULLS = 1e20
_EPSILON_SPAN = 1e8  # on either side of the standard error of the closest race
# Leaders look tied when the margin is below this many standard errors.
_TIED = 2


class Outlook(NamedTuple):
    """An experiment whose further rewards leave its estimate as it is."""

    procedure: Procedure
    state: State
    target: Array  # the optimal allocation of the estimate
    race: ClosestMargin

    def decision(self, added: Numeric = 0, more_epsilon: float = 0) -> Decision:
        added = added + np.zeros_like(self.state.pulls)
        return _decide(self.procedure, self.state, added, np.float64(more_epsilon))

    def remaining_pulls(self, feasible: Feasible) -> float:
        if not self.race.measured:
            return math.nan
        pulls, target = np.asarray(self.state.pulls), np.asarray(self.target)

        def stops(more: float) -> Array:
            shares = catch_up(pulls, target, more, feasible.floors, feasible)
            return self.decision(more * shares).stop

        return float(np.ceil(least_sufficient(stops, 0.5, _MOST_PULLS)))

    def suggested_epsilon(self) -> float | None:
        margin, error, slack, measured = map(float, self.race)
        if not (
            measured and margin < _TIED * error and slack > 0 and self.procedure.epsilon_is_free
        ):
            return None
        ends = error / slack / _EPSILON_SPAN, error / slack * _EPSILON_SPAN
        extra = least_sufficient(lambda more: self.decision(0, more).stop, *ends)
        epsilon = float(self.procedure.goal.epsilon) + extra
        epsilon = float(decimal.Context(2, decimal.ROUND_CEILING).create_decimal(epsilon))
        # An ε that accepts any answer is no advice.
        return epsilon if epsilon < self.procedure.widest_epsilon else None


@compiled
def _decide(procedure: Procedure, state: State, added: Array, more_epsilon: Array) -> Decision:
    means, tally = procedure.fitted_means(state), state.tally
    if tally is not None:
        tally = (tally[0].T * (1 + added / state.pulls.clip(1))).T, tally[1]
    later = state.replace(
        pulls=state.pulls + added, totals=state.totals + added * means, tally=tally
    )
    return procedure.decide(procedure.relaxed(later, more_epsilon))
