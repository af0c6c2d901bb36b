"""Rows of cells, as CSV files and workbooks hold them, and reading them from CSV."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from misstep.core.errors import InputError


class Cell(NamedTuple):
    text: str
    value: int | float | datetime | None = None  # where a workbook holds it as one
    problem: str = ""  # why it cannot be used, and the fix


class Row(NamedTuple):
    line: int
    cells: list[Cell]


def csv_rows(text: str, delimiter: str, path: Path, start: int = 1) -> Iterator[Row]:
    """The rows from line `start` on. A quote that does not enclose a whole cell is refused."""
    text = text.split("\n", start - 1)[-1]
    mark, gap = re.escape(delimiter), " " if delimiter == "\t" else "[ \t]"
    if re.search(rf'"{gap}+(?:{mark}|$)', text, re.MULTILINE):  # padding, which `csv` refuses
        padded = rf'((?:^|{mark}) *+"(?:[^"]++|"")*+"){gap}*(?={mark}|$)'
        text = re.sub(padded, r"\1", text, flags=re.MULTILINE)
    line = start
    try:
        for row, following in _rows(text, delimiter, start, strict=True):
            yield row
            line = following
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a cell opens a double quote that does not close at its end; "
            'put the whole cell in double quotes, and write each one inside it as ""'
        ) from None


def first_csv_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The lines at the top, each read by itself, so that a title's stray quote does no harm."""
    for number, line in enumerate(text[:20_000].split("\n"), 1):
        yield from (row for row, _ in _rows(line, delimiter, number, strict=False))


def _rows(text: str, delimiter: str, start: int, *, strict: bool) -> Iterator[tuple[Row, int]]:
    """Each row, with the line of the next."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    source = io.StringIO(text)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = start
    for cells in reader:
        row, line = Row(line, [Cell(cell.strip()) for cell in cells]), start + reader.line_num
        yield row, line
