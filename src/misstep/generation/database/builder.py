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
from misstep.core.world import World
from misstep.generation.database.candidates import Attempt, Candidate, verify
from misstep.generation.database.dialogues import Dialogues
from misstep.generation.database.documents import Library
from misstep.generation.database.endpoints import OFFERED, Catalogue
from misstep.generation.database.hops import Hops
from misstep.generation.database.joins import Joins
from misstep.generation.database.one_query import (
    Solved,
    endpoint_task,
    solve_pair,
    solve_sample,
    table_task,
)
from misstep.generation.database.pairs import Pair
from misstep.generation.database.questions import sample_queries
from misstep.generation.database.sampler import NoMaterial, Sampler
from misstep.generation.database.schema import Schema
from misstep.generation.database.walks import Walker
from misstep.generation.draft import Drop, Unfit
from misstep.generation.english import slug
from misstep.worlds.source import Start
from misstep.worlds.sql.database import Database
from misstep.worlds.sql.documents import Search, Text
from misstep.worlds.sql.source import Offer, SqlSource, SqlWorld
from misstep.worlds.sql.tables import Shelf

Kind = Literal["table", "endpoint", "hops", "dialogue"]
KINDS: tuple[Kind, ...] = get_args(Kind)

DEFAULT_COUNT = 100
_PATIENCE = 600  # tries in a row that give no new task, before a kind counts as used up
# A query may do this much work. Unlike a time limit, that gives the same suite on any machine.
_STEPS, _SECONDS = 100_000_000, 120.0


class Material(NamedTuple):
    path: Path
    pairs: Sequence[Pair] = ()
    documents: Sequence[Text] = ()

    @property
    def name(self) -> str:
        return slug(self.path.stem)[:40] or "database"


class Builder:
    def __init__(self, material: Material, seed: int) -> None:
        self.material, self.random = material, Random(seed)
        self.database = Database(material.path, _SECONDS, _STEPS)
        self.schema = Schema(self.database)
        self.catalogue, self.joins = Catalogue(self.schema), Joins(self.schema)
        self.sampler = Sampler(self.schema, self.random)
        walker = Walker(self.sampler, self.catalogue)
        self.library = Library(material.documents, self.schema) if material.documents else None
        self.search = Search(material.name, material.documents)
        self.hops = Hops(walker)
        self.dialogues = Dialogues(walker, self.library, self.search.spec.name)
        self.made: list[tuple[Kind, Candidate]] = []
        self.dropped: list[Drop] = []
        self._seen: set[str] = set()
        self._shelf = Shelf()

    async def build(self, kinds: Sequence[Kind], count: int | None) -> None:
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

    async def _add_all(self, own: Mapping[Kind, Iterable[tuple[str, Attempt]]]) -> None:
        """The kinds take turns, so that the first tasks of the suite hold some of each."""
        for turn in zip_longest(*own.values()):
            for kind, entry in zip(own, turn, strict=True):
                if entry is not None:
                    question, attempt = entry
                    await self._try(kind, attempt, question)

    def _solve(self, kinds: Sequence[Kind]) -> list[Solved]:
        pairs, solved, stem = self.material.pairs, [], self.material.path.stem.lower()
        is_named = any(pair.database.lower() == stem for pair in pairs)
        for pair in pairs:
            try:
                if is_named and pair.database.lower() not in ("", stem):
                    raise Unfit("it is about another database")
                solved.append(solve_pair(pair, self.schema))
            except Unfit as reason:
                affected = (kind for kind in kinds if kind in ("table", "endpoint"))
                self.dropped += [Drop(kind, str(reason), pair.question) for kind in affected]
        return solved

    def _stock(self, solved: list[Solved]) -> None:
        """Make the endpoints that tasks will have to choose among."""
        for question in solved:
            with suppress(Unfit):
                self.catalogue.add(question.query)
        for query in sample_queries(self.sampler, tries=3000):
            if len(self.catalogue.endpoints) >= OFFERED:
                break
            with suppress(Unfit):
                self.catalogue.add(query)

    def _own_attempts(self, kind: Kind, solved: list[Solved]) -> Iterator[tuple[str, Attempt]]:
        """Each attempt on the user's questions, with the question if it is made of just one."""
        if kind == "hops":
            yield from (("", attempt) for attempt in self.hops.linked(solved))
        elif kind != "dialogue":
            yield from ((one.text, partial(self._of_one_query, kind, one)) for one in solved)

    def _of_one_query(self, kind: Kind, solved: Solved) -> Iterator[Candidate]:
        if kind == "table":
            return table_task(solved, self.joins, self.random)
        return endpoint_task(solved, self.catalogue)

    def _sampled(self, kind: Kind) -> Iterator[Candidate]:
        if kind == "hops":
            return self.hops.attempt()
        if kind == "dialogue":
            return self.dialogues.attempt()
        return self._of_one_query(kind, solve_sample(self.sampler))

    async def _add_one(self, kind: Kind, own: Iterable[tuple[str, Attempt]]) -> bool:
        sampled: Attempt = partial(self._sampled, kind)
        for question, attempt in chain(own, [("", sampled)] * _PATIENCE):
            if await self._try(kind, attempt, question):
                return True
        return False

    async def _try(self, kind: Kind, attempt: Attempt, question: str) -> bool:
        try:
            candidate = await self._first_sound(attempt(), is_users=bool(question))
        except NoMaterial:
            return False
        except Unfit as reason:
            self.dropped.append(Drop(kind, str(reason), question))
            return False
        if self.material.pairs:
            candidate.tags["question"] = "yours" if question else "generated"
        self.made.append((kind, candidate))
        return True

    async def _first_sound(self, forms: Iterator[Candidate], is_users: bool) -> Candidate:
        failure: Exception = NoMaterial()
        for candidate in forms:
            words = digest([candidate.prompt.casefold(), candidate.history])
            work = digest(candidate.query or candidate.steps)
            # The user's paraphrases of one query are all kept; made-up ones are not.
            if words in self._seen or (work in self._seen and not is_users):
                raise Unfit("it repeats another task") if is_users else NoMaterial
            try:
                await verify(candidate, self._world(candidate))
            except Unfit as reason:
                failure = reason
            else:
                self._seen |= {words, work}
                return candidate
        raise failure

    def _world(self, candidate: Candidate) -> World:
        """A world with just the tools that the candidate's plan calls."""
        endpoints, joined = self.catalogue.endpoints, self.joins.queries
        offer = Offer(
            table_tools=[kind for kind in ("slot", "selection") if kind in candidate.tools],
            tables={name: joined[name] for name in candidate.tables if name in joined},
            endpoints={n: endpoints[n] for s in candidate.steps if (n := s["tool"]) in endpoints},
        )
        source = SqlSource(self.database, offer, self._shelf)
        source.add(self.search)
        return SqlWorld(source, Start({}, Clock(DEFAULT_START), ""))
