"""The library's values as plain JSON data, and back. Reading builds only the classes listed."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxbandits.families import Bernoulli, Exponential, Gaussian, Poisson
from jaxbandits.goals import Best, TopM
from jaxbandits.models.independent import Bandit
from jaxbandits.models.linear import LinearBandit
from jaxbandits.models.parameter_sets import Ball, Box, Polytope
from jaxbandits.stopping import thresholds

# Saved files hold these names and the names of their public fields, so none may ever change.
THRESHOLDS: dict[str, type] = {
    "KrichevskyTrofimov": thresholds.KrichevskyTrofimov,
    "LogLog": thresholds.LogLog,
    "Mixture": thresholds.Mixture,
    "SelfNormalized": thresholds.SelfNormalized,
    "UnionBound": thresholds.UnionBound,
}
_KINDS: dict[str, type] = THRESHOLDS | {
    "Ball": Ball,
    "Bandit": Bandit,
    "Bernoulli": Bernoulli,
    "Best": Best,
    "Box": Box,
    "Exponential": Exponential,
    "Gaussian": Gaussian,
    "LinearBandit": LinearBandit,
    "Poisson": Poisson,
    "Polytope": Polytope,
    "TopM": TopM,
}
_INFINITIES = {np.inf: "inf", -np.inf: "-inf"}


def to_data(value: Any) -> Any:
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
    names = [field.name for field in fields if not field.name.startswith("_")]
    return {"type": type(value).__name__} | {name: to_data(getattr(value, name)) for name in names}


def from_data(data: Any) -> Any:
    if isinstance(data, list) or data in _INFINITIES.values():
        return np.asarray(data, np.float64)
    if not isinstance(data, dict):
        return data
    if data["type"] not in _KINDS:
        raise ValueError(f"type {data['type']!r} is not one of {', '.join(_KINDS)}")
    fields = {name: from_data(value) for name, value in data.items() if name != "type"}
    return _KINDS[data["type"]](**fields)
