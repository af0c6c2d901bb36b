"""CSV files and .xlsx workbooks as rows of cells, with what each cell's format shows."""

import csv
import io
import math
import re
import warnings
import zipfile
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from misstep.core.errors import InputError
from misstep.core.values import well_formed
from misstep.files.disk import read_bytes

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_CELLS = 5_000_000  # in a workbook, with the empty ones above and to the left of others
MAX_TITLE_CHARS = 20_000  # above the header of a CSV file
MAX_DIGITS = 15  # that a spreadsheet keeps of a number

MAX_GENERAL_LENGTH = 11  # of a fraction in a cell with no format
ROUNDED = "was rounded by a spreadsheet; format the cell as text and retype it"

_FORMULA_ERROR = "is a formula's error; mend the formula"

_UNCALCULATED = "is a formula with no saved result; open the workbook in a spreadsheet and save it"

# As Excel, Google Sheets and LibreOffice write them, in the commoner languages.
ERROR_VALUE = re.compile(
    r"#{3,}|Err:\d{3}|#(N/[ABD]|NV|Н/Д|GETTING_DATA)|#[¡¿]?(NAME|NOM|NOMBRE|NOME|NAAM|ИМЯ)\?"
    r"|#¡?(DIV/0|REF|VALUE|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR"
    r"|WERT|BEZUG|ZAHL|VALEUR|NOMBRE|NUL|VALORE?|NULO|NÚM|RIF|WAARDE|VERW|DEEL/0|GETAL"
    r"|ЗНАЧ|ССЫЛКА|ДЕЛ/0|ЧИСЛО)!"
)
# White space, and what is pasted unseen with it: zero-width spaces, and marks of direction.
_INVISIBLE = "".join(filter(str.isspace, map(chr, range(0x3001)))) + (
    "\xad\u061c\u180e\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e"
    "\u2060\u2066\u2067\u2068\u2069\ufeff"
)

# Quoted or escaped text, a currency, padding, a colour, a code of a date, or any one character.
_FORMAT_TOKEN = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^]-]*)[^]]*\]|[_*].|\[[a-z]+ ?\d*\]|(am/pm|general|y+|m+|d+|h+|s+|.)',
    re.IGNORECASE,
)
_FIGURE = re.compile(r"([#0?]+(?:,[#0?]+)*)?(?:\.(0*)([#?]*))?")
_CODES = re.compile(r"[#0?.,%@/[eE]|(?i:general)")
# The short date, and the formats that are marked as the system's, differ between computers.
_REGIONAL = re.compile(r"mm-dd-yy$|m/d/yy h:mm$|\[\$-(F[48]00|x-sys)", re.IGNORECASE)


class TableCell(NamedTuple):
    """One cell of a CSV file or a workbook."""

    text: str
    value: int | float | datetime | None = None  # where a workbook holds it as one
    problem: str = ""  # why it cannot be used, and the fix
    shown: str | None = ""  # what its format shows, if that is not `text`; None if that is unknown
    hides: bool = False  # whether its format may round the value, or leave a part of it out


class TableRow(NamedTuple):
    """The cells of one row, with its line or row number."""

    line: int
    cells: list[TableCell]


def _trimmed(text: str) -> str:
    """Return the text without white space or invisible characters at its ends."""
    return text.strip(_INVISIBLE)


# CSV


def csv_rows(text: str, delimiter: str, path: Path, start: int = 1) -> Iterator[TableRow]:
    """Yield the rows from line `start` on. A quote that encloses no whole cell is refused."""
    text = text.split("\n", start - 1)[-1]
    mark, gap = re.escape(delimiter), " " if delimiter == "\t" else "[ \t]"
    if re.search(rf'"{gap}+(?:{mark}|$)', text, re.MULTILINE):  # padding, which `csv` refuses
        padded = rf'((?:^|{mark}) *+"(?:[^"]++|"")*+"){gap}*(?={mark}|$)'
        text = re.sub(padded, r"\1", text, flags=re.MULTILINE)
    line = start
    header, is_spaced = None, f"{delimiter} " in text.partition("\n")[0]
    try:
        for cells, following in _csv_records(text, delimiter, start, strict=True):
            header = header or cells
            if following > line + 1 and _joins_rows(cells, len(header), delimiter, is_spaced):
                raise InputError(
                    f"{path}, line {line}: a double quote opens here and closes on line "
                    f"{following - 1}, which looks like a row of its own; put each cell that holds "
                    'a quote in double quotes, and write the quote as "". If these lines are one '
                    "cell, end it with a line break"
                )
            yield _csv_row(line, cells)
            line = following
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a cell opens a double quote that does not close at its end; "
            'put the whole cell in double quotes, and write each one inside it as ""'
        ) from None


def _joins_rows(cells: list[str], width: int, delimiter: str, is_spaced: bool) -> bool:
    """Return whether a stray pair of quotes seems to have joined two rows into one cell."""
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


def first_csv_rows(text: str, delimiter: str) -> Iterator[TableRow]:
    """Yield the top lines as rows, each read alone so that a title's stray quote does no harm."""
    for number, line in enumerate(text[:MAX_TITLE_CHARS].split("\n"), 1):
        yield from (
            _csv_row(number, cells) for cells, _ in _csv_records(line, delimiter, 1, strict=False)
        )


def _csv_records(
    text: str, delimiter: str, start: int, *, strict: bool
) -> Iterator[tuple[list[str], int]]:
    """Yield the cells of each row, with the line of the next."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    source = io.StringIO(text)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)
    for cells in reader:
        yield cells, start + reader.line_num


def _csv_row(line: int, cells: list[str]) -> TableRow:
    return TableRow(line, [_csv_cell(_trimmed(cell)) for cell in cells])


def _csv_cell(text: str) -> TableCell:
    return (
        TableCell(text, problem=_FORMULA_ERROR) if ERROR_VALUE.fullmatch(text) else TableCell(text)
    )


_EMPTY = TableCell("")


# Workbooks


class Sheet(NamedTuple):
    """One sheet of a workbook."""

    name: str
    rows: list[TableRow]  # those that hold something
    is_hidden: bool


def read_workbook(path: Path) -> list[Sheet]:
    """Return every sheet. A formula gives the result that was saved with it, and is never run."""
    data = read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise _too_large(path, f"unpacks to more than {MAX_UNPACKED_BYTES // 2**20} MB")
        with warnings.catch_warnings(action="ignore"):  # of styles and features that it drops
            return list(_WorkbookReader(path).sheets(data))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise InputError(
            f"{path} cannot be read as a workbook ({error}); save it as .xlsx, with no password"
        ) from None


def _too_large(path: Path, how: str) -> InputError:
    return InputError(f"{path} {how}; remove what is not a task, or save the tasks as CSV")


class _WorkbookReader:
    """Reads sheets as streams, which never fills in a vast empty or merged range."""

    def __init__(self, path: Path) -> None:
        self.path, self.budget = path, MAX_CELLS

    def sheets(self, data: bytes) -> Iterator[Sheet]:
        with closing(_open_workbook(data, results=True)) as book:
            for sheet in book.worksheets:
                # A streamed sheet tells neither of merged ranges nor whether it has formulas.
                with sheet._get_source() as source:
                    xml = source.read()
                formulas = _formulas(data, sheet.title) if re.search(rb"[<:]f[ >]", xml) else None
                rows = list(self.rows(sheet, formulas))
                merged = re.findall(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""", xml)
                for span in merged:
                    self.merge(rows, span.decode())
                rows = [row for row in rows if row.cells]
                yield Sheet(sheet.title, rows, sheet.sheet_state != "visible")

    def rows(self, sheet: Any, formulas: Iterator[Any] | None) -> Iterator[TableRow]:
        sheet.reset_dimensions()  # some programs state them wrongly
        for line, found in enumerate(sheet.iter_rows(), 1):
            self.spend(len(found) or 1)
            cells = [_EMPTY if cell.value is None else _workbook_cell(cell) for cell in found]
            for place, written in enumerate(next(formulas) if formulas else ()):
                result = found[place]
                if written.data_type == "f" and result.value is None and result.data_type != "str":
                    cells[place] = TableCell(str(written.value), problem=_UNCALCULATED)
            if any(cell.text for cell in cells):
                yield TableRow(line, cells)

    def merge(self, rows: list[TableRow], reference: str) -> None:
        """Apply a merged range. A value merged down fills each row; one across is a heading."""
        from openpyxl.worksheet.cell_range import CellRange

        span = CellRange(reference)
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
        self.budget -= cells
        if self.budget < 0:
            raise _too_large(self.path, f"has more than {MAX_CELLS:,} cells")


def _open_workbook(data: bytes, *, results: bool) -> Any:
    from openpyxl import load_workbook  # slow to import, and most suites have no workbook

    return load_workbook(io.BytesIO(data), read_only=True, data_only=results, keep_links=False)


def _formulas(data: bytes, title: str) -> Iterator[Any]:
    """Yield a sheet's rows, with formulas in place of their results."""
    with closing(_open_workbook(data, results=False)) as book:
        book[title].reset_dimensions()
        yield from book[title].iter_rows()


def _workbook_cell(cell: Any) -> TableCell:
    value = cell.value
    if cell.data_type == "e":
        return TableCell(value, problem=_FORMULA_ERROR)
    match value:
        case bool():
            return TableCell(str(value).lower())
        case int() | float():
            return _number_cell(value, cell.number_format)
        case date() | time():
            return _date_cell(value, cell.number_format)
        case timedelta():
            return TableCell(
                str(value), problem="is a duration; format the cell as text and retype it"
            )
    from openpyxl.utils.escape import unescape

    return TableCell(_trimmed(re.sub(r"\r\n?", "\n", well_formed(unescape(value)))))


def _date_cell(value: date | time, format_code: str) -> TableCell:
    if isinstance(value, time):
        moment = datetime.combine(date.min, value)
        cell = TableCell(
            value.isoformat("seconds" if value.second or "ss" in format_code else "minutes")
        )
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        cell = TableCell(str(moment.replace(microsecond=0)).removesuffix(" 00:00:00"), moment)
    shown = _display_datetime(moment, format_code)
    hides = _hides_date_part(moment, format_code, has_date=cell.value is not None)
    return cell._replace(shown="" if shown == cell.text else shown, hides=hides)


def _number_cell(value: float, format_code: str) -> TableCell:
    """Return a number's cell, with the zeros and percent sign that the sheet shows, unrounded."""
    if abs(value) >= 10**MAX_DIGITS:
        return TableCell(f"{value:.{MAX_DIGITS}G}", problem=ROUNDED)
    exact = Decimal(f"{value:.{MAX_DIGITS}g}")  # 0.1 + 0.2 is 0.3
    shown, rounded = _display_number(exact, format_code)
    if rounded is not None and math.isclose(rounded, exact, rel_tol=1e-14, abs_tol=1e-9):
        exact = rounded  # they differ by float noise at most
    hides, exact = exact != rounded, exact.normalize() + 0  # never -0
    value = int(exact) if exact == int(exact) else float(exact)
    text = f"{(exact * 100).normalize():f}%" if _is_percent(format_code) else f"{exact:f}"
    if shown and not hides and re.fullmatch(r"-?[\d.]+%?", shown):
        text = shown
    return TableCell(text, value, shown="" if shown == text else shown, hides=hides)


# What a cell's format code shows


class _FormatToken(NamedTuple):
    text: str
    is_code: bool


class DisplayedNumber(NamedTuple):
    """A number as its cell's format shows it."""

    text: str | None  # None where the format is not understood
    number: Decimal | None  # as rounded for show; None if that is unknown too


@lru_cache(maxsize=256)
def _format_sections(format_code: str) -> list[list[_FormatToken]]:
    """Return the formats for positive numbers, negative ones and zero, as far as they are given."""
    sections: list[list[_FormatToken]] = [[]]
    for quoted, escaped, currency, code in _FORMAT_TOKEN.findall(format_code):
        if code == ";":
            sections.append([])
        else:
            sections[-1].append(_FormatToken(quoted + escaped + currency + code, bool(code)))
    return sections


def _is_percent(format_code: str) -> bool:
    return _FormatToken("%", True) in _format_sections(format_code)[0]


def _display_number(number: Decimal, format_code: str) -> DisplayedNumber:
    """Return what a spreadsheet shows for a number with this format code.

    It understands one number with text around it, but no fractions, exponents or conditions.
    """
    sections = _format_sections(format_code)
    has_own_sign = number < 0 and len(sections) > 1
    tokens = sections[1] if has_own_sign else sections[0]
    if not number and len(sections) > 2 and _FormatToken("0", True) not in sections[2]:
        return DisplayedNumber(None, number)  # a dash, a word or nothing
    places = [n for n, token in enumerate(tokens) if token.is_code and _CODES.fullmatch(token.text)]
    if not places:
        return DisplayedNumber(None, None)
    start, end = places[0], places[-1] + 1
    before, code, after = (
        "".join(token.text for token in part)
        for part in (tokens[:start], tokens[start:end], tokens[end:])
    )
    sign = "-" if number < 0 and not (has_own_sign and re.search("[-(−]", before)) else ""
    if code.lower() in ("general", "@"):
        digits = f"{abs(number):f}"
        is_cut = "." in digits and len(digits) > MAX_GENERAL_LENGTH
        return DisplayedNumber(None if is_cut else f"{sign}{before}{digits}{after}".strip(), number)
    figure = code.removesuffix("%").rstrip()
    if not figure or not (parts := _FIGURE.fullmatch(figure)):
        return DisplayedNumber(None, None)
    whole, needed, optional = parts.groups("")
    scale, decimals = 2 * code.endswith("%"), len(needed + optional)
    step = Decimal(1).scaleb(-decimals - scale)
    number = number.quantize(step, ROUND_HALF_UP, Context(prec=decimals + 30))
    left, _, right = f"{abs(number).scaleb(scale):{',' * (',' in whole)}f}".partition(".")
    right = right.rstrip("0").ljust(len(needed), "0")
    digits = f"{left.zfill(whole.count('0'))}.{right}".rstrip(".") + code[len(figure) :]
    return DisplayedNumber(f"{sign * bool(number)}{before}{digits}{after}".strip(), number)


def _datetime_tokens(format_code: str) -> list[_FormatToken]:
    """Return a date format's tokens in lower case, with `n` for an `m` that means minutes."""
    tokens = [
        _FormatToken(t.text.lower(), True) if t.is_code else t
        for t in _format_sections(format_code)[0]
    ]
    places = [n for n, token in enumerate(tokens) if token.is_code and token.text.isalpha()]
    letters = "".join(tokens[n].text[0] for n in places)
    for minutes in re.finditer("(?<=h)m|m(?=s)", letters):
        place = places[minutes.start()]
        tokens[place] = _FormatToken("n" * len(tokens[place].text), True)
    return tokens


def _display_datetime(moment: datetime, format_code: str) -> str | None:
    """Return what a spreadsheet shows for a date or time, or None if that varies by region."""
    if _REGIONAL.match(format_code):
        return None
    tokens = _datetime_tokens(format_code)
    hour = (moment.hour % 12 or 12) if _FormatToken("am/pm", True) in tokens else moment.hour
    parts = {"m": moment.month, "d": moment.day, "h": hour, "n": moment.minute, "s": moment.second}
    codes = {key * size: f"{part:0{size}}" for key, part in parts.items() for size in (1, 2)}
    codes |= {"yy": f"{moment:%y}", "yyyy": f"{moment:%Y}"}
    codes["am/pm"] = "AM" if moment.hour < 12 else "PM"
    if any(t.is_code and re.match("[a-su-y0]", t.text) and t.text not in codes for t in tokens):
        return None
    return "".join(codes.get(t.text, t.text.upper()) if t.is_code else t.text for t in tokens)


def _hides_date_part(moment: datetime, format_code: str, *, has_date: bool) -> bool:
    """Return whether the format leaves out a part of the date, or a non-zero part of the time."""
    held = dict.fromkeys("ymd", int(has_date))
    held |= {"h": moment.hour, "n": moment.minute, "s": moment.second}
    shown = {token.text[0] for token in _datetime_tokens(format_code) if token.is_code}
    return any(part and letter not in shown for letter, part in held.items())
