"""A call's arguments as the address, headers and body of a request."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from misstep.core.errors import ToolError
from misstep.core.expressions import as_text
from misstep.core.shapes import as_list
from misstep.core.values import MISSING, Json, JsonObject, encode
from misstep.worlds.openapi.document import Document
from misstep.worlds.openapi.operations import FORM, MULTIPART, PATH_PARAMETER, Argument, Operation


class Service(NamedTuple):
    url: str
    headers: dict[str, str]
    query: dict[str, str]
    hide: Callable[[str], str]  # takes credentials out of what the service says


def _joined(value: Json, separator: str = ",") -> str:
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    return separator.join(map(as_text, items)) if isinstance(items, list) else as_text(value)


def _pairs(argument: Argument, value: Json) -> Iterator[tuple[str, str]]:
    """A value in a query or a form, in the style that the spec asks for."""
    name = argument.name
    if isinstance(value, dict | list) and argument.separator is not None:
        yield name, _joined(value, argument.separator)
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{name}[{key}]" if argument.deep or argument.place == "field" else key
            yield from _pairs(argument._replace(name=inner, deep=True), item)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            inner = f"{name}[{place}]" if isinstance(item, dict) else name
            yield from _pairs(argument._replace(name=inner, deep=True), item)
    elif value is not None:
        yield name, as_text(value)


def url_of(operation: Operation, args: JsonObject, service: Service) -> URL:
    base = URL(service.url)
    template, _, fixed_query = operation.path.partition("#")[0].partition("?")
    path = _filled(template.lstrip("/"), operation.given(args, "path"))
    queries = [base.raw_query_string, fixed_query, _query(operation, args, service)]
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=f"{base.raw_path.rstrip('/')}/{path}",
        query_string="&".join(filter(None, queries)),
        encoded=True,
    )


def _filled(template: str, values: JsonObject) -> str:
    def fill(match: re.Match[str]) -> str:
        if (text := _joined(values.get(match[1], ""))) in ("", ".", ".."):
            raise ToolError(f"{match[1]} cannot be {text!r}")
        return quote(text, safe=",")

    return quote(PATH_PARAMETER.sub(fill, template), safe="%/:@!$&'()*+,;=")


def _query(operation: Operation, args: JsonObject, service: Service) -> str:
    pairs = [
        (name, text)
        for key, argument in operation.arguments.items()
        if argument.place == "query" and key in args
        for name, text in _pairs(argument, args[key])
        if name not in service.query
    ]
    return urlencode([*pairs, *service.query.items()], quote_via=quote)


def headers_of(operation: Operation, args: JsonObject, service: Service) -> dict[str, str]:
    headers = {name: _joined(value) for name, value in operation.given(args, "header").items()}
    if cookies := operation.given(args, "cookie"):
        crumbs = (f"{name}={quote(_joined(value), safe='')}" for name, value in cookies.items())
        headers["Cookie"] = "; ".join(crumbs)
    for name, value in headers.items():
        if not (name + value).isprintable():
            raise ToolError(f"{name} goes in a header, so it cannot hold a control character")
    ours = {name.lower() for name in service.headers}
    headers = {"Accept": "application/json, */*;q=0.5", **headers}
    return {k: v for k, v in headers.items() if k.lower() not in ours} | service.headers


def payload_of(operation: Operation, body: Json, document: Document) -> Any:
    media_type = operation.media_type.partition(";")[0]
    if body is MISSING:
        return None
    if media_type not in (FORM, MULTIPART) or not isinstance(body, dict):
        return encode(body) if "json" in media_type else as_text(body).encode()
    known = {a.name: a for a in operation.arguments.values() if a.place == "field"}
    fields = [(known.get(k) or Argument(k, "field", {}, False), v) for k, v in body.items()]
    if media_type == FORM:
        return urlencode([pair for field in fields for pair in _pairs(*field)]).encode()
    form = aiohttp.FormData(default_to_multipart=True)
    for argument, value in fields:
        schema = document.resolved(argument.schema)
        is_file = schema.get("type") == "file" or schema.get("format") == "binary"
        filename = argument.name if is_file else None
        for item in as_list(value):
            form.add_field(argument.name, as_text(item), filename=filename)
    return form
