"""The things in a world, as its state and its tools' results show them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from misstep.core.errors import Location
from misstep.core.leaves import Scalar, leaves
from misstep.core.values import Json, JsonObject, plain
from misstep.generation.tools.names import ID_LIKE, STATUSES, is_among, kind_named, terms
from misstep.generation.tools.probing.results import (
    Fields,
    bare_lines,
    files_named,
    id_field_of,
    is_table,
    keyed_rows,
    listed_rows,
    own_fields,
    text_rows,
    unwrapped,
)

MOST_ROWS = 5000  # of one table
_WIDEST_RING = 200


@dataclass(eq=False)
class Record:
    kind: str  # in lower case and in the singular, such as "payment method"
    id: Scalar
    id_field: str = ""
    row: JsonObject = field(default_factory=dict, repr=False)
    parent: "Record | None" = field(default=None, repr=False)  # the one whose row it lies in
    children: list["Record"] = field(default_factory=list, repr=False)
    links: list["Record"] = field(default_factory=list, repr=False)  # those whose id it holds
    backlinks: list["Record"] = field(default_factory=list, repr=False)

    @property
    def noun(self) -> str:
        return self.kind.rpartition(" ")[2]

    @property
    def fields(self) -> Fields:
        return own_fields(self.row)

    @property
    def owners(self) -> list["Record"]:
        """What it lies in or points at. A list of ids is of things that it has, not owners."""
        held = {str(value) for value in self.row.values() if isinstance(value, str | int)}
        pointed_at = [link for link in self.links if str(link.id) in held]
        return [self.parent, *pointed_at] if self.parent else pointed_at

    @property
    def is_person(self) -> bool:
        """Whether it could be the one who is asking."""
        return is_among("people", self.kind)

    def value_of(self, name: str) -> Json:
        """The field with this name, however it is spelt."""
        named = (v for path, v in self.fields.items() if terms(str(path[-1])) == terms(name))
        return next(named, None)


def statuses_of(records: Iterable[Record]) -> set[str]:
    return {str(r.row[key]).lower() for r in records for key in STATUSES if key in r.row}


def rings_around(records: Iterable[Record], depth: int = 4) -> Iterator[list[Record]]:
    """The records that are one step from these, then two steps, and so on."""
    ring = list(records)
    seen = set(ring)
    for step in range(depth):
        near: list[Record] = []
        for record in ring:
            near += [*record.children, *record.links, *filter(None, [record.parent])]
            if step == 0:  # further out, backlinks would lead to other people's things
                near += record.backlinks[:20]
        ring = [other for other in dict.fromkeys(near) if other not in seen][:_WIDEST_RING]
        seen.update(ring)
        yield ring


class RecordIndex:
    def __init__(self, state: Mapping[str, Json]) -> None:
        self.by_kind: dict[str, list[Record]] = {}
        self._by_id: dict[str, list[Record]] = defaultdict(list)
        for name, table in state.items():
            if isinstance(table, Mapping):
                self._add_table(kind_named(name), plain(dict(islice(table.items(), MOST_ROWS))))
            elif isinstance(table, list):
                self._add_table(kind_named(name), plain(table[:MOST_ROWS]))
        for records in self.by_kind.values():
            for record in records:
                self._link(record)

    @property
    def examples(self) -> list[Record]:
        """One record of each kind."""
        return [records[0] for records in self.by_kind.values() if records]

    def of_kind(self, kind: str) -> list[Record]:
        return self.by_kind.get(kind, [])

    def with_id(self, key: Json) -> list[Record]:
        """7 and "7" are one id, since a table's keys are text whatever the tools take."""
        return self._by_id.get(str(key), []) if type(key) in (str, int) else []

    def kind_for(self, phrase: str) -> str:
        """The known kind that the phrase ends in, as "pending order" does; or else the phrase."""
        known = [kind for kind in self.by_kind if kind and f" {phrase}".endswith(f" {kind}")]
        return max(known, key=len, default=phrase)

    def named_by(self, path: Location, value: Json) -> list[Record]:
        """The records whose id this is. A bare number or word needs its field's name to agree."""
        if not (records := self.with_id(value)):
            return []
        field_terms = {term for key in path if isinstance(key, str) for term in terms(key)}
        return [r for r in records if _is_distinctive(value) or r.noun in field_terms]

    def add(self, record: Record) -> Record:
        self.by_kind.setdefault(record.kind, []).append(record)
        self._by_id[str(record.id)].append(record)
        if record.parent:
            record.parent.children.append(record)
        return record

    def add_result(self, value: Json, kind: str, owner: Record | None) -> None:
        """Add the things in a look-up's result that the state did not show."""
        if isinstance(value, str):
            for record in _records_in_text(value, kind):
                if not self._knows(record.kind, record.id):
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
        for key, row in keyed_rows(table):
            if isinstance(row, dict):
                self._add_row(kind, row, key, None)
            elif key is not None:
                self.add(Record(kind, key))
            elif type(row) in (str, int):
                self.add(Record(kind, row))

    def _add_row(
        self, kind: str, row: JsonObject, key: str | None, parent: Record | None
    ) -> Record | None:
        id_field = id_field_of(row, kind, key)
        if not id_field and key is None:
            return None
        record = self.add(
            Record(kind, row[id_field] if id_field else str(key), id_field, row, parent)
        )
        for name, value in row.items():
            if is_table(value):
                for child_key, child in keyed_rows(value):
                    self._add_row(kind_named(name), child, child_key, record)
        return record

    def _link(self, record: Record) -> None:
        """Join the record to each other one whose id is in its own fields."""
        child_ids = {child.id for child in record.children}
        child_kinds = {child.kind for child in record.children}
        for path, value in leaves(record.row):
            is_in_child = len(path) > 1 and kind_named(str(path[0])) in child_kinds
            if is_in_child or value in child_ids or path == (record.id_field,):
                continue
            other = next(iter(self.named_by(path, value)), None)
            if other and other is not record and other not in record.links:
                record.links.append(other)
                other.backlinks.append(record)


def _is_distinctive(key: Json) -> bool:
    """Whether nothing but an id would look like this."""
    return isinstance(key, str) and not key.isalpha() and not (key.isdigit() and len(key) < 6)


def _records_in_text(text: str, kind: str) -> Iterator[Record]:
    """Text may be a list of names, or rows that each open with an id, and may name files."""
    if kind and ("\n" in text.strip() or text.startswith("* ")):
        yield from (Record(kind, line) for line in bare_lines(text))
    for row in text_rows(text):
        id_field, key = next(iter(row.items()))
        if len(row) > 1 and " " not in key and any(map(str.isdigit, key)):
            own_kind = " ".join(term for term in terms(id_field) if term not in ID_LIKE)
            yield Record(own_kind or kind, key, id_field, row)
    yield from (Record("file", name) for name in files_named(text))
