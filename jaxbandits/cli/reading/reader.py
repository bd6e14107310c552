"""The one reader: any file, to chunks of text cells. A layout says only where its rows start."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandits.cli.reading.cells import Sheet, decimal_pattern, folded
from jaxbandits.cli.reading.source import Source

MOST_ROWS, MOST_CELLS, MOST_CHARACTERS = 1_000_000, 10_000_000, 100_000_000
_TOP_ROWS = 100  # how far down a header may be
_FIGURES = re.compile(r"\W*\d[\d\W]*(?:[eE][+-]?\d+\s*)?")
_SURPLUS = "has more cells than the header; put quotes around any cell that holds {!r}"
_UNCLOSED = 'a quotation mark (") is never closed'
Tops = dict[str, list[list[str]]]  # the first rows, as each separator would split them


class Start(NamedTuple):
    separator: str
    skipped: int  # rows, the header among them
    titles: list[str] | None


Finder = Callable[[Source, Tops], Start]


def header_with(tops: Tops, layouts: Iterable[Sequence[str]]) -> Start | None:
    """The first row that names all the columns of some layout. A comment is the last resort."""
    wanted = [set(map(folded, layout)) for layout in layouts]
    found = [
        (row[0].startswith("#"), place, -len(row), order, Start(mark, place + 1, titles))
        for order, (mark, rows) in enumerate(tops.items())
        for place, row in enumerate(rows)
        if (mark != " " or order == 0) and (titles := [row[0].removeprefix("# "), *row[1:]])
        if any(layout <= set(map(folded, titles)) for layout in wanted)
    ]
    return min(found)[-1] if found else None


def chunks(source: Source, find: Finder, *, table: bool) -> Iterator[Sheet]:
    """A `table` is held whole, and so is limited in size."""
    blocks, text = _limited(source) if table else source.blocks(), ""
    while text.count("\n") <= _TOP_ROWS and (block := next(blocks, "")):
        text += block
    text = text.removeprefix("\ufeff")
    if not text.strip(" \t\n,;"):
        source.refuse("is empty")
    lines = text.split("\n", _TOP_ROWS + 1)
    declared = re.fullmatch('"?sep=([!#-~\t])[",;]*', lines[0].strip(" "), re.IGNORECASE)
    marks = filter(None, [source.separator, declared and declared[1], *"\t;, "])
    parsed = {mark: _records(lines[:-1], mark) for mark in marks}
    mark, row, titles = find(source, {mark: rows for mark, (rows, _) in parsed.items()})
    rows, ends = parsed[mark]
    widths = [len(x) for x in rows[row:] if any(x) and not x[0].startswith("#")] or [1]
    # Separators that end every row are harmless, but one more in a single row shifts its cells.
    width = max(len(titles), min(widths)) if titles else max(widths)
    blocks = itertools.chain(["\n".join(lines[ends[row] :])], blocks)
    kinds: Any = object
    for text in blocks:
        _require_text(source, text, row)
        while (cells := _parse(source, text, mark, width, row, kinds)) is None:
            if len(text) > MOST_CHARACTERS / 10 or not (block := next(blocks, "")):
                _parse(source, text, mark, width, row, kinds, last=True)
            _require_text(source, text := text + block, row)
        row += len(cells)
        if not table and kinds is object and len(cells) > 1000:
            # A column of few different texts is read faster as categories.
            kinds = {i: "category" if cells[i][:999].nunique() < 100 else object for i in cells}
        if table and row * width > MOST_CELLS:
            source.refuse(f"is over the limit of {MOST_CELLS:,} cells")
        sheet = _tidied(Sheet(source, cells, mark), titles, text)
        _note_marks(sheet, text)
        yield sheet


def whole(parts: Iterable[Sheet]) -> Sheet:
    import pandas as pd

    first, *rest = parts
    cells = pd.concat([part.cells for part in (first, *rest)])
    if cells.empty:
        first.source.refuse("has no rows below its header")
    return Sheet(first.source, cells, first.separator)


def _limited(source: Source) -> Iterator[str]:
    blocks, rows, characters = [], 0, 0
    for block in source.blocks():
        rows, characters = rows + block.count("\n"), characters + len(block)
        if rows > MOST_ROWS + _TOP_ROWS or characters > MOST_CHARACTERS:
            limit = f"{MOST_ROWS:,} rows or {MOST_CHARACTERS:,} characters"
            source.refuse(f"is over the limit of {limit}; for a log, give --reward-column")
        blocks.append(block)
    return iter(blocks)


def _require_text(source: Source, text: str, above: int) -> None:
    if "\0" in text:
        source.refuse("holds a NUL character", above + text.count("\n", 0, text.index("\0")) + 1)


def _records(lines: list[str], mark: str) -> tuple[list[list[str]], list[int]]:
    """Their cells, and how many lines come before each."""
    reader = csv.reader((x.strip(" ") + "\n" for x in lines), delimiter=mark, skipinitialspace=True)
    rows, ends = [], [0]
    with contextlib.suppress(csv.Error):  # a huge cell, under the wrong separator
        for row in reader:
            rows.append([cell.strip() for cell in row] or [""])
            ends.append(reader.line_num)
    return rows, ends


def _parse(
    source: Source, text: str, mark: str, width: int, above: int, kinds: Any, last: bool = False
) -> Any:
    """None if the text ends within quotes, and is not the `last`."""
    import pandas as pd

    # pandas refuses a row that is wider than the first, so the first is ours. Its words also
    # keep a column of categories from being read as numbers.
    text, own = mark.join(["cell"] * width) + "\n" + text, re.escape(mark)
    if "#" in text or mark * width in text:
        text = re.sub(
            f"\n(?:#.*|[{own} ]+)(?=\n)", lambda x: _unless_comment(x[0], mark, width), text
        )
    text = re.sub(" +\n", "\n", text) if mark == " " else text
    options: Any = {"header": None, "dtype": kinds, "na_filter": False, "low_memory": False}
    options |= {"sep": mark, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        cells = pd.read_csv(io.BytesIO(text.encode()), **options)
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            source.refuse(_SURPLUS.format(mark), above + int(found[1]) - 1)
        if not (found := re.search(r"inside string starting at row (\d+)", str(error))):
            source.refuse(f"cannot be read ({str(error).strip()})")
        return source.refuse(_UNCLOSED, above + int(found[1])) if last else None
    return cells.set_axis(cells.index + above)[1:]


def _unless_comment(line: str, mark: str, width: int) -> str:
    """Data can start with # too, as a colour, a heading in a prompt or a spreadsheet's error."""
    first, *rest = line[1:].rstrip(f"{mark} ").split(mark)
    spaced = first.startswith(("# ", "##"))
    if rest:
        is_row = line.count(mark) == width - 1 or '"' in line or any(map(_FIGURES.fullmatch, rest))
        return line if is_row or not spaced else "\n"
    is_cell = first and not spaced and (mark in line or re.search("[!?/]", first))
    return line if is_cell or line.count('"') % 2 else "\n"


def _tidied(sheet: Sheet, titles: list[str] | None, text: str) -> Sheet:
    """Without empty rows, and under its titles."""
    cells, mark = sheet.cells, sheet.separator
    size = cells.shape[1] if titles is None else int(np.flatnonzero(titles)[-1]) + 1
    for place in range(size, cells.shape[1]):
        if (extra := sheet.at(place).map(bool)).any():
            sheet.source.refuse(_SURPLUS.format(mark), cells.index[extra.argmax()])
    sheet = Sheet(sheet.source, cells.iloc[:, :size], mark)
    if titles is not None:
        sheet.cells.columns = titles[:size]
    if '"' in text and len(cells) < text.count("\n"):
        _refuse_stray_quotes(sheet)
    alone = np.ones(len(cells), bool)
    for place in range(size - 1, 0, -1):
        alone[alone] = np.asarray(cells[place].values[alone] == "")
    first = sheet.take(alone).at(0)._replace(title="the line")
    if titles and size > 1 and any(first.texts):
        bare = {x.strip(' "') for x in re.findall(f"(?m)^[^{re.escape(mark)}\n]+$", text)} - {""}
        first.require(~first.map(bare.__contains__), "is not a row of the table")
    alone[alone] = ~first.map(bool)
    return sheet.take(~alone)


def _refuse_stray_quotes(sheet: Sheet) -> None:
    """Two of them make one cell of all between them, whose lines then look like the rows."""
    columns, mark = sheet.others(()), sheet.separator
    known = [{text for text in column.texts if text and "\n" not in text} for column in columns]
    figures = [2 * sum(map(bool, map(_FIGURES.fullmatch, x.texts[:9]))) > len(x.texts[:9])
               for x in columns]  # fmt: skip

    def is_row(line: str, own: int) -> bool:
        parts = [part.strip() for part in line.split(mark, len(columns))]
        places = [i for i, x in enumerate(parts[: len(columns)]) if i != own and x and known[i]]
        alike = all(bool(_FIGURES.fullmatch(parts[i])) == figures[i] for i in places)
        seen = sum(2 if parts[i] in known[i] else figures[i] for i in places) >= 2
        return len(parts) > max(own, 1) and alike and seen

    cells = sheet.cells.to_numpy()
    for own, column in enumerate(columns):
        for row in np.flatnonzero(column.map(lambda text: "\n" in text and mark in text)):
            flat = [
                x if i == own else re.sub(r"[\n,;\t]", " ", x) for i, x in enumerate(cells[row])
            ]
            first, *middle, last = (is_row(x, own) for x in mark.join(flat).split("\n"))
            if any(middle) or (first and last):
                advice = 'add the missing quotation mark ("), or remove the line break'
                raise ValueError(column.refusal(row, f"spans several rows; {advice}"))


def _note_marks(sheet: Sheet, text: str) -> None:
    """Every cell counts, also in columns and rows that are not read."""
    marks, mark = sheet.source.marks, sheet.separator
    unsettled = sheet.source.decimal is None and not marks.comma
    if unsettled and "," in text and (mark != "," or '"' in text):
        joined = "\0".join(["", *sheet.cells.to_numpy().ravel(), ""])
        marks.comma = "," in joined and bool(re.search(decimal_pattern(","), joined))
    if marks.comma and marks.refusal:
        raise ValueError(marks.refusal)
