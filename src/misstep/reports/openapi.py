"""A suite's tools as an OpenAPI document, one operation for each."""

from urllib.parse import quote

from misstep.core.tool_docs import ToolDocs, parse_tool_docs
from misstep.core.values import MISSING, Json, JsonObject
from misstep.core.world import Tools, ToolSpec


def openapi_document(title: str, tools: Tools) -> JsonObject:
    """Return the tools as an OpenAPI 3.1 document."""
    paths = {f"/{quote(name, safe='')}": spec for name, spec in tools.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": "1"},
        "paths": {path: {"post": _operation(path, spec)} for path, spec in paths.items()},
    }


def _operation(path: str, spec: ToolSpec) -> JsonObject:
    manual = parse_tool_docs(spec.description)
    pointer = path.replace("~", "~0").replace("/", "~1").replace("%", "%25")
    home = f"#/paths/{pointer}/post/requestBody/content/application~1json/schema"
    body = {
        "schema": _rebase_refs(spec.parameters, home),
        **_examples([example.args for example in manual.examples]),
    }
    return {
        "operationId": spec.name,
        "description": manual.purpose,
        "x-writes": spec.writes,
        "x-actor": spec.actor,
        "requestBody": {"required": True, "content": {"application/json": body}},
        "responses": _responses(manual),
    }


def _responses(manual: ToolDocs) -> JsonObject:
    results = _examples([example.result for example in manual.examples])
    errors: dict[str, list[str]] = {}
    for status, meaning in manual.errors:
        errors.setdefault(str(status), []).append(meaning)
    return {
        "200": {"description": "The tool's result.", "content": {"application/json": results}},
        **{status: {"description": " ".join(meanings)} for status, meanings in errors.items()},
    }


def _examples(values: list[Json]) -> JsonObject:
    """Return the values as named examples, so that a request and its result share a name."""
    named = {f"example{n}": {"value": v} for n, v in enumerate(values, 1) if v is not MISSING}
    return {"examples": named} if named else {}


def _rebase_refs(node: Json, home: str) -> Json:
    """Turn a schema's references to itself into references into the whole document."""
    if isinstance(node, list):
        return [_rebase_refs(item, home) for item in node]
    if not isinstance(node, dict):
        return node
    moved = {key: _rebase_refs(value, home) for key, value in node.items()}
    if isinstance(target := node.get("$ref"), str) and target.startswith("#"):
        moved["$ref"] = home + target[1:]
    return moved
