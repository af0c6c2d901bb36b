"""Gathering the records of each conversation, whatever lines and files they came in."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import msgspec

from misstep.core.errors import InputError
from misstep.core.values import Json, encode
from misstep.files.json_files import MB, count_values, exceeded_limit
from misstep.traces.base import PooledRecord, RecordPlace

_IN_MEMORY = 16 * MB  # of records, before they go to disk


class Session(NamedTuple):
    """The records that share a conversation's ids, in the order in which they came."""

    records: list[Json]


class _Held(NamedTuple):
    place: RecordPlace
    offset: int
    size: int


class SessionPool:
    """A `Pool` whose records are each a `Session`. Records that share any id go together."""

    def __init__(self, ids_of: Callable[[Json], Collection[str]]) -> None:
        self._ids_of = ids_of
        self._held: list[_Held] = []
        self._first_with: dict[str, int] = {}  # the first record with each id
        self._earlier: list[int] = []  # for each record, itself or an earlier one of its session
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - `close` closes it

    def add(self, data: Json, place: RecordPlace) -> None:
        number, ids = len(self._held), self._ids_of(data)
        try:
            self._held.append(_Held(place, self._file.tell(), self._file.write(encode(data))))
        except OSError as error:
            problem = f"cannot write a temporary file: {error.strerror}; set TMPDIR"
            raise ValueError(problem) from None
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
        self._file.close()

    def _first(self, number: int) -> int:
        while (earlier := self._earlier[number]) != number:
            self._earlier[number] = self._earlier[earlier]  # shortens the next search
            number = earlier
        return number

    def _load(self, held: list[_Held]) -> PooledRecord | InputError:
        # A session's own file lies above those of its sub-agents.
        place = min((each.place for each in held), key=lambda place: len(place.path.parts))
        records, size, values = [], 0, 0
        for each in held:
            self._file.seek(each.offset)
            text = self._file.read(each.size)
            size, values = size + len(text), values + count_values(text)
            if excess := exceeded_limit(size, values):
                return InputError(f"{place.path}, line {place.line}: with its session, {excess}")
            records.append(msgspec.json.decode(text))
        gaps = tuple(gap for each in held for gap in each.place.gaps)
        return PooledRecord(Session(records), place._replace(gaps=gaps))
