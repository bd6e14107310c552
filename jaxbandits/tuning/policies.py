"""Tuning the constants of a regret policy over a family of instances."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandits.models.bandit import BaseBandit
from jaxbandits.numerics.tracing.checks import require, require_number, whole_number
from jaxbandits.numerics.tracing.pytrees import real_array
from jaxbandits.simulation.batch import require_intact
from jaxbandits.simulation.regret import minimize_regret, regret_task
from jaxbandits.tuning.descent.loop import Optimizer, checked_optimizer
from jaxbandits.tuning.descent.perturbation import learn_constants, require_fields
from jaxbandits.tuning.trials.instance_set import (
    Instances,
    named_instances,
    require_concrete,
    some_instances,
    stream,
)


class PolicyFit(NamedTuple):
    """A tuned policy. Regret is the mean, over instances and runs, at the horizon.

    Attributes:
        policy: The policy with the constants chosen.
        regret: Its regret, on seeds that had no part in choosing them.
        standard_error: That of `regret`, for these instances or over a function's.
        tried: For each constant, its value at each point of the grid or before each step.
        tried_regret: The regret at each of those points, or around them.
    """

    policy: Any
    regret: float
    standard_error: float
    tried: dict[str, np.ndarray]
    tried_regret: np.ndarray


def tune_policy(
    key: Array,
    policy: Any,
    bandit: Instances,
    *,
    horizon: int,
    grid: Mapping[str, Any] | None = None,
    learn: str | Sequence[str] | None = None,
    optimizer: Optimizer | None = None,
    steps: int = 40,
    spread: float = 0.25,
    runs: int = 200,
    tile_width: int | None = None,
) -> PolicyFit:
    """Chooses a policy's constants for the least mean regret, on a grid or by gradient.

    Regret has no useful derivative in a constant. So `learn` draws the constant's logarithm from
    a normal law, and moves that law's mean along the score-function gradient of the log of the
    regret. Candidates that are compared share their seeds.

    Args:
        key: A JAX random key.
        policy: A regret policy, such as `UCB1()`.
        bandit: One instance, a `stack`, or a dict of either, whose sizes may differ. Or a
            function that draws from a key: 64 instances to choose on, and 64 others to report on.
        horizon: The pulls in each run.
        grid: Values for some constants, such as `{"alpha": [0.5, 1, 2]}`. All combinations run.
        learn: In place of a grid, the names of positive constants to learn, from their values now.
        optimizer: Any optax optimiser, for `learn`. None means Adam.
        steps: Its steps.
        spread: The standard deviation of the logarithms drawn.
        runs: The runs of each candidate on each instance.
        tile_width: As in `minimize_regret`.

    Example:
        family = jb.instances.random_bernoulli(key, instances=10, num_arms=3)
        fit = jb.tuning.tune_policy(key, jb.UCB1(), family, horizon=500, learn="alpha", steps=10)
        fit.policy.alpha, fit.regret
    """
    require_concrete(policy, bandit)
    if (grid is None) == (learn is None):
        raise ValueError('give either grid={"alpha": [...]} or learn="alpha"')
    if grid is not None and (optimizer is not None or not isinstance(grid, Mapping)):
        raise ValueError("grid must map names to lists of values, and takes no optimizer")
    runs = whole_number("runs", runs, least=2)
    bandits = named_instances(some_instances(stream(key, "instances"), bandit))
    names = [learn] if isinstance(learn, str) else list(grid or learn or ())
    trial = _Trial(policy, names, bandits, horizon, runs, tile_width)
    trial.check()
    if grid is not None:
        tried = np.array(list(itertools.product(*(_axis(name, grid[name]) for name in names))))
        regrets = trial.regrets(stream(key, "policy"), tried).mean((1, 2))
        chosen = tried[regrets.argmin()]
    else:
        require_number("spread", spread)
        steps = whole_number("steps", steps)
        optimizer = checked_optimizer(optimizer, 0.3, steps)
        chosen, tried, regrets = _learn(stream(key, "policy"), trial, optimizer, steps, spread)

    others = named_instances(some_instances(stream(key, "other instances"), bandit))
    (fresh,) = trial._replace(bandits=others).regrets(stream(key, "policy audit"), chosen[None])
    units = fresh.mean(1)[None] if callable(bandit) else fresh
    error = float(np.sqrt(units.var(1, ddof=1).mean() / units.size))
    columns = dict(zip(names, tried.T, strict=True))
    return PolicyFit(trial.policy_at(chosen.tolist()), float(fresh.mean()), error, columns, regrets)


class _Trial(NamedTuple):
    policy: Any
    names: list[str]
    bandits: dict[str, Any]
    horizon: int
    runs: int
    tile_width: int | None

    def check(self) -> None:
        self._require_valid(self.policy)
        require_fields(self.policy, self.names)

    def _require_valid(self, policy: Any) -> None:
        for bandit in self.bandits.values():
            regret_task(policy, bandit, self.horizon, None)

    def policy_at(self, point: Any) -> Any:
        return dataclasses.replace(self.policy, **dict(zip(self.names, point, strict=True)))

    def regrets(self, key: Array, points: np.ndarray) -> np.ndarray:
        """The regret at the horizon, as (point, instance, run)."""
        for point in points:
            self._require_valid(self.policy_at(point))
        options: Any = {"horizon": self.horizon, "runs": self.runs, "tile_width": self.tile_width}

        def regret(name: str, bandit: BaseBandit, point: Any) -> Array:
            simulate: Any = functools.partial(minimize_regret, times=[self.horizon], **options)
            curves = simulate(stream(key, name), self.policy_at(point), bandit)
            return curves.regret.reshape(-1, self.runs)

        parts = [jax.vmap(functools.partial(regret, *own))(points) for own in self.bandits.items()]
        regrets = np.concatenate(parts, 1, dtype=np.float64)
        require_intact(np.isfinite(regrets).all(), type(self.policy).__name__)
        return regrets


def _axis(name: str, values: Any) -> np.ndarray:
    values = real_array(f"grid[{name!r}]", values, np.float64)
    require(values.ndim == 1 and values.size > 0, f"grid[{name!r}] must be a list of numbers")
    return values


def _learn(
    key: Array, trial: _Trial, optimizer: Optimizer, steps: int, spread: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The constants reached, those before each step, and the regret around those."""
    for name in trial.names:
        require_number(f"{name}, which is learned on a log scale,", getattr(trial.policy, name))
    path, regrets = learn_constants(
        key,
        lambda key, points: trial.regrets(key, points).mean((1, 2)),
        {name: getattr(trial.policy, name) for name in trial.names},
        optimizer,
        steps,
        spread,
    )
    return path[-1], path[:-1], regrets
