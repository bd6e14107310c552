"""What a sweep was asked, as JSON that is equal only when the question is the same.

Stores keep these descriptions, so the same object must be described alike by every release.
They leave out defaults and hold only digests of code and long arrays, so none can be read back.
"""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import json
import math
import re
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

# Code from these packages is known by its name. All other code is known by what it does.
_LIBRARIES = {"jaxbandits", "jax", "jaxlib", "numpy", "scipy", "optax", *sys.stdlib_module_names}
_MAKERS = {"jax", "optax"}  # of closures
MOST_LISTED = 1_000
# What leaving a field out has always meant, where its default has since changed.
_UNSTATED = {("TopTwo", "variant"): "EB-TC"}


class Settled(dict[str, Any]):
    """A description that will not change, so that its numbers are turned into text only once."""

    @functools.cached_property
    def text(self) -> str:
        return json.dumps(self, sort_keys=True)


def as_json(value: object, depth: int = 0) -> str:
    """`json.dumps` with sorted keys, which finds what is `Settled` up to `depth` levels down."""
    if isinstance(value, Settled):
        return value.text
    if depth and isinstance(value, dict):
        pairs = (f"{json.dumps(name)}: {as_json(value[name], depth - 1)}" for name in sorted(value))
        return "{" + ", ".join(pairs) + "}"
    if depth and isinstance(value, list):
        return "[" + ", ".join(as_json(item, depth - 1) for item in value) + "]"
    return json.dumps(value, sort_keys=True)


def digest(description: object, depth: int = 0) -> str:
    return hashlib.sha256(as_json(description, depth).encode()).hexdigest()[:24]


def describe(value: object, *, by_source: bool = False) -> Any:
    """`by_source` knows code by its text if it has one, which no version of Python changes."""
    return _Describer(by_source).value(value)


def listed(stack: np.ndarray) -> Any:
    """The rows of an array, in a form that is described alike and far sooner."""
    if stack.dtype.kind != "f" or stack[0].size > MOST_LISTED or not (abs(stack) < 2**53).all():
        return stack
    numbers, whole = stack.astype(object), stack == np.rint(stack)
    numbers[whole] = stack[whole].astype(np.int64).astype(object)
    return list(map(_Described, numbers.tolist()))


@dataclasses.dataclass(slots=True)
class _Described:
    description: Any


def without_code(description: object) -> Any:
    """What is left of a description when the text of users' own code is set aside."""
    if isinstance(description, dict):
        return {name: without_code(x) for name, x in description.items() if name != "code"}
    return list(map(without_code, description)) if isinstance(description, list) else description


def differences(stored: Any, given: Any, path: str = "") -> Iterator[str]:
    """Each place where two descriptions differ, in words."""
    both = stored, given
    if stored == given:
        return
    if all(isinstance(x, dict) for x in both) and stored.get("type") == given.get("type"):
        for name in stored | given:
            old, new = (x.get(name, dataclasses.MISSING) for x in both)
            yield from differences(old, new, f"{path}.{name}".lstrip("."))
    elif path.endswith(".code"):
        yield f"the code of {path.removesuffix('.code')}, or a value that it reads, has changed"
    elif all(isinstance(x, list) for x in both) and len(stored) == len(given):
        for index, (old, new) in enumerate(zip(stored, given, strict=True)):
            yield from differences(old, new, f"{path}[{index}]")
    else:
        if stored is dataclasses.MISSING and path.endswith(".sampling.variant"):
            stored = _UNSTATED["TopTwo", "variant"]
        yield f"{path} is {_brief(stored)} in the store but {_brief(given)} here"


def _brief(description: object) -> str:
    if description is dataclasses.MISSING:
        return "unset"
    text = description.get("type", description) if isinstance(description, dict) else description
    return f"{text!r:.80}"


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


class _Describer:
    def __init__(self, by_source: bool) -> None:
        self.by_source = by_source
        self.seen: dict[int, Any] = {}  # holding the objects keeps their ids from being reused

    def value(self, value: Any) -> Any:
        if type(value) is _Described:
            return value.description
        if type(value) is str:
            return value
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self.array(value)
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            whole = value.is_integer() and abs(value) < 2**53
            return int(value) if whole else value if math.isfinite(value) else str(value)
        if type(value) in (list, tuple, range):
            return [self.value(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.value, value), key=digest)
        if isinstance(value, Mapping):
            return {str(name): self.value(item) for name, item in value.items()}
        if isinstance(value, functools.partial):
            bound = {"arguments": self.value(value.args), "keywords": self.value(value.keywords)}
            return {"function": self.value(value.func)} | bound
        if isinstance(value, types.MethodType):
            return [self.value(value.__self__), self.value(value.__func__)]
        if isinstance(value, property | functools.cached_property):
            return self.value(value.fget if isinstance(value, property) else value.func)
        if isinstance(value, types.ModuleType):
            return {"type": value.__name__}
        if isinstance(value, type):
            return {"type": value.__name__} if _is_library(value.__module__) else self.code(value)
        if isinstance(value, types.FunctionType):
            module = str(value.__globals__.get("__name__"))
            # A library's closure, such as an optax schedule, is no more than the values it holds.
            if not _is_library(module) or (value.__closure__ and module.split(".")[0] in _MAKERS):
                return self.code(value)
        if hasattr(value, "__wrapped__"):  # by jit, a cache, staticmethod and the like
            return self.value(value.__wrapped__)
        return self.instance(value)

    def array(self, array: Any) -> Any:
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        array = np.asarray(array)
        if array.size <= MOST_LISTED or array.dtype.kind not in "biuf":
            return self.value(array.tolist())
        numbers = hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()[:24]
        return {"shape": list(array.shape), "digest": numbers}

    def instance(self, value: object) -> Any:
        kind, own = self.value(type(value)), not _is_library(type(value).__module__)
        if dataclasses.is_dataclass(value):
            # Leaving out our own defaults lets a later release add options.
            fields = [(f, self.value(getattr(value, f.name))) for f in dataclasses.fields(value)]
            unstated = {f: _UNSTATED.get((kind["type"], f.name), f.default) for f, _ in fields}
            kept = {f.name: given for f, given in fields if own or given != unstated[f]}
            return kind | ({"fields": kept} if kept.keys() & {"type", "code"} else kept)
        if not jax.tree_util.all_leaves([value]):
            tree: Any
            parts, tree = jax.tree.flatten(value, is_leaf=lambda node: node is not value)
            return kind | {"parts": self.value(parts), "static": self.value(tree.node_data())}
        if own and hasattr(value, "__dict__"):
            return kind | {"state": self.value(vars(value)) if self.is_new(value) else None}
        return kind | {"text": re.sub(r" at 0x\w+", "", repr(value))}

    def is_new(self, value: object) -> bool:
        new = id(value) not in self.seen
        self.seen[id(value)] = value
        return new

    def code(self, value: Any) -> dict[str, Any]:
        """A class or a function."""
        if not self.is_new(value):
            return {"type": value.__name__}
        parts = self.members(value) if isinstance(value, type) else self.body(value)
        return {"type": value.__name__, "code": digest(parts)}

    def members(self, cls: type) -> Any:
        members = {
            name: member
            for name, member in vars(cls).items()
            if name == "__call__" or not (name.startswith("__") and name.endswith("__"))
        }
        return self.value([cls.__bases__, members])

    def body(self, function: types.FunctionType) -> Any:
        """Its instructions, and all that they read from outside."""
        held = [cell.cell_contents for cell in function.__closure__ or ()]
        if _is_library(function.__globals__.get("__name__")):
            return self.value(held)
        codes = list(_nested(function.__code__))
        loaded = {
            step.argval
            for code in codes
            for step in dis.get_instructions(code)
            if step.opname == "LOAD_GLOBAL"
        }
        outside = {name: function.__globals__.get(name) for name in sorted(loaded)}
        outside |= {f"cell {index}": value for index, value in enumerate(held)}
        attributes = sorted({name for code in codes for name in code.co_names})
        modules = list(outside.values())
        for module in modules:
            if isinstance(module, types.ModuleType) and not _is_library(module.__name__):
                found = {name: vars(module)[name] for name in attributes if name in vars(module)}
                modules += [x for x in found.values() if not any(x is y for y in modules)]
                outside[f"from {module.__name__}"] = found
        steps: Any = [
            [code.co_code.hex(), code.co_names, [x for x in code.co_consts if x not in codes]]
            for code in codes
        ]
        if self.by_source:
            with contextlib.suppress(OSError):
                steps = inspect.getsource(function.__code__)
        return self.value([steps, function.__defaults__, function.__kwdefaults__, outside])


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
