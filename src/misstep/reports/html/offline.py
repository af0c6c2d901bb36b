"""Runs as one self-contained file."""

import gzip
import io
import math
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

import msgspec

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.values import Json, JsonObject, encode
from misstep.files.atomic import write_file
from misstep.reports.html import documents
from misstep.reports.html.documents import Run
from misstep.reports.html.page import TITLE, build_page
from misstep.running.runfile import is_run_file

# Base 64 adds a third and the page 0.6 MB, so 1,000 episodes stay under 10 MB.
PACKED_BYTES_EACH = 6_300
_LONGEST_TEXTS = (None, 10_000, 3_000, 1_000, 200)


def write_html(runs: Sequence[Path], target: Path) -> None:
    """Write the runs as one page, which fetches nothing."""
    named = documents.named_runs(runs)
    if is_run_file(target):
        raise InputError(f"{target} is a run file, and a run is never overwritten")
    if _holds_something_else(target):
        raise InputError(f"{target} exists and is no report, so it is not overwritten")
    listings = [documents.listing(run) for run in named]
    count = sum(len(listing["rows"]) for listing in listings)
    longest, records = _fitted_records(named, max(count, 1000) * PACKED_BYTES_EACH)
    contents = documents.catalogue(named) | {
        "listings": listings,
        "summaries": [documents.summary_of(run) for run in named],
        "scorecards": [documents.scorecard_of(run) for run in named],
        "comparisons": _comparisons(named),
        "longest": longest,
    }
    packed = {f"episodes-{number}": data for number, data in enumerate(records)}
    page = build_page({"contents": gzip.compress(encode(contents), mtime=0), **packed})
    write_file(target, page.html.encode())


def _holds_something_else(target: Path) -> bool:
    try:
        if not target.is_file():
            return False
        with target.open("rb") as file:
            head = file.read(4096)
    except OSError:
        return False  # writing will say why
    return bool(head) and not (head.startswith(b"<!doctype html>") and TITLE.encode() in head)


def _comparisons(runs: list[Run]) -> JsonObject:
    return {
        f"{a}-{b}": documents.comparison(runs[a], runs[b])
        for a, b in permutations(range(len(runs)), 2)
    }


def _fitted_records(runs: list[Run], budget: int) -> tuple[int | None, list[bytes]]:
    """Whole episodes if they fit; otherwise with the least cutting that makes them."""
    for longest in _LONGEST_TEXTS:
        room = math.inf if longest == _LONGEST_TEXTS[-1] else budget
        records = []
        for run in runs:
            records.append(_packed_records(run, longest, room))
            room -= len(records[-1])
        if room >= 0:
            break
    return longest, records


def _packed_records(run: Run, longest: int | None, room: float) -> bytes:
    """A line for each episode: its key, a tab and its record. It stops once it is past `room`."""
    packed = io.BytesIO()
    with run.open() as file, gzip.GzipFile(None, "wb", 6, packed, mtime=0) as lines:
        for episode in file.episodes():
            key = encode(documents.key_of(episode))
            lines.write(b"%s\t%s\n" % (key, encode(_shown(episode, longest))))
            if packed.tell() > room:
                break
    return packed.getvalue()


def _shown(episode: Episode, longest: int | None) -> JsonObject:
    record: JsonObject = msgspec.to_builtins(episode)
    record["details"] = {"ungraded": episode.details.get("ungraded")}  # the rest is never shown
    if longest is not None:
        for event in record["events"]:
            for attachment in event.get("attachments", ()):
                if len(attachment["data"]) > longest:
                    attachment["data"] = None
        record["events"] = _cut(record["events"], longest)
    return record


def _cut(value: Json, longest: int) -> Json:
    if isinstance(value, str) and len(value) > longest:
        return f"{value[:longest]}… [{len(value) - longest:,} characters cut from this file]"
    if isinstance(value, dict):
        return {key: _cut(item, longest) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_cut(item, longest) for item in value]
    return value
