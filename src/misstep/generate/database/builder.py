"""From a database, and the user's questions and documents, to verified tasks."""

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
    path: Path
    pairs: Sequence[UserQuestion] = ()
    documents: Sequence[TitledText] = ()

    @property
    def name(self) -> str:
        return slug(self.path.stem)[:40] or "database"


class CandidateBuilder:
    def __init__(self, material: DatabaseInputs, seed: int) -> None:
        self.material, self.random = material, Random(seed)
        self.database = SqliteDatabase(material.path, MAX_QUERY_SECONDS, MAX_QUERY_STEPS)
        self.schema = DatabaseSchema(self.database)
        self.catalogue, self.joins = EndpointCatalogue(self.schema), JoinedTables(self.schema)
        self.sampler = DatabaseSampler(self.schema, self.random)
        walker = RowWalker(self.sampler, self.catalogue)
        self.library = (
            DocumentCollection(material.documents, self.schema) if material.documents else None
        )
        self.search = DocumentSearch(material.name, material.documents)
        self.hops = MultiHopTasks(walker)
        self.dialogues = DialogueTasks(walker, self.library, self.search.spec.name)
        self.made: list[tuple[DatabaseTaskKind, CandidateTask]] = []
        self.dropped: list[DroppedTask] = []
        self._seen: set[str] = set()
        self._shelf = TableCache()

    async def build(self, kinds: Sequence[DatabaseTaskKind], count: int | None) -> None:
        """The user's questions come first. Without a count, all of them, and 100 tasks more."""
        solved = self._solve(kinds)
        self._stock(solved)
        own = {kind: self._own_attempts(kind, solved) for kind in kinds}
        if count is None:
            await self._add_all(own)
            count = len(self.made) + DEFAULT_COUNT
        open_kinds = list(kinds)
        while open_kinds and len(self.made) < count:
            kind = open_kinds.pop(0)
            if await self._add_one(kind, own[kind]):
                open_kinds.append(kind)

    async def _add_all(
        self, own: Mapping[DatabaseTaskKind, Iterable[tuple[str, CandidateFactory]]]
    ) -> None:
        """The kinds take turns, so that the first tasks of the suite hold some of each."""
        for turn in zip_longest(*own.values()):
            for kind, entry in zip(own, turn, strict=True):
                if entry is not None:
                    question, attempt = entry
                    await self._try(kind, attempt, question)

    def _solve(self, kinds: Sequence[DatabaseTaskKind]) -> list[AnsweredQuestion]:
        pairs, solved, stem = self.material.pairs, [], self.material.path.stem.lower()
        is_named = any(pair.database.lower() == stem for pair in pairs)
        for pair in pairs:
            try:
                if is_named and pair.database.lower() not in ("", stem):
                    raise UnusableTask("it is about another database")
                solved.append(answer_user_question(pair, self.schema))
            except UnusableTask as reason:
                affected = (kind for kind in kinds if kind in ("table", "endpoint"))
                self.dropped += [DroppedTask(kind, str(reason), pair.question) for kind in affected]
        return solved

    def _stock(self, solved: list[AnsweredQuestion]) -> None:
        """Make the endpoints that tasks will have to choose among."""
        for question in solved:
            with suppress(UnusableTask):
                self.catalogue.add(question.query)
        for query in sample_queries(self.sampler, tries=3000):
            if len(self.catalogue.endpoints) >= MAX_OFFERED_ENDPOINTS:
                break
            with suppress(UnusableTask):
                self.catalogue.add(query)

    def _own_attempts(
        self, kind: DatabaseTaskKind, solved: list[AnsweredQuestion]
    ) -> Iterator[tuple[str, CandidateFactory]]:
        """Each attempt on the user's questions, with the question if it is made of just one."""
        if kind == "hops":
            yield from (("", attempt) for attempt in self.hops.linked(solved))
        elif kind != "dialogue":
            yield from ((one.text, partial(self._of_one_query, kind, one)) for one in solved)

    def _of_one_query(
        self, kind: DatabaseTaskKind, solved: AnsweredQuestion
    ) -> Iterator[CandidateTask]:
        if kind == "table":
            return table_candidates(solved, self.joins, self.random)
        return endpoint_candidates(solved, self.catalogue)

    def _sampled(self, kind: DatabaseTaskKind) -> Iterator[CandidateTask]:
        if kind == "hops":
            return self.hops.attempt()
        if kind == "dialogue":
            return self.dialogues.attempt()
        return self._of_one_query(kind, answer_sampled_question(self.sampler))

    async def _add_one(
        self, kind: DatabaseTaskKind, own: Iterable[tuple[str, CandidateFactory]]
    ) -> bool:
        sampled: CandidateFactory = partial(self._sampled, kind)
        for question, attempt in chain(own, [("", sampled)] * MAX_FAILED_TRIES):
            if await self._try(kind, attempt, question):
                return True
        return False

    async def _try(self, kind: DatabaseTaskKind, attempt: CandidateFactory, question: str) -> bool:
        try:
            candidate = await self._first_sound(attempt(), is_users=bool(question))
        except NoSuitableData:
            return False
        except UnusableTask as reason:
            self.dropped.append(DroppedTask(kind, str(reason), question))
            return False
        if self.material.pairs:
            candidate.tags["question"] = "yours" if question else "generated"
        self.made.append((kind, candidate))
        return True

    async def _first_sound(self, forms: Iterator[CandidateTask], is_users: bool) -> CandidateTask:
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
        """A world with just the tools that the candidate's plan calls."""
        endpoints, joined = self.catalogue.endpoints, self.joins.queries
        offer = SqlToolConfig(
            table_tools=[kind for kind in ("slot", "selection") if kind in candidate.tools],
            tables={name: joined[name] for name in candidate.tables if name in joined},
            endpoints={n: endpoints[n] for s in candidate.steps if (n := s["tool"]) in endpoints},
        )
        source = SqlSource(self.database, offer, self._shelf)
        source.add(self.search)
        return SqlWorld(source, WorldStart({}, Clock(DEFAULT_START), ""))
