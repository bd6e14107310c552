"""A study's tables as the things that they name. Names come from fixed lists, and none is run."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax

from jaxbandits.numerics.tracing.checks import blaming, whole_number
from jaxbandits.sweeps.planning.grid import nearest
from jaxbandits.tuning.json_values import FAMILIES, PARAMETER_SETS, THRESHOLDS

NUMBERS = ("runs", "delta", "max_pulls", "horizon", "budget", "times", "batch", "tile_width")
STRATEGY = ("threshold", "recommend", "stopping")
TOP = ("seed", "precision", *NUMBERS, *STRATEGY, "goal", "grid", "algorithms", "instances")

# Keys whose value is itself a named thing.
_PARTS = {"threshold": THRESHOLDS, "family": FAMILIES, "parameter_set": PARAMETER_SETS}
_WANTED = {"str": "a word in quotes", "bool": "true or false"}


def build(
    given: object, makers: Mapping[str, Any], default: str | None = None, also: Collection[str] = ()
) -> Any:
    """From a name, or a table with a `type` and the arguments. `also` are keys read elsewhere."""
    table = {"type": given} if isinstance(given, str) else dict(as_table(given))
    kind = type_of(table, makers, default)
    table.pop("type", None)
    parameters = parameters_of(makers[kind])
    require_known(f"key for {kind}", table, ["type", *parameters, *also])
    require_present(table, [name for name, x in parameters.items() if x.default is x.empty])
    arguments = {}
    for name, value in table.items():
        parameter = parameters[name]
        value = checked_value(name, value, _kind_of(parameter))
        arguments[parameter.name] = value if parameter.name == name else key_from(value)
    return makers[kind](**arguments)


def type_of(table: Mapping[str, Any], makers: Collection[str], default: str | None) -> str:
    if "type" not in table and default not in makers:
        stand_in = f", and {default!r} is not one{nearest(default, makers)}" if default else ""
        raise ValueError(f"type is missing{stand_in}")
    kind: Any = table.get("type", default)
    require_known("type", [kind], makers)
    return kind


def parameters_of(maker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """By the keys that a table has for them."""
    return {
        "seed" if name == "key" else name: parameter
        for name, parameter in inspect.signature(maker).parameters.items()
        if not name.startswith("_")
    }


def _kind_of(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return getattr(parameter.annotation, "__name__", str(parameter.annotation))
    return type(parameter.default).__name__


def checked_value(name: str, value: object, kind: str = "") -> Any:
    """A word or a flag if `kind` says so, a named thing if `name` does, and otherwise numbers."""
    if name in _PARTS:
        with blaming(name):
            return build(value, _PARTS[name])
    if not (type(value).__name__ == kind if kind in _WANTED else _is_numbers(value)):
        wanted = _WANTED.get(kind, "a number or a list of numbers, without quotes")
        raise ValueError(f"{name} must be {wanted}, got {value!r:.60}")
    return value


def _is_numbers(value: object) -> bool:
    return all(map(_is_numbers, value)) if isinstance(value, list) else type(value) in (int, float)


def key_from(seed: Any) -> Any:
    return jax.random.key(whole_number("seed", seed, least=0))


def as_table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"must be a table, got {value!r:.60}")
    return value


def require_known(what: str, names: Collection[Any], known: Collection[str]) -> None:
    for name in names:
        if not isinstance(name, str) or name not in known:
            hint = nearest(name, known)
            if name in TOP and what.startswith("key for"):
                hint += f", and {name} goes above the first table"
            raise ValueError(f"unknown {what}: {name!r:.60}{hint}")


def require_present(table: Mapping[str, Any], names: Collection[str]) -> None:
    for name in names:
        if name not in table:
            raise ValueError(f"{name} is missing")
