"""Questions of several hops, made by walking from row to row."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from misstep.core.expressions import literal
from misstep.core.values import JsonObject
from misstep.generation.database.endpoints import Catalogue, Input
from misstep.generation.database.names import parameter_name
from misstep.generation.database.queries import Query, sound_rows
from misstep.generation.database.questions import AGGREGATES, EXTREMES
from misstep.generation.database.sampler import NoMaterial, Sampler
from misstep.generation.database.schema import Entity, Field, Link, sayable
from misstep.generation.plans import placeholder
from misstep.worlds.sql.database import Cell, quoted

MOST_HOPS = 5


class Trail(Struct, frozen=True):
    """A value, and the calls that lead to it."""

    value: Cell
    spelt: Cell  # as the next step of the plan has it
    query: Query  # the whole way as one query, to verify the calls against
    steps: tuple[JsonObject, ...] = ()
    bridges: tuple[Cell, ...] = ()  # every value on the way that the question must not give


class Subject(Struct, frozen=True):
    """One row, known by the trail's value in one of its columns."""

    entity: Entity
    field: Field
    trail: Trail
    phrase: str
    given: dict[Input, Cell]  # what the question itself states
    preface: str = ""  # sentences that come before the question
    nested: int = 0  # how many descriptions the phrase holds
    last_link: Link | None = None


class Asked(NamedTuple):
    text: str
    trail: Trail


def known(value: Cell) -> Trail:
    return Trail(value, literal(value), Query("SELECT :start", {"start": value}))


def named(entity: Entity, field: Field, value: Cell, phrase: str = "") -> Subject:
    given = {(entity.name, field.name): value}
    return Subject(entity, field, known(value), phrase or entity.called(field, value), given)


class Walker:
    """Each method raises `NoMaterial` where the schema offers no such way, or `Unfit`."""

    def __init__(self, sampler: Sampler, catalogue: Catalogue) -> None:
        self.sampler, self.catalogue = sampler, catalogue
        self.schema, self.pick = sampler.schema, sampler.pick

    def hop(self, trail: Trail, output: str, by: Field, tail: str = "") -> Trail:
        """One call: select the output from the rows whose column `by` has the trail's value."""
        name = parameter_name(by.name)
        head = f"SELECT {output} FROM {quoted(by.table)} WHERE {by.sql} ="
        query = Query(f"{head} :{name}{tail}", {name: trail.value})
        ((value,),) = sound_rows(query, self.schema.database, most=1)
        bind = f"hop_{len(trail.steps) + 1}"
        return Trail(
            value,
            placeholder(f"{bind}.rows[0][0]"),
            Query(f"{head} ({trail.query.sql}){tail}", trail.query.values),
            (*trail.steps, {**self.catalogue.step(query, {name: trail.spelt}), "as": bind}),
            (*trail.bridges, trail.value) if trail.steps else (),
        )

    def read(self, subject: Subject, field: Field) -> Trail:
        """The subject's value in a column, which takes no call if that is how it is known."""
        if field == subject.field:
            return subject.trail
        return self.hop(subject.trail, field.sql, subject.field)

    def start(self, entity: Entity | None = None) -> Subject:
        entity = entity or self.sampler.entity()
        field = self.sampler.handle(entity)
        return named(entity, field, *self.pick(self.sampler.rows([field.sql], quoted(entity.name))))

    def move(self, subject: Subject) -> Subject:
        if subject.nested >= 2:  # more than two descriptions in one sentence cannot be read
            preface = f"{subject.preface}Take {subject.phrase}. "
            subject = replace(
                subject, preface=preface, phrase=f"that {subject.entity.noun}", nested=0
            )
        moves: list[Callable[[Subject], Subject]] = [self.parent, self._top_child, self._top_peer]
        moved = self.sampler.random.choices(moves, weights=[4, 2, 1])[0](subject)
        if not sayable(moved.trail.value):
            raise NoMaterial
        return replace(moved, nested=subject.nested + 1)

    def parent(self, subject: Subject, among: list[Link] | None = None) -> Subject:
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

    def _children(self, subject: Subject) -> tuple[Link, Entity, str]:
        """A link that leads here, its table, and the words for the rows that it links."""
        link = self.pick(self.schema.children(subject.entity))
        child = self.schema.entities[link.child.table]
        if link.role == subject.entity.noun:
            return link, child, f"{child.plural} that belong to {subject.phrase}"
        return link, child, f"{child.plural} whose {link.role} is {subject.phrase}"

    def _peers(self, subject: Subject) -> tuple[Field, str]:
        shared = self.pick(subject.entity.having("category"))
        return shared, f"{subject.entity.plural} with the same {shared.words} as {subject.phrase}"

    def _top_child(self, subject: Subject) -> Subject:
        link, child, among = self._children(subject)
        top = self._top(subject, child, link.parent, link.child, among)
        return replace(top, last_link=link)

    def _top_peer(self, subject: Subject) -> Subject:
        shared, among = self._peers(subject)
        return replace(self._top(subject, subject.entity, shared, shared, among), last_link=None)

    def _top(self, subject: Subject, entity: Entity, own: Field, by: Field, among: str) -> Subject:
        measure, end = self.pick(entity.having("measure")), self.pick(list(EXTREMES))
        key = entity.key or self.sampler.handle(entity)
        tail = f" AND {measure.sql} IS NOT NULL ORDER BY {measure.sql} {EXTREMES[end]} LIMIT 1"
        trail = self.hop(self.read(subject, own), key.sql, by, tail)
        phrase = f"the {entity.noun} with the {end} {measure.words} among the {among}"
        return replace(subject, entity=entity, field=key, trail=trail, phrase=phrase)

    def ask(self, subject: Subject) -> Asked:
        endings: list[Callable[[Subject], Asked]]
        endings = [self.ask_column, self._ask_children, self._ask_peers]
        asked = self.sampler.random.choices(endings, weights=[3, 1, 1])[0](subject)
        return Asked(subject.preface + asked.text, asked.trail)

    def ask_column(self, subject: Subject, field: Field | None = None) -> Asked:
        fields = subject.entity.having("label", "category", "measure", "detail")
        field = field or self.pick([other for other in fields if other != subject.field])
        return Asked(f"What is the {field.words} of {subject.phrase}?", self.read(subject, field))

    def _ask_children(self, subject: Subject) -> Asked:
        link, child, among = self._children(subject)
        return self._ask_total(self.read(subject, link.parent), child, link.child, among)

    def _ask_peers(self, subject: Subject) -> Asked:
        shared, among = self._peers(subject)
        among = f"{among} (itself included)"
        return self._ask_total(self.read(subject, shared), subject.entity, shared, among)

    def _ask_total(self, trail: Trail, entity: Entity, by: Field, among: str) -> Asked:
        measure, how = self.pick([None, *entity.having("measure")]), self.pick(list(AGGREGATES))
        if measure is None:
            return Asked(f"What is the number of {among}?", self.hop(trail, "COUNT(*)", by))
        total = self.hop(trail, f"{AGGREGATES[how]}({measure.sql})", by)
        return Asked(f"What is the {how} {measure.words} of the {among}?", total)

    def walk(self, subject: Subject, hops: int) -> Asked:
        """A question about a row some way from the subject. It takes about that many calls."""
        while len(subject.trail.steps) < hops - 1:
            subject = self.move(subject)
        asked = self.ask(subject)
        values = (*asked.trail.bridges, asked.trail.value)
        is_circular = len(set(values)) < len(values)
        if len(asked.trail.steps) > MOST_HOPS or is_circular or not asked.trail.value:
            raise NoMaterial
        return asked
