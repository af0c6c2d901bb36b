"""Seeded choices among a database's tables, columns and values."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from random import Random
from typing import Generic, TypeVar

from misstep.generation.database.queries import Query, rows_of
from misstep.generation.database.schema import SAMPLE, Entity, Field, Schema, sayable
from misstep.generation.draft import Unfit
from misstep.worlds.sql.database import Row

T = TypeVar("T")


class NoMaterial(Exception):
    """The chosen table lacks what the chosen question needs. Nothing was dropped: try another."""


class Sampler:
    def __init__(self, schema: Schema, random: Random) -> None:
        self.schema, self.random = schema, random
        self._samples: dict[str, list[Row]] = {}

    def pick(self, options: Sequence[T]) -> T:
        if not options:
            raise NoMaterial
        return self.random.choice(options)

    def entity(self) -> Entity:
        """Wide tables come up more often, and views seldom."""
        entities = [entity for entity in self.schema.entities.values() if entity.fields]
        weights = [1 if entity.is_view else min(len(entity.fields), 12) for entity in entities]
        if not entities:
            raise NoMaterial
        return self.random.choices(entities, weights)[0]

    def rows(self, columns: Sequence[str], source: str) -> list[Row]:
        """Values that really occur together."""
        sql = f"SELECT {', '.join(columns)} FROM {source} LIMIT {SAMPLE}"
        if sql not in self._samples:
            self._samples[sql] = []
            try:
                rows = rows_of(Query(sql, {}), self.schema.database)
            except Unfit:
                raise NoMaterial from None
            self._samples[sql] = [row for row in rows if all(map(sayable, row))]
        return self._samples[sql]

    def handle(self, entity: Entity) -> Field:
        """A column by which to name one row."""
        unique = [field for field in entity.having("key", "detail") if field.unique]
        return entity.label or entity.key or self.pick(unique)


class Rota(Generic[T]):
    """Options in turn. Each is kept to until it is met, or easy ones would crowd out the rest."""

    def __init__(self, options: Iterable[T], patience: int) -> None:
        self._options, self._patience = cycle(options), patience
        self._current, self._tries = next(self._options), 0

    def current(self) -> T:
        """Counts as one more try at it."""
        if self._tries == self._patience:
            self.advance()
        self._tries += 1
        return self._current

    def advance(self) -> None:
        self._current, self._tries = next(self._options), 0
