"""Questions of one query each, made from templates, the schema and real values."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from misstep.generation.database.names import parameter_name, shown
from misstep.generation.database.queries import Query
from misstep.generation.database.sampler import NoMaterial, Sampler
from misstep.generation.database.schema import Field, Link
from misstep.generation.english import unused
from misstep.worlds.sql.database import Cell, quoted
from misstep.worlds.sql.operations import rank

AGGREGATES = {"average": "AVG", "total": "SUM", "highest": "MAX", "lowest": "MIN"}
EXTREMES = {"highest": "DESC", "lowest": "ASC"}


class Question(NamedTuple):
    text: str
    query: Query
    most: int = 1  # rows in a fair answer
    least: int = 1


class _Term(NamedTuple):
    """A column of the table that is asked about, or of one that it links to."""

    field: Field
    link: Link | None = None

    @property
    def words(self) -> str:
        if self.link is None:
            return self.field.words
        is_name = self.field.role == "label" and self.field.words == "name"
        return self.link.role if is_name else f"{self.link.role}'s {self.field.words}"


class _Selection:
    """Some rows of one table, in SQL and in words."""

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.entity = sampler, sampler.entity()
        self.values: dict[str, Cell] = {}
        self._aliases: dict[Link, str] = {}
        self._conditions: list[str] = []

    def terms(self, *roles: str, linked: Sequence[str] = ()) -> list[_Term]:
        schema = self.sampler.schema
        own = [_Term(field) for field in self.entity.fields if field.role in roles]
        return own + [
            _Term(field, link)
            for link in schema.parents(self.entity)
            for field in schema.entities[link.parent.table].fields
            if field.role in linked and link.parent.table != self.entity.name
        ]

    def column(self, term: _Term) -> str:
        if term.link is None:
            return f"T.{term.field.sql}"
        alias = self._aliases.setdefault(term.link, f"L{len(self._aliases) + 1}")
        return f"{alias}.{term.field.sql}"

    def source(self) -> str:
        joins = [
            f" JOIN {quoted(link.parent.table)} AS {alias}"
            f" ON T.{link.child.sql} = {alias}.{link.parent.sql}"
            for link, alias in self._aliases.items()
        ]
        return f"{quoted(self.entity.name)} AS T{''.join(joins)}"

    def restrict(self, terms: Sequence[_Term]) -> str:
        """Keep the rows that are like a real one, and say so."""
        columns, phrases = [self.column(term) for term in terms], []
        rows = self.sampler.rows(columns, self.source())
        for place, value in enumerate(self.sampler.pick(rows)):
            term, column = terms[place], columns[place]
            sign, says, prefix = "=", "is", ""
            if term.field.role == "measure":
                bounds = [(">=", "is at least", "min"), ("<=", "is at most", "max")]
                sign, says, prefix = self.sampler.pick(bounds)
                loosest = min if sign == ">=" else max
                if value == loosest((row[place] for row in rows), key=rank):
                    raise NoMaterial  # the bound would rule nothing out
            name = unused(parameter_name(f"{prefix} {term.words}".replace("'s", "")), self.values)
            self.values[name] = value
            self._conditions.append(f"{column} {sign} :{name}")
            phrases.append(f"whose {term.words} {says} {shown(value)}")
        return " and ".join(phrases)

    def some(self, apart_from: Field | None = None) -> str:
        """Restrict by one or two columns, and name what is left."""
        groups = self.terms("category", linked=("label", "category"))
        options = [t for t in groups * 2 + self.terms("measure") if t.field != apart_from]
        chosen = [self.sampler.pick(options) for _ in range(self.sampler.pick([1, 1, 2]))]
        return self.restrict(list(dict.fromkeys(chosen)))

    def query(self, outputs: str, tail: str = "") -> Query:
        where = " AND ".join(self._conditions)
        return Query(f"SELECT {outputs} FROM {self.source()} WHERE {where}{tail}", self.values)


def _lookup(rows: _Selection) -> Question:
    sampler, entity = rows.sampler, rows.entity
    handle = sampler.handle(entity)
    rows.restrict([_Term(handle)])
    options = [t for t in rows.terms("label", "category", "measure", "detail") if t.field != handle]
    asked = list(dict.fromkeys(sampler.pick(options) for _ in range(sampler.pick([1, 1, 2]))))
    what = " and the ".join(term.words for term in asked)
    whom = entity.called(handle, *rows.values.values())
    verb = "are" if len(asked) > 1 else "is"
    frames = [f"What {verb} the {what} of {whom}?", f"Tell me the {what} of {whom}."]
    return Question(sampler.pick(frames), rows.query(", ".join(map(rows.column, asked))))


def _count(rows: _Selection) -> Question:
    things, which = rows.entity.plural, rows.some()
    frames = [f"How many {things} are there {which}?", f"Count the {things} {which}."]
    return Question(rows.sampler.pick(frames), rows.query("COUNT(*)"))


def _variety(rows: _Selection) -> Question:
    asked = rows.sampler.pick(rows.terms("category"))
    among = f"{rows.entity.plural} {rows.some(asked.field)}"
    text = f"How many different values of {asked.words} occur among the {among}?"
    return Question(text, rows.query(f"COUNT(DISTINCT {rows.column(asked)})"))


def _aggregate(rows: _Selection) -> Question:
    asked, how = rows.sampler.pick(rows.terms("measure")), rows.sampler.pick(list(AGGREGATES))
    among, what = f"{rows.entity.plural} {rows.some(asked.field)}", f"{how} {asked.words}"
    frames = [f"What is the {what} of the {among}?", f"Across the {among}, what is the {what}?"]
    query = rows.query(f"{AGGREGATES[how]}({rows.column(asked)})")
    return Question(rows.sampler.pick(frames), query)


def _top(rows: _Selection) -> Question:
    sampler, entity = rows.sampler, rows.entity
    by, end = sampler.pick(rows.terms("measure")), sampler.pick(list(EXTREMES))
    handle, size = sampler.handle(entity), sampler.pick([1, 1, 3])
    among = f"Among the {entity.plural} {rows.some(by.field)}"
    which = "which one has" if size == 1 else "which three have"
    give = f"Give its {handle.words}." if size == 1 else f"Give the {handle.words} of each."
    column = rows.column(by)
    tail = f" AND {column} IS NOT NULL ORDER BY {column} {EXTREMES[end]} LIMIT {size}"
    query = rows.query(rows.column(_Term(handle)), tail)
    return Question(f"{among}, {which} the {end} {by.words}? {give}", query, size, size)


def _listing(rows: _Selection) -> Question:
    asked = rows.sampler.pick(rows.terms("label") or rows.terms("category", linked=("label",)))
    among = f"{rows.entity.noun} {rows.some(asked.field)}"
    text = f"List the {asked.words} of every {among}."
    return Question(text, rows.query(f"DISTINCT {rows.column(asked)}"), 12)


_COMMON = [_lookup, _count, _aggregate, _top, _listing]
_TEMPLATES: list[Callable[[_Selection], Question]] = [*_COMMON, *_COMMON, _variety]


def sample_question(sampler: Sampler) -> Question:
    return sampler.pick(_TEMPLATES)(_Selection(sampler))


def sample_queries(sampler: Sampler, tries: int) -> Iterator[Query]:
    for _ in range(tries):
        try:
            yield sample_question(sampler).query
        except NoMaterial:
            continue
