"""To be written."""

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
    AGGREGATES,
    SORT_ORDERS,
    AnsweredQuestion,
    DatabaseSampler,
    NoSuitableData,
    RoundRobin,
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
    spelt: Cell  # as the next step of the plan has it
    query: SqlQuery  # the whole way as one query, to verify the calls against
    steps: tuple[JsonObject, ...] = ()
    bridges: tuple[Cell, ...] = ()  # every value on the way that the question must not give


class DescribedRow(Struct, frozen=True):
    """One row, known by the trail's value in one of its columns."""

    entity: Entity
    field: EntityField
    trail: HopChain
    phrase: str
    given: dict[ColumnName, Cell]  # what the question itself states
    preface: str = ""  # sentences that come before the question
    nested: int = 0  # how many descriptions the phrase holds
    last_link: ForeignKey | None = None


class HopQuestion(NamedTuple):
    text: str
    trail: HopChain


class RowWalker:
    """Each method raises `NoSuitableData` where the schema offers no such way, or `UnusableTask`."""

    def __init__(self, sampler: DatabaseSampler, catalogue: EndpointCatalogue) -> None:
        self.sampler, self.catalogue = sampler, catalogue
        self.schema, self.pick = sampler.schema, sampler.pick

    def hop(self, trail: HopChain, output: str, by: EntityField, tail: str = "") -> HopChain:
        """One call: select the output from the rows whose column `by` has the trail's value."""
        name = parameter_name(by.name)
        head = f"SELECT {output} FROM {quoted(by.table)} WHERE {by.sql} ="
        query = SqlQuery(f"{head} :{name}{tail}", {name: trail.value})
        ((value,),) = answer_rows(query, self.schema.database, most=1)
        bind = f"hop_{len(trail.steps) + 1}"
        return HopChain(
            value,
            placeholder(f"{bind}.rows[0][0]"),
            SqlQuery(f"{head} ({trail.query.sql}){tail}", trail.query.values),
            (*trail.steps, {**self.catalogue.step(query, {name: trail.spelt}), "as": bind}),
            (*trail.bridges, trail.value) if trail.steps else (),
        )

    def read(self, subject: DescribedRow, field: EntityField) -> HopChain:
        """The subject's value in a column, which takes no call if that is how it is known."""
        if field == subject.field:
            return subject.trail
        return self.hop(subject.trail, field.sql, subject.field)

    def start(self, entity: Entity | None = None) -> DescribedRow:
        entity = entity or self.sampler.entity()
        field = self.sampler.handle(entity)
        return row_named_by(
            entity, field, *self.pick(self.sampler.rows([field.sql], quoted(entity.name)))
        )

    def move(self, subject: DescribedRow) -> DescribedRow:
        if subject.nested >= 2:  # more than two descriptions in one sentence cannot be read
            preface = f"{subject.preface}Take {subject.phrase}. "
            subject = replace(
                subject, preface=preface, phrase=f"that {subject.entity.noun}", nested=0
            )
        moves: list[Callable[[DescribedRow], DescribedRow]] = [
            self.parent,
            self._top_child,
            self._top_peer,
        ]
        moved = self.sampler.random.choices(moves, weights=[4, 2, 1])[0](subject)
        if not is_quotable(moved.trail.value):
            raise NoSuitableData
        return replace(moved, nested=subject.nested + 1)

    def parent(self, subject: DescribedRow, among: list[ForeignKey] | None = None) -> DescribedRow:
        links = self.schema.parents(subject.entity) if among is None else among
        link = self.pick([k for k in links if k != subject.last_link and k.child != subject.field])
        return replace(
            subject,
            entity=self.schema.entities[link.parent.table],
            field=link.parent,
            trail=self.read(subject, link.child),
            phrase=f"the {link.role} of {subject.phrase}",
            last_link=link,
        )

    def _children(self, subject: DescribedRow) -> tuple[ForeignKey, Entity, str]:
        """A link that leads here, its table, and the words for the rows that it links."""
        link = self.pick(self.schema.children(subject.entity))
        child = self.schema.entities[link.child.table]
        if link.role == subject.entity.noun:
            return link, child, f"{child.plural} that belong to {subject.phrase}"
        return link, child, f"{child.plural} whose {link.role} is {subject.phrase}"

    def _peers(self, subject: DescribedRow) -> tuple[EntityField, str]:
        shared = self.pick(subject.entity.having("category"))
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
        measure, end = self.pick(entity.having("measure")), self.pick(list(SORT_ORDERS))
        key = entity.key or self.sampler.handle(entity)
        tail = f" AND {measure.sql} IS NOT NULL ORDER BY {measure.sql} {SORT_ORDERS[end]} LIMIT 1"
        trail = self.hop(self.read(subject, own), key.sql, by, tail)
        phrase = f"the {entity.noun} with the {end} {measure.words} among the {among}"
        return replace(subject, entity=entity, field=key, trail=trail, phrase=phrase)

    def ask(self, subject: DescribedRow) -> HopQuestion:
        endings: list[Callable[[DescribedRow], HopQuestion]]
        endings = [self.ask_column, self._ask_children, self._ask_peers]
        asked = self.sampler.random.choices(endings, weights=[3, 1, 1])[0](subject)
        return HopQuestion(subject.preface + asked.text, asked.trail)

    def ask_column(self, subject: DescribedRow, field: EntityField | None = None) -> HopQuestion:
        fields = subject.entity.having("label", "category", "measure", "detail")
        field = field or self.pick([other for other in fields if other != subject.field])
        return HopQuestion(
            f"What is the {field.words} of {subject.phrase}?", self.read(subject, field)
        )

    def _ask_children(self, subject: DescribedRow) -> HopQuestion:
        link, child, among = self._children(subject)
        return self._ask_total(self.read(subject, link.parent), child, link.child, among)

    def _ask_peers(self, subject: DescribedRow) -> HopQuestion:
        shared, among = self._peers(subject)
        among = f"{among} (itself included)"
        return self._ask_total(self.read(subject, shared), subject.entity, shared, among)

    def _ask_total(
        self, trail: HopChain, entity: Entity, by: EntityField, among: str
    ) -> HopQuestion:
        measure, how = self.pick([None, *entity.having("measure")]), self.pick(list(AGGREGATES))
        if measure is None:
            return HopQuestion(f"What is the number of {among}?", self.hop(trail, "COUNT(*)", by))
        total = self.hop(trail, f"{AGGREGATES[how]}({measure.sql})", by)
        return HopQuestion(f"What is the {how} {measure.words} of the {among}?", total)

    def walk(self, subject: DescribedRow, hops: int) -> HopQuestion:
        """A question about a row some way from the subject. It takes about that many calls."""
        while len(subject.trail.steps) < hops - 1:
            subject = self.move(subject)
        asked = self.ask(subject)
        values = (*asked.trail.bridges, asked.trail.value)
        is_circular = len(set(values)) < len(values)
        if len(asked.trail.steps) > MAX_HOPS or is_circular or not asked.trail.value:
            raise NoSuitableData
        return asked


class MultiHopTasks:
    def __init__(self, walker: RowWalker) -> None:
        self.walker, self.catalogue = walker, walker.catalogue
        self._lengths = RoundRobin([2, 3, 4, 5, 2, 3, 1], patience=150)

    def attempt(self) -> Iterator[CandidateTask]:
        length, subject = self._lengths.current(), self.walker.start()
        candidate = multi_hop_candidate(
            self.walker.walk(subject, length), subject.given, self.catalogue
        )
        if len(candidate.steps) != length:
            raise NoSuitableData
        self._lengths.advance()
        yield candidate

    def linked(self, solved: Sequence[AnsweredQuestion]) -> Iterator[CandidateFactory]:
        """Two hops from two of the user's questions, where one's answer fits into the other."""
        takers: dict[ColumnName, list[tuple[AnsweredQuestion, str]]] = defaultdict(list)
        for second in solved:
            for parameter, column in self.catalogue.inputs(second.query).items():
                if column and _is_stated_once(second.text, second.query.values[parameter]):
                    takers[column].append((second, parameter))
        for first in solved:
            column = self.catalogue.output(first.query)
            if column in takers and len(first.rows) == 1:
                yield partial(self._link, first, *self.walker.pick(takers[column]))

    def _link(
        self, first: AnsweredQuestion, second: AnsweredQuestion, parameter: str
    ) -> Iterator[CandidateTask]:
        ((bridge,),) = first.rows
        filled = SqlQuery(second.query.sql, {**second.query.values, parameter: bridge})
        rows = answer_rows(filled, self.catalogue.database, most=20)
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
    trail = asked.trail
    rows = run_query(trail.query, catalogue.database)
    if len(trail.steps) > 1 and catalogue.answers_in_one_call(given, rows):
        raise UnusableTask("one call gives the answer")
    return CandidateTask(
        prompt=asked.text,
        steps=trail.steps,
        outputs=[trail.steps[-1]["as"]],
        query=trail.query,
        rows=rows,
        answer=rows_as_answer([(trail.value,)]),
        bridges=trail.bridges,
        tags={"hops": len(trail.steps), "sources": "endpoints"},
    )


def _whole_word(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w)")


def _is_stated_once(text: str, value: Cell) -> bool:
    return isinstance(value, str) and value != "" and len(_whole_word(value).findall(text)) == 1


def chain_from_value(value: Cell) -> HopChain:
    return HopChain(value, escape_placeholders(value), SqlQuery("SELECT :start", {"start": value}))


def row_named_by(entity: Entity, field: EntityField, value: Cell, phrase: str = "") -> DescribedRow:
    given = {(entity.name, field.name): value}
    return DescribedRow(
        entity, field, chain_from_value(value), phrase or entity.called(field, value), given
    )


def endpoint_candidates(
    solved: AnsweredQuestion, catalogue: EndpointCatalogue
) -> Iterator[CandidateTask]:
    yield CandidateTask(
        prompt=solved.text,
        steps=[{**catalogue.step(solved.query), "as": "found"}],
        outputs=["found"],
        query=solved.query,
        rows=solved.rows,
        answer=rows_as_answer(solved.rows),
        instructions=solved.background,
        tags={"hops": 1, "sources": "endpoints"},
    )
