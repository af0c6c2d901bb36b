"""Collecting verified candidates, from a database and the user's questions and documents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple, get_args

from misstep.core.state import DEFAULT_START, Clock
from misstep.core.values import digest
from misstep.core.world import World, WorldStart
from misstep.generate.database.candidates import CandidateFactory, CandidateTask, verify_candidate
from misstep.generate.database.dialogue_tasks import DialogueTasks, DocumentCollection
from misstep.generate.database.endpoint_tasks import MultiHopTasks, RowWalker, endpoint_candidates
from misstep.generate.database.endpoints import MAX_OFFERED_ENDPOINTS, EndpointCatalogue
from misstep.generate.database.questions import (
    AnsweredQuestion,
    DatabaseSampler,
    NoSuitableData,
    UserQuestion,
    answer_sampled_question,
    answer_user_question,
    sample_queries,
)
from misstep.generate.database.schema import DatabaseSchema
from misstep.generate.database.table_tasks import JoinedTables, table_candidates
from misstep.generate.draft import DroppedTask, UnusableTask
from misstep.text.words import slug
from misstep.worlds.sql import SqlSource, SqlToolConfig, SqlWorld
from misstep.worlds.sql.database import SqliteDatabase, TableCache
from misstep.worlds.sql.documents import DocumentSearch, TitledText

DatabaseTaskKind = Literal["table", "endpoint", "hops", "dialogue"]
KINDS: tuple[DatabaseTaskKind, ...] = get_args(DatabaseTaskKind)

DEFAULT_COUNT = 100
MAX_FAILED_TRIES = 600  # tries in a row that give no new task, before a kind counts as used up
# A query may do this much work. Unlike a time limit, that gives the same suite on any machine.
MAX_QUERY_STEPS, MAX_QUERY_SECONDS = 100_000_000, 120.0


class DatabaseInputs(NamedTuple):
    """What the user gave: the database, and perhaps questions and documents."""

    path: Path
    user_questions: Sequence[UserQuestion] = ()
    documents: Sequence[TitledText] = ()

    @property
    def name(self) -> str:
        return slug(self.path.stem)[:40] or "database"


class CandidateBuilder:
    """Makes candidates of each kind in turn. Those that verify are `kept`, the rest `dropped`."""

    def __init__(self, inputs: DatabaseInputs, seed: int) -> None:
        self.inputs, self.random = inputs, Random(seed)
        self.database = SqliteDatabase(inputs.path, MAX_QUERY_SECONDS, MAX_QUERY_STEPS)
        self.schema = DatabaseSchema(self.database)
        self.catalogue, self.joins = EndpointCatalogue(self.schema), JoinedTables(self.schema)
        self.sampler = DatabaseSampler(self.schema, self.random)
        walker = RowWalker(self.sampler, self.catalogue)
        self.collection = (
            DocumentCollection(inputs.documents, self.schema) if inputs.documents else None
        )
        self.search = DocumentSearch(inputs.name, inputs.documents)
        self.hops = MultiHopTasks(walker)
        self.dialogues = DialogueTasks(walker, self.collection, self.search.spec.name)
        self.kept: list[tuple[DatabaseTaskKind, CandidateTask]] = []
        self.dropped: list[DroppedTask] = []
        self._seen: set[str] = set()
        self._table_cache = TableCache()

    async def build(self, kinds: Sequence[DatabaseTaskKind], count: int | None) -> None:
        """Keep up to `count` candidates, those from the user's questions first.

        Without a count, it keeps all of those, and `DEFAULT_COUNT` more.
        """
        answered = self._answer_user_questions(kinds)
        self._create_endpoints(answered)
        own = {kind: self._user_attempts(kind, answered) for kind in kinds}
        if count is None:
            await self._add_all(own)
            count = len(self.kept) + DEFAULT_COUNT
        open_kinds = list(kinds)
        while open_kinds and len(self.kept) < count:
            kind = open_kinds.pop(0)
            if await self._add_one(kind, own[kind]):
                open_kinds.append(kind)

    async def _add_all(
        self, own: Mapping[DatabaseTaskKind, Iterable[tuple[str, CandidateFactory]]]
    ) -> None:
        """Try all of the user's questions. The kinds take turns, so the first tasks have each."""
        for turn in zip_longest(*own.values()):
            for kind, entry in zip(own, turn, strict=True):
                if entry is not None:
                    question, attempt = entry
                    await self._try(kind, attempt, question)

    def _answer_user_questions(self, kinds: Sequence[DatabaseTaskKind]) -> list[AnsweredQuestion]:
        questions, stem = self.inputs.user_questions, self.inputs.path.stem.lower()
        is_named = any(asked.database.lower() == stem for asked in questions)
        answered = []
        for asked in questions:
            try:
                if is_named and asked.database.lower() not in ("", stem):
                    raise UnusableTask("it is about another database")
                answered.append(answer_user_question(asked, self.schema))
            except UnusableTask as reason:
                affected = (kind for kind in kinds if kind in ("table", "endpoint"))
                self.dropped += [DroppedTask(k, str(reason), asked.question) for k in affected]
        return answered

    def _create_endpoints(self, answered: list[AnsweredQuestion]) -> None:
        """Make the endpoints that tasks will have to choose among."""
        for question in answered:
            with suppress(UnusableTask):
                self.catalogue.add(question.query)
        for query in sample_queries(self.sampler, tries=3000):
            if len(self.catalogue.endpoints) >= MAX_OFFERED_ENDPOINTS:
                break
            with suppress(UnusableTask):
                self.catalogue.add(query)

    def _user_attempts(
        self, kind: DatabaseTaskKind, answered: list[AnsweredQuestion]
    ) -> Iterator[tuple[str, CandidateFactory]]:
        """Yield each attempt on the user's questions, after the question if it uses just one."""
        if kind == "hops":
            yield from (("", attempt) for attempt in self.hops.from_user_questions(answered))
        elif kind != "dialogue":
            yield from (
                (one.text, partial(self._single_query_candidates, kind, one)) for one in answered
            )

    def _single_query_candidates(
        self, kind: DatabaseTaskKind, answered: AnsweredQuestion
    ) -> Iterator[CandidateTask]:
        if kind == "table":
            return table_candidates(answered, self.joins, self.random)
        return endpoint_candidates(answered, self.catalogue)

    def _sampled_candidates(self, kind: DatabaseTaskKind) -> Iterator[CandidateTask]:
        if kind == "hops":
            return self.hops.attempt()
        if kind == "dialogue":
            return self.dialogues.attempt()
        return self._single_query_candidates(kind, answer_sampled_question(self.sampler))

    async def _add_one(
        self, kind: DatabaseTaskKind, own: Iterable[tuple[str, CandidateFactory]]
    ) -> bool:
        """Keep one more candidate of the kind, and return whether there was one."""
        sampled: CandidateFactory = partial(self._sampled_candidates, kind)
        for question, attempt in chain(own, [("", sampled)] * MAX_FAILED_TRIES):
            if await self._try(kind, attempt, question):
                return True
        return False

    async def _try(self, kind: DatabaseTaskKind, attempt: CandidateFactory, question: str) -> bool:
        try:
            candidate = await self._first_verified(attempt(), is_users=bool(question))
        except NoSuitableData:
            return False
        except UnusableTask as reason:
            self.dropped.append(DroppedTask(kind, str(reason), question))
            return False
        if self.inputs.user_questions:
            candidate.tags["question"] = "yours" if question else "generated"
        self.kept.append((kind, candidate))
        return True

    async def _first_verified(
        self, forms: Iterator[CandidateTask], is_users: bool
    ) -> CandidateTask:
        """Return the first form of a task that is new and verifies, or raise the last failure."""
        failure: Exception = NoSuitableData()
        for candidate in forms:
            words = digest([candidate.prompt.casefold(), candidate.history])
            work = digest(candidate.query or candidate.steps)
            # The user's paraphrases of one query are all kept; made-up ones are not.
            if words in self._seen or (work in self._seen and not is_users):
                raise UnusableTask("it repeats another task") if is_users else NoSuitableData
            try:
                await verify_candidate(candidate, self._world(candidate))
            except UnusableTask as reason:
                failure = reason
            else:
                self._seen |= {words, work}
                return candidate
        raise failure

    def _world(self, candidate: CandidateTask) -> World:
        """Return a world with just the tools that the candidate's plan calls."""
        endpoints, joined = self.catalogue.endpoints, self.joins.queries
        offer = SqlToolConfig(
            table_tools=[kind for kind in ("slot", "selection") if kind in candidate.tools],
            tables={name: joined[name] for name in candidate.tables if name in joined},
            endpoints={n: endpoints[n] for s in candidate.steps if (n := s["tool"]) in endpoints},
        )
        source = SqlSource(self.database, offer, self._table_cache)
        source.add(self.search)
        return SqlWorld(source, WorldStart({}, Clock(DEFAULT_START), ""))
