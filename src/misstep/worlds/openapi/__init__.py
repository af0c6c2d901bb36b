"""The `openapi` tool source: a mock made from the spec, or a live service if one is named."""

from pathlib import Path
from typing import Annotated

import msgspec

from misstep.core.errors import DocumentError, Location
from misstep.core.validation import InputRecord, parse_as
from misstep.core.values import JsonObject
from misstep.core.world import ToolSource
from misstep.worlds.config import expand_headers, expand_url, expand_values, names_a_copy, spec_path
from misstep.worlds.openapi.document import OpenApiDocument
from misstep.worlds.openapi.mock import MAX_ROWS, MockApi
from misstep.worlds.openapi.operations import read_operations


class _OpenApiEntry(InputRecord):
    """A suite file's `{openapi: …}` entry."""

    openapi: str
    seed: int = 0
    rows: Annotated[int, msgspec.Meta(ge=0, le=MAX_ROWS)] = 3
    base_url: str | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    read_only: list[str] = []


def read_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    """Return the tool source for a suite file's `{openapi: …}` entry."""
    entry = parse_as(data, _OpenApiEntry, at)
    document = OpenApiDocument(spec_path(entry.openapi, folder, (*at, "openapi")))
    operations = read_operations(document, entry.read_only)
    if entry.base_url is None:
        if entry.headers or entry.query:
            raise DocumentError(
                at, "the mock takes no credentials; add `base_url` for a live service"
            )
        return MockApi(document, operations, entry.seed, entry.rows)
    # Imported late, since a mock needs no HTTP client.
    from misstep.worlds.openapi.live import ApiService, LiveApi

    def locate(url: str = entry.base_url) -> ApiService:
        return ApiService(
            expand_url(url, (*at, "base_url")),
            expand_headers(entry.headers, (*at, "headers")),
            expand_values(entry.query, (*at, "query")),
        )

    is_on_copy = names_a_copy(entry.base_url, *entry.headers.values(), *entry.query.values())
    return LiveApi(document, operations, locate(), locate if is_on_copy else None)
