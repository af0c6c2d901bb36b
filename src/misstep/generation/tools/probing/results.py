"""Finding the rows in a tool's result or a world's state, whatever their shape."""

import re
from collections.abc import Iterator

from misstep.core.errors import Location
from misstep.core.values import Json, JsonObject
from misstep.generation.tools.names import ID_LIKE, IDS, kind_named, last_term, terms

# Keys that hold the real thing, and say nothing about it.
ENVELOPES = ("body", "content", "data", "entry", "item", "payload", "record", "result", "value")

_FILE = re.compile(r"(?<![\w@/.:-])(?:[ab]/)?((?:[\w-]+/)*[\w-]{2,}\.[a-z]{1,4})(?![\w@/(-]|\.\w)")
_FIELD_LINE = re.compile(r"([A-Za-z][\w ]{0,24}): +(.*\S)\s*")

Fields = dict[Location, Json]


def own_fields(row: JsonObject, path: Location = ()) -> Fields:
    """A row's scalars, with those of plain objects in it but not of other rows."""
    found: Fields = {}
    for key, value in row.items():
        if isinstance(value, dict) and not is_table(value):
            found |= own_fields(value, (*path, key))
        elif value is not None and not isinstance(value, dict | list):
            found[*path, key] = value
    return found


def is_table(value: Json) -> bool:
    """Whether it is a list of objects, or objects under their ids."""
    if isinstance(value, dict):
        return bool(value) and all(_is_keyed_by(key, row) for key, row in value.items())
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _is_keyed_by(key: str, row: Json) -> bool:
    return isinstance(row, dict) and (key in row.values() or any(map(str.isdigit, key)))


def keyed_rows(table: Json) -> list[tuple[str | None, Json]]:
    """Each row with its key. Those of a list have none."""
    return list(table.items()) if isinstance(table, dict) else [(None, row) for row in table]


def rows_of(table: Json) -> list[JsonObject]:
    return [row for _, row in keyed_rows(table)]


def id_field_of(row: JsonObject, kind: str, key: str | None = None) -> str:
    """The field that names the row; empty if only its key does, or nothing."""
    usable = {name: v for name, v in row.items() if type(v) in (str, int) and v != ""}
    if key is not None:
        return next((name for name, value in usable.items() if str(value) == key), "")
    by_terms = {terms(name): name for name in usable}
    return next((by_terms[name] for name in _id_names(last_term(kind)) if name in by_terms), "")


def _id_names(noun: str) -> Iterator[tuple[str, ...]]:
    """What the id of such a thing may be called, the likeliest first."""
    yield noun, "id"
    yield from ((word,) for word in IDS)
    for word in ID_LIKE:
        yield from ((noun, word), (word,))
    yield from ((noun,), ("name",))


def listed_rows(value: Json, kind: str = "record") -> tuple[str, list[JsonObject]] | None:
    """The kind and the rows of a result that is a list, bare or in an envelope."""
    if is_table(value):
        return kind, rows_of(value)
    if isinstance(value, dict) and not id_field_of(value, kind or "record"):
        for key, inner in value.items():
            if is_table(inner):
                return kind if last_term(key) in ENVELOPES else kind_named(key), rows_of(inner)
    return None


def unwrapped(value: Json) -> Json:
    """`{"order": {…}}` is the order."""
    if isinstance(value, dict) and len(value) == 1:
        (inner,) = value.values()
        if isinstance(inner, dict | list):
            return unwrapped(inner)
    return value


def is_empty(value: Json) -> bool:
    """Whether a result holds nothing, or only a heading such as "Changes:"."""
    if isinstance(value, str):
        return re.fullmatch(r"(.*:)?", value.strip()) is not None
    return unwrapped(value) in (None, [], {})


def bare_lines(text: str) -> list[str]:
    """The items of a text that is a list of single words, less their bullets."""
    lines = [line for line in text.splitlines() if line.strip() and not line.endswith(":")]
    items = [line.strip(" *-•\t") for line in lines]
    return items if all(re.fullmatch(r"\S+", item) for item in items) else []


def text_rows(text: str) -> list[JsonObject]:
    """Lines of `Field: value`. A field that comes again starts the next row."""
    rows: list[JsonObject] = []
    for line in filter(None, map(_FIELD_LINE.fullmatch, text.splitlines())):
        if not rows or line[1] in rows[-1]:
            rows.append({})
        rows[-1][line[1]] = line[2].strip("'\"").removesuffix("\\n")
    return rows


def files_named(text: str) -> list[str]:
    return _FILE.findall(text)


def is_filler(value: Json) -> bool:
    """Whether it is a mock's stand-in, such as `plan-37`."""
    return isinstance(value, str) and re.fullmatch(r"[A-Za-z_:/.]+-\d\d?", value) is not None
