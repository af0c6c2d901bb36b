"""The viewer's one page, and writing it with runs inside as a file that works offline."""

import base64
import gzip
import hashlib
import io
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import msgspec

from misstep.analysis.settling import settle_command
from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.values import Json, JsonObject, encode
from misstep.files.disk import write_file
from misstep.reports.html import documents
from misstep.reports.html.comparisons import compare_with
from misstep.reports.html.documents import ViewedRun
from misstep.runner.runfile import is_run_file

# Base 64 adds a third and the page 0.6 MB, so 1,000 episodes stay under 10 MB.
PACKED_BYTES_EACH = 6_300
_TEXT_LENGTH_LIMITS = (None, 10_000, 3_000, 1_000, 200)

# They are joined in this order and share one scope, so the project needs no bundler.
_SCRIPTS = (
    "dom", "format", "source", "links", "marks", "markers", "place", "widgets", "plots",
    "scorecard", "overview", "list", "changes", "notes", "timeline", "checks", "episode", "pair",
    "compare", "tables", "app",
)  # fmt: skip
_LIBRARIES = ("d3.min.js", "plot.umd.min.js")

_TITLE = "<title>Misstep</title>"
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Cpath d='M1 15v-4h4v4zM11 15V1h4v14z' fill='%234c5fd5'/%3E"
    "%3Cpath d='M6 15V8l4 2v5z' fill='%23d13b4b'/%3E%3C/svg%3E"
)


def write_html(runs: Sequence[Path], target: Path) -> None:
    """Write the runs as one page, which fetches nothing."""
    named = documents.named_runs(runs)
    if is_run_file(target):
        raise InputError(f"{target} is a run file, and a run is never overwritten")
    if _holds_something_else(target):
        raise InputError(f"{target} exists and is no report, so it is not overwritten")
    # A page that gets passed around names no folder.
    listings = [documents.listing(run) | {"settle": settle_command(run.name)} for run in named]
    count = sum(len(listing["rows"]) for listing in listings)
    longest, records = _fitted_records(named, max(count, 1000) * PACKED_BYTES_EACH)
    contents = documents.catalogue(named) | {
        "listings": listings,
        "summaries": [documents.summary_of(run) for run in named],
        "scorecards": [documents.scorecard_of(run) for run in named],
        "causes": [documents.causes_of(run) for run in named],
        "comparisons": [compare_with(base, named) for base in named],
        "tables": documents.tables(named),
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
    return bool(head) and not (head.startswith(b"<!doctype html>") and _TITLE.encode() in head)


def _fitted_records(runs: list[ViewedRun], budget: int) -> tuple[int | None, list[bytes]]:
    """Pack the episodes within the budget, with long texts cut only as far as that needs."""
    for longest in _TEXT_LENGTH_LIMITS:
        room = math.inf if longest == _TEXT_LENGTH_LIMITS[-1] else budget
        records = []
        for run in runs:
            records.append(_packed_records(run, longest, room))
            room -= len(records[-1])
        if room >= 0:
            break
    return longest, records


def _packed_records(run: ViewedRun, longest: int | None, room: float) -> bytes:
    """Gzip a line for each episode: its key, a tab and its record. It stops once past `room`."""
    packed = io.BytesIO()
    with run.open() as file, gzip.GzipFile(None, "wb", 6, packed, mtime=0) as lines:
        for episode in file.episodes():
            key = encode(documents.address_of(episode))
            lines.write(b"%s\t%s\n" % (key, encode(_for_page(episode, longest))))
            if packed.tell() > room:
                break
    return packed.getvalue()


def _for_page(episode: Episode, longest: int | None) -> JsonObject:
    """Return the episode as the page needs it, with texts cut to `longest`."""
    record: JsonObject = msgspec.to_builtins(episode)
    record["details"] = documents.shown_details(episode)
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


class Page(NamedTuple):
    """The page's HTML, and the Content-Security-Policy that lets nothing else run or load."""

    html: str
    policy: str


def build_page(packed: Mapping[str, bytes] | None = None) -> Page:
    """Build the page. With `packed`, gzipped documents by name, it may fetch nothing at all."""
    style = _read_asset("static", "style.css")
    own = "".join(_read_asset("static", f"{name}.js") for name in _SCRIPTS)
    scripts = [*(_read_asset("vendor", name) for name in _LIBRARIES), own]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_csp_hash, scripts))}; "
        f"style-src {_csp_hash(style)}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    ) + ("; connect-src 'self'" if packed is None else "")
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'{_TITLE}\n<link rel="icon" href="{_ICON}">\n<style>{style}</style>',
        "<body>\n<noscript>This page needs JavaScript.</noscript>",
        *(_data_block(name, data) for name, data in (packed or {}).items()),
        f"<!--\n{_read_asset('vendor', 'LICENSES.txt').replace('--', '- ')}-->",
        *(f'<script type="module">{script}</script>' for script in scripts),
        "</body>\n</html>\n",
    ]
    return Page("\n".join(parts), policy)


def _read_asset(folder: str, name: str) -> str:
    return files(__package__).joinpath(folder, name).read_text(encoding="utf-8")


def _csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _data_block(name: str, data: bytes) -> str:
    """Return data as a script element. Base 64 has no character that could end the element."""
    return f'<script type="text/plain" id="{name}">{base64.b64encode(data).decode()}</script>'
