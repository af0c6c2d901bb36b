"""The top level of a suite file: what all its tasks share."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from misstep.core.errors import Invalid
from misstep.core.shapes import Positive, Shape, as_mapping, read
from misstep.core.state import DEFAULT_START
from misstep.core.values import Json, JsonObject
from misstep.files.documents import Document, read_document
from misstep.files.paths import existing_file
from misstep.files.text import read_text
from misstep.suites.cell_types import Examples
from misstep.suites.task_files import Record, file_records, listed_records

FORMAT = 1


class TopLevel(Shape):
    tasks: str | list[Any]
    format: Positive = FORMAT
    name: str | int | None = None
    description: str = ""
    instructions: str | None = None
    instructions_file: str | None = None
    tools: Any = None
    world: Any = None
    state: str | JsonObject | None = None
    now: str | None = None
    compare: Any = None
    toolsets: JsonObject = {}
    rules: Any = None
    max_steps: Positive | None = None


def read_top_level(data: Json) -> TopLevel:
    if data is None:
        raise Invalid((), "the file is empty; `misstep init` writes one to start from")
    version = as_mapping(data, "a suite file", ()).get("format")
    if isinstance(version, int) and version > FORMAT:
        raise Invalid(("format",), f"this Misstep reads formats up to {FORMAT}; upgrade it")
    # Keys that begin with x- hold YAML anchors and the user's own notes.
    return read({k: v for k, v in data.items() if not k.startswith(("x-", "$"))}, TopLevel, ())


def name_of(top: TopLevel, path: Path) -> str:
    return str(top.name or (path.resolve().parent.name if path.stem == "suite" else path.stem))


def instructions_of(top: TopLevel, folder: Path) -> str:
    if top.instructions_file is None:
        return (top.instructions or "").strip()
    at = ("instructions_file",)
    if top.instructions is not None:
        raise Invalid(at, "give instructions or instructions_file, not both")
    return read_text(existing_file(top.instructions_file, folder, at)).strip()


def state_of(top: TopLevel, folder: Path) -> JsonObject:
    if not isinstance(top.state, str):
        return top.state or {}
    document = read_document(existing_file(top.state, folder, ("state",)))
    with document.locating():
        return as_mapping(document.data, "the state", ())


def start_time_of(top: TopLevel) -> datetime:
    try:
        moment = datetime.fromisoformat(top.now) if top.now else DEFAULT_START
    except ValueError:
        raise Invalid(("now",), f"write now as 2026-01-05T09:00:00Z, not {top.now!r}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def records_of(top: TopLevel, document: Document, examples: Examples) -> Iterator[Record]:
    if isinstance(top.tasks, str):
        return file_records(existing_file(top.tasks, document.path.parent, ("tasks",)), examples)
    return listed_records(document, top.tasks, ("tasks",))
