"""The `openapi` tool source: a mock made from the spec, or a live service if one is named."""

from pathlib import Path
from typing import Annotated

import msgspec

from misstep.core.errors import Invalid, Location
from misstep.core.shapes import Shape, read
from misstep.core.values import JsonObject
from misstep.worlds.environment import filled_headers, filled_url, filled_values
from misstep.worlds.openapi.document import Document
from misstep.worlds.openapi.mock import MockApi
from misstep.worlds.openapi.reading import read_operations
from misstep.worlds.source import ToolSource
from misstep.worlds.spec_files import spec_path


class _Entry(Shape):
    openapi: str
    seed: int = 0
    rows: Annotated[int, msgspec.Meta(ge=0, le=1000)] = 3
    base_url: str | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    read_only: list[str] = []


def read_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    entry = read(data, _Entry, at)
    document = Document(spec_path(entry.openapi, folder, (*at, "openapi")))
    operations = read_operations(document, entry.read_only)
    if entry.base_url is None:
        if entry.headers or entry.query:
            raise Invalid(at, "the mock takes no credentials; add `base_url` for a live service")
        return MockApi(document, operations, entry.seed, entry.rows)
    # Imported late, since a mock needs no HTTP client.
    from misstep.worlds.openapi.encoding import Service
    from misstep.worlds.openapi.live import LiveApi

    service = Service(
        filled_url(entry.base_url, (*at, "base_url")),
        filled_headers(entry.headers, (*at, "headers")),
        filled_values(entry.query, (*at, "query")),
    )
    return LiveApi(document, operations, service)
