"""A grid's axes, and the field of the goal, rule, threshold or strategy that each one sets."""

import dataclasses
import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from jaxbandits.goals import Goal
from jaxbandits.rules.strategy import Strategy

# The part and the field that an axis sets.
Target = tuple[str, str]

# The dataset and its tables use these.
_TAKEN = {
    *("algorithm", "instance", "delta", "run", "time", "arm", "member", "quantile"),
    *("stopping_time", "answer", "correct", "stopped", "pulls", "proven", "regret", "runs"),
    *("cost", "simple_regret", "test"),
    *("mean", "median", "errors", "cut_off", "lower_bound", "ratio", "difference", "low", "high"),
}


def nearest(name: object, known: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    folded = {other.casefold(): other for other in known}
    matches = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0)
    return f"; the nearest is {folded[matches[0]]!r}" if matches else ""


def in_words(labels: Mapping[str, Any]) -> str:
    return ", ".join(f"{axis} {label!r}" for axis, label in labels.items())


def taken_name(axis: Any) -> ValueError:
    return ValueError(
        f"a grid's axis cannot be named {axis!r}; a rule's field of that name is "
        f"'sampling.{axis}', and an argument of an instance's function 'instance.{axis}'"
    )


def checked_grid(grid: Any) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping | None):
        raise TypeError('grid must map names to lists, such as {"epsilon": [0.05, 0.1]}')
    return {axis: _checked_values(axis, values) for axis, values in (grid or {}).items()}


def _checked_values(axis: Any, given: Any) -> list[Any]:
    if not isinstance(axis, str) or axis in _TAKEN:
        raise taken_name(axis)
    given = given.tolist() if hasattr(given, "tolist") else given
    listed = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    values = [x.tolist() if hasattr(x, "tolist") else x for x in given] if listed else []
    kinds = {float if type(value) is int else type(value) for value in values}
    if kinds not in ({float}, {str}, {bool}):
        raise ValueError(f"grid {axis!r} must be a list of numbers, of words or of flags")
    if len(set(values)) < len(values) or any(value != value for value in values):
        raise ValueError(f"grid {axis!r} must hold each value once, and no NaN")
    return values


def _parts(strategy: Strategy, goal: Goal) -> dict[str, Any]:
    return {"goal": goal} | {x: getattr(strategy, x) for x in ("sampling", "threshold", "stopping")}


def settable(strategy: Strategy, goal: Any, *, stops: bool) -> list[Target]:
    """What a grid can set for an algorithm, whose runs may be ones that it `stops` itself."""
    targets = [
        (name, field.name)
        for name, part in _parts(strategy, goal).items()
        if dataclasses.is_dataclass(part)
        for field in dataclasses.fields(part)
        # The size of an answer is the length of an axis, so it cannot vary.
        if not field.name.startswith("_") and (name, field.name) != ("goal", "m")
    ]
    words = ["recommend"] + ["stopping"] * (strategy.statistic is None)
    return targets + [("strategy", word) for word in words if stops]


def find_targets(
    axes: Collection[str], fields: Mapping[str, list[Target]], arguments: Collection[str]
) -> dict[str, dict[str, Target]]:
    """Which of each algorithm's `fields` the axes set. Others set the `arguments` of instances."""
    found: dict[str, dict[str, Target]] = {name: {} for name in fields}
    for axis in axes:
        argument = axis.removeprefix("instance.")
        of_instances = [("instance", argument)] if argument in arguments else []
        for name, targets in fields.items():
            matches = [target for target in targets if axis in (target[1], ".".join(target))]
            if len(matches + of_instances) > 1:
                choices = " or ".join(repr(".".join(match)) for match in matches + of_instances)
                raise ValueError(f"grid {axis!r} is ambiguous for {name!r}; write {choices}")
            if matches and matches[0] in found[name].values():
                raise ValueError(f"two axes of the grid set {'.'.join(matches[0])}")
            if matches:
                found[name][axis] = matches[0]
        if not of_instances and not any(axis in targets for targets in found.values()):
            known = {field for targets in fields.values() for _, field in targets}
            raise ValueError(
                f"grid {axis!r} is not a field of the goal, or of any rule or threshold given, or "
                "an argument of a function that makes instances"
                + nearest(axis, sorted({*known, *arguments}))
            )
    return found


def at_point(strategy: Strategy, goal: Goal, values: Mapping[Target, Any]) -> tuple[Strategy, Any]:
    """The strategy and the goal with these fields set."""
    parts = _parts(strategy, goal)
    options = {}
    for (name, field), value in values.items():
        if name == "strategy":
            options[field] = value
        elif isinstance(value, bool) and not isinstance(getattr(parts[name], field), bool):
            raise ValueError(f"{field} is not a flag")
        else:
            parts[name] = dataclasses.replace(parts[name], **{field: value})
    goal = parts.pop("goal")
    return dataclasses.replace(strategy, **parts | options), goal
