"""Questions that one query answers: the user's own, or templates filled with real values."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from random import Random
from typing import Generic, NamedTuple, TypeVar

from misstep.core.errors import InputError
from misstep.core.values import Json
from misstep.generate.database.amounts import adds_up
from misstep.generate.database.queries import (
    SqlQuery,
    answer_rows,
    parameterize,
    rows_as_answer,
    run_query,
    same_rows,
)
from misstep.generate.database.schema import (
    MAX_SAMPLE_ROWS,
    DatabaseSchema,
    Entity,
    EntityField,
    ForeignKey,
    is_quotable,
    parameter_name,
    quote_cell,
)
from misstep.generate.draft import UnusableTask
from misstep.text.answers import answer_cells
from misstep.text.tokens import mentions
from misstep.text.words import unique_name
from misstep.worlds.sql.database import Cell, Row, quoted
from misstep.worlds.sql.documents import json_records
from misstep.worlds.sql.operations import MAX_REPLY_ROWS, sort_key

T = TypeVar("T")

SORT_ORDERS = {"highest": "DESC", "lowest": "ASC"}

_AGGREGATES = {"average": "AVG", "highest": "MAX", "lowest": "MIN"}
_COMPARISONS = {"=": operator.eq, ">=": operator.ge, "<=": operator.le}


class UserQuestion(NamedTuple):
    """One of the user's questions, with its SQL."""

    question: str
    sql: str
    evidence: str = ""
    database: str = ""


class TemplateQuestion(NamedTuple):
    """A question from a template, with bounds on the rows of a fair answer."""

    text: str
    query: SqlQuery
    max_rows: int = 1  # rows in a fair answer
    min_rows: int = 1


class AnsweredQuestion(NamedTuple):
    """A question whose query has been run, and has one right answer."""

    text: str
    query: SqlQuery
    rows: list[Row]
    background: str = ""  # what the agent must be told besides


class NoSuitableData(Exception):
    """Raised when the chosen table lacks what the chosen question needs.

    The caller tries another. Unlike `UnusableTask`, it is not reported as a drop.
    """


class DatabaseSampler:
    """Makes seeded choices among a database's tables, columns and values."""

    def __init__(self, schema: DatabaseSchema, random: Random) -> None:
        self.schema, self.random = schema, random
        self._samples: dict[str, list[Row]] = {}

    def pick(self, options: Sequence[T]) -> T:
        if not options:
            raise NoSuitableData
        return self.random.choice(options)

    def entity(self) -> Entity:
        """Return a random entity. Wide tables come up more often, and views seldom."""
        entities = [entity for entity in self.schema.entities.values() if entity.fields]
        weights = [1 if entity.is_view else min(len(entity.fields), 12) for entity in entities]
        if not entities:
            raise NoSuitableData
        return self.random.choices(entities, weights)[0]

    def rows(self, columns: Sequence[str], source: str) -> list[Row]:
        """Return a sample of these columns, so that values which really occur together are used."""
        sql = f"SELECT {', '.join(columns)} FROM {source} LIMIT {MAX_SAMPLE_ROWS}"
        if sql not in self._samples:
            self._samples[sql] = []
            try:
                rows = run_query(SqlQuery(sql, {}), self.schema.database)
            except UnusableTask:
                raise NoSuitableData from None
            self._samples[sql] = [row for row in rows if all(map(is_quotable, row))]
        return self._samples[sql]

    def aggregate(self, measure: EntityField) -> tuple[str, str]:
        """Return the words for an aggregate that makes sense of the column, and its function."""
        total = "combined" if "total" in measure.words else "total"
        options = _AGGREGATES | ({total: "SUM"} if adds_up(measure.name) else {})
        how = self.pick(list(options))
        return f"{how} {measure.words}", options[how]

    def identifying_field(self, entity: Entity) -> EntityField:
        """Return a column by which to name one row."""
        unique = [field for field in entity.with_role("key", "detail") if field.unique]
        return entity.label or entity.key or self.pick(unique)


class RoundRobin(Generic[T]):
    """A round robin that repeats an option until it yields a task, or `max_tries` times.

    Otherwise the easy options would crowd out the rest.
    """

    def __init__(self, options: Iterable[T], max_tries: int) -> None:
        self._options, self._max_tries = cycle(options), max_tries
        self._current, self._tries = next(self._options), 0

    def current(self) -> T:
        """Return the option whose turn it is, and count one more try at it."""
        if self._tries == self._max_tries:
            self.advance()
        self._tries += 1
        return self._current

    def advance(self) -> None:
        self._current, self._tries = next(self._options), 0


def read_user_questions(path: Path) -> list[UserQuestion]:
    """Read a file in BIRD's or Spider's format: a JSON array, or the same records as JSON Lines."""
    if not (records := json_records(path)):
        raise InputError(f"{path} holds no questions")
    return [_parse_user_question(record, place) for place, record in records]


def _parse_user_question(record: Json, place: str) -> UserQuestion:
    items = record.items() if isinstance(record, dict) else ()
    texts = {key.lower(): value.strip() for key, value in items if isinstance(value, str)}
    question, sql = texts.get("question"), texts.get("sql") or texts.get("query")
    if not question or not sql:
        raise InputError(f'{place}: each needs "question", and "SQL" or "query", as text')
    return UserQuestion(
        " ".join(question.split()), sql, texts.get("evidence", ""), texts.get("db_id", "")
    )


def answer_user_question(user_question: UserQuestion, schema: DatabaseSchema) -> AnsweredQuestion:
    """Run the user's question. Its evidence becomes background, unless that holds the answer."""
    query = parameterize(user_question.sql, schema)
    as_written = run_query(SqlQuery(user_question.sql, {}), schema.database)
    rows = answer_rows(query, schema.database, MAX_REPLY_ROWS)
    if not same_rows(rows, as_written):
        raise UnusableTask("its SQL gives other rows once its values are parameters")
    leaks = any(
        mentions(user_question.evidence, cell) for cell in answer_cells(rows_as_answer(rows))[:20]
    )
    background = (
        f"Background: {user_question.evidence}" if user_question.evidence and not leaks else ""
    )
    return AnsweredQuestion(user_question.question, query, rows, background)


def answer_sampled_question(sampler: DatabaseSampler) -> AnsweredQuestion:
    """Make a random question, and run it."""
    question = _sample_question(sampler)
    rows = answer_rows(question.query, sampler.schema.database, question.max_rows)
    if len(rows) < question.min_rows or not any(is_telling(c) for row in rows for c in row):
        raise NoSuitableData
    return AnsweredQuestion(question.text, question.query, rows)


def is_telling(answer: Cell) -> bool:
    """Return whether a value is worth asking for. Anyone would guess 0 or 1, and "-" is a blank."""
    return answer not in (None, 0, 1) and any(map(str.isalnum, str(answer)))


def sample_queries(sampler: DatabaseSampler, tries: int) -> Iterator[SqlQuery]:
    """Yield the queries of up to `tries` random questions."""
    for _ in range(tries):
        try:
            yield _sample_question(sampler).query
        except NoSuitableData:
            continue


def _sample_question(sampler: DatabaseSampler) -> TemplateQuestion:
    """Return a question from a random template, about a random table."""
    return sampler.pick(_TEMPLATES)(_RowFilter(sampler))


class _AskedField(NamedTuple):
    """A column of the table that is asked about, or of one that it links to."""

    field: EntityField
    link: ForeignKey | None = None

    @property
    def words(self) -> str:
        if self.link is None:
            return self.field.words
        is_name = self.field.role == "label" and self.field.words == "name"
        return self.link.role if is_name else f"{self.link.role}'s {self.field.words}"


class _RowFilter:
    """A filter on the rows of a random table, built up in SQL and in words together."""

    def __init__(self, sampler: DatabaseSampler) -> None:
        self.sampler, self.entity = sampler, sampler.entity()
        self.values: dict[str, Cell] = {}
        self._aliases: dict[ForeignKey, str] = {}
        self._conditions: list[str] = []

    def terms(self, *roles: str, linked: Sequence[str] = ()) -> list[_AskedField]:
        schema = self.sampler.schema
        own = [_AskedField(field) for field in self.entity.fields if field.role in roles]
        return own + [
            _AskedField(field, link)
            for link in schema.parents(self.entity)
            for field in schema.entities[link.parent.table].fields
            if field.role in linked and link.parent.table != self.entity.name
        ]

    def column(self, term: _AskedField) -> str:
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

    def restrict(self, terms: Sequence[_AskedField], min_rows: int = 1) -> str:
        """Keep the rows that are like a real one in these columns, and return that in words.

        Each condition must rule out rows that the others let through.
        """
        columns, phrases = [self.column(term) for term in terms], []
        rows = self.sampler.rows(columns, self.source())
        meeting: list[set[int]] = []  # for each condition, the sampled rows that meet it
        for place, value in enumerate(self.sampler.pick(rows)):
            term, sign, says, prefix = terms[place], "=", "", ""
            if term.field.role == "measure":
                bounds = [(">=", "at least ", "min"), ("<=", "at most ", "max")]
                sign, says, prefix = self.sampler.pick(bounds)
            meets, bound = _COMPARISONS[sign], sort_key(value)
            meeting.append({n for n, row in enumerate(rows) if meets(sort_key(row[place]), bound)})
            name = unique_name(
                parameter_name(f"{prefix} {term.words}".replace("'s", "")), self.values
            )
            self.values[name] = value
            self._conditions.append(f"{columns[place]} {sign} :{name}")
            verb = "are" if term.field.is_plural else "is"
            phrases.append(f"whose {term.words} {verb} {says}{quote_cell(value)}")
        kept = len(set.intersection(*meeting))
        without_one = map(len, meeting) if len(meeting) > 1 else [len(rows)]
        if kept < min_rows or (min_rows > 1 and kept in without_one):
            raise NoSuitableData
        return " and ".join(phrases)

    def restrict_at_random(self, asked: _AskedField | None = None, min_rows: int = 2) -> str:
        """Restrict by one or two columns that do not settle what is asked, and return the words."""
        groups = self.terms("category", "flag", linked=("label", "category"))
        options = [
            term
            for term in groups * 2 + self.terms("measure")
            if not asked or (term != asked and not (term.link and term.link == asked.link))
        ]
        chosen = [self.sampler.pick(options) for _ in range(self.sampler.pick([1, 1, 2]))]
        return self.restrict(list(dict.fromkeys(chosen)), min_rows)

    def query(self, outputs: str, tail: str = "") -> SqlQuery:
        where = " AND ".join(self._conditions)
        return SqlQuery(f"SELECT {outputs} FROM {self.source()} WHERE {where}{tail}", self.values)


def _lookup_question(rows: _RowFilter) -> TemplateQuestion:
    sampler, entity = rows.sampler, rows.entity
    identifier = sampler.identifying_field(entity)
    rows.restrict([_AskedField(identifier)])
    options = [
        t for t in rows.terms("label", "category", "measure", "detail") if t.field != identifier
    ]
    asked = list(dict.fromkeys(sampler.pick(options) for _ in range(sampler.pick([1, 1, 2]))))
    what = " and the ".join(term.words for term in asked)
    whom = entity.phrase_for(identifier, *rows.values.values())
    verb = "are" if len(asked) > 1 or asked[0].field.is_plural else "is"
    query = rows.query(", ".join(map(rows.column, asked)))
    return TemplateQuestion(f"What {verb} the {what} of {whom}?", query)


def _count_question(rows: _RowFilter) -> TemplateQuestion:
    things, which = rows.entity.plural, rows.restrict_at_random()
    return TemplateQuestion(f"How many {things} are there {which}?", rows.query("COUNT(*)"))


def _distinct_count_question(rows: _RowFilter) -> TemplateQuestion:
    asked = rows.sampler.pick(rows.terms("category"))
    among = f"{rows.entity.plural} {rows.restrict_at_random(asked)}"
    text = f"How many different values of {asked.words} occur among the {among}?"
    return TemplateQuestion(text, rows.query(f"COUNT(DISTINCT {rows.column(asked)})"))


def _aggregate_question(rows: _RowFilter) -> TemplateQuestion:
    asked = rows.sampler.pick(rows.terms("measure"))
    what, function = rows.sampler.aggregate(asked.field)
    among = f"{rows.entity.plural} {rows.restrict_at_random(asked)}"
    query = rows.query(f"{function}({rows.column(asked)})")
    return TemplateQuestion(f"What is the {what} of the {among}?", query)


def _top_question(rows: _RowFilter) -> TemplateQuestion:
    sampler, entity = rows.sampler, rows.entity
    by, end = sampler.pick(rows.terms("measure")), sampler.pick(list(SORT_ORDERS))
    identifier, size = sampler.identifying_field(entity), sampler.pick([1, 1, 3])
    among = f"Among the {entity.plural} {rows.restrict_at_random(by, min_rows=size + 1)}"
    which = "which one has" if size == 1 else "which three have"
    give = f"Give its {identifier.words}." if size == 1 else f"Give the {identifier.words} of each."
    column = rows.column(by)
    tail = f" AND {column} IS NOT NULL ORDER BY {column} {SORT_ORDERS[end]} LIMIT {size}"
    query = rows.query(rows.column(_AskedField(identifier)), tail)
    return TemplateQuestion(f"{among}, {which} the {end} {by.words}? {give}", query, size, size)


def _list_question(rows: _RowFilter) -> TemplateQuestion:
    asked = rows.sampler.pick(rows.terms("label") or rows.terms("category", linked=("label",)))
    among = f"{rows.entity.noun} {rows.restrict_at_random(asked)}"
    text = f"List the {asked.words} of every {among}."
    return TemplateQuestion(text, rows.query(f"DISTINCT {rows.column(asked)}"), 12, 2)


_COMMON_TEMPLATES = [
    _lookup_question,
    _count_question,
    _aggregate_question,
    _top_question,
    _list_question,
]
_TEMPLATES: list[Callable[[_RowFilter], TemplateQuestion]] = [
    *_COMMON_TEMPLATES,
    *_COMMON_TEMPLATES,
    _distinct_count_question,
]
