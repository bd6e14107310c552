"""A user's sampling rules, from Python files that the command line names."""

import runpy
import sys
import traceback
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from jaxbandits.cli.text import printable
from jaxbandits.rules.rule import SamplingRule

# Not the file's own name, since a store knows code by what it does only outside known packages.
_MODULE = "own_rules"


def read_rules(paths: Iterable[Path], taken: Collection[str]) -> dict[str, Any]:
    """Runs each file, and gives what makes each rule that it defines, by name."""
    makers: dict[str, Any] = {}
    for path in dict.fromkeys(paths):
        place = f"--rules {printable(str(path))}"
        found = {x: y for x, y in _run(path, place).items() if x[0] != "_" and _is_own_rule(y)}
        if not found:
            raise ValueError(f"{place}: defines no rule, which is a subclass of jb.SamplingRule")
        for name, rule in found.items():
            if name in taken or name in makers:
                raise ValueError(f"{place}: there is already a rule named {name}; rename this one")
            makers[name] = rule if isinstance(rule, type) else _giving(rule)
    return makers


def _run(path: Path, place: str) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"{place}: there is no such file")
    # As for a script, the modules beside it can be imported.
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        return runpy.run_path(str(path), run_name=_MODULE)
    except Exception as error:
        lines = [
            x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == str(path)
        ]
        where = f"{place}, line {lines[-1]}" if lines else place
        raise ValueError(f"{where}: {type(error).__name__}: {printable(str(error))}") from None
    finally:
        sys.path.remove(folder)


def _is_own_rule(value: object) -> bool:
    """A class or an object with the methods of a rule, other than a class of this library."""
    is_ours = isinstance(value, type) and value.__module__.partition(".")[0] == "jaxbandits"
    return not is_ours and all(hasattr(value, name) for name in ("init", "select", "update"))


def _giving(rule: SamplingRule) -> Any:
    return lambda: rule
