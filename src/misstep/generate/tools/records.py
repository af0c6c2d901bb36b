"""The records that a world holds, found in its state and its tools' results, in any shape."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath

from misstep.core.errors import Location
from misstep.core.values import Json, JsonObject, Scalar, leaves, to_plain
from misstep.generate.tools.names import (
    ID_LIKE_WORDS,
    ID_WORDS,
    STATUS_WORDS,
    TYPE_WORDS,
    is_kind_in,
    last_term,
    record_kind,
    terms,
)
from misstep.text.words import is_plural
from misstep.worlds.mcp.sandbox import FILES_ENTRY

FILE, FOLDER = "file", "folder"  # the kinds of a sandbox's records

MAX_INDEXED_ROWS = 5000  # of one table
MAX_NEIGHBOURS = 200

# Keys that hold the real thing, and say nothing about it.
ENVELOPE_KEYS = ("body", "content", "data", "entry", "item", "payload", "record", "result", "value")

_FILE_NAME = re.compile(
    r"(?<![\w@/.:-])(?:[ab]/)?((?:[\w-]+/)*[\w-]{2,}\.[a-z]{1,4})(?![\w@/(-]|\.\w)"
)
_FIELD_LINE = re.compile(r"([A-Za-z][\w ]{0,24}): +(.*\S)\s*")

FieldValues = dict[Location, Json]


@dataclass(eq=False)
class DataRecord:
    """One thing with an id, such as an order, linked to the records around it."""

    kind: str  # in lower case and in the singular, such as "payment method"
    id: Scalar
    id_field: str = ""
    row: JsonObject = field(default_factory=dict, repr=False)
    parent: "DataRecord | None" = field(default=None, repr=False)  # the one whose row it lies in
    children: list["DataRecord"] = field(default_factory=list, repr=False)
    links: list["DataRecord"] = field(default_factory=list, repr=False)  # those whose id it holds
    backlinks: list["DataRecord"] = field(default_factory=list, repr=False)
    is_path: bool = False  # a sandbox's file or folder, whose id is its path
    text: str = field(default="", repr=False)  # what such a file holds

    @property
    def noun(self) -> str:
        return self.kind.rpartition(" ")[2]

    @property
    def fields(self) -> FieldValues:
        return own_fields(self.row)

    @property
    def owners(self) -> list["DataRecord"]:
        """The records that it lies in or points at. Those in a list of ids are not its owners."""
        held = {str(value) for value in self.row.values() if isinstance(value, str | int)}
        pointed_at = [link for link in self.links if str(link.id) in held]
        return [self.parent, *pointed_at] if self.parent else pointed_at

    @property
    def is_person(self) -> bool:
        """Whether it could be the one who is asking."""
        return is_kind_in("people", self.kind)

    @property
    def lineage(self) -> list["DataRecord"]:
        """The record, its owners, and theirs."""
        owners = self.owners
        return [self, *owners, *(further for owner in owners for further in owner.owners)]

    @property
    def types(self) -> list[Json]:
        """The values of its fields that say what sort of thing it is."""
        return [value for name, value in self.row.items() if last_term(name) in TYPE_WORDS]

    def items_of(self, name: str) -> list[Json]:
        """Return the list with this name, however it is spelt."""
        named = (v for key, v in self.row.items() if terms(key) == terms(name))
        return next((value for value in named if isinstance(value, list)), [])

    def value_of(self, name: str) -> Json:
        """Return the field with this name, however it is spelt."""
        named = (v for path, v in self.fields.items() if terms(str(path[-1])) == terms(name))
        return next(named, None)


class RecordIndex:
    """All the known records, by kind and by id."""

    def __init__(self, state: Mapping[str, Json]) -> None:
        self.by_kind: dict[str, list[DataRecord]] = {}
        self.unnamed: list[DataRecord] = []  # rows with no id, such as those that link two records
        self._by_id: dict[str, list[DataRecord]] = defaultdict(list)
        self.has_files = _is_file_listing(state.get(FILES_ENTRY))
        for name, table in state.items():
            if self.has_files and name == FILES_ENTRY:
                self._add_files(table)
            else:
                self._add_entry(name, table)
        for records in (*self.by_kind.values(), self.unnamed):
            for record in records:
                self._link(record)

    def _add_entry(self, name: str, table: Json) -> None:
        if isinstance(table, list):
            self._add_table(record_kind(name), to_plain(table[:MAX_INDEXED_ROWS]))
        elif isinstance(table, Mapping):
            rows = to_plain(dict(islice(table.items(), MAX_INDEXED_ROWS)))
            if rows and all(_is_named_table(key, inner) for key, inner in rows.items()):
                for key, inner in rows.items():
                    self._add_entry(key, inner)
            else:
                self._add_table(record_kind(name), rows)

    def _add_files(self, texts: Mapping[str, str]) -> None:
        folders = {".": self.add(DataRecord(FOLDER, ".", is_path=True))}
        self.by_kind.setdefault(FILE, [])
        for key, text in islice(texts.items(), MAX_INDEXED_ROWS):
            path, kind = PurePosixPath(key), FOLDER if key.endswith("/") else FILE
            if (parent := folders.get(str(path.parent))) and not path.name.startswith("."):
                record = DataRecord(kind, str(path), "", {"name": path.name}, parent, is_path=True)
                record.text = "" if re.match(r"(sha256|link):\S*$", text) else text
                folders[str(path)] = self.add(record)

    @property
    def examples(self) -> list[DataRecord]:
        """One record of each kind."""
        return [records[0] for records in self.by_kind.values() if records]

    def of_kind(self, kind: str) -> list[DataRecord]:
        return self.by_kind.get(kind, [])

    def with_id(self, key: Json) -> list[DataRecord]:
        """Return the records with this id. 7 and "7" are one, since a table's keys are text."""
        return self._by_id.get(str(key), []) if type(key) in (str, int) else []

    def kind_for(self, phrase: str) -> str:
        """Return the known kind that a phrase such as "pending order" ends in, else the phrase."""
        known = [kind for kind in self.by_kind if kind and f" {phrase}".endswith(f" {kind}")]
        return max(known, key=len, default=phrase)

    def records_with_id_at(self, path: Location, value: Json) -> list[DataRecord]:
        """Return the records whose id this is. A bare number or word needs its path to agree."""
        if not (records := self.with_id(value)):
            return []
        field_terms = {term for key in path if isinstance(key, str) for term in terms(key)}
        return [r for r in records if _is_distinctive(value) or r.noun in field_terms]

    def add(self, record: DataRecord) -> DataRecord:
        self.by_kind.setdefault(record.kind, []).append(record)
        self._by_id[str(record.id)].append(record)
        if record.parent:
            record.parent.children.append(record)
        return record

    def add_result(self, value: Json, kind: str, owner: DataRecord | None) -> None:
        """Add the things in a look-up's result that the state did not show."""
        if isinstance(value, str):
            for record in () if kind in (FILE, FOLDER) else _records_in_text(value, kind):
                is_listed_already = self.has_files and record.kind == FILE
                if not (is_listed_already or self._knows(record.kind, record.id)):
                    self.add(record)
            return
        if isinstance(value, list) and not is_table(value):
            value = [{"name": item} for item in value if isinstance(item, str) and " " not in item]
        if listed := listed_rows(value, kind):
            kind, rows = listed
        else:
            rows, owner = [unwrapped(value)], None
        added = []
        for row in rows:
            id_field = kind and isinstance(row, dict) and id_field_of(row, kind)
            if id_field and not self._knows(kind, row[id_field]):
                added.append(self._add_row(kind, row, None, owner))
        for record in filter(None, added):
            self._link(record)

    def _knows(self, kind: str, key: Scalar) -> bool:
        is_number = not isinstance(key, str) or key.isdigit()  # each kind may have one such
        return any(not is_number or record.kind == kind for record in self.with_id(key))

    def _add_table(self, kind: str, table: Json) -> None:
        self.by_kind.setdefault(kind, [])
        for key, row in _keyed_rows(table):
            if isinstance(row, dict):
                self._add_row(kind, row, key, None)
            elif key is not None:
                self.add(DataRecord(kind, key))
            elif type(row) in (str, int):
                self.add(DataRecord(kind, row))

    def _add_row(
        self, kind: str, row: JsonObject, key: str | None, parent: DataRecord | None
    ) -> DataRecord | None:
        id_field = id_field_of(row, kind, key)
        if not id_field and key is None:
            if parent is None:
                self.unnamed.append(DataRecord(kind, "", row=row))
            return None
        record = self.add(
            DataRecord(kind, row[id_field] if id_field else str(key), id_field, row, parent)
        )
        for name, value in row.items():
            if is_table(value):
                for child_key, child in _keyed_rows(value):
                    self._add_row(record_kind(name), child, child_key, record)
        return record

    def _link(self, record: DataRecord) -> None:
        """Join the record to each other one whose id is in its own fields."""
        child_ids = {child.id for child in record.children}
        child_kinds = {child.kind for child in record.children}
        for path, value in leaves(record.row):
            is_in_child = len(path) > 1 and record_kind(str(path[0])) in child_kinds
            if is_in_child or value in child_ids or path == (record.id_field,):
                continue
            found = self.records_with_id_at(path, value)
            if record.id == "" and isinstance(value, str):  # such a row is there to link others
                found = self.with_id(value)
            other = next(iter(found), None)
            if other and other is not record and other not in record.links:
                record.links.append(other)
                if record.id != "":
                    other.backlinks.append(record)


def _is_file_listing(entry: Json) -> bool:
    return isinstance(entry, Mapping) and all(isinstance(text, str) for text in entry.values())


def _is_named_table(key: str, value: Json) -> bool:
    """Return whether this is one of several tables in an object, as in `{"nodes": […]}`."""
    return isinstance(value, list) and (is_table(value) or not value) and is_plural(key)


def statuses_of(records: Iterable[DataRecord]) -> set[str]:
    """Return the values of the records' status fields, in lower case."""
    return {str(r.row[key]).lower() for r in records for key in STATUS_WORDS if key in r.row}


def neighbours_by_distance(
    records: Iterable[DataRecord], depth: int = 4
) -> Iterator[list[DataRecord]]:
    """Yield the records that are one link from these, then two links, and so on."""
    layer = list(records)
    seen = set(layer)
    for step in range(depth):
        near: list[DataRecord] = []
        for record in layer:
            near += [*record.children, *record.links, *filter(None, [record.parent])]
            if step == 0:  # further out, backlinks would lead to other people's things
                near += record.backlinks[:20]
        layer = [other for other in dict.fromkeys(near) if other not in seen][:MAX_NEIGHBOURS]
        seen.update(layer)
        yield layer


def _is_distinctive(key: Json) -> bool:
    """Return whether nothing but an id would look like this."""
    return isinstance(key, str) and not key.isalpha() and not (key.isdigit() and len(key) < 6)


def _records_in_text(text: str, kind: str) -> Iterator[DataRecord]:
    """Yield the records in a list of names, in rows that open with an id, and in files' names."""
    if kind and ("\n" in text.strip() or text.startswith("* ")):
        yield from (DataRecord(kind, line) for line in single_word_lines(text))
    for row in text_rows(text):
        id_field, key = next(iter(row.items()))
        if len(row) > 1 and " " not in key and any(map(str.isdigit, key)):
            own_kind = " ".join(term for term in terms(id_field) if term not in ID_LIKE_WORDS)
            yield DataRecord(own_kind or kind, key, id_field, row)
    yield from (DataRecord(FILE, name) for name in _FILE_NAME.findall(text))


def own_fields(row: JsonObject, path: Location = ()) -> FieldValues:
    """Return a row's scalars, with those of plain objects in it but not of other rows."""
    found: FieldValues = {}
    for key, value in row.items():
        if isinstance(value, dict) and not is_table(value):
            found |= own_fields(value, (*path, key))
        elif value is not None and not isinstance(value, dict | list):
            found[*path, key] = value
    return found


def is_table(value: Json) -> bool:
    """Return whether the value is a list of objects, or objects under their ids."""
    if isinstance(value, dict):
        return bool(value) and all(_is_keyed_by(key, row) for key, row in value.items())
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def _is_keyed_by(key: str, row: Json) -> bool:
    return isinstance(row, dict) and (key in row.values() or any(map(str.isdigit, key)))


def _keyed_rows(table: Json) -> list[tuple[str | None, Json]]:
    """Return each row with its key. Those of a list have none."""
    return list(table.items()) if isinstance(table, dict) else [(None, row) for row in table]


def table_rows(table: Json) -> list[JsonObject]:
    return [row for _, row in _keyed_rows(table)]


def id_field_of(row: JsonObject, kind: str, key: str | None = None) -> str:
    """Return the field that identifies the row; empty if only its key does, or nothing."""
    usable = {name: v for name, v in row.items() if type(v) in (str, int) and v != ""}
    if key is not None:
        return next((name for name, value in usable.items() if str(value) == key), "")
    by_terms = {terms(name): name for name in usable}
    return next((by_terms[name] for name in _id_names(last_term(kind)) if name in by_terms), "")


def _id_names(noun: str) -> Iterator[tuple[str, ...]]:
    """Yield what the id of such a thing may be called, the likeliest first."""
    yield noun, "id"
    yield from ((word,) for word in ID_WORDS)
    for word in ID_LIKE_WORDS:
        yield from ((noun, word), (word,))
    yield from ((noun,), ("name",))


def listed_rows(value: Json, kind: str = "record") -> tuple[str, list[JsonObject]] | None:
    """Return the kind and the rows of a result that is a list, bare or in an envelope."""
    if is_table(value):
        return kind, table_rows(value)
    if isinstance(value, dict) and not id_field_of(value, kind or "record"):
        for key, inner in value.items():
            if is_table(inner):
                own_kind = kind if last_term(key) in ENVELOPE_KEYS else record_kind(key)
                return own_kind, table_rows(inner)
    return None


def unwrapped(value: Json) -> Json:
    """Return the value without its envelope: `{"order": {…}}` gives the order."""
    if isinstance(value, dict) and len(value) == 1:
        (inner,) = value.values()
        if isinstance(inner, dict | list):
            return unwrapped(inner)
    return value


def is_empty(value: Json) -> bool:
    """Return whether a result holds nothing, or only a heading such as "Changes:"."""
    if isinstance(value, str):
        return re.fullmatch(r"(.*:)?", value.strip()) is not None
    parts = value.values() if isinstance(value, dict) else [value]
    return all(unwrapped(part) in (None, [], {}) for part in parts)


def single_word_lines(text: str) -> list[str]:
    """Return the items of a text that is a list of single words, less their bullets."""
    lines = [line for line in text.splitlines() if line.strip() and not line.endswith(":")]
    items = [line.strip(" *-•\t") for line in lines]
    return items if all(re.fullmatch(r"\S+", item) for item in items) else []


def text_rows(text: str) -> list[JsonObject]:
    """Return the rows in lines of `Field: value`. A field that comes again starts the next row."""
    rows: list[JsonObject] = []
    for line in filter(None, map(_FIELD_LINE.fullmatch, text.splitlines())):
        if not rows or line[1] in rows[-1]:
            rows.append({})
        rows[-1][line[1]] = line[2].strip("'\"").removesuffix("\\n")
    return rows


def is_mock_value(value: Json) -> bool:
    """Return whether the value is a mock's stand-in, such as `plan-37`."""
    return isinstance(value, str) and re.fullmatch(r"[A-Za-z_:/.]+-\d\d?", value) is not None
