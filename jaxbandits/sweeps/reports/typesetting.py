"""A sweep's tables in LaTeX."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxbandits.sweeps.planning.grid import nearest

if TYPE_CHECKING:
    from pandas import DataFrame

_USUAL = ("mean", "difference", "low", "high", "ratio", "error_rate", "simple_regret", "test")
# Shown unless they are 0 throughout, since they qualify the others.
_CAVEATS = ("cut_off", "without_bound")
_LOWERED_BY_CUTS = ("mean", "ratio")
_HEADINGS = {"delta": r"$\delta$", "epsilon": r"$\varepsilon$"}

# What pdfLaTeX cannot read as text.
_COMMANDS = r"""\alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa \lambda \mu
\nu \xi o \pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega \epsilon \phi \Gamma
\Delta \Theta \Lambda \Xi \Pi \Sigma \Upsilon \Phi \Psi \Omega \leq \geq \approx \surd \infty -"""
_LETTERS = zip("αβγδεζηθικλμνξοπρςστυφχψωϵϕΓΔΘΛΞΠΣΥΦΨΩ≤≥≈√∞−", _COMMANDS.split(), strict=True)
_ESCAPES = str.maketrans(
    {letter: f"${command}$" for letter, command in _LETTERS}
    | {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # After the end of a row, these would be read as its options.
    | {mark: f"{{{mark}}}" for mark in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)


def latex(table: "DataFrame", *, columns: Sequence[str] | None = None) -> str:
    """A table of `summarize` or `compare`, or some of its rows, as a `tabular` for booktabs.

    A mean is written with its standard error, and rounded to two digits of that. "≥" marks one that
    is too low, because runs were cut off. Names are set as typed, and are never read as LaTeX.

    Args:
        columns: Those to show. None gives the labels, the means, the ratio, errors and test.
    """
    names = list(getattr(table, "columns", ()))
    if "runs" not in names:
        raise ValueError(
            "table must be one of summarize or compare, with all its columns; choose among them "
            "with columns="
        )
    labels = [name for name in names[: names.index("runs")] if name != "instances"]
    if columns is None:
        columns = labels + [name for name in _USUAL if name in names]
        columns += [name for name in _CAVEATS if name in names and table[name].any()]
    if isinstance(columns, str) or not len(columns):
        raise ValueError(f"columns must be a list of names, got {columns!r}")
    for name in columns:
        if name not in names:
            raise ValueError(f"the table has no column {name!r}{nearest(name, names)}")
    rows = table.to_dict("records")
    sides = "".join("l" if name in labels else "r" for name in columns)
    head = [_HEADINGS.get(name) or _text(name.replace("_", " ")) for name in columns]
    body = [[_plain(row[x]) if x in labels else _result(row, x) for x in columns] for row in rows]
    first, *rest = (" & ".join(cells) + r" \\" for cells in (head, *body))
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", first, r"\midrule", *rest]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _text(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    escaped = "".join(x if x.isprintable() else " " for x in name).translate(_ESCAPES)
    # TeX would join these into dashes and quotation marks.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return _text(str(value))
    return "--" if math.isnan(value) else f"${_number(value, 12)}$"


def _result(row: dict[str, Any], name: str) -> str:
    value = row[name]
    if not isinstance(value, float) or math.isnan(value):
        return _plain(value)
    main = next((x for x in ("mean", "difference", "error_rate") if x in row), None)
    error = row.get("standard_error" if name == main else f"{name}_standard_error", math.nan)
    sign = r"\geq " if main == "mean" and name in _LOWERED_BY_CUTS and row.get("cut_off") else ""
    is_end = name in ("low", "high")
    error = row["standard_error"] if is_end else error
    if not 0 < error < math.inf:
        return f"${sign}{_number(value, 3, zeros=bool(value))}$"
    places = 1 - int(f"{error:.1e}".partition("e")[2])
    spread = "" if is_end else rf" \pm {_fixed(error, places)}"
    return f"${sign}{_fixed(value, places)}{spread}$"


def _number(value: float, digits: int, *, zeros: bool = False) -> str:
    """To so many significant digits, of which the last may be `zeros`."""
    if math.isinf(value):
        return r"\infty" if value > 0 else r"-\infty"
    if isinstance(value, int) or 10**digits - 0.5 <= abs(value):
        return _fixed(value, 0)
    mantissa, _, power = f"{value:{'#' * zeros}.{digits}g}".partition("e")
    if not power:
        return mantissa.removesuffix(".")
    return ("" if mantissa == "1" else rf"{mantissa} \times ") + f"10^{{{int(power)}}}"


def _fixed(value: float, places: int) -> str:
    return f"{round(value, places):z,.{max(places, 0)}f}".replace(",", "{,}")
