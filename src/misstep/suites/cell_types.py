"""Reading a spreadsheet's cell as the type of the value that it is compared with or given to.

A type is shown by an example: a value from the state, or one that stands for a tool's schema.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from misstep.core.frozen import Snapshot
from misstep.core.paths import walk
from misstep.core.values import Json, type_name
from misstep.core.world import Tools
from misstep.files.tables import ROUNDED, Cell
from misstep.suites.spellings import (
    Unclear,
    date_readings,
    is_iso_date,
    number_readings,
    written_like,
)

MAX_ROWS_CONSULTED = 1000

# Gives the file's decimal mark, or "" where nothing shows it.
DecimalMark = Callable[[], str]

_EXAMPLES = {"string": "", "integer": 0, "number": 0, "boolean": True, "array": [], "object": {}}
_DATE_EXAMPLES = {"date": "2026-01-05", "date-time": "2026-01-05T09:00:00Z"}
_TRUTHS = {
    **dict.fromkeys(("true", "yes", "y", "1", "wahr", "vrai", "verdadero", "vero", "是"), True),
    **dict.fromkeys(("false", "no", "n", "0", "falsch", "faux", "falso", "否"), False),
}
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,400})|(-?\d{1,300}\.\d+)", re.ASCII)
_WORDS = {"true": True, "false": False, "null": None}
_AS_TEXT = "put it in double quotes within the cell if it is text"
_RETYPE = "format the cell as text and retype it"


class Examples(NamedTuple):
    """Where a suite shows the types of values. None stands for a type that nothing shows."""

    state: Snapshot = {}
    tools: Tools = {}

    def at_path(self, path: str) -> Json:
        """The value there; or that field of other rows; or a tool's argument of that name."""
        taken, value, left = walk(self.state, path)
        if value is not None and not left:
            return value
        keys = [*taken, *left]
        for place in reversed(range(1, len(keys))):
            if found := list(islice(_in_any_row(self.state, keys, place), MAX_ROWS_CONSULTED)):
                return _agreed(found)
        return _agreed([self.of_argument(tool, str(keys[-1])) for tool in self.tools])

    def of_argument(self, tool: str, name: str) -> Json:
        known = self.tools[tool].parameters.get("properties", {}) if tool in self.tools else {}
        return _of_schema(known.get(name))


def _in_any_row(holder: Any, keys: list[str | int], place: int) -> Iterator[Json]:
    """The values at a path whose key at `place` is any key."""
    _, rows, left = walk(holder, ".".join(map(str, keys[:place])))
    rest = ".".join(map(str, keys[place + 1 :]))
    # With nothing after it, the key is a field, unless it is a table's or a list's.
    if left or not isinstance(rows, Mapping | list):
        return
    if not rest and not isinstance(rows, list) and not re.search(r"\d", str(keys[place])):
        return
    for row in islice(rows.values() if isinstance(rows, Mapping) else rows, MAX_ROWS_CONSULTED):
        _, value, left = walk(row, rest) if rest else ((), row, [])
        if value is not None and not left:
            yield value


def _of_schema(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return None
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _agreed([_of_schema(option) for option in options])
    if "type" not in schema:
        return _agreed(schema.get("enum", []))
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    dated = _DATE_EXAMPLES.get(str(schema.get("format")))
    return dated or _agreed([_EXAMPLES.get(kind) for kind in kinds])


def _agreed(values: list[Json]) -> Json:
    """One of the values, if all but null are of one type."""
    values = [value for value in values if value is not None]
    return values[0] if len(set(map(type_name, values))) == 1 else None


def typed(cell: Cell, example: Json, mark: DecimalMark) -> Json:
    """The cell as a scalar of the example's type. Raises `Unclear` if it has no one reading."""
    if cell.text.lower() == "null":
        return None
    quoted = re.fullmatch(r'(=?)"([^"]*)"', cell.text)
    if quoted and (quoted[1] or not isinstance(example, str) or re.match(r"\d|$", quoted[2])):
        return quoted[2]
    if cell.hides:
        raise Unclear(
            f"may be other than the sheet shows{f' ({cell.shown})' if cell.shown else ''}; "
            "type the value that you mean, in a plain format that shows all of it"
        )
    match example:
        case None:
            return _untyped(cell)
        case bool():
            if cell.text.lower() not in _TRUTHS:
                raise Unclear(f"stands for true or false; write one of those, or {_AS_TEXT}")
            return _TRUTHS[cell.text.lower()]
        case int() | float():
            return _number(cell, example, mark)
        case str():
            return _date(cell, example) if is_iso_date(example) else _text(cell, example)
    shape = "list; write it as [a, b]" if isinstance(example, list) else "mapping; write {a: b}"
    raise Unclear(f"stands for a {shape}")


def as_shown(cell: Cell) -> Cell:
    """The cell as a reader of the sheet sees it."""
    if cell.shown is None:
        raise Unclear(f"may be shown otherwise by its format; {_RETYPE}")
    _refuse_rounded(cell)
    return Cell(cell.shown) if cell.shown else cell


def plain(cell: Cell) -> Json:
    """A number, true, false or null if it is written as in JSON, and otherwise the text."""
    if number := _PLAIN_NUMBER.fullmatch(cell.text):
        return float(cell.text) if number[1] else int(cell.text)
    return _WORDS.get(cell.text.lower(), cell.text)


def spoken(cell: Cell, mark: DecimalMark) -> Json:
    """What an agent should say. It stays text, but for figures that would not be found as such."""
    is_number, cell = isinstance(cell.value, int | float), as_shown(cell)
    if is_number and not re.match(r"0\d", cell.text) and "." in number_readings(cell.text):
        return number_readings(cell.text)["."]  # its currency and commas need not be said
    if re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", cell.text):
        if mark() == ".":
            raise Unclear("may be one number or two; use a decimal point, or write a list: [a, b]")
    elif not re.fullmatch(r"-?\d([.,]\d+)?E[-+]\d\d", cell.text):
        return plain(cell)
    return _number(cell, 0, mark)


def _untyped(cell: Cell) -> Json:
    value = plain(cell)
    if not (isinstance(value, int | float) and number_readings(cell.shown or cell.text)):
        _refuse_two_spellings(cell)
    if not isinstance(value, str) or cell.text.isdigit() or is_iso_date(cell.text):
        return value
    unknown = "and neither the state nor a tool shows which"
    if number_readings(cell.text.removesuffix("%")) and not cell.text.startswith("+"):
        raise Unclear(f"may be a number or text, {unknown}; write it as in 1100.5, or {_AS_TEXT}")
    if date_readings(cell.text):
        raise Unclear(f"may be a date or text, {unknown}; write it as 2026-01-05, or {_AS_TEXT}")
    return value


def _number(cell: Cell, example: float, mark: DecimalMark) -> int | float:
    if cell.text.endswith("%"):
        if not 0 < abs(example) < 1:
            raise Unclear("may be a fraction or a count of percent; write the number, with no %")
        return round(_number(Cell(cell.text[:-1].rstrip()), 0, mark) / 100, 15)
    if isinstance(cell.value, int | float):
        return cell.value
    _refuse_rounded(cell)
    readings = number_readings(cell.text)
    if not readings:
        raise Unclear(f"stands for a number; write it as in 1100.5, or {_AS_TEXT}")
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if not mark():
        low, high = sorted(readings.values())
        raise Unclear(f"may be {low} or {high}; write {low:.4f} or {high}")
    return readings[mark()]


def _refuse_rounded(cell: Cell) -> None:
    if re.fullmatch(r"\d[.,]\d{4,5}E\+(1[1-9]|[2-9]\d)", cell.text):
        raise Unclear(ROUNDED)


def _refuse_two_spellings(cell: Cell) -> None:
    """As text, a formatted cell may mean what it holds or what it shows. 9:30 is 09:30."""
    if cell.shown is None or cell.shown not in ("", cell.text.removeprefix("0")):
        raise Unclear(f"is shown {f'as {cell.shown}' if cell.shown else 'otherwise'}; {_RETYPE}")


def _text(cell: Cell, example: str) -> str:
    _refuse_rounded(cell)
    if example in ("true", "false") and cell.text in ("TRUE", "FALSE"):
        return cell.text.lower()
    if isinstance(cell.value, datetime) and date_readings(example):
        raise Unclear(f"is a date, where the state has {example!r}; type it as text in that form")
    if not all(re.fullmatch(r"\d\d(:\d\d)+", text) for text in (cell.text, example)):
        _refuse_two_spellings(cell)
    is_code = re.fullmatch(r"0\d+|\d{5}", example)
    if is_code and re.fullmatch(r"[1-9]\d*", cell.text) and len(cell.text) < len(example):
        raise Unclear(
            f"is shorter than {example!r}, and may have lost its zeros; write "
            f'{cell.text.zfill(len(example))} as text, or "{cell.text}" with the quotes'
        )
    return cell.text


def _date(cell: Cell, example: str) -> str:
    if isinstance(cell.value, datetime):
        return written_like(cell.value, example)
    if not re.search(r"\d", cell.text) or (is_iso_date(cell.text) and " " not in cell.text):
        return cell.text
    moments = date_readings(cell.text)
    if len(moments) > 1:
        choices = " or ".join(written_like(moment, example) for moment in moments)
        raise Unclear(f"may be {choices}; write the one that you mean")
    if not moments and not is_iso_date(cell.text):
        raise Unclear(f"stands for a date; write it like {example}, or {_AS_TEXT}")
    return written_like(moments[0], example) if moments else cell.text
