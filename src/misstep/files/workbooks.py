"""The sheets of an .xlsx workbook, as rows of cells. Importing this module loads openpyxl."""

import io
import math
import re
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange

from misstep.core.errors import InputError
from misstep.core.values import well_formed
from misstep.files.cell_formats import hides_a_part, is_percent, shown_moment, shown_number
from misstep.files.tables import FORMULA_ERROR, ROUNDED, Cell, Row, trimmed
from misstep.files.text import read_bytes

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_CELLS = 5_000_000  # in a workbook, with the empty ones above and to the left of others
MAX_DIGITS = 15  # that a spreadsheet keeps of a number

_EMPTY = Cell("")
_UNCALCULATED = "is a formula with no saved result; open the workbook in a spreadsheet and save it"


class Sheet(NamedTuple):
    name: str
    rows: list[Row]  # those that hold something
    is_hidden: bool


def read_workbook(path: Path) -> list[Sheet]:
    """Every sheet. A formula gives the result that was saved with it, and is never run."""
    data = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise _too_large(path, f"unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB")
        with warnings.catch_warnings(action="ignore"):  # of styles and features that it drops
            return list(_Reader(path).sheets(data))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(
            f"{path} cannot be read as a workbook ({error}); save it as .xlsx, with no password"
        ) from None


def _too_large(path: Path, how: str) -> InputError:
    return InputError(f"{path} {how}; remove what is not a task, or save the tasks as CSV")


class _Reader:
    """Reads sheets as streams, which never fills in a vast empty or merged range."""

    def __init__(self, path: Path) -> None:
        self.path, self.room = path, MAX_CELLS

    def sheets(self, data: bytes) -> Iterator[Sheet]:
        with closing(_open(data, results=True)) as book:
            for sheet in book.worksheets:
                # A streamed sheet tells neither of merged ranges nor whether it has formulas.
                with sheet._get_source() as source:
                    xml = source.read()
                formulas = _formulas(data, sheet.title) if re.search(rb"[<:]f[ >]", xml) else None
                rows = list(self.rows(sheet, formulas))
                merged = re.findall(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""", xml)
                for span in merged:
                    self.merge(rows, CellRange(span.decode()))
                rows = [row for row in rows if row.cells]
                yield Sheet(sheet.title, rows, sheet.sheet_state != "visible")

    def rows(self, sheet: Any, formulas: Iterator[Any] | None) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs state them wrongly
        for line, found in enumerate(sheet.iter_rows(), 1):
            self.spend(len(found) or 1)
            cells = [_EMPTY if cell.value is None else _cell(cell) for cell in found]
            for place, written in enumerate(next(formulas) if formulas else ()):
                result = found[place]
                if written.data_type == "f" and result.value is None and result.data_type != "str":
                    cells[place] = Cell(str(written.value), problem=_UNCALCULATED)
            if any(cell.text for cell in cells):
                yield Row(line, cells)

    def merge(self, rows: list[Row], span: CellRange) -> None:
        """A value merged down holds for each row. One merged across, alone, is a heading."""
        first, last = (
            bisect_right(rows, line, key=lambda row: row.line)
            for line in (span.min_row - 1, span.max_row)
        )
        column = span.min_col - 1
        if first == last or rows[first].line != span.min_row or column >= len(rows[first].cells):
            return
        top = rows[first].cells
        if span.max_col > span.min_col and top[column].text and sum(c != _EMPTY for c in top) == 1:
            top.clear()
            return
        self.spend((last - first) * span.min_col)
        for row in rows[first + 1 : last]:
            row.cells.extend([_EMPTY] * (span.min_col - len(row.cells)))
            row.cells[column] = top[column]

    def spend(self, cells: int) -> None:
        self.room -= cells
        if self.room < 0:
            raise _too_large(self.path, f"has more than {MAX_CELLS:,} cells")


def _open(data: bytes, *, results: bool) -> Any:
    return load_workbook(io.BytesIO(data), read_only=True, data_only=results, keep_links=False)


def _formulas(data: bytes, title: str) -> Iterator[Any]:
    """A sheet's rows, with formulas in place of their results."""
    with closing(_open(data, results=False)) as book:
        book[title].reset_dimensions()
        yield from book[title].iter_rows()


def _cell(cell: Any) -> Cell:
    value = cell.value
    if cell.data_type == "e":
        return Cell(value, problem=FORMULA_ERROR)
    match value:
        case bool():
            return Cell(str(value).lower())
        case int() | float():
            return _number(value, cell.number_format)
        case date() | time():
            return _moment(value, cell.number_format)
        case timedelta():
            return Cell(str(value), problem="is a duration; format the cell as text and retype it")
    return Cell(trimmed(re.sub(r"\r\n?", "\n", well_formed(unescape(value)))))


def _moment(value: date | time, layout: str) -> Cell:
    if isinstance(value, time):
        moment = datetime.combine(date.min, value)
        cell = Cell(value.isoformat("seconds" if value.second or "ss" in layout else "minutes"))
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        cell = Cell(str(moment.replace(microsecond=0)).removesuffix(" 00:00:00"), moment)
    shown = shown_moment(moment, layout)
    hides = hides_a_part(moment, layout, has_date=cell.value is not None)
    return cell._replace(shown="" if shown == cell.text else shown, hides=hides)


def _number(value: float, layout: str) -> Cell:
    """Its text has the zeros and the percent sign that the sheet shows, and is never rounded."""
    if abs(value) >= 10**MAX_DIGITS:
        return Cell(f"{value:.{MAX_DIGITS}G}", problem=ROUNDED)
    exact = Decimal(f"{value:.{MAX_DIGITS}g}")  # 0.1 + 0.2 is 0.3
    shown, rounded = shown_number(exact, layout)
    if rounded is not None and math.isclose(rounded, exact, rel_tol=1e-14, abs_tol=1e-9):
        exact = rounded  # they differ by float noise at most
    hides, exact = exact != rounded, exact.normalize() + 0  # never -0
    value = int(exact) if exact == int(exact) else float(exact)
    text = f"{(exact * 100).normalize():f}%" if is_percent(layout) else f"{exact:f}"
    if shown and not hides and re.fullmatch(r"-?[\d.]+%?", shown):
        text = shown
    return Cell(text, value, shown="" if shown == text else shown, hides=hides)
