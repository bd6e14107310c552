"""All that the rewards of a run say about its parameter."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.models.alternatives import ModelAt
from jaxbandits.models.costing import Costing
from jaxbandits.models.linear.fit import Fit
from jaxbandits.models.linear.running_fit import RunningFit
from jaxbandits.numerics.lanes import rarely
from jaxbandits.numerics.special.sums import add_at
from jaxbandits.numerics.tracing.pytrees import pytree


@pytree
class Statistics:
    problem: Any
    goal: Any
    time: Array
    pulls: Array
    totals: Array
    # What rounding has dropped from `totals`, to add with the next reward. None if sums are exact.
    rounding_carry: Array | None
    frame: Any  # whatever the model works out before the first pull
    tally: Any = dataclasses.field(default=None, kw_only=True)  # what else the model keeps up
    # Only within a block of the engine.
    running: RunningFit | None = dataclasses.field(default=None, kw_only=True)

    def replace(self, **changes: Any) -> Self:
        if "pulls" in changes or "totals" in changes:
            changes["running"] = None
        return dataclasses.replace(self, **changes)

    def add(self, arm: Array, observed: Array) -> Self:
        """Counts one pull."""
        reward = self.problem.reward_in(observed, arm)
        pulled = jnp.arange(self.num_arms, dtype=jnp.int32) == arm
        if self.rounding_carry is None:
            totals, rounding_carry = self.totals + jnp.where(self._by_arm(pulled), reward, 0), None
        else:
            totals, rounding_carry = add_at(self.totals, self.rounding_carry, arm, reward)
        pulls = self.pulls + pulled.astype(jnp.int32)
        after = self.replace(
            time=self.time + 1, pulls=pulls, totals=totals, rounding_carry=rounding_carry
        )
        if self.tally is not None:
            return after.replace(tally=self.problem.tally(self, after, arm, observed))
        if self.running is None:
            return after
        scaled = reward / self.problem.family.of_arm(arm).std
        running, unsafe = self.running.add(self.frame, self.goal, arm, scaled)
        return after.replace(running=rarely(unsafe, after.factored, running))

    def factored(self) -> RunningFit:
        """Least squares from the counts alone, in the form that `add` keeps up."""
        fit = self.replace(running=None).fit()
        return RunningFit.of(self.frame, self.goal, fit.design, fit.parameter)

    def _by_arm(self, numbers: Array) -> Array:
        """One for each arm, shaped to go with the totals."""
        return numbers.reshape(-1, *[1] * (self.totals.ndim - 1))

    @property
    def num_arms(self) -> int:
        return self.pulls.shape[-1]

    @property
    def dtype(self) -> Any:
        return self.totals.dtype

    @property
    def counts(self) -> Array:
        """`pulls` as floating-point numbers."""
        return self.pulls.astype(self.dtype)

    @property
    def round(self) -> Array:
        """The number of the pull being chosen, from 1, as a floating-point number."""
        return self.time.astype(self.dtype) + 1

    @property
    def means(self) -> Array:
        """The empirical mean of each arm, shaped like `totals`; 0 for an arm not yet pulled."""
        return self.totals / self._by_arm(jnp.maximum(self.counts, 1))

    @property
    def ranked_means(self) -> Array:
        """`means`, with the arms not yet pulled put last."""
        return jnp.where(self.pulls > 0, self.means, -jnp.inf)

    @property
    def estimate(self) -> Array:
        """θ by least squares or by likelihood, (d,), or on independent arms `means`."""
        return self.problem.estimated_parameter(self)

    def point(self, ridge: Array | None = None) -> tuple[ModelAt, Array]:
        """The model at its estimate, and the weights under which costs are evidence."""
        return self.problem.estimated_point(self, ridge)

    def costing(self, ridge: Array | None = None) -> tuple[Costing, Array]:
        """The same, held against the goal."""
        return self.problem.costing(self.goal).in_run(self, ridge)

    def fit(self, ridge: Array | None = None) -> Fit:
        """Least squares on a linear problem, with the penalty `ridge` |θ|² if one is given."""
        totals, unit = self.problem.evened(self.totals), self.problem.noise_unit
        fit = Fit.of(self.frame, self.counts, totals, unit, ridge)
        if self.running is None or ridge is not None:
            return fit
        return fit._replace(
            parameter=self.running.parameter, values=self.running.values, running=self.running
        )

    def rounding(self) -> Array:
        """The largest rounding error of a mean that matters, in its standard errors."""
        errors = jnp.finfo(self.dtype).eps * abs(self.means)
        family = self.problem.family.fitted(self)[0]
        variances = family.variance(self.means) / self._by_arm(self.counts)
        # At an end of the range every reward was the same, and the mean is exact.
        matters = (self.means > family.lowest) & (self.means < family.highest)
        matters &= self.goal.reads_errors(self.problem.near_another(self.means, 1000 * errors))
        return jnp.where(matters, errors * jax.lax.rsqrt(variances), 0).max()
