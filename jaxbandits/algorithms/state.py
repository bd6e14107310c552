"""What a run knows: the problem, the goal, the rewards so far, and its rule's own memory."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.leaders import Leaders
from jaxbandits.complexity.fit import Fit
from jaxbandits.complexity.frame import Frame
from jaxbandits.numerics.linalg import dot
from jaxbandits.numerics.pytrees import pytree
from jaxbandits.numerics.sums import add_at
from jaxbandits.problems.goals import TopM


@pytree
class State:
    """The state of one run. Rules read its fields, and keep anything more in `memory`.

    Attributes:
        problem: The bandit without its true parameter.
        goal: What is asked, or None when minimising regret.
        time: The number of pulls so far.
        pulls: The pulls of each arm, (K,).
        totals: The summed rewards of each arm, (K,).
        memory: Any pytree, as made by the rule's `start`.
    """

    problem: Any
    goal: Any
    time: Array
    pulls: Array
    totals: Array
    memory: Any
    # The rest serves the library's own rules.
    lost: Array  # what rounding has dropped from `totals`, to be added with the next reward
    frame: Any  # the `Frame` of a linear problem
    threshold: Any = None  # these two are set for rules that sample by the threshold
    log_inverse_delta: Any = None
    furthest: Any = None  # the furthest answer at the estimate, for rules that ask for it
    leaders: Any = None  # the empirical top m, for a `TopM` goal

    @classmethod
    def empty(cls, problem: Any, goal: Any, frame: Frame | None, dtype: Any) -> Self:
        zeros = jnp.zeros(problem.num_arms, dtype)
        time, pulls = jnp.zeros((), jnp.int32), jnp.zeros(problem.num_arms, jnp.int32)
        leaders = Leaders.start(problem.num_arms, goal) if isinstance(goal, TopM) else None
        return cls(problem, goal, time, pulls, zeros, None, zeros, frame, leaders=leaders)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def add(self, arm: Array, reward: Array) -> Self:
        """Counts one reward."""
        pulled = jnp.arange(self.num_arms, dtype=jnp.int32) == arm
        totals, lost = add_at(self.totals, self.lost, arm, reward)
        pulls = self.pulls + pulled.astype(jnp.int32)
        state = self.replace(time=self.time + 1, pulls=pulls, totals=totals, lost=lost)
        if state.leaders is not None:
            state = state.replace(leaders=state.leaders.after_pull(arm, state.ranked_means))
        if state.furthest is not None:
            furthest = state.furthest.advance(state.frame, state.goal, state.fit().parameter)
            state = state.replace(furthest=furthest)
        return state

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
        """The empirical mean of each arm, (K,); 0 for an arm not yet pulled."""
        return self.totals / jnp.maximum(self.counts, 1)

    @property
    def ranked_means(self) -> Array:
        """`means`, with the arms not yet pulled put last."""
        return jnp.where(self.pulls > 0, self.means, -jnp.inf)

    @property
    def estimate(self) -> Array:
        """A least-squares estimate of θ on a linear problem, (d,), and otherwise `means`."""
        if self.frame is None:
            return self.means
        return dot(self.frame.basis, self.fit().parameter)

    def fit(self, ridge: Array | None = None) -> Fit:
        """Least squares in the frame, with the penalty `ridge` |θ|² if one is given."""
        frame, weights, noise_std = self.frame, self.counts, self.problem.noise_std
        moments = dot(frame.arms.T, self.totals) / noise_std
        if ridge is not None:
            # The penalty is the same as `ridge` pulls of each unit vector, all with reward 0.
            arms = jnp.concatenate([frame.arms, frame.basis / noise_std])
            frame = dataclasses.replace(frame, arms=arms, spanned=jnp.ones_like(frame.spanned))
            weights = jnp.concatenate([weights, jnp.full(len(frame.basis), ridge)])
        design = frame.design(weights)
        return Fit(frame, weights, design, design.solve(moments))

    def rounding(self) -> Array:
        """The largest rounding error of a mean that matters, in its standard errors."""
        means = self.means
        errors = jnp.finfo(self.dtype).eps * abs(means)
        variances = self.problem.family.variance(means) / self.counts
        matters = variances > 0
        if self.frame is None:
            # An independent arm that is far from all others is in no close race.
            order = jnp.argsort(means)
            gaps = jnp.diff(means[order], prepend=-jnp.inf, append=jnp.inf)
            matters &= jnp.minimum(gaps[1:], gaps[:-1])[jnp.argsort(order)] < 1000 * errors
        return jnp.where(matters, errors * jax.lax.rsqrt(variances), 0).max()

    def level(self) -> Array:
        """The threshold now, for a rule with `uses_threshold`."""
        level = self.threshold(self.pulls, self.log_inverse_delta, self.problem, self.goal)
        return jnp.maximum(jnp.asarray(level, self.dtype), 0)
