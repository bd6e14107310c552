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
    on_each,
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
        key, horizon, tile_width: As in `minimize_regret`.
        policy: A regret policy, such as `UCB1()`.
        bandit: As in `audit`. A function gives 64 instances to choose on, and 64 to report on.
        grid: Values for some constants, such as `{"alpha": [0.5, 1, 2]}`. All combinations run.
        learn: In place of a grid, the names of positive constants to learn, from their values now.
        optimizer, steps: For `learn`: any optax optimiser, or None for Adam, and its steps.
        spread: The standard deviation of the logarithms drawn.
        runs: The runs of each candidate on each instance.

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
    bandits = some_instances(stream(key, "instances"), bandit)
    on_each(bandits, lambda own: regret_task(policy, own, horizon, None))
    require_fields(policy, names := [learn] if isinstance(learn, str) else [*(grid or learn or ())])
    simulate = functools.partial(minimize_regret, horizon=horizon, runs=runs, tile_width=tile_width)

    def policy_at(point: Any) -> Any:
        return dataclasses.replace(policy, **dict(zip(names, point, strict=True)))

    def regrets_on(bandits: Any, key: Array, points: np.ndarray) -> np.ndarray:
        """The regret at the horizon, as (point, instance, run)."""

        def checked(own: BaseBandit) -> BaseBandit:
            for point in points:  # which are traced below, and could raise no error there
                regret_task(policy_at(point), own, horizon, None)
            return own

        def regret(name: str, own: BaseBandit, point: Any) -> Array:
            curves = simulate(stream(key, name), policy_at(point), own, times=[horizon])
            return curves.regret.reshape(-1, runs)

        named = on_each(bandits, checked).items()
        parts = [jax.vmap(functools.partial(regret, *own))(points) for own in named]
        require_intact(all(np.isfinite(part).all() for part in parts), type(policy).__name__)
        return np.concatenate(parts, 1, dtype=np.float64)

    def means(key: Array, points: np.ndarray) -> np.ndarray:
        return regrets_on(bandits, key, points).mean((1, 2))

    if grid is not None:
        tried = np.array(list(itertools.product(*(_axis(name, grid[name]) for name in names))))
        regrets = means(stream(key, "policy"), tried)
        chosen = tried[regrets.argmin()]
    else:
        require_number("spread", spread)
        steps, start = whole_number("steps", steps), {x: getattr(policy, x) for x in names}
        for name, value in start.items():
            require_number(f"{name}, which is learned on a log scale,", value)
        descent = checked_optimizer(optimizer, 0.3, steps), steps, spread
        path, regrets = learn_constants(stream(key, "policy"), means, start, *descent)
        chosen, tried = path[-1], path[:-1]

    others = some_instances(stream(key, "other instances"), bandit)
    (fresh,) = regrets_on(others, stream(key, "policy audit"), chosen[None])
    units = fresh.mean(1)[None] if callable(bandit) else fresh
    error = float(np.sqrt(units.var(1, ddof=1).mean() / units.size))
    columns = dict(zip(names, tried.T, strict=True))
    return PolicyFit(policy_at(chosen.tolist()), float(fresh.mean()), error, columns, regrets)


def _axis(name: str, values: Any) -> np.ndarray:
    values = real_array(f"grid[{name!r}]", values, np.float64)
    require(values.ndim == 1 and values.size > 0, f"grid[{name!r}] must be a list of numbers")
    return values
