"""A study in a TOML file. It names classes and instances from fixed lists, and never runs code."""

import inspect
import math
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import jaxbandits as jb
from jaxbandits.cli.studies.own_rules import read_rules
from jaxbandits.cli.studies.tables import (
    NUMBERS,
    STRATEGY,
    TOP,
    as_table,
    build,
    checked_value,
    key_from,
    parameters_of,
    require_known,
    require_present,
    type_of,
)
from jaxbandits.cli.text import printable
from jaxbandits.numerics.tracing.checks import blaming, whole_number
from jaxbandits.rules.strategy import as_strategy
from jaxbandits.sweeps.planning.grid import checked_grid, settable
from jaxbandits.sweeps.planning.limits import MOST_CELLS
from jaxbandits.tuning.json_values import BANDITS, GOALS, by_name

_MOST_CHARACTERS = 10_000_000
_MOST_SIZES = {"instances": MOST_CELLS, "num_arms": 100_000, "dimension": 1_000}
_MOST_NUMBERS = 10**7  # in the instances that one table generates

_PRECISIONS = ("float32", "float64")
_OWN_RULES = "A study file runs no code: for a rule of your own, give --rules FILE.py"

_GENERATORS = by_name(*(getattr(jb.instances, name) for name in jb.instances.__all__))
_INSTANCES = _GENERATORS | BANDITS
_RULES = by_name(
    jb.sweeps.Oracle,
    *(
        value
        for value in (getattr(jb, name) for name in jb.__all__)
        if isinstance(value, type) and jb.SamplingRule in value.__mro__[1:]
    ),
)
# Keys that say which goal or bandit is meant.
_GOAL_KEYS = {"m": "TopM", "level": "AboveLevel", "control": "BeatsControl", "slack": "AllGood"}
_BANDIT_KEYS = {
    "Bandit": {"means", "family"},
    "LinearBandit": {"arms", "theta"},
    "RatingsBandit": {"ratings", "probabilities"},
}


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
        for key in study.keys() & {"rules", "over", "measure", "baseline"}:
            raise ValueError(f"{key} is an option of the command, and not a key; give --{key}")
        require_known("key", study, TOP)
        require_known("precision", [study.setdefault("precision", "float32")], _PRECISIONS)
    return study


def sweep_arguments(
    study: Mapping[str, Any], path: Path, rule_files: Iterable[Path] = ()
) -> dict[str, Any]:
    """The arguments of `jb.sweep`. Call it in the study's precision."""
    rules = _RULES | read_rules(rule_files, _RULES)
    with blaming(printable(str(path))):
        require_present(study, ["runs", "algorithms", "instances"])
        arguments = {name: checked_value(name, study[name]) for name in NUMBERS if name in study}
        arguments |= _strategy_options(study, path.parent)
        arguments["key"], arguments["grid"] = key_from(study.get("seed", 0)), _grid(study)
        if study.keys() & {"goal", "delta", "budget"}:
            with blaming("goal"):
                goal = as_table(study.get("goal", {}))
                default = next((_GOAL_KEYS[key] for key in goal if key in _GOAL_KEYS), "Best")
                arguments["goal"] = build(goal, GOALS, default)
        arguments["algorithms"] = _each(study, "algorithms", _algorithm, rules, path.parent)
        arguments["instances"] = _each(study, "instances", _instance, _free_axes(arguments))
        return arguments


def _each(study: Mapping[str, Any], group: str, read: Any, *context: Any) -> dict[str, Any]:
    with blaming(group):
        tables = as_table(study[group])
    found = {}
    for name, table in tables.items():
        with blaming(f"{group}.{printable(name)}"):
            found[name] = read(name, as_table(table), *context)
    return found


def _grid(study: Mapping[str, Any]) -> dict[str, list[Any]]:
    """TOML reads `goal.epsilon` without quotes as a table."""
    with blaming("grid"):
        given = as_table(study.get("grid", {}))
    grid: dict[str, Any] = {}
    for part, values in given.items():
        is_table = isinstance(values, dict) and values
        own = {f"{part}.{x}": y for x, y in values.items()} if is_table else {part: values}
        for axis in own.keys() & grid.keys():
            raise ValueError(f"two axes of the grid set {printable(axis)}")
        grid |= own
    return checked_grid(grid)


def _algorithm(name: str, table: dict[str, Any], rules: Mapping[str, Any], folder: Path) -> Any:
    try:
        type_of(table, rules, name)
    except ValueError as error:
        raise ValueError(f"{error}. {_OWN_RULES}") from None
    own = {key: value for key, value in table.items() if key not in STRATEGY}
    rule, options = build(own, rules, name, also=STRATEGY), _strategy_options(table, folder)
    return as_strategy(rule, **options) if options else rule


def _strategy_options(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    return {
        name: _threshold(value, folder)
        if name == "threshold"
        else checked_value(name, value, "str")
        for name, value in table.items()
        if name in STRATEGY
    }


def _threshold(given: object, folder: Path) -> Any:
    if isinstance(given, str) and given.lower().endswith(".json"):
        given = {"file": given}
    if not isinstance(given, dict) or "file" not in given:
        return checked_value("threshold", given)
    with blaming("threshold"):
        if len(given) > 1:
            raise ValueError("a saved threshold is used as it is, so file must be its only key")
        path = folder / Path(checked_value("file", given["file"], "str")).expanduser()
        shown = printable(str(path))
        if not path.is_file():
            raise ValueError(f"there is no file {shown}; a path starts from the study's folder")
        if path.stat().st_size > _MOST_CHARACTERS:
            raise ValueError(f"{shown} is over the limit of {_MOST_CHARACTERS:,} bytes")
        try:
            return jb.tuning.load_threshold(path)
        except RecursionError:
            raise ValueError(f"{shown} is nested too deeply") from None


def _free_axes(arguments: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Those that no goal, rule or threshold takes, by the key that each would set."""
    goal, shared = arguments.get("goal"), jb.Strategy(None, threshold=arguments.get("threshold"))
    strategies = [shared, *map(as_strategy, arguments["algorithms"].values())]
    taken = {field for x in strategies for _, field in settable(x, goal, stops=True)}
    grid = arguments["grid"]
    return {axis.removeprefix("instance."): grid[axis] for axis in grid if axis not in taken}


def _instance(name: str, table: dict[str, Any], axes: Mapping[str, list[Any]]) -> Any:
    """A bandit, or a function of the keys that the grid sets."""
    keys = table.keys() - (parameters_of(_GENERATORS[name]) if name in _GENERATORS else ())
    kind = type_of(table, _INSTANCES, next((x for x, y in _BANDIT_KEYS.items() if keys & y), name))
    varied = {key: axes[key] for key in parameters_of(_INSTANCES[kind]) if key in axes}
    _require_small({key: [value] for key, value in table.items()} | varied)

    def generate(**values: Any) -> Any:
        return build(table | values, _INSTANCES, kind)

    parameters = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in varied]
    generate.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return generate if varied else generate()


def _require_small(choices: Mapping[str, Collection[Any]]) -> None:
    """For a table with these values of each key."""
    count = math.prod(
        sum(
            whole_number(key, x, most=_MOST_SIZES[key]) if key in _MOST_SIZES else 1 for x in values
        )
        for key, values in choices.items()
    )
    if count > _MOST_NUMBERS:
        raise ValueError(f"has {count:,} numbers, over the limit of {_MOST_NUMBERS:,}")
