"""Tables for people to read."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np


def cell(value: Any, spec: str | None = None) -> str:
    """Text as it is, a flag as yes or no, and numbers to four significant digits or `spec`."""
    if value is None or isinstance(value, str):
        return "-" if value is None else value
    if np.ndim(value):
        return ", ".join(cell(item, spec) for item in np.asarray(value))
    value = np.asarray(value).item()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if spec is not None:
        return format(value, spec)
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"


def facts(values: Mapping[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in values.items())


def lines(notes: Iterable[str]) -> str:
    """A note may hold a heading of the user's."""
    return "\n".join(map(printable, notes))


def table(rows: Sequence[Mapping[str, Any]], formats: Mapping[str, str] | None = None) -> str:
    """Rows with the same keys, under a header. Text goes to the left and numbers to the right."""
    columns = []
    for key in rows[0]:
        cells = [key.replace("_", " "), *(cell(row[key], (formats or {}).get(key)) for row in rows)]
        align = str.ljust if isinstance(rows[0][key], str) else str.rjust
        columns.append([align(text, max(map(len, cells))) for text in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def inert(cell: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def revived(name: str) -> str:
    """Without the mark of `inert`."""
    return re.sub(r"^'+(?=[=+\-@])", "", name) if name.startswith("'") else name


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal."""

    def spelled(character: str) -> str:
        steers = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        steers |= unicodedata.bidirectional(character) in ("LRO", "RLO", "LRE", "RLE", "LRI", "RLI")
        return ascii(character)[1:-1] if steers else character

    return text if text.isprintable() else "".join(map(spelled, text))
