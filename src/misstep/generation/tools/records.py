"""The things in a world, as its state and its tools' results show them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from misstep.core.errors import Location
from misstep.core.leaves import Scalar, leaves
from misstep.core.values import Json, JsonObject, plain
from misstep.generation.tools.lexicon import ID_WORDS, is_one_of, read_name, terms

MOST_ROWS = 5000  # of one table
WRAPPERS = ("data", "item", "result", "value", "record", "entry", "content")

_FILE = re.compile(r"(?<![\w@/.:-])(?:[ab]/)?((?:[\w-]+/)*[\w-]{2,}\.[a-z]{1,4})(?![\w@/(-]|\.\w)")
_LINE = re.compile(r"([A-Za-z][\w ]{0,24}): +(.*\S)\s*")


@dataclass(eq=False)
class Record:
    kind: str
    id: Scalar
    id_field: str = ""
    row: JsonObject = field(default_factory=dict, repr=False)
    parent: "Record | None" = field(default=None, repr=False)
    children: list["Record"] = field(default_factory=list, repr=False)
    links: list["Record"] = field(default_factory=list, repr=False)  # those whose id it holds
    backlinks: list["Record"] = field(default_factory=list, repr=False)

    @property
    def fields(self) -> dict[Location, Json]:
        return own_fields(self.row)

    @property
    def owners(self) -> list["Record"]:
        """What it lies in or points at. A list of ids is of things that it has, not owners."""
        held = {value for value in self.row.values() if isinstance(value, str | int)}
        return [*filter(None, [self.parent]), *(link for link in self.links if link.id in held)]

    @property
    def is_person(self) -> bool:
        return is_one_of("people", self.kind)

    def value_of(self, name: str) -> Json:
        """The field with this name, however it is spelt."""
        named = (
            value for path, value in self.fields.items() if terms(str(path[-1])) == terms(name)
        )
        return next(named, None)


def own_fields(row: JsonObject, path: Location = ()) -> dict[Location, Json]:
    """A row's scalars, with those of plain objects in it but not of other rows."""
    found: dict[Location, Json] = {}
    for key, value in row.items():
        if isinstance(value, dict) and not is_table(value):
            found |= own_fields(value, (*path, key))
        elif value is not None and not isinstance(value, dict | list):
            found[*path, key] = value
    return found


def is_table(value: Json) -> bool:
    """Whether it is a list of objects, or objects under their ids."""
    if isinstance(value, dict):
        keyed = all(
            isinstance(row, dict) and (key in row.values() or re.search(r"\d", key))
            for key, row in value.items()
        )
        return bool(value) and keyed
    return isinstance(value, list) and bool(value) and all(isinstance(row, dict) for row in value)


def kind_named(name: str) -> str:
    parts = terms(name)
    return " ".join(read_name(parts).nouns if read_name(parts[:1]).family == "read" else parts)


def id_field_of(row: JsonObject, kind: str, key: str | None = None) -> str:
    """The field that names the row; empty if only its key does, or nothing."""
    usable = {name: v for name, v in row.items() if type(v) in (str, int) and v != ""}
    if key is not None:
        return next((name for name, value in usable.items() if str(value) == key), "")
    noun = terms(kind)[-1]
    wanted = [(noun, "id"), *((word,) for word in ID_WORDS[:3])]
    wanted += [parts for word in ID_WORDS[1:] for parts in ((noun, word), (word,))] + [
        (noun,),
        ("name",),
    ]
    by_terms = {terms(name): name for name in usable}
    return next((by_terms[parts] for parts in wanted if parts in by_terms), "")


class Atlas:
    def __init__(self, state: Mapping[str, Json]) -> None:
        self.kinds: dict[str, list[Record]] = {}
        self.by_id: dict[Scalar, list[Record]] = defaultdict(list)
        for name, entry in state.items():
            if isinstance(entry, Mapping):
                self._add_entry(kind_named(name), plain(dict(islice(entry.items(), MOST_ROWS))))
            elif isinstance(entry, list):
                self._add_entry(kind_named(name), plain(entry[:MOST_ROWS]))
        self._link([record for records in self.kinds.values() for record in records])

    def _add_entry(self, kind: str, entry: Json) -> None:
        self.kinds.setdefault(kind, [])
        for key, row in entry.items() if isinstance(entry, dict) else ((None, r) for r in entry):
            if isinstance(row, dict):
                self._add_row(kind, row, key, None)
            elif key is not None or type(row) in (str, int):
                self.add(Record(kind, row if key is None else key))

    def _add_row(
        self, kind: str, row: JsonObject, key: str | None, parent: Record | None
    ) -> Record | None:
        name = id_field_of(row, kind, key)
        if not name and key is None:
            return None
        record = self.add(Record(kind, row[name] if name else str(key), name, row, parent))
        for inner, value in row.items():
            if is_table(value):
                for child_key, child in _rows(value):
                    self._add_row(kind_named(inner), child, child_key, record)
        return record

    def add(self, record: Record) -> Record:
        self.kinds.setdefault(record.kind, []).append(record)
        self.by_id[record.id].append(record)
        if record.parent:
            record.parent.children.append(record)
        return record

    def _link(self, records: Iterable[Record]) -> None:
        for record in records:
            inner = {child.id for child in record.children}
            for path, value in leaves(record.row):
                is_childs = len(path) > 1 and any(
                    c.kind == kind_named(str(path[0])) for c in record.children
                )
                if value in inner or is_childs or path == (record.id_field,):
                    continue
                for other in self.named_by(path, value)[:1]:
                    if other is not record and other not in record.links:
                        record.links.append(other)
                        other.backlinks.append(record)

    def named_by(self, path: Location, value: Json) -> list[Record]:
        """The records whose id this is. A bare number or word needs its field's name to agree."""
        if type(value) not in (str, int) or value not in self.by_id:
            return []
        name = {term for key in path if isinstance(key, str) for term in terms(key)}
        is_telling = (
            isinstance(value, str)
            and not value.isalpha()
            and not (value.isdigit() and len(value) < 6)
        )
        return [r for r in self.by_id[value] if is_telling or r.kind.split()[-1] in name]

    def absorb(self, value: Json, kind: str, parent: Record | None) -> None:
        """Add the things in a result that the state did not show."""
        if isinstance(value, str):
            for record in _text_records(value, kind):
                if not self._knows(record.kind, record.id):
                    self.add(record)
            return
        if isinstance(value, list) and not is_table(value):
            value = [{"name": item} for item in value if isinstance(item, str) and " " not in item]
        added = []
        for own, row in rows_in(value, kind):
            name = id_field_of(row, own)
            if name and not self._knows(own, row[name]):
                added.append(self._add_row(own, row, None, parent if is_listed(value) else None))
        self._link(filter(None, added))

    def _knows(self, kind: str, key: Scalar) -> bool:
        is_telling = isinstance(key, str) and not key.isdigit()
        return any(is_telling or record.kind == kind for record in self.by_id.get(key, ()))


def _rows(table: Json) -> Iterable[tuple[str | None, JsonObject]]:
    return table.items() if isinstance(table, dict) else [(None, row) for row in table]


def listed_rows(value: Json, kind: str) -> tuple[str, list[JsonObject]] | None:
    """The rows of a result that is a list, bare or in an envelope, and their kind."""
    if is_table(value):
        return kind, [row for _, row in _rows(value)]
    if isinstance(value, dict) and not id_field_of(value, kind or "record"):
        for key, inner in value.items():
            if is_table(inner):
                own = kind if terms(key)[-1] in WRAPPERS else kind_named(key)
                return own, [row for _, row in _rows(inner)]
    return None


def is_listed(value: Json) -> bool:
    return listed_rows(value, "") is not None


def unwrapped(value: Json) -> Json:
    while (
        isinstance(value, dict)
        and len(value) == 1
        and isinstance(inner := next(iter(value.values())), dict | list)
    ):
        value = inner
    return value


def rows_in(value: Json, kind: str) -> Iterator[tuple[str, JsonObject]]:
    if listed := listed_rows(value, kind):
        yield from ((listed[0], row) for row in listed[1] if listed[0])
    elif isinstance(row := unwrapped(value), dict) and kind:
        yield kind, row


def bare_lines(text: str) -> list[str]:
    """The items of a text that is a list of single words, less their bullets."""
    lines = [
        line.strip(" *-•\t")
        for line in text.splitlines()
        if line.strip() and not line.endswith(":")
    ]
    return lines if all(re.fullmatch(r"\S+", line) for line in lines) else []


def _text_records(text: str, kind: str) -> Iterator[Record]:
    """Text may be a list of names, or blocks of `Field: value` lines, and may name files."""
    if (kind and "\n" in text.strip()) or text.startswith("* "):
        yield from (Record(kind, line) for line in bare_lines(text) if kind)
    rows: list[JsonObject] = []
    for match in filter(None, map(_LINE.fullmatch, text.splitlines())):
        if not rows or match[1] in rows[-1]:
            rows.append({})
        rows[-1][match[1]] = match[2].strip("'\"").removesuffix("\\n")
    for row in rows:
        name, value = next(iter(row.items()))
        if len(row) > 1 and " " not in value and re.search(r"\d", value):
            own = " ".join(term for term in terms(name) if term not in ID_WORDS) or kind
            yield Record(own, value, name, row)
    yield from (Record("file", name) for name in _FILE.findall(text))


def around(records: Iterable[Record], depth: int = 4) -> Iterator[list[Record]]:
    """The records near these, ring by ring."""
    ring = list(records)
    seen = set(ring)
    for step in range(depth):
        near = [
            other
            for record in ring
            for other in (
                *record.children,
                *record.links,
                record.parent,
                *(record.backlinks[:20] if not step else ()),
            )
            if other is not None
        ]
        ring = [other for other in dict.fromkeys(near) if other not in seen][:200]
        seen.update(ring)
        yield ring
