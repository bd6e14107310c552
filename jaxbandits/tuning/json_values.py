"""The library's values as plain JSON data, and back. Files may name only the classes listed."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxbandits import thresholds
from jaxbandits.families import Bernoulli, Exponential, Gaussian, Poisson
from jaxbandits.goals import AboveLevel, AllGood, BeatsControl, Best, BestFeasible, ParetoSet, TopM
from jaxbandits.models.independent.bandit import Bandit
from jaxbandits.models.independent.ratings import RatingsBandit
from jaxbandits.models.linear.bandit import LinearBandit
from jaxbandits.models.logistic.bandit import LogisticBandit
from jaxbandits.models.parameter_sets import Ball, Box, Polytope
from jaxbandits.models.vector.bandit import VectorBandit


def by_name(*makers: Any) -> dict[str, Any]:
    return {maker.__name__: maker for maker in makers}


# Files hold these names and the names of their public fields, so none may ever change.
THRESHOLDS = by_name(*(getattr(thresholds, name) for name in thresholds.__all__))
FAMILIES = by_name(Bernoulli, Gaussian, Poisson, Exponential)
PARAMETER_SETS = by_name(Box, Polytope, Ball)
BANDITS = by_name(Bandit, LinearBandit, LogisticBandit, RatingsBandit)
GOALS = by_name(Best, TopM, AboveLevel, AllGood, BeatsControl)
_KINDS = THRESHOLDS | FAMILIES | PARAMETER_SETS | BANDITS | GOALS
_KINDS |= by_name(VectorBandit, ParetoSet, BestFeasible)
_INFINITIES = {np.inf: "inf", -np.inf: "-inf"}
# Left out at their defaults, so that a file on an older problem is as it always was.
_OPTIONAL = {"costs", "rewards", "lowest", "known", "BeatsControl.kind"}


def to_data(value: object) -> Any:
    """A dataclass becomes its type's name and its public fields. Other objects keep only a name."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return [to_data(item) for item in value]
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return to_data(value.tolist())
    if isinstance(value, int | float):
        return _INFINITIES.get(value, value)
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    optional = [x for x in fields if _OPTIONAL & {x.name, f"{type(value).__name__}.{x.name}"}]
    unset = {x.name for x in optional if to_data(getattr(value, x.name)) == x.default}
    names = [x.name for x in fields if not x.name.startswith("_") and x.name not in unset]
    return {"type": type(value).__name__} | {name: to_data(getattr(value, name)) for name in names}


def from_data(data: object) -> Any:
    if isinstance(data, list) or data in _INFINITIES.values():
        return np.asarray(data, np.float64)
    if not isinstance(data, dict):
        return data
    if data["type"] not in _KINDS:
        raise ValueError(f"type {data['type']!r} is not one of {', '.join(_KINDS)}")
    fields = {name: from_data(value) for name, value in data.items() if name != "type"}
    return _KINDS[data["type"]](**fields)


def is_known(data: object) -> bool:
    """Whether `from_data` can make it again."""
    if isinstance(data, dict):
        return data["type"] in _KINDS and all(map(is_known, data.values()))
    return not isinstance(data, list) or all(map(is_known, data))
