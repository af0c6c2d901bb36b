"""Rows of cells, as CSV files and workbooks hold them, and reading them from CSV."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from misstep.core.errors import InputError

FORMULA_ERROR = "is a formula's error; mend the formula"
ROUNDED = "was rounded by a spreadsheet; format the cell as text and retype it"

# As Excel, Google Sheets and LibreOffice write them, in the commoner languages.
ERROR_VALUE = re.compile(
    r"#{3,}|Err:\d{3}|#(N/[ABD]|NV|Н/Д|GETTING_DATA)|#[¡¿]?(NAME|NOM|NOMBRE|NOME|NAAM|ИМЯ)\?"
    r"|#¡?(DIV/0|REF|VALUE|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR"
    r"|WERT|BEZUG|ZAHL|VALEUR|NOMBRE|NUL|VALORE?|NULO|NÚM|RIF|WAARDE|VERW|DEEL/0|GETAL"
    r"|ЗНАЧ|ССЫЛКА|ДЕЛ/0|ЧИСЛО)!"
)
# White space, and what is pasted unseen with it: zero-width spaces, and marks of direction.
_UNSEEN = "".join(filter(str.isspace, map(chr, range(0x3001)))) + (
    "\xad\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e"
    "\u2060\u2066\u2067\u2068\u2069\ufeff"
)


class Cell(NamedTuple):
    text: str
    value: int | float | datetime | None = None  # where a workbook holds it as one
    problem: str = ""  # why it cannot be used, and the fix
    shown: str | None = ""  # what its format shows, if that is not `text`; None if that is unknown
    hides: bool = False  # whether its format may round the value, or leave a part of it out


class Row(NamedTuple):
    line: int
    cells: list[Cell]


def trimmed(text: str) -> str:
    return text.strip(_UNSEEN)


def csv_rows(text: str, delimiter: str, path: Path, start: int = 1) -> Iterator[Row]:
    """The rows from line `start` on. A quote that does not enclose a whole cell is refused."""
    text = text.split("\n", start - 1)[-1]
    mark, gap = re.escape(delimiter), " " if delimiter == "\t" else "[ \t]"
    if re.search(rf'"{gap}+(?:{mark}|$)', text, re.MULTILINE):  # padding, which `csv` refuses
        padded = rf'((?:^|{mark}) *+"(?:[^"]++|"")*+"){gap}*(?={mark}|$)'
        text = re.sub(padded, r"\1", text, flags=re.MULTILINE)
    line = start
    header, is_spaced = None, f"{delimiter} " in text.partition("\n")[0]
    try:
        for cells, following in _records(text, delimiter, start, strict=True):
            header = header or cells
            if following > line + 1 and _joins_rows(cells, len(header), delimiter, is_spaced):
                raise InputError(
                    f"{path}, line {line}: a double quote opens here and closes on line "
                    f"{following - 1}, which looks like a row of its own; put each cell that holds "
                    'a quote in double quotes, and write the quote as "". If these lines are one '
                    "cell, end it with a line break"
                )
            yield _row(line, cells)
            line = following
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a cell opens a double quote that does not close at its end; "
            'put the whole cell in double quotes, and write each one inside it as ""'
        ) from None


def _joins_rows(cells: list[str], width: int, delimiter: str, is_spaced: bool) -> bool:
    """Whether a cell's first and last lines would each be in a whole row, but for its quotes."""
    # A comma before a space, or within 1,200, is prose, unless the header is spaced so too.
    prose = r"\b\d{1,3}(,\d{3})+\b" + ("" if is_spaced else f"|{re.escape(delimiter)} ")
    for column, cell in enumerate(cells):
        if "\n" not in cell:
            continue
        lines = re.sub(prose, "_", cell).split("\n")
        first, last = lines[0].split(delimiter), lines[-1].split(delimiter)
        sizes = {column + len(first), len(last) + len(cells) - column - 1}
        goes_on = any(first[1:]) or not any(cells[column + 1 :])  # not just "Hello,"
        if sizes <= {len(cells), width} and min(sizes) > 1 and goes_on and lines[-1].strip():
            return True
    return False


def first_csv_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The lines at the top, each read by itself, so that a title's stray quote does no harm."""
    for number, line in enumerate(text[:20_000].split("\n"), 1):
        yield from (_row(number, cells) for cells, _ in _records(line, delimiter, 1, strict=False))


def _records(
    text: str, delimiter: str, start: int, *, strict: bool
) -> Iterator[tuple[list[str], int]]:
    """The cells of each row, with the line of the next."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    source = io.StringIO(text)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for cells in reader:
        yield cells, start + reader.line_num


def _row(line: int, cells: list[str]) -> Row:
    return Row(line, [_cell(trimmed(cell)) for cell in cells])


def _cell(text: str) -> Cell:
    return Cell(text, problem=FORMULA_ERROR) if ERROR_VALUE.fullmatch(text) else Cell(text)
