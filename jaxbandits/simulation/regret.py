"""Simulated regret minimisation."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.precision import widening
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics import random
from jaxbandits.numerics.tracing.pytrees import Numeric, is_traced, pytree
from jaxbandits.rules.rule import SamplingRule
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Algorithm
from jaxbandits.simulation import engine
from jaxbandits.simulation.batch import (
    RunRange,
    in_pieces,
    refusing_derivatives,
    require_intact,
    simulation,
)
from jaxbandits.simulation.feedback import in_batches
from jaxbandits.simulation.play import Block, RunSetup
from jaxbandits.simulation.task import Task, checked_times


@pytree
class RegretCurves:
    """The regret of each run. It is NaN where traced input was invalid or the rule gave NaN.

    Attributes:
        times: The numbers of pulls at which regret was kept, ending at the horizon.
        regret: The pseudo-regret Σ N_a (best mean − mean of a), as ([instance,] run, time).
        pulls: The pulls of each arm at the horizon, as ([instance,] run, arm).
    """

    times: Array
    regret: Array
    pulls: Array


class _Curve(NamedTuple):
    regret: Array
    pulls: Array
    intact: Array


@pytree
class _RegretRecorder:
    gaps: Array
    times: Array
    valid: Array

    most_tiles: ClassVar[int] = 16
    simulate: ClassVar[Any] = staticmethod(engine.simulate_in_step)

    @classmethod
    def setup(cls, task: Task, key: random.Words) -> RunSetup:
        law, means, state = task.bandit.law, task.bandit.means, task.first_state()
        recorder = cls(means.max() - means, task.times, task.valid)
        return in_batches(
            RunSetup(key, law, means, _Policy(task.rule), state, recorder), task.batch_size
        )

    @staticmethod
    def bytes_per_run(task: Task) -> int:
        return 4 * task.bandit.problem.num_arms + 8 * len(task.times)

    def start(self) -> _Curve:
        regret = jnp.zeros(len(self.times), self.gaps.dtype)
        return _Curve(regret, jnp.zeros(len(self.gaps), jnp.int32), self.valid)

    def observe(self, curve: _Curve, block: Block) -> _Curve:
        # Starting from whole counts keeps the regret exact however long the run is.
        before = (self.gaps * curve.pulls.astype(self.gaps.dtype)).sum()

        def keep(index: Array, regret: Array) -> Array:
            made = block.times < self.times[index]
            added = jnp.where(made, self.gaps[jnp.where(made, block.arms, 0)], 0).sum()
            return jax.lax.dynamic_update_index_in_dim(regret, before + added, index, 0)

        ends = block.times[0], block.times[-1] + 1
        first, last = ((self.times <= end).sum(dtype=jnp.int32) for end in ends)
        pulls, known = block.pulls_before(self.times[-1], len(self.gaps))
        regret = jax.lax.fori_loop(first, last, keep, curve.regret)
        return _Curve(regret, curve.pulls + pulls, curve.intact & known)

    def finished(self, curve: _Curve) -> Array:
        return (curve.pulls.sum() >= self.times[-1]) | ~curve.intact


class _Policy(NamedTuple):
    rule: SamplingRule

    def running_fit(self, state: State) -> None:
        return None

    def assess(self, state: State, key: Array) -> None:
        return None


def regret_task(
    algorithm: Algorithm, bandit: BaseBandit, horizon: int, times: Numeric, batch: int = 1
) -> Task:
    times = checked_times(horizon, times)
    return Task.of_length(_RegretRecorder, algorithm, bandit, None, times, batch)


@widening
def minimize_regret(
    key: Array,
    algorithm: Algorithm,
    bandit: BaseBandit,
    *,
    horizon: int,
    runs: int = 1,
    times: Numeric = None,
    batch: int = 1,
    first_run: Numeric = 0,
    tile_width: int | None = None,
) -> RegretCurves:
    """Simulates runs of `horizon` pulls, and keeps their regret at a few times.

    On a linear bandit, the policies ignore `answers` and `parameter_set`. Regret ignores costs.

    Args:
        algorithm: A sampling rule that needs no goal.
        bandit: One instance, or a `stack` of them. On a linear one, the best arm sets the regret.
        horizon: The pulls in each run.
        times: Increasing numbers of pulls at which to keep the regret; the horizon is added if it
            is missing. None gives up to 100 log-spaced ones.
        batch: The rule sees rewards only after each so many pulls.
        key, runs, first_run, tile_width: As in `identify`.

    Example:
        curve = jb.minimize_regret(key, jb.KLUCB(), bandit, horizon=20_000, runs=1000)
        curve.regret[:, -1].mean()
    """
    task = regret_task(algorithm, bandit, horizon, times, batch)
    wanted, valid = RunRange.checked(key, task, runs, first_run, tile_width)
    task = refusing_derivatives(task.replace(valid=task.valid & valid), "minimize_regret")
    curves = in_pieces(regret_curves, task, wanted, "times")
    if not is_traced(curves):
        require_intact(not np.isnan(np.asarray(curves.regret)[..., -1]).any(), task.rule.name)
    return curves


@simulation
def regret_curves(task: Task, batch: RunRange) -> RegretCurves:
    """`minimize_regret` on checked arguments."""
    regret, pulls, intact = batch.simulate(task)
    return RegretCurves(task.times, jnp.where(intact[..., None], regret, jnp.nan), pulls)
