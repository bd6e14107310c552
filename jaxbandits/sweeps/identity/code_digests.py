"""What users' code in a study computes, so that a store can tell a change that its text hides.

Code is known by its fields and its traced program, with the constants. Traces compare only under
the same versions of JAX and jaxbandits. Without one, code is known by its bytecode, with the
closures, globals, defaults and helpers that it reads. A docstring and the minor version of Python
then count, and the contents of a file or of another library's object do not. That is so for a store
that has no `programs` yet or has lost its manifest, and for code with a callback. Under another
version of Python, the source text stands in for the bytecode.
"""

import sys
from collections.abc import Iterable
from importlib import metadata
from typing import Any

import jax

from jaxbandits.numerics.tracing.fingerprints import Fingerprint, fingerprint
from jaxbandits.numerics.tracing.ownership import form_of, holds_users_code
from jaxbandits.simulation.task import Task
from jaxbandits.sweeps.identity.description import as_json, describe, digest

# For each algorithm, a digest of each cell's program, under the versions that traced it.
Programs = dict[str, dict[str, str]]


class Tracer:
    """Traces each algorithm once for each form of task."""

    def __init__(self) -> None:
        self.programs: Programs = {}
        self.traced: dict[Any, Fingerprint] = {}
        self.versions = f"jax {jax.__version__}, jaxbandits {metadata.version('jaxbandits')}"

    def trace(self, algorithm: str, cells: Iterable[str], task: Task) -> Fingerprint | None:
        if not holds_users_code(task):
            return None
        form = algorithm, form_of(task)
        if form not in self.traced:
            self.traced[form] = fingerprint(type(task).trace_users_code, task)
        code = self.traced[form]
        if code.complete:
            digests = {f"{cell}, {self.versions}": code.digest for cell in cells}
            self.programs.setdefault(algorithm, {}).update(digests)
        return code


def agree(stored: Programs | None, given: Programs | None, algorithm: str) -> bool | None:
    """Whether an algorithm computes as it did. None if no cell was traced by the same versions."""
    old, new = ((programs or {}).get(algorithm, {}) for programs in (stored, given))
    shared = old.keys() & new.keys()
    return all(old[cell] == new[cell] for cell in shared) if shared else None


def sources_of(entries: dict[str, tuple[Any, Any]]) -> Programs:
    """From objects and their descriptions: for those with code, Python's version and their text."""
    python = "{}.{}".format(*sys.version_info)
    return {
        name: {digest(description): f"{python} {digest(describe(given, by_source=True))}"}
        for name, (given, description) in entries.items()
        if '"code": ' in as_json(description)
    }


def read_alike(stored: Programs | None, given: Programs, entry: str) -> bool | None:
    """Whether code is what a store knows under another Python. None if it has no record."""
    old, new = (stored or {}).get(entry), given.get(entry, {})
    if not old:
        return None
    pairs = [(x.split(), y.split()) for x in old.values() for y in new.values()]
    return bool(old.keys() & new.keys()) or any(x[0] != y[0] and x[1] == y[1] for x, y in pairs)


def united(old: Programs | None, new: Programs | None) -> Programs | None:
    old, new = old or {}, new or {}
    return {name: old.get(name, {}) | new.get(name, {}) for name in old | new} or None
