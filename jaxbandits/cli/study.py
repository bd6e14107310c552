"""A study in a TOML file. It names classes and instances from fixed lists, and never runs code."""

import inspect
import math
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jax

import jaxbandits as jb
from jaxbandits.cli.sheet import printable
from jaxbandits.numerics.checks import blaming, whole_number
from jaxbandits.sweeps.grid import nearest
from jaxbandits.sweeps.limits import MOST_CELLS
from jaxbandits.tuning.documents import (
    BANDITS,
    FAMILIES,
    GOALS,
    PARAMETER_SETS,
    THRESHOLDS,
    by_name,
)

_MOST_CHARACTERS = 10_000_000
_MOST_SIZES = {"instances": MOST_CELLS, "num_arms": 100_000, "dimension": 1_000}
_MOST_NUMBERS = 10**7  # in the instances that one table generates

_PRECISIONS = ("float32", "float64")
_NUMBERS = ("runs", "delta", "max_pulls", "horizon", "times", "tile_width")
_STRATEGY = ("threshold", "recommend", "stopping")
_TOP = ("seed", "precision", *_NUMBERS, *_STRATEGY, "goal", "grid", "algorithms", "instances")


_INSTANCES = by_name(*(getattr(jb.instances, name) for name in jb.instances.__all__))
_INSTANCES |= BANDITS
_RULES = by_name(
    *(
        value
        for value in (getattr(jb, name) for name in jb.__all__)
        if isinstance(value, type) and jb.SamplingRule in value.__mro__[1:]
    )
)
# Keys that say which goal is meant.
_GOAL_KEYS = {"m": "TopM", "level": "AboveLevel", "control": "BeatsControl", "slack": "AllGood"}
# Keys whose value is itself a named thing.
_PARTS = {"threshold": THRESHOLDS, "family": FAMILIES, "parameter_set": PARAMETER_SETS}


def read_study(path: Path) -> dict[str, Any]:
    """The file's keys and values, unchecked but for the precision."""
    with blaming(printable(str(path))):
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(_MOST_CHARACTERS + 1)
            if len(text) > _MOST_CHARACTERS:
                raise ValueError(f"is over the limit of {_MOST_CHARACTERS:,} characters")
            study = tomllib.loads(text)
        except UnicodeError:
            raise ValueError("is not UTF-8 text; save it as UTF-8") from None
        except RecursionError:
            raise ValueError("is nested too deeply") from None
        _require_known("key", study, _TOP)
        _require_known("precision", [study.setdefault("precision", "float32")], _PRECISIONS)
    return study


def sweep_arguments(study: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """The arguments of `jb.sweep`. Call it in the study's precision."""
    with blaming(printable(str(path))):
        _require_present(study, ["runs", "algorithms", "instances"])
        arguments = {name: _value(name, study[name]) for name in _NUMBERS if name in study}
        arguments |= _strategy_options(study)
        arguments["key"] = _key(study.get("seed", 0))
        if "goal" in study or "delta" in study:
            with blaming("goal"):
                goal = _table(study.get("goal", {}))
                default = next((_GOAL_KEYS[key] for key in goal if key in _GOAL_KEYS), "Best")
                arguments["goal"] = _build(goal, GOALS, default)
        for group, read in (("algorithms", _algorithm), ("instances", _instance)):
            with blaming(group):
                tables = _table(study[group])
            arguments[group] = {}
            for name, table in tables.items():
                with blaming(f"{group}.{printable(name)}"):
                    arguments[group][name] = read(name, _table(table))
        return arguments | {"grid": study.get("grid")}


def _algorithm(name: str, table: dict[str, Any]) -> Any:
    own = {key: value for key, value in table.items() if key not in _STRATEGY}
    rule, options = _build(own, _RULES, name, also=_STRATEGY), _strategy_options(table)
    return jb.Strategy(rule, **options) if options else rule


def _strategy_options(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _value(name, table[name], str if name != "threshold" else None)
        for name in _STRATEGY
        if name in table
    }


def _instance(name: str, table: dict[str, Any]) -> Any:
    sizes = [
        whole_number(key, table[key], most=most)
        for key, most in _MOST_SIZES.items()
        if key in table
    ]
    if math.prod(sizes) > _MOST_NUMBERS:
        raise ValueError(f"has {math.prod(sizes):,} numbers, over the limit of {_MOST_NUMBERS:,}")
    if table.keys() & {"means", "family"}:
        name = "Bandit"
    elif table.keys() & {"arms", "theta"}:
        name = "LinearBandit"
    elif table.keys() & {"ratings", "probabilities"}:
        name = "RatingsBandit"
    return _build(table, _INSTANCES, name)


def _build(
    given: Any, makers: Mapping[str, Any], default: str | None = None, also: Collection[str] = ()
) -> Any:
    """From a name, or a table with a `type` and the arguments. `also` are keys read elsewhere."""
    table = {"type": given} if isinstance(given, str) else dict(_table(given))
    if "type" not in table and default not in makers:
        stand_in = f", and {default!r} is not one{nearest(default, makers)}" if default else ""
        raise ValueError(f"type is missing{stand_in}")
    kind: Any = table.pop("type", default)
    _require_known("type", [kind], makers)
    parameters = {
        "seed" if name == "key" else name: parameter
        for name, parameter in inspect.signature(makers[kind]).parameters.items()
        if not name.startswith("_")
    }
    _require_known(f"key for {kind}", table, ["type", *parameters, *also])
    _require_present(table, [name for name, x in parameters.items() if x.default is x.empty])
    arguments = {
        name: _value(name, value, type(parameters[name].default)) for name, value in table.items()
    }
    if "seed" in arguments:
        arguments["key"] = _key(arguments.pop("seed"))
    return makers[kind](**arguments)


def _value(name: str, value: Any, kind: Any = None) -> Any:
    """A word or a flag if `kind` says so, a named thing if `name` does, and otherwise numbers."""
    if name in _PARTS:
        with blaming(name):
            return _build(value, _PARTS[name])
    wanted = {str: "a word in quotes", bool: "true or false"}.get(kind)
    if not (isinstance(value, kind) if wanted else _is_numbers(value)):
        wanted = wanted or "a number or a list of numbers, without quotes"
        raise ValueError(f"{name} must be {wanted}, got {value!r:.60}")
    return value


def _is_numbers(value: Any) -> bool:
    return all(map(_is_numbers, value)) if isinstance(value, list) else type(value) in (int, float)


def _key(seed: Any) -> Any:
    return jax.random.key(whole_number("seed", seed, least=0))


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"must be a table, got {value!r:.60}")
    return value


def _require_known(what: str, names: Collection[Any], known: Collection[str]) -> None:
    for name in names:
        if not isinstance(name, str) or name not in known:
            hint = nearest(name, known)
            if name in _TOP and what.startswith("key for"):
                hint += f", and {name} goes above the first table"
            raise ValueError(f"unknown {what}: {name!r:.60}{hint}")


def _require_present(table: Mapping[str, Any], names: Collection[str]) -> None:
    for name in names:
        if name not in table:
            raise ValueError(f"{name} is missing")
