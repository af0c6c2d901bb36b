"""Reading a spreadsheet's cell as the type of the value that it is compared with or given to.

A type is shown by an example: a value from the state, or one that stands for a tool's schema.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from misstep.core.state import Snapshot, follow_path
from misstep.core.values import Json, type_name
from misstep.core.world import Tools
from misstep.files.spreadsheets import ROUNDED, TableCell

MAX_ROWS_CONSULTED = 1000

# Gives the file's decimal mark, or "" where nothing shows it.
DecimalMark = Callable[[], str]

_EXAMPLES = {"string": "", "integer": 0, "number": 0, "boolean": True, "array": [], "object": {}}
_DATE_EXAMPLES = {"date": "2026-01-05", "date-time": "2026-01-05T09:00:00Z"}
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "1", "wahr", "vrai", "verdadero", "vero", "是"), True),
    **dict.fromkeys(("false", "no", "n", "0", "falsch", "faux", "falso", "否"), False),
}
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,400})|(-?\d{1,300}\.\d+)", re.ASCII)
_JSON_WORDS = {"true": True, "false": False, "null": None}
_AS_TEXT = "put it in double quotes within the cell if it is text"
_RETYPE = "format the cell as text and retype it"

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽元]|USD|EUR|GBP|CNY|RMB|JPY|CHF|INR|CAD|AUD|kr\.?|zł)"
_AMOUNT = re.compile(
    rf"([-+]?) ?(?:{_CURRENCY} ?)?(-?)([.,]?\d(?:[\d.,'’ ]{{0,40}}\d)?)([eE][-+]?\d{{1,2}})?"
    rf"(?: ?{_CURRENCY})?"
)
# By decimal mark. The groups are of three, or of two as in 1,00,000.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group}'’ ]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
        rf"(?:[{mark}](\d+))?"
    )
    for mark, group in ((".", ","), (",", r"\."))
}

_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(\.0+)?(?:\.\d+)?(Z|[-+]\d\d:?\d\d)?)?"
)
_CLOCK = re.compile(r",? (\d\d?):(\d\d)(?::(\d\d))?(?: ?([ap])m)?$", re.IGNORECASE)
_DATE_LAYOUTS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%d-%b-%y"),
)


class AmbiguousCell(Exception):
    """A cell has no single reading. The message follows the cell's text, and ends with the fix."""


class TypeExamples(NamedTuple):
    """Finds an example value that shows a cell's type. None means that nothing shows it."""

    state: Snapshot = {}
    tools: Tools = {}

    def at_path(self, path: str) -> Json:
        """Return the value there, else that field of other rows, else an argument of that name."""
        taken, value, left = follow_path(self.state, path)
        if value is not None and not left:
            return value
        keys = [*taken, *left]
        for place in reversed(range(1, len(keys))):
            if found := list(islice(_in_any_row(self.state, keys, place), MAX_ROWS_CONSULTED)):
                return _common_example(found)
        return _common_example([self.of_argument(tool, str(keys[-1])) for tool in self.tools])

    def of_argument(self, tool: str, name: str) -> Json:
        """Return a value of the type that a tool takes for this argument."""
        known = self.tools[tool].parameters.get("properties", {}) if tool in self.tools else {}
        return _schema_example(known.get(name))


def typed_value(cell: TableCell, example: Json, mark: DecimalMark) -> Json:
    """Return the cell as a scalar of the example's type, or raise `AmbiguousCell`."""
    if cell.text.lower() == "null":
        return None
    quoted = re.fullmatch(r'(=?)"([^"]*)"', cell.text)
    if quoted and (quoted[1] or not isinstance(example, str) or re.match(r"\d|$", quoted[2])):
        return quoted[2]
    if cell.hides:
        raise AmbiguousCell(
            f"may be other than the sheet shows{f' ({cell.shown})' if cell.shown else ''}; "
            "type the value that you mean, in a plain format that shows all of it"
        )
    match example:
        case None:
            return _untyped_value(cell)
        case bool():
            if cell.text.lower() not in _BOOLEANS:
                raise AmbiguousCell(f"stands for true or false; write one of those, or {_AS_TEXT}")
            return _BOOLEANS[cell.text.lower()]
        case int() | float():
            return _number_value(cell, example, mark)
        case str():
            return (
                _date_value(cell, example) if _is_iso_date(example) else _text_value(cell, example)
            )
    shape = "list; write it as [a, b]" if isinstance(example, list) else "mapping; write {a: b}"
    raise AmbiguousCell(f"stands for a {shape}")


def as_displayed(cell: TableCell) -> TableCell:
    """Return the cell as a reader of the sheet sees it."""
    if cell.shown is None:
        raise AmbiguousCell(f"may be shown otherwise by its format; {_RETYPE}")
    _refuse_rounded(cell)
    return TableCell(cell.shown) if cell.shown else cell


def json_scalar(cell: TableCell) -> Json:
    """Return a number, true, false or null if it is written as in JSON, and otherwise the text."""
    if number := _PLAIN_NUMBER.fullmatch(cell.text):
        return float(cell.text) if number[1] else int(cell.text)
    return _JSON_WORDS.get(cell.text.lower(), cell.text)


def expected_answer(cell: TableCell, mark: DecimalMark) -> Json:
    """Return what an agent should say: the text, or a number where the text would not be found."""
    is_number, cell = isinstance(cell.value, int | float), as_displayed(cell)
    if is_number and not re.match(r"0\d", cell.text) and "." in number_readings(cell.text):
        return number_readings(cell.text)["."]  # its currency and commas need not be said
    if re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", cell.text):
        if mark() == ".":
            raise AmbiguousCell(
                "may be one number or two; use a decimal point, or write a list: [a, b]"
            )
    elif not re.fullmatch(r"-?\d([.,]\d+)?E[-+]\d\d", cell.text):
        return json_scalar(cell)
    return _number_value(cell, 0, mark)


def _in_any_row(holder: Any, keys: list[str | int], place: int) -> Iterator[Json]:
    """Yield the values at a path whose key at `place` is any key."""
    _, rows, left = follow_path(holder, ".".join(map(str, keys[:place])))
    rest = ".".join(map(str, keys[place + 1 :]))
    # With nothing after it, the key is a field, unless it is a table's or a list's.
    if left or not isinstance(rows, Mapping | list):
        return
    if not rest and not isinstance(rows, list) and not re.search(r"\d", str(keys[place])):
        return
    for row in islice(rows.values() if isinstance(rows, Mapping) else rows, MAX_ROWS_CONSULTED):
        _, value, left = follow_path(row, rest) if rest else ((), row, [])
        if value is not None and not left:
            yield value


def _schema_example(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return None
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _common_example([_schema_example(option) for option in options])
    if "type" not in schema:
        return _common_example(schema.get("enum", []))
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    dated = _DATE_EXAMPLES.get(str(schema.get("format")))
    return dated or _common_example([_EXAMPLES.get(kind) for kind in kinds])


def _common_example(values: list[Json]) -> Json:
    """Return one of the values, if all but null are of one type."""
    values = [value for value in values if value is not None]
    return values[0] if len(set(map(type_name, values))) == 1 else None


def _untyped_value(cell: TableCell) -> Json:
    value = json_scalar(cell)
    if not (isinstance(value, int | float) and number_readings(cell.shown or cell.text)):
        _refuse_two_spellings(cell)
    if not isinstance(value, str) or cell.text.isdigit() or _is_iso_date(cell.text):
        return value
    unknown = "and neither the state nor a tool shows which"
    if number_readings(cell.text.removesuffix("%")) and not cell.text.startswith("+"):
        raise AmbiguousCell(
            f"may be a number or text, {unknown}; write it as in 1100.5, or {_AS_TEXT}"
        )
    if _date_readings(cell.text):
        raise AmbiguousCell(
            f"may be a date or text, {unknown}; write it as 2026-01-05, or {_AS_TEXT}"
        )
    return value


def _number_value(cell: TableCell, example: float, mark: DecimalMark) -> int | float:
    if cell.text.endswith("%"):
        if not 0 < abs(example) < 1:
            raise AmbiguousCell(
                "may be a fraction or a count of percent; write the number, with no %"
            )
        return round(_number_value(TableCell(cell.text[:-1].rstrip()), 0, mark) / 100, 15)
    if isinstance(cell.value, int | float):
        return cell.value
    _refuse_rounded(cell)
    readings = number_readings(cell.text)
    if not readings:
        raise AmbiguousCell(f"stands for a number; write it as in 1100.5, or {_AS_TEXT}")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if not mark():
        low, high = sorted(readings.values())
        raise AmbiguousCell(f"may be {low} or {high}; write {low:.4f} or {high}")
    return readings[mark()]


def _refuse_rounded(cell: TableCell) -> None:
    if re.fullmatch(r"\d[.,]\d{4,5}E\+(1[1-9]|[2-9]\d)", cell.text):
        raise AmbiguousCell(ROUNDED)


def _refuse_two_spellings(cell: TableCell) -> None:
    """Refuse a cell that shows other text than it holds. 9:30 is taken for 09:30."""
    if cell.shown is None or cell.shown not in ("", cell.text.removeprefix("0")):
        raise AmbiguousCell(
            f"is shown {f'as {cell.shown}' if cell.shown else 'otherwise'}; {_RETYPE}"
        )


def _text_value(cell: TableCell, example: str) -> str:
    _refuse_rounded(cell)
    if example in ("true", "false") and cell.text in ("TRUE", "FALSE"):
        return cell.text.lower()
    if isinstance(cell.value, datetime) and _date_readings(example):
        raise AmbiguousCell(
            f"is a date, where the state has {example!r}; type it as text in that form"
        )
    if not all(re.fullmatch(r"\d\d(:\d\d)+", text) for text in (cell.text, example)):
        _refuse_two_spellings(cell)
    is_code = re.fullmatch(r"0\d+|\d{5}", example)
    if is_code and re.fullmatch(r"[1-9]\d*", cell.text) and len(cell.text) < len(example):
        raise AmbiguousCell(
            f"is shorter than {example!r}, and may have lost its zeros; write "
            f'{cell.text.zfill(len(example))} as text, or "{cell.text}" with the quotes'
        )
    return cell.text


def _date_value(cell: TableCell, example: str) -> str:
    if isinstance(cell.value, datetime):
        return _format_like(cell.value, example)
    if not re.search(r"\d", cell.text) or (_is_iso_date(cell.text) and " " not in cell.text):
        return cell.text
    moments = _date_readings(cell.text)
    if len(moments) > 1:
        choices = " or ".join(_format_like(moment, example) for moment in moments)
        raise AmbiguousCell(f"may be {choices}; write the one that you mean")
    if not moments and not _is_iso_date(cell.text):
        raise AmbiguousCell(f"stands for a date; write it like {example}, or {_AS_TEXT}")
    return _format_like(moments[0], example) if moments else cell.text


# Numbers and dates as people and spreadsheets write them


def number_readings(text: str) -> dict[str, int | float]:
    """Return the number that the text states, by each decimal mark under which it states one."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if owed := re.fullmatch(rf"({_CURRENCY}|) ?\((.*)\)", text):  # an accountant's minus
        text = f"-{owed[1]}{owed[2]}"
    if not (amount := _AMOUNT.fullmatch(text)):
        return {}
    sign, exponent = "-" if "-" in amount[1] + amount[2] else "", amount[4] or ""
    readings: dict[str, int | float] = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(amount[3]):
            whole, fraction = sign + re.sub(r"\D", "", digits[1]), digits[2] or ""
            is_whole = not (fraction or exponent)
            readings[mark] = int(whole) if is_whole else float(f"{whole}.{fraction}{exponent}")
    return readings


def _date_readings(text: str) -> list[datetime]:
    """Return every date that the text may state: 01/02/2026 states two."""
    clock = {}
    if found := _CLOCK.search(text):
        hour = int(found[1]) % 12 + 12 * (found[4] in "pP") if found[4] else int(found[1])
        clock = {"hour": hour, "minute": int(found[2]), "second": int(found[3] or 0)}
        text = text[: found.start()]
    text = re.sub(r"^[A-Za-z]+day,? |(?<=\d)(?:st|nd|rd|th)\b|,", "", text)
    if not re.search(r"\d\d", text):
        return []
    days = set()
    for layout in _layouts_with(re.sub("[A-Za-z0-9]+", "", text[:40])):
        with suppress(ValueError):
            days.add(datetime.strptime(text, layout).replace(**clock))  # type: ignore[arg-type]
    return sorted(days)


@lru_cache(maxsize=256)
def _layouts_with(separators: str) -> list[str]:
    return [layout for layout in _DATE_LAYOUTS if re.sub("%.", "", layout) == separators]


def date_formats_differ(first: str, second: str) -> bool:
    """Return whether both are dates, and only one is in ISO 8601."""
    if _is_iso_date(first) == _is_iso_date(second):
        return False
    return bool(_date_readings(second if _is_iso_date(first) else first))


@lru_cache(maxsize=1024)
def _is_iso_date(text: str) -> bool:
    return _ISO.fullmatch(text) is not None


def _format_like(moment: datetime, example: str) -> str:
    """Return the date in the layout of an ISO 8601 example, and in its time zone."""
    layout = _ISO.fullmatch(example)
    assert layout
    separator, seconds, fraction, zone = layout.groups("")
    if not separator:
        return moment.isoformat(timespec="seconds").removesuffix("T00:00:00")
    text = moment.isoformat(separator, "seconds" if seconds or moment.second else "minutes")
    return text + fraction + zone
