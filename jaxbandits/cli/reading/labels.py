"""The item or the period of each row of a log, also of those with no outcome yet."""

import unicodedata

import numpy as np

from jaxbandits.cli.reading.cells import Column, Sheet
from jaxbandits.cli.reading.logs import LogChunk
from jaxbandits.cli.text import revived


def names_in(column: Column) -> Column:
    """They are the same with or without the mark that keeps a spreadsheet from running them."""
    column.require_labels()
    return column.rewritten(lambda text: revived(unicodedata.normalize("NFC", text)))


class RowLabels:
    """With `known` names, any other is refused."""

    def __init__(self, title: str, known: list[str] | None = None, refusal: str = "") -> None:
        self.title, self.refusal = title, refusal
        self.places = {name: place for place, name in enumerate(known or ())}
        # The arm, the label and the file of each row.
        self._scored, self._waiting = [np.zeros((3, 0), np.int32)], [np.zeros((3, 0), np.int32)]

    def of(self, sheet: Sheet) -> np.ndarray:
        column, places = names_in(sheet.column(self.title)), self.places
        if self.refusal:
            column.require(column.map(places.__contains__), self.refusal)
        return column.map(lambda name: places.setdefault(name, len(places)), np.int32)

    def watch(self, chunk: LogChunk) -> None:
        labels = self.of(chunk.whole)
        rows = np.array([chunk.places, labels, np.full(len(labels), chunk.file)], np.int32)
        self._scored.append(rows[:, chunk.kept])
        self._waiting.append(rows[:, chunk.unknown])

    @property
    def scored(self) -> np.ndarray:
        return np.concatenate(self._scored, 1)

    @property
    def waiting(self) -> np.ndarray:
        return np.concatenate(self._waiting, 1)
