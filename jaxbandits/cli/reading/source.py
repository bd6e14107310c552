"""A file as blocks of text. pandas is imported on first use, to keep the other commands quick."""

import argparse
import codecs
import dataclasses
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from jaxbandits.cli.text import printable

_BLOCK_CHARACTERS, _LONGEST_LINE, _BLOCK_ROWS = 2_000_000, 10_000_000, 50_000
_WORKBOOKS, _PARQUET = (".xlsx", ".xlsm"), (".parquet", ".pq")


@dataclasses.dataclass
class Marks:
    """What all the input of a command has shown of its decimal mark."""

    comma: bool = False
    point: bool = False
    semicolons: bool = False
    refusal: str | None = None  # of a number such as 1.250, should a decimal comma turn up

    def settle(self) -> None:
        """Once all is read: semicolons go with decimal commas, unless a point shows otherwise."""
        if self.refusal and self.semicolons and not self.point:
            raise ValueError(self.refusal)


@dataclasses.dataclass(frozen=True)
class Source:
    """A file and how to read it. `decimal` is None to accept only numbers that leave no doubt."""

    path: str | Path
    encoding: str = "utf-8"
    decimal: str | None = None
    separator: str | None = None
    sheet: str | None = None
    marks: Marks = dataclasses.field(default_factory=Marks)

    def refusal(self, cause: str, row: Any = None) -> str:
        return printable(f"{self.path}{'' if row is None else f', row {row}'}: {cause}")

    def refuse(self, cause: str, row: Any = None) -> NoReturn:
        raise ValueError(self.refusal(cause, row)) from None

    def blocks(self) -> Iterator[str]:
        """Whole lines, a few megabytes at a time. A workbook or a Parquet file has tabs."""
        path = Path(self.path).absolute()  # never taken for an address
        typed = path.suffix.lower() in _WORKBOOKS + _PARQUET
        try:
            yield from self._typed_blocks(path) if typed else self._text_blocks(path)
        except UnicodeError:
            self.refuse(f"is not {self.encoding} text; save it as CSV in UTF-8, or give --encoding")
        except ImportError as error:
            self.refuse("needs the extra 'files': pip install '.[files]'" if typed else str(error))
        except Exception as error:  # each archive and format has its own kinds
            cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
            self.refuse(f"cannot be read ({cause})")

    def _text_blocks(self, path: Path) -> Iterator[str]:
        from pandas.io.common import get_handle

        encoding = codecs.lookup(self.encoding).name
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            file = io.TextIOWrapper(opened.handle, encoding)
            while text := file.read(_BLOCK_CHARACTERS):
                if len(rest := file.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                    raise ValueError(f"a line is over the limit of {_LONGEST_LINE:,} characters")
                yield (text + rest).removesuffix("\n") + "\n"

    def _typed_blocks(self, path: Path) -> Iterator[str]:
        import pandas as pd

        options = {"sep": "\t", "index": False, "lineterminator": "\n", "header": False}
        if path.suffix.lower() in _PARQUET:
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names))
            yield frame[:0].to_csv(**options | {"header": True})
        else:
            plainly = {"header": None, "dtype": object, "na_filter": False, "engine": "openpyxl"}
            sheets = pd.read_excel(path, sheet_name=self.sheet and [self.sheet], **plainly)
            filled = [name for name, cells in sheets.items() if cells.size] or list(sheets)[:1]
            if len(filled) > 1:
                raise ValueError(f"choose with --sheet among {', '.join(map(repr, filled))}")
            frame, options["na_rep"] = sheets[filled[0]], "#ERROR!"
        for start in range(0, len(frame), _BLOCK_ROWS):
            part = frame[start : start + _BLOCK_ROWS]
            if self.decimal == ",":
                part = part.astype(object).map(_with_comma, na_action="ignore")
            yield part.to_csv(**options).replace("\r", " ")


def _with_comma(cell: Any) -> str:
    return str(cell).replace(".", ",") if isinstance(cell, float) else str(cell)


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """The options that `source_from` and `selected` read."""
    group = parser.add_argument_group("reading files")
    group.add_argument("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="'.' or ','; settles what 1,234 means"
    )
    group.add_argument("--separator", metavar="MARK", help="if not a comma, semicolon or tab")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook with several")
    group.add_argument(
        "--where", action="append", metavar="COLUMN=VALUE", help="read only these rows; repeatable"
    )
    parser.set_defaults(marks=Marks())


def source_from(arguments: argparse.Namespace, path: str) -> Source:
    mark = "\t" if arguments.separator in ("tab", "\\t") else arguments.separator
    if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
        raise ValueError(f"--separator must be one ASCII character, or the word tab; got {mark!r}")
    return Source(
        path, arguments.encoding, arguments.decimal, mark, arguments.sheet, arguments.marks
    )
