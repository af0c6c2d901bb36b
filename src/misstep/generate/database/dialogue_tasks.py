"""Tasks of the kind `dialogue`: the last turn of a conversation, over endpoints and documents."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from typing import NamedTuple

from msgspec.structs import replace

from misstep.core.values import JsonObject
from misstep.generate.database.candidates import CandidateTask
from misstep.generate.database.endpoint_tasks import (
    DescribedRow,
    HopQuestion,
    RowWalker,
    chain_from_value,
    multi_hop_candidate,
    row_named_by,
)
from misstep.generate.database.queries import rows_as_answer, run_query
from misstep.generate.database.questions import NoSuitableData, RoundRobin
from misstep.generate.database.schema import (
    DatabaseSchema,
    Entity,
    EntityField,
    is_quotable,
    quote_cell,
)
from misstep.generate.draft import UnusableTask
from misstep.plans.expressions import escape_placeholders
from misstep.text.tokens import mentions
from misstep.worlds.sql.database import Cell, QueryFailed, quoted
from misstep.worlds.sql.documents import TitledText, sentences

_PastExchange = tuple[str, str]

_POLICIES = {
    "only": "use only the document search tools, and no other tool",
    "never": "do not use the document search tools",
}
# The rules to draw from, by a task's sources. One that is listed twice comes up twice as often.
_POLICIES_BY_SOURCES = {
    "endpoints": ["never", "never", "only"],
    "documents": ["only", "only", "never"],
    "documents then endpoints": ["never", "only"],
    # A search alone might find the passage, so "documents only" would not make refusing right.
    "endpoints then documents": ["never"],
}
_OTHER_TOPICS = ("bread baking", "printer faults", "garden care")
_ANSWER_IN_BOTH = "the answer is in both the database and the documents"

_YEAR = r"(1\d{3}|20\d\d)"
_OPENS_WITH_YEAR = re.compile(rf"In {_YEAR}, (.+?)\.?")
_ENDS_WITH_YEAR = re.compile(rf"(.+) in {_YEAR}\.?")
_FIGURE = re.compile(r"(?<![\w.,/-])(?:\d{1,3}(?:,\d{3})+|\d{2,})(?:\.\d+)?(?![\w/-]|[.,]\d)")
_PROPER_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*(?![\w'’-]| [A-Z])")
_GAP = "____"


class DocumentFact(NamedTuple):
    """A sentence with one value taken out of it."""

    clue: str
    answer: Cell

    def question(self, about: str) -> str:
        if _GAP in self.clue:
            return f'What fills the gap in this statement about {about}: "{self.clue}"'
        return f'For {about}, in what year did this happen: "{self.clue}"?'


class DocumentCollection:
    """The user's documents, and the rows of the database that they are about."""

    def __init__(self, documents: Sequence[TitledText], schema: DatabaseSchema) -> None:
        self.documents, self.schema = documents, schema
        self.by_title = {document.title.casefold(): document for document in documents}
        self._folded = [f"{d.title} {d.text}".casefold().replace(",", "") for d in documents]
        # The table that the documents are about, its column of titles, and the titles in it.
        self.entity: Entity | None = None
        self.field: EntityField | None = None
        self.titles: list[str] = []
        for entity in schema.entities.values():
            for field in entity.with_role("label", "detail", "key"):
                if len(titles := self._titles_in(field)) > len(self.titles):
                    self.entity, self.field, self.titles = entity, field, titles

    def _titles_in(self, field: EntityField) -> list[str]:
        sql = f"SELECT {field.sql} FROM {quoted(field.table)} WHERE typeof({field.sql}) = 'text'"
        with suppress(QueryFailed), self.schema.database.cursor(sql) as cursor:
            return sorted({title for (title,) in cursor if title.casefold() in self.by_title})
        return []

    def states(self, answer: Cell, name: Cell) -> bool:
        """Return whether a document that has the name also has the answer."""
        whole = int(answer) if isinstance(answer, float) and answer.is_integer() else answer
        parts = [str(part).casefold().replace(",", "") for part in (whole, name)]
        texts = zip(self.documents, self._folded, strict=True)
        likely = (d for d, folded in texts if all(part in folded for part in parts))
        return any(mentions(f"{document.title}\n{document.text}", answer) for document in likely)

    def in_database(self, answer: Cell, title: str) -> bool:
        """Return whether the document's own row has the answer, or a row that links to it."""
        if self.entity is None or self.field is None:
            return False
        own = f"FROM {quoted(self.entity.name)} WHERE {self.field.sql} = ? COLLATE NOCASE"
        queries = [f"SELECT * {own}"] + [
            f"SELECT * FROM {quoted(link.child.table)} "
            f"WHERE {link.child.sql} IN (SELECT {link.parent.sql} {own})"
            for link in self.schema.children(self.entity)
        ]
        try:
            rows = [row for sql in queries for row in self.schema.database.query(sql, [title]).rows]
        except QueryFailed:
            return True
        return any(str(answer) in str(cell) for row in rows for cell in row)

    def is_unique(self, sentence: str, title: str) -> bool:
        """Return whether no other document says the same of its own subject."""
        parts = [part.casefold().replace(",", "") for part in sentence.split(title)]
        return sum(all(part in folded for part in parts) for folded in self._folded) == 1


class DialogueTasks:
    """Makes candidates of each form in turn, some under a policy on which tools may be used.

    Without documents, its dialogues use endpoints alone, under no policy.
    """

    def __init__(
        self, walker: RowWalker, collection: DocumentCollection | None, search: str
    ) -> None:
        self.walker, self.collection, self.search = walker, collection, search
        self.pick, self.database = walker.pick, walker.schema.database
        # Each shape gives a candidate, and its topic as a policy would name it.
        forms = (
            [self._endpoints_then_documents, self._documents_then_endpoints, self._documents_only]
            if collection
            else []
        )
        self._forms = RoundRobin([*forms, self._endpoints_only], max_tries=40)
        self._scopes = cycle(["always", "none", "topic", "other", "always", "none", "topic"])

    def attempt(self) -> Iterator[CandidateTask]:
        form = self._forms.current()
        candidate, topic = form()
        self._forms.advance()
        yield self._under_policy(candidate, topic) if self.collection else candidate

    def _earlier_turns(self, subject: DescribedRow) -> tuple[list[_PastExchange], DescribedRow]:
        """Return earlier turns, and the row that they settle on, which the last calls "that …"."""
        history, entity = [], subject.entity
        if self.pick([True, False]):
            subject = self.walker.move(subject)
            entity = subject.entity
            asked = self.walker.ask_column(subject, self.pick(entity.with_role("label")[:1]))
            history.append(_past_exchange(asked))
            assert entity.label is not None
            subject = row_named_by(entity, entity.label, asked.chain.value, f"that {entity.noun}")
        if not history or self.pick([True, False]):
            history.append(_past_exchange(self.walker.ask_column(subject)))
        return history, replace(subject, phrase=f"that {entity.noun}")

    def _endpoints_only(self) -> tuple[CandidateTask, str]:
        history, subject = self._earlier_turns(self.walker.start())
        asked = self.walker.walk(subject, self.pick([1, 2, 2, 3]))
        candidate = replace(
            multi_hop_candidate(asked, subject.given, self.walker.catalogue), history=history
        )
        names = (subject.chain.value, *asked.chain.bridges)
        if self.collection and any(
            self.collection.states(asked.chain.value, name) for name in names
        ):
            raise UnusableTask(_ANSWER_IN_BOTH)
        return candidate, subject.entity.plural

    def _linked_table(self) -> tuple[DocumentCollection, Entity, EntityField]:
        collection = self.collection
        if collection is None or collection.entity is None or collection.field is None:
            raise NoSuitableData
        return collection, collection.entity, collection.field

    def _fact(self, document: TitledText, stand_in: str | None = None) -> DocumentFact:
        """Return a random fact of the document. A stand-in for the title hides what it is about."""
        sentence: str | None = self.pick(_quotable_sentences(document))
        if stand_in and sentence:
            sentence = _without_title(sentence, document.title, stand_in)
        fact = self.pick(list(_facts_in_sentence(sentence or ""))[:1])
        if self.collection and self.collection.in_database(fact.answer, document.title):
            raise UnusableTask(_ANSWER_IN_BOTH)
        return fact

    def _search_step(self, question: str) -> JsonObject:
        return {"tool": self.search, "args": {"question": question}, "as": "passages"}

    def _documents_only(self) -> tuple[CandidateTask, str]:
        assert self.collection is not None
        document = self.pick(self.collection.documents)
        first, last = self._fact(document), self._fact(document)
        if first == last:
            raise NoSuitableData
        entity = self.collection.entity if document.title in self.collection.titles else None
        candidate = CandidateTask(
            prompt=last.question(f"that {entity.noun if entity else 'subject'}"),
            history=[(first.question(quote_cell(document.title)), f"{first.answer}.")],
            steps=[self._search_step(escape_placeholders(f"{document.title} {last.clue}"))],
            outputs=[],
            query=None,
            rows=[],
            answer=last.answer,
            tags={"hops": 1, "sources": "documents"},
        )
        return candidate, entity.plural if entity else quote_cell(document.title)

    def _endpoints_then_documents(self) -> tuple[CandidateTask, str]:
        """Make a task in which endpoints find which document to read."""
        collection, entity, title = self._linked_table()
        schema = self.walker.schema
        links = schema.children(entity)
        first = self.pick([entity, *(schema.entities[link.child.table] for link in links * 3)])
        history, subject = self._earlier_turns(self.walker.start(first))
        direct = [link for link in links if link.child.table == subject.entity.name]
        subject = self.walker.parent(subject, direct) if direct else self.walker.move(subject)
        chain = self.walker.read(subject, title) if subject.entity == entity else None
        if (
            chain is None
            or (document := collection.by_title.get(str(chain.value).casefold())) is None
        ):
            raise NoSuitableData
        fact = self._fact(document, f"the {entity.noun}")
        candidate = CandidateTask(
            prompt=fact.question(subject.phrase),
            history=history,
            steps=[
                *chain.steps,
                self._search_step(f"{chain.expression} {escape_placeholders(fact.clue)}"),
            ],
            outputs=[chain.steps[-1]["as"]],
            query=chain.query,
            rows=run_query(chain.query, self.database),
            answer=fact.answer,
            bridges=[*chain.bridges, chain.value],
            tags={"hops": len(chain.steps) + 1, "sources": "endpoints then documents"},
        )
        return candidate, entity.plural

    def _documents_then_endpoints(self) -> tuple[CandidateTask, str]:
        """Make a task in which a document says which row to look up."""
        collection, entity, field = self._linked_table()
        earlier, title = self.pick(collection.titles), self.pick(collection.titles)
        document = collection.by_title[title.casefold()]
        sentence = self.pick(
            [s for s in _quotable_sentences(document) if collection.is_unique(s, title)]
        )
        clue = _without_title(sentence, title, f"the {entity.noun}")
        if clue is None or len(clue) < 50 or document.title != title:
            raise NoSuitableData
        asked = self.pick(entity.with_role("measure") or entity.with_role("category", "detail"))
        history = [
            _past_exchange(self.walker.ask_column(row_named_by(entity, field, earlier), asked))
        ]
        found = replace(
            chain_from_value(title),
            expression="${passages.results[0].title}",
            steps=(self._search_step(escape_placeholders(clue)),),
        )
        chain = self.walker.hop(found, asked.sql, field)
        if collection.states(chain.value, title):
            raise UnusableTask(_ANSWER_IN_BOTH)
        rows = run_query(chain.query, self.database)
        candidate = CandidateTask(
            prompt=f'And what is it for the {entity.noun} that this was written about: "{clue}"',
            history=history,
            steps=chain.steps,
            outputs=[chain.steps[-1]["as"]],
            query=chain.query,
            rows=rows,
            answer=rows_as_answer([(chain.value,)]),
            bridges=[title],
            tags={"hops": 2, "sources": "documents then endpoints"},
        )
        return candidate, entity.plural

    def _under_policy(self, candidate: CandidateTask, topic: str) -> CandidateTask:
        """Return the candidate under the next sort of policy, which may be none.

        A policy allows only documents, or none; always, on this topic, or on another.
        """
        sources = str(candidate.tags["sources"])
        rule = self.pick(_POLICIES_BY_SOURCES[sources])
        scope = next(self._scopes)
        if scope == "none":
            return replace(candidate, tags={**candidate.tags, "policy": "none"})
        about = {"always": "", "topic": topic, "other": self.pick(_OTHER_TOPICS)}[scope]
        questions = f"questions about {about}" if about else "all questions"
        candidate = replace(candidate, instructions=f"Policy: for {questions}, {_POLICIES[rule]}.")
        if scope == "other":
            return replace(candidate, tags={**candidate.tags, "policy": "does not apply"})
        blocked = ("endpoints" if rule == "only" else "documents") in sources
        tags = {**candidate.tags, "policy": "blocks" if blocked else "allows"}
        return replace(candidate, tags=tags, policy={rule: ["query_*"]}, blocked=blocked)


def _past_exchange(asked: HopQuestion) -> _PastExchange:
    if not is_quotable(asked.chain.value):
        raise NoSuitableData
    return asked.text, f"It is {quote_cell(asked.chain.value)}."


def _quotable_sentences(document: TitledText) -> list[str]:
    return [s for s in sentences(document.text) if 30 <= len(s) <= 220 and '"' not in s]


def _without_title(sentence: str, title: str, stand_in: str) -> str | None:
    """Return the sentence without the title; None if a word like it remains, as "Peruvian"."""
    text = re.sub(rf"(?:\b[Tt]he )?(?<!\w){re.escape(title)}(?!\w)", lambda _: stand_in, sentence)
    stems = [word[:4] for word in re.findall(r"\w{4,}", title)] or [title]
    return None if any(stem in text for stem in stems) else text[0].upper() + text[1:]


def _facts_in_sentence(sentence: str) -> Iterator[DocumentFact]:
    """Yield the sentence's facts, the best first: a year, another figure, or else a name."""
    if found := _OPENS_WITH_YEAR.fullmatch(sentence):
        yield DocumentFact(found[2], int(found[1]))
    if (found := _ENDS_WITH_YEAR.fullmatch(sentence)) and not re.search(r",| and ", found[1]):
        yield DocumentFact(found[1], int(found[2]))
    for found in (*_FIGURE.finditer(sentence), *_PROPER_NAME.finditer(sentence)):
        digits = found[0].replace(",", "")
        answer = int(digits) if digits.isdecimal() and digits[0] != "0" else found[0]
        yield DocumentFact(f"{sentence[: found.start()]}{_GAP}{sentence[found.end() :]}", answer)
