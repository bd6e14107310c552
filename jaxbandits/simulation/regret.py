"""Simulated regret minimisation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.allocation.precision import require_precision, widening
from jaxbandits.families.conformance import require_sound
from jaxbandits.models.bandit import BaseBandit
from jaxbandits.models.checks import checked_bandit
from jaxbandits.numerics.tracing.checks import require, whole_number
from jaxbandits.numerics.tracing.pytrees import (
    cast_numbers,
    float_dtype,
    is_traced,
    pytree,
    real_array,
    unstack,
)
from jaxbandits.rules.rule import SamplingRule, as_rule
from jaxbandits.rules.state import State
from jaxbandits.rules.strategy import Strategy
from jaxbandits.simulation.batch import (
    MOST_PULLS,
    RunRange,
    in_pieces,
    require_intact,
    simulation,
    warn_of_derivatives,
)
from jaxbandits.simulation.feedback import checked_batch_size, in_batches
from jaxbandits.simulation.play import Block, RunSetup, traced_step

_DEFAULT_TIMES = 100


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


class RegretTask(NamedTuple):
    """The checked arguments of a regret simulation."""

    rule: SamplingRule
    bandit: Any
    times: Array
    valid: Array
    batch_size: Any = None

    @classmethod
    def checked(
        cls, algorithm: Any, bandit: Any, horizon: Any, times: Any, batch: Any = 1
    ) -> "RegretTask":
        if isinstance(algorithm, Strategy):
            raise TypeError("minimize_regret never stops early, so it takes a rule, not a Strategy")
        given, (bandit, valid) = bandit, checked_bandit(bandit)
        rule = cast_numbers(as_rule(algorithm), float_dtype(bandit))
        valid = (
            valid & rule.require_support(bandit.problem, None) & np.ones(bandit.batch_shape, bool)
        )
        rule.require_stack(bandit.batch_shape)
        rule.checked_budget(bandit.problem, None)
        times = checked_times(horizon, times)
        valid = valid & require_precision(given, None, times[-1])
        valid &= require_sound(bandit.problem.family, bandit.means)
        return cls(rule, bandit, times, valid, checked_batch_size(batch))

    @property
    def most_tiles(self) -> int:
        return 16

    @property
    def bytes_per_run(self) -> int:
        return 4 * self.bandit.problem.num_arms + 8 * len(self.times)

    def axes(self, *varied: str) -> Any:
        """The `in_axes` over a stack, along which the "strategy" may vary too."""
        axes: list[Any] = [0 if "strategy" in varied else self.rule.instance_axes(), 0, None, 0]
        return type(self)(*axes)

    def instance(self, key: Any) -> RunSetup:
        rule, bandit, times, valid, batch_size = self
        means = bandit.means
        state = rule.first_state(bandit.problem, None, means.dtype)
        recorder = _RegretRecorder(means.max() - means, times, valid)
        instance = RunSetup(key, bandit.law, means, _Policy(rule), state, recorder)
        return in_batches(instance, batch_size)

    def trace_users_code(self) -> Any:
        """Calls whatever in the task may be a user's code."""
        task = unstack(self, 0, self.axes()) if self.bandit.batch_shape else self
        return traced_step(task.instance(np.zeros((2, 2), np.uint32)))


@widening
def minimize_regret(
    key: Array,
    algorithm: Any,
    bandit: BaseBandit,
    *,
    horizon: int,
    runs: int = 1,
    times: Any = None,
    batch: int = 1,
    first_run: Any = 0,
    tile_width: int | None = None,
) -> RegretCurves:
    """Simulates runs of `horizon` pulls, and keeps their regret at a few times.

    On a linear bandit, the policies ignore `answers` and `parameter_set`. Regret ignores costs.

    Args:
        key: A JAX random key. With the instance and the run's number it fixes a run's randomness.
        algorithm: A sampling rule that needs no goal.
        bandit: One instance, or a `stack` of them. On a linear one, the best arm sets the regret.
        horizon: The pulls in each run.
        runs: The number of runs on each instance.
        times: Increasing numbers of pulls at which to keep the regret; the horizon is added if it
            is missing. None gives up to 100 log-spaced ones.
        batch: The rule sees rewards only after each so many pulls.
        first_run: The number of the first run, for making a large study in pieces.
        tile_width: The runs computed side by side. None suits the problem's size and the device.

    Example:
        curve = jb.minimize_regret(key, jb.KLUCB(), bandit, horizon=20_000, runs=1000)
        curve.regret[:, -1].mean()
    """
    task = RegretTask.checked(algorithm, bandit, horizon, times, batch)
    wanted, valid = RunRange.checked(key, task, runs, first_run, tile_width)
    task = warn_of_derivatives(task._replace(valid=task.valid & valid), "minimize_regret")
    curves = in_pieces(regret_curves, task, wanted, "times")
    if not is_traced(curves):
        require_intact(not np.isnan(np.asarray(curves.regret)[..., -1]).any(), task.rule.name)
    return curves


@simulation
def regret_curves(task: RegretTask, batch: RunRange) -> RegretCurves:
    """`minimize_regret` on checked arguments."""
    regret, pulls, intact = batch.simulate(task, one_length=True)
    return RegretCurves(task.times, jnp.where(intact[..., None], regret, jnp.nan), pulls)


def checked_times(horizon: Any, times: Any, name: str = "horizon") -> Any:
    horizon = whole_number(name, horizon, most=MOST_PULLS)
    if times is None:
        # Early times are pushed apart, so that there are always as many and nothing recompiles.
        count = min(_DEFAULT_TIMES, horizon)
        steps = np.arange(1, count + 1)
        spaced = np.geomspace(horizon, 1, count)[::-1].round()
        return (np.maximum.accumulate(np.maximum(spaced - steps, 0)) + steps).astype(np.int32)
    if is_traced(times):
        raise ValueError("times sets a size, so it cannot be traced; pass a list or a NumPy array")
    times = real_array("times", times, np.float64)
    if times.ndim != 1:
        raise ValueError(f"times must be a list of numbers of pulls, got shape {times.shape}")
    in_range = (times >= 1) & (times <= horizon) & (np.floor(times) == times)
    require(in_range, f"times must be whole numbers from 1 to the {name}, {horizon}", got=times)
    require(np.diff(times, prepend=0) > 0, "times must increase", got=times)
    return np.union1d(times, [horizon]).astype(np.int32)
