"""The columns beside the arms and rewards: what each seems to hold, and a key for every row."""

import argparse
import dataclasses
import re
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxbandits.cli.reading.cells import NUMBER, UNKNOWN, Column, Sheet, folded
from jaxbandits.cli.reading.selection import conditions_from

Role = Literal["time", "unit", "metric", "trait", "amount", "other"]

_NUMBERED = "(?: ?(?:id|uuid|uid|no|nr|num|number|index|idx|key|code|name|hash|ref))?"
_HEADINGS: dict[Role, str] = {
    "time": "(?:(?:test|experiment|study|trial|calendar|iso|event|visit|report) )?"
    "(?:day|weekday|dow|week|month|quarter|year|hour|period|batch|wave|phase|shift|round|sprint|"
    "cohort|kw|dt|ds|when|tag|woche|monat|jour|semaine|mois|d[ií]a|semana|mes|giorno)"
    f"{_NUMBERED}(?: of .*| start)?|days since (?:launch|start)|"
    r".*\b(?:date|datetime|timestamp|datum|fecha)\b.*|(?:.* )?ts|.*ed (?:at|on)",
    "unit": "(?:user|customer|client|visitor|member|account|person|participant|respondent|patient|"
    "student|player|login|worker|annotator|rater|household|question|prompt|problem|example|cookie|"
    f"unit|uid|e ?mail|nutzer|kunde|usuario|cliente|paciente|utilisateur){_NUMBERED}|"
    "(?:.* )?(?:user|subject|item|device|session|"
    "task|sample|anonymous|distinct|doc) ?(?:id|uuid)",
    "metric": "(?:.*metric|measure|measurement|kpi|indicator|variable|endpoint|statistic|scorer|"
    f"kennzahl|metrik|m[ée]tri(?:que|ca))(?:s| type|{_NUMBERED})",
    "trait": r".*\b(?:country|region|city|language|gender|sex|age|device|browser|platform|os|"
    r"segment|stratum|site|cent(?:er|re)|channel|source|category|topic|difficulty|severity)\b.*",
}
_CLOCKS = "(?:.* )?time(?: utc)?|t|zeit|uhrzeit|heure|hora|created"
# Times that an outcome can change.
_LATER = (
    r".*\b(?:last|updated|modified|end|ended|finished|completed|closed|convert\w*|churn\w*)\b.*"
)
_DAYS = "mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun"
_MONTHS = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|\\w*ber)?"
_DATE = (
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}})(?:[ t,].*)?|"
    rf"\d{{4}}-w?\d\d|(?:{_DAYS})(?:day)?(?:,? .*\d.*)?|\d\d?\.?[ -]{_MONTHS}\b.*|"
    rf"{_MONTHS}(?:\.? \d.*)?|20\d\d[01]\d[0-3]\d|(?:day|week) ?\d+"
)
_NO_UNIT = [hash(text) for text in (*UNKNOWN, "None", "-", "anonymous", "unknown", "guest")]


@dataclasses.dataclass
class Side:
    """One such column. A time's keys are in its order, and NaN if blank; any other's are 0 then."""

    title: str
    role: Role
    examples: list[str]
    parts: list[tuple[int, np.ndarray, Any]] = dataclasses.field(default_factory=list)

    @property
    def looks_like_ids(self) -> bool:
        coded = all(re.search(r"\d|@", x) and not re.fullmatch(NUMBER, x) for x in self.examples)
        return coded or bool(
            re.search(r"\b(?:[a-z]?id|uuid|subject|item|task)$", _words(self.title))
        )

    def add(self, start: int, keys: np.ndarray, places: np.ndarray) -> None:
        if 2 * len(keys) < len(places) or len(keys) < 256:
            self.parts.append((start, keys, places.astype(np.min_scalar_type(len(keys)))))
        else:
            self.parts.append((start, keys[places], slice(None)))


class Context:
    """It takes the rows a chunk at a time, and keeps no text."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        given = {"time": arguments.period_column, "unit": getattr(arguments, "unit_column", None)}
        self.named: dict[str, Any] = {folded(x): role for role, x in given.items() if x is not None}
        held = [title for title, values in conditions_from(arguments).items() if len(values) == 1]
        self.skipped = [*(arguments.ignore_column or ()), *held]
        self.sides: dict[str, Side] = {}
        self.files, self.lines = Side("the files", "time", []), Side("the rows", "unit", [])
        self.size = 0
        self.chosen: Any = slice(None)  # the rows that stand for their units
        self.periods: Any = None  # each row's, if the arms are compared only within them

    def add(
        self, sheet: Sheet, used: Sequence[str], files: Any, paired: bool = False
    ) -> list[Column]:
        """It returns the columns that it took. `paired` rows are read once for each arm."""
        amounts = [side.title for side in self.sides.values() if side.role == "amount"]
        columns = sheet.others([*used, *self.skipped, *amounts, *self.named], hasty=True)
        columns += map(sheet.column, self.named)
        for column in columns:
            if not (examples := [x for x in column.texts[:20] if x not in UNKNOWN]):
                continue
            if (title := folded(column.title)) not in self.sides:
                role = self.named.get(title) or _role(column, examples)
                self.sides[title] = Side(column.title or "unnamed", role, examples)
            side = self.sides[title]
            keys = _moments(column.texts) if side.role == "time" else _hashes(column.texts)
            side.add(self.size, keys, column.places)
        files = np.broadcast_to(files, len(sheet.cells))
        self.files.add(self.size, np.arange(files.max(initial=0) + 1.0), files)
        if paired:
            lines = sheet.cells.index.to_numpy() + (files << 40)
            self.lines.add(self.size, lines, np.arange(len(lines)))
        self.size += len(sheet.cells)
        return columns

    def keys(self, side: Side) -> np.ndarray:
        keys = np.full(self.size, np.nan if side.role == "time" else 0)
        for start, own, places in side.parts:
            part = own[places]
            keys[start : start + len(part)] = part
        return keys[self.chosen]

    def having(self, *roles: Role) -> list[Side]:
        return [side for side in self.sides.values() if side.role in roles]

    def times(self) -> list[Side]:
        named = [x for title, x in self.sides.items() if self.named.get(title) == "time"]
        return named or self.having("time")


def _words(title: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", title))))


def _role(column: Column, examples: list[str]) -> Role:
    words = _words(column.title)
    if re.fullmatch(_LATER, words):
        return "trait"
    for role, heading in _HEADINGS.items():
        if re.fullmatch(heading, words):
            return role
    if 2 * sum(bool(re.fullmatch(_DATE, x.casefold())) for x in examples) > len(examples):
        return "time"
    if re.fullmatch(_CLOCKS, words):
        # Under such a heading, small numbers in no order are how long something took.
        moments = _moments(column.texts)[column.places]
        if np.mean(np.diff(moments, prepend=-np.inf) >= 0) > 0.7 or (abs(moments) > 1e8).any():
            return "time"
    return (
        "amount" if any(re.fullmatch(r"\S?\d*[.,]\d*[1-9]\d*%?", x) for x in examples) else "other"
    )


def _hashes(texts: list[str]) -> np.ndarray:
    keys = np.fromiter(map(hash, texts), np.int64, len(texts))
    keys[np.isin(keys, _NO_UNIT)] = 0
    return keys


def _moments(texts: list[str]) -> np.ndarray:
    """Only nearness matters, so a date that is read as another, or not at all, does little harm."""
    import pandas as pd

    def seconds(cells: Any, form: str) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # of unknown time zones
            dates = pd.to_datetime(cells, errors="coerce", format=form, utc=True, cache=False)
        instants = dates.tz_localize(None).to_numpy().astype("M8[ms]")
        return np.where(dates.isna(), np.nan, instants.astype(np.int64) / 1000)

    cells = np.array(texts, object)
    numeric = any(re.fullmatch(NUMBER, text) for text in texts[:3])
    found = pd.to_numeric(cells, errors="coerce") * 1.0 if numeric else seconds(cells, "ISO8601")
    if (left := np.isnan(found)).any():
        # Other spellings are slow to parse, so they are first cut to the hour.
        hours = [
            re.sub(r":\d\d(?::\d\d(?:[.,]\d+)?)?", ":00", x[:60], count=1) for x in cells[left]
        ]
        places, distinct = pd.factorize(np.array(hours, object))
        own = seconds(distinct, "mixed") if len(distinct) <= 10_000 else np.nan
        labels = [np.nan if x in UNKNOWN else zlib.crc32(x.encode()) for x in distinct]
        found[left] = np.where(np.isnan(own), labels, own)[places]
    return found


def add_column_options(parser: argparse.ArgumentParser) -> None:
    """The options that `Context` reads."""
    group = parser.add_argument_group("checking the results")
    group.add_argument(
        "--period-column", metavar="NAME", help="days or batches; advise pairs by it"
    )
    group.add_argument(
        "--ignore-column",
        action="append",
        metavar="NAME",
        help="it holds no times, units or metrics; repeatable",
    )
    group.add_argument("--no-sums", action="store_true", help="no row is a sum of others")
