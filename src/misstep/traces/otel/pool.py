"""Gathering spans into conversations, whatever batches, lines and files they came in.

Spans wait in a temporary file, so that memory holds one trace at a time however many there are.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.core.errors import InputError
from misstep.core.values import Json, encode
from misstep.files.json_files import count_values, exceeded_limit
from misstep.traces.base import PooledRecord, RecordPlace
from misstep.traces.otel.losses import is_about_an_agent
from misstep.traces.otel.spans import Span, join_parts, session_in
from misstep.traces.spool import Extent, Spool

_NO_AGENT = "none of its spans has GenAI or OpenInference attributes"
_decoder = msgspec.json.Decoder(list[Span])


class _PooledTrace(Struct):
    """What is known of a trace without reading its spans back."""

    id: str
    place: RecordPlace  # of its first span
    files: set[Path] = set()
    # Where each batch lies, by its digest: an exporter may send one twice.
    batches: dict[bytes, Extent] = {}
    size: int = 0
    values: int = 0
    start: float = math.inf
    end: float = 0
    session: str = ""
    session_rank: tuple[bool, float] = (True, math.inf)
    is_about_an_agent: bool = False

    def note(self, span: Span) -> None:
        self.start, self.end = min(self.start, span.start or math.inf), max(self.end, span.end)
        self.is_about_an_agent = self.is_about_an_agent or is_about_an_agent(span)
        # A sub-agent may name a conversation of its own, so the outermost span decides.
        rank = (bool(span.parent), span.start)
        if rank < self.session_rank and (session := session_in(span.attributes)):
            self.session, self.session_rank = session, rank


class SpanPool:
    """A `Pool` whose records are conversations: each yields its traces' spans, in time order."""

    def __init__(self, spans_in: Callable[[Json], Iterable[Span]]) -> None:
        self._spans_in = spans_in
        self._traces: dict[tuple[str, Path | None], _PooledTrace] = {}
        self._first_lines: dict[Path, int] = {}
        self._spool = Spool()

    def add(self, data: Json, place: RecordPlace) -> None:
        batches: dict[str, list[Span]] = defaultdict(list)
        for span in self._spans_in(data):
            batches[span.trace].append(span)
        for name, spans in batches.items():
            # Spans that name no trace belong together only within their file.
            key = (name, None if name else place.path)
            trace = self._traces.setdefault(key, _PooledTrace(name, place))
            self._first_lines.setdefault(place.path, place.line)
            trace.files.add(place.path)
            for span in spans:
                trace.note(span)
            self._store(trace, encode(spans))

    def records(self) -> Iterator[PooledRecord | InputError]:
        conversations: dict[str | int, list[_PooledTrace]] = defaultdict(list)
        for number, trace in enumerate(self._traces.values()):
            if trace.is_about_an_agent:
                conversations[trace.session or number].append(trace)
        files = [{f for trace in traces for f in trace.files} for traces in conversations.values()]
        per_file = Counter(file for own in files for file in own)
        for path, line in self._first_lines.items():
            if path not in per_file:
                yield InputError(f"{path}, line {line}: {_NO_AGENT}")
        for traces, own in zip(conversations.values(), files, strict=True):
            first = traces[0]
            name = first.place.name.removesuffix(f":{first.place.line}")  # that of its file
            if len(own) > 1 or per_file[first.place.path] > 1:
                name = first.session or first.id or name
            place = first.place._replace(name=name)
            yield PooledRecord(map(self._load, _concurrent_groups(traces)), place)

    def close(self) -> None:
        self._spool.close()

    def _store(self, trace: _PooledTrace, batch: bytes) -> None:
        digest = hashlib.sha256(batch).digest()
        if digest in trace.batches or exceeded_limit(trace.size, trace.values):
            return
        trace.batches[digest] = self._spool.append(batch)
        trace.size += len(batch)
        trace.values += count_values(batch)

    def _load(self, traces: list[_PooledTrace]) -> list[Span]:
        if excess := exceeded_limit(sum(t.size for t in traces), sum(t.values for t in traces)):
            raise ValueError(f"trace {traces[0].id}: {excess}")
        parts = []
        for trace in traces:
            for extent in trace.batches.values():
                parts += _decoder.decode(self._spool.read(extent))
        return join_parts(parts)


def _concurrent_groups(traces: list[_PooledTrace]) -> list[list[_PooledTrace]]:
    """Return the traces in time order. One that runs within another, as a sub-agent's, joins it."""
    groups: list[list[_PooledTrace]] = []
    for trace in sorted(traces, key=lambda trace: (trace.start, -trace.end)):
        if groups and trace.start < groups[-1][0].end and trace.end <= groups[-1][0].end:
            groups[-1].append(trace)
        else:
            groups.append([trace])
    return groups
