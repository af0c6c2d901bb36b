"""Tasks over endpoints: `endpoint`, of one call, and `hops`, where each call needs the last.

A multi-hop question is made by walking from row to row, and describing each row by the one before.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from misstep.core.values import JsonObject
from misstep.generate.database.candidates import CandidateFactory, CandidateTask
from misstep.generate.database.endpoints import ColumnName, EndpointCatalogue
from misstep.generate.database.queries import SqlQuery, answer_rows, rows_as_answer, run_query
from misstep.generate.database.questions import (
    SORT_ORDERS,
    AnsweredQuestion,
    DatabaseSampler,
    NoSuitableData,
    RoundRobin,
    is_telling,
)
from misstep.generate.database.schema import (
    Entity,
    EntityField,
    ForeignKey,
    is_quotable,
    parameter_name,
)
from misstep.generate.draft import UnusableTask
from misstep.plans.expressions import escape_placeholders, placeholder
from misstep.worlds.sql.database import Cell, quoted

MAX_HOPS = 5


class HopChain(Struct, frozen=True):
    """A value, and the calls that lead to it."""

    value: Cell
    expression: Cell  # as the next step of the plan has it
    query: SqlQuery  # the whole way as one query, to verify the calls against
    steps: tuple[JsonObject, ...] = ()
    bridges: tuple[Cell, ...] = ()  # every value on the way that the question must not give


class DescribedRow(Struct, frozen=True):
    """One row, known by the chain's value in one of its columns, with the words for it."""

    entity: Entity
    field: EntityField
    chain: HopChain
    phrase: str
    given: dict[ColumnName, Cell]  # what the question itself states
    preface: str = ""  # sentences that come before the question
    nested: int = 0  # how many descriptions the phrase holds
    last_link: ForeignKey | None = None


class HopQuestion(NamedTuple):
    """A question, and the chain that answers it."""

    text: str
    chain: HopChain


def endpoint_candidates(
    answered: AnsweredQuestion, catalogue: EndpointCatalogue
) -> Iterator[CandidateTask]:
    """Yield the task that answers a question with one call."""
    yield CandidateTask(
        prompt=answered.text,
        steps=[{**catalogue.step(answered.query), "as": "found"}],
        outputs=["found"],
        query=answered.query,
        rows=answered.rows,
        answer=rows_as_answer(answered.rows),
        instructions=answered.background,
        tags={"hops": 1, "sources": "endpoints"},
    )


class RowWalker:
    """Walks from row to row, along foreign keys and shared values, adding a call for each hop.

    Each method raises `NoSuitableData` where the schema offers no such way, or `UnusableTask`.
    """

    def __init__(self, sampler: DatabaseSampler, catalogue: EndpointCatalogue) -> None:
        self.sampler, self.catalogue = sampler, catalogue
        self.schema, self.pick = sampler.schema, sampler.pick

    def hop(self, chain: HopChain, output: str, by: EntityField, tail: str = "") -> HopChain:
        """Add one call: select the output from the rows whose column `by` has the chain's value."""
        name = parameter_name(by.name)
        head = f"SELECT {output} FROM {quoted(by.table)} WHERE {by.sql} ="
        query = SqlQuery(f"{head} :{name}{tail}", {name: chain.value})
        ((value,),) = answer_rows(query, self.schema.database, max_rows=1)
        bind = f"hop_{len(chain.steps) + 1}"
        return HopChain(
            value,
            placeholder(f"{bind}.rows[0][0]"),
            SqlQuery(f"{head} ({chain.query.sql}){tail}", chain.query.values),
            (*chain.steps, {**self.catalogue.step(query, {name: chain.expression}), "as": bind}),
            (*chain.bridges, chain.value) if chain.steps else (),
        )

    def read(self, subject: DescribedRow, field: EntityField) -> HopChain:
        """Return the chain to the subject's value in a column. Its own column takes no call."""
        if field == subject.field:
            return subject.chain
        return self.hop(subject.chain, field.sql, subject.field)

    def start(self, entity: Entity | None = None) -> DescribedRow:
        """Return a random row, named outright."""
        entity = entity or self.sampler.entity()
        field = self.sampler.identifying_field(entity)
        return row_named_by(
            entity, field, *self.pick(self.sampler.rows([field.sql], quoted(entity.name)))
        )

    def move(self, subject: DescribedRow) -> DescribedRow:
        """Return a related row: the subject's parent, or its top child or peer by some measure."""
        if subject.nested >= 2:  # more than two descriptions in one sentence cannot be read
            preface = f"{subject.preface}Take {subject.phrase}. "
            subject = replace(
                subject, preface=preface, phrase=f"that {subject.entity.noun}", nested=0
            )
        moves: list[Callable[[DescribedRow], DescribedRow]]
        moves = [self.parent, self._top_child, self._top_peer]
        moved = self.sampler.random.choices(moves, weights=[4, 2, 1])[0](subject)
        if not is_quotable(moved.chain.value):
            raise NoSuitableData
        return replace(moved, nested=subject.nested + 1)

    def parent(self, subject: DescribedRow, among: list[ForeignKey] | None = None) -> DescribedRow:
        links = self.schema.parents(subject.entity) if among is None else among
        link = self.pick([k for k in links if k != subject.last_link and k.child != subject.field])
        return replace(
            subject,
            entity=self.schema.entities[link.parent.table],
            field=link.parent,
            chain=self.read(subject, link.child),
            phrase=f"the {link.role} of {subject.phrase}",
            last_link=link,
        )

    def _children(self, subject: DescribedRow) -> tuple[ForeignKey, Entity, str]:
        """Return a foreign key that leads here, its table, and the words for the linked rows."""
        links, came_by = self.schema.children(subject.entity), subject.last_link
        if came_by:  # a hair colour does not lead on to the eyes of that colour
            links = [k for k in links if k == came_by or k.child.table != came_by.child.table]
        link = self.pick(links)
        child = self.schema.entities[link.child.table]
        if link.role == subject.entity.noun:
            return link, child, f"{child.plural} of {subject.phrase}"
        return link, child, f"{child.plural} whose {link.role} is {subject.phrase}"

    def _peers(self, subject: DescribedRow) -> tuple[EntityField, str]:
        shared = self.pick(subject.entity.with_role("category"))
        return shared, f"{subject.entity.plural} with the same {shared.words} as {subject.phrase}"

    def _top_child(self, subject: DescribedRow) -> DescribedRow:
        link, child, among = self._children(subject)
        top = self._top(subject, child, link.parent, link.child, among)
        return replace(top, last_link=link)

    def _top_peer(self, subject: DescribedRow) -> DescribedRow:
        shared, among = self._peers(subject)
        return replace(self._top(subject, subject.entity, shared, shared, among), last_link=None)

    def _top(
        self, subject: DescribedRow, entity: Entity, own: EntityField, by: EntityField, among: str
    ) -> DescribedRow:
        measure, end = self.pick(entity.with_role("measure")), self.pick(list(SORT_ORDERS))
        key = entity.key or self.sampler.identifying_field(entity)
        tail = f" AND {measure.sql} IS NOT NULL ORDER BY {measure.sql} {SORT_ORDERS[end]} LIMIT 1"
        chain = self.hop(self._of_several(self.read(subject, own), by), key.sql, by, tail)
        phrase = f"the {entity.noun} with the {end} {measure.words} among the {among}"
        return replace(subject, entity=entity, field=key, chain=chain, phrase=phrase)

    def _of_several(self, chain: HopChain, by: EntityField) -> HopChain:
        """Return the chain, if more than one row has its value, so that there is work to do."""
        sql = f"SELECT 1 FROM {quoted(by.table)} WHERE {by.sql} = :value LIMIT 2"
        if len(run_query(SqlQuery(sql, {"value": chain.value}), self.schema.database)) < 2:
            raise NoSuitableData
        return chain

    def ask(self, subject: DescribedRow) -> HopQuestion:
        """Return a question about the subject's columns, its children or its peers."""
        endings: list[Callable[[DescribedRow], HopQuestion]]
        endings = [self.ask_column, self._ask_children, self._ask_peers]
        asked = self.sampler.random.choices(endings, weights=[3, 1, 1])[0](subject)
        return HopQuestion(subject.preface + asked.text, asked.chain)

    def ask_column(self, subject: DescribedRow, field: EntityField | None = None) -> HopQuestion:
        fields = subject.entity.with_role("label", "category", "measure", "detail")
        field = field or self.pick([other for other in fields if other != subject.field])
        text = f"What {'are' if field.is_plural else 'is'} the {field.words} of {subject.phrase}?"
        return HopQuestion(text, self.read(subject, field))

    def _ask_children(self, subject: DescribedRow) -> HopQuestion:
        link, child, among = self._children(subject)
        return self._ask_total(self.read(subject, link.parent), child, link.child, among)

    def _ask_peers(self, subject: DescribedRow) -> HopQuestion:
        shared, among = self._peers(subject)
        among = f"{among} (itself included)"
        return self._ask_total(self.read(subject, shared), subject.entity, shared, among)

    def _ask_total(
        self, chain: HopChain, entity: Entity, by: EntityField, among: str
    ) -> HopQuestion:
        chain = self._of_several(chain, by)
        if (measure := self.pick([None, *entity.with_role("measure")])) is None:
            return HopQuestion(f"Count the {among}.", self.hop(chain, "COUNT(*)", by))
        what, function = self.sampler.aggregate(measure)
        total = self.hop(chain, f"{function}({measure.sql})", by)
        return HopQuestion(f"What is the {what} of the {among}?", total)

    def walk(self, subject: DescribedRow, hops: int) -> HopQuestion:
        """Return a question about a row some way from the subject, of about `hops` calls."""
        while len(subject.chain.steps) < hops - 1:
            subject = self.move(subject)
        asked = self.ask(subject)
        values = (*asked.chain.bridges, asked.chain.value)
        is_circular = len(set(values)) < len(values)
        if len(asked.chain.steps) > MAX_HOPS or is_circular or not is_telling(asked.chain.value):
            raise NoSuitableData
        return asked


def chain_from_value(value: Cell) -> HopChain:
    """Return a chain of no calls, for a value that the question states."""
    return HopChain(value, escape_placeholders(value), SqlQuery("SELECT :start", {"start": value}))


def row_named_by(entity: Entity, field: EntityField, value: Cell, phrase: str = "") -> DescribedRow:
    """Return the row that the question names by this value."""
    given = {(entity.name, field.name): value}
    return DescribedRow(
        entity, field, chain_from_value(value), phrase or entity.phrase_for(field, value), given
    )


class MultiHopTasks:
    """Makes candidates of the kind `hops`, of each length in turn."""

    def __init__(self, walker: RowWalker) -> None:
        self.walker, self.catalogue = walker, walker.catalogue
        self._lengths = RoundRobin([2, 3, 4, 5, 2, 3, 1], max_tries=150)

    def attempt(self) -> Iterator[CandidateTask]:
        length, subject = self._lengths.current(), self.walker.start()
        candidate = multi_hop_candidate(
            self.walker.walk(subject, length), subject.given, self.catalogue
        )
        if len(candidate.steps) != length:
            raise NoSuitableData
        self._lengths.advance()
        yield candidate

    def from_user_questions(
        self, answered: Sequence[AnsweredQuestion]
    ) -> Iterator[CandidateFactory]:
        """Yield two-hop tasks from two user questions, where one's answer fits the other."""
        takers: dict[ColumnName, list[tuple[AnsweredQuestion, str]]] = defaultdict(list)
        for second in answered:
            for parameter, column in self.catalogue.inputs(second.query).items():
                if column and _is_stated_once(second.text, second.query.values[parameter]):
                    takers[column].append((second, parameter))
        for first in answered:
            column = self.catalogue.output(first.query)
            if column in takers and len(first.rows) == 1:
                yield partial(self._link, first, *self.walker.pick(takers[column]))

    def _link(
        self, first: AnsweredQuestion, second: AnsweredQuestion, parameter: str
    ) -> Iterator[CandidateTask]:
        ((bridge,),) = first.rows
        filled = SqlQuery(second.query.sql, {**second.query.values, parameter: bridge})
        rows = answer_rows(filled, self.catalogue.database, max_rows=20)
        replaced = _whole_word(second.query.values[parameter])
        backgrounds = [first.background, replaced.sub("X", second.background)]
        yield CandidateTask(
            prompt=f"First: {first.text} Then, calling that answer X: "
            + replaced.sub("X", second.text),
            steps=[
                {**self.catalogue.step(first.query), "as": "hop_1"},
                {**self.catalogue.step(filled, {parameter: "${hop_1.rows[0][0]}"}), "as": "hop_2"},
            ],
            outputs=["hop_2"],
            query=filled,
            rows=rows,
            answer=rows_as_answer(rows),
            instructions="\n".join(filter(None, backgrounds)),
            bridges=[bridge],
            tags={"hops": 2, "sources": "endpoints"},
        )


def multi_hop_candidate(
    asked: HopQuestion, given: dict[ColumnName, Cell], catalogue: EndpointCatalogue
) -> CandidateTask:
    """Return the task for a walk's question. Raises `UnusableTask` if one call would answer it."""
    chain = asked.chain
    rows = run_query(chain.query, catalogue.database)
    if len(chain.steps) > 1 and catalogue.answers_in_one_call(given, rows):
        raise UnusableTask("one call gives the answer")
    return CandidateTask(
        prompt=asked.text,
        steps=chain.steps,
        outputs=[chain.steps[-1]["as"]],
        query=chain.query,
        rows=rows,
        answer=rows_as_answer([(chain.value,)]),
        bridges=chain.bridges,
        tags={"hops": len(chain.steps), "sources": "endpoints"},
    )


def _whole_word(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w)")


def _is_stated_once(text: str, value: Cell) -> bool:
    return isinstance(value, str) and value != "" and len(_whole_word(value).findall(text)) == 1
