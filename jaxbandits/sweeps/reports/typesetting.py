"""A sweep's tables in LaTeX."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from jaxbandits.sweeps.planning.grid import nearest

if TYPE_CHECKING:
    from pandas import DataFrame

_USUAL = ("mean", "difference", "low", "high", "ratio", "error_rate", "simple_regret", "test")
# Shown unless they are 0 throughout, since they qualify the others.
_CAVEATS = ("cut_off", "without_bound")
# A page of LaTeX's article is this many digits wide.
_PAGE_WIDTH, _MOST_ROWS = 70, 20
_LOWERED_BY_CUTS = ("mean", "ratio", "q05", "q25", "median", "q75", "q95")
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


def latex(
    table: "DataFrame", *, columns: Sequence[str] | None = None, across: str | None = None
) -> str:
    """A table of `summarize` or `compare`, or some of its rows, as a `tabular` for booktabs.

    A mean is written with its standard error, and rounded to two digits of that. "≥" marks a mean,
    ratio or quantile of runs of which some were cut off. Names are never read as LaTeX.

    Args:
        columns: Those to show. None gives the labels, the means, the ratio, errors and test.
        across: A label whose values become the columns, in as many bands as fit an article's page.
            Each result then has bands of its own, by default the mean and any errors. A label with
            one value goes to the foot. Without `columns`, a table of over 20 rows is set across
            its instances.
    """
    names = list(getattr(table, "columns", ()))
    if "runs" not in names:
        raise ValueError(
            "table must be one of summarize or compare, with all its columns; choose among them "
            "with columns="
        )
    labels = [name for name in names[: names.index("runs")] if name != "instances"]
    if across is not None and across not in labels:
        raise ValueError(f"across={across!r} is not a label of the table{nearest(across, labels)}")
    if across is None and columns is None and len(table) > _MOST_ROWS and "instance" in labels:
        across = "instance" if table["instance"].nunique() > 1 else None
    if columns is None and across:
        main = next(x for x in _USUAL if x in names)
        others = [x for x in ("error_rate", "test") if x in names and x != main and table[x].any()]
        # "≥" says of a mean what its band of cut-off runs would.
        caveats = [x for x in _CAVEATS if x in names and (main, x) != ("mean", "cut_off")]
        columns = [main, *others, *(x for x in caveats if table[x].any())]
    elif columns is None:
        columns = labels + [name for name in _USUAL if name in names]
        columns += [name for name in _CAVEATS if name in names and table[name].any()]
    if isinstance(columns, str) or not len(columns):
        raise ValueError(f"columns must be a list of names, got {columns!r}")
    for name in columns:
        if name not in names:
            raise ValueError(f"the table has no column {name!r}{nearest(name, names)}")
    rows = table.to_dict("records")
    if across:
        results = [x for x in columns if x not in labels]
        return _across(rows, [x for x in labels if x != across], across, results)
    sides = "".join("l" if name in labels else "r" for name in columns)
    body = [[_plain(row[x]) if x in labels else _result(row, x) for x in columns] for row in rows]
    return _tabular(sides, [_line(map(_heading, columns)), r"\midrule", *map(_line, body)])


def _across(rows: list[dict[str, Any]], labels: list[str], across: str, results: list[str]) -> str:
    def values(name: str) -> list[Any]:
        return list(dict.fromkeys(row[name] for row in rows))

    shared = [x for x in labels + results if len(values(x)) == 1 and (x in labels or x == "test")]
    labels = [x for x in labels if x not in shared]
    results = [x for x in results if x not in shared]
    table: dict[tuple[str, ...], dict[Any, Any]] = {}
    for row in rows:
        table.setdefault(tuple(_plain(row[x]) for x in labels), {})[row[across]] = row
    if sum(map(len, table.values())) < len(rows):
        raise ValueError("some rows have the same labels, so they cannot be set across")
    # A test that is each row's own goes beside it.
    tests = {key: {row.get("test") for row in own.values()} for key, own in table.items()}
    if "test" in results and all(len(own) == 1 for own in tests.values()):
        table = {(*key, _plain(*tests[key])): own for key, own in table.items()}
        labels, results = [*labels, "test"], [x for x in results if x != "test"]
    front = [list(map(_heading, labels)), *map(list, table)]
    room, bands = _PAGE_WIDTH - sum(map(_width, zip(*front, strict=True))), []
    for name in results:
        columns = [
            [_plain(x), *(_result(own[x], name) if x in own else "--" for own in table.values())]
            for x in values(across)
        ]
        count = math.ceil(len(columns) / max(room // max(map(_width, columns)), 1))
        size = math.ceil(len(columns) / count)
        bands += [(name, columns[x : x + size]) for x in range(0, len(columns), size)]
    widest, lines = max((len(band) for _, band in bands), default=0), []
    whole = rf"\multicolumn{{{len(labels) + widest}}}{{l}}"
    for number, (name, band) in enumerate(bands):
        head, *body = (_line([*own, *cells]) for own, *cells in zip(front, *band, strict=True))
        if not number or bands[number - 1][0] != name:
            lines.append(rf"{whole}{{\emph{{{_heading(name)}}}}} \\")
        lines += [head, r"\midrule", *body, r"\midrule"]
    foot = ", ".join(f"{_heading(x)}: {_plain(values(x)[0])}" for x in shared)
    lines = [*lines, rf"{whole}{{{foot}}} \\"] if foot else lines[:-1]
    return _tabular("l" * len(labels) + "r" * widest, lines)


def _width(cells: Iterable[str]) -> int:
    """About that of a column, in digits."""
    return 3 + max(len(re.sub(r"[${}]", "", re.sub(r"\\[a-z]+", "x", cell))) for cell in cells)


def _heading(name: str) -> str:
    return _HEADINGS.get(name) or _text(name.replace("_", " "))


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _tabular(sides: str, lines: list[str]) -> str:
    ruled = [r"\toprule", *lines, r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *ruled, r"\end{tabular}", ""])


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
