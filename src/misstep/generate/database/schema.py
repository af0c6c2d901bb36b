"""What a database's tables and columns mean, judged from its schema and a sample of its rows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from misstep.generate.database.amounts import (
    are_years,
    holds_amounts,
    is_named_as_amount,
    is_named_as_key,
)
from misstep.text.words import field_phrase, humanize, is_plural, plural, singular, slug
from misstep.worlds.sql.database import Cell, QueryFailed, SqliteDatabase, quoted

MAX_SAMPLE_ROWS = 2000  # rows

FieldRole = Literal["key", "label", "category", "flag", "measure", "detail"]

MAX_VIEW_STEPS = 3_000_000  # a view that takes more work than this would slow every task down
MIN_EVIDENT_VALUES = 5  # different ones, before values alone show that a column refers to a table

_NAME = re.compile(r"(name|title)$")
_BOOKKEEPING = re.compile(r"\b(last update|updated at|password|hash|token|secret|salt)\b")
_PARTICIPLE = re.compile(r"\w+ed|born|built|made|sold")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")

_UNCOUNTABLE_NOUNS = ("data", "info", "list", "staff", "history", "inventory")
_TRUTH_VALUES = ({"0", "1"}, {"t", "f"}, {"y", "n"}, {"true", "false"}, {"yes", "no"})


class EntityField(Struct, frozen=True):
    """A column that a question may be about, with its name in words."""

    table: str
    name: str
    words: str
    role: FieldRole
    unique: bool  # as far as the sample shows

    @property
    def is_plural(self) -> bool:
        """Whether its words take "are", as "units in stock" does."""
        return is_plural(re.split(r" (?:of|in|on|per) ", self.words)[0])

    @property
    def sql(self) -> str:
        return quoted(self.name)


class Entity(Struct, frozen=True):
    """A table or a view, as a kind of thing with fields."""

    name: str
    noun: str
    fields: tuple[EntityField, ...]
    key: EntityField | None  # its primary key, if that is one column
    is_view: bool

    @property
    def plural(self) -> str:
        return plural(self.noun)

    @property
    def label(self) -> EntityField | None:
        """The column by which people would name a row."""
        return next(iter(self.with_role("label")), None)

    def with_role(self, *roles: FieldRole) -> list[EntityField]:
        return [field for field in self.fields if field.role in roles]

    def field(self, name: str) -> EntityField | None:
        return next((field for field in self.fields if field.name.lower() == name.lower()), None)

    def phrase_for(self, field: EntityField, value: Cell) -> str:
        """Return the words for the row with this value, as in: the film "Alien"."""
        if field.role == "label" and field.words in ("name", "title"):
            return f"the {self.noun} {quote_cell(value)}"
        return f"the {self.noun} with {field.words} {quote_cell(value)}"


class ForeignKey(Struct, frozen=True):
    """A foreign key, declared or guessed."""

    child: EntityField
    parent: EntityField
    role: str  # what the parent is to the child: "language", "eye colour"


class DatabaseSchema:
    """A database's entities and the foreign keys between them. Empty tables are no entities."""

    def __init__(self, database: SqliteDatabase) -> None:
        self.database = database
        self.entities: dict[str, Entity] = {}
        self.columns: dict[str, dict[str, str]] = {}  # real names, by table and by lower case
        self.tables = {name.lower(): name for name in database.relations}
        self.notes: list[str] = []
        limited = SqliteDatabase(database.path, database.seconds, MAX_VIEW_STEPS)
        for name, kind in database.relations.items():
            self.columns[name] = {}
            try:
                self._add(name, kind == "view", limited if kind == "view" else database)
            except QueryFailed as error:
                self.notes.append(f"The {kind} {name} is left out: {error}.")
        self.links = [link for entity in self.entities.values() for link in self._links(entity)]
        self._find_undeclared_keys()

    def parents(self, entity: Entity) -> list[ForeignKey]:
        return [link for link in self.links if link.child.table == entity.name]

    def children(self, entity: Entity) -> list[ForeignKey]:
        return [link for link in self.links if link.parent.table == entity.name]

    def _add(self, table: str, is_view: bool, database: SqliteDatabase) -> None:
        everything = f"SELECT * FROM {quoted(table)}"
        self.columns[table] = {name.lower(): name for name in database.columns(everything)}
        names, rows = database.query(everything, limit=MAX_SAMPLE_ROWS)
        if not rows:
            return
        primary = self._primary_key(table)
        referring = database.query('SELECT "from" FROM pragma_foreign_key_list(?)', [table]).rows
        columns = dict(zip(names, zip(*rows, strict=True), strict=True))
        # Text that is part of a primary key, such as a language, is still worth asking about.
        keys = {
            name for name in primary if len(primary) == 1 or _are_numbers(columns.get(name, ()))
        }
        keys |= {self.columns[table].get(name.lower(), "") for (name,) in referring}
        if is_view:  # it declares no keys, but it shows those of its tables
            keys = {f.name for e in self.entities.values() for f in e.with_role("key")}
        fields = [
            field
            for name, cells in columns.items()
            if (field := _read_field(table, name, cells, name in keys))
        ]
        fields.sort(key=lambda field: field.words not in ("name", "title"))
        key = next((f for f in fields if [f.name] == primary), None)
        is_thing = not is_view and (key or any(field.role == "label" for field in fields))
        called = row_noun(table) if is_thing else f"“{table}” row"
        self.entities[table] = Entity(table, called, tuple(fields), key, is_view)

    def _primary_key(self, table: str) -> list[str]:
        found = self.database.query("SELECT name FROM pragma_table_info(?) WHERE pk", [table])
        return [name for (name,) in found.rows]

    def _declared(self, table: str) -> Sequence[tuple[Cell, ...]]:
        """Return each foreign key of one column: that column, the parent, and its column."""
        sql = 'SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)'
        return self.database.query(f"{sql} GROUP BY id HAVING count(*) = 1", [table]).rows

    def _links(self, entity: Entity) -> Iterator[ForeignKey]:
        declared = {name.lower(): (table, to) for name, table, to in self._declared(entity.name)}
        for field in () if entity.is_view else filter(self._varies, entity.fields):
            targets = [*self._target(*declared.get(field.name.lower(), ("", None)))]
            for parent in [*targets, *self._keys_by_name(field)]:
                if parent != field and self._values_match(field, parent):
                    yield ForeignKey(
                        field, parent, _foreign_key_role(field, self.entities[parent.table])
                    )
                    break

    def _varies(self, field: EntityField) -> bool:
        """Return False if all rows have one value here, so that it tells nothing about any."""
        sample = f"SELECT {field.sql} AS k FROM {quoted(field.table)} LIMIT {MAX_SAMPLE_ROWS}"
        return self._holds(f"SELECT count(DISTINCT k) > 1 OR count(k) = 1 FROM ({sample})")

    def _target(self, table: str, column: str | None) -> Iterator[EntityField]:
        parent = self.entities.get(self.tables.get(table.lower(), ""))
        if parent and (field := parent.field(column) if column else parent.key):
            yield field

    def _keys_by_name(self, field: EntityField) -> Iterator[EntityField]:
        """Yield the keys that a column would refer to by its name, as `author_id` does."""
        name, is_number = slug(field.name), field.role == "measure"
        ending = "_?(id|code|key|no|number)" + ("?" if is_number else "")  # `author` may do
        for parent in self.entities.values():
            stem, key = slug(row_noun(parent.name)), parent.key or parent.field("id")
            is_other_table = parent.name != field.table and not parent.is_view
            if key and stem and is_other_table and re.search(rf"(^|_){stem}{ending}$", name):
                yield key

    def _find_undeclared_keys(self) -> None:
        """Make a key of each column of numbers that refers to a table, or that may."""
        for entity in list(self.entities.values()):
            linked = {link.child for link in self.parents(entity)}
            for field in entity.with_role("measure"):
                if field in linked:
                    self._make_key(field)
                elif not is_named_as_amount(field.name) and (keys := self._keys_holding(field)):
                    if parent := next((k for k in keys if self._points_back(k, field)), None):
                        role = _foreign_key_role(field, self.entities[parent.table])
                        self.links.append(ForeignKey(field, parent, role))
                    if parent or any(self._is_no_coincidence(field, key) for key in keys):
                        self._make_key(field)

    def _make_key(self, field: EntityField) -> None:
        key, entity = replace(field, role="key"), self.entities[field.table]
        fields = tuple(key if each == field else each for each in entity.fields)
        self.entities[field.table] = replace(entity, fields=fields)
        self.links = [replace(k, child=key) if k.child == field else k for k in self.links]

    def _keys_holding(self, field: EntityField) -> list[EntityField]:
        """Return the primary keys that have all the column's values. Any small number is in one."""
        keys = (entity.key for entity in self.entities.values())
        return [key for key in keys if key and self._values_match(field, key, share=1)]

    def _points_back(self, key: EntityField, field: EntityField) -> bool:
        """Return whether the rows that a column names link to its own, as capitals to countries."""
        for link in self.parents(self.entities[key.table]):
            if link.parent.table == field.table:
                agree = f"P.{link.child.sql} IS C.{link.parent.sql}"
                pairs = (
                    f"SELECT {agree} AS agrees FROM {quoted(field.table)} AS C"
                    f" JOIN {quoted(key.table)} AS P ON P.{key.sql} = C.{field.sql} LIMIT 200"
                )
                if self._holds(f"SELECT avg(agrees) >= 0.9 FROM ({pairs})"):
                    return True
        return False

    def _is_no_coincidence(self, field: EntityField, key: EntityField) -> bool:
        """Return whether a column's values span a key's range, or fall on keys that are sparse."""
        own, theirs = (
            f"SELECT count(DISTINCT {each.sql}) AS n, max({each.sql}) - min({each.sql}) AS span"
            f" FROM {quoted(each.table)}"
            for each in (field, key)
        )
        return self._holds(
            f"SELECT F.n >= {MIN_EVIDENT_VALUES} AND (F.span >= 0.9 * K.span OR K.span > 2 * K.n)"
            f" FROM ({own}) AS F, ({theirs}) AS K"
        )

    def _holds(self, sql: str) -> bool:
        with suppress(QueryFailed):
            return bool(self.database.query(sql).rows[0][0])
        return False

    def _values_match(self, child: EntityField, parent: EntityField, share: float = 0.5) -> bool:
        """Return whether the parent has at least this share of a sample of the child's values."""
        sample = f"SELECT {child.sql} AS k FROM {quoted(child.table)} WHERE k NOT NULL LIMIT 200"
        found = f"k IN (SELECT {parent.sql} FROM {quoted(parent.table)})"
        return self._holds(f"SELECT avg({found}) >= {share} FROM ({sample})")


def is_quotable(value: Cell) -> bool:
    """Return whether a question can quote the value, and a reader copy it."""
    if not isinstance(value, str):
        return value is not None and abs(value) < 1e15 and len(repr(value)) <= 16
    plain = value.isprintable() and value == value.strip() and not value.startswith("<BLOB")
    return plain and len(value) <= 60 and '"' not in value and re.search(r"\w", value) is not None


def row_noun(table: str) -> str:
    """Return what one row of the table is called."""
    text = humanize(table)
    return f"{text} record" if text.rpartition(" ")[2] in _UNCOUNTABLE_NOUNS else singular(text)


def parameter_name(text: str) -> str:
    """Return the text as a valid name for a query's parameter."""
    name = slug(text)[:40]
    return name if name[:1].isalpha() else f"value_{name}".rstrip("_")


def quote_cell(value: Cell) -> str:
    """Return the value as a question writes it."""
    if isinstance(value, str):
        return f'"{value}"'
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read_field(table: str, name: str, cells: Sequence[Cell], is_key: bool) -> EntityField | None:
    """Return the column as a field; None for BLOBs, prose, constants and secrets."""
    text = humanize(name)
    present = [cell for cell in cells if cell is not None and cell != ""]
    if sum(map(is_quotable, present)) <= 0.7 * len(present) and not _are_numbers(present):
        return None
    if _BOOKKEEPING.search(text) or not present:
        return None
    role = _field_role(name, present, is_key, names_table=text == row_noun(table))
    if role != "key" and len(set(present)) == 1 and len(cells) > 1:
        return None
    unique = len(set(present)) == len(present)
    words = f"“{text}” flag" if role == "flag" else _field_words(text, table, are_years(present))
    return EntityField(table, name, words, role, unique)


def _field_words(text: str, table: str, holds_years: bool) -> str:
    """Return the column's name as a noun, without its table's."""
    short = "name" if text == row_noun(table) else text.removeprefix(f"{row_noun(table)} ")
    if holds_years and _PARTICIPLE.fullmatch(short):
        return f"year {short}"
    if event := re.fullmatch(r"(.+) (on|at)", short):
        return f"{'date' if event[2] == 'on' else 'time'} {event[1]}"
    return field_phrase(short)


def _are_numbers(cells: Sequence[Cell]) -> bool:
    return not any(isinstance(cell, str) for cell in cells)


def _field_role(name: str, cells: Sequence[Cell], is_key: bool, names_table: bool) -> FieldRole:
    text, distinct, numeric = humanize(name), len(set(cells)), _are_numbers(cells)
    is_name = not numeric and (names_table or _NAME.search(text))
    if is_name and distinct >= 0.7 * len(cells) and not text.startswith("first"):
        return "label"
    if is_key or is_named_as_key(name):
        return "key"
    if re.match(r"(is|has) ", text) or {str(cell).lower() for cell in cells} in _TRUTH_VALUES:
        return "flag"
    if numeric and distinct > 2 and holds_amounts(name, cells):
        return "measure"
    is_date = isinstance(cells[0], str) and _DATE.match(cells[0])
    return "category" if distinct <= 0.5 * len(cells) and not is_date else "detail"


def _foreign_key_role(child: EntityField, parent: Entity) -> str:
    role = re.sub(r" ?\b(ID|code|key)$", "", humanize(child.name))
    if re.search(r"\b(to|by|via|of|from)$", role):
        return f"“{role}” {parent.noun}"
    return role if role and role != row_noun(child.table) else parent.noun
