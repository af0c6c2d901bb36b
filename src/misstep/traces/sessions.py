"""Gathering the records of each conversation, whatever lines and files they came in."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from typing import NamedTuple

import msgspec

from misstep.core.errors import InputError
from misstep.core.values import Json, encode
from misstep.files.json_files import count_values, exceeded_limit
from misstep.traces.base import PooledRecord, RecordPlace
from misstep.traces.spool import Extent, Spool


class Session(NamedTuple):
    """The records that share a conversation's ids, in the order in which they came."""

    records: list[Json]


class _Held(NamedTuple):
    place: RecordPlace
    extent: Extent


class SessionPool:
    """A `Pool` whose records are each a `Session`. Records that share any id go together."""

    def __init__(self, ids_of: Callable[[Json], Collection[str]]) -> None:
        self._ids_of = ids_of
        self._held: list[_Held] = []
        self._first_with: dict[str, int] = {}  # the first record with each id
        self._earlier: list[int] = []  # for each record, itself or an earlier one of its session
        self._spool = Spool()

    def add(self, data: Json, place: RecordPlace) -> None:
        number, ids = len(self._held), self._ids_of(data)
        self._held.append(_Held(place, self._spool.append(encode(data))))
        self._earlier.append(number)
        for name in ids:
            other = self._first_with.setdefault(name, number)
            first, second = sorted((self._first(other), self._first(number)))
            self._earlier[second] = first

    def records(self) -> Iterator[PooledRecord | InputError]:
        numbers = sorted(range(len(self._held)), key=self._first)
        for _, own in groupby(numbers, self._first):
            yield self._load([self._held[number] for number in own])

    def close(self) -> None:
        self._spool.close()

    def _first(self, number: int) -> int:
        """Return the first record of this one's session: its root, in a union-find."""
        while (earlier := self._earlier[number]) != number:
            self._earlier[number] = self._earlier[earlier]  # shortens the next search
            number = earlier
        return number

    def _load(self, held: list[_Held]) -> PooledRecord | InputError:
        # A session's own file lies above those of its sub-agents.
        place = min((each.place for each in held), key=lambda place: len(place.path.parts))
        records, size, values = [], 0, 0
        for each in held:
            text = self._spool.read(each.extent)
            size, values = size + len(text), values + count_values(text)
            if excess := exceeded_limit(size, values):
                return InputError(f"{place.path}, line {place.line}: with its session, {excess}")
            records.append(msgspec.json.decode(text))
        gaps = tuple(gap for each in held for gap in each.place.gaps)
        return PooledRecord(Session(records), place._replace(gaps=gaps))
