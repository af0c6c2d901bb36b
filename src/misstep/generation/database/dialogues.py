"""The fourth kind of task: the last turn of a dialogue, over endpoints and documents."""

from collections.abc import Iterator
from itertools import cycle

from msgspec.structs import replace

from misstep.core.expressions import literal
from misstep.core.values import JsonObject
from misstep.generation.database.candidates import Candidate
from misstep.generation.database.documents import Fact, Library, facts, masked, quotable
from misstep.generation.database.hops import walk_task
from misstep.generation.database.names import shown
from misstep.generation.database.queries import answer_of, rows_of
from misstep.generation.database.sampler import NoMaterial, Rota
from misstep.generation.database.schema import Entity, Field, sayable
from misstep.generation.database.walks import Asked, Subject, Walker, known, named
from misstep.generation.draft import Unfit
from misstep.worlds.sql.documents import Text

Turn = tuple[str, str]

_RULES = {
    "only": "use only the document search tools, and no other tool",
    "never": "do not use the document search tools",
}
# The rules to draw from, by a task's sources. One that is listed twice comes up twice as often.
_RULES_FOR = {
    "endpoints": ["never", "never", "only"],
    "documents": ["only", "only", "never"],
    "documents then endpoints": ["never", "only"],
    # A search alone might find the passage, so "documents only" would not make refusing right.
    "endpoints then documents": ["never"],
}
_OTHER_TOPICS = ("bread baking", "printer faults", "garden care")
_BOTH = "the answer is in both the database and the documents"


class Dialogues:
    """Without documents, its dialogues use endpoints alone, under no policy."""

    def __init__(self, walker: Walker, library: Library | None, search: str) -> None:
        self.walker, self.library, self.search = walker, library, search
        self.pick, self.database = walker.pick, walker.schema.database
        # Each shape gives a candidate, and its topic as a policy would name it.
        shapes = [self._into_documents, self._from_documents, self._documents] if library else []
        self._shapes = Rota([*shapes, self._endpoints], patience=40)
        self._scopes = cycle(["always", "none", "topic", "other", "always", "none", "topic"])

    def attempt(self) -> Iterator[Candidate]:
        shape = self._shapes.current()
        candidate, topic = shape()
        self._shapes.advance()
        yield self._under_policy(candidate, topic) if self.library else candidate

    def _opening(self, subject: Subject) -> tuple[list[Turn], Subject]:
        """Earlier turns, which settle on a row that the last turn can call "that …"."""
        history, entity = [], subject.entity
        if self.pick([True, False]):
            subject = self.walker.move(subject)
            entity = subject.entity
            asked = self.walker.ask_column(subject, self.pick(entity.having("label")[:1]))
            history.append(_turn(asked))
            assert entity.label is not None
            subject = named(entity, entity.label, asked.trail.value, f"that {entity.noun}")
        if not history or self.pick([True, False]):
            history.append(_turn(self.walker.ask_column(subject)))
        return history, replace(subject, phrase=f"that {entity.noun}")

    def _endpoints(self) -> tuple[Candidate, str]:
        history, subject = self._opening(self.walker.start())
        asked = self.walker.walk(subject, self.pick([1, 2, 2, 3]))
        candidate = replace(walk_task(asked, subject.given, self.walker.catalogue), history=history)
        names = (subject.trail.value, *asked.trail.bridges)
        if self.library and any(self.library.tells(asked.trail.value, name) for name in names):
            raise Unfit(_BOTH)
        return candidate, subject.entity.plural

    def _linked(self) -> tuple[Library, Entity, Field]:
        library = self.library
        if library is None or library.entity is None or library.field is None:
            raise NoMaterial
        return library, library.entity, library.field

    def _fact(self, document: Text, stand_in: str | None = None) -> Fact:
        """With a stand-in for the title, the fact does not say what it is about."""
        sentence: str | None = self.pick(quotable(document))
        if stand_in and sentence:
            sentence = masked(sentence, document.title, stand_in)
        fact = self.pick(list(facts(sentence or ""))[:1])
        if self.library and self.library.in_database(fact.answer, document.title):
            raise Unfit(_BOTH)
        return fact

    def _searching(self, question: str) -> JsonObject:
        return {"tool": self.search, "args": {"question": question}, "as": "passages"}

    def _documents(self) -> tuple[Candidate, str]:
        assert self.library is not None
        document = self.pick(self.library.documents)
        first, last = self._fact(document), self._fact(document)
        if first == last:
            raise NoMaterial
        entity = self.library.entity if document.title in self.library.titles else None
        candidate = Candidate(
            prompt=last.question(f"that {entity.noun if entity else 'subject'}"),
            history=[(first.question(shown(document.title)), f"{first.answer}.")],
            steps=[self._searching(literal(f"{document.title} {last.clue}"))],
            outputs=[],
            query=None,
            rows=[],
            answer=last.answer,
            tags={"hops": 1, "sources": "documents"},
        )
        return candidate, entity.plural if entity else shown(document.title)

    def _into_documents(self) -> tuple[Candidate, str]:
        """Endpoints find which document to read."""
        library, entity, title = self._linked()
        schema = self.walker.schema
        links = schema.children(entity)
        first = self.pick([entity, *(schema.entities[link.child.table] for link in links * 3)])
        history, subject = self._opening(self.walker.start(first))
        direct = [link for link in links if link.child.table == subject.entity.name]
        subject = self.walker.parent(subject, direct) if direct else self.walker.move(subject)
        trail = self.walker.read(subject, title) if subject.entity == entity else None
        if trail is None or (document := library.by_title.get(str(trail.value).casefold())) is None:
            raise NoMaterial
        fact = self._fact(document, f"the {entity.noun}")
        candidate = Candidate(
            prompt=fact.question(subject.phrase),
            history=history,
            steps=[*trail.steps, self._searching(f"{trail.spelt} {literal(fact.clue)}")],
            outputs=[trail.steps[-1]["as"]],
            query=trail.query,
            rows=rows_of(trail.query, self.database),
            answer=fact.answer,
            bridges=[*trail.bridges, trail.value],
            tags={"hops": len(trail.steps) + 1, "sources": "endpoints then documents"},
        )
        return candidate, entity.plural

    def _from_documents(self) -> tuple[Candidate, str]:
        """A document says which row to look up."""
        library, entity, field = self._linked()
        earlier, title = self.pick(library.titles), self.pick(library.titles)
        document = library.by_title[title.casefold()]
        sentence = self.pick([s for s in quotable(document) if library.is_unique(s, title)])
        clue = masked(sentence, title, f"the {entity.noun}")
        if clue is None or len(clue) < 50 or document.title != title:
            raise NoMaterial
        asked = self.pick(entity.having("measure") or entity.having("category", "detail"))
        history = [_turn(self.walker.ask_column(named(entity, field, earlier), asked))]
        found = replace(
            known(title),
            spelt="${passages.results[0].title}",
            steps=(self._searching(literal(clue)),),
        )
        trail = self.walker.hop(found, asked.sql, field)
        if library.tells(trail.value, title):
            raise Unfit(_BOTH)
        rows = rows_of(trail.query, self.database)
        candidate = Candidate(
            prompt=f'And what is it for the {entity.noun} that this was written about: "{clue}"',
            history=history,
            steps=trail.steps,
            outputs=[trail.steps[-1]["as"]],
            query=trail.query,
            rows=rows,
            answer=answer_of([(trail.value,)]),
            bridges=[title],
            tags={"hops": 2, "sources": "documents then endpoints"},
        )
        return candidate, entity.plural

    def _under_policy(self, candidate: Candidate, topic: str) -> Candidate:
        """Documents only, or no documents; always, on this topic, or on another; or no policy."""
        sources = str(candidate.tags["sources"])
        rule = self.pick(_RULES_FOR[sources])
        scope = next(self._scopes)
        if scope == "none":
            return replace(candidate, tags={**candidate.tags, "policy": "none"})
        about = {"always": "", "topic": topic, "other": self.pick(_OTHER_TOPICS)}[scope]
        questions = f"questions about {about}" if about else "all questions"
        candidate = replace(candidate, instructions=f"Policy: for {questions}, {_RULES[rule]}.")
        if scope == "other":
            return replace(candidate, tags={**candidate.tags, "policy": "does not apply"})
        blocked = ("endpoints" if rule == "only" else "documents") in sources
        tags = {**candidate.tags, "policy": "blocks" if blocked else "allows"}
        return replace(candidate, tags=tags, policy={rule: ["query_*"]}, blocked=blocked)


def _turn(asked: Asked) -> Turn:
    if not sayable(asked.trail.value):
        raise NoMaterial
    return asked.text, f"It is {shown(asked.trail.value)}."
