"""A call's arguments as the address, headers and body of a request."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote_plus, urlencode

import aiohttp
from yarl import URL

from misstep.core.errors import Errored, ToolError
from misstep.core.expressions import as_text
from misstep.core.values import MISSING, Json, JsonObject, encode
from misstep.worlds.openapi.operations import (
    FORM,
    JSON,
    MULTIPART,
    PATH_PARAMETER,
    Argument,
    Operation,
)
from misstep.worlds.openapi.styles import Encoding, Escape, as_content, as_pairs, as_word

# What `allowReserved` lets through: all that cannot end a value or change how a query is read.
_RESERVED = re.compile(r"(%[0-9A-Fa-f]{2}|[:/?@!$'()*,;])")
_BYTES = "application/octet-stream"


class Service(NamedTuple):
    url: str
    headers: dict[str, str]
    query: dict[str, str]


def _given(operation: Operation, args: JsonObject, place: str) -> list[tuple[Argument, Json]]:
    known = operation.arguments.items()
    return [(arg, _whole(args[key])) for key, arg in known if arg.place == place and key in args]


def _whole(value: Json) -> Json:
    """JSON Schema takes 3.0 for an integer, and a service that reads text does not."""
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _percent(text: str) -> str:
    return quote(text, safe="")


def _escape_for(encoding: Encoding, escape: Escape) -> Escape:
    def sparing(text: str) -> str:
        parts = _RESERVED.split(text)
        return "".join(part if place % 2 else escape(part) for place, part in enumerate(parts))

    return sparing if encoding.allow_reserved else escape


def url_of(operation: Operation, args: JsonObject, service: Service) -> URL:
    base = URL(service.url)
    template, _, fixed_query = operation.path.partition("#")[0].partition("?")
    path = _filled(template.lstrip("/"), _given(operation, args, "path"))
    queries = [base.raw_query_string, fixed_query, _query(operation, args, service)]
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=f"{base.raw_path.rstrip('/')}/{path}",
        query_string="&".join(filter(None, queries)),
        encoded=True,
    )


def _filled(template: str, given: list[tuple[Argument, Json]]) -> str:
    words = {arg.name: as_word(arg.name, value, arg.encoding, _percent) for arg, value in given}

    def fill(match: re.Match[str]) -> str:
        if (word := words.get(match[1], "")) in ("", ".", ".."):
            raise ToolError(f"{match[1]} cannot be {word!r}")
        return word

    return quote(PATH_PARAMETER.sub(fill, template), safe="%/:@!$&'()*+,;=")


def _query(operation: Operation, args: JsonObject, service: Service) -> str:
    words = []
    for arg, value in _given(operation, args, "query"):
        pairs = as_pairs(arg.name, value, arg.encoding, _escape_for(arg.encoding, _percent))
        words += [f"{name}={text}" for name, text in pairs]
    for arg, value in _given(operation, args, "querystring"):
        if arg.encoding.content_type == FORM and isinstance(value, dict):
            words += _form_words(value, operation.form)
        else:
            words.append(_percent(as_content(value, arg.encoding)))
    theirs = [word for word in words if unquote_plus(word.partition("=")[0]) not in service.query]
    return "&".join(filter(None, [*theirs, urlencode(service.query, quote_via=quote)]))


def headers_of(operation: Operation, args: JsonObject, service: Service) -> dict[str, str]:
    headers = {
        arg.name: as_word(arg.name, value, arg.encoding, str)
        for arg, value in _given(operation, args, "header")
        if value is not None
    }
    ours = {name.lower(): value for name, value in service.headers.items()}
    cookies = _cookies(_given(operation, args, "cookie"), ours.get("cookie", ""))
    for name, value in [*headers.items(), ("Cookie", cookies)]:
        if not (name + value).isprintable():
            raise ToolError(f"{name} goes in a header, so it cannot hold a control character")
    headers = {"Accept": "application/json, */*;q=0.5", **headers}
    headers = {k: v for k, v in headers.items() if k.lower() not in ours} | service.headers
    if cookies:
        headers = {k: v for k, v in headers.items() if k.lower() != "cookie"} | {"Cookie": cookies}
    return headers


def _cookies(given: list[tuple[Argument, Json]], ours: str) -> str:
    """The user's own cookies, and after them those of the call that have other names."""
    taken, crumbs = {crumb.partition("=")[0].strip() for crumb in ours.split(";")}, [ours]
    for arg, value in given:
        escape = str if arg.encoding.style == "cookie" else _percent
        for name, text in as_pairs(arg.name, value, arg.encoding, escape):
            if ";" in name + text:
                raise ToolError(f"{arg.name} goes in a cookie, so it cannot hold a semicolon")
            if name not in taken:
                crumbs.append(f"{name}={text}")
    return "; ".join(filter(None, crumbs))


def payload_of(operation: Operation, body: Json) -> Any:
    media_type = operation.media_type.partition(";")[0]
    if body is MISSING:
        return None
    if "xml" in media_type and isinstance(body, dict | list):
        raise Errored(f"the service takes {media_type}, and Misstep cannot write an object as XML")
    if media_type not in (FORM, MULTIPART) or not isinstance(body, dict):
        return encode(body) if "json" in media_type else as_text(body).encode()
    if media_type == FORM:
        return "&".join(_form_words(body, operation.form)).encode()
    form = aiohttp.FormData(default_to_multipart=True)
    for name, value, encoding in _fields(body, operation.form):
        is_file = encoding.is_file and isinstance(value, str)
        is_json = isinstance(value, dict | list) and not encoding.style
        kind = encoding.content_type or (_BYTES if is_file else JSON if is_json else None)
        for key, text in as_pairs(name, value, encoding, str):
            form.add_field(key, text, content_type=kind, filename=key if is_file else None)
    return form


def _form_words(body: JsonObject, form: dict[str, Encoding]) -> list[str]:
    return [
        f"{key}={text}"
        for name, value, encoding in _fields(body, form)
        for key, text in as_pairs(name, value, encoding, _escape_for(encoding, quote_plus))
    ]


def _fields(body: JsonObject, form: dict[str, Encoding]) -> Iterator[tuple[str, Json, Encoding]]:
    """A list that has no style is a field for each item, under the same name."""
    for name, value in body.items():
        encoding = form.get(name, Encoding())
        items = value if isinstance(value, list) and not encoding.style else [value]
        yield from ((name, item, encoding) for item in items)
