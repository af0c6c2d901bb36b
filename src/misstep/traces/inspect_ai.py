"""Reading Inspect's logs, as JSON or as `.eval` archives."""

import io
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.values import Json, JsonObject
from misstep.files.json_files import (
    MAX_DOCUMENT_BYTES,
    TOO_LARGE,
    JsonDocument,
    LimitExceeded,
    check_expansion,
    parse_lenient,
)
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import (
    TextBudget,
    as_number,
    get_count,
    get_first,
    get_list,
    get_object,
    get_text,
)
from misstep.traces.messages import read_message
from misstep.traces.usage import read_usage

_GRADES = {"C": 1.0, "I": 0.0, "P": 0.5, "N": 0.0}
_LIMITS = {"time": "time_limit", "working": "time_limit", "context": "context_limit"}

_ZSTANDARD = 93  # zipfile reads this method only from Python 3.14
_ARCHIVE_ERRORS = (
    ValueError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
)


def _detect(data: Json) -> bool:
    return bool(get_object(data, "eval")) and any(k in data for k in ("samples", "plan", "status"))


def _read(log: JsonObject, context: ReadContext) -> Iterator[Trace | InputError]:
    if not get_list(log, "samples"):
        raise ValueError("this Inspect log holds no samples")
    for sample in log["samples"]:
        try:
            trace = _read_sample(_resolve_attachments(sample, get_object(sample, "attachments")))
        except ValueError as error:
            yield context.error(f"sample {get_text(sample, 'id')}: {error}")
        else:
            trace.model = get_text(log["eval"], "model") or trace.model
            yield trace


def _resolve_attachments(sample: Json, attachments: JsonObject) -> JsonObject:
    """Return the sample with its long texts put back in place, and without what is not read."""
    allowance = TextBudget()

    def filled(value: Json) -> Json:
        if isinstance(value, str) and value.startswith("attachment://"):
            return allowance.take(
                get_text(attachments, value.removeprefix("attachment://")) or value
            )
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        return list(map(filled, value)) if isinstance(value, list) else value

    if not isinstance(get_first(sample, "messages"), list):
        raise ValueError("it has no list of messages")
    events = [
        {key: value for key, value in event.items() if key not in ("input", "call")}
        for event in _flatten_events(get_list(sample, "events"))
        if event.get("event") in ("model", "tool")
    ]
    return {**sample, "messages": filled(sample["messages"]), "events": filled(events)}


def _flatten_events(events: list[Json]) -> Iterator[JsonObject]:
    for event in events:
        yield event
        yield from _flatten_events(get_list(event, "events"))


def _read_sample(sample: JsonObject) -> Trace:
    builder, usages = TraceBuilder(), {}
    for event in sample["events"]:
        builder.add_tools(event.get("tools"))
        for choice in get_list(event.get("output"), "choices")[:1]:
            usages[get_text(choice.get("message"), "id")] = read_usage(event["output"].get("usage"))
    usages.pop("", None)
    unlisted = _unlisted_calls(sample)
    for builder.source, message in enumerate(sample["messages"]):
        if usage := usages.get(get_text(message, "id")):
            builder.begin_turn(usage)
        read_message(message, builder, begun=usage is not None)
        _add_calls(unlisted.pop(get_text(message, "tool_call_id"), []), builder)
    for events in unlisted.values():
        _add_calls(events, builder)
    trace = builder.build(get_text(sample, "id"), max(0, get_count(sample, "epoch") - 1))
    builder.set_total_usage(
        read_usage(next(iter(get_object(sample, "model_usage").values()), None))
    )
    _add_outcome(sample, trace.episode)
    return trace


def _unlisted_calls(sample: JsonObject) -> dict[str, list[JsonObject]]:
    """Return the calls that only the events hold, as a sub-agent's, by the call before them."""
    listed = {get_text(c, "id") for m in sample["messages"] for c in get_list(m, "tool_calls")}
    unlisted: dict[str, list[JsonObject]] = {}
    after = "start"
    for event in sample["events"]:
        if event["event"] == "tool" and get_text(event, "id") in listed:
            after = get_text(event, "id")
        elif event["event"] == "tool":
            unlisted.setdefault(after, []).append(event)
    return unlisted


def _add_calls(events: list[JsonObject], into: TraceBuilder) -> None:
    for event in events:
        into.begin_turn()
        call = into.add_call(
            get_text(event, "id"), get_text(event, "function"), event.get("arguments")
        )
        error = get_text(event.get("error"), "message")
        into.set_result(call, event.get("result") or error, bool(error))


def _add_outcome(sample: JsonObject, episode: Episode) -> None:
    for name, score in get_object(sample, "scores").items():
        figure = _GRADES.get(get_text(score, "value"), as_number(get_first(score, "value")))
        if figure is not None:
            episode.metrics[f"recorded.{name}"] = figure
    if (seconds := as_number(sample.get("total_time"))) is not None:
        episode.metrics["latency"] = seconds
    if limit := get_text(sample.get("limit"), "type"):
        episode.stop = _LIMITS.get(limit, "step_limit")
    if error := get_text(sample.get("error"), "message"):
        episode.outcome, episode.stop, episode.error = "errored", "error", error


READER = TraceReader("Inspect logs, as .eval or JSON", _detect, _read)


# Archives


def archive_documents(path: Path) -> Iterator[JsonDocument | InputError]:
    """Yield a log for each sample of an `.eval` archive, so that one is in memory at a time.

    The archive is a zip with a header, and a JSON file for each sample.
    """
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            # A sample that was run again is written again, and the later copy stands.
            members = {member.filename: member for member in archive.infolist()}
            check_expansion(sum(m.file_size for m in members.values()), path.stat().st_size)
            head = members.get("header.json") or members.get("_journal/start.json")
            if head is None:
                raise ValueError("this zip file is not an Inspect log; unpack it first")
            about = get_first(_load_member(head, archive, file), "eval")
            for name in (n for n in members if n.startswith("samples/") and n.endswith(".json")):
                try:
                    sample = _load_member(members[name], archive, file)
                except _ARCHIVE_ERRORS as error:
                    yield InputError(f"{path}, {name}: {error}")
                else:
                    yield JsonDocument({"eval": about, "samples": [sample]}, 1)
    except _ARCHIVE_ERRORS as error:
        yield InputError(f"{path}: {error}")


def _load_member(member: zipfile.ZipInfo, archive: zipfile.ZipFile, file: IO[bytes]) -> Json:
    """Parse a file in the archive, unpacking no more than its stated size."""
    if member.file_size > MAX_DOCUMENT_BYTES:
        raise LimitExceeded(TOO_LARGE)
    if member.compress_type == _ZSTANDARD:
        return parse_lenient(_unzstd(member, file))
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is packed by a method that Inspect does not use")
    with archive.open(member) as unpacked:
        return parse_lenient(unpacked.read(member.file_size))


def _unzstd(member: zipfile.ZipInfo, file: IO[bytes]) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    file.seek(member.header_offset + 26)  # where the lengths of its name and extra field stand
    file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
    packed = file.read(min(member.compress_size, MAX_DOCUMENT_BYTES))
    try:
        with zstd.ZstdFile(io.BytesIO(packed)) as reader:
            data = reader.read(member.file_size)
    except (zstd.ZstdError, EOFError) as error:
        raise ValueError(str(error)) from None
    if zlib.crc32(data) != member.CRC:
        raise ValueError("its checksum is wrong")
    return data
