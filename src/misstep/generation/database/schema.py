"""What a database is about, judged from its schema and a sample of its rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from misstep.generation.database.names import noun, shown
from misstep.generation.english import plural, said, slug, words
from misstep.worlds.sql.database import Cell, Database, QueryFailed, quoted

SAMPLE = 2000  # rows

Role = Literal["key", "label", "category", "measure", "detail"]

_VIEW_STEPS = 3_000_000  # a view that takes more work than this would slow every task down
_KEY = re.compile(r"\bID$")
_NAME = re.compile(r"(name|title)$")
_NO_AMOUNT = re.compile(r"\b(year|month|code|zip|phone|number|no|extension|latitude|longitude)\b")
_BOOKKEEPING = re.compile(r"\b(last update|updated at|password|hash|token|secret|salt)\b")
_PARTICIPLE = re.compile(r"\w+ed|born|built|made|sold")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Field(Struct, frozen=True):
    table: str
    name: str
    words: str
    role: Role
    unique: bool  # as far as the sample shows

    @property
    def sql(self) -> str:
        return quoted(self.name)


class Entity(Struct, frozen=True):
    """A table or a view, as a kind of thing."""

    name: str
    noun: str
    fields: tuple[Field, ...]
    key: Field | None  # its primary key, if that is one column
    is_view: bool

    @property
    def plural(self) -> str:
        return plural(self.noun)

    @property
    def label(self) -> Field | None:
        """The column by which people would name a row."""
        return next(iter(self.having("label")), None)

    def having(self, *roles: Role) -> list[Field]:
        return [field for field in self.fields if field.role in roles]

    def field(self, name: str) -> Field | None:
        return next((field for field in self.fields if field.name.lower() == name.lower()), None)

    def called(self, field: Field, value: Cell) -> str:
        if field.role == "label" and field.words in ("name", "title"):
            return f"the {self.noun} {shown(value)}"
        return f"the {self.noun} with {field.words} {shown(value)}"


class Link(Struct, frozen=True):
    """A foreign key, declared or guessed."""

    child: Field
    parent: Field
    role: str  # what the parent is to the child: "language", "eye colour"


def sayable(value: Cell) -> bool:
    """Whether a question can quote the value, and a reader copy it."""
    if not isinstance(value, str):
        return value is not None and abs(value) < 1e15 and len(repr(value)) <= 16
    plain = value.isprintable() and value == value.strip() and not value.startswith("<BLOB")
    return plain and len(value) <= 60 and '"' not in value and re.search(r"\w", value) is not None


class Schema:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.entities: dict[str, Entity] = {}
        self.columns: dict[str, dict[str, str]] = {}  # real names, by table and by lower case
        self.tables = {name.lower(): name for name in database.relations}
        self.notes: list[str] = []
        hurried = Database(database.path, database.seconds, _VIEW_STEPS)
        for name, kind in database.relations.items():
            self.columns[name] = {}
            try:
                self._add(name, kind == "view", hurried if kind == "view" else database)
            except QueryFailed as error:
                self.notes.append(f"The {kind} {name} is left out: {error}.")
        self.links = [link for entity in self.entities.values() for link in self._links(entity)]

    def parents(self, entity: Entity) -> list[Link]:
        return [link for link in self.links if link.child.table == entity.name]

    def children(self, entity: Entity) -> list[Link]:
        return [link for link in self.links if link.parent.table == entity.name]

    def _add(self, table: str, is_view: bool, database: Database) -> None:
        everything = f"SELECT * FROM {quoted(table)}"
        self.columns[table] = {name.lower(): name for name in database.columns(everything)}
        names, rows = database.query(everything, limit=SAMPLE)
        if not rows:
            return
        primary = self._primary_key(table)
        keys = {*(primary if len(primary) == 1 else ()), *(k[0] for k in self._declared(table))}
        if is_view:  # it declares no keys, but it shows those of its tables
            keys = {f.name for e in self.entities.values() for f in e.having("key")}
        fields = [
            field
            for name, cells in zip(names, zip(*rows, strict=True), strict=True)
            if (field := _field(table, name, cells, name in keys))
        ]
        fields.sort(key=lambda field: field.words not in ("name", "title"))
        key = next((f for f in fields if [f.name] == primary), None)
        is_thing = not is_view and (key or any(field.role == "label" for field in fields))
        called = noun(table) if is_thing else f"{noun(table).removesuffix(' record')} record"
        self.entities[table] = Entity(table, called, tuple(fields), key, is_view)

    def _primary_key(self, table: str) -> list[str]:
        found = self.database.query("SELECT name FROM pragma_table_info(?) WHERE pk", [table])
        return [name for (name,) in found.rows]

    def _declared(self, table: str) -> Sequence[tuple[Cell, ...]]:
        """Each foreign key of one column: that column, the parent, and the parent's column."""
        sql = 'SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)'
        return self.database.query(f"{sql} GROUP BY id HAVING count(*) = 1", [table]).rows

    def _links(self, entity: Entity) -> Iterator[Link]:
        declared = {name.lower(): (table, to) for name, table, to in self._declared(entity.name)}
        for field in () if entity.is_view else entity.fields:
            targets = [*self._target(*declared.get(field.name.lower(), ("", None)))]
            for parent in [*targets, *self._namesakes(field)]:
                if parent != field and self._mostly_found(field, parent):
                    yield Link(field, parent, _link_role(field, self.entities[parent.table]))
                    break

    def _target(self, table: str, column: str | None) -> Iterator[Field]:
        parent = self.entities.get(self.tables.get(table.lower(), ""))
        if parent and (field := parent.field(column) if column else parent.key):
            yield field

    def _namesakes(self, field: Field) -> Iterator[Field]:
        """The keys that a column such as `author_id` would refer to."""
        name = slug(field.name)
        for parent in self.entities.values():
            stem, key = slug(noun(parent.name)), parent.key or parent.field("id")
            is_other_table = parent.name != field.table and not parent.is_view
            if key and stem and is_other_table and re.search(rf"(^|_){stem}_?(id|code|key)$", name):
                yield key

    def _mostly_found(self, child: Field, parent: Field) -> bool:
        sample = f"SELECT {child.sql} AS k FROM {quoted(child.table)} WHERE k NOT NULL LIMIT 200"
        found = f"k IN (SELECT {parent.sql} FROM {quoted(parent.table)})"
        with suppress(QueryFailed):
            ((share,),) = self.database.query(f"SELECT avg({found}) FROM ({sample})").rows
            return share is not None and bool(share >= 0.5)
        return False


def _field(table: str, name: str, cells: Sequence[Cell], is_key: bool) -> Field | None:
    """None for a column that no question should be about: BLOBs, prose, constants, secrets."""
    text = words(name)
    present = [cell for cell in cells if cell is not None and cell != ""]
    if sum(map(sayable, present)) <= 0.7 * len(present) and not _numbers(present):
        return None
    if _BOOKKEEPING.search(text) or not present:
        return None
    role = _role_of(text, present, is_key, names_table=text == noun(table))
    if role != "key" and len(set(present)) == 1 and len(cells) > 1:
        return None
    unique = len(set(present)) == len(present)
    return Field(table, name, _field_words(text, table, _are_years(present)), role, unique)


def _field_words(text: str, table: str, holds_years: bool) -> str:
    """The column's name as a noun, without its table's."""
    short = "name" if text == noun(table) else text.removeprefix(f"{noun(table)} ")
    if re.match(r"(is|has) ", short):
        return f"“{short}” flag"
    if holds_years and _PARTICIPLE.fullmatch(short):
        return f"year {short}"
    if event := re.fullmatch(r"(.+) (on|at)", short):
        return f"{'date' if event[2] == 'on' else 'time'} {event[1]}"
    return said(short)


def _are_years(cells: Sequence[Cell]) -> bool:
    return all(isinstance(cell, int) and 1800 <= cell <= 2100 for cell in cells)


def _numbers(cells: Sequence[Cell]) -> bool:
    return not any(isinstance(cell, str) for cell in cells)


def _role_of(text: str, cells: Sequence[Cell], is_key: bool, names_table: bool) -> Role:
    distinct, numeric = len(set(cells)), _numbers(cells)
    is_name = not numeric and (names_table or _NAME.search(text))
    if is_name and distinct >= 0.7 * len(cells) and not text.startswith("first"):
        return "label"
    if is_key or _KEY.search(text):
        return "key"
    if numeric and distinct > 2 and not (_NO_AMOUNT.search(text) or _are_years(cells)):
        return "measure"
    is_date = isinstance(cells[0], str) and _DATE.match(cells[0])
    return "category" if distinct <= 0.5 * len(cells) and not is_date else "detail"


def _link_role(child: Field, parent: Entity) -> str:
    role = re.sub(r" ?\b(ID|code|key)$", "", words(child.name))
    if re.search(r"\b(to|by|via|of|from)$", role):
        return f"“{role}” {parent.noun}"
    return role if role and role != noun(child.table) else parent.noun
